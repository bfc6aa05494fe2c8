import { evaluateWithinLimits, parseWithinLimits } from './cel-limits.ts';
import type { Labels, Rule } from '../api/rule.ts';
import { getErrorMessage } from '../text.ts';

export interface CriteriaResult {
  reason: 'CriteriaMatched' | 'CriteriaNotMatched' | 'CriteriaExpressionError';
  message: string;
}

const CEL_TYPE_NAMES = ['bool', 'bytes', 'double', 'int', 'list', 'map', 'null_type', 'string', 'type', 'uint'];

/** Whether a rule is meant for the cluster that its labels describe. */
export function evaluateCriteria({
  criteria,
  criteriaExpression,
  labels,
}: Pick<Rule, 'criteria' | 'criteriaExpression' | 'labels'>): CriteriaResult {
  const described =
    Object.entries(labels)
      .map((pair) => pair.join('='))
      .join(', ') || 'none';
  const noMatch = (field: string): CriteriaResult => ({
    reason: 'CriteriaNotMatched',
    message: `spec.${field} does not match the cluster labels (${described}).`,
  });
  try {
    if (criteriaExpression !== '' && !evaluateExpression(criteriaExpression, labels))
      return noMatch('criteriaExpression');
  } catch (error) {
    return {
      reason: 'CriteriaExpressionError',
      message: `spec.criteriaExpression: ${getErrorMessage(error)}. Cluster labels: ${described}.`,
    };
  }
  const same = (a: string, b: string): boolean => a.toLowerCase() === b.toLowerCase();
  const isPresent = ([name, values]: [string, string[]]): boolean =>
    Object.entries(labels).some(([label, given]) => same(label, name) && values.some((value) => same(value, given)));
  const requiredLabels = Object.entries(criteria);
  if (requiredLabels.length > 0 && !requiredLabels.some(isPresent)) return noMatch('criteria');
  return { reason: 'CriteriaMatched', message: 'The rule is meant for this cluster.' };
}

function evaluateExpression(expression: string, given: Labels): boolean {
  // Expressions written for adx-mon expect names and values in lower case.
  const labels = Object.fromEntries(
    Object.entries(given).flatMap(([name, value]) =>
      [name, name.toLowerCase()].map((key) => [key, value.toLowerCase()]),
    ),
  );
  const tree = parseWithinLimits(expression);
  // The evaluator accepts `unknown || true`, which would hide a misspelt label.
  const unknown = findFreeNames(tree).find((name) => !Object.hasOwn(labels, name) && !CEL_TYPE_NAMES.includes(name));
  if (unknown !== undefined) throw new Error(`"${unknown}" is not a cluster label`);
  const result = evaluateWithinLimits(tree, labels);
  if (typeof result !== 'boolean') throw new Error('the result is not true or false');
  return result;
}

/** Identifiers in a CEL syntax tree, less those that macros such as `exists` bind. */
function findFreeNames(node: unknown): string[] {
  if (typeof node !== 'object' || node === null) return [];
  const { $typeName, name, iterVar, accuVar } = node as Record<string, string | undefined>;
  if ($typeName === 'cel.expr.Expr.Ident') return [name ?? ''];
  return Object.values(node)
    .flatMap(findFreeNames)
    .filter((found) => found !== iterVar && found !== accuVar);
}
