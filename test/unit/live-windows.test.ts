import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { FIRST_BATCH_SIZE } from '../../src/model/ledger/batching.ts';
import type { Status } from '../../src/model/api/status.ts';
import { type LiveQuery, getNextLiveWindows } from '../../src/plan/live/live-windows.ts';
import { MAX_ATTEMPTS, MAX_BULK_ATTEMPTS, MAX_FAILURES, MAX_RANGES } from '../../src/model/ledger/ledger.ts';
import { overlapsRange, mergeRanges } from '../../src/model/time/ranges.ts';
import {
  getHourTime,
  buildAttempt,
  BODY,
  buildFailure,
  createHourRange,
  buildRule,
  buildStatus,
  generateItems,
} from './fixtures.ts';
import { seeded } from './property.ts';

const getNextWindows = (fields: Partial<Status>, through = 4, more: Partial<LiveQuery> = {}) =>
  getNextLiveWindows({
    status: buildStatus(fields),
    rule: buildRule(),
    through: getHourTime(through),
    blocked: [],
    upstreams: [],
    batchSize: FIRST_BATCH_SIZE,
    now: getHourTime(through),
    ...more,
  });
const createBatchSize = (count: number) => ({ ...FIRST_BATCH_SIZE, windows: count, leastWindows: count });
const createExpectedWindows = (newest: number | undefined, catchUp: number[]) => ({
  newest: newest === undefined ? undefined : createHourRange(newest),
  catchUp: catchUp.map((hour) => createHourRange(hour)),
});
const createOtherAttempts = (count: number) => generateItems(count, (i) => buildAttempt(-1 - i, { lane: 'backfill' }));
const createBackoff = (nextTry: number) => ({ failedWindows: 5, tries: 1, nextTry });

// Hours 0 to 4 have closed. Each case gives the newest window's hour, then those to catch up on.
test.each(
  Object.entries<[Partial<Status>, number | undefined, number[]]>({
    'the newest window is set apart, and the rest go oldest first': [{}, 3, [0, 1, 2]],
    'nothing runs when all is written': [{ coverage: [createHourRange(0, 4)] }, undefined, []],
    'written, inherited and skipped time is not owed': [
      { coverage: [createHourRange(2)], inherited: [createHourRange(-9, 1)], skipped: [createHourRange(3)] },
      undefined,
      [1],
    ],
    'a window under way is not offered, even if its outcome is unknown': [
      { attempts: [buildAttempt(3), buildAttempt(1, { unknown: 'NeverEnded' })] },
      undefined,
      [0, 2],
    ],
    'later windows go on while a failed one waits': [
      { failures: [buildFailure(0, 1, { nextTry: getHourTime(5) })] },
      3,
      [1, 2],
    ],
    'one window stands for a failing range': [{ failures: [buildFailure(0, 3)] }, 3, [0]],
    'another window stands for it on the next try': [{ failures: [buildFailure(0, 3, { tries: 2 })] }, 3, [1]],
    'a failing range gets one try at a time': [{ failures: [buildFailure(0, 3)], attempts: [buildAttempt(1)] }, 3, []],
    'a reopened range runs whole': [{ failures: [buildFailure(0, 3, { tries: 0 })] }, 3, [0, 1, 2]],
    'a rule that backs off runs nothing before its time': [{ backoff: createBackoff(getHourTime(5)) }, undefined, []],
    'a rule that backs off then tries its newest window alone': [{ backoff: createBackoff(getHourTime(4)) }, 3, []],
    'a rule that backs off waits for that try to end': [
      { backoff: createBackoff(getHourTime(4)), attempts: [buildAttempt(3)] },
      undefined,
      [],
    ],
    'bulk work leaves room in status for the newest window': [
      { attempts: createOtherAttempts(MAX_BULK_ATTEMPTS) },
      3,
      [],
    ],
    'nothing runs when status holds all the attempts that it can': [
      { attempts: createOtherAttempts(MAX_ATTEMPTS) },
      undefined,
      [],
    ],
    'a full ledger fills each hole from its start': [
      { coverage: [...generateItems(MAX_RANGES - 1, (i) => createHourRange(-300 + 2 * i)), createHourRange(1)] },
      undefined,
      [0, 2],
    ],
  }),
)('%s', (_, [fields, newest, catchUp]) => {
  expect(getNextWindows(fields)).toEqual(createExpectedWindows(newest, catchUp));
});

