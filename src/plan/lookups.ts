// Kusto lookups. The planner requests a lookup, and a later snapshot contains the result.
import type { RangeProbe } from '../backfill/skip-windows.ts';
import type { ColumnHistory, Projection } from '../kql/analysis/columns.ts';
import { getClosedThrough, getWindowAt } from '../model/time/grid.ts';
import type { Range } from '../model/time/ranges.ts';
import type { StatusReason } from '../model/api/reasons.ts';
import type {
  Comparison,
  InferredPredicate,
  Predicate,
  Retention,
  ScanCheck,
  TableDetails,
} from '../model/ledger/rows.ts';
import type { VersionedRange } from '../model/ledger/versions.ts';
import type { Source, Target } from '../model/api/rule.ts';
import type { Lane } from '../model/api/status.ts';
import type { RewriteEvidence } from './rewrite/evidence.ts';
import type { Input, Snapshot, PlanDelta } from './snapshot.ts';

/** The input for checking that the body's time column falls inside the row's window. */
export interface BodySample {
  projection: Projection;
  latestWindow: Range;
}

export interface ProbeRequest extends BodySample {
  writer: string;
  /** The writers of ledgers with the same query, whose commands count as this ledger's. */
  duplicateWriters: string[];
  /** The ranges whose tags are read. */
  ranges: Range[];
  /** Set if the rule has been edited. Rows from before the ledger may then have another time column, or no label. */
  edited?: { takeover: Range[] };
  /** The ledger's earlier commands wrote to a table that has been dropped. */
  writtenSince: number;
  /** Restricts the probe to the commands of this Append request. */
  requestId?: string;
  /** The ranges that are checked for rows which no ledger accounts for. */
  suspect: Range[];
  /** More ranges to check, but only where Kusto recorded a command of the ledger after `since`. */
  unclaimed?: { ranges: Range[]; since: number };
  /** Unsettled attempts, whose rows are no evidence for the rest of their windows. */
  inFlightRanges?: readonly Range[];
  /** Whether rows that other ledgers wrote are known not to be this rule's. */
  trustOthers: boolean;
  /** Ranges in which this rule's rows may be mixed with another ledger's, with no record. */
  inherited?: readonly Range[];
}

export interface ProbeResult extends RangeProbe {
  /** The commands that Kusto recorded after `unclaimed.since`. A rewrite is a Replace or part of an Append request. */
  recorded?: (Range & { isRewrite: boolean })[];
  /** The part of `unclaimed` that has such a command, but no tag in the table. */
  untagged?: Range[];
  /** The latest tagged range before `ranges`, if that is recent. */
  preceding?: Range;
  /** Why the rows cannot show which windows the table holds. */
  ambiguityReason?: string;
}

/** The same lookup for three concurrent uses, each with its own cache entry. */
export const PROBES = ['liveProbe', 'requestProbe', 'recoveryProbe'] as const;
export type ProbeKind = (typeof PROBES)[number];

export interface RowsRequest {
  windows: Range[];
  predicate: Predicate;
  projection: Projection;
}

/** Selects one ledger's commands. */
export interface CountScope {
  /** The ledger's writer, and those that were merged into it. */
  writers: string[];
  /** Earlier counts are of a table that was dropped. */
  countsSince: number;
}

export interface RewriteEvidenceRequest extends RowsRequest, CountScope {
  /** Ranges that the ledger may have written too recently for Kusto to have reported their row counts. */
  justWritten: Range[];
  /** A counted range can reach beyond `windows`, into the time of other versions. */
  versionedRanges: VersionedRange[];
  /** The table's other ledgers. `isDisjoint` if their selectors show that `predicate` matches none of their rows. */
  otherLedgers: (CountScope & { isDisjoint: boolean })[];
  /** Selects the rows of all writers for a window. Absent if the table has no time column. */
  totalsPredicate?: Predicate;
  /** With a user's predicate: the selector of the rule's labels, and the time whose rows must all match it. */
  labeled?: { selector: InferredPredicate; ranges: Range[] };
  /** Time with no recorded version, and selectors for rows that an unknown one may have left and that the body cannot produce. */
  unknownVersion?: { ranges: Range[]; selectors: InferredPredicate[] };
  /** Set if each of `windows` is a block of units of this length. */
  unitMs?: number;
  /** Written ranges on which to test the predicate, if the table has another writer. */
  controlRanges?: Range[];
}

type TablesLookup = [{ targets: Target[] }, (TableDetails | undefined)[]];

/** The request and result types of each lookup kind. A rule caches one result per kind. */
export interface LookupTypes
  extends Record<`${Lane | 'repair'} upstreams`, TablesLookup>, Record<ProbeKind, [ProbeRequest, ProbeResult]> {
  columns: [
    { window: Range; history?: ColumnHistory },
    { projection: Projection; history: ColumnHistory; tableId?: string; created: boolean },
  ];
  tables: TablesLookup;

  retention: [object, Retention];
  /** The time of each source's oldest row, or `before` if it has none earlier. */
  oldestRows: [{ sources: { source: Source; before: number }[] }, number[]];
  scanCheck: [{ ranges: Range[]; projection: Projection }, ScanCheck];
  comparison: [RowsRequest, Comparison[]];
  requestInspection: [RewriteEvidenceRequest, RewriteEvidence];
  repairInspection: [RewriteEvidenceRequest, RewriteEvidence];
}

export type LookupKind = keyof LookupTypes;
/** A cached result is valid while the planner requests it with the same `key`. */
export type LookupRequest = { [K in LookupKind]: { kind: K; key: string; parameters: LookupTypes[K][0] } }[LookupKind];
export type LookupResults = {
  [K in LookupKind]?: { key: string; value?: LookupTypes[K][1]; statusReason?: StatusReason };
};

export const PREPARING: StatusReason = { reason: 'Preparing', message: 'Reading the log and the table.' };

export type LookupResult<Value> =
  | { value: Value }
  | { value?: undefined; statusReason: StatusReason; pendingDelta: PlanDelta };

/** `parameters` is called only if the lookup must run. */
export function requireLookup<K extends LookupKind>(
  { lookupResults }: Snapshot,
  kind: K,
  keyParts: unknown[],
  parameters: () => LookupTypes[K][0],
): LookupResult<LookupTypes[K][1]> {
  const key = JSON.stringify(keyParts);
  const fact = lookupResults[kind]?.key === key ? lookupResults[kind] : undefined;
  if (fact?.value) return { value: fact.value };
  return {
    statusReason: fact?.statusReason ?? PREPARING,
    pendingDelta: { lookupRequests: [{ kind, key, parameters: parameters() } as LookupRequest] },
  };
}

/** For policies that run after the columns have been matched. */
export function getProjection({ lookupResults }: Snapshot): Projection {
  return lookupResults.columns?.value?.projection ?? [];
}

export function getBodySample(input: Input): BodySample {
  const { rule, now } = input;
  return { projection: getProjection(input), latestWindow: getWindowAt(getClosedThrough(rule, now) - 1, rule.grid) };
}
