// One suite for the simulation's Kusto and for the real adapter on the stand-in, so that the two cannot drift apart.
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { isSchemaError, matchColumns } from '../../src/kql/analysis/columns.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { formatRangeTag, getWriterPrefix } from '../../src/kql/commands/tags.ts';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { formatTime } from '../../src/model/time/time.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import { KustoCluster } from './kusto/cluster.ts';
import {
  createBinnedBody,
  createCountBody,
  endStamped,
  PREDICATES,
  RAW_COLUMNS,
  createRollupBody,
  createRunningTotalBody,
} from './kusto/queries.ts';
import { EPOCH, Process, World } from './world.ts';

const database = 'Metrics';
const WRITER = '0123456789ab';
const BY_TIME = { timeColumn: 'T', labels: [] };
const getSecondTime = (seconds) => EPOCH - HOUR + seconds * 1000;
const createRange = (from, to) => ({ startTime: getSecondTime(from), endTime: getSecondTime(to) });
const createRawRow = (seconds, Region, Value, Key = 'A') => ({ T: getSecondTime(seconds), Region, Key, Value });
// Nothing lies between 20 and 30.
const RAW_ROWS = [
  createRawRow(0, 'west', 1),
  createRawRow(1, 'east', 2),
  createRawRow(7, 'west', 4, 'B'),
  createRawRow(10, 'west', 8),
  createRawRow(31, 'east', 16),
];

function createSimulatedBackend() {
  const world = new World(1);
  world.isFaultPhase = false;
  const cluster = new KustoCluster(world);
  const client = cluster.clientFor(new Process(world, 'test', 0));
  const inVirtualTime =
    (call) =>
    async (...given) =>
      (await Promise.all([call(...given), world.runFor(500)]))[0];
  return {
    kusto: Object.fromEntries(Object.entries(client).map(([name, call]) => [name, inVirtualTime(call)])),
    now: () => world.now,
    ingest: (table, rows) =>
      cluster.database.create(table, RAW_COLUMNS).ingest(
        rows.map((cells) => ({ cells })),
        { createdAt: world.now, tags: [] },
      ),
    rows: (table) => cluster.database.existing(table).rows.map(({ cells }) => cells),
    drop: (table) => cluster.database.tables.delete(table),
    close: () => expect(world.violations).toEqual([]),
  };
}

async function createStandInBackend() {
  // These tests read what they have just written, and expect the answers that the simulation gives.
  const server = await startKusto({
    databases: [database],
    runTimeMs: 10,
    consistency: 'strong',
    logLagMs: 0,
    ingestionTimeLeadMs: 0,
    unknownOperationId: 'omitted',
  });
  const connection = new KustoConnection(await createConnectionSettings(server.url));
  const run = (text) => connection.execute(database, text, { remainingMs: () => 60_000 });
  const literal = ({ T, Region, Key, Value }) => `datetime(${formatTime(T)}), "${Region}", "${Key}", ${Value}`;
  const asCells = (row) => ({
    ...Object.fromEntries(Object.entries(row).filter(([, value]) => value !== null)),
    T: Date.parse(row.T),
  });
  return {
    kusto: new KustoClient(connection, HOUR),
    now: Date.now,
    ingest: (table, rows) =>
      run(
        `.set-or-append ${table} <| datatable(T:datetime, Region:string, Key:string, Value:long)[${rows.map(literal).join()}]`,
      ),
    rows: async (table) => (await run(table)).map(asCells),
    drop: (table) => run(`.drop table ${table}`),
    close: () => server.stop(),
  };
}

