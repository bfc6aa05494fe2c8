// The rows of SummaryRuleLog, the table that keeps each ledger beside the rows that it describes.
import type { Range } from '../time/ranges.ts';
import type { RuleName } from '../api/resource.ts';
import type { Labels } from '../api/rule.ts';
import type { Lane } from '../api/status.ts';

export const LOG_TABLE = 'SummaryRuleLog';

interface Entry {
  /** By the clock of the process that created the entry. */
  time: number;
  /** The id of that process. */
  operator: string;
}

interface RuleEntry extends Entry, RuleName {
  labels: Labels;
  table: string;
  writer: string;
}

export interface HeartbeatEntry extends Entry {
  kind: 'Heartbeat';
  /** Counts the process's appends, so that it can detect whether a query result includes the latest. */
  revision: number;
}

/** One settled command. */
export interface CommandEntry extends RuleEntry, Range {
  kind: 'Command';
  clientRequestId: string;
  lane: Lane;
  mode: 'Append' | 'Replace';
  outcome: 'written' | 'failed';
  windows: number;
  /** Absent if Kusto returned no count, as for an empty result. */
  rows?: number;
  rowsRemoved?: number;
  durationMs?: number;
  cpuMs?: number;
  error?: string;
}

/** A version of a ledger or, with no state, an acquisition record. `Standby` means that a rule waits for it. */
export interface LedgerEntry extends RuleEntry {
  kind: 'Ledger' | 'Standby';
  /** The UID of the rule. */
  holder: string;
  /** Incremented each time that the ledger is acquired. */
  term: number;
  claimedAt: number;
  revision: number;
  /** The holder has released the ledger, and `state` is final. */
  released: boolean;
  queryHash: string;
  completeThrough?: number;
  /** The status without its conditions, as JSON. Empty in an acquisition record. */
  state: string;
}

/**
 * A revision that differs from the ledger's last checkpoint (an entry with a whole state) only in its progress.
 * It has no `claimedAt`, so version 0.2 ignores it and uses the checkpoint.
 */
export interface PatchEntry extends Omit<LedgerEntry, 'claimedAt' | 'queryHash'> {
  mode: 'Patch';
}

export type LogEntry = HeartbeatEntry | CommandEntry | LedgerEntry | PatchEntry;

/** Selects a table's ledger entries: those of one writer, those with one query hash or, with neither, all. */
export interface LogTopic {
  table: string;
  writer?: string;
  queryHash?: string;
}

export function isWholeTable({ writer, queryHash }: LogTopic): boolean {
  return writer === undefined && queryHash === undefined;
}

/** The latest entry of a holder that may have been deleted. It is unreleased, and `operator` wrote it. */
export type OrphanCandidate = Pick<LedgerEntry, 'table' | 'writer' | 'namespace' | 'operator'>;

export interface LogQuery {
  /** The reading process. Its own ledger entries are left out. */
  operator: string;
  topics: readonly LogTopic[];
  /** The earliest ingestion time to read, exclusive. */
  after: number;
  /** Also reads the older entries of each ledger that has no checkpoint after `after`. This scans the whole log. */
  includesOlder: boolean;
}
