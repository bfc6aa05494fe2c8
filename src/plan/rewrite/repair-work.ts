// Accepts recompute requests, and carries out those and the repairs that late rows cause.
import { getRequestEnd, recordEndedRequest, toRepairOptions } from '../../model/api/requests.ts';
import type { Status } from '../../model/api/status.ts';
import { RETRY_SETTLES } from '../../model/ledger/backoff.ts';
import type { Candidate } from '../../model/ledger/attempt.ts';
import { getFirstCommandRange } from '../../model/ledger/batching.ts';
import {
  getOwedLiveRanges,
  markOldInputs,
  markRepaired,
  markStale,
  markUnchecked,
  markWritten,
  MAX_BULK_ATTEMPTS,
  MAX_STALE_RANGES,
  recordChange,
} from '../../model/ledger/ledger.ts';
import { excludeUnverifiedRanges, findBlocker, type Upstream } from '../../model/ledger/upstream.ts';
import { DAY } from '../../model/time/duration.ts';
import { countWindows, floorToGrid, getClosedThrough, widenToGrid } from '../../model/time/grid.ts';
import {
  formatRange,
  getRangesBefore,
  intersectRanges,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import { PREPARING } from '../lookups.ts';
import { getUpstreams, type Input, type PlanDelta, type Policy } from '../snapshot.ts';
import { claimInOrder } from '../writes/claim.ts';
import { abortRepairs } from '../writes/settle.ts';
import { requestRepair } from './check-windows.ts';
import { requireRewriteDecision } from './inspect.ts';
import { getWritableUnits, isAutomatic, type RewriteRequest, widenToCommonEdges } from './scope.ts';

const DEFAULT_REPAIR_AGE_MS = 3 * DAY;

type Repair = Status['repairs'][number];

export const acceptRecomputes: Policy = (given, { rule, requests, now }) => {
  let status = given;
  for (const request of requests.recompute) {
    // Other requests stay in the annotation until `status.repairs` is below its limit.
    if (getRequestEnd(status, request.id) !== undefined || status.repairs.length >= MAX_STALE_RANGES) continue;
    const closed = intersectRanges([widenToGrid(request, rule.grid)], getRangesBefore(getClosedThrough(rule, now)));
    // An earlier holder may have written the windows that were owed when the term began.
    const { phase, probeBefore = now } = status.ledger ?? {};
    const unwritten = subtractRanges(
      getOwedLiveRanges(status),
      status.attempts,
      getRangesBefore(phase === 'Active' ? probeBefore : now),
    );
    const ranges = mergeRanges(
      subtractRanges(closed, unwritten).map((range) => widenToCommonEdges(range, status, rule.grid)),
    );
    const others = status.repairs.flatMap((repair) =>
      subtractRanges([repair], ranges).map((left) => ({ ...repair, ...left })),
    );
    const repairs = [...others, ...ranges.map((range) => ({ ...range, ...toRepairOptions(request) }))];
    // If the request is refused, a new comparison requeues the empty windows that it displaces.
    const displaced =
      rule.lateRows.action === 'Report'
        ? intersectRanges(mergeRanges(status.repairs.filter((repair) => repair.request === undefined)), ranges)
        : [];
    status = recordEndedRequest(
      {
        ...markUnchecked(markStale(markOldInputs(status, ranges), ranges), displaced),
        repairs,
        repairProblem: undefined,
      },
      request.id,
      'Accepted',
    );
  }
  return { status };
};

/** The cause of a failed repair may clear with no edit of the rule, as when a role is granted. */
export const retryRepairs: Policy = (status, { rule, now, settleMs }) => {
  const { stale, repairs, repairProblem } = status;
  if (rule.lateRows.action !== 'Repair' || stale.length === 0 || repairs.length > 0) return {};
  const retryAt = (repairProblem?.nextTry ?? -Infinity) + RETRY_SETTLES * settleMs;
  return now < retryAt ? { wakeAt: [retryAt] } : { status: requestRepair(status, stale) };
};

/** An accepted request stays one if its annotation is removed. */
function toRewriteRequest(repair: Repair, input: Input): RewriteRequest {
  const { rule, requests } = input;
  if (repair.request === undefined)
    return { mode: rule.lateRows.action === 'Repair' ? 'repair' : 'fill', limit: getAutomaticLimit(input) };
  const { replaceWhere, acceptLoss = repair.acceptLoss } =
    requests.recompute.find(({ id }) => id === repair.request) ?? {};
  return { mode: 'recompute', replaceWhere, acceptLoss };
}

function getAutomaticLimit(input: Input): RewriteRequest['limit'] {
  const { rule, now } = input;
  // `within` limits what is watched, and a rule follows its upstream rules' rewrites at any age.
  const hasAgeLimit = rule.lateRows.withinMs === undefined && getUpstreams(input).length === 0;
  const recentFrom = hasAgeLimit ? floorToGrid(now - rule.delayMs - DEFAULT_REPAIR_AGE_MS, rule.grid) : -Infinity;
  return rule.history && rule.history.from >= recentFrom
    ? { before: rule.history.from, reason: 'it is before history.from' }
    : { before: recentFrom, reason: 'it is older than 3d, and lateRows.within is not set' };
}

/** Whether `runRepairs` has a command to inspect or to claim. */
export function hasRunnableRepair(status: Status, input: Input): boolean {
  const { rule, now } = input;
  if ((status.repairProblem?.nextTry ?? now) > now || input.replacedBy !== undefined) return false;
  const upstreams = excludeUnverifiedRanges(getUpstreams(input));
  return listQueuedRepairs(status, rule).some(
    (repair) => getWritableUnits(status, rule, repair, upstreams, now).length > 0,
  );
}

function listQueuedRepairs({ repairs }: Status, { reads }: Input['rule']): Repair[] {
  return repairs.toSorted((a, b) => a.startTime - b.startTime).slice(0, reads.ownTable ? 1 : undefined);
}

/**
 * Repairs stale ranges, one command at a time, oldest first. It shares the backfill lane, and runs after a request's
 * Replace.
 */
export const runRepairs: Policy = (status, input) => {
  const { rule, now } = input;
  const isBusy =
    status.attempts.some(({ kind, repair }) => repair || kind === 'Replace') ||
    status.attempts.length >= MAX_BULK_ATTEMPTS;
  if (status.repairs.length === 0 || isBusy || input.replacedBy !== undefined || !rule.reads.usesWindow) return {};
  const { nextTry = now } = status.repairProblem ?? {};
  if (nextTry > now) return { wakeAt: [nextTry] };

  const upstreams = getUpstreams(input);
  const withReady = (getReady: (upstream: Upstream) => Range[]): Upstream[] =>
    upstreams.map((upstream) => ({ ...upstream, ready: getReady(upstream) }));
  for (const repair of listQueuedRepairs(status, rule)) {
    const request = toRewriteRequest(repair, input);
    const getWritable = (from: readonly Upstream[]): Range[] => getWritableUnits(status, rule, repair, from, now);
    // An upstream's unchecked ranges may be about to change. Those whose repair it has abandoned will not.
    const verified = request.acceptLoss ? upstreams : excludeUnverifiedRanges(upstreams);
    const [writable] = getWritable(verified);
    if (writable)
      return planRepair(
        status,
        input,
        repair,
        getFirstCommandRange(writable, rule, input.batchSize, Infinity),
        request,
      );
    const [unreachable] = subtractRanges(getWritable([]), getWritable(withReady(({ eventual }) => eventual)));
    const [behindStale] = isAutomatic(request.mode)
      ? []
      : getWritable(withReady(({ ready, unchecked = [] }) => subtractRanges(ready, unchecked)));
    const blocked = unreachable ?? behindStale;
    const blocker = blocked && findBlocker([blocked], verified);
    if (blocker) return { status: abortRepairs(status, [blocked], blocker.message, now) };
  }
  return {};
};

function planRepair(status: Status, input: Input, repair: Repair, range: Range, request: RewriteRequest): PlanDelta {
  const { rule, now } = input;
  // If the repair fails with a request's own predicate, it may still succeed with the rule's.
  const fallsBack = request.replaceWhere !== undefined && rule.lateRows.action === 'Repair';
  const abort = (aborted: Range, reason: string): PlanDelta => {
    const ranges = intersectRanges([aborted], [repair]);
    const left = abortRepairs(status, ranges, reason, now);
    return { status: fallsBack ? requestRepair(left, ranges) : left };
  };
  const result = requireRewriteDecision(status, input, range, request);
  if (!result.value) {
    const { statusReason, pendingDelta } = result;
    if (statusReason.reason !== 'KustoRefused')
      return { ...pendingDelta, statusReasons: statusReason === PREPARING ? [] : [statusReason] };
    const checked = widenToCommonEdges(range, status, rule.grid);
    return abort(checked, `${formatRange(checked)} could not be checked: ${statusReason.message}`);
  }
  const decision = result.value;
  const unchangedWindows =
    'range' in decision ? countWindows(intersectRanges([decision.range], [range]), rule.grid) : undefined;
  switch (decision.action) {
    case 'retry':
      return { status: decision.status };
    case 'refuse':
      return abort(repair, decision.reason);
    case 'keep':
      return {
        ...abort(decision.range, `${formatRange(decision.range)} keeps its old rows, because ${decision.reason}.`),
        unchangedWindows,
      };
    case 'skip': {
      // A write whose outcome was lost may have repaired these windows without recording a change for dependents.
      const told = isAutomatic(request.mode) ? recordChange(status, decision.range, now) : status;
      return { status: markRepaired(markWritten(told, [decision.range]), [decision.range]), unchangedWindows };
    }
    default: {
      const { action, range: written, predicate, ...fields } = decision;
      const kind = action === 'append' ? 'Append' : 'Replace';
      const candidate: Candidate = { ...written, ...fields, lane: 'backfill', repair: true, kind };
      // The request's commands of this plan have taken their slots already.
      const takenSlots = status.attempts.filter(
        (attempt) => attempt.lane === 'backfill' && !input.status.attempts.some(({ id }) => id === attempt.id),
      ).length;
      const freeSlots = { ...input.freeSlots, backfill: input.freeSlots.backfill - takenSlots };
      return claimInOrder(status, { ...input, freeSlots }, [candidate], { predicate });
    }
  }
}
