// Everything that the adapter sends, read with Microsoft's grammar.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { showTags, showTagSizes } from '../../src/kql/commands/commands.ts';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { KustoError } from '../../src/kusto/port.ts';
import { LogReports } from '../../src/kusto/client/reports.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { createCommandEntry, createLogQuery, createLedgerEntry } from '../conformance/port-contract.ts';
import { type Kusto, startKusto } from '../sandbox/kusto/index.ts';
import { getHourTime, BODY, createHourRange, buildRule } from './fixtures.ts';
import { getStatementKind, findPipelineErrors } from './kusto-grammar.ts';

const ID = '0f8fad5b-d9cb-469f-a165-70867728950e';
const rule = buildRule(
  { table: "Bob's hourly-totals", body: `set notruncation;\r\nlet floor = 1;\r\n${BODY}; // done` },
  { labels: { region: 'east', 'example.com/tier': 'gold' } },
);
const { database } = rule;
const columns = [
  { name: 'Time stamp', type: 'datetime' },
  { name: 'by', type: 'real' },
];
const projection = [
  { name: 'Timestamp', type: 'datetime', column: 'Time stamp' },
  { name: 'by', type: 'real', column: 'by' },
  { name: 'Gone', type: 'string', column: 'Gone', optional: true },
];
const inferred = { timeColumn: 'Time stamp', labels: [['by', '"']] };
const typed = { text: "['Time stamp'] between (_startTime .. _endTime) // one\nand ['_example.com/tier'] !has 'x'" };
const source = { table: 'Raw rows', timeColumn: 'Time stamp', beforeMs: HOUR, afterMs: 0 };
const windows = [createHourRange(0), createHourRange(1)];

const scanned = { ...rule, usesScan: true, scan: { timeColumns: projection.map(({ name }) => name) } };
const cumulative = buildRule({ table: rule.table, body: `table("${rule.table}") | count` });

const sends = [createHourRange(0), createHourRange(0, 3)].flatMap((range) =>
  [
    { kind: 'Append', tag: 'sr2:a', backdate: true },
    { kind: 'Replace', predicate: typed },
    { kind: 'Replace', predicate: inferred },
  ].map((mode) => [
    { rule, range, projection, ...mode },
    { clientRequestId: 'id', remainingMs: () => HOUR },
  ]),
);
const cumulativeSends = [
  { kind: 'Append', tag: 'sr2:a', backdate: false, predicate: typed },
  { kind: 'Replace', predicate: inferred, deletesNothing: true },
].map((mode) => [
  { rule: cumulative, range: createHourRange(0), projection, ...mode },
  { clientRequestId: 'id', remainingMs: () => HOUR },
]);
/** A refused query is followed by a look at whether its table exists. */
const QUERY = ['Query', 'ShowTableSchemaAsJson'];

