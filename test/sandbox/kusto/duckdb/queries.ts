// Whole queries as SQL: `let` statements, the sources of rows, and the pipes between operators.
import type { Database, Table } from '../catalog.ts';
import type { Source } from '../engine.ts';
import { KustoError, createUnsupportedError } from '../errors.ts';
import { type Scope, getArguments, declareStatement, expandCall, translateScalar, stripName } from './expressions.ts';
import { MissingTable, OPERATORS, translateUnion, createValuesRelation } from './operators.ts';
import {
  type Node,
  getNodeColumns,
  getListItems,
  getNodeKind,
  parseSource,
  parseFunction,
  getNodeText,
} from './parser.ts';
import { type Relation, convertScalar, buildSelect, selectAll } from './sql.ts';

function translateRange(node: Node, scope: Scope): Relation {
  const columns = getNodeColumns(node);
  const [{ type }] = columns;
  if (type === 'real') throw createUnsupportedError('a range of real numbers');
  const bounds = [node.From, node.To, node.Step].map((bound) => convertScalar(translateScalar(bound, scope), 'long'));
  return buildSelect(
    columns,
    [type === 'datetime' ? 'from_ticks(n)' : 'n'],
    `FROM generate_series(${bounds.join(', ')}) AS series(n)`,
  );
}

function translateDatatable(node: Node, scope: Scope): Relation {
  const columns = getNodeColumns(node);
  const cells = getListItems(node.Values).map((value, index) =>
    convertScalar(translateScalar(value, scope), columns[index % columns.length].type),
  );
  return createValuesRelation(
    columns,
    Array.from({ length: cells.length / columns.length }, (_, row) =>
      cells.slice(row * columns.length, (row + 1) * columns.length),
    ),
  );
}

/** One relation for each query statement of the source. */
export function compileQuery(source: Source, scan: (table: Table) => Relation): Relation[] {
  /** The name of each common table expression, by its SQL. */
  const commonTables = new Map<string, string>();

  /** A `let` is translated at each reference, but its SQL is emitted once. */
  function nameRelation(relation: Relation): Relation {
    if (relation.filteredFrom) return relation;
    return {
      ...relation,
      ...selectAll(`FROM ${commonTables.getOrInsert(relation.sql, `let_${commonTables.size}`)} WHERE true`),
    };
  }

  function translateStatement(node: Node, scope: Scope): Relation {
    commonTables.clear();
    const relation = tabular(node, scope);
    if (commonTables.size === 0) return relation;
    const definitions = [...commonTables].map(([sql, name]) => `${name} AS (${sql})`);
    return { ...relation, filteredFrom: undefined, sql: `WITH ${definitions.join(', ')} ${relation.sql}` };
  }

  function findFunction(name: string, { database, callStack }: Scope): { node: Node; scope: Scope } | undefined {
    const stored = database.functions.get(name);
    if (!stored) return undefined;
    const qualifiedName = `${database.name}.${name}`;
    if (callStack.includes(qualifiedName))
      throw new KustoError(400, `Semantic error: Recursive call to function '${name}' is not allowed.`);
    const { declaration, resolveLiteral } = parseFunction(stored, { database, catalog: source.catalog });
    return { node: declaration, scope: createScope(database, resolveLiteral, [...callStack, qualifiedName]) };
  }

  function createScope(database: Database, resolveLiteral: Scope['resolveLiteral'], callStack: string[]): Scope {
    return { columns: [], lets: new Map(), database, callStack, findFunction, resolveLiteral, tabular };
  }

  function tabular(node: Node, outer: Scope): Relation {
    const scope = { ...outer, columns: [], hasOrigin: false };
    switch (getNodeKind(node)) {
      case 'NameReference': {
        const declared = expandCall(node.SimpleName, [], scope) ?? scope.lets.get(node.SimpleName);
        if (declared) return nameRelation(tabular(declared.node, declared.scope));
        const table = scope.database.tables.get(scope.resolveLiteral(node.SimpleName));
        if (!table) throw new MissingTable(node.SimpleName);
        return scan(table);
      }
      case 'FunctionCallExpression': {
        const body = expandCall(node.Name.SimpleName, getArguments(node), scope);
        if (body) return tabular(body.node, body.scope);
        const name: unknown = getArguments(node)[0]?.LiteralValue;
        if (node.Name.SimpleName !== 'table' || typeof name !== 'string') break;
        const table = scope.database.tables.get(scope.resolveLiteral(name));
        if (!table) throw new MissingTable(name);
        return { ...scan(table), usesTableFunction: true };
      }
      case 'PathExpression': {
        const call = node.Expression;
        if (getNodeKind(call) !== 'FunctionCallExpression' || call.Name.SimpleName !== 'database') break;
        const name: unknown = getArguments(call)[0]?.LiteralValue;
        if (typeof name !== 'string') break;
        const database = source.catalog.database(name);
        const { Selector } = node;
        const isCall = getNodeKind(Selector) === 'FunctionCallExpression';
        const entity: string = isCall ? Selector.Name.SimpleName : Selector.SimpleName;
        const stored = findFunction(entity, { ...scope, database });
        const body = stored && expandCall(entity, isCall ? getArguments(Selector) : [], scope, stored);
        if (body) return tabular(body.node, body.scope);
        return isCall ? tabular(Selector, { ...scope, database }) : scan(database.table(scope.resolveLiteral(entity)));
      }
      case 'PipeExpression': {
        const operator = OPERATORS[getNodeKind(node.Operator)];
        if (!operator) throw createUnsupportedError(getNodeText(node.Operator));
        const input = tabular(node.Expression, scope);
        return operator(node.Operator, input, { ...scope, columns: input.columns, hasOrigin: input.hasOrigin });
      }
      case 'ParenthesizedExpression':
      case 'MaterializeExpression':
        return tabular(node.Expression, scope);
      case 'UnionOperator':
        return translateUnion(node, [], scope);
      case 'PrintOperator':
        return buildSelect(
          getNodeColumns(node),
          getListItems(node.Expressions).map((item) => translateScalar(stripName(item), scope).sql),
          '',
        );
      case 'RangeOperator':
        return translateRange(node, scope);
      case 'DataTableExpression':
        return translateDatatable(node, scope);
    }
    throw createUnsupportedError(getNodeText(node));
  }

  const { statements, resolveLiteral } = parseSource(source);
  let scope = createScope(source.database, resolveLiteral, []);
  const relations: Relation[] = [];
  for (const statement of statements) {
    const kind = getNodeKind(statement);
    if (kind === 'ExpressionStatement') relations.push(translateStatement(statement.Expression, scope));
    // Request options change how Kusto runs a query, not what it means.
    else if (kind !== 'SetOptionStatement') scope = declareStatement(statement, scope);
  }
  if (relations.length === 0) throw new KustoError(400, 'Semantic error: No tabular expression statement found.');
  return relations;
}
