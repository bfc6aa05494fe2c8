// Splits a request that exceeds one of Kusto's limits. Both functions fail at the first part that cannot be split.
import type { Range } from '../../model/time/ranges.ts';
import { getFailureKind } from '../port.ts';

/** Runs `query` on consecutive batches of `items`, in order. A limit failure halves the size of the remaining batches. */
export async function queryInBatches<Item, Result>(
  items: readonly Item[],
  maxBatchSize: number,
  query: (batch: Item[]) => Promise<Result[]>,
): Promise<Result[]> {
  const results: Result[][] = [];
  for (let [index, batchSize] = [0, maxBatchSize]; index < items.length;) {
    const batch = items.slice(index, index + batchSize);
    try {
      results.push(await query(batch));
      index += batch.length;
    } catch (error) {
      if (getFailureKind(error) !== 'limit' || batch.length === 1) throw error;
      batchSize = Math.ceil(batch.length / 2);
    }
  }
  return results.flat();
}

/** Runs `query` on `range`, oldest part first. `findSplitTime` returns undefined if a range is too short to split. */
export async function queryInRanges<Result>(
  range: Range,
  findSplitTime: (range: Range) => number | undefined,
  query: (range: Range) => Promise<Result[]>,
): Promise<Result[]> {
  try {
    return await query(range);
  } catch (error) {
    const time = getFailureKind(error) === 'limit' ? findSplitTime(range) : undefined;
    if (time === undefined || time <= range.startTime || time >= range.endTime) throw error;
    return [
      ...(await queryInRanges({ ...range, endTime: time }, findSplitTime, query)),
      ...(await queryInRanges({ ...range, startTime: time }, findSplitTime, query)),
    ];
  }
}
