import * as fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { type Slot, SlotPool, type WriteSpeed } from '../../src/executor/slots/pool.ts';
import { LANES } from '../../src/model/api/status.ts';
import { seeded } from './property.ts';
import { installVirtualClock } from './virtual-clock.ts';

const clock = installVirtualClock();

test.each(['live', 'catch-up'] as const)(
  'in the %s lane a healthy rule goes before a failing one that asked first',
  (lane) => {
    let budget = 0;
    const pool = new SlotPool(
      clock,
      () => budget,
      () => {},
    );
    const served: string[] = [];
    const client = (name: string, intervalMs: number, failureCount: number) => ({
      intervalMs,
      failureCount,
      getWriteSpeed: () => 'fast' as const,
      onGranted: () => void served.push(name),
    });
    pool.requestSlots(client('failing', 1000, 1), lane, 1);
    pool.requestSlots(client('healthy', 60_000, 0), lane, 1);
    budget = 10;
    pool.dispatch();
    expect(served).toEqual(['healthy', 'failing']);
  },
);

test('a reservation gets the next released slot before a waiting rule does', async () => {
  const pool = new SlotPool(
    clock,
    () => 1,
    () => {},
  );
  const slots = [];
  pool.requestSlots(
    { intervalMs: 1000, getWriteSpeed: () => 'fast', onGranted: (slot) => void slots.push(slot) },
    'backfill',
    2,
  );
  const append = Promise.withResolvers<void>();
  const task = vi.fn(() => append.promise);
  pool.reserveNextSlot(task);
  slots[0].release();
  pool.dispatch();
  expect([task.mock.calls.length, slots.length]).toEqual([1, 1]);
  append.resolve();
  await vi.waitFor(() => expect(slots).toHaveLength(2));
});

const createPool = (budget: number) =>
  new SlotPool(
    clock,
    () => budget,
    () => {},
  );

function createClient(speed: WriteSpeed) {
  const client = {
    speed,
    slots: [] as Slot[],
    intervalMs: 1000,
    getWriteSpeed: () => client.speed,
    onGranted: (slot: Slot) => void client.slots.push(slot),
  };
  return client;
}

test('a fast rule gets a slot at once, whatever slow rules, new rules and bulk work request', async () => {
  const step = fc.record({
    index: fc.nat(),
    lane: fc.constantFrom(...LANES),
    count: fc.integer({ min: 0, max: 20 }),
    releases: fc.boolean(),
  });
  const speeds = fc.array(fc.constantFrom<WriteSpeed>('slow', 'unknown', 'fast'), { minLength: 1, maxLength: 12 });
  const steps = fc.array(step, { maxLength: 80, size: 'max' });
  await fc.assert(
    fc.property(fc.integer({ min: 2, max: 24 }), speeds, steps, (budget, otherSpeeds, actions) => {
      const pool = createPool(budget);
      const healthy = createClient('fast');
      const others = otherSpeeds.map(createClient);
      pool.requestSlots(healthy, 'live', 0);
      for (const { index, lane, count, releases } of actions) {
        const other = others[index % others.length];
        if (releases && other.speed === 'unknown') other.speed = 'slow';
        if (releases) other.slots.shift()?.release();
        else pool.requestSlots(other, other.speed === 'fast' && lane === 'live' ? 'backfill' : lane, count);
        pool.requestSlots(healthy, 'live', 1);
        expect(healthy.slots).toHaveLength(1);
        expect(pool.inUse).toBeLessThanOrEqual(budget);
        healthy.slots.pop()?.release();
      }
    }),
    seeded,
  );
});

test('at start-up, three rules whose writes never end leave a slot of ten, in any order of requests', async () => {
  const requests = [0, 1, 2].flatMap((index) => LANES.map((lane) => ({ index, lane })));
  const possible = requests.filter(({ index, lane }) => index === 0 || lane !== 'backfill');
  await fc.assert(
    fc.property(fc.shuffledSubarray(possible, { minLength: possible.length }), (order) => {
      const pool = createPool(10);
      const [healthy, ...slow] = Array.from({ length: 4 }, () => createClient('unknown'));
      for (const { index, lane } of order) pool.requestSlots(slow[index], lane, 20);
      pool.requestSlots(healthy, 'live', 1);
      expect(healthy.slots).toHaveLength(1);
    }),
    seeded,
  );
});

test.each(['fast', 'slow'] as const)('a backfill gets all slots but the reserve once it is known to be %s', (speed) => {
  const pool = createPool(10);
  const client = createClient('unknown');
  pool.requestSlots(client, 'backfill', 20);
  expect(client.slots).toHaveLength(3);
  client.speed = speed;
  pool.requestSlots(client, 'backfill', 17);
  expect(client.slots).toHaveLength(8);
});

test('when live writes turn out slow, the next released slot is kept for a fast rule', () => {
  const pool = createPool(10);
  const [bulk, healthy, ...degraded] = Array.from({ length: 4 }, () => createClient('fast'));
  pool.requestSlots(bulk, 'backfill', 20);
  for (const client of degraded) {
    pool.requestSlots(client, 'live', 1);
    client.speed = 'slow';
    pool.requestSlots(client, 'live', 1);
  }
  bulk.slots[0].release();
  pool.requestSlots(healthy, 'live', 1);
  expect(healthy.slots).toHaveLength(1);
});

test('rules that keep failing share a retry budget, which delays no other rule and grows with each success', () => {
  const pool = createPool(1000);
  const createFailingClient = (failureCount: number) => Object.assign(createClient('unknown'), { failureCount });
  for (let index = 0; index < 200; index += 1) pool.requestSlots(createFailingClient(2), 'live', 1);
  expect([pool.inUse, pool.isBurst]).toEqual([50, false]);
  vi.advanceTimersByTime(1000);
  expect(pool.inUse).toBe(70);
  const failedOnce = createFailingClient(1);
  pool.requestSlots(failedOnce, 'live', 1);
  expect(failedOnce.slots).toHaveLength(1);
  pool.onAccepted(true);
  failedOnce.slots[0].release();
  expect(pool.inUse).toBe(71);
});
