// Which live windows could be claimed now. The cost does not depend on how many are owed.
import { type BatchSize, getFirstCommandRange } from '../../model/ledger/batching.ts';
import { FAILED_WINDOWS_BEFORE_BACKOFF, isLive } from '../../model/ledger/failures.ts';
import { addWindows, countWindows, type Grid, getWindowAt, iterateWindows } from '../../model/time/grid.ts';
import {
  MAX_ATTEMPTS,
  MAX_BULK_ATTEMPTS,
  MAX_FAILURES,
  getOwedLiveRanges,
  isRangeLimitReached,
} from '../../model/ledger/ledger.ts';
import {
  getRangesBefore,
  intersectRanges,
  overlapsRange,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { getReadyWindows, type Upstream } from '../../model/ledger/upstream.ts';

const MAX_CATCH_UP_IN_FLIGHT = 20;

export interface LiveQuery {
  status: Status;
  rule: Pick<Rule, 'grid' | 'reads' | 'maxWindowsPerCommand' | 'usesScan'>;
  /** The end of the newest window that may run. */
  through: number;
  /** Ranges that must not be written until their state is known. */
  blocked: readonly Range[];
  upstreams: readonly Upstream[];
  batchSize: BatchSize;
  now: number;
}

export interface LiveWindows {
  newest?: Range;
  catchUp: Range[];
}

export function isFailureLimitReached(status: Status): boolean {
  return status.failures.filter(isLive).length >= MAX_FAILURES;
}

export function getNextLiveWindows(query: LiveQuery): LiveWindows {
  const { status, rule, through, now } = query;
  const runnable = getRunnableRanges(query);
  const failing = status.failures.filter((failure) => isLive(failure) && failure.tries > 0);
  const fresh = subtractRanges(runnable, failing);
  const retries = failing
    .filter((failure) => failure.nextTry <= now && !status.attempts.some((attempt) => overlapsRange(attempt, failure)))
    .flatMap((failure) => pickProbe(intersectRanges(runnable, [failure]), failure.tries - 1, rule.grid));
  const last = getWindowAt(through - 1, rule.grid);
  const newest = intersectRanges([...fresh, ...retries], [last]).find(({ endTime }) => endTime === through);
  const backlog = subtractRanges(fresh, newest ? [newest] : []);
  const olderRetries = retries.filter(({ endTime }) => endTime !== through);

  const inFlightRanges = status.attempts.filter((attempt) => isLive(attempt) && !attempt.unknown);
  if (status.backoff && status.backoff.failedWindows >= FAILED_WINDOWS_BEFORE_BACKOFF) {
    if (status.backoff.nextTry > now || inFlightRanges.length > 0 || status.attempts.length >= MAX_ATTEMPTS)
      return { catchUp: [] };
    // An untried window goes before a retry, so that one window that always fails cannot keep the rule in backoff.
    return newest
      ? { newest, catchUp: [] }
      : { catchUp: [...iterateWindows(backlog, rule.grid).take(1), ...olderRetries].slice(0, 1) };
  }
  const room = Math.max(
    0,
    Math.min(MAX_CATCH_UP_IN_FLIGHT - inFlightRanges.length, MAX_BULK_ATTEMPTS - status.attempts.length),
  );
  return {
    newest: status.attempts.length < MAX_ATTEMPTS ? newest : undefined,
    catchUp: [...olderRetries, ...iterateCommandRanges(backlog, query).take(room)].slice(0, room),
  };
}

function getRunnableRanges({ status, rule, through, blocked, upstreams }: LiveQuery): Range[] {
  const owed = getOwedLiveRanges(status, through);
  const runnable = getReadyWindows(subtractRanges(owed, status.attempts, blocked), upstreams, rule.grid);
  // Each window of a body that reads its own table builds on the one before.
  if (rule.reads.ownTable)
    return intersectRanges(runnable, getRangesBefore(addWindows(owed[0]?.startTime ?? -Infinity, rule.grid, 1)));
  // At a bound, only the first window of a hole may run: it cannot split the hole in two.
  const holes = isFailureLimitReached(status)
    ? status.failures.filter(isLive)
    : isRangeLimitReached(status)
      ? owed
      : undefined;
  return holes
    ? intersectRanges(
        runnable,
        holes.flatMap((hole) => iterateWindows([hole], rule.grid).take(1).toArray()),
      )
    : runnable;
}

function* iterateCommandRanges(ranges: readonly Range[], { rule, batchSize }: LiveQuery): Generator<Range, undefined> {
  let left = countWindows(ranges, rule.grid);
  for (const { startTime, endTime } of ranges) {
    for (let from = startTime; from < endTime;) {
      const command = getFirstCommandRange(
        { startTime: from, endTime },
        rule,
        batchSize,
        left / MAX_CATCH_UP_IN_FLIGHT,
      );
      yield command;
      left -= countWindows([command], rule.grid);
      from = command.endTime;
    }
  }
}

/**
 * Selects one window of a failing range, a different one for each `turn`, so that a bad window does not block the
 * others.
 */
function pickProbe(ranges: readonly Range[], turn: number, grid: Grid): Range[] {
  let index = turn % countWindows(ranges, grid);
  for (const range of ranges) {
    const count = countWindows([range], grid);
    if (index < count) return intersectRanges([range], [getWindowAt(addWindows(range.startTime, grid, index), grid)]);
    index -= count;
  }
  return [];
}
