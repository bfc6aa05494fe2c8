// Microsoft's parser, and the parts of it that we call.
// Both files set globals, and the second reads those of the first.
import '@kusto/language-service-next/bridge.min.js';
import '@kusto/language-service-next/Kusto.Language.Bridge.min.js';
import { runWithStepLimit, recordSteps } from '../step-limit.ts';

export interface List<Item> {
  Count: number;
  getItem(index: number): Item;
}

export interface Element {
  Kind: number;
  IsToken: boolean;
  TextStart: number;
  Width: number;
  ChildCount: number;
  /** Of a token. */
  Text?: string;
  SimpleName?: string;
  LiteralValue?: unknown;
  GetChild(index: number): Element | null;
  GetName(index: number): string;
}

export interface Diagnostic {
  Code: string;
  Severity: string;
  Start: number;
  Message: string;
}

export interface Code {
  Syntax: Element;
  ResultType: { Columns?: List<{ Name: string; Type: { Name: string } }>; IsOpen?: boolean } | null;
  GetDiagnostics(): List<Diagnostic>;
  GetSyntaxDiagnostics(): List<Diagnostic>;
}

/** What names a query may use. */
export interface Globals {
  Database: { GetAnyTable(name: string): Entity | null };
  WithCluster(cluster: Entity): Globals;
  WithDatabase(database: Entity): Globals;
  GetAggregate(name: string): Entity | null;
  GetFunction(name: string): Entity | null;
}

export interface Entity {
  Name: string;
}
type Factory<Arguments extends unknown[], Made = Entity> = new (...args: Arguments) => Made;

type Methods = Record<string, (...args: unknown[]) => unknown>;

/** The globals of the runtime that the parser is compiled to. */
interface Runtime {
  Kusto: { Language: Language };
  Bridge: Methods;
  System: { Array: Methods };
}

interface Language {
  KustoCode: { Parse(text: string): Code; ParseAndAnalyze(text: string, globals?: Globals): Code };
  GlobalState: { Default: Globals };
  Syntax: { SyntaxKind: Record<string, unknown> };
  Symbols: {
    TableSymbol: { $ctor7: Factory<[name: string, columns: string], Entity & { WithIsOpen(open: boolean): Entity }> };
    ExternalTableSymbol: { $ctor4: Factory<[name: string, columns: string]> };
    MaterializedViewSymbol: { $ctor3: Factory<[name: string, columns: string, query: null]> };
    FunctionSymbol: { $ctor16: Factory<[name: string, parameters: string, body: string, description: null]> };
    EntityGroupSymbol: { $ctor3: Factory<[name: string, definition: string, description: null]> };
    DatabaseSymbol: { ctor: Factory<[name: string, members: Entity[]]> };
    ClusterSymbol: { $ctor1: Factory<[name: string, databases: Entity[], isOpen: boolean]> };
  };
}

let loaded: Language | undefined;

/** Initializes the parser on the first call. */
export function loadLanguageService(): Language {
  if (loaded) return loaded;
  const { Kusto, Bridge, System } = globalThis as unknown as Runtime;
  loaded = Kusto.Language;
  const { KustoCode } = loaded;
  // The first query builds the grammar, which a step limit must neither count nor interrupt.
  runWithStepLimit(() => KustoCode.ParseAndAnalyze('T | summarize count() by bin(At, 1h)').GetDiagnostics(), Infinity);
  countCalls(System.Array, 'getItem', 1);
  countCalls(Bridge, 'is', 3);
  return loaded;
}

/** The parser has no limit of its own, so its list accesses and type tests record the steps. */
function countCalls(methods: Methods, name: string, stepsPerCall: number): void {
  const method = methods[name];
  if (!method) throw new Error(`The KQL parser has no method ${name}.`);
  methods[name] = function (this: unknown, ...args) {
    recordSteps(stepsPerCall);
    return method.apply(this, args);
  };
}

export function getListItems<Item>(list: List<Item>): Item[] {
  return Array.from({ length: list.Count }, (_, index) => list.getItem(index));
}
