import { type Candidate, getRuleLeadMs } from '../../model/ledger/attempt.ts';
import { isLive } from '../../model/ledger/failures.ts';
import { addWindows, getClosedThrough } from '../../model/time/grid.ts';
import { MAX_BULK_ATTEMPTS, getOwedLiveRanges, markExpired } from '../../model/ledger/ledger.ts';
import { getRangesBefore, intersectRanges, subtractRanges } from '../../model/time/ranges.ts';
import { findBlocker } from '../../model/ledger/upstream.ts';
import { claimInOrder } from '../writes/claim.ts';
import { type Gap, probeLiveWindows } from '../writes/probe.ts';
import { getRetentionEdge, requireExpiryEdge } from '../writes/source-retention.ts';
import { PREPARING } from '../lookups.ts';
import { describeExpiredRanges } from '../status/health.ts';
import { getNextLiveWindows } from './live-windows.ts';
import { type Input, mergePlanDeltas, type Policy, getUpstreams } from '../snapshot.ts';

/** Claims the newest window, before its close if possible, and then the older pending ones. */
export const runLiveWindows: Policy = (given, input) => {
  const { rule, now, leadMs, batchSize } = input;
  const probed = probeLiveWindows(given, input);
  if (probed.stop) return probed;
  const gap = skipExpiredWindows(probed, input);
  const { status, blocked } = gap;
  const upstreams = getUpstreams(input);
  const query = { status, rule, blocked, upstreams, batchSize, now, through: getClosedThrough(rule, now) };
  const blocker = findBlocker(subtractRanges(getOwedLiveRanges(status, query.through), status.attempts), upstreams);
  const { newest, catchUp } = getNextLiveWindows(query);

  const nextEnd = addWindows(query.through, rule.grid, 1);
  const claimAt = nextEnd + rule.delayMs - getRuleLeadMs(rule.intervalMs, leadMs);
  const mayClaimAhead =
    now >= claimAt && !status.backoff && status.attempts.length + catchUp.length + (newest ? 1 : 0) < MAX_BULK_ATTEMPTS;
  // A rule that is late claims both in one write. With a write for each, a slow API server would keep it late.
  const next = mayClaimAhead ? getNextLiveWindows({ ...query, through: nextEnd }).newest : undefined;
  const live = [newest, next].flatMap((window): Candidate[] => (window ? [{ ...window, lane: 'live' }] : []));
  const first = mergePlanDeltas(gap, claimInOrder(status, input, live));
  const older = claimInOrder(
    first.status ?? status,
    input,
    catchUp.map((range): Candidate => ({ ...range, lane: 'catch-up' })),
  );
  const wakeAt = [
    claimAt,
    status.backoff?.nextTry ?? Infinity,
    ...status.failures.filter(isLive).map(({ nextTry }) => nextTry),
  ];
  return mergePlanDeltas(mergePlanDeltas(first, older), { statusReasons: blocker && [blocker], wakeAt });
};

function skipExpiredWindows(gap: Gap, input: Input): Gap {
  const { status, blocked } = gap;
  const through = getClosedThrough(input.rule, input.now);
  const owed = subtractRanges(getOwedLiveRanges(status, through), status.attempts, blocked);
  if (!owed[0]) return gap;
  const edge = requireExpiryEdge(input, owed[0].startTime);
  if (edge.value === undefined) {
    const statusReasons = edge.statusReason === PREPARING ? [] : [edge.statusReason];
    const waiting = mergePlanDeltas(gap, { ...edge.pendingDelta, statusReasons });
    return { ...waiting, status, blocked: [...blocked, ...getRangesBefore(getRetentionEdge(input))] };
  }
  const expired = intersectRanges(owed, getRangesBefore(edge.value));
  if (expired.length === 0) return gap;
  const notices = [{ reason: 'SourceExpired', message: describeExpiredRanges(expired) }];
  return { ...mergePlanDeltas(gap, { notices }), status: markExpired(status, expired), blocked };
}
