// The columns of the log table, and the text that writes and reads it.
import { DAY } from '../../model/time/duration.ts';
import {
  type CommandEntry,
  isWholeTable,
  type LedgerEntry,
  type LogEntry,
  type LogQuery,
  type LogTopic,
} from '../../model/ledger/log.ts';
import type { Range } from '../../model/time/ranges.ts';
import { LANES } from '../../model/api/status.ts';
import { formatTime } from '../../model/time/time.ts';
import type { Column } from '../analysis/columns.ts';
import { formatDatetimeLiteral, quoteName, formatStringList, formatStringLiteral } from '../syntax/literals.ts';

/** Kusto refuses a command of more than 2 MiB, and the request's JSON escapes each quote once more. */
const MAX_COMMAND_BYTES = 1_000_000;

type Field = keyof CommandEntry | keyof LedgerEntry;
type CellType = 'string' | 'long' | 'bool' | 'datetime' | 'timespan';

/** Rows are ingested by position, so a new column must go last. */
const LAYOUT: [name: string, type: CellType, field: Field][] = [
  ['Timestamp', 'datetime', 'time'],
  ['Kind', 'string', 'kind'],
  ['Operator', 'string', 'operator'],
  ['Namespace', 'string', 'namespace'],
  ['Rule', 'string', 'name'],
  // As `dynamic`, a value that looks like a date could be returned in another format.
  ['Labels', 'string', 'labels'],
  ['Table', 'string', 'table'],
  ['Writer', 'string', 'writer'],
  ['StartTime', 'datetime', 'startTime'],
  ['EndTime', 'datetime', 'endTime'],
  ['Windows', 'long', 'windows'],
  ['Lane', 'string', 'lane'],
  ['Mode', 'string', 'mode'],
  ['Outcome', 'string', 'outcome'],
  ['RowsWritten', 'long', 'rows'],
  ['RowsRemoved', 'long', 'rowsRemoved'],
  ['Duration', 'timespan', 'durationMs'],
  ['Cpu', 'timespan', 'cpuMs'],
  ['ClientRequestId', 'string', 'clientRequestId'],
  ['Error', 'string', 'error'],
  ['CompleteThrough', 'datetime', 'completeThrough'],
  ['Holder', 'string', 'holder'],
  ['Term', 'long', 'term'],
  ['ClaimedAt', 'datetime', 'claimedAt'],
  ['Revision', 'long', 'revision'],
  ['Released', 'bool', 'released'],
  ['QueryHash', 'string', 'queryHash'],
  ['State', 'string', 'state'],
];

export const LOG_COLUMNS: readonly Column[] = LAYOUT.map(([name, type]) => ({ name, type }));

/** Renames a row's cells to an entry's fields, and omits the null ones. */
export function getLogFields(row: Readonly<Record<string, unknown>>): Record<string, unknown> {
  return Object.fromEntries(LAYOUT.map(([name, , field]) => [field, row[name] ?? undefined]));
}

function formatCell(type: CellType, value: string | number | boolean | object | undefined): string {
  if (value === undefined) return '';
  if (typeof value === 'boolean') return String(value);
  if (typeof value === 'number') {
    if (!Number.isFinite(value)) return '';
    if (type === 'datetime') return formatTime(value);
    if (type !== 'timespan') return String(value);
    const ms = Math.max(0, Math.round(value));
    return `${Math.floor(ms / DAY)}.${new Date(ms).toISOString().slice(11, -1)}`;
  }
  const text = typeof value === 'string' ? value : JSON.stringify(value);
  // One entry is one line, whatever its text holds.
  return `"${text
    .toWellFormed()
    .replaceAll('\0', ' ')
    .replace(/[\r\n]+/g, ' ')
    .replaceAll('"', '""')}"`;
}

/** The fewest commands that hold `entries`, in order. */
export function* appendCommands(log: string, entries: readonly LogEntry[]): Generator<string, undefined> {
  const command = (lines: string[]): string =>
    `.ingest inline into table ${quoteName(log)} with (format='csv') <|\n${lines.join('\n')}`;
  let [lines, bytes]: [string[], number] = [[], 0];
  for (const entry of entries) {
    const fields: Partial<Record<Field, string | number | boolean | object>> = entry;
    const line = LAYOUT.map(([, type, field]) => formatCell(type, fields[field])).join(',');
    const size = Buffer.byteLength(line) + 1;
    if (lines.length > 0 && bytes + size > MAX_COMMAND_BYTES) {
      yield command(lines);
      [lines, bytes] = [[], 0];
    }
    lines.push(line);
    bytes += size;
  }
  if (lines.length > 0) yield command(lines);
}

// Malformed rows are filtered out before the latest is selected, or one of them could hide a valid row.
const OF_A_RULE = 'isnotnull(Timestamp) and gettype(parse_json(Labels)) == "dictionary"';
const WHOLE_LEDGER = `Kind in ("Ledger", "Standby") and ${OF_A_RULE}
  and Term >= 0 and Revision >= 0 and (isnotnull(ClaimedAt) or Mode == "Patch") and isnotnull(Released)`;
const WHOLE_COMMAND = `Kind == "Command" and ${OF_A_RULE} and StartTime < EndTime and Windows >= 0
  and Lane in ${formatStringList(LANES)} and Mode in ("Append", "Replace") and Outcome in ("written", "failed")`;
const LEDGER_KEY = 'Kind, Table, Writer, Term, Holder, Mode';
const LEDGER_COLUMNS = `${LEDGER_KEY}, Timestamp, Operator, Namespace, Rule, Labels, CompleteThrough, ClaimedAt, Revision, Released, QueryHash, State`;

