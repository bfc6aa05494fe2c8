// The ledger's record of versions, and what the planner does with it.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { hashCalledFunctions } from '../../src/kql/analysis/stored-functions.ts';
import { detachEndedRequests, recordEndedRequest } from '../../src/model/api/requests.ts';
import { markRecovered, markWritten, MAX_STALE_RANGES } from '../../src/model/ledger/ledger.ts';
import {
  assignAttemptVersion,
  listVersionedRanges,
  MAX_VERSIONS,
  setCurrentVersion,
} from '../../src/model/ledger/versions.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { containsRange } from '../../src/model/time/ranges.ts';
import { mergeCoverage } from '../../src/plan/ownership/merge-ledgers.ts';
import { findLateWindows, listWatchedSchedules } from '../../src/plan/rewrite/late-rows.ts';
import { acceptRecomputes } from '../../src/plan/rewrite/repair-work.ts';
import { addVersionSelectors, findRewriteScope, widenToCommonEdges } from '../../src/plan/rewrite/scope.ts';
import { settleAttempt } from '../../src/plan/writes/settle.ts';
import { BODY, buildAttempt, buildRule, createHourRange, formatHour, generateItems, getHourTime } from './fixtures.ts';
import { buildRunningStatus, buildVersion, NOW, runScenario } from './planning.ts';
import { seeded } from './property.ts';

const EDIT = { body: `${BODY} | where Total > 1` };
const WRITTEN = [createHourRange(0, 10)];
const createVersion = (index) => buildVersion({ body: `Table${index}` });
const findVersionAt = (status, hour) =>
  listVersionedRanges(status).find((range) => containsRange([range], createHourRange(hour)));

test('the record names the version of each hour, or no version once it has forgotten it', async () => {
  const step = fc.oneof(fc.record({ edit: fc.nat(9) }), fc.record({ from: fc.nat(90), length: fc.nat(3) }));
  await fc.assert(
    fc.property(fc.array(step, { maxLength: 120, size: 'max' }), (steps) => {
      let status = buildRunningStatus({ coverage: [] });
      const expected = new Map();
      for (const { edit, from, length } of steps) {
        const { id } = status.ledger.version;
        if (edit !== undefined) {
          if (createVersion(edit).id !== id) status = setCurrentVersion(status, createVersion(edit), NOW);
          continue;
        }
        const attempt = buildAttempt(from, {
          ...createHourRange(from, from + length + 1),
          kind: 'Replace',
          version: id,
        });
        status = markWritten(assignAttemptVersion(status, attempt), [attempt]);
        for (let hour = from; hour <= from + length; hour += 1) expected.set(hour, id);
      }
      expect(status.versions.length).toBeLessThanOrEqual(MAX_VERSIONS);
      for (const [hour, id] of expected) {
        const { state, version } = findVersionAt(status, hour);
        expect([id, undefined]).toContain(version.id);
        expect(state).toBe(version.id === status.ledger.version.id ? 'current' : 'outdated');
      }
    }),
    seeded,
  );
});

test('an edit makes written time outdated, even in a suspended rule, and a revert makes it current', () => {
  const edited = runScenario({ spec: { ...EDIT, suspend: true }, generation: 2 });
  expect(edited).toMatchObject({ writes: [], status: { outdated: WRITTEN, stale: [] } });
  expect(runScenario({ status: edited.status, generation: 3 }).status).toMatchObject({ outdated: [], versions: [] });
});

test('an attempt that ends after an edit has the version that claimed it', () => {
  const attempts = [buildAttempt(9, { version: buildVersion().id })];
  const running = buildRunningStatus({ coverage: [createHourRange(0, 9)], attempts });
  const { status } = runScenario({ status: running, spec: EDIT, generation: 2 });
  const settled = runScenario({ status, spec: EDIT, generation: 2, getAttemptResult: () => ({ state: 'written' }) });
  expect(settled.status.outdated).toEqual(WRITTEN);
});

