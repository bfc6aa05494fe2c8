// Accounts for every row that a rewrite would delete, or would leave. A user's predicate alone never authorizes a deletion.
import { findOmittedLabels, usesOnlyTime } from '../../kql/analysis/replace-where.ts';
import { getTakeoverRanges } from '../../model/ledger/ledger.ts';
import { type Count, groupCountsByWindow, sumRows } from '../../model/ledger/row-counts.ts';
import type { Comparison } from '../../model/ledger/rows.ts';
import { listVersionedRanges } from '../../model/ledger/versions.ts';
import type { Grid } from '../../model/time/grid.ts';
import { formatRange, overlapsRange, type Range, subtractRanges } from '../../model/time/ranges.ts';
import type { RewriteEvidence, RewriteFacts } from './evidence.ts';
import type { Problem } from './refusal.ts';

const selectOverlapping = <Item extends Range>(items: readonly Item[], ranges: readonly Range[]): Item[] =>
  items.filter((item) => ranges.some((range) => overlapsRange(item, range)));

/** Counts of a shorter interval may share a window, and the rows that it matches cannot be divided between them. */
function selectConnected(counts: readonly Count[], ranges: readonly Range[], grid: Grid): Count[] {
  return selectOverlapping(counts, selectOverlapping(groupCountsByWindow(counts, grid), ranges));
}

/** A recorded count, with the number of rows that the predicate matches in its range. */
interface Balance extends Count {
  matchedRows: number;
}

export function getBalances(counts: readonly Count[], matches: readonly Count[], grid: Grid): Balance[] {
  return groupCountsByWindow(counts, grid).map((count) => ({
    ...count,
    matchedRows: sumRows(selectOverlapping(matches, [count])),
  }));
}

/** Returns why it is not safe to delete the rows that the predicate matches in `units`, and to write new ones. */
export function findAccountingProblem(units: readonly Comparison[], facts: RewriteFacts): Problem | undefined {
  const deletesRows = units.some(({ oldRows }) => oldRows > 0);
  return (
    (deletesRows ? findDeletionProblem(units, facts) : undefined) ??
    findMissingSelector(units, facts) ??
    findUnmatchedRows(units, facts) ??
    findUnattributedRows(units, facts)
  );
}

function findDeletionProblem(units: readonly Comparison[], facts: RewriteFacts): Problem | undefined {
  const { evidence, status } = facts;
  const shared = evidence.matches.find(({ sharedRows }) => sharedRows > 0);
  if (shared)
    return {
      description: `${shared.sharedRows} of the ${shared.rows} rows that it matches for ${formatRange(shared)} belong to other windows too`,
      window: shared,
    };
  // Rows that were appended to adx-mon's have a count, but the time as a whole has none.
  const isOnTop = (count: Count): boolean =>
    selectOverlapping(status.inherited, [count]).length > 0 &&
    selectOverlapping(units, [count]).some(({ doubled }) => doubled) &&
    findExcessRows([count], facts) !== undefined;
  const counts = selectConnected(evidence.counts, units, facts.rule.grid).filter((count) => !isOnTop(count));
  const uncounted = evidence.comparisons.filter(
    (window) =>
      window.oldRows > 0 &&
      selectOverlapping(units, [window]).length > 0 &&
      selectOverlapping(evidence.matches, [window]).some(
        (match) => match.rows > 0 && subtractRanges([match], counts).length > 0,
      ),
  );
  return (
    findExcessRows(counts, facts) ??
    findOtherLedgersRows(units, facts) ??
    findUncountedProblem(uncounted, facts) ??
    findOtherLabelsRows(units, facts) ??
    // Another writer may not have written these windows yet.
    findExcessRows(evidence.controlCounts ?? [], facts)
  );
}

/** The matched rows are at most those that this ledger recorded. */
function findExcessRows(counts: readonly Count[], { evidence: { matches }, rule }: RewriteFacts): Problem | undefined {
  const excess = getBalances(counts, matches, rule.grid).find(({ matchedRows, rows }) => matchedRows > rows);
  if (!excess) return undefined;
  const [fullest = excess] = selectOverlapping(matches, [excess]).sort((a, b) => b.rows - a.rows);
  return {
    description: `it matches ${excess.matchedRows} rows in ${formatRange(excess)}, where this rule wrote ${excess.rows}`,
    window: fullest,
  };
}

/** The rows left are at least those that other ledgers recorded. */
function findOtherLedgersRows(units: readonly Comparison[], { evidence, rule }: RewriteFacts): Problem | undefined {
  const { otherCounts, matches, totals } = evidence;
  if (!totals) return undefined;
  const deleting = units.filter(({ oldRows }) => oldRows > 0);
  for (const balance of getBalances(selectConnected(otherCounts, deleting, rule.grid), matches, rule.grid)) {
    const leftRows = sumRows(selectOverlapping(totals, [balance])) - balance.matchedRows;
    if (leftRows >= balance.rows) continue;
    return {
      description: `it leaves ${Math.max(0, leftRows)} rows in ${formatRange(balance)}, where other rules wrote ${balance.rows}`,
      window: selectOverlapping(deleting, [balance])[0] ?? balance,
      advice:
        "Give a replaceWhere that matches only this rule's rows or, if the others' are gone, delete this rule's by hand",
    };
  }
  return undefined;
}

