// Rows in an in-memory DuckDB.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { DuckDBInstance, type DuckDBValue, timestampNanosValue } from '@duckdb/node-api';
import type { Table } from '../catalog.ts';
import { parseCsvBatches } from '../csv.ts';
import type { Change, Engine, Source, Staged } from '../engine.ts';
import { KustoError, createUnsupportedError } from '../errors.ts';
import type { Column } from '../results.ts';
import { parseField } from './fields.ts';
import { parseFunction } from './parser.ts';
import { compileQuery } from './queries.ts';
import { MACROS, type Relation, SQL_TYPES, buildFromClause, quoteString, selectAll, toWireValue } from './sql.ts';

const STORAGE_COLUMNS =
  'row_id BIGINT, extent_id VARCHAR, ingested_at TIMESTAMP_NS, extent_tags VARCHAR, committed_ms BIGINT, deleted_ms BIGINT';
const FINAL_SEMICOLON = /;(?:\s|\/\/.*(?:\r?\n|$))*$/;

const formatColumnList = ({ columns }: Relation): string => columns.map((_, index) => `c${index}`).join(', ');

/** A row holds the tags that it was written with. Later changes are in the catalog only. */
function applyTagChanges(storageName: string, { retagged }: Table): string {
  const changes = [...retagged].map(
    ({ id, tags }) => `WHEN ${quoteString(id)} THEN ${quoteString(JSON.stringify(tags))}`,
  );
  if (changes.length === 0) return storageName;
  return `(SELECT * REPLACE (CASE extent_id ${changes.join(' ')} ELSE extent_tags END AS extent_tags) FROM ${storageName})`;
}

/** A deleted row stays in storage, for the queries that read an earlier snapshot. */
function buildVisibilityFilter(snapshotTime: number | undefined): string {
  if (snapshotTime === undefined) return 'deleted_ms IS NULL';
  return `committed_ms <= ${snapshotTime} AND (deleted_ms IS NULL OR deleted_ms > ${snapshotTime})`;
}

