// The only code that knows where windows begin and end.
import { type CalendarGrid, getWindowNumber, getWindowStart } from './calendar.ts';
import { DAY, formatDuration, HOUR, MINUTE, parseDuration, parseMonths, parseOffset } from './duration.ts';
import type { Range } from './ranges.ts';
import { EARLIEST_TIME } from './time.ts';
import { findClockChanges, isUtc, getUtcOffset } from './time-zone.ts';

export type { CalendarGrid };

/** A number means windows of that many milliseconds, counted from year 1 as Kusto's bin() counts. */
export type Grid = number | CalendarGrid;

export interface Schedule {
  grid: Grid;
  delayMs: number;
}

/**
 * Substitutes for the current time where a zone's rules are read without a clock. Grids depend on it, so it must never
 * change.
 */
export const REFERENCE_TIME = Date.UTC(2026, 0);
const FOUR_WEEKS = 28 * DAY;
const MAX_COMPARISONS = 1000;

/** Caches the results of `isAlignedWith`, which each reconcile of a dependent calls. */
const comparisons = new Map<string, boolean>();

const modulo = (value: number, divisor: number): number => ((value % divisor) + divisor) % divisor;
const gcd = (a: number, b: number): number => (b === 0 ? a : gcd(b, a % b));

/** The fields must be valid. */
export function resolveGrid(spec: { interval: string; timeZone?: string; offset?: string }): Grid {
  const zone = spec.timeZone && !isUtc(spec.timeZone) ? { timeZone: spec.timeZone } : undefined;
  const offset = parseOffset(spec.offset ?? '') ?? { months: 0, ms: 0 };
  const months = parseMonths(spec.interval);
  if (months !== undefined) {
    const offsetMonths = modulo(offset.months, months);
    return {
      months,
      ...(offsetMonths > 0 && { offsetMonths }),
      ...(offset.ms !== 0 && { offsetMs: offset.ms }),
      ...zone,
    };
  }
  const lengthMs = parseDuration(spec.interval) ?? NaN;
  // The hour that clocks repeat should be two windows like any others, so short windows keep their length.
  const clock = lengthMs > HOUR ? zone : undefined;
  const offsetMs = modulo(offset.ms - (clock ? 0 : getUtcOffset(REFERENCE_TIME, zone?.timeZone)), lengthMs);
  return clock || offsetMs > 0 ? { lengthMs, ...(offsetMs > 0 && { offsetMs }), ...clock } : lengthMs;
}

export function getNominalLengthMs(grid: Grid): number {
  return typeof grid === 'number' ? grid : 'months' in grid ? grid.months * 30 * DAY : grid.lengthMs;
}

/** The number of the window that holds `time`. */
function getWindowNumberAt(time: number, grid: Grid): number {
  if (typeof grid === 'number') return Math.floor((time - EARLIEST_TIME) / grid);
  return Number.isFinite(time) ? getWindowNumber(time, grid) : time;
}

function startOf(number: number, grid: Grid): number {
  if (typeof grid === 'number') return EARLIEST_TIME + number * grid;
  return Number.isFinite(number) ? getWindowStart(number, grid) : number;
}

/** The edge at or before `time`. An infinite time stays as it is, here and below. */
export function floorToGrid(time: number, grid: Grid): number {
  return addWindows(time, grid, 0);
}

export function ceilToGrid(time: number, grid: Grid): number {
  return isOnGrid(time, grid) ? time : addWindows(time, grid, 1);
}

export function isOnGrid(time: number, grid: Grid): boolean {
  return floorToGrid(time, grid) === time;
}

/** The edge that lies `count` windows after the start of the window that holds `time`. The count may be negative. */
export function addWindows(time: number, grid: Grid, count: number): number {
  return startOf(getWindowNumberAt(time, grid) + count, grid);
}

export function getWindowAt(time: number, grid: Grid): Range {
  return { startTime: floorToGrid(time, grid), endTime: addWindows(time, grid, 1) };
}

/** The whole windows that a range touches. */
export function widenToGrid({ startTime, endTime }: Range, grid: Grid): Range {
  return { startTime: floorToGrid(startTime, grid), endTime: ceilToGrid(endTime, grid) };
}

