import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { DAY, HOUR, MINUTE, SECOND } from '../../src/model/time/duration.ts';
import { EARLIEST_TIME, LATEST_TIME } from '../../src/model/time/time.ts';
import {
  ceilToGrid,
  getClosedThrough,
  getCloseTime,
  countWindows,
  floorToGrid,
  isOnGrid,
  iterateWindows,
} from '../../src/model/time/grid.ts';
import { mergeRanges } from '../../src/model/time/ranges.ts';
import { getHourTime, createHourRange } from './fixtures.ts';
import { seeded } from './property.ts';

const interval = fc.oneof(
  fc.constantFrom(SECOND, MINUTE, HOUR, DAY, 7 * DAY),
  fc.integer({ min: 1, max: 10_000_000 }).map((seconds) => seconds * SECOND),
);
const time = fc.integer({ min: EARLIEST_TIME, max: LATEST_TIME });

test('the grid line before a time is the one that exact arithmetic from year 1 gives', async () => {
  await fc.assert(
    fc.property(time, interval, (ms, intervalMs) => {
      const past = Number((BigInt(ms) + 62_135_596_800_000n) % BigInt(intervalMs));
      expect(floorToGrid(ms, intervalMs)).toBe(ms - past);
      expect(ceilToGrid(ms, intervalMs)).toBe(past === 0 ? ms : ms - past + intervalMs);
    }),
    seeded,
  );
});

test('a grid line is its own floor and ceiling, and the millisecond before it is not on the grid', async () => {
  await fc.assert(
    fc.property(time, interval, (ms, intervalMs) => {
      const line = floorToGrid(ms, intervalMs);
      expect([floorToGrid(line, intervalMs), ceilToGrid(line, intervalMs), floorToGrid(line - 1, intervalMs)]).toEqual([
        line,
        line,
        line - intervalMs,
      ]);
      expect([isOnGrid(line, intervalMs), isOnGrid(line - 1, intervalMs)]).toEqual([true, false]);
    }),
    seeded,
  );
});

test('weekly windows start on Monday at midnight', async () => {
  await fc.assert(
    fc.property(time, (ms) => {
      expect(new Date(floorToGrid(ms, 7 * DAY)).toUTCString()).toMatch(/^Mon, .* 00:00:00 GMT$/);
    }),
    seeded,
  );
});

test('a window closes at its end plus the delay, and not a millisecond sooner', async () => {
  await fc.assert(
    fc.property(time, interval, fc.nat(DAY), (ms, intervalMs, delayMs) => {
      const schedule = { grid: intervalMs, delayMs };
      const startTime = floorToGrid(ms, intervalMs);
      const endTime = startTime + intervalMs;
      expect(getCloseTime(schedule, { startTime, endTime })).toBe(endTime + delayMs);
      expect([
        getClosedThrough(schedule, endTime + delayMs - 1),
        getClosedThrough(schedule, endTime + delayMs),
      ]).toEqual([startTime, endTime]);
    }),
    seeded,
  );
});

test('windows tile their ranges, cross no grid line, and are counted without being listed', async () => {
  const ranges = fc.array(fc.tuple(fc.nat(400), fc.nat(60)), { maxLength: 5 }).map((pairs) =>
    mergeRanges(
      pairs.map(([start, length]) => ({
        startTime: getHourTime(0) + start * MINUTE,
        endTime: getHourTime(0) + (start + length) * MINUTE,
      })),
    ),
  );
  await fc.assert(
    fc.property(ranges, fc.integer({ min: 1, max: 45 }), (list, minutes) => {
      const intervalMs = minutes * MINUTE;
      const windows = [...iterateWindows(list, intervalMs)];
      expect(mergeRanges(windows)).toEqual(list);
      expect(windows.filter(({ startTime }, i) => i > 0 && startTime < windows[i - 1].endTime)).toEqual([]);
      expect(windows.filter(({ startTime, endTime }) => floorToGrid(endTime - 1, intervalMs) > startTime)).toEqual([]);
      expect(countWindows(list, intervalMs)).toBe(windows.length);
    }),
    seeded,
  );
});

test('an endless range that starts off the grid gives one short window, then whole ones', () => {
  expect(
    iterateWindows([{ startTime: getHourTime(5), endTime: Infinity }], DAY)
      .take(2)
      .toArray(),
  ).toEqual([createHourRange(5, 24), createHourRange(24, 48)]);
});
