import { describe, expect, test } from 'vitest';
import { getBackfillProgress } from '../../src/cli/commands/backfill/watch.ts';
import { addEntries, getRecomputeProgress } from '../../src/cli/commands/recompute/entries.ts';
import { suggestRemediation } from '../../src/cli/commands/verify/remediation.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { readRequests, getRequestKey, OTHER_TABLE } from '../../src/model/api/requests.ts';
import { RECOMPUTE_ANNOTATION } from '../../src/model/api/resource.ts';
import { decodeStatus } from '../../src/model/api/status.ts';
import { toRangeDocument } from '../../src/cli/output/times.ts';
import { createManifest } from './manifests.ts';

const createHourRange = (from, to) => ({ startTime: Date.UTC(2026, 0, 1, from), endTime: Date.UTC(2026, 0, 1, to) });
const buildStatus = (fields) => ({ ...decodeStatus({}), ...fields });
const createAcceptedRequests = (...ids) => ids.map((id) => ({ id: getRequestKey(id), phase: 'Accepted' }));

describe('the recompute annotation', () => {
  const entries = ['over', 'running', 'waiting'].map((id, index) => ({ id, ...createHourRange(index, index + 1) }));
  const annotation = JSON.stringify(entries.map((entry) => ({ ...entry, ...toRangeDocument(entry) })));
  const object = createManifest('r', {}, { annotations: { [RECOMPUTE_ANNOTATION]: annotation } });
  const status = buildStatus({
    endedRequests: createAcceptedRequests('over', 'running'),
    repairs: [{ ...createHourRange(1, 2), request: 'running' }],
  });
  const idsAfter = (range, options = {}) =>
    readRequests({ [RECOMPUTE_ANNOTATION]: addEntries(object, status, [range], options).annotation }).recompute.map(
      ({ id }) => id,
    );

  test('loses the entries that are over, and a waiting one is not added twice', () =>
    expect(idsAfter(createHourRange(2, 3))).toEqual(['running', 'waiting']));

  test('gains an entry for a range that has begun, or that is asked for with other options', () => {
    expect(idsAfter(createHourRange(1, 2))).toHaveLength(3);
    expect(idsAfter(createHourRange(2, 3), { acceptLoss: true })).toHaveLength(3);
  });

  test('is refused before it outgrows what Kubernetes stores', () => {
    const ranges = Array.from({ length: 10 }, (_, index) => createHourRange(index, index + 1));
    expect(() => addEntries(object, status, ranges, { replaceWhere: 'x'.repeat(8000) })).toThrow('64 KiB');
  });

  test.each([
    ['not yet accepted', 'waiting', {}, undefined],
    ['removed before it was accepted', 'gone', {}, false],
    ['being repaired', 'running', { stale: [createHourRange(1, 2)] }, undefined],
    ['given up on', 'running', { stale: [createHourRange(1, 2)], repairs: [] }, false],
    ['mended, while other time is stale', 'running', { stale: [createHourRange(2, 3)], repairs: [] }, true],
  ])('an entry that is %s', (_, id, fields, succeeded) => {
    const recompute = { entries: [{ id, ...createHourRange(1, 2) }], grid: HOUR, windows: 1, startedAt: 0 };
    expect(getRecomputeProgress(object, { ...status, ...fields }, recompute).ending?.succeeded).toBe(succeeded);
  });
});

test.each([
  ['missing', 'written by this operator', 4, /^\S+ \S+ recompute /],
  ['missing', 'never written', 2, /^\S+ \S+ backfill (?!.*Replace)/],
  ['missing', 'inherited', 0, /^\S+ \S+ backfill (?!.*Replace)/],
  ['missing', 'still owed', 6, /^$/],
  ['doubled', 'inherited', 0, /^\S+ \S+ recompute /],
  ['different', 'never written', 2, /^\S+ \S+ backfill .*Replace/],
])('a window that is %s, in time that is %s, gets the command that can mend it', (kind, _, hour, command) => {
  const { rule } = resolveRule({ namespace: 'default', name: 'r' }, createManifest('r').spec, {});
  const status = buildStatus({
    ledger: { liveFrom: createHourRange(4, 5).startTime },
    inherited: [createHourRange(0, 2)],
    coverage: [createHourRange(4, 6)],
  });
  const { commands } = suggestRemediation(
    { rule, status },
    [{ kind, ...createHourRange(hour, hour + 1), tableRows: 0, expectedRows: 1 }],
    [],
    { constraints: {} },
  );
  expect(commands.join('\n')).toMatch(command);
  expect(commands.length).toBeLessThan(2);
});

test('a backfill that ended for another table is reported as failed', () => {
  const status = buildStatus({ endedRequests: [{ id: getRequestKey('first'), phase: OTHER_TABLE }] });
  expect(getBackfillProgress(createManifest('r'), status, 'first').ending).toEqual({
    succeeded: false,
    message: expect.stringContaining('another table'),
  });
});

test('many ranges share a recompute, which excludes outdated windows', () => {
  const { rule } = resolveRule({ namespace: 'default', name: 'r' }, createManifest('r').spec, {});
  const status = buildStatus({
    ledger: { liveFrom: createHourRange(0, 1).startTime },
    coverage: [createHourRange(0, 20)],
  });
  const createFinding = (hour) => ({
    kind: 'different',
    ...createHourRange(hour, hour + 1),
    tableRows: 1,
    expectedRows: 1,
  });
  const findings = [0, 2, 4, 8, 10, 12].map(createFinding);
  expect(suggestRemediation({ rule, status }, findings, [createFinding(6)], { constraints: {} }).commands).toEqual([
    expect.stringMatching(/T00:00:00Z --to \S+T05:00:00Z/),
    expect.stringMatching(/T08:00:00Z --to \S+T13:00:00Z/),
  ]);
});
