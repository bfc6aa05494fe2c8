import { containsRange, formatRange, overlapsRange } from '../../../src/model/time/ranges.ts';
import { RAW_RETENTION_MS } from '../feed.ts';
import type { Table } from '../kusto/table.ts';
import { SETTLE_MS } from '../world.ts';
import type { Checker } from './checker.ts';
import type { Facts } from './facts.ts';

/** A row is deleted only by its own rule, for its own window, from a whole source, and because a user asked. */
export function createRowDeletionChecker(facts: Facts): Checker {
  return {
    atStart({ write, table, columns }, series) {
      if (columns.some((name, position) => name !== table.columns[position]?.name))
        return 'values would land under the wrong names';
      // The source's oldest row is cached, so only rows that had expired before the first such request count.
      const requests = series.requests.filter(({ startTime }) => startTime < facts.world.now - RAW_RETENTION_MS / 2);
      const expiredBy = Math.min(facts.world.now, ...requests.map(({ askedAt }) => askedAt)) - SETTLE_MS;
      if (facts.sourceLostRows(series, write.range, expiredBy) && !requests.some(({ acceptLoss }) => acceptLoss))
        return 'wrote a window whose source rows had expired';
      if (write.kind === 'Append' && write.backdate) facts.world.marks.add('backdated');
      const isDoomed = write.range.startTime + table.policies.rowsMs < facts.world.now;
      return write.kind === 'Append' && write.backdate && isDoomed ? 'backdated past the retention' : undefined;
    },

    atCommit({ write: { range }, startedAt, table, source, rows }, series, deleted) {
      // The checks run before the claim, and the claim can take a settle time to be stored and sent.
      const checkedAt = startedAt - SETTLE_MS;
      const isRestored = ({ origin, purgedAt }: Table['purged'][number]): boolean =>
        purgedAt < checkedAt &&
        facts.history
          .listRanges(series, table)
          .some(
            (written) =>
              written.run.id === origin?.command &&
              overlapsRange(written, origin.covers) &&
              rows.some((row) => row.origin && overlapsRange(row.origin.covers, origin.covers)),
          );
      // A purge can take the tag too, which is all that a rebuilt ledger has to go by.
      if (
        series.underwent.size === 0 &&
        table.purged.some(isRestored) &&
        facts.listRequestsFor(series, range, 'Append', 'Replace', 'Recompute').length === 0
      )
        return 'restored purged rows with no request';

      const repairs = series.specs.some(({ lateRows }) => lateRows?.action === 'Repair');
      const asked = facts.listRequestsFor(series, range, 'Replace', 'Recompute');
      for (const { origin, cells } of deleted) {
        if (origin?.series !== series.id) return `deleted a row of ${origin?.series}: ${JSON.stringify(cells)}`;
        const where = formatRange(origin.covers);
        if (!containsRange([range], origin.covers)) return `deleted the row of another window, ${where}`;
        if (!repairs && asked.length === 0) return `deleted the row for ${where}, and nobody had asked`;
        if (facts.sourceLostRows(series, origin.covers, startedAt) && !asked.some(({ acceptLoss }) => acceptLoss))
          return `replaced ${where}, whose source has lost rows`;
        const oldSource = facts.runsOf(series).find(({ id }) => id === origin.command)?.source ?? source;
        const isRecreated = oldSource !== source && source?.name === 'Raw' && source.madeAt < checkedAt;
        if (
          isRecreated &&
          !facts.lostBothRecords(series) &&
          !facts.lostStatusBeforeCheckpoint(series, source.madeAt) &&
          !asked.some(({ acceptLoss }) => acceptLoss)
        )
          return `replaced ${where} from a re-created source`;
        facts.world.marks.add(asked.length > 0 ? 'rows replaced' : 'rows repaired');
      }
      return undefined;
    },
  };
}
