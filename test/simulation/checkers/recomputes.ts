import {
  containsRange,
  formatRange,
  intersectRanges,
  overlapsRange,
  type Range,
} from '../../../src/model/time/ranges.ts';
import { widenToGrid } from '../../../src/model/time/grid.ts';
import { readRequests } from '../../../src/model/api/requests.ts';
import type { Request, Series } from '../users/series.ts';
import type { Checker } from './checker.ts';
import { needsCall } from './errors.ts';
import type { Facts } from './facts.ts';
import { getSeriesVersion } from './write-history.ts';

/** Once the faults have stopped, each recompute is done. If the facts justify a refusal, its time is listed as stale. */
export function createRecomputeChecker(facts: Facts): Checker {
  const { kusto } = facts;

  const hasRefusalCause = (series: Series, request: Request, piece: Range): boolean => {
    const range = facts.widenRewrite(series, request);
    const overlapping = facts.listRequestsFor(series, piece, 'Recompute');
    return (
      // Of two requests for one window, either may supply the predicate.
      overlapping.some((other) => facts.cannotReplace(series, facts.widenRewrite(series, other), other.replaceWhere)) ||
      // A request's predicate goes with its annotation.
      (overlapping.some((other) => other.removedAfterAcceptance) && facts.cannotReplace(series, range)) ||
      facts.upstreamDiffers(series, range) ||
      (facts.badTime !== undefined && overlapsRange(facts.badTime, range)) ||
      (facts.brokenCall?.kind === 'refused' && needsCall('rewrite', facts.brokenCall.call)) ||
      kusto.commands.runs.some(
        (run) =>
          run.series === series.id &&
          run.refusedForGood &&
          run.endedAt > request.askedAt &&
          overlapsRange(run.write.range, piece),
      )
    );
  };

  return {
    atRest({ series, object, status }) {
      // An older status or another table leaves nothing to judge the request by.
      if (series.underwent.has('restore') || series.underwent.has('drop')) return undefined;
      const annotated = readRequests(object.metadata.annotations).recompute.map(({ id }) => id);
      for (const request of series.requests) {
        const { id, removedAfterAcceptance } = request;
        // Without its annotation, a request is lost with a status that the log has yet to record.
        if (!annotated.includes(id) && !(removedAfterAcceptance && series.underwent.size === 0)) continue;
        // A request applies the version that its object has at the time.
        const { annotatedSpec = series.spec } = request;
        if (request.askedAt < series.editedAt || getSeriesVersion(series, annotatedSpec) !== getSeriesVersion(series))
          continue;
        for (const piece of facts.piecesOf(
          series,
          intersectRanges([widenToGrid(request, series.rowMs)], facts.written(series)),
        )) {
          if (!facts.isWrongSince(series, piece, request.askedAt)) continue;
          const problem = `${id} has left ${formatRange(piece)} wrong`;
          // After an edit of the interval, a window may be made of shorter ones, some of which are right.
          const isListed = series.everChanged('interval')
            ? intersectRanges(status.stale, [piece]).length > 0
            : containsRange(status.stale, piece);
          if (!isListed) return { work: 'rewrite', message: `${problem}, and it is not listed as stale` };
          if (!hasRefusalCause(series, request, piece))
            return { work: 'rewrite', message: `${problem}, with no cause for a refusal` };
        }
      }
      return undefined;
    },
  };
}
