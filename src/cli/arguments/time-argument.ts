import { parseDuration } from '../../model/time/duration.ts';
import { parseTime } from '../../model/time/time.ts';

const DATE_AND_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:\d\d)?)?$/i;

/** An instant, or a date, which begins at another instant in each rule's time zone. */
export type TimeArgument = number | { date: string };

/** A date, an RFC 3339 time, `now`, or a span back from now. */
export function parseTimeArgument(given: string, now: number): TimeArgument {
  const text = given.trim();
  if (text.toLowerCase() === 'now') return now;
  const span = parseDuration(text.replace(/^-/, ''));
  if (span !== undefined && !text.startsWith('+')) return now - Math.round(span);
  const [, date, clock, seconds = ':00', zone] = DATE_AND_TIME.exec(text) ?? [];
  if (date === undefined)
    throw new Error(
      'Give a date such as 2026-01-31, a time such as 2026-01-31T12:00:00Z, now, or a span back from now such as 30d',
    );
  if (clock !== undefined && zone === undefined)
    throw new Error('The time has no zone. Add Z for UTC, or an offset such as +01:00');
  const time = parseTime(`${date}T${clock ?? '00:00'}${seconds}${zone ?? 'Z'}`);
  if (time === undefined) throw new Error('The calendar has no such date or time');
  return clock === undefined ? { date } : time;
}
