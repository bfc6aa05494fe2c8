export interface Token {
  /** A `name` is an identifier, bare or bracketed like ['my-name']. */
  kind: 'name' | 'string' | 'number' | 'symbol';
  text: string;
  /** A name or string without its brackets and quotes. */
  value: string;
  offset: number;
}

const QUOTED = String.raw`"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'`;
const TOKEN = new RegExp(
  [
    String.raw`\s+|//[^\r\n]*`,
    String.raw`(?<string>\x60{3}[^]*?\x60{3}|~~~[^]*?~~~|[hH]?(?:@"(?:[^"\n]|"")*"|@'(?:[^'\n]|'')*'|${QUOTED}))`,
    String.raw`\[\s*(?<bracketed>${QUOTED})\s*\]`,
    String.raw`(?<name>[\p{L}_$][\p{L}\p{N}_]*)`,
    String.raw`(?<number>\d+(?:\.\d+)?\w*)`,
    // An unclosed string takes the rest of its line. Otherwise each quote in it would start another scan of the line.
    String.raw`(?<symbol>["'][^\n]*|\.\.|[<>=!]=|[=!]~|<\||[^])`,
  ].join('|'),
  'gu',
);
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t' };
const NESTING = new Map(Object.entries({ '(': 1, '[': 1, '{': 1, ')': -1, ']': -1, '}': -1 }));

function unquote(literal: string): string {
  if (/^(```|~~~)/.test(literal)) return literal.slice(3, -3);
  const [, verbatim, quote = '', inner = ''] = /^[hH]?(@?)(["'])([^]*)["']$/.exec(literal) ?? [];
  if (verbatim) return inner.replaceAll(quote + quote, quote);
  return inner.replace(/\\(?:u([0-9a-fA-F]{4})|(.))/g, (_, code: string | undefined, char: string) =>
    code ? String.fromCharCode(parseInt(code, 16)) : (ESCAPES[char] ?? char),
  );
}

/**
 * Separates code from strings and comments. Microsoft's parser is too resource-intensive for the operator's process.
 */
export function tokenizeKql(kql: string): Token[] {
  const tokens: Token[] = [];
  for (const { 0: text, index: offset, groups = {} } of kql.matchAll(TOKEN)) {
    if (groups.string) tokens.push({ kind: 'string', text, value: unquote(text), offset });
    else if (groups.bracketed) tokens.push({ kind: 'name', text, value: unquote(groups.bracketed), offset });
    else if (groups.name) tokens.push({ kind: 'name', text, value: text, offset });
    else if (groups.number) tokens.push({ kind: 'number', text, value: text, offset });
    else if (groups.symbol) tokens.push({ kind: 'symbol', text, value: text, offset });
  }
  return tokens;
}

/** How a token changes the depth of brackets. */
export function getDepthChange({ text }: Token): number {
  return NESTING.get(text) ?? 0;
}

/** Splits at semicolons outside brackets, and drops empty statements. */
export function splitStatements(tokens: readonly Token[]): Token[][] {
  const found: Token[][] = [[]];
  let depth = 0;
  for (const token of tokens) {
    depth += getDepthChange(token);
    if (token.text === ';' && depth <= 0) found.push([]);
    else found.at(-1)?.push(token);
  }
  return found.filter((statement) => statement.length > 0);
}

export function containsCommand(tokens: readonly Token[]): boolean {
  return splitStatements(tokens).some(([first]) => first?.text === '.');
}

export function usesName(tokens: readonly Token[], name: string): boolean {
  return tokens.some(({ kind, value }) => kind === 'name' && value === name);
}
