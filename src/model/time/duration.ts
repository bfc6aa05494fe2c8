export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNIT_MS: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: SECOND,
  m: MINUTE,
  h: HOUR,
  d: DAY,
  w: 7 * DAY,
};
// A number must match in only one way, or a failing match with many terms takes exponential time.
const TERM = '([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h|d|w)';
const MONTHS = '[1-9][0-9]?mo';

/** Valid in both JavaScript and RE2, so the CRD checks the same grammar. */
export const DURATION_PATTERN = `^[+]?(0|(${TERM})+)$`;
export const MONTHS_PATTERN = `^${MONTHS}$`;
export const OFFSET_PATTERN = `^[-+]?(0|${MONTHS}|(${TERM})+)$`;
const DURATION = new RegExp(DURATION_PATTERN);
const TERMS = new RegExp(TERM, 'g');
// Go's durations end at 292 years.
export const MAX_DURATION_MS = 2 ** 63 / 1e6;

/** Milliseconds in a Go duration that may also use `d` and `w`, or undefined if it is not one. */
export function parseDuration(text: string): number | undefined {
  if (text.length > 64 || !DURATION.test(text)) return undefined;
  let total = 0;
  for (const [, amount, unit = ''] of text.matchAll(TERMS)) total += Number(amount) * (UNIT_MS[unit] ?? NaN);
  // 1.1h is whole seconds, though its binary product is not.
  const whole = Math.round(total);
  if (Math.abs(total - whole) <= total * 1e-15) total = whole;
  return total <= MAX_DURATION_MS ? total : undefined;
}

/** The number in a text such as 3mo, or undefined. */
export function parseMonths(text: string): number | undefined {
  return new RegExp(MONTHS_PATTERN).test(text) ? parseInt(text, 10) : undefined;
}

/** Months or a duration, with an optional sign. */
export function parseOffset(text: string): { months: number; ms: number } | undefined {
  const [sign, size] = [text.startsWith('-') ? -1 : 1, text.replace(/^[-+](?![+])/, '')];
  const [months, ms] = [parseMonths(size), parseDuration(size)];
  return months === undefined && ms === undefined ? undefined : { months: sign * (months ?? 0), ms: sign * (ms ?? 0) };
}

export function formatDuration(ms: number): string {
  let rest = Math.round(ms);
  let text = '';
  for (const [unit, size] of [
    ['d', DAY],
    ['h', HOUR],
    ['m', MINUTE],
    ['s', SECOND],
    ['ms', 1],
  ] as const) {
    if (rest >= size) text += `${Math.floor(rest / size)}${unit}`;
    rest %= size;
  }
  return text || '0s';
}
