import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { findDiagnostics } from '../../src/kql/analysis/diagnostics.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { DAY, HOUR, MINUTE } from '../../src/model/time/duration.ts';
import {
  addWindows,
  ceilToGrid,
  countWindows,
  describeGrid,
  isAlignedWith,
  floorToGrid,
  isOnGrid,
  getLargestBinMs,
  resolveGrid,
  widenToGrid,
  getWindowAt,
  iterateWindows,
} from '../../src/model/time/grid.ts';
import { EARLIEST_TIME, LATEST_TIME } from '../../src/model/time/time.ts';
import { isTimeZone } from '../../src/model/time/time-zone.ts';
import { buildRule } from './fixtures.ts';
import { seeded } from './property.ts';

const ZONES = Intl.supportedValuesOf('timeZone');

/** Reads "1d Europe/Oslo 6h". */
function fields(text) {
  const [interval, ...rest] = text.split(' ');
  return {
    interval,
    timeZone: rest.find((word) => /^[A-Z]/.test(word)),
    offset: rest.find((word) => !/^[A-Z]/.test(word)),
  };
}
const parseGrid = (text) => resolveGrid(fields(text));
const range = (start, end) => ({ startTime: Date.parse(start), endTime: Date.parse(end) });

test.each(
  Object.entries({
    'a leap February': ['1mo', '2028-02-01T00:00Z', '2028-03-01T00:00Z'],
    'a quarter': ['3mo', '2026-10-01T00:00Z', '2027-01-01T00:00Z'],
    'a fiscal year': ['12mo 3mo', '2026-04-01T00:00Z', '2027-04-01T00:00Z'],
    'a month from the 15th': ['1mo 14d', '2026-01-15T00:00Z', '2026-02-15T00:00Z'],
    'a month from the last day of another': ['1mo -1d', '2026-02-28T00:00Z', '2026-03-31T00:00Z'],
    'a local month': ['1mo Europe/Oslo', '2026-03-01T00:00+01:00', '2026-04-01T00:00+02:00'],
    'a week from Sunday': ['1w -1d', '2026-01-04T00:00Z', '2026-01-11T00:00Z'],
    'a day of 23 hours': ['1d America/New_York', '2026-03-08T00:00-05:00', '2026-03-09T00:00-04:00'],
    'a day of 25 hours': ['1d America/New_York', '2026-11-01T00:00-04:00', '2026-11-02T00:00-05:00'],
    'a day from 06:00 on the clock': ['1d Europe/Oslo 6h', '2026-03-28T06:00+01:00', '2026-03-29T06:00+02:00'],
    'a day from a time that is skipped': ['1d Europe/Oslo 2h30m', '2026-03-29T03:00+02:00', '2026-03-30T02:30+02:00'],
    'a day from a time that comes twice': ['1d Europe/Oslo 2h30m', '2026-10-25T02:30+02:00', '2026-10-26T02:30+01:00'],
    'a day with no midnight': ['1d America/Havana', '2024-03-10T01:00-04:00', '2024-03-11T00:00-04:00'],
    'a day with two midnights': ['1d America/Havana', '2024-11-03T00:00-04:00', '2024-11-04T00:00-05:00'],
    'a day whose last hour repeats': ['1d America/Santiago', '2024-04-06T00:00-03:00', '2024-04-07T00:00-04:00'],
    'a day of 23.5 hours': ['1d Australia/Lord_Howe', '2024-10-06T00:00+10:30', '2024-10-07T00:00+11:00'],
    'the day before one that is skipped': ['1d Pacific/Apia', '2011-12-29T00:00-10:00', '2011-12-31T00:00+14:00'],
    'a day less than an hour behind UTC': ['1d Africa/Monrovia', '1970-06-01T00:44:30Z', '1970-06-02T00:44:30Z'],
    'a shift of seven hours': ['8h Europe/Oslo', '2026-03-29T00:00+01:00', '2026-03-29T08:00+02:00'],
    'the first of two hours that read the same': ['1h Europe/Oslo', '2026-10-25T02:00+02:00', '2026-10-25T02:00+01:00'],
    'an hour in Nepal': ['1h Asia/Kathmandu', '2026-05-01T09:00+05:45', '2026-05-01T10:00+05:45'],
  }),
)('%s is one window', (_, [grid, start, end]) => {
  const window = range(start, end);
  for (const time of [window.startTime, window.startTime + 45 * MINUTE, window.endTime - 1])
    expect(getWindowAt(time, parseGrid(grid))).toEqual(window);
});

