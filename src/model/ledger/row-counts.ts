// How many rows a ledger's commands have left in the table.
import { type Grid, widenToGrid } from '../time/grid.ts';
import {
  containsRange,
  findFirstEndingAfter,
  getBoundingRange,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../time/ranges.ts';

/** Rows that a ledger wrote to a range, or by one command. */
export interface Count extends Range {
  rows: number;
}
export interface CountedCommand extends Count {
  time: number;
  replaces: boolean;
  rowsRemoved?: number;
  /** Absent if only Kusto's record has the command. */
  windows?: number;
}

/** The row counts that `commands` leave in the table. Overlapping ones are merged, because a count cannot be split. */
export function computeRowCounts(commands: readonly CountedCommand[]): Count[] {
  const counts: Count[] = [];
  for (const command of commands.toSorted((a, b) => a.time - b.time)) {
    const firstIndex = findFirstEndingAfter(counts, command.startTime);
    let endIndex = firstIndex;
    while ((counts[endIndex]?.startTime ?? Infinity) < command.endTime) endIndex += 1;
    const hit = counts.slice(firstIndex, endIndex);
    const outlasting = command.replaces ? hit.filter((count) => subtractRanges([count], [command]).length > 0) : hit;
    // Rows from uncounted time were never added, so they must not be subtracted.
    const knowsRemoved =
      command.rowsRemoved !== undefined && outlasting.length > 0 && subtractRanges([command], hit).length === 0;
    const earlier = knowsRemoved ? sumRows(hit) - (command.rowsRemoved ?? 0) : sumRows(outlasting);
    const [range = command] = getBoundingRange(mergeRanges(hit, [command]));
    const rows = Math.max(0, earlier) + command.rows;
    counts.splice(firstIndex, hit.length, { startTime: range.startTime, endTime: range.endTime, rows });
  }
  return counts;
}

/** Commands of another interval may share a window. */
export function groupCountsByWindow(counts: readonly Count[], grid: Grid): Count[] {
  return computeRowCounts(counts.map((count) => ({ ...count, ...widenToGrid(count, grid), time: 0, replaces: false })));
}

/** Adds up the counts that lie wholly inside the same block. `counts` may be of several ledgers, in any order. */
export function sumCountsByBlock(counts: readonly Count[], blocks: readonly Range[]): Count[] {
  const groups = Map.groupBy(counts, (count) => {
    const block = blocks[findFirstEndingAfter(blocks, count.startTime)];
    return block && containsRange([block], count) ? block : count;
  });
  return [...groups].map(([range, group]) => ({
    ...(getBoundingRange(mergeRanges(group))[0] ?? range),
    rows: sumRows(group),
  }));
}

export function sumRows(counts: readonly { rows: number }[]): number {
  return counts.reduce((total, { rows }) => total + rows, 0);
}
