// Recovery from incomplete or outdated records. The rule is hourly, and hour 10 has just begun.
import { describe, expect, test } from 'vitest';
import { getRequestAttempts } from '../../src/backfill/progress.ts';
import { createWriterId } from '../../src/kql/commands/tags.ts';
import { Version } from '../../src/ledger-store/ledger-index.ts';
import { decodeStatus } from '../../src/model/api/status.ts';
import type { AttemptResult } from '../../src/model/ledger/attempt.ts';
import { applyPatch, encodePatch } from '../../src/model/ledger/ledger-patch.ts';
import { CURSOR_CONDITION, OUR_CURSOR_REASON } from '../../src/plan/ownership/adx-mon.ts';
import { NO_SLOTS, planRule } from '../../src/plan/plan.ts';
import { withRuleVersion } from '../../src/plan/rewrite/record-version.ts';
import { buildAttempt, buildRule, createHourRange, formatHour, getHourTime } from './fixtures.ts';
import { buildLedgerVersion, buildRunningStatus, buildSnapshot, NOW, runScenario, UID } from './planning.ts';

const FAILED: AttemptResult = { state: 'failed', reason: 'The write left no trace in Kusto.', permanent: false };
const LIVE_HOLDER = { released: false, alive: true, heartbeatAgeMs: 0 };
const CLAIM = { revision: 0, status: () => undefined };

describe('duplicate ledgers', () => {
  const status = buildRunningStatus({ coverage: [createHourRange(0, 3)] }, { openedAt: getHourTime(-1) });
  const duplicate = { writer: 'younger', name: 'duplicate', holder: 'duplicate-uid' };
  const duplicateState = { coverage: [createHourRange(3, 9)] };
  const DRAINING = { writes: [], ready: expect.stringContaining('has the same query as rule shop/duplicate') };
  const MERGED = { writes: ['live Append 9..10'], status: { ledger: { termCause: 'Merged' } } };

  test('a rule waits for a duplicate whose first checkpoint has not been read', () => {
    const versions = [buildLedgerVersion({ ...duplicate, ...LIVE_HOLDER, ...CLAIM })];
    expect(runScenario({ status, log: { versions } })).toMatchObject(DRAINING);
  });

  test('a released claim with an outdated query does not hide a duplicate', () => {
    const versions = [
      buildLedgerVersion({ ...duplicate, ...CLAIM, term: 2, queryHash: 'outdated' }),
      buildLedgerVersion(duplicate, duplicateState),
    ];
    expect(runScenario({ status, log: { versions } })).toMatchObject(MERGED);
  });

  test.each([
    ['is awaited while it is held', LIVE_HOLDER, DRAINING],
    ['is merged once it is released', {}, MERGED],
  ])("a local rule's ledger that the log has under its previous query %s", (_, fields, expected) => {
    const versions = [buildLedgerVersion({ ...duplicate, ...fields, queryHash: 'outdated' }, duplicateState)];
    expect(runScenario({ status, sameQueryUids: [duplicate.holder], log: { versions } })).toMatchObject(expected);
  });

  test('a rule claims nothing while the ledger in the status of a local duplicate is missing from the log', () => {
    const scenario = { status, sameQueryUids: [duplicate.holder] };
    expect(runScenario(scenario).writes).not.toEqual([]);
    expect(runScenario({ ...scenario, sameQueryWriters: [duplicate.writer] })).toMatchObject({
      writes: [],
      ready: expect.stringMatching(/^Draining/),
    });
  });

  test("a rule with a local duplicate claims nothing until the table's ledgers have been read", () => {
    const scenario = { status, sameQueryUids: [duplicate.holder], lookupResults: runScenario({ status }).facts };
    const snapshot = buildSnapshot({ ...scenario, log: { hasAllLedgers: false } });
    expect(planRule(snapshot, { ...NO_SLOTS, live: 1 })).toMatchObject({ claims: [], needsAllLedgers: true });
  });
});

