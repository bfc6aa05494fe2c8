// The operator's own Kusto adapter, with the exact text that it sends.
import { randomUUID } from 'node:crypto';
import * as fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { isSchemaError, matchColumns } from '../../src/kql/analysis/columns.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { buildWindowQuery } from '../../src/kql/commands/window-query.ts';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { LogReports } from '../../src/kusto/client/reports.ts';
import { DAY, HOUR } from '../../src/model/time/duration.ts';
import { generateItems } from '../unit/fixtures.ts';
import { seeded } from '../unit/property.ts';
import { TIMEOUT_MS, openEndpoint } from './endpoint.ts';
import {
  getHourTime,
  BY_TIME,
  createCommandEntry,
  createLogQuery,
  createHourRange,
  createLedgerEntry,
  createWriter,
} from './port-contract.ts';

vi.setConfig({ testTimeout: 2 * TIMEOUT_MS, hookTimeout: TIMEOUT_MS });

const IN_WINDOW = 'Timestamp between (_startTime .. _endTime)';
const AWKWARD = `"'\\\u0007é,語 | take 0; // <| \`\`\` [x]`;
const formatDatetimeLiteral = (time) => `datetime(${new Date(time).toISOString()})`;

let endpoint;
let connection;
let kusto;
let source;

beforeAll(async () => {
  // These tests read what they have just written, and set a tag retention policy.
  endpoint = await openEndpoint({ consistency: 'strong', hasTagRetentionPolicy: true });
  connection = new KustoConnection(await createConnectionSettings(endpoint.url));
  kusto = new KustoClient(connection, HOUR);
  source = endpoint.newTableName();
  // The rows with 1 and 2 are on the first hour's first and last tick; the others are one tick outside it.
  await endpoint.run(`.set-or-append ${source} <|
    datatable(Offset:timespan, Value:long)[0s, 100, 1tick, 1, 1h, 2, 36000000001tick, 100]
    | project Timestamp = ${formatDatetimeLiteral(getHourTime(0))} + Offset - 1tick, Value`);
});

afterAll(() => endpoint?.close());

const buildSummaryBody = (extra = '', from = source) =>
  `${from} | where ${IN_WINDOW} | summarize Total = sum(Value) by bin(Timestamp, 1h)${extra}`;
const read = (rule, operators = 'project-away Timestamp') => endpoint.run(`['${rule.table}'] | ${operators}`);

function createRule({ labels = {}, table = endpoint.newTableName(), ...spec } = {}) {
  const document = { database: endpoint.database, table, interval: '1h', body: buildSummaryBody(), ...spec };
  const { rule, problem } = resolveRule({ namespace: 'conformance', name: 'rule' }, document, labels);
  if (problem) throw new Error(problem);
  return rule;
}

const createRuleWriter = (rule) => createWriter({ kusto, rule, waitUntil: endpoint.waitUntil });
const project = (rule) => createRuleWriter(rule).project();

async function write(rule, changes = {}, range = createHourRange(0)) {
  const { state, reason } = await createRuleWriter(rule).write(range, { tag: randomUUID(), ...changes });
  if (state !== 'Completed') throw new Error(reason);
}

/** A new source, and a way to add rows of [hour, host, value] to it. */
async function createSource() {
  const table = endpoint.newTableName();
  const schema = '(Timestamp:datetime, Host:string, Value:long)';
  await endpoint.run(`.create table ${table} ${schema}`);
  const cells = (rows) =>
    rows.map(([hour, host, value]) => `${formatDatetimeLiteral(getHourTime(hour))}, "${host}", ${value}`).join();
  return { table, add: (rows) => endpoint.run(`.set-or-append ${table} <| datatable${schema}[${cells(rows)}]`) };
}

/** The tests never touch a database's real log. */
function withOwnLog() {
  const log = endpoint.newTableName();
  return { log, client: new KustoClient(connection, HOUR, undefined, log), reports: new LogReports(connection, log) };
}

