// KQL's functions of time. A datetime is a count of milliseconds from year 1, as in Kusto, and so is a timespan.
import { parseTimespanMs } from '../../../../kql/syntax/timespan.ts';
import { DAY, HOUR, MINUTE, SECOND } from '../../../../model/time/duration.ts';
import { EARLIEST_TIME } from '../../../../model/time/time.ts';
import { convertFromLocal, isTimeZone, toLocal } from '../../../../model/time/time-zone.ts';

export type Scalar = number | string;
export type Compute = (...args: Scalar[]) => Scalar;

/** Represents 100 ns, which a double cannot add to a date. No code here depends on the exact size. */
export const TICK = 1 / 32;

const UNITS: Record<string, number> = {
  week: 7 * DAY,
  day: DAY,
  hour: HOUR,
  minute: MINUTE,
  second: SECOND,
  millisecond: 1,
};
const MONTHS: Record<string, number> = { year: 12, quarter: 3, month: 1 };

export const convertFromUnix = (ms: number): number => ms - EARLIEST_TIME;
export const toUnix = (time: number): number => time + EARLIEST_TIME;
const toDate = (time: Scalar): Date => new Date(Math.floor(toUnix(Number(time))));
const toIsoString = (time: Scalar): string => toDate(time).toJSON() ?? '';

const computeBinAt = (value: Scalar, size: Scalar, origin: Scalar = 0): number =>
  +origin + Math.floor((+value - +origin) / +size) * +size;

/** The start of the unit that holds `time`, or of one `shift` units on. Weeks start on Sunday. */
function startOf(unit: string, time: Scalar, shift: Scalar = 0): number {
  const [months, size = NaN, date] = [MONTHS[unit], UNITS[unit], toDate(time)];
  if (!months) return computeBinAt(time, size, unit === 'week' ? -DAY : 0) + +shift * size;
  return convertFromUnix(Date.UTC(date.getUTCFullYear(), computeBinAt(date.getUTCMonth(), months) + +shift * months));
}

const getUnit = (name: Scalar): string => String(name).toLowerCase();

function add(name: Scalar, amount: Scalar, time: Scalar): number {
  const months = MONTHS[getUnit(name)];
  if (!months) return +time + +amount * (UNITS[getUnit(name)] ?? NaN);
  const lastDay = startOf('month', time, +amount * months + 1) - DAY;
  return Math.min(startOf('month', time, +amount * months) + (+time - startOf('month', time)), lastDay + (+time % DAY));
}

function computeDifference(name: Scalar, later: Scalar, earlier: Scalar): number {
  const unit = getUnit(name);
  const usualLength = UNITS[unit] ?? (MONTHS[unit] ?? NaN) * 30.436875 * DAY;
  return Math.round((startOf(unit, later) - startOf(unit, earlier)) / usualLength);
}

const convertZone =
  (convert: typeof toLocal): Compute =>
  (time, zone) =>
    Number.isFinite(time) && isTimeZone(String(zone)) ? convertFromUnix(convert(toUnix(+time), String(zone))) : NaN;

const ISO_FIELDS: Record<string, [number, number]> = {
  y: [0, 4],
  M: [5, 7],
  d: [8, 10],
  H: [11, 13],
  h: [11, 13],
  m: [14, 16],
  s: [17, 19],
  f: [20, 23],
  F: [20, 23],
};
const formatted: Compute = (time, format) =>
  String(format).replace(/([yMdHhmsfF])\1*/g, (_, letter: string) =>
    toIsoString(time).slice(...(ISO_FIELDS[letter] ?? [])),
  );

const getDayOfYear = (time: Scalar): number => (startOf('day', time) - startOf('year', time)) / DAY + 1;
const getIsoWeek = (time: Scalar): number => Math.ceil(getDayOfYear(computeBinAt(time, 7 * DAY) + 3 * DAY) / 7);
const PARTS: Record<string, (time: Scalar) => number> = {
  year: (time) => toDate(time).getUTCFullYear(),
  quarter: (time) => Math.floor(toDate(time).getUTCMonth() / 3) + 1,
  month: (time) => toDate(time).getUTCMonth() + 1,
  week_of_year: getIsoWeek,
  day: (time) => toDate(time).getUTCDate(),
  dayofyear: getDayOfYear,
  hour: (time) => toDate(time).getUTCHours(),
  minute: (time) => toDate(time).getUTCMinutes(),
  second: (time) => toDate(time).getUTCSeconds(),
};
const part: Compute = (name, time) => PARTS[getUnit(name)]?.(time) ?? NaN;
const partNamed =
  (name: string): Compute =>
  (time) =>
    part(name, time);

