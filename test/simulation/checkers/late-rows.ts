import { findCondition } from '../../../src/model/api/conditions.ts';
import { DAY } from '../../../src/model/time/duration.ts';
import { containsRange, formatRange, overlapsRange, type Range } from '../../../src/model/time/ranges.ts';
import { RAW_RETENTION_MS } from '../feed.ts';
import { parseBody } from '../kusto/queries.ts';
import { getBin } from '../kusto/table.ts';
import { getIntervalMs, type Series } from '../users/series.ts';
import type { Checker } from './checker.ts';
import type { Facts } from './facts.ts';
import { isUnrunnable } from './holes.ts';

const WATCHED_MS = 3 * DAY;

/** Once the faults have stopped, a Repair rule's table equals its query, and a Report rule lists what differs. */
export function createLateRowsChecker(facts: Facts): Checker {
  /** An edit alone makes no window stale, and nor do the rows that a user had appended. */
  const hasGoneStale = (series: Series, piece: Range): boolean => {
    if (!facts.differs(series, piece)) return false;
    const last = facts.lastWrite(series, piece);
    if (!last || !facts.differs(series, piece, parseBody(last.write.rule))) return false;
    const commands = new Set(facts.rowsOf(series, piece).map(({ origin }) => origin?.command));
    return commands.size <= 1 && !facts.wasPurged(series, piece);
  };

  return {
    atRest({ series, status }) {
      const { spec } = series;
      const action = spec.lateRows?.action ?? 'Report';
      const windowOf = (piece: Range): Range => getBin(piece.startTime, getIntervalMs(spec));
      const watched = [{ startTime: facts.world.now - WATCHED_MS, endTime: facts.recoveryPhaseFrom }];
      const pieces =
        action === 'Ignore' || facts.lostBothRecords(series) ? [] : facts.listWrittenPieces(series, watched);
      for (const piece of pieces) {
        if (!hasGoneStale(series, piece) || isUnrunnable(facts, series, piece)) continue;
        const window = windowOf(piece);
        const isListed = containsRange(status.stale, piece);
        // With its source gone, the query is no measure of the rows.
        if (facts.sourceIsDoubtful(series, window) || series.upstream?.underwent.has('drop')) continue;
        // An empty result leaves no sign of whether it went into a dropped table or the new one.
        const leftNoSign = series.underwent.has('drop') && facts.lastWrite(series, piece)?.rows.length === 0;
        if (leftNoSign && containsRange(status.skipped, piece)) continue;
        if (!isListed)
          return {
            work: 'lateRows',
            message: `${formatRange(piece)} differs from the query, and is not listed as stale`,
          };
        facts.world.marks.add('stale time listed');
        // Repair and refill stay in their version.
        if (!facts.isKnownCurrent(series, window)) continue;
        // A predicate that is refused for one window is refused for the stretch around it.
        const stretch = status.stale.find((range) => overlapsRange(range, piece)) ?? window;
        if (
          facts.cannotReplace(series, stretch) ||
          ((facts.rowsOf(series, window).length > 0 || facts.tableOf(series)?.purged.length !== 0) &&
            facts.mayLackExactCount(series, stretch)) ||
          facts.kusto.database.isBad(spec, stretch) ||
          facts.upstreamDiffers(series, window)
        )
          continue;
        if (action === 'Repair') return { work: 'rewrite', message: `${formatRange(piece)} is not repaired` };
        if (facts.rowsOf(series, window).length === 0)
          return { work: 'rewrite', message: `${formatRange(window)} has no rows, and is not written again` };
      }

      const wrongly = status.stale
        .flatMap((range) => (series.everChanged('interval') ? [range] : facts.piecesOf(series, [range]).map(windowOf)))
        .find(
          (window) =>
            !series.everChanged('body') &&
            // It may have been compared on another grid, or before a purge.
            !(series.everChanged('interval') && parseBody(spec).binMs === undefined) &&
            !facts.wasPurged(series, window) &&
            // One of two simultaneous leaders may compare without a column that the other has added.
            !(spec.body.includes('evaluate pivot') && facts.world.marks.has('no election')) &&
            // Rows that cannot be picked out cannot be compared, and then status must not call them right.
            !facts.predicateIsWrong(series, window) &&
            // It may have differed before its source lost rows.
            window.startTime > facts.world.now - RAW_RETENTION_MS / 2 &&
            !(facts.world.marks.has('source re-created') && window.startTime < facts.recoveryPhaseFrom) &&
            facts.listRequestsFor(series, window, 'Recompute').length === 0 &&
            !facts.piecesOf(series, [window]).some((piece) => facts.differs(series, piece)),
        );
      if (wrongly)
        return { work: 'lateRows', message: `${formatRange(wrongly)} equals the query, and is listed as stale` };
      const isUpToDate = findCondition(status.conditions, 'Ready')?.reason === 'UpToDate';
      return isUpToDate && status.stale.length > 0
        ? { work: 'reporting', message: 'says UpToDate over stale time' }
        : undefined;
    },
  };
}
