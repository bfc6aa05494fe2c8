import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  compactRanges,
  containsRange,
  intersectRanges,
  overlapsRange,
  type Range,
  getBoundingRange,
  subtractRanges,
  touchesRange,
  mergeRanges,
} from '../../src/model/time/ranges.ts';
import { generateItems } from './fixtures.ts';
import { seeded } from './property.ts';

// The model is the set of whole instants in a range, over a line short enough to list.
const INSTANTS = generateItems(60, (index) => index - 20);
const holds = (ranges: Range[], time: number) =>
  ranges.some(({ startTime, endTime }) => startTime <= time && time < endTime);
const listInstants = (ranges: Range[]) => INSTANTS.filter((time) => holds(ranges, time));
const isMerged = (ranges: Range[]) =>
  ranges.every(({ startTime, endTime }, i) => startTime < endTime && (i === 0 || ranges[i - 1].endTime < startTime));

const rangeOf = (leastLength: number) =>
  fc
    .tuple(fc.integer({ min: -20, max: 25 }), fc.integer({ min: leastLength, max: 12 }))
    .map(([startTime, length]) => ({ startTime, endTime: startTime + length }));
const range = rangeOf(1);
const jumble = fc.array(rangeOf(-1), { maxLength: 6 });
const merged = jumble.map((ranges) => mergeRanges(ranges));

test('a union holds the instants of either list, merged and in order', async () => {
  await fc.assert(
    fc.property(jumble, jumble, (a, b) => {
      expect(listInstants(mergeRanges(a, b))).toEqual(listInstants([...a, ...b]));
      expect(mergeRanges(a, b)).toSatisfy(isMerged);
    }),
    seeded,
  );
});

test('subtracting leaves the instants that no other list holds', async () => {
  await fc.assert(
    fc.property(merged, jumble, jumble, (a, b, c) => {
      expect(listInstants(subtractRanges(a, b, c))).toEqual(
        listInstants(a).filter((time) => !holds([...b, ...c], time)),
      );
      expect(subtractRanges(a, b, c)).toSatisfy(isMerged);
    }),
    seeded,
  );
});

test('an intersection holds the instants of both lists', async () => {
  await fc.assert(
    fc.property(merged, merged, (a, b) => {
      expect(listInstants(intersectRanges(a, b))).toEqual(listInstants(a).filter((time) => holds(b, time)));
      expect(intersectRanges(a, b)).toEqual(intersectRanges(b, a));
    }),
    seeded,
  );
});

test('a list contains a range when it holds each of its instants', async () => {
  await fc.assert(
    fc.property(merged, range, (list, inner) => {
      expect(containsRange(list, inner)).toBe(listInstants([inner]).every((time) => holds(list, time)));
    }),
    seeded,
  );
});

test('ranges overlap when they share an instant, and touch when they merge', async () => {
  await fc.assert(
    fc.property(range, range, (a, b) => {
      expect(overlapsRange(a, b)).toBe(listInstants([a]).some((time) => holds([b], time)));
      expect(touchesRange(a, b)).toBe(mergeRanges([a, b]).length === 1);
    }),
    seeded,
  );
});

test('coarsening keeps every instant, and adds the fewest that bring the list down to the count', async () => {
  const scattered = fc
    .subarray(INSTANTS)
    .map((instants) => mergeRanges(instants.map((t) => ({ startTime: t, endTime: t + 1 }))));
  await fc.assert(
    fc.property(scattered, fc.integer({ min: 1, max: 12 }), (ranges, count) => {
      const coarse = compactRanges(ranges, count);
      expect(coarse).toSatisfy(isMerged);
      expect(coarse).toHaveLength(Math.min(count, ranges.length));
      expect([subtractRanges(ranges, coarse), getBoundingRange(coarse)]).toEqual([[], getBoundingRange(ranges)]);
      const gaps = ranges.slice(1).map(({ startTime }, i) => startTime - ranges[i].endTime);
      const closed = gaps.sort((a, b) => a - b).slice(0, Math.max(0, ranges.length - count));
      expect(listInstants(coarse).length - listInstants(ranges).length).toBe(closed.reduce((sum, gap) => sum + gap, 0));
    }),
    seeded,
  );
});

test('no operation changes its arguments', async () => {
  await fc.assert(
    fc.property(merged, jumble, (a, b) => {
      const before = structuredClone([a, b]);
      for (const operation of [mergeRanges, subtractRanges, intersectRanges]) operation(a, b);
      expect([a, b]).toEqual(before);
    }),
    seeded,
  );
});

test('a range may have no end', () => {
  expect(subtractRanges([{ startTime: 0, endTime: Infinity }], [{ startTime: 2, endTime: 5 }])).toEqual([
    { startTime: 0, endTime: 2 },
    { startTime: 5, endTime: Infinity },
  ]);
});
