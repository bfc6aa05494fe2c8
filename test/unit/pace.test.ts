import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../src/model/time/duration.ts';
import type { Lane } from '../../src/model/api/status.ts';
import { getPollDelayMs, getSearchDelayMs } from '../../src/executor/attempt/observation.ts';
import { computeBackoffMs } from '../../src/model/ledger/backoff.ts';
import { seeded } from './property.ts';

function follow(lane: Lane, runMs: number, expectedMs?: number) {
  let [ageMs, polls] = [0, 0];
  for (; ageMs < runMs; polls += 1) ageMs += getPollDelayMs(lane, ageMs, expectedMs);
  return { polls, overshoot: ageMs / runMs - 1 };
}

test.each<[Lane, number]>([
  ['live', 0.1],
  ['catch-up', 0.05],
  ['backfill', 0.05],
])("a %s slot idles for at most %d of its operation's length", async (lane, share) => {
  await fc.assert(
    fc.property(fc.integer({ min: SECOND, max: HOUR }), fc.boolean(), (runMs, known) => {
      expect(follow(lane, runMs, known ? runMs : undefined).overshoot).toBeLessThanOrEqual(share);
    }),
    seeded,
  );
});

test.each([SECOND, 8 * SECOND, 10 * MINUTE])('an operation known to take %d ms costs few polls', (runMs) => {
  expect(follow('backfill', runMs, runMs).polls).toBeLessThanOrEqual(35);
});

test('an operation that is far quicker than expected is noticed within a minute', () => {
  expect(getPollDelayMs('live', 0, HOUR)).toBe(MINUTE);
});

test.each(
  Object.entries({
    'at most twice a second at first': [0, MINUTE, 500],
    'as soon as the settle time is up': [MINUTE, 100, 100],
    'twice a minute in the long run': [HOUR, -HOUR, 30 * SECOND],
  }),
)('the logs are searched %s', (_, [ageMs, untilSettledMs, expected]) => {
  expect(getSearchDelayMs(ageMs, untilSettledMs)).toBe(expected);
});

test('a retry waits longer each time, up to a cap, and rules do not retry in step', async () => {
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 13 }), fc.string(), (tries, seed) => {
      expect(computeBackoffMs(tries + 1, seed)).toBeGreaterThan(computeBackoffMs(tries, seed));
      expect(computeBackoffMs(tries * 1000, seed)).toSatisfy((ms: number) => ms >= 3.75 * MINUTE && ms <= 5 * MINUTE);
    }),
    seeded,
  );
  expect(new Set(['a', 'b', 'c'].map((seed) => computeBackoffMs(20, seed))).size).toBe(3);
});
