// spec.history, with every command succeeding at once. The rule is hourly, and has written hours 0 to 10.
import { expect, test } from 'vitest';
import { findCondition } from '../../src/model/api/conditions.ts';
import { findBlocker } from '../../src/model/ledger/upstream.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { mergeRanges } from '../../src/model/time/ranges.ts';
import { EARLIEST_TIME } from '../../src/model/time/time.ts';
import { findUpstreams } from '../../src/plan/dependencies/dependencies.ts';
import { planRule, NO_SLOTS } from '../../src/plan/plan.ts';
import { BODY, buildAttempt, buildRule, createHourRange, formatHour, getHourTime } from './fixtures.ts';
import { buildRunningStatus, buildSnapshot, buildVersion, NOW, runScenario } from './planning.ts';

const EDITED = `${BODY} | where Total > 1`;
const createGoal = (hour, onChange, fields = {}) => ({ history: { from: formatHour(hour), onChange, ...fields } });
const DIFFERS = { window: () => ({ same: false }) };

/** Also returns the hours that were appended and replaced, and the condition History. */
function runToEnd(scenario) {
  const result = runScenario({
    generation: 2,
    kusto: DIFFERS,
    freeSlots: { live: 99, 'catch-up': 99, backfill: 99 },
    getAttemptResult: () => ({ state: 'written' }),
    ...scenario,
  });
  const listRanges = (kind) =>
    mergeRanges(
      result.writes.flatMap((write) => {
        const [, from, to] = new RegExp(`${kind} (.+)\\.\\.(.+)`).exec(write) ?? [];
        return from === undefined ? [] : [createHourRange(Number(from), Number(to))];
      }),
    );
  const { status, reason, message } = findCondition(result.status.conditions, 'History');
  return {
    ...result,
    appended: listRanges('Append'),
    replaced: listRanges('Replace'),
    history: `${status} ${reason}: ${message}`,
  };
}

const COMPLETE = expect.stringMatching(/^True Complete/);
const createUpstream = (fields = {}) => ({
  name: 'raw',
  ledger: { writer: 'upstream' },
  ready: [createHourRange(-99, 10)],
  eventual: [createHourRange(-99, 99)],
  ...fields,
});

test('every window from the next edge on is written, holes included, and then nothing changes', () => {
  const status = buildRunningStatus({
    coverage: [createHourRange(0, 4), createHourRange(6, 10)],
    skipped: [createHourRange(4, 6)],
  });
  const spec = { history: { from: formatHour(-5.5) } };
  const result = runToEnd({ status, spec });
  expect(result).toMatchObject({ appended: [createHourRange(-5, 0), createHourRange(4, 6)], history: COMPLETE });
  expect(result.status).toMatchObject({ backfill: undefined, endedRequests: [] });
  const later = buildSnapshot({ status: result.status, spec, generation: 2, now: NOW + 20 * MINUTE });
  expect(planRule(later, NO_SLOTS)).toMatchObject({ changed: false, lookupRequests: [] });
});

test.each([
  ['Keep', { body: EDITED, ...createGoal(0, 'Keep') }, []],
  ['Rewrite', { body: EDITED, ...createGoal(0, 'Rewrite') }, [createHourRange(0, 10)]],
  ['Rewrite and a raised from', { body: EDITED, ...createGoal(7, 'Rewrite') }, [createHourRange(7, 10)]],
  ['Rewrite and a raised revision', createGoal(0, 'Rewrite', { revision: 2 }), [createHourRange(0, 10)]],
  ['Rewrite and no edit', createGoal(0, 'Rewrite'), []],
])('with %s, the replaced windows are as expected', (_, spec, replaced) => {
  expect(runToEnd({ spec })).toMatchObject({ replaced, history: COMPLETE });
});

test('a changed stored function alone starts no rewrite', () => {
  const status = buildRunningStatus({}, { version: { ...buildVersion(), functions: 'before' } });
  expect(runToEnd({ status, spec: createGoal(0, 'Rewrite'), functionsHash: 'after' })).toMatchObject({
    replaced: [],
    status: { outdated: [createHourRange(0, 10)] },
  });
});

test('a revert in the middle of a rewrite restores only what was rewritten', () => {
  const goal = createGoal(0, 'Rewrite');
  const edited = runToEnd({ spec: { body: EDITED, ...goal }, freeSlots: { live: 0, 'catch-up': 0, backfill: 3 } });
  expect(edited).toMatchObject({ replaced: [createHourRange(0, 3)], history: expect.stringContaining('7 to rewrite') });
  expect(runToEnd({ status: edited.status, spec: goal, generation: 3 })).toMatchObject({
    replaced: [createHourRange(0, 3)],
    history: COMPLETE,
  });
});