/** The longest fixed bin, counted as bin() counts, that never crosses an edge. */
export function getLargestBinMs(grid: Grid): number {
  if (typeof grid === 'number') return grid;
  // Zone offsets change, but since 1980 each has been a whole number of quarter hours from UTC.
  const steps = ['months' in grid ? DAY : grid.lengthMs, Math.abs(grid.offsetMs ?? 0), grid.timeZone ? 15 * MINUTE : 0];
  return steps.reduce(gcd);
}

/** The distance between the edges that two fixed grids share. */
export function getCommonLengthMs(a: number, b: number): number {
  return (a / gcd(a, b)) * b;
}

/** The end of the latest live window that has closed. */
export function getClosedThrough({ grid, delayMs }: Schedule, now: number): number {
  return floorToGrid(now - delayMs, grid);
}

export function getCloseTime({ delayMs }: Schedule, window: Range): number {
  return window.endTime + delayMs;
}

/** Splits ranges at the grid's edges, lazily. A range that starts off the grid yields a short first window. */
export function* iterateWindows(ranges: readonly Range[], grid: Grid): Generator<Range, undefined> {
  for (const range of ranges) {
    for (let { startTime } = range; startTime < range.endTime;) {
      const endTime = Math.min(range.endTime, addWindows(startTime, grid, 1));
      yield { startTime, endTime };
      startTime = endTime;
    }
  }
}

/** How many windows `iterateWindows` would yield. */
export function countWindows(ranges: readonly Range[], grid: Grid): number {
  return ranges.reduce(
    (sum, { startTime, endTime }) =>
      sum + getWindowNumberAt(ceilToGrid(endTime, grid), grid) - getWindowNumberAt(startTime, grid),
    0,
  );
}

/**
 * Whether each edge of `grid` is an edge of `upstream`. Zones change their rules, so this checks the year from `near`.
 */
export function isAlignedWith(grid: Grid, upstream: Grid, near: number): boolean {
  if (typeof grid === 'number' && typeof upstream === 'number') return grid % upstream === 0;
  const from = floorToGrid(near, FOUR_WEEKS);
  const key = JSON.stringify([grid, upstream, from]);
  if (comparisons.size >= MAX_COMPARISONS) comparisons.clear();
  const answer = comparisons.get(key) ?? compareEdges(grid, upstream, from);
  comparisons.set(key, answer);
  return answer;
}

function compareEdges(grid: Grid, upstream: Grid, from: number): boolean {
  const zones = new Set([grid, upstream].map((each) => (typeof each === 'number' ? undefined : each.timeZone)));
  const fitsAround = (time: number): boolean => {
    const number = getWindowNumberAt(time, grid);
    return [0, 1, 2].every((step) => isOnGrid(startOf(number + step, grid), upstream));
  };
  // Grids that agree in every month, and wherever clocks change, agree in between.
  return Array.from({ length: 14 }, (_, step) => from + step * FOUR_WEEKS).every(
    (start) =>
      fitsAround(start) &&
      [...zones].every((zone) =>
        findClockChanges(start, start + FOUR_WEEKS, zone).every(({ time }) => fitsAround(time)),
      ),
  );
}

/** For messages, as in "windows of 1d in Europe/Oslo". */
export function describeGrid(grid: Grid): string {
  if (typeof grid === 'number') return formatDuration(grid);
  const { offsetMs, timeZone } = grid;
  return [
    'months' in grid ? `${grid.months}mo` : formatDuration(grid.lengthMs),
    'months' in grid && grid.offsetMonths && `offset by ${grid.offsetMonths}mo`,
    offsetMs && `offset by ${offsetMs < 0 ? '-' : ''}${formatDuration(Math.abs(offsetMs))}`,
    timeZone && `in ${timeZone}`,
  ]
    .filter(Boolean)
    .join(' ');
}

/** The grid whose windows last `lengthMs`, with an edge at `edge`. */
export function createGrid(edge: number, lengthMs: number): Grid {
  const offsetMs = edge - floorToGrid(edge, lengthMs);
  return offsetMs === 0 ? lengthMs : { lengthMs, offsetMs };
}
