// Characters and Markdown that text picks up from a web page, a chat or a word processor.
import { tokenizeKql } from '../../../kql/syntax/lexer.ts';
import { type Fields, iterateEntries } from '../../arguments/manifests/documents.ts';
import type { SourceFile } from '../../arguments/manifests/files.ts';
import type { Finding, Problem, TextProblem } from './problem.ts';
import { findSchemaProblems } from './schema.ts';

/** Valid YAML has a fence only inside a value, where it is indented and follows a key. */
const FENCE = /^\s*(?:```|~~~)|\n(?:```|~~~)/;
const FENCE_LENGTH = 3;
const FENCE_MESSAGE = 'This is a Markdown code fence. Remove it, and the other one of its pair.';

const CHARACTER_CLASSES = [
  { pattern: /[\u00a0\u2007\u202f]/gu, name: 'a no-break space', replacement: ' ' },
  { pattern: /(?! )\p{Zs}/gu, name: 'a typographic space', replacement: ' ' },
  { pattern: /[\p{Cf}\p{Zl}\p{Zp}]/gu, name: 'an invisible character', replacement: '' },
  { pattern: /[“”„]/gu, name: 'a typographic quote', replacement: '"' },
  { pattern: /[‘’]/gu, name: 'a typographic quote', replacement: "'" },
  { pattern: /[\u2010-\u2015\u2212]/gu, name: 'a typographic dash', replacement: '-' },
];
const SPECIAL_CHARACTER = new RegExp(CHARACTER_CLASSES.map(({ pattern }) => pattern.source).join('|'), 'gu');
/** The start of a line, up to where its value begins. */
const BEFORE_VALUE = /^[ -]*(?:[\w./-]+:? *)?$/;
const MAX_CANDIDATES = 1000;

const findClass = (character: string): (typeof CHARACTER_CLASSES)[number] | undefined =>
  CHARACTER_CLASSES.find(({ pattern }) => character.search(pattern) === 0);

function describeCharacter(character: string): string {
  const { name, replacement } = findClass(character) ?? {};
  const codePoint = character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0');
  const remedy = replacement ? `Replace it with ${replacement === ' ' ? 'a plain space' : replacement}.` : 'Remove it.';
  return `This is ${name} (U+${codePoint}). ${remedy}`;
}

/** KQL would read a fenced body as one string. */
export function findBodyFence(body: string): TextProblem | undefined {
  const [first] = tokenizeKql(body);
  if (!first || !/^(```|~~~)/.test(body.slice(first.offset))) return undefined;
  return { severity: 'error', code: 'Kql', offset: first.offset, message: FENCE_MESSAGE };
}

/** The pasted text, outside strings and comments, on the line of a KQL syntax error at `errorOffset`. */
export function explainSyntaxError(kql: string, errorOffset: number): TextProblem | undefined {
  const tokens = tokenizeKql(kql);
  // The parser reports a missing token just after the one before it, which may be on an earlier line.
  const nextOffset = tokens.find(({ offset }) => offset >= errorOffset)?.offset ?? errorOffset;
  const lineStart = kql.slice(0, errorOffset).lastIndexOf('\n') + 1;
  const lineEnd = `${kql}\n`.indexOf('\n', nextOffset);
  for (const { kind, text, offset } of tokens) {
    if (kind !== 'symbol' || offset < lineStart || offset >= lineEnd) continue;
    const message = kql.startsWith('```', offset) ? FENCE_MESSAGE : findClass(text) && describeCharacter(text);
    if (message) return { severity: 'error', code: 'Kql', offset, message };
  }
  return undefined;
}

/** The schema admits any character in `spec.database` and `spec.table`, so pasted text there breaks no field. */
export function findPastedNameProblems(spec: Fields): Problem[] {
  return ['database', 'table'].flatMap((field) => {
    const name = spec[field];
    const character = typeof name === 'string' && name.trim().match(SPECIAL_CHARACTER)?.[0];
    if (!character) return [];
    const offset = name.indexOf(character);
    return {
      severity: 'warning',
      code: 'PastedName',
      path: ['spec', field],
      offset,
      message: describeCharacter(character),
    };
  });
}

interface Structure {
  ruleCount: number;
  /** The lines of the errors in the file's YAML and fields. */
  errorLines: number[];
}

function inspectStructure(file: SourceFile): Structure {
  const entries = [...iterateEntries(file)];
  return {
    ruleCount: entries.filter(({ kind }) => kind === 'rule').length,
    errorLines: entries.flatMap((entry) => {
      if (entry.kind === 'other') return [];
      if (entry.kind === 'broken') return entry.position.line;
      return findSchemaProblems(entry.object).map((problem) => entry.locate(problem).line);
    }),
  };
}

/**
 * The pasted text that breaks a file's YAML or fields. A special character is harmless in comments and strings, so it
 * counts only if the file has fewer errors or more rules without it.
 */
export function findPastedText({ path, text }: SourceFile, { ruleCount, errorLines }: Structure): Finding | undefined {
  const finding = { file: path, severity: 'error', code: 'Yaml' } as const;
  const fence = FENCE.exec(text);
  if (fence) {
    const linesBefore = text.slice(0, fence.index + fence[0].length - FENCE_LENGTH).split('\n');
    return {
      ...finding,
      line: linesBefore.length,
      column: (linesBefore.at(-1) ?? '').length + 1,
      message: FENCE_MESSAGE,
    };
  }
  if (text.search(SPECIAL_CHARACTER) < 0) return undefined;
  const candidates = text
    .split('\n')
    .values()
    .flatMap((content, index) =>
      content
        .matchAll(SPECIAL_CHARACTER)
        .take(1)
        .map((match) => ({ content, line: index + 1, column: match.index + 1, character: match[0] })),
    )
    .take(MAX_CANDIDATES)
    .toArray();
  const plainText = text.replace(SPECIAL_CHARACTER, (character) => findClass(character)?.replacement ?? '');
  const plain = inspectStructure({ path, text: plainText });
  const cause =
    plain.ruleCount > ruleCount || plain.errorLines.length < errorLines.length
      ? (candidates.find(({ content, column }) => BEFORE_VALUE.test(content.slice(0, column - 1))) ??
        candidates.find(({ line }) => errorLines.includes(line)) ??
        candidates[0])
      : // One wide space may stand for several, so a plain one does not restore the indentation.
        candidates.find(
          ({ content, line, column }) =>
            content.slice(0, column).trim() === '' && [line - 1, line].some((near) => errorLines.includes(near)),
        );
  if (!cause) return undefined;
  const count = text.split(cause.character).length - 1;
  const message = `${describeCharacter(cause.character)}${count > 1 ? ` The file has ${count} of them.` : ''}`;
  return { ...finding, line: cause.line, column: cause.column, message };
}
