// What the planner does, one sentence at a time. The rule is hourly, and hour 10 has just begun.
import { describe, expect, test } from 'vitest';
import { createWriterId } from '../../src/kql/commands/tags.ts';
import type { AttemptResult } from '../../src/model/ledger/attempt.ts';
import { FIRST_BATCH_SIZE } from '../../src/model/ledger/batching.ts';
import { HOUR, MINUTE, SECOND } from '../../src/model/time/duration.ts';
import { MAX_RANGES, MAX_STALE_RANGES } from '../../src/model/ledger/ledger.ts';
import { containsRange } from '../../src/model/time/ranges.ts';
import { recordEndedRequest, resolveBackfill } from '../../src/model/api/requests.ts';
import { decodeStatus, type Status } from '../../src/model/api/status.ts';
import type { Upstream } from '../../src/model/ledger/upstream.ts';
import { CURSOR_CONDITION } from '../../src/plan/ownership/adx-mon.ts';
import { NO_SLOTS, planRule } from '../../src/plan/plan.ts';
import {
  getHourTime,
  buildAttempt,
  BODY,
  buildFailure,
  createHourRange,
  formatHour,
  buildRule,
  SETTLE_MS,
  generateItems,
  WRITER,
} from './fixtures.ts';
import {
  type Kusto,
  buildLedgerVersion,
  NOW,
  runScenario,
  buildRunningStatus,
  type Scenario,
  buildSnapshot,
  TABLE_ID,
  UID,
} from './planning.ts';

/** Part of what `runScenario` gives. Unless `writes` is given, nothing may be written. */
type Expected = Partial<Record<keyof ReturnType<typeof runScenario>, unknown>>;

const EAST_ONLY = { body: 'Raw | where Region == "east" and Timestamp between (_startTime .. _endTime)' };

function defineScenarios(cases: Record<string, [Scenario, Expected]>) {
  test.each(Object.entries(cases))('%s', (_, [scenario, expected]) => {
    expect(runScenario(scenario)).toMatchObject({ writes: [], ...expected });
  });
}

const containsText = (text: string) => expect.stringContaining(text);
const formatHourRange = (from: number, to = from + 1) => `${formatHour(from)} to ${formatHour(to)}`;
const buildWrittenStatus = (hour: number, fields: Partial<Status> = {}) =>
  buildRunningStatus({ coverage: [createHourRange(0, hour)], ...fields });
const withAttemptResult = (verdict: AttemptResult) => ({
  getAttemptResult: ({ id }: { id: string }) => (id.startsWith('attempt') ? verdict : undefined),
});
const createBatchSize = (windows: number) => ({ ...FIRST_BATCH_SIZE, windows, leastWindows: windows });
const createBackfillBlock = (fields = {}) => ({
  requestId: 'history',
  startTime: formatHour(-4),
  endTime: formatHour(0),
  maxInFlight: 4,
  ...fields,
});
const request = (fields: object) => ({ status: { backfill: fields } });
const createUpstream = (fields: Partial<Upstream> = {}): Upstream => ({
  name: 'raw',
  grid: HOUR,
  ledger: buildRunningStatus({}, { table: 'Raw', writer: 'upstream' }).ledger,
  ready: [createHourRange(0, 10)],
  eventual: [{ startTime: getHourTime(0), endTime: Infinity }],
  ...fields,
});

const NEW = decodeStatus({});
const DUE = buildWrittenStatus(9);
const NEWEST = 'live Append 9..10';
const UP_TO_DATE = 'UpToDate: Windows are written as they close.';
const WRITTEN: AttemptResult = { state: 'written' };
const FAILED: AttemptResult = { state: 'failed', reason: 'Out of memory.', permanent: true };
const ANNOTATE =
  'Run `kubectl annotate summaryrule -n shop hourly --field-manager=summaryrule-user --overwrite adx-mon.azure.com/ledger=VALUE`';
const WINDOWLESS = { body: 'Requests | summarize Total = count()' };
const RUNNING_TOTAL = { body: `union (Hourly | top 1 by Timestamp), (${BODY})` };
const REGIONAL = { body: `${BODY} | extend Region = _region` };
const PREDICATE = 'Timestamp between (_startTime .. _endTime)';

test.each([0, 1])(
  'a repair that is being inspected keeps the %d slots that have come, and asks for no more',
  (backfill) => {
    const scenario = {
      status: buildRunningStatus({ stale: [createHourRange(4)], repairs: [createHourRange(4)] }),
      spec: { lateRows: { action: 'Repair' } },
    };
    const facts = { ...runScenario(scenario).facts, repairInspection: undefined };
    expect(planRule(buildSnapshot({ ...scenario, lookupResults: facts }), { ...NO_SLOTS, backfill })).toMatchObject({
      lookupRequests: [{ kind: 'repairInspection' }],
      requestedSlots: { backfill },
    });
  },
);

describe('when the API server is slow', () => {
  test('a late window and the next share one status write', () => {
    const scenario = { status: DUE, now: getHourTime(11) - SECOND, leadMs: 5 * SECOND };
    const { claims } = planRule(buildSnapshot({ ...scenario, lookupResults: runScenario(scenario).facts }), {
      ...NO_SLOTS,
      live: 1,
    });
    expect(claims.map(({ attempt }) => attempt)).toMatchObject([createHourRange(9), createHourRange(10)]);
  });

  test.each<[string, boolean, Scenario]>([
    ['a written window', true, { getAttemptResult: () => WRITTEN }],
    ['a failed window', false, { getAttemptResult: () => FAILED }],
    ['an edit', false, { getAttemptResult: () => WRITTEN, generation: 2 }],
    ['a claim', false, { getAttemptResult: () => WRITTEN, now: getHourTime(11) }],
  ])('the status write for %s can wait: %s', (_, canWait, scenario) => {
    const { status, facts } = runScenario({ status: DUE });
    const planned = planRule(buildSnapshot({ status, lookupResults: facts, ...scenario }), { ...NO_SLOTS, live: 1 });
    expect(planned).toMatchObject({ changed: true, onlyReportsProgress: canWait });
  });
});

