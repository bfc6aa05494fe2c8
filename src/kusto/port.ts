import type {
  CommandEntry,
  LedgerEntry,
  LogEntry,
  LogQuery,
  OrphanCandidate,
  PatchEntry,
} from '../model/ledger/log.ts';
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
} from '../model/ledger/rows.ts';
import type { Rule, Source, Target } from '../model/api/rule.ts';
import type { Range } from '../model/time/ranges.ts';
import type { Column, Projection } from '../kql/analysis/columns.ts';
import type { Write } from '../kql/commands/window-query.ts';

export type FailureKind =
  /** Kusto rejected this request (400, 403, 404). Nothing ran. */
  | 'refused'
  /** The request exceeded a size, memory or complexity limit. Nothing was written, and a smaller one may succeed. */
  | 'limit'
  /**
   * Kusto is up, but rejected the request for a possibly transient cause, such as a remote outage. Nothing was written.
   */
  | 'transient'
  /** 429. Nothing ran. */
  | 'throttled'
  /** No connection, no token, or 401. Nothing ran. */
  | 'unreachable'
  /** The write's claim expired before the request was sent. Nothing ran. */
  | 'expired'
  /** A timeout, a reset or a 5xx. The request may have run. */
  | 'uncertain'
  /** Kusto's response has an unexpected format. The request may have run. */
  | 'unreadable';

/** Holds no reference to the request, whose headers carry the token. */
export class KustoError extends Error {
  readonly kind: FailureKind;

  constructor(kind: FailureKind, message: string) {
    super(message);
    this.kind = kind;
  }
}

export function getFailureKind(error: unknown): FailureKind {
  return error instanceof KustoError ? error.kind : 'uncertain';
}

/** Whether Kusto rejected the request, permanently or not. For a caller whose fallback is safe in both cases. */
export function isRejection(error: unknown): boolean {
  return ['refused', 'limit', 'transient'].includes(getFailureKind(error));
}

export function handleRefusal(error: unknown): never[] {
  if (getFailureKind(error) === 'refused') return [];
  throw error;
}

/** `startedOn` is by Kusto's clock. */
export interface Ending {
  state: string;
  reason: string;
  shouldRetry: boolean;
  startedOn: number;
}
export interface Operation extends Ending {
  id: string;
  name: string;
}
export interface Command extends Ending {
  clientRequestId: string;
}
export interface Capacity {
  total: number;
  consumed: number;
}

export interface SendOptions {
  clientRequestId: string;
  /**
   * Called just before the request is sent. At 0 or below nothing is sent, and the call is aborted when it reaches 0.
   */
  remainingMs: () => number;
}

/** The result of a `LogQuery`. It may hold entries of other topics too. */
export interface LogReading {
  /** For each kind, table, writer, term and holder: the highest revision, and of those the latest. */
  ledgers: LedgerEntry[];
  /** The same, among patches. */
  patches: PatchEntry[];
  /** For each process, the reader included: when it last appended a row, by Kusto's clock, and its latest heartbeat. */
  heartbeats: { operator: string; at: number; revision: number }[];
}

export type Call = <Result>(request: (kusto: Kusto) => Promise<Result>) => Promise<Result>;

/** One Kusto cluster. Every call has a deadline, is never retried, and fails with a KustoError. */
export interface Kusto {
  /** Starts an async write and returns its operation id. */
  send(write: Write, options: SendOptions): Promise<string>;
  /** The latest state of each id that Kusto still retains. */
  getOperations(database: string, ids: readonly string[]): Promise<Operation[]>;
  /** From the lagging log: every running operation that started at or after `since`, and those in `ids`. */
  readOperationsLog(database: string, since: number, ids: readonly string[]): Promise<Operation[]>;
  readCommandsLog(database: string, since: number, clientRequestIds: readonly string[]): Promise<Command[]>;
  cancel(database: string, operationId: string): Promise<void>;
  getCapacity(database: string): Promise<Capacity>;
  /** False if there is no such table. All tags in this interface omit `ingest-by:`. */
  hasTag(target: Target, tag: string): Promise<boolean>;
  /** The tags that contain `substring`, such as a writer's prefix or a request's suffix. */
  listTags(target: Target, substring: string, createdSince: number): Promise<string[]>;
  getResultColumns(rule: Rule, window: Range, deadlineMs?: number): Promise<Column[]>;

