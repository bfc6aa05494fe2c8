import { findCondition } from '../../../model/api/conditions.ts';
import { type CriteriaResult, evaluateCriteria } from '../../../model/criteria/criteria.ts';
import { formatDuration } from '../../../model/time/duration.ts';
import type { RuleName } from '../../../model/api/resource.ts';
import type { Rule } from '../../../model/api/rule.ts';
import type { Status } from '../../../model/api/status.ts';
import { formatTime } from '../../../model/time/time.ts';
import { SEVERITY } from '../../../model/api/reasons.ts';
import { findBlocker, type Upstream } from '../../../model/ledger/upstream.ts';
import { claimAttempt } from '../../../plan/writes/claim.ts';
import { updateChangedInputs } from '../../../plan/dependencies/changed-inputs.ts';
import { findUpstreams, type RuleDirectory } from '../../../plan/dependencies/dependencies.ts';
import { selectPredicate } from '../../../kql/analysis/replace-where.ts';
import { buildWindowQuery, buildWriteCommand } from '../../../kql/commands/window-query.ts';
import type { Candidate } from '../../../model/ledger/attempt.ts';
import {
  getClosedThrough,
  getCloseTime,
  countWindows,
  describeGrid,
  iterateWindows,
} from '../../../model/time/grid.ts';
import { intersectRanges } from '../../../model/time/ranges.ts';
import type { TimeArgument } from '../../arguments/time-argument.ts';
import { resolveTimeArgument } from '../../arguments/snap.ts';
import { withIndirectSources } from '../../kube/rule-graph.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { type Batching, getBatching } from '../../output/batching.ts';
import { toRangeDocument, type RangeDocument } from '../../output/times.ts';
import { type BackfillForecast, computeForecast, describeGap, pickWindow } from './forecast.ts';
import { computeHistoryForecast, type HistoryForecast } from './history-forecast.ts';

const NEXT_WINDOWS = 3;

export interface Plan extends RuleName {
  database: string;
  table: string;
  interval: string;
  ingestionDelay: string;
  criteria: { reason: CriteriaResult['reason'] | 'LabelsUnknown'; message: string };
  batching: Batching;
  /** What would keep the windows below from starting. */
  holds: string[];
  live: { due: number; next: (RangeDocument & { closesAt: string })[] };
  backfill?: RangeDocument &
    Pick<BackfillForecast, 'failure' | 'windows' | 'estimate'> & {
      requestId: string;
      onExisting: string;
      maxInFlight: number;
      run: RangeDocument[];
      skip: RangeDocument[];
      /** Describes the unwritten time between the request and the first live window. */
      gap?: string;
    };
  history?: Pick<HistoryForecast, 'estimate' | 'failure' | 'unreachable'> & {
    from: string;
    onChange: 'Keep' | 'Rewrite';
    windows: { toFill: number; toRewrite: number };
    fill: RangeDocument[];
    rewrite: RangeDocument[];
  };
  command: RangeDocument & {
    lane: string;
    mode: string;
    /** It only reads. */
    query: string;
    /** It writes. Absent for a Replace whose predicate depends on the table's columns. */
    text?: string;
  };
}