describe('live windows', () => {
  defineScenarios({
    'a rule that owes nothing is up to date, and wakes a minute before its next window closes': [
      {},
      { ready: UP_TO_DATE, wakeAt: getHourTime(11) - MINUTE, status: { completeThrough: getHourTime(10) } },
    ],
    'a window is claimed once it has closed, under a tag of its writer and range': [
      { status: DUE },
      {
        writes: [NEWEST],
        ready: UP_TO_DATE,
        status: { attempts: [{ tag: `sr2:${WRITER}:20260302T090000-20260302T100000` }] },
      },
    ],
    'a window waits out the ingestion delay': [{ status: DUE, spec: { ingestionDelay: '5m' } }, { ready: UP_TO_DATE }],
    'a window is claimed shortly before it closes, with no slot': [
      { now: getHourTime(11) - SECOND, leadMs: 5 * SECOND, freeSlots: NO_SLOTS },
      { writes: ['live Append 10..11'] },
    ],
    'a late window that waits for a slot is not overtaken by the next': [
      { status: DUE, now: getHourTime(11) - SECOND, leadMs: 5 * SECOND, freeSlots: NO_SLOTS },
      {},
    ],
    'a closed window needs a slot': [{ status: DUE, freeSlots: NO_SLOTS }, {}],
    'nothing is claimed while the process shuts down': [{ status: DUE, mayClaim: false }, {}],
    'after an outage the newest window goes first, and alone': [
      { status: buildWrittenStatus(3), batchSize: createBatchSize(4) },
      {
        writes: [NEWEST, 'catch-up Append 3..7', 'catch-up Append 7..9'],
        ready: `CatchingUp: Closed windows still to write: 7, from ${formatHour(3)}.`,
      },
    ],
    'maxWindowsPerCommand of 1 turns sharing off': [
      { status: buildWrittenStatus(7), batchSize: createBatchSize(4), spec: { maxWindowsPerCommand: 1 } },
      { writes: [NEWEST, 'catch-up Append 7..8', 'catch-up Append 8..9'] },
    ],
    'a write that has ended enters the ledger': [
      { status: buildWrittenStatus(9, { attempts: [buildAttempt(9)] }), ...withAttemptResult(WRITTEN) },
      { ready: UP_TO_DATE, status: { coverage: [createHourRange(0, 10)], attempts: [] } },
    ],
    "a window that failed waits, with Kusto's reason": [
      { status: buildWrittenStatus(9, { attempts: [buildAttempt(9)] }), ...withAttemptResult(FAILED) },
      { ready: `WindowsFailing: ${formatHourRange(9)} failed and will be retried: Out of memory.` },
    ],
    'a longer command that failed blames no window': [
      {
        status: buildRunningStatus({
          coverage: [createHourRange(0, 7), createHourRange(9)],
          attempts: [buildAttempt(7, { ...createHourRange(7, 9), windows: 2 })],
        }),
        ...withAttemptResult(FAILED),
      },
      { writes: ['catch-up Append 7..8', 'catch-up Append 8..9'], status: { failures: [] } },
    ],
    'an edit retries a failed window at once': [
      {
        generation: 2,
        status: buildWrittenStatus(9, { failures: [buildFailure(9, 10, { nextTry: getHourTime(99) })] }),
      },
      { writes: [NEWEST] },
    ],
    'a write of unknown outcome stalls the rule, which names the choices': [
      {
        status: buildWrittenStatus(9, { attempts: [buildAttempt(9)] }),
        ...withAttemptResult({ state: 'unsettled', unknown: 'PartiallySucceeded' }),
      },
      { ready: expect.stringMatching(/^OutcomeUnknown: .*succeeded in part.*resolve=attempt-9=written.*=retry/) },
    ],
    "the user's word settles it": [
      {
        status: buildWrittenStatus(9, { attempts: [buildAttempt(9, { unknown: 'NeverEnded' })] }),
        resolveAnnotation: 'attempt-9=retry',
      },
      { writes: [NEWEST] },
    ],
    'but not a write that Kusto may yet report on': [
      { status: buildWrittenStatus(9, { attempts: [buildAttempt(9)] }), resolveAnnotation: 'attempt-9=retry' },
      { status: { attempts: [{ id: 'attempt-9' }] } },
    ],
    'a body that ignores its window runs live, and time that it missed is skipped': [
      { spec: WINDOWLESS, status: buildWrittenStatus(6) },
      { writes: [NEWEST], status: { skipped: [createHourRange(6, 9)] } },
    ],
    'a body that reads its own table catches up in order': [
      { spec: RUNNING_TOTAL, status: buildWrittenStatus(6), batchSize: createBatchSize(4) },
      { writes: ['catch-up Append 6..7'] },
    ],
  });

  test('a status that says all there is to say is not stored again', () => {
    const { status, facts } = runScenario({ status: DUE });
    expect(planRule(buildSnapshot({ status, lookupResults: facts, now: NOW + SECOND }), NO_SLOTS)).toMatchObject({
      changed: false,
    });
  });

  test('status stays bounded, however often time is passed over', () => {
    let status = buildRunningStatus();
    for (let hour = 12; hour < 12 + 2 * MAX_RANGES; hour += 2)
      ({ status } = runScenario({ spec: WINDOWLESS, status, now: getHourTime(hour), getAttemptResult: () => WRITTEN }));
    expect(status.coverage.length + status.skipped.length).toBeLessThanOrEqual(MAX_RANGES + 1);
    expect(
      generateItems(MAX_RANGES, (i) => createHourRange(10 + 2 * i)).filter(
        (missed) => !containsRange(status.skipped, missed),
      ),
    ).toEqual([]);
  });
});

describe('reasons to start nothing', () => {
  defineScenarios({
    'a rule that this operator refuses says why': [
      { status: DUE, refusal: { reason: 'DatabaseNotServed', message: 'No endpoint.' } },
      { ready: 'DatabaseNotServed: No endpoint.' },
    ],
    'a suspended rule keeps its windows owed': [
      { status: DUE, spec: { suspend: true } },
      { ready: 'Suspended: The rule is suspended. It catches up when resumed.', status: { skipped: [] } },
    ],
    'a suspended rule with a hole is stalled': [
      {
        status: buildRunningStatus({ coverage: [createHourRange(0, 4), createHourRange(5, 10)] }),
        spec: { suspend: true },
      },
      { ready: containsText(`SuspendedWithHoles: The rule is suspended with ${formatHourRange(4)} unwritten`) },
    ],
    "a disabled table's windows are skipped": [
      { status: buildWrittenStatus(7), tableDisabled: true },
      { ready: containsText('TableDisabled: '), status: { skipped: [createHourRange(7, 10)] } },
    ],
    'an outage is reported by a rule that has work': [
      { status: DUE, endpoint: { url: 'https://kusto.example', outage: 'Timed out.' } },
      { ready: 'KustoUnavailable: Timed out.' },
    ],
    'and not by one that has none': [
      { endpoint: { url: 'https://kusto.example', outage: 'Timed out.' } },
      { ready: UP_TO_DATE },
    ],
    'columns that do not fit stall the rule': [
      { status: DUE, kusto: { failing: { columns: { reason: 'SchemaConflict', message: 'Total is a string.' } } } },
      { ready: 'SchemaConflict: Total is a string.' },
    ],
    'a failing log holds up no live window, and a condition says that it fails': [
      { status: DUE, log: { isLeaseValid: false, isDegraded: true, error: 'Forbidden.' } },
      {
        writes: [NEWEST],
        status: {
          conditions: expect.arrayContaining([
            expect.objectContaining({ type: 'LogFailing', message: containsText('Forbidden.') }),
          ]),
        },
      },
    ],
    'unless a standby may have taken over': [
      {
        status: buildRunningStatus(DUE, { hasStandby: true }),
        log: { isLeaseValid: false, isDegraded: true, error: 'Forbidden.' },
      },
      { ready: containsText('LogUnavailable: A rule in another cluster may take over') },
    ],
    'a new rule cannot start without the log': [
      { status: NEW, log: { isLeaseValid: false, isDegraded: true, error: 'Forbidden.' } },
      { ready: 'LogUnavailable: The rule cannot start until the log says what the table holds: Forbidden.' },
    ],
  });
});

