// Names and literals in command heads. Microsoft's parser needs 83 ms for a command, so it only gets queries.
import { KustoError, createUnsupportedError } from './errors.ts';
import { type Column, type ScalarType, parseScalarType } from './results.ts';

export const STRING = String.raw`(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|@'(?:[^'\n]|'')*'|@"(?:[^"\n]|"")*"|\x60{3}[^]*?\x60{3})`;
const PARTS: Record<string, string> = {
  STRING,
  NAME: String.raw`\[${STRING}\]|[A-Za-z_]\w*`,
  GUID: '[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}',
  LIST: String.raw`(?:${STRING}|\([^()]*\)|[^()'"])*`,
  REST: '[^]*',
};

/** A whole-text pattern in which STRING, NAME, GUID, LIST and REST capture, a space is white space and `~` is optional white space. */
export function compilePattern(shape: string): RegExp {
  const source = shape.replace(/STRING|NAME|GUID|LIST|REST| |~/g, (part) =>
    part === ' ' ? '\\s+' : part === '~' ? '\\s*' : `(${PARTS[part]})`,
  );
  return new RegExp(`^\\s*${source}\\s*$`);
}

/** Splits on a separator, given as a regular expression's source, that is outside strings and parentheses. */
export function splitTopLevel(text: string, separator: string): string[] {
  const parts: string[] = [];
  let start = 0;
  let depth = 0;
  for (const match of text.matchAll(new RegExp(`${STRING}|[()]|(${separator})`, 'g'))) {
    if (match[0] === '(') depth++;
    else if (match[0] === ')') depth--;
    else if (match[1] !== undefined && depth === 0) {
      parts.push(text.slice(start, match.index));
      start = match.index + match[0].length;
    }
  }
  return [...parts, text.slice(start)].map((part) => part.trim());
}

export function captureGroups(shape: RegExp, text: string): string[] {
  const match = shape.exec(text);
  if (!match) throw createUnsupportedError(text);
  return match.slice(1);
}

const WHOLE_STRING = compilePattern('STRING');
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t', '\\': '\\', "'": "'", '"': '"' };

export function readString(text: string): string {
  const [literal] = captureGroups(WHOLE_STRING, text);
  if (literal.startsWith('```')) return literal.slice(3, -3);
  if (literal.startsWith('@')) return literal.slice(2, -1).replaceAll(literal[1].repeat(2), literal[1]);
  return literal.slice(1, -1).replace(/\\(?:u([0-9a-fA-F]{4})|(.))/g, (escape, hex?: string, character = '') => {
    if (hex) return String.fromCharCode(parseInt(hex, 16));
    if (character in ESCAPES) return ESCAPES[character];
    throw createUnsupportedError(`the escape ${escape}`);
  });
}

export function readJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new KustoError(400, `Not valid JSON: ${text}`);
  }
}

export const readName = (text: string): string => (text.startsWith('[') ? readString(text.slice(1, -1)) : text);

const DECLARATION = compilePattern('NAME~:~(\\w+)');

export function readColumns(text: string): Column[] {
  return splitTopLevel(text, ',').map((declaration) => {
    const [name, type] = captureGroups(DECLARATION, declaration);
    return { name: readName(name), type: parseScalarType(type) };
  });
}

const PROPERTY = compilePattern('(\\w+)~=~(?:STRING|(\\w+))');

export function readProperties(text: string | undefined): Record<string, string | undefined> {
  const properties = text ? splitTopLevel(text, ',').map((property) => captureGroups(PROPERTY, property)) : [];
  return Object.fromEntries(properties.map(([name, literal, flag]) => [name, flag ?? readString(literal)]));
}

export const quoteName = (name: string): string => `[${JSON.stringify(name)}]`;

export function writeLiteral(type: ScalarType, value: unknown): string {
  if (type === 'string') return JSON.stringify(value ?? '');
  if (type === 'dynamic') return `dynamic(${JSON.stringify(value ?? null)})`;
  return `${type}(${value instanceof Date ? value.toISOString() : ((value as string | number | bigint | boolean | undefined) ?? 'null')})`;
}
