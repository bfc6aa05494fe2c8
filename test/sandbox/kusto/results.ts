import { type KustoError, createUnsupportedError } from './errors.ts';

const DATA_TYPES = {
  bool: 'System.SByte',
  int: 'System.Int32',
  long: 'System.Int64',
  real: 'System.Double',
  string: 'System.String',
  datetime: 'System.DateTime',
  timespan: 'System.TimeSpan',
  guid: 'System.Guid',
  dynamic: 'System.Object',
};
const TYPE_ALIASES: Record<string, string> = { boolean: 'bool', double: 'real', date: 'datetime', time: 'timespan' };

export type ScalarType = keyof typeof DATA_TYPES;

export interface Column {
  name: string;
  type: ScalarType;
}

/** Cells hold wire values: datetimes and timespans are strings. */
export interface Result {
  columns: Column[];
  rows: unknown[][];
}

export type Row = Record<string, any>;

export function parseScalarType(name: string): ScalarType {
  const type = TYPE_ALIASES[name] ?? name;
  if (!Object.hasOwn(DATA_TYPES, type)) throw createUnsupportedError(`the type ${name}`);
  return type as ScalarType;
}

export const getDataType = (type: ScalarType): string => DATA_TYPES[type];

export function createResult(schema: Record<string, ScalarType>, rows: unknown[][]): Result {
  return { columns: Object.entries(schema).map(([name, type]) => ({ name, type })), rows };
}

/** What `getschema` returns for these columns. */
export function createSchemaResult(columns: Column[]): Result {
  return createResult(
    { ColumnName: 'string', ColumnOrdinal: 'int', DataType: 'string', ColumnType: 'string' },
    columns.map(({ name, type }, ordinal) => [name, ordinal, getDataType(type), type]),
  );
}

export function toObjects({ columns, rows }: Result): Row[] {
  return rows.map((row) => Object.fromEntries(columns.map(({ name }, index) => [name, row[index]])));
}

export function createV1Reply(
  { columns, rows }: Result,
  booleanType: 'number' | 'boolean',
  failure?: KustoError,
): object {
  const Columns = columns.map(({ name, type }) => ({
    ColumnName: name,
    DataType: getDataType(type).replace('System.', ''),
    ColumnType: type,
  }));
  const encodeBoolean = booleanType === 'number' ? Number : Boolean;
  const Rows = rows.map((row) =>
    row.map((cell, index) => (cell !== null && columns[index]?.type === 'bool' ? encodeBoolean(cell) : cell)),
  );
  return {
    Tables: [{ TableName: 'Table_0', Columns, Rows: failure ? [...Rows, { Exceptions: [failure.message] }] : Rows }],
    ...(failure && { Exceptions: [failure.message] }),
  };
}

export function createV2Reply({ columns, rows }: Result, failure?: KustoError): object {
  const errors = failure && { OneApiErrors: [failure.body] };
  const Columns = columns.map(({ name, type }) => ({ ColumnName: name, ColumnType: type }));
  return [
    { FrameType: 'DataSetHeader', IsProgressive: false, Version: 'v2.0' },
    {
      FrameType: 'DataTable',
      TableId: 0,
      TableKind: 'PrimaryResult',
      TableName: 'PrimaryResult',
      Columns,
      Rows: errors ? [...rows, errors] : rows,
    },
    { FrameType: 'DataSetCompletion', HasErrors: Boolean(errors), Cancelled: false, ...errors },
  ];
}
