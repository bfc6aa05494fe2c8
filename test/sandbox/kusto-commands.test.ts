import { Client, ClientRequestProperties } from 'azure-kusto-data';
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { buildArrivalsQuery } from '../../src/kql/commands/row-queries.ts';
import { addColumns } from '../../src/kql/commands/commands.ts';
import { appendCommands, LOG_COLUMNS, readLog } from '../../src/kql/commands/log.ts';
import { MILDEST_PROFILE } from './kusto/behaviors.ts';
import { createRowlessEngine, startKusto } from './kusto/index.ts';
import { pollUntil } from './wait-until.ts';

vi.setConfig({ testTimeout: 60_000 });

let kusto;
let client;
let database;

beforeEach(async () => {
  // These tests expect exact replies. The conformance suite's probes test the other answers.
  kusto = await startKusto({
    ...MILDEST_PROFILE,
    concurrentUpdates: 'conflict',
    overlappingTagWrites: 'both',
    commandBooleans: 'number',
    limitFailureStatus: 200,
    databases: ['Metrics', 'Logs'],
  });
  client = new Client(kusto.url);
  database = kusto.database();
});

afterEach(async () => {
  client.close();
  await kusto.stop();
});

async function runCommand(text, { db = 'Metrics', id, timeoutMs } = {}) {
  const properties = new ClientRequestProperties();
  properties.clientRequestId = id;
  if (timeoutMs) properties.setClientTimeout(timeoutMs);
  return (await client.executeMgmt(db, text, properties)).primaryResults[0].toJSON().data;
}

const getRefusal = (text, options) =>
  runCommand(text, options).catch(({ response }) => ({
    status: response.status,
    message: response.data.error['@message'],
  }));
const formatIngestGuard = (key) => `with (tags='["ingest-by:${key}"]', ingestIfNotExists='["${key}"]')`;
const appendText = (query = 'print n = 1', properties = '') => `.set-or-append async ['T'] ${properties} <| ${query}`;
const start = async (text = appendText(), options = {}) => (await runCommand(text, options))[0].OperationId;
const getOperation = async (id) => (await runCommand(`.show operations (${id})`))[0];
const waitForEnd = (id) => pollUntil(() => getOperation(id).then((row) => row.State !== 'InProgress' && row));
const write = async (text) => waitForEnd(await start(text));
const countTaggedExtents = async (key) =>
  (await runCommand(`.show table ['T'] extents where tags has "ingest-by:${key}" | count`))[0].Count;

test('columns match by position, and another type fails the operation', async () => {
  await write(appendText('print a = "a", b = "b"'));
  await write(appendText('print b = "b", a = "a"'));
  expect(await write(appendText('print a = "a", b = 1'))).toMatchObject({
    State: 'Failed',
    ShouldRetry: 0,
    Status: "Query schema does not match table schema. QuerySchema=('string,long'), TableSchema=('string,string')",
  });
  expect(await database.run('T')).toEqual([
    { a: 'a', b: 'b' },
    { a: 'b', b: 'a' },
  ]);
});

test('added columns are empty in old rows, and a type cannot change', async () => {
  await write();
  await runCommand(`.create-merge table ['T'] (['s t']:string, ['r']:real)`);
  expect(await database.run('T')).toEqual([{ n: 1, 's t': '', r: null }]);
  expect(await getRefusal('.create-merge table T (n:real)')).toMatchObject({
    status: 400,
    message: expect.stringContaining('from long to real'),
  });
});

test.each(['Completed', 'Skipped', 'Failed'])('a tag hit writes nothing and can end as %s', async (state) => {
  kusto.settings.tagHitState = state;
  await write(appendText('print n = 1', formatIngestGuard('k')));
  expect((await write(appendText('print n = 2', formatIngestGuard('k')))).State).toBe(state);
  expect(await database.run('T')).toEqual([{ n: 1 }]);
  expect(kusto.writes.map(({ committed }) => committed)).toEqual([true, false]);
});

test('two overlapping commands defeat a tag', async () => {
  const held = kusto.faultWrites({ hold: true }, { times: 2 });
  const ids = [
    await start(appendText('print n = 1', formatIngestGuard('k'))),
    await start(appendText('print n = 1', formatIngestGuard('k'))),
  ];
  expect(await countTaggedExtents('k')).toBe(0);
  held.release();
  await Promise.all(ids.map(waitForEnd));
  expect(await countTaggedExtents('k')).toBe(2);
});

