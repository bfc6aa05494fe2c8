import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { truncateText } from '../../src/model/text.ts';
import { generateSpecialText, seeded } from './property.ts';

const limit = fc.integer({ min: 4, max: 80 });

test('clipped text is one well-formed, printable line that fits its limit as JSON', async () => {
  await fc.assert(
    fc.property(generateSpecialText(100), limit, (text, maxBytes) => {
      const line = truncateText(text, maxBytes);
      expect(Buffer.byteLength(JSON.stringify(line)) - 2).toBeLessThanOrEqual(maxBytes);
      expect(line).not.toMatch(/[\p{Cc}\p{Cf}\p{Cs}\u2028\u2029]/u);
    }),
    {
      ...seeded,
      examples: [
        ['a\ud83d', 10],
        ['😀😀😀', 8],
      ],
    },
  );
});

// Reasons are clipped again on every decision, and a status that kept changing would be written for ever.
test('clipping twice changes nothing more', async () => {
  await fc.assert(
    fc.property(generateSpecialText(100), limit, (text, maxBytes) => {
      expect(truncateText(truncateText(text, maxBytes), maxBytes)).toBe(truncateText(text, maxBytes));
    }),
    seeded,
  );
});

test.each(
  Object.entries({
    'text that just fits is kept': ['0123456789', '0123456789'],
    'longer text ends in dots': ['0123456789a', '0123456...'],
    'line breaks become one space': [' a\r\n\tb ', 'a b'],
  }),
)('%s', (_, [text, expected]) => {
  expect(truncateText(text, 10)).toBe(expected);
});
