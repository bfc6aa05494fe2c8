// The only transition out of the phase Acquiring, for every cause.
import { getMaxLeadMs, createFenceAttempt } from '../../model/ledger/attempt.ts';
import { findCondition, removeCondition } from '../../model/api/conditions.ts';
import { compareEpochs, LEASE_SETTLES, type LedgerEpoch, getLedgerEpoch } from '../../model/ledger/ledger-version.ts';
import { withUnknownWrites } from '../../model/ledger/ledger.ts';
import { toRepairOptions } from '../../model/api/requests.ts';
import { widenToGrid } from '../../model/time/grid.ts';
import { intersectRanges, subtractRanges } from '../../model/time/ranges.ts';
import { getTargetKey } from '../../model/api/rule.ts';
import type { Ledger, Status, TermCause } from '../../model/api/status.ts';
import { CURSOR_CONDITION, OPERATIONS_CONDITION, isLastRunByAdxMon } from './adx-mon.ts';
import { type Choice, mayBeTakenOver, type DuplicateLedger } from './choose-ledger.ts';
import { getClaimParameters } from '../writes/claim.ts';
import { applySpec, recordQuery } from '../edits.ts';
import { createInitialState, importConditions } from './initial-state.ts';
import { getPhaseInTerm } from './ledger-phase.ts';
import { listUnmergedDuplicates, mergeCoverage } from './merge-ledgers.ts';
import type { Input } from '../snapshot.ts';

/** Returns the first status of the term that `epoch` has claimed on the chosen ledger. */
export function beginTerm(before: Status, input: Input, choice: Choice, epoch: LedgerEpoch): Status {
  const { rule, now, maxRunMs, settleMs } = input;
  const { writer, logged } = choice;
  const restored = restoreState(before, input, choice);
  const initial = restored ?? createInitialState(before, input, choice);
  const duplicates = listUnmergedDuplicates(initial, input);
  const imported = before.ledger ? initial : importConditions(initial, before, input);
  const state = recordQuery(
    duplicates.map((duplicate) => duplicate.state).reduce((all, one) => mergeCoverage(all, one), imported),
    input,
  );

  // An earlier claimant may have written, although its state never reached the log.
  const claimants = logged?.versions.filter(({ holder }) => holder !== epoch.holder) ?? [];
  const openedAt = Math.min(epoch.claimedAt, ...claimants.map(({ claimedAt }) => claimedAt));
  // A cause that was pending in the restored state still applies.
  const pending = [restored, before].find((status) => status?.ledger?.phase === 'Acquiring')?.ledger?.termCause;
  const termCause = restored || claimants.length > 0 || wasLedgerErased(before) ? (pending ?? 'TakenOver') : 'Opened';
  const fenceMs = getFenceMs(before, input, { ...choice, epoch, termCause, duplicates });
  const fence = fenceMs === undefined ? [] : [createFenceAttempt(getClaimParameters(input, 'lost'), fenceMs)];
  const attempts = [...state.attempts.filter(({ kind }) => kind !== 'Lost' || fence.length === 0), ...fence];
  const ledger: Ledger = {
    liveFrom: now,
    openedAt,
    watchedThrough: openedAt,
    // With no state, nothing shows which version the earlier claimants ran.
    wasEdited: (!restored && claimants.length > 0) || undefined,
    ...state.ledger,
    ...epoch,
    database: rule.database,
    table: rule.table,
    writer,
    termCause,
    mergedInto: undefined,
    phase: getPhaseInTerm({ attempts }),
    probeBefore: Math.max(epoch.claimedAt, state.ledger?.probeBefore ?? -Infinity),
    revision: Math.max(epoch.revision, state.ledger?.revision ?? 0) + 1,
    hasStandby: mayBeTakenOver(writer, input) || undefined,
  };
  // The state is at least as recent as its late-row cursor, and as its log entry less the longest command.
  const loggedAt = Math.min(
    logged?.latestCheckpoint?.time ?? 0,
    ...duplicates.map(({ latestRecord }) => latestRecord.time),
  );
  const stateTime = Math.max(ledger.watchedThrough ?? openedAt, loggedAt - maxRunMs);
  const status: Status = {
    ...state,
    ledger: ledger.phase === 'Fencing' ? withUnknownWrites(ledger, stateTime - settleMs) : ledger,
    attempts,
    conditions: removeCondition(before.conditions, OPERATIONS_CONDITION),
    observedGeneration: before.observedGeneration,
    standby: undefined,
  };
  return applySpec(status, input);
}

