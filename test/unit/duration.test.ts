import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatDuration, parseDuration } from '../../src/model/time/duration.ts';
import { seeded } from './property.ts';

const SECONDS_IN = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };
const unit = fc.constantFrom(...Object.entries(SECONDS_IN));

test('a duration is the sum of its terms, in any order', async () => {
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(999), unit), { minLength: 1, maxLength: 5 }), (terms) => {
      const text = terms.map(([amount, [name]]) => `${amount}${name}`).join('');
      expect(parseDuration(text)).toBe(terms.reduce((sum, [amount, [, seconds]]) => sum + amount * seconds * 1000, 0));
    }),
    seeded,
  );
});

test('decimal fractions come out exact', async () => {
  await fc.assert(
    fc.property(fc.nat(99_999), unit, (thousandths, [name, seconds]) => {
      expect(parseDuration(`${(thousandths / 1000).toFixed(3)}${name}`)).toBe(thousandths * seconds);
    }),
    seeded,
  );
});

test('a formatted duration reads back as the same', async () => {
  await fc.assert(
    fc.property(fc.integer({ min: 0, max: 9e12 }), (ms) => {
      expect(parseDuration(formatDuration(ms))).toBe(ms);
    }),
    seeded,
  );
});

test.each([
  ['0', 0],
  ['+5s', 5000],
  ['.5m', 30_000],
  ['1.h', 3_600_000],
  ['1500us', 1.5],
  ['2000µs', 2],
  ['1000000ns', 1],
])("Go's %s is %d ms", (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
});

test.each([
  '',
  '5',
  'h',
  '-1h',
  '1 h',
  '1H',
  '1y',
  '1h30',
  '1e3s',
  '1..5s',
  '1h\n',
  '00:05:00',
  '16000w',
  '1s'.repeat(33),
])('%j is not a duration', (text) => {
  expect(parseDuration(text)).toBeUndefined();
});

test.each([
  [0, '0s'],
  [90_000, '1m30s'],
  [604_800_000, '7d'],
  [3_600_250, '1h250ms'],
])('%d ms is written %s', (ms, text) => {
  expect(formatDuration(ms)).toBe(text);
});
