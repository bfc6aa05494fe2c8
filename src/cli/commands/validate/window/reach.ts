// Evaluates a source's filters in sampled windows.
import { DAY, HOUR } from '../../../../model/time/duration.ts';
import { type Grid, getWindowAt, REFERENCE_TIME } from '../../../../model/time/grid.ts';
import type { Range } from '../../../../model/time/ranges.ts';
import { findClockChanges } from '../../../../model/time/time-zone.ts';
import { recordSteps } from '../step-limit.ts';
import { convertFromUnix } from './time-functions.ts';
import { type Bound, FAR_FUTURE, FAR_PAST } from './values.ts';

const SAMPLE_COUNT = 24;
// Covers every season, weekday and hour, and is not a multiple of any usual interval.
const SAMPLE_STEP_MS = 47 * DAY + 7 * HOUR + 1_009_000;
const MONTH_MS = 31 * DAY;
const BISECTION_STEPS = 42;

/** What the filters on one column admit. Times count from year 1, and a side with no bound is infinite. */
export interface Reach {
  window: Range;
  /** The window's first and last millisecond. */
  start: number;
  end: number;
  /** The first and last millisecond that are admitted. */
  first: number;
  last: number;
  /** The first millisecond that is admitted in the following window. */
  nextFirst: number;
}

/** Windows spread over three years, and those in which the grid's clocks change in the first year. */
export function sampleWindows(grid: Grid): Range[] {
  const timeZone = typeof grid === 'number' ? undefined : grid.timeZone;
  const months = Array.from({ length: 12 }, (_, index) => REFERENCE_TIME + index * MONTH_MS);
  return [
    ...Array.from({ length: SAMPLE_COUNT }, (_, index) => REFERENCE_TIME + index * SAMPLE_STEP_MS),
    ...months.flatMap((start) => findClockChanges(start, start + MONTH_MS, timeZone)).map(({ time }) => time),
  ].map((time) => getWindowAt(time, grid));
}

function findLimit(bounds: readonly Bound[], side: Bound['side'], window: Range): number {
  const tests = bounds.flatMap((bound) => (bound.side === side && bound.admits) || []);
  if (tests.length === 0) return side === 'lower' ? -Infinity : Infinity;
  recordSteps(BISECTION_STEPS * tests.length);
  let [inside, outside] = side === 'lower' ? [FAR_FUTURE, FAR_PAST] : [FAR_PAST, FAR_FUTURE];
  while (Math.abs(inside - outside) > 1) {
    const middle = Math.floor((inside + outside) / 2);
    if (tests.every((admits) => admits(middle, window))) inside = middle;
    else outside = middle;
  }
  return inside;
}

/** `bounds` are those of one column. */
export function measureReach(bounds: readonly Bound[], window: Range, grid: Grid): Reach {
  const nextWindow = getWindowAt(window.endTime, grid);
  return {
    window,
    start: convertFromUnix(window.startTime),
    end: convertFromUnix(window.endTime) - 1,
    first: findLimit(bounds, 'lower', window),
    last: findLimit(bounds, 'upper', window),
    nextFirst: findLimit(bounds, 'lower', nextWindow),
  };
}
