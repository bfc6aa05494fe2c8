// A ledger has one holder. A rule continues its term, claims a new one in the log, or stands by.
import { type OwnershipRecord, getLedgerEpoch } from '../../model/ledger/ledger-version.ts';
import { completeThrough } from '../../model/ledger/ledger.ts';
import { detachEndedRequests } from '../../model/api/requests.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import { LEDGER_ANNOTATION } from '../../model/api/resource.ts';
import { getTargetKey } from '../../model/api/rule.ts';
import type { Ledger, Status } from '../../model/api/status.ts';
import { beginTerm } from './begin-term.ts';
import {
  type Choice,
  chooseLedger,
  findJoinedWriter,
  formatHolderName,
  isOtherLiveRule,
  listLoggedLedgers,
  mayBeTakenOver,
  findNamedLedger,
} from './choose-ledger.ts';
import { recordQuery } from '../edits.ts';
import { findTermCause, getPhaseInTerm, isHeld, requireTerm, hasSplitBrain } from './ledger-phase.ts';
import { findPauseReason } from '../preconditions.ts';
import { requireLookup, PREPARING } from '../lookups.ts';
import { mergePlanDeltas, type Input, type Policy, type Snapshot, type PlanDelta, stopFor } from '../snapshot.ts';
import { findSuccessor, planStandby } from './standby.ts';

const DRAINING: StatusReason = { reason: 'Draining', message: 'Waiting for the writes of the previous ledger to end.' };

/** Returns the log entry for the ledger in `status`, if the rule holds it. */
export function getOwnershipRecord(status: Status, snapshot: Snapshot): OwnershipRecord | undefined {
  const { ledger, runsOn } = status;
  if (ledger?.writer === undefined || !isHeld(status, snapshot)) return undefined;
  const { namespace, name } = snapshot.metadata;
  const { table, writer, queryHash = '' } = ledger;
  return {
    kind: 'Ledger',
    namespace,
    name,
    labels: runsOn?.labels ?? {},
    table,
    writer,
    queryHash,
    ...getLedgerEpoch(ledger),
    status,
  };
}

export const ensureLedgerOwnership: Policy = (given, input) => {
  const { ledger } = given;
  if (!ledger) return acquireLedger(given, input);
  const isSameTarget = getTargetKey(ledger) === getTargetKey(input.rule);
  const recorded = isSameTarget ? recordQuery(given, input) : given;
  const joinedWriter = isSameTarget ? findJoinedWriter(given, input) : undefined;
  const isLeaving = !isSameTarget || (ledger.writer !== undefined && joinedWriter !== ledger.writer);
  const cause = findTermCause(recorded, input) ?? (isLeaving ? 'Merged' : undefined);
  if (!cause) return continueTerm(recorded, input);
  const status = requireTerm(recorded, cause, isLeaving ? joinedWriter : undefined);
  const stored = input.status;
  if (isLeaving && stored.attempts.length > 0) return stopFor(DRAINING, { status });
  // Storing the phase first proves that the status is current, and completes the entry that is released.
  const isStored = (['phase', 'queryHash', 'mergedInto'] as const).every(
    (field) => stored.ledger?.[field] === status.ledger?.[field],
  );
  if (!isStored) return stopFor(PREPARING, { status, startsSoon: true });
  return mergePlanDeltas({ status }, acquireLedger(status, input));
};

function continueTerm(status: Status, input: Input): PlanDelta {
  const ledger = status.ledger as Ledger;
  const successor = findSuccessor(status, input);
  if (successor) return planStandby(status, input, successor);
  const hasStandby = (input.log.isLeaseValid ? mayBeTakenOver(ledger.writer, input) : ledger.hasStandby) || undefined;
  const statusReasons = checkAnnotation(status, input);
  const phase = getPhaseInTerm(status);
  // An earlier holder may have written until the fence settled.
  const endsFence = ledger.phase === 'Fencing' && phase === 'Active';
  const probeBefore = endsFence ? input.now : ledger.probeBefore;
  const isNewVersion = (ledger.version?.since ?? -Infinity) >= (ledger.claimedAt ?? 0);
  const version =
    ledger.version && endsFence && isNewVersion ? { ...ledger.version, since: input.now } : ledger.version;
  return {
    statusReasons,
    needsAllLedgers: statusReasons.length > 0 || undefined,
    status: { ...status, ledger: { ...ledger, hasStandby, phase, probeBefore, version } },
  };
}

