// The request's state machine. Each function takes a status and returns the next one.
import { isSchemaError } from '../kql/analysis/columns.ts';
import { isLimitError, MAX_LIMIT_TRIES } from '../kql/commands/errors.ts';
import type { Outcome } from '../model/ledger/attempt.ts';
import { computeBackoffMs } from '../model/ledger/backoff.ts';
import { isLive, withFailures } from '../model/ledger/failures.ts';
import { formatDuration } from '../model/time/duration.ts';
import { countWindows, type Grid } from '../model/time/grid.ts';
import { markUnchecked } from '../model/ledger/ledger.ts';
import {
  formatRange,
  formatRanges,
  type Range,
  getBoundingRange,
  subtractRanges,
  mergeRanges,
} from '../model/time/ranges.ts';
import { getRequestEnd, OTHER_TABLE, recordEndedRequest } from '../model/api/requests.ts';
import type { BackfillRequest, Rule } from '../model/api/rule.ts';
import type { Attempt, BackfillStatus, Failure, Status } from '../model/api/status.ts';
import { truncateText } from '../model/text.ts';
import { hasEnded, isActive, findRequestProblem } from './request.ts';

const MAX_LISTED_RANGES = 8;
const MAX_MESSAGE_BYTES = 1000;
const SCHEMA_ERROR_TRIES = 3;
/** This many adjacent failed windows indicate a faulty body, and trying the rest would only load Kusto. */
const MAX_ADJACENT_FAILURES = 5;
const MAX_LATEST_FAILED_RANGES = 4;

const EXPIRED_ADVICE =
  'To write those from the rows that are left, use a new requestId with acceptLoss. Otherwise start the range later.';

type Counter =
  | 'submittedWindows'
  | 'completedWindows'
  | 'skippedWindows'
  | 'retriedWindows'
  | 'keptWindows'
  | 'occupiedWindows'
  | 'expiredWindows'
  | 'failedWindows';

export function updateRequest(status: Status, changes: Partial<BackfillStatus>): Status {
  return status.backfill ? { ...status, backfill: { ...status.backfill, ...changes } } : status;
}

export function addToCount(status: Status, counter: Counter, amount: number): Status {
  return amount === 0
    ? status
    : updateRequest(status, { [counter]: Math.max(0, (status.backfill?.[counter] ?? 0) + amount) });
}

function end(status: Status, phase: 'Completed' | 'Failed', message: string): Status {
  const ended = updateRequest(
    { ...status, failures: status.failures.filter(isLive) },
    {
      phase,
      message: truncateText(message, MAX_MESSAGE_BYTES),
      waitingFor: undefined,
      estimatedCompletionTime: undefined,
      latestFailedRanges: undefined,
    },
  );
  return recordEndedRequest(ended, status.backfill?.requestId ?? '', phase);
}

export function failRequest(status: Status, message: string): Status {
  return end(status, 'Failed', message);
}

/** Ranges that include every failed window, also those that status has no room to list. */
export function getFailedTime({
  failedWindows = 0,
  failedRanges = [],
  latestFailedRanges = [],
}: BackfillStatus): Range[] {
  return failedWindows > MAX_LISTED_RANGES
    ? getBoundingRange(mergeRanges(failedRanges, latestFailedRanges))
    : failedRanges;
}

/**
 * Fails a request that has started. The ranges that a Replace has not written may be wrong, so they are marked
 * unchecked to block dependents.
 */
export function abortRequest(status: Status, request: BackfillRequest, message: string): Status {
  const unreached =
    status.backfill?.onExisting === 'Replace'
      ? mergeRanges(getRemainingRanges(status, request), getFailedTime(status.backfill))
      : [];
  return failRequest(markUnchecked(status, unreached), message);
}

export function createRequestStatus(status: Status, rule: Rule, request: BackfillRequest, now: number): BackfillStatus {
  const earlier = [status.backfill?.firstGeneration, ...status.attempts.map((attempt) => attempt.request)];
  return {
    requestId: request.requestId,
    phase: 'Pending',
    observedGeneration: rule.generation,
    firstGeneration: Math.max(rule.generation, ...earlier.map((serial = 0) => serial + 1)),
    specHash: rule.specHash,
    onExisting: request.onExisting,
    startedAt: now,
    nextWindowStart: request.startTime,
    totalWindows: countWindows(mergeRanges([request]), rule.grid),
    submittedWindows: 0,
    completedWindows: 0,
    skippedWindows: 0,
    retriedWindows: 0,
  };
}