describe('appending', () => {
  test("a window's first and last tick count, alone and among others", async () => {
    const [alone, together] = [createRule(), createRule()];
    await write(alone);
    await write(together, {}, createHourRange(-1, 2));
    expect(await read(alone)).toEqual([{ Total: 3 }]);
    expect(await read(together, 'sort by Timestamp asc | project Total')).toEqual(
      [100, 3, 100].map((Total) => ({ Total })),
    );
  });

  test('table names and label values stay text', async () => {
    const region = `${AWKWARD}\n`;
    const rule = createRule({
      table: endpoint.newTableName(' with-a.dash'),
      labels: { region, 'app.kubernetes.io/name': 'unused' },
      body: buildSummaryBody(' | extend Region = _region'),
    });
    await write(rule);
    expect(await read(rule)).toEqual([{ Total: 3, Region: region }]);
    expect(await kusto.getTableDetails(endpoint.database, [rule.table])).toMatchObject([{ name: rule.table }]);
    const inRegion = (value) => ({ ...BY_TIME, labels: [['Region', value]] });
    expect(await kusto.findOccupiedTime(rule, inRegion(region), createHourRange(0, 3), HOUR)).toEqual([
      createHourRange(0),
    ]);
    expect(await kusto.findOccupiedTime(rule, inRegion('west'), createHourRange(0, 3), HOUR)).toEqual([]);
  });

  test.each([1, 2])('a body may have lets, comments, CRLF and a final semicolon: %d windows', async (count) => {
    const rule = createRule({
      body: `\ufeff// first\r\nlet factor = 2; // second\r\n${buildSummaryBody()}\r\n| extend Total = Total * factor; // last`,
    });
    await write(rule, {}, createHourRange(0, count));
    expect(await read(rule, 'sort by Timestamp asc | project Total')).toEqual(
      [{ Total: 6 }, { Total: 200 }].slice(0, count),
    );
  });

  test('several windows give exactly the rows of one window at a time', async () => {
    const { table, add } = await createSource();
    const row = fc.tuple(
      fc.nat(24).map((quarter) => quarter / 4),
      fc.constantFrom('a', 'b', 'c'),
      fc.nat(9),
    );
    await add(await fc.sample(row, { ...seeded, numRuns: 60 }));
    const rows = `${table} | where ${IN_WINDOW}`;
    const starts = {
      'no time bin': `${rows} | summarize Value = sum(Value) by Host`,
      'no key, so a row even for an empty window': `${rows} | summarize Value = count() | extend Host = ""`,
      'a join': `${rows} | join kind=inner (${rows} | summarize Most = max(Value) by Host) on Host
        | project Host, Value = Most - Value`,
      'a look back': `${table} | where Timestamp between (_startTime - 2h .. _endTime)
        | summarize Value = max(Value) by Host`,
      'its own function': `let above = (floor:long) { ${rows} | where Value > floor }; above(3) | project Host, Value`,
      'a scalar of the window': `let all = toscalar(${rows} | count); ${rows} | project Host, Value = Value * all`,
      'a set statement after a let': `let rows = ${rows};\nset notruncation; // why\nrows | project Host, Value`,
      'a name of ours': `let SummaryRuleWindow = ${rows}; SummaryRuleWindow | project Host, Value`,
    };
    const ends = fc.subarray([
      ' | top 2 by strcat(Value, Host) desc',
      ' | distinct Host, Value',
      ' | extend Start = _startTime, End = _endTime, Region = _region',
      ' // a comment',
    ]);
    const sorted = (found) => found.map((cells) => JSON.stringify(cells)).sort();
    for (const [index, start] of Object.values(starts).entries()) {
      await fc.assert(
        fc.asyncProperty(
          ends,
          fc.integer({ min: -1, max: 4 }),
          fc.integer({ min: 2, max: 4 }),
          async (end, from, count) => {
            const rule = createRule({ body: start + end.join(''), labels: { region: 'east' } });
            await write(rule, {}, createHourRange(from, from + count));
            const singly = await Promise.all(
              generateItems(count, (step) => endpoint.run(buildWindowQuery(rule, createHourRange(from + step)))),
            );
            expect(sorted(await read(rule, 'where true'))).toEqual(sorted(singly.flat()));
          },
        ),
        { seed: seeded.seed + index, numRuns: 2 },
      );
    }
  });

  test('one command takes 200 windows', async () => {
    const rule = createRule({ interval: '1m', body: 'print Timestamp = _startTime' });
    await write(rule, {}, { startTime: getHourTime(0), endTime: getHourTime(0) + 200 * 60_000 });
    expect(await read(rule, 'distinct Timestamp | count')).toEqual([{ Count: 200 }]);
  });

  test('tags are all found when they do not fit the first page', async () => {
    const rule = createRule({ body: 'print Timestamp = _startTime' });
    const projection = await project(rule);
    const tags = generateItems(35, (index) => `sr2:a:${index}`);
    for (const tag of tags) await write(rule, { tag, projection });
    expect(new Set(await kusto.listTags(rule, 'sr2:a:', getHourTime(0)))).toEqual(new Set(tags));
  });
});