describe.each([
  ['the simulation', createSimulatedBackend],
  ['the adapter on the stand-in', createStandInBackend],
])('%s', (_, open) => {
  let backend;
  let kusto;
  let began;
  let serial = 0;

  beforeAll(async () => {
    backend = await open();
    kusto = backend.kusto;
    began = backend.now() - 1000;
    await backend.ingest('Raw', RAW_ROWS);
  });
  afterAll(() => backend.close());

  const newName = () => `Table${(serial += 1)}`;
  const ruleOf = (body, { table = newName(), region = 'west', interval = '10s' } = {}) =>
    resolveRule({ namespace: 'default', name: 'rule' }, { database, table, interval, body: body.text }, { region })
      .rule;
  const rowsOf = async ({ table }) => (await backend.rows(table)).sort((a, b) => a.T - b.T || a.Total - b.Total);
  const totalsOf = async (rule) => (await rowsOf(rule)).map(({ Total }) => Total);

  async function project(rule, range) {
    const result = await kusto.getResultColumns(rule, range);
    if (!(await kusto.getTableColumns(rule))) await kusto.createTable(rule, result);
    const { add, projection } = matchColumns(result, await kusto.getTableColumns(rule));
    if (add.length > 0) await kusto.addColumns(rule, add);
    return projection;
  }

  async function write(rule, range, { clientRequestId = randomUUID(), ...fields } = {}) {
    const projection = fields.projection ?? (await project(rule, range));
    const command = {
      kind: 'Append',
      rule,
      range,
      projection,
      tag: formatRangeTag(WRITER, range),
      backdate: false,
      ...fields,
    };
    const id = await kusto.send(command, { clientRequestId, remainingMs: () => 60_000 });
    return pollUntil(async () =>
      (await kusto.getOperations(database, [id])).find(({ state }) => state !== 'InProgress'),
    );
  }

  test.each([
    [
      'a sum',
      () => createBinnedBody(['Total', 'Peak']),
      [
        [0, { Total: 3, Peak: 2 }],
        [5, { Total: 4, Peak: 4 }],
        [10, { Total: 8, Peak: 8 }],
      ],
    ],
    [
      'a label',
      () => createBinnedBody(['Total'], '_region'),
      [0, 5, 10].map((time, i) => [time, { Region: 'west', Total: [1, 4, 8][i] }]),
    ],
    ['a pasted region', () => createBinnedBody(['Total'], 'east'), [[0, { Region: 'east', Total: 2 }]]],
    [
      'an end stamp',
      endStamped,
      [
        [10, { Total: 7 }],
        [20, { Total: 8 }],
      ],
    ],
    [
      'a count with no by',
      createCountBody,
      [
        [0, { Total: 3 }],
        [10, { Total: 1 }],
        [20, { Total: 0 }],
      ],
    ],
  ])('one command over three windows gives the rows of %s', async (__, body, expected) => {
    const rule = ruleOf(body());
    expect(await write(rule, createRange(0, 30))).toMatchObject({ state: 'Completed', name: 'TableSetOrAppend' });
    expect(await rowsOf(rule)).toEqual(expected.map(([seconds, cells]) => ({ T: getSecondTime(seconds), ...cells })));
  });

  test('a running total reads its own table, and a rollup reads another', async () => {
    const table = newName();
    const rule = ruleOf(createRunningTotalBody(table), { table });
    await kusto.createTable(rule, createRunningTotalBody(table).columns([]));
    for (const from of [0, 10, 20]) await write(rule, createRange(from, from + 10));
    expect(await totalsOf(rule)).toEqual([7, 15, 15]);
    const dependent = ruleOf(createRollupBody(table), { interval: '20s' });
    await write(dependent, createRange(0, 40));
    expect(await totalsOf(dependent)).toEqual([22, 15]);
  });

  /** The stand-in has no pivot, so a plain body plays one that has gained the column Peak. */
  async function withNewColumn() {
    const rule = ruleOf(createBinnedBody(['Total']));
    const projection = await project(rule, createRange(0, 10));
    await write(rule, createRange(0, 10));
    const grown = ruleOf(createBinnedBody(['Total', 'Peak']), rule);
    return { rule, projection, grown: { ...grown, reads: { ...grown.reads, columnsMayVary: true, batchable: false } } };
  }

  test("a column that the data brings cannot land in another writer's new column", async () => {
    const { rule, projection, grown } = await withNewColumn();
    await kusto.addColumns(rule, [{ name: 'Theirs', type: 'long' }]);
    const ending = await write(grown, createRange(10, 20), { projection }).catch((error) => ({
      reason: error.message,
    }));
    expect(ending.reason).toSatisfy(isSchemaError);
    await write(grown, createRange(10, 20));
    expect((await rowsOf(rule)).at(-1)).toEqual({ T: getSecondTime(10), Total: 8, Peak: 8 });
  });

  test('a window that has gained such a column differs from the table', async () => {
    const { rule, projection, grown } = await withNewColumn();
    const isSame = async (compared) =>
      (await kusto.compare(compared, projection, BY_TIME, [createRange(0, 10)]))[0].same;
    expect([await isSame(rule), await isSame(grown)]).toEqual([true, false]);
  });

  test('a result that does not fit the table is refused as a schema error', async () => {
    const narrow = ruleOf(createBinnedBody(['Total']));
    const projection = await project(narrow, createRange(0, 10));
    const wide = ruleOf(createBinnedBody(['Total', 'Peak']), narrow);
    const reason = await write(wide, createRange(0, 10), { projection }).then(
      (ending) => ending.reason,
      (error) => error.message,
    );
    expect(isSchemaError(reason)).toBe(true);
    expect(await rowsOf(narrow)).toEqual([]);
  });

  test('a tag comes with rows, stops a second write, and is not left by an empty result', async () => {
    const rule = ruleOf(createBinnedBody(['Total']));
    const [full, empty] = [createRange(10, 20), createRange(20, 30)];
    expect(await kusto.hasTag(rule, formatRangeTag(WRITER, full))).toBe(false);
    for (const range of [full, full, empty]) await write(rule, range);
    expect(await totalsOf(rule)).toEqual([8]);
    expect(await kusto.hasTag(rule, formatRangeTag(WRITER, full))).toBe(true);
    expect(await kusto.listTags(rule, getWriterPrefix(WRITER), began)).toEqual([formatRangeTag(WRITER, full)]);
  });

  test('a backdated extent is as old as its range', async () => {
    const rule = ruleOf(createBinnedBody(['Total']));
    await write(rule, createRange(0, 10), { backdate: true });
    expect(await kusto.listTags(rule, getWriterPrefix(WRITER), getSecondTime(1))).toEqual([]);
    expect(await kusto.listTags(rule, getWriterPrefix(WRITER), getSecondTime(0))).toHaveLength(1);
  });

  test("Kusto's own logs find a write, but count no empty one and list no .update as a command", async () => {
    const rule = ruleOf(createBinnedBody(['Total']));
    const [append, empty, update] = ['append', 'empty', 'update'].map((kind) => `${rule.table};${kind}`);
    const { id } = await write(rule, createRange(0, 10), { clientRequestId: append });
    await write(rule, createRange(20, 30), { clientRequestId: empty });
    await write(rule, createRange(10, 20), { clientRequestId: update, kind: 'Replace', predicate: BY_TIME });
    const counts = await pollUntil(async () => {
      const found = await kusto.listDataOperations(database, [{ since: began, idPart: `${rule.table};` }]);
      return found.length >= 2 && found;
    });
    expect(Object.fromEntries(counts.map(({ clientRequestId, rows }) => [clientRequestId, rows]))).toEqual({
      [append]: 2,
      [update]: 1,
    });
    expect(await kusto.readCommandsLog(database, began, [append, update])).toMatchObject([
      { clientRequestId: append, state: 'Completed' },
    ]);
    expect(await kusto.readOperationsLog(database, began, [id])).toMatchObject([{ id, state: 'Completed' }]);
    expect(await kusto.getOperations(database, [randomUUID()])).toEqual([]);
  });

  test('a late row shows as an arrival and in a comparison, and a Replace takes it in', async () => {
    const source = newName();
    await backend.ingest(source, RAW_ROWS);
    const rule = ruleOf(createBinnedBody(['Total'], undefined, source));
    const [windows, projection] = [
      [createRange(0, 10), createRange(10, 20), createRange(20, 30)],
      await project(rule, createRange(0, 10)),
    ];
    await write(rule, createRange(0, 30));
    const arrivals = (ingestedAfter) =>
      kusto.findArrivals(database, rule.reads.sources[0], { ingestedAfter, from: getSecondTime(10), binMs: 10_000 });
    const before = await arrivals(began);
    expect(before.arrivals).toMatchObject([createRange(10, 20), createRange(30, 40)]);
    expect(await kusto.checkSourceRows(database, rule.reads.sources[0], windows)).toEqual([true, true, false]);

    await pollUntil(() => backend.now() > before.readAt);
    await backend.ingest(source, [createRawRow(12, 'east', 100), createRawRow(25, 'east', 200)]);
    expect((await arrivals(before.readAt)).arrivals).toMatchObject([createRange(10, 20), createRange(20, 30)]);
    expect(await kusto.compare(rule, projection, BY_TIME, windows)).toEqual([
      { ...windows[0], oldRows: 2, newRows: 2, strayRows: 0, same: true, exact: true, doubled: false },
      { ...windows[1], oldRows: 1, newRows: 1, strayRows: 0, same: false, exact: true, doubled: false },
      { ...windows[2], oldRows: 0, newRows: 1, strayRows: 0, same: false, exact: true, doubled: false },
    ]);
    expect(await write(rule, createRange(10, 30), { kind: 'Replace', predicate: BY_TIME })).toMatchObject({
      state: 'Completed',
      name: 'TableUpdate',
    });
    expect(await totalsOf(rule)).toEqual([3, 4, 108, 200]);
  });

  test('a comparison sees doubled rows, and new rows that the predicate misses', async () => {
    const rule = ruleOf(createBinnedBody(['Total']));
    for (const request of ['first', 'second'])
      await write(rule, createRange(0, 10), { tag: formatRangeTag(WRITER, createRange(0, 10), request) });
    const compare = async (of, predicate) =>
      (await kusto.compare(of, await project(of, createRange(0, 10)), predicate, [createRange(0, 10)]))[0];
    expect(await compare(rule, BY_TIME)).toMatchObject({ oldRows: 4, newRows: 2, same: false, doubled: true });
    const stamped = ruleOf(endStamped());
    await write(stamped, createRange(0, 10));
    expect(await compare(stamped, { text: PREDICATES.byTime })).toMatchObject({ oldRows: 0, strayRows: 1 });
    expect(await compare(stamped, { text: PREDICATES.byEnd })).toMatchObject({ oldRows: 1, strayRows: 0, same: true });
  });

  test("predicates pick one region's rows, or show that they reach other windows", async () => {
    const west = ruleOf(createBinnedBody(['Total'], '_region'));
    const east = ruleOf(createBinnedBody(['Total'], '_region'), { table: west.table, region: 'east' });
    await write(west, createRange(0, 40));
    await write(east, createRange(0, 40), { tag: formatRangeTag('ba9876543210', createRange(0, 40)) });
    const count = async (text) => (await kusto.countMatches(east, { text }, [createRange(0, 10)]))[0];
    expect(await count(PREDICATES.byTimeAndRegion)).toEqual({ ...createRange(0, 10), rows: 1, sharedRows: 0 });
    expect(await count(PREDICATES.careless)).toEqual({ ...createRange(0, 10), rows: 4, sharedRows: 3 });
    const occupied = (labels) => kusto.findOccupiedTime(west, { timeColumn: 'T', labels }, createRange(0, 40), 10_000);
    expect(await occupied([])).toEqual([createRange(0, 20), createRange(30, 40)]);
    expect(await occupied([['Region', 'east']])).toEqual([createRange(0, 10), createRange(30, 40)]);
  });

  test('the rows of a Replace have no tag', async () => {
    const rule = ruleOf(createBinnedBody(['Total']));
    await write(rule, createRange(0, 10));
    expect(await kusto.hasUntaggedRows(rule, began)).toBe(false);
    await write(rule, createRange(10, 20), { kind: 'Replace', predicate: BY_TIME });
    expect(await kusto.hasUntaggedRows(rule, began)).toBe(true);
  });

  test('a table that is dropped and made again has another id, and no tags', async () => {
    const rule = ruleOf(createBinnedBody(['Total']));
    const idOf = async () =>
      (await kusto.getTableDetails(database, [rule.table])).find(({ name }) => name === rule.table)?.id;
    await write(rule, createRange(0, 10));
    const first = await idOf();
    await backend.drop(rule.table);
    expect([await idOf(), await kusto.getTableColumns(rule)]).toEqual([undefined, undefined]);
    expect(await kusto.findOccupiedTime(rule, BY_TIME, createRange(0, 10), 10_000)).toEqual([]);
    expect(await kusto.countMatches(rule, BY_TIME, [createRange(0, 10)])).toMatchObject([{ rows: 0 }]);
    expect(await kusto.compare(rule, [], BY_TIME, [createRange(0, 10)])).toMatchObject([{ oldRows: 0, newRows: 2 }]);
    await project(rule, createRange(0, 10));
    expect([first, undefined]).not.toContain(await idOf());
    expect(await kusto.listTags(rule, getWriterPrefix(WRITER), began)).toEqual([]);
    expect(await kusto.listViews(rule)).toEqual([]);
  });

  test("the log gives other processes' latest ledgers, their heartbeats and a writer's commands", async () => {
    const common = {
      time: getSecondTime(0),
      operator: 'one',
      namespace: 'default',
      name: 'rule',
      labels: { region: 'west' },
      table: 'Fine',
      writer: WRITER,
    };
    const ledger = {
      ...common,
      kind: 'Ledger',
      holder: 'uid',
      term: 1,
      claimedAt: getSecondTime(0),
      revision: 2,
      released: false,
      queryHash: 'hash',
      state: '{}',
    };
    const command = {
      ...common,
      ...createRange(0, 20),
      kind: 'Command',
      clientRequestId: 'id',
      lane: 'live',
      mode: 'Append',
      outcome: 'written',
      windows: 2,
      rows: 3,
    };
    const query = { operator: 'me', topics: [{ table: 'Fine' }], after: 0, includesOlder: false };
    expect(await kusto.readLog(database, query)).toBeUndefined();
    await expect(kusto.appendLog(database, [ledger])).rejects.toMatchObject({ kind: 'refused' });

    await kusto.createLog(database);
    const nextTerm = { ...ledger, term: 2, holder: 'other', revision: 0, state: '' };
    await kusto.appendLog(database, [
      ledger,
      { ...ledger, revision: 1, time: getSecondTime(5) },
      nextTerm,
      command,
      { ...command, outcome: 'failed' },
    ]);
    const { claimedAt: _claimedAt, queryHash: _queryHash, ...header } = ledger;
    const patch = { ...header, mode: 'Patch', revision: 5 };
    await kusto.appendLog(database, [{ ...ledger, operator: 'me', revision: 9 }, patch]);
    const reading = await kusto.readLog(database, query);
    expect(reading.ledgers.sort((a, b) => a.term - b.term)).toEqual([ledger, nextTerm]);
    expect(reading.patches).toEqual([patch]);
    expect(reading.heartbeats.map(({ operator }) => operator).sort()).toEqual(['me', 'one']);

    const after = Math.max(...reading.heartbeats.map((heartbeat) => heartbeat.at)) + 1;
    await pollUntil(() => backend.now() > after);
    await kusto.appendLog(database, [{ kind: 'Heartbeat', time: getSecondTime(9), operator: 'two', revision: 3 }]);
    expect(await kusto.readLog(database, { ...query, after })).toMatchObject({
      ledgers: [],
      heartbeats: [{ operator: 'two', revision: 3 }],
    });
    expect((await kusto.readLog(database, { ...query, after, includesOlder: true })).ledgers).toHaveLength(2);
    expect((await kusto.readLog(database, { ...query, topics: [{ table: 'Fine', writer: 'other' }] })).ledgers).toEqual(
      [],
    );
    const logged = (range) => kusto.readLoggedCommands({ database, table: 'Fine' }, WRITER, range);
    expect([await logged(createRange(10, 30)), await logged(createRange(20, 30))]).toEqual([[command], []]);
  });
});
