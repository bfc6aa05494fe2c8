import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { appendCommands } from '../../src/kql/commands/log.ts';
import { buildCondition } from '../../src/kql/commands/predicate.ts';
import { analyzeDeterminism } from '../../src/kql/analysis/determinism.ts';
import { getAdjacentProbeWindows } from '../../src/kql/commands/row-queries.ts';
import { buildWriteCommand } from '../../src/kql/commands/window-query.ts';
import { getWindowAt } from '../../src/model/time/grid.ts';
import { overlapsRange } from '../../src/model/time/ranges.ts';
import { createCommandEntry } from '../conformance/port-contract.ts';
import { getHourTime, BODY, createHourRange, buildRule, generateItems } from './fixtures.ts';
import { seeded } from './property.ts';

describe('a write', () => {
  const body = `set notruncation;\nlet floor = 1; // why\n\n${BODY}`;
  const write = { rule: buildRule({ body }), projection: [], tag: 'tag', backdate: true };

  test.each([
    ['Append', 1],
    ['Append', 200],
    ['Replace', 1],
    ['Replace', 200],
  ] as const)("%s of %d windows holds the body once, on the user's line numbers", (kind, count) => {
    const predicate = { text: 'Timestamp >= _startTime\nand Timestamp <= _endTime' };
    const lines = buildWriteCommand({ ...write, kind, predicate, range: createHourRange(0, count) }).split('\n');
    expect(lines.flatMap((line, index) => (line.includes(BODY) ? index + 1 : []))).toEqual([4]);
  });

  test('of several windows is backdated to the first', () => {
    expect(buildWriteCommand({ ...write, kind: 'Append', range: createHourRange(1, 4) })).toContain(
      "creationTime='2026-03-02T01:00:00Z'",
    );
  });
});

test("a predicate's window variables are filled in only where they are code", () => {
  const text = `T>_startTime and ['_endTime'] > Bag._startTime // _endTime\nand Note !has "_endTime" and X > 1e-3`;
  expect(buildCondition({ text }, ['A', 'B'])).toBe(
    '(T>A and B > Bag._startTime and Note !has "_endTime" and X > 1e-3)',
  );
});

describe('the windows that are probed for shared rows', () => {
  test('are the neighbours, and those a day, a week, a month and a year away', () => {
    const starts = getAdjacentProbeWindows(createHourRange(0), buildRule().grid).map(
      ({ startTime }) => (startTime - getHourTime(0)) / 3_600_000,
    );
    expect(starts).toEqual([-1, -24, -168, -28 * 24, -365 * 24, 1, 24, 168, 31 * 24, 365 * 24]);
  });

  test('never overlap the window, and include both of its neighbours', async () => {
    const grids = fc
      .constantFrom('1m', '7h', '1d', '30d', '1mo', '12mo')
      .map((interval) => buildRule({ interval }).grid);
    await fc.assert(
      fc.property(grids, fc.nat(20_000), fc.constantFrom(0, 1000), (grid, hour, offset) => {
        const { startTime, endTime } = getWindowAt(getHourTime(hour), grid);
        const window = { startTime: startTime + offset, endTime: endTime + offset };
        const probes = getAdjacentProbeWindows(window, grid);
        expect(probes.filter((probe) => overlapsRange(probe, window) || probe.startTime >= probe.endTime)).toEqual([]);
        expect(probes.map((probe) => probe.endTime)).toContain(window.startTime);
        expect(probes.map((probe) => probe.startTime)).toContain(window.endTime);
      }),
      { ...seeded, numRuns: 100 },
    );
  });
});

