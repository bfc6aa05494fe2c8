// The planner: a pure function from a rule's snapshot and free slots to the next status and actions.
import { describeProgress } from '../backfill/progress.ts';
import { getCurrentRequest, isActive } from '../backfill/request.ts';
import { withRequest } from '../kql/resolve-rule.ts';
import { findCondition } from '../model/api/conditions.ts';
import type { OwnershipRecord } from '../model/ledger/ledger-version.ts';
import { isSameData } from '../model/same-data.ts';
import type { Status } from '../model/api/status.ts';
import { runBackfill, startRequest } from './backfill/backfill-work.ts';
import { describeStatus, isWorthStoring } from './status/describe.ts';
import { getLateTime } from './status/health.ts';
import { ensureLedgerOwnership, getOwnershipRecord } from './ownership/hold-ledger.ts';
import { applySpec } from './edits.ts';
import { awaitActivePhase, isHeld } from './ownership/ledger-phase.ts';
import { awaitDuplicateLedgers } from './ownership/merge-ledgers.ts';
import { checkWindows } from './rewrite/check-windows.ts';
import { takeInLateRows } from './rewrite/late-rows.ts';
import { applyUpstreamChanges } from './dependencies/upstream-changes.ts';
import { runHistory } from './history/history-work.ts';
import { maintainHistory } from './history/maintain-history.ts';
import { runLiveWindows } from './live/live-work.ts';
import { recordSelector, recordSources, recordVersion } from './rewrite/record-version.ts';
import { reopenSkipRequest, updateBackfillRequest, resumeEnding, withholdEnding } from './backfill/maintain-request.ts';
import { awaitKusto, awaitUpstreams, matchColumns, skipMissedTime, pause } from './preconditions.ts';
import { acceptRecomputes, retryRepairs, runRepairs } from './rewrite/repair-work.ts';
import { getUnknownOutcomeReasons, getUserOutcome } from './writes/resolve.ts';
import { settleAttempt, type Settled } from './writes/settle.ts';
import {
  type Claim,
  mergePlanDeltas,
  type Input,
  type Notice,
  type Policy,
  type Slots,
  type Snapshot,
  type PlanDelta,
  stopFor,
} from './snapshot.ts';
import { handleDroppedTable } from './ownership/dropped-table.ts';
import type { LookupRequest } from './lookups.ts';
import { requestScanCheck } from './writes/scan-check.ts';
import { recoverWrites } from './writes/recover-writes.ts';

/** Each policy receives the status from the previous one. A result with `stop` skips the rest. */
const POLICIES: Policy[] = [
  // Bookkeeping
  ensureLedgerOwnership,
  handleDroppedTable,
  recordVersion,
  recordSources,
  reopenSkipRequest,
  updateBackfillRequest,
  skipMissedTime,
  maintainHistory,
  takeInLateRows,
  applyUpstreamChanges,
  acceptRecomputes,
  retryRepairs,
  // Reasons to start nothing
  pause,
  awaitUpstreams,
  awaitKusto,
  awaitActivePhase,
  awaitDuplicateLedgers,
  matchColumns,
  recordSelector,
  // Work
  recoverWrites,
  runLiveWindows,
  startRequest,
  runBackfill,
  checkWindows,
  runRepairs,
  runHistory,
  requestScanCheck,
];

export const NO_SLOTS: Slots = { live: 0, 'catch-up': 0, backfill: 0 };

export interface Plan {
  /** The complete status, including claims and conditions. */
  status: Status;
  /** False if only deferred fields, such as `lastRun`, differ from the snapshot's status. */
  changed: boolean;
  /** Only conditions differ. */
  isConditionOnlyChange: boolean;
  /** Only the live progress of a healthy rule differs, so the write can be deferred. */
  onlyReportsProgress: boolean;
  /** Once the status is stored, another plan may find more work. */
  continues: boolean;
  claims: Claim[];
  unchangedWindows?: number;
  requestedSlots: Slots;
  lookupRequests: LookupRequest[];
  needsAllLedgers: boolean;
  /** The ownership record to append to the log once the status is stored. Absent to keep the latest record. */
  ownershipRecord?: OwnershipRecord;
  releasesLedger: boolean;
  settled: Settled[];
  notices: Notice[];
  wakeAt: number;
  startsSoon: boolean;
}

