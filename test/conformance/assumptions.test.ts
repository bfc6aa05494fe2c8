// What the operator assumes of Kusto, asked with the plain SDK. Where Kusto's documentation allows
// several answers and the operator copes with each, behaviors.test.ts reports the one that it got.
import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { TIMEOUT_MS, openEndpoint } from './endpoint.ts';

vi.setConfig({ testTimeout: 2 * TIMEOUT_MS, hookTimeout: TIMEOUT_MS });

let kusto;
beforeAll(async () => {
  kusto = await openEndpoint();
});
afterAll(() => kusto?.close());

const LIVE = ['InProgress', 'Scheduled'];
const formatIngestGuard = (key) => `with (tags='["ingest-by:${key}"]', ingestIfNotExists='["${key}"]')`;
const start = async (command, clientRequestId) => (await kusto.run(command, clientRequestId))[0].OperationId;
const count = async (source) => (await kusto.run(`${source} | count`))[0].Count;
const countTaggedExtents = (table, key) => count(`.show table ${table} extents where tags has "ingest-by:${key}"`);

const waitForEnding = (id) =>
  kusto.waitUntil(async () => (await kusto.run(`.show operations (${id})`)).find(({ State }) => !LIVE.includes(State)));

/** Kusto may refuse a bad command outright or fail its operation. */
function runToOutcome(command) {
  return start(command).then(waitForEnding, (error) => {
    if (error.status !== 400) throw error;
    return { State: 'Refused', Status: error.message };
  });
}

const append = (table, query, properties = '') =>
  runToOutcome(`.set-or-append async ${table} ${properties} <| ${query}`);

async function createTable(schema) {
  const table = kusto.newTableName();
  await kusto.run(`.create table ${table} (${schema})`);
  return table;
}

describe('tags', () => {
  test('rows and tag are both there once a write has completed', async () => {
    const table = await createTable('n:long');
    expect((await append(table, 'print n = 1', formatIngestGuard('k'))).State).toBe('Completed');
    expect([await count(table), await countTaggedExtents(table, 'k')]).toEqual([1, 1]);
  });

  test('a later write with the same tag adds nothing', async ({ annotate }) => {
    const table = await createTable('n:long');
    await append(table, 'print n = 1', formatIngestGuard('k'));
    const { State } = await append(table, 'print n = 2', formatIngestGuard('k'));
    await annotate(`A tag hit ends as ${State}.`);
    expect(await kusto.run(table)).toEqual([{ n: 1 }]);
  });

  test('a tag is matched whole, and in its own table only', async () => {
    const [table, other] = [await createTable('n:long'), await createTable('n:long')];
    await append(table, 'print n = 1', formatIngestGuard('a:1-2:b.c'));
    expect(await countTaggedExtents(table, 'a:1-2:b')).toBe(0);
    await append(table, 'print n = 2', formatIngestGuard('a:1-2:b'));
    await append(other, 'print n = 3', formatIngestGuard('a:1-2:b'));
    expect([await count(table), await count(other)]).toEqual([2, 1]);
  });

  test('of two overlapping writes with one tag, at least one lands, and whole', async ({ annotate }) => {
    const table = await createTable('n:long');
    await Promise.all([1, 2].map(() => append(table, 'range n from 1 to 200000 step 1', formatIngestGuard('k'))));
    const copies = (await count(table)) / 200_000;
    await annotate(`${copies} of the 2 writes landed.`);
    expect([1, 2]).toContain(copies);
  });

  test('an empty result completes', async ({ annotate }) => {
    const table = await createTable('n:long');
    expect((await append(table, 'print n = 1 | where false', formatIngestGuard('k'))).State).toBe('Completed');
    await annotate(`It left ${await countTaggedExtents(table, 'k')} tagged extents.`);
    expect(await count(table)).toBe(0);
  });

  test('creationTime dates the extent', async () => {
    const table = await createTable('n:long');
    const yesterday = `${new Date(Date.now() - 86_400_000).toISOString().slice(0, 10)}T00:00:00Z`;
    await append(table, 'print n = 1', `with (creationTime='${yesterday}')`);
    const [{ MaxCreatedOn }] = await kusto.run(`.show table ${table} extents`);
    expect(Date.parse(MaxCreatedOn)).toBe(Date.parse(yesterday));
  });
});

