// Inputs that take seconds or minutes to read if any step is more than linear.
import { expect, test } from 'vitest';
import { tokenizeKql } from '../../src/kql/syntax/lexer.ts';
import { findDiagnostics } from '../../src/kql/analysis/diagnostics.ts';
import { parseDuration } from '../../src/model/time/duration.ts';
import { buildRule } from './fixtures.ts';

test.each(['"', "'"])('a string that %s opens and nothing closes is one token, up to the end of its line', (quote) => {
  const unclosed = quote + `\\${quote}`.repeat(65_000);
  expect(tokenizeKql(`[${unclosed}\nT`).map(({ text }) => text)).toEqual(['[', unclosed, 'T']);
});

test('a long constant may size thousands of bins', () => {
  const bins = 'bin(At,n),'.repeat(6000);
  const body = `let n = ${'1'.repeat(60_000)}; T | where At between (_startTime .. _endTime) | summarize by ${bins} X`;
  expect(findDiagnostics(buildRule({ body }))).toEqual([]);
});

test('a near miss of a duration with many terms is refused', () => {
  expect(parseDuration(`${'111s'.repeat(15)}111x`)).toBeUndefined();
});