describe('columns', () => {
  test('after an edit, values land under their names', async () => {
    const first = createRule({ body: buildSummaryBody(' | extend A = "a", B = "b", Ratio = 0.5, Note = "old"') });
    await write(first);
    const edited = createRule({
      table: first.table,
      body: buildSummaryBody(' | project Timestamp, Added = 7, B = "b2", A = "a2", Total'),
    });
    await write(edited);
    expect(await read(edited, 'project-away Timestamp | sort by A asc')).toEqual([
      { Total: 3, A: 'a', B: 'b', Ratio: 0.5, Note: 'old', Added: null },
      { Total: 3, A: 'a2', B: 'b2', Ratio: null, Note: '', Added: 7 },
    ]);
  });

  test('a result and its table name every type alike', async () => {
    const rule = createRule({
      body: `print b = true, i = int(1), l = 1, r = 1.5, s = "", t = datetime(2026-01-01), p = 1h,
        g = guid(null), d = dynamic([1])`,
    });
    await project(rule);
    const columns = await kusto.getTableColumns(rule);
    expect(columns.map(({ type }) => type).join()).toBe('bool,int,long,real,string,datetime,timespan,guid,dynamic');
    expect(await kusto.getResultColumns(rule, createHourRange(0))).toEqual(columns);
  });

  test.each(['Append', 'Replace'])('%s to a table that has changed is recognised as a schema error', async (kind) => {
    const rule = createRule();
    const projection = await project(rule);
    await kusto.addColumns(rule, [{ name: 'Later', type: 'real' }]);
    const failure = await write(rule, { kind, projection, predicate: BY_TIME }).catch((error) => error);
    expect(failure?.message).toSatisfy(isSchemaError);
  });

  test("resultRows gives a window's first rows, and counts them all", async () => {
    const rule = createRule({ body: 'range Step from 1 to 3 step 1' });
    expect(await kusto.getResultRows(rule, createHourRange(0), 2)).toEqual({
      rows: [{ Step: 1 }, { Step: 2 }],
      rowCount: 3,
    });
    expect((await kusto.getResultRows(rule, createHourRange(0), 3)).rows).toHaveLength(3);
  });

  test("a bad body is refused with Kusto's reason", async () => {
    const rule = createRule({ body: `${source} | where NoSuchColumn > 1` });
    await expect(kusto.getResultColumns(rule, createHourRange(0))).rejects.toMatchObject({
      kind: 'refused',
      message: expect.stringContaining('NoSuchColumn'),
    });
  });
});