/** Reconciles status.backfill with the rule's request: starts, cancels, fails or re-pins it. */
export function syncRequest(given: Status, rule: Rule, now: number): Status {
  const { backfill } = given;
  const request = rule.backfill;
  const status =
    backfill && !isActive(backfill) ? recordEndedRequest(given, backfill.requestId, backfill.phase) : given;
  const showing = (next?: BackfillStatus): Status => ({
    ...status,
    backfill: next,
    failures: status.failures.filter(isLive),
  });
  if (!request) return isActive(backfill) ? showing(undefined) : status;
  const { requestId } = request;
  const isShown = backfill?.requestId === requestId;
  if (isShown && !isActive(backfill)) return status;
  const phase = getRequestEnd(status, requestId);
  if (phase === OTHER_TABLE)
    return showing({
      requestId,
      phase: 'Failed',
      message: `This request ended for another table, or for one that was dropped, and has not written ${rule.table}. Set a new requestId to run it again.`,
    });
  if (phase !== undefined)
    return showing({
      requestId,
      phase,
      message: `This request ended earlier as ${phase}. Set a new requestId to run it again.`,
    });

  if (isShown && backfill.specHash === rule.specHash) {
    const problem = findRequestProblem(rule, request);
    return problem ? failRequest(status, problem) : updateRequest(status, { observedGeneration: rule.generation });
  }
  if (isShown && (backfill.completedWindows ?? 0) > (backfill.keptWindows ?? 0)) {
    return abortRequest(
      status,
      request,
      `The spec was edited while this request ran (generation ${backfill.observedGeneration} to ${rule.generation}). Set a new requestId to continue with the edited spec.`,
    );
  }
  // Whether it has written anything is not known yet.
  if (isShown && getRequestAttempts(status).length > 0) return status;
  const started = showing(createRequestStatus(status, rule, request, now));
  const problem = findRequestProblem(rule, request);
  return problem ? failRequest(started, problem) : started;
}

export function startRunning(status: Status): Status {
  return updateRequest(status, { phase: 'Running' });
}

/** Attempts of the current request. Those of earlier requests are still tracked, but not counted. */
export function getRequestAttempts({ attempts, backfill }: Status): Attempt[] {
  return attempts.filter(({ request }) => request !== undefined && request === backfill?.firstGeneration);
}

export function getRetries({ failures }: Status): Failure[] {
  return failures.filter((failure) => !isLive(failure));
}

/** Commands in flight, and ranges that wait for a retry. */
function getUnsettledRanges(status: Status): (Range & { operationId?: string })[] {
  // The retries of a request end with it. Any others are those of a history run.
  return [...getRequestAttempts(status), ...(isActive(status.backfill) ? getRetries(status) : [])];
}

export function getRequestCursor(status: Status, request: Range): number {
  return status.backfill?.nextWindowStart ?? request.startTime;
}

/** What the request has yet to claim. */
export function getRemainingRanges(status: Status, request: Range): Range[] {
  const { endTime } = status.backfill?.widenedRange ?? request;
  return mergeRanges(getRetries(status), [{ startTime: getRequestCursor(status, request), endTime }]);
}

/** What the rule's request has yet to write, even if status does not show the request yet. */
export function getUnfinishedRanges(status: Status, { backfill: request }: Pick<Rule, 'backfill'>): Range[] {
  if (!request || hasEnded(status, request)) return [];
  return status.backfill?.requestId === request.requestId
    ? mergeRanges(getRequestAttempts(status), getRemainingRanges(status, request))
    : mergeRanges([request]);
}