  /** Undefined if there is no such table. */
  getTableColumns(target: Target): Promise<Column[] | undefined>;
  createTable(target: Target, columns: readonly Column[]): Promise<void>;
  addColumns(target: Target, columns: readonly Column[]): Promise<void>;
  getRetention(target: Target): Promise<Retention>;

  /** The details of all tables, or at least of those in `names` that exist. */
  getTableDetails(database: string, names?: readonly string[]): Promise<TableDetails[]>;
  /** The materialized views whose source is the table. */
  listViews(target: Target): Promise<string[]>;
  /** The stored functions, or those in `names`. In a query, a function shadows a table of the same name. */
  listFunctions(database: string, names?: readonly string[]): Promise<StoredFunction[]>;
  /** This database's writes that any of the filters selects. It lags, and omits empty results. */
  listDataOperations(database: string, filters: readonly WriteFilter[]): Promise<DataOperation[]>;

  /** The parts of `range`, in bins of `binMs`, where the table has rows. Merged and sorted. */
  findOccupiedTime(target: Target, predicate: InferredPredicate, range: Range, binMs: number): Promise<Range[]>;
  /** Whether the table gained rows at or after `since` in extents that carry no tag of this operator. */
  hasUntaggedRows(target: Target, since: number): Promise<boolean>;
  /** Bins from `from` on that gained rows after `ingestedAfter`. `readAt` is Kusto's time of the query. */
  findArrivals(
    database: string,
    source: Source,
    query: { ingestedAfter: number; from: number; binMs: number },
  ): Promise<{ readAt: number; arrivals: Arrival[] }>;
  /** Runs the body. Returns one result for each window, in order, as do the next two methods. */
  compare(rule: Rule, projection: Projection, predicate: Predicate, windows: readonly Range[]): Promise<Comparison[]>;
  countMatches(rule: Rule, predicate: Predicate, windows: readonly Range[]): Promise<PredicateCount[]>;
  checkSourceRows(database: string, source: Source, windows: readonly Range[]): Promise<boolean[]>;
  /** Runs the body for each window of `ranges`, and once for each range. */
  compareScanWithLegs(rule: Rule, projection: Projection, ranges: readonly Range[]): Promise<ScanCheck>;
  /** The parts of `range`, in bins of `binMs`, where `predicate` matches rows of the rule's table and `source` has none. */
  findSourceGaps(rule: Rule, predicate: Predicate, source: Source, range: Range, binMs: number): Promise<Range[]>;
  /** The earliest value of the source's time column, if that is less than `before`. */
  findOldestRowTime(database: string, source: Source, before: number): Promise<number | undefined>;
  hasRows(target: Target): Promise<boolean>;

  /** Creates the log with a retention of its own, or adds the columns that it lacks. */
  createLog(database: string): Promise<void>;
  /** Resolves once the entries are committed. It needs an ingestion slot. Refused if there is no log. */
  appendLog(database: string, entries: readonly LogEntry[]): Promise<void>;
  /** Malformed rows are omitted. Undefined if there is no log. Under weak consistency it lags behind appends. */
  readLog(database: string, query: LogQuery): Promise<LogReading | undefined>;
  /**
   * The unreleased entries of holders that are not in `holders`, written by a process that has also written an entry
   * for one of `holders`. It scans the whole log. Empty if there is no log.
   */
  findOrphanCandidates(database: string, holders: readonly string[]): Promise<OrphanCandidate[]>;
  /** A writer's successful commands that overlap the range. */
  readLoggedCommands(target: Target, writer: string, range: Range): Promise<CommandEntry[]>;
}
