// How Kusto's values are held in DuckDB. Columns are c0, c1, ... because DuckDB's names ignore case and Kusto's do not.
import type { Table } from '../catalog.ts';
import { createUnsupportedError } from '../errors.ts';
import type { Column, ScalarType } from '../results.ts';
import { formatDatetime, formatTimespan } from '../time.ts';

// DuckDB's time to parse and bind a statement grows with each cast, parenthesis and subquery, and on a few rows it exceeds the
// time to run it. So the translation emits none that it does not need.

export interface Scalar {
  /** Has the SQL type of `type`, and needs no parentheses as an operand. */
  sql: string;
  type: ScalarType;
}

export interface Relation {
  sql: string;
  columns: Column[];
  /** Set if `sql` selects all columns by this FROM clause, which ends in a WHERE condition. */
  filteredFrom?: string;
  /** Set while the rows are a table's own and still carry their row_id, so that they can be deleted. */
  rowsOf?: Table;
  /** Whether `rowsOf` was named as `table("T")`. */
  usesTableFunction?: boolean;
  /** Whether the rows still carry the ORIGIN columns. */
  hasOrigin?: boolean;
}

/** The columns that describe a stored row's ingestion. */
export const ORIGIN = 'row_id, ingested_at, extent_tags';
export const NOW = 'make_timestamp_ns(epoch_us(now()) * 1000)';

export const SQL_TYPES: Record<ScalarType, string> = {
  bool: 'BOOLEAN',
  int: 'INTEGER',
  long: 'BIGINT',
  real: 'DOUBLE',
  string: 'VARCHAR',
  guid: 'VARCHAR',
  dynamic: 'JSON',
  datetime: 'TIMESTAMP_NS',
  timespan: 'BIGINT',
};

/** ticks() counts 100 ns from 0001-01-01, as Kusto does; that is why weekly bins start on Monday. */
export const MACROS = `
  CREATE MACRO ticks(t) AS epoch_ns(t) // 100 + 621355968000000000;
  CREATE MACRO from_ticks(n) AS make_timestamp_ns((n::BIGINT - 621355968000000000) * 100);
  CREATE MACRO floor_to(n, size) AS CASE WHEN size > 0 THEN n - ((n % size) + size) % size END;
  CREATE MACRO wrap_long(n) AS ((n::HUGEINT + ${2n ** 63n}) & ${2n ** 64n - 1n}) - ${2n ** 63n};
  CREATE MACRO timespan_of(p) AS (CASE p.sign WHEN '-' THEN -1 ELSE 1 END) * (
    ((('0' || p.d)::BIGINT * 24 + TRY_CAST(p.h AS BIGINT)) * 3600 + TRY_CAST(p.m AS BIGINT) * 60 + TRY_CAST(p.s AS BIGINT))
    * 10000000 + rpad(p.f, 7, '0')::BIGINT);
  CREATE MACRO parse_timespan(t) AS timespan_of(
    regexp_extract(t, '^(-?)(?:(\\d+)\\.)?(\\d+):(\\d+):(\\d+)(?:\\.(\\d{1,7}))?$', ['sign', 'd', 'h', 'm', 's', 'f']));
  CREATE MACRO format_timespan(n) AS (CASE WHEN n < 0 THEN '-' ELSE '' END)
    || (CASE WHEN abs(n) >= 864000000000 THEN (abs(n) // 864000000000) || '.' ELSE '' END)
    || strftime(make_timestamp(abs(n) // 10), '%H:%M:%S')
    || (CASE WHEN n % 10000000 <> 0 THEN printf('.%07d', abs(n) % 10000000) ELSE '' END);`;

export function quoteString(text: string): string {
  const sql = `'${text.replaceAll("'", "''")}'`;
  return text.includes('\0') ? `(${sql.replaceAll('\0', "' || chr(0) || '")})` : sql;
}

/** A Kusto string is never null. */
export const replaceNullString = (sql: string, type: ScalarType): string =>
  type === 'string' ? `coalesce(${sql}, '')` : sql;

export const createScalar = (sql: string, type: ScalarType): Scalar => ({
  sql: replaceNullString(`CAST(${sql} AS ${SQL_TYPES[type]})`, type),
  type,
});

export const formatNull = (type: ScalarType): string => (type === 'string' ? "''" : `NULL::${SQL_TYPES[type]}`);

