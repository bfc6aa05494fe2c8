import { afterEach, beforeEach, vi } from 'vitest';
import { type Clock, systemClock } from '../../src/runtime/clock.ts';
import { getHourTime } from './fixtures.ts';

/** A clock on Vitest's fake timers, which starts each test at hour 0. */
export function installVirtualClock(): Clock {
  beforeEach(() => void vi.useFakeTimers({ now: getHourTime(0) }));
  afterEach(() => void vi.useRealTimers());
  return { ...systemClock, now: () => Date.now() };
}
