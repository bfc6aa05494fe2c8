// Recognizes a filter that selects exactly the window, so that over a longer range it selects exactly that range's windows.
import type { Predicate } from '../../../model/ledger/rows.ts';
import { tokenizeKql } from '../../syntax/lexer.ts';
import {
  getParenthesizedTerms,
  getSoleName,
  groupTokens,
  hasTerm,
  splitOnSeparator,
  type Terms,
} from '../../syntax/syntax.ts';
import { Budget, type Expression, resolveExpression, resolveName, TooComplex } from '../scope.ts';
import { evaluateTime, isWindowVariable } from '../time-filters.ts';

const TICK_MS = 1e-4;
const MIRRORED: Record<string, string> = { '<': '>', '<=': '>=', '>': '<', '>=': '<=' };

export interface Bound {
  column: string;
  side: 'lower' | 'upper';
}

/** Whether `_startTime` or `_endTime` may occur in the expression, or in a definition that it uses. */
export function usesWindow({ terms, scope }: Expression, budget: Budget): boolean {
  return budget.descend(terms, () =>
    terms.some(({ kind, value, inner }, index) => {
      if (inner) return usesWindow({ terms: inner, scope }, budget);
      if (kind !== 'name') return false;
      const args = value === 'table' ? getParenthesizedTerms(terms[index + 1]) : undefined;
      const name = args ? findTableName({ terms: args, scope }, budget) : value;
      if (name === undefined) return true;
      const definition = resolveName(name, scope, budget);
      return isWindowVariable(value) || (definition !== undefined && usesWindow(definition, budget));
    }),
  );
}

/** `table("Name")` may read a `let` of that name. Undefined if the name is computed. */
function findTableName({ terms, scope }: Expression, budget: Budget): string | undefined {
  const [argument = []] = splitOnSeparator(terms, ',');
  const [name, other] = resolveExpression({ terms: argument, scope }, budget).terms;
  return name?.kind === 'string' && !other ? name.value : undefined;
}

export function splitConjuncts({ terms, scope }: Expression, budget: Budget): Expression[] {
  const inner = terms.length === 1 ? getParenthesizedTerms(terms[0]) : undefined;
  const parts = inner ? [inner] : hasTerm(terms, 'and') && !hasTerm(terms, 'or') && splitOnSeparator(terms, 'and');
  return parts
    ? budget.descend(terms, () => parts.flatMap((part) => splitConjuncts({ terms: part, scope }, budget)))
    : [{ terms, scope }];
}

/** The window's edges that a conjunct tests exactly. Empty if it does anything else. */
export function findExactBounds({ terms, scope }: Expression, budget: Budget): Bound[] {
  const compare = (subject: Terms, operator: string | undefined, operand: Terms = []): Bound[] => {
    const column = getSoleName(subject);
    if (column === undefined || isWindowVariable(column) || resolveName(column, scope, budget)) return [];
    const { from, ms } = evaluateTime({ terms: operand, scope }, budget) ?? {};
    if (from === '_startTime') return operator === '>=' && ms === 0 ? [{ column, side: 'lower' }] : [];
    const isExact = (operator === '<=' && ms === 0) || (operator === '<' && ms === TICK_MS);
    return from === '_endTime' && isExact ? [{ column, side: 'upper' }] : [];
  };
  const index = terms.findIndex(({ text }) => text === 'between' || Object.hasOwn(MIRRORED, text));
  const [left, operator, right] = [terms.slice(0, index), terms[index]?.text, terms.slice(index + 1)];
  if (operator === undefined) return [];
  if (operator !== 'between') return [...compare(left, operator, right), ...compare(right, MIRRORED[operator], left)];
  const [low, high] = splitOnSeparator((right.length === 1 && getParenthesizedTerms(right[0])) || [], '..');
  const bounds = [...compare(left, '>=', low), ...compare(left, '<=', high)];
  return bounds.length === 2 ? bounds : [];
}

/** The column that `conjuncts` bound to the window on both sides, if that is their only use of the window. */
export function findBoundedColumn(conjuncts: readonly Expression[], budget: Budget): string | undefined {
  const found = conjuncts.filter((part) => usesWindow(part, budget)).map((part) => findExactBounds(part, budget));
  const bounds = found.flat();
  const [column, other] = new Set(bounds.map((bound) => bound.column));
  const hasBothSides = new Set(bounds.map(({ side }) => side)).size === 2;
  return hasBothSides && other === undefined && found.every(({ length }) => length > 0) ? column : undefined;
}

/**
 * The time columns by which a predicate assigns rows to windows. Undefined unless its matches for a range are exactly
 * those for the range's windows.
 */
export function listRangeColumns(predicate: Predicate): string[] | undefined {
  if ('anyOf' in predicate) return [...new Set(predicate.anyOf.map(({ timeColumn }) => timeColumn))];
  if (!('text' in predicate)) return [predicate.timeColumn];
  const [terms = [], budget] = [groupTokens(tokenizeKql(predicate.text)), new Budget()];
  try {
    const column = findBoundedColumn(splitConjuncts({ terms, scope: undefined }, budget), budget);
    return column === undefined ? undefined : [column];
  } catch (error) {
    if (error instanceof TooComplex) return undefined;
    throw error;
  }
}