export async function openEngine(): Promise<Engine> {
  // One thread keeps row order and floating-point sums repeatable.
  const instance = await DuckDBInstance.create(':memory:', {
    threads: '1',
    autoinstall_known_extensions: 'false',
    enable_external_access: 'false',
  });
  const connection = await instance.connect();
  await connection.run(`SET error_on_division_by_zero = false; ${MACROS}`);

  const stored = new WeakMap<Table, { name: string; columnCount: number }>();
  const pendingDefinitions: string[] = [];
  let queue: Promise<unknown> = Promise.resolve();
  let names = 0;
  let rowIdCount = 0;

  /** One task runs at a time, which is what makes a change atomic for readers. */
  function enqueue<Value>(task: () => Promise<Value>): Promise<Value> {
    const definitions = pendingDefinitions.splice(0);
    const result = queue.then(async () => {
      if (definitions.length > 0) await connection.run(definitions.join(';'));
      return task();
    });
    queue = result.catch(() => {});
    return result.catch((error: Error) => {
      throw createUnsupportedError(`DuckDB could not run the query: ${error.message}`);
    });
  }

  const runStatements = (...statements: string[]): Promise<DuckDBValue[][][]> =>
    enqueue(async () => {
      const rows = [];
      for (const statement of statements) rows.push((await connection.runAndReadAll(statement)).getRows());
      return rows;
    });

  /** Storage follows the catalog on first use, so that creating a table does not load the engine. */
  function storage(table: Table): string {
    const { name, columnCount } = stored.get(table) ?? { name: `table_${names++}`, columnCount: 0 };
    const added = table.columns
      .map(({ type }, index) => `c${index} ${SQL_TYPES[type]}${type === 'string' ? " DEFAULT ''" : ''}`)
      .slice(columnCount);
    if (columnCount === 0) pendingDefinitions.push(`CREATE TABLE ${name} (${[STORAGE_COLUMNS, ...added].join()})`);
    else pendingDefinitions.push(...added.map((column) => `ALTER TABLE ${name} ADD COLUMN ${column}`));
    stored.set(table, { name, columnCount: table.columns.length });
    return name;
  }

  const scan = (table: Table, snapshotTime?: number): Relation => ({
    ...selectAll(`FROM ${applyTagChanges(storage(table), table)} WHERE ${buildVisibilityFilter(snapshotTime)}`),
    columns: table.columns,
    rowsOf: table,
    hasOrigin: true,
  });

  function single(source: Source): Relation {
    const [relation, ...others] = compileQuery(source, (table) => scan(table, source.snapshotTime));
    if (others.length > 0) throw createUnsupportedError('more than one query statement');
    return relation;
  }

  function relationsOf(change: Change): { appended?: Relation; removed?: Relation } {
    const { text, append, remove, database } = change;
    if (!remove) return { appended: single(change) };
    const statements = [text.replace(FINAL_SEMICOLON, ''), remove.rows, append].filter(Boolean);
    const [removed, appended] = compileQuery({ ...change, text: statements.join('\n;') }, (table) => {
      if (database.tables.get(table.name) !== table)
        throw new KustoError(400, 'This command cannot refer to another database.');
      return scan(table);
    });
    if (removed.rowsOf !== remove.from)
      throw createUnsupportedError(`deleting anything but "${remove.from.name} | where ..."`);
    if (removed.usesTableFunction && remove.rejectsTableFunction)
      throw new KustoError(400, `The delete query must begin with the name of the table '${remove.from.name}'.`);
    return { appended, removed };
  }

  /** Returns the first of `rowCount` unused row ids. */
  const allocateRowIds = (rowCount: number): number => (rowIdCount += rowCount) - rowCount;

  async function stage(appended?: Relation, removed?: Relation): Promise<Staged> {
    const [newRows, oldIds] = [`new_${names++}`, `old_${names++}`];
    const [[[count]]] = await runStatements(
      `CREATE TABLE ${newRows} AS ${appended?.sql ?? 'SELECT 1 WHERE false'}`,
      ...(removed ? [`CREATE TABLE ${oldIds} AS SELECT row_id ${buildFromClause(removed)}`] : []),
    );
    const rowCount = Number(count);
    const cleanUp = `DROP TABLE ${newRows}${removed ? `; DROP TABLE ${oldIds}` : ''}`;
    return {
      rowCount,
      async commit(table, { id, tags }, ingestionTimeLeadMs) {
        const commitTime = Date.now();
        const name = storage(table);
        const oldRows = `WHERE deleted_ms IS NULL AND row_id IN (FROM ${oldIds})`;
        const removal = removed
          ? [
              `SELECT extent_id, count(*)::INTEGER FROM ${name} ${oldRows} GROUP BY 1`,
              `UPDATE ${name} SET deleted_ms = ${commitTime} ${oldRows}`,
            ]
          : [];
        const insertion = appended
          ? [
              `INSERT INTO ${name} (row_id, extent_id, ingested_at, committed_ms, extent_tags, ${formatColumnList(appended)}) SELECT ${allocateRowIds(rowCount)} + rowid, ${quoteString(id)}, make_timestamp_ns(epoch_ns(now()) - ${ingestionTimeLeadMs * 1e6}), ${commitTime}, ${quoteString(JSON.stringify(tags))}, ${formatColumnList(appended)} FROM ${newRows}`,
            ]
          : [];
        const [counts] = await runStatements(...removal, ...insertion, cleanUp);
        return new Map(removed ? (counts as [string, number][]) : []);
      },
      async discard() {
        await runStatements(cleanUp);
      },
    };
  }

  async function load(columns: Column[], csv: string): Promise<Staged> {
    const rows: DuckDBValue[][] = [];
    for (const records of parseCsvBatches(csv.toWellFormed())) {
      rows.push(...records.map((record) => columns.map(({ type }, index) => parseField(type, record[index]))));
      await yieldToEventLoop();
    }
    return {
      rowCount: rows.length,
      async commit(table, { id, tags }, ingestionTimeLeadMs) {
        const commitTime = Date.now();
        const name = storage(table);
        const added = table.columns.slice(columns.length).map(({ type }) => parseField(type));
        await enqueue(async () => {
          const appender = await connection.createAppender(name);
          const ingestionTime = timestampNanosValue(BigInt(Date.now() - ingestionTimeLeadMs) * 1_000_000n);
          const origin = [id, ingestionTime, JSON.stringify(tags), BigInt(commitTime), null];
          for (const row of rows) {
            for (const value of [BigInt(allocateRowIds(1)), ...origin, ...row, ...added]) appender.appendValue(value);
            appender.endRow();
          }
          appender.closeSync();
        });
        return new Map();
      },
      discard: async () => {},
    };
  }

  return {
    async query(source) {
      const relation = single(source);
      const { columns } = relation;
      const [rows] = await runStatements(`SELECT ${formatColumnList(relation)} ${buildFromClause(relation)}`);
      return { columns, rows: rows.map((row) => row.map((value, index) => toWireValue(columns[index].type, value))) };
    },
    async plan(change) {
      const { appended, removed } = relationsOf(change);
      return { columns: appended?.columns ?? [], stage: () => stage(appended, removed) };
    },
    load,
    async validateFunction(declared, context) {
      parseFunction(declared, context);
    },
    async close() {
      const closed = queue.then(() => {
        connection.closeSync();
        instance.closeSync();
      });
      queue = closed;
      await closed;
    },
  };
}
