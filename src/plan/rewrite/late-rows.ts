// Which written windows late rows may have changed.
import type { Rule, Source } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { getUncertainRanges, markUnchecked, MAX_STALE_RANGES } from '../../model/ledger/ledger.ts';
import type { Arrival } from '../../model/ledger/rows.ts';
import { SECOND } from '../../model/time/duration.ts';
import { addWindows, getClosedThrough, type Schedule, widenToGrid } from '../../model/time/grid.ts';
import { getRangesBefore, intersectRanges, mergeRanges, type Range, subtractRanges } from '../../model/time/ranges.ts';
import { EARLIEST_TIME } from '../../model/time/time.ts';
import type { LateRows, Policy } from '../snapshot.ts';

export interface ScheduledRanges extends Schedule {
  ranges: Range[];
}

/** Partitions the watched time by the grid and the delay with which it was, or will be, written. */
export function listWatchedSchedules({ ledger, versions }: Status, rule: Rule, now: number): ScheduledRanges[] {
  const { withinMs = Infinity } = rule.lateRows;
  const watchedFrom = Math.max(EARLIEST_TIME, addWindows(now - rule.delayMs - withinMs, rule.grid, 0));
  const watched = [{ startTime: watchedFrom, endTime: Infinity }];
  const { version, delayMs = rule.delayMs, earlierDelay } = ledger ?? {};
  const currentGrid = version?.grid ?? rule.grid;
  const byGrid = [
    ...versions.map(({ grid = currentGrid, ranges }) => ({ grid, ranges: intersectRanges(ranges, watched) })),
    { grid: currentGrid, ranges: subtractRanges(watched, ...versions.map(({ ranges }) => ranges)) },
  ];
  const earlier = earlierDelay ? getRangesBefore(earlierDelay.before) : [];
  return byGrid
    .flatMap(({ grid, ranges }) => [
      { grid, delayMs: Math.min(delayMs, earlierDelay?.delayMs ?? Infinity), ranges: intersectRanges(ranges, earlier) },
      { grid, delayMs, ranges: subtractRanges(ranges, earlier) },
    ])
    .filter(({ ranges }) => ranges.length > 0);
}

/** The windows that closed before the rows were ingested, and the ingestion delay past the oldest one's end. */
export function findLateWindows(
  schedules: readonly ScheduledRanges[],
  source: Source,
  arrivals: readonly Arrival[],
  ingestionLeadMs: number,
): { windows: Range[]; lateByMs: number } {
  let lateByMs = 0;
  const windows = schedules.flatMap((schedule) =>
    arrivals.flatMap(({ startTime, endTime, ingestedAt }) => {
      const { grid, ranges } = schedule;
      const readers = widenToGrid({ startTime: startTime - source.afterMs, endTime: endTime + source.beforeMs }, grid);
      // A row's ingestion time precedes its commit by up to `ingestionLeadMs`.
      const closed = getRangesBefore(getClosedThrough(schedule, ingestedAt + ingestionLeadMs));
      const late = intersectRanges(intersectRanges([readers], ranges), closed);
      if (late[0]) lateByMs = Math.max(lateByMs, ingestedAt - addWindows(late[0].startTime, grid, 1));
      return late;
    }),
  );
  return { windows: mergeRanges(windows), lateByMs };
}

/** A status that was rolled back lacks earlier results, so the watch must restart from that status. */
export function isWatchContinuous({ ledger }: Status, { since }: LateRows): boolean {
  return since <= (ledger?.watchedThrough ?? Infinity);
}

export const takeInLateRows: Policy = (status, { lateRows, rule }) => {
  const { ledger } = status;
  if (!ledger || !lateRows || lateRows.through <= (ledger.watchedThrough ?? 0)) return {};
  if (!isWatchContinuous(status, lateRows)) return {};
  // Merging ranges would have Repair rewrite the windows between them, so a result that does not fit is queued in parts.
  const { through } = lateRows;
  const queuedBefore = ledger.lateRowsCursor?.through === through ? ledger.lateRowsCursor.before : -Infinity;
  const uncertainRanges = getUncertainRanges(status, rule);
  const written = mergeRanges(status.coverage, status.inherited, status.attempts, uncertainRanges);
  const pending = subtractRanges(intersectRanges(lateRows.windows, written), getRangesBefore(queuedBefore));
  const capacity = Math.max(0, MAX_STALE_RANGES - status.unchecked.length);
  const excess = pending[capacity];
  const seen: Status = {
    ...status,
    ledger: excess
      ? { ...ledger, lateRowsCursor: { through, before: excess.startTime } }
      : { ...ledger, lateRowsCursor: undefined, watchedThrough: through },
  };
  const marked = markUnchecked(seen, pending.slice(0, capacity), uncertainRanges);
  return {
    status:
      marked === seen
        ? seen
        : { ...marked, lateBySeconds: Math.max(status.lateBySeconds ?? 0, Math.ceil(lateRows.lateByMs / SECOND)) },
  };
};