/** Returns the later of the best checkpoint and the rule's own status, with the written time of both. */
function restoreState(before: Status, { rule, requests }: Input, { writer, logged }: Choice): Status | undefined {
  const own = before.ledger && getTargetKey(before.ledger) === getTargetKey(rule) ? before.ledger : undefined;
  const checkpoint = logged?.latestCheckpoint?.status();
  if (!logged?.latestCheckpoint || !checkpoint) return own && before;
  if (own?.writer === writer && compareEpochs(getLedgerEpoch(own), logged.latestCheckpoint) <= 0) return before;
  const adopted = {
    ...checkpoint,
    // Only the rule's own annotation may request that rows be replaced.
    repairs: checkpoint.repairs.flatMap((repair) => {
      const request = requests.recompute.find(({ id }) => id === repair.request);
      if (!request) return [{ startTime: repair.startTime, endTime: repair.endTime }];
      const asked = intersectRanges([repair], [widenToGrid(request, rule.grid)]);
      return [...asked.map((range) => ({ ...range, ...toRepairOptions(request) })), ...subtractRanges([repair], asked)];
    }),
    columns: checkpoint.columns && { ...checkpoint.columns, generation: 0 },
  };
  if (!own) return adopted;
  // A ledger of release 0.1 has no table id.
  const isSameTable = own.tableId === checkpoint.ledger?.tableId || own.writer === undefined;
  const merged = isSameTable ? mergeCoverage(adopted, before) : adopted;
  if (own.writer === writer) return merged;
  return {
    ...merged,
    attempts: [...adopted.attempts, ...before.attempts.map((attempt) => ({ ...attempt, request: undefined }))],
    endedRequests: [...adopted.endedRequests, ...before.endedRequests],
  };
}

/** A status write by adx-mon removes the ledger, and keeps the cursor condition. */
function wasLedgerErased(status: Status): boolean {
  return (
    !status.ledger && !isLastRunByAdxMon(status) && findCondition(status.conditions, CURSOR_CONDITION) !== undefined
  );
}

interface NewTerm extends Choice {
  epoch: LedgerEpoch;
  termCause: TermCause;
  duplicates: DuplicateLedger[];
}

/** Returns for how long commands that status lacks could still be sent, or undefined if there can be none. */
function getFenceMs(
  before: Status,
  input: Input,
  { writer, logged, epoch, termCause, duplicates }: NewTerm,
): number | undefined {
  const { rule, metadata, settleMs } = input;
  const claim = logged?.versions.find(({ holder, term }) => holder === epoch.holder && term === epoch.term);
  const earlier = logged?.versions.filter((version) => version !== claim) ?? [];
  const releaseIndex = earlier.findIndex((version) => version.released && version.status());
  // For these causes the status is current, so it holds every attempt up to its own term.
  const isSameLedger = before.ledger?.writer === writer && getTargetKey(before.ledger) === getTargetKey(rule);
  const isCurrent = isSameLedger && (termCause === 'TableRecreated' || termCause === 'Merged');
  const knownTerm = isCurrent ? (before.ledger?.term ?? 0) : 0;
  // A release with no state may be that of an orphan, whose commands never reached the log.
  const unrecorded = earlier
    .slice(0, releaseIndex < 0 ? undefined : releaseIndex)
    .filter(({ term }) => term > knownTerm);
  const unreleased = [...unrecorded, ...duplicates.map(({ latestRecord }) => latestRecord)].filter(
    ({ released }) => !released,
  );
  const mayLackCommands =
    unrecorded.length + unreleased.length > 0 ||
    duplicates.some(({ state }) => state.attempts.length > 0) ||
    termCause === 'UnknownTags' ||
    // The process that made the claim may have sent commands under it.
    claim?.local === false ||
    // The status was restored from a backup into a new object.
    (isSameLedger && before.ledger?.holder !== metadata.uid && releaseIndex < 0) ||
    wasLedgerErased(before);
  if (!mayLackCommands) return undefined;
  // Another holder continues until its lease expires. With unknown tags the log may not show that holder.
  const silences = unreleased
    .filter(({ holder, local }) => holder !== metadata.uid && !local)
    .map(({ heartbeatAgeMs }) => heartbeatAgeMs);
  const leaseMs = LEASE_SETTLES * settleMs - Math.min(termCause === 'UnknownTags' ? 0 : Infinity, ...silences);
  return Math.max(0, leaseMs) + getMaxLeadMs(rule.intervalMs);
}