test.each([
  ['is earlier', { claimedAt: NOW - 2 }, 'AmbiguousLedger', true],
  ['is later, and may not have seen this one', { claimedAt: NOW }, undefined, false],
  ['is later, and was released', { claimedAt: NOW, released: true, alive: false }, 'FirstWindow', false],
  ['is later, and has gone silent', { claimedAt: NOW, alive: false }, 'AmbiguousLedger', true],
])(
  'of two concurrent claims under one name, with different queries and unused labels, one at most begins its term: the other %s',
  (_, otherFields, reason, releasesLedger) => {
    const labels = { cluster: 'green' };
    const ownClaim = { writer: createWriterId(buildRule({}, { labels })), holder: UID, labels, local: true };
    const otherClaim = { writer: 'other', labels: { cluster: 'blue' }, queryHash: 'other' };
    const versions = [
      buildLedgerVersion({ ...LIVE_HOLDER, ...CLAIM, ...ownClaim, claimedAt: NOW - 1 }),
      buildLedgerVersion({ ...LIVE_HOLDER, ...CLAIM, ...otherClaim, ...otherFields }),
    ];
    const scenario = { status: decodeStatus({}), labels, log: { versions } };
    const { conditions, ledger } = runScenario(scenario).status;
    expect(conditions.find(({ type }) => type === 'Ready')?.reason).toBe(reason);
    expect(ledger !== undefined).toBe(reason === 'FirstWindow');
    expect(planRule(buildSnapshot(scenario), NO_SLOTS).releasesLedger).toBe(releasesLedger);
  },
);

test('a standby leaves a claim that has yielded to another ledger of its name', () => {
  const versions = [
    buildLedgerVersion({ ...CLAIM, writer: 'yielded', queryHash: 'first' }),
    buildLedgerVersion({ ...LIVE_HOLDER, writer: 'winner', queryHash: 'second' }),
  ];
  const standby = { writer: 'yielded', database: 'Metrics', table: 'Hourly', holder: 'shop/hourly' };
  const { status, writes } = runScenario({ status: { ...decodeStatus({}), standby }, log: { versions } });
  expect({ writer: status.standby?.writer, writes }).toEqual({ writer: 'winner', writes: [] });
});

test('a repeated claim keeps the precedence of its first', () => {
  const labels = { cluster: 'green' };
  const own = { ...CLAIM, writer: createWriterId(buildRule({}, { labels })), holder: UID, labels, local: true };
  const versions = [
    buildLedgerVersion({ ...own, ...LIVE_HOLDER, term: 2, claimedAt: NOW }),
    buildLedgerVersion({ ...own, claimedAt: NOW - 2 }),
    buildLedgerVersion({
      ...CLAIM,
      writer: 'other',
      labels: { cluster: 'blue' },
      queryHash: 'other',
      claimedAt: NOW - 1,
    }),
  ];
  expect(runScenario({ status: decodeStatus({}), labels, log: { versions } }).status.ledger).toMatchObject({
    writer: own.writer,
    term: 2,
  });
});

test("the operator's own cursor restores liveFrom, and marks no earlier time as inherited", () => {
  const cursor = { type: CURSOR_CONDITION, status: 'True', reason: OUR_CURSOR_REASON, message: formatHour(8) };
  const { status } = runScenario({ status: decodeStatus({ conditions: [cursor] }) });
  expect(status).toMatchObject({ ledger: { liveFrom: getHourTime(8) }, inherited: [] });
});

describe('after a failed command', () => {
  const kusto = { created: true, rangeProbe: { proven: [createHourRange(7, 9)] } };
  const coverage = [createHourRange(0, 7)];

  test('a rule that created its table probes it, which it did not before', () => {
    expect(runScenario({ status: buildRunningStatus({ coverage }), kusto }).facts.liveProbe).toBeUndefined();
    const status = buildRunningStatus({
      coverage,
      attempts: [buildAttempt(7, { ...createHourRange(7, 9), windows: 2 })],
    });
    const getAttemptResult = ({ id }) => (id === status.attempts[0]?.id ? FAILED : undefined);
    const { facts, writes } = runScenario({ status, kusto, getAttemptResult });
    expect(facts.liveProbe).toBeDefined();
    expect(writes).toEqual(['live Append 9..10']);
  });

  test('a cached probe is repeated, even if another replica settled the command', () => {
    const { facts } = runScenario({ status: buildRunningStatus({ coverage }) });
    const listLookupKinds = (failedCommands?: number) =>
      planRule(
        buildSnapshot({ status: buildRunningStatus({ coverage }, { failedCommands }), lookupResults: facts }),
        NO_SLOTS,
      ).lookupRequests.map(({ kind }) => kind);
    expect(listLookupKinds()).toEqual([]);
    expect(listLookupKinds(1)).toEqual(['liveProbe']);
  });
});

