// Reads from Kusto the facts that decide whether the operator accepts a rewrite of the windows that differ.
import { inferPredicate } from '../../../kql/analysis/replace-where.ts';
import { countPieces, splitForCounting } from '../../../lookups/count-pieces.ts';
import { readCounts } from '../../../lookups/read-counts.ts';
import type { Predicate } from '../../../model/ledger/rows.ts';
import type { Kusto } from '../../../kusto/port.ts';
import type { Rule } from '../../../model/api/rule.ts';
import { type Count } from '../../../model/ledger/row-counts.ts';
import { listVersionedRanges } from '../../../model/ledger/versions.ts';
import {
  getRangesBefore,
  intersectRanges,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../../../model/time/ranges.ts';
import { getBalances } from '../../../plan/rewrite/account-rows.ts';
import { addVersionSelectors } from '../../../plan/rewrite/scope.ts';
import { getRetentionEdge } from '../../../plan/writes/source-retention.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import type { RewriteConstraints } from '../../rewrite-commands.ts';
import type { ComparisonParameters, Finding } from './compare.ts';

export async function readRewriteConstraints(
  kusto: Kusto,
  { rule, status, projection, predicate }: ComparisonParameters,
  findings: readonly Finding[],
  now: number,
): Promise<RewriteConstraints> {
  if (findings.length === 0) return {};
  const occupied = mergeRanges(findings.filter(({ tableRows }) => tableRows > 0));
  const [counts, pastRetention, withoutSourceRows, views] = await Promise.all([
    readRowCounts(kusto, { rule, status }, occupied),
    readRangesPastRetention(kusto, rule, now),
    findRangesWithoutSourceRows(kusto, rule, findings),
    occupied.length > 0 ? kusto.listViews(rule) : [],
  ]);
  // Inherited time can have rows that no count includes.
  const ownCounts = counts.filter((count) => intersectRanges([count], status.inherited).length === 0);
  const withVersions = (base: Predicate): Predicate =>
    addVersionSelectors(base, listVersionedRanges(status), ownCounts);
  const selector = inferPredicate(rule, projection);
  const pieces = splitForCounting(rule.grid, predicate, selector !== undefined, {
    counts: ownCounts,
    others: [],
    tested: occupied,
  });
  const matches = await countPieces(kusto, rule, pieces, withVersions(predicate), withVersions(selector ?? predicate));
  const lost = mergeRanges(pastRetention, withoutSourceRows, status.recreatedSource?.ranges ?? []);
  return {
    uncounted: subtractRanges(occupied, ownCounts),
    surplus: mergeRanges(
      getBalances(ownCounts, matches, rule.grid).filter(({ matchedRows, rows }) => matchedRows > rows),
    ),
    sourceLoss: intersectRanges(occupied, lost),
    materialized: views.length > 0 ? occupied : [],
    expired: subtractRanges(pastRetention, occupied),
  };
}

/** The ledger's logged row counts that overlap `ranges`. */
async function readRowCounts(kusto: Kusto, { rule, status }: StoredRule, ranges: Range[]): Promise<Count[]> {
  const { writer, mergedWriters = [], droppedAt = -Infinity } = status.ledger ?? {};
  if (writer === undefined || ranges.length === 0) return [];
  const { counts } = await readCounts(ranges, rule.grid, async (around) => {
    const entries = await Promise.all(
      [writer, ...mergedWriters].map((id) => kusto.readLoggedCommands(rule, id, around)),
    );
    const commands = new Map(entries.flat().map((entry) => [entry.clientRequestId, entry]))
      .values()
      .flatMap(({ mode, rows, ...entry }) =>
        rows !== undefined && entry.time > droppedAt ? [{ ...entry, rows, replaces: mode === 'Replace' }] : [],
      );
    return { commands: [...commands] };
  });
  return counts;
}

async function readRangesPastRetention(kusto: Kusto, rule: Rule, now: number): Promise<Range[]> {
  const sourceTables = await Promise.all(
    rule.reads.sources.map(async ({ database = rule.database, table }) =>
      (await kusto.getTableDetails(database, [table])).find(({ name }) => name === table),
    ),
  );
  return getRangesBefore(getRetentionEdge({ rule, sourceTables, now }));
}

/** The windows whose result shrinks while a source has no rows. With no known source, those whose result is empty. */
async function findRangesWithoutSourceRows(kusto: Kusto, rule: Rule, findings: readonly Finding[]): Promise<Range[]> {
  const { sources } = rule.reads;
  const shrinking = findings.filter(({ tableRows, expectedRows }) => expectedRows < tableRows);
  const hasRows = await Promise.all(sources.map((source) => kusto.checkSourceRows(rule.database, source, shrinking)));
  return shrinking.filter(({ expectedRows }, index) =>
    sources.length === 0 ? expectedRows === 0 : hasRows.some((source) => !source[index]),
  );
}
