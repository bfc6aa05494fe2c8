// The work that `spec.history` leaves for one rule.
import { findReplaceProblem } from '../../../kql/analysis/replace-where.ts';
import type { Rule } from '../../../model/api/rule.ts';
import type { Status } from '../../../model/api/status.ts';
import { findBlocker, getReadyWindows, type Upstream } from '../../../model/ledger/upstream.ts';
import { getBoundingRange, mergeRanges, type Range } from '../../../model/time/ranges.ts';
import { listHistoryWork } from '../../../plan/history/goal.ts';
import { withHistoryRequest } from '../../../plan/history/maintain-history.ts';
import { type Estimate, estimateBackfill, sumEstimates } from './estimate.ts';

export interface HistoryForecast {
  fills: Range[];
  rewrites: Range[];
  /** Absent if nothing is left to run. */
  estimate?: Estimate;
  /** Why the operator would refuse every rewrite. */
  failure?: string;
  /** Why some windows are in neither `fills` nor `rewrites`. */
  unreachable?: string;
}

/** Undefined if `ranges` is empty. */
export function estimateRun(
  rule: Rule,
  { lastRun }: Status,
  ranges: Range[],
  onExisting: 'Skip' | 'Replace',
): Estimate | undefined {
  const [bounds] = getBoundingRange(ranges);
  const request = bounds && withHistoryRequest(rule, bounds, onExisting).backfill;
  return request && estimateBackfill(rule, request, ranges, lastRun);
}

export function computeHistoryForecast(rule: Rule, status: Status, upstreams: readonly Upstream[]): HistoryForecast {
  const work = listHistoryWork(status, rule);
  const eventual = upstreams.map((upstream) => ({ ...upstream, ready: upstream.eventual }));
  const getReachable = (ranges: Range[]): Range[] => getReadyWindows(mergeRanges(ranges), eventual, rule.grid);
  const failure = work.rewrites.length > 0 ? findReplaceProblem(rule, rule.replaceWhere) : undefined;
  const [fills, rewrites] = [getReachable(work.fills), failure === undefined ? getReachable(work.rewrites) : []];
  return {
    fills,
    rewrites,
    estimate: sumEstimates([estimateRun(rule, status, fills, 'Skip'), estimateRun(rule, status, rewrites, 'Replace')]),
    failure,
    unreachable: findBlocker(mergeRanges(work.fills, work.rewrites), eventual)?.message,
  };
}