describe('who wrote what', () => {
  const finding = (...versions: ReturnType<typeof buildLedgerVersion>[]) => ({ status: NEW, log: { versions } });
  const resumes = {
    writes: [NEWEST, ...generateItems(3, (i) => `catch-up Append ${6 + i}..${7 + i}`)],
    status: { ledger: { writer: WRITER, holder: UID, term: 2 }, coverage: [createHourRange(0, 6)] },
  };
  const startsAfresh = {
    writes: [NEWEST],
    ready: 'FirstWindow: The first window is being written.',
    status: { ledger: { writer: createWriterId(buildRule()) }, coverage: [] },
  };
  const standingBy = (answer?: string) => ({
    status: {
      ...decodeStatus({}),
      standby: { writer: WRITER, holder: 'shop/other', database: 'Metrics', table: 'Hourly', answer },
    },
    log: { versions: [buildLedgerVersion({ ...held, ...otherQuery, name: 'other', labels: { cluster: 'blue' } })] },
  });
  const otherQuery = { queryHash: 'another' };
  const held = { released: false, alive: true, heartbeatAgeMs: 0 };
  const adxMon: Status = { ...NEW, conditions: [{ type: CURSOR_CONDITION, status: 'True', message: formatHour(7) }] };
  const ambiguityReason = 'The table has rows that no ledger explains.';
  const retaken = buildRunningStatus(buildWrittenStatus(6), {
    claimedAt: NOW,
    probeBefore: NOW,
    termCause: 'TakenOver',
  });

  test('a rule that creates its table does not read it, though its claim came a moment earlier', () => {
    const claim = buildLedgerVersion({
      holder: UID,
      claimedAt: NOW - SECOND,
      status: () => undefined,
      completeThrough: undefined,
      released: false,
      local: true,
      alive: true,
    });
    const { writes, facts } = runScenario({ ...finding(claim), kusto: { created: true } });
    expect([writes, facts.liveProbe]).toEqual([[NEWEST], undefined]);
  });

  defineScenarios({
    'with nothing in the log, a rule starts its own ledger at the newest window': [finding(), startsAfresh],
    'the same query under another name is the same rows': [
      finding(buildLedgerVersion({ namespace: 'old', name: 'old' })),
      resumes,
    ],
    'so is the same query from another cluster': [
      { ...finding(buildLedgerVersion({ labels: { region: 'west' } })), labels: { region: 'east' } },
      resumes,
    ],
    'its own name with another query is an earlier version': [finding(buildLedgerVersion(otherQuery)), resumes],
    'even if the cluster has gained a label': [
      { ...finding(buildLedgerVersion(otherQuery)), labels: { region: 'east' } },
      resumes,
    ],
    'the same rows win over an earlier version': [
      finding(
        buildLedgerVersion({ ...otherQuery, writer: 'earlier', time: getHourTime(9) }),
        buildLedgerVersion({ name: 'old' }),
      ),
      resumes,
    ],
    'its own name from a cluster that differs in a label in use is another writer': [
      {
        ...finding(buildLedgerVersion({ ...otherQuery, labels: { region: 'west' } })),
        labels: { region: 'east' },
        spec: EAST_ONLY,
      },
      { writes: [NEWEST], status: { coverage: [] } },
    ],
    'its own name from a cluster that differs only in an unused label is ambiguous': [
      { ...finding(buildLedgerVersion({ ...otherQuery, labels: { cluster: 'blue' } })), labels: { cluster: 'green' } },
      {
        ready: containsText(`${ANNOTATE}, with ${WRITER} to go on from its ledger; own to write other rows beside it.`),
      },
    ],
    'a standby stays with its ledger through an edit, despite an answer from before it joined': [
      { ...standingBy('own'), labels: { cluster: 'green' }, ledgerAnnotation: 'own' },
      { ready: containsText('QueryDiffers: '), status: { standby: { writer: WRITER } } },
    ],
    'an answer given after it joined makes a standby open its own ledger': [
      { ...standingBy(), ledgerAnnotation: 'own' },
      startsAfresh,
    ],
    'a holder whose term another rule has also held begins a new one': [
      {
        status: DUE,
        log: {
          versions: [
            buildLedgerVersion({ ...held, holder: UID, revision: 1 }),
            buildLedgerVersion({ ...held, claimedAt: getHourTime(5) }),
          ],
        },
      },
      { status: { ledger: { term: 2, termCause: 'HeldTwice', phase: 'Fencing' } } },
    ],
    'a suspended rule does not take over a ledger': [
      { ...finding(buildLedgerVersion({ released: false })), spec: { suspend: true } },
      { ready: containsText('Suspended: '), status: { ledger: undefined, standby: { writer: WRITER } } },
    ],
    'a rule whose query matches a merged ledger stands by for the ledger that continues it': [
      finding(
        buildLedgerVersion({ ...held, ...otherQuery, name: 'survivor' }),
        buildLedgerVersion({
          writer: 'merged',
          name: 'other',
          status: () => buildRunningStatus({}, { writer: 'merged', mergedInto: WRITER }),
        }),
      ),
      { status: { standby: { writer: WRITER } } },
    ],
    "a rule that moves to a silent holder's ledger fences it, whatever its own term was": [
      {
        status: buildRunningStatus({}, { writer: 'earlier', term: 3 }),
        log: { versions: [buildLedgerVersion({ ...otherQuery, name: 'other', released: false })] },
        ledgerAnnotation: WRITER,
      },
      { status: { ledger: { writer: WRITER, phase: 'Fencing' } } },
    ],
    "an earlier term's tags on time that a longer delay has reopened need no further term": [
      {
        ...finding(buildLedgerVersion()),
        spec: { ingestionDelay: '3h' },
        kusto: { rangeProbe: { proven: [createHourRange(6, 10)] } },
      },
      { status: { coverage: [createHourRange(0, 10)], ledger: { term: 2, phase: 'Active' } } },
    ],
    'a rule whose table is disabled does not take over a ledger': [
      { ...finding(buildLedgerVersion({ released: false })), tableDisabled: true },
      { ready: containsText('TableDisabled: '), status: { ledger: undefined, standby: { writer: WRITER } } },
    ],
    'a suspended holder yields a ledger that it has never written to': [
      {
        status: buildRunningStatus({ coverage: [] }),
        spec: { suspend: true },
        log: { versions: [buildLedgerVersion({ ...held, kind: 'Standby' })] },
      },
      { status: { standby: { writer: WRITER } } },
    ],
    'and keeps one that it has written to': [
      { spec: { suspend: true }, log: { versions: [buildLedgerVersion({ ...held, kind: 'Standby' })] } },
      { status: { ledger: { holder: UID } } },
    ],
    'another name with another query is another writer': [
      finding(buildLedgerVersion({ ...otherQuery, name: 'other' })),
      startsAfresh,
    ],
    'the annotation goes on from a named ledger': [
      { ...finding(buildLedgerVersion({ ...otherQuery, name: 'other' })), ledgerAnnotation: WRITER },
      resumes,
    ],
    'a mistyped writer id stalls the rule, and the message lists the ledgers': [
      { ...finding(buildLedgerVersion({ ...otherQuery, name: 'other' })), ledgerAnnotation: 'typo' },
      { ready: containsText(`is "typo", which is not own, now or a ledger of table`) },
    ],
    'a newcomer stands by for a live holder, and says who that is': [
      finding(buildLedgerVersion({ ...held, name: 'duplicate', labels: { zone: 'b' } })),
      {
        ready: containsText(
          'StandingBy: These rows are written by rule shop/duplicate under another operator (zone=b).',
        ),
        ownershipRecord: { kind: 'Standby', writer: WRITER },
      },
    ],
    'a rule whose query differs from a live holder of its name stands by, and is not Ready': [
      finding(buildLedgerVersion({ ...held, ...otherQuery })),
      { ready: containsText(`${ANNOTATE}, with own to write other rows beside it instead.`) },
    ],
    'until the annotation makes it a writer of its own': [
      { ...finding(buildLedgerVersion({ ...held, ...otherQuery })), ledgerAnnotation: 'own' },
      startsAfresh,
    ],
    "a silent holder's ledger is taken, and its writes are waited for": [
      finding(buildLedgerVersion({ released: false })),
      { ready: containsText('Draining: Waiting for any writes from before'), status: { attempts: [{ kind: 'Lost' }] } },
    ],
    'it may wake, so the new holder sends nothing while the log is out of reach': [
      finding(buildLedgerVersion({ released: false, heartbeatAgeMs: 5 * MINUTE })),
      { status: { ledger: { hasStandby: true } } },
    ],
    'a holder that has been silent for long is not feared': [
      {
        log: { versions: [buildLedgerVersion({ released: false, term: 0, heartbeatAgeMs: 2 * HOUR })] },
        status: buildRunningStatus({}, { hasStandby: true }),
      },
      { status: { ledger: expect.not.objectContaining({ hasStandby: true }) } },
    ],
    'a holder waits for the writes of a rule that opened its ledger anew in a dropped log': [
      {
        status: buildRunningStatus(DUE, { term: 2 }),
        log: { versions: [buildLedgerVersion({ released: false, holder: 'newcomer', claimedAt: getHourTime(9) })] },
      },
      { status: { ledger: { term: 3 }, attempts: [{ kind: 'Lost' }] } },
    ],
    'a rule gives up its claim on a new ledger when it hears of an earlier version of itself': [
      finding(
        buildLedgerVersion({ ...held, ...otherQuery }),
        buildLedgerVersion({
          ...held,
          writer: 'premature',
          holder: UID,
          local: true,
          claimedAt: NOW,
          status: () => undefined,
        }),
      ),
      { ready: containsText('QueryDiffers: This rule stands by for rule shop/hourly') },
    ],
    'with its status and the log both lost, a rule goes on from its last tag, once old writes have ended': [
      { ...finding(), kusto: { rangeProbe: { preceding: createHourRange(0, 6) } } },
      {
        status: {
          ledger: { liveFrom: getHourTime(6), unknownSince: getHourTime(0) - SETTLE_MS, termCause: 'UnknownTags' },
          attempts: [{ kind: 'Lost' }],
        },
      },
    ],
    "writes that the log never heard of are taken from Kusto's record, compared, and told to dependents": [
      {
        status: buildRunningStatus({}, { unknownSince: getHourTime(9) }),
        kusto: {
          recovery: { proven: [createHourRange(-4, -2)], recorded: [{ ...createHourRange(3), isRewrite: true }] },
          window: (hour) => ({ same: hour !== -3 }),
        },
      },
      {
        status: {
          coverage: [createHourRange(-4, -2), createHourRange(0, 10)],
          stale: [createHourRange(-3)],
          changes: [createHourRange(-4, -2), createHourRange(3)],
          ledger: expect.not.objectContaining({ unknownSince: getHourTime(9) }),
        },
      },
    ],
    'a holder that finds a later claim gives way': [
      { status: DUE, log: { versions: [buildLedgerVersion({ ...held, term: 2 })] } },
      { ready: containsText('StandingBy: '), status: { standby: { writer: WRITER }, coverage: [] } },
    ],
    'a status from a backup catches up with the log': [
      {
        status: buildWrittenStatus(3),
        log: { versions: [buildLedgerVersion({ ...held, holder: UID }, { coverage: [createHourRange(0, 10)] })] },
      },
      { status: { coverage: [createHourRange(0, 10)] } },
    ],
    'a request that had ended stays ended': [
      {
        ...finding(
          buildLedgerVersion(
            {},
            {
              coverage: [createHourRange(0, 10)],
              endedRequests: recordEndedRequest(NEW, 'history', 'Completed').endedRequests,
            },
          ),
        ),
        spec: { backfill: createBackfillBlock({ onExisting: 'Append' }) },
      },
      request({ phase: 'Completed', message: containsText('This request ended earlier as Completed.') }),
    ],
    "a gap that reaches past the source's retention is written from there on": [
      { ...finding(buildLedgerVersion()), sourceTables: [{ name: 'Requests', id: 'raw', retentionMs: 2.5 * HOUR }] },
      {
        writes: [NEWEST, 'catch-up Append 8..9'],
        status: { skipped: [createHourRange(6, 8)], expired: [createHourRange(6, 8)] },
        notices: [{ reason: 'SourceExpired' }],
      },
    ],
    'or as a whole, if the source still has older rows': [
      {
        ...finding(buildLedgerVersion()),
        sourceTables: [{ name: 'Requests', id: 'raw', retentionMs: 2.5 * HOUR }],
        kusto: { oldestRowTime: getHourTime(6) },
      },
      { writes: [NEWEST, 'catch-up Append 8..9', 'catch-up Append 6..7', 'catch-up Append 7..8'] },
    ],
    'tags cover the time since the log was last written': [
      { ...finding(buildLedgerVersion()), kusto: { rangeProbe: { proven: [createHourRange(0, 9)] } } },
      { writes: [NEWEST], status: { coverage: [createHourRange(0, 9)] } },
    ],
    'they are read after a takeover, even by the process that created the table': [
      { status: retaken, kusto: { created: true, rangeProbe: { proven: [createHourRange(0, 9)] } } },
      { writes: [NEWEST], status: { coverage: [createHourRange(0, 9)] } },
    ],
    'rows that no ledger explains are left alone, and listed as inherited': [
      { status: retaken, kusto: { rangeProbe: { occupied: [createHourRange(6, 9)] } } },
      { writes: [NEWEST], status: { inherited: [createHourRange(6, 9)] } },
    ],
    'whatever the annotation says': [
      { status: retaken, kusto: { rangeProbe: { occupied: [createHourRange(6, 9)] } }, ledgerAnnotation: 'own' },
      { writes: [NEWEST], status: { inherited: [createHourRange(6, 9)] } },
    ],
    "a write that only Kusto's record shows means that the status is behind": [
      {
        status: buildRunningStatus({ coverage: [createHourRange(0, 6)] }),
        kusto: { rangeProbe: { untagged: [createHourRange(6)] } },
      },
      { writes: [NEWEST], status: { attempts: expect.arrayContaining([expect.objectContaining({ kind: 'Lost' })]) } },
    ],
    'after an edit even the newest window is looked for, since its tag may be that of another grid': [
      {
        status: buildRunningStatus(DUE, { queryHash: 'another' }),
        kusto: { rangeProbe: { proven: [createHourRange(9, 9.5)] } },
      },
      { status: { attempts: [{ kind: 'Lost' }] } },
    ],
    'with no time column they are ambiguous': [
      { status: retaken, kusto: { rangeProbe: { ambiguityReason } } },
      { ready: containsText(`AmbiguousLedger: ${ambiguityReason} ${ANNOTATE}`) },
    ],
    "a rule from adx-mon goes on from adx-mon's cursor": [
      { status: adxMon },
      {
        writes: [NEWEST, 'catch-up Append 7..8', 'catch-up Append 8..9'],
        status: { inherited: [{ endTime: getHourTime(7) }], coverage: [] },
      },
    ],
    'a rule from 0.1.0 keeps its coverage, and gains a writer id': [
      { status: { ...DUE, ledger: { database: 'Metrics', table: 'Hourly', liveFrom: getHourTime(0) } } },
      {
        writes: [NEWEST],
        status: { coverage: [createHourRange(0, 9)], ledger: { writer: createWriterId(buildRule()) } },
      },
    ],
    'a rule from 0.1.0 never merges with another query of its name': [
      {
        ...finding(buildLedgerVersion(otherQuery)),
        status: { ...DUE, ledger: { database: 'Metrics', table: 'Hourly', liveFrom: getHourTime(0) } },
      },
      { writes: [NEWEST], status: { ledger: { writer: createWriterId(buildRule()) } } },
    ],
    'a dropped table starts the ledger again, with a warning that names the lost range': [
      { status: DUE, listedTableId: 'second-table', kusto: { tableId: 'second-table' } },
      {
        writes: [NEWEST],
        notices: [
          { reason: 'TableDropped', message: containsText(`and with it the rows for ${formatHourRange(0, 9)}.`) },
        ],
        status: { coverage: [], skipped: [createHourRange(0, 9)], ledger: { tableId: 'second-table' } },
      },
    ],
    'a write that went into the new table stays covered': [
      { listedTableId: 'second-table', kusto: { tableId: 'second-table', recovery: { proven: [createHourRange(9)] } } },
      { status: { coverage: [createHourRange(9)], skipped: [createHourRange(0, 9)] } },
    ],
    "others' rows in the new table are compared before they pass for the rule's own": [
      {
        status: buildRunningStatus(buildWrittenStatus(6), {
          claimedAt: NOW,
          probeBefore: NOW,
          termCause: 'TableRecreated',
          droppedAt: NOW,
        }),
        kusto: { rangeProbe: { occupied: [createHourRange(6, 9)] }, window: () => ({ same: false }) },
      },
      { writes: [NEWEST], status: { stale: [createHourRange(6, 9)] } },
    ],
    'a rule says so while a drop would go unnoticed': [
      { listingError: 'Forbidden.' },
      { status: { conditions: expect.arrayContaining([expect.objectContaining({ type: 'TableUnwatched' })]) } },
    ],
    'of two running ledgers that have come to have one query, the younger stands by': [
      {
        status: buildRunningStatus(DUE, { openedAt: getHourTime(1) }),
        log: { versions: [buildLedgerVersion({ ...held, writer: 'older', name: 'duplicate' })] },
      },
      { ready: containsText('StandingBy: These rows are written by rule shop/duplicate') },
    ],
    'and the older waits until the younger has released its ledger': [
      {
        status: buildRunningStatus(DUE, { openedAt: getHourTime(-1) }),
        log: { versions: [buildLedgerVersion({ ...held, writer: 'younger', name: 'duplicate' })] },
      },
      { ready: containsText('Draining: This rule has the same query as rule shop/duplicate') },
    ],
    'and then continues after the coverage of both': [
      {
        status: buildRunningStatus(buildWrittenStatus(3), { openedAt: getHourTime(-1) }),
        log: {
          versions: [
            buildLedgerVersion({ writer: 'younger', name: 'duplicate' }, { coverage: [createHourRange(3, 9)] }),
          ],
        },
      },
      { writes: [NEWEST], status: { coverage: [createHourRange(0, 9)], ledger: { term: 2, termCause: 'Merged' } } },
    ],
    "or fences first, if the duplicate's operator went silent": [
      {
        status: buildRunningStatus(buildWrittenStatus(3), { openedAt: getHourTime(-1) }),
        log: {
          versions: [
            buildLedgerVersion(
              { writer: 'younger', name: 'duplicate', released: false },
              { coverage: [createHourRange(3, 9)] },
            ),
          ],
        },
      },
      { status: { ledger: { phase: 'Fencing' } } },
    ],
    'an old listing alone drops nothing': [
      { status: DUE, listedTableId: '' },
      { writes: [NEWEST], notices: [], status: { coverage: [createHourRange(0, 9)], ledger: { tableId: TABLE_ID } } },
    ],
    'a rule that moves to another table first lets its writes end': [
      { spec: { table: 'Other' }, status: buildWrittenStatus(9, { attempts: [buildAttempt(9)] }) },
      { ready: 'Draining: Waiting for the writes of the previous ledger to end.' },
    ],
  });
});

