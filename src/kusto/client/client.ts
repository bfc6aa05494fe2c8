import type * as z from 'zod';
import type { Column, Projection } from '../../kql/analysis/columns.ts';
import * as commands from '../../kql/commands/commands.ts';
import { buildWrittenCommandsQuery } from '../../kql/commands/log.ts';
import { type ArrivalQuery, buildMatchingRowsQuery } from '../../kql/commands/row-queries.ts';
import { buildWindowQuery, type Write, buildWriteCommand } from '../../kql/commands/window-query.ts';
import { DAY, HOUR } from '../../model/time/duration.ts';
import {
  type CommandEntry,
  LOG_TABLE,
  type LogEntry,
  type LogQuery,
  type OrphanCandidate,
} from '../../model/ledger/log.ts';
import type { Range } from '../../model/time/ranges.ts';
import type {
  Arrival,
  Comparison,
  DataOperation,
  InferredPredicate,
  Predicate,
  PredicateCount,
  Retention,
  ScanCheck,
  StoredFunction,
  TableDetails,
  WriteFilter,
} from '../../model/ledger/rows.ts';
import type { Rule, Source, Target } from '../../model/api/rule.ts';
import type { CallObserver } from '../../runtime/call-observer.ts';
import { Caller, QUERY_DEADLINE_MS, handleMissingTable } from './caller.ts';
import type { KustoConnection, Row } from './connection.ts';
import { DataOperationReader } from './data-operations.ts';
import * as entries from './entries.ts';
import { createUnreadableError } from './failures.ts';
import {
  type Capacity,
  type Command,
  isRejection,
  type Kusto,
  type LogReading,
  handleRefusal,
  type Operation,
  type SendOptions,
} from '../port.ts';
import { ROWS } from './replies.ts';
import * as checks from './row-checks.ts';
import { searchTags } from './tag-search.ts';

/** By the kind of a merge policy's lookback. */
const LOOKBACKS_MS: Record<string, number> = { Default: 14 * DAY, All: Infinity };

interface FirstRows {
  rows: Row[];
  rowCount: number;
}

/** The Kusto port over the real SDK. */
export class KustoClient implements Kusto {
  readonly #caller: Caller;
  readonly #dataOperations: DataOperationReader;
  readonly #maxRunMs: number;
  readonly #log: string;

  constructor(connection: KustoConnection, maxRunMs: number, observe?: CallObserver, logTable: string = LOG_TABLE) {
    this.#caller = new Caller(connection, observe);
    this.#dataOperations = new DataOperationReader(this.#caller);
    // Kusto's timeout defaults to a few minutes, and can be raised to at most an hour.
    this.#maxRunMs = Math.min(maxRunMs, HOUR);
    this.#log = logTable;
  }

