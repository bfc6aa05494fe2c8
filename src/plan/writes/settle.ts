import { selectHistoryRun, storeHistoryRun } from '../../backfill/history-run.ts';
import { getRequestAttempts, settleCommand } from '../../backfill/progress.ts';
import type { Outcome, AttemptResult } from '../../model/ledger/attempt.ts';
import { computeBackoffMs } from '../../model/ledger/backoff.ts';
import { MINUTE } from '../../model/time/duration.ts';
import { isLive, recordFailure, resetFailures } from '../../model/ledger/failures.ts';
import {
  dropRepairs,
  markRepaired,
  markUnchecked,
  markWritten,
  MAX_ATTEMPTS,
  MAX_COARSE_RANGES,
  MAX_STALE_RANGES,
  recordChange,
  withUnknownWrites,
} from '../../model/ledger/ledger.ts';
import { assignAttemptVersion, assignUncertainVersion } from '../../model/ledger/versions.ts';
import {
  compactRanges,
  formatRange,
  intersectRanges,
  overlapsRange,
  type Range,
  mergeRanges,
  subtractRanges,
} from '../../model/time/ranges.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import type { Attempt, Status } from '../../model/api/status.ts';
import { truncateText, computeDigest } from '../../model/text.ts';

const REPAIR_TRIES = 3;
const CLOCK_MARGIN_MS = 2 * MINUTE;

export interface Settled {
  attempt: Attempt;
  outcome: Outcome;
}

/** Records finished attempts in the ledger, and marks those whose outcome is unknown. */
export function settleAttempt(
  before: Status,
  getAttemptResult: (attempt: Attempt) => AttemptResult | undefined,
  now: number,
): { status: Status; settled: Settled[]; statusReasons: StatusReason[] } {
  let status = before;
  const settled: Settled[] = [];
  const statusReasons: StatusReason[] = [];
  const attempts = before.attempts.flatMap((attempt): Attempt[] => {
    const attemptResult = getAttemptResult(attempt);
    if (!attemptResult) return [attempt];
    if (attemptResult.state === 'unsettled') {
      if (attemptResult.lastError)
        statusReasons.push({
          reason: 'KustoUnavailable',
          message: `Cannot yet tell how a write ended: ${attemptResult.lastError}`,
        });
      // A partial success expires from Kusto's logs, so status must retain it.
      return [attempt.unknown === 'PartiallySucceeded' ? attempt : { ...attempt, unknown: attemptResult.unknown }];
    }
    if (attempt.kind === 'Lost') return [];
    settled.push({ attempt, outcome: attemptResult });
    status = recordOutcome(status, attempt, attemptResult, now);
    if (getRequestAttempts(before).includes(attempt)) status = settleCommand(status, attempt, attemptResult, now);
    else if (getRequestAttempts(selectHistoryRun(before)).includes(attempt))
      status = storeHistoryRun(settleCommand(selectHistoryRun(status), attempt, attemptResult, now), status);
    status = clearChangedInputs(status, attempt, attemptResult);
    return [];
  });
  return { status: { ...status, attempts: mergeTraceless(attempts) }, settled, statusReasons };
}

function isRewrite({ kind, repair }: Attempt): boolean {
  return kind === 'Replace' || repair === true;
}

function recordOutcome(given: Status, attempt: Attempt, outcome: Outcome, now: number): Status {
  if (outcome.state === 'released' || outcome.state === 'kept') return given;
  const written = outcome.state === 'written';
  // A Replace with no record in Kusto may still have run.
  const changesRows =
    attempt.kind === 'Replace' ||
    (written && [...given.coverage, ...given.inherited].some((range) => overlapsRange(range, attempt)));
  const status = changesRows ? recordChange(given, attempt, now) : given;
  if (written) {
    const marked = markWritten(assignAttemptVersion(clearRecreatedSource(status, attempt), attempt), [attempt]);
    if (isLive(attempt)) return resetFailures(marked, now, (failure) => overlapsRange(failure, attempt));
    // An Append request may have supplied the rows that a stale window lacked.
    if (!isRewrite(attempt)) return markUnchecked(marked, intersectRanges(marked.stale, [attempt]));
    if (attempt.hasOldInput) return marked;
    const repairProblem = attempt.repair ? getRemainingRepairProblem(status) : status.repairProblem;
    return { ...markRepaired(marked, [attempt]), repairProblem };
  }
  const counted = status.ledger && { ...status.ledger, failedCommands: (status.ledger.failedCommands ?? 0) + 1 };
  // A Replace has no tag, so only Kusto's record shows whether it ran.
  const mayHaveRun = attempt.kind === 'Replace' && !outcome.permanent;
  const ledger = counted && mayHaveRun ? withUnknownWrites(counted, attempt.claimedAt - CLOCK_MARGIN_MS) : counted;
  const assigned = mayHaveRun && outcome.leftNoTrace ? assignUncertainVersion(status, attempt) : status;
  return recordAttemptFailure({ ...assigned, ledger }, attempt, outcome, now);
}

