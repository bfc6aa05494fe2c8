// Scalar KQL expressions as SQL.
import type { Database } from '../catalog.ts';
import { createUnsupportedError } from '../errors.ts';
import type { Column, ScalarType } from '../results.ts';
import { parseDatetime } from '../time.ts';
import { AGGREGATES, FUNCTIONS, translateBinary } from './functions.ts';
import { type Node, getListItems, getNodeKind, getNodeText, getNodeType } from './parser.ts';
import {
  SQL_TYPES,
  type Relation,
  type Scalar,
  convertScalar,
  formatDatetimeLiteral,
  formatNull,
  quoteString,
  createScalar,
} from './sql.ts';

export interface Scope {
  /** The input row, as c0, c1, ... */
  columns: Column[];
  /** Each `let`, with the scope in which it was declared. */
  lets: ReadonlyMap<string, { node: Node; scope: Scope }>;
  /** Whether the input row still has the ORIGIN columns. */
  hasOrigin?: boolean;
  /** Where names of tables and stored functions are resolved. */
  database: Database;
  /** The stored functions that are being expanded, outermost first. */
  callStack: readonly string[];
  /** The declaration of a stored function of `scope.database`, with the scope of its body. */
  findFunction(name: string, scope: Scope): { node: Node; scope: Scope } | undefined;
  /** The value of a datetime literal, a string literal or a table's name, which may be a placeholder. */
  resolveLiteral(value: string): string;
  tabular(node: Node, scope: Scope): Relation;
}

export const getArguments = (call: Node): Node[] => getListItems(call.ArgumentList.Expressions);
export const stripName = (node: Node): Node => (getNodeKind(node) === 'SimpleNamedExpression' ? node.Expression : node);

export function declareStatement(statement: Node, scope: Scope): Scope {
  if (getNodeKind(statement) !== 'LetStatement') throw createUnsupportedError(getNodeText(statement));
  return { ...scope, lets: new Map(scope.lets).set(statement.Name.SimpleName, { node: statement.Expression, scope }) };
}

/** The result expression of a `let` lambda or a stored function, in a scope that has its arguments and its own `let` statements. */
export function expandCall(
  name: string,
  args: Node[],
  caller: Scope,
  declared = caller.lets.get(name) ?? caller.findFunction(name, caller),
): { node: Node; scope: Scope } | undefined {
  if (!declared || getNodeKind(declared.node) !== 'FunctionDeclaration') return undefined;
  const { Parameters, Body } = declared.node;
  const lets = new Map(declared.scope.lets);
  for (const [index, { NameAndType, DefaultValue }] of getListItems(Parameters.Parameters).entries()) {
    if (getNodeKind(NameAndType.Type) !== 'PrimitiveTypeExpression')
      throw createUnsupportedError('a tabular parameter');
    if (args[index] && stripName(args[index]) !== args[index]) throw createUnsupportedError('a named argument');
    lets.set(NameAndType.Name.SimpleName, { node: args[index] ?? DefaultValue.Value, scope: caller });
  }
  const scope = getListItems(Body.Statements).reduce((outer, statement) => declareStatement(statement, outer), {
    ...declared.scope,
    lets,
  });
  return { node: Body.Expression, scope };
}

