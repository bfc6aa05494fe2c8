// Compares unchecked windows with the query, so that rows which the body filters out mark nothing stale.
import { findPredicateProblem, selectPredicate } from '../../kql/analysis/replace-where.ts';
import { isLimitError } from '../../kql/commands/errors.ts';
import type { Status } from '../../model/api/status.ts';
import { getOwedLiveRanges, markRepaired, markStale, MAX_STALE_RANGES } from '../../model/ledger/ledger.ts';
import type { Comparison } from '../../model/ledger/rows.ts';
import { getReadyWindows } from '../../model/ledger/upstream.ts';
import {
  getOtherGridRanges,
  getRangesInState,
  iterateWrittenWindows,
  listVersionedRanges,
} from '../../model/ledger/versions.ts';
import { isSameData } from '../../model/same-data.ts';
import {
  compactRanges,
  containsRange,
  formatRange,
  intersectRanges,
  mergeRanges,
  overlapsRange,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import { listHistoryWork } from '../history/goal.ts';
import { getProjection, PREPARING, requireLookup } from '../lookups.ts';
import { getUpstreams, type Input, type Policy } from '../snapshot.ts';
import { abortRepairs } from '../writes/settle.ts';
import { addVersionSelectors, MAX_INSPECTED_WINDOWS } from './scope.ts';

export const checkWindows: Policy = (status, input) => {
  const { rule, metadata } = input;
  if (status.unchecked.length === 0 || mustWait(status, input)) return {};
  // A request may be refused, so its empty windows are checked after it has ended.
  const asked = rule.lateRows.action === 'Report' ? status.repairs.filter(({ request }) => request !== undefined) : [];
  // History is about to replace these.
  const rewrites = subtractRanges(listHistoryWork(status, rule).rewrites, status.history?.failed?.ranges ?? []);
  const ready = getReadyWindows(
    subtractRanges(status.unchecked, status.attempts, getOwedLiveRanges(status), asked, rewrites),
    getUpstreams(input),
    rule.grid,
  );
  const written = intersectRanges(ready, mergeRanges(status.coverage, status.inherited));
  const unwritten = subtractRanges(ready, written);
  if (unwritten.length > 0) return { status: finishCheck(status, unwritten) };
  const candidates = iterateWrittenWindows(status, written, rule.grid).take(MAX_INSPECTED_WINDOWS).toArray();
  if (candidates.length === 0) return {};
  const base =
    rule.replaceWhere && findPredicateProblem(rule.replaceWhere)
      ? undefined
      : selectPredicate(rule, getProjection(input));
  // Without a predicate the windows cannot be compared, so status must not report them as correct.
  if (!base) {
    const stale = markStale(finishCheck(status, candidates), candidates);
    return { status: requestRepair(stale, rule.lateRows.action === 'Repair' ? candidates : []) };
  }

  const versionedRanges = listVersionedRanges(status);
  const predicate = addVersionSelectors(base, versionedRanges, candidates.slice(0, 1));
  const windows = candidates.filter((one) => isSameData(addVersionSelectors(base, versionedRanges, [one]), predicate));
  // The key omits the windows, so that more late rows never restart a slow comparison.
  const { term, marks, version } = status.ledger ?? {};
  const key = [metadata.uid, rule.generation, term, version?.id, marks];
  const comparisons = requireLookup(input, 'comparison', key, () => ({
    windows,
    predicate,
    projection: getProjection(input),
  }));
  if (comparisons.value) {
    const isValid = (window: Range): boolean =>
      ready.some((range) => overlapsRange(range, window)) &&
      ![...status.recheck, ...status.attempts].some((range) => overlapsRange(range, window));
    return { status: applyComparisons(status, input, comparisons.value.filter(isValid)) };
  }
  const { statusReason, pendingDelta } = comparisons;
  if (statusReason.reason !== 'KustoRefused' || !isLimitError(statusReason.message))
    return { ...pendingDelta, statusReasons: statusReason === PREPARING ? [] : [statusReason] };
  // Each window exceeds a limit by itself, so it cannot be verified.
  const reason = `${mergeRanges(windows).map(formatRange).join(', ')} could not be compared: ${statusReason.message}`;
  return { status: abortRepairs(markStale(finishCheck(status, windows), windows), windows, reason, input.now) };
};

function mustWait(status: Status, { rule }: Input): boolean {
  // Each window of a request would invalidate the windows that depend on it again.
  if (rule.reads.ownTable && status.attempts.some(({ request }) => request !== undefined)) return true;
  // Repairs make room first, or the lists would be merged over windows that had no late rows.
  const repairs = status.repairs.filter(({ request }) => request === undefined);
  const hasProgress = !status.repairProblem?.tries && !rule.reads.ownTable && status.upstreams.length === 0;
  const rangeCount = Math.max(status.stale.length, repairs.length);
  return hasProgress && repairs.length > 0 && rangeCount > MAX_STALE_RANGES - MAX_INSPECTED_WINDOWS;
}

/** Removes `windows` from the queue, and invalidates the cached comparison. */
function finishCheck(status: Status, windows: readonly Range[]): Status {
  return {
    ...status,
    ledger: status.ledger && { ...status.ledger, marks: (status.ledger.marks ?? 0) + 1 },
    unchecked: compactRanges(subtractRanges(status.unchecked, windows), MAX_STALE_RANGES),
    recheck: [],
  };
}

/** A window that fails the query has no comparison, and stays unchecked. */
function applyComparisons(status: Status, { rule }: Input, comparisons: readonly Comparison[]): Status {
  // Writing an empty inherited window would change the next one too, and cascade through all of history.
  const wasWritten = (window: Comparison): boolean =>
    !rule.reads.ownTable || window.oldRows > 0 || containsRange(status.coverage, window);
  const { right = [], wrong = [] } = Object.groupBy(comparisons.filter(wasWritten), ({ same, strayRows }) =>
    same && strayRows === 0 ? 'right' : 'wrong',
  );
  const requested = status.repairs.filter(({ request }) => request !== undefined);
  // Rows of another grid may equal the query on that grid, and still not be those that a refused recompute asked for.
  const otherGrids = getOtherGridRanges(status, rule.grid);
  const checked = markRepaired(
    finishCheck(status, comparisons),
    subtractRanges(mergeRanges(right), requested, otherGrids),
  );
  const current = getRangesInState(status, 'current');
  const empty = wrong.filter((window) => window.oldRows + window.strayRows === 0 && containsRange(current, window));
  return requestRepair(markStale(checked, wrong), rule.lateRows.action === 'Repair' ? wrong : empty);
}

export function requestRepair(status: Status, windows: readonly Range[]): Status {
  if (windows.length === 0) return status;
  const { asked = [], others = [] } = Object.groupBy(status.repairs, ({ request }) =>
    request === undefined ? 'others' : 'asked',
  );
  return {
    ...status,
    repairs: [...asked, ...subtractRanges(compactRanges(mergeRanges(others, windows), MAX_STALE_RANGES), asked)],
  };
}
