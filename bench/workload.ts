import { DAY, MINUTE } from '../src/model/time/duration.ts';
import type { SpecDocument } from '../src/model/api/spec.ts';
import { formatTime } from '../src/model/time/time.ts';
import { floorToGrid } from '../src/model/time/grid.ts';
import type { Write } from '../test/sandbox/kusto/index.ts';
import { getWriteWindow } from './measures.ts';

export type Spec = Partial<SpecDocument>;

/** Backfills end here, well before any live window. */
export const HISTORY_END = floorToGrid(Date.now(), DAY) - 7 * DAY;

export const isBackfill = (write: Write): boolean => getWriteWindow(write).end <= HISTORY_END;

export function buildBody(table: string): string {
  return `${table} | where Timestamp between (_startTime .. _endTime) | summarize Value = sum(Value) by Timestamp = _startTime`;
}

export function createIntervalSpec(seconds: number): Spec {
  return { interval: `${seconds}s`, ingestionDelay: '0s' };
}

/** A daily rule whose next window closes in twelve hours, whatever the time of day. */
export function createIdleDailySpec(): Spec {
  return { interval: '1d', ingestionDelay: `${Math.floor(((Date.now() + DAY / 2) % DAY) / 1000)}s` };
}

/** A time in the newest closed window of a `createIdleDailySpec` rule. */
export function getIdleWindowTime(): number {
  return floorToGrid(Date.now() + DAY / 2, DAY) - 1.5 * DAY;
}

export function createBackfillSpec(windows: number, maxInFlight: number, intervalMs: number = MINUTE): Spec {
  const backfill = {
    requestId: 'bench',
    startTime: formatTime(HISTORY_END - windows * intervalMs),
    endTime: formatTime(HISTORY_END),
    maxInFlight,
  };
  return { ...createIntervalSpec(intervalMs / 1000), backfill };
}

/**
 * The modelled cost of a command: `fixedMs`, and `windowMs` for each of its windows. It varies by up to a fifth, the
 * same in every run, so that slots are not synchronized.
 */
export function createCostModel(fixedMs: number, windowMs: number = 0): (write: Write) => number {
  const goldenRatio = (1 + Math.sqrt(5)) / 2;
  let count = 0;
  return ({ windows }) => (fixedMs + windowMs * windows.length) * (0.8 + 0.4 * ((++count * goldenRatio) % 1));
}
