// A rewrite by range scan is checked in a few blocks, so that its evidence does not grow with its windows.
import type { Projection } from '../../kql/analysis/columns.ts';
import { listFormerSelectors } from '../../kql/analysis/replace-where.ts';
import { canCompareRanges } from '../../kql/analysis/scan/scan-rule.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import type { Predicate } from '../../model/ledger/rows.ts';
import { listVersionedRanges, listWrittenGrids } from '../../model/ledger/versions.ts';
import {
  countWindows,
  createGrid,
  floorToGrid,
  getCommonLengthMs,
  isOnGrid,
  iterateWindows,
} from '../../model/time/grid.ts';
import { intersectRanges, mergeRanges, overlapsRange, type Range, splitRanges } from '../../model/time/ranges.ts';
import { MIN_SCANNED_WINDOWS } from '../writes/scan-check.ts';

/** Each window may have its own entry in the log, and all of those are read. */
export const MAX_SCANNED_REWRITE_WINDOWS = 20_000;
const BLOCK_COUNT = 24;

/** The blocks of the next scan from the start of `range`, or undefined if each window must be checked by itself. */
export function findScanBlocks(
  status: Status,
  rule: Rule,
  projection: Projection,
  predicate: Predicate,
  range: Range,
): { units: Range[]; unitMs: number } | undefined {
  const { grid, reads } = rule;
  // The sources are checked for gaps, in bins that both grids share.
  const hasPlainSources =
    reads.sources.length > 0 &&
    reads.sources.every(({ database, beforeMs, afterMs }) => !database && beforeMs + afterMs === 0);
  if (typeof grid !== 'number' || !hasPlainSources || !canCompareRanges(rule, projection, predicate)) return undefined;

  // The ledger records the same facts for all of a scan.
  const versionedRanges = listVersionedRanges(status);
  const newInputs = rule.history?.rewrites
    ? intersectRanges(mergeRanges(status.changedInputs), [{ startTime: rule.history.from, endTime: Infinity }])
    : [];
  const [uniform = range] = splitRanges(
    [range],
    [...versionedRanges, ...status.inherited, ...(status.recreatedSource?.ranges ?? []), ...newInputs],
  );
  const version = versionedRanges.find((versioned) => overlapsRange(versioned, uniform))?.version;
  const isInherited = status.inherited.some((inherited) => overlapsRange(inherited, uniform));
  // Only a single window shows rows in a former form, or rows that were appended to inherited ones.
  const isUnknown = version ? version.id === undefined : isInherited;
  if ((isUnknown && listFormerSelectors(rule, projection).length > 0) || (version && isInherited)) return undefined;

  const writtenGrid = listWrittenGrids(status).find((written) => overlapsRange(written, uniform))?.grid ?? grid;
  if (typeof writtenGrid !== 'number') return undefined;
  const unitMs = getCommonLengthMs(grid, writtenGrid);
  const { startTime } = uniform;
  const endTime = floorToGrid(Math.min(uniform.endTime, startTime + MAX_SCANNED_REWRITE_WINDOWS * grid), unitMs);
  const scanned = [{ startTime, endTime }];
  const unitCount = (endTime - startTime) / unitMs;
  if (!isOnGrid(startTime, unitMs) || unitCount < 2 || countWindows(scanned, grid) < MIN_SCANNED_WINDOWS)
    return undefined;
  const blockGrid = createGrid(startTime, Math.ceil(unitCount / BLOCK_COUNT) * unitMs);
  return { units: [...iterateWindows(scanned, blockGrid)], unitMs };
}
