import {
  formatRange,
  intersectRanges,
  type Range,
  subtractRanges,
  mergeRanges,
} from '../../../src/model/time/ranges.ts';
import { getRequestEnd } from '../../../src/model/api/requests.ts';
import type { Status } from '../../../src/model/api/status.ts';
import { parseBody } from '../kusto/queries.ts';
import type { Request, Series } from '../users/series.ts';
import { SETTLE_MS } from '../world.ts';
import type { Checker } from './checker.ts';
import type { Facts } from './facts.ts';

const MAX_STATUS_BYTES = 64 * 1024;
/** The longest from a look at the source to the status that reports it. */
const OBSERVATION_DELAY_MS = 2 * SETTLE_MS;

function isCompleted(status: Status, { id }: Request): boolean {
  return (status.backfill?.requestId === id ? status.backfill.phase : getRequestEnd(status, id)) === 'Completed';
}

/** What status calls written is written. */
export function createStatusChecker(facts: Facts): Checker {
  /** Time for which the query has always been empty needs no write. */
  const firstMissing = (series: Series, claimed: readonly Range[], written: readonly Range[]): Range | undefined =>
    facts
      .piecesOf(series, subtractRanges(claimed, written))
      .find((piece) => series.specs.every((spec) => facts.query(series, piece, parseBody(spec)).length > 0));

  /** Time that had no source rows shortly before it was first called written. They may come later. */
  const emptyTime = new Map<Series, Range[]>();
  const noteEmptyTime = (series: Series, table: string, claimed: readonly Range[]): Range[] => {
    const known = emptyTime.get(series) ?? [];
    const pieces = facts.piecesOf(series, subtractRanges(claimed, known, facts.everWritten(series, table)));
    emptyTime.set(
      series,
      mergeRanges(
        known,
        pieces.filter((piece) => facts.hadNoSourceRows(series, piece, facts.world.now - OBSERVATION_DELAY_MS)),
      ),
    );
    return emptyTime.get(series) ?? [];
  };

  /** Time that seemed written when a request left it alone. Its table may be dropped before the request ends. */
  const occupiedTime = new Map<Series, Range[]>();

  const checkCompletion = (
    series: Series,
    request: Request,
    { backfill, inherited, ledger }: Status,
  ): string | undefined => {
    const { completedWindows = 0, skippedWindows = 0, totalWindows } = backfill ?? {};
    // What adx-mon leaves of a status has no total, and does not say which table the request was for.
    if (backfill?.requestId === request.id && totalWindows === undefined && series.underwent.has('move'))
      return undefined;
    if (backfill?.requestId === request.id && completedWindows + skippedWindows !== (totalWindows ?? 0))
      return 'the backfill counters do not add up';
    const hole = firstMissing(
      series,
      [request],
      mergeRanges(
        facts.everWritten(series, ledger?.table),
        emptyTime.get(series) ?? [],
        intersectRanges(mergeRanges(facts.seemsWritten(series), occupiedTime.get(series) ?? []), inherited),
      ),
    );
    if (hole && !(request.mode === 'Replace' && facts.sourceIsDoubtful(series, hole)))
      return `${request.id} is Completed with a hole at ${formatRange(hole)}`;
    const isUndisturbed =
      series.editedAt < request.askedAt &&
      !series.underwent.has('drop') &&
      !series.underwent.has('move') &&
      !series.underwent.has('restore');
    const old =
      request.mode === 'Replace' &&
      isUndisturbed &&
      facts.piecesOf(series, [request]).find((piece) => facts.isWrongSince(series, piece, request.askedAt));
    return old ? `${request.id} is Completed, and ${formatRange(old)} was not replaced` : undefined;
  };

  return {
    atStatus({ series, object, status }, before) {
      if (JSON.stringify(object.status).length >= MAX_STATUS_BYTES) return 'the status is too large';
      const { ledger, completeThrough = -Infinity } = status;
      if (!ledger) return undefined;
      if (status.backfill?.occupiedWindows !== before.backfill?.occupiedWindows)
        occupiedTime.set(series, mergeRanges(occupiedTime.get(series) ?? [], facts.seemsWritten(series)));
      const written = mergeRanges(
        facts.everWritten(series, ledger.table),
        noteEmptyTime(series, ledger.table, status.coverage),
      );
      const untrue = firstMissing(series, status.coverage, written);
      if (untrue) return `coverage claims ${formatRange(untrue)}, which is not written`;
      // Among another rule's rows, a window may seem written. Then status must list it as in doubt.
      const passed = firstMissing(
        series,
        [{ startTime: ledger.liveFrom, endTime: completeThrough }],
        mergeRanges(
          written,
          intersectRanges(
            facts.seemsWritten(series),
            mergeRanges(status.stale, status.unchecked, facts.lostBothRecords(series) ? status.inherited : []),
          ),
        ),
      );
      if (passed && !series.underwent.has('gap waived'))
        return `completeThrough has passed ${formatRange(passed)}, which is not written`;

      for (const request of series.requests) {
        const wasChecked = isCompleted(before, request) && before.ledger?.table === ledger.table;
        if (request.mode === 'Recompute' || !isCompleted(status, request) || wasChecked) continue;
        const problem = checkCompletion(series, request, status);
        if (problem) return problem;
      }
      return undefined;
    },

    atRest({ series, status }) {
      const unwatched = series.specs.some(({ lateRows }) => lateRows?.action === 'Ignore') ? emptyTime.get(series) : [];
      const gone = firstMissing(
        series,
        status.coverage,
        mergeRanges(facts.written(series), unwatched ?? [], intersectRanges(emptyTime.get(series) ?? [], status.stale)),
      );
      if (gone) return { work: 'liveWrite', message: `coverage claims ${formatRange(gone)}, which the table has lost` };
      const shown = series.request(status.backfill?.requestId);
      if (!shown || !isCompleted(status, shown) || shown.mode === 'Replace') return undefined;
      // The rows of another rule could not be attributed until a dropped log was refilled.
      const reported = series.sharesTable && facts.world.marks.has('log dropped') ? status.stale : [];
      const present = mergeRanges(
        facts.written(series),
        facts.seemsWritten(series),
        emptyTime.get(series) ?? [],
        reported,
      );
      const hole = firstMissing(series, [shown], present);
      return (
        hole && { work: 'backfill', message: `${shown.id} is Completed, and this table lacks ${formatRange(hole)}` }
      );
    },
  };
}
