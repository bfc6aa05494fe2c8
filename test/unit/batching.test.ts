import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  advance,
  claim,
  isActive,
  nextBackfillWindows,
  settle,
  startRunning,
  syncRequest,
} from '../../src/backfill.ts';
import { enableScan } from '../../src/kql/analysis/scan/scan-rule.ts';
import {
  adjustSizeAfterCheck,
  adjustSizeAfterCount,
  adjustSizeAfterFailure,
  adjustSizeAfterSuccess,
  type BatchSize,
  FIRST_BATCH_SIZE,
  getFirstCommandRange,
} from '../../src/model/ledger/batching.ts';
import { MINUTE, SECOND } from '../../src/model/time/duration.ts';
import { addWindows, countWindows, isOnGrid } from '../../src/model/time/grid.ts';
import { overlapsRange, type Range, subtractRanges, mergeRanges } from '../../src/model/time/ranges.ts';
import { getHourTime, createHourRange, formatHour, buildRule, SETTLE_MS, buildStatus } from './fixtures.ts';
import { seeded } from './property.ts';

const hourly = buildRule();
const createBatchSize = (windows: number) => ({ ...FIRST_BATCH_SIZE, windows });
const countFirstCommandWindows = (size: BatchSize, share = Infinity, rule = hourly) =>
  countWindows([getFirstCommandRange(createHourRange(0, 5000), rule, size, share)], rule.grid);

test.each(
  Object.entries<[BatchSize, number]>({
    'starts at one window': [FIRST_BATCH_SIZE, 1],
    'grows while commands are quick': [adjustSizeAfterSuccess(createBatchSize(4), 4, SECOND), 16],
    'grows no further than half a minute allows': [adjustSizeAfterSuccess(createBatchSize(10), 10, 20 * SECOND), 15],
    'shrinks when they are slow': [adjustSizeAfterSuccess(createBatchSize(40), 40, 2 * MINUTE), 10],
    'shrinks when they are large': [adjustSizeAfterCount(createBatchSize(40), 40, 8_000_000), 10],
    'does not shrink for a short one at the end of a range': [
      adjustSizeAfterSuccess(createBatchSize(40), 1, SECOND),
      40,
    ],
    'is halved where one has failed': [adjustSizeAfterFailure(createBatchSize(40), createHourRange(0, 40), 40), 20],
    'returns once a single window explains the failure': [
      adjustSizeAfterFailure(
        adjustSizeAfterFailure(createBatchSize(40), createHourRange(-40, 0), 40),
        createHourRange(-9),
        1,
      ),
      40,
    ],
    'grows while a rewrite needs no command': [adjustSizeAfterCheck(createBatchSize(4), 4), 16],
  }),
)("a command's size %s", (_, [size, windows]) => {
  expect(countFirstCommandWindows(size)).toBe(windows);
});

test('near the end of a range, each slot gets its share', () => {
  expect(countFirstCommandWindows(createBatchSize(40), 6.5)).toBe(7);
});

test('commands tile a range in whole windows and within the cap, whatever has failed before', async () => {
  const rules = [{}, { interval: '1d', timeZone: 'Europe/Berlin' }, { interval: '1mo' }].map((spec) => buildRule(spec));
  const count = fc.integer({ min: 1, max: 40 });
  const failures = fc.array(fc.tuple(fc.integer({ min: -20, max: 40 }), count), { maxLength: 8 });
  await fc.assert(
    fc.property(
      fc.constantFrom(...rules),
      fc.record({ length: count, cap: count, windows: count, share: fc.nat(50) }),
      failures,
      ({ grid }, { length, cap, windows, share }, failed) => {
        const between = (from: number, to: number) => ({
          startTime: addWindows(getHourTime(0), grid, from),
          endTime: addWindows(getHourTime(0), grid, to),
        });
        const size = failed.reduce(
          (last, [from, n]) => adjustSizeAfterFailure(last, between(from, from + n), n),
          createBatchSize(windows),
        );
        const whole = between(0, length);
        let { startTime } = whole;
        while (startTime < whole.endTime) {
          const command = getFirstCommandRange(
            { ...whole, startTime },
            { grid, maxWindowsPerCommand: cap },
            size,
            share,
          );
          expect([command.startTime, isOnGrid(command.endTime, grid)]).toEqual([startTime, true]);
          expect(countWindows([command], grid)).toSatisfy((n: number) => n >= 1 && n <= Math.min(cap, windows));
          startTime = command.endTime;
        }
        expect(startTime).toBe(whole.endTime);
      },
    ),
    seeded,
  );
});

