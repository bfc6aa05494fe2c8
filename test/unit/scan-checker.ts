// Decides from Microsoft's syntax tree whether a body distributes over windows. It shares no code with the operator's
// analysis, and may accept more.
import { getListItems, getNodeKind, getNodeText, type Node } from '../sandbox/kusto/duckdb/parser.ts';

const { KustoCode, Functions, Aggregates } = (globalThis as any).Kusto.Language;

const TICKS_PER_MS = 10_000;
const TICKS_PER_DAY = 864_000_000_000;
export const BUILT_IN_FUNCTIONS: string[] = [...Functions.All, ...Aggregates.All].map(({ Name }) => Name);
export const WINDOW_FUNCTIONS = /^(prev|next|row_\w+)$/;
const LEFT_JOINS = ['inner', 'leftouter', 'leftsemi', 'leftanti', 'anti', 'leftantisemi'];

interface Binding {
  node: Node;
  scope: Scope;
}
type Scope = ReadonlyMap<string, Binding>;
/** The columns whose value lies in the row's window. Undefined for a table that is the same in every window. */
type TimeColumns = string[] | undefined;

export class NotDistributive extends Error {}

function reject(reason: string, node: Node): never {
  throw new NotDistributive(`${reason}: ${getNodeText(node)}`);
}

const isKind = (node: Node, kind: string): boolean => getNodeKind(node) === kind;
const getName = (node: Node): string | undefined => (isKind(node, 'NameReference') ? node.SimpleName : undefined);
const getCallee = (node: Node): string => (isKind(node, 'FunctionCallExpression') ? node.Name.SimpleName : '');
const listArguments = (node: Node): Node[] => (getCallee(node) ? getListItems(node.ArgumentList.Expressions) : []);
const getParameter = (node: Node, name: string): string | undefined => {
  const found = getListItems(node.Parameters).find(({ Name }) => Name.SimpleName === name);
  return found && getNodeText(found.Expression);
};

function listDescendants(node: Node, skips: (node: Node) => boolean = () => false): Node[] {
  if (!node || node.IsToken || skips(node)) return [];
  const children = Array.from({ length: node.ChildCount }, (_, index) => node.GetChild(index));
  return [node, ...children.flatMap((child) => listDescendants(child, skips))];
}

function declareAll(statements: Node[], outer: Scope): Scope {
  return statements
    .filter((statement) => isKind(statement, 'LetStatement'))
    .reduce((scope, { Name, Expression }) => new Map(scope).set(Name.SimpleName, { node: Expression, scope }), outer);
}

/** Follows brackets, `let` names and calls of the body's own functions. */
function resolve(node: Node, scope: Scope): Binding {
  if (['ParenthesizedExpression', 'MaterializeExpression'].includes(getNodeKind(node)))
    return resolve(node.Expression, scope);
  const bound = scope.get(getName(node) ?? getCallee(node));
  if (!bound) return { node, scope };
  if (!isKind(bound.node, 'FunctionDeclaration')) return resolve(bound.node, bound.scope);
  const { Parameters, Body } = bound.node;
  const inner = new Map(bound.scope);
  for (const [index, { NameAndType, DefaultValue }] of getListItems(Parameters.Parameters).entries())
    inner.set(NameAndType.Name.SimpleName, { node: listArguments(node)[index] ?? DefaultValue.Value, scope });
  return resolve(Body.Expression, declareAll(getListItems(Body.Statements), inner));
}

function dependsOnWindow(node: Node, scope: Scope): boolean {
  return listDescendants(node).some((each) => {
    const table = getCallee(each) === 'table' ? resolve(listArguments(each)[0], scope).node : undefined;
    if (table && !isKind(table, 'StringLiteralExpression')) return true;
    const name = table?.LiteralValue ?? getName(each);
    const bound = scope.get(name);
    return name === '_startTime' || name === '_endTime' || (bound && dependsOnWindow(bound.node, bound.scope));
  });
}

/** A sum of multiples of `_startTime`, `_endTime` and one tick. Every other expression has NaN as its factors. */
function evaluate(expression: Node, outer: Scope): number[] {
  const { node, scope } = resolve(expression, outer);
  const [left, right] = [node.Left, node.Right].map((side) => (side ? evaluate(side, scope) : []));
  switch (getNodeKind(node)) {
    case 'TimespanLiteralExpression':
      return [0, 0, Number(String(node.LiteralValue.getTicks()))];
    case 'LongLiteralExpression':
      return [0, 0, Number(getNodeText(node))];
    case 'AddExpression':
      return left.map((factor, index) => factor + right[index]);
    case 'SubtractExpression':
      return left.map((factor, index) => factor - right[index]);
    case 'MultiplyExpression':
      return [left[0] || right[0] ? NaN : 0, left[1] || right[1] ? NaN : 0, left[2] * right[2]];
    default:
      return { _startTime: [1, 0, 0], _endTime: [0, 1, 0] }[getName(node) ?? ''] ?? [NaN, NaN, NaN];
  }
}