describe('a chain', () => {
  const seen = buildRunningStatus({ seenChanges: [{ writer: 'upstream', sequence: 1 }] });
  const changed = [createUpstream({ changes: [{ ...createHourRange(4), sequence: 2 }] })];
  const differs: Kusto = { window: () => ({ same: false }) };
  defineScenarios({
    'a window runs once upstream has written it': [
      { status: DUE, upstreams: [createUpstream()] },
      { writes: [NEWEST] },
    ],
    'and waits until then': [
      { status: DUE, upstreams: [createUpstream({ ready: [createHourRange(0, 9)] })] },
      { ready: `WaitingForDependency: Waiting for rule raw to write ${formatHourRange(9)}.` },
    ],
    'a missing upstream rule stalls it': [
      { status: DUE, upstreams: { reason: 'DependencyMissing', message: 'No such rule.' } },
      { ready: 'DependencyMissing: No such rule.' },
    ],
    'a new dependent begins with the first window that upstream covers whole': [
      {
        status: NEW,
        upstreams: [createUpstream({ ready: [], eventual: [{ startTime: getHourTime(9.5), endTime: Infinity }] })],
      },
      { ready: `UpToDate: Nothing is owed yet. The first live window is ${formatHourRange(10)}.` },
    ],
    'it owes the earlier windows that upstream comes to cover, from its own creation on': [
      {
        status: buildRunningStatus(
          { coverage: [createHourRange(8, 10)] },
          { liveFrom: getHourTime(8), earliestLiveFrom: getHourTime(7) },
        ),
        upstreams: [createUpstream()],
      },
      { writes: ['catch-up Append 7..8'] },
    ],
    'it does not sum a table that was dropped': [
      { status: DUE, upstreams: [createUpstream()], kusto: { tableId: 'second-table' } },
      { ready: 'WaitingForDependency: The upstream table Raw was dropped.' },
    ],
    "windows that cut through upstream's are reported": [
      { upstreams: [createUpstream({ grid: 2 * HOUR })] },
      { ready: containsText("GridMismatch: This rule's windows (1h) cut through those of rule raw (2h)") },
    ],
    'a window that changes upstream is stale here': [
      { status: seen, upstreams: changed, kusto: differs },
      { ready: containsText(`Stale: The table no longer equals the query for ${formatHourRange(4)}.`) },
    ],
    'so are the windows on either side that read it': [
      {
        status: seen,
        upstreams: changed.map((upstream) => ({ ...upstream, beforeMs: HOUR, afterMs: HOUR })),
        kusto: differs,
      },
      { status: { stale: [createHourRange(3, 6)] } },
    ],
    'a repair waits for the time that upstream is about to replace': [
      {
        requests: { recompute: [{ id: 'again', ...createHourRange(4) }] },
        upstreams: [createUpstream({ ready: [createHourRange(5, 10)] })],
        kusto: differs,
      },
      { ready: `Repairing: Writing ${formatHourRange(4)} again.` },
    ],
  });
});

