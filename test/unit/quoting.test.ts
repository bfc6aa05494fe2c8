import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { splitStatements, tokenizeKql } from '../../src/kql/syntax/lexer.ts';
import { quoteName, formatStringLiteral } from '../../src/kql/syntax/literals.ts';
import { buildWindowQuery } from '../../src/kql/commands/window-query.ts';
import { createHourRange, buildRule } from './fixtures.ts';
import { parseStatements } from './kusto-grammar.ts';
import { generateSpecialText, seeded } from './property.ts';

const text = generateSpecialText();
const name = text.filter((value) => value !== '');
const quote = fc.constantFrom('"' as const, "'" as const);

describe('our lexer', () => {
  test('reads a quoted string as one token with the same text', async () => {
    await fc.assert(
      fc.property(text, quote, (value, mark) => {
        expect(tokenizeKql(formatStringLiteral(value, mark))).toMatchObject([{ kind: 'string', value }]);
      }),
      seeded,
    );
  });

  test('reads a quoted name as one token with the same text', async () => {
    await fc.assert(
      fc.property(name, (value) => {
        expect(tokenizeKql(quoteName(value))).toMatchObject([{ kind: 'name', value }]);
      }),
      seeded,
    );
  });
});

describe("Microsoft's parser", () => {
  test('reads quoted names and strings as the same text', async () => {
    await fc.assert(
      fc.property(name, text, quote, (variable, value, mark) => {
        const found = parseStatements(`let ${quoteName(variable)} = ${formatStringLiteral(value, mark)}`);
        expect(found.map(({ Name, Expression }) => [Name.SimpleName, Expression.LiteralValue])).toEqual([
          [variable, value],
        ]);
      }),
      { ...seeded, numRuns: 150 },
    );
  });

  test("finds a label's value, whatever it holds, in one let statement", async () => {
    await fc.assert(
      fc.property(text, (region) => {
        const found = parseStatements(buildWindowQuery(buildRule({}, { labels: { region } }), createHourRange(0)));
        expect(found.map(({ Name }) => Name?.SimpleName)).toEqual(['_startTime', '_endTime', '_region', undefined]);
        expect(found[2].Expression.LiteralValue).toBe(region);
      }),
      { ...seeded, numRuns: 50 },
    );
  });

  test.each([
    'let a = 1; T | where x == a',
    'T // not; two',
    'T | where s == "a;b" or s == \'c;d\'',
    String.raw`let p = @"C:\"; T`,
    'let p = @"a"";b"; T',
    'let s = ```a;\n"b```; T',
    'let f = () { let a = 1; a }; print f()',
    'let u = h"https://a/b;c"; T',
    "['a;b'] | count",
    'let a = 1;\r\nT;\r\n',
  ])('splits %j into as many statements as our lexer does', (body) => {
    expect(splitStatements(tokenizeKql(body))).toHaveLength(parseStatements(body).length);
  });
});
