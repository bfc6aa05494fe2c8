// Limits a body that reads its own table to the rows of earlier windows, which are those that its first run saw.
import type { Rule } from '../../model/api/rule.ts';
import type { Predicate } from '../../model/ledger/rows.ts';
import type { Range } from '../../model/time/ranges.ts';
import { findOwnTableNames } from '../analysis/reads.ts';
import { isWindowVariable } from '../analysis/time-filters.ts';
import { splitStatements, type Token, tokenizeKql } from '../syntax/lexer.ts';
import { formatStringLiteral, formatTableReference, formatWindowLiterals, quoteName } from '../syntax/literals.ts';
import {
  formatExpression,
  getParenthesizedTerms,
  groupTokens,
  hasTerm,
  splitOnSeparator,
  type Terms,
} from '../syntax/syntax.ts';
import { buildCondition, joinWithOr, listSelectors, QueryTextError } from './predicate.ts';

/** Functions whose result never decreases when their time argument increases. */
const MONOTONIC_FUNCTION = /^(bin|floor|(start|end)of(day|week|month|year)|datetime_(add|utc_to_local|local_to_utc))$/;
const MIRRORED_OPERATORS = new Map(Object.entries({ '==': '==', '>': '<', '>=': '<=', '<': '>', '<=': '>=' }));

const flattenTerms = (terms: Terms): Terms => terms.flatMap((term) => [term, ...flattenTerms(term.inner ?? [])]);
const countWindowVariables = (terms: Terms): number =>
  flattenTerms(terms).filter(({ kind, value }) => kind === 'name' && isWindowVariable(value)).length;

/** Whether `terms` give a time that moves forward with the window, such as `_endTime + 1tick`. */
function isWindowBound(terms: Terms): boolean {
  const isMonotonic = ({ kind, value }: Token): boolean =>
    kind !== 'name' || isWindowVariable(value) || MONOTONIC_FUNCTION.test(value);
  return countWindowVariables(terms) === 1 && flattenTerms(terms).every(isMonotonic);
}

/** Reads a comparison as `value operator bound`, with the window's variables only in `bound`. */
function parseComparison(terms: Terms): { value: Terms; operator?: string; bound: Terms } {
  const index = terms.findIndex(({ text }) => text === 'between' || MIRRORED_OPERATORS.has(text));
  const [left, operator = '', right] = [terms.slice(0, index), terms[index]?.text, terms.slice(index + 1)];
  if (operator === 'between' && left.at(-1)?.text !== '!')
    return { value: left, operator: '>=', bound: splitOnSeparator(right[0]?.inner ?? [], '..')[0] ?? [] };
  if (!MIRRORED_OPERATORS.has(operator)) return { value: terms, bound: [] };
  return countWindowVariables(left) > 0
    ? { value: right, operator: MIRRORED_OPERATORS.get(operator), bound: left }
    : { value: left, operator, bound: right };
}

function createPredicateError(terms: Terms): QueryTextError {
  return new QueryTextError(
    `The body reads its own table, and replaceWhere does not show which rows belong to earlier windows: ${formatExpression(terms)}. ` +
      'Compare a time column with _startTime or _endTime, using between, ==, > or >=.',
  );
}

/** The conditions that a text predicate puts on the earliest time of a window's rows. All must hold. */
function findLowerBounds(terms: Terms): string[] {
  if (countWindowVariables(terms) === 0) return [];
  if (hasTerm(terms, 'or')) return [joinWithOr(splitOnSeparator(terms, 'or').map(buildLowerBound))];
  if (hasTerm(terms, 'and')) return splitOnSeparator(terms, 'and').flatMap(findLowerBounds);
  const inner = terms.length === 1 && getParenthesizedTerms(terms[0]);
  if (inner) return findLowerBounds(inner);
  const { value, operator, bound } = parseComparison(terms);
  if (countWindowVariables(value) > 0 || !isWindowBound(bound)) throw createPredicateError(terms);
  if (operator === '<' || operator === '<=') return [];
  return [`${formatExpression(value)} ${operator === '>' ? '>' : '>='} ${formatExpression(bound)}`];
}

function buildLowerBound(terms: Terms): string {
  const bounds = findLowerBounds(terms);
  if (bounds.length === 0) throw createPredicateError(terms);
  return `(${bounds.join(' and ')})`;
}

/** Selects the rule's own rows of `window` and of every later window. Other rules' rows may be the body's source. */
function buildOnwardCondition(predicate: Predicate, window: Range): string {
  const bounds = formatWindowLiterals(window);
  if ('text' in predicate) {
    const terms = groupTokens(tokenizeKql(predicate.text)) ?? [];
    const conjuncts = hasTerm(terms, 'or') ? [] : splitOnSeparator(terms, 'and');
    const filters = conjuncts.filter((conjunct) => countWindowVariables(conjunct) === 0).map(formatExpression);
    return buildCondition({ text: [buildLowerBound(terms), ...filters].join(' and ') }, bounds);
  }
  const conditions = listSelectors(predicate).map(({ timeColumn, labels }) => {
    const filters = labels.map(([column, value]) => ` and ${quoteName(column)} == ${formatStringLiteral(value)}`);
    return `(${quoteName(timeColumn)} >= ${bounds[0]}${filters.join('')})`;
  });
  return joinWithOr(conditions);
}

