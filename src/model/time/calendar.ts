// Numbers the edges of a calendar grid. Everything else uses grid.ts.
import { EARLIEST_TIME } from './time.ts';
import { convertFromLocal, findLongClockJumps, toLocal } from './time-zone.ts';

/** Plain JSON in one normal form, so that equal grids have equal digests. Fields that would be zero are absent. */
export type CalendarGrid = ({ lengthMs: number } | { months: number; offsetMonths?: number }) & {
  /** Added to each edge, on the local clock. */
  offsetMs?: number;
  timeZone?: string;
};

/** Edge 0 is the start of year 1, plus the offset. */
function getLocalEdge(index: number, grid: CalendarGrid): number {
  const unshifted =
    'months' in grid
      ? new Date(EARLIEST_TIME).setUTCMonth(index * grid.months + (grid.offsetMonths ?? 0))
      : EARLIEST_TIME + index * grid.lengthMs;
  return unshifted + (grid.offsetMs ?? 0);
}

function getLocalIndex(local: number, grid: CalendarGrid): number {
  const unshifted = local - (grid.offsetMs ?? 0);
  if ('lengthMs' in grid) return Math.floor((unshifted - EARLIEST_TIME) / grid.lengthMs);
  const date = new Date(unshifted);
  return Math.floor(((date.getUTCFullYear() - 1) * 12 + date.getUTCMonth() - (grid.offsetMonths ?? 0)) / grid.months);
}

/** Edges that a clock change skips all map to the instant of the change. Returns the empty windows between them. */
function findEmptyWindows(grid: CalendarGrid): { first: number; count: number }[] {
  if ('months' in grid) return [];
  return findLongClockJumps(grid.timeZone).map(({ time, before, after }) => {
    const first = getLocalIndex(time + before - 1, grid) + 1;
    return { first, count: Math.max(0, getLocalIndex(time + after, grid) - first) };
  });
}

/** The number of the window that holds a finite time. Windows are numbered consecutively, with no empty one. */
export function getWindowNumber(time: number, grid: CalendarGrid): number {
  let index = getLocalIndex(toLocal(time, grid.timeZone), grid);
  // After clocks go back, the local time can precede an edge that has already passed.
  while (convertFromLocal(getLocalEdge(index + 1, grid), grid.timeZone) <= time) index++;
  return findEmptyWindows(grid).reduce((number, { first, count }) => (first < index ? number - count : number), index);
}

export function getWindowStart(number: number, grid: CalendarGrid): number {
  const index = findEmptyWindows(grid).reduce((sum, { first, count }) => (first <= sum ? sum + count : sum), number);
  return convertFromLocal(getLocalEdge(index, grid), grid.timeZone);
}