export function planRule(snapshot: Snapshot, freeSlots: Slots): Plan {
  const { now, rule, refusal, metadata } = snapshot;
  const getAttemptResult: Snapshot['getAttemptResult'] = (attempt) =>
    getUserOutcome(attempt, snapshot.resolveAnnotation) ?? snapshot.getAttemptResult(attempt);
  const settled = settleAttempt(resumeEnding(snapshot.status, snapshot.log), getAttemptResult, now);
  // This precedes every stop, because each plan records the generation as observed.
  const isEdited = rule && settled.status.observedGeneration !== rule.generation;
  const first = isEdited ? applySpec(settled.status, { rule, now }) : settled.status;
  const step = mergePlanDeltas(
    { ...settled, status: first },
    refusal
      ? stopFor(refusal)
      : rule
        ? applyPolicies(first, { ...snapshot, rule, specRequest: rule.backfill, freeSlots })
        : {},
  );
  const decided = withholdEnding(snapshot, step.status ?? settled.status);
  const findings = mergePlanDeltas(step, {
    stop: step.stop,
    statusReasons: getUnknownOutcomeReasons(metadata, decided.attempts, getAttemptResult),
  });
  const described = describeStatus(decided, snapshot, findings);
  const changed = isWorthStoring(snapshot, described) || snapshot.mustSaveIds;
  const status = changed ? incrementRevision(withOperationIds(described, snapshot), snapshot) : snapshot.status;
  const claims = step.claims ?? [];
  const claimsNothing = changed && claims.length === 0;
  const continues = claimsNothing && !isRoutine(snapshot.status, described);
  return {
    status,
    changed,
    isConditionOnlyChange:
      changed &&
      !snapshot.mustSaveIds &&
      isSameData(
        { ...described, conditions: snapshot.status.conditions, blockedBy: snapshot.status.blockedBy },
        snapshot.status,
      ),
    onlyReportsProgress: claimsNothing && !continues && isRunningAsBefore(snapshot.status, described),
    continues,
    claims,
    unchangedWindows: step.unchangedWindows,
    requestedSlots: { ...NO_SLOTS, ...step.requestedSlots },
    lookupRequests: step.lookupRequests ?? [],
    needsAllLedgers: step.needsAllLedgers ?? false,
    ownershipRecord: step.ownershipRecord ?? getOwnershipRecord(status, snapshot),
    releasesLedger: step.releasesLedger ?? false,
    settled: step.settled ?? [],
    notices: step.notices ?? [],
    wakeAt: Math.min(
      ...[...(step.wakeAt ?? []), rule ? getLateTime(status, rule) : Infinity].filter((time) => time > now),
    ),
    startsSoon: step.startsSoon ?? status.backfill?.ending !== undefined,
  };
}

function applyPolicies(first: Status, input: Input): PlanDelta {
  let result: PlanDelta = {};
  for (const policy of POLICIES) {
    const status = result.status ?? first;
    result = mergePlanDeltas(result, policy(status, withCurrentRequest(status, input)));
    if (result.stop) break;
  }
  return result;
}

function withCurrentRequest(status: Status, input: Input): Input {
  const request = getCurrentRequest(status, input.rule, input.requests);
  return request === input.rule.backfill ? input : { ...input, rule: withRequest(input.rule, request) };
}

/** Operation ids are added to any status write, but trigger one only if the snapshot has `mustSaveIds`. */
function withOperationIds(status: Status, { getOperationId }: Snapshot): Status {
  if (status.attempts.length === 0) return status;
  const attempts = status.attempts.map((attempt) => ({
    ...attempt,
    operationId: attempt.operationId ?? getOperationId(attempt),
  }));
  return describeProgress({ ...status, attempts }, status.backfill?.waitingFor);
}

/** Whether a change leaves the rule with no work other than live windows. */
function isRoutine(before: Status, after: Status): boolean {
  const hasBackgroundWork =
    isActive(before.backfill) ||
    isActive(after.backfill) ||
    (before.history?.run ?? after.history?.run) !== undefined ||
    after.unchecked.length + after.repairs.length > 0;
  return (
    !hasBackgroundWork &&
    after.ledger?.phase !== 'Acquiring' &&
    before.ledger?.phase === after.ledger?.phase &&
    before.ledger?.claimedAt === after.ledger?.claimedAt
  );
}

function isRunningAsBefore(before: Status, after: Status): boolean {
  const isRunning = ({ conditions }: Status): boolean =>
    ['UpToDate', 'FirstWindow', 'CatchingUp'].includes(findCondition(conditions, 'Ready')?.reason ?? '');
  return before.observedGeneration === after.observedGeneration && isRunning(before) && isRunning(after);
}

/** Writing a status that is behind the log must not advance its revision to the log's. */
function incrementRevision(status: Status, snapshot: Snapshot): Status {
  const { ledger } = status;
  return ledger?.writer === undefined || !isHeld(status, snapshot)
    ? status
    : { ...status, ledger: { ...ledger, revision: (ledger.revision ?? 0) + 1 } };
}
