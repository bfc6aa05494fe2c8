import type { Range } from '../../model/time/ranges.ts';
import { formatTime } from '../../model/time/time.ts';

const ESCAPES: Record<string, string> = { '\\': '\\\\', '\n': '\\n', '\r': '\\r', '\t': '\\t' };

export function formatStringLiteral(text: string, quote: '"' | "'" = '"'): string {
  const escaped = text.replace(/["'\\\p{Cc}\u2028\u2029]/gu, (char) => {
    if (char === '"' || char === "'") return char === quote ? `\\${char}` : char;
    return ESCAPES[char] ?? `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;
  });
  return quote + escaped + quote;
}

export function quoteName(name: string): string {
  return `[${formatStringLiteral(name, "'")}]`;
}

/** Reads the table even if a stored function, or a `let`, has the same name. */
export function formatTableReference(table: string): string {
  return `table(${formatStringLiteral(table)})`;
}

export function formatDatetimeLiteral(ms: number): string {
  return `datetime(${formatTime(ms)})`;
}

/** The last 100 ns tick before `ms`, for bodies that filter with the inclusive `between`. */
export function formatLastTickLiteral(ms: number): string {
  return `datetime(${new Date(ms - 1).toISOString().replace('Z', '9999Z')})`;
}

export function formatTimespanLiteral(ms: number): string {
  return `${ms}ms`;
}

/** A list for `in`. */
export function formatStringList(items: readonly string[]): string {
  return `(${items.map((item) => formatStringLiteral(item)).join(', ')})`;
}

/** A window's `_startTime` and `_endTime`. */
export function formatWindowLiterals({ startTime, endTime }: Range): [start: string, lastTick: string] {
  return [formatDatetimeLiteral(startTime), formatLastTickLiteral(endTime)];
}
