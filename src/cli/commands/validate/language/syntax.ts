// The parser's tree as plain data, without tokens, lists and brackets.
import { type Element, loadLanguageService } from './service.ts';

export interface Syntax {
  /** The parser's name for it, such as FilterOperator. */
  kind: string;
  offset: number;
  end: number;
  /** Its role in its parent, such as Condition. */
  role: string;
  children: Syntax[];
  /** Of a name that is used or declared. */
  name?: string;
  /** A datetime or a timespan keeps its source text. */
  literal?: string | number;
}

const WRAPPERS = new Set([
  'List',
  'SeparatedElement',
  'ExpressionList',
  'ParenthesizedExpression',
  'MaterializeExpression',
]);

// Well within the stack, whose exact capacity varies between runs.
const MAX_DEPTH = 1000;

let kinds: Map<unknown, string> | undefined;

/** Offsets are relative to `origin`. Throws a RangeError if the tree is deeper than `MAX_DEPTH`. */
export function toPlainSyntax(element: Element, origin: number, role: string = '', depth: number = 0): Syntax[] {
  if (depth > MAX_DEPTH) throw new RangeError(`The syntax tree is deeper than ${MAX_DEPTH} levels.`);
  if (element.IsToken || element.Width === 0) return [];
  kinds ??= new Map(Object.entries(loadLanguageService().Syntax.SyntaxKind).map(([name, code]) => [code, name]));
  const kind = kinds.get(element.Kind) ?? '';
  const children = Array.from({ length: element.ChildCount }, (_, index) => {
    const child = element.GetChild(index);
    return child ? toPlainSyntax(child, origin, WRAPPERS.has(kind) ? role : element.GetName(index), depth + 1) : [];
  }).flat();
  if (WRAPPERS.has(kind)) return children;
  const offset = element.TextStart - origin;
  const node = { kind, role, offset, end: offset + element.Width, children };
  if (kind === 'NameReference' || kind === 'NameDeclaration')
    return [{ ...node, name: element.SimpleName, children: [] }];
  return [kind.endsWith('LiteralExpression') ? { ...node, literal: getLiteralValue(kind, element) } : node];
}

function getLiteralValue(kind: string, element: Element): string | number | undefined {
  // The parser misreads some times, such as time(02:00:00).
  if (/^(DateTime|Timespan)/.test(kind)) return element.GetChild(0)?.Text;
  const value = element.LiteralValue ?? undefined;
  return typeof value === 'string' || value === undefined ? value : Number(value);
}

export function getChildren(node: Syntax | undefined, role: string): Syntax[] {
  return node?.children.filter((child) => child.role === role) ?? [];
}

/** The first descendant along a path of roles. */
export function findChild(node: Syntax | undefined, ...roles: string[]): Syntax | undefined {
  return roles.reduce((parent, role) => parent?.children.find((child) => child.role === role), node);
}

/** The name of the function that a node calls, if it is a call. */
export function getCalledName(node: Syntax | undefined): string | undefined {
  return node?.kind === 'FunctionCallExpression' ? findChild(node, 'Name')?.name : undefined;
}

/** The nodes that hold an offset, from the root down. */
export function findNodesAt(root: Syntax, offset: number): Syntax[] {
  const child = root.children.find((node) => node.offset <= offset && offset < node.end);
  return [root, ...(child ? findNodesAt(child, offset) : [])];
}

export function isAggregate(name: string): boolean {
  return Boolean(loadLanguageService().GlobalState.Default.GetAggregate(name));
}

export function isBuiltIn(name: string): boolean {
  return isAggregate(name) || Boolean(loadLanguageService().GlobalState.Default.GetFunction(name));
}
