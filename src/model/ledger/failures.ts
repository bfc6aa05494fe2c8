import type { Attempt, Failure, Status } from '../api/status.ts';
import { truncateText } from '../text.ts';
import { computeBackoffMs } from './backoff.ts';
import { containsRange, intersectRanges, type Range, touchesRange, mergeRanges } from '../time/ranges.ts';

/** After this many windows fail with no success between them, the whole rule backs off. */
export const FAILED_WINDOWS_BEFORE_BACKOFF = 5;
const FULL_REASONS = 4;

export const isLive = ({ lane }: Failure | Attempt): boolean => lane !== 'backfill';

/** Sorts failures and keeps a long reason on the first few only, to bound the status. */
export function withFailures(status: Status, failures: readonly Failure[]): Status {
  const sorted = failures.toSorted((a, b) => a.startTime - b.startTime);
  return {
    ...status,
    failures: sorted.map((failure, i) => ({
      ...failure,
      reason: truncateText(failure.reason, i < FULL_REASONS ? 500 : 48),
    })),
  };
}

/** Windows that fail together count as one try. */
function tryAgain(
  earlier: { tries: number; nextTry: number } | undefined,
  seed: string,
  now: number,
): { tries: number; nextTry: number } {
  if (earlier && earlier.nextTry > now) return { tries: earlier.tries, nextTry: earlier.nextTry };
  const tries = (earlier?.tries ?? 0) + 1;
  return { tries, nextTry: now + computeBackoffMs(tries, seed) };
}

/** Records a failed live window, merged with adjacent failing ranges. */
export function recordFailure(status: Status, attempt: Attempt, reason: string, now: number): Status {
  const neighbours = status.failures.filter((failure) => isLive(failure) && touchesRange(failure, attempt));
  const retried = neighbours.find((failure) => containsRange([failure], attempt));
  const [range = attempt] = mergeRanges(neighbours, [attempt]);
  // A new window keeps its neighbour's schedule, or a steady stream of them would postpone the retry indefinitely.
  const { tries, nextTry } = (retried ? undefined : neighbours[0]) ?? tryAgain(retried, attempt.id, now);
  const failure: Failure = {
    startTime: range.startTime,
    endTime: range.endTime,
    lane: 'live',
    reason,
    ...(tries > 0 ? { tries, nextTry } : tryAgain(undefined, attempt.id, now)),
  };
  const failedWindows = (status.backoff?.failedWindows ?? 0) + (retried ? 0 : 1);
  const backoff = {
    failedWindows,
    ...(failedWindows < FAILED_WINDOWS_BEFORE_BACKOFF
      ? { tries: 0, nextTry: now }
      : tryAgain(status.backoff, attempt.id, now)),
  };
  return withFailures({ ...status, backoff }, [
    ...status.failures.filter((other) => !neighbours.includes(other)),
    failure,
  ]);
}

/** Resets the rule's backoff, and schedules an immediate retry of the live failures that match `affected`. */
export function resetFailures(status: Status, now: number, affected: (failure: Failure) => boolean): Status {
  const failures = status.failures.map((failure) =>
    isLive(failure) && failure.tries > 0 && affected(failure) ? { ...failure, tries: 0, nextTry: now } : failure,
  );
  return { ...status, failures, backoff: undefined };
}

/** Restricts live failures to `owed`. */
export function pruneFailures(status: Status, owed: readonly Range[]): Status {
  if (status.failures.length === 0) return status;
  return withFailures(
    status,
    status.failures.flatMap((failure) =>
      isLive(failure) ? intersectRanges([failure], owed).map((left) => ({ ...failure, ...left })) : [failure],
    ),
  );
}