test('the record of a write has its window, and a fault can select by it', async () => {
  const hour = (hh) =>
    appendText(
      `let _startTime=datetime(2026-01-01T${hh}:00:00Z);\nlet _endTime=datetime(2026-01-01T${hh}:59:59.9999999Z);\nprint _endTime`,
    );
  kusto.faultWrites({ state: 'Abandoned', reason: 'node lost' }, { table: 'T', start: '2026-01-01T01:00:00Z' });
  await write(hour('00'));
  expect(await write(hour('01'))).toMatchObject({ State: 'Abandoned', Status: 'node lost', ShouldRetry: 1 });
  expect(kusto.commits).toMatchObject([
    { table: 'T', rowsAdded: 1, window: { start: Date.UTC(2026, 0, 1, 0), end: Date.UTC(2026, 0, 1, 1) } },
  ]);
});

test('a failed operation can still have committed', async () => {
  kusto.faultWrites({ state: 'Failed', commits: true });
  expect((await write(appendText('print n = 1', formatIngestGuard('k')))).State).toBe('Failed');
  expect(await countTaggedExtents('k')).toBe(1);
});

test('an update shows old rows until it shows new ones', async () => {
  await database.run('.set-or-append T <| datatable(k:string, n:long)["x", 1, "y", 1]');
  const held = kusto.faultWrites({ hold: true });
  const id = await start(
    `.update async table ['T'] delete Old append New <| let New = print k = "x", n = 2; let Old = ['T'] | where (k == "x"); // done`,
  );
  expect(await database.run('T | summarize sum(n), count()')).toEqual([{ sum_n: 2, count_: 2 }]);
  held.release();
  expect(await waitForEnd(id)).toMatchObject({ State: 'Completed', Operation: 'TableUpdate' });
  expect(await database.run('T | sort by k asc')).toEqual([
    { k: 'x', n: 2 },
    { k: 'y', n: 1 },
  ]);
  expect(kusto.commits).toMatchObject([{ rowsAdded: 1, rowsRemoved: 1 }]);
});

test('deleting the last row of an extent takes its tag away', async () => {
  await write(appendText('range n from 1 to 2 step 1', formatIngestGuard('k')));
  await database.run('.delete table T records <| T | where n == 1');
  expect(await countTaggedExtents('k')).toBe(1);
  await database.run('.delete table T records <| T | where n == 2');
  expect(await countTaggedExtents('k')).toBe(0);
});

test('a write beyond capacity is throttled until a slot frees', async () => {
  Object.assign(kusto.settings, { capacity: 2, otherIngestions: 1 });
  const held = kusto.faultWrites({ hold: true });
  const id = await start();
  expect(await runCommand('.show capacity ingestions')).toMatchObject([{ Total: 2, Consumed: 2, Remaining: 0 }]);
  await expect(start()).rejects.toMatchObject({ name: 'ThrottlingError' });
  held.release();
  await waitForEnd(id);
  expect((await write()).State).toBe('Completed');
});

test('a write lasts its run time', async () => {
  kusto.settings.runTimeMs = 200;
  expect((await write()).Duration).toBeGreaterThanOrEqual(195);
});

test('a cancelled write leaves no rows, unless it ignores the cancel', async () => {
  kusto.faultWrites({ hold: true });
  kusto.faultWrites({ hold: true, ignoreCancel: true });
  const ids = [await start(), await start(appendText('print n = 2'))];
  for (const id of ids) await runCommand(`.cancel operation ${id}`);
  kusto.clearFaults();
  expect((await Promise.all(ids.map(waitForEnd))).map(({ State }) => State)).toEqual(['Canceled', 'Completed']);
  expect(await database.run('T')).toEqual([{ n: 2 }]);
});

test('a refused write never runs; one whose reply is lost does', async () => {
  kusto.faultWrites({ refuse: 403, reason: 'no role' });
  kusto.faultWrites({ reply: 'reset' });
  expect(await getRefusal(appendText(), { id: 'refused' })).toEqual({ status: 403, message: 'no role' });
  await expect(start(appendText(), { id: 'lost' })).rejects.toMatchObject({ code: 'ECONNRESET' });
  await pollUntil(() => kusto.running === 0);
  const log = await runCommand(
    '.show commands | where ClientActivityId in ("refused", "lost") | project ClientActivityId, State',
  );
  expect(log).toEqual([{ ClientActivityId: 'lost', State: 'Completed' }]);
});

