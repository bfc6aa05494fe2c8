// Follows, through one operator's list of expressions, the columns whose value lies inside the row's window.
import { DAY } from '../../../model/time/duration.ts';
import {
  getParenthesizedTerms,
  getSoleName,
  parseAssignment,
  splitOnSeparator,
  type Terms,
} from '../../syntax/syntax.ts';
import { type Budget, type Expression, resolveName } from '../scope.ts';
import { evaluateTime } from '../time-filters.ts';

export interface ScanContext {
  budget: Budget;
  /** The longest bin that never crosses an edge of the rule's grid. */
  gridBinMs: number;
  /** The names that the body assigns to columns. In a row, a column hides a `let` of the same name. */
  columnNames: ReadonlySet<string>;
}

export type TimeColumns = ReadonlySet<string>;

export function listNames(terms: Terms): string[] {
  return terms.flatMap(({ kind, value, inner }) => (inner ? listNames(inner) : kind === 'name' ? [value] : []));
}

/** The names that are assigned to, or declared with a type anywhere but in a function's parameters. */
export function listColumnNames(terms: Terms, budget: Budget): string[] {
  return budget.descend(terms, () =>
    terms.flatMap((term, index) => {
      const next = terms[index + 1]?.text;
      if (next === '=') return terms[index - 1]?.text === 'let' ? [] : listNames([term]);
      if (term.inner) return next === '{' ? [] : listColumnNames(term.inner, budget);
      return next === ':' && term.kind === 'name' ? [term.value] : [];
    }),
  );
}

/** Whether the value lies in the window: a time column, or a bin of one that never crosses a window's edge. */
function isInWindow({ terms, scope }: Expression, timeColumns: TimeColumns, context: ScanContext): boolean {
  const { budget, gridBinMs, columnNames } = context;
  const column = getSoleName(terms);
  if (column !== undefined) return timeColumns.has(column);
  const [callee = '', args] = [terms[0]?.text, terms.length === 2 ? getParenthesizedTerms(terms[1]) : undefined];
  const [time, size, extra] = splitOnSeparator(args ?? [], ',');
  if (!time || extra || resolveName(callee, scope, budget)) return false;
  const isBin = ['bin', 'floor'].includes(callee) && size && !listNames(size).some((name) => columnNames.has(name));
  const span = isBin ? evaluateTime({ terms: size, scope }, budget) : undefined;
  const binMs = callee === 'startofday' && !size ? DAY : span?.from ? undefined : span?.ms;
  const tilesGrid = binMs !== undefined && Number.isInteger(binMs) && binMs > 0 && gridBinMs % binMs === 0;
  return tilesGrid && budget.descend(time, () => isInWindow({ terms: time, scope }, timeColumns, context));
}

export function isUnnamed(item: Terms): boolean {
  return item[1]?.text !== '=';
}

/** The names that an item may give to its columns. With no assignment, Kusto may reuse any name in the expression. */
export function listOutputNames(item: Terms): string[] {
  return listNames(isUnnamed(item) ? item : item.slice(0, 1));
}

/** Only a column, and `bin` of a column, are documented to keep its name. */
function getOutputName(item: Terms): string | undefined {
  const { name, value } = parseAssignment(item);
  const [first = []] = splitOnSeparator((value[0]?.text === 'bin' && getParenthesizedTerms(value[1])) || value, ',');
  return name ?? getSoleName(first);
}

/** The items whose value lies in the window, each with its column's name if that is certain. */
export function findTimeItems(
  items: readonly Terms[],
  { scope }: Pick<Expression, 'scope'>,
  timeColumns: TimeColumns,
  context: ScanContext,
): { name?: string }[] {
  const outputs = items.map(listOutputNames);
  const useCounts = Map.groupBy(
    outputs.flatMap((names) => [...new Set(names)]),
    (name) => name,
  );
  // An item may read what an earlier one assigned.
  const unchanged = new Set(timeColumns);
  return items.flatMap((item, index) => {
    const isTime = isInWindow({ terms: parseAssignment(item).value, scope }, unchanged, context);
    if (!isTime) for (const name of isUnnamed(item) ? [] : (outputs[index] ?? [])) unchanged.delete(name);
    const name = getOutputName(item);
    return isTime ? [{ name: name !== undefined && useCounts.get(name)?.length === 1 ? name : undefined }] : [];
  });
}