test('time from before the upgrade is unknown, and becomes outdated with the next edit', () => {
  const { status } = runScenario({ status: buildRunningStatus({}, { version: undefined }) });
  expect(status).toMatchObject({ outdated: [], versions: [{ mayBeCurrent: true, ranges: WRITTEN }] });
  expect(runScenario({ status, spec: EDIT, generation: 2 }).status.outdated).toEqual(WRITTEN);
});

test('an edit that comes with the upgrade makes the earlier time outdated', () => {
  const status = buildRunningStatus({}, { version: undefined, queryHash: buildRule().queryHash });
  expect(runScenario({ status, spec: EDIT, generation: 2 }).status.outdated).toEqual(WRITTEN);
});

test('tags from before an edit do not show which version wrote them', () => {
  const status = buildRunningStatus({ coverage: [] }, { version: { ...buildVersion(), since: getHourTime(5) } });
  const recovered = markRecovered(status, WRITTEN);
  expect([4, 5].map((hour) => findVersionAt(recovered, hour).state)).toEqual(['unknown', 'current']);
});

test("a merged ledger keeps its versions and its writer, and time that both wrote has neither's version", () => {
  const other = buildRunningStatus(
    { coverage: [createHourRange(8, 12)] },
    { writer: 'other', version: createVersion(1) },
  );
  const merged = mergeCoverage(buildRunningStatus(), other);
  expect(merged.ledger.mergedWriters).toEqual(['other']);
  expect([7, 8, 10].map((hour) => findVersionAt(merged, hour).version.id)).toEqual([
    buildVersion().id,
    undefined,
    createVersion(1).id,
  ]);
});

test('a stored function changes the version through any chain of calls, but not by its layout', () => {
  const rule = buildRule({ body: 'Outer() | count' });
  const hash = (inner, unused = '{ 1 }') =>
    hashCalledFunctions(rule, [
      { name: 'Outer', parameters: '()', body: '{ Inner | union Outer }' },
      { name: 'Inner', parameters: '()', body: inner },
      { name: 'Unused', parameters: '()', body: unused },
    ]);
  expect(hash('{\n  Raw // all rows\n}', '{ 2 }')).toBe(hash('{ Raw }'));
  expect(hash('{ Raw | take 1 }')).not.toBe(hash('{ Raw }'));
});

test.each([
  ['interval', { interval: '4h' }],
  ['ingestionDelay', { ingestionDelay: '3h' }],
])('a row is late by the schedule that wrote its window, after %s is lengthened', (_, spec) => {
  const before = runScenario({}).status;
  const { status } = runScenario({ status: before, spec, generation: 2 });
  const rule = buildRule(spec);
  const findLate = (ingestedAt) =>
    findLateWindows(
      listWatchedSchedules(status, rule, NOW),
      rule.lateRows.sources[0],
      [{ ...createHourRange(8), ingestedAt }],
      0,
    ).windows;
  expect(findLate(getHourTime(9) + MINUTE)).toEqual([createHourRange(8)]);
  expect(findLate(getHourTime(9) - MINUTE)).toEqual([]);
});

test('late rows in more ranges than status holds never queue the windows between them', () => {
  const windows = generateItems(3 * MAX_STALE_RANGES, (index) => createHourRange(-2 * index - 1)).reverse();
  const compared = new Set();
  const { status } = runScenario({
    status: buildRunningStatus({ coverage: [createHourRange(-1000, 10)] }),
    lateRows: { since: 0, through: NOW, windows, lateByMs: HOUR },
    kusto: { window: (hour) => void compared.add(getHourTime(hour)) },
  });
  expect([...compared]).toEqual(windows.map(({ startTime }) => startTime));
  expect(status).toMatchObject({ unchecked: [], ledger: { watchedThrough: NOW } });
});

