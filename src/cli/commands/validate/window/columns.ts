// The operators that set, drop and group columns.
import { matchesWildcard } from '../../../../kql/analysis/reads.ts';
import { getCalledName, findChild, getChildren, isAggregate, type Syntax } from '../language/syntax.ts';
import { type Flow, groupFlow, markTotalled, projectFlow, withBounds, withColumn } from './flow.ts';
import { evaluateScalar } from './scalars.ts';
import type { Scope } from './scope.ts';
import { computeValue, createUnknownValue, deriveBound, type Value } from './values.ts';

/** These aggregates select values and total nothing, so they suit a dimension table. */
const SELECTING_AGGREGATE = /^(arg_?(max|min)|(take_)?any|make_?(set|list|bag)(_with_nulls)?|min|max)(_?if)?$/;
/** These return their arguments as columns of the same names. */
const ROW_AGGREGATE = /^(arg_max|arg_min|take_any)$/;

/** Kusto names `bin(At, 1h)` after its column, and `max(At)` max_At. */
function getColumnName(node: Syntax): string {
  const [called = '', argument] = [getCalledName(node), findChild(node, 'ArgumentList')?.name];
  const name =
    node.kind === 'SimpleNamedExpression'
      ? findChild(node, 'Name')?.name
      : node.kind === 'CompoundNamedExpression'
        ? findChild(node, 'Names', 'Names')?.name
        : /^(bin|bin_at|floor|todatetime)$/.test(called)
          ? argument
          : argument && isAggregate(called)
            ? `${called}_${argument}`
            : node.name;
  return name ?? `Column${node.offset}`;
}

export function applyAssignments(expressions: readonly Syntax[], scope: Scope, flow: Flow): Flow {
  return expressions.reduce(
    (row, expression) => withColumn(row, getColumnName(expression), evaluateScalar(expression, scope, row)),
    flow,
  );
}

function dropColumns(flow: Flow, names: readonly string[]): Flow {
  return names.reduce((row, name) => withColumn(row, name, createUnknownValue([])), flow);
}

/** The columns that `pattern` matches, among those that the body sets or filters. */
function expandPattern(pattern: string, { columns, bounds }: Flow): string[] {
  if (!pattern.includes('*')) return [pattern];
  const known = [...columns.keys(), ...bounds.flatMap(({ column }) => column ?? [])];
  return known.filter((name) => matchesWildcard(pattern, name));
}

export function applyRename(expressions: readonly Syntax[], scope: Scope, flow: Flow): Flow {
  const newNames = new Set(expressions.map(getColumnName));
  const oldNames = expressions.flatMap((expression) => findChild(expression, 'Expression')?.name ?? []);
  return dropColumns(
    applyAssignments(expressions, scope, flow),
    oldNames.filter((name) => !newNames.has(name)),
  );
}

/** For `project`, `project-keep` and `project-away`. */
export function applyProject(node: Syntax, scope: Scope, flow: Flow): Flow {
  const expressions = getChildren(node, 'Expressions');
  const names = expressions.map(getColumnName);
  if (node.kind === 'ProjectAwayOperator')
    return dropColumns(
      flow,
      names.flatMap((name) => expandPattern(name, flow)),
    );
  const hasPattern = expressions.some(({ kind, name }) => kind === 'StarExpression' || name?.includes('*'));
  return hasPattern ? flow : projectFlow(applyAssignments(expressions, scope, flow), names, node);
}

const hasStar = (node: Syntax): boolean => node.kind === 'StarExpression' || node.children.some(hasStar);

/** The aggregate functions that an expression calls, however their results are converted. */
function listAggregateNames(node: Syntax): string[] {
  const called = getCalledName(node);
  return called && isAggregate(called) ? [called] : node.children.flatMap(listAggregateNames);
}

function isSelection(aggregate: Syntax): boolean {
  const names = listAggregateNames(aggregate);
  return names.length > 0 && names.every((name) => SELECTING_AGGREGATE.test(name));
}

export function applySummarize(
  operator: Syntax,
  keys: readonly Syntax[],
  aggregates: readonly Syntax[],
  scope: Scope,
  flow: Flow,
): Flow {
  // `distinct *` and arg_max(At, *) keep columns that they do not name.
  if (keys.some(hasStar)) return flow;
  const keepsColumns = aggregates.some(hasStar);
  const toColumn = (node: Syntax): [string, Value] => [getColumnName(node), evaluateScalar(node, scope, flow)];
  const by = keys.map(toColumn);
  const outputs = aggregates.flatMap((node) => {
    const call = findChild(node, 'Expression') ?? node;
    if (!ROW_AGGREGATE.test(getCalledName(call) ?? '')) return node;
    const args = getChildren(call, 'ArgumentList');
    return call === node ? args : [node, ...args.slice(1)];
  });
  const rows: Flow = {
    ...groupFlow(
      flow,
      by.map(([, value]) => value),
    ),
    projection: keepsColumns ? flow.projection : operator,
    columns: new Map([...(keepsColumns ? flow.columns : []), ...outputs.map(toColumn), ...by]),
  };
  return aggregates.every(isSelection) ? rows : markTotalled(rows);
}

export function applyMakeSeries(node: Syntax, scope: Scope, flow: Flow): Flow {
  const [range, axis] = [findChild(node, 'RangeClause'), findChild(node, 'OnClause', 'Expression')];
  const [from, to, step] = ['From', 'To', 'Step'].map((clause, index) =>
    evaluateScalar(
      findChild(range, `MakeSeries${clause}Clause`, 'Expression') ?? getChildren(range, 'Arguments')[index],
      scope,
      flow,
    ),
  );
  if (!range || !axis || !from || !to || !step) return flow;
  const time = evaluateScalar(axis, scope, flow);
  const cut = withBounds(flow, [...deriveBound(from, time, false, range), ...deriveBound(time, to, true, range)]);
  const bucket = computeValue(from.at ? 'bin_at' : 'bin', from.at ? [time, step, from] : [time, step], range);
  const key = bucket ?? createUnknownValue([time]);
  const rows = applySummarize(node, getChildren(findChild(node, 'ByClause'), 'Expressions'), [], scope, cut);
  return withColumn(markTotalled(groupFlow({ ...rows, groupings: cut.groupings }, [key])), getColumnName(axis), key);
}