describe('a backfill', () => {
  const appends = (...starts: number[]) => starts.map((hour) => `backfill Append ${hour}..${hour + 1}`);
  const asking = (fields = {}) => ({ spec: { backfill: createBackfillBlock(fields) } });
  const competitor = buildLedgerVersion(
    { writer: 'rival', name: 'other', queryHash: 'another' },
    { coverage: [createHourRange(-2, 0)] },
  );
  const succeeds = { getAttemptResult: () => WRITTEN };
  defineScenarios({
    'fills its slots, after the live window': [
      { ...asking({ maxInFlight: 2 }), status: DUE },
      { writes: [NEWEST, ...appends(-4, -3)], ...request({ phase: 'Running', message: '0 of 4 windows done.' }) },
    ],
    'with Append leaves alone its own rows that have no tag': [
      { ...asking({ onExisting: 'Append' }), ...succeeds, kusto: { rangeProbe: { untagged: [createHourRange(-3)] } } },
      { writes: appends(-4, -2, -1), ...request({ phase: 'Completed', completedWindows: 3, occupiedWindows: 1 }) },
    ],
    'puts several windows into one command': [
      { ...asking(), batchSize: createBatchSize(4), ...succeeds },
      { writes: ['backfill Append -4..0'], ...request({ phase: 'Completed', message: '4 of 4 windows done.' }) },
    ],
    'is not reported as ended until the log has its end': [
      { ...asking(), ...succeeds, log: { endedRequests: [] } },
      { writes: appends(-4, -3, -2, -1), ...request({ phase: 'Running', ending: 'Completed' }) },
    ],
    'up to the creation of a rule that had to wait meets the live windows with no hole': [
      {
        ...asking({ startTime: formatHour(6), endTime: formatHour(7) }),
        status: buildRunningStatus(
          { coverage: [createHourRange(8, 10)] },
          { liveFrom: getHourTime(8), earliestLiveFrom: getHourTime(6) },
        ),
      },
      { writes: ['catch-up Append 7..8', ...appends(6)] },
    ],
    'fails off the grid, and gives the aligned range': [
      asking({ startTime: formatHour(-3.5), endTime: formatHour(-1.5) }),
      request({ phase: 'Failed', message: containsText(`The nearest valid range is ${formatHourRange(-4, -1)}.`) }),
    ],
    'with Skip leaves out what is tagged, and rows that no ledger explains': [
      {
        ...asking(),
        ...succeeds,
        kusto: { rangeProbe: { proven: [createHourRange(-4)], occupied: [createHourRange(-2)] } },
      },
      {
        writes: appends(-3, -1),
        ...request({
          message: containsText('4 of 4 windows done, 1 skipped as already written, 1 left alone because'),
        }),
      },
    ],
    'with Skip over time that another ledger covers is ambiguous': [
      { ...asking(), log: { versions: [competitor] } },
      {
        ready: containsText(`AmbiguousLedger: ${formatHourRange(-2, 0)} was written to this table by rule shop/other`),
      },
    ],
    'unless the two clusters differ in a label in use': [
      {
        ...asking(),
        spec: { ...asking().spec, ...EAST_ONLY },
        labels: { region: 'east' },
        log: { versions: [{ ...competitor, labels: { region: 'west' } }] },
      },
      { writes: appends(-4, -3, -2, -1) },
    ],
    'an unused label that differs is no exception': [
      { ...asking(), labels: { region: 'east' }, log: { versions: [{ ...competitor, labels: { region: 'west' } }] } },
      { ready: containsText('AmbiguousLedger: ') },
    ],
    "from the plugin runs before the spec's": [
      {
        ...asking(),
        requests: {
          recompute: [],
          backfill: resolveBackfill(createBackfillBlock({ requestId: 'typed', startTime: formatHour(-1) })),
        },
      },
      { writes: appends(-1), ...request({ requestId: 'typed' }) },
    ],
    'that cannot be read stalls the rule, whose windows go on': [
      { status: DUE, requests: { recompute: [], problem: 'Not JSON.' } },
      { writes: [NEWEST], ready: 'InvalidRequest: Not JSON.' },
    ],
    'waits for a body that ignores its window to be mended': [
      { spec: { ...WINDOWLESS, backfill: createBackfillBlock() } },
      {
        ready: containsText('WindowUnused: The body uses neither _startTime nor _endTime'),
        ...request({ phase: 'Pending' }),
      },
    ],
    'of a body that reads its own table passes no failed window': [
      { spec: { ...RUNNING_TOTAL, backfill: createBackfillBlock() }, getAttemptResult: () => FAILED },
      {
        writes: appends(-4),
        ...request({
          phase: 'Failed',
          message: containsText(`The window ${formatHourRange(-4)} failed: Out of memory.`),
        }),
      },
    ],
    'with backdate fails if retention would drop its rows': [
      { ...asking({ backdate: true }), kusto: { retentionMs: 12 * HOUR } },
      request({ phase: 'Failed', message: containsText("the table's retention of 12h") }),
    ],
    'with backdate warns of extents that will never merge': [
      asking({ backdate: true, startTime: formatHour(-30), maxInFlight: 1 }),
      { writes: appends(-30), ...request({ message: containsText('will never merge') }) },
    ],
  });
});

