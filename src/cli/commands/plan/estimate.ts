// How many commands a backfill takes, and how long.
import { getMaxConcurrentCommands, getBackfillCommandRange } from '../../../backfill/next-windows.ts';
import {
  adjustSizeAfterCount,
  adjustSizeAfterSuccess,
  type BatchSize,
  FIRST_BATCH_SIZE,
} from '../../../model/ledger/batching.ts';
import { addWindows, countWindows } from '../../../model/time/grid.ts';
import type { Range } from '../../../model/time/ranges.ts';
import type { BackfillRequest, Rule } from '../../../model/api/rule.ts';
import { isSameData } from '../../../model/same-data.ts';
import type { Status } from '../../../model/api/status.ts';
import { enableScan } from '../../../kql/analysis/scan/scan-rule.ts';
import { MAX_SCANNED_REWRITE_WINDOWS } from '../../../plan/rewrite/scan-blocks.ts';
import { MIN_SCANNED_WINDOWS } from '../../../plan/writes/scan-check.ts';
import { MAX_INSPECTED_WINDOWS } from '../../../plan/rewrite/scope.ts';
import { formatInteger, formatCount } from '../../output/terminal.ts';
import { formatElapsedTime } from '../../output/times.ts';

/** The upper bounds and the times are absent until the rule has a timed run. */
export interface Estimate {
  fewestCommands: number;
  mostCommands?: number;
  shortestMs?: number;
  longestMs?: number;
}

/** One run does not show how much of its time is the command's and how much its windows', so both ends are given. */
export function estimateBackfill(
  rule: Rule,
  request: BackfillRequest,
  run: readonly Range[],
  last: Status['lastRun'],
): Estimate {
  const initialSize = last ? adjustSizeAfterCount(FIRST_BATCH_SIZE, last.windows, last.rows) : FIRST_BATCH_SIZE;
  const simulate = (getCostMs: (windows: number) => number): Workload =>
    simulateCommands(
      countWindows(run, rule.grid) < MIN_SCANNED_WINDOWS ? rule : enableScan(rule),
      request,
      run,
      initialSize,
      getCostMs,
    );
  if (last?.durationMs === undefined) return { fewestCommands: simulate(() => 0).commands };
  const { durationMs, windows } = last;
  const best = simulate((size) => durationMs * Math.min(1, size / windows));
  const worst = simulate((size) => durationMs * Math.max(1, size / windows));
  return {
    fewestCommands: Math.min(best.commands, worst.commands),
    mostCommands: Math.max(best.commands, worst.commands),
    shortestMs: best.ms,
    longestMs: worst.ms,
  };
}

interface Workload {
  commands: number;
  ms: number;
}

/** Cuts `run` into commands with the planner's sizes. They run in rounds of one command for each slot. */
function simulateCommands(
  rule: Rule,
  request: BackfillRequest,
  run: readonly Range[],
  initialSize: BatchSize,
  getCostMs: (windows: number) => number,
): Workload {
  const { grid } = rule;
  const slots = getMaxConcurrentCommands(rule, request);
  const maxRewriteWindows =
    rule.usesScan && typeof grid === 'number' ? MAX_SCANNED_REWRITE_WINDOWS : MAX_INSPECTED_WINDOWS;
  const maxWindows = request.onExisting === 'Replace' ? maxRewriteWindows : Infinity;
  let [batchSize, nextBatchSize] = [initialSize, initialSize];
  let [remainingWindows, commands, busyMs, longestMs] = [countWindows(run, grid), 0, 0, 0];
  for (let { startTime, endTime } of run) {
    while (startTime < endTime) {
      const command = getBackfillCommandRange({ startTime, endTime }, rule, request, batchSize, remainingWindows);
      const windows = Math.min(maxWindows, countWindows([command], grid));
      const costMs = getCostMs(windows);
      nextBatchSize = adjustSizeAfterSuccess(nextBatchSize, windows, costMs);
      // With a stable batch size, commands are identical until the range ends or the slots share what is left.
      const uniformWindows = Math.min(countWindows([{ startTime, endTime }], grid), remainingWindows - slots * windows);
      const repeats = isSameData(nextBatchSize, batchSize) ? Math.max(1, Math.floor(uniformWindows / windows)) : 1;
      commands += repeats;
      busyMs += repeats * costMs;
      longestMs = Math.max(longestMs, costMs);
      remainingWindows -= repeats * windows;
      startTime = addWindows(startTime, grid, repeats * windows);
      if (commands % slots === 0) batchSize = nextBatchSize;
    }
  }
  return { commands, ms: Math.round(Math.max(longestMs, busyMs / slots)) };
}

/** The estimate for runs of one rule that follow each other. Undefined if there are none. */
export function sumEstimates(optionalEstimates: readonly (Estimate | undefined)[]): Estimate | undefined {
  const estimates = optionalEstimates.filter((estimate) => estimate !== undefined);
  if (estimates.length <= 1) return estimates[0];
  const sum = (field: keyof Estimate): number =>
    estimates.reduce((total, estimate) => total + (estimate[field] ?? 0), 0);
  const fewestCommands = sum('fewestCommands');
  if (estimates.some(({ mostCommands }) => mostCommands === undefined)) return { fewestCommands };
  return {
    fewestCommands,
    mostCommands: sum('mostCommands'),
    shortestMs: sum('shortestMs'),
    longestMs: sum('longestMs'),
  };
}

export function formatEstimateRanges({ fewestCommands, mostCommands, shortestMs = 0, longestMs = 0 }: Estimate): {
  commands: string;
  time?: string;
} {
  if (mostCommands === undefined) return { commands: `${formatInteger(fewestCommands)} or more` };
  const formatBounds = (bounds: string[]): string => [...new Set(bounds)].join(' to ');
  return {
    commands: formatBounds([fewestCommands, mostCommands].map(formatInteger)),
    time: formatBounds([shortestMs, longestMs].map(formatElapsedTime)),
  };
}

export function describeEstimate(estimate: Estimate): string {
  const { commands, time } = formatEstimateRanges(estimate);
  if (time === undefined)
    return `About ${formatCount(estimate.fewestCommands, 'command')}, or more if they are slow. The rule has no timed run yet.`;
  return `About ${commands} ${commands === '1' ? 'command' : 'commands'} and ${time} in Kusto, going by the rule's last run.`;
}