function listConjuncts(node: Node): Node[] {
  if (isKind(node, 'ParenthesizedExpression')) return listConjuncts(node.Expression);
  return isKind(node, 'AndExpression') ? [node.Left, node.Right].flatMap(listConjuncts) : [node];
}

/** The inclusive bounds that a condition puts on a column, each with the factors of `evaluate`. */
function listBounds(node: Node, scope: Scope): [column: string | undefined, bound: string][] {
  const operator: string = node.Operator?.Text ?? '';
  if (operator === 'between')
    return [
      [getName(node.Left), `>=${evaluate(node.Right.First, scope).join()}`],
      [getName(node.Left), `<=${evaluate(node.Right.Second, scope).join()}`],
    ];
  if (!/^[<>]=?$/.test(operator)) reject('not a comparison', node);
  const isMirrored = dependsOnWindow(node.Left, scope);
  const [column, operand] = isMirrored ? [node.Right, node.Left] : [node.Left, node.Right];
  const isLower = operator.startsWith('>') !== isMirrored;
  const [start, end, ticks] = evaluate(operand, scope);
  const inclusiveTicks = operator.endsWith('=') ? ticks : ticks + (isLower ? 1 : -1);
  return [[getName(column), `${isLower ? '>=' : '<='}${[start, end, inclusiveTicks].join()}`]];
}

function checkRowWise(node: Node, scope: Scope): void {
  const isSubquery = (each: Node): boolean => /^(Pipe|ToScalar|MvApplySubquery)Expression$/.test(getNodeKind(each));
  for (const call of listDescendants(node, isSubquery).filter(getCallee)) {
    const bound = scope.get(getCallee(call));
    if (bound) checkRowWise(bound.node, bound.scope);
    else if (WINDOW_FUNCTIONS.test(getCallee(call)) || !BUILT_IN_FUNCTIONS.includes(getCallee(call)))
      reject('not row-wise', call);
  }
}

class Checker {
  readonly #edgeTimes: number[];
  readonly #assignedNames: string[];

  constructor(root: Node, edgeTimes: number[]) {
    this.#edgeTimes = edgeTimes;
    this.#assignedNames = listDescendants(root, (node) => isKind(node, 'FunctionParameters'))
      .filter((node) => isKind(node, 'NameDeclaration') && !isKind(node.Parent, 'LetStatement'))
      .map(({ SimpleName }) => SimpleName);
  }

  checkTable(expression: Node, outer: Scope): TimeColumns {
    if (!dependsOnWindow(expression, outer)) return undefined;
    const { node, scope } = resolve(expression, outer);
    if (isKind(node, 'UnionOperator')) return this.#checkUnion(node, [], scope);
    if (!isKind(node, 'PipeExpression')) return dependsOnWindow(node, scope) ? reject('not a pipe', node) : undefined;
    if (isKind(node.Operator, 'FilterOperator')) return this.#checkFilters(node, scope);
    const input = this.checkTable(node.Expression, scope) ?? reject('unfiltered input', node.Operator);
    return this.#checkOperator(node.Operator, input, scope);
  }

