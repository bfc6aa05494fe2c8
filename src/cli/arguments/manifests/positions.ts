import { type Document, isAlias, isMap, isNode, isScalar, isSeq, type Pair, type Scalar } from 'yaml';

export type Path = readonly PropertyKey[];

/** A location in a manifest: a field's value, its key, or an offset into its string. */
export interface FieldLocation {
  path: Path;
  key?: true;
  offset?: number;
}

/** A field's key and value, or the key of its nearest existing ancestor. */
function findNodesAt(document: Document, path: Path): { key: unknown; value?: unknown } {
  const resolved = (node: unknown): unknown => (isAlias(node) ? node.resolve(document) : node);
  let value: unknown = document.contents;
  let key = value;
  for (const step of path) {
    const pair = isMap(value)
      ? value.items.find((item: Pair) => isScalar(item.key) && String(item.key.value) === step)
      : undefined;
    const child = resolved(isSeq(value) ? value.items[Number(step)] : pair?.value);
    if (!pair && !child) return { key };
    [key, value] = [pair?.key ?? child, child];
  }
  return { key, value };
}

const isText = (node: unknown): node is Scalar<string> => isScalar(node) && typeof node.value === 'string';

/** The offset in `source` of `location`, or of its nearest existing ancestor. */
export function getSourceOffset(source: string, document: Document, location: FieldLocation): number {
  const { key, value } = findNodesAt(document, location.path);
  if (location.offset !== undefined && isText(value)) return getOffsetInScalar(source, value, location.offset);
  const node = location.key || !isScalar(value) ? key : value;
  return (isNode(node) ? node.range?.[0] : undefined) ?? 0;
}

/** The offsets in a field's text of the first visible character of each later line of its source. */
export function findLineStarts(source: string, document: Document, path: Path): number[] {
  const { value } = findNodesAt(document, path);
  if (!isText(value)) return [];
  const characters = [...iterateVisibleText(source, value)];
  return [...value.value.matchAll(/\S/g)]
    .filter((_, nth) => nth > 0 && source.slice(characters[nth - 1]?.end, characters[nth]?.start ?? 0).includes('\n'))
    .map(({ index }) => index);
}

// Each match is the source of one character of the value, white space aside.
const VISIBLE: Partial<Record<Scalar.Type, RegExp>> = {
  QUOTE_DOUBLE: /\\[\snrtvf_LP]|(\\(?:x..|u....|U.{8}|.)|\S)/g,
  QUOTE_SINGLE: /(''|\S)/g,
};

function findContentStart(source: string, { type = 'PLAIN', range }: Scalar): number {
  const start = range?.[0] ?? 0;
  return type.startsWith('BLOCK') ? source.indexOf('\n', start) + 1 : start + Number(type !== 'PLAIN');
}

/** Indentation and folding change only white space, so the nth visible character of the value is the nth of its source. */
function* iterateVisibleText(source: string, scalar: Scalar): Generator<{ start: number; end: number }> {
  const from = findContentStart(source, scalar);
  for (const { 1: visible, index } of source
    .slice(from, scalar.range?.[1])
    .matchAll(VISIBLE[scalar.type ?? 'PLAIN'] ?? /(\S)/g))
    if (visible !== undefined) yield { start: from + index, end: from + index + visible.length };
}

function getOffsetInScalar(source: string, scalar: Scalar<string>, offset: number): number {
  const isOnCharacter = /\S/.test(scalar.value.charAt(offset));
  let before = scalar.value.slice(0, offset).replace(/\s/g, '').length;
  let found = findContentStart(source, scalar);
  for (const { start, end } of iterateVisibleText(source, scalar)) {
    if (before-- === 0) return isOnCharacter ? start : found;
    found = end;
  }
  return found;
}
