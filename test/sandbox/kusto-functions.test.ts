import { afterEach, beforeEach, expect, test } from 'vitest';
import { startKusto } from './kusto/index.ts';

let kusto;
let run;

beforeEach(async () => {
  kusto = await startKusto({ databases: ['Metrics', 'Other'] });
  ({ run } = kusto.database());
  await run('.set-or-append T <| range n from 1 to 4 step 1');
});

afterEach(() => kusto.stop());

test('functions take scalar arguments with defaults, and call each other', async () => {
  await run('.create-or-alter function Scale(x:long, factor:long = 10) { x * factor }');
  await run('.create-or-alter function Two() { 2 }');
  await run(`.create-or-alter function with (folder = "Views") Above(low:long = 3) {
    let Rows = T | where n > low;
    Rows | project n = Scale(n)
  }`);
  await run('.create-or-alter function Top() { Above(Two) | summarize total = sum(n) }');
  expect(await run('Above()')).toEqual([{ n: 40 }]);
  expect(await run('Top')).toEqual([{ total: 70 }]);
  expect(await run('let T = print n = 0; Top() | extend twice = Scale(total, Two())')).toEqual([
    { total: 70, twice: 140 },
  ]);
  expect(await kusto.database('Other').run('let two = 2; database("Metrics").Above(two) | count')).toEqual([
    { Count: 2 },
  ]);
});

test('a function hides a table of its name, and table() reads the table', async () => {
  await run('.create-or-alter function T() { table("T") | where n > 3 | project m = n }');
  expect(await run("['T']")).toEqual([{ m: 4 }]);
  expect(await run('T | getschema')).toMatchObject([{ ColumnName: 'm' }]);
  expect(await run('table("T") | summarize total = sum(n)')).toEqual([{ total: 10 }]);
  await run('.drop function T');
  expect(await run('T | count')).toEqual([{ Count: 4 }]);
});

test('an altered function gives its new result, and keeps its own datetime literals', async () => {
  for (const day of ['2026-01-01T00:00:00Z', '2026-01-02T00:00:00Z']) {
    await run(`.create-or-alter function Day() { datetime(${day}) }`);
    expect(await run('print other = datetime(2020-01-01T00:00:00Z), day = Day()')).toMatchObject([{ day }]);
  }
});

test('a body is validated unless skipvalidation is set, and recursion is refused', async () => {
  await expect(run('.create-or-alter function F() { Missing }')).rejects.toThrow(/Semantic error/);
  await run('.create-or-alter function with (skipvalidation = "true") F() { F() }');
  await expect(run('F')).rejects.toThrow(/Semantic error/);
});

test('functions are listed by .show and in the schema', async () => {
  await run(
    '.create-or-alter function with (docstring = "Rows", folder = "Views") F(low:long = 1) { T | where n > low }',
  );
  const common = { Name: 'F', Body: '{ T | where n > low }', Folder: 'Views', DocString: 'Rows' };
  expect(await run('.show functions')).toEqual([{ ...common, Parameters: '(low:long = 1)' }]);
  expect(await run('.show function F')).toEqual(await run('.show functions | where Name has_any ("G", "f")'));
  const [{ DatabaseSchema }] = await run('.show database Metrics schema as json');
  expect(JSON.parse(DatabaseSchema).Databases.Metrics.Functions).toEqual({
    F: {
      ...common,
      InputParameters: [{ Name: 'low', Type: 'System.Int64', CslType: 'long', CslDefaultValue: '1' }],
      FunctionKind: 'UnknownFunction',
      OutputColumns: [],
    },
  });
  await run('.drop function F');
  await run('.drop function F ifexists');
  await expect(run('.show function F')).rejects.toThrow(/was not found/);
});