test('the newest day is rewritten first', () => {
  const status = buildRunningStatus({ coverage: [createHourRange(-30, 10)] });
  const { writes, replaced } = runToEnd({ status, spec: { body: EDITED, ...createGoal(-30, 'Rewrite') } });
  expect([writes[0], replaced]).toEqual(['backfill Replace -14..-13', [createHourRange(-30, 10)]]);
});

test('a window of an earlier interval that begins before from is left, and reported', () => {
  const status = buildRunningStatus({
    versions: [{ ...buildVersion({ interval: '4h' }), ranges: [createHourRange(0, 8)] }],
  });
  expect(runToEnd({ status, spec: createGoal(2, 'Rewrite') })).toMatchObject({
    replaced: [createHourRange(4, 8)],
    history: expect.stringMatching(/^False PartialWindow/),
  });
});

test('Repair leaves time before from stale', () => {
  const lateRows = { since: 0, through: NOW, windows: [createHourRange(3, 6)], lateByMs: HOUR };
  expect(runToEnd({ spec: { lateRows: { action: 'Repair' }, ...createGoal(5) }, lateRows })).toMatchObject({
    replaced: [createHourRange(5)],
    status: { stale: [createHourRange(3, 5)] },
  });
});

test('changed input is rewritten once it is ready, and compared if it is before from', () => {
  const spec = createGoal(4, 'Rewrite');
  const changes = [{ ...createHourRange(3, 7), sequence: 2 }];
  const status = buildRunningStatus({ seenChanges: [{ writer: 'upstream', sequence: 1 }] });
  const waiting = runToEnd({
    status,
    spec,
    upstreams: [createUpstream({ changes, ready: [createHourRange(-99, 6)] })],
  });
  expect(waiting).toMatchObject({ replaced: [createHourRange(4, 6)], status: { stale: [createHourRange(3)] } });
  expect(waiting.history).toContain('Waiting for rule raw');
  expect(runToEnd({ status: waiting.status, spec, upstreams: [createUpstream({ changes })] })).toMatchObject({
    replaced: [createHourRange(6)],
    history: COMPLETE,
  });
});

test('input that changes again while it is being read is rewritten again', () => {
  const spec = createGoal(0, 'Rewrite');
  const withChange = (sequence) => [createUpstream({ changes: [{ ...createHourRange(4), sequence }] })];
  const seen = buildRunningStatus({ seenChanges: [{ writer: 'upstream', sequence: 1 }] });
  const claimed = runToEnd({ status: seen, spec, upstreams: withChange(2), getAttemptResult: () => undefined });
  const changed = runToEnd({
    status: claimed.status,
    spec,
    upstreams: withChange(3),
    getAttemptResult: () => undefined,
  });
  expect(runToEnd({ status: changed.status, spec, upstreams: withChange(3) }).replaced).toEqual([createHourRange(4)]);
});

test.each([
  ['no history', {}],
  ['Keep', createGoal(0, 'Keep')],
  ['a later from', createGoal(8, 'Rewrite')],
])('input that changed under %s is rewritten once the goal includes it', (_, spec) => {
  const upstreams = [createUpstream({ changes: [{ ...createHourRange(3, 5), sequence: 2 }] })];
  const seen = buildRunningStatus({ seenChanges: [{ writer: 'upstream', sequence: 1 }] });
  const { status, writes } = runScenario({ status: seen, spec, upstreams, kusto: DIFFERS, generation: 2 });
  expect([writes, status.stale]).toEqual([[], [createHourRange(3, 5)]]);
  expect(runToEnd({ status, spec: createGoal(0, 'Rewrite'), upstreams, generation: 3 })).toMatchObject({
    replaced: [createHourRange(3, 5)],
    history: COMPLETE,
    status: { stale: [], changedInputs: [] },
  });
});

test('input that changes before a new holder has probed its owed windows is rewritten only where they prove written', () => {
  const upstreams = [createUpstream({ changes: [{ ...createHourRange(7, 9), sequence: 2 }] })];
  const status = buildRunningStatus(
    { coverage: [createHourRange(0, 7)], seenChanges: [{ writer: 'upstream', sequence: 1 }] },
    { termCause: 'TakenOver', claimedAt: NOW, probeBefore: NOW },
  );
  const kusto = { ...DIFFERS, rangeProbe: { proven: [createHourRange(7, 8)] } };
  expect(runToEnd({ status, spec: createGoal(0, 'Rewrite'), upstreams, kusto })).toMatchObject({
    replaced: [createHourRange(7, 8)],
    history: COMPLETE,
  });
});

