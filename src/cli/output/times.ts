import { DAY, formatDuration, HOUR, MINUTE, SECOND } from '../../model/time/duration.ts';
import { formatTime } from '../../model/time/time.ts';
import type { Range } from '../../model/time/ranges.ts';

/** A duration cut to its two largest units, as kubectl shows ages. */
export function formatApproximateDuration(ms: number): string {
  const step = ms >= DAY ? HOUR : ms >= HOUR ? MINUTE : SECOND;
  return formatDuration(Math.max(0, Math.floor(ms / step) * step));
}

/** A run time, in which tenths of a second matter. */
export function formatElapsedTime(ms: number): string {
  return ms >= MINUTE
    ? formatApproximateDuration(ms)
    : ms >= SECOND
      ? `${(ms / SECOND).toFixed(1)}s`
      : `${Math.round(ms)}ms`;
}

export function sumRangeLengths(ranges: readonly Range[]): number {
  return ranges.reduce((sum, { startTime, endTime }) => sum + endTime - startTime, 0);
}

export interface RangeDocument {
  startTime: string;
  endTime: string;
}

export function toRangeDocument({ startTime, endTime }: Range): RangeDocument {
  return { startTime: formatTime(startTime), endTime: formatTime(endTime) };
}
