// Reads one database's part of `.show data operations`, which lists all databases of the cluster.
import { isGuid, SHOW_DATABASES } from '../../kql/commands/commands.ts';
import { filterOperations, showDataOperations } from '../../kql/commands/data-operations.ts';
import { DAY, MINUTE } from '../../model/time/duration.ts';
import type { Range } from '../../model/time/ranges.ts';
import type { DataOperation, WriteFilter } from '../../model/ledger/rows.ts';
import type { Caller } from './caller.ts';
import { createUnreadableError } from './failures.ts';
import { getFailureKind } from '../port.ts';
import { ROWS } from './replies.ts';
import { queryInBatches, queryInRanges } from './split.ts';

/** Above 128 terms, `has_any` does not use an index. */
const FILTERS_PER_CALL = 128;
const RETENTION_MS = 30 * DAY;

function findSplitTime(range: Range): number | undefined {
  const startTime = Math.max(range.startTime, Date.now() - RETENTION_MS);
  const spanMs = Math.min(range.endTime, Date.now()) - startTime;
  return spanMs > MINUTE ? startTime + Math.floor(spanMs / 2) : undefined;
}

export class DataOperationReader {
  readonly #caller: Caller;
  /** The lower-case names and GUID of each database, as last listed. */
  #databaseAliases: string[][] = [];

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  async read(database: string, filters: readonly WriteFilter[]): Promise<DataOperation[]> {
    const rows = await queryInBatches(filters, FILTERS_PER_CALL, async (batch) => {
      const query = (ended: Range): Promise<(DataOperation & { database: string })[]> =>
        this.#caller.queryRows({
          name: 'data-operations',
          database,
          text: showDataOperations(batch, ended),
          row: ROWS.dataOperation,
        });
      const ended = { startTime: Math.min(...batch.map(({ since }) => since)), endTime: Infinity };
      // A limit failure splits the filters first, and then the time of a single filter.
      return filterOperations(
        await (batch.length > 1 ? query(ended) : queryInRanges(ended, findSplitTime, query)),
        batch,
      );
    });
    const aliases = await this.#resolveAliases(database, [...new Set(rows.map((row) => row.database))]);
    // Filters in different batches may select the same row.
    const operations = new Map<string, DataOperation>();
    for (const { database: loggedName, ...operation } of rows)
      if (aliases.includes(loggedName)) operations.set(JSON.stringify(operation), operation);
    return [...operations.values()];
  }

  /**
   * The values of the Database column that mean `database`. Fabric may log a GUID for a database that clients
   * address by name, or the reverse. Failing to resolve it is an error, because every count would be lost.
   */
  async #resolveAliases(database: string, loggedNames: readonly string[]): Promise<string[]> {
    const ownName = database.toLowerCase();
    const ambiguousNames = loggedNames.filter((name) => isGuid(name) !== isGuid(ownName));
    if (ambiguousNames.length === 0) return [ownName];
    const findAliases = (name: string): string[] | undefined =>
      this.#databaseAliases.find((aliases) => aliases.includes(name));
    const resolve = (): string[] | undefined => {
      const aliases = findAliases(ownName);
      return aliases?.some((alias) => isGuid(alias) !== isGuid(ownName)) ? aliases : undefined;
    };
    const createError = (actual: string): Error =>
      createUnreadableError(
        'data-operations',
        `.show databases to say whether Database ${ambiguousNames[0]} is ${database}`,
        actual,
      );
    // A recreated database has a new GUID.
    if (!resolve() || !ambiguousNames.every(findAliases)) {
      const call = { name: 'databases', database, text: SHOW_DATABASES, row: ROWS.databaseAliases };
      this.#databaseAliases = await this.#caller.queryRows(call).catch((error: unknown) => {
        // Callers interpret a refusal as the absence of such a record in Kusto.
        throw getFailureKind(error) === 'refused' ? createError((error as Error).message) : error;
      });
    }
    const aliases = resolve();
    if (!aliases) throw createError(`${this.#databaseAliases.length} databases, none with both names`);
    return aliases;
  }
}