test("a patch that was encoded against another checkpoint does not change a request's attempts", () => {
  const [counted, unknown] = [1, 2].map((hour) => buildAttempt(hour, { lane: 'backfill', request: 1 }));
  const backfill = { requestId: 'history', phase: 'Running', firstGeneration: 1 } as const;
  const patchBase = buildRunningStatus({ backfill, attempts: [unknown] });
  const checkpoint = buildRunningStatus({ backfill, attempts: [counted] });
  const patched = applyPatch(checkpoint, encodePatch(patchBase, patchBase), { revision: 9 });
  expect(getRequestAttempts(patched)).toEqual([counted]);
  expect(patched.attempts.map(({ id }) => id)).toEqual([counted.id, unknown.id]);
});

test("a ledger that reopens under a writer id of another query does not take that id's tags for its version", () => {
  const getVersionStart = (writer) => {
    const status = buildRunningStatus({ coverage: [] }, { writer, termCause: 'Opened', version: undefined });
    return withRuleVersion(status, { rule: buildRule(), now: NOW }).ledger.version.since;
  };
  expect([createWriterId(buildRule()), '0123456789ab'].map(getVersionStart)).toEqual([undefined, NOW]);
});

test('a patch moves the late-row cursor only of a checkpoint that has the late rows before it', () => {
  const buildRevision = (revision, watchedThrough) => {
    const status = buildRunningStatus();
    return { ...status, ledger: { ...status.ledger, revision, watchedThrough } };
  };
  const patch = encodePatch(buildRevision(5, 2000), buildRevision(9, 3000));
  const getCursor = (checkpoint) => applyPatch(checkpoint, patch, { revision: 9 }).ledger.watchedThrough;
  expect([getCursor(buildRevision(5, 2000)), getCursor(buildRevision(4, 1000))]).toEqual([3000, 1000]);
});

test('a claim that was released with no state is fenced, because its holder may have died while it wrote', () => {
  const versions = [buildLedgerVersion({ holder: 'deleted-uid', ...CLAIM })];
  const { status, writes } = runScenario({ status: decodeStatus({}), log: { versions } });
  expect({ phase: status.ledger.phase, writes }).toEqual({ phase: 'Fencing', writes: [] });
});

test('a Completed Skip request runs again if its ledger was erased and the log has none', () => {
  const cursor = { type: CURSOR_CONDITION, status: 'True', reason: OUR_CURSOR_REASON, message: formatHour(10) };
  const status = decodeStatus({ conditions: [cursor], backfill: { requestId: 'first', phase: 'Completed' } });
  const spec = { backfill: { requestId: 'first', startTime: formatHour(0), endTime: formatHour(1) } };
  expect(runScenario({ status, spec, getAttemptResult: () => ({ state: 'written' }) }).writes).toEqual([
    'backfill Append 0..1',
  ]);
});

test("a patch over a claim keeps the time from which the claim's windows are owed", () => {
  const claim = new Version(undefined, { revision: 0, completeThrough: getHourTime(7) }, '');
  expect(claim.withPatch({ revision: 5, state: '{}' }).completeThrough).toBe(getHourTime(7));
  expect(claim.withPatch({ revision: 5, completeThrough: NOW, state: '{}' }).completeThrough).toBe(NOW);
});

test.each([
  ['an earlier claim with no state', [buildLedgerVersion({ ...CLAIM, completeThrough: getHourTime(7) })], true],
  ['no earlier claim', [], undefined],
])('a ledger with %s records whether another version may have written', (_, versions, wasEdited) => {
  const { ledger } = runScenario({ status: decodeStatus({}), log: { versions } }).status;
  expect(ledger.wasEdited).toBe(wasEdited);
  expect(ledger.liveFrom).toBe(getHourTime(wasEdited ? 7 : 9));
});
