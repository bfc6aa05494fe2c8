// Runs the operator's planner with no slots, against a Kusto that is empty and raises no objection.
import { EMPTY_RANGE_PROBE } from '../../../backfill/skip-windows.ts';
import { updateRequest } from '../../../backfill/progress.ts';
import type { Projection } from '../../../kql/analysis/columns.ts';
import { FIRST_BATCH_SIZE } from '../../../model/ledger/batching.ts';
import type { Rule } from '../../../model/api/rule.ts';
import type { Status } from '../../../model/api/status.ts';
import type { Upstream } from '../../../model/ledger/upstream.ts';
import { findUpstreams, type RuleDirectory } from '../../../plan/dependencies/dependencies.ts';
import { NO_SLOTS } from '../../../plan/plan.ts';
import type { LookupTypes, LookupKind } from '../../../plan/lookups.ts';
import { simulatePlan } from '../../../plan/simulate-plan.ts';
import type { Snapshot } from '../../../plan/snapshot.ts';
import { createRuleDirectory, type DirectoryEntry } from '../../kube/rule-directory.ts';

/** Only Kusto knows the result's columns. The time column lets a Replace infer a predicate, whose checks stay pending. */
const ASSUMED_PROJECTION: Projection = [{ name: 'Timestamp', column: 'Timestamp', type: 'datetime' }];

const ANSWERS: { [K in LookupKind]?: LookupTypes[K][1] } = {
  columns: { projection: ASSUMED_PROJECTION, history: {}, tableId: 'rehearsal', created: false },
  tables: [],
  retention: { rowsMs: Infinity, tagsMs: Infinity },
  liveProbe: EMPTY_RANGE_PROBE,
  requestProbe: EMPTY_RANGE_PROBE,
};

/** The status as it would be just before the rule's next write, were it not suspended. */
export function simulateStatus(rule: Rule, stored: Status, upstreams: Upstream[], now: number): Status {
  const { namespace, name, generation } = rule;
  const snapshot: Snapshot = {
    metadata: { namespace, name, generation, uid: stored.ledger?.holder ?? 'rehearsal' },
    rule: { ...rule, suspend: false },
    requests: { recompute: [] },
    status: stored,
    lookupResults: {},
    log: {
      versions: [],
      hasAllLedgers: true,
      isLeaseValid: true,
      isDegraded: false,
      endedRequests: stored.endedRequests,
    },
    upstreams,
    now,
    tableDisabled: false,
    getAttemptResult: () => undefined,
    oldCoverage: [],
    batchSize: FIRST_BATCH_SIZE,
    getOperationId: () => undefined,
    mustSaveIds: false,
    mayClaim: false,
    settleMs: 0,
    maxRunMs: 0,
    leadMs: 0,
    nonce: '',
  };
  return simulatePlan(snapshot, {
    freeSlots: NO_SLOTS,
    runLookup: ({ kind }) => ANSWERS[kind] && { value: ANSWERS[kind] },
    storeStatus: skipWaits,
  }).status;
}

/** A directory in which each rule for which `isSimulated` holds has the status that `simulateStatus` gives. */
export function createSimulatedDirectory(
  entries: ReadonlyMap<string, DirectoryEntry>,
  isSimulated: (key: string) => boolean,
  now: number,
): RuleDirectory {
  const statuses = new Map<string, Status>();
  const directory: RuleDirectory = {
    ...createRuleDirectory(entries),
    getPeer: (key) => {
      const entry = entries.get(key);
      const rule = entry?.rule;
      if (!entry || !rule || !entry.isServed || !isSimulated(key)) return entry;
      return {
        ...entry,
        // Lazy, because findUpstreams rules out a cycle before it reads a status.
        get status(): Status {
          return statuses.getOrInsertComputed(key, () => {
            const upstreams = findUpstreams(rule, directory);
            return simulateStatus(rule, entry.status, Array.isArray(upstreams) ? upstreams : [], now);
          });
        },
      };
    },
  };
  return directory;
}

/** Ends the waits that only need time to pass: for lost writes, and a dependent's delay before its request. */
function skipWaits(status: Status): Status {
  const attempts = status.attempts.filter(({ kind }) => kind !== 'Lost');
  return updateRequest({ ...status, attempts }, { startedAt: 0 });
}
