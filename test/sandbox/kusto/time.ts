// Times are ticks of 100 ns, counted from the Unix epoch. A Date would lose the last four digits.
import { createUnsupportedError } from './errors.ts';

const SECOND = 10_000_000n;
const DATETIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d)(?:\.(\d{1,7}))?)?(Z|[+-]\d\d:\d\d)?)?$/;

export function parseDatetime(text: string): bigint {
  const [, day, minute = '00:00', second = '00', fraction = '', zone = 'Z'] = DATETIME.exec(text.trim()) ?? [];
  const milliseconds = day ? Date.parse(`${day}T${minute}:${second}${zone}`) : NaN;
  if (Number.isNaN(milliseconds)) throw createUnsupportedError(`the datetime format of "${text}"`);
  return BigInt(milliseconds) * 10_000n + BigInt(fraction.padEnd(7, '0'));
}

export const parseMilliseconds = (text: string): number => Number(parseDatetime(text) / 10_000n);

const formatSevenDigits = (fraction: bigint): string => (fraction ? `.${String(fraction).padStart(7, '0')}` : '');

export function formatDatetime(ticks: bigint): string {
  const fraction = ((ticks % SECOND) + SECOND) % SECOND;
  const whole = new Date(Number((ticks - fraction) / 10_000n)).toISOString().slice(0, 19);
  return `${whole}${formatSevenDigits(fraction).replace(/0+$/, '')}Z`;
}

export const formatMilliseconds = (milliseconds: number): string =>
  new Date(milliseconds).toISOString().replace(/\.?0*Z$/, 'Z');

export function formatTimespan(ticks: bigint): string {
  if (ticks < 0n) return `-${formatTimespan(-ticks)}`;
  const seconds = Number(ticks / SECOND);
  const days = Math.floor(seconds / 86_400);
  const clock = new Date((seconds % 86_400) * 1000).toISOString().slice(11, 19);
  return `${days ? `${days}.` : ''}${clock}${formatSevenDigits(ticks % SECOND)}`;
}

/** Parses a timespan as `formatTimespan` writes it. */
export function parseTimespan(text: string): bigint {
  if (text.startsWith('-')) return -parseTimespan(text.slice(1));
  const [, days = '0', clock] = /^(?:(\d+)\.)?(\d\d:.*)$/.exec(text) ?? [];
  return (
    BigInt(days) * 86_400n * SECOND + parseDatetime(`1970-01-01T${clock}Z`) - parseDatetime('1970-01-01T00:00:00Z')
  );
}
