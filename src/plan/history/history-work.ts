// Starts and advances the backfill that works on `spec.history`.
import { selectHistoryRun, storeHistoryRun } from '../../backfill/history-run.ts';
import { createRequestStatus, failRequest } from '../../backfill/progress.ts';
import { findRequestProblem, isActive } from '../../backfill/request.ts';
import type { Status } from '../../model/api/status.ts';
import { isRangeLimitReached, MAX_RANGES } from '../../model/ledger/ledger.ts';
import { findBlocker, getReadyWindows } from '../../model/ledger/upstream.ts';
import { getClosedThrough, widenToGrid } from '../../model/time/grid.ts';
import { getRangesBefore, intersectRanges, mergeRanges, type Range, subtractRanges } from '../../model/time/ranges.ts';
import { beginRequest, runBackfill } from '../backfill/backfill-work.ts';
import { PREPARING } from '../lookups.ts';
import { hasRunnableRepair } from '../rewrite/repair-work.ts';
import { getWritableUnits, widenToCommonEdges } from '../rewrite/scope.ts';
import { getUpstreams, type Input, mergePlanDeltas, type PlanDelta, type Policy } from '../snapshot.ts';
import { hasHistoryWork, listHistoryWork } from './goal.ts';
import { withHistoryRequest } from './maintain-history.ts';

/** A rewrite covers this many windows, or this many times its distance from the live edge. */
const RUN_GROWTH = 24;

interface NextRun {
  range: Range;
  onExisting: 'Skip' | 'Replace';
}

export const runHistory: Policy = (given, input) => {
  const { rule } = input;
  if (!given.history || (!given.history.run && !hasHistoryWork(given, rule))) return {};
  if (isActive(given.backfill)) return { historyWaitsFor: `Waiting for backfill ${given.backfill?.requestId} to end.` };
  if (hasRunnableRepair(given, input)) return {};
  if (given.history.run) return advanceRun(given, input);
  const next = selectNextRun(given, input);
  if (next) return advanceRun(startRun(given, input, next), input);
  const { fills, rewrites } = listHistoryWork(given, rule);
  const upstreams = getUpstreams(input);
  const eventual = upstreams.map((upstream) => ({ ...upstream, ready: upstream.eventual }));
  const reachable = getReadyWindows(mergeRanges(fills, rewrites), eventual, rule.grid);
  return { historyWaitsFor: findBlocker(reachable, upstreams)?.message };
};

/** Selects time whose input is ready, so that a run rarely waits. Rewrites go first, since dependents wait for them. */
function selectNextRun(status: Status, input: Input): NextRun | undefined {
  const { rule, now } = input;
  const upstreams = getUpstreams(input);
  const { fills, rewrites } = listHistoryWork(status, rule);
  const failed = status.history?.failed?.ranges ?? [];
  const through = getClosedThrough(rule, now);
  const writable = subtractRanges(rewrites, failed)
    .flatMap((range) => getWritableUnits(status, rule, range, upstreams, now))
    .filter((range) => intersectRanges([range], failed).length === 0)
    .sort((a, b) => a.startTime - b.startTime);
  const busy = status.attempts.map((attempt) => widenToGrid(attempt, rule.grid));
  const closed = intersectRanges(subtractRanges(fills, failed, busy), getRangesBefore(through));
  const [fill] = getReadyWindows(closed, upstreams, rule.grid);
  if (rule.reads.ownTable) {
    // Each window builds on the one before.
    const startTime = mergeRanges(fills, rewrites)[0]?.startTime;
    if (fill && fill.startTime === startTime) return { range: fill, onExisting: 'Skip' };
    return writable[0] && writable[0].startTime === startTime
      ? { range: writable[0], onExisting: 'Replace' }
      : undefined;
  }
  const newest = writable.at(-1);
  if (!newest) return fill && { range: fill, onExisting: 'Skip' };
  // The newest time goes first, because the live windows of dependents read it.
  const lengthMs = RUN_GROWTH * Math.max(rule.intervalMs, through - newest.endTime);
  const part = { ...newest, startTime: Math.max(newest.startTime, newest.endTime - lengthMs) };
  return { range: widenToCommonEdges(part, status, rule.grid), onExisting: 'Replace' };
}

function startRun(status: Status, { rule, now }: Input, { range, onExisting }: NextRun): Status {
  const running = withHistoryRequest(rule, range, onExisting);
  if (!status.history || !running.backfill) return status;
  // Explicit requests count up from 1. The time keeps a restored status from repeating a serial.
  const serial = Math.min(status.history.serial ?? 0, -Math.floor(now)) - 1;
  const run = { ...createRequestStatus(status, running, running.backfill, now), firstGeneration: serial };
  const started = { ...status, history: { ...status.history, serial, range, run } };
  const problem = findRequestProblem(running, running.backfill) ?? findRangeLimitProblem(status, { range, onExisting });
  return problem === undefined ? started : storeHistoryRun(failRequest(selectHistoryRun(started), problem), started);
}

/** A full status drops the coverage inside inherited time, so that time would be rewritten again and again. */
function findRangeLimitProblem(status: Status, { range, onExisting }: NextRun): string | undefined {
  const isOverInherited = onExisting === 'Replace' && intersectRanges([range], status.inherited).length > 0;
  return isOverInherited && isRangeLimitReached({ ...status, coverage: mergeRanges(status.coverage, [range]) })
    ? `Status holds at most ${MAX_RANGES} written ranges. Backfill the holes between them first.`
    : undefined;
}

function advanceRun(status: Status, input: Input): PlanDelta {
  const { run, range } = status.history ?? {};
  if (!run?.onExisting || !range) return {};
  const runInput = {
    ...input,
    rule: withHistoryRequest(input.rule, range, run.onExisting),
    // Stale input does not stop history. The reason UpstreamStale reports it.
    upstreams: getUpstreams(input).map((upstream) => ({ ...upstream, doubtful: [] })),
  };
  const selected = selectHistoryRun(status);
  const begun = beginRequest(selected, runInput);
  const delta = mergePlanDeltas(begun, runBackfill(begun.status ?? selected, runInput));
  const advanced = storeHistoryRun(delta.status ?? selected, status);
  const hasFailed = advanced.history?.run?.phase === 'Failed';
  return {
    ...delta,
    // The time that a failed run did not reach is outdated, and not wrong.
    status: hasFailed ? { ...advanced, unchecked: status.unchecked } : advanced,
    // Ready does not wait for history, but a question to the user is asked there.
    statusReasons: delta.statusReasons?.filter(({ reason }) => reason === 'AmbiguousLedger'),
    backfillWaitsFor: undefined,
    historyWaitsFor: delta.backfillWaitsFor === PREPARING.message ? undefined : delta.backfillWaitsFor,
  };
}
