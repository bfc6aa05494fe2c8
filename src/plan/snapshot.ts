// The planner's input and output types.
import type { Diagnostic } from '../kql/analysis/diagnostics.ts';
import type { Write } from '../kql/commands/window-query.ts';
import type { AttemptResult } from '../model/ledger/attempt.ts';
import type { BatchSize } from '../model/ledger/batching.ts';
import type { CriteriaResult } from '../model/criteria/criteria.ts';
import type { LogView, OwnershipRecord } from '../model/ledger/ledger-version.ts';
import type { Range } from '../model/time/ranges.ts';
import { SEVERITY, type StatusReason } from '../model/api/reasons.ts';
import type { Requests } from '../model/api/requests.ts';
import type { RuleName } from '../model/api/resource.ts';
import type { BackfillRequest, Rule } from '../model/api/rule.ts';
import type { Attempt, Lane, Status } from '../model/api/status.ts';
import type { TableDetails } from '../model/ledger/rows.ts';
import type { Upstream } from '../model/ledger/upstream.ts';
import type { LookupResults, LookupRequest } from './lookups.ts';
import type { Settled } from './writes/settle.ts';

/** The results of the late-row check that status does not include yet. */
export interface LateRows {
  /** Rows that were ingested between these times have been checked. */
  since: number;
  through: number;
  windows: Range[];
  lateByMs: number;
  error?: string;
}

/** The known state of one rule at one point in time. */
export interface Snapshot {
  metadata: RuleName & { uid: string; generation: number; creationTimestamp?: string };
  status: Status;
  /** Absent if the spec is invalid. */
  rule?: Rule;
  /** Why this operator does not run the rule at all. */
  refusal?: StatusReason;
  criteria?: CriteriaResult;
  bodyDiagnostic?: Diagnostic;
  /** The spec's fingerprint. Absent to keep the one in status. */
  fingerprint?: string;
  requests: Requests;
  resolveAnnotation?: string;
  ledgerAnnotation?: string;
  upstreams: Upstream[] | StatusReason;
  /** Another rule that is replacing rows in the same table. */
  replacedBy?: string;
  /** The UIDs of this operator's other rules with the same table and query, which the log may not show yet. */
  sameQueryUids?: string[];
  /** The writer ids in those rules' statuses. */
  sameQueryWriters?: string[];
  /** The table's other rules in this cluster, apart from `sameQueryUids`. adx-mon may run one that is not owned. */
  listSameTableRules?: () => { uid?: string; isOwned: boolean }[];
  tableDisabled: boolean;

  getAttemptResult: (attempt: Attempt) => AttemptResult | undefined;
  getOperationId: (attempt: Attempt) => string | undefined;
  /** An operation has run long enough, or the process is ending, so its id should be stored. */
  mustSaveIds: boolean;
  lookupResults: LookupResults;
  log: LogView;
  /** The table's id when it was last listed, or '' if it was absent. It may be older than the status. */
  listedTableId?: string;
  /** Why the tables cannot be listed. */
  listingError?: string;
  tableRetentionMs?: number;
  /** For each of `rule.reads.sources`, its table when it was last listed. */
  sourceTables?: readonly (TableDetails | undefined)[];
  /** From `hashCalledFunctions`. Absent until the functions are listed. */
  functionsHash?: string;
  lateRows?: LateRows;
  lastRun?: Status['lastRun'];
  /** Coverage that this process knows to be old enough for Kusto to have reported its row counts. */
  oldCoverage: readonly Range[];
  batchSize: BatchSize;
  endpoint?: {
    url: string;
    /** The cause of the outage. */
    outage?: string;
    /** Kusto's reason, if it has throttled every write for a while. */
    throttling?: string;
  };

  /** False while the process shuts down. */
  mayClaim: boolean;
  now: number;
  settleMs: number;
  maxRunMs: number;
  /** How long before its close the next window may be claimed. */
  leadMs: number;
  /** Unique. The ids of new attempts are derived from it. */
  nonce: string;
  /** The common prefix of this process's attempt ids. */
  processId?: string;
}

export type Slots = Readonly<Record<Lane, number>>;

