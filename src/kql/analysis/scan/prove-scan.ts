// Proves that a body, run once with a whole range as its window, returns the rows of all the range's windows.
//
// Whatever precedes the window's filter is the same in every window, and the filter partitions those rows. Each later
// operator must be on an allow-list of those that never combine rows of two windows.
import type { ScanProof } from '../../../model/api/rule.ts';
import { getLargestBinMs, type Grid } from '../../../model/time/grid.ts';
import { truncateText } from '../../../model/text.ts';
import { splitStatements, type Token } from '../../syntax/lexer.ts';
import {
  formatTerms,
  getParenthesizedTerms,
  getSoleName,
  groupTokens,
  hasTerm,
  parseAssignment,
  parseOperation,
  splitOnSeparator,
  stripOptions,
  type Terms,
} from '../../syntax/syntax.ts';
import { Budget, expandExpression, type Expression, getResultExpressions, resolveName, TooComplex } from '../scope.ts';
import { isRowWiseFunction } from './functions.ts';
import {
  findTimeItems,
  isUnnamed,
  listColumnNames,
  listNames,
  listOutputNames,
  type ScanContext,
  type TimeColumns,
} from './time-columns.ts';
import { findBoundedColumn, splitConjuncts, usesWindow } from './window-filter.ts';

class NotScannable extends Error {}

const INEXACT_FILTER = 'its filter on the window is not `between (_startTime .. _endTime)` on one column';
const OTHER_WINDOW_USE = 'it uses _startTime or _endTime outside its filter';
/** The kinds of join whose result for a left row depends on no other left row. */
const LEFT_JOINS = new Set(['inner', 'leftouter', 'leftsemi', 'leftanti', 'anti', 'leftantisemi']);
/** Their operands are the same for every row, so they may hold any query. */
const CONSTANT_FUNCTIONS = new Set(['toscalar', 'materialize']);
/** In a subquery, these may fill a column that its text does not name. */
const OPERATORS_WITH_OTHER_COLUMNS = new Set(['union', 'join', 'invoke', 'evaluate']);

function reject(problem: string): never {
  throw new NotScannable(problem);
}

const quote = (text: string): string => `\`${truncateText(text, 40)}\``;
const omitNames = (columns: TimeColumns, names: readonly string[]): TimeColumns => columns.difference(new Set(names));
/** Kusto derives a column's default name from a path too, as `Tags_At` from `Tags.At`. */
function omitUsedNames(columns: TimeColumns, terms: Terms): TimeColumns {
  const names = listNames(terms);
  return new Set([...columns].filter((column) => !names.some((name) => `${column}_`.startsWith(`${name}_`))));
}
const getNames = (items: readonly { name?: string }[]): TimeColumns => new Set(items.flatMap(({ name }) => name ?? []));

/** `tokens` must include the stored functions that the body calls, as `let` statements. */
export function proveScan(tokens: readonly Token[], grid: Grid): ScanProof {
  try {
    // An option may limit the rows of a whole query.
    if (splitStatements(tokens).some(([first]) => first?.text === 'set')) reject('it has a `set` statement');
    const terms = groupTokens(tokens) ?? reject('its brackets do not match');
    const budget = new Budget();
    const columnNames = new Set(listColumnNames(terms, budget));
    const context = { budget, gridBinMs: getLargestBinMs(grid), columnNames };
    const [result, other] = getResultExpressions({ terms, scope: undefined });
    if (!result || other) reject('it does not have exactly one result');
    return { timeColumns: [...(provePipeline(result, context) ?? reject('it does not filter by the window'))] };
  } catch (error) {
    if (error instanceof NotScannable) return { problem: error.message };
    if (error instanceof TooComplex) return { problem: 'it is too complex to analyze' };
    throw error;
  }
}

