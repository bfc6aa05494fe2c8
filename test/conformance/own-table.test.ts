// A body that reads its own table, when one of its windows is compared or written again.
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { TIMEOUT_MS, openEndpoint } from './endpoint.ts';
import { BY_TIME, createHourRange, createWriter } from './port-contract.ts';

vi.setConfig({ testTimeout: 2 * TIMEOUT_MS, hookTimeout: TIMEOUT_MS });

let endpoint;
let kusto;

beforeAll(async () => {
  endpoint = await openEndpoint({ consistency: 'strong', updateAcceptsTableFunction: true });
  kusto = new KustoClient(new KustoConnection(await createConnectionSettings(endpoint.url)), HOUR);
});

afterAll(() => endpoint?.close());

/** Writes hours 0 to 2, each as one row with the number of rows before it. `Out` and `Own` are placeholders. */
async function setUp({ source = 'Out', lets = '', stamp = '_startTime', storedFunction = '', written = 3 } = {}) {
  const table = endpoint.newTableName();
  const substitute = (text) => text.replaceAll(/\bOut\b/g, table).replaceAll(/\bOwn\b/g, endpoint.database);
  await endpoint.run(`.create table ${table} (Timestamp:datetime, Seen:long, Older:datetime)`);
  if (storedFunction)
    await endpoint.run(`.create-or-alter function ${endpoint.newFunctionName(table)}${substitute(storedFunction)}`);
  const body = substitute(`${lets}${source} | summarize Seen = count() | project Timestamp = ${stamp}, Seen`);
  const spec = { database: endpoint.database, table, interval: '1h', body };
  const { rule, problem } = resolveRule({ namespace: 'conformance', name: 'rule' }, spec, {});
  if (problem) throw new Error(problem);
  const writer = createWriter({ kusto, rule, waitUntil: endpoint.waitUntil });
  const write = async (hour, changes = {}) => {
    const { state, reason } = await writer.write(createHourRange(hour), { tag: randomUUID(), ...changes });
    if (state !== 'Completed') throw new Error(reason);
  };
  for (let hour = 0; hour < written; hour++) await write(hour);
  return {
    write,
    compare: async (predicate, projection?) =>
      (await kusto.compare(rule, projection ?? (await writer.project()), predicate, [createHourRange(1)]))[0],
    readCounts: async () =>
      (await endpoint.run(`table("${table}") | sort by Timestamp asc, Seen asc`)).map(({ Seen }) => Seen),
  };
}

async function expectUnchangedByRewrite(options, predicate) {
  const { write, compare, readCounts } = await setUp(options);
  expect(await compare(predicate)).toMatchObject({ oldRows: 1, strayRows: 0, same: true });
  await write(1, { kind: 'Replace', predicate });
  expect(await readCounts()).toEqual([0, 1, 2]);
}

test.each([
  { source: 'Out' },
  { source: "['Out']" },
  { source: 'table("Out")' },
  { source: 'database("Own").Out' },
  { source: 'database("Own").table("Out")' },
  { source: 'Out | extend Out = 1 | where Out == 1' },
  { source: 'Out', lets: 'let Out = table("Out") | where Seen >= 0;' },
  { source: 'Out', lets: 'let Rows = Out; let Out = Rows | where Seen >= 0;' },
  { source: 'Rows()', lets: 'let Rows = () { Out };' },
  { source: 'Out', storedFunction: '() { table("Out") // all rows\n| project Seen }' },
  { source: 'Out(0)', storedFunction: '(least:long) { table("Out") | where Seen >= least }' },
  { source: 'database("Own").Out', storedFunction: '() { table("Out") | project Seen }' },
  { source: 'table("Out")', storedFunction: '() { table("Out") | take 0 }' },
])('the body reads only earlier rows with %j', (options) => expectUnchangedByRewrite(options, BY_TIME));

test.each([
  ['_startTime', { anyOf: [{ timeColumn: 'Older', labels: [] }, BY_TIME] }],
  ['_startTime', { text: 'Timestamp between (_startTime .. _endTime) // one window\nand Seen !in (-1)' }],
  ['_startTime', { text: '(_startTime <= Timestamp and _endTime >= Timestamp)' }],
  ['_startTime', { text: 'bin(Timestamp, 1h) == _startTime or Older == _startTime' }],
  ['_endTime', { text: 'Timestamp == _endTime' }],
  ['_endTime + 1tick', { text: 'Timestamp == _endTime + 1tick' }],
  ['_endTime + 1tick', { text: 'Timestamp > _startTime and Timestamp <= _endTime + 1tick' }],
  ['_endTime + 1tick', { text: 'Timestamp - 1h between (_startTime .. _endTime)' }],
])('rows stamped with %s are isolated by %j', (stamp, predicate) => expectUnchangedByRewrite({ stamp }, predicate));

test('rows that the predicate excludes stay visible, since another rule may write them as the source', async () => {
  const { compare } = await setUp();
  const predicate = { text: 'Timestamp between (_startTime .. _endTime) and Seen < 2' };
  // The row of hour 2 is visible beside that of hour 0, so the new row counts 2 and is no longer matched.
  expect(await compare(predicate)).toMatchObject({ oldRows: 1, newRows: 1, strayRows: 1 });
});

test('an Append that refills a window does not read later rows', async () => {
  const { write, readCounts } = await setUp({ written: 1 });
  await write(2);
  await write(3);
  await write(1, { predicate: BY_TIME });
  expect(await readCounts()).toEqual([0, 1, 1, 2]);
});

test('a Replace with deletesNothing keeps the matched rows, and does not read them', async () => {
  const { write, readCounts } = await setUp();
  await write(1, { kind: 'Replace', predicate: BY_TIME, deletesNothing: true });
  expect(await readCounts()).toEqual([0, 1, 1, 2]);
});

test.each([
  [{ source: 'union Out*' }, BY_TIME, /may read its own table \w+ through \w+\*/],
  [{ source: 'table(name)', lets: 'let name = "Out";' }, BY_TIME, /through table\(name\)/],
  [{ source: 'table("Out", "hotcache")' }, BY_TIME, /through table\(/],
  [{ source: 'cluster("other").database("Own").Out' }, BY_TIME, /through cluster\(/],
  [{ storedFunction: '() { table("Out", "hotcache") }' }, BY_TIME, /through table\(/],
  [{}, { text: 'hourofday(Timestamp) == hourofday(_startTime)' }, /replaceWhere does not show/],
  [{}, { text: 'Timestamp <= _endTime' }, /replaceWhere does not show/],
  [{}, { text: 'Timestamp !between (_startTime .. _endTime)' }, /replaceWhere does not show/],
  [{}, { text: 'Timestamp == _startTime or Seen == 1' }, /replaceWhere does not show/],
])('%j with %j is refused', async (options, predicate, message) => {
  const { compare } = await setUp({ ...options, written: 0 });
  await expect(compare(predicate, [{ name: 'Seen', column: 'Seen', type: 'long' }])).rejects.toMatchObject({
    kind: 'refused',
    message: expect.stringMatching(message),
  });
});