test.each([
  ['even from before its ledger was last opened', undefined, getHourTime(-4)],
  ['but not in a table that was dropped', getHourTime(1), getHourTime(1) - 2 * SETTLE_MS],
])("an Append request looks for its own writes in Kusto's record, %s", (_, droppedAt, since) => {
  const scenario = {
    spec: { backfill: createBackfillBlock({ onExisting: 'Append' }) },
    status: buildRunningStatus({ coverage: [createHourRange(0, 10)] }, { openedAt: getHourTime(0), droppedAt }),
    freeSlots: NO_SLOTS,
  };
  const { facts, status } = runScenario(scenario);
  const { lookupRequests } = planRule(
    buildSnapshot({ ...scenario, status, lookupResults: { ...facts, requestProbe: undefined } }),
    NO_SLOTS,
  );
  expect(lookupRequests).toMatchObject([{ kind: 'requestProbe', parameters: { unclaimed: { since } } }]);
});

describe('Replace', () => {
  const replacing = (kusto: Kusto, fields = {}, spec = {}): Scenario => ({
    spec: {
      ...spec,
      backfill: createBackfillBlock({
        onExisting: 'Replace',
        startTime: formatHour(2),
        endTime: formatHour(3),
        ...fields,
      }),
    },
    labels: { region: 'east' },
    kusto,
  });
  const each = (fields: ReturnType<NonNullable<Kusto['window']>>): Kusto => ({ window: () => fields });
  const replaces = { writes: ['backfill Replace 2..3'] };
  const refused = (text: string) => request({ phase: 'Failed', message: containsText(text) });
  const keeps = request({
    phase: 'Completed',
    keptRanges: [createHourRange(2)],
    message: containsText('1 left with their old rows'),
  });
  const own = { replaceWhere: PREDICATE };
  const uncounted = (more = {}): Kusto => ({ inspection: { counts: [], ...more } });
  const commandOfThree = (rows: number): Kusto => ({
    inspection: {
      counts: [{ ...createHourRange(1, 4), rows }],
      matches: generateItems(3, (i) => ({ ...createHourRange(1 + i), rows: 10, sharedRows: 0 })),
    },
  });
  const besideAnother = (replaceWhere: string): Scenario => ({
    ...replacing({ ...uncounted(), hasRegionColumn: true }, { replaceWhere }),
    log: { versions: [buildLedgerVersion({ writer: 'other', name: 'other', queryHash: 'another' })] },
  });
  const controlRanges = (rows: number) =>
    uncounted({
      controlCounts: [{ ...createHourRange(8), rows: 10 }],
      matches: [
        { ...createHourRange(2), rows: 10, sharedRows: 0 },
        { ...createHourRange(8), rows, sharedRows: 0 },
      ],
    });

  defineScenarios({
    'runs once the data confirms the predicate': [
      replacing({}),
      { ...replaces, status: { attempts: [{ removes: 10, adds: 10 }] } },
    ],
    'needs a predicate or a time column': [replacing({ hasTimeColumn: false }), refused('Set spec.replaceWhere.')],
    'fails if a new row does not match the predicate of its window': [
      replacing(each({ strayRows: 4 }), own),
      refused(`replaceWhere is not safe: 4 of the 10 new rows for ${formatHourRange(2)} do not match it`),
    ],
    "fails if a matched row is another window's too": [
      replacing(each({ sharedRows: 3 }), own),
      refused(`3 of the 10 rows that it matches for ${formatHourRange(2)} belong to other windows too`),
    ],
    'fails, with the counts and a preview command, if it matches more rows than the ledger wrote': [
      replacing(each({ oldRows: 11 })),
      refused(
        `The predicate on Timestamp is not safe: it matches 11 rows in ${formatHourRange(2)}, where this rule wrote 10. Nothing more was deleted. Set replaceWhere, and ask again. To see the rows that it matches, run \`kubectl summaryrule preview -n shop hourly --window ${formatHour(2)} --existing\`.`,
      ),
    ],
    'omits from that command a predicate that the message would truncate': [
      replacing(each({ oldRows: 11 }), { replaceWhere: `${PREDICATE} and Name != "${'x'.repeat(900)}"` }),
      refused("add the request's --replace-where to `kubectl summaryrule preview"),
    ],
    'compares counts over whole commands': [replacing(commandOfThree(30)), replaces],
    'and fails over them': [
      replacing(commandOfThree(29)),
      refused(`it matches 30 rows in ${formatHourRange(1, 4)}, where this rule wrote 29`),
    ],
    'over uncounted time takes no inferred predicate': [
      replacing(uncounted()),
      refused('so the predicate must be your own'),
    ],
    "over uncounted time takes the request's own": [replacing(uncounted(), own), replaces],
    "or the spec's": [replacing(uncounted(), {}, own), replaces],
    'over uncounted time needs every label that the body uses': [
      replacing(uncounted(), own, REGIONAL),
      refused('so it must use _region, as the body does'),
    ],
    'or the column that it ties to the value of one': [
      replacing({ ...uncounted(), hasRegionColumn: true }, own, { body: `${BODY}, Region | where Region == "east"` }),
      refused('so it must use Region, as the body does'),
    ],
    'over uncounted time beside another writer needs counted time to try the predicate on': [
      replacing(uncounted({ controlCounts: [] }), own),
      refused('the table has another writer, and there is no counted time to try it on'),
    ],
    'time without the rows of a writer that has gone will not do, if that one wrote the window too': [
      {
        ...replacing(uncounted(), own),
        status: buildRunningStatus({ coverage: [createHourRange(8, 10)] }, { liveFrom: getHourTime(8) }),
        log: { versions: [buildLedgerVersion({ writer: 'gone', name: 'gone', queryHash: 'another' })] },
      },
      refused('the table has another writer, and there is no counted time to try it on'),
    ],
    "one that left no trace is looked for in Kusto's record": [
      {
        status: buildRunningStatus({ attempts: [{ ...buildAttempt(-3), kind: 'Replace', lane: 'backfill' }] }),
        ...withAttemptResult({ state: 'failed', reason: 'No trace.', permanent: false }),
        kusto: { recovery: { occupied: [createHourRange(-3)] } },
      },
      { status: { inherited: [createHourRange(-3)] } },
    ],
    'runs if it passes there': [replacing(controlRanges(10), own), replaces],
    'unless it goes by time alone, since the other writer may just have had no rows there': [
      besideAnother(PREDICATE),
      refused('the table has another writer, so it must use a column that tells their rows apart'),
    ],
    'which any other column of the body mends': [besideAnother(`${PREDICATE} and Region == 'west'`), replaces],
    'and fails if it does not': [
      replacing(controlRanges(20), own),
      refused(`it matches 20 rows in ${formatHourRange(8)}, where this rule wrote 10`),
    ],
    'keeps a window whose source may have expired': [replacing({ retentionMs: 7 * HOUR }), keeps],
    'keeps a window whose source may expire while it runs': [replacing({ retentionMs: 8.5 * HOUR }), keeps],
    'keeps a window whose source has no rows, whatever the body gives': [
      replacing(each({ sourceHasRows: false, newRows: 1 })),
      keeps,
    ],
    'replaces with an empty result over a whole source': [replacing(each({ newRows: 0 })), replaces],
    'is refused under a materialized view': [
      replacing({ inspection: { views: ['Totals'] } }),
      refused('The materialized view Totals reads this table, and would count replaced rows twice.'),
    ],
    'with acceptLoss passes both guards': [
      replacing({ retentionMs: HOUR, inspection: { views: ['Totals'] } }, { acceptLoss: true }),
      replaces,
    ],
    'with acceptLoss passes none of the checks': [
      replacing(each({ oldRows: 11 }), { acceptLoss: true }),
      refused('where this rule wrote 10'),
    ],
    'fails if Kusto refuses the checks': [
      replacing({ failing: { requestInspection: { reason: 'KustoRefused', message: 'No such column.' } } }),
      refused(`${formatHourRange(2)} could not be checked: No such column.`),
    ],
    'waits for another rule that is replacing rows in the table': [
      { ...replacing({}), replacedBy: 'shop/other' },
      request({ waitingFor: 'Waiting for rule shop/other, which is replacing rows in the same table.' }),
    ],
    'tells dependents what it has changed': [
      { ...replacing({}), getAttemptResult: () => WRITTEN },
      { ...replaces, status: { changes: [createHourRange(2)], backfill: { phase: 'Completed' } } },
    ],
  });

  test('goes by no look at the data that was taken for an earlier request', () => {
    const { status, facts } = runScenario(replacing(each({ sourceHasRows: false })));
    const backfill = resolveBackfill(
      createBackfillBlock({
        requestId: 'again',
        onExisting: 'Replace',
        startTime: formatHour(2),
        endTime: formatHour(3),
      }),
    );
    expect(
      runScenario({ ...replacing({}), status, lookupResults: facts, requests: { recompute: [], backfill } }),
    ).toMatchObject(replaces);
  });
});

