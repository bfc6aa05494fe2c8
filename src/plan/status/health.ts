import { DAY, formatDuration, MINUTE, SECOND } from '../../model/time/duration.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { formatTime } from '../../model/time/time.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import {
  getClosedThrough,
  getCloseTime,
  countWindows,
  type Schedule,
  getNominalLengthMs,
  getWindowAt,
  iterateWindows,
} from '../../model/time/grid.ts';
import { getOwedLiveRanges, isRangeLimitReached } from '../../model/ledger/ledger.ts';
import { formatRange, formatRanges, type Range, subtractRanges } from '../../model/time/ranges.ts';
import { isLive } from '../../model/ledger/failures.ts';
import { isFailureLimitReached } from '../live/live-windows.ts';

function getOldestOwedCloseTime(status: Status, schedule: Schedule): number {
  const oldest = iterateWindows(getOwedLiveRanges(status), schedule.grid).next().value;
  return oldest ? getCloseTime(schedule, oldest) : Infinity;
}

/** Time since the oldest unwritten live window closed. */
export function getLagMs(status: Status, schedule: Schedule, now: number): number {
  return Math.max(0, now - getOldestOwedCloseTime(status, schedule));
}

/** When the oldest owed window, if it is still unwritten, makes the rule late. */
export function getLateTime(status: Status, schedule: Schedule): number {
  return getOldestOwedCloseTime(status, schedule) + Math.max(getNominalLengthMs(schedule.grid), 10 * SECOND);
}

/** A suspended rule is Ready only when it could be handed to adx-mon, which would rewrite every window after a hole. */
export function getSuspensionReason(status: Status): StatusReason {
  if (status.attempts.length > 0)
    return { reason: 'Draining', message: 'The rule is suspended, and writes that had begun are still running.' };
  const [hole, later] = getOwedLiveRanges(status);
  if (!hole || !later) return { reason: 'Suspended', message: 'The rule is suspended. It catches up when resumed.' };
  const reason = status.failures.find(isLive)?.reason;
  return {
    reason: 'SuspendedWithHoles',
    message: `The rule is suspended with ${formatRange(hole)} unwritten between written windows. Resume it to fill the hole.${reason ? ` Its last try failed with: ${reason}` : ''}`,
  };
}

/**
 * The reasons why the live windows are not up to date. A write of the newest window may be in flight without counting.
 */
export function getLiveReasons(status: Status, schedule: Schedule, now: number): StatusReason[] {
  const through = getClosedThrough(schedule, now);
  const owed = getOwedLiveRanges(status, through);
  const [oldest] = owed;
  if (status.expired.at(-1)?.endTime === through)
    return [{ reason: 'SourceExpired', message: describeExpiredRanges(status.expired.slice(-1)) }];
  if (!oldest) {
    const first = iterateWindows(getOwedLiveRanges(status), schedule.grid).next().value;
    return first && first.startTime === status.ledger?.liveFrom && status.inherited.length === 0
      ? [{ reason: 'UpToDate', message: `Nothing is owed yet. The first live window is ${formatRange(first)}.` }]
      : [];
  }
  const statusReasons: StatusReason[] = [];
  const [failure, ...others] = status.failures.filter(isLive);
  const failing = failure
    ? `${formatRange(failure)}${others.length > 0 ? ` and ${others.length} more ranges` : ''} failed and will be retried: ${failure.reason}`
    : '';
  if (failure) statusReasons.push({ reason: 'WindowsFailing', message: failing });
  const backlog = subtractRanges(
    owed,
    status.attempts.filter(({ lane }) => lane === 'live'),
    [getWindowAt(through - 1, schedule.grid)],
  );
  if (backlog.length > 0 || now >= getLateTime(status, schedule)) {
    statusReasons.push({
      reason: 'CatchingUp',
      message: `Closed windows still to write: ${countWindows(owed, schedule.grid)}, from ${formatTime(oldest.startTime)}.`,
    });
  }
  if (oldest.startTime === status.ledger?.liveFrom && status.inherited.length === 0)
    statusReasons.push({ reason: 'FirstWindow', message: 'The first window is being written.' });
  if (isFailureLimitReached(status) || (isRangeLimitReached(status) && (failure || backlog.length > 0))) {
    statusReasons.push({
      reason: 'LedgerFull',
      message: `Status holds as many holes or failures as it can, so later windows wait until holes are filled. ${failing}`,
    });
  }
  return statusReasons;
}

export function describeExpiredRanges(expired: readonly Range[]): string {
  return `${formatRanges(expired)} was not written, because it is past the source's retention. A backfill with acceptLoss writes it from the rows that are left.`;
}

/** The reasons that report written windows as stale, unchecked or being repaired. */
export function getStaleReasons(
  { stale, unchecked, repairs, repairProblem, lateBySeconds, staleInput }: Status,
  rule: Rule,
): StatusReason[] {
  const statusReasons: StatusReason[] = [];
  const problem = repairProblem ? ` ${repairProblem.reason}` : '';
  const waiting = subtractRanges(stale, repairs);
  if (waiting.length > 0) {
    const enoughMs = Math.ceil(((lateBySeconds ?? 0) * SECOND) / MINUTE) * MINUTE;
    const delay =
      enoughMs > rule.delayMs && enoughMs <= rule.delayMs + DAY
        ? ` An ingestionDelay of ${formatDuration(enoughMs)} would have been enough.`
        : '';
    const command = `kubectl summaryrule recompute ${rule.name} -n ${rule.namespace} --stale --downstream`;
    statusReasons.push({
      reason: 'Stale',
      message: `The table no longer equals the query for ${formatRanges(waiting)}. To repair it, run \`${command}\`.${delay}${problem}`,
    });
  }
  if (staleInput && repairs.length === 0) {
    const [namespace = '', name = ''] = staleInput.rule.split('/');
    const command = `kubectl summaryrule recompute ${name} -n ${namespace} --stale --downstream`;
    statusReasons.push({
      reason: 'UpstreamStale',
      message: `The input of ${formatRanges(staleInput.ranges)} is stale in rule ${staleInput.rule}. Unless that rule is repairing it, run \`${command}\`.`,
    });
  }
  if (repairs.length > 0)
    statusReasons.push({ reason: 'Repairing', message: `Writing ${formatRanges(repairs)} again.${problem}` });
  if (unchecked.length > 0)
    statusReasons.push({
      reason: 'CheckingLateRows',
      message: `The source has changed, so ${formatRanges(unchecked)} is being compared with the query.`,
    });
  return statusReasons;
}
