// Finds the blocks of a scan whose totals may hide a fact about one of their units.
import { type Grid, iterateWindows } from '../../model/time/grid.ts';
import { containsRange, overlapsRange, type Range } from '../../model/time/ranges.ts';
import type { RewriteEvidenceRequest } from '../lookups.ts';
import { getBalances } from './account-rows.ts';
import type { RewriteEvidence } from './evidence.ts';

/** A query for this many blocks has fewer than 100 legs. */
export const MAX_BLOCK_COUNT = 96;

/**
 * Returns the leading blocks, with those split into units whose decision depends on the row count of each unit.
 * Undefined if there is no such block.
 */
export function splitAmbiguousBlocks(
  { comparisons, sourceHasRows, emptyTables }: RewriteEvidence,
  unitMs: number,
  unknownVersion: RewriteEvidenceRequest['unknownVersion'],
): Range[] | undefined {
  const unknownRanges = unknownVersion?.selectors.length ? unknownVersion.ranges : [];
  const isAmbiguous = comparisons.map((block, index) => {
    if (block.oldRows === 0 || block.endTime - block.startTime <= unitMs) return false;
    // A unit keeps its rows if it shrinks while a table is empty.
    const hasEmptyInput = emptyTables.length > 0 || new Set(sourceHasRows.map((source) => source[index])).size > 1;
    // Only a unit in which the predicate matches nothing is searched for rows in a former form.
    return hasEmptyInput || unknownRanges.some((range) => overlapsRange(range, block));
  });
  if (!isAmbiguous.includes(true)) return undefined;
  return comparisons
    .values()
    .flatMap(({ startTime, endTime }, index) =>
      isAmbiguous[index] ? iterateWindows([{ startTime, endTime }], unitMs) : [{ startTime, endTime }],
    )
    .take(MAX_BLOCK_COUNT)
    .toArray();
}

/**
 * The number of leading blocks whose summed counts can be trusted. In a sum, excess rows cannot be told from uncounted
 * ones, and deleted rows offset both.
 */
export function countBalancedBlocks({ comparisons, counts, matches }: RewriteEvidence, grid: Grid): number {
  // A count that crosses the edge of a block is not a sum.
  const mayHideExcess = (balance: Range, matchedRows: number): boolean =>
    matchedRows > 0 && containsRange(comparisons, balance);
  const unbalanced = getBalances(counts, matches, grid).find(
    ({ matchedRows, rows, ...range }) =>
      matchedRows > rows || (matchedRows < rows && mayHideExcess(range, matchedRows)),
  );
  return comparisons.filter(({ endTime }) => endTime <= (unbalanced?.startTime ?? Infinity)).length;
}

/** The blocks whose commands can be counted separately in one check: the first, or those of the first few units. */
export function takeLeadingBlocks(blocks: readonly Range[], unitMs: number): Range[] {
  const limit = (blocks[0]?.startTime ?? 0) + MAX_BLOCK_COUNT * unitMs;
  return blocks.filter(({ endTime }, index) => index === 0 || endTime <= limit);
}
