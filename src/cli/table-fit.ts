import { type Column, type ColumnMatch, matchColumns } from '../kql/analysis/columns.ts';
import type { Kusto } from '../kusto/port.ts';
import type { Range } from '../model/time/ranges.ts';
import { isLastRunByAdxMon } from '../plan/ownership/adx-mon.ts';
import type { StoredRule } from './kube/stored-rule.ts';

export interface TableFit {
  result: Column[];
  /** Absent if there is no such table. */
  match?: ColumnMatch;
}

/** Matches the body's result to the table as the operator does before it writes, but changes nothing. */
export async function readTableFit(kusto: Kusto, { rule, status }: StoredRule, window: Range): Promise<TableFit> {
  const [result, table] = await Promise.all([kusto.getResultColumns(rule, window), kusto.getTableColumns(rule)]);
  const history = status.columns ?? { byPosition: !status.ledger && isLastRunByAdxMon(status) };
  return { result, match: table && matchColumns(result, table, history, rule.reads.columnsMayVary) };
}