export function formatDatetimeLiteral(ticks: bigint): string {
  if (BigInt.asIntN(64, ticks * 100n) !== ticks * 100n)
    throw createUnsupportedError('a datetime outside the years 1678 to 2261');
  return `make_timestamp_ns(${ticks * 100n})`;
}

export const isNumber = (type: ScalarType): boolean => type === 'int' || type === 'long' || type === 'real';

export function convertScalar({ sql, type: from }: Scalar, to: ScalarType): string {
  if (from === to) return sql;
  if (from === 'dynamic') return convertScalar(createScalar(`(${sql} ->> '$')`, 'string'), to);
  if (to === 'dynamic' && (from === 'datetime' || from === 'timespan'))
    return `to_json(nullif(${convertScalar({ sql, type: from }, 'string')}, ''))`;
  if (to === 'dynamic') return `to_json(${sql})`;
  if (from === 'real' && (to === 'int' || to === 'long')) return `TRY_CAST(trunc(${sql}) AS ${SQL_TYPES[to]})`;
  if (from === 'string' && (to === 'int' || to === 'long'))
    return `TRY_CAST(nullif(regexp_extract(${sql}, '^-?\\d+$'), '') AS ${SQL_TYPES[to]})`;
  if (from === 'string' && to === 'datetime') return `TRY_CAST(${sql} AS TIMESTAMP_NS)`;
  if ((isNumber(from) || from === 'bool' || from === 'string') && (isNumber(to) || to === 'bool'))
    return `TRY_CAST(${sql} AS ${SQL_TYPES[to]})`;
  if (to === 'string' && ['int', 'long', 'real', 'guid'].includes(from)) return createScalar(sql, 'string').sql;
  if (to === 'string' && from === 'datetime')
    return createScalar(`left(strftime(${sql}, '%Y-%m-%dT%H:%M:%S.%n'), 27) || 'Z'`, 'string').sql;
  if (to === 'string' && from === 'timespan') return createScalar(`format_timespan(${sql})`, 'string').sql;
  if (to === 'string' && from === 'bool')
    return `CASE ${sql} WHEN true THEN 'True' WHEN false THEN 'False' ELSE '' END`;
  if (from === 'string' && to === 'timespan') return `parse_timespan(${sql})`;
  if (from === 'string' && to === 'guid') return `TRY_CAST(${sql} AS UUID)`;
  if (isNumber(from) && to === 'datetime') return `from_ticks(${sql})`;
  if (isNumber(from) && to === 'timespan') return sql;
  if (isNumber(to) && from === 'datetime') return `ticks(${sql})`;
  if (isNumber(to) && from === 'timespan') return sql;
  throw createUnsupportedError(`converting ${from} to ${to}`);
}

/** The SQL for `parse_json` of a text. */
export const parseJson = (sql: string): string =>
  `nullif(coalesce(TRY_CAST(${sql} AS JSON), to_json(nullif(${sql}, ''))), 'null')`;

export const buildFromClause = ({ sql, filteredFrom }: Relation): string => filteredFrom ?? `FROM (${sql})`;

export const selectAll = (filteredFrom: string): Pick<Relation, 'sql' | 'filteredFrom'> => ({
  sql: `SELECT * ${filteredFrom}`,
  filteredFrom,
});

/** For each column an expression of its SQL type, then the rest of the statement. */
export function buildSelect(columns: Column[], expressions: string[], rest: string): Relation {
  if (columns.length === 0 || columns.length !== expressions.length)
    throw createUnsupportedError(`a result with the columns (${columns.map(({ name }) => name).join(', ')})`);
  const items = expressions.map((sql, index) => (sql === `c${index}` ? sql : `${sql} AS c${index}`));
  return { columns, sql: `SELECT ${items.join(', ')} ${rest}` };
}

/** As `buildSelect`, for expressions of any SQL type. */
export const buildCastSelect = (columns: Column[], expressions: string[], rest: string): Relation =>
  buildSelect(
    columns,
    expressions.map((sql, index) => createScalar(sql, columns[index].type).sql),
    rest,
  );

export function toWireValue(type: ScalarType, value: any): unknown {
  if (value === null) return null;
  if (type === 'datetime') return formatDatetime(value.nanos / 100n);
  if (type === 'timespan') return formatTimespan(value);
  if (type === 'dynamic') return JSON.parse(value);
  if (type === 'long') return Number(value);
  return type === 'real' && !Number.isFinite(value) ? String(value) : value;
}
