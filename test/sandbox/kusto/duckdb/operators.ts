// KQL's tabular operators as SQL. The parser has already resolved each one's output columns.
import { KustoError, createUnsupportedError } from '../errors.ts';
import { type Column, createSchemaResult } from '../results.ts';
import { type Scope, getArguments, translateScalar, stripName } from './expressions.ts';
import { translatePercentile } from './functions.ts';
import { type Node, getNodeColumns, getListItems, getNodeKind, getNodeText } from './parser.ts';
import {
  ORIGIN,
  type Relation,
  buildCastSelect,
  buildFromClause,
  buildSelect,
  convertScalar,
  formatNull,
  quoteString,
  replaceNullString,
  selectAll,
} from './sql.ts';

/** `scope.columns` are the input's. */
type Operator = (node: Node, input: Relation, scope: Scope) => Relation;

const expressions = (list: Node, scope: Scope): string[] =>
  getListItems(list).map((item) => translateScalar(stripName(item), scope).sql);

function position({ columns }: Relation, name: string): string {
  const index = columns.findIndex((column) => column.name === name);
  if (index < 0) throw createUnsupportedError(`this use of the column ${name}`);
  return `c${index}`;
}

/** Hints change only how Kusto runs a query, so they are ignored. */
function getKindParameter(node: Node, fallback: string, known: string[] = []): string {
  const parameters = getListItems(node.Parameters).filter(
    ({ Name }) => !Name.SimpleName.startsWith('hint.') && !known.includes(Name.SimpleName),
  );
  const other = parameters.find(({ Name }) => Name.SimpleName !== 'kind');
  if (other) throw createUnsupportedError(getNodeText(other));
  return parameters.length > 0 ? getNodeText(parameters[0].Expression) : fallback;
}

export function createValuesRelation(columns: Column[], rows: string[][]): Relation {
  if (rows.length === 0)
    return buildSelect(
      columns,
      columns.map(({ type }) => formatNull(type)),
      'WHERE false',
    );
  return buildCastSelect(
    columns,
    columns.map((_, index) => `col${index}`),
    `FROM (VALUES ${rows.map((row) => `(${row.join(', ')})`).join(', ')})`,
  );
}

/** A name that the parser accepted, as it does in a fuzzy union, although there is no such table. */
export class MissingTable extends KustoError {
  constructor(name: string) {
    super(400, `Semantic error: Failed to resolve table expression named '${name}'.`);
  }
}

function resolveLegs(node: Node, scope: Scope): Relation[] {
  const fuzzy = getListItems(node.Parameters).some(
    ({ Name, Expression }) => Name.SimpleName === 'isfuzzy' && getNodeText(Expression) === 'true',
  );
  return getListItems(node.Expressions).flatMap((leg) => {
    try {
      return scope.tabular(leg, scope);
    } catch (error) {
      if (fuzzy && error instanceof MissingTable) return [];
      throw error;
    }
  });
}

export function translateUnion(node: Node, first: Relation[], scope: Scope): Relation {
  if (getKindParameter(node, 'outer', ['isfuzzy']) !== 'outer') throw createUnsupportedError('union kind=inner');
  const inputs = [...first, ...resolveLegs(node, scope)];
  if (inputs.length === 0)
    throw new KustoError(400, 'Semantic error: union must have at least one operand that can be resolved.');
  const columns = getNodeColumns(node);
  const hasOrigin = inputs.every((leg) => leg.hasOrigin);
  const legs = inputs.map((leg) => {
    // A name that comes with several types becomes one column for each, such as Value_long and Value_real.
    const indexes = columns.map(({ name, type }) =>
      leg.columns.findIndex((own) => own.type === type && [own.name, `${own.name}_${type}`].includes(name)),
    );
    return buildSelect(
      columns,
      indexes.map((source, index) => (source < 0 ? formatNull(columns[index].type) : `c${source}`)),
      hasOrigin ? `, ${ORIGIN} ${buildFromClause(leg)}` : buildFromClause(leg),
    ).sql;
  });
  return { columns, hasOrigin, sql: legs.join(' UNION ALL ') };
}

const keepByName: Operator = (node, input) => {
  const columns = getNodeColumns(node);
  return buildSelect(
    columns,
    columns.map(({ name }) => position(input, name)),
    buildFromClause(input),
  );
};

