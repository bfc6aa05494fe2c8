import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { checkFiles, collectValidRules } from '../../../src/cli/commands/validate/check.ts';
import { Catalog } from '../../../src/cli/commands/validate/database/catalog.ts';
import { parseSchemas } from '../../../src/cli/commands/validate/database/schemas.ts';
import { createManifest, excludeUndated, WINDOWED } from '../manifests.ts';

const IN = 'where At between (_startTime .. _endTime)';
const RANGE = { requestId: 'a', startTime: '2026-01-01T00:00:00Z', endTime: '2026-01-02T00:00:00Z' };
const createColumns = (types) => Object.entries(types).map(([Name, CslType]) => ({ Name, CslType }));
const T = {
  OrderedColumns: createColumns({ At: 'datetime', Host: 'string', Value: 'real', _size: 'long', Bag: 'dynamic' }),
};
const schemas = parseSchemas({
  Databases: {
    metrics: {
      Tables: {
        T,
        Totals: { OrderedColumns: [...createColumns({ At: 'datetime' }), { Name: 'Total', Type: 'System.Double' }] },
      },
      MaterializedViews: { Latest: T },
      ExternalTables: { Archive: T },
      Functions: {
        Above: {
          InputParameters: [
            { Name: 'rows', Columns: createColumns({ Value: 'real' }) },
            { Name: 'least', CslType: 'real', CslDefaultValue: '1.5' },
          ],
          Body: '{ rows | where Value > least }',
        },
        Columns: { InputParameters: [], Body: '{ datatable(At: datetime) [] }' },
        SameColumns: { InputParameters: [], Body: '{ union Columns, Columns() }' },
        Recursive: { InputParameters: [], Body: '{ Recursive }' },
        NotEmpty: { InputParameters: [], Body: '{ T }' },
        Recent: { InputParameters: [], Body: '{ T | project At, Host }' },
      },
    },
    Logs: { Tables: { Lines: T, Hosts: { OrderedColumns: createColumns({ Host: 'string' }) } } },
  },
});

async function findProblems(specs, labels?) {
  const files = specs.map((spec, index) => ({
    path: `${index}.yaml`,
    text: stringify(createManifest(`r${index}`, spec)),
  }));
  const { findings } = await checkFiles(files, { labels, catalog: new Catalog(schemas, collectValidRules(files)) });
  return excludeUndated(findings).map(({ severity, code, message }) => `${severity} ${code} ${message}`);
}

test.each([
  [{ body: `Tt | ${IN} | summarize avg(Value) by Host` }, "error UnknownName .*'Tt'"],
  [{ body: `${WINDOWED} | summarize avg(Valeu)` }, "error UnknownName .*'Valeu'"],
  [{ body: `${WINDOWED} | extend Twice = Double(Value)` }, "error UnknownName .*'Double'"],
  [{ body: `Recent() | ${IN} | project Value` }, "error UnknownName .*'Value'"],
  [{ body: `database("Logs").Line | ${IN}` }, "error UnknownName .*'Line'"],
  [{ body: `${WINDOWED} | where At <= _endtime` }, 'error MisspeltVariable'],
  [{ body: `${WINDOWED} | where Host > 5` }, 'warning Kql'],
  [{ body: `union NotEmpty, (${WINDOWED})` }, 'warning SourceUnbounded .*NotEmpty'],
  [{ body: `Totals | join (${WINDOWED}) on $left.Total == $right.Value` }, 'warning SourceUnbounded .*takes At from'],
  [{ database: 'Metric' }, 'error UnknownName .*no database Metric'],
  [
    { backfill: { ...RANGE, onExisting: 'Replace', replaceWhere: 'Dropped == _startTime' } },
    "notice UnknownName Unless request a has ended.*'Dropped'",
  ],
  [{ replaceWhere: 'Time == _startTime' }, "error UnknownName .*'Time'"],
  [
    { table: 'Totals', body: `${WINDOWED} | summarize Total = count() by bin(At, 1h)` },
    'error ColumnType .*long .*real',
  ],
  [
    { table: 'Totals', body: `${WINDOWED} | summarize Sum = sum(Value) by bin(At, 1h)` },
    'warning ColumnRenamed .*Sum.*Total',
  ],
])('%j', async (spec, finding) => {
  expect(await findProblems([spec])).toEqual([expect.stringMatching(`^${finding}`)]);
});