describe('replacing', () => {
  const predicate = { text: `${IN_WINDOW} // one window\nand Region == _region // of this region` };
  const replace = { kind: 'Replace', predicate };
  const regional = (table, region, extra = '', before = '') =>
    createRule({ table, labels: { region }, body: before + buildSummaryBody(` | extend Region = _region${extra}`) });
  const totals = async (rule) =>
    (await read(rule, 'sort by Region asc, Timestamp asc')).map(({ Region, Total }) => `${Region} ${Total}`);

  test.each([
    [1, ['east 100', 'east 30', 'east 100']],
    [2, ['east 100', 'east 30', 'east 1000']],
  ])("in %d windows, another region's rows and the windows around survive", async (count, east) => {
    const table = endpoint.newTableName();
    for (const region of ['east', 'west']) await write(regional(table, region), {}, createHourRange(-1, 2));
    const corrected = regional(table, 'east', ', Total = Total * 10');
    await write(corrected, replace, createHourRange(0, count));
    expect(await totals(corrected)).toEqual([...east, 'west 100', 'west 3', 'west 100']);
  });

  test.each([1, 2])("in %d windows, a body's lets may be named like its table and our variables", async (count) => {
    const table = endpoint.newTableName();
    await write(regional(table, 'east'), {}, createHourRange(0, count));
    const lets = `let ${table} = 2; let SummaryRuleOldRows = 5; let SummaryRuleNewRows = 1;`;
    const corrected = regional(table, 'east', `, Total = ${table} * SummaryRuleOldRows + SummaryRuleNewRows`, lets);
    await write(corrected, replace, createHourRange(0, count));
    expect(await totals(corrected)).toEqual(generateItems(count, () => 'east 11'));
    expect(
      await kusto.compare(
        corrected,
        await project(corrected),
        predicate,
        generateItems(count, (hour) => createHourRange(hour)),
      ),
    ).toMatchObject(generateItems(count, () => ({ same: true, oldRows: 1 })));
  });

  test('an empty result removes the old rows', async () => {
    const table = endpoint.newTableName();
    await write(regional(table, 'east'));
    const corrected = regional(table, 'east', ' | where false');
    await write(corrected, replace);
    expect(await totals(corrected)).toEqual([]);
  });

  test("a column written under an older name is compared and replaced by the table's name", async () => {
    const first = createRule();
    await write(first);
    const rule = createRule({
      table: first.table,
      body: buildSummaryBody(' | project Start = Timestamp, Sum = Total + 1'),
    });
    const [result, table] = [await kusto.getResultColumns(rule, createHourRange(0)), await kusto.getTableColumns(rule)];
    const { projection } = matchColumns(result, table, { byPosition: true });
    const compare = () => kusto.compare(rule, projection, { text: IN_WINDOW }, [createHourRange(0)]);
    expect(await compare()).toMatchObject([{ oldRows: 1, strayRows: 0, same: false }]);
    await write(rule, { kind: 'Replace', predicate: { text: IN_WINDOW }, projection });
    expect(await read(rule)).toEqual([{ Total: 4 }]);
    expect(await compare()).toMatchObject([{ same: true }]);
  });
});

describe('checking a predicate', () => {
  let rule;
  beforeAll(async () => {
    rule = createRule({
      labels: { region: 'east' },
      body: 'print Timestamp = _startTime, Region = _region, Size = long(null)',
    });
    await write(rule, {}, createHourRange(0, 3));
  });

  test.each([
    [IN_WINDOW, 1, 0],
    [`${IN_WINDOW} and Region == _region`, 1, 0],
    [`${IN_WINDOW} and Region == "west" or Region == "east"`, 3, 3],
    ['Timestamp >= _startTime', 2, 2],
    ['Timestamp between (_startTime .. _endTime + 1tick)', 2, 2],
    ['hourofday(Timestamp) == hourofday(_startTime)', 1, 1],
  ])('%s matches %d rows and shares %d', async (text, rows, sharedRows) => {
    expect(await kusto.countMatches(rule, { text }, [createHourRange(1)])).toEqual([
      { ...createHourRange(1), rows, sharedRows },
    ]);
  });

  test.each([
    ['Timestamp > _startTime', 'false'],
    [`${IN_WINDOW} and Size > 0`, 'null'],
  ])('a new row is stray if %s is %s', async (text) => {
    expect(await kusto.compare(rule, await project(rule), { text }, [createHourRange(2)])).toMatchObject([
      { newRows: 1, strayRows: 1, oldRows: 0 },
    ]);
  });

  test('a list of windows that takes two queries is answered in order', async () => {
    const windows = generateItems(102, (index) => createHourRange(index - 99));
    const counts = await kusto.countMatches(rule, { text: IN_WINDOW }, windows);
    expect(counts).toEqual(windows.map((window, index) => ({ ...window, rows: Number(index >= 99), sharedRows: 0 })));
    const compared = await kusto.compare(rule, await project(rule), BY_TIME, windows);
    expect(compared).toMatchObject(windows.map((window, index) => ({ ...window, newRows: 1, same: index >= 99 })));
  });

  test('the rows that a predicate matches can be read', async () => {
    const { rows } = await kusto.readMatchingRows(rule, { text: 'Region == _region' }, createHourRange(0), 1);
    expect(rows).toMatchObject([{ Region: 'east' }]);
  });

  test('a column that the table lacks is refused, and not taken for a missing table', async () => {
    await expect(kusto.countMatches(rule, { text: 'NoSuchColumn > 1' }, [createHourRange(0)])).rejects.toMatchObject({
      kind: 'refused',
      message: expect.stringContaining('NoSuchColumn'),
    });
  });

  test('a source is searched as far back as the body reads it', async () => {
    const lookingBack = { table: rule.table, timeColumn: 'Timestamp', beforeMs: HOUR, afterMs: 0 };
    expect(
      await kusto.checkSourceRows(endpoint.database, lookingBack, [createHourRange(3), createHourRange(4)]),
    ).toEqual([true, false]);
  });
});