/** Lists the windows one by one, and checks each function that should get there directly. */
function expectTiling(span, grid) {
  const whole = widenToGrid(span, grid);
  const windows = [...iterateWindows([whole], grid)];
  const wrong = windows.filter(
    ({ startTime, endTime }, i) =>
      !(startTime < endTime) ||
      floorToGrid(endTime - 1, grid) !== startTime ||
      ceilToGrid(startTime + 1, grid) !== endTime ||
      !isOnGrid(startTime, grid) ||
      addWindows(whole.startTime, grid, i) !== startTime ||
      addWindows(whole.endTime, grid, i - windows.length) !== startTime,
  );
  expect(wrong, describeGrid(grid)).toEqual([]);
  expect([whole.startTime <= span.startTime, whole.endTime >= span.endTime]).toEqual([true, true]);
  expect(countWindows([span], grid)).toBe(windows.length);
  return windows;
}

/** The oracle asks Intl for dates, and does none of the grid's arithmetic. */
function expectLocalDates(windows, timeZone, length) {
  const dates = new Intl.DateTimeFormat('sv', { timeZone });
  const date = (time) => dates.format(time).slice(0, length);
  const wrong = windows.filter(
    ({ startTime, endTime }) => date(startTime) !== date(endTime - 1) || date(startTime - 1) >= date(startTime),
  );
  expect(wrong, timeZone).toEqual([]);
}

test('in every zone, each month is one window, and so is each day of the months in which its clocks change', () => {
  for (const timeZone of ZONES) {
    expect(isTimeZone(timeZone), timeZone).toBe(true);
    const months = expectTiling(range('2024-01-15', '2024-12-15'), parseGrid(`1mo ${timeZone}`));
    expectLocalDates(months, timeZone, 7);
    for (const month of months.filter(({ startTime, endTime }) => (endTime - startTime) % DAY !== 0))
      expectLocalDates(expectTiling(month, parseGrid(`1d ${timeZone}`)), timeZone, 10);
  }
}, 120_000);

const CHANGES = [
  ['Pacific/Apia', '2011-12-30T10:00Z'],
  ['Pacific/Kwajalein', '1993-08-21T12:00Z'],
  ['Pacific/Kwajalein', '1969-09-30T13:00Z'],
  ['Antarctica/Troll', '2026-03-29T01:00Z'],
  ['Antarctica/Troll', '2026-10-25T01:00Z'],
  ['Antarctica/Casey', '2018-10-06T20:00Z'],
  ['Australia/Lord_Howe', '2024-04-06T15:00Z'],
  ['America/Sao_Paulo', '2017-10-15T03:00Z'],
  ['America/St_Johns', '2010-11-07T02:31Z'],
  ['Europe/Oslo', '2026-03-29T01:00Z'],
];

test('windows of any length and offset tile across the oddest changes of clocks', async () => {
  const interval = fc.constantFrom('15m', '1h', '90m', '2h', '3h', '7h', '12h', '1d', '36h', '1w', '1mo');
  await fc.assert(
    fc.property(
      fc.constantFrom(...CHANGES),
      interval,
      fc.integer({ min: -48, max: 48 }),
      ([zone, at], length, halves) => {
        const grid = parseGrid(`${length} ${zone} ${halves * 30}m`);
        const windows = expectTiling({ startTime: Date.parse(at) - DAY, endTime: Date.parse(at) + DAY }, grid);
        expect(windows.filter(({ startTime }) => !isOnGrid(startTime, getLargestBinMs(grid)))).toEqual([]);
      },
    ),
    seeded,
  );
});

test('the window at any time in any zone holds that time', async () => {
  const time = fc.oneof(fc.integer({ min: EARLIEST_TIME, max: LATEST_TIME }), fc.integer({ min: -3e12, max: 3e12 }));
  await fc.assert(
    fc.property(
      fc.constantFrom(...ZONES),
      fc.constantFrom('6h', '1d', '1w -1d', '3mo -1mo'),
      time,
      (zone, text, ms) => {
        expect(expectTiling({ startTime: ms, endTime: ms + 1 }, parseGrid(`${text} ${zone}`))).toHaveLength(1);
      },
    ),
    seeded,
  );
});

test('windows are counted over all of time, less the day that Samoa skipped', () => {
  const all = range('0001-01-02T00:00Z', '9999-01-02T00:00Z');
  expect(countWindows([all], parseGrid('1mo'))).toBe(9998 * 12 + 1);
  expect(countWindows([range('2011-01-01T00:00-10:00', '2012-01-01T00:00+14:00')], parseGrid('1d Pacific/Apia'))).toBe(
    364,
  );
});

