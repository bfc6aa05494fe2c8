// Which windows one rewrite covers, and the predicate that finds their old rows. It depends on the ledger alone.
import type { Projection } from '../../kql/analysis/columns.ts';
import { selectPredicate } from '../../kql/analysis/replace-where.ts';
import { listSelectors } from '../../kql/commands/predicate.ts';
import type { Rule } from '../../model/api/rule.ts';
import { MAX_WINDOWS_PER_REWRITE } from '../../model/api/spec.ts';
import type { Status } from '../../model/api/status.ts';
import { getOwedLiveRanges } from '../../model/ledger/ledger.ts';
import type { Predicate } from '../../model/ledger/rows.ts';
import { getReadyWindows, type Upstream } from '../../model/ledger/upstream.ts';
import {
  getRangesInState,
  listVersionedRanges,
  listWrittenGrids,
  type VersionedRange,
} from '../../model/ledger/versions.ts';
import { isSameData } from '../../model/same-data.ts';
import {
  countWindows,
  floorToGrid,
  getClosedThrough,
  getWindowAt,
  type Grid,
  widenToGrid,
} from '../../model/time/grid.ts';
import {
  formatRange,
  getRangesBefore,
  intersectRanges,
  mergeRanges,
  overlapsRange,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import { findScanBlocks } from './scan-blocks.ts';

/** The checks run the body once more for each window, and `.update` deletes at most five million rows. */
export const MAX_INSPECTED_WINDOWS = 24;

export const NO_PREDICATE =
  "The body's result has no time column, so the rows of one window cannot be told apart. Set spec.replaceWhere.";

/**
 * A user asks for `replace`, which writes every window, or `recompute`, which skips those that are certainly right.
 * Late rows cause `repair`, which writes the windows that differ, or `fill`, which writes only those that were empty.
 */
export type RewriteMode = 'replace' | 'recompute' | 'repair' | 'fill';

export interface RewriteRequest {
  mode: RewriteMode;
  replaceWhere?: string;
  acceptLoss?: boolean;
  /** An automatic rewrite leaves the time before this edge as it is. */
  limit?: { before: number; reason: string };
}

export interface RewriteScope {
  /** Adjacent ranges, each of which starts and ends at an edge of both the rule's grid and the grid that wrote it. */
  units: Range[];
  predicate: Predicate;
  /** Set for a range scan. Each of `units` is then a block of many units of this length. */
  unitMs?: number;
}

/** The whole request ends. */
export interface Refusal {
  action: 'refuse';
  reason: string;
}

/** The range keeps its rows, and the request continues after it. */
export interface KeptRange {
  action: 'keep';
  range: Range;
  reason: string;
  /** The rows equal the query in every column all the same. */
  isEqual?: boolean;
}

export function isAutomatic(mode: RewriteMode): boolean {
  return mode === 'repair' || mode === 'fill';
}

/** Widens `range` until `grid` and the grid of the version that wrote the time both have an edge at each end. */
export function widenToCommonEdges(range: Range, status: Status, grid: Grid): Range {
  const writtenGrids = listWrittenGrids(status);
  // After an edit of the interval, a version's first window is a short one. Its rows bear the whole window's start.
  const getWrittenWindow = (time: number): Range | undefined =>
    writtenGrids
      .flatMap(({ startTime, endTime, grid: writtenGrid }) => {
        if (time >= endTime || time <= floorToGrid(startTime, writtenGrid)) return [];
        return intersectRanges(
          [widenToGrid({ startTime: time, endTime: time }, writtenGrid)],
          getRangesBefore(endTime),
        );
      })
      .at(0);
  let widened = widenToGrid(range, grid);
  // Grids of different time zones may have no common edge, and then the range grows to the end of the version's time.
  for (let step = 0; step <= MAX_WINDOWS_PER_REWRITE; step += 1) {
    const [first, last] = [getWrittenWindow(widened.startTime), getWrittenWindow(widened.endTime)];
    if (!first && !last) break;
    widened = widenToGrid({ startTime: (first ?? widened).startTime, endTime: (last ?? widened).endTime }, grid);
  }
  return widened;
}

/** The whole units around `range` that have closed, have no pending write, and whose upstream time is ready. */
export function getWritableUnits(
  status: Status,
  rule: Rule,
  range: Range,
  upstreams: readonly Upstream[],
  now: number,
): Range[] {
  const widen = (part: Range): Range => widenToCommonEdges(part, status, rule.grid);
  const widened = [widen(range)];
  const closed = intersectRanges(widened, getRangesBefore(getClosedThrough(rule, now)));
  const ready = getReadyWindows(
    subtractRanges(closed, status.attempts, getOwedLiveRanges(status)),
    upstreams,
    rule.grid,
  );
  return subtractRanges(widened, subtractRanges(widened, ready).map(widen));
}

/**
 * Adds to `predicate` the selectors of the earlier versions that wrote `ranges`. The current one stays, so that a command
 * which is repeated also deletes its own first result. A user's predicate applies to every version as it is.
 */
export function addVersionSelectors(
  predicate: Predicate,
  versionedRanges: readonly VersionedRange[],
  ranges: readonly Range[],
): Predicate {
  if ('text' in predicate) return predicate;
  const overlapping = versionedRanges.filter((range) => ranges.some((other) => overlapsRange(other, range)));
  // A selector with no version id is that of the rows before a Replace which another version may have run.
  const isUncertain = overlapping.some(({ version }) => version.id === undefined && version.selector);
  const anyOf = [...listSelectors(predicate)];
  for (const { version } of isUncertain ? versionedRanges : overlapping)
    if (version.selector && !anyOf.some((selector) => isSameData(selector, version.selector)))
      anyOf.push(version.selector);
  return anyOf.length > listSelectors(predicate).length ? { anyOf } : predicate;
}

/** The scope of the next command. `range` starts at the start of a unit, and its last unit is writable too. */
export function findRewriteScope(
  status: Status,
  rule: Rule,
  projection: Projection,
  range: Range,
  { mode, replaceWhere, limit }: RewriteRequest,
): RewriteScope | Refusal | KeptRange {
  const base = selectPredicate(rule, projection, replaceWhere);
  if (!base) return { action: 'refuse', reason: NO_PREDICATE };
  const versionedRanges = listVersionedRanges(status);
  const getUnitAt = (time: number): Range => widenToCommonEdges(getWindowAt(time, rule.grid), status, rule.grid);
  const getPredicate = (unit: Range): Predicate => addVersionSelectors(base, versionedRanges, [unit]);
  const first = getUnitAt(range.startTime);

  if (limit && first.startTime < limit.before)
    return { action: 'keep', range: { startTime: first.startTime, endTime: limit.before }, reason: limit.reason };
  const widen = (part: Range): Range => widenToCommonEdges(part, status, rule.grid);
  const [foreign] = isAutomatic(mode)
    ? mergeRanges(subtractRanges([widen(range)], getRangesInState(status, 'current')).map(widen))
    : [];
  if (foreign && overlapsRange(foreign, first)) {
    const reason = 'the current version of the rule is not known to have written it, so only a recompute replaces it';
    return { action: 'keep', range: foreign, reason };
  }
  const predicate = getPredicate(first);
  const scanned = isAutomatic(mode)
    ? undefined
    : findScanBlocks(status, rule, projection, predicate, { ...range, startTime: first.startTime });
  if (scanned) return { ...scanned, predicate };

  const maxWindows = rule.reads.batchable ? MAX_WINDOWS_PER_REWRITE : 1;
  if (countWindows([first], rule.grid) > maxWindows) {
    const reason = `${formatRange(first)} was written on another grid, and can only be replaced as a whole. That takes more than the ${maxWindows} windows that one command of this body can hold. Write the history to a new table, or recompute it with the earlier interval.`;
    return { action: 'refuse', reason };
  }

  const units = [first];
  for (let { endTime } = first; endTime < Math.min(range.endTime, foreign?.startTime ?? Infinity);) {
    const unit = getUnitAt(endTime);
    const windowCount = countWindows([{ startTime: first.startTime, endTime: unit.endTime }], rule.grid);
    if (windowCount > Math.min(maxWindows, MAX_INSPECTED_WINDOWS) || !isSameData(getPredicate(unit), predicate)) break;
    units.push(unit);
    ({ endTime } = unit);
  }
  return { units, predicate };
}