const extend: Operator = (node, input, scope) => {
  const columns = getNodeColumns(node);
  const { named = [], unnamed = [] } = Object.groupBy(getListItems(node.Expressions), (item) =>
    stripName(item) === item ? 'unnamed' : 'named',
  );
  const sources = columns.map(({ name }, index) => {
    const assigned =
      named.findLast((item) => item.Name.SimpleName === name)?.Expression ??
      (index >= input.columns.length ? unnamed.shift() : undefined);
    return assigned ? translateScalar(assigned, scope).sql : position(input, name);
  });
  if (unnamed.length > 0) throw createUnsupportedError(`${getNodeText(node)} (name each column)`);
  if (!input.hasOrigin) return buildSelect(columns, sources, buildFromClause(input));
  return {
    ...input,
    filteredFrom: undefined,
    ...buildSelect(columns, sources, `, ${ORIGIN} ${buildFromClause(input)}`),
  };
};

/** One aggregate can produce several columns. */
function aggregate(node: Node, scope: Scope, keyNames: string[]): string[] {
  const name = getNodeKind(node) === 'FunctionCallExpression' ? node.Name.SimpleName : '';
  if (!['percentiles', 'arg_max', 'arg_min'].includes(name)) return [translateScalar(node, scope).sql];
  const [first, ...others] = getArguments(node).map(stripName);
  const value = translateScalar(first, scope);
  if (name === 'percentiles') return others.map((rank) => translatePercentile(value, translateScalar(rank, scope)));
  const taken = new Set([...keyNames, first.SimpleName]);
  const remaining = scope.columns.flatMap(({ name: column, type }, index) =>
    taken.has(column) ? [] : { sql: `c${index}`, type },
  );
  const returned = others.flatMap((other) =>
    getNodeKind(other) === 'StarExpression' ? remaining : translateScalar(other, scope),
  );
  return [value, ...returned].map(({ sql, type }) => replaceNullString(`${name}_null(${sql}, ${value.sql})`, type));
}

const summarize: Operator = (node, input, scope) => {
  const columns = getNodeColumns(node);
  const keys = node.ByClause ? expressions(node.ByClause.Expressions, scope) : [];
  const keyNames = columns.slice(0, keys.length).map(({ name }) => name);
  const aggregates = getListItems(node.Aggregates).flatMap((item) => aggregate(stripName(item), scope, keyNames));
  const grouping = keys.length > 0 ? `GROUP BY ${keys.map((_, index) => index + 1).join(', ')}` : '';
  return buildSelect(columns, [...keys, ...aggregates], `${buildFromClause(input)} ${grouping}`);
};

/** Expands columns that hold arrays in parallel, and pads the shorter arrays with nulls. */
const expandArrays: Operator = (node, input) => {
  if (node.RowLimitClause) throw createUnsupportedError('mv-expand with a limit');
  getKindParameter(node, '', ['with_itemindex']);
  const columns = getNodeColumns(node);
  const arrays = getListItems(node.Expressions).map(({ Expression }) => position(input, Expression.SimpleName));
  const lengths = arrays.map((array) => `json_array_length(${array})::BIGINT`);
  const indexes = `unnest(range(greatest(${lengths.join(', ')}))) AS item_index`;
  const items = arrays.map((array) => `unnest(${array}::JSON[]) AS ${array}`);
  const sources = columns.map(({ name, type }) => {
    if (!input.columns.some((column) => column.name === name)) return 'item_index';
    const sql = position(input, name);
    return arrays.includes(sql) ? convertScalar({ sql, type: 'dynamic' }, type) : sql;
  });
  return buildCastSelect(
    columns,
    sources,
    `FROM (SELECT * REPLACE (${items.join(', ')}), ${indexes} ${buildFromClause(input)})`,
  );
};

function ordering(node: Node, scope: Scope): string {
  const clause = getNodeKind(node) === 'OrderedExpression' ? node.Ordering : undefined;
  const direction = clause?.AscOrDescKeyword?.Text || 'desc';
  const nulls = clause?.NullsClause?.FirstOrLastKeyword.Text ?? (direction === 'asc' ? 'first' : 'last');
  return `${translateScalar(clause ? node.Expression : node, scope).sql} ${direction} NULLS ${nulls}`;
}

function joinKeys(clause: Node, left: Relation, right: Relation): [string, string][] {
  if (!clause || getNodeKind(clause) !== 'JoinOnClause') throw createUnsupportedError('a join without "on"');
  const keysOf = (key: Node): [string, string][] => {
    if (getNodeKind(key) === 'NameReference')
      return [[position(left, key.SimpleName), position(right, key.SimpleName)]];
    if (getNodeKind(key) === 'AndExpression') return [...keysOf(key.Left), ...keysOf(key.Right)];
    const side = (name: string) =>
      [key.Left, key.Right].find((path) => path?.Expression?.SimpleName === name)?.Selector.SimpleName;
    if (getNodeKind(key) !== 'EqualExpression' || !side('$left') || !side('$right'))
      throw createUnsupportedError(`the join condition ${getNodeText(key)}`);
    return [[position(left, side('$left')), position(right, side('$right'))]];
  };
  return getListItems(clause.Expressions).flatMap(keysOf);
}