/** The snapshot of a rule that runs here, as its policies see it. The rule holds the current request. */
export interface Input extends Snapshot {
  rule: Rule;
  /** The request in the spec, which need not be the current one. */
  specRequest?: BackfillRequest;
  freeSlots: Slots;
}

/** An attempt that may be sent once the status that holds it is stored. */
export interface Claim {
  attempt: Attempt;
  write: Write;
}

export interface Notice {
  reason: string;
  message: string;
}

/** What one policy adds to the plan. */
export interface PlanDelta {
  status?: Status;
  /** The later policies do not run. */
  stop?: true;
  statusReasons?: StatusReason[];
  /** What blocks the backfill request. */
  backfillWaitsFor?: string;
  /** What blocks the work on `spec.history`. */
  historyWaitsFor?: string;
  claims?: Claim[];
  /** How many windows a rewrite has just passed over with no command. */
  unchangedWindows?: number;
  /** Commands that could run now, claimed or not. */
  requestedSlots?: Partial<Slots>;
  lookupRequests?: LookupRequest[];
  /** Requests `log.hasAllLedgers`, now and for a while. */
  needsAllLedgers?: true;
  /** The ownership record to append to the log instead of the ledger. */
  ownershipRecord?: OwnershipRecord;
  /** Releases the rule's last log entry once the status is stored. */
  releasesLedger?: true;
  settled?: Settled[];
  notices?: Notice[];
  wakeAt?: number[];
  /** Work starts shortly without an external event, so the process is not idle. */
  startsSoon?: true;
}

export type Policy = (status: Status, input: Input) => PlanDelta;

const concatLists = <Item>(first?: Item[], second?: Item[]): Item[] | undefined =>
  first && second ? [...first, ...second] : (first ?? second);

function addSlots(first: Partial<Slots> = {}, second: Partial<Slots> = {}): Slots {
  const total = (lane: Lane): number => (first[lane] ?? 0) + (second[lane] ?? 0);
  return { live: total('live'), 'catch-up': total('catch-up'), backfill: total('backfill') };
}

/** Merges two results. `second` was computed from the status of `first`. */
export function mergePlanDeltas(first: PlanDelta, second: PlanDelta): PlanDelta {
  return {
    status: second.status ?? first.status,
    stop: second.stop,
    statusReasons: concatLists(first.statusReasons, second.statusReasons),
    backfillWaitsFor: second.backfillWaitsFor ?? first.backfillWaitsFor,
    historyWaitsFor: second.historyWaitsFor ?? first.historyWaitsFor,
    unchangedWindows: second.unchangedWindows ?? first.unchangedWindows,
    claims: concatLists(first.claims, second.claims),
    requestedSlots: second.requestedSlots
      ? addSlots(first.requestedSlots, second.requestedSlots)
      : first.requestedSlots,
    lookupRequests: concatLists(first.lookupRequests, second.lookupRequests),
    needsAllLedgers: second.needsAllLedgers ?? first.needsAllLedgers,
    ownershipRecord: second.ownershipRecord ?? first.ownershipRecord,
    releasesLedger: second.releasesLedger ?? first.releasesLedger,
    settled: concatLists(first.settled, second.settled),
    notices: concatLists(first.notices, second.notices),
    wakeAt: concatLists(first.wakeAt, second.wakeAt),
    startsSoon: second.startsSoon ?? first.startsSoon,
  };
}

export function stopFor(statusReason: StatusReason, more: PlanDelta = {}): PlanDelta {
  return { ...more, stop: true, statusReasons: [statusReason], backfillWaitsFor: statusReason.message };
}

export function getUpstreams({ upstreams }: Snapshot): Upstream[] {
  return Array.isArray(upstreams) ? upstreams : [];
}

/** Blocks the backfill request alone. Ready shows the reason only if a user must act. */
export function waitFor(statusReason: StatusReason, more: PlanDelta = {}): PlanDelta {
  return {
    ...more,
    backfillWaitsFor: statusReason.message,
    statusReasons: SEVERITY[statusReason.reason] === 'stalled' ? [statusReason] : [],
  };
}