/** After a purge, the rows of a writer with no ledger can number as many as this rule wrote. Their labels still differ. */
function findOtherLabelsRows(units: readonly Comparison[], { evidence }: RewriteFacts): Problem | undefined {
  for (const window of selectOverlapping(evidence.labeled ?? [], units)) {
    const oldRows = selectOverlapping(evidence.comparisons, [window])[0]?.oldRows ?? 0;
    if (oldRows > window.rows)
      return {
        description: `it matches ${oldRows} rows in ${formatRange(window)}, of which ${window.rows} have this rule's labels`,
        window,
      };
  }
  return undefined;
}

/** Time with no count needs the user's own predicate, and `acceptLoss` unless the ledger wrote it or took it over. */
function findUncountedProblem(uncounted: readonly Comparison[], facts: RewriteFacts): Problem | undefined {
  const { rule, status, projection, scope, request, evidence, othersMayHaveRows } = facts;
  const { predicate } = scope;
  const foreign = uncounted.find(
    (window) => subtractRanges([window], status.coverage, getTakeoverRanges(status)).length > 0,
  );
  const window = foreign ?? uncounted[0];
  if (!window) return undefined;
  const createProblem = (consequence: string, advice?: string): Problem => ({
    description: `the log has no count of the ${window.oldRows} rows that it matches for ${formatRange(window)}, ${consequence}`,
    window,
    advice,
  });
  const needsConsent = foreign !== undefined && !request.acceptLoss;
  if (!('text' in predicate))
    return createProblem(
      'so the predicate must be your own',
      needsConsent ? 'Set replaceWhere and acceptLoss' : undefined,
    );
  const missing = findOmittedLabels(rule, projection, predicate.text);
  if (missing.length > 0) return createProblem(`so it must use ${missing.join(' and ')}, as the body does`);
  if (evidence.controlCounts?.length === 0)
    return createProblem('the table has another writer, and there is no counted time to try it on');
  // A test elsewhere proves nothing where the other writer happens to have no rows.
  if (othersMayHaveRows && usesOnlyTime(projection, predicate.text))
    return createProblem('and the table has another writer, so it must use a column that tells their rows apart');
  return needsConsent
    ? createProblem(
        'and this rule neither wrote that time nor took it over from adx-mon',
        'If they can go, set acceptLoss',
      )
    : undefined;
}

/** A version that recorded no selector may have stamped its rows outside their window. */
function findMissingSelector(units: readonly Comparison[], { status, scope }: RewriteFacts): Problem | undefined {
  if ('text' in scope.predicate) return undefined;
  const unselected = listVersionedRanges(status).filter(
    ({ state, version }) => state === 'outdated' && version.id !== undefined && !version.selector,
  );
  const [window] = selectOverlapping(units, unselected);
  return (
    window && {
      description: `an earlier version wrote ${formatRange(window)}, and its text did not show which rows belong to a window`,
      window,
    }
  );
}

/** The rows in `range` that the predicate does not match, and that no other ledger's count explains. */
function countUnexplainedRows(range: Range, { otherCounts, matches, totals = [] }: RewriteEvidence): number {
  const [allRows, matchedRows, otherRows] = [totals, matches, otherCounts].map((counts) =>
    sumRows(selectOverlapping(counts, [range])),
  ) as [number, number, number];
  return allRows - matchedRows - otherRows;
}

/** Rows in a form that the body does not produce may be this rule's, even in counted time or time with no record at all. */
function findUnattributedRows(units: readonly Comparison[], { evidence }: RewriteFacts): Problem | undefined {
  const [window] = selectOverlapping(evidence.unattributed ?? [], units);
  return (
    window && {
      description: `it matches no rows for ${formatRange(window)}, where the table has ${window.rows} that an unknown version may have written with another time column or without a label column`,
      window,
      advice: 'Give a replaceWhere that matches both the old rows and the new',
    }
  );
}

/** Rows of another version that the predicate misses would stay beside the new ones, so they must be gone from the table. */
function findUnmatchedRows(units: readonly Comparison[], facts: RewriteFacts): Problem | undefined {
  const { evidence, rule, status, request } = facts;
  const earlier = listVersionedRanges(status).filter(({ state }) => state !== 'current');
  const earlierUnits = selectOverlapping(units, earlier);
  for (const balance of getBalances(
    selectConnected(evidence.counts, earlierUnits, rule.grid),
    evidence.matches,
    rule.grid,
  )) {
    if (balance.matchedRows >= balance.rows) continue;
    const description = `it matches ${balance.matchedRows} rows in ${formatRange(balance)}, where an earlier or unknown version wrote ${balance.rows}`;
    const window = selectOverlapping(earlierUnits, [balance])[0] ?? balance;
    if (!evidence.totals || countUnexplainedRows(balance, evidence) > 0)
      return { description, window, advice: 'Give a replaceWhere that matches both the old rows and the new' };
    // Without a selector, the missing rows may be stamped with a time outside the range.
    if (!request.acceptLoss && selectOverlapping(earlier, [balance]).some(({ version }) => !version.selector))
      return { description, window, advice: 'If the others were deleted, set acceptLoss' };
  }
  return undefined;
}