function acquireLedger(status: Status, input: Input): PlanDelta {
  const { rule, metadata, log, endpoint, now } = input;
  const { ledger, standby } = status;
  const choice = chooseLedger(status, input);
  const hasJoined = standby !== undefined && findJoinedWriter(status, input) === standby.writer;
  const pauseReason = hasJoined ? findPauseReason(status, input) : undefined;
  if (pauseReason) return stopFor(pauseReason, { releasesLedger: true });
  if (endpoint?.outage !== undefined) return stopFor({ reason: 'KustoUnavailable', message: endpoint.outage });
  // A failing log confirms no claim, however recently it replied.
  if (log.error === undefined) {
    const { latestRecord } = choice.logged ?? {};
    const remainsStandby = choice.writer === standby?.writer && latestRecord && isOtherLiveRule(latestRecord, input);
    const needsAllLedgers = (log.isLeaseValid ? !remainsStandby : !standby) || undefined;
    const isReady = log.isLeaseValid && (remainsStandby || log.hasAllLedgers);
    return {
      ...(isReady ? claimTerm(status, input, choice) : stopFor(PREPARING, { startsSoon: true })),
      needsAllLedgers,
    };
  }
  // A failing log does not stop a rule whose ledger no other rule may hold.
  const isUncontested = ledger?.writer === choice.writer && isHeld(status, input) && !ledger.hasStandby;
  if (ledger && getTargetKey(ledger) === getTargetKey(rule) && (ledger.writer === undefined || isUncontested)) {
    const epoch = { term: (ledger.term ?? 0) + 1, claimedAt: now, holder: metadata.uid, revision: 0 };
    return { status: beginTerm(status, input, choice, epoch) };
  }
  return stopFor({
    reason: 'LogUnavailable',
    message: `The rule cannot start until the log says what the table holds: ${log.error}`,
  });
}

/** Appends a claim to the log, and begins its term once a read of the log has confirmed it. */
function claimTerm(status: Status, input: Input, choice: Choice): PlanDelta {
  const { rule, metadata, now } = input;
  const { latestRecord } = choice.logged ?? {};
  const [statusReason = choice.conflict] = status.ledger ? [] : checkAnnotation(status, input);
  // Other rules would wait for a premature claim of this rule, so it is released.
  if (statusReason) return stopFor(statusReason, { releasesLedger: (!status.ledger && !status.standby) || undefined });
  if (latestRecord && latestRecord.holder !== metadata.uid) {
    const pauseReason = findPauseReason(status, input);
    if (latestRecord.alive || (pauseReason && !status.ledger)) return planStandby(status, input, latestRecord);
    if (pauseReason) return stopFor(pauseReason);
  }
  const { namespace, name, labels, table, queryHash } = rule;
  const ownTerm = status.ledger?.writer === choice.writer ? (status.ledger.term ?? 0) : 0;
  const epoch = {
    term: Math.max(latestRecord?.term ?? 0, ownTerm) + 1,
    claimedAt: now,
    holder: metadata.uid,
    revision: 0,
  };
  const claim: OwnershipRecord = {
    kind: 'Ledger',
    namespace,
    name,
    labels,
    table,
    queryHash,
    writer: choice.writer,
    ...epoch,
    // If the ledger's first state never reaches the log, its claim still records from when windows are owed.
    completeThrough: choice.logged?.latestCheckpoint
      ? undefined
      : completeThrough(beginTerm(status, input, choice, epoch)),
  };
  const hasClaimed =
    latestRecord?.holder === metadata.uid &&
    !latestRecord.released &&
    !latestRecord.status() &&
    latestRecord.term > ownTerm;
  if (!hasClaimed || hasSplitBrain(latestRecord, input))
    return stopFor(PREPARING, { startsSoon: true, ownershipRecord: claim });
  const step =
    latestRecord.confirmed && !choice.awaitsCompetingClaim
      ? checkRestoredTable(beginTerm(status, input, choice, getLedgerEpoch(latestRecord)), status, input)
      : stopFor(PREPARING, { startsSoon: true });
  // Until the term begins, this process must keep publishing the claim, whichever process appended it.
  return step.stop ? { ...step, ownershipRecord: { ...claim, ...getLedgerEpoch(latestRecord) } } : step;
}

/** A mistyped writer id must not count as no answer, or the rule would open a ledger of its own. */
function checkAnnotation({ ledger }: Status, input: Input): StatusReason[] {
  const { ledgerAnnotation: value = '', log, rule } = input;
  if (['', 'own', 'now', ledger?.writer].includes(value) || !log.isLeaseValid || findNamedLedger(input)) return [];
  const known =
    listLoggedLedgers(input)
      .map((logged) => `${logged.writer} (${formatHolderName(logged)})`)
      .slice(0, 8)
      .join(', ') || 'none';
  const message = `The annotation ${LEDGER_ANNOTATION} is ${JSON.stringify(value)}, which is not own, now or a ledger of table ${rule.table}. Correct it or remove it. The table's ledgers: ${known}.`;
  return [{ reason: 'AmbiguousLedger', message }];
}

/** Returns `opened`. A restored request must not show as Completed for a table that has since been dropped. */
function checkRestoredTable(opened: Status, before: Status, input: Input): PlanDelta {
  const { ledger, backfill, endedRequests } = opened;
  if (before.ledger || ledger?.tableId === undefined || (!backfill && endedRequests.length === 0))
    return { status: opened };
  const tables = requireLookup(input, 'tables', ['restored', ledger.term], () => ({ targets: [input.rule] }));
  if (!tables.value) return stopFor(tables.statusReason, tables.pendingDelta);
  return { status: tables.value[0]?.id === ledger.tableId ? opened : detachEndedRequests(opened) };
}
