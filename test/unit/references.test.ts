// The lexer-based search for references, held to Microsoft's parser.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { findReferences } from '../../src/kql/analysis/references.ts';
import { listCalledFunctions, listPluginNames } from './kusto-grammar.ts';
import { seeded } from './property.ts';

const listReferenceTexts = (kql: string) => findReferences(kql).map(({ text }) => text);

test.each([
  'T | where cluster == "a" and database != "b" | summarize count() by cluster, database',
  'T | where Text has \'database("Secret")\' // database("Secret").T',
  'print ```\ncluster("a").database("Secret")\n```, @"\\", "database(x)"',
  'union database().T, database("").T, table("T"), materialized_view("V")',
  'T | where At > datetime("2026-01-01") and Name in~ ("é") | join hint.num_partitions=2 (U) on Name',
  'T | evaluate hint.distribution=per_node bag_unpack(Bag) | evaluate pivot(Name)',
  "['my-function'](1) | extend Value = Bag['key']",
])('%j has no reference', (kql) => {
  expect(listCalledFunctions(kql)).toBeDefined();
  expect(findReferences(kql)).toEqual([]);
});

test('literal references are resolved, wherever they stand', () => {
  const kql = `let f = () { database('A').T }; union f(), cluster(@"c") . database(h"B").T | where x in (['database']("C").T)`;
  expect(findReferences(kql)).toMatchObject([{ database: 'A' }, { cluster: 'c', database: 'B' }, { database: 'C' }]);
});

test.each([
  ['let name = "Secret"; database(name).T', 'database() with'],
  ['database(strcat("Se", "cret")).T', 'database() with'],
  ['database("Metrics" "Secret").T', 'database() with'],
  ['database("\\x53ecret").T', 'database() with'],
  ['union database("*").T', 'database() with'],
  ['cluster(_name).database("A").T', 'cluster() in'],
  ['alias database D = cluster("c").database("A"); database("D").T', 'alias database'],
  ['macro-expand Group as X (X.T)', 'macro-expand'],
  ['let G = entity_group [database("A")]; T', 'entity_group'],
  ['external_table("E")', 'external_table()'],
  ['externaldata (a:string) [h"https://a.example/b?sig=secret"]', 'externaldata'],
  ['evaluate execute_query(".", "T")', 'evaluate execute_query'],
  ['T | evaluate hint.distribution=single python(typeof(*), "")', 'evaluate python'],
  ['evaluate [\'sql_request\']("a", "b")', 'evaluate sql_request'],
  ['evaluate future_plugin()', 'evaluate future_plugin'],
  ["['data' 'base']('Secret').T", 'function name'],
  ["['\\x64atabase']('Secret').T", 'function name'],
  ['union T // a\u2028, database("Secret").T', 'line separator'],
  ['database\u200b("Secret").T', 'U+200B'],
  ['print datetime(//), toscalar(database("Secret").T)', 'datetime() literal'],
  ['Name == ```', 'unclosed string'],
])('%j is unverifiable', (kql, expected) => {
  expect(findReferences(kql)).toContainEqual({ kind: 'unverifiable', text: expect.stringContaining(expected) });
});

test("of the parser's plugins, those that call out or run a string are unverifiable", () => {
  const refused = listPluginNames().filter((name) => findReferences(`T | evaluate ${name}()`).length > 0);
  const expected =
    /_request|^execute_|^ai_|^infer_storage|^external_|^identity|^(python|r|csharp|estimate_rows_count)$/;
  expect(refused).toEqual(listPluginNames().filter((name) => expected.test(name)));
  expect(refused).toContain('http_request');
});

const NAMES = ['database', "['database']", '[@"database"]', "['data' 'base']", '[```database```]', "['\\144atabase']"];
const TRIVIA = ['', '', ' ', '\n', '//"\n', '//\r', '//\u2028', '\u200b', '\u180e', '\ufeff', '\u00a0'];
const LITERALS = [
  '1',
  '1.5',
  '1d',
  '"\\""',
  '@"\\"',
  "'\"'",
  '@""""',
  'h"//"',
  '```"```',
  '~~~"~~~',
  '"```"',
  'x["a"]',
];
const TYPED_LITERALS = [
  'datetime(")',
  'datetime(//)',
  "guid(')",
  'time(```)',
  'datetime("2026-01-01")',
  'dynamic([")"])',
];

test('no call of database() that the parser sees is missed', async () => {
  const [name, trivia, literal] = [NAMES, TRIVIA, [...LITERALS, ...TYPED_LITERALS]].map((items) =>
    fc.constantFrom(...items),
  );
  const query = fc
    .tuple(literal, trivia, fc.oneof(fc.constant('database'), name), trivia, trivia, literal)
    .map(([a, b, callee, c, d, e]) => `print ${a},${b}toscalar(${callee}${c}(${d}"Secret").T), ${e}`);
  let resolvedCount = 0;
  await fc.assert(
    fc.property(query, (kql) => {
      fc.pre(listCalledFunctions(kql)?.includes('database') === true);
      const [reference] = findReferences(kql);
      expect(reference).toBeDefined();
      if (reference.kind === 'unverifiable') return;
      expect(listReferenceTexts(kql)).toEqual(['database("Secret")']);
      resolvedCount++;
    }),
    { ...seeded, numRuns: 600 },
  );
  expect(resolvedCount).toBeGreaterThan(10);
});