test('a request names its bad windows and writes each of the others once, in whatever order commands end', async () => {
  const WINDOWS = 300;
  const hourSet = (maxLength: number) =>
    fc.uniqueArray(fc.nat(WINDOWS - 1), { maxLength }).map((picked) => picked.map((hour) => createHourRange(hour)));
  const script = fc.array(fc.record({ pick: fc.nat(), luck: fc.nat(19) }), { maxLength: 100, size: 'max' });
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 8 }), hourSet(4), hourSet(6), script, (maxInFlight, bad, covered, turns) => {
      const rule = buildRule({
        backfill: { requestId: 'all', startTime: formatHour(0), endTime: formatHour(WINDOWS), maxInFlight },
      });
      const [request, now, written] = [rule.backfill!, getHourTime(1000), [] as Range[]];
      let status = startRunning(syncRequest(buildStatus({ coverage: mergeRanges(covered) }, 1000), rule, now));
      let batchSize = FIRST_BATCH_SIZE;
      for (let turn = 0; turn < WINDOWS; turn += 1) {
        const { pick, luck } = turns[turn] ?? { pick: 0, luck: 1 };
        status = advance(status, request, rule.grid);
        if (!isActive(status.backfill)) break;
        for (const range of nextBackfillWindows({ status, rule, request, upstreams: [], now, batchSize }).windows) {
          const terms = { id: `${turn} ${range.startTime}`, now, settleMs: SETTLE_MS };
          ({ status } = claim(status, rule, { ...range, lane: 'backfill' }, terms));
        }
        expect(status.attempts.length).toBeLessThanOrEqual(maxInFlight);
        const ended = status.attempts[pick % status.attempts.length];
        const { windows = 1 } = ended;
        const state = luck === 0 ? 'released' : bad.some((hour) => overlapsRange(hour, ended)) ? 'failed' : 'written';
        if (state === 'written') written.push(ended);
        if (state === 'written') batchSize = adjustSizeAfterSuccess(batchSize, windows, SECOND);
        if (state === 'failed') batchSize = adjustSizeAfterFailure(batchSize, ended, windows);
        const outcome = { state, reason: 'Bad row.', permanent: true } as const;
        ({ status } = settle(status, (attempt) => (attempt === ended ? outcome : undefined), now));
      }
      const [good, blamed] = [subtractRanges([request], bad, covered), subtractRanges(mergeRanges(bad), covered)];
      expect(mergeRanges(written)).toEqual(good);
      expect(countWindows(written, rule.grid)).toBe(countWindows(good, rule.grid));
      expect(written.length).toBeLessThan(WINDOWS / 2);
      expect(status.backfill?.failedRanges ?? []).toEqual(blamed);
      expect(status.backfill).toMatchObject({
        phase: blamed.length > 0 ? 'Failed' : 'Completed',
        completedWindows: countWindows(good, rule.grid),
        skippedWindows: covered.length,
      });
    }),
    { ...seeded, numRuns: 60 },
  );
});

/** Runs commands in order until `windowCount` windows are written. Returns their sizes. */
function listCommandSizes(windowCount, succeeds, rule = hourly) {
  const sizes = [];
  for (let [hour, size] = [0, FIRST_BATCH_SIZE]; hour < windowCount;) {
    const range = getFirstCommandRange(createHourRange(hour, windowCount), rule, size, Infinity);
    const windows = countWindows([range], rule.grid);
    const isWritten = succeeds(windows, sizes.push(windows));
    size = isWritten ? adjustSizeAfterSuccess(size, windows, SECOND) : adjustSizeAfterFailure(size, range, windows);
    if (isWritten) hour += windows;
  }
  return sizes;
}

test.each([2, 7, 50])('the size learns that Kusto fails more than %i windows', (limit) => {
  const fewestCommands = Math.ceil(507 / limit);
  expect(listCommandSizes(507, (windows) => windows <= limit).length).toBeLessThan(1.15 * fewestCommands + 14);
});

test('one passing failure costs a few commands', () => {
  expect(listCommandSizes(507, (_, serial) => serial !== 2).length).toBeLessThan(20);
});

test('a scan writes a year of minutes in a few commands, within its caps', () => {
  const getSizes = (rule, rowsPerWindow?) => listCommandSizes(525_600, () => true, enableScan(rule, rowsPerWindow));
  expect(getSizes(hourly)).toEqual([1, 30, 900, 27_000, 497_669]);
  expect(Math.max(...getSizes(hourly, 100))).toBe(20_000);
  expect(Math.max(...getSizes(buildRule({ maxWindowsPerCommand: 5000 })))).toBe(5000);
});
