import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { MAX_IN_FLIGHT } from '../../src/model/api/spec.ts';
import { encodeStatus, type Status } from '../../src/model/api/status.ts';
import { truncateText } from '../../src/model/text.ts';
import { MAX_ABSENT_UPSTREAMS } from '../../src/plan/dependencies/upstream-changes.ts';
import { claimAttempt } from '../../src/plan/writes/claim.ts';
import { createRequestStatus } from '../../src/backfill/progress.ts';
import { CURSOR_CONDITION, OPERATIONS_CONDITION } from '../../src/plan/ownership/adx-mon.ts';
import { describeStatus } from '../../src/plan/status/describe.ts';
import { matchColumns } from '../../src/kql/analysis/columns.ts';
import { withFailures } from '../../src/model/ledger/failures.ts';
import { recordEndedRequest, pruneEndedRequests } from '../../src/model/api/requests.ts';
import {
  MAX_ATTEMPTS,
  MAX_COARSE_RANGES,
  MAX_FAILURES,
  MAX_RANGES,
  MAX_STALE_RANGES,
  recordChange,
} from '../../src/model/ledger/ledger.ts';
import {
  getHourTime,
  buildFailure,
  createHourRange,
  formatHour,
  buildRule,
  SETTLE_MS,
  buildStatus,
  generateItems,
  WRITER,
} from './fixtures.ts';
import { runScenario, buildRunningStatus, buildSnapshot } from './planning.ts';
import { MAX_VERSION_RANGES, MAX_VERSIONS } from '../../src/model/ledger/versions.ts';
import { MAX_MERGED_WRITERS } from '../../src/plan/ownership/merge-ledgers.ts';
import { MAX_RECORDED_SOURCES } from '../../src/plan/rewrite/record-version.ts';
import { seeded } from './property.ts';

const KIB = 1024;
const ADX_MON_MAX_TRACKED_OPERATIONS = 200;
const MAX_UPSTREAMS = 32;
const LONG = '語'.repeat(5000);
// Fractions make a time its longest.
const now = getHourTime(5000) + 123;
const range = (index: number) => ({
  startTime: getHourTime(2 * index) + 123,
  endTime: getHourTime(2 * index + 1) + 123,
});
const guid = (index: number) => `${String(index).padStart(8, '0')}-0000-4000-8000-000000000000`;

const createVersion = (index: number) => ({
  id: String(index).padStart(8, '0'),
  specId: '0'.repeat(16),
  functions: '0'.repeat(8),
  grid: { lengthMs: 86_400_000, offsetMs: 21_600_000, timeZone: 'America/Argentina/Buenos_Aires' },
  selector: { timeColumn: 'T'.repeat(370), labels: [] },
});

function measureStoredBytes(status: Status, message: string) {
  const snapshot = buildSnapshot({
    now,
    generation: 1e9,
    criteria: { reason: 'CriteriaExpressionError', message },
    bodyDiagnostic: { code: 'WindowRedefined', message } as never,
    log: { error: message },
    lateRows: { since: now, through: now, windows: [], lateByMs: 0, error: message },
    lastRun: { ...range(0), windows: 1e9, rows: 1e9, durationMs: 1e9, cpuMs: 1e9, rowsThrough: now },
    endpoint: { url: 'https://a-long-cluster-name.australiasoutheast.kusto.windows.net' },
    labels: Object.fromEntries(generateItems(10, (i) => [`label${i}`, guid(i)])),
  });
  const described = describeStatus(status, snapshot, {
    statusReasons: [{ reason: 'DependencyUnreachable', message }],
    backfillWaitsFor: message,
  });
  return Buffer.byteLength(JSON.stringify(encodeStatus(described)));
}

