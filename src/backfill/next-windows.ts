import { type BatchSize, FIRST_BATCH_SIZE, getFirstCommandRange } from '../model/ledger/batching.ts';
import { DAY } from '../model/time/duration.ts';
import {
  addWindows,
  getClosedThrough,
  getCloseTime,
  countWindows,
  floorToGrid,
  getWindowAt,
} from '../model/time/grid.ts';
import { MAX_BULK_ATTEMPTS, MAX_RANGES, getOwedLiveRanges, isRangeLimitReached } from '../model/ledger/ledger.ts';
import {
  getRangesBefore,
  formatRange,
  intersectRanges,
  overlapsRange,
  type Range,
  subtractRanges,
  touchesRange,
} from '../model/time/ranges.ts';
import type { StatusReason } from '../model/api/reasons.ts';
import type { BackfillRequest, Rule } from '../model/api/rule.ts';
import type { Status } from '../model/api/status.ts';
import { formatTime } from '../model/time/time.ts';
import { findBlocker, getReadyWindows, type Upstream } from '../model/ledger/upstream.ts';
import { EMPTY_RANGE_PROBE, findKnownPrefix, findNextKnownRange, type RangeProbe } from './skip-windows.ts';
import { getRequestCursor, getRequestAttempts, getRemainingRanges, getRetries } from './progress.ts';
import { describePartialWindow } from './request.ts';

// A command's extents share one creation time, and Kusto itself merges extents up to a day apart.
const MAX_BACKDATED_SPAN_MS = DAY;

export interface BackfillQuery {
  status: Status;
  rule: Rule;
  request: BackfillRequest;
  upstreams: readonly Upstream[];
  now: number;
  /** By default, one window to a command. */
  batchSize?: BatchSize;
  rangeProbe?: RangeProbe;
}

/** Why a window cannot start yet. */
interface Hold {
  message: string;
  until?: number;
  statusReason?: StatusReason;
  fails?: true;
}

export interface BackfillWindows {
  /** A range for each command, to be claimed in this order, from the first on. */
  windows: (Range & { tries: number })[];
  hold?: Hold;
  wakeAt: number;
}

export function getMaxConcurrentCommands(rule: Rule, request: BackfillRequest): number {
  // Parallel updates of one table fail.
  return rule.reads.ownTable || request.onExisting === 'Replace' ? 1 : request.maxInFlight;
}

/** The commands of a running request that could be claimed now. */
export function getNextBackfillWindows(query: BackfillQuery): BackfillWindows {
  const { status, rule, request, now, rangeProbe = EMPTY_RANGE_PROBE } = query;
  const slots = getMaxConcurrentCommands(rule, request);
  const windows: BackfillWindows['windows'] = [];
  const holds: Hold[] = [];
  let room = Math.min(slots - getRequestAttempts(status).length, MAX_BULK_ATTEMPTS - status.attempts.length);
  let left = countWindows(getRemainingRanges(status, request), rule.grid);
  const cutIntoCommands = (range: Range, tries: number): void => {
    for (let { startTime } = range; startTime < range.endTime && room > 0;) {
      const rest = { startTime, endTime: range.endTime };
      const next =
        findKnownPrefix(status, rangeProbe, rest, rule.grid) ??
        findHold(query, getWindowAt(startTime, rule.grid), windows.length) ??
        getCommandRangeAt(query, rest, left);
      if ('message' in next) return void holds.push(next);
      if (!('as' in next)) {
        windows.push({ ...next, tries });
        room -= 1;
      }
      left -= countWindows([next], rule.grid);
      startTime = next.endTime;
    }
  };

  const retries = getRetries(status);
  for (const retry of retries.filter(({ nextTry }) => nextTry > now)) {
    holds.push({ message: `${formatRange(retry)} failed and will be retried: ${retry.reason}`, until: retry.nextTry });
  }
  const waiting = holds.length;
  for (const retry of retries.filter(({ nextTry }) => nextTry <= now)) cutIntoCommands(retry, retry.tries);
  room -= waiting;
  if (!rule.reads.ownTable || retries.length === 0)
    cutIntoCommands({ startTime: getRequestCursor(status, request), endTime: request.endTime }, 0);
  return {
    windows,
    hold: holds.find(({ fails }) => fails) ?? holds.find(({ statusReason }) => statusReason) ?? holds[0],
    wakeAt: Math.min(...holds.map(({ until = Infinity }) => until)),
  };
}