const JOINS: Record<string, string> = {
  innerunique: 'INNER',
  inner: 'INNER',
  leftouter: 'LEFT',
  rightouter: 'RIGHT',
  fullouter: 'FULL',
  leftsemi: 'SEMI',
  leftanti: 'ANTI',
};

const join: Operator = (node, left, scope) => {
  const isLookup = getNodeKind(node) === 'LookupOperator';
  const kind = getKindParameter(node, isLookup ? 'leftouter' : 'innerunique');
  if (!JOINS[kind]) throw createUnsupportedError(`join kind=${kind}`);
  const right = scope.tabular(node.Expression, scope);
  const keys = joinKeys(isLookup ? node.LookupClause : node.ConditionClause, left, right);
  const leftRows =
    kind === 'innerunique'
      ? `SELECT DISTINCT ON (${keys.map(([key]) => key).join(', ')}) * ${buildFromClause(left)}`
      : left.sql;
  const hidden = (column: string) =>
    kind === 'leftsemi' || kind === 'leftanti' || (isLookup && keys.some(([, key]) => key === column));
  const sources = [
    ...left.columns.map((_, index) => `l.c${index}`),
    ...right.columns.flatMap((_, index) => (hidden(`c${index}`) ? [] : `r.c${index}`)),
  ];
  const condition = keys.map(([leftKey, rightKey]) => `l.${leftKey} = r.${rightKey}`).join(' AND ');
  const columns = getNodeColumns(node);
  return buildSelect(
    columns,
    JOINS[kind] === 'INNER' ? sources : sources.map((sql, index) => replaceNullString(sql, columns[index].type)),
    `FROM (${leftRows}) l ${JOINS[kind]} JOIN (${right.sql}) r ON ${condition}`,
  );
};

export const OPERATORS: Record<string, Operator> = {
  FilterOperator: (node, input, scope) => ({
    ...input,
    ...selectAll(
      `${buildFromClause(input)} ${input.filteredFrom ? 'AND' : 'WHERE'} ${translateScalar(node.Condition, scope).sql}`,
    ),
  }),
  ExtendOperator: extend,
  ProjectOperator: (node, input, scope) =>
    buildSelect(getNodeColumns(node), expressions(node.Expressions, scope), buildFromClause(input)),
  ProjectAwayOperator: keepByName,
  ProjectKeepOperator: keepByName,
  ProjectReorderOperator: keepByName,
  ProjectRenameOperator: (node, input) => ({ sql: input.sql, columns: getNodeColumns(node) }),
  MvExpandOperator: expandArrays,
  SummarizeOperator: summarize,
  DistinctOperator: (node, input, scope) => {
    const everything = getNodeKind(getListItems(node.Expressions)[0]) === 'StarExpression';
    const keys = everything ? input.columns.map((_, index) => `c${index}`) : expressions(node.Expressions, scope);
    return buildSelect(
      getNodeColumns(node),
      keys,
      `${buildFromClause(input)} GROUP BY ${keys.map((_, index) => index + 1).join(', ')}`,
    );
  },
  CountOperator: (node, input) => buildSelect(getNodeColumns(node), ['count(*)'], buildFromClause(input)),
  TakeOperator: (node, input, scope) => ({
    columns: input.columns,
    sql: `SELECT * ${buildFromClause(input)} LIMIT ${translateScalar(node.Expression, scope).sql}`,
  }),
  SortOperator: (node, input, scope) => ({
    columns: input.columns,
    sql: `SELECT * ${buildFromClause(input)} ORDER BY ${getListItems(node.Expressions)
      .map((key) => ordering(key, scope))
      .join(', ')}`,
  }),
  TopOperator: (node, input, scope) => ({
    columns: input.columns,
    sql: `SELECT * ${buildFromClause(input)} ORDER BY ${ordering(node.ByExpression, scope)} LIMIT ${translateScalar(node.Expression, scope).sql}`,
  }),
  UnionOperator: (node, input, scope) => translateUnion(node, [input], scope),
  JoinOperator: join,
  LookupOperator: join,
  GetSchemaOperator: (_node, input) => {
    const { columns, rows } = createSchemaResult(input.columns);
    return createValuesRelation(
      columns,
      rows.map((row) => row.map((cell) => quoteString(String(cell)))),
    );
  },
};