/** A rewrite or a live write has read the current input. If it kept the old rows, a comparison shows whether they are stale. */
function clearChangedInputs(status: Status, attempt: Attempt, { state }: Outcome): Status {
  const readsInput = isRewrite(attempt) || (isLive(attempt) && attempt.kind === 'Append');
  if (status.changedInputs.length === 0 || !readsInput || attempt.hasOldInput) return status;
  if (state !== 'written' && state !== 'kept') return status;
  const kept = state === 'kept' ? intersectRanges(status.changedInputs, [attempt]) : [];
  const changedInputs = compactRanges(subtractRanges(status.changedInputs, [attempt]), MAX_STALE_RANGES + 1);
  return { ...markUnchecked(status, kept), changedInputs };
}

function clearRecreatedSource(status: Status, attempt: Attempt): Status {
  const { recreatedSource } = status;
  if (!recreatedSource || attempt.claimedAt < recreatedSource.detectedAt) return status;
  // An Append request leaves the rows that were computed from the old source.
  const cleared = isRewrite(attempt) ? [attempt] : subtractRanges([attempt], status.coverage, status.inherited);
  const ranges = compactRanges(subtractRanges(recreatedSource.ranges, cleared), MAX_COARSE_RANGES);
  return { ...status, recreatedSource: { ...recreatedSource, ranges } };
}

function recordAttemptFailure(
  status: Status,
  attempt: Attempt,
  outcome: Outcome & { state: 'failed' },
  now: number,
): Status {
  // A multi-window command is split. A window counts as failed only after it fails by itself.
  if ((attempt.windows ?? 1) > 1 && !attempt.indivisible) return status;
  if (attempt.repair) return failRepair(status, attempt, outcome, now);
  return isLive(attempt) ? recordFailure(status, attempt, outcome.reason, now) : status;
}

/** A success resets the backoff. The reason for other abandoned repairs is kept. */
function getRemainingRepairProblem({ repairProblem }: Status): Status['repairProblem'] {
  return repairProblem?.tries === 0 ? repairProblem : undefined;
}

function failRepair(
  status: Status,
  attempt: Attempt,
  { reason, permanent }: Outcome & { state: 'failed' },
  now: number,
): Status {
  const tries = (status.repairProblem?.tries ?? 0) + 1;
  const problem = `${formatRange(attempt)} failed: ${reason}`;
  if (permanent && tries >= REPAIR_TRIES) return abortRepairs(status, [attempt], problem, now);
  return {
    ...status,
    repairProblem: { reason: truncateText(problem, 1000), tries, nextTry: now + computeBackoffMs(tries, attempt.id) },
  };
}

/** The windows stay stale, and status records the reason. */
export function abortRepairs(status: Status, windows: readonly Range[], reason: string, now: number): Status {
  return {
    ...dropRepairs(status, windows),
    repairProblem: { reason: truncateText(reason, 1000), tries: 0, nextTry: now },
  };
}

/** adx-mon can leave 200 windows of unknown outcome. Merging them frees capacity and needs fewer resolutions. */
function mergeTraceless(attempts: Attempt[]): Attempt[] {
  const traceless = attempts.filter((attempt) => attempt.unknown === 'NoTrace' && isLive(attempt));
  const [first] = traceless;
  if (!first || attempts.length <= MAX_ATTEMPTS / 2) return attempts;
  const merged = mergeRanges(traceless).map((range) => ({
    ...first,
    ...range,
    id: computeDigest(range, 12),
    operationId: undefined,
  }));
  return merged.length < traceless.length
    ? [...attempts.filter((attempt) => !traceless.includes(attempt)), ...merged]
    : attempts;
}