  async send(write: Write, options: SendOptions): Promise<string> {
    const readsTable = write.kind === 'Replace' || (write.predicate !== undefined && write.rule.reads.ownTable);
    const tableFunction = readsTable ? await checks.findTableFunction(this.#caller, write.rule) : undefined;
    const call = {
      name: 'send',
      database: write.rule.database,
      text: () => buildWriteCommand(write, tableFunction),
      row: ROWS.sent,
    };
    const { OperationId } = await this.#caller.queryFirstRow({
      ...call,
      ...options,
      writes: true,
      serverTimeoutMs: this.#maxRunMs,
    });
    return OperationId;
  }

  getOperations(database: string, ids: readonly string[]): Promise<Operation[]> {
    return this.#read('operations', database, commands.showOperations(ids), ROWS.operation);
  }

  readOperationsLog(database: string, since: number, ids: readonly string[]): Promise<Operation[]> {
    return this.#read('operations-log', database, commands.showOperationsLog(since, ids), ROWS.operation);
  }

  readCommandsLog(database: string, since: number, clientRequestIds: readonly string[]): Promise<Command[]> {
    return this.#read('commands', database, commands.showCommands(since, clientRequestIds), ROWS.command);
  }

  listDataOperations(database: string, filters: readonly WriteFilter[]): Promise<DataOperation[]> {
    return this.#dataOperations.read(database, filters);
  }

  cancel(database: string, operationId: string): Promise<void> {
    return this.#runChangeCommand('cancel', database, commands.cancelOperation(operationId));
  }

  async getCapacity(database: string): Promise<Capacity> {
    const call = { name: 'capacity', database, text: commands.SHOW_CAPACITY, row: ROWS.capacity };
    const { Total, Consumed } = await this.#caller.queryFirstRow(call);
    return { total: Total, consumed: Consumed };
  }

  /** The database's entry in Kusto's description of its tables and functions. */
  getDatabaseSchema(database: string): Promise<object> {
    const text = commands.showDatabaseSchema(database);
    return this.#caller.queryFirstRow({ name: 'database-schema', database, text, row: ROWS.databaseSchema });
  }

  hasTag(target: Target, tag: string): Promise<boolean> {
    return this.#hasExtent(target, commands.countExtentsWithTag(target.table, tag));
  }

  hasUntaggedRows(target: Target, since: number): Promise<boolean> {
    return this.#hasExtent(target, commands.countUntaggedExtents(target.table, since));
  }

  async listTags(target: Target, substring: string, createdSince: number): Promise<string[]> {
    return (await searchTags(this.#caller, target, substring, createdSince).catch(handleMissingTable)) ?? [];
  }

  getResultColumns(rule: Rule, window: Range, deadlineMs: number = QUERY_DEADLINE_MS): Promise<Column[]> {
    return checks.getResultColumns(this.#caller.attributeTo(rule), rule, window, deadlineMs);
  }

  /** The first rows of one window's result, and how many there are in all. The operator never reads rows. */
  getResultRows(rule: Rule, window: Range, limit: number): Promise<FirstRows> {
    return this.#readFirstRows(rule.database, buildWindowQuery(rule, window), limit);
  }

  /** Like `getResultRows`, for the table's rows that `predicate` matches in one window. */
  readMatchingRows(rule: Rule, predicate: Predicate, window: Range, limit: number): Promise<FirstRows> {
    return this.#readFirstRows(rule.database, buildMatchingRowsQuery(rule, predicate, window), limit);
  }

  async #readFirstRows(database: string, query: string, limit: number): Promise<FirstRows> {
    const call = { name: 'rows', database, deadlineMs: this.#maxRunMs };
    const rows = await this.#caller.queryRows({ ...call, text: `${query}\n| take ${limit + 1}`, row: ROWS.any });
    if (rows.length <= limit) return { rows, rowCount: rows.length };
    const { Count } = await this.#caller.queryFirstRow({ ...call, text: `${query}\n| count`, row: ROWS.count });
    return { rows: rows.slice(0, limit), rowCount: Count };
  }

  getTableColumns(target: Target): Promise<Column[] | undefined> {
    return this.#caller.getTableColumns(target);
  }

  createTable({ database, table }: Target, columns: readonly Column[]): Promise<void> {
    return this.#runChangeCommand('change-table', database, commands.createTable(table, columns));
  }

  addColumns({ database, table }: Target, columns: readonly Column[]): Promise<void> {
    return this.#runChangeCommand('change-table', database, commands.addColumns(table, columns));
  }

  async getRetention(target: Target): Promise<Retention> {
    const rows = await this.#readPolicy(target, 'retention', ROWS.retention);
    // Fabric may lack this policy.
    const tags = await this.#readPolicy(target, 'extent_tags_retention', ROWS.tagRetention).catch(handleRefusal);
    return {
      rowsMs: rows?.SoftDeletePeriod ?? Infinity,
      tagsMs: tags?.find(({ TagPrefix }) => TagPrefix === commands.TAG_MARK)?.RetentionPeriod ?? Infinity,
      mergeLookbackMs: await this.#mergeLookbackMs(target),
    };
  }

  async getTableDetails(database: string, names?: readonly string[]): Promise<TableDetails[]> {
    return names?.length === 0
      ? []
      : this.#read('tables', database, commands.showTableDetails(names), ROWS.tableDetails);
  }

  async listViews({ database, table }: Target): Promise<string[]> {
    return (await this.#read('views', database, commands.showViewsOn(table), ROWS.named)).map(({ Name }) => Name);
  }

  listFunctions(database: string, names?: readonly string[]): Promise<StoredFunction[]> {
    return this.#read('functions', database, commands.showFunctions(names), ROWS.storedFunction);
  }

  findOccupiedTime(target: Target, predicate: InferredPredicate, range: Range, binMs: number): Promise<Range[]> {
    return checks.findOccupiedTime(this.#caller, target, predicate, range, binMs);
  }

  findArrivals(
    database: string,
    source: Source,
    query: ArrivalQuery,
  ): Promise<{ readAt: number; arrivals: Arrival[] }> {
    return checks.findArrivals(this.#caller, database, source, query);
  }

  async compare(
    rule: Rule,
    projection: Projection,
    predicate: Predicate,
    windows: readonly Range[],
  ): Promise<Comparison[]> {
    // With no projection, the result's columns are the table's.
    const columns =
      projection.length > 0 || !windows[0]
        ? projection
        : (await this.getResultColumns(rule, windows[0])).map((column) => ({ ...column, column: column.name }));
    return checks.compareWindows(this.#caller.attributeTo(rule), rule, columns, predicate, windows, this.#maxRunMs);
  }

  compareScanWithLegs(rule: Rule, projection: Projection, ranges: readonly Range[]): Promise<ScanCheck> {
    return checks.compareScanWithLegs(this.#caller.attributeTo(rule), rule, projection, ranges, this.#maxRunMs);
  }

  findSourceGaps(rule: Rule, predicate: Predicate, source: Source, range: Range, binMs: number): Promise<Range[]> {
    return checks.findSourceGaps(this.#caller.attributeTo(rule), rule, predicate, source, range, binMs);
  }

  countMatches(rule: Rule, predicate: Predicate, windows: readonly Range[]): Promise<PredicateCount[]> {
    return checks.countMatches(this.#caller.attributeTo(rule), rule, predicate, windows);
  }

  checkSourceRows(database: string, source: Source, windows: readonly Range[]): Promise<boolean[]> {
    return checks.checkSourceRows(this.#caller, database, source, windows);
  }

  findOldestRowTime(database: string, source: Source, before: number): Promise<number | undefined> {
    return checks.findOldestRowTime(this.#caller, database, source, before);
  }

  hasRows(target: Target): Promise<boolean> {
    return checks.hasRows(this.#caller, target);
  }

  createLog(database: string): Promise<void> {
    return entries.createLog(this.#caller, { database, table: this.#log });
  }

  appendLog(database: string, batch: readonly LogEntry[]): Promise<void> {
    return entries.appendLog(this.#caller, { database, table: this.#log }, batch);
  }

  readLog(database: string, query: LogQuery): Promise<LogReading | undefined> {
    return entries.readLog(this.#caller, { database, table: this.#log }, query);
  }

  findOrphanCandidates(database: string, holders: readonly string[]): Promise<OrphanCandidate[]> {
    return entries.findOrphanCandidates(this.#caller, { database, table: this.#log }, holders);
  }

  async readLoggedCommands({ database, table }: Target, writer: string, range: Range): Promise<CommandEntry[]> {
    const query = buildWrittenCommandsQuery(this.#log, table, writer, range);
    return (await entries.readCommands(this.#caller, { database, table: this.#log }, query)) ?? [];
  }

  async #hasExtent(target: Target, text: string): Promise<boolean> {
    const countExtents = async (): Promise<number | undefined> => {
      const rows = await this.#read('tags', target.database, text, ROWS.count).catch(handleMissingTable);
      return rows ? rows[0]?.Count : 0;
    };
    // Only a missing table explains a count with no row. If the table exists, it may have been created since.
    const extentCount = (await countExtents()) ?? ((await this.getTableColumns(target)) ? await countExtents() : 0);
    if (extentCount === undefined) throw createUnreadableError('tags', 'a row', '0 rows');
    return extentCount > 0;
  }

  /** Undefined where it follows the hot cache, and where Kusto does not show it. */
  async #mergeLookbackMs(target: Target): Promise<number | undefined> {
    try {
      const { Kind = 'Default', CustomPeriod } = (await this.#readPolicy(target, 'merge', ROWS.merge))?.Lookback ?? {};
      return Kind === 'Custom' ? (CustomPeriod ?? undefined) : LOOKBACKS_MS[Kind];
    } catch (error) {
      if (isRejection(error)) return undefined;
      throw error;
    }
  }

  /** A table with no policy of its own inherits its database's. */
  async #readPolicy<Policy>(
    { database, table }: Target,
    kind: commands.PolicyKind,
    row: z.ZodType<{ Policy: Policy }>,
  ): Promise<Policy | undefined> {
    const show = async (entity: 'table' | 'database', name: string): Promise<Policy | undefined> =>
      (await this.#read('policy', database, commands.showPolicy(entity, name, kind), row))[0]?.Policy;
    return (await show('table', table).catch(handleMissingTable)) ?? show('database', database);
  }

  #read<Item>(name: string, database: string, text: string, row: z.ZodType<Item>): Promise<Item[]> {
    return this.#caller.queryRows({ name, database, text, row });
  }

  async #runChangeCommand(name: string, database: string, text: string): Promise<void> {
    await this.#caller.queryRows({ name, database, text, row: ROWS.any, writes: true });
  }
}
