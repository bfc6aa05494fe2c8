import { styleText } from 'node:util';
import stringWidth from 'string-width';

export type Style = Parameters<typeof styleText>[0];

/** Shows control characters as escapes, so that text from elsewhere cannot drive the terminal. Keeps tabs and line feeds. */
export function escapeControlCharacters(text: string): string {
  return text.replace(
    /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

export function escapeLine(text: string): string {
  return escapeControlCharacters(text.replace(/\r?\n/g, ' '));
}

/** A piece of a line. Colour travels apart from text, so that `printLines` can make all text printable. */
export type Span = string | { text: string; style: Style };
export type Line = Span | Span[];

export const applyStyle = (style: Style, text: string): Span => ({ text, style });

const getLineText = (span: Span): string => escapeLine(typeof span === 'string' ? span : span.text);

/**
 * In terminal columns, of which an East Asian character or an emoji takes two. string-width takes as long to load as
 * Node.js does to start, so printable ASCII and the block elements of bars are measured without it.
 */
const getTextWidth = (text: string): number => (/^[ -~\u2580-\u259f]*$/.test(text) ? text.length : stringWidth(text));

const getSpanWidth = (span: Span): number => getTextWidth(getLineText(span));

/** styleText leaves out colour when the stream is piped or NO_COLOR is set. */
export function renderLine(line: Line, stream: NodeJS.WriteStream): string {
  return [line]
    .flat()
    .map((span) =>
      typeof span === 'string' ? getLineText(span) : styleText(span.style, getLineText(span), { stream }),
    )
    .join('');
}

export function printLines(lines: readonly Line[], stream: NodeJS.WriteStream = process.stdout): void {
  stream.write(lines.map((line) => `${renderLine(line, stream)}\n`).join(''));
}

export function printInfo(text: string, stream: NodeJS.WriteStream = process.stdout): void {
  printLines(wrapText(text, getTerminalWidth(stream)), stream);
}

/** Remarks go to stderr, which keeps stdout fit for a pipe. */
export function printWarning(text: string): void {
  printInfo(text, process.stderr);
}

/** Piped lines are never folded or cut. */
export function getTerminalWidth(stream: NodeJS.WriteStream): number {
  return stream.isTTY ? Math.max(40, stream.columns || 80) : Infinity;
}

/** Folds at spaces. Later lines are indented as far as `lead` reaches. */
export function wrapText(text: string, width: number, lead: string = ''): string[] {
  const lines: string[] = [];
  let line = '';
  for (const word of escapeLine(text).split(' ')) {
    if (line !== '' && width < Infinity && getTextWidth(`${lead}${line} ${word}`) > width) {
      lines.push(line);
      line = '';
    }
    line += line === '' ? word : ` ${word}`;
  }
  return [...lines, line].map((part, index) => (index === 0 ? lead : ' '.repeat(getTextWidth(lead))) + part);
}

/** A labelled paragraph of a report. */
export function renderField(label: string, text: string, width: number): string[] {
  return wrapText(text, width, `${label}${label && ':'}`.padEnd(11));
}

/** Aligns columns as kubectl does. */
export function renderTable(rows: readonly Span[][], indent: string = ''): Line[] {
  const widths: number[] = [];
  for (const row of rows)
    row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, getSpanWidth(cell))));
  return rows.map((row) => [
    indent,
    ...row.flatMap((cell, column) =>
      column === row.length - 1 ? [cell] : [cell, ' '.repeat((widths[column] ?? 0) - getSpanWidth(cell) + 3)],
    ),
  ]);
}

export function getLineWidth(line: Line): number {
  return getTextWidth([line].flat().map(getLineText).join(''));
}

export function isWithinWidth(lines: readonly Line[], width: number): boolean {
  return width === Infinity || lines.every((line) => getLineWidth(line) <= width);
}

export function truncateToWidth(text: string, width: number): string {
  const line = escapeLine(text);
  if (getTextWidth(line) <= width) return line;
  let kept = '';
  for (const { segment } of new Intl.Segmenter().segment(line)) {
    if (getTextWidth(kept + segment) >= width) break;
    kept += segment;
  }
  return `${kept}…`;
}

export function formatCount(count: number, noun: string): string {
  return `${formatInteger(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** Most counts need no separator, and the first use of a locale loads its data. */
export function formatInteger(count: number): string {
  return count < 1000 ? String(count) : count.toLocaleString('en-US');
}