test('a delayed request runs after its sender has given up', async () => {
  const delayed = kusto.faultWrites({ delay: true });
  await expect(start(appendText(), { timeoutMs: 200 })).rejects.toMatchObject({ code: 'ECONNABORTED' });
  await pollUntil(() => delayed.hits.length === 1);
  expect(database.columns('T')).toBeUndefined();
  delayed.release();
  await pollUntil(() => kusto.commits.length === 1);
  expect(await database.run('T')).toEqual([{ n: 1 }]);
});

test('the logs can lag, and ids can be forgotten', async () => {
  kusto.faultWrites({ logLagMs: 3_600_000 });
  await write();
  expect([await runCommand('.show operations'), await runCommand('.show commands')]).toEqual([[], []]);
  const { OperationId } = await write();
  kusto.forgetOperations('by-id');
  expect(await getOperation(OperationId)).toBeUndefined();
  expect(await runCommand('.show operations | project State')).toEqual([
    { State: 'InProgress' },
    { State: 'Completed' },
  ]);
  kusto.forgetOperations('everywhere');
  expect(await runCommand('.show operations')).toEqual([]);
});

test('an outage fails every request until it is released', async () => {
  const outage = kusto.outage();
  expect([(await getRefusal('.show tables')).status, (await getRefusal(appendText())).status]).toEqual([503, 503]);
  outage.release();
  expect(await runCommand('.show tables')).toEqual([]);
  expect(kusto.requests.map(({ status }) => status)).toEqual([503, 503, 200]);
});

test('the second of two creators of a table fails', async () => {
  kusto.settings.createTableMs = 3_600_000;
  const first = runCommand('.create table T (n:long)').catch(() => 'abandoned');
  await pollUntil(() => kusto.requests.length === 1);
  expect((await getRefusal('.create table T (n:long)')).message).toContain('already exists');
  client.close();
  expect(await first).toBe('abandoned');
});

test('databases are apart', async () => {
  await runCommand('.create table T (n:long)', { db: 'logs' });
  expect(await runCommand('.show tables', { db: 'Logs' })).toMatchObject([{ TableName: 'T' }]);
  expect((await getRefusal('.show table T schema as json')).message).toBe(
    "Entity ID 'T' of kind 'Table' was not found.",
  );
  expect((await getRefusal('.show tables', { db: 'Nope' })).message).toBe(
    "Entity ID 'Nope' of kind 'Database' was not found.",
  );
});

test('a policy is null until it is set', async () => {
  const shown = async () => JSON.parse((await runCommand(`.show database ['Metrics'] policy retention`))[0].Policy);
  expect(await shown()).toBeNull();
  await runCommand('.alter database Metrics policy retention ```{"SoftDeletePeriod": "30.00:00:00"}```');
  expect(await shown()).toEqual({ SoftDeletePeriod: '30.00:00:00' });
});

test.each([
  '.show cluster',
  '.show tables | sort by TableName',
  '.show tables | where TableName matches regex "T"',
  '.set-or-replace T <| print 1',
  '.set-or-append T with (distributed=true) <| print 1',
  '.set-or-append async T <| print hash_sha1("x")',
])('%s is not supported, and says so', async (text) => {
  expect(await getRefusal(text)).toEqual({
    status: 400,
    message: expect.stringContaining('not supported by the sandbox'),
  });
});

const getHourTime = (n) => Date.parse('2026-01-01T00:00:00Z') + n * 3_600_000;