/** Returns the time columns of a tabular expression, or undefined if it is the same in every window. */
function provePipeline(expression: Expression, context: ScanContext): TimeColumns | undefined {
  const { terms, scope } = expression;
  const { budget } = context;
  if (!usesWindow(expression, budget)) return undefined;
  const [source = [], ...stages] = splitOnSeparator(terms, '|');
  let timeColumns = budget.descend(terms, () => proveSource({ terms: source, scope }, context));
  // The two bounds may be in consecutive filters.
  let conjuncts: Expression[] = [];
  for (const [index, stage] of stages.entries()) {
    const { operator, operands } = parseOperation(stage);
    if (!isFilter(stage)) {
      if (timeColumns) timeColumns = proveOperator(operator, { terms: operands, scope }, timeColumns, context);
      else if (usesWindow({ terms: operands, scope }, budget))
        reject(
          ['join', 'lookup', 'union'].includes(operator) ? 'a table before its filter has no window' : OTHER_WINDOW_USE,
        );
      continue;
    }
    conjuncts.push(...splitConjuncts({ terms: stage.slice(1), scope }, budget));
    if (isFilter(stages[index + 1] ?? [])) continue;
    timeColumns = proveFilter(conjuncts, timeColumns, context);
    conjuncts = [];
  }
  return timeColumns;
}

function isFilter([first]: Terms): boolean {
  return first?.text === 'where' || first?.text === 'filter';
}

function proveSource(source: Expression, context: ScanContext): TimeColumns | undefined {
  const { terms, scope } = source;
  if (!usesWindow(source, context.budget)) return undefined;
  if (terms[0]?.text === 'union') return proveUnion({ terms: terms.slice(1), scope }, [], context);
  const materialized = terms.length === 2 && terms[0]?.text === 'materialize' && getParenthesizedTerms(terms[1]);
  const expanded = materialized ? { terms: materialized, scope } : expandExpression(source, context.budget);
  return provePipeline(expanded ?? reject(OTHER_WINDOW_USE), context);
}

function proveFilter(
  conjuncts: readonly Expression[],
  timeColumns: TimeColumns | undefined,
  context: ScanContext,
): TimeColumns | undefined {
  const { budget, columnNames } = context;
  const { bounds = [], others = [] } = Object.groupBy(conjuncts, (part) =>
    usesWindow(part, budget) ? 'bounds' : 'others',
  );
  if (!timeColumns && bounds.length === 0) return undefined;
  for (const conjunct of others) checkRowWise(conjunct, context);
  if (bounds.length === 0) return timeColumns;
  const column = findBoundedColumn(bounds, budget) ?? reject(INEXACT_FILTER);
  if (bounds.some(({ terms }) => listNames(terms).some((name) => name !== column && columnNames.has(name))))
    reject(INEXACT_FILTER);
  if (timeColumns && !timeColumns.has(column)) reject('it filters two columns by the window');
  return timeColumns ?? new Set([column]);
}

function proveOperator(operator: string, operands: Expression, input: TimeColumns, context: ScanContext): TimeColumns {
  if (operator === 'union') return proveUnion(operands, [input], context);
  if (operator === 'join' || operator === 'lookup') return proveJoin(operator, operands, input, context);
  if (usesWindow(operands, context.budget)) reject(OTHER_WINDOW_USE);
  const { terms } = operands;
  const items = splitOnSeparator(terms, ',');
  const output = ((): TimeColumns => {
    switch (operator) {
      case 'extend':
        return omitNames(omitUsedNames(input, items.filter(isUnnamed).flat()), items.flatMap(listOutputNames)).union(
          getNames(findTimeItems(items, operands, input, context)),
        );
      case 'project':
        return getNames(findTimeItems(items, operands, input, context));
      case 'project-rename':
        return omitNames(input, listNames(terms)).union(getNames(findTimeItems(items, operands, input, context)));
      case 'project-keep':
        return input.intersection(new Set(items.map(getSoleName)));
      case 'project-away':
        return hasTerm(terms, '*') ? new Set() : omitNames(input, listNames(terms));
      case 'project-reorder':
      case 'sort':
      case 'order':
        return input;
      case 'parse':
      case 'parse-where':
      case 'parse-kv':
      case 'mv-expand':
      case 'mvexpand':
        return omitUsedNames(input, terms);
      case 'mv-apply':
        return listNames(terms).some((name) => OPERATORS_WITH_OTHER_COLUMNS.has(name))
          ? new Set()
          : omitUsedNames(input, terms);
      case 'distinct':
        return formatTerms(terms) === '*' && input.size > 0 ? input : proveGroups(terms, operands, input, context);
      case 'summarize': {
        const byIndex = terms.findIndex(({ text }) => text === 'by');
        const keys = proveGroups(byIndex < 0 ? [] : terms.slice(byIndex + 1), operands, input, context);
        return omitNames(
          keys,
          splitOnSeparator(terms.slice(0, byIndex), ',').flatMap((item) => parseAssignment(item).name ?? []),
        );
      }
      case 'render':
        return reject('it has `render`, which changes no rows and can be removed');
      default:
        return reject(`${quote(operator)} may combine rows of several windows`);
    }
  })();
  checkRowWise(operands, context);
  return output;
}

