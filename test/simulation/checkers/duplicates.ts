import { iterateWindows } from '../../../src/model/time/grid.ts';
import { formatRange, overlapsRange, type Range } from '../../../src/model/time/ranges.ts';
import { BIN_MS } from '../kusto/queries.ts';
import type { Series } from '../users/series.ts';

import type { Checker } from './checker.ts';
import { type Facts, LIVE_FROM } from './facts.ts';

/** No time has its rows twice, but for once more for each Append that a user asked for. */
export function createDuplicateChecker(facts: Facts): Checker {
  return {
    atCommit(run, series, deleted) {
      const staying = facts.rowsOf(series, run.write.range, run.table).filter((row) => !deleted.includes(row));
      for (const { covers } of run.rows.flatMap(({ origin }) => origin ?? [])) {
        // Rows of shorter windows lie side by side, so copies are counted bin by bin.
        const [earlier = []] = iterateWindows([covers], BIN_MS)
          .map((bin) => [
            ...new Set(
              staying.flatMap(({ origin }) => (origin && overlapsRange(origin.covers, bin) ? [origin.command] : [])),
            ),
          ])
          .toArray()
          .sort((a, b) => b.length - a.length);
        const allowed = run.write.kind === 'Replace' ? 1 : getAllowedCopyCount(series, covers);
        if (earlier.length >= allowed)
          return `duplicate rows for ${formatRange(covers)}, after ${earlier.join(' and ') || 'no request for them'}`;
      }
      return undefined;
    },
  };
}

function getAllowedCopyCount({ requests, adxMonWrote }: Series, covers: Range): number {
  const asked = requests.filter((request) => overlapsRange(request, covers));
  const appends = asked.filter(({ mode }) => mode === 'Append').length;
  const isOwedAnyway = covers.endTime > LIVE_FROM || adxMonWrote.some((range) => overlapsRange(range, covers));
  // A window that Append found empty is written once more if its rows come late.
  return Math.max(1, appends + Number(isOwedAnyway || asked.length > appends));
}
