// No command duplicates rows, or deletes rows without the spec's authorization.
import { containsRange, formatRange, overlapsRange } from '../../../src/model/time/ranges.ts';
import type { Run } from '../kusto/commands.ts';
import type { Row } from '../kusto/table.ts';
import type { Series } from '../users/series.ts';
import type { ChainFacts, Claim } from './chain-facts.ts';
import { getHistoryFrom } from './specs.ts';

export function findDuplicateRows({ table, rows }: Run, deleted: readonly Row[]): string | undefined {
  const times = new Set(rows.map(({ cells }) => cells.T));
  const { origin } = table.rows.find((row) => times.has(row.cells.T) && !deleted.includes(row)) ?? {};
  return origin && `duplicate rows for ${formatRange(origin.covers)}, after ${origin.command}`;
}

export function findUnauthorizedDeletion(
  facts: ChainFacts,
  series: Series,
  { write: { range } }: Run,
  { spec }: Claim,
  deleted: readonly Row[],
): string | undefined {
  if (deleted.length === 0) return undefined;
  if (deleted.some(({ origin }) => !origin || !containsRange([range], origin.covers)))
    return 'deleted the row of another window';
  if (spec.history && range.startTime < getHistoryFrom(spec)) return 'deleted rows before history.from';
  if (spec.history?.onChange === 'Rewrite') return undefined;
  if (spec.lateRows?.action !== 'Repair')
    return 'deleted rows with neither onChange Rewrite nor lateRows.action Repair';
  const writes = facts
    .listCommits(series)
    .filter(({ id, write }) => overlapsRange(write.range, range) && deleted.some((row) => row.origin?.command === id));
  return writes.every((run) => facts.isWrittenByVersion(run, spec))
    ? undefined
    : 'deleted rows of another version without onChange Rewrite';
}
