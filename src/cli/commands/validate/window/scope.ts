import { getCalledName, findChild, getChildren, type Syntax } from '../language/syntax.ts';
import { recordSteps } from '../step-limit.ts';
import type { Flow } from './flow.ts';
import type { Value } from './values.ts';

/** The value of a `let` or a parameter. Only its use shows whether it is a table or a scalar. */
export interface Binding {
  node?: Syntax;
  scope: Scope;
  /** The row in which an argument is read. */
  row?: Flow;
  flows?: Flow[];
  value?: Value;
}

export interface Scope {
  names: Map<string, Binding>;
  /** The sources of toscalar() and `in` subqueries, which reach the result only as values. */
  subqueries: Flow[];
  /** Tabular and scalar expressions contain each other, so the tabular analysis is passed to the scalar one. */
  flowsOf: (node: Syntax | undefined, scope: Scope) => Flow[];
  /** Whether a name in a union is a stored function that reads no table. */
  isEmptySource: (name: string) => boolean;
}

function createInnerScope(scope: Scope): Scope {
  recordSteps(scope.names.size);
  return { ...scope, names: new Map(scope.names) };
}

export function declareNames(statements: readonly Syntax[], outer: Scope): Scope {
  return statements
    .filter(({ kind }) => kind === 'LetStatement')
    .reduce((scope, statement) => {
      const next = createInnerScope(scope);
      next.names.set(findChild(statement, 'Name')?.name ?? '', { node: findChild(statement, 'Expression'), scope });
      return next;
    }, outer);
}

/**
 * The expression that a call of one of the body's own functions expands to. `piped` is the first argument of `invoke`.
 */
export function expandLocalCall(
  call: Syntax,
  scope: Scope,
  row?: Flow,
  piped?: Flow[],
): { node?: Syntax; scope: Scope } | undefined {
  const callee = scope.names.get(getCalledName(call) ?? call.name ?? '');
  if (callee?.node?.kind !== 'FunctionDeclaration') return undefined;
  const args = getChildren(call, 'ArgumentList');
  const inner = createInnerScope(callee.scope);
  for (const [index, parameter] of getChildren(findChild(callee.node, 'Parameters'), 'Parameters').entries()) {
    const name = findChild(parameter, 'NameAndType', 'Name')?.name ?? '';
    const named = args.find((arg) => arg.kind === 'SimpleNamedExpression' && findChild(arg, 'Name')?.name === name);
    const placed = [args[index - Number(piped !== undefined)]].find((arg) => arg?.kind !== 'SimpleNamedExpression');
    const node = named ?? placed ?? findChild(parameter, 'DefaultValue', 'Value');
    inner.names.set(name, { node, scope, row, flows: index === 0 ? piped : undefined });
  }
  const body = findChild(callee.node, 'Body');
  return { node: findChild(body, 'Expression'), scope: declareNames(getChildren(body, 'Statements'), inner) };
}
