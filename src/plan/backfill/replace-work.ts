// The commands of a request with `onExisting: Replace`.
import { abortRequest, updateRequest } from '../../backfill/progress.ts';
import type { BackfillRequest } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import type { Candidate } from '../../model/ledger/attempt.ts';
import { findBlocker, type Upstream } from '../../model/ledger/upstream.ts';
import { assignVersion } from '../../model/ledger/versions.ts';
import { countWindows, getWindowAt, type Grid } from '../../model/time/grid.ts';
import { containsRange, formatRange, intersectRanges } from '../../model/time/ranges.ts';
import { requireRewriteDecision } from '../rewrite/inspect.ts';
import { getWritableUnits, widenToCommonEdges } from '../rewrite/scope.ts';
import { type Input, type PlanDelta, waitFor } from '../snapshot.ts';
import { claimAttempt, claimInOrder, getClaimParameters } from '../writes/claim.ts';
import { settleAttempt } from '../writes/settle.ts';

/** Widens the request to whole windows of the versions that wrote its ends. Its start is fixed by its first command. */
export function widenRequest(status: Status, request: BackfillRequest, grid: Grid): Status {
  const { widenedRange: range = request, nextWindowStart } = status.backfill ?? {};
  const widened = widenToCommonEdges(range, status, grid);
  const hasBegun = nextWindowStart !== range.startTime;
  const widenedRange = { startTime: (hasBegun ? range : widened).startTime, endTime: widened.endTime };
  if (containsRange([range], widenedRange)) return status;
  return updateRequest(status, {
    widenedRange,
    totalWindows: countWindows([widenedRange], grid),
    nextWindowStart: hasBegun ? nextWindowStart : widenedRange.startTime,
  });
}

export function planReplace(
  status: Status,
  input: Input,
  request: BackfillRequest,
  candidate: Candidate,
  upstreams: readonly Upstream[],
): PlanDelta {
  const { rule, replacedBy, now } = input;
  const abort = (message: string): PlanDelta => ({ status: abortRequest(status, request, message) });
  if (replacedBy !== undefined)
    return { backfillWaitsFor: `Waiting for rule ${replacedBy}, which is replacing rows in the same table.` };
  if (status.attempts.some(({ kind }) => kind === 'Replace')) return {};
  const unit = widenToCommonEdges(getWindowAt(candidate.startTime, rule.grid), status, rule.grid);
  if (unit.startTime < candidate.startTime)
    return abort(`${formatRange(unit)} was written as one window, so the range must include all of it.`);
  const [range] = intersectRanges(getWritableUnits(status, rule, candidate, upstreams, now), [candidate]);
  if (range?.startTime !== candidate.startTime) {
    const blocker = findBlocker([unit], upstreams);
    return blocker ? waitFor(blocker) : { backfillWaitsFor: `Waiting for all of ${formatRange(unit)} to be written.` };
  }

  const result = requireRewriteDecision(status, input, range, { ...request, mode: 'replace' });
  if (!result.value) {
    const { reason, message } = result.statusReason;
    return reason === 'KustoRefused'
      ? abort(`${formatRange(range)} could not be checked: ${message}`)
      : waitFor(result.statusReason, result.pendingDelta);
  }
  const decision = result.value;
  if (decision.action === 'retry') return { status: decision.status };
  if (decision.action === 'refuse') return abort(decision.reason);
  if ('removes' in decision) {
    const { removes, adds, indivisible, predicate } = decision;
    return claimInOrder(status, input, [{ ...candidate, ...decision.range, removes, adds, indivisible }], {
      predicate,
    });
  }
  // Rows that the current version would write again as they are, such as a count of zero, are no longer outdated.
  const equal =
    decision.action === 'keep' && decision.isEqual ? intersectRanges([decision.range], status.coverage) : [];
  const claimed = claimAttempt(
    assignVersion(status, equal, status.ledger?.version ?? {}),
    rule,
    { ...candidate, ...decision.range },
    getClaimParameters(input, 'kept'),
  );
  const kept = settleAttempt(
    claimed.status,
    (attempt) => (attempt === claimed.attempt ? { state: 'kept' } : undefined),
    now,
  );
  return { status: kept.status, settled: kept.settled, unchangedWindows: claimed.attempt.windows ?? 1 };
}