function translateLiteral(node: Node, scope: Scope): string | undefined {
  const type = getNodeType(node);
  if (type === 'string') return quoteString(scope.resolveLiteral(node.LiteralValue));
  const text = getNodeText(node).replace(/^\w+\(\s*(.*?)\s*\)$/s, '$1');
  if (text === 'null') return formatNull(type);
  if (type === 'datetime')
    return formatDatetimeLiteral(parseDatetime(scope.resolveLiteral(text.replace(/^(['"])(.*)\1$/, '$2'))));
  if (type === 'timespan') return createScalar(String(node.LiteralValue.getTicks()), type).sql;
  if (type === 'guid') return quoteString(text.toLowerCase());
  return /^(true|false|[-+]?(inf|nan|[\d.]+(e[-+]?\d+)?))$/i.test(text)
    ? `${quoteString(text)}::${SQL_TYPES[type]}`
    : undefined;
}

function toJson(node: Node): unknown {
  const kind = getNodeKind(node);
  if (kind === 'JsonArrayExpression') return getListItems(node.Values).map(toJson);
  if (kind === 'JsonObjectExpression')
    return Object.fromEntries(getListItems(node.Pairs).map((pair) => [pair.Name.ValueText, toJson(pair.Value)]));
  if (kind.endsWith('StringLiteralExpression')) return node.LiteralValue;
  try {
    return JSON.parse(getNodeText(node));
  } catch {
    throw createUnsupportedError(`${getNodeText(node)} inside dynamic()`);
  }
}

/** `type` is the reference's, which for a parameter may differ from its argument's. */
function translateReference(name: string, type: ScalarType, scope: Scope): string | undefined {
  const index = scope.columns.findIndex((column) => column.name === name);
  if (index >= 0) return `c${index}`;
  const declared = expandCall(name, [], scope) ?? scope.lets.get(name);
  const value = declared && translateScalar(declared.node, declared.scope);
  return value && (value.type === type ? value : createScalar(value.sql, type)).sql;
}

function translatePackAll({ columns }: Scope): string | undefined {
  const pairs = columns.flatMap(({ name, type }, index) => [
    createScalar(quoteString(name), 'string'),
    { sql: `c${index}`, type },
  ]);
  return FUNCTIONS.bag_pack(pairs, 'dynamic');
}

function translateMember(node: Node, scope: Scope): string | undefined {
  const selector = node.Selector;
  const key = getNodeKind(selector) === 'NameReference' ? selector.SimpleName : selector.Expression?.LiteralValue;
  if (key === undefined || key === null) return undefined;
  const pointer = `/${String(key).replaceAll('~', '~0').replaceAll('/', '~1')}`;
  return `nullif(json_extract(${translateScalar(node.Expression, scope).sql}, ${quoteString(pointer)}), 'null')`;
}

/** The items of `parse_json('["a", "b"]')`, if they are a few strings. A list is planned faster than a subquery. */
function findLiteralStrings(node: Node, scope: Scope): string[] | undefined {
  if (getNodeKind(node) !== 'FunctionCallExpression' || node.Name.SimpleName !== 'parse_json') return undefined;
  const literal: unknown = getArguments(node)[0].LiteralValue;
  const json = typeof literal === 'string' ? scope.resolveLiteral(literal) : '';
  return /^\["[\w .-]*"(,"[\w .-]*"){0,50}\]$/.test(json) ? JSON.parse(json) : undefined;
}

/** The candidates of `in`: a list of scalars, a dynamic array, or the first column of a query. */
function translateCandidates(nodes: Node[], left: Scalar, scope: Scope, fold: (sql: string) => string): string {
  if (nodes[0].ResultType.IsTabular) return `SELECT ${fold('c0')} FROM (${scope.tabular(nodes[0], scope).sql})`;
  const strings = nodes.length === 1 && left.type === 'string' ? findLiteralStrings(nodes[0], scope) : undefined;
  if (strings) return strings.map((text) => fold(quoteString(text))).join(', ');
  const values = nodes.map((node) => translateScalar(node, scope));
  if (values.length > 1 || values[0].type !== 'dynamic') return values.map(({ sql }) => fold(sql)).join(', ');
  return `SELECT ${fold(convertScalar({ sql: 'item', type: 'dynamic' }, left.type))} FROM unnest(${values[0].sql}::JSON[]) AS items(item)`;
}

function translateInfix(node: Node, scope: Scope): string | undefined {
  const operator: string = node.Operator.Text;
  const negation = operator.startsWith('!') ? 'NOT' : '';
  const left = translateScalar(node.Left, scope);
  if (/^!?between$/.test(operator)) {
    const [first, second] = [translateScalar(node.Right.First, scope), translateScalar(node.Right.Second, scope)];
    const last =
      first.type === 'datetime' && second.type === 'timespan'
        ? translateBinary('+', first, second, 'datetime')
        : second.sql;
    return `${left.sql} ${negation} BETWEEN ${first.sql} AND ${last}`;
  }
  if (/^!?in~?$/.test(operator)) {
    const fold = (sql: string) => (operator.endsWith('~') ? `lower(${sql})` : sql);
    const value = left.type === 'dynamic' ? createScalar(convertScalar(left, 'string'), 'string') : left;
    return `${fold(value.sql)} ${negation} IN (${translateCandidates(getListItems(node.Right.Expressions), value, scope, fold)})`;
  }
  if (operator === 'has_any') {
    const terms = getListItems(node.Right.Expressions).map((term) => translateScalar(term, scope));
    if (terms.some(({ type }) => type !== 'string')) return undefined;
    return terms.map((term) => translateBinary('has', left, term, 'bool')).join(' OR ');
  }
  return getNodeKind(node.Right) === 'ExpressionList'
    ? undefined
    : translateBinary(operator, left, translateScalar(node.Right, scope), getNodeType(node));
}

function translate(node: Node, scope: Scope): string | undefined {
  const kind = getNodeKind(node);
  switch (kind) {
    case 'NameReference':
      return translateReference(node.SimpleName, getNodeType(node), scope);
    case 'ParenthesizedExpression':
    case 'UnaryPlusExpression':
      return translateScalar(node.Expression, scope).sql;
    case 'UnaryMinusExpression':
      return `- ${translateScalar(node.Expression, scope).sql}`;
    case 'DynamicExpression':
      return toJson(node.Expression) === null ? 'NULL' : quoteString(JSON.stringify(toJson(node.Expression)));
    case 'PathExpression':
    case 'ElementExpression':
      return translateMember(node, scope);
    case 'ToScalarExpression':
      return node.Expression.ResultType.IsTabular
        ? `(SELECT c0 FROM (${scope.tabular(node.Expression, scope).sql}) LIMIT 1)`
        : translateScalar(node.Expression, scope).sql;
    case 'FunctionCallExpression': {
      const name: string = node.Name.SimpleName;
      const body = expandCall(name, getArguments(node), scope);
      if (body) return translateScalar(body.node, body.scope).sql;
      if (name === 'ingestion_time') return scope.hasOrigin ? 'ingested_at' : undefined;
      if (name === 'extent_tags') return scope.hasOrigin ? 'extent_tags' : undefined;
      if (name === 'pack_all' && getArguments(node).length === 0) return translatePackAll(scope);
      if (name === 'column_ifexists') {
        const [nameArgument, fallback] = getArguments(node);
        return (
          translateReference(nameArgument.LiteralValue, getNodeType(node), { ...scope, lets: new Map() }) ??
          translateScalar(fallback, scope).sql
        );
      }
      const translation = FUNCTIONS[name] ?? AGGREGATES[name];
      return translation?.(
        getArguments(node).map((argument) => translateScalar(argument, scope)),
        getNodeType(node),
      );
    }
    default:
      if (kind.endsWith('LiteralExpression')) return translateLiteral(node, scope);
      return node.Left && node.Operator ? translateInfix(node, scope) : undefined;
  }
}

export function translateScalar(node: Node, scope: Scope): Scalar {
  const sql = translate(node, scope);
  if (sql === undefined) throw createUnsupportedError(getNodeText(node));
  const type = getNodeType(node);
  const kind = getNodeKind(node);
  // `translate` returns these with their SQL type.
  if (/^(NameReference|ParenthesizedExpression|\w*LiteralExpression)$/.test(kind)) return { sql, type };
  return type === 'bool' ? { sql: `(${sql})`, type } : createScalar(sql, type);
}
