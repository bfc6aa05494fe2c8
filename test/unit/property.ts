import * as fc from 'fast-check';

/** The seed is fixed so that a run never fails by chance. Set PROPERTY_SEED to explore. */
export const seeded = { seed: Number(process.env.PROPERTY_SEED ?? 1), numRuns: 300 };

const AWKWARD = [
  '"',
  "'",
  '\\',
  '\n',
  '\r',
  '\t',
  '\0',
  '\u001b',
  '\u0085',
  '\u2028',
  '\ufeff',
  ' ',
  ';',
  '//',
  '```',
  '[',
  ']',
  '|',
  '@',
  '\\u0041',
  'é',
  '語',
  '😀',
];

/** Any text, rich in what ends or escapes a literal. */
export const generateSpecialText = (maxLength = 12) =>
  fc.string({
    maxLength,
    size: 'max',
    unit: fc.oneof(
      fc.constantFrom(...AWKWARD),
      fc.string({ unit: 'binary', maxLength: 1 }),
      fc.string({ maxLength: 3 }),
    ),
  });