describe('operations', () => {
  test('one call finds several operations by id', async () => {
    const table = await createTable('n:long');
    const ids = [(await append(table, 'print n = 1')).OperationId, (await append(table, 'print n = 2')).OperationId];
    const rows = await kusto.run(`.show operations (${ids.join(', ')})`);
    expect(Object.fromEntries(rows.map(({ OperationId, Operation }) => [OperationId, Operation]))).toEqual(
      Object.fromEntries(ids.map((id) => [id, 'TableSetOrAppend'])),
    );
  });

  test('a write that fails midway leaves no row or tag, unless it ends as PartiallySucceeded', async ({
    annotate,
    skip,
  }) => {
    const table = await createTable('n:long');
    // The first leg succeeds, and the second exceeds the memory limit.
    const query = `set maxmemoryconsumptionperiterator=1000;
      union (print n = 0), (range n from 1 to 200000 step 1 | summarize by n)`;
    const { State } = await append(table, query, formatIngestGuard('k'));
    await annotate(`The write ended as ${State}.`);
    const [rowCount, taggedExtentCount] = [await count(table), await countTaggedExtents(table, 'k')];
    skip(State === 'PartiallySucceeded', 'The operator assumes nothing about the rows of such a write.');
    expect([rowCount, taggedExtentCount > 0]).toEqual(State === 'Completed' ? [200_001, true] : [0, false]);
  });

  test('a client request id does not stop a repeat', async () => {
    const table = await createTable('n:long');
    const clientRequestId = randomUUID();
    for (const n of [1, 2])
      await waitForEnding(await start(`.set-or-append async ${table} <| print n = ${n}`, clientRequestId));
    expect(await count(table)).toBe(2);
  });

  test('.show commands tells how an async write ended, not that it was accepted', async ({ annotate }) => {
    const table = await createTable('n:long');
    const [good, bad] = [randomUUID(), randomUUID()];
    const logged = (id) =>
      kusto.waitUntil(async () => (await kusto.run(`.show commands | where ClientActivityId == "${id}"`))[0]);
    const sent = performance.now();
    await start(`.set-or-append async ${table} <| range n from 1 to 200000 step 1`, good);
    expect((await logged(good)).State).toBe('Completed');
    await annotate(
      `The command was in the log ${Math.round(performance.now() - sent)} ms after it was sent; --settle-time must be longer.`,
    );
    expect(await count(table)).toBe(200_000);

    const accepted = await start(`.set-or-append async ${table} <| print n = "text"`, bad).catch(() => undefined);
    if (accepted) expect((await logged(bad)).State).not.toBe('Completed');
  });

  test('after a cancel, the tag tells whether the rows landed', async ({ annotate }) => {
    const table = await createTable('n:long');
    const id = await start(
      `.set-or-append async ${table} ${formatIngestGuard('k')} <| range n from 1 to 200000 step 1`,
    );
    await kusto.run(`.cancel operation ${id}`).catch((error) => annotate(`The cancel was refused: ${error.message}`));
    await annotate(`The write ended as ${(await waitForEnding(id)).State}.`);
    expect(await count(table)).toBe((await countTaggedExtents(table, 'k')) > 0 ? 200_000 : 0);
  });
});

describe('columns', () => {
  test('they match by position, whatever their names', async () => {
    const table = await createTable('a:string, b:string');
    await append(table, 'print b = "first", a = "second"');
    expect(await kusto.run(table)).toEqual([{ a: 'first', b: 'second' }]);
  });

  test.each(['print n = "text"', 'print n = 1, extra = 2'])(
    '%s does not fit (n:long), and leaves no row or tag',
    async (query) => {
      const table = await createTable('n:long');
      const { State, Status } = await append(table, query, formatIngestGuard('k'));
      expect(State).not.toBe('Completed');
      expect(Status).toMatch(/schema does not match/i);
      expect([await count(table), await countTaggedExtents(table, 'k')]).toEqual([0, 0]);
    },
  );

  test('concurrent creators leave one table with the right columns', async ({ annotate }) => {
    const table = kusto.newTableName();
    const results = await Promise.allSettled([1, 2, 3, 4].map(() => kusto.run(`.create table ${table} (n:long)`)));
    await annotate(`${results.filter(({ status }) => status === 'rejected').length} of 4 creators failed.`);
    expect(await kusto.run(`${table} | getschema`)).toMatchObject([{ ColumnName: 'n', ColumnType: 'long' }]);
  });
});