/** The number of tokens of a call such as `name("argument")` at `index` whose argument is accepted, or 0. */
function matchCall(tokens: readonly Token[], index: number, name: string, accepts: (text: string) => boolean): number {
  const [callee, bracket, argument, next] = tokens.slice(index, index + 4);
  if (callee?.text !== name || bracket?.text !== '(') return 0;
  if (argument?.text === ')') return accepts('') ? 3 : 0;
  return argument?.kind === 'string' && next?.text === ')' && accepts(argument.value) ? 4 : 0;
}

/**
 * Replaces the references to the rule's table that a `let` cannot shadow. `table("T")` becomes `names.table`.
 * `database("D").T` becomes `names.entity`, and so does a bare `T` before the offset `bareNamesEnd`.
 */
function replaceReferences(
  rule: Rule,
  text: string,
  names: { table: string; entity: string },
  bareNamesEnd: number = 0,
): string {
  const tokens = tokenizeKql(text);
  const isOwnDatabase = (name: string): boolean => ['', rule.database.toLowerCase()].includes(name.toLowerCase());
  let [result, copiedUntil] = ['', 0];
  for (const [index, { offset }] of tokens.entries()) {
    if (offset < copiedUntil || ['.', 'let'].includes(tokens[index - 1]?.text ?? '')) continue;
    const qualifierLength = matchCall(tokens, index, 'database', isOwnDatabase);
    const start = qualifierLength > 0 ? index + qualifierLength + 1 : index;
    const callLength = matchCall(tokens, start, 'table', (name) => name === rule.table);
    const last = tokens[start + Math.max(0, callLength - 1)];
    const isEntity = last?.kind === 'name' && last.value === rule.table && (start > index || offset < bareNamesEnd);
    if (!last || (callLength === 0 && !isEntity)) continue;
    result += text.slice(copiedUntil, offset) + (isEntity ? names.entity : names.table);
    copiedUntil = last.offset + last.text.length;
  }
  return result + text.slice(copiedUntil);
}

/** Throws unless `text` can reach the rule's table only by its bare name, which a `let` shadows. */
function assertIsolated(rule: Rule, text: string): void {
  const reference = findOwnTableNames(tokenizeKql(text), rule).find((name) => name !== rule.table);
  if (reference !== undefined)
    throw new QueryTextError(
      `The body may read its own table ${rule.table} through ${reference}, which cannot be limited to the rows of earlier windows. ` +
        'Name each table that it reads.',
    );
}

export interface IsolationOptions {
  predicate: Predicate;
  window: Range;
  /** The prefix of generated variables. */
  prefix: string;
  /** The parameters and body of the stored function that has the table's name, if there is one. */
  tableFunction?: string;
}

/** The body, and the statements that must precede it, such that it reads only the rows of windows before `window`. */
export function isolateEarlierRows(
  rule: Rule,
  { predicate, window, prefix, tableFunction }: IsolationOptions,
): { statements: string; body: string } {
  if (rule.reads.ownTableInFunction)
    throw new QueryTextError(
      `The body reads its own table ${rule.table} through a stored function, which cannot be limited to the rows of earlier windows. Read the table in the body itself.`,
    );
  const names = { table: `${prefix}EarlierRows`, entity: `${prefix}EarlierEntity` };
  const source = tableFunction === undefined ? quoteName(rule.table) : formatTableReference(rule.table);
  // A `let` has no effect inside a stored function, so the function is declared again.
  const entity = tableFunction === undefined ? names.table : replaceReferences(rule, tableFunction, names);
  if (tableFunction !== undefined) assertIsolated(rule, entity.slice(entity.indexOf('{') + 1, entity.lastIndexOf('}')));
  // Kusto may refuse a second `let` of one name in a scope.
  const ownDeclaration = splitStatements(tokenizeKql(rule.body)).find(
    ([keyword, name]) => keyword?.text === 'let' && name?.value === rule.table,
  );
  const body = replaceReferences(rule, rule.body, names, (ownDeclaration?.at(-1)?.offset ?? -1) + 1);
  assertIsolated(rule, body);
  const statements = [
    // A condition that is null takes the second branch.
    `let ${names.table} = ${source} | where iff(${buildOnwardCondition(predicate, window)}, false, true); `,
    body.includes(names.entity) ? `let ${names.entity} = ${entity}; ` : '',
    ownDeclaration ? '' : `let ${quoteName(rule.table)} = ${entity}; `,
  ];
  return { statements: statements.join(''), body };
}
