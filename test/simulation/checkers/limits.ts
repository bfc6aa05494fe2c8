// The races that docs/guarantee.md lists as unguarded. A run that meets one ends there, and is counted apart.
import { hashRequest } from '../../../src/kql/commands/tags.ts';
import { containsRange, overlapsRange } from '../../../src/model/time/ranges.ts';
import type { Run } from '../kusto/commands.ts';
import type { Row } from '../kusto/table.ts';
import type { Series } from '../users/series.ts';
import { SETTLE_MS } from '../world.ts';
import type { Facts } from './facts.ts';

export function limitAtStart(
  { table, columns }: Run,
  { underwent, adxMonWrote }: Series,
  facts: Facts,
): string | undefined {
  const isMisplaced = columns.some((name, position) => name !== table.columns[position]?.name);
  // A rule from adx-mon goes by position, and cannot know that the table is not the one that adx-mon filled.
  const isUnaware = table.madeAt > facts.world.now - 3 * SETTLE_MS || adxMonWrote.length > 0;
  return isMisplaced && underwent.has('drop') && isUnaware
    ? 'a table was made again with other columns of the same types'
    : undefined;
}

/**
 * Whether `run` and `other` were claimed in different statuses, one of which began before a dropped log was refilled.
 * If the query was edited too, nothing links that status to the ledger of the other.
 */
function isAcrossUnloggedEdit(run: Run, other: Run, series: Series, { kusto: { log } }: Facts): boolean {
  if (!series.everChanged('body') && !series.everChanged('interval')) return false;
  if (other.table !== run.table || Math.min(run.startedAt, other.endedAt) <= log.droppedAt) return false;
  const refill = log.rows?.find(
    ({ entry }) =>
      entry.kind === 'Ledger' && entry.state !== '' && entry.table === run.table.name && entry.name === series.name,
  );
  const refilledAt = (refill?.ingestedAt ?? Infinity) + log.readLagMs;
  const isSameCluster = run.sender.name.split('-')[0] === other.sender.name.split('-')[0];
  const [earlier, later] = [Math.min(run.startedAt, other.startedAt), Math.max(run.startedAt, other.startedAt)];
  // A claim can be sent up to a settle time after its status is gone.
  return series.statusResetTimes.some(
    (time) => time <= Math.min(refilledAt, later) && (!isSameCluster || time > earlier - SETTLE_MS),
  );
}

/** With both records gone, nothing tells the new rule that a write of the old one is still running. */
export function limitOfLostRecords(run: Run, series: Series, facts: Facts): string | undefined {
  const { droppedAt } = facts.kusto.log;
  const outlived = (old: Run, later: Run): boolean =>
    !old.sender.alive &&
    later.startedAt > droppedAt &&
    later.startedAt < old.endedAt &&
    old.startedAt < later.startedAt;
  const competitors = facts
    .runsOf(series)
    .filter(({ write, committed }) => committed && overlapsRange(write.range, run.write.range));
  const ranThroughRollback = (old: Run, later: Run): boolean =>
    later.startedAt < old.endedAt &&
    series.rollbacks.some(
      ({ at, logClosedUntil }) => old.startedAt <= Math.min(at, logClosedUntil) && at < later.startedAt,
    );
  if (competitors.some((other) => ranThroughRollback(run, other) || ranThroughRollback(other, run)))
    return 'an old status erased the claim of a running write, which a closed log had not heard of';
  const isAcrossEdit = (other: Run): boolean =>
    isAcrossUnloggedEdit(run, other, series, facts) || isAcrossUnloggedEdit(other, run, series, facts);
  if (competitors.some(isAcrossEdit))
    return 'an edited rule began anew in a dropped log, before its holder had refilled that';
  return facts.lostBothRecords(series) && competitors.some((other) => outlived(run, other) || outlived(other, run))
    ? 'a write outlived both its status and the log'
    : undefined;
}

export function limitAtCommit(
  { write, startedAt, table }: Run,
  series: Series,
  deleted: readonly Row[],
): string | undefined {
  // Only its tags show how far an Append request had come since the log last heard of it.
  const appended = series.requests.filter(
    (request) => request.mode === 'Append' && containsRange([request], write.range),
  );
  const hasLostTag = ({ extent, origin }: Row): boolean =>
    origin?.series === series.id &&
    overlapsRange(origin.covers, write.range) &&
    table.tagsOf(extent).length === 0 &&
    appended.some(
      ({ id }) =>
        write.kind === 'Append' &&
        [write.tag, ...extent.tags.slice(0, 1)].filter((tag) => tag.endsWith(hashRequest(id))).length === 2,
    );
  if (series.underwent.size > 0 && table.rows.some(hasLostTag))
    return 'the tags of an Append request expired while its status was lost';

  const liesAmongOthers = ({ origin }: Row): boolean =>
    origin?.command === 'adx-mon' && overlapsRange(origin.covers, write.range);
  const isForgotten =
    series.underwent.has('delete') &&
    series.sharesTable &&
    series.askedFor('Append', 'Replace', 'Recompute').every((range) => !overlapsRange(range, write.range));
  if (isForgotten && table.rows.some((row) => row.origin?.series === series.id && liesAmongOthers(row)))
    return "a rule was deleted with adx-mon's cursor, and its rows lay among another rule's";

  const wrong = deleted.filter(
    ({ origin }) => origin?.series !== series.id || !containsRange([write.range], origin.covers),
  );
  // The checks run before the claim, and the claim can take a settle time to be stored and sent.
  return wrong.length > 0 && wrong.every(({ ingestedAt }) => ingestedAt > startedAt - SETTLE_MS)
    ? 'a predicate that is too wide met its first wrong rows after it was checked'
    : undefined;
}
