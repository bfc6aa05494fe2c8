import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { DAY, MINUTE } from '../../src/model/time/duration.ts';
import { EARLIEST_TIME, formatTime, LATEST_TIME, parseBound, parseTime } from '../../src/model/time/time.ts';
import { formatLastTickLiteral } from '../../src/kql/syntax/literals.ts';
import { getHourTime } from './fixtures.ts';
import { seeded } from './property.ts';

const time = fc.integer({ min: EARLIEST_TIME + DAY, max: LATEST_TIME - DAY });

test('a formatted time reads back as the same', async () => {
  await fc.assert(
    fc.property(time, (ms) => {
      expect([parseTime(formatTime(ms)), parseBound(formatTime(ms))]).toEqual([ms, ms]);
    }),
    { ...seeded, examples: [[EARLIEST_TIME], [LATEST_TIME], [0]] },
  );
});

test('a time with an offset names the same instant', async () => {
  await fc.assert(
    fc.property(time, fc.integer({ min: -14 * 60, max: 14 * 60 }), (ms, minutes) => {
      const offset = (minutes < 0 ? '-' : '+') + new Date(Math.abs(minutes) * MINUTE).toISOString().slice(11, 16);
      expect(parseTime(new Date(ms + minutes * MINUTE).toISOString().replace('Z', offset))).toBe(ms);
    }),
    seeded,
  );
});

test("a window's last tick reads back as its exclusive end", async () => {
  await fc.assert(
    fc.property(time, (ms) => {
      expect(parseBound(formatLastTickLiteral(ms).slice('datetime('.length, -1))).toBe(ms);
    }),
    seeded,
  );
});

test.each([
  ['2026-03-02t00:00:00z', 0],
  ['2026-03-02T00:00:00.5Z', 500],
  ['2026-03-02T00:00:00.123999999Z', 123],
])('%s is %d ms past midnight', (text, ms) => {
  expect(parseTime(text)).toBe(getHourTime(0) + ms);
});

test.each([
  '',
  '2026-03-02',
  '2026-03-02T00:00:00',
  '2026-03-02 00:00:00Z',
  '2026-02-29T00:00:00Z',
  '2026-04-31T00:00:00Z',
  '2026-13-01T00:00:00Z',
  '2026-03-02T00:60:00Z',
  '0000-12-31T00:00:00Z',
  '0001-01-01T00:00:00+01:00',
  'March 2, 2026',
])('%j is not a time', (text) => {
  expect(parseTime(text)).toBeUndefined();
});