describe('.update', () => {
  const replace = (table, rows) =>
    `.update async table ${table} delete Old append New <| let New = ${rows}; let Old = ${table} | where k == "x";`;

  async function seeded() {
    const table = await createTable('k:string, n:long');
    await append(table, 'datatable(k:string, n:long)["x", 1, "y", 1]');
    return table;
  }

  test('readers see the old rows or the new ones, and a repeat changes nothing', async () => {
    const table = await seeded();
    const seen = new Set();
    for (let round = 0; round < 2; round++) {
      const id = await start(replace(table, 'print k = "x", n = 2'));
      const { State } = await kusto.waitUntil(async () => {
        seen.add((await kusto.run(`${table} | where k == "x"`)).map(({ n }) => n).join());
        return (await kusto.run(`.show operations (${id})`)).find((row) => !LIVE.includes(row.State));
      });
      expect(State).toBe('Completed');
    }
    expect(['1', '2']).toEqual(expect.arrayContaining([...seen]));
    expect(await kusto.run(`${table} | sort by k asc`)).toEqual([
      { k: 'x', n: 2 },
      { k: 'y', n: 1 },
    ]);
  });

  test('a failed one deletes nothing', async () => {
    const table = await seeded();
    expect((await runToOutcome(replace(table, 'print k = "x", n = "text"'))).State).not.toBe('Completed');
    expect(await count(table)).toBe(2);
  });

  test('one that appends nothing still deletes', async () => {
    const table = await seeded();
    expect((await runToOutcome(replace(table, 'print k = "x", n = 2 | where false'))).State).toBe('Completed');
    expect(await kusto.run(table)).toEqual([{ k: 'y', n: 1 }]);
  });

  test('its rows get a new ingestion time, and the others keep theirs', async () => {
    const table = await seeded();
    const [{ at }] = await kusto.run(`${table} | summarize at = max(ingestion_time())`);
    await runToOutcome(replace(table, 'print k = "x", n = 2'));
    expect(await kusto.run(`${table} | where ingestion_time() > datetime(${at})`)).toEqual([{ k: 'x', n: 2 }]);
  });

  test('of two at once on different rows, each lands whole or fails with a known text', async ({ annotate }) => {
    const table = await seeded();
    const endings = await Promise.all(
      ['x', 'y'].map((k) =>
        runToOutcome(
          `.update async table ${table} delete Old append New <| let New = print k = "${k}", n = 2; let Old = ${table} | where k == "${k}";`,
        ),
      ),
    );
    const failed = endings.filter(({ State }) => State !== 'Completed');
    await annotate(`${failed.length} of the 2 updates failed.`);
    expect(
      failed.filter(
        ({ Status }) =>
          !/another operation currently working on|metadata was changed|Failed to update metadata/i.test(Status),
      ),
    ).toEqual([]);
    expect([await count(table), await count(`${table} | where n == 2`)]).toEqual([2, 2 - failed.length]);
  });

  test('it is logged as TableUpdate', async () => {
    expect((await runToOutcome(replace(await seeded(), 'print k = "x", n = 2'))).Operation).toBe('TableUpdate');
  });
});

describe('inline ingestion', () => {
  const ingest = (table, csv) => kusto.run(`.ingest inline into table ${table} with (format='csv') <|\n${csv}`);

  test('its rows can be read as soon as it returns, with their text intact', async () => {
    const table = await createTable('n:long, s:string');
    const texts = [
      'a,b',
      '"quoted" and \'single\'',
      '// no comment',
      ' <| .drop table X; ',
      'back\\slash\\n',
      '```',
      'é 日本 🙂',
      '',
    ];
    await ingest(table, texts.map((text, n) => `${n},"${text.replaceAll('"', '""')}"`).join('\n'));
    expect((await kusto.run(`${table} | sort by n asc`)).map(({ s }) => s)).toEqual(texts);
  });

  test('it reads each type, and an empty field is null', async () => {
    const table = await createTable('i:int, n:long, r:real, b:bool, t:datetime, d:timespan, j:dynamic, g:guid');
    const guid = randomUUID();
    await ingest(table, `1,-5,1.5,true,2026-01-01T00:59:59.9999999Z,1.02:03:04.500,"{""k"":[1]}",${guid}\n2,,,,,,,`);
    expect(await kusto.run(`${table} | sort by i asc | extend b = toint(b)`)).toEqual([
      { i: 1, n: -5, r: 1.5, b: 1, t: '2026-01-01T00:59:59.9999999Z', d: '1.02:03:04.5000000', j: { k: [1] }, g: guid },
      { i: 2, n: null, r: null, b: null, t: null, d: null, j: null, g: null },
    ]);
  });

  test('it does not create its table', async () => {
    await expect(ingest(kusto.newTableName(), '1')).rejects.toMatchObject({ status: 400 });
  });
});

