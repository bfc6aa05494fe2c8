import type { Rule } from '../../../model/api/rule.ts';
import type { Status } from '../../../model/api/status.ts';
import { EARLIEST_TIME } from '../../../model/time/time.ts';
import { getUnfinishedRanges } from '../../../backfill/progress.ts';
import { addWindows, getClosedThrough, countWindows, type Grid } from '../../../model/time/grid.ts';
import { getOwedLiveRanges } from '../../../model/ledger/ledger.ts';
import { getRangesInState } from '../../../model/ledger/versions.ts';
import { getRewritableRanges, listHistoryWork } from '../../../plan/history/goal.ts';
import { intersectRanges, overlapsRange, type Range, subtractRanges, mergeRanges } from '../../../model/time/ranges.ts';

/** The most urgent first. */
export const STATES = [
  'unknown',
  'running',
  'failing',
  'owed',
  'stale',
  'queued',
  'outdated',
  'written',
  'expired',
  'skipped',
  'inherited',
] as const;
export type State = (typeof STATES)[number];
export type Timeline = Record<State, Range[]>;

/** Assigns exactly one state to each instant that the ledger covers. */
export function buildTimeline(rule: Rule, status: Status, now: number): Timeline {
  const closed = { startTime: EARLIEST_TIME, endTime: getClosedThrough(rule, now) };
  const requested = intersectRanges(getUnfinishedRanges(status, rule), [closed]);
  const { fills, rewrites } = listHistoryWork(status, rule);
  const pendingInput = intersectRanges(status.pendingInput?.ranges ?? [], getRewritableRanges(rule));
  const claims: Timeline = {
    unknown: status.attempts.filter(({ unknown }) => unknown),
    running: status.attempts,
    failing: [
      ...status.failures.filter(({ tries }) => tries > 0),
      ...intersectRanges(status.history?.failed?.ranges ?? [], mergeRanges(fills, rewrites)),
    ],
    owed: [
      ...getOwedLiveRanges(status, closed.endTime),
      ...intersectRanges(fills, [closed]),
      ...(rule.backfill?.onExisting === 'Skip' ? subtractRanges(requested, status.coverage) : requested),
    ],
    stale: status.stale,
    queued: mergeRanges(rewrites, intersectRanges(pendingInput, mergeRanges(status.coverage, status.inherited))),
    outdated: getRangesInState(status, 'outdated'),
    written: status.coverage,
    expired: status.expired,
    skipped: status.skipped,
    inherited: status.inherited,
  };
  const timeline = { ...claims };
  STATES.forEach(
    (state, rank) =>
      (timeline[state] = subtractRanges(
        mergeRanges(claims[state]),
        ...STATES.slice(0, rank).map((moreUrgent) => claims[moreUrgent]),
      )),
  );
  return timeline;
}

/** The range that spans the timeline. Inherited time has no start, so it gets a margin. */
export function getTimelineExtent(timeline: Timeline, grid: Grid): Range | undefined {
  const ranges = Object.values(timeline).flat();
  if (ranges.length === 0) return undefined;
  const endTime = Math.max(...ranges.map((range) => range.endTime));
  const startTime = Math.min(
    ...ranges.map((range) => (range.startTime === EARLIEST_TIME ? range.endTime : range.startTime)),
  );
  if (ranges.every((range) => range.startTime !== EARLIEST_TIME)) return { startTime, endTime };
  const marginWindows = Math.ceil(countWindows([{ startTime, endTime }], grid) / 6) || 1;
  return { startTime: addWindows(startTime, grid, -marginWindows), endTime };
}

/** A cell shows the most urgent state that it overlaps, so one failing window in a year is still visible. */
export function getTimelineCells(
  timeline: Timeline,
  { startTime, endTime }: Range,
  count: number,
): (State | undefined)[] {
  const edge = (index: number): number => startTime + ((endTime - startTime) * index) / count;
  const shownFirst: State[] = [
    'unknown',
    'failing',
    'running',
    'stale',
    'owed',
    'queued',
    'expired',
    'skipped',
    'outdated',
    'written',
    'inherited',
  ];
  return Array.from({ length: count }, (_, index) => {
    const cell = { startTime: edge(index), endTime: edge(index + 1) };
    return shownFirst.find((state) => timeline[state].some((range) => overlapsRange(range, cell)));
  });
}