describe('comparing', () => {
  /** Writes the body's rows, puts the table's through `damage`, and compares. */
  async function compareDamaged(body, damage) {
    const rule = createRule({ body: `${body} | extend Timestamp = _startTime` });
    const projection = await project(rule);
    await endpoint.run(`.set-or-append ${rule.table} <| ${buildWindowQuery(rule, createHourRange(0))} | ${damage}`);
    return (await kusto.compare(rule, projection, BY_TIME, [createHourRange(0)]))[0];
  }
  const verdict = async (body, damage) => (await compareDamaged(body, damage)).same;
  const grouped = (aggregate) => `range n from 1 to 3000 step 1 | summarize X = ${aggregate} by Host = n % 1000`;
  const inOneRow = (change) => `extend X = iff(Host == 7, ${change}, X)`;

  test.each([
    ['rounding in every row', 'avg(n / 7.0)', 'extend X = X * 1.0000000000001'],
    ['an average that was rounded the other way', 'round(avg(n / 7.0), 2)', inOneRow('X + 0.01')],
    ['an estimate that is 1% off', 'percentile(n, 95)', 'extend X = X + X / 100'],
    ['the time of the run', 'max(now())', 'extend X = X - 1d'],
    ['another pick', 'take_any(tostring(n))', 'extend X = "other"'],
    ['NaN and null that are rightly there', 'max(iff(n % 2 == 0, real(null), real(nan)))', 'where true'],
  ])('%s is no difference', async (_, aggregate, damage) => {
    expect(await verdict(grouped(aggregate), damage)).toBe(true);
  });

  test('nor is the order of a list, or of the keys of a bag', async () => {
    expect(
      await verdict('range n from 1 to 3 step 1 | summarize X = make_list(n)', 'extend X = dynamic([3, 1, 2])'),
    ).toBe(true);
    expect(await verdict('print X = dynamic({"a": 1, "b": 2})', 'extend X = dynamic({"b": 2, "a": 1})')).toBe(true);
  });

  test.each([
    ['one more in one huge whole sum', 'sum(n * 1000000000000)', inOneRow('X + 1')],
    ['a thousandth more in one real sum', 'sum(n / 7.0)', inOneRow('X + 0.001')],
    ['two values that changed places', 'max(toreal(n))', 'extend X = X + case(Host == 7, 1.0, Host == 8, -1.0, 0.0)'],
    ['one more in a sum that is rounded', 'round(sum(n / 7.0), 2)', inOneRow('X + 1')],
    ['null for zero', 'min(0.0 * n)', inOneRow('real(null)')],
    ['another text', 'max(tostring(n))', inOneRow('"x"')],
    ['a shorter list', 'make_list(tostring(n))', inOneRow('dynamic(["7"])')],
    ['one dcount that is a third off', 'dcount(n)', inOneRow('X + 1')],
    ['one percentile that is 10% off', 'percentile(n, 95)', inOneRow('X + X / 10')],
  ])('%s is a difference', async (_, aggregate, damage) => {
    expect(await verdict(grouped(aggregate), damage)).toBe(false);
  });

  test.each([
    ['count()', true],
    ['max(tostring(n))', true],
    ['sum(n)', true],
    ['sum(n / 7.0)', false],
    ['dcount(n)', false],
    ['hll(n)', false],
    ['make_list(n)', false],
    ['take_any(n)', false],
    ['max(now())', false],
  ])('for %s, exact is %s', async (aggregate, exact) => {
    expect(await compareDamaged(grouped(aggregate), 'where true')).toMatchObject({ same: true, exact });
  });

  test.each([
    ['extend X = X * 1.01', { same: true, doubled: false, oldRows: 100 }],
    ['extend X = iff(X == 4, 6.0, X)', { same: false, doubled: false }],
    ['extend X = case(X == 10, 50.0, X == 90, 50.0, X)', { same: false, doubled: false }],
    ['where X != 40', { same: false, doubled: false, oldRows: 99 }],
    [
      'extend k = 1 | join kind=inner (datatable(k:long)[1, 1]) on k | project X, Timestamp',
      { same: false, doubled: true, oldRows: 200 },
    ],
    [
      'extend k = 1 | join kind=inner (datatable(k:long)[1, 1]) on k | project X = X * 2, Timestamp',
      { same: false, doubled: false },
    ],
  ])('rows that share a key are paired after %s', async (damage, expected) => {
    const body = 'range n from 1 to 100 step 1 | summarize X = percentile(toreal(n), 50) by n | project X';
    expect(await compareDamaged(body, damage)).toMatchObject({ newRows: 100, ...expected });
  });

  test.each([
    'summarize X = hll(Value) by Host',
    'summarize hll(Value) by Host',
    'summarize hll_if(Value, Value > 0) by Host',
    'summarize S = hll(Value) by Host, Value | summarize hll_merge(S) by Host',
    'summarize X = tdigest(Value) by Host | project-rename Y = X',
    'summarize tdigest(Value) by Host',
    'summarize S = tdigest(Value) by Host, Value | summarize tdigest_merge(S) by Host',
    'summarize S = tdigest(Value) by Host | project Host, X = percentile_tdigest(S, 100)',
  ])('a late row changes the estimate of %s', async (operators) => {
    const { table, add } = await createSource();
    await add(generateItems(40, (index) => [0, `host-${index % 20}`, 100 + index]));
    const rule = createRule({ body: `${table} | where ${IN_WINDOW} | ${operators} | extend Timestamp = _startTime` });
    await write(rule);
    const compare = async () => kusto.compare(rule, await project(rule), BY_TIME, [createHourRange(0)]);
    expect(await compare()).toMatchObject([{ same: true, oldRows: 20 }]);
    await add([[0, 'host-7', 500]]);
    expect(await compare()).toMatchObject([{ same: false, newRows: 20 }]);
  });

  test('columns may be named like those of the fingerprints', async () => {
    const body = 'print Window = 1, IsOld = "no", Pair = 2, Key = 1.5, Value0 = 2.5, Old0 = 3.5, SummaryRuleKey = 4';
    expect([await verdict(body, 'where true'), await verdict(body, 'extend SummaryRuleKey = 5')]).toEqual([
      true,
      false,
    ]);
  });

  test('the last of a hundred columns counts', async () => {
    const body = `print ${generateItems(100, (index) => `C${index} = ${index}`).join(', ')}`;
    expect([await verdict(body, 'where true'), await verdict(body, 'extend C99 = 0')]).toEqual([true, false]);
  });

  test('a body that reads its own table is compared one window at a time', async () => {
    const first = createRule();
    await write(first, {}, createHourRange(0, 2));
    const rule = createRule({ table: first.table, body: `${first.table} | extend Timestamp = _startTime` });
    expect(rule.reads.batchable).toBe(false);
    expect(
      await kusto.compare(rule, await project(rule), BY_TIME, [createHourRange(0), createHourRange(1)]),
    ).toMatchObject([
      { oldRows: 1, newRows: 0 },
      { oldRows: 1, newRows: 1 },
    ]);
  });

  test('a column that the body no longer fills does not count', async () => {
    const first = createRule({ body: buildSummaryBody(' | extend Note = "old"') });
    await write(first);
    const rule = createRule({ table: first.table });
    expect(await kusto.compare(rule, await project(rule), BY_TIME, [createHourRange(0)])).toMatchObject([
      { same: true },
    ]);
  });
});

