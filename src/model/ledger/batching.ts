// How many windows go into one command.
import { SECOND } from '../time/duration.ts';
import { addWindows } from '../time/grid.ts';
import { overlapsRange, type Range } from '../time/ranges.ts';
import type { Rule } from '../api/rule.ts';

/** Long enough to amortize a command's fixed cost, and short enough not to starve other rules. */
const TARGET_COMMAND_MS = 30 * SECOND;
const GROWTH = 4;
/** A scan has no cost for each window, so it approaches the target in fewer steps. */
const SCAN_GROWTH = 32;
// Kusto advises under 1 GB for a command.
export const TARGET_COMMAND_ROWS = 2_000_000;
const MAX_SPLITS = 64;
const MAX_PROBE_INTERVAL = 64;

/** Batch sizes measured from a rule's commands. They are not stored: after a restart, sizes grow again. */
export interface BatchSize {
  windows: number;
  /** The same for a range scan. */
  scanWindows: number;
  /** Up to this size a command takes little longer than for one window, so smaller batches gain nothing. */
  leastWindows: number;
  /** The most windows that keep a command within TARGET_COMMAND_ROWS. */
  mostWindows: number;
  fastestMs: number;
  /** Ranges whose command failed, with the size to try there. */
  splits: (Range & { windows: number })[];
  /** Kusto's limit on the size lies between these two, and a binary search approaches it. */
  ceiling?: { goodWindows: number; failedWindows: number; failureCount: number; successCount: number };
}

export const FIRST_BATCH_SIZE: BatchSize = {
  windows: 1,
  scanWindows: 1,
  leastWindows: 1,
  mostWindows: Infinity,
  fastestMs: Infinity,
  splits: [],
};

export function adjustSizeAfterSuccess(size: BatchSize, windows: number, runMs: number): BatchSize {
  const fitting = Math.max(1, Math.floor((windows * TARGET_COMMAND_MS) / Math.max(1, runMs)));
  const fastestMs = Math.min(size.fastestMs, runMs);
  // A short command at the end of a range must not reduce the batch size.
  const grow = (current: number, growth: number): number =>
    runMs > TARGET_COMMAND_MS ? fitting : Math.max(current, Math.min(fitting, windows * growth));
  return {
    ...size,
    fastestMs,
    windows: grow(size.windows, GROWTH),
    scanWindows: grow(size.scanWindows, SCAN_GROWTH),
    leastWindows: runMs <= 2 * fastestMs ? Math.max(size.leastWindows, windows) : Math.min(size.leastWindows, windows),
    ceiling: size.ceiling && raiseCeiling(size.ceiling, windows),
  };
}

/** A rewrite that needs no command has still run the body, and must not stay at one window for each check. */
export function adjustSizeAfterCheck(size: BatchSize, windows: number): BatchSize {
  const grown = windows * GROWTH;
  return { ...size, windows: Math.max(size.windows, grown), scanWindows: Math.max(size.scanWindows, grown) };
}

/** The failures may have had a passing cause, so a larger size is tried again, with exponential backoff. */
function raiseCeiling(ceiling: NonNullable<BatchSize['ceiling']>, windows: number): BatchSize['ceiling'] {
  const goodWindows = Math.max(ceiling.goodWindows, windows);
  if (goodWindows >= ceiling.failedWindows) return undefined;
  return ceiling.successCount < Math.min(MAX_PROBE_INTERVAL, 2 ** ceiling.failureCount)
    ? { ...ceiling, goodWindows, successCount: ceiling.successCount + 1 }
    : { ...ceiling, goodWindows, failedWindows: 3 * ceiling.failedWindows, successCount: 0 };
}

export function adjustSizeAfterCount(size: BatchSize, windows: number, rows: number): BatchSize {
  return { ...size, mostWindows: Math.max(1, Math.floor((windows * TARGET_COMMAND_ROWS) / Math.max(1, rows))) };
}

export function adjustSizeAfterFailure(size: BatchSize, { startTime, endTime }: Range, windows: number): BatchSize {
  // A window that fails by itself explains the failures of the commands that held it.
  if (windows === 1) return { ...size, ceiling: undefined };
  const { goodWindows = Infinity, failedWindows = Infinity, failureCount = 0 } = size.ceiling ?? {};
  return {
    ...size,
    ceiling: {
      goodWindows: goodWindows < windows ? goodWindows : 0,
      failedWindows: Math.min(failedWindows, windows),
      failureCount: failureCount + 1,
      successCount: 0,
    },
    splits: [...size.splits, { startTime, endTime, windows: Math.ceil(windows / 2) }].slice(-MAX_SPLITS),
  };
}

/** The first command of a range. `share` is an even part of the work that is left, so that slots finish together. */
export function getFirstCommandRange(
  range: Range,
  rule: Pick<Rule, 'grid' | 'maxWindowsPerCommand' | 'usesScan'>,
  size: BatchSize,
  share: number,
): Range {
  const { startTime } = range;
  const { ceiling } = size;
  const count = Math.min(
    rule.maxWindowsPerCommand,
    rule.usesScan ? size.scanWindows : size.windows,
    size.mostWindows,
    ceiling ? Math.max(1, Math.floor((ceiling.goodWindows + ceiling.failedWindows) / 2)) : Infinity,
    Math.max(size.leastWindows, Math.ceil(share)),
  );
  let endTime = Math.min(range.endTime, addWindows(startTime, rule.grid, count));
  for (const split of size.splits) {
    if (!overlapsRange(split, { startTime, endTime })) continue;
    endTime =
      split.startTime > startTime
        ? split.startTime
        : Math.min(endTime, split.endTime, addWindows(startTime, rule.grid, split.windows));
  }
  return { startTime, endTime };
}
