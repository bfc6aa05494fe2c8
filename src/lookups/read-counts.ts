import { MAX_WINDOWS_PER_COMMAND } from '../model/api/spec.ts';
import { computeRowCounts, type Count, type CountedCommand } from '../model/ledger/row-counts.ts';
import { addWindows, type Grid } from '../model/time/grid.ts';
import { containsRange, getBoundingRange, mergeRanges, overlapsRange, type Range } from '../model/time/ranges.ts';

/**
 * The counts that overlap `requestedRanges`, with the last result of `readCommands`. A count depends on every command
 * that overlaps it, so the search widens until it holds each count whole.
 */
export async function readCounts<Reading extends { commands: CountedCommand[] }>(
  requestedRanges: readonly Range[],
  grid: Grid,
  readCommands: (around: Range) => Promise<Reading>,
): Promise<Reading & { counts: Count[] }> {
  for (let ranges = requestedRanges; ;) {
    const { startTime = 0, endTime = 0 } = getBoundingRange(ranges)[0] ?? {};
    // With this margin, one read is enough unless a range scan wrote the time.
    const around = {
      startTime: addWindows(startTime, grid, -MAX_WINDOWS_PER_COMMAND),
      endTime: addWindows(endTime, grid, MAX_WINDOWS_PER_COMMAND),
    };
    const reading = await readCommands(around);
    const counts = computeRowCounts(reading.commands).filter((count) =>
      requestedRanges.some((range) => overlapsRange(range, count)),
    );
    if (counts.every((count) => containsRange([around], count))) return { ...reading, counts };
    ranges = mergeRanges(counts, [around]);
  }
}