describe('policies and views', () => {
  test("a table's retention and merge policies are read", async () => {
    const rule = createRule();
    await project(rule);
    const alter = (policy, json) =>
      endpoint.run(`.alter table ${rule.table} policy ${policy} '${JSON.stringify(json)}'`);
    await alter('retention', { SoftDeletePeriod: '30.00:00:00' });
    await alter('extent_tags_retention', [{ TagPrefix: 'ingest-by:', RetentionPeriod: '3.12:00:00' }]);
    await alter('merge', { Lookback: { Kind: 'Custom', CustomPeriod: '20.00:00:00' } });
    expect(await kusto.getRetention(rule)).toEqual({ rowsMs: 30 * DAY, tagsMs: 3.5 * DAY, mergeLookbackMs: 20 * DAY });
    expect(await kusto.getTableDetails(endpoint.database, [rule.table])).toMatchObject([{ retentionMs: 30 * DAY }]);
    await alter('merge', { Lookback: { Kind: 'Default' } });
    expect((await kusto.getRetention(rule)).mergeLookbackMs).toBe(14 * DAY);
  });

  test('a table that is made again has another id', async () => {
    const rule = createRule();
    const idOfNew = async () => (
      await project(rule),
      (await kusto.getTableDetails(endpoint.database, [rule.table]))[0].id
    );
    const first = await idOfNew();
    await endpoint.run(`.drop table ${rule.table}`);
    expect(await idOfNew()).not.toBe(first);
  });

  test('a materialized view is found by its source', async ({ onTestFinished }) => {
    const rule = createRule();
    await project(rule);
    const view = `${rule.table}_view`;
    await endpoint.run(
      `.create materialized-view ${view} on table ${rule.table} { ${rule.table} | summarize sum(Total) by Timestamp }`,
    );
    onTestFinished(() => endpoint.run(`.drop materialized-view ${view}`));
    expect(await kusto.listViews(rule)).toEqual([view]);
    expect(await kusto.listViews({ ...rule, table: source })).toEqual([]);
  });
});