export function makePlan(
  { rule, status }: StoredRule,
  directory: RuleDirectory,
  { now, labelsKnown, window }: { now: number; labelsKnown: boolean; window?: TimeArgument },
): Plan {
  const reader = withIndirectSources({ rule, status }, (key) => directory.getPeer(key)?.rule);
  const found = findUpstreams(reader, directory);
  const upstreams = Array.isArray(found) ? found : [];
  const future = computeForecast(rule, status, upstreams, now);
  const { live, backfill } = future;
  const due = intersectRanges(live, [{ startTime: -Infinity, endTime: getClosedThrough(rule, now) }]);
  const blocker = Array.isArray(found) ? findBlocker([...(backfill?.run ?? []), ...due], upstreams) : found;
  const stalled =
    status.observedGeneration === rule.generation ? findCondition(status.conditions, 'Stalled') : undefined;
  const shown = pickWindow(rule, future, window === undefined ? undefined : resolveTimeArgument(window, rule.timeZone));
  return {
    namespace: rule.namespace,
    name: rule.name,
    database: rule.database,
    table: rule.table,
    interval: describeGrid(rule.grid),
    ingestionDelay: formatDuration(rule.delayMs),
    criteria: describeCriteria(rule, status, labelsKnown),
    batching: getBatching(rule),
    holds: [
      ...(rule.suspend ? ['The rule is suspended, so nothing starts until it is resumed.'] : []),
      ...(stalled && stalled.reason !== blocker?.reason ? [`${stalled.reason}: ${stalled.message}`] : []),
      ...(blocker
        ? [`${blocker.message}${SEVERITY[blocker.reason] === 'stalled' ? ' The rule would stall.' : ''}`]
        : []),
    ],
    live: {
      due: countWindows(due, rule.grid),
      next: iterateWindows(live, rule.grid)
        .take(NEXT_WINDOWS)
        .map((next) => ({ ...toRangeDocument(next), closesAt: formatTime(getCloseTime(rule, next)) }))
        .toArray(),
    },
    backfill: backfill && {
      requestId: backfill.request.requestId,
      ...toRangeDocument(backfill.request),
      onExisting: backfill.request.onExisting,
      maxInFlight: backfill.request.maxInFlight,
      failure: backfill.failure,
      windows: backfill.windows,
      estimate: backfill.estimate,
      run: backfill.run.map(toRangeDocument),
      skip: backfill.skip.map(toRangeDocument),
      gap: backfill.gap.length > 0 ? describeGap(backfill.gap) : undefined,
    },
    history: planHistory(rule, future.status, upstreams),
    command: buildNextCommand(rule, future.status, shown, now),
  };
}

function planHistory(rule: Rule, status: Status, upstreams: readonly Upstream[]): Plan['history'] {
  if (!rule.history) return undefined;
  const afterUpstreamRewrites = updateChangedInputs(status, rule, status.pendingInput?.ranges ?? []);
  const { fills, rewrites, ...forecast } = computeHistoryForecast(rule, afterUpstreamRewrites, upstreams);
  return {
    from: formatTime(rule.history.from),
    onChange: rule.history.rewrites ? 'Rewrite' : 'Keep',
    windows: { toFill: countWindows(fills, rule.grid), toRewrite: countWindows(rewrites, rule.grid) },
    ...forecast,
    fill: fills.map(toRangeDocument),
    rewrite: rewrites.map(toRangeDocument),
  };
}

function buildNextCommand(rule: Rule, status: Status, range: Candidate, now: number): Plan['command'] {
  const { kind, tag = '' } = claimAttempt(status, rule, range, { id: 'plan', now, settleMs: 0 }).attempt;
  const request = range.lane === 'backfill' ? rule.backfill : undefined;
  const predicate = selectPredicate(rule, [], request?.replaceWhere);
  const common = { rule, range, projection: [] };
  const text =
    kind === 'Replace'
      ? predicate && buildWriteCommand({ ...common, kind, predicate })
      : buildWriteCommand({ ...common, kind: 'Append', tag, backdate: request?.backdate ?? false });
  return { lane: range.lane, mode: kind, ...toRangeDocument(range), query: buildWindowQuery(rule, range), text };
}

export function describeCriteria(
  rule: Rule,
  { conditions, observedGeneration }: Status,
  labelsKnown: boolean,
): Plan['criteria'] {
  if (Object.keys(rule.criteria).length === 0 && rule.criteriaExpression === '')
    return { reason: 'CriteriaMatched', message: 'None, so the rule runs in every cluster.' };
  if (labelsKnown) return evaluateCriteria(rule);
  const { reason, message = '' } =
    (observedGeneration === rule.generation && findCondition(conditions, 'Criteria')) || {};
  if (reason === 'CriteriaMatched' || reason === 'CriteriaNotMatched' || reason === 'CriteriaExpressionError')
    return { reason, message };
  return { reason: 'LabelsUnknown', message: 'Give --cluster-labels to see whether they match.' };
}
