// Formats a predicate, which selects a rule's rows for one window, as KQL.
import { type Grid, iterateWindows } from '../../model/time/grid.ts';
import type { Range } from '../../model/time/ranges.ts';
import { listRangeColumns } from '../analysis/scan/window-filter.ts';
import type { InferredPredicate, Predicate } from '../../model/ledger/rows.ts';
import { getDepthChange, type Token, tokenizeKql } from '../syntax/lexer.ts';
import { formatExpression, groupTokens, hasTerm, splitOnSeparator } from '../syntax/syntax.ts';
import { quoteName, formatStringLiteral, formatWindowLiterals } from '../syntax/literals.ts';

/** The request cannot be expressed as one query or command. */
export class QueryTextError extends Error {}

export function tokenizePredicate(predicate?: Predicate): Token[] {
  return predicate && 'text' in predicate ? tokenizeKql(predicate.text) : [];
}

export function listSelectors(predicate: Predicate): InferredPredicate[] {
  return 'text' in predicate ? [] : 'anyOf' in predicate ? predicate.anyOf : [predicate];
}

/** A predicate on time alone: on any of `timeColumns`, or by the conditions of the user's text that use the window. */
export function widenToAllWriters(predicate: Predicate, timeColumns: readonly string[]): Predicate | undefined {
  const anyOf = timeColumns.map((timeColumn) => ({ timeColumn, labels: [] }));
  if (!('text' in predicate)) return anyOf.length > 0 ? { anyOf } : undefined;
  const terms = groupTokens(tokenizeKql(predicate.text)) ?? [];
  const conjuncts = hasTerm(terms, 'or') ? [terms] : splitOnSeparator(terms, 'and');
  const own = conjuncts.map(formatExpression).filter((text) => /\b_(start|end)Time\b/.test(text));
  const others = anyOf.map((selector) => buildCondition(selector, ['_startTime', '_endTime']));
  return { text: [`(${own.join(' and ')})`, ...others].join(' or ') };
}

/** One bracketed condition. `bounds` are expressions for the window's first and last tick. */
export function buildCondition(predicate: Predicate, bounds: readonly [string, string]): string {
  if ('anyOf' in predicate) return joinWithOr(predicate.anyOf.map((selector) => buildCondition(selector, bounds)));
  return `(${'text' in predicate ? withBounds(predicate.text, bounds) : buildInferredCondition(predicate, bounds)})`;
}

/** Selects the rows of any window of `range`. */
export function buildWindowsCondition(predicate: Predicate, range: Range, grid: Grid): string {
  // The user's text may mean something else over a longer window.
  const ranges = listRangeColumns(predicate) ? [range] : [...iterateWindows([range], grid)];
  return joinWithOr(ranges.map((part) => buildCondition(predicate, formatWindowLiterals(part))));
}

/** Balanced, because Kusto limits the depth of an expression. */
export function joinWithOr(conditions: readonly string[]): string {
  if (conditions.length <= 1) return conditions[0] ?? 'false';
  const half = conditions.length >> 1;
  return `(${joinWithOr(conditions.slice(0, half))} or ${joinWithOr(conditions.slice(half))})`;
}

function buildInferredCondition(
  { timeColumn, labels }: InferredPredicate,
  [start, lastTick]: readonly [string, string],
): string {
  return [
    `${quoteName(timeColumn)} between (${start} .. ${lastTick})`,
    ...labels.map(([column, value]) => `${quoteName(column)} == ${formatStringLiteral(value)}`),
  ].join(' and ');
}

/** Drops comments and line breaks too. */
function withBounds(text: string, [start, lastTick]: readonly [string, string]): string {
  const bounds = new Map([
    ['_startTime', start],
    ['_endTime', lastTick],
  ]);
  let [result, depth] = ['', 0];
  let previous: Token | undefined;
  for (const token of tokenizeKql(text)) {
    depth += getDepthChange(token);
    if (depth < 0) break;
    if (previous && previous.offset + previous.text.length < token.offset) result += ' ';
    result += (token.kind === 'name' && previous?.text !== '.' && bounds.get(token.value)) || token.text;
    previous = token;
  }
  // Unbalanced text would escape the enclosing brackets.
  if (depth !== 0) throw new QueryTextError('The brackets of replaceWhere do not match.');
  return result;
}
