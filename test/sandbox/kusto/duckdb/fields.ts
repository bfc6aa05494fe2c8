// CSV fields as DuckDB values.
import { type DuckDBValue, timestampNanosValue } from '@duckdb/node-api';
import type { ScalarType } from '../results.ts';
import { parseDatetime, parseTimespan } from '../time.ts';

const parseInteger = (text: string, bitCount: number): bigint | null =>
  /^-?\d+$/.test(text) && BigInt.asIntN(bitCount, BigInt(text)) === BigInt(text) ? BigInt(text) : null;

function parseDynamic(text: string): string | null {
  try {
    return JSON.parse(text) === null ? null : text;
  } catch {
    return JSON.stringify(text);
  }
}

const PARSERS: Record<ScalarType, (text: string) => DuckDBValue> = {
  bool: (text) => ({ true: true, 1: true, false: false, 0: false })[text.toLowerCase()] ?? null,
  int: (text) => parseInteger(text, 32),
  long: (text) => parseInteger(text, 64),
  // As text, because the appender takes a whole number for an integer.
  real: (text) => (/^[-+]?(inf|nan|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$/i.test(text) ? text : null),
  string: (text) => text,
  guid: (text) => (/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text) ? text.toLowerCase() : null),
  dynamic: parseDynamic,
  datetime: (text) => timestampNanosValue(parseDatetime(text) * 100n),
  timespan: parseTimespan,
};

/** As in Kusto, a field that does not fit its column is null, and so is a missing one. A string is never null. */
export function parseField(type: ScalarType, text = ''): DuckDBValue {
  if (text === '') return type === 'string' ? '' : null;
  try {
    return PARSERS[type](text);
  } catch {
    return null;
  }
}
