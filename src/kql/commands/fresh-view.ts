// A stored function that returns a rule's written windows, and the body's rows for all later time.
import type { Rule } from '../../model/api/rule.ts';
import { LOG_TABLE } from '../../model/ledger/log.ts';
import type { Predicate } from '../../model/ledger/rows.ts';
import { getLargestBinMs } from '../../model/time/grid.ts';
import type { Projection } from '../analysis/columns.ts';
import {
  formatDatetimeLiteral,
  formatStringLiteral,
  formatTableReference,
  formatTimespanLiteral,
  quoteName,
} from '../syntax/literals.ts';
import { buildCondition, QueryTextError } from './predicate.ts';
import {
  buildLabelStatements,
  buildProjectionOperators,
  buildWindowFunction,
  chooseVariablePrefix,
} from './window-query.ts';

export interface FreshView {
  name: string;
  rule: Rule;
  projection: Projection;
  predicate: Predicate;
  writer: string;
  /** Used if the log has no entry of `writer`. */
  completeThrough: number;
}

/**
 * One value divides the table's part from the body's, so they neither overlap nor leave a gap. The log lags behind the
 * table, which only moves more time to the body.
 */
export function buildFreshViewCommand({
  name,
  rule,
  projection,
  predicate,
  writer,
  completeThrough,
}: FreshView): string {
  const own = chooseVariablePrefix(rule, predicate, projection);
  const { hoisted, lambda } = buildWindowFunction(rule, buildProjectionOperators(projection));
  if (hoisted !== '') throw new QueryTextError("A stored function cannot hold the body's `alias` statement.");
  const edge = `${own}Edge`;
  const logged = `toscalar(${formatTableReference(LOG_TABLE)}
  | where Kind == "Ledger" and Table == ${formatStringLiteral(rule.table)} and Writer == ${formatStringLiteral(writer)}
  | summarize max(CompleteThrough))`;
  const isWritten = buildCondition(predicate, [formatDatetimeLiteral(Date.UTC(1900, 0)), `${edge} - 1tick`]);
  return `.create-or-alter function ${quoteName(name)}() {
${buildLabelStatements(rule, predicate)}let ${own}Logged = ${logged};
let ${edge} = bin(coalesce(${own}Logged, ${formatDatetimeLiteral(completeThrough)}), ${formatTimespanLiteral(getLargestBinMs(rule.grid))});
let ${own}Window = ${lambda};
union (${formatTableReference(rule.table)} | where ${isWritten}),
  ${own}Window(${edge}, now())
}`;
}
