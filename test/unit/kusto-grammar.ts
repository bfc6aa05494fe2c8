// Microsoft's parser. The order of the imports matters: both set globals.
import '@kusto/language-service-next/bridge.min.js';
import '@kusto/language-service-next/Kusto.Language.Bridge.min.js';
import { expect } from 'vitest';
import { generateItems } from './fixtures.ts';

const { KustoCode, PlugIns, Syntax } = (globalThis as any).Kusto.Language;
const items = (list: any) => generateItems(list.Count, (index) => list.getItem(index));

function parse(kql: string) {
  const code = KustoCode.Parse(kql);
  const errors = items(code.GetSyntaxDiagnostics()).map(({ Message }) => Message);
  expect(errors, kql).toEqual([]);
  return code;
}

/** The statements of a text that has no syntax error. */
export const parseStatements = (kql: string) => items(parse(kql).Syntax.Statements).map(({ Element }) => Element);

/** What is wrong with the operators after a `.show` command, whose columns the grammar knows. */
export function findPipelineErrors(kql: string): string[] {
  return items(KustoCode.ParseAndAnalyze(kql).GetDiagnostics())
    .filter(({ Start, Severity }) => Severity === 'Error' && Start > kql.indexOf(' | '))
    .map(({ Message }) => Message);
}

/** `Query`, or the kinds of the commands in a text. An unknown command draws no error, but has no kind. */
export function getStatementKind(kql: string): string {
  const code = parse(kql);
  if (code.Kind === 'Query') return code.Kind;
  return items(code.Syntax.GetDescendants(Syntax.CustomCommand))
    .map(({ CommandKind }) => CommandKind)
    .join(' ');
}

/** The names of the functions that a query calls, or undefined if it has a syntax error. */
export function listCalledFunctions(kql: string): string[] | undefined {
  const code = KustoCode.Parse(kql);
  if (code.GetSyntaxDiagnostics().Count > 0) return undefined;
  return items(code.Syntax.GetDescendants(Syntax.FunctionCallExpression)).map(({ Name }) => Name.SimpleName);
}

export const listPluginNames = (): string[] => PlugIns.All.map(({ Name }) => Name);
