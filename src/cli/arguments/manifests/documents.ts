import { Composer, type Document, isScalar, LineCounter, Parser, type Tags, visit } from 'yaml';
import { GROUP, KIND, type RuleName } from '../../../model/api/resource.ts';
import { getErrorMessage } from '../../../model/text.ts';
import { suggestName } from '../../../kql/analysis/diagnostics.ts';
import type { SourceFile } from './files.ts';
import { findLineStarts, type Path, type FieldLocation, getSourceOffset } from './positions.ts';

export type Fields = Record<string, unknown>;
export interface Position {
  file: string;
  line: number;
  column: number;
}

export interface RuleEntry {
  kind: 'rule';
  object: Fields;
  locate: (location: FieldLocation) => Position;
  /** The offsets in a field's text at which the file's lines begin. */
  lineStarts: (path: Path) => number[];
}
export type Entry = RuleEntry | { kind: 'other' } | { kind: 'broken'; message: string; position: Position };

export function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function getRuleName({ metadata }: Fields, defaultNamespace: string): RuleName {
  const text = (field: string): string =>
    isFields(metadata) && typeof metadata[field] === 'string' ? metadata[field] : '';
  return { namespace: text('namespace') || defaultNamespace, name: text('name') };
}

export function formatPosition({ file, line, column }: Position): string {
  return `${file}:${line}:${column}`;
}

// As kubectl reads it: YAML 1.1, where `yes` is true, but times stay strings.
const AS_KUBECTL = {
  version: '1.1',
  customTags: (tags: Tags): Tags =>
    tags.filter((tag) => typeof tag === 'string' || (tag.format !== 'TIME' && !tag.tag.endsWith(':timestamp'))),
  // The library's check is quadratic.
  uniqueKeys: false,
} as const;

/** Every object in a file, with Lists flattened. */
export function* iterateEntries({ path: file, text }: SourceFile): Generator<Entry> {
  // kubectl would read only the first document of such a file.
  if (/\r[^\n]/.test(text) && !text.trimEnd().includes('\n')) {
    yield {
      kind: 'broken',
      message: 'Its lines end in a carriage return alone. Save it with LF or CRLF line endings.',
      position: { file, line: 1, column: 1 },
    };
    return;
  }
  const lines = new LineCounter();
  const positionOf = (offset: number): Position => {
    const { line, col } = lines.linePos(offset);
    return { file, line, column: col };
  };
  for (const document of new Composer(AS_KUBECTL).compose(new Parser(lines.addNewLine).parse(text))) {
    const read = readDocumentValue(document);
    if ('message' in read) {
      yield { kind: 'broken', message: read.message, position: positionOf(read.offset) };
      continue;
    }
    for (const [root, object] of listObjects(read.value, [])) {
      const locate = (location: FieldLocation): Position =>
        positionOf(getSourceOffset(text, document, { ...location, path: [...root, ...location.path] }));
      yield isFields(object) && isMeantAsRule(object)
        ? { kind: 'rule', object, locate, lineStarts: (path) => findLineStarts(text, document, [...root, ...path]) }
        : { kind: 'other' };
    }
  }
}

function readDocumentValue(document: Document.Parsed): { value: unknown } | { message: string; offset: number } {
  // Later errors are usually caused by the first.
  const [error] = document.errors;
  if (error) return { message: error.message, offset: error.pos[0] };
  try {
    // The API server drops null fields. The JSON round trip also rejects a circular alias.
    const value: unknown = JSON.parse(
      JSON.stringify(document.toJS(), function (this: unknown, _, field: unknown) {
        return field === null && isFields(this) ? undefined : field;
      }) ?? 'null',
    );
    return (isFields(value) && (isMeantAsRule(value) || 'items' in value) && findDuplicateKey(document)) || { value };
  } catch (thrown) {
    return { message: getErrorMessage(thrown).split('\n')[0] ?? '', offset: document.contents?.range[0] ?? 0 };
  }
}

function findDuplicateKey(document: Document.Parsed): { message: string; offset: number } | undefined {
  let found: ReturnType<typeof findDuplicateKey>;
  visit(document, {
    Map(_, { items }) {
      const seen = new Set<unknown>();
      for (const key of items.map((pair) => pair.key).filter(isScalar)) {
        if (seen.has(key.value))
          found ??= {
            message: `The key ${String(key.value)} appears twice. Is a --- missing between two documents?`,
            offset: key.range?.[0] ?? 0,
          };
        seen.add(key.value);
      }
    },
  });
  return found;
}

function listObjects(value: unknown, path: Path): [Path, unknown][] {
  if (value === null) return [];
  if (!isFields(value) || !String(value.kind).endsWith('List')) return [[path, value]];
  return Array.isArray(value.items)
    ? value.items.flatMap((item, index) => listObjects(item, [...path, 'items', index]))
    : [];
}

/** A typo in kind or apiVersion must not exempt a rule from validation, so two of the three indicators are enough. */
function isMeantAsRule({ apiVersion, kind, spec }: Fields): boolean {
  const hasRuleFields = isFields(spec) && 'body' in spec && 'table' in spec && 'interval' in spec;
  const inOurGroup = typeof apiVersion !== 'string' || apiVersion.includes(GROUP);
  const namedAsRule = typeof kind === 'string' && suggestName(kind, [KIND]) !== undefined;
  return [hasRuleFields, inOurGroup, namedAsRule].filter(Boolean).length >= 2;
}
