// Builds the planner's snapshots at a fixed time, and plays the parts of Kusto and the log from a script.
import { FIRST_BATCH_SIZE } from '../../src/model/ledger/batching.ts';
import { findCondition } from '../../src/model/api/conditions.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { iterateWindows } from '../../src/model/time/grid.ts';
import type { LedgerVersion, LogView } from '../../src/model/ledger/ledger-version.ts';
import { computeDigest } from '../../src/model/text.ts';
import type { Range } from '../../src/model/time/ranges.ts';
import type { StatusReason } from '../../src/model/api/reasons.ts';
import type { Comparison } from '../../src/model/ledger/rows.ts';
import { decodeStatus, encodeStatus, type Ledger, type Status } from '../../src/model/api/status.ts';
import type { LookupRequest, ProbeResult } from '../../src/plan/lookups.ts';
import type { RewriteEvidence } from '../../src/plan/rewrite/evidence.ts';
import { simulatePlan } from '../../src/plan/simulate-plan.ts';
import type { Slots, Snapshot } from '../../src/plan/snapshot.ts';
import { getHourTime, toHour, createHourRange, buildRule, SETTLE_MS, WRITER } from './fixtures.ts';

/** A minute after the window from hour 9 to hour 10 has closed. */
export const NOW = getHourTime(10) + MINUTE;
export const UID = 'this-rule';
export const TABLE_ID = 'first-table';

/** What Kusto shows when it is asked. By default the table has ten right rows in each window, and no other writer. */
export interface Kusto {
  hasTimeColumn?: boolean;
  hasRegionColumn?: boolean;
  /** The operator has had to create the table. */
  created?: boolean;
  tableId?: string;
  retentionMs?: number;
  oldestRowTime?: number;
  rangeProbe?: {
    proven?: Range[];
    occupied?: Range[];
    untagged?: Range[];
    preceding?: Range;
    ambiguityReason?: string;
  };
  window?: (hour: number) => Partial<Comparison & { sharedRows: number; sourceHasRows: boolean }>;
  recovery?: Partial<ProbeResult>;
  scanMatchesLegs?: boolean;
  /** The query fails for it, so it cannot be compared. */
  badHour?: number;
  inspection?: Partial<RewriteEvidence>;
  /** The same, for one predicate only. */
  inspectionBy?: Record<string, Partial<RewriteEvidence>>;
  /** Questions that fail. */
  failing?: Partial<Record<LookupRequest['kind'], StatusReason>>;
}

export interface Scenario extends Partial<Omit<Snapshot, 'log' | 'rule'>> {
  spec?: object;
  generation?: number;
  labels?: Record<string, string>;
  log?: Partial<LogView>;
  kusto?: Kusto;
  freeSlots?: Slots;
}

/** The version that the operator records for the default rule with `spec` applied. */
export function buildVersion(spec: object = {}, timeColumn = 'Timestamp') {
  const { queryHash, grid } = buildRule(spec);
  return { id: computeDigest([queryHash, ''], 8), specId: queryHash, grid, selector: { timeColumn, labels: [] } };
}

/** The status of a rule that holds its ledger and has written hours 0 to 10. */
export function buildRunningStatus(fields: Partial<Status> = {}, ledger: Partial<Ledger> = {}): Status {
  return {
    ...decodeStatus({}),
    observedGeneration: 1,
    columns: { generation: 1 },
    coverage: [createHourRange(0, 10)],
    ...fields,
    ledger: {
      database: 'Metrics',
      table: 'Hourly',
      writer: WRITER,
      tableId: TABLE_ID,
      holder: UID,
      term: 1,
      revision: 1,
      liveFrom: getHourTime(0),
      claimedAt: getHourTime(0),
      openedAt: getHourTime(0),
      probeBefore: getHourTime(0),
      phase: 'Active',
      termCause: 'Opened',
      version: buildVersion(),
      ...ledger,
    },
  };
}

/** The last word in the log of a deleted rule of this name and query, which had written hours 0 to 6. */
export function buildLedgerVersion(fields: Partial<LedgerVersion> = {}, state: Partial<Status> = {}): LedgerVersion {
  const { writer = WRITER, holder = 'earlier-rule', term = 1, revision = 5 } = fields;
  const status = buildRunningStatus(
    { coverage: [createHourRange(0, 6)], ...state },
    { writer, holder, term, revision },
  );
  return {
    kind: 'Ledger',
    namespace: 'shop',
    name: 'hourly',
    labels: {},
    table: 'Hourly',
    queryHash: buildRule().queryHash,
    claimedAt: getHourTime(0),
    time: getHourTime(6),
    released: true,
    local: false,
    confirmed: true,
    heartbeatAgeMs: HOUR,
    alive: false,
    status: () => status,
    ...fields,
    writer,
    holder,
    term,
    revision,
  };
}