describe('late rows', () => {
  const lateRows = { since: 0, through: NOW, windows: [createHourRange(4)], lateByMs: 90 * MINUTE };
  const differs: Kusto = { window: () => ({ same: false }) };
  const repair = { lateRows: { action: 'Repair' } };
  const recompute = (id: string, range = createHourRange(4)) => ({ requests: { recompute: [{ id, ...range }] } });
  defineScenarios({
    'that the body filters out raise no alarm': [
      { lateRows },
      { ready: UP_TO_DATE, status: { stale: [], unchecked: [] } },
    ],
    'make a window stale, and by default nothing is replaced': [
      { lateRows, kusto: differs },
      {
        ready: `Stale: The table no longer equals the query for ${formatHourRange(4)}. To repair it, run \`kubectl summaryrule recompute hourly -n shop --stale --downstream\`. An ingestionDelay of 1h30m would have been enough.`,
        status: {
          stale: [createHourRange(4)],
          staleWindows: 1,
          conditions: expect.arrayContaining([expect.objectContaining({ type: 'Ready', status: 'True' })]),
        },
      },
    ],
    'for a window that has no rows have it written again': [
      { lateRows, kusto: { window: () => ({ same: false, oldRows: 0 }) } },
      { writes: ['repair Append 4..5'] },
    ],
    'are not called harmless when there is nothing to compare by': [
      { lateRows, kusto: { hasTimeColumn: false } },
      { status: { stale: [createHourRange(4)] } },
    ],
    'with Repair are mended, and dependents are told': [
      { lateRows, spec: repair, kusto: differs, getAttemptResult: () => WRITTEN },
      { writes: ['repair Replace 4..5'], ready: UP_TO_DATE, status: { stale: [], changes: [createHourRange(4)] } },
    ],
    'with Repair stay stale if a check fails': [
      { lateRows, spec: repair, kusto: { window: () => ({ same: false, oldRows: 11 }) } },
      { ready: expect.stringMatching(/^Stale: .*where this rule wrote 10/), status: { repairs: [] } },
    ],
    'with Repair are tried again in the end, for what stopped them may have passed': [
      {
        status: buildRunningStatus({
          stale: [createHourRange(4)],
          repairProblem: { reason: 'Forbidden.', tries: 0, nextTry: getHourTime(9) },
        }),
        spec: repair,
        kusto: differs,
      },
      { writes: ['repair Replace 4..5'] },
    ],
    'that were reported are mended by an edit to Repair': [
      { status: buildRunningStatus({ stale: [createHourRange(4)] }), generation: 2, spec: repair, kusto: differs },
      { writes: ['repair Replace 4..5'] },
    ],
    'and forgotten by an edit to Ignore': [
      {
        status: buildRunningStatus({ stale: [createHourRange(4)] }),
        generation: 2,
        spec: { lateRows: { action: 'Ignore' } },
      },
      { ready: UP_TO_DATE },
    ],
    'but not by a later edit': [
      {
        status: buildRunningStatus({ stale: [createHourRange(4)] }, { ignoresLateRows: true }),
        generation: 2,
        spec: { lateRows: { action: 'Ignore' } },
      },
      { status: { stale: [createHourRange(4)] } },
    ],
    'in a running total are compared while its request waits': [
      {
        status: buildRunningStatus({ unchecked: [createHourRange(4)] }),
        spec: {
          ...RUNNING_TOTAL,
          backfill: createBackfillBlock({ startTime: formatHour(12), endTime: formatHour(13) }),
        },
        kusto: differs,
      },
      { status: { stale: [createHourRange(4)], backfill: { phase: 'Running' } } },
    ],
    'are looked for in time that Skip finds by its tags': [
      {
        status: buildRunningStatus({}, { watchedThrough: NOW }),
        spec: { backfill: createBackfillBlock() },
        kusto: { ...differs, rangeProbe: { proven: [createHourRange(-4, 0)] } },
      },
      { status: { stale: [createHourRange(-4, 0)] } },
    ],
    'make a window stale, with the reason, if its comparison exceeds a limit for good': [
      {
        status: buildRunningStatus({ unchecked: [createHourRange(4)] }),
        kusto: { failing: { comparison: { reason: 'KustoRefused', message: 'E_RUNAWAY_QUERY' } } },
      },
      {
        status: {
          unchecked: [],
          stale: [createHourRange(4)],
          repairProblem: { reason: expect.stringContaining('E_RUNAWAY_QUERY') },
        },
      },
    ],
    'are compared although an earlier window fails the query': [
      {
        status: buildRunningStatus({ unchecked: [createHourRange(2), createHourRange(4)] }),
        kusto: { ...differs, badHour: 2 },
      },
      { status: { unchecked: [createHourRange(2)], stale: [createHourRange(4)] } },
    ],
    "with Repair are mended by the rule's predicate if a recompute's own is refused": [
      {
        spec: repair,
        requests: { recompute: [{ id: 'again', ...createHourRange(4), replaceWhere: 'Region == "west"' }] },
        kusto: differs,
      },
      { writes: ['repair Replace 4..5'], status: { repairs: [expect.not.objectContaining({ request: 'again' })] } },
    ],
    'do not hide a refused recompute: its windows stay stale, though they equal the query': [
      {
        requests: { recompute: [{ id: 'again', ...createHourRange(4), replaceWhere: 'Region == "west"' }] },
        kusto: {
          inspectionBy: {
            'Region == "west"': { comparisons: [{ ...createHourRange(4), newRows: 10, strayRows: 10 }] },
          },
        },
      },
      { ready: containsText('replaceWhere is not safe'), status: { stale: [createHourRange(4)] } },
    ],
    ...Object.fromEntries(
      [{ unchecked: [createHourRange(4)] }, { stale: [createHourRange(4)], repairs: [createHourRange(4)] }].map(
        (found) => [
          `are written into an empty window, though a recompute of it is refused: ${Object.keys(found).join()}`,
          [
            {
              status: buildRunningStatus(found),
              requests: { recompute: [{ id: 'again', ...createHourRange(4), replaceWhere: 'Region == "west"' }] },
              kusto: {
                window: () => ({ same: false, oldRows: 0 }),
                inspectionBy: {
                  'Region == "west"': { comparisons: [{ ...createHourRange(4), newRows: 10, strayRows: 10 }] },
                },
              },
            },
            { writes: ['repair Append 4..5'] },
          ],
        ],
      ),
    ),
    'are said to be unwatched if the body hides its sources': [
      { spec: { body: 'Totals(_startTime, _endTime)' } },
      {
        status: {
          conditions: expect.arrayContaining([
            expect.objectContaining({ type: 'LateRowsUnwatched', message: containsText('Set spec.lateRows.sources') }),
          ]),
        },
      },
    ],
    'recompute replaces only the windows that differ, once': [
      {
        ...recompute('again', createHourRange(3, 6)),
        kusto: { window: (hour) => ({ same: hour !== 4 }) },
        getAttemptResult: () => WRITTEN,
      },
      { writes: ['repair Replace 4..5'], ready: UP_TO_DATE },
    ],
    'recompute keeps a window whose source has no rows, and names the option': [
      { ...recompute('again'), kusto: { window: () => ({ same: false, sourceHasRows: false }) } },
      {
        ready: containsText(
          `${formatHourRange(4)} keeps its old rows, because its source may have lost rows: it has none for that time. Use --accept-loss`,
        ),
      },
    ],
    'a repair in the log is no reason to delete': [
      {
        status: NEW,
        ...recompute('again', createHourRange(-9)),
        log: {
          versions: [
            buildLedgerVersion(
              {},
              {
                coverage: [createHourRange(-9, 10)],
                stale: [createHourRange(4)],
                repairs: [{ ...createHourRange(4), request: 'again' }],
              },
            ),
          ],
        },
        kusto: { window: (hour) => ({ same: hour !== 4 }) },
      },
      { ready: containsText('no one has asked for them to be replaced') },
    ],
  });

  test('a quiet check costs no status write', () => {
    const { status } = runScenario({});
    const quiet = { since: 0, through: NOW, windows: [], lateByMs: 0 };
    expect(planRule(buildSnapshot({ status, lateRows: quiet }), NO_SLOTS)).toMatchObject({
      changed: false,
      lookupRequests: [],
    });
  });

  test('a status that is older than the start of a check does not skip to its end', () => {
    const status = buildRunningStatus({}, { watchedThrough: getHourTime(5) });
    const watched = (since: number) =>
      runScenario({ status, lateRows: { ...lateRows, since } }).status.ledger?.watchedThrough;
    expect([watched(getHourTime(5)), watched(getHourTime(8))]).toEqual([NOW, getHourTime(5)]);
  });

  test('a status that tags show to be behind watches those windows again', () => {
    const status = buildRunningStatus(
      { coverage: [createHourRange(0, 6)] },
      { openedAt: getHourTime(-1), watchedThrough: NOW },
    );
    const kusto = { rangeProbe: { proven: [createHourRange(0, 9)] } };
    expect(runScenario({ status, kusto }).status.ledger?.watchedThrough).toBe(getHourTime(6));
  });

  test('counts from before a drop was noticed are not used, for they may be of the old table', () => {
    const { status, facts } = runScenario({ listedTableId: 'second-table', kusto: { tableId: 'second-table' } });
    const { lookupRequests } = planRule(
      buildSnapshot({ ...recompute('again'), status, lookupResults: facts }),
      NO_SLOTS,
    );
    expect(lookupRequests).toMatchObject([{ kind: 'repairInspection', parameters: { countsSince: NOW + 1 } }]);
  });

  test('a second recompute looks at the data again', () => {
    const { status, facts } = runScenario(recompute('first'));
    expect(runScenario({ ...recompute('second'), status, lookupResults: facts, kusto: differs }).writes).toEqual([
      'repair Replace 4..5',
    ]);
  });

  test('the stale list stays bounded when a recompute can mend only every other window', () => {
    const windows = 2 * MAX_STALE_RANGES + 6;
    const { status } = runScenario({
      ...recompute('again', createHourRange(-windows, 0)),
      status: buildRunningStatus({ coverage: [createHourRange(-windows, 10)] }),
      kusto: { window: (hour) => ({ same: hour % 2 === 0, sourceHasRows: false }) },
    });
    expect(status.stale.length).toBeLessThanOrEqual(MAX_STALE_RANGES);
    expect(
      generateItems(windows / 2, (i) => createHourRange(-1 - 2 * i)).filter(
        (kept) => !containsRange(status.stale, kept),
      ),
    ).toEqual([]);
  });
});

