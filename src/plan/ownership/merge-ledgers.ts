// Duplicate ledgers have come to share a table and a query. The younger is released, and merged into the older.
import { markInherited, markUnchecked, markWritten } from '../../model/ledger/ledger.ts';
import { assignVersion, FORGOTTEN_VERSION, listVersionedRanges } from '../../model/ledger/versions.ts';
import { SECOND } from '../../model/time/duration.ts';
import { intersectRanges, subtractRanges } from '../../model/time/ranges.ts';
import type { Status } from '../../model/api/status.ts';
import {
  findMissingLedgers,
  formatHolderName,
  isOtherLiveRule,
  listDuplicateLedgers,
  type DuplicateLedger,
} from './choose-ledger.ts';
import { PREPARING } from '../lookups.ts';
import { type Input, type Policy, stopFor } from '../snapshot.ts';

export const MAX_MERGED_WRITERS = 8;

/** The duplicate ledgers that have stopped since this term began, or that cover time which `status` lacks. */
export function listUnmergedDuplicates(status: Status, input: Input): DuplicateLedger[] {
  const { writer, tableId, claimedAt = 0 } = status.ledger ?? {};
  return listDuplicateLedgers(writer, input).filter(
    ({ latestRecord, state }) =>
      !isOtherLiveRule(latestRecord, input) &&
      state.ledger?.tableId === tableId &&
      (latestRecord.time > claimedAt ||
        subtractRanges(state.coverage, status.coverage, status.inherited, status.skipped).length > 0),
  );
}

/** Adds the written time of `other`, and rewinds the late-row cursor to the earlier of the two. */
export function mergeCoverage(status: Status, other: Status): Status {
  const merged = markInherited(markWritten(mergeVersions(status, other), other.coverage), other.inherited);
  const { watchedThrough = Infinity } = other.ledger ?? {};
  const ledger =
    merged.ledger && watchedThrough < (merged.ledger.watchedThrough ?? Infinity)
      ? { ...merged.ledger, watchedThrough }
      : merged.ledger;
  return markUnchecked({ ...merged, ledger }, [...other.stale, ...other.unchecked]);
}

/** Copies the versions of the time that only `other` has written, and the writers under which its rows are counted. */
function mergeVersions(status: Status, other: Status): Status {
  const { ledger } = status;
  const { writer, mergedWriters = [], openedAt = Infinity } = other.ledger ?? {};
  const known = [ledger?.writer, ...(ledger?.mergedWriters ?? [])];
  const isNewWriter = writer !== undefined && !known.includes(writer);
  const own = listVersionedRanges(status);
  let merged = status;
  for (const range of listVersionedRanges(other)) {
    merged = assignVersion(merged, subtractRanges([range], status.coverage), range.version);
    // Where two ledgers wrote with different versions, no single version describes the rows.
    const different = own.filter(({ version }) => isNewWriter && version.id !== range.version.id);
    merged = assignVersion(merged, intersectRanges([range], different), FORGOTTEN_VERSION);
  }
  if (!ledger || !isNewWriter) return merged;
  const writers = new Set([...(ledger.mergedWriters ?? []), ...mergedWriters, writer]);
  writers.delete(ledger.writer ?? '');
  return {
    ...merged,
    ledger: {
      ...ledger,
      mergedWriters: [...writers].slice(-MAX_MERGED_WRITERS),
      openedAt: ledger.openedAt && Math.min(ledger.openedAt, openedAt),
    },
  };
}

/** The other rule's commands are unknown here until it has released its ledger. */
export const awaitDuplicateLedgers: Policy = ({ ledger }, input) => {
  // The log may have the ledger of a rule in `sameQueryUids` under its previous query.
  const needsAllLedgers = Boolean(input.sameQueryUids?.length) || undefined;
  const missingReason = needsAllLedgers && findMissingLedgers(input);
  if (missingReason === PREPARING) return { stop: true, startsSoon: true, needsAllLedgers };
  if (missingReason) return stopFor(missingReason, { needsAllLedgers });
  // After the log was dropped, a ledger returns to it only when its rule has been reconciled.
  const isUnlogged = (writer: string): boolean =>
    writer !== ledger?.writer && input.log.versions.every((version) => version.writer !== writer);
  if (input.sameQueryWriters?.some(isUnlogged)) {
    const message =
      'Waiting for another rule with the same query to record its ledger in the log. If it is stalled, correct or delete it.';
    // No event reports this process's own entries in the log.
    return stopFor({ reason: 'Draining', message }, { needsAllLedgers, wakeAt: [input.now + SECOND] });
  }
  const duplicate = listDuplicateLedgers(ledger?.writer, input).find(({ latestRecord }) =>
    isOtherLiveRule(latestRecord, input),
  );
  if (!duplicate) return { needsAllLedgers };
  const message = `This rule has the same query as ${formatHolderName(duplicate)}. Waiting for that rule to end its writes and stand by. If it is stalled, correct or delete it.`;
  return stopFor({ reason: 'Draining', message }, { needsAllLedgers });
};