export function buildSnapshot(scenario: Scenario): Snapshot {
  const { spec, generation = 1, labels, log, kusto: _, freeSlots: __, ...given } = scenario;
  return {
    metadata: { namespace: 'shop', name: 'hourly', uid: UID, generation },
    status: buildRunningStatus(),
    rule: buildRule(spec, { generation, labels }),
    requests: { recompute: [] },
    upstreams: [],
    tableDisabled: false,
    getAttemptResult: () => undefined,
    getOperationId: () => undefined,
    mustSaveIds: false,
    lookupResults: {},
    log: { versions: [], hasAllLedgers: true, isLeaseValid: true, isDegraded: false, endedRequests: [], ...log },
    oldCoverage: [],
    batchSize: FIRST_BATCH_SIZE,
    mayClaim: true,
    now: NOW,
    settleMs: SETTLE_MS,
    maxRunMs: HOUR,
    leadMs: 0,
    nonce: 'nonce',
    ...given,
  };
}

function resolveLookup({ kind, parameters: about }: LookupRequest, kusto: Kusto): unknown {
  const { hasTimeColumn = true, created = false, tableId = TABLE_ID, retentionMs = Infinity } = kusto;
  const look = (windows: Range[]) =>
    windows.map((window) => ({
      ...window,
      oldRows: 10,
      newRows: 10,
      strayRows: 0,
      sharedRows: 0,
      same: true,
      exact: true,
      doubled: false,
      sourceHasRows: true,
      ...kusto.window?.(toHour(window.startTime)),
    }));
  switch (kind) {
    case 'columns': {
      const [column, type] = hasTimeColumn ? ['Timestamp', 'datetime'] : ['Total', 'long'];
      const region = kusto.hasRegionColumn ? [{ name: 'Region', column: 'Region', type: 'string' }] : [];
      return { projection: [{ name: column, column, type }, ...region], history: {}, tableId, created };
    }
    case 'retention':
      return { rowsMs: retentionMs, tagsMs: Infinity, mergeLookbackMs: 24 * HOUR };
    case 'liveProbe':
    case 'requestProbe': {
      const { proven = [], occupied = [], untagged, preceding, ambiguityReason } = kusto.rangeProbe ?? {};
      if (untagged && about.unclaimed?.ranges.length) return { proven, occupied: untagged, untagged };
      return about.suspect.length > 0 ? { proven, occupied, preceding, ambiguityReason } : { proven, occupied: [] };
    }
    case 'oldestRows':
      return about.sources.map(({ before }) => Math.min(before, kusto.oldestRowTime ?? Infinity));
    case 'recoveryProbe':
      return { proven: [], occupied: [], ...kusto.recovery };
    case 'scanCheck':
      return { same: kusto.scanMatchesLegs ?? false, rowsPerWindow: 10 };
    case 'comparison':
      return look(about.windows.filter(({ startTime }) => toHour(startTime) !== kusto.badHour));
    case 'requestInspection':
    case 'repairInspection': {
      const comparisons = look(about.windows);
      return {
        comparisons,
        matches: comparisons.map((window) => ({ ...window, rows: window.oldRows })),
        counts: comparisons.map(({ startTime, endTime, oldRows }) => ({
          startTime,
          endTime,
          rows: Math.min(10, oldRows),
        })),
        commands: [],
        otherCounts: [],
        emptyTables: [],
        sourceHasRows: [comparisons.map(({ sourceHasRows }) => sourceHasRows)],
        controlCounts:
          about.controlRanges &&
          iterateWindows(about.controlRanges, HOUR)
            .map((window) => ({ ...window, rows: 10 }))
            .toArray(),
        retentionMs,
        views: [],
        ...kusto.inspection,
        ...kusto.inspectionBy?.[about.predicate.text],
      };
    }
    default:
      return about.targets.map(({ table }) => ({ name: table, id: tableId, retentionMs }));
  }
}

/** Plans, stores and answers, as the reconciler does, until nothing more happens. */
export function runScenario(scenario: Scenario) {
  const { kusto = {}, freeSlots = { live: 8, 'catch-up': 8, backfill: 8 } } = scenario;
  const { converged, lastPlan, status, facts, claims, notices } = simulatePlan(buildSnapshot(scenario), {
    freeSlots,
    runLookup: (lookupRequest) => {
      const statusReason = kusto.failing?.[lookupRequest.kind];
      if (statusReason) return { statusReason };
      const value = resolveLookup(lookupRequest, kusto);
      const isEveryWindowBad = lookupRequest.kind === 'comparison' && value.length === 0;
      return isEveryWindowBad ? { statusReason: { reason: 'KustoRefused', message: 'Bad value.' } } : { value };
    },
    storeStatus: (planned) => decodeStatus(encodeStatus(planned)),
    freezeEndedRequests: scenario.log?.endedRequests !== undefined,
  });
  if (!converged) throw new Error(`The planner does not converge: ${JSON.stringify(encodeStatus(status))}`);
  const { reason, message } = findCondition(status.conditions, 'Ready') ?? {};
  const writes = claims.map(
    ({ attempt: { lane, repair, startTime, endTime }, write }) =>
      `${repair ? 'repair' : lane} ${write.kind} ${toHour(startTime)}..${toHour(endTime)}`,
  );
  const { ownershipRecord, wakeAt } = lastPlan;
  return { ready: `${reason}: ${message}`, writes, status, notices, ownershipRecord, facts, wakeAt };
}