test.each(['1mo', '1d Asia/Tokyo', '1w -1d'])('%s takes infinite times and year 1', (text) => {
  const [grid, endless] = [parseGrid(text), { startTime: -Infinity, endTime: Infinity }];
  expect([widenToGrid(endless, grid), countWindows([endless], grid)]).toEqual([endless, Infinity]);
  expect(expectTiling({ startTime: EARLIEST_TIME, endTime: EARLIEST_TIME + 1 }, grid)).toHaveLength(1);
});

test.each([
  ['1d Etc/UTC 24h', DAY],
  ['1h Europe/Oslo', HOUR],
  ['1h Asia/Kolkata', { lengthMs: HOUR, offsetMs: 30 * MINUTE }],
  ['1w -1d', { lengthMs: 7 * DAY, offsetMs: 6 * DAY }],
  ['24h Europe/Oslo -0s', { lengthMs: DAY, timeZone: 'Europe/Oslo' }],
  ['3mo UTC -1mo', { months: 3, offsetMonths: 2 }],
  ['1mo Asia/Tokyo -6h', { months: 1, offsetMs: -6 * HOUR, timeZone: 'Asia/Tokyo' }],
])('%s has the one form that digests depend on', (text, grid) => {
  expect(JSON.stringify(parseGrid(text))).toBe(JSON.stringify(grid));
});

test.each([
  ['1d', '1h', true],
  ['1h', '1d', false],
  ['1d Europe/Oslo', '1h', true],
  ['1d Asia/Kolkata', '1h', false],
  ['1d Asia/Kolkata', '1h Asia/Kolkata', true],
  ['1d Europe/London', '1d', false],
  ['1d Australia/Lord_Howe', '1h', false],
  ['1d Australia/Lord_Howe', '30m', true],
  ['1d Europe/Oslo 2h30m', '1h 30m', false],
  ['1mo Europe/Oslo', '1d Europe/Berlin', true],
  ['1mo Europe/Oslo', '1d', false],
  ['1mo', '1w', false],
  ['3mo', '1mo', true],
  ['1mo', '3mo', false],
  ['12mo 1mo', '3mo', false],
])('whether the edges of %s fall on those of %s is %s', (grid, upstream, expected) => {
  expect(isAlignedWith(parseGrid(grid), parseGrid(upstream), Date.parse('2024-01-10'))).toBe(expected);
});

test.each([
  ['1mo', 'startofmonth(At)', false],
  ['1mo', 'bin(At, 1d)', false],
  ['1mo', 'bin(At, 30d)', true],
  ['1d', 'startofmonth(At)', true],
  ['1d', 'startofmonth(At), startofday(At)', false],
  ['1w', 'startofweek(At)', true],
  ['1w -1d', 'startofweek(At)', false],
  ['1d Europe/Oslo', 'bin(At, 1d)', true],
  ['1d Europe/Oslo', 'bin(At, 1h)', false],
  ['1d Europe/Oslo', 'startofday(datetime_utc_to_local(At, "Europe/Oslo"))', false],
  ['1mo Europe/Oslo', 'startofmonth(At)', true],
])('whether windows of %s split %s is %s', (grid, keys, expected) => {
  const body = `T | where At between (_startTime .. _endTime) | summarize count() by ${keys}`;
  expect(findDiagnostics(buildRule({ ...fields(grid), body })).map(({ code }) => code)).toEqual(
    expected ? ['BinSplit'] : [],
  );
});

test('a column that is moved to local time may be cut into days', () => {
  const body = `T | where At between (_startTime .. _endTime) | extend At = datetime_utc_to_local(At, "Asia/Tokyo")
    | summarize count() by startofday(At)`;
  expect(findDiagnostics(buildRule({ ...fields('1d Asia/Tokyo'), body }))).toEqual([]);
});

test.each([
  ['1d Europe/Olso', 'timeZone'],
  ['1d BST', 'timeZone'],
  ['0mo', 'interval'],
  ['1mo1d', 'interval'],
  ['1d 1mo', 'offset'],
  ['1mo 28d', 'offset'],
  ['1d 500ms', 'offset'],
  ['1d -+1h', 'offset'],
])('%s is refused, and the message names spec.%s', (text, field) => {
  const spec = { database: 'D', table: 'T', body: 'Raw', ...fields(text) };
  expect(resolveRule({ namespace: 'n', name: 'r' }, spec, {}).problem).toMatch(new RegExp(`^spec.${field}: must`));
});

test('messages show a grid as users write it', () => {
  expect(describeGrid(parseGrid('1mo Europe/Oslo -6h'))).toBe('1mo offset by -6h in Europe/Oslo');
});