/** Every list at its bound and every text at its longest, with `ended` of the attempts having failed since. */
function createLargestStatus(ended: number) {
  const name = LONG.slice(0, 1024);
  const rule = buildRule(
    {
      database: name,
      table: name,
      backfill: {
        requestId: LONG.slice(0, 253),
        startTime: new Date(range(0).startTime).toISOString(),
        endTime: formatHour(1e7),
        onExisting: 'Append',
      },
    },
    { generation: 1e9 },
  );
  const wide = (prefix: string, count: number) =>
    generateItems(count, (i) => ({ name: `${prefix}${i}`, type: 'real' }));
  const match = matchColumns(wide('New', 500), wide('Old', 1000));
  let status = buildStatus({
    ledger: {
      ...buildRunningStatus().ledger,
      ...Object.fromEntries(
        ['claimedAt', 'openedAt', 'earliestLiveFrom', 'probeBefore', 'watchedThrough'].map((key) => [key, now]),
      ),
      database: name,
      table: name,
      liveFrom: now,
      holder: guid(0),
      tableId: guid(0),
      queryHash: rule.queryHash,
      term: 1e9,
      revision: 1e9,
      failedCommands: 1e9,
      marks: 1e9,
      hasStandby: true,
      version: { ...createVersion(-1), since: now },
      mergedWriters: generateItems(MAX_MERGED_WRITERS, () => WRITER),
      sources: generateItems(MAX_RECORDED_SOURCES, () => '012345:012345'),
      delayMs: 1e12,
      earlierDelay: { delayMs: 1e12, before: now },
      lateRowsCursor: { through: now, before: now },
    },
    versions: generateItems(MAX_VERSIONS, (i) => ({
      ...createVersion(i),
      ranges: generateItems(MAX_VERSION_RANGES, range).filter((_, index) => index % MAX_VERSIONS === i),
    })),
    recreatedSource: { detectedAt: now, ranges: generateItems(MAX_COARSE_RANGES, range) },
    expired: generateItems(MAX_COARSE_RANGES, range),
    upstreams: generateItems(MAX_UPSTREAMS, () => ({
      rule: 'r'.repeat(128),
      table: 'T'.repeat(64),
      beforeMs: 1e12,
      afterMs: 1e12,
    })),
    pendingInput: { rule: 'r'.repeat(317), ranges: generateItems(MAX_COARSE_RANGES, range) },
    staleInput: { rule: 'r'.repeat(317), ranges: generateItems(MAX_COARSE_RANGES, range) },
    changedInputs: generateItems(MAX_STALE_RANGES, range),
    history: {
      from: now,
      goalId: '0'.repeat(8),
      done: generateItems(MAX_STALE_RANGES, range),
      failed: { ranges: generateItems(MAX_COARSE_RANGES, range), reason: truncateText(LONG, 1000), nextTry: now },
    },
    recheck: generateItems(MAX_COARSE_RANGES, range),
    stale: generateItems(MAX_STALE_RANGES, range),
    unchecked: generateItems(MAX_STALE_RANGES, range),
    // As many again may come from late rows as from requests.
    repairs: generateItems(2 * MAX_STALE_RANGES, (i) => ({
      ...range(i),
      request: i < MAX_STALE_RANGES ? 'r'.repeat(64) : undefined,
    })),
    repairProblem: { reason: truncateText(LONG, 1000), tries: 1e9, nextTry: now },
    seenChanges: generateItems(MAX_UPSTREAMS + MAX_ABSENT_UPSTREAMS, () => ({ writer: WRITER, sequence: now })),
    // Attempts that were under way when a bound was reached may each add to it.
    coverage: generateItems(MAX_RANGES + MAX_ATTEMPTS, range),
    backoff: { failedWindows: 1e9, tries: 1e9, nextTry: now },
    columns: { generation: 1e9, ...('history' in match && match.history) },
    backfill: {
      ...createRequestStatus(buildStatus(), rule, rule.backfill!, now),
      estimatedCompletionTime: now,
      keptWindows: 1e9,
      keptRanges: generateItems(8, range),
      failedRanges: generateItems(8, range),
      latestFailedRanges: generateItems(4, range),
      failure: truncateText(LONG, 500),
    },
  });
  for (let i = 0; i < 200; i += 1)
    status = pruneEndedRequests(
      recordEndedRequest(recordChange(status, range(i), now), `request ${i}`, 'Completed'),
      [],
    );
  for (let i = 0; i < MAX_ATTEMPTS - ended; i += 1) {
    status = claimAttempt(
      status,
      rule,
      { ...range(i), lane: i < MAX_IN_FLIGHT ? 'backfill' : 'catch-up', tries: 1e9 },
      { id: guid(i), now, settleMs: SETTLE_MS },
    ).status;
  }
  // The backfill attempts are a replaced request's, which leaves the new one all its slots to fail in.
  status.attempts = status.attempts.map((attempt) => ({
    ...attempt,
    request: attempt.request && attempt.request - 1,
    operationId: guid(0),
    windows: 1000,
    unknown: 'PartiallySucceeded',
  }));
  const failure = (i: number) =>
    buildFailure(0, 0, {
      ...range(i),
      lane: i < MAX_IN_FLIGHT ? 'backfill' : 'live',
      reason: LONG,
      tries: 1e9,
      nextTry: now,
    });
  return withFailures(status, generateItems(MAX_IN_FLIGHT + MAX_FAILURES + ended, failure));
}

test('the fullest status stays under 128 KiB, however many of its attempts have failed', async () => {
  await fc.assert(
    fc.property(fc.nat(MAX_ATTEMPTS), (ended) => {
      expect(measureStoredBytes(createLargestStatus(ended), LONG)).toBeLessThan(128 * KIB);
    }),
    { ...seeded, numRuns: 8, examples: [[0], [MAX_ATTEMPTS]] },
  );
});

test('a rule taken over with all the operations that adx-mon can track stays under 64 KiB', () => {
  const tracked = generateItems(ADX_MON_MAX_TRACKED_OPERATIONS, (i) => ({
    operationId: guid(i),
    startTime: formatHour(i),
    endTime: formatHour(i + 1),
  }));
  const before = buildStatus({
    ledger: undefined,
    conditions: [
      { type: CURSOR_CONDITION, status: 'True', message: formatHour(tracked.length) },
      { type: OPERATIONS_CONDITION, status: 'True', message: JSON.stringify(tracked) },
    ],
    backfill: {
      requestId: 'old',
      phase: 'Running',
      activeOperations: generateItems(MAX_IN_FLIGHT, (i) => ({
        operationId: guid(1000 + i),
        ...createHourRange(-1 - i),
      })),
    },
  });
  const spec = { backfill: { requestId: 'old', startTime: formatHour(-100), endTime: formatHour(0) } };
  const opened = runScenario({ status: before, spec, now }).status;
  expect(opened.attempts.length).toBeGreaterThan(MAX_IN_FLIGHT);
  expect(measureStoredBytes(opened, 'x'.repeat(300))).toBeLessThan(64 * KIB);
});
