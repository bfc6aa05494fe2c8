// The calls that create, write and read the log table.
import { addColumns, showPolicy } from '../../kql/commands/commands.ts';
import * as text from '../../kql/commands/log.ts';
import type { CommandEntry, LogEntry, LogQuery, OrphanCandidate } from '../../model/ledger/log.ts';
import type { Target } from '../../model/api/rule.ts';
import { type Caller, DEADLINE_MS } from './caller.ts';
import { KustoError, handleRefusal, type LogReading } from '../port.ts';
import { COMMAND_ENTRY, LEDGER_ENTRY, PATCH_ENTRY, ROWS, filterValidRows } from './replies.ts';

const NO_EXTENT = /^[0-]+$/;

export async function createLog(caller: Caller, log: Target): Promise<void> {
  const { database, table } = log;
  const change = (command: string): Promise<unknown> =>
    caller.queryRows({ name: 'change-table', database, text: command, row: ROWS.any, writes: true });
  await change(addColumns(table, text.LOG_COLUMNS));
  const columns = (await caller.getTableColumns(log)) ?? [];
  // Entries are ingested by position.
  if (text.LOG_COLUMNS.some(({ name }, index) => columns[index]?.name !== name))
    throw new KustoError('refused', `Table ${table} has other columns than the operator's log. Rename or drop it.`);
  const policyQuery = showPolicy('table', table, 'retention');
  const [{ Policy } = {}] = await caller.queryRows({
    name: 'policy',
    database,
    text: policyQuery,
    row: ROWS.retention,
  });
  // A table's creator is its admin, so a refusal means that another identity created this one.
  if (!Policy) await change(text.buildRetentionCommand(table)).catch(handleRefusal);
}

export async function appendLog(
  caller: Caller,
  { database, table }: Target,
  entries: readonly LogEntry[],
): Promise<void> {
  for (const command of text.appendCommands(table, entries)) {
    await caller.queryRows({
      name: 'append-log',
      database,
      text: command,
      row: ROWS.ingested,
      lacks: (rows) =>
        (rows.every(({ ExtentId }) => NO_EXTENT.test(ExtentId)) || rows.some(({ HasErrors }) => HasErrors)) &&
        'a new extent and no errors',
      writes: true,
    });
  }
}

export async function readLog(caller: Caller, log: Target, query: LogQuery): Promise<LogReading | undefined> {
  const rows = await caller.rowsOf(log, {
    name: 'read-log',
    text: text.readLog(log.table, query),
    row: ROWS.logPart,
    untruncated: true,
    ...(!query.includesOlder && { deadlineMs: DEADLINE_MS }),
  });
  if (!rows) return undefined;
  const entries = rows.filter((row) => row.Part === 'Ledger');
  return {
    ledgers: filterValidRows(LEDGER_ENTRY, entries),
    patches: filterValidRows(PATCH_ENTRY, entries),
    heartbeats: rows
      .filter((row) => row.Part === 'Heartbeat')
      .map(({ Operator, At, Revision }) => ({ operator: Operator, at: At, revision: Revision })),
  };
}

export async function findOrphanCandidates(
  caller: Caller,
  log: Target,
  holders: readonly string[],
): Promise<OrphanCandidate[]> {
  const rows = await caller.rowsOf(log, {
    name: 'find-orphans',
    text: text.buildOrphanCandidatesQuery(log.table, holders),
    row: ROWS.orphanCandidate,
    untruncated: true,
  });
  return (rows ?? []).map((row) => ({
    table: row.Table,
    writer: row.Writer,
    namespace: row.Namespace,
    operator: row.Operator,
  }));
}

/** Undefined if there is no log. */
export async function readCommands(caller: Caller, log: Target, query: string): Promise<CommandEntry[] | undefined> {
  const rows = await caller.rowsOf(log, {
    name: 'read-commands',
    text: query,
    row: ROWS.loggedCommand,
    untruncated: true,
  });
  return rows && filterValidRows(COMMAND_ENTRY, rows);
}