/** The first command of `range`, by size alone. `remainingWindows` counts all that the request has left to claim. */
export function getBackfillCommandRange(
  range: Range,
  rule: Rule,
  request: BackfillRequest,
  batchSize: BatchSize,
  remainingWindows: number,
): Range {
  const command = getFirstCommandRange(
    range,
    rule,
    batchSize,
    remainingWindows / getMaxConcurrentCommands(rule, request),
  );
  if (!request.backdate) return command;
  const { startTime } = command;
  const spanEnd = floorToGrid(startTime + MAX_BACKDATED_SPAN_MS, rule.grid);
  return { startTime, endTime: Math.min(command.endTime, Math.max(addWindows(startTime, rule.grid, 1), spanEnd)) };
}

/** The longest command from the start of `range`, whose first window is known to be claimable. */
function getCommandRangeAt(query: BackfillQuery, range: Range, remainingWindows: number): Range {
  const { status, rule, request, upstreams, now, batchSize = FIRST_BATCH_SIZE, rangeProbe = EMPTY_RANGE_PROBE } = query;
  const { startTime } = range;
  const limits = [
    getClosedThrough(rule, now),
    findNextKnownRange(status, rangeProbe, startTime)?.startTime ?? Infinity,
  ];
  const command = getBackfillCommandRange(range, rule, request, batchSize, remainingWindows);
  const requestedRanges = intersectRanges([command], getRangesBefore(Math.min(...limits)));
  const [free] = getReadyWindows(
    subtractRanges(requestedRanges, status.attempts, getOwedLiveRanges(status)),
    upstreams,
    rule.grid,
  );
  return {
    startTime,
    endTime: Math.max(addWindows(startTime, rule.grid, 1), floorToGrid(free?.endTime ?? startTime, rule.grid)),
  };
}

function findHold(
  { status, rule, request, upstreams, now, rangeProbe = EMPTY_RANGE_PROBE }: BackfillQuery,
  window: Range,
  claimedNow: number,
): Hold | undefined {
  const until = getCloseTime(rule, window);
  if (until > now) return { message: `The next window closes at ${formatTime(until)}.`, until };
  const overlapped = (ranges: readonly Range[]): boolean => ranges.some((range) => overlapsRange(range, window));
  if (overlapped(status.attempts)) return { message: `Waiting for another write of ${formatRange(window)} to end.` };
  if (overlapped(getOwedLiveRanges(status)))
    return { message: `Waiting for ${formatRange(window)} to be written as a live window.` };
  if ((findNextKnownRange(status, rangeProbe, window.startTime)?.startTime ?? Infinity) < window.endTime)
    return { message: describePartialWindow(window), fails: true };
  const statusReason = findBlocker([window], upstreams);
  if (statusReason) return { message: statusReason.message, statusReason };
  if (!isRangeLimitReached(status) || status.coverage.some((range) => touchesRange(range, window))) return undefined;
  // A request that reaches written time adds no range in the end, provided that it runs one command at a time.
  const willMerge = [...status.coverage, ...status.inherited].some((range) =>
    touchesRange(range, { ...window, endTime: request.endTime }),
  );
  if (willMerge)
    return claimedNow + getRequestAttempts(status).length === 0
      ? undefined
      : { message: 'Status is full, so one command runs at a time.' };
  return {
    message: `Status holds at most ${MAX_RANGES} written ranges, so ${formatRange(window)} waits. Backfill the holes between them first.`,
  };
}
