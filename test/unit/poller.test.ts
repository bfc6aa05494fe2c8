import { expect, test, vi } from 'vitest';
import { Poller } from '../../src/kusto/endpoint/poller.ts';
import type { Call, Kusto } from '../../src/kusto/port.ts';
import { SECOND } from '../../src/model/time/duration.ts';
import { installVirtualClock } from './virtual-clock.ts';

const clock = installVirtualClock();

/** Polls one operation after another, and returns the virtual time that `pollCount` polls take. */
async function measurePollingMs(pollCount: number, blocksDependents: boolean): Promise<number> {
  const call: Call = (request) => request({ getOperations: () => Promise.resolve([]) } as unknown as Kusto);
  const poller = new Poller(
    clock,
    call,
    () => false,
    () => {},
  );
  const startTime = clock.now();
  for (let index = 0; index < pollCount; index += 1) {
    const poll = poller.pollOperation('Metrics', `id-${index}`, 50, true, blocksDependents);
    await vi.runAllTimersAsync();
    await poll;
  }
  return clock.now() - startTime;
}

test('the links of a chain do not wait for the common poll budget', async () => {
  expect(await measurePollingMs(200, true)).toBe(200 * 50);
  expect(await measurePollingMs(200, false)).toBeGreaterThanOrEqual(((200 - 5) / 1.5) * SECOND - 1);
});

test('once the budget for chains is spent, there are at most two polls a second', async () => {
  expect(await measurePollingMs(305 + 200, true)).toBeGreaterThanOrEqual((200 / 2) * SECOND);
});