test('an accepted recompute goes on without its annotation', () => {
  const requests = { recompute: [{ id: 'again', ...createHourRange(4) }] };
  const { status } = runScenario({ requests, spec: { suspend: true } });
  expect(runScenario({ status, kusto: { window: () => ({ same: false }) } }).writes).toEqual(['repair Replace 4..5']);
});

test('a recompute that is accepted before a takeover has recovered its windows includes them', () => {
  const status = buildRunningStatus(
    { coverage: [createHourRange(0, 6)] },
    { probeBefore: NOW, claimedAt: NOW, termCause: 'TakenOver' },
  );
  const { writes } = runScenario({
    status,
    requests: { recompute: [{ id: 'again', ...createHourRange(7) }] },
    kusto: { rangeProbe: { proven: WRITTEN }, window: () => ({ same: false }) },
  });
  expect(writes).toEqual(['repair Replace 7..8']);
});

test.each([
  ['Skip', 'Running', ['backfill Append -2..-1']],
  ['Append', 'Failed', []],
])('a %s request that ended for another table is %s', (onExisting, phase, writes) => {
  const backfill = { requestId: 'first', startTime: formatHour(-2), endTime: formatHour(0), onExisting };
  const status = detachEndedRequests(recordEndedRequest(buildRunningStatus(), 'first', 'Completed'));
  expect(runScenario({ status, spec: { backfill } })).toMatchObject({ writes, status: { backfill: { phase } } });
});

test('a Replace of unwritten time that is past the retention fails, and counts no window as done', () => {
  const backfill = { requestId: 'old', startTime: formatHour(-8), endTime: formatHour(0), onExisting: 'Replace' };
  const sourceTables = [{ name: 'Requests', id: 'raw', retentionMs: 5 * HOUR }];
  expect(runScenario({ spec: { backfill }, sourceTables })).toMatchObject({
    writes: [],
    status: { backfill: { phase: 'Failed', expiredWindows: 8, progress: '0/8 failed' } },
  });
});

test.each([
  [5 * HOUR, ['live Append 9..10'], /^UpToDate/],
  [HOUR, [], /^SourceExpired/],
])('with a retention of %d ms and a longer look-back, the newest window gives %j', (retentionMs, writes, ready) => {
  expect(
    runScenario({
      spec: { body: BODY.replace('_startTime', '_startTime - 30d') },
      status: buildRunningStatus({ coverage: [createHourRange(0, 9)] }),
      sourceTables: [{ name: 'Requests', id: 'raw', retentionMs }],
    }),
  ).toMatchObject({ writes, ready: expect.stringMatching(ready) });
});

test('a tag of a write in flight leaves its version to the attempt', () => {
  const edited = setCurrentVersion(buildRunningStatus(), createVersion(1), getHourTime(12));
  const status = { ...edited, attempts: [buildAttempt(10, { version: createVersion(1).id })] };
  const settled = settleAttempt(markRecovered(status, [createHourRange(10)]), () => ({ state: 'written' }), NOW);
  expect(findVersionAt(settled.status, 10).state).toBe('current');
});

test.each([
  ['leaves no trace', { leftNoTrace: true }, undefined, createHourRange(2, 6)],
  ['is throttled', {}, buildVersion().id, createHourRange(3)],
])('after a Replace on another grid %s', (_, outcome, id, unit) => {
  const next = buildVersion({ interval: '2h' });
  const attempts = [buildAttempt(2, { ...createHourRange(2, 6), kind: 'Replace', repair: true, version: next.id })];
  const edited = { ...setCurrentVersion(buildRunningStatus(), next, NOW), attempts };
  const { status } = settleAttempt(edited, () => ({ state: 'failed', reason: '', permanent: false, ...outcome }), NOW);
  const reverted = setCurrentVersion(status, buildVersion(), NOW);
  expect(findVersionAt(reverted, 3).version.id).toBe(id);
  expect(widenToCommonEdges(createHourRange(3), reverted, HOUR)).toEqual(unit);
});

