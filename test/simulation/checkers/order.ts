import {
  containsRange,
  formatRange,
  intersectRanges,
  type Range,
  subtractRanges,
} from '../../../src/model/time/ranges.ts';
import { parseBody } from '../kusto/queries.ts';
import { ERAS } from '../feed.ts';
import type { Checker } from './checker.ts';
import type { Facts } from './facts.ts';

/** No window runs before it has closed, before its upstream has written it, or before one that it builds on. */
export function createOrderChecker(facts: Facts): Checker {
  return {
    atStart({ write: { rule, range }, sender, table }, series) {
      if (facts.world.now + Math.max(0, sender.skewMs) < range.endTime + rule.delayMs) return 'sent before it closed';

      const { upstream } = series;
      if (upstream) {
        // What lies before adx-mon's cursor is taken to be written: nothing records where it began.
        const before = upstream.adxMonWrote.map(({ endTime }) => ({ startTime: -Infinity, endTime }));
        // A recompute that finds no source rows has nothing to write. They may come later.
        const foundEmpty = (piece: Range): boolean =>
          intersectRanges(upstream.askedFor('Recompute'), [piece]).length > 0 &&
          facts.hadNoSourceRows(upstream, piece, piece.endTime);
        const missing = facts
          .piecesOf(upstream, subtractRanges([range], facts.everWritten(upstream), before))
          .find(
            (piece) =>
              !foundEmpty(piece) &&
              upstream.specs.every((spec) => facts.query(upstream, piece, parseBody(spec)).length > 0),
          );
        if (missing) return `sent before ${upstream.id} had written ${formatRange(missing)}`;
      }

      if (!parseBody(rule).cumulative || range.startTime < ERAS.recent) return undefined;
      // A copy that opens the ledger before its original does not have adx-mon's cursor.
      if (facts.runsOf(series).length === 0 && !series.id.startsWith(`${rule.name}@`)) return undefined;
      const written = facts.everWritten(series, table.name);
      const earlier = { startTime: facts.owedLive(series).startTime, endTime: range.startTime };
      const isAskedFor =
        containsRange(written, range) || intersectRanges([range], series.askedFor('Skip', 'Recompute')).length > 0;
      return earlier.startTime < earlier.endTime && !isAskedFor && !containsRange(written, earlier)
        ? 'a running total passed a window that was not written'
        : undefined;
    },
  };
}
