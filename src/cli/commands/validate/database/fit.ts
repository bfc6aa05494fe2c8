import { type Column, matchColumns } from '../../../../kql/analysis/columns.ts';
import type { Problem } from '../problem.ts';

const formatNames = (columns: readonly Column[]): string => columns.map(({ name }) => name).join(', ');

/**
 * Checks `result` against an existing table's columns. New columns alone are no error, because the operator adds them.
 */
export function findSchemaFitProblems(
  result: readonly Column[],
  table: readonly Column[],
  mayVary: boolean,
): Problem[] {
  const path = ['spec', 'table'];
  const typed = result.filter(({ type }) => type !== 'unknown' && type !== 'error');
  const match = matchColumns(typed, table, {}, mayVary);
  if (match.conflict !== undefined) return [{ severity: 'error', code: 'ColumnType', path, message: match.conflict }];
  const missingFrom =
    (columns: readonly Column[]) =>
    (column: Column): boolean =>
      !columns.some(({ name }) => name === column.name);
  const [added, unfilled] = [result.filter(missingFrom(table)), table.filter(missingFrom(result))];
  if (mayVary || added.length === 0 || unfilled.length === 0) return [];
  const message = `The result has ${formatNames(added)}, which the table lacks, and leaves ${formatNames(unfilled)} empty. A new name makes a new column; it renames nothing.`;
  return [{ severity: 'warning', code: 'ColumnRenamed', path, message }];
}