const unwrapLiteral = (literal: string): string => literal.replace(/^\w+\(|[)'"]/g, '').trim();

/** Parses a literal or a string. Returns NaN on failure, as does `parseTimespanLiteral`. */
export function parseDatetimeLiteral(text: string): number {
  const inner = unwrapLiteral(text);
  return convertFromUnix(Date.parse(/\d[T ]\d[\d:.]*$/.test(inner) ? `${inner}Z` : inner));
}

export function parseTimespanLiteral(text: string): number {
  const inner = unwrapLiteral(text).replace(/\s/g, '');
  const [sign, span] = inner.startsWith('-') ? [-1, inner.slice(1)] : [1, inner];
  const [, days = 0, hours, minutes, seconds = 0] = /^(?:(\d+)\.)?(\d+):(\d+)(?::([\d.]+))?$/.exec(span) ?? [];
  if (hours && minutes) return sign * (+days * DAY + +hours * HOUR + +minutes * MINUTE + +seconds * SECOND);
  const ms = parseTimespanMs(/\d$/.test(span) ? `${span}d` : span) ?? NaN;
  return sign * (ms > 0 ? Math.max(1, Math.round(ms / TICK)) * TICK : ms);
}

/** Monotonic functions and operators: they preserve or reverse the order of times. */
export const ORDERED: ReadonlyMap<string, Compute> = new Map(
  Object.entries<Compute>({
    AddExpression: (a, b) => +a + +b,
    SubtractExpression: (a, b) => +a - +b,
    MultiplyExpression: (a, b) => +a * +b,
    DivideExpression: (a, b) => +a / +b,
    WholeDivision: (a, b) => (Number.isInteger(a) ? Math.trunc(+a / +b) : +a / +b),
    toint: (value) => Math.trunc(+value),
    UnaryMinusExpression: (a) => -Number(a),
    UnaryPlusExpression: (a) => a,
    bin: (value, size) => computeBinAt(value, size),
    floor: (value, size) => computeBinAt(value, size),
    bin_at: computeBinAt,
    todatetime: (value) => (typeof value === 'string' ? parseDatetimeLiteral(value) : value),
    totimespan: (value) => (typeof value === 'string' ? parseTimespanLiteral(value) : value),
    tostring: (value) =>
      typeof value === 'string' || +value < convertFromUnix(0) ? String(value) : toIsoString(value),
    strcat: (...parts) => parts.join(''),
    make_timespan: (...parts) =>
      parts.reduce<number>(
        (sum, amount, i) => sum + +amount * ([DAY, HOUR, MINUTE, SECOND][i + +(parts.length < 4)] ?? NaN),
        0,
      ),
    make_datetime: (year, month, day, hour = 0, minute = 0, second = 0) =>
      convertFromUnix(Date.UTC(+year, +month - 1, +day, +hour, +minute, +second)),
    datetime_add: add,
    datetime_diff: computeDifference,
    datetime_utc_to_local: convertZone(toLocal),
    datetime_local_to_utc: convertZone(convertFromLocal),
    getyear: partNamed('year'),
    ...Object.fromEntries(
      ['day', 'week', 'month', 'year'].flatMap((unit): [string, Compute][] => [
        [`startof${unit}`, (time, shift) => startOf(unit, time, shift)],
        [`endof${unit}`, (time, shift = 0) => startOf(unit, time, +shift + 1) - TICK],
      ]),
    ),
  }),
);

/** Functions whose values may repeat periodically, such as the hour of the day. */
export const CYCLIC: ReadonlyMap<string, Compute> = new Map(
  Object.entries<Compute>({
    ModuloExpression: (a, b) => +a % +b,
    format_datetime: formatted,
    substring: (text, start, length = Infinity) => String(text).slice(+start, +start + +length),
    datetime_part: part,
    dayofweek: (time) => startOf('day', time) - startOf('week', time),
    hourofday: partNamed('hour'),
    dayofmonth: partNamed('day'),
    dayofyear: getDayOfYear,
    week_of_year: getIsoWeek,
    weekofyear: getIsoWeek,
    getmonth: partNamed('month'),
    monthofyear: partNamed('month'),
  }),
);