/** For each method: the kinds of text that it sends, and the arguments of each call to make. */
const METHODS: Record<string, [kinds: string[], ...calls: unknown[][]]> = {
  send: [['SetOrAppendTable', 'TableDataUpdate', 'ShowFunctions'], ...sends, ...cumulativeSends],
  getOperations: [['ShowOperations'], [database, [ID]], [database, [ID, ID]]],
  readOperationsLog: [['ShowOperations'], [database, getHourTime(0), []], [database, getHourTime(0), [ID]]],
  readCommandsLog: [['ShowCommands'], [database, getHourTime(0), ['a', 'b']]],
  listDataOperations: [
    ['ShowDataOperations'],
    [
      database,
      [
        { since: getHourTime(0), idPart: 'one' },
        { since: getHourTime(1), idPart: 'other' },
      ],
    ],
  ],
  cancel: [['CancelOperation'], [database, ID]],
  getCapacity: [['ShowCapacity'], [database]],
  getDatabaseSchema: [['ShowDatabaseSchemaAsJson'], [database]],
  hasTag: [['ShowTableExtents'], [rule, 'sr2:a']],
  hasUntaggedRows: [['ShowTableExtents'], [rule, getHourTime(0)]],
  listTags: [['ShowTableExtents'], [rule, 'sr2:', getHourTime(0)]],
  getResultColumns: [['Query'], [rule, createHourRange(0)]],
  getResultRows: [['Query'], [rule, createHourRange(0), 5]],
  getTableColumns: [['ShowTableSchemaAsJson'], [rule]],
  createTable: [['CreateTable'], [{ database, table: 'New one' }, columns]],
  addColumns: [['CreateMergeTable'], [{ database, table: 'New one' }, columns]],
  getRetention: [
    ['Table', 'Database'].flatMap((entity) =>
      ['Retention', 'ExtentTagsRetention', 'Merge'].map((policy) => `Show${entity}Policy${policy}`),
    ),
    [{ database, table: 'Missing one' }],
  ],
  getTableDetails: [['ShowTablesDetails'], [database], [database, [rule.table, 'T']]],
  listFunctions: [['ShowFunctions'], [database, [rule.table, 'T']], [database]],
  findOldestRowTime: [['Query'], [database, source, getHourTime(0)]],
  hasRows: [['Query'], [rule]],
  listViews: [['ShowMaterializedViews'], [rule]],
  findOccupiedTime: [QUERY, [rule, inferred, createHourRange(0), HOUR]],
  findArrivals: [['Query'], [database, source, { ingestedAfter: getHourTime(1), from: getHourTime(0), binMs: HOUR }]],
  compare: [
    [...QUERY, 'ShowFunctions'],
    [cumulative, projection, typed, windows],
    [rule, projection, typed, windows],
    [scanned, projection, typed, windows],
    [rule, projection, inferred, [createHourRange(0)]],
  ],
  compareScanWithLegs: [['Query'], [scanned, projection, [createHourRange(0, 2), createHourRange(5, 7)]]],
  findSourceGaps: [
    QUERY,
    [scanned, typed, source, createHourRange(0, 3), HOUR],
    [scanned, { anyOf: [inferred, { timeColumn: 'Old', labels: [] }] }, source, createHourRange(0, 3), HOUR],
  ],
  countMatches: [QUERY, [rule, typed, windows], [rule, inferred, [createHourRange(0)]]],
  checkSourceRows: [['Query'], [database, source, windows], [database, source, [createHourRange(0)]]],
  readMatchingRows: [['Query'], [rule, typed, createHourRange(0), 3]],
  createLog: [
    ['CreateMergeTable', 'ShowTableSchemaAsJson', 'ShowTablePolicyRetention', 'AlterTablePolicyRetention'],
    ['Empty'],
  ],
  appendLog: [
    ['IngestInlineIntoTable'],
    [database, [createLedgerEntry(), createCommandEntry({ error: '"\'// .drop' })]],
  ],
  listLedgerTables: [['Query'], [database]],
  findOrphanCandidates: [['Query'], [database, []], [database, ['uid', '"\'// .drop']]],
  readLog: [
    ['Query'],
    [database, createLogQuery({ topics: [] })],
    [
      database,
      createLogQuery({
        topics: [{ table: 'T' }, { table: `U'"`, writer: 'w' }, { table: 'U', queryHash: 'h' }],
        includesOlder: true,
      }),
    ],
  ],
  readLoggedCommands: [['Query'], [rule, 'writer', createHourRange(0)]],
  readHistory: [['Query'], [rule, 'writer', 20]],
  readCheckCosts: [['ShowCommandsAndQueries'], [database, getHourTime(0)]],
  readCosts: [['Query'], [database, getHourTime(0)]],
};

let server: Kusto;
let connection: KustoConnection;

beforeAll(async () => {
  // Without this policy, the adapter would not send the command for the database's.
  server = await startKusto({ databases: [database, 'Empty'], hasTagRetentionPolicy: true });
  connection = new KustoConnection(await createConnectionSettings(server.url));
  await new KustoClient(connection, HOUR).createLog(database);
});

afterAll(() => server.stop());

const methods = [KustoClient, LogReports].flatMap((Class) =>
  Object.getOwnPropertyNames(Class.prototype).flatMap((name) => (name === 'constructor' ? [] : { name, Class })),
);

test.each(methods)('$name sends only what the grammar knows', async ({ name, Class }) => {
  expect(METHODS).toHaveProperty(name);
  const [kinds, ...calls] = METHODS[name];
  const subject: any = Class === KustoClient ? new KustoClient(connection, HOUR) : new LogReports(connection);
  const before = server.requests.length;
  for (const args of calls)
    await subject[name](...args).catch((error: unknown) => expect(error).toBeInstanceOf(KustoError));
  const texts = new Set(server.requests.slice(before).map(({ text }) => text));
  expect(new Set([...texts].map(getStatementKind))).toEqual(new Set(kinds));
  expect([...texts].filter((text) => /^\.show .* \| /.test(text)).flatMap(findPipelineErrors)).toEqual([]);
});

test('so do the later pages of a search for tags', () => {
  const texts = [
    showTagSizes(rule.table, 'sr2:', createHourRange(0)),
    showTags(rule.table, 'sr2:', createHourRange(0)),
  ];
  expect(texts.map(getStatementKind)).toEqual(['ShowTableExtents', 'ShowTableExtents']);
  expect(texts.flatMap(findPipelineErrors)).toEqual([]);
});

test('an unknown command and an unknown column are noticed', () => {
  expect(findPipelineErrors('.show tables details | project TableNumber')).toHaveLength(1);
  expect(getStatementKind('.shw tables')).toBe('');
});
