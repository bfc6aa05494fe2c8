import { formatTime } from './time.ts';

/** Half-open, in milliseconds since 1970. A list of ranges is sorted and disjoint unless said otherwise. */
export interface Range {
  startTime: number;
  endTime: number;
}

export function overlapsRange(a: Range, b: Range): boolean {
  return a.startTime < b.endTime && b.startTime < a.endTime;
}

/** Whether the ranges overlap or are adjacent. */
export function touchesRange(a: Range, b: Range): boolean {
  return a.startTime <= b.endTime && b.startTime <= a.endTime;
}

/** Merges lists in any order, and drops empty ranges. */
export function mergeRanges(...lists: (readonly Range[])[]): Range[] {
  const merged: Range[] = [];
  for (const { startTime, endTime } of lists.flat().sort((a, b) => a.startTime - b.startTime)) {
    if (startTime >= endTime) continue;
    const last = merged.at(-1);
    if (last && startTime <= last.endTime) last.endTime = Math.max(last.endTime, endTime);
    else merged.push({ startTime, endTime });
  }
  return merged;
}

/** The index of the first range that ends after `time`, or the list's length. */
export function findFirstEndingAfter(ranges: readonly Range[], time: number): number {
  let [low, high] = [0, ranges.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if ((ranges[middle]?.endTime ?? Infinity) > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** `ranges` minus the `removed` lists, which may be in any order. */
export function subtractRanges(ranges: readonly Range[], ...removed: (readonly Range[])[]): Range[] {
  const cuts = mergeRanges(...removed);
  const left: Range[] = [];
  for (const range of ranges) {
    let { startTime } = range;
    for (let index = findFirstEndingAfter(cuts, startTime); index < cuts.length; index += 1) {
      const cut = cuts[index];
      if (!cut || cut.startTime >= range.endTime) break;
      if (cut.startTime > startTime) left.push({ startTime, endTime: cut.startTime });
      startTime = cut.endTime;
    }
    if (startTime < range.endTime) left.push({ startTime, endTime: range.endTime });
  }
  return left;
}

export function intersectRanges(a: readonly Range[], b: readonly Range[]): Range[] {
  return subtractRanges(a, subtractRanges(a, b));
}

/** Splits `ranges` at both ends of each of `others`, which may be in any order. */
export function splitRanges(ranges: readonly Range[], others: readonly Range[]): Range[] {
  const edges = [...new Set(others.flatMap(({ startTime, endTime }) => [startTime, endTime]))].sort((a, b) => a - b);
  return ranges.flatMap(({ startTime, endTime }) =>
    [startTime, ...edges.filter((edge) => edge > startTime && edge < endTime)].map((time, index, times) => ({
      startTime: time,
      endTime: times[index + 1] ?? endTime,
    })),
  );
}

/** `ranges` must be merged. */
export function containsRange(ranges: readonly Range[], inner: Range): boolean {
  return ranges.some(({ startTime, endTime }) => startTime <= inner.startTime && inner.endTime <= endTime);
}

export function formatRange({ startTime, endTime }: Range): string {
  return `${formatTime(startTime)} to ${formatTime(endTime)}`;
}

/** Names the first three. */
export function formatRanges(ranges: readonly Range[]): string {
  return `${ranges.slice(0, 3).map(formatRange).join(', ')}${ranges.length > 3 ? ' and more' : ''}`;
}

/** The one range from the first start to the last end, or none. */
export function getBoundingRange(ranges: readonly Range[]): Range[] {
  const [first, last] = [ranges[0], ranges.at(-1)];
  return first && last ? [{ startTime: first.startTime, endTime: last.endTime }] : [];
}

export function getRangesBefore(time: number): Range[] {
  return [{ startTime: -Infinity, endTime: time }];
}

/** Closes the smallest gaps until at most `count` ranges are left. */
export function compactRanges(ranges: readonly Range[], count: number): Range[] {
  if (ranges.length <= count) return [...ranges];
  const gaps = subtractRanges(getBoundingRange(ranges), ranges).sort(
    (a, b) => b.endTime - b.startTime - (a.endTime - a.startTime),
  );
  return subtractRanges(getBoundingRange(ranges), gaps.slice(0, count - 1));
}
