// Makes one call to Kusto, validates the returned rows, and reports the outcome.
import type * as z from 'zod';
import type { Column } from '../../kql/analysis/columns.ts';
import { getRuleSubject } from '../../kql/commands/check-costs.ts';
import { showSchema } from '../../kql/commands/commands.ts';
import { findErrorCause } from '../../kql/commands/errors.ts';
import { QueryTextError } from '../../kql/commands/predicate.ts';
import { MINUTE, SECOND } from '../../model/time/duration.ts';
import type { Rule, Target } from '../../model/api/rule.ts';
import { truncateText } from '../../model/text.ts';
import type { CallObserver } from '../../runtime/call-observer.ts';
import type { ExecuteOptions, KustoConnection, Row } from './connection.ts';
import { describeShape, createUnreadableError } from './failures.ts';
import { getFailureKind, KustoError } from '../port.ts';
import { ROWS } from './replies.ts';

export const DEADLINE_MS = 30 * SECOND;
export const QUERY_DEADLINE_MS = 4 * MINUTE;

export interface Call<Item> extends Partial<ExecuteOptions> {
  /** Names the call in errors and metrics. */
  name: string;
  database: string;
  /** A function, if building the text can throw. */
  text: string | (() => string);
  row: z.ZodType<Item>;
  /** Used if there is no `remainingMs`. */
  deadlineMs?: number;
  /** Validates the whole result. Returns a description of what is missing, or false. */
  lacks?: (rows: Item[]) => string | false;
}

function createDeadlineOptions(ms: number): ExecuteOptions {
  const at = performance.now() + ms;
  return { remainingMs: () => at - performance.now() };
}

/** Handles the failure of a `.show table` command: returns undefined for a missing table, and rethrows other errors. */
export function handleMissingTable(error: unknown): undefined {
  if (getFailureKind(error) === 'refused' && findErrorCause((error as Error).message) === 'missingTable') return;
  throw error;
}

export class Caller {
  readonly #connection: KustoConnection;
  readonly #observe?: CallObserver;
  readonly #subject?: string;

  constructor(connection: KustoConnection, observe?: CallObserver, subject?: string) {
    this.#connection = connection;
    this.#observe = observe;
    this.#subject = subject;
  }

  /** Returns a caller whose requests count toward the cost of `rule`. */
  attributeTo(rule: Rule): Caller {
    return new Caller(this.#connection, this.#observe, getRuleSubject(rule));
  }

  async queryRows<Item>({
    name,
    database,
    text,
    row,
    lacks,
    deadlineMs = DEADLINE_MS,
    ...options
  }: Call<Item>): Promise<Item[]> {
    const began = performance.now();
    let failure: unknown;
    try {
      const kql = typeof text === 'string' ? text : text();
      const reply = await this.#connection.execute(database, kql, {
        ...createDeadlineOptions(deadlineMs),
        ...options,
        name,
        subject: this.#subject,
      });
      const items = reply.map((cells) => read(name, row, cells));
      const lacking = lacks?.(items);
      if (lacking) throw createUnreadableError(name, lacking, `${reply.length} rows`);
      return items;
    } catch (error) {
      failure = error instanceof QueryTextError ? new KustoError('refused', error.message) : error;
      throw failure;
    } finally {
      this.#observe?.(name, (performance.now() - began) / SECOND, failure ? getFailureKind(failure) : undefined);
    }
  }

  async queryFirstRow<Item>(call: Call<Item>): Promise<Item> {
    const [first] = await this.queryRows({ ...call, lacks: (rows) => rows.length === 0 && 'a row' });
    return first as Item;
  }

  /** Undefined if there is no such table, which Kusto reports as an error or as an empty result. */
  async getTableColumns({ database, table }: Target): Promise<Column[] | undefined> {
    const call = { name: 'schema', database, text: showSchema(table), row: ROWS.schema };
    return (await this.queryRows(call).catch(handleMissingTable))?.[0];
  }

  /**
   * Queries the table of `target`, or returns undefined if it does not exist. Kusto's error does not identify the
   * missing name.
   */
  async rowsOf<Item>(target: Target, call: Omit<Call<Item>, 'database'>): Promise<Item[] | undefined> {
    const query = (): Promise<Item[]> =>
      this.queryRows({ deadlineMs: QUERY_DEADLINE_MS, ...call, database: target.database });
    try {
      return await query();
    } catch (error) {
      if (!['refused', 'transient'].includes(getFailureKind(error))) throw error;
      // If the table exists, it may have been created after the query failed.
      return (await this.getTableColumns(target)) && query();
    }
  }
}

function read<Item>(call: string, row: z.ZodType<Item>, cells: Row): Item {
  const { data, error } = row.safeParse(cells);
  if (!error) return data;
  const faults = error.issues.map(
    ({ path, message }) => `${path.join('.')} (${message.replace(/^Invalid \w+: /, '')})`,
  );
  throw createUnreadableError(call, `a row with ${truncateText(faults.join(', '), 300)}`, describeShape(cells));
}