/** Ends the request if no window remains, or if the rest must not run. With `inOrder`, any failed window ends it. */
export function finishIfDone(status: Status, request: BackfillRequest, grid: Grid, inOrder: boolean = false): Status {
  const { failedWindows = 0, failedRanges = [], latestFailedRanges = [], failure } = status.backfill ?? {};
  const isDone = getRemainingRanges(status, request).length + getRequestAttempts(status).length === 0;
  if (failedWindows === 0) {
    if (!isDone) return status;
    return status.backfill?.expiredWindows
      ? failRequest(status, `${formatCounts(status.backfill)} ${EXPIRED_ADVICE}`)
      : end(status, 'Completed', formatCounts(status.backfill) + describeGap(status, request));
  }
  // Adjacency in time does not depend on the order in which commands end, or on how they were split.
  const hasFailureRun = mergeRanges(failedRanges, latestFailedRanges).some(
    (range) => countWindows([range], grid) >= MAX_ADJACENT_FAILURES,
  );
  if (!isDone && !inOrder && !hasFailureRun) return status;
  const unlistedCount = failedWindows - countWindows(failedRanges, grid);
  const listed = failedRanges.map(formatRange).join(', ') + (unlistedCount > 0 ? ` and ${unlistedCount} more` : '');
  const which = `${failedWindows > 1 ? 'The windows' : 'The window'} ${listed}`;
  return abortRequest(status, request, `${which} failed: ${failure} ${formatCounts(status.backfill)}`);
}

/** The time between `endTime` and the first live window that nothing is going to write. */
export function findLiveGap(
  { ledger, coverage, inherited }: Status,
  endTime: number,
  historyFrom: number = Infinity,
): Range[] {
  const between = { startTime: endTime, endTime: Math.min(ledger?.liveFrom ?? endTime, historyFrom) };
  return subtractRanges(mergeRanges([between]), coverage, inherited);
}

function describeGap(status: Status, { endTime }: Range): string {
  const gap = findLiveGap(status, endTime, status.history?.from);
  const gapMs = gap.reduce((sum, range) => sum + range.endTime - range.startTime, 0);
  return gapMs === 0
    ? ''
    : ` ${formatDuration(gapMs)} between its end and the first live window was left unwritten: ${formatRanges(gap)}. spec.history keeps all time from a given start written.`;
}

export function dropRetries(status: Status, ranges: readonly Range[]): Status {
  const cut = (failure: Failure): Failure[] =>
    isLive(failure) ? [failure] : subtractRanges([failure], ranges).map((left) => ({ ...failure, ...left }));
  return { ...status, failures: status.failures.flatMap(cut) };
}

/** Counts a claimed command, which is either a retry or the next one after any windows that are skipped. */
export function submitCommand(status: Status, attempt: Attempt, grid: Grid): Status {
  const { windows = 1, tries = 0, startTime, endTime } = attempt;
  const submitted = addToCount(status, 'submittedWindows', windows);
  const cursor = getRequestCursor(status, attempt);
  if (startTime < cursor)
    return addToCount(dropRetries(submitted, [attempt]), 'retriedWindows', tries > 0 ? windows : 0);
  const skipped = countWindows(mergeRanges([{ startTime: cursor, endTime: startTime }]), grid);
  return updateRequest(addToCount(submitted, 'skippedWindows', skipped), { nextWindowStart: endTime });
}

/** Ranges with no failed tries are merged, so that splitting a command does not grow the status. */
export function queueRetry(status: Status, range: Range, retry: Pick<Failure, 'reason' | 'tries' | 'nextTry'>): Status {
  const open = retry.tries === 0 ? getRetries(status).filter(({ tries }) => tries === 0) : [];
  const queued = mergeRanges(open, [range]).map((merged): Failure => ({ ...merged, lane: 'backfill', ...retry }));
  return withFailures(status, [...status.failures.filter((failure) => !open.includes(failure)), ...queued]);
}