test.each([
  [
    'T | summarize N = count(), S = sum(V), D = dcount(U) by H',
    { N: 'exact', S: 'rounded', D: 'estimated', H: 'exact' },
  ],
  [
    'T | summarize dcount(U), percentiles(V, 50), make_set(U)',
    { dcount_U: 'estimated', percentile_V_50: 'estimated', set_U: 'unordered' },
  ],
  ['T | summarize (P50, P95) = percentiles(V, 50, 95), M = max(V)', { P50: 'estimated', P95: 'estimated', M: 'exact' }],
  [
    'T | summarize D = dcount(U), N = count() | project-rename E = D | extend R = N / E',
    { E: 'estimated', R: 'estimated', N: 'exact' },
  ],
  [
    'let stamp = now(); T | where Time > ago(1d) | extend At = stamp, N = 1',
    { At: 'arbitrary', N: 'exact', Time: 'exact' },
  ],
  ['let users = (n:long) { toscalar(T | summarize dcount(U)) }; print A = users(1)', { A: 'estimated' }],
  ['union (T | summarize D = dcount(U)), (print D = 0)', { D: 'estimated' }],
  ['T | join kind=inner (U | summarize D = dcount(X) by kind) on kind', { D: 'estimated', kind: 'exact' }],
  [
    'T | summarize take_any(A), B = take_any(C), N = count() by H',
    { A: 'picked', B: 'picked', N: 'exact', H: 'exact' },
  ],
  ['T | summarize take_any(*) by Id', { Id: 'exact', V: 'picked' }],
  [
    'T | summarize take_any(*) by Id | summarize S = sum(V), sum(W) by H',
    { S: 'rounded', sum_W: 'rounded', H: 'exact' },
  ],
  ['T | summarize V = take_any(V) by Id | summarize V = sum(V)', { V: 'rounded' }],
  ['T | make-series S = stdev(V) default=0 on Time step 1m', { S: 'cancelled', Time: 'exact' }],
  [
    'T | project any_error, dcount_U, Note = "now()" // X = rand()',
    { any_error: 'exact', dcount_U: 'exact', Note: 'exact', X: 'exact' },
  ],
])('how closely two runs agree: %s', (body, expected) => {
  const of = analyzeDeterminism(body);
  expect(Object.fromEntries(Object.keys(expected).map((column) => [column, of(column).level]))).toEqual(expected);
});

test.each([
  [
    'T | summarize A = hll(U), B = tdigest(V) | extend C = iff(true, A, dynamic(null))',
    { A: 'hll', B: 'tdigest', C: 'hll' },
  ],
  ['T | project hll_merge(A, B), merge_tdigest(C, D)', { hll_merged_result: 'hll', tdigests_merge_result: 'tdigest' }],
  ['T | summarize take_any(U) by Id | summarize A = hll(U)', { A: 'hll' }],
  [
    'T | summarize A = hll(U) | extend B = bag_pack("a", A), A = pack_array(dcount_hll(A))',
    { A: undefined, B: undefined },
  ],
  ['T | summarize dcount(U) by hll_name', { hll_name: undefined }],
])('the columns that hold a sketch: %s', (body, expected) => {
  const of = analyzeDeterminism(body);
  expect(Object.fromEntries(Object.keys(expected).map((column) => [column, of(column).sketch]))).toEqual(expected);
});

test('only a value that may differ can be rounded the other way', () => {
  const of = analyzeDeterminism('T | summarize A = round(avg(V), 2), M = round(max(V), 2)');
  expect([of('A').step, of('M').step]).toEqual([0.01, 0]);
});

test("10,000 log entries take a few commands, each under Kusto's cap even as JSON", () => {
  const entries = generateItems(10_000, (index) =>
    createCommandEntry({ clientRequestId: `id-${index}`, error: '"語'.repeat(20) }),
  );
  const commands = [...appendCommands('Log', entries)];
  expect(commands.length).toBeLessThan(5);
  expect(Math.max(...commands.map((command) => Buffer.byteLength(JSON.stringify(command))))).toBeLessThan(2 * 2 ** 20);
  expect(commands.join().match(/id-\d+/g)).toEqual(entries.map(({ clientRequestId }) => clientRequestId));
});
