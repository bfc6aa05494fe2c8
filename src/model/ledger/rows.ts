// What Kusto reports about a table's rows and a body's sources.
import type { Range } from '../time/ranges.ts';

/** Selects a rule's rows by the table's own column names. */
export interface InferredPredicate {
  timeColumn: string;
  /** Columns that carry a cluster label, with its value. */
  labels: [column: string, value: string][];
}

/** Selects a rule's rows for one window: the user's KQL, or the selectors of one or more versions. */
export type Predicate = { text: string } | InferredPredicate | { anyOf: InferredPredicate[] };

/** One window's rows in the table, compared with the body's current result. */
export interface Comparison extends Range {
  /** Rows in the table that match the predicate. */
  oldRows: number;
  newRows: number;
  /** New rows that do not match the predicate. */
  strayRows: number;
  /** Equal, apart from rounding and estimates. */
  same: boolean;
  /** Every column that the body fills was compared, and with no tolerance. */
  exact: boolean;
  /** The table holds two or more copies of the new rows. */
  doubled: boolean;
}

export interface PredicateCount extends Range {
  rows: number;
  /** Those that the predicate of another window matches too. */
  sharedRows: number;
}

/** A range of a source's time column that gained rows, and its latest ingestion time. */
export interface Arrival extends Range {
  ingestedAt: number;
}

export interface TableDetails {
  name: string;
  /** Changes when the table is dropped and recreated. */
  id: string;
  /** Infinity if no policy drops rows. */
  retentionMs: number;
}

/** A stored function. `parameters` includes its brackets, and `body` its braces. */
export interface StoredFunction {
  name: string;
  parameters: string;
  body: string;
}

/** How long rows and ingest-by tags are kept, and how old an extent may be and still merge. Infinity for no limit. */
export interface Retention {
  rowsMs: number;
  tagsMs: number;
  mergeLookbackMs?: number;
}

/** Selects the writes that ended since a time, and whose client request id holds `idPart` as whole terms. */
export interface WriteFilter {
  since: number;
  idPart: string;
}

/** A finished write that produced rows. */
export interface DataOperation {
  clientRequestId: string;
  table: string;
  endedAt: number;
  /** It was an `.update`. */
  replaces: boolean;
  rows: number;
  durationMs: number;
  cpuMs: number;
}

/** The result of running a body both by window and as a range scan. */
export interface ScanCheck {
  same: boolean;
  rowsPerWindow: number;
}
