import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { type Queue, selectNextQueue, countSpareSlots, getThrottledLimit } from '../../src/executor/slots/budget.ts';
import { seeded } from './property.ts';

const NOBODY = Infinity;
const createQueues = ([live, catchUp, backfill, overflow, slow]: number[], absent: number) => ({
  live,
  'catch-up': catchUp,
  backfill,
  overflow: overflow ?? absent,
  slow: slow ?? absent,
});
const selectQueue = (budget: number, inUse: Record<Queue, number>, lowestRank: Record<Queue, number>) =>
  selectNextQueue({ budget, inUse, lowestRank, fastSlotCount: inUse.live, mayUseLastSlot: false });

// Each case gives the budget, the slots in use, and the fewest that a waiting rule holds.
// The lists go live, catch-up, backfill, overflow, slow.
test.each(
  Object.entries<[number, number[], number[], string | undefined]>({
    'nobody gets a slot that nobody wants': [20, [0, 0, 0], [NOBODY, NOBODY, NOBODY], undefined],
    'nobody gets a slot beyond the budget': [20, [10, 5, 5], [0, 0, 0], undefined],
    'nobody gets a slot from an empty budget': [0, [0, 0, 0], [0, 0, 0], undefined],
    'live goes before bulk work': [20, [5, 2, 2], [9, 0, 0], 'live'],
    'bulk work may not take the live reserve': [20, [0, 8, 9], [NOBODY, 0, 0], undefined],
    'live may take its reserve': [20, [0, 8, 9], [0, 0, 0], 'live'],
    'backfill keeps a small share against live': [20, [13, 2, 1], [0, 0, 1], 'backfill'],
    'so does catch-up': [20, [15, 1, 2], [0, 1, 0], 'catch-up'],
    'the bulk lane with the neediest rule goes first': [20, [0, 6, 6], [NOBODY, 3, 2], 'backfill'],
    'catch-up wins a tie with backfill': [20, [0, 6, 6], [NOBODY, 2, 2], 'catch-up'],
    'a single slot goes to live first': [1, [0, 0, 0], [0, 0, 0], 'live'],
    'a single slot is not reserved': [1, [0, 0, 0], [NOBODY, NOBODY, 0], 'backfill'],
    'a slow rule gets more slots while many are free': [20, [1, 0, 0, 3], [NOBODY, NOBODY, NOBODY, 3], 'overflow'],
    'slow rules get no more than a fifth': [20, [1, 0, 0, 4], [NOBODY, NOBODY, NOBODY, 4], undefined],
    'slow rules leave the last slots to live windows': [20, [17, 0, 0, 0], [NOBODY, NOBODY, NOBODY, 1], undefined],
    'live goes before a slow rule': [20, [1, 0, 0, 0], [5, NOBODY, NOBODY, 0], 'live'],
    'a slow rule may use the live reserve': [10, [0, 0, 8], [NOBODY, NOBODY, 8, NOBODY, 0], 'slow'],
    'a slow rule may not take the last slot': [10, [0, 0, 8, 0, 1], [NOBODY, NOBODY, 8, NOBODY, 0], undefined],
    'a slow rule may take a single slot': [1, [0, 0, 0], [NOBODY, NOBODY, NOBODY, NOBODY, 0], 'slow'],
    'bulk work leaves the reserve beside slow rules': [10, [0, 0, 5, 0, 3], [NOBODY, NOBODY, 5], undefined],
    'backfill keeps its share against slow rules': [10, [0, 0, 0, 0, 8], [NOBODY, NOBODY, 0, NOBODY, 0], 'backfill'],
  }),
)('%s', (_, [budget, inUse, lowestRank, lane]) => {
  expect(selectQueue(budget, createQueues(inUse, 0), createQueues(lowestRank, NOBODY))).toBe(lane);
});

test('greedy bulk work takes most of any budget, and leaves a slot for live', async () => {
  await fc.assert(
    fc.property(fc.integer({ min: 3, max: 512 }), (budget) => {
      const inUse = createQueues([0, 0, 0], 0);
      for (let lane; (lane = selectQueue(budget, inUse, { ...inUse, live: NOBODY, slow: NOBODY, overflow: NOBODY }));)
        inUse[lane] += 1;
      expect(inUse.backfill).toBeGreaterThan(0);
      expect(inUse.backfill + inUse['catch-up']).toBeGreaterThan(budget * 0.85 - 1);
      expect(selectQueue(budget, inUse, { ...inUse, slow: NOBODY, live: 0 })).toBe('live');
    }),
    seeded,
  );
});

test.each(
  Object.entries({
    'a tenth is left for raw ingestion': [100, 0, 0, 90],
    "others' ingestion is left its slots, and the log one more": [100, 50, 20, 69],
    'our own writes do not shrink the budget': [100, 90, 90, 90],
    'a full cluster still gets one try': [4, 4, 0, 1],
  }),
)('%s', (_, [total, consumed, ours, spare]) => {
  expect(countSpareSlots({ total, consumed }, ours)).toBe(spare);
});

test('after a throttle the budget holds, then doubles', () => {
  expect([0, 10_000, 20_000, 30_000].map((sinceMs) => getThrottledLimit(6, sinceMs))).toEqual([6, 6, 12, 24]);
  expect(getThrottledLimit(0, 0)).toBe(1);
});
