// The parts of a status that only report: conditions, cursors and views.
import { describeProgress } from '../../backfill/progress.ts';
import { listUnwatchedNames } from '../../kql/analysis/reads.ts';
import { findCondition, removeCondition, setCondition } from '../../model/api/conditions.ts';
import { MINUTE } from '../../model/time/duration.ts';
import { countWindows } from '../../model/time/grid.ts';
import { completeThrough } from '../../model/ledger/ledger.ts';
import { getRangesInState } from '../../model/ledger/versions.ts';
import { compactRanges } from '../../model/time/ranges.ts';
import { selectPrimaryReason, type StatusReason, SEVERITY } from '../../model/api/reasons.ts';
import { isSameData } from '../../model/same-data.ts';
import { FINGERPRINT_CONDITION } from '../../model/api/spec-fingerprint.ts';
import type { Condition, Status } from '../../model/api/status.ts';
import { formatTime } from '../../model/time/time.ts';
import { CURSOR_CONDITION, HEALTH_CONDITION, OUR_CURSOR_REASON } from '../ownership/adx-mon.ts';
import { describeExpiredRanges, getLiveReasons, getStaleReasons } from './health.ts';
import { describeHistory, type HistoryReport } from '../history/describe-history.ts';
import type { Snapshot, PlanDelta } from '../snapshot.ts';

const MAX_OUTDATED_RANGES = 20;
const NO_REPORT: Partial<HistoryReport> = {};

/** A rule with an interval this short writes its status frequently anyway. */
export function hasFrequentStatusWrites(rule: Snapshot['rule']): boolean {
  return (rule?.intervalMs ?? 0) <= 10 * MINUTE;
}

type DesiredCondition = Pick<Condition, 'status' | 'reason' | 'message'> | undefined;

const toConditionStatus = (holds: boolean): Condition['status'] => (holds ? 'True' : 'False');

function applyConditions(
  status: Status,
  desiredConditions: Record<string, DesiredCondition>,
  generation: number,
  now: number,
): Status {
  let { conditions } = status;
  for (const [type, condition] of Object.entries(desiredConditions)) {
    conditions = condition
      ? setCondition(conditions, { ...condition, type, observedGeneration: generation }, now)
      : removeCondition(conditions, type);
  }
  return { ...status, conditions };
}

/** Sets Ready, Reconciling and Stalled, and nothing else. */
export function describeReadiness(
  status: Status,
  { reason, message }: StatusReason,
  generation: number,
  now: number,
): Status {
  const statusReason = { reason, message };
  const severity = SEVERITY[statusReason.reason];
  return applyConditions(
    { ...status, observedGeneration: generation },
    {
      Ready: { ...statusReason, status: toConditionStatus(severity === 'fine') },
      Reconciling: severity === 'waiting' ? { ...statusReason, status: 'True' } : undefined,
      Stalled: severity === 'stalled' ? { ...statusReason, status: 'True' } : undefined,
    },
    generation,
    now,
  );
}

export function describeStatus(
  decided: Status,
  snapshot: Snapshot,
  { statusReasons = [], backfillWaitsFor, historyWaitsFor, stop }: PlanDelta,
): Status {
  const {
    rule,
    refusal,
    now,
    metadata: { generation },
  } = snapshot;
  const isMeantToRun = rule && !refusal && !rule.suspend && !snapshot.tableDisabled;
  const statusReason = selectPrimaryReason([
    ...statusReasons,
    ...(isMeantToRun ? [...getLiveReasons(decided, rule, now), ...getStaleReasons(decided, rule)] : []),
  ]);
  const status = describeReadiness(
    describeProgress(withViews(decided, snapshot), backfillWaitsFor),
    statusReason,
    generation,
    now,
  );
  const waitingFor = stop ? backfillWaitsFor : historyWaitsFor;
  const { condition, ...progress } = rule?.history ? describeHistory(status, rule, snapshot, waitingFor) : NO_REPORT;
  return applyConditions(
    {
      ...status,
      history: status.history && { ...status.history, ...progress },
      blockedBy: statusReasons.find(({ rootRule }) => rootRule !== undefined)?.rootRule,
    },
    { ...getSecondaryConditions(status, snapshot, statusReason), History: condition },
    generation,
    now,
  );
}

