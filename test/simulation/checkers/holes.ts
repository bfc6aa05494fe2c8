import { findCondition } from '../../../src/model/api/conditions.ts';
import { widenToGrid, iterateWindows } from '../../../src/model/time/grid.ts';
import {
  containsRange,
  formatRange,
  intersectRanges,
  overlapsRange,
  type Range,
  subtractRanges,
} from '../../../src/model/time/ranges.ts';
import { getRequestEnd, OTHER_TABLE } from '../../../src/model/api/requests.ts';
import { parseBody } from '../kusto/queries.ts';

import { getAnnotatedBackfill } from '../users/requests.ts';
import { getIntervalMs, type Series } from '../users/series.ts';
import { INJECTED } from '../world.ts';
import type { Checker } from './checker.ts';
import { type Facts, LIVE_FROM } from './facts.ts';

const ALL_TIME = { startTime: -Infinity, endTime: Infinity };

/** Once the faults have stopped, every window that is owed gets written, and every request ends. */
export function createCompletenessChecker(facts: Facts): Checker {
  /** A dependent cannot write what its upstream never has, or may count among what a dropped table took. */
  const lacksUpstream = ({ upstream }: Series, window: Range): boolean =>
    upstream !== undefined &&
    (!containsRange(facts.written(upstream), window) ||
      // adx-mon's cursor goes with a rule that is lost before the log has heard of it.
      (upstream.underwent.size > 0 && upstream.adxMonWrote.some((range) => overlapsRange(range, window))) ||
      isBehindStuckRequest(facts, upstream, window) ||
      ((upstream.underwent.has('drop') || facts.lostBothRecords(upstream)) &&
        window.startTime < facts.recoveryPhaseFrom));

  return {
    atRest(report) {
      const { series, status } = report;
      const { spec } = series;
      const intervalMs = getIntervalMs(spec);
      // What went with a dropped table is not owed again. Among another rule's rows, a hole may be listed as stale.
      const live = facts.owedLive(series);
      if (facts.world.now < live.endTime) return { work: 'reporting', message: 'its first window has yet to close' };
      const passedOver = intersectRanges(facts.seemsWritten(series), status.stale);
      const owed = subtractRanges([live], facts.everWritten(series, spec.table), passedOver);
      const hole = facts
        .piecesOf(series, owed)
        .find(
          (piece) =>
            !lacksUpstream(series, piece) &&
            !isUnrunnable(facts, series, piece) &&
            facts.query(series, piece).length > 0,
        );
      if (hole) return { work: 'liveWrite', message: `has a hole at ${formatRange(hole)}` };

      let isHeldUp = [...iterateWindows(owed, intervalMs)].some((window) => lacksUpstream(series, window));
      for (const block of [getAnnotatedBackfill(report), spec.backfill]) {
        const request = series.request(block?.requestId);
        if (!request) continue;
        const shown = status.backfill?.requestId === request.id ? status.backfill.phase : undefined;
        const end = getRequestEnd(status, request.id);
        // A Skip request in the spec runs again for another table. Any other stays ended.
        const runsAgain = block === spec.backfill && request.mode === 'Skip';
        if (end === OTHER_TABLE ? !runsAgain : ['Completed', 'Failed'].includes(shown ?? end ?? '')) continue;
        // Requests run one at a time, so this one holds up the next.
        isHeldUp =
          lacksUpstream(series, request) ||
          (request.mode === 'Replace' && facts.upstreamDiffers(series, request)) ||
          (request.endTime > LIVE_FROM && isUnrunnable(facts, series, request));
        if (isHeldUp) break;
        // A request may also wait behind an earlier Replace request.
        const work = series.askedFor('Replace').length > 0 ? 'rewrite' : 'backfill';
        return { work, message: `has not ended ${request.id}: ${status.backfill?.message}` };
      }
      const { upstream } = series;
      if (upstream)
        isHeldUp ||=
          upstream.underwent.has('drop') ||
          facts.kusto.database.isBad(upstream.spec, ALL_TIME) ||
          facts.lostBothRecords(upstream) ||
          series.askedFor('Recompute').some((range) => lacksUpstream(series, range));

      const ready = findCondition(status.conditions, 'Ready');
      const isBlocked =
        isHeldUp ||
        (facts.kusto.database.isBad(spec, ALL_TIME) && ready?.message?.includes(INJECTED) === true) ||
        owed.some((range) => isUnrunnable(facts, series, range));
      if (isBlocked)
        return ready?.reason === 'UpToDate' && owed.length > 0
          ? { work: 'reporting', message: 'says UpToDate over a hole' }
          : undefined;
      // Ready reflects every kind of work, and lateRows requires the calls of them all.
      return ready?.status === 'True' ? undefined : { work: 'lateRows', message: 'is not Ready' };
    },
  };
}

/** A request that is to change this time goes in order, and waits for good at an earlier live window that cannot run. */
function isBehindStuckRequest(facts: Facts, series: Series, window: Range): boolean {
  const request = series.request(series.spec.backfill?.requestId);
  if (!request || request.mode === 'Skip' || !overlapsRange(request, window)) return false;
  const earlier = intersectRanges([request], [{ startTime: LIVE_FROM, endTime: window.endTime }]);
  return earlier.some((range) => isUnrunnable(facts, series, range));
}

/** Whether the window holds a value that fails the query for good, or builds on one that does. */
export function isUnrunnable({ kusto: { database } }: Facts, { spec }: Series, piece: Range): boolean {
  const window = widenToGrid(piece, getIntervalMs(spec));
  return database.isBad(spec, parseBody(spec).cumulative ? { ...window, startTime: -Infinity } : window);
}