/** A group lies in one window if one of its keys does. */
function proveGroups(keys: Terms, operands: Expression, input: TimeColumns, context: ScanContext): TimeColumns {
  const items = splitOnSeparator(keys, ',');
  const timeKeys = findTimeItems(items, operands, input, context);
  // A trailing `bin = 1d` is a legacy clause, which bins every datetime key.
  if (items.at(-1)?.some(({ text }, index, item) => index > 0 && text === 'bin' && item[index + 1]?.text === '='))
    reject('it has a `bin =` clause');
  if (timeKeys.length === 0) reject('it does not group by a bin of the filtered column that divides the interval');
  return getNames(timeKeys);
}

function proveUnion({ terms, scope }: Expression, inputs: readonly TimeColumns[], context: ScanContext): TimeColumns {
  const operands = stripOptions(terms);
  const legs = splitOnSeparator(operands, ',').map(
    (leg) => provePipeline({ terms: leg, scope }, context) ?? reject('a table in its union has no window'),
  );
  const [first = new Set<string>(), ...rest] = [...inputs, ...legs];
  const common = rest.reduce((all, leg) => all.intersection(leg), first);
  return omitNames(common, listNames(terms.slice(0, terms.length - operands.length)));
}

function proveJoin(
  operator: string,
  { terms, scope }: Expression,
  left: TimeColumns,
  context: ScanContext,
): TimeColumns {
  const operands = stripOptions(terms);
  const kindIndex = terms.slice(0, terms.length - operands.length).findIndex(({ text }) => text === 'kind');
  const kind =
    kindIndex < 0 ? (operator === 'lookup' ? 'leftouter' : 'innerunique') : (terms[kindIndex + 2]?.text ?? '');
  const [table = [], keys = []] = splitOnSeparator(operands, 'on');
  if (usesWindow({ terms: keys, scope }, context.budget)) reject(OTHER_WINDOW_USE);
  const right = provePipeline({ terms: table, scope }, context);
  if (!right)
    return LEFT_JOINS.has(kind) ? left : reject(`a join of kind ${quote(kind)} may combine rows of several windows`);
  const isTimeKey = (key: Terms): boolean => left.intersection(right).has(getSoleName(key) ?? '');
  if (!splitOnSeparator(keys, ',').some(isTimeKey))
    reject('it joins two filtered tables, but not on their time column');
  // With the other kinds, the left columns are null or absent in some rows.
  return LEFT_JOINS.has(kind) || kind === 'innerunique' ? left : new Set();
}

/** Rejects a function that may depend on other rows, as `prev` and `row_number` do. */
function checkRowWise({ terms, scope }: Expression, context: ScanContext): void {
  context.budget.descend(terms, () => {
    for (const [index, { kind, value, inner }] of terms.entries()) {
      const definition = kind === 'name' && terms[index + 1]?.text === '(' && resolveName(value, scope, context.budget);
      // A bracketed pipeline is a constant, or the subquery of `mv-apply` over one row.
      const isQuery =
        inner && value === '(' && (hasTerm(inner, '|') || CONSTANT_FUNCTIONS.has(terms[index - 1]?.text ?? ''));
      if (inner && !isQuery) checkRowWise({ terms: inner, scope }, context);
      else if (definition) checkRowWise(definition, context);
      else if (
        kind === 'name' &&
        terms[index + 1]?.text === '(' &&
        !isRowWiseFunction(value) &&
        !CONSTANT_FUNCTIONS.has(value)
      )
        reject(`the function ${quote(value)} is not known to depend on one row alone`);
    }
  });
}