test('a command of 200 windows declares each, and a fault can pick any of them', async () => {
  const legs = Array.from(
    { length: 200 },
    (_, n) =>
      `W(datetime(${new Date(getHourTime(n)).toISOString()}), datetime(${new Date(getHourTime(n + 1) - 1).toISOString().replace('Z', '9999Z')}))`,
  );
  await database.run('.set-or-append S <| range At from datetime(2026-01-01) to datetime(2026-02-01) step 10m');
  const text = appendText(
    `let W = (_startTime:datetime, _endTime:datetime) { S | where At between (_startTime .. _endTime) | summarize n = count() by bin(At, 1h) }; union ${legs.join(', ')}`,
  );
  kusto.faultWrites({ state: 'Failed' }, { start: getHourTime(200) });
  kusto.faultWrites({ state: 'Abandoned' }, { start: getHourTime(150) });
  expect([(await write(text)).State, (await write(text)).State]).toEqual(['Abandoned', 'Completed']);
  expect(kusto.commits[0].window).toEqual({ start: getHourTime(0), end: getHourTime(200) });
  expect(kusto.commits[0].windows[199]).toEqual({ start: getHourTime(199), end: getHourTime(200) });
  expect(await database.run('T | summarize dcount(At), sum(n)')).toEqual([{ dcount_At: 200, sum_n: 1200 }]);
});

test('inline ingestion is no write: it needs no slot and meets no write fault', async () => {
  await database.run('.create table T (n:long, s:string)');
  kusto.settings.capacity = 0;
  kusto.faultWrites({ refuse: 500 });
  const rows = Array.from({ length: 1234 }, (_, n) => `${n},"a,${n}"`);
  await runCommand(`.ingest inline into table T <|\n${rows.join('\n')}\n`);
  expect(await database.run('T | where s == strcat("a,", n) | count')).toEqual([{ Count: 1234 }]);
  expect([kusto.writes, kusto.commits]).toEqual([[], []]);
  expect(await getRefusal('.ingest inline into table T <|\n1,"open')).toMatchObject({ status: 400 });
});

const updateText = (rows = 'print n = 2') =>
  `.update async table T delete Old append New <| let New = ${rows}; let Old = T | where n > 0;`;

test('an update cannot be cancelled, fails another that overlaps it, and is not among the commands', async () => {
  await database.run('.set-or-append T <| print n = 1');
  const held = kusto.faultWrites({ hold: true });
  const first = await start(updateText());
  expect(await write(updateText())).toMatchObject({
    State: 'Failed',
    Status: expect.stringContaining('another operation currently working on'),
  });
  expect(await runCommand(`.cancel operation ${first}`)).toMatchObject([{ CancellationState: 'Cancel failed' }]);
  held.release();
  expect([(await waitForEnd(first)).State, (await write(updateText())).State]).toEqual(['Completed', 'Completed']);
  expect(await runCommand('.show commands')).toEqual([]);
});

test("an update needs the table's own column names, and an append needs the table", async () => {
  expect(await getRefusal('.append async T <| print n = 1')).toMatchObject({ status: 400 });
  await database.run('.create table T (n:long)');
  expect((await write('.append async T <| print other = 1')).State).toBe('Completed');
  expect((await write(updateText('print other = 2'))).Status).toContain('unexpected schema');
});

test('data operations lag, and leave out writes that made no extent', async () => {
  await waitForEnd(await start(appendText(), { id: 'mine;1' }));
  await waitForEnd(await start(appendText(), { id: 'theirs;1' }));
  await waitForEnd(await start(appendText('print n = 1 | where false'), { id: 'mine;2' }));
  kusto.settings.logLagMs = 600_000;
  await waitForEnd(await start(appendText(), { id: 'mine;3' }));
  expect(
    await runCommand(
      '.show data operations | where not(ClientActivityId has "theirs") and (Table contains "t") | project ClientActivityId, Size = strlen(Table)',
    ),
  ).toEqual([{ ClientActivityId: 'mine;1', Size: 1 }]);
});

test('table details give the effective retention, and views name their source', async () => {
  for (const name of ['A', 'B', 'C']) await database.run(`.create table ${name} (n:long)`);
  database.setPolicy('retention', { SoftDeletePeriod: '9.00:00:00' });
  database.setPolicy('retention', { SoftDeletePeriod: '2.00:00:00' }, 'B');
  const details = await runCommand(".show tables (A, ['B']) details");
  expect(details.map((row) => JSON.parse(row.RetentionPolicy).SoftDeletePeriod)).toEqual(['9.00:00:00', '2.00:00:00']);
  await database.run('.create materialized-view V on table B { B | summarize count() by n }');
  expect(await runCommand('.show materialized-views')).toMatchObject([{ Name: 'V', SourceTable: 'B' }]);
  await runCommand(`.alter-merge table A policy merge '{"Lookback":{"Kind":"All"}}'`);
  expect(JSON.parse((await runCommand('.show table A policy merge'))[0].Policy)).toEqual({ Lookback: { Kind: 'All' } });
});