  #checkFilters(pipe: Node, scope: Scope): TimeColumns {
    const conjuncts: Node[] = [];
    let node = pipe;
    for (; isKind(node, 'PipeExpression') && isKind(node.Operator, 'FilterOperator'); node = node.Expression)
      conjuncts.push(...listConjuncts(node.Operator.Condition));
    for (const conjunct of conjuncts) checkRowWise(conjunct, scope);
    const input = this.checkTable(node, scope);
    const bounds = conjuncts.filter((each) => dependsOnWindow(each, scope)).flatMap((each) => listBounds(each, scope));
    if (bounds.length === 0) return input;
    const isShadowed = (name = ''): boolean => scope.has(name) && this.#assignedNames.includes(name);
    if (
      conjuncts
        .flatMap((each) => listDescendants(each))
        .map(getName)
        .some(isShadowed)
    )
      reject('shadowed', pipe);
    const [column, other] = new Set(bounds.map(([name]) => name));
    const isExact = [...new Set(bounds.map(([, bound]) => bound))].sort().join(' ') === '<=0,1,0 >=1,0,0';
    if (!isExact || !column || other || scope.has(column) || input?.includes(column) === false)
      reject('inexact filter', pipe);
    return input ?? [column];
  }

  #checkUnion(node: Node, inputs: string[][], scope: Scope): string[] {
    const legs = getListItems(node.Expressions).map((leg) => this.checkTable(leg, scope) ?? reject('unfiltered', leg));
    return [...inputs, ...legs].reduce((common, leg) => common.filter((name) => leg.includes(name)));
  }

  #checkJoin(node: Node, left: string[], scope: Scope): string[] {
    const clause = node.ConditionClause ?? node.LookupClause;
    const kind = getParameter(node, 'kind') ?? (node.LookupClause ? 'leftouter' : 'innerunique');
    if (dependsOnWindow(clause, scope)) reject('window in the keys', clause);
    const right = this.checkTable(node.Expression, scope);
    if (!right) return LEFT_JOINS.includes(kind) ? left : reject('depends on other left rows', node);
    const keys = getListItems(clause.Expressions).map(getName);
    if (!left.some((name) => right.includes(name) && keys.includes(name))) reject('no time key', node);
    return [...LEFT_JOINS, 'innerunique'].includes(kind) ? left : [];
  }

  #isInWindow(node: Node, input: string[], scope: Scope): boolean {
    if (getName(node)) return input.includes(node.SimpleName);
    const [time, size] = listArguments(node);
    const isBin = ['bin', 'floor'].includes(getCallee(node));
    if (isBin && listDescendants(size).some((each) => this.#assignedNames.includes(getName(each) ?? ''))) return false;
    const ticks = isBin ? evaluate(size, scope)[2] : getCallee(node) === 'startofday' && !size ? TICKS_PER_DAY : NaN;
    const isEdgeOfBin = (edge: number): boolean => (edge - Date.parse('0001-01-01')) % (ticks / TICKS_PER_MS) === 0;
    return this.#edgeTimes.every(isEdgeOfBin) && this.#isInWindow(time, input, scope);
  }

  /** For each column that `list` may assign: its name, and whether its value lies in the window. */
  #listOutputs(list: Node, input: string[], scope: Scope): [name: string, isInWindow: boolean][] {
    return getListItems(list).flatMap((item): [string, boolean][] => {
      if (isKind(item, 'CompoundNamedExpression'))
        return getListItems(item.Names.Names).map(({ SimpleName }) => [SimpleName, false]);
      if (isKind(item, 'SimpleNamedExpression'))
        return [[item.Name.SimpleName, this.#isInWindow(item.Expression, input, scope)]];
      const name = getName(item) ?? listArguments(item).map(getName)[0] ?? '';
      return [[name, this.#isInWindow(item, input, scope)]];
    });
  }

  #checkOperator(node: Node, input: string[], scope: Scope): string[] {
    const kind = getNodeKind(node).replace(/Operator$/, '');
    if (kind === 'Union') return this.#checkUnion(node, [input], scope);
    if (kind === 'Join' || kind === 'Lookup') return this.#checkJoin(node, input, scope);
    if (dependsOnWindow(node, scope)) reject('window outside a filter', node);
    checkRowWise(node, scope);
    const listTimeOutputs = (list: Node): string[] =>
      this.#listOutputs(list, input, scope).flatMap(([name, isInWindow]) => (isInWindow ? name : []));
    const unmentioned = input.filter((name) => !listDescendants(node).some(({ SimpleName }) => SimpleName === name));
    switch (kind) {
      case 'Extend': {
        const assigned = this.#listOutputs(node.Expressions, input, scope).map(([name]) => name);
        return [...input.filter((name) => !assigned.includes(name)), ...listTimeOutputs(node.Expressions)];
      }
      case 'Project':
      case 'ProjectKeep':
        return listTimeOutputs(node.Expressions);
      case 'ProjectRename':
        return [...unmentioned, ...listTimeOutputs(node.Expressions)];
      case 'ProjectReorder':
      case 'Sort':
        return input;
      case 'ProjectAway':
      case 'Parse':
      case 'ParseWhere':
      case 'ParseKv':
      case 'MvExpand':
      case 'MvApply':
        return unmentioned;
      case 'Distinct':
      case 'Summarize': {
        const list = (kind === 'Distinct' ? node : node.ByClause)?.Expressions ?? reject('no keys', node);
        const keys = getNodeText(list) === '*' ? input : listTimeOutputs(list);
        return keys.length > 0 && !node.ByClause?.BinClause ? keys : reject('no time key', node);
      }
      default:
        return reject('unknown operator', node);
    }
  }
}

/** Returns the result's time columns, or throws `NotDistributive`. `edgeTimes` are consecutive edges of the grid. */
export function checkDistributive(body: string, edgeTimes: number[]): string[] {
  const code = KustoCode.Parse(body);
  if (code.GetSyntaxDiagnostics().Count > 0) reject('syntax error', code.Syntax);
  const statements = getListItems(code.Syntax.Statements);
  const [result, other] = statements.filter((statement) => !isKind(statement, 'LetStatement'));
  if (other || !isKind(result, 'ExpressionStatement')) reject('not one query', code.Syntax);
  const scope = declareAll(statements.slice(0, statements.indexOf(result)), new Map());
  return new Checker(code.Syntax, edgeTimes).checkTable(result.Expression, scope) ?? reject('no window', result);
}
