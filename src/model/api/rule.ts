import type { Grid } from '../time/grid.ts';
import type { Range } from '../time/ranges.ts';
import type { RuleName } from './resource.ts';
import type { LateRowsAction, OnExisting } from './spec.ts';

export type Labels = Readonly<Record<string, string>>;

export interface Target {
  database: string;
  table: string;
}

export interface BackfillRequest extends Range {
  requestId: string;
  maxInFlight: number;
  onExisting: OnExisting;
  replaceWhere: string;
  backdate: boolean;
  acceptLoss?: true;
}

/** `spec.history`, with `from` on the grid. */
export interface HistoryGoal {
  from: number;
  rewrites: boolean;
  maxInFlight: number;
}

/** A one-time request to recompute a range. */
export interface RecomputeRequest extends Range {
  id: string;
  replaceWhere?: string;
  acceptLoss?: boolean;
}

/** A table that a body filters to its window. */
export interface Source {
  /** Absent for the rule's own database. */
  database?: string;
  table: string;
  /** The body reads it as `table("name")`, which a stored function of that name does not shadow. */
  usesTableFunction?: true;
  timeColumn: string;
  /** How far before the window's start, and after its end, the body reads. */
  beforeMs: number;
  afterMs: number;
}

/** What a body reads, as inferred from its text. */
export interface Reads {
  sources: Source[];
  /** Names that may be tables or stored functions, and have no detected filter on the window. */
  unbounded: string[];
  /** Those of `unbounded` that depend on the window all the same, and so are no plain lookup tables. */
  unwatched: string[];
  /** Every table that is read by its exact name. */
  tables: Target[];
  usesWindow: boolean;
  /** Each window may build on the one before, as a running total does. */
  ownTable: boolean;
  /** A stored function of another name reads the rule's table. */
  ownTableInFunction?: true;
  /** The body derives columns from its rows, so two windows may have different columns. */
  columnsMayVary: boolean;
  /** The body returns the same rows as a function that is called once for each window. */
  batchable: boolean;
}

/** Why the body needs a leg for each window, or else the result's columns whose value lies inside the row's window. */
export type ScanProof = { problem: string } | { problem?: undefined; timeColumns: string[] };

/** A valid spec with its defaults applied, as seen by an operator with certain cluster labels. */
export interface Rule extends RuleName, Target {
  generation: number;
  body: string;
  reads: Reads;
  grid: Grid;
  /** For reading and showing dates. Absent for UTC. */
  timeZone?: string;
  /** The usual length of a window, for pacing and estimates. Only `grid` defines where one ends. */
  intervalMs: number;
  delayMs: number;
  delayIsDefault: boolean;
  /** The limit in the form that the rule now uses, and the limit for a range scan. */
  maxWindowsPerCommand: number;
  maxWindowsPerScan: number;
  scan: ScanProof;
  /** The body runs once for a whole range. It is set once both forms have been compared. */
  usesScan?: true;
  criteria: Record<string, string[]>;
  criteriaExpression: string;
  suspend: boolean;
  dependsOn: string[];
  replaceWhere: string;
  /** `sources` are the tables that are watched: those in `declared` if there are any, or else those that are read. */
  lateRows: { action: LateRowsAction; withinMs?: number; sources: Source[]; declared: Source[] };
  history?: HistoryGoal;
  backfill?: BackfillRequest;
  labels: Labels;
  /** The labels whose variable the body reads, or whose value it holds as a string literal. */
  labelsInUse: Labels;
  /**
   * A digest of the grid and the query, with the used labels substituted. Rules that share it produce the same rows.
   */
  queryHash: string;
  /** A digest of `queryHash` and `history.revision`: the part of a version that the spec gives. */
  specId: string;
  /** Covers the fields that decide which rows `backfill` writes. */
  specHash: string;
  /** With `bodyHash`, names the rule in `sr1` tags. */
  identityHash: string;
  bodyHash: string;
}

/** Kusto ignores the case of database names, but not of table names. */
export function getTargetKey({ database, table }: Target): string {
  return `${database.toLowerCase()}.${table}`;
}
