// Counts a predicate's matches in ranges that a scan may have written, without a query leg for each of their windows.
import { listRangeColumns } from '../kql/analysis/scan/window-filter.ts';
import type { Kusto } from '../kusto/port.ts';
import type { Rule } from '../model/api/rule.ts';
import { MAX_WINDOWS_PER_COMMAND } from '../model/api/spec.ts';
import type { Predicate, PredicateCount } from '../model/ledger/rows.ts';
import { addWindows, type Grid, iterateWindows, widenToGrid } from '../model/time/grid.ts';
import { intersectRanges, mergeRanges, type Range, splitRanges, subtractRanges } from '../model/time/ranges.ts';

export interface Pieces {
  near: Range[];
  /** Far from the tested time. A predicate that only fits single windows is not used here, since it deletes nothing. */
  distant: Range[];
}

/** Each piece lies wholly inside or wholly outside each of `counts` and `others`. */
export function splitForCounting(
  grid: Grid,
  predicate: Predicate,
  hasSelector: boolean,
  { counts, others, tested }: Record<'counts' | 'others' | 'tested', readonly Range[]>,
): Pieces {
  const ownRanges = mergeRanges(counts);
  const ranges = [...ownRanges, ...subtractRanges(mergeRanges(others), ownRanges)];
  // Counts are compared by whole windows, even those of another grid.
  const edges = [...counts, ...others].flatMap((range) => {
    const [first, last] = [range.startTime, range.endTime].map((time) =>
      widenToGrid({ startTime: time, endTime: time }, grid),
    );
    return [first ?? range, last ?? range];
  });
  if (listRangeColumns(predicate)) return { near: splitRanges(ranges, edges), distant: [] };
  const margins = tested.map(({ startTime, endTime }) => ({
    startTime: addWindows(startTime, grid, -MAX_WINDOWS_PER_COMMAND),
    endTime: addWindows(endTime, grid, MAX_WINDOWS_PER_COMMAND),
  }));
  const near = hasSelector ? intersectRanges(ranges, margins) : ranges;
  return { near: [...iterateWindows(near, grid)], distant: splitRanges(subtractRanges(ranges, near), edges) };
}

export async function countPieces(
  kusto: Kusto,
  rule: Rule,
  { near, distant }: Pieces,
  predicate: Predicate,
  distantPredicate: Predicate,
): Promise<PredicateCount[]> {
  const matches = await kusto.countMatches(rule, predicate, near);
  return distant.length === 0 ? matches : [...matches, ...(await kusto.countMatches(rule, distantPredicate, distant))];
}
