// What every implementation of the Kusto port must do, shown through the port alone.
import { canCompareRanges, enableScan } from '../../src/kql/analysis/scan/scan-rule.ts';
import { randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { matchColumns } from '../../src/kql/analysis/columns.ts';
import { formatRangeTag, getWriterPrefix } from '../../src/kql/commands/tags.ts';
import { isRejection, type Kusto } from '../../src/kusto/port.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import type { CommandEntry, LedgerEntry, LogQuery } from '../../src/model/ledger/log.ts';
import type { Range } from '../../src/model/time/ranges.ts';
import type { Rule, Source } from '../../src/model/api/rule.ts';

export interface Subject {
  /** It has no log yet. */
  kusto: Kusto;
  /** Hourly, with a table that does not exist yet. Each hour with source rows gives one row, stamped in Timestamp. */
  rule: Rule;
  /** The empty table that the rule reads. */
  source: Source;
  /** Adds a source row at each time. Each changes its hour's result. */
  feed(this: void, ...times: number[]): Promise<unknown>;
  waitUntil<Value>(this: void, check: () => Promise<Value>): Promise<NonNullable<Value>>;
}

// Recent, so that a database's retention policy leaves backdated rows alone.
const ORIGIN = Math.floor(Date.now() / HOUR) * HOUR - 12 * HOUR;
export const getHourTime = (hour: number) => ORIGIN + hour * HOUR;
export const createHourRange = (from: number, to = from + 1): Range => ({
  startTime: getHourTime(from),
  endTime: getHourTime(to),
});
export const BY_TIME = { timeColumn: 'Timestamp', labels: [] };

const WRITER = '0123456789ab';
const OF_A_RULE = {
  time: getHourTime(0),
  operator: 'a',
  namespace: 'shop',
  name: 'hourly',
  labels: {},
  table: 'T',
  writer: WRITER,
};

export const createLedgerEntry = (fields: Partial<LedgerEntry> = {}): LedgerEntry => ({
  ...OF_A_RULE,
  kind: 'Ledger',
  holder: 'uid',
  term: 1,
  claimedAt: getHourTime(0),
  revision: 1,
  released: false,
  queryHash: 'hash',
  state: '{}',
  ...fields,
});

export const createLogQuery = (fields: Partial<LogQuery> = {}): LogQuery => ({
  operator: 'reader',
  topics: [{ table: 'T' }],
  after: 0,
  includesOlder: false,
  ...fields,
});

export const createCommandEntry = (fields: Partial<CommandEntry> = {}): CommandEntry => ({
  ...OF_A_RULE,
  ...createHourRange(0),
  kind: 'Command',
  clientRequestId: randomUUID(),
  lane: 'live',
  mode: 'Append',
  outcome: 'written',
  windows: 1,
  ...fields,
});

/** Writes as the operator does. */
export function createWriter({ kusto, rule, waitUntil }: Pick<Subject, 'kusto' | 'rule' | 'waitUntil'>) {
  async function project() {
    const result = await kusto.getResultColumns(rule, createHourRange(0));
    if (!(await kusto.getTableColumns(rule))) await kusto.createTable(rule, result);
    const match = matchColumns(result, (await kusto.getTableColumns(rule))!);
    if (match.conflict !== undefined) throw new Error(match.conflict);
    if (match.add.length > 0) await kusto.addColumns(rule, match.add);
    return match.projection;
  }
  async function send(
    range: Range,
    { clientRequestId = randomUUID() as string, ...changes }: Record<string, any> = {},
  ) {
    const projection = changes.projection ?? (await project());
    const append = {
      kind: 'Append' as const,
      rule,
      range,
      tag: formatRangeTag(WRITER, range),
      backdate: false,
      projection,
    };
    return kusto.send({ ...append, ...changes }, { clientRequestId, remainingMs: () => MINUTE });
  }
  const ending = (id: string) =>
    waitUntil(async () =>
      (await kusto.getOperations(rule.database, [id])).find(
        ({ state }) => !['InProgress', 'Scheduled'].includes(state),
      ),
    );
  const write = async (range: Range, changes?: Record<string, any>) => ending(await send(range, changes));
  return { project, send, ending, write };
}

export function describePort(open: () => Promise<Subject>): void {
  async function start() {
    const subject = await open();
    const { kusto, rule } = subject;
    const rowCounts = async (...windows: Range[]) =>
      (await kusto.countMatches(rule, BY_TIME, windows)).map(({ rows }) => rows);
    return { ...subject, ...createWriter(subject), database: rule.database, rowCounts };
  }

  describe('writes', () => {
    test('send: a range is written once under one tag, however often it is sent', async () => {
      const { kusto, rule, feed, write, rowCounts } = await start();
      await feed(getHourTime(0), getHourTime(2), getHourTime(3));
      const tag = formatRangeTag(WRITER, createHourRange(0, 3));
      expect(await kusto.hasTag(rule, tag)).toBe(false);
      expect(await write(createHourRange(0, 3))).toMatchObject({ state: 'Completed', name: 'TableSetOrAppend' });
      expect(await kusto.hasTag(rule, tag)).toBe(true);
      await write(createHourRange(0, 3));
      expect(await rowCounts(createHourRange(0), createHourRange(1), createHourRange(2), createHourRange(3))).toEqual([
        1, 0, 1, 0,
      ]);
    });

    test('send: a Replace changes its own windows and no others', async () => {
      const { kusto, rule, feed, write, project } = await start();
      await feed(getHourTime(0), getHourTime(1), getHourTime(2));
      await write(createHourRange(0, 3));
      await feed(getHourTime(0.5), getHourTime(1.5), getHourTime(2.5));
      expect((await write(createHourRange(0, 2), { kind: 'Replace', predicate: BY_TIME })).state).toBe('Completed');
      expect(
        await kusto.compare(rule, await project(), BY_TIME, [
          createHourRange(0),
          createHourRange(1),
          createHourRange(2),
        ]),
      ).toMatchObject([true, true, false].map((same) => ({ same, oldRows: 1 })));
    });

    test('tags: backdating sets the creation time that searches go by', async () => {
      const { kusto, rule, feed, write } = await start();
      await feed(getHourTime(0), getHourTime(1));
      await write(createHourRange(0, 2), { backdate: true });
      expect(await kusto.listTags(rule, getWriterPrefix(WRITER), getHourTime(0))).toEqual([
        formatRangeTag(WRITER, createHourRange(0, 2)),
      ]);
      expect(await kusto.listTags(rule, getWriterPrefix(WRITER), getHourTime(0) + 1000)).toEqual([]);
      expect(await kusto.listTags(rule, getWriterPrefix('other'), getHourTime(0))).toEqual([]);
    });

    test('cancel: the write ends, with its rows only if it has its tag', async () => {
      const { kusto, rule, database, feed, send, ending, rowCounts } = await start();
      await feed(getHourTime(0));
      const id = await send(createHourRange(0));
      // Kusto may refuse to cancel what has already ended.
      await kusto.cancel(database, id).catch((error) => expect(error).toSatisfy(isRejection));
      await ending(id);
      expect(await rowCounts(createHourRange(0))).toEqual([
        Number(await kusto.hasTag(rule, formatRangeTag(WRITER, createHourRange(0)))),
      ]);
    });

    test('operationsLog, commands and dataOperations find a finished write', async () => {
      const { kusto, rule, database, feed, write, waitUntil } = await start();
      await feed(getHourTime(0), getHourTime(1));
      const [since, part] = [getHourTime(0), randomUUID()];
      const clientRequestId = `before-${part}-after`;
      const { id } = await write(createHourRange(0, 2), { clientRequestId });
      const logged = async () =>
        (await kusto.readOperationsLog(database, since, [id])).find(
          (found) => found.id === id && found.state === 'Completed',
        );
      expect((await waitUntil(logged)).startedOn).toBeGreaterThan(since);
      expect(
        await waitUntil(async () => (await kusto.readCommandsLog(database, since, [clientRequestId, randomUUID()]))[0]),
      ).toMatchObject({ clientRequestId, state: 'Completed' });
      const own = { since, idPart: part };
      const counted = await waitUntil(async () => (await kusto.listDataOperations(database, [own]))[0]);
      expect(counted).toMatchObject({ clientRequestId, table: rule.table, rows: 2 });
      const misses = [
        { since, idPart: randomUUID() },
        { since: counted.endedAt + MINUTE, idPart: part },
      ];
      expect(await kusto.listDataOperations(database, misses)).toEqual([]);
      expect(await kusto.listDataOperations(database, [...misses, own])).toEqual([counted]);
    });

    test('operations: an unknown id is left out, or the call is rejected', async () => {
      const { kusto, database } = await start();
      const outcome = await kusto
        .getOperations(database, [randomUUID()])
        .catch((error) => (isRejection(error) ? 'rejected' : error));
      expect(outcome).toBeOneOf([[], 'rejected']);
    });

    test('capacity is readable, or the call is rejected', async () => {
      const { kusto, database } = await start();
      const outcome = await kusto.getCapacity(database).then(
        ({ total, consumed }) => total > 0 && consumed >= 0 && 'readable',
        (error) => (isRejection(error) ? 'rejected' : error),
      );
      expect(outcome).toBeOneOf(['readable', 'rejected']);
    });
  });

  describe('tables', () => {
    test('a missing table has no columns, tags, details or rows', async () => {
      const { kusto, rule, database, feed, rowCounts } = await start();
      await feed(getHourTime(0));
      expect(await kusto.getTableColumns(rule)).toBeUndefined();
      expect(await kusto.listTags(rule, getWriterPrefix(WRITER), getHourTime(0))).toEqual([]);
      expect((await kusto.getTableDetails(database, [rule.table])).map(({ name }) => name)).not.toContain(rule.table);
      expect(await kusto.hasUntaggedRows(rule, getHourTime(0))).toBe(false);
      expect(await kusto.findOccupiedTime(rule, BY_TIME, createHourRange(0), HOUR)).toEqual([]);
      expect(await rowCounts(createHourRange(0))).toEqual([0]);
      expect(await kusto.compare(rule, [], BY_TIME, [createHourRange(0)])).toMatchObject([
        { oldRows: 0, newRows: 1, same: false },
      ]);
    });

    test('tableColumns reads what createTable and addColumns made, and the table keeps its id', async () => {
      const { kusto, rule, database } = await start();
      const details = async () =>
        (await kusto.getTableDetails(database, [rule.table])).find(({ name }) => name === rule.table);
      const columns = await kusto.getResultColumns(rule, createHourRange(0));
      await kusto.createTable(rule, columns);
      const created = await details();
      expect(created?.id).toMatch(/\w/);
      await kusto.addColumns(rule, [{ name: 'Later', type: 'real' }]);
      expect(await kusto.getTableColumns(rule)).toEqual([...columns, { name: 'Later', type: 'real' }]);
      expect(await details()).toEqual(created);
      expect(await kusto.getTableDetails(database)).toContainEqual(created);
      expect(await kusto.listViews(rule)).toEqual([]);
    });

    test('hasUntaggedRows sees only rows under no tag of the operator', async () => {
      const { kusto, rule, feed, write } = await start();
      await feed(getHourTime(0), getHourTime(1));
      await write(createHourRange(0), { backdate: true });
      expect(await kusto.hasUntaggedRows(rule, getHourTime(0))).toBe(false);
      const { startedOn } = await write(createHourRange(1), { tag: 'of-another-program' });
      expect(await kusto.hasUntaggedRows(rule, getHourTime(0))).toBe(true);
      expect(await kusto.hasUntaggedRows(rule, startedOn + HOUR)).toBe(false);
    });
  });

  describe('rows', () => {
    test('occupiedTime merges the bins that hold rows, inside the range', async () => {
      const { kusto, rule, feed, write } = await start();
      await feed(getHourTime(0), getHourTime(1), getHourTime(2), getHourTime(4), getHourTime(5));
      await write(createHourRange(0, 6));
      expect(await kusto.findOccupiedTime(rule, BY_TIME, createHourRange(1, 5), HOUR)).toEqual([
        createHourRange(1, 3),
        createHourRange(4),
      ]);
    });

    test('compare tells windows that are right, changed, doubled, missing and empty', async () => {
      const { kusto, rule, feed, write, project } = await start();
      await feed(getHourTime(0), getHourTime(1), getHourTime(2), getHourTime(3));
      await write(createHourRange(0, 3));
      await write(createHourRange(2));
      await feed(getHourTime(1.5));
      const differs = { strayRows: 0, same: false, exact: true, doubled: false };
      expect(
        await kusto.compare(
          rule,
          await project(),
          BY_TIME,
          [0, 1, 2, 3, 4].map((hour) => createHourRange(hour)),
        ),
      ).toEqual([
        { ...createHourRange(0), ...differs, oldRows: 1, newRows: 1, same: true },
        { ...createHourRange(1), ...differs, oldRows: 1, newRows: 1 },
        { ...createHourRange(2), ...differs, oldRows: 2, newRows: 1, doubled: true },
        { ...createHourRange(3), ...differs, oldRows: 0, newRows: 1 },
        { ...createHourRange(4), ...differs, oldRows: 0, newRows: 0, same: true },
      ]);
    });

    test('a range scan equals its legs, and compares each window as they do', async () => {
      const { kusto, rule, source, feed, write, project } = await start();
      await feed(getHourTime(0), getHourTime(1) - 1, getHourTime(1), getHourTime(3) - 1);
      // The rule's table does not exist yet.
      expect(await kusto.findSourceGaps(rule, BY_TIME, source, createHourRange(0, 4), HOUR)).toEqual([]);
      await write(createHourRange(0, 2));
      await feed(getHourTime(1.5));
      const [projection, windows] = [await project(), [0, 1, 2, 3].map((hour) => createHourRange(hour))];
      expect(await kusto.compareScanWithLegs(rule, projection, [createHourRange(0, 3)])).toMatchObject({ same: true });
      expect(canCompareRanges(enableScan(rule), projection, BY_TIME)).toBe(true);
      expect(await kusto.compare(enableScan(rule), projection, BY_TIME, windows)).toEqual(
        await kusto.compare(rule, projection, BY_TIME, windows),
      );
      expect(await kusto.findSourceGaps(rule, BY_TIME, source, createHourRange(0, 4), HOUR)).toEqual([]);
    });

    test('sourceHasRows answers for each window, up to its last millisecond', async () => {
      const { kusto, database, source, feed } = await start();
      await feed(getHourTime(1) - 1, getHourTime(2));
      expect(
        await kusto.checkSourceRows(database, source, [createHourRange(0), createHourRange(1), createHourRange(2)]),
      ).toEqual([true, false, true]);
    });

    test("findOldestRowTime and hasRows describe a source's rows", async () => {
      const { kusto, database, source, feed } = await start();
      expect(await kusto.hasRows({ database, table: source.table })).toBe(false);
      await feed(getHourTime(2), getHourTime(1.5));
      expect(await kusto.hasRows({ database, table: source.table })).toBe(true);
      expect(await kusto.findOldestRowTime(database, source, getHourTime(3))).toBe(getHourTime(1.5));
      expect(await kusto.findOldestRowTime(database, source, getHourTime(1.5))).toBeUndefined();
    });

    test('arrivals lists the bins that gained rows since the last reading', async () => {
      const { kusto, database, source, feed, waitUntil } = await start();
      const read = (ingestedAfter: number) =>
        kusto.findArrivals(database, source, { ingestedAfter, from: getHourTime(1), binMs: HOUR });
      await feed(getHourTime(0), getHourTime(1.5), getHourTime(3));
      const first = await read(getHourTime(0));
      expect(first.arrivals).toMatchObject([createHourRange(1), createHourRange(3)]);
      // Times are cut to the millisecond.
      const position = Math.max(...first.arrivals.map(({ ingestedAt }) => ingestedAt)) + 1;
      await waitUntil(async () => (await read(position)).readAt > position);
      expect((await read(position)).arrivals).toEqual([]);
      await feed(getHourTime(2.25));
      expect((await read(position)).arrivals).toMatchObject([createHourRange(2)]);
    });
  });

  describe('the log', () => {
    /** A query may lag behind an append, so this appends a heartbeat too and waits to read it back. */
    async function startLog() {
      const { kusto, database, waitUntil } = await start();
      let revision = 0;
      const read = async (fields: Partial<LogQuery> = {}) => {
        let reading;
        await waitUntil(async () => {
          reading = await kusto.readLog(database, createLogQuery(fields)).catch(() => undefined);
          return reading?.heartbeats.some((beat) => beat.operator === 'reader' && beat.revision === revision);
        });
        return reading;
      };
      const append = (entries) =>
        kusto.appendLog(database, [
          ...entries,
          { kind: 'Heartbeat', operator: 'reader', time: getHourTime(0), revision: ++revision },
        ]);
      /** Returns an ingestion time that is later than that of every entry so far. */
      const getCursor = async () => {
        const { heartbeats } = await read();
        const cursor = Math.max(...heartbeats.map((beat) => beat.at)) + 1;
        await waitUntil(async () => {
          await append([]);
          return (await read()).heartbeats.some((beat) => beat.at > cursor);
        });
        return cursor;
      };
      return { kusto, database, read, append, getCursor };
    }

    test('it cannot be read or written until it is created, and creating it again loses nothing', async () => {
      const { kusto, database, read, append } = await startLog();
      expect(await kusto.readLog(database, createLogQuery())).toBeUndefined();
      expect(await kusto.readLoggedCommands({ database, table: 'T' }, WRITER, createHourRange(0))).toEqual([]);
      await expect(append([createLedgerEntry()])).rejects.toMatchObject({ kind: 'refused' });
      await kusto.createLog(database);
      await append([createLedgerEntry()]);
      await kusto.createLog(database);
      expect((await read()).ledgers).toEqual([createLedgerEntry()]);
    });

    test("readLog gives other processes' latest checkpoint and patch of each holding, and all heartbeats", async () => {
      const { kusto, database, read, append, getCursor } = await startLog();
      await kusto.createLog(database);
      const latest = [
        createLedgerEntry({
          revision: 10,
          time: getHourTime(2),
          completeThrough: getHourTime(1),
          labels: { region: 'east' },
        }),
        createLedgerEntry({ term: 2, released: true }),
        createLedgerEntry({ holder: 'other', state: '' }),
        createLedgerEntry({ kind: 'Standby' }),
        createLedgerEntry({ writer: 'other' }),
      ];
      const { claimedAt: _claimedAt, queryHash: _queryHash, ...header } = createLedgerEntry();
      const patches = [11, 12].map((revision) => ({ ...header, mode: 'Patch', revision }));
      await append([
        createLedgerEntry({ revision: 9, time: getHourTime(3) }),
        ...latest,
        ...patches,
        createLedgerEntry({ revision: 10, time: getHourTime(1) }),
        createLedgerEntry({ operator: 'reader', term: 3 }),
        { kind: 'Heartbeat', operator: 'quiet', time: getHourTime(0), revision: 5 },
      ]);
      const first = await read();
      expect(new Set(first.ledgers)).toEqual(new Set(latest));
      expect(first.patches).toEqual([patches[1]]);
      const revisions = Object.fromEntries(first.heartbeats.map(({ operator, revision }) => [operator, revision]));
      expect(revisions).toEqual({ a: 0, quiet: 5, reader: 1 });
      // By Kusto's clock, not by the entry's.
      const after = await getCursor();
      expect(after).toBeGreaterThan(getHourTime(11));
      await append([createCommandEntry({ operator: 'busy' })]);
      const second = await read({ after });
      expect([second.ledgers, second.patches]).toEqual([[], []]);
      expect(second.heartbeats.map(({ operator }) => operator).sort()).toEqual(['busy', 'reader']);
    });

    test('readLog selects by topic, and reads older entries only of ledgers with no recent checkpoint', async () => {
      const { kusto, database, read, append, getCursor } = await startLog();
      await kusto.createLog(database);
      const inactive = createLedgerEntry({ writer: 'inactive', queryHash: 'other' });
      await append([inactive, createLedgerEntry(), createLedgerEntry({ table: 'U' })]);
      const after = await getCursor();
      const recent = createLedgerEntry({ term: 2 });
      await append([recent]);
      const readWriters = async (fields) =>
        (await read(fields)).ledgers.map(({ table, writer, term }) => `${table} ${writer} ${term}`).sort();
      expect(await readWriters({ topics: [] })).toEqual([]);
      expect(await readWriters({ topics: [{ table: 'T', writer: 'inactive' }] })).toEqual(['T inactive 1']);
      expect(await readWriters({ topics: [{ table: 'U', queryHash: 'hash' }] })).toEqual([`U ${WRITER} 1`]);
      const manyTables = Array.from({ length: 600 }, (_, index) => ({ table: `Other${index}` }));
      expect(await readWriters({ topics: [...manyTables, { table: 'U' }] })).toContain(`U ${WRITER} 1`);
      const manyLedgers = manyTables.map((topic) => ({ ...topic, writer: 'absent' }));
      expect(await readWriters({ topics: [...manyLedgers, { table: 'T', writer: 'inactive' }] })).toEqual([
        'T inactive 1',
      ]);
      expect((await read({ after })).ledgers).toEqual([recent]);
      expect(new Set((await read({ after, includesOlder: true })).ledgers)).toEqual(new Set([inactive, recent]));
    });

    test("loggedCommands gives a writer's successes that overlap the range, each once", async () => {
      const { kusto, database } = await start();
      await kusto.createLog(database);
      const expected = [
        createCommandEntry({ ...createHourRange(0, 2), windows: 2, rows: 7, durationMs: 1500, cpuMs: 25 * HOUR + 1 }),
        createCommandEntry({ ...createHourRange(2), mode: 'Replace', lane: 'backfill', rows: 0, rowsRemoved: 3 }),
      ];
      await kusto.appendLog(database, [
        ...expected,
        createCommandEntry(createHourRange(0)),
        createCommandEntry(createHourRange(3)),
        createCommandEntry({ ...createHourRange(1), outcome: 'failed', error: 'Out of memory.' }),
        createCommandEntry({ ...createHourRange(1), writer: 'other' }),
        createCommandEntry({ ...createHourRange(1), table: 'U' }),
      ]);
      await kusto.appendLog(database, expected);
      expect(await kusto.readLoggedCommands({ database, table: 'T' }, WRITER, createHourRange(1, 3))).toEqual(expected);
    });
  });
}