test.each([
  { body: `union Latest, materialized_view("Latest"), external_table("Archive") | ${IN} | invoke Above()` },
  { body: `union database("Logs").Lines, database("Unseen").A, cluster("far").database("B").C | ${IN} | project Any` },
  { body: `union Columns, Columns(), SameColumns, (${WINDOWED})` },
  { database: 'Logs', body: `Hosts | join (Lines | ${IN}) on Host | summarize count() by bin(At, 1h)` },
  { body: `union isfuzzy=true T, Absent | ${IN}` },
  { body: `${WINDOWED} | evaluate bag_unpack(Bag) | project FromData` },
  { body: `${WINDOWED} | where Bag.ok and Host == _zone | extend Bytes = _size + 1`, replaceWhere: 'At == _startTime' },
  { table: 'Totals', body: `${WINDOWED} | summarize Total = sum(Value), More = count() by bin(At, 1h)` },
  { table: 'Totals', body: `${WINDOWED} | project At` },
])('passes: %j', async (spec) => {
  expect(await findProblems([spec])).toEqual([]);
});

test('the stored functions that a query calls count towards its size', () => {
  const catalog = new Catalog(schemas, []);
  expect(catalog.getSchemaSize('NotEmpty') - catalog.getSchemaSize('T')).toBe('{ T }'.length);
});

test('a function that calls itself is not taken for an empty one', async () => {
  expect(await findProblems([{ body: `union Recursive, (${WINDOWED})` }])).toContainEqual(
    expect.stringMatching('^warning SourceUnbounded .*Recursive'),
  );
});

test('a stored function is parsed once', () => {
  const catalog = new Catalog(schemas, []);
  expect(catalog.parseFunction('Metrics', 'Recent')).toHaveLength(1);
  expect(catalog.parseFunction('Metrics', 'Recent')).toBe(catalog.parseFunction('metrics', 'Recent'));
});

test('with labels, a name that is neither a label nor a column is unknown', async () => {
  const body = `${WINDOWED} | extend Bytes = _size, Tier = _tier, Zone = _zone`;
  expect(await findProblems([{ body }], { tier: 'a' })).toEqual([expect.stringMatching("UnknownName .*'_zone'")]);
});

test('tables that other rules make are known with their columns, in any order', async () => {
  const chain = (column) => [
    { table: 'C', body: `B | ${IN} | project ${column}` },
    { table: 'B', body: `A | ${IN} | project At, Twice = 2 * Mean` },
    { table: 'A', body: `${WINDOWED} | summarize Mean = avg(Value) by bin(At, 1h)` },
  ];
  expect(await findProblems(chain('Twice'))).toEqual([]);
  expect(await findProblems(chain('Mean'))).toEqual([expect.stringMatching("UnknownName .*'Mean'")]);
});

test('an explanation follows stored functions to their tables and to the rules that write them', async () => {
  const items = [
    createManifest('up', { table: 'T', body: `Totals | ${IN}` }),
    createManifest('down', { body: `NotEmpty | ${IN}` }),
  ];
  const files = [{ path: 'f.json', text: JSON.stringify({ kind: 'List', items }) }];
  const explainDown = async (catalog?) => (await checkFiles(files, { catalog, explain: true })).explanations?.[1];
  expect(await explainDown()).toMatchObject({ watched: [{ table: 'NotEmpty' }], waitsFor: [] });
  expect(await explainDown(new Catalog(schemas, collectValidRules(files)))).toMatchObject({
    watched: [{ table: 'T', timeColumn: 'At' }],
    waitsFor: [{ rule: 'up', inferred: true }],
  });
});