test('changed input outside the goal is forgotten once its rows compare equal', () => {
  const upstreams = [createUpstream({ changes: [{ ...createHourRange(3, 5), sequence: 2 }] })];
  const seen = buildRunningStatus({ seenChanges: [{ writer: 'upstream', sequence: 1 }] });
  const kusto = { window: () => ({ same: true }) };
  expect(runScenario({ status: seen, upstreams, kusto }).status).toMatchObject({ unchecked: [], changedInputs: [] });
});

test('an inferred upstream rule that was absent is resumed from its last seen change', () => {
  const spec = createGoal(0, 'Rewrite');
  const seen = buildRunningStatus({ seenChanges: [{ writer: 'upstream', sequence: 1 }] });
  const { status } = runToEnd({ status: seen, spec, upstreams: [] });
  const upstreams = [createUpstream({ changes: [{ ...createHourRange(4), sequence: 2 }] })];
  expect(runToEnd({ status, spec, upstreams }).replaced).toEqual([createHourRange(4)]);
});

test('after a revert, the goal is not met while a command of the reverted version is unsettled', () => {
  const goal = createGoal(0, 'Rewrite');
  const edited = runToEnd({ spec: { body: EDITED, ...goal }, getAttemptResult: () => undefined });
  const reverted = runToEnd({ status: edited.status, spec: goal, generation: 3, getAttemptResult: () => undefined });
  expect(reverted.history).toMatch(/^Unknown Rewriting/);
  expect(runToEnd({ status: reverted.status, spec: goal, generation: 3 })).toMatchObject({
    replaced: edited.replaced,
    history: COMPLETE,
  });
});

test('a retry that is refused fails the run, and does not count as kept', () => {
  const spec = { body: EDITED, ...createGoal(9, 'Rewrite') };
  const claimed = runToEnd({ spec, getAttemptResult: () => undefined });
  const refused = runToEnd({
    status: claimed.status,
    spec,
    kusto: { inspection: { views: ['Totals'] } },
    getAttemptResult: () => ({ state: 'released' }),
  });
  expect(refused.history).toMatch(/^False Failed/);
});

test.each([
  [undefined, []],
  [true, [createHourRange(2, 4)]],
])('with wasEdited %s, time of an unknown version is rewritten as expected', (wasEdited, replaced) => {
  const versions = [{ mayBeCurrent: true, ranges: [createHourRange(2, 4)] }];
  const status = buildRunningStatus({ versions }, { wasEdited });
  expect(runToEnd({ status, spec: createGoal(0, 'Rewrite') })).toMatchObject({ replaced, history: COMPLETE });
});

test('an explicit request goes first, and keeps its place in status', () => {
  const backfill = { requestId: 'first', startTime: formatHour(-9), endTime: formatHour(-8) };
  const { writes, status, history } = runToEnd({ spec: { backfill, ...createGoal(-2) } });
  expect(writes).toEqual(['backfill Append -9..-8', 'backfill Append -2..-1', 'backfill Append -1..0']);
  expect([status.backfill.phase, history]).toEqual(['Completed', COMPLETE]);
});

test.each([
  [
    'a source that has expired',
    { spec: { body: EDITED, ...createGoal(0, 'Rewrite') }, sourceTables: [{ id: 'raw', retentionMs: 5 * HOUR }] },
    `^False SourceExpired: ${formatHour(0)} to `,
  ],
  [
    'a materialized view',
    { spec: { body: EDITED, ...createGoal(0, 'Rewrite') }, kusto: { inspection: { views: ['Totals'] } } },
    '^False Failed: .*materialized view Totals',
  ],
  [
    "adx-mon's rows, after an edit",
    {
      spec: { body: EDITED, ...createGoal(-1, 'Rewrite') },
      status: buildRunningStatus({ inherited: [{ startTime: EARLIEST_TIME, endTime: getHourTime(0) }] }),
      kusto: { inspection: { counts: [] } },
    },
    '^False Failed: .*must be your own',
  ],
  [
    'rows of no known writer, after an edit',
    {
      spec: { body: EDITED, ...createGoal(-1, 'Rewrite') },
      status: buildRunningStatus({ inherited: [createHourRange(-1)] }),
      kusto: { inspection: { counts: [] } },
    },
    '^False Failed: .*Set replaceWhere and acceptLoss',
  ],
  [
    'input that is never written',
    {
      spec: createGoal(-3),
      upstreams: [createUpstream({ eventual: [createHourRange(-1, 99)], ready: [createHourRange(-1, 10)] })],
    },
    '^False DependencyUnreachable: Rule raw will never write',
  ],
  ["the table's own retention", { spec: createGoal(0), tableRetentionMs: 5 * HOUR }, '^True LimitedByRetention: .* 5h'],
])('the condition reports %s, and the rule stays Ready', (_, scenario, expected) => {
  expect(runToEnd(scenario)).toMatchObject({
    history: expect.stringMatching(expected),
    ready: expect.stringMatching(/^UpToDate/),
  });
});

