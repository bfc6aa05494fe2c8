import { findErrorCause } from '../../kql/commands/errors.ts';
import type { AttemptResult } from '../../model/ledger/attempt.ts';
import type { Attempt } from '../../model/api/status.ts';
import type { Ending } from '../../kusto/port.ts';

/** What Kusto reported for an attempt. Read the fields in this order, because a tag can appear until the write ends. */
export interface AttemptObservation {
  /** Any request that the claimant sent had reached Kusto's log before this read began. */
  settleTimePassed: boolean;
  /** The attempt ran past --max-run-time, and cancelling had time to work. */
  outOfTime: boolean;
  /** The attempt's own row, by operation id or by client request id. */
  ending?: Ending;
  /** A running write that matches no other attempt may be this one. */
  hasSuspects: boolean;
  tagPresent: boolean;
  /** False if a read failed, so that an absence proves nothing. */
  isComplete: boolean;
}

export function isRunning({ state }: Ending): boolean {
  return state === 'InProgress' || state === 'Scheduled';
}

const RETRYABLE_STATES = ['Abandoned', 'Throttled', 'Canceled', 'Cancelled', 'Skipped'];

/** The cause overrides ShouldRetry. A limit counts as permanent, which bounds its retries. */
function isPermanentFailure({ state, reason, shouldRetry }: Ending): boolean {
  if (RETRYABLE_STATES.includes(state)) return false;
  const cause = findErrorCause(reason);
  return cause === 'limit' || (cause !== 'transient' && !shouldRetry);
}

export function resolveAttempt(
  attempt: Attempt,
  { ending, tagPresent, settleTimePassed, hasSuspects, outOfTime, isComplete }: AttemptObservation,
): AttemptResult {
  if (tagPresent || ending?.state === 'Completed') return { state: 'written' };
  if (!isComplete) {
    const isLive = ending !== undefined && isRunning(ending);
    return { state: 'unsettled', unknown: outOfTime ? (isLive ? 'NeverEnded' : 'CannotLookUp') : attempt.unknown };
  }
  if (ending && !isRunning(ending)) {
    // Some rows may be in the table. Only Replace can be repeated over them.
    const partial = ending.state === 'PartiallySucceeded';
    if (partial && attempt.kind !== 'Replace') return { state: 'unsettled', unknown: 'PartiallySucceeded' };
    const permanent = !partial && isPermanentFailure(ending);
    return { state: 'failed', reason: ending.reason || `The operation ended as ${ending.state}.`, permanent };
  }
  if (ending || hasSuspects) return { state: 'unsettled', unknown: outOfTime ? 'NeverEnded' : undefined };
  if (!settleTimePassed) return { state: 'unsettled' };
  // From here on there is no trace. That proves nothing for a write without a tag, or one known to have run in part.
  if (attempt.kind === 'Inherited') return { state: 'unsettled', unknown: 'NoTrace' };
  if (attempt.unknown === 'PartiallySucceeded') return { state: 'unsettled', unknown: attempt.unknown };
  return { state: 'failed', reason: 'The write left no trace in Kusto.', permanent: false, leftNoTrace: true };
}