test('rows show the tags that their extent has now', async () => {
  await write(appendText('print n = 1', formatIngestGuard('k')));
  expect(await database.run('T | project tags = extent_tags()')).toEqual([{ tags: ['ingest-by:k'] }]);
  database.dropTags('T');
  expect(await database.run('T | project tags = extent_tags()')).toEqual([{ tags: [] }]);
});

test('a reply past the size limit is an error, unless truncation is off', async () => {
  kusto.settings.maxReplyBytes = 1000;
  const query = 'range n from 1 to 1000 step 1';
  await expect(client.executeQuery('Metrics', query)).rejects.toThrow(/E_QUERY_RESULT_SET_TOO_LARGE|errors/);
  expect(
    (await client.executeQuery('Metrics', `set notruncation; ${query}`)).primaryResults[0].toJSON().data,
  ).toHaveLength(1000);
  for (let n = 0; n < 50; n++) await database.run(`.create table T${n} (n:long)`);
  // The SDK parses a command's error as one more row.
  const [tables] = (await client.executeMgmt('Metrics', '.show tables')).primaryResults;
  expect([...tables.rows()].at(-1).raw).toEqual({
    Exceptions: [expect.stringContaining('E_QUERY_RESULT_SET_TOO_LARGE')],
  });
});

test('the rowless engine keeps operations and tags', async () => {
  const rowless = await startKusto({ engine: createRowlessEngine() });
  onTestFinished(() => rowless.stop());
  client.close();
  client = new Client(rowless.url);
  expect((await write(appendText('anything at all', formatIngestGuard('k')))).State).toBe('Completed');
  expect(await countTaggedExtents('k')).toBe(1);
});

test('the rowless engine takes log entries, and gives back only heartbeats and its clock', async () => {
  const rowless = await startKusto({ engine: createRowlessEngine() });
  onTestFinished(() => rowless.stop());
  const { run } = rowless.database();
  const query = readLog('SummaryRuleLog', { operator: 'me', topics: [], after: 0, includesOlder: false });
  await expect(run(query)).rejects.toMatchObject({ status: 400 });
  await run(addColumns('SummaryRuleLog', LOG_COLUMNS));
  for (const command of appendCommands('SummaryRuleLog', [{ kind: 'Heartbeat', operator: 'me', time: 0, revision: 7 }]))
    await run(command);
  const At = expect.stringMatching(/^2.*Z$/);
  expect(await run(query)).toEqual([{ Part: 'Heartbeat', Operator: 'me', At, Revision: 7 }]);
  expect(await run('SummaryRuleLog | where Kind == "Command"')).toEqual([]);
  expect(
    await run(buildArrivalsQuery({ table: 'S', timeColumn: 'T' }, { ingestedAfter: 0, from: 0, binMs: 1000 })),
  ).toEqual([{ Part: 'Clock', At }]);
});

test('.alter-merge takes a retention policy as named properties', async () => {
  await runCommand('.create table T (n:long)');
  await runCommand('.alter-merge table T policy retention softdelete = 10d recoverability = disabled');
  const [{ Policy }] = await runCommand('.alter-merge table T policy retention softdelete = 36500d');
  expect(JSON.parse(Policy)).toEqual({ SoftDeletePeriod: '36500.00:00:00', Recoverability: 'Disabled' });
});

test('an inline field that does not fit its column is null', async () => {
  await database.run('.create table T (i:int, n:long, r:real, d:timespan)');
  await runCommand('.ingest inline into table T <|\n3000000000,9223372036854775808, ,soon\n-7,8,1e20,-01:00:00');
  expect(await database.run('T')).toEqual([
    { i: null, n: null, r: null, d: null },
    { i: -7, n: 8, r: 1e20, d: '-01:00:00' },
  ]);
});

test("a function's argument takes the type of its parameter", async () => {
  const query = 'let f = (x: real) { print v = x, cube = x * x * x }; f(5000000000)';
  expect(await database.run(query)).toEqual([{ v: 5e9, cube: 5e9 * 5e9 * 5e9 }]);
});