test('with as many failing ranges as status holds, only those run', () => {
  const failures = generateItems(MAX_FAILURES, (i) =>
    buildFailure(2 * i, 2 * i + 1, { nextTry: i === 5 ? getHourTime(0) : getHourTime(999) }),
  );
  expect(getNextWindows({ failures }, 100)).toEqual(createExpectedWindows(undefined, [10]));
});

test('a century of backlog is offered twenty windows at a time', () => {
  expect(getNextWindows({}, 876_000)).toEqual(
    createExpectedWindows(
      875_999,
      generateItems(20, (hour) => hour),
    ),
  );
});

test('a longer interval starts with a short window that reaches its grid', () => {
  expect(getNextWindows({ coverage: [createHourRange(0, 5)] }, 48, { rule: buildRule({ interval: '1d' }) })).toEqual({
    newest: createHourRange(24, 48),
    catchUp: [createHourRange(5, 24)],
  });
});

test('catch-up shares commands, around what is written, and the newest window goes alone', () => {
  expect(getNextWindows({ coverage: [createHourRange(6)] }, 10, { batchSize: createBatchSize(4) })).toEqual({
    newest: createHourRange(9),
    catchUp: [createHourRange(0, 4), createHourRange(4, 6), createHourRange(7, 9)],
  });
});

test('blocked time waits', () => {
  expect(getNextWindows({}, 4, { blocked: [createHourRange(0, 2)] })).toEqual(createExpectedWindows(3, [2]));
});

test('a body that reads its own table runs only its oldest window', () => {
  const rule = buildRule({ body: `union Hourly, (${BODY})` });
  expect(getNextWindows({}, 4, { rule, batchSize: createBatchSize(4) })).toEqual(createExpectedWindows(undefined, [0]));
  expect(getNextWindows({ failures: [buildFailure(0, 1, { nextTry: getHourTime(5) })] }, 4, { rule })).toEqual(
    createExpectedWindows(undefined, []),
  );
});

test('no window is offered early, twice, or over one that is written or under way', async () => {
  const cells = fc.array(fc.constantFrom('owed', 'written', 'running', 'failing'), { minLength: 30, maxLength: 30 });
  await fc.assert(
    fc.property(
      cells,
      fc.constantFrom(1, 2, 3, 6),
      fc.nat(5),
      fc.integer({ min: 1, max: 8 }),
      (states, intervalHours, tries, size) => {
        const hoursIn = (state: string) => states.flatMap((each, hour) => (each === state ? [hour] : []));
        const coverage = mergeRanges(hoursIn('written').map((hour) => createHourRange(hour)));
        const attempts = hoursIn('running').map((hour) => buildAttempt(hour));
        const failures = mergeRanges(hoursIn('failing').map((hour) => createHourRange(hour))).map((range) =>
          buildFailure(0, 0, { ...range, tries }),
        );
        const { newest, catchUp } = getNextWindows({ coverage, attempts, failures }, 24, {
          rule: buildRule({ interval: `${intervalHours}h` }),
          batchSize: createBatchSize(size),
        });
        const offered = newest ? [newest, ...catchUp] : catchUp;
        const taken = [...coverage, ...attempts, createHourRange(-99, 0), createHourRange(24, 99)];
        expect(
          offered.filter((window, i) =>
            [...taken, ...offered.slice(0, i)].some((other) => overlapsRange(other, window)),
          ),
        ).toEqual([]);
      },
    ),
    seeded,
  );
});