/** Ledgers and row counts must outlast the rows that they describe, whatever retention the database has. */
export function buildRetentionCommand(log: string): string {
  const policy = JSON.stringify({ SoftDeletePeriod: '36500.00:00:00', Recoverability: 'Enabled' });
  return `.alter table ${quoteName(log)} policy retention ${formatStringLiteral(policy, "'")}`;
}

/** Each sync sends its filter, and a table's name may have 1,024 characters, so longer lists of tables are left out. */
const MAX_FILTERED_TABLES = 100;

/** Matches at least the entries of `topics`. Each list is one literal, so thousands of topics parse quickly. */
function buildTopicFilter(topics: readonly LogTopic[]): string {
  const matchAny = (column: string, values: string[]): string[] =>
    values.length > 0
      ? [`${column} in (parse_json(${formatStringLiteral(JSON.stringify([...new Set(values)]), "'")}))`]
      : [];
  const matchTables = (selected: readonly LogTopic[]): string[] => {
    const tables = selected.map(({ table }) => table);
    return new Set(tables).size > MAX_FILTERED_TABLES ? ['true'] : matchAny('Table', tables);
  };
  const alternatives = [
    matchTables(topics.filter(isWholeTable)),
    matchAny(
      'Writer',
      topics.flatMap(({ writer }) => writer ?? []),
    ),
    matchAny(
      'QueryHash',
      topics.flatMap(({ queryHash }) => queryHash ?? []),
    ),
  ].flat();
  const [inTables] = matchTables(topics);
  return inTables === undefined ? 'false' : `${inTables} and (${alternatives.join(' or ')})`;
}

/**
 * The Part column is the row's type: a process's Heartbeat, with its latest ingestion time as At, or a Ledger entry.
 */
export function readLog(log: string, { operator, topics, after, includesOlder }: LogQuery): string {
  const isRecent = `ingestion_time() > ${formatDatetimeLiteral(after)}`;
  const ledgerId = 'strcat(Table, "/", Writer)';
  const checkpointed = `Selected | where ${isRecent} and Mode == "" and State != "" | summarize by ${ledgerId}`;
  return `let Selected = ${quoteName(log)} | where Operator != ${formatStringLiteral(operator)} and ${buildTopicFilter(topics)};
let Ledgers = Selected
| where ${isRecent}${includesOlder ? ` or ${ledgerId} !in ((${checkpointed}))` : ''}
| where ${WHOLE_LEDGER}
| project ${LEDGER_COLUMNS};
union
(${quoteName(log)} | where ${isRecent}
| project Operator, At = ingestion_time(), Revision = iff(Kind == "Heartbeat", Revision, long(null))
| summarize At = max(At), Revision = max(Revision) by Operator
| extend Part = "Heartbeat"),
(Ledgers
| lookup kind=inner (Ledgers | summarize Revision = max(Revision) by ${LEDGER_KEY}) on ${LEDGER_KEY}, Revision
| summarize arg_max(Timestamp, *) by ${LEDGER_KEY}
| extend Part = "Ledger")`;
}

/** Selects what `Kusto.findOrphanCandidates` returns. It does not read the State column. */
export function buildOrphanCandidatesQuery(log: string, holders: readonly string[]): string {
  const uids = `(parse_json(${formatStringLiteral(JSON.stringify(holders), "'")}))`;
  return `let Entries = ${quoteName(log)} | where ${WHOLE_LEDGER}
| project Kind, Table, Writer, Holder, Timestamp, Operator, Namespace, Released, Exists = Holder in ${uids};
Entries | where not(Exists)
| summarize arg_max(Timestamp, *) by Kind, Table, Writer, Holder
| where not(Released) and Operator in ((Entries | where Exists | distinct Operator))
| distinct Table, Writer, Namespace, Operator`;
}

/** A batch whose response was lost is appended again, so commands are deduplicated. */
function buildCommandsQuery(log: string, filter: string): string {
  return `${quoteName(log)} | where ${filter} and ${WHOLE_COMMAND}
| summarize arg_max(Timestamp, *) by Table, Writer, ClientRequestId, StartTime, EndTime`;
}

export function buildWrittenCommandsQuery(
  log: string,
  table: string,
  writer: string,
  { startTime, endTime }: Range,
): string {
  const filter = `Table == ${formatStringLiteral(table)} and Writer == ${formatStringLiteral(writer)} and Outcome == "written"
  and StartTime < ${formatDatetimeLiteral(endTime)} and EndTime > ${formatDatetimeLiteral(startTime)}`;
  return `${buildCommandsQuery(log, filter)}\n| sort by StartTime asc, Timestamp asc`;
}

/**
 * Filters by `writer`, which survives a rename and distinguishes the rules that several clusters run under one name.
 */
export function buildHistoryQuery(log: string, table: string, writer: string, limit: number): string {
  const filter = `Table == ${formatStringLiteral(table)} and Writer == ${formatStringLiteral(writer)}`;
  return `${buildCommandsQuery(log, filter)}\n| sort by Timestamp desc, StartTime desc | take ${limit}`;
}

/** Each row also has the time by Kusto's clock. */
export function buildLedgerTablesQuery(log: string): string {
  return `${quoteName(log)} | where Kind in ("Ledger", "Standby") | distinct Table | extend Now = now()`;
}

export function buildCostsQuery(log: string, since: number): string {
  return `${buildCommandsQuery(log, `Timestamp >= ${formatDatetimeLiteral(since)}`)}
| summarize Commands = count(), Failures = countif(Outcome == "failed"), Windows = sumif(Windows, Outcome == "written"),
  RowsWritten = sum(RowsWritten), Duration = sum(Duration), Cpu = sum(Cpu), LastAt = max(Timestamp)
  by Table, Writer, IsBackfill = Lane == "backfill"
| sort by Cpu desc, Table asc, Writer asc`;
}
