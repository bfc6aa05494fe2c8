import { DAY, HOUR, MINUTE, SECOND } from '../../model/time/duration.ts';

const UNITS: [RegExp, number][] = [
  [/^(d|days?)$/, DAY],
  [/^(h|hrs?|hours?)$/, HOUR],
  [/^(m|min|minutes?)$/, MINUTE],
  [/^(s|sec|seconds?)$/, SECOND],
  [/^(ms|milliseconds?)$/, 1],
  [/^microseconds?$/, 1e-3],
  [/^ticks?$/, 1e-4],
];

/** Milliseconds in a KQL literal such as 1.5h, or undefined if it is not one. */
export function parseTimespanMs(literal: string): number | undefined {
  // The lengths are capped because a `let` can have one long literal read thousands of times.
  const [, amount, unit = ''] = /^(\d{1,20}(?:\.\d{1,20})?)([a-z]{1,12})$/.exec(literal) ?? [];
  const size = UNITS.find(([pattern]) => pattern.test(unit))?.[1];
  return size && Number(amount) * size;
}