describe('what Kusto knows of a write', () => {
  test('ingestion_time() is when the rows landed, even if their extent is backdated', async () => {
    const table = await createTable('n:long');
    const [{ before }] = await kusto.run('print before = now()');
    await append(table, 'print n = 1', `with (creationTime='${new Date(Date.now() - 86_400_000).toISOString()}')`);
    // It may precede the commit by less than half of the default --settle-time, and nodes' clocks differ.
    expect(await count(`${table} | where ingestion_time() between (datetime(${before}) - 1m .. now() + 5s)`)).toBe(1);
  });

  test('extent_tags() gives a row the tags of its extent', async () => {
    const table = await createTable('n:long');
    await append(table, 'print n = 1', formatIngestGuard('k'));
    expect(await kusto.run(`${table} | project tags = extent_tags()`)).toEqual([{ tags: ['ingest-by:k'] }]);
  });

  test('.show data operations has the client request id and the row count', async () => {
    const table = await createTable('n:long');
    const [appended, updated] = [randomUUID(), randomUUID()];
    await waitForEnding(await start(`.set-or-append async ${table} <| range n from 1 to 7 step 1`, `test;${appended}`));
    const update = `.update async table ${table} delete Old append New <| let New = range n from 1 to 2 step 1; let Old = ${table} | where n < 4;`;
    await waitForEnding(await start(update, `test;${updated}`));
    const logged = (id) =>
      kusto.waitUntil(
        async () => (await kusto.run(`.show data operations | where ClientActivityId contains "${id}"`))[0],
      );
    expect(await logged(appended)).toMatchObject({
      Table: table,
      ClientActivityId: `test;${appended}`,
      OperationKind: 'SetOrAppend',
      RowCount: 7,
    });
    expect(await logged(updated)).toMatchObject({ Table: table, OperationKind: 'DataUpdate', RowCount: 2 });
  });
});

describe("Kusto's record of writes", () => {
  const writerId = randomUUID().slice(-12);
  const findRecords = (term) =>
    kusto.run(`.show data operations | where ClientActivityId has_any ("absent0", "${term}")`);
  let record;

  beforeAll(async () => {
    const clientRequestId = `test;sr2:${writerId}:20260105T000000-20260105T060000`;
    await waitForEnding(
      await start(`.set-or-append async ${await createTable('n:long')} <| print n = 1`, clientRequestId),
    );
    record = await kusto.waitUntil(
      async () => (await kusto.run(`.show data operations | where ClientActivityId == "${clientRequestId}"`))[0],
    );
  });

  test('has_any finds a term of a client request id in .show data operations', async () => {
    expect(await findRecords(writerId)).toEqual([record]);
  });

  test('.show databases lists the value that the logs give for the database', async () => {
    const aliasLists = (await kusto.run('.show databases')).map(({ DatabaseName, PrettyName, DatabaseId }) =>
      [DatabaseName, PrettyName, DatabaseId].map((alias) => alias?.toLowerCase()),
    );
    expect(aliasLists.find((aliases) => aliases.includes(kusto.database.toLowerCase()))).toContain(
      record.Database.toLowerCase(),
    );
  });
});

describe('tables', () => {
  const details = async (table) => (await kusto.run(`.show tables details | where TableName == "${table}"`))[0];

  test('TableId outlives a new column, but not a drop', async () => {
    const table = await createTable('n:long');
    const { TableId } = await details(table);
    await kusto.run(`.create-merge table ${table} (s:string)`);
    expect((await details(table)).TableId).toBe(TableId);
    await kusto.run(`.drop table ${table}`);
    await kusto.run(`.create table ${table} (n:long)`);
    expect((await details(table)).TableId).not.toBe(TableId);
  });

  test('the details hold a retention period, even for a table that sets none', async () => {
    const { RetentionPolicy } = await details(await createTable('n:long'));
    expect(JSON.parse(RetentionPolicy).SoftDeletePeriod).toMatch(/^(\d+\.)?\d\d:\d\d:\d\d/);
  });
});

