import { parseWithinLimits } from '../../../model/criteria/cel-limits.ts';
import { evaluateCriteria } from '../../../model/criteria/criteria.ts';
import type { Rule } from '../../../model/api/rule.ts';
import { getErrorMessage } from '../../../model/text.ts';
import type { Problem } from './problem.ts';

type Expr = ReturnType<typeof parseWithinLimits>;

const PATH = ['spec', 'criteriaExpression'];
const COMPARISONS = ['_==_', '_!=_', '@in', 'startsWith', 'endsWith', 'contains'];

export function findExpressionProblems(rule: Rule, labelsKnown: boolean): Problem[] {
  const error = (message: string): Problem[] => [
    { severity: 'error', code: 'CriteriaExpression', message, path: PATH },
  ];
  let tree: Expr;
  try {
    tree = parseWithinLimits(rule.criteriaExpression);
  } catch (thrown) {
    return error(`spec.criteriaExpression is not CEL that the operator takes: ${getErrorMessage(thrown)}`);
  }
  const result = labelsKnown ? evaluateCriteria(rule) : undefined;
  if (result?.reason === 'CriteriaExpressionError') return error(result.message);
  return [...new Set(findComparedStrings(tree))]
    .filter((text) => text !== text.toLowerCase())
    .map((text) => ({
      severity: 'warning',
      code: 'CriteriaCase',
      path: PATH,
      offset: Math.max(0, rule.criteriaExpression.indexOf(text)),
      message: `Labels are lower-cased in criteriaExpression, so "${text}" never matches one. Write "${text.toLowerCase()}".`,
    }));
}

function collectStrings({ exprKind }: Expr): string[] {
  if (exprKind.case === 'listExpr') return exprKind.value.elements.flatMap(collectStrings);
  const constant = exprKind.case === 'constExpr' ? exprKind.value.constantKind : undefined;
  return constant?.case === 'stringValue' ? [constant.value] : [];
}

/** The strings that a label is compared with. `items` are those that a macro around the node iterates over. */
function findComparedStrings(node: Expr | undefined, items: ReadonlyMap<string, string[]> = new Map()): string[] {
  const kind = node?.exprKind;
  if (kind?.case === 'comprehensionExpr') {
    const { iterVar, iterRange, loopStep } = kind.value;
    return findComparedStrings(loopStep, new Map(items).set(iterVar, iterRange ? collectStrings(iterRange) : []));
  }
  if (kind?.case !== 'callExpr') return [];
  const { function: name, target, args } = kind.value;
  const operands = [...(target ? [target] : []), ...args];
  const names = operands.flatMap(({ exprKind }) => (exprKind.case === 'identExpr' ? exprKind.value.name : []));
  if (!names.some((found) => !items.has(found)) || ![...COMPARISONS, 'matches'].includes(name))
    return operands.flatMap((operand) => findComparedStrings(operand, items));
  const texts = [...operands.flatMap(collectStrings), ...names.flatMap((found) => items.get(found) ?? [])];
  // In a pattern, a capital may be a class, an escape or one of several choices.
  return name === 'matches' ? texts.filter((pattern) => !/[\\[?*{]/.test(pattern)) : texts;
}