/** Counts the end of one of the request's own attempts. */
export function settleCommand(status: Status, attempt: Attempt, outcome: Outcome, now: number): Status {
  const { windows = 1, tries: earlierTries = 0 } = attempt;
  const listed = (ranges: readonly Range[] = []): Range[] => mergeRanges(ranges, [attempt]).slice(0, MAX_LISTED_RANGES);
  if (outcome.state === 'written' || outcome.state === 'kept') {
    const counted = estimate(addToCount(status, 'completedWindows', windows), now);
    return outcome.state === 'written'
      ? counted
      : updateRequest(addToCount(counted, 'keptWindows', windows), { keptRanges: listed(status.backfill?.keptRanges) });
  }
  if (!isActive(status.backfill)) return status;
  // A window counts as failed only after it fails in a single-window command.
  if (outcome.state === 'released' || (windows > 1 && !attempt.indivisible)) {
    const uncounted = addToCount(
      addToCount(status, 'submittedWindows', -windows),
      'retriedWindows',
      earlierTries > 0 ? -windows : 0,
    );
    const reason =
      outcome.state === 'failed' ? `Being tried in smaller pieces, after: ${outcome.reason}` : 'Not started yet.';
    return queueRetry(uncounted, attempt, { reason, tries: earlierTries, nextTry: now });
  }
  const tries = earlierTries + 1;
  // Columns are matched again after a schema error, which usually fixes it.
  const maxTries = isSchemaError(outcome.reason)
    ? SCHEMA_ERROR_TRIES
    : isLimitError(outcome.reason)
      ? MAX_LIMIT_TRIES
      : 1;
  if (!outcome.permanent || tries < maxTries) {
    return queueRetry(status, attempt, {
      reason: outcome.reason,
      tries,
      nextTry: now + computeBackoffMs(tries, attempt.id),
    });
  }
  const { failedRanges, latestFailedRanges = [], failure = truncateText(outcome.reason, 500) } = status.backfill ?? {};
  return updateRequest(addToCount(status, 'failedWindows', windows), {
    failedRanges: listed(failedRanges),
    latestFailedRanges: mergeRanges(latestFailedRanges, [attempt]).slice(-MAX_LATEST_FAILED_RANGES),
    failure,
  });
}

function estimate(status: Status, now: number): Status {
  if (!isActive(status.backfill)) return status;
  const { startedAt = now, totalWindows = 0, completedWindows = 1, skippedWindows = 0 } = status.backfill ?? {};
  const leftMs = ((now - startedAt) / completedWindows) * (totalWindows - completedWindows - skippedWindows);
  const centuryMs = 3.2e12;
  return updateRequest(status, {
    estimatedCompletionTime: Math.ceil((now + Math.min(Math.max(0, leftMs), centuryMs)) / 1000) * 1000,
  });
}

function formatCounts(backfill: Partial<BackfillStatus> = {}): string {
  const {
    totalWindows = 0,
    completedWindows = 0,
    skippedWindows = 0,
    keptWindows = 0,
    occupiedWindows = 0,
    expiredWindows = 0,
    warning,
  } = backfill;
  const parts: [number, string][] = [
    [skippedWindows - occupiedWindows - expiredWindows, 'skipped as already written'],
    [
      occupiedWindows,
      'left alone because the table has rows there that no ledger explains (kubectl summaryrule verify checks them)',
    ],
    [keptWindows, 'left with their old rows because the source may have lost some (see keptRanges)'],
  ];
  const details = parts.filter(([count]) => count > 0).map(([count, what]) => `, ${count} ${what}`);
  const expired = expiredWindows > 0 ? ` ${expiredWindows} are past the source's retention, and were not written.` : '';
  return `${completedWindows + skippedWindows - expiredWindows} of ${totalWindows} windows done${details.join('')}.${expired}${warning ? ` ${warning}` : ''}`;
}

/** Fills in the derived fields. `waitingFor` describes what blocks the request. */
export function describeProgress(status: Status, waitingFor?: string): Status {
  const { backfill } = status;
  if (backfill?.firstGeneration === undefined) return status;
  const { totalWindows = 0, completedWindows = 0, skippedWindows = 0, expiredWindows = 0 } = backfill;
  const active = getUnsettledRanges(status).map(({ operationId = '', startTime, endTime }) => ({
    operationId,
    startTime,
    endTime,
  }));
  const isOver = !isActive(backfill) || backfill.ending !== undefined;
  return updateRequest(status, {
    progress: `${completedWindows + skippedWindows - expiredWindows}/${totalWindows}${backfill.phase === 'Failed' ? ' failed' : ''}`,
    activeOperations: active.length > 0 ? active : undefined,
    waitingFor: isOver || !waitingFor ? undefined : truncateText(waitingFor, MAX_MESSAGE_BYTES),
    message: isOver
      ? backfill.message
      : truncateText(`${formatCounts(backfill)} ${waitingFor ?? ''}`, MAX_MESSAGE_BYTES),
  });
}