test("Skip leaves out the rows in a resumed gap, even if it read the table before the live windows' turn", () => {
  const scenario = {
    status: buildRunningStatus(
      { coverage: [createHourRange(0, 6)] },
      { claimedAt: NOW, probeBefore: NOW, termCause: 'TakenOver' },
    ),
    spec: { backfill: { requestId: 'again', startTime: formatHour(6), endTime: formatHour(8) } },
    kusto: { rangeProbe: { occupied: [createHourRange(6, 10)] } },
  };
  const failing = { liveProbe: { reason: 'KustoUnavailable', message: 'No reply.' } } as const;
  const { status, facts } = runScenario({ ...scenario, kusto: { ...scenario.kusto, failing } });
  expect(runScenario({ ...scenario, status, lookupResults: { ...facts, liveProbe: undefined } })).toMatchObject({
    writes: [],
    status: { backfill: { phase: 'Completed', occupiedWindows: 2 } },
  });
});

test('a retry reads the tags again, and does not repeat what the failed command wrote', () => {
  const scenario = { status: buildWrittenStatus(6) };
  const { status, facts } = runScenario(scenario);
  const failure = { state: 'failed', reason: 'The connection was reset.', permanent: false } as const;
  const getAttemptResult = ({ startTime }) => (startTime === getHourTime(6) ? failure : undefined);
  const retried = runScenario({
    status,
    lookupResults: facts,
    getAttemptResult,
    kusto: { rangeProbe: { proven: [createHourRange(6)] } },
  });
  expect(retried).toMatchObject({ writes: [], status: { ledger: { termCause: 'UnknownTags', phase: 'Fencing' } } });
});

test('an edit retries failures although the plan stops before any work', () => {
  const status = buildWrittenStatus(9, { failures: [buildFailure(9, 10, { tries: 3, nextTry: NOW + HOUR })] });
  const refusal = { reason: 'DatabaseNotServed', message: 'No endpoint.' } as const;
  expect(runScenario({ status, generation: 2, refusal }).status.failures).toMatchObject([{ tries: 0 }]);
});