test('a backfill that ends short of the first live window says so', () => {
  const backfill = { requestId: 'first', startTime: formatHour(-20), endTime: formatHour(-19) };
  const { status } = runScenario({ spec: { backfill }, getAttemptResult: () => ({ state: 'written' }) });
  expect(status.backfill.message).toMatch(/19h between its end and the first live window .* spec.history/);
});

test.each([
  ['that a fill finds after an edit', { body: EDITED }, {}],
  ['after a revert', {}, { wasEdited: true }],
])('rows with no tag are rewritten %s', (_, spec, ledger) => {
  const { status, history } = runToEnd({
    spec: { ...spec, ...createGoal(-3, 'Rewrite') },
    status: buildRunningStatus({}, ledger),
    kusto: { ...DIFFERS, rangeProbe: { occupied: [createHourRange(-3, 0)] } },
  });
  expect(history).toMatch(/^True Complete/);
  expect(status.coverage).toEqual([createHourRange(-3, 10)]);
});

test('a rewrite of inherited time that status could not record is not sent', () => {
  const inherited = Array.from({ length: 98 }, (_, index) => createHourRange(-198 + 2 * index));
  const { history, writes } = runToEnd({
    spec: { body: EDITED, ...createGoal(-4, 'Rewrite') },
    status: buildRunningStatus({ inherited }),
  });
  expect(history).toMatch(/^False Failed: .*at most 100 written ranges/);
  expect(writes).not.toContainEqual(expect.stringContaining('Replace -4..'));
});

test('time that a lost Replace on another grid may have written is not filled', () => {
  const versions = [{ grid: HOUR, ranges: [createHourRange(-2)] }];
  const { history, status } = runToEnd({
    spec: { interval: '30m', ...createGoal(-3) },
    status: buildRunningStatus({ versions }),
  });
  expect(history).toMatch(/^False PartialWindow/);
  expect(status.coverage.slice(0, 1)).toEqual([createHourRange(-3)]);
});

test('a Replace in flight is still a pending rewrite for dependents after its goal is removed', () => {
  const status = buildRunningStatus({ attempts: [buildAttempt(2, { kind: 'Replace' })], columns: { generation: 1 } });
  const directory = { getPeer: () => ({ rule: buildRule(), status, selected: true }), listWriters: () => [] };
  const [upstream] = findUpstreams(buildRule({ dependsOn: ['hourly'] }, { name: 'daily' }), directory);
  expect(upstream.rewriting.ranges).toEqual([createHourRange(2)]);
  expect(findBlocker([createHourRange(2)], [upstream]).message).toContain('Waiting for rule hourly to rewrite');
});

test('the goal is not met until the first live window is written', () => {
  const status = buildRunningStatus({ coverage: [createHourRange(0, 9)] });
  status.ledger.liveFrom = getHourTime(9);
  const scenario = { status, spec: createGoal(0) };
  expect(runToEnd({ ...scenario, freeSlots: NO_SLOTS }).history).toMatch(/^Unknown CatchingUp/);
  expect(runToEnd(scenario)).toMatchObject({ appended: [createHourRange(9)], history: COMPLETE });
});

test('recovered time is rewritten if its input was rewritten while it appeared unwritten', () => {
  const changes = [{ ...createHourRange(-1), sequence: NOW - MINUTE }];
  const { replaced } = runToEnd({
    generation: 1,
    spec: createGoal(-1, 'Rewrite'),
    status: buildRunningStatus({}, { unknownSince: NOW - HOUR }),
    upstreams: [createUpstream({ changes })],
    kusto: { ...DIFFERS, recovery: { proven: [createHourRange(-1)] } },
  });
  expect(replaced).toEqual([createHourRange(-1)]);
});

test.each([
  [NOW - HOUR, []],
  [undefined, [createHourRange(0, 10)]],
])(
  "an edited rule's time is ready for dependents only once earlier terms' rewrites are recovered (%#)",
  (unknownSince, ready) => {
    const ledger = { wasEdited: true, termCause: 'TakenOver', claimedAt: NOW, unknownSince };
    const status = buildRunningStatus({ columns: { generation: 1 } }, ledger);
    const peer = { rule: buildRule(createGoal(0, 'Rewrite')), status, selected: true };
    const [upstream] = findUpstreams(buildRule({ dependsOn: ['hourly'] }, { name: 'daily' }), {
      getPeer: () => peer,
      listWriters: () => [],
    });
    expect(upstream.ready).toEqual(ready);
  },
);
