// Finds the comparisons with the window that a `where` makes of every row.
import { getArguments, type Budget, type Expression, resolveExpression } from './scope.ts';
import {
  hasTerm,
  getParenthesizedTerms,
  getSoleName,
  formatTerms,
  splitOnSeparator,
  type Terms,
} from '../syntax/syntax.ts';
import { parseTimespanMs } from '../syntax/timespan.ts';

/** A time counted from one of the window's variables or, with no `from`, a timespan. */
interface Time {
  from?: '_startTime' | '_endTime';
  ms: number;
}

export interface TimeFilter extends Required<Time> {
  column: string;
  side: 'lower' | 'upper';
}

export function findTimeFilters(predicate: Expression, budget: Budget): TimeFilter[] {
  const { terms, scope } = resolveExpression(predicate, budget);
  if (hasTerm(terms, 'or')) return [];
  if (hasTerm(terms, 'and'))
    return budget.descend(terms, () =>
      splitOnSeparator(terms, 'and').flatMap((part) => findTimeFilters({ terms: part, scope }, budget)),
    );

  const timeOf = (part: Terms = []): Time | undefined => evaluateTime({ terms: part, scope }, budget);
  const filter = (subject: Terms, side: TimeFilter['side'], time: Time | undefined): TimeFilter[] => {
    const column = getSoleName(resolveExpression({ terms: subject, scope }, budget).terms);
    if (column === undefined || isWindowVariable(column) || !time?.from) return [];
    return [{ column, side, from: time.from, ms: time.ms }];
  };
  const index = terms.findIndex(({ text }) => ['between', '<', '<=', '>', '>=', '=='].includes(text));
  const [left, operator, right] = [terms.slice(0, index), terms[index]?.text, terms.slice(index + 1)];
  if (operator === undefined) return [];
  if (operator === 'between') {
    const range = (right.length === 1 && getParenthesizedTerms(right[0])) || [];
    budget.spend(range.length);
    const [low, high] = splitOnSeparator(range, '..').slice(0, 2).map(timeOf);
    // The upper end may be a timespan, counted from the lower.
    return [...filter(left, 'lower', low), ...filter(left, 'upper', high?.from ? high : add(low, high, 1))];
  }
  const atMost = (small: Terms, large: Terms): TimeFilter[] => [
    ...filter(small, 'upper', timeOf(large)),
    ...filter(large, 'lower', timeOf(small)),
  ];
  return [
    ...(operator.startsWith('>') ? [] : atMost(left, right)),
    ...(operator.startsWith('<') ? [] : atMost(right, left)),
  ];
}

export function isWindowVariable(name: string | undefined): name is '_startTime' | '_endTime' {
  return name === '_startTime' || name === '_endTime';
}

function add(a: Time | undefined, b: Time | undefined, sign: number): Time | undefined {
  if (!a || !b || (b.from && (a.from || sign < 0))) return undefined;
  return { from: a.from ?? b.from, ms: a.ms + sign * b.ms };
}

/** NaN for anything but a literal. */
function parseNumber(expression: Expression, budget: Budget): number {
  const text = formatTerms(resolveExpression(expression, budget).terms);
  budget.spend(text.length);
  return /^-?[\d.]+$/.test(text) ? Number(text) : NaN;
}

export function evaluateTime(expression: Expression, budget: Budget): Time | undefined {
  const { terms, scope } = resolveExpression(expression, budget);
  const part = (start: number, end?: number): Time | undefined =>
    budget.descend(terms, () => evaluateTime({ terms: terms.slice(start, end), scope }, budget));
  const number = (index: number): number => parseNumber({ terms: terms.slice(index, index + 1), scope }, budget);
  const scaled = (span: Time | undefined, factor: number): Time | undefined =>
    span && !span.from && Number.isFinite(span.ms * factor) ? { ms: span.ms * factor } : undefined;

  const last = terms.findLastIndex(({ text }) => text === '+' || text === '-');
  if (last >= 0) return add(last === 0 ? { ms: 0 } : part(0, last), part(last + 1), terms[last]?.text === '-' ? -1 : 1);
  if (terms.length === 3 && terms[1]?.text === '*') return scaled(part(2), number(0)) ?? scaled(part(0, 1), number(2));
  const [name, args] = [getSoleName(terms), getParenthesizedTerms(terms[1])];
  if (isWindowVariable(name)) return { from: name, ms: 0 };
  if (terms.length === 2 && args) {
    if (['todatetime', 'totimespan', 'timespan', 'time'].includes(terms[0]?.text ?? '')) return part(1);
    if (terms[0]?.text !== 'datetime_add') return undefined;
    const [period, amount, time] = getArguments({ terms: args, scope }, budget);
    const unitMs = parseTimespanMs(`1${period?.terms[0]?.value.slice(0, 16).toLowerCase()}`);
    if (!unitMs || !amount || !time || period?.terms[0]?.kind !== 'string') return undefined;
    return add(
      budget.descend(args, () => evaluateTime(time, budget)),
      scaled({ ms: unitMs }, parseNumber(amount, budget)),
      1,
    );
  }
  const ms = terms.length === 1 ? parseTimespanMs(terms[0]?.text ?? '') : undefined;
  return ms === undefined ? undefined : { ms };
}
