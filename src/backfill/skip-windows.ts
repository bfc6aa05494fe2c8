// The windows that a request need not write.
import { DAY } from '../model/time/duration.ts';
import { countWindows, floorToGrid, type Grid } from '../model/time/grid.ts';
import { markInherited, markRecovered, markUnchecked } from '../model/ledger/ledger.ts';
import {
  getRangesBefore,
  findFirstEndingAfter,
  intersectRanges,
  type Range,
  subtractRanges,
} from '../model/time/ranges.ts';
import type { BackfillRequest } from '../model/api/rule.ts';
import type { Status } from '../model/api/status.ts';
import { addToCount, getRequestCursor, dropRetries, finishIfDone, getRetries, updateRequest } from './progress.ts';

/** Comparing runs the body, so older history that is found to be written is not compared. */
const RECENT_MS = 3 * DAY;

/** What the table's tags and rows show for a range. The lists may be too long to store in status. */
export interface RangeProbe {
  /** Tagged as this ledger's, or for Append as this request's. */
  proven: Range[];
  /** Windows that hold rows which no ledger explains, or for Append this request's rows with no tag. */
  occupied: Range[];
  /** Unwritten windows that are past the source's retention. */
  expired?: Range[];
}

export const EMPTY_RANGE_PROBE: RangeProbe = { proven: [], occupied: [] };

interface KnownRange extends Range {
  as: 'covered' | keyof RangeProbe;
}

/** The first range at or after `time` that the request skips, clamped to start no earlier than `time`. */
export function findNextKnownRange(status: Status, rangeProbe: RangeProbe, time: number): KnownRange | undefined {
  const mode = status.backfill?.onExisting;
  const lists = {
    covered: mode === 'Skip' ? status.coverage : [],
    proven: mode === 'Replace' ? [] : rangeProbe.proven,
    occupied: mode === 'Replace' ? [] : rangeProbe.occupied,
    expired: rangeProbe.expired ?? [],
  };
  const [first] = (['covered', 'proven', 'occupied', 'expired'] as const)
    .flatMap((as): KnownRange[] => {
      const range = lists[as][findFirstEndingAfter(lists[as], time)];
      return range ? [{ as, startTime: Math.max(time, range.startTime), endTime: range.endTime }] : [];
    })
    .sort((a, b) => a.startTime - b.startTime);
  return first;
}

/** The whole windows that are known from the very start of `range`, if any are. */
export function findKnownPrefix(
  status: Status,
  rangeProbe: RangeProbe,
  range: Range,
  grid: Grid,
): KnownRange | undefined {
  const known = findNextKnownRange(status, rangeProbe, range.startTime);
  if (known?.startTime !== range.startTime) return undefined;
  const endTime = Math.min(range.endTime, floorToGrid(known.endTime, grid));
  return endTime > range.startTime ? { ...known, endTime } : undefined;
}

function recordKnownRange(status: Status, known: KnownRange, grid: Grid): Status {
  const windows = countWindows([known], grid);
  const counted = addToCount(
    status,
    status.backfill?.onExisting === 'Append' && known.as === 'proven' ? 'completedWindows' : 'skippedWindows',
    windows,
  );
  if (known.as === 'occupied') return addToCount(markInherited(counted, [known]), 'occupiedWindows', windows);
  if (known.as === 'expired') return addToCount(counted, 'expiredWindows', windows);
  if (known.as !== 'proven') return counted;
  const { watchedThrough, ignoresLateRows } = status.ledger ?? {};
  const written = markRecovered(counted, [known]);
  if (status.backfill?.onExisting !== 'Skip' || watchedThrough === undefined || ignoresLateRows) return written;
  // Late rows were ignored while this range appeared unwritten.
  return markUnchecked(written, subtractRanges([known], status.coverage, getRangesBefore(watchedThrough - RECENT_MS)));
}

/** Advances the cursor past known windows, and drops the retries that are found to be written. */
export function skipWrittenWindows(
  given: Status,
  request: BackfillRequest,
  grid: Grid,
  rangeProbe: RangeProbe = EMPTY_RANGE_PROBE,
): Status {
  let status = given;
  const ahead = (): KnownRange | undefined =>
    findKnownPrefix(
      status,
      rangeProbe,
      { startTime: getRequestCursor(status, request), endTime: request.endTime },
      grid,
    );
  for (let known = ahead(); known; known = ahead())
    status = updateRequest(recordKnownRange(status, known, grid), { nextWindowStart: known.endTime });
  const firstOfRetries = (): KnownRange | undefined =>
    getRetries(status).flatMap((retry) => findKnownPrefix(status, rangeProbe, retry, grid) ?? [])[0];
  for (let known = firstOfRetries(); known; known = firstOfRetries())
    status = dropRetries(recordKnownRange(status, known, grid), intersectRanges([known], [request]));
  return status;
}

/** Advances the cursor past covered windows, and ends the request when nothing is left. */
export function advanceRequest(status: Status, request: BackfillRequest, grid: Grid): Status {
  return finishIfDone(skipWrittenWindows(status, request, grid), request, grid);
}