test('after a Replace that leaves no trace and one more edit, the rows of either version are selected', () => {
  const [first, second, third] = ['A', 'B', 'C'].map((timeColumn, index) => ({
    ...createVersion(index + 1),
    selector: { timeColumn, labels: [] },
  }));
  const edited = setCurrentVersion(buildRunningStatus({}, { version: first }), second, NOW);
  const attempts = [buildAttempt(2, { kind: 'Replace', repair: true, version: second.id })];
  const outcome = { state: 'failed', reason: '', permanent: false, leftNoTrace: true };
  const { status } = settleAttempt(markWritten({ ...edited, attempts }, [createHourRange(10)]), () => outcome, NOW);
  const versionedRanges = listVersionedRanges(setCurrentVersion(status, third, NOW));
  const listTimeColumns = (hour) =>
    addVersionSelectors(third.selector, versionedRanges, [createHourRange(hour)]).anyOf.map(
      ({ timeColumn }) => timeColumn,
    );
  expect([listTimeColumns(2), listTimeColumns(3)]).toEqual([
    ['C', 'A', 'B'],
    ['C', 'A'],
  ]);
});

test('a Replace that leaves no trace keeps its unwritten windows whole after the interval is shortened', () => {
  const attempts = [buildAttempt(-2, { kind: 'Replace', repair: true, version: buildVersion().id })];
  const outcome = { state: 'failed', reason: '', permanent: false, leftNoTrace: true };
  const { status } = settleAttempt(buildRunningStatus({ attempts }), () => outcome, NOW);
  expect(status.coverage).toEqual(WRITTEN);
  expect(widenToCommonEdges(createHourRange(-1.5, -1), status, 30 * MINUTE)).toEqual(createHourRange(-2));

  const runSkip = (interval) =>
    runScenario({
      status: { ...status, repairProblem: undefined },
      generation: 2,
      spec: { interval, backfill: { requestId: 'fill', startTime: formatHour(-3), endTime: formatHour(-1) } },
      getAttemptResult: () => ({ state: 'written' }),
    }).status;
  expect(runSkip('30m')).toMatchObject({
    coverage: WRITTEN,
    backfill: { phase: 'Failed', message: expect.stringContaining('with another interval may have written') },
  });
  expect(runSkip('30m').outdated).toEqual(WRITTEN);
  const filled = runSkip('1h');
  expect(filled.coverage[0]).toEqual(createHourRange(-3, -1));
  expect(filled.versions).toEqual([]);
});

test('a Replace that leaves no trace keeps inherited time whole after its interval is reverted', () => {
  const next = buildVersion({ interval: '4h' });
  const inherited = [createHourRange(-24, 0)];
  const attempts = [buildAttempt(-4, { ...createHourRange(-4, 0), kind: 'Replace', repair: true, version: next.id })];
  const edited = setCurrentVersion(buildRunningStatus({ inherited }, { inheritedGrid: HOUR }), next, NOW);
  const outcome = { state: 'failed', reason: '', permanent: false, leftNoTrace: true };
  const reverted = setCurrentVersion(
    settleAttempt({ ...edited, attempts }, () => outcome, NOW).status,
    buildVersion(),
    NOW,
  );
  expect(widenToCommonEdges(createHourRange(-4), reverted, HOUR)).toEqual(createHourRange(-4, 0));
  expect(findVersionAt(reverted, -4).state).toBe('outdated');
});

test('stale time is compared again after an Append request has written it', () => {
  const attempts = [buildAttempt(2, { ...createHourRange(2, 6), lane: 'backfill' })];
  const status = buildRunningStatus({ attempts, stale: [createHourRange(0, 3)] });
  expect(settleAttempt(status, () => ({ state: 'written' }), NOW).status.unchecked).toEqual([createHourRange(2)]);
});

