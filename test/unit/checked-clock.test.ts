import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../src/model/time/duration.ts';
import { CheckedClock } from '../../src/runtime/checked-clock.ts';
import { systemClock } from '../../src/runtime/clock.ts';
import { getHourTime } from './fixtures.ts';
import { seeded } from './property.ts';

function createMachine() {
  const state = { time: getHourTime(0), errorMs: 0, sleptMs: 0, warnings: [] as object[] };
  const log = { debug() {}, info() {}, error() {}, warn: (fields: object) => void state.warnings.push(fields) };
  const clock = new CheckedClock(
    {
      ...systemClock,
      now: () => state.time + state.errorMs,
      monotonic: () => state.time - getHourTime(0) - state.sleptMs,
    },
    log,
  );
  const call = (server: string, { skewMs = 0, outMs = 5, backMs = 5 } = {}) => {
    const sentAt = clock.monotonic();
    const date = Math.floor((state.time + outMs + skewMs) / SECOND) * SECOND;
    state.time += outMs + backMs;
    clock.listenTo(server)(date, sentAt);
  };
  return { state, clock, call, aheadMs: () => clock.now() - state.time };
}

const calls = fc.array(
  fc.record({
    server: fc.constantFrom('kubernetes', 'kusto'),
    pauseMs: fc.nat(MINUTE),
    // A cached header is up to a second old.
    skewMs: fc.integer({ min: -SECOND, max: 0 }),
    outMs: fc.nat(5 * SECOND),
    backMs: fc.nat(5 * SECOND),
  }),
  { minLength: 1 },
);

const forAll = <Value>(values: fc.Arbitrary<Value>, check: (value: Value) => void) =>
  fc.assert(fc.property(values, check), seeded);

test('a correct clock is never held back', () =>
  forAll(calls, (steps) => {
    const { state, call, aheadMs } = createMachine();
    for (const { server, pauseMs, ...timing } of steps) {
      call(server, timing);
      state.time += pauseMs;
      expect(aheadMs()).toBe(0);
    }
    expect(state.warnings).toEqual([]);
  }));

test('a clock that runs minutes fast gives no time that has yet to come', () =>
  forAll(calls, (steps) => {
    const { state, call, aheadMs } = createMachine();
    state.errorMs = 10 * MINUTE;
    for (const { server, pauseMs, ...timing } of steps) {
      call(server, timing);
      state.time += pauseMs;
      expect(aheadMs()).toBeLessThanOrEqual(0);
      expect(aheadMs()).toBeGreaterThan(-7 * SECOND);
    }
  }));

test('a jump between two replies is held back, and logged once', () => {
  const { state, call, aheadMs } = createMachine();
  call('kubernetes');
  state.errorMs = 10 * MINUTE;
  expect([aheadMs(), aheadMs()]).toEqual([-10, -10]);
  state.errorMs = 0;
  expect(aheadMs()).toBe(0);
  expect(state.warnings).toEqual([{ aheadSeconds: 600, servers: ['kubernetes'] }]);
});

test('a slow reply does not loosen the check', () => {
  const { state, call, aheadMs } = createMachine();
  call('kusto');
  call('kusto', { outMs: MINUTE });
  state.errorMs = 3 * SECOND;
  expect(aheadMs()).toBeLessThanOrEqual(0);
});

test('one slow server holds nothing back while another agrees with the clock', () => {
  const { call, aheadMs } = createMachine();
  call('kusto');
  call('kubernetes', { skewMs: -HOUR });
  expect(aheadMs()).toBe(0);
});

test('after the machine has slept, one reply from any server frees the clock', () => {
  const { state, clock, call, aheadMs } = createMachine();
  call('kusto');
  call('kubernetes');
  state.time += HOUR;
  state.sleptMs += HOUR;
  expect(aheadMs()).toBeLessThanOrEqual(-HOUR);
  expect(clock.unchecked.now()).toBe(state.time);
  call('kubernetes');
  expect(aheadMs()).toBe(0);
});

test.each([-HOUR, HOUR])("a server's step of %i ms is forgotten at its next reply", (skewMs) => {
  const { state, call, aheadMs } = createMachine();
  for (const step of [0, skewMs, 0]) call('kusto', { skewMs: step });
  expect(aheadMs()).toBe(0);
  state.errorMs = 10 * MINUTE;
  expect(aheadMs()).toBeLessThanOrEqual(0);
});

test('a reply with no date changes nothing', () => {
  const { clock, aheadMs } = createMachine();
  clock.listenTo('kusto')(NaN, 0);
  expect(aheadMs()).toBe(0);
});
