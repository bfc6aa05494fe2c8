// From the times on a command line to whole windows of one rule.
import { getClosedThrough, describeGrid, type Schedule, widenToGrid } from '../../model/time/grid.ts';
import type { Range } from '../../model/time/ranges.ts';
import { EARLIEST_TIME, formatTime, LATEST_TIME } from '../../model/time/time.ts';
import { convertFromLocal } from '../../model/time/time-zone.ts';
import { UsageError } from '../errors.ts';
import type { TimeArgument } from './time-argument.ts';

export interface RangeOptions {
  from: TimeArgument;
  to?: TimeArgument;
}

/** A date begins at midnight in the time zone, which is UTC by default. */
export function resolveTimeArgument(timeArgument: TimeArgument, timeZone?: string): number {
  return typeof timeArgument === 'number' ? timeArgument : convertFromLocal(Date.parse(timeArgument.date), timeZone);
}

export function getRequestedRange({ from, to }: RangeOptions, now: number, timeZone?: string): Range {
  const range = { startTime: resolveTimeArgument(from, timeZone), endTime: resolveTimeArgument(to ?? now, timeZone) };
  if (range.startTime >= range.endTime)
    throw new UsageError(`--from must be before ${to === undefined ? 'now' : '--to'}; spans count back from now`);
  return range;
}

/** Refuses a range that is backwards in every time zone, which needs no call to the cluster. */
export function checkOrder(options: RangeOptions, now: number): void {
  if (typeof options.from === typeof (options.to ?? now)) getRequestedRange(options, now);
}

/** Widens a range to whole windows, and says what moved. An end in the past never reaches into an open window. */
export function alignToGrid(asked: Range, schedule: Schedule, now: number): { range: Range; warnings: string[] } {
  const closed = getClosedThrough(schedule, now);
  const range = widenToGrid(asked, schedule.grid);
  if (asked.endTime <= now) range.endTime = Math.min(range.endTime, closed);
  if (range.startTime >= range.endTime)
    throw new UsageError(`no window in that range has closed; the last one ended at ${formatTime(closed)}`);
  if (range.startTime < EARLIEST_TIME || range.endTime > LATEST_TIME)
    throw new UsageError('the range must lie within the years 1 to 9999');
  const grid = `an edge of the rule's windows of ${describeGrid(schedule.grid)}`;
  const warnings = [
    range.startTime < asked.startTime && `Moved the start back to ${formatTime(range.startTime)}, ${grid}.`,
    range.endTime > asked.endTime && `Moved the end on to ${formatTime(range.endTime)}, ${grid}.`,
    range.endTime < asked.endTime &&
      `Moved the end back to ${formatTime(range.endTime)}, where the last closed window ends.`,
    range.endTime > closed && `Windows after ${formatTime(closed)} have not closed, so the request will wait for them.`,
  ];
  return { range, warnings: warnings.filter((warning) => warning !== false) };
}

/** The whole windows that a range touches and that have closed, as a list of one range or none. */
export function getClosedWindows(range: Range, schedule: Schedule, now: number): Range[] {
  const { startTime, endTime } = widenToGrid(range, schedule.grid);
  const closed = {
    startTime: Math.max(startTime, EARLIEST_TIME),
    endTime: Math.min(endTime, getClosedThrough(schedule, now)),
  };
  return closed.startTime < closed.endTime ? [closed] : [];
}