test("adx-mon's time is rewritten in whole windows of the interval that it had", () => {
  const status = buildRunningStatus({ inherited: [createHourRange(-24, 0)] });
  const edited = runScenario({ status, spec: { interval: '30m', suspend: true }, generation: 2 }).status;
  expect(widenToCommonEdges(createHourRange(-2.5, -2), edited, 30 * MINUTE)).toEqual(createHourRange(-3, -2));
});

test.each([
  ['Append', [createHourRange(0, 10)]],
  ['Replace', [createHourRange(0, 2), createHourRange(3, 10)]],
])('after a successful %s over written time, a re-created source still guards %j', (kind, ranges) => {
  const attempts = [buildAttempt(2, { kind, lane: 'backfill', claimedAt: NOW })];
  const status = buildRunningStatus({ attempts, recreatedSource: { detectedAt: NOW - 1, ranges: WRITTEN } });
  expect(settleAttempt(status, () => ({ state: 'written' }), NOW).status.recreatedSource.ranges).toEqual(ranges);
});

test('a revert checks the rows that arrived under another version again', () => {
  const edited = setCurrentVersion(buildRunningStatus({}, { watchedThrough: getHourTime(10) }), createVersion(1), NOW);
  const watched = { ...edited, ledger: { ...edited.ledger, watchedThrough: getHourTime(12) } };
  expect(setCurrentVersion(watched, createVersion(2), NOW).ledger.watchedThrough).toBe(getHourTime(12));
  expect(setCurrentVersion(watched, buildVersion(), NOW).ledger.watchedThrough).toBe(getHourTime(10));
});

test('a recompute is not settled by a command that was in flight when it was accepted', () => {
  const attempts = [buildAttempt(2, { kind: 'Replace', lane: 'backfill', repair: true })];
  const requests = { recompute: [{ id: 'later', ...createHourRange(2) }] };
  const { status } = acceptRecomputes(buildRunningStatus({ attempts }), { rule: buildRule(), requests, now: NOW });
  expect(settleAttempt(status, () => ({ state: 'written' }), NOW).status).toMatchObject({
    stale: [createHourRange(2)],
    repairs: [{ ...createHourRange(2), request: 'later' }],
  });
});

test('Repair leaves a window that shares its unit with a short window of another version', () => {
  const versions = [{ ...buildVersion({ interval: '2h' }), ranges: [createHourRange(3)] }];
  const projection = [{ name: 'Timestamp', column: 'Timestamp', type: 'datetime' }];
  const status = buildRunningStatus({ versions });
  expect(findRewriteScope(status, buildRule(), projection, createHourRange(2), { mode: 'repair' })).toMatchObject({
    action: 'keep',
    range: createHourRange(2, 4),
  });
});

test.each([
  ['its own grid clears', '1h', []],
  ['another grid keeps', '30m', [createHourRange(2)]],
])('a comparison that finds a stale window equal on %s it', (_, interval, stale) => {
  const status = buildRunningStatus({ stale: [createHourRange(2)], unchecked: [createHourRange(2)] });
  const kusto = { window: () => ({ same: true }) };
  expect(runScenario({ status, spec: { interval }, generation: 2, kusto }).status).toMatchObject({
    stale,
    unchecked: [],
  });
});

test('Skip leaves all of an inherited window that has rows, after its interval is shortened', () => {
  const { writes } = runScenario({
    status: buildRunningStatus({ inherited: [createHourRange(-24, 0)] }),
    generation: 2,
    spec: { interval: '30m', backfill: { requestId: 'fill', startTime: formatHour(-3), endTime: formatHour(-1) } },
    kusto: { rangeProbe: { occupied: [createHourRange(-3, -2.5)] } },
    getAttemptResult: () => ({ state: 'written' }),
  });
  expect(writes).toEqual(['backfill Append -2..-1.5', 'backfill Append -1.5..-1']);
});
