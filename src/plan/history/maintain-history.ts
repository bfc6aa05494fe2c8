// Keeps `status.history` in step with the spec, with upstream rules, and with the progress of its run.
import { selectHistoryRun } from '../../backfill/history-run.ts';
import { getFailedTime, getRemainingRanges, getRequestAttempts } from '../../backfill/progress.ts';
import { isActive } from '../../backfill/request.ts';
import { withRequest } from '../../kql/resolve-rule.ts';
import type { BackfillRequest, Rule } from '../../model/api/rule.ts';
import type { HistoryStatus, Status } from '../../model/api/status.ts';
import { RETRY_SETTLES } from '../../model/ledger/backoff.ts';
import { isLive } from '../../model/ledger/failures.ts';
import { markUnchecked, MAX_COARSE_RANGES, MAX_STALE_RANGES } from '../../model/ledger/ledger.ts';
import { floorToGrid } from '../../model/time/grid.ts';
import {
  compactRanges,
  getRangesBefore,
  intersectRanges,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import type { Input, Policy } from '../snapshot.ts';
import { getRetentionEdge } from '../writes/source-retention.ts';
import {
  getGoalId,
  getInheritedRewrites,
  getRewritableRanges,
  getTableRetentionEdge,
  listHistoryWork,
} from './goal.ts';

/** Returns `rule` with the request that a run carries out. */
export function withHistoryRequest(rule: Rule, range: Range, onExisting: BackfillRequest['onExisting']): Rule {
  const { startTime, endTime } = range;
  const maxInFlight = rule.history?.maxInFlight ?? 1;
  const request = {
    requestId: 'history',
    startTime,
    endTime,
    maxInFlight,
    onExisting,
    replaceWhere: '',
    backdate: false,
  };
  return withRequest(rule, request);
}

export const maintainHistory: Policy = (given, input) => {
  const { rule, now } = input;
  if (!rule.history && !given.history) return {};
  // A change of the explicit request clears the retries, without which the run's progress cannot be read.
  const isDisplaced = isActive(given.backfill) || given.backfill?.requestId !== input.status.backfill?.requestId;
  const status = recordProgress(syncGoal(distrustEarlierTerms(isDisplaced ? dropRun(given) : given), rule), input);
  const { history } = status;
  if (!history) return { status };
  // An edit may supply what a failed run lacked.
  const isDue = (history.failed?.nextTry ?? Infinity) <= now || status.observedGeneration !== rule.generation;
  const failed = isDue ? undefined : history.failed;
  const retried = skipExpiredRewrites({ ...status, history: { ...history, failed } }, input);
  return { status: isRunValid(retried, rule) ? retried : dropRun(retried), wakeAt: failed && [failed.nextTry] };
};

/** An earlier holder may have run a version that the log lacks, so what is recovered from its tags has no known version. */
function distrustEarlierTerms(status: Status): Status {
  const { ledger } = status;
  if (ledger?.phase !== 'Fencing' || !ledger.wasEdited || !ledger.version) return status;
  const since = Math.max(ledger.version.since ?? 0, ledger.claimedAt ?? 0);
  return { ...status, ledger: { ...ledger, version: { ...ledger.version, since } } };
}

function syncGoal(status: Status, rule: Rule): Status {
  const { history: goal } = rule;
  const goalId = getGoalId(rule);
  if (goal && status.history?.goalId === goalId) return status;
  // Changed inputs that the new goal does not rewrite are compared instead.
  const excluded = subtractRanges(status.changedInputs, getRewritableRanges(rule));
  return {
    ...markUnchecked(dropRun(status), excluded),
    history: goal && { from: goal.from, goalId, done: [], serial: status.history?.serial },
  };
}

/** Commands in flight go on, and enter the ledger as any others do. */
function dropRun(status: Status): Status {
  if (!status.history?.run) return status;
  // The retries belong to the explicit request, if there is one.
  const failures = isActive(status.backfill) ? status.failures : status.failures.filter(isLive);
  return { ...status, failures, history: { ...status.history, run: undefined, range: undefined } };
}

/** Moves what the run had to keep to `done`. A run that has ended is removed, and what it left is `failed`. */
function recordProgress(status: Status, { rule, now, settleMs }: Input): Status {
  const { history } = status;
  const { run, range } = history ?? {};
  if (!history || !run || !range) return status;
  const selected = selectHistoryRun(status);
  const unprocessed = mergeRanges(
    getRemainingRanges(selected, range),
    getRequestAttempts(selected),
    getFailedTime(run),
  );
  // What the run wrote is not recorded here, so it counts as work again if it becomes outdated.
  const kept =
    run.onExisting === 'Skip'
      ? subtractRanges([range], unprocessed, status.coverage, status.attempts, getInheritedRewrites(status, rule))
      : (run.keptRanges ?? []);
  if (isActive(run)) return { ...status, history: markDone(history, kept) };
  // A failure discards the retries, so the time before the cursor of a failed run may be unprocessed too.
  const hasProcessedAll = unprocessed.length === 0 && (run.phase === 'Completed' || Boolean(run.expiredWindows));
  if (hasProcessedAll) return dropRun({ ...status, history: markDone(history, kept) });
  const ranges = compactRanges(mergeRanges(history.failed?.ranges ?? [], [range]), MAX_COARSE_RANGES);
  const nextTry = history.failed?.nextTry ?? now + RETRY_SETTLES * settleMs;
  return dropRun({ ...status, history: { ...history, failed: { ranges, reason: run.message ?? '', nextTry } } });
}

/** The oldest ranges are dropped and not merged, so that no unprocessed time counts as done. */
function markDone(history: HistoryStatus, ranges: readonly Range[]): HistoryStatus {
  return { ...history, done: mergeRanges(history.done, ranges).slice(-MAX_STALE_RANGES) };
}

/** No rewrite would pass its checks for time past a source's retention, or need be made past the table's. */
function skipExpiredRewrites(status: Status, input: Input): Status {
  const { rule, tableRetentionMs, now } = input;
  const tableEdge = floorToGrid(getTableRetentionEdge(status, tableRetentionMs, now), rule.grid);
  const before = getRangesBefore(Math.max(getRetentionEdge(input), tableEdge));
  const expired = intersectRanges(before, listHistoryWork(status, rule).rewrites);
  if (!status.history || expired.length === 0) return status;
  const { changedInputs } = status;
  return {
    ...markUnchecked(status, intersectRanges(changedInputs, expired)),
    history: markDone(status.history, expired),
    changedInputs: subtractRanges(changedInputs, expired),
  };
}

/** The goal may have changed. A run may also come from the log, which is not trusted to order a rewrite. */
function isRunValid(status: Status, rule: Rule): boolean {
  const { run, range } = status.history ?? {};
  if (!run) return true;
  if (!range || (run.onExisting !== 'Skip' && run.onExisting !== 'Replace')) return false;
  if (run.specHash !== withHistoryRequest(rule, range, run.onExisting).specHash) return false;
  if (run.onExisting === 'Skip') return range.startTime >= (rule.history?.from ?? Infinity);
  const remaining = getRemainingRanges(selectHistoryRun(status), range);
  return subtractRanges(remaining, listHistoryWork(status, rule).rewrites).length === 0;
}
