// What the operator would do next with one rule.
import { findLiveGap } from '../../../backfill/progress.ts';
import { EMPTY_RANGE_PROBE, findNextKnownRange } from '../../../backfill/skip-windows.ts';
import { getRequestAttempts, getRemainingRanges, getUnfinishedRanges } from '../../../backfill/progress.ts';
import { isActive } from '../../../backfill/request.ts';
import type { Candidate } from '../../../model/ledger/attempt.ts';
import { countWindows, getWindowAt } from '../../../model/time/grid.ts';
import { markWritten, getOwedLiveRanges } from '../../../model/ledger/ledger.ts';
import {
  containsRange,
  formatRanges,
  intersectRanges,
  type Range,
  subtractRanges,
  mergeRanges,
} from '../../../model/time/ranges.ts';
import type { BackfillRequest, Rule } from '../../../model/api/rule.ts';
import type { Status } from '../../../model/api/status.ts';
import type { Upstream } from '../../../model/ledger/upstream.ts';
import { countDoneWindows } from '../../output/progress-view.ts';
import { formatApproximateDuration, sumRangeLengths } from '../../output/times.ts';
import { type Estimate, estimateBackfill } from './estimate.ts';
import { simulateStatus } from './simulation.ts';

export interface BackfillForecast {
  request: BackfillRequest;
  /** Why the request has failed or would fail. */
  failure?: string;
  run: Range[];
  skip: Range[];
  /** The time between the request and the first live window that nothing is going to write. */
  gap: Range[];
  windows: { total: number; done: number; running: number; toRun: number; toSkip: number };
  /** Absent if nothing is left to run. */
  estimate?: Estimate;
}

export interface Forecast {
  /** As it would be once the operator has seen the rule. */
  status: Status;
  /** Live time that has not begun to be written. The last range has no end. */
  live: Range[];
  backfill?: BackfillForecast;
}

export function computeForecast(rule: Rule, stored: Status, upstreams: Upstream[], now: number): Forecast {
  const status = simulateStatus(rule, stored, upstreams, now);
  return {
    status,
    live: subtractRanges(getOwedLiveRanges(status), status.attempts),
    backfill: rule.backfill && computeBackfillForecast(rule, rule.backfill, stored, status),
  };
}

function computeBackfillForecast(
  rule: Rule,
  request: BackfillRequest,
  stored: Status,
  status: Status,
): BackfillForecast {
  const { phase, ending = phase, message, totalWindows = 0 } = status.backfill ?? {};
  const failure = ending === 'Failed' ? (message ?? '') : undefined;
  const running = mergeRanges(getRequestAttempts(status));
  const left = failure === undefined ? subtractRanges(getUnfinishedRanges(stored, rule), running) : [];
  const goesOn = isActive(status.backfill) && failure === undefined;
  const run = goesOn ? subtractRanges(getRemainingRanges(status, request), getSkippedRanges(status, request)) : [];
  const skip = subtractRanges(left, run);
  const count = (ranges: readonly Range[]): number => countWindows(ranges, rule.grid);
  const done = stored.backfill?.requestId === request.requestId ? countDoneWindows(stored.backfill) : 0;
  return {
    request,
    run,
    skip,
    gap:
      failure === undefined
        ? findLiveGap(status, (status.backfill?.widenedRange ?? request).endTime, rule.history?.from)
        : [],
    failure,
    windows: { total: totalWindows, done, running: count(running), toRun: count(run), toSkip: count(skip) },
    estimate: run.length > 0 ? estimateBackfill(rule, request, run, stored.lastRun) : undefined,
  };
}

export function describeGap(gap: readonly Range[]): string {
  return `${formatApproximateDuration(sumRangeLengths(gap))} between the backfill's end and the first live window would stay unwritten: ${formatRanges(gap)}. spec.history keeps all time from a given start written.`;
}

/** A request waits for live windows and other writes, so they are written by the time that it gets to them. */
function getSkippedRanges(status: Status, request: Range): Range[] {
  const later = markWritten(status, mergeRanges(getOwedLiveRanges(status), status.attempts));
  const known: Range[] = [];
  const after = (time: number): Range | undefined => findNextKnownRange(later, EMPTY_RANGE_PROBE, time);
  for (let range = after(request.startTime); range; range = after(range.endTime)) known.push(range);
  return known;
}

/** The window that holds `time`. Without one: the backfill's next window, else the next live one. */
export function pickWindow(rule: Rule, { live, backfill }: Forecast, time?: number): Candidate {
  const startTime = time ?? backfill?.run[0]?.startTime ?? live[0]?.startTime ?? 0;
  const instant = { startTime, endTime: startTime + 1 };
  const whole = getWindowAt(startTime, rule.grid);
  if (backfill && containsRange(backfill.run, instant)) return { ...whole, lane: 'backfill' };
  // After a change of interval, the first owed window is a short one.
  const owed = intersectRanges([whole], live).find((range) => containsRange([range], instant));
  return { ...(owed ?? whole), lane: 'live' };
}