describe("the log's rows", () => {
  async function created() {
    const own = withOwnLog();
    await own.client.createLog(endpoint.database);
    const append = (entries) => own.client.appendLog(endpoint.database, entries);
    const ledgers = async () =>
      (await own.client.readLog(endpoint.database, createLogQuery({ topics: [{ table: 'T' }, { table: AWKWARD }] })))
        .ledgers;
    return { ...own, append, ledgers, target: { database: endpoint.database, table: 'T' } };
  }

  test("users' text stays text, and a line break starts no row", async () => {
    const { append, ledgers, reports, target, log } = await created();
    const labels = { [AWKWARD]: `${AWKWARD}\n`, day: '2026-01-01T00:00:00Z' };
    const ledger = createLedgerEntry({ labels, table: AWKWARD, state: JSON.stringify(labels) });
    const failed = createCommandEntry({ outcome: 'failed', error: ` ${AWKWARD}",\r\n"next ` });
    await append([ledger, failed]);
    expect(await ledgers()).toEqual([ledger]);
    expect(await reports.readHistory(target, failed.writer, 5)).toEqual([{ ...failed, error: ` ${AWKWARD}", "next ` }]);
    expect(await endpoint.run(`${log} | count`)).toEqual([{ Count: 2 }]);
  });

  test('a malformed row hides no other, even with a higher revision', async () => {
    const { append, ledgers, client, target, log } = await created();
    const [ledger, command] = [createLedgerEntry(), createCommandEntry()];
    await append([ledger, command]);
    const damages = [
      'Labels = "{"',
      'Labels = "[]"',
      'ClaimedAt = datetime(null), Lane = "slow"',
      'Term = -1, Windows = long(null)',
    ];
    for (const damage of damages)
      await endpoint.run(`.set-or-append ${log} <| ${log} | where Timestamp == ${formatDatetimeLiteral(getHourTime(0))}
        | extend Revision = 5, Timestamp = Timestamp + 1s, ${damage}`);
    await append([createLedgerEntry({ writer: 'other', labels: { region: 1 } })]);
    await endpoint.run(`.ingest inline into table ${log} <|\nnot a time,Ledger,a`);
    expect(await ledgers()).toEqual([ledger]);
    expect(await client.readLoggedCommands(target, command.writer, createHourRange(0))).toEqual([command]);
  });

  test('entries that take several commands all arrive', async () => {
    const { append, ledgers } = await created();
    const entries = generateItems(24, (term) =>
      createLedgerEntry({ term, state: JSON.stringify({ note: 'x'.repeat(100_000) }) }),
    );
    await append(entries);
    expect((await ledgers()).sort((a, b) => a.term - b.term)).toEqual(entries);
  });

  test('createLog adds the columns that an older log lacks, and refuses a table of another shape', async () => {
    const [older, foreign] = [withOwnLog(), withOwnLog()];
    await endpoint.run(`.create table ${older.log} (Timestamp:datetime, Kind:string)`);
    await older.client.createLog(endpoint.database);
    await older.client.appendLog(endpoint.database, [createLedgerEntry()]);
    expect((await older.client.readLog(endpoint.database, createLogQuery())).ledgers).toEqual([createLedgerEntry()]);
    await endpoint.run(`.create table ${foreign.log} (Note:string)`);
    await expect(foreign.client.createLog(endpoint.database)).rejects.toMatchObject({ kind: 'refused' });
  });

  test('createLog gives the log a retention of its own, and keeps one that a user has set', async () => {
    const { client, log } = await created();
    const getRetentionMs = async () => (await client.getTableDetails(endpoint.database, [log]))[0].retentionMs;
    expect(await endpoint.run(`.show table ${log} policy retention`)).toMatchObject([
      { Policy: expect.stringContaining('36500.00:00:00') },
    ]);
    await endpoint.run(`.alter table ${log} policy retention '{"SoftDeletePeriod":"1.00:00:00"}'`);
    await client.createLog(endpoint.database);
    expect(await getRetentionMs()).toBe(24 * HOUR);
  });

  test("history and costs give a rule's commands, and each rule's sums", async () => {
    expect(await withOwnLog().reports.readCosts(endpoint.database, getHourTime(0))).toBeUndefined();
    const { append, reports, target } = await created();
    const entries = [
      createCommandEntry({ time: getHourTime(0), rows: 1000, cpuMs: 1000 }),
      createCommandEntry({ time: getHourTime(1), rows: 5, windows: 3, durationMs: 2000, cpuMs: 500 }),
      createCommandEntry({ time: getHourTime(2), name: 'renamed', rows: 2, durationMs: 1000, cpuMs: 250 }),
      createCommandEntry({ time: getHourTime(3), outcome: 'failed', error: 'Out of memory.' }),
      createCommandEntry({ time: getHourTime(3), writer: 'other', cpuMs: 9000 }),
      createCommandEntry({ time: getHourTime(3), clientRequestId: 'bulk', lane: 'backfill', cpuMs: 100 }),
    ];
    const { writer } = entries[0];
    await append([...entries.slice(0, -1), entries[1], createLedgerEntry({ time: getHourTime(4) })]);
    expect(await reports.readHistory(target, writer, 2)).toEqual([entries[3], entries[2]]);
    expect(await reports.readHistory(target, writer, 9)).toHaveLength(4);
    await append(entries.slice(-1));
    const shared = { table: 'T', isBackfill: false, lastAt: getHourTime(3) };
    expect(await reports.readCosts(endpoint.database, getHourTime(1))).toEqual([
      { ...shared, writer: 'other', commands: 1, failures: 0, windows: 1, rows: 0, durationMs: 0, cpuMs: 9000 },
      { ...shared, writer, commands: 3, failures: 1, windows: 4, rows: 7, durationMs: 3000, cpuMs: 750 },
      expect.objectContaining({ writer, isBackfill: true, commands: 1, cpuMs: 100 }),
    ]);
  });
});
