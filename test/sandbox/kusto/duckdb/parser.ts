// Microsoft's KQL parser, which also resolves every name and type. The order of the imports matters: both set globals.
import '@kusto/language-service-next/bridge.min.js';
import '@kusto/language-service-next/Kusto.Language.Bridge.min.js';
import type { StoredFunction, Table } from '../catalog.ts';
import type { Source } from '../engine.ts';
import { KustoError } from '../errors.ts';
import { type Column, type ScalarType, parseScalarType } from '../results.ts';
import { quoteName } from '../text.ts';
import { type NamedEntities, createTemplate, findNamedEntities } from './template.ts';

/** The parser is compiled from C#, and its type declarations do not load as a module. */
export type Node = any;

const { KustoCode, GlobalState, Symbols, Syntax } = (globalThis as any).Kusto.Language;
const KIND_NAMES = new Map(Object.entries(Syntax.SyntaxKind).map(([name, value]) => [value, name]));

const toArray = (list: Node): Node[] => Array.from({ length: list.Count }, (_, index) => list.getItem(index));

/** A tree is translated many times, and the parser's accessors are slow. */
function memoize<Value>(compute: (node: Node) => Value): (node: Node) => Value {
  const values = new WeakMap<Node, Value>();
  return (node) => values.getOrInsertComputed(node, compute);
}

export const getNodeKind = (node: Node): string => KIND_NAMES.get(node.Kind) ?? 'Unknown';
export const getNodeText = memoize((node): string => node.ToString(Syntax.IncludeTrivia.Interior));
export const getNodeType = memoize((node): ScalarType => parseScalarType(node.ResultType.Name));
export const getNodeColumns = memoize((node): Column[] =>
  toArray(node.ResultType.Columns).map((column) => ({ name: column.Name, type: parseScalarType(column.Type.Name) })),
);

/** The members of a syntax list, without their separators. */
export const getListItems = memoize((list): Node[] =>
  toArray(list).map((item) => (getNodeKind(item) === 'SeparatedElement' ? item.Element : item)),
);

const CACHED_TREES = 1000;

const tableSymbols = new Map<string, Node>();
const trees = new Map<string, Node[]>();

const formatSchema = ({ columns }: Pick<Table, 'columns'>): string =>
  `(${columns.map(({ name, type }) => `${quoteName(name)}:${type}`).join(',')})`;

function rejectErrors(code: Node, diagnostics: Node, stage: 'Syntax' | 'Semantic'): void {
  const error = toArray(diagnostics).find(({ Severity }) => Severity === 'Error');
  if (!error) return;
  const [line, column] = [{ v: 0 }, { v: 0 }];
  code.TryGetLineAndOffset(error.Start, line, column);
  const kind: [string, string] = [
    stage === 'Syntax' ? 'BadRequest_SyntaxError' : 'General_BadRequest',
    `${stage}Exception`,
  ];
  throw new KustoError(400, `${stage} error: ${error.Message} [line:position=${line.v}:${column.v}]`, kind);
}

function analyze(text: string, database: string, databases: NamedEntities[]): Node[] {
  const symbols = databases.map(
    ({ database: name, tables, functions }) =>
      new Symbols.DatabaseSymbol.ctor(name, [
        ...functions.map(
          (stored) => new Symbols.FunctionSymbol.$ctor16(stored.name, stored.signature, stored.body, null),
        ),
        ...tables.map((table) =>
          tableSymbols
            .getOrInsertComputed(formatSchema(table), (schema) => Symbols.TableSymbol.From(schema))
            .WithName(table.name),
        ),
      ]),
  );
  const state = GlobalState.Default.WithCluster(new Symbols.ClusterSymbol.ctor('sandbox', symbols));
  const code = KustoCode.ParseAndAnalyze(text, state.WithDatabase(state.Cluster.GetDatabase(database)));
  rejectErrors(code, code.GetSyntaxDiagnostics(), 'Syntax');
  rejectErrors(code, code.GetDiagnostics(), 'Semantic');
  return getListItems(code.Syntax.Statements);
}

/** The statements of a valid query. Parsing takes tens of milliseconds, so texts with one template share a tree. */
export function parseSource(source: Source): { statements: Node[]; resolveLiteral: (value: string) => string } {
  const { text, database } = source;
  if (/^(?:\s|\/\/.*\n)*\./.test(text))
    throw new KustoError(400, 'Syntax error: a management command cannot be used as a query.');
  const { template, databases, resolveLiteral } = createTemplate(source);
  const schemas = databases.map(({ database: name, tables, functions }) => [
    name,
    tables.map((table) => table.name + formatSchema(table)),
    functions,
  ]);
  const key = JSON.stringify([database.name, schemas, template]);
  let statements = trees.get(key);
  try {
    statements ??= analyze(template, database.name, databases);
  } catch (error) {
    // Only the text as it was sent gives the error's true position.
    analyze(text, database.name, findNamedEntities(source));
    throw error;
  }
  trees.delete(key);
  trees.set(key, statements);
  if (trees.size > CACHED_TREES) trees.delete(trees.keys().next().value!);
  return { statements, resolveLiteral };
}

/** The declaration of a stored function as a lambda, whose body is checked in the function's own database. */
export function parseFunction(
  { signature, body }: StoredFunction,
  context: Omit<Source, 'text'>,
): { declaration: Node; resolveLiteral: (value: string) => string } {
  const { statements, resolveLiteral } = parseSource({
    ...context,
    text: `let storedFunction = ${signature} ${body}; print 0`,
  });
  return { declaration: statements[0].Expression, resolveLiteral };
}