function withViews(status: Status, { rule, endpoint, lastRun }: Snapshot): Status {
  const cursor = completeThrough(status);
  // Before the first window, the cursor is only the rule's start time.
  const hasBegun = cursor !== status.ledger?.liveFrom || status.inherited.length > 0;
  const isStale = status.stale.length > 0;
  const outdated = status.versions.length === 0 ? [] : getRangesInState(status, 'outdated');
  return {
    ...status,
    completeThrough: hasBegun ? cursor : undefined,
    outdated: compactRanges(outdated, MAX_OUTDATED_RANGES),
    outdatedWindows: (rule && countWindows(outdated, rule.grid)) || undefined,
    recheck: status.unchecked.length === 0 ? [] : status.recheck,
    staleWindows: isStale && rule ? countWindows(status.stale, rule.grid) : undefined,
    lateBySeconds: isStale || status.unchecked.length > 0 ? status.lateBySeconds : undefined,
    repairProblem: isStale ? status.repairProblem : undefined,
    runsOn: rule && endpoint ? { endpoint: endpoint.url, labels: rule.labels } : status.runsOn,
    lastRun:
      status.ledger && lastRun
        ? { ...lastRun, rowsThrough: lastRun.rowsThrough ?? status.lastRun?.rowsThrough }
        : status.lastRun,
  };
}

function getSecondaryConditions(
  status: Status,
  snapshot: Snapshot,
  statusReason: StatusReason,
): Record<string, DesiredCondition> {
  const { criteria, bodyDiagnostic: diagnostic, log, listingError } = snapshot;
  const { backfill } = status;
  const desiredConditions: Record<string, DesiredCondition> = {
    Backfill: backfill && {
      status: backfill.phase === 'Completed' ? 'True' : backfill.phase === 'Failed' ? 'False' : 'Unknown',
      reason: backfill.phase,
      message: backfill.message,
    },
    BodyMistake: diagnostic && { status: 'True', reason: diagnostic.code, message: diagnostic.message },
    LateRowsUnwatched: status.ledger && getUnwatchedCondition(snapshot),
    SourceExpired:
      status.expired.length > 0
        ? { status: 'True', reason: 'SourceExpired', message: describeExpiredRanges(status.expired) }
        : undefined,
    TableUnwatched:
      status.ledger && listingError !== undefined
        ? {
            status: 'True',
            reason: 'CheckFailing',
            message: `A drop of the table, or a change to a stored function, would go unnoticed: ${listingError}`,
          }
        : undefined,
    LogFailing:
      status.ledger && log.error !== undefined
        ? {
            status: 'True',
            reason: 'LogFailing',
            message: `Windows go on, but a rebuild would find the log behind: ${log.error}`,
          }
        : undefined,
  };
  if (snapshot.fingerprint !== undefined)
    desiredConditions[FINGERPRINT_CONDITION] = {
      status: 'True',
      reason: FINGERPRINT_CONDITION,
      message: snapshot.fingerprint,
    };
  if (criteria) {
    // adx-mon overwrites a Criteria condition that differs from its own, which drops the ledger.
    const stored = findCondition(status.conditions, 'Criteria');
    desiredConditions.Criteria =
      stored?.reason === criteria.reason && criteria.reason !== 'CriteriaExpressionError'
        ? stored
        : { ...criteria, status: toConditionStatus(criteria.reason === 'CriteriaMatched') };
  }
  const cursor = completeThrough(status);
  if (cursor !== undefined) {
    desiredConditions[CURSOR_CONDITION] = { status: 'True', reason: OUR_CURSOR_REASON, message: formatTime(cursor) };
    desiredConditions[HEALTH_CONDITION] = {
      status: toConditionStatus(SEVERITY[statusReason.reason] === 'fine'),
      reason: statusReason.reason,
      message: 'Mirrors Ready.',
    };
  }
  return desiredConditions;
}

function getUnwatchedCondition({ rule, lateRows }: Snapshot): DesiredCondition {
  if (!rule || rule.lateRows.action === 'Ignore') return undefined;
  if (lateRows?.error !== undefined)
    return { status: 'True', reason: 'CheckFailing', message: `The check for late rows fails: ${lateRows.error}` };
  const names = listUnwatchedNames(rule);
  if (names.length === 0) return undefined;
  return {
    status: 'True',
    reason: 'SourcesUnknown',
    message: `Late rows are not watched, because the body does not show how it cuts ${names.slice(0, 5).join(', ')} to the window. Set spec.lateRows.sources, which can name tables on the rule's own Kusto cluster.`,
  };
}

/** Fields that change often trigger no write, and are deferred to the next one. */
export function isWorthStoring({ status: before, rule }: Snapshot, after: Status): boolean {
  // A rule with no status already reads as progressing, so a new ledger's write can wait for its first claim.
  const isPreparing =
    !after.columns && after.attempts.length === 0 && findCondition(after.conditions, 'Ready')?.reason === 'Preparing';
  if (before.conditions.length === 0 && !before.ledger && isPreparing) return false;
  const lastRun = hasFrequentStatusWrites(rule) ? before.lastRun : after.lastRun;
  const ledger = after.ledger && { ...after.ledger, watchedThrough: before.ledger?.watchedThrough };
  return !isSameData(before, { ...after, ledger, lastRun });
}
