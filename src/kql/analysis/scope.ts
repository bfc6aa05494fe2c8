// Resolves a body's `let` names and functions to their definitions.
import { parseAssignment, getParenthesizedTerms, getSoleName, splitOnSeparator, type Terms } from '../syntax/syntax.ts';

/** Terms, with the names that are in scope for them. */
export interface Expression {
  terms: Terms;
  scope: Scope | undefined;
}

interface Scope {
  name: string;
  value: Expression;
  outer: Scope | undefined;
}

const MAX_STEPS = 500_000;
const MAX_DEPTH = 100;

export class TooComplex extends Error {}

/** A name is expanded at each use, so a short body can expand enormously. This limits the steps and the depth. */
export class Budget {
  #steps = 0;
  #depth = 0;

  spend(steps: number): void {
    this.#steps += steps;
    if (this.#steps > MAX_STEPS) throw new TooComplex();
  }

  /** Charges the budget for `terms`, and calls `read` one level deeper. */
  descend<Result>(terms: Terms, read: () => Result): Result {
    this.spend(10 + terms.length + ((terms.at(-1)?.offset ?? 0) - (terms[0]?.offset ?? 0)) / 64);
    if (++this.#depth > MAX_DEPTH) throw new TooComplex();
    const result = read();
    this.#depth--;
    return result;
  }
}

export function resolveName(
  name: string | undefined,
  scope: Scope | undefined,
  budget: Budget,
): Expression | undefined {
  if (name === undefined) return undefined;
  for (let entry = scope; entry; entry = entry.outer) {
    budget.spend(0.1 + name.length / 1000);
    if (entry.name === name) return entry.value;
  }
  return undefined;
}

/** The statements of a block that produce results, each with the `let` names before it. */
export function getResultExpressions({ terms, scope }: Expression): Expression[] {
  const found: Expression[] = [];
  for (const statement of splitOnSeparator(terms, ';')) {
    const { name, value } = parseAssignment(statement.slice(1));
    const keyword = statement[1]?.kind === 'name' ? (statement[0]?.text ?? '') : '';
    if (keyword === 'let' && name !== undefined) scope = { name, value: { terms: value, scope }, outer: scope };
    else if (!['set', 'alias', 'declare', 'restrict'].includes(keyword)) found.push({ terms: statement, scope });
  }
  return found;
}

/** The result of one of the body's own functions, or undefined if `callee` is not one. */
export function applyFunction(callee: Expression, args: Expression[], budget: Budget): Expression | undefined {
  const start = callee.terms[0]?.text === 'view' ? 1 : 0;
  const [parameters, block] = [getParenthesizedTerms(callee.terms[start]), callee.terms[start + 1]];
  if (!parameters || block?.text !== '{' || !block.inner) return undefined;
  budget.spend(parameters.length + block.inner.length);
  const given = new Map<string | number, Expression>();
  for (const [position, { terms, scope }] of args.entries()) {
    const { name, value } = parseAssignment(terms);
    given.set(name ?? position, { terms: value, scope });
  }
  let { scope } = callee;
  for (const [position, parameter] of splitOnSeparator(parameters, ',').entries()) {
    const name = parameter[0]?.value ?? '';
    const byDefault = { terms: splitOnSeparator(parameter, '=')[1] ?? [], scope: undefined };
    scope = { name, value: given.get(name) ?? given.get(position) ?? byDefault, outer: scope };
  }
  return getResultExpressions({ terms: block.inner, scope }).at(-1);
}

export function getArguments({ terms, scope }: Expression, budget: Budget): Expression[] {
  budget.spend(terms.length);
  return splitOnSeparator(terms, ',').map((argument) => ({ terms: argument, scope }));
}

/** The expansion of an expression, if it is only brackets, a `let` name or a call of the body's own function. */
export function expandExpression({ terms, scope }: Expression, budget: Budget): Expression | undefined {
  const [first, second] = [getParenthesizedTerms(terms[0]), getParenthesizedTerms(terms[1])];
  if (terms.length === 1 && first) return { terms: first, scope };
  if (terms.length !== (second ? 2 : 1)) return undefined;
  const value = resolveName(getSoleName(terms.slice(0, 1)), scope, budget);
  return value && (applyFunction(value, getArguments({ terms: second ?? [], scope }, budget), budget) ?? value);
}

/** Expands for as long as that is possible. */
export function resolveExpression(expression: Expression, budget: Budget): Expression {
  return budget.descend(expression.terms, () => {
    const next = expandExpression(expression, budget);
    return next ? resolveExpression(next, budget) : expression;
  });
}
