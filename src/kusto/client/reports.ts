// What the plugin reads from the log, and from Kusto's record of requests.
import { showCheckCosts } from '../../kql/commands/check-costs.ts';
import { buildLedgerTablesQuery, buildCostsQuery, buildHistoryQuery } from '../../kql/commands/log.ts';
import { type CommandEntry, LOG_TABLE } from '../../model/ledger/log.ts';
import type { Target } from '../../model/api/rule.ts';
import { Caller, QUERY_DEADLINE_MS } from './caller.ts';
import type { KustoConnection } from './connection.ts';
import { readCommands } from './entries.ts';
import { ROWS } from './replies.ts';

/** The sum of a rule's commands in the backfill lane, or in the other lanes. */
export interface RuleCost {
  table: string;
  writer: string;
  isBackfill: boolean;
  commands: number;
  failures: number;
  /** Those that were written. */
  windows: number;
  rows: number;
  durationMs: number;
  cpuMs: number;
  lastAt: number;
}

/** Each call that reads the log returns undefined if the database has no log. */
export class LogReports {
  readonly #caller: Caller;
  readonly #log: string;

  constructor(connection: KustoConnection, logTable: string = LOG_TABLE) {
    this.#caller = new Caller(connection);
    this.#log = logTable;
  }

  /** A writer's latest commands, newest first. */
  readHistory({ database, table }: Target, writer: string, limit: number): Promise<CommandEntry[] | undefined> {
    const query = buildHistoryQuery(this.#log, table, writer, limit);
    return readCommands(this.#caller, { database, table: this.#log }, query);
  }

  /** The tables that have a ledger or a standby. `now` is by Kusto's clock, and 0 if there is no such table. */
  async listLedgerTables(database: string): Promise<{ tables: string[]; now: number } | undefined> {
    const call = { name: 'ledger-tables', text: buildLedgerTablesQuery(this.#log), row: ROWS.ledgerTable };
    const rows = await this.#caller.rowsOf({ database, table: this.#log }, call);
    return rows && { tables: rows.map(({ Table }) => Table), now: rows[0]?.Now ?? 0 };
  }

  /** By CPU, highest first. */
  async readCosts(database: string, since: number): Promise<RuleCost[] | undefined> {
    const call = { name: 'costs', text: buildCostsQuery(this.#log, since), row: ROWS.cost };
    return (await this.#caller.rowsOf({ database, table: this.#log }, call))?.map((row) => ({
      table: row.Table,
      writer: row.Writer,
      isBackfill: row.IsBackfill,
      commands: row.Commands,
      failures: row.Failures,
      windows: row.Windows,
      rows: row.RowsWritten,
      durationMs: row.Duration,
      cpuMs: row.Cpu,
      lastAt: row.LastAt,
    }));
  }

  /**
   * The CPU time in milliseconds of the operators' other requests, by subject. Kusto lists another principal's requests
   * only to a database's monitors and admins.
   */
  async readCheckCosts(database: string, since: number): Promise<Map<string, number>> {
    const call = { name: 'check-costs', database, text: showCheckCosts(since), row: ROWS.checkCost };
    const rows = await this.#caller.queryRows({ ...call, deadlineMs: QUERY_DEADLINE_MS });
    return new Map(rows.map(({ Subject, Cpu }) => [Subject, Cpu]));
  }
}
