// The rows of a rule's table that a Replace of one window would delete.
import type { Column } from '../../../kql/analysis/columns.ts';
import { selectPredicate } from '../../../kql/analysis/replace-where.ts';
import type { KustoClient } from '../../../kusto/client/client.ts';
import { listVersionedRanges } from '../../../model/ledger/versions.ts';
import type { Range } from '../../../model/time/ranges.ts';
import { addVersionSelectors } from '../../../plan/rewrite/scope.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { readTableFit } from '../../table-fit.ts';

export interface ExistingRows {
  columns: Column[];
  rows: Record<string, unknown>[];
  rowCount: number;
}

export async function readExistingRows(
  kusto: KustoClient,
  stored: StoredRule,
  window: Range,
  { limit, replaceWhere }: { limit: number; replaceWhere?: string },
): Promise<ExistingRows> {
  const { rule } = stored;
  const columns = await kusto.getTableColumns(rule);
  if (!columns) throw new Error(`the table ${rule.database}.${rule.table} does not exist`);
  // Only an inferred predicate needs the body's columns.
  const match = (replaceWhere ?? rule.replaceWhere) ? undefined : (await readTableFit(kusto, stored, window)).match;
  if (match?.conflict !== undefined) throw new Error(match.conflict);
  const predicate = selectPredicate(rule, match?.projection ?? [], replaceWhere);
  if (!predicate) throw new Error("the body's result has no time column; give --replace-where");
  const versioned = addVersionSelectors(predicate, listVersionedRanges(stored.status), [window]);
  return { columns, ...(await kusto.readMatchingRows(rule, versioned, window, limit)) };
}