test('a stored function hides a table of its name, and table() reads the table', async () => {
  const table = await createTable('n:long');
  await append(table, 'range n from 1 to 3 step 1');
  await kusto.run(`.create-or-alter function ${kusto.newFunctionName(table)}() { table("${table}") | where n == 1 }`);
  expect([await count(table), await count(`table("${table}")`)]).toEqual([1, 3]);
  expect(await count(`.show functions | where Name == "${table}"`)).toBe(1);
});

test('extend puts new columns last, and project-away and project-rename keep the order of the rest', async () => {
  const moved = 'print a = 1, b = 2, c = 3 | extend x = a, y = b | project-away a, b | project-rename a = x, b = y';
  const columns = await kusto.run(`${moved} | getschema`);
  expect(columns.map(({ ColumnName }) => ColumnName)).toEqual(['c', 'a', 'b']);
});

test('each call of a lambda in a union sees its own arguments, in inner lets and toscalar() too', async () => {
  const [source, table] = [await createTable('n:long'), await createTable('low:long, share:real')];
  await append(source, 'range n from 1 to 400 step 1');
  const calls = Array.from({ length: 200 }, (_, leg) => `Leg(${2 * leg + 1}, ${2 * leg + 2})`);
  const lambda = `let Leg = (a:long, b:long) { let Rows = ${source} | where n between (a .. b); let total = toscalar(Rows | summarize sum(n)); Rows | summarize low = min(n), share = 1.0 * sum(n) / total };`;
  expect((await append(table, `${lambda} union ${calls.join(', ')}`)).State).toBe('Completed');
  expect(await kusto.run(`${table} | summarize legs = count(), high = max(low) by share`)).toEqual([
    { share: 1, legs: 200, high: 399 },
  ]);
});

describe('comparing rows', () => {
  test('mv-expand pairs sorted lists by index, and pads the shorter with null', async () => {
    const pairs = await kusto.run(`range n from 1 to 3 step 1
      | summarize a = make_list_if(1.0 / n, n < 3), b = make_list_if(1.0 / n, n == 3), c = make_list_if(1.0, n > 3)
      | extend a = array_sort_asc(a), b = array_sort_asc(b), c = array_sort_asc(c)
      | mv-expand with_itemindex = i a to typeof(real), b to typeof(real), c to typeof(real) | sort by i asc`);
    expect(pairs).toEqual([
      { i: 0, a: 0.5, b: expect.closeTo(1 / 3, 14), c: null },
      { i: 1, a: 1, b: null, c: null },
    ]);
  });

  test('stored hll and tdigest values give their estimates, and null causes no error', async () => {
    const table = await createTable('h:dynamic, t:dynamic');
    await append(table, 'range n from 1 to 3 step 1 | summarize h = hll(n), t = tdigest(n)');
    await append(table, 'print h = dynamic(null), t = dynamic(null)');
    const estimates = await kusto.run(`${table} | extend p = percentile_tdigest(t, 100)
      | project users = dcount_hll(h), peak = coalesce(toreal(array_sum(p)), toreal(p))`);
    expect(estimates).toHaveLength(2);
    expect(estimates).toContainEqual({ users: 3, peak: 3 });
  });
});

describe('time', () => {
  test('between includes both ends, to the tick', async () => {
    const ticks = 'range t from datetime(2026-01-01T00:59:59.9999997Z) to datetime(2026-01-01T01:00:00Z) step 1tick';
    expect(
      await count(
        `${ticks} | where t between (datetime(2026-01-01T00:59:59.9999998Z) .. datetime(2026-01-01T00:59:59.9999999Z))`,
      ),
    ).toBe(2);
  });

  test('bin() counts from 0001-01-01, so weeks start on Monday', async () => {
    const [{ week }] = await kusto.run('print week = bin(datetime(2026-01-01), 7d)');
    expect(Date.parse(week)).toBe(Date.parse('2025-12-29T00:00:00Z'));
  });
});
