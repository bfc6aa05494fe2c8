// Analyzes scalar expressions and conditions, for the rows of one source.
import { DAY } from '../../../../model/time/duration.ts';
import { getCalledName, isAggregate, findChild, getChildren, type Syntax } from '../language/syntax.ts';
import { recordSteps } from '../step-limit.ts';
import { getColumnValue, type Flow, getTimeColumns, isWindowDependent } from './flow.ts';
import { expandLocalCall, type Scope } from './scope.ts';
import { parseDatetimeLiteral, parseTimespanLiteral } from './time-functions.ts';
import {
  ANY_WINDOW,
  createTwoSidedBounds,
  type Bound,
  deriveBound,
  createColumnValue,
  computeValue,
  createConstantValue,
  createUnknownValue,
  type Value,
} from './values.ts';

const STEPS_PER_NODE = 20;
const MAX_SPAN_MS = 100 * 365 * DAY;
// The lexer's checks report these, so here they count as using the window.
const CLOCKS = ['now', 'ago'];

export function evaluateScalar(node: Syntax | undefined, scope: Scope, row?: Flow): Value {
  if (!node) return createUnknownValue([]);
  recordSteps(STEPS_PER_NODE);
  const { kind, name, literal, children } = node;
  if (kind === 'DateTimeLiteralExpression') return createConstantValue(parseDatetimeLiteral(String(literal)));
  if (kind === 'TimespanLiteralExpression') return createConstantValue(parseTimespanLiteral(String(literal)));
  if (literal !== undefined) return createConstantValue(literal);
  if (kind === 'NameReference' && name !== undefined) return evaluateName(name, scope, row);
  if (kind === 'SimpleNamedExpression') return evaluateScalar(findChild(node, 'Expression'), scope, row);
  if (kind === 'ToScalarExpression') return evaluateSubquery(findChild(node, 'Expression'), scope);
  if (kind === 'PipeExpression') return evaluateSubquery(node, scope);
  const body = expandLocalCall(node, scope, row);
  if (body) return evaluateScalar(body.node, body.scope);
  const called = getCalledName(node);
  if (called && CLOCKS.includes(called)) return { inputs: [], usesWindow: true };
  const operands = children.filter(
    ({ role }) => role !== 'Name' && !(kind === 'PathExpression' && role === 'Selector'),
  );
  const args = operands.map((operand) => evaluateScalar(operand, scope, row));
  const rest = createUnknownValue(args);
  if (called && isAggregate(called)) return { ...rest, inputs: [...rest.inputs, called], aggregate: true };
  const isWholeDivision = kind === 'DivideExpression' && findChild(node, 'Right')?.kind === 'LongLiteralExpression';
  const value = computeValue(called ?? (isWholeDivision ? 'WholeDivision' : kind), args, node);
  if (value || rest.usesWindow || rest.aggregate || (rest.inputs.length === 0 && called !== 'ingestion_time'))
    return value ?? rest;
  // An expression such as Fields.time may be the row's time, so it is treated as a column.
  const column = formatNode(node);
  return { ...createColumnValue(column), inputs: [...rest.inputs, column] };
}

function formatNode({ kind, name, literal, children }: Syntax): string {
  recordSteps(1);
  return name ?? `${literal ?? kind}(${children.map(formatNode).join()})`;
}

function evaluateName(name: string, scope: Scope, row?: Flow): Value {
  const binding = scope.names.get(name);
  if (row && (!binding || row.columns.has(name))) return getColumnValue(row, name);
  return binding
    ? (binding.value ??= evaluateScalar(binding.node, binding.scope, binding.row))
    : createUnknownValue([]);
}

function evaluateSubquery(node: Syntax | undefined, scope: Scope): Value {
  const flows = scope.flowsOf(node, scope);
  scope.subqueries.push(...flows.map((flow) => ({ ...flow, lookedUp: true })));
  return { inputs: [], usesWindow: flows.some(isWindowDependent), subqueryTimes: flows.flatMap(getTimeColumns) };
}

/** The bounds that a row is within if the condition is true, or with `negated`, false. */
export function extractBounds(node: Syntax | undefined, scope: Scope, row: Flow, negated: boolean = false): Bound[] {
  if (!node) return [];
  const value = (...roles: string[]): Value => evaluateScalar(findChild(node, ...roles), scope, row);
  const within = (role: string): Bound[] => extractBounds(findChild(node, role), scope, row, negated);
  const ordered = (less: string, more: string, strict: boolean): Bound[] =>
    negated
      ? deriveBound(value(more), value(less), !strict, node)
      : deriveBound(value(less), value(more), strict, node);
  const between = (first: Value, last: Value): Bound[] => [
    ...deriveBound(first, value('Left'), false, node),
    ...deriveBound(value('Left'), last, false, node),
  ];
  switch (node.kind) {
    case 'AndExpression':
    case 'OrExpression': {
      const [left, right] = [within('Left'), within('Right')];
      if ((node.kind === 'AndExpression') !== negated) return [...left, ...right];
      return createTwoSidedBounds(node).filter(({ side }) =>
        [left, right].every((bounds) => bounds.some((bound) => bound.side === side)),
      );
    }
    case 'LessThanExpression':
    case 'LessThanOrEqualExpression':
      return ordered('Left', 'Right', node.kind === 'LessThanExpression');
    case 'GreaterThanExpression':
    case 'GreaterThanOrEqualExpression':
      return ordered('Right', 'Left', node.kind === 'GreaterThanExpression');
    case 'EqualExpression':
    case 'NotEqualExpression':
      return (node.kind === 'EqualExpression') === negated ? [] : between(value('Right'), value('Right'));
    case 'BetweenExpression':
    case 'NotBetweenExpression': {
      const [first, second] = [value('Right', 'First'), value('Right', 'Second')];
      const size = (end: Value): number => Math.abs(Number(end.column ? NaN : end.at?.(0, ANY_WINDOW)));
      const isLength = size(second) < MAX_SPAN_MS && !(size(first) < MAX_SPAN_MS);
      const last = isLength ? (computeValue('AddExpression', [first, second], node) ?? first) : second;
      return (node.kind === 'BetweenExpression') === negated ? [] : between(first, last);
    }
  }
  if (getCalledName(node) === 'not') return extractBounds(getChildren(node, 'ArgumentList')[0], scope, row, !negated);
  const body = expandLocalCall(node, scope, row);
  if (body) return extractBounds(body.node, body.scope, row, negated);
  const { usesWindow, inputs, subqueryTimes } = value();
  if (!usesWindow || inputs.length === 0) return [];
  const matchesKeys = subqueryTimes?.length && !subqueryTimes.some((column) => inputs.includes(column));
  return createTwoSidedBounds(node).map((bound) => (matchesKeys ? { ...bound, subqueryTimes } : bound));
}

/** Whether a condition is `false`, or a comparison of literals such as `1 == 0`. */
export function isAlwaysFalse(node: Syntax | undefined): boolean {
  if (node?.kind === 'BooleanLiteralExpression') return node.literal === 0;
  const [left, right] = ['Left', 'Right'].map((role) => findChild(node, role)?.literal);
  if (typeof left !== 'number' || typeof right !== 'number') return false;
  return node?.kind === (left === right ? 'NotEqualExpression' : 'EqualExpression');
}
