import type { Status } from '../../model/api/status.ts';
import { tokenizeKql, usesName } from '../syntax/lexer.ts';

export interface Column {
  name: string;
  type: string;
}

/** The results of earlier matches, so that a later edit does not map a column differently. */
export type ColumnHistory = Omit<NonNullable<Status['columns']>, 'generation'>;

/**
 * For each table column in order: the result column that fills it, or an optional one, which is null unless the
 * result has it. `name` is the result's name for it, and `column` the table's.
 */
export type Projection = (Column & { column: string; optional?: true })[];

export type ColumnMatch =
  | { conflict: string }
  | { conflict?: undefined; add: Column[]; projection: Projection; history: ColumnHistory };

const MAX_UNFILLED_BYTES = 1024;

const describe = (columns: readonly Column[]): string =>
  `(${columns.map(({ name, type }) => `${name}:${type}`).join(', ')})`;

/** Whether the body derives columns from its rows, so that two windows may have different columns. */
export function mayColumnsVary(body: string): boolean {
  const tokens = tokenizeKql(body);
  return usesName(tokens, 'evaluate') && ['bag_unpack', 'pivot'].some((plugin) => usesName(tokens, plugin));
}

/** Matches a body's result to a table by name, since Kusto itself matches by position. */
export function matchColumns(
  result: readonly Column[],
  table: readonly Column[],
  history: ColumnHistory = {},
  mayVary: boolean = false,
): ColumnMatch {
  const sources = new Map<string, Column>();
  const inTable = (name?: string): Column | undefined => table.find((column) => column.name === name);
  const isPlaced = (column: Column): boolean => [...sources.values()].includes(column);
  const assignColumns = (pick: (column: Column, position: number) => Column | undefined): void => {
    result.forEach((column, position) => {
      const destination = isPlaced(column) ? undefined : pick(column, position);
      if (destination && !sources.has(destination.name)) sources.set(destination.name, column);
    });
  };
  assignColumns(({ name }) => inTable(name));
  assignColumns(({ name }) => inTable(history.renamed?.find(({ from }) => from === name)?.to));
  // A new name is a new column, except in a table that adx-mon has been filling by position.
  if (history.byPosition && !mayVary)
    assignColumns(({ type }, position) => (table[position]?.type === type ? table[position] : undefined));

  for (const { name, type } of table) {
    const source = sources.get(name);
    if (source && source.type !== type) {
      const clash = `Column ${name} is ${source.type} in the body's result but ${type} in the table.`;
      return { conflict: `${clash} Result: ${describe(result)}. Table: ${describe(table)}.` };
    }
  }
  const add = result.filter((column) => !isPlaced(column));
  const unfilled = table.filter(({ name }) => !sources.has(name)).map(({ name }) => name);
  const renamed = [
    ...[...sources].filter(([to, { name }]) => to !== name).map(([to, { name }]) => ({ from: name, to })),
    // Keeps the rename of a missing column, which may reappear.
    ...(history.renamed ?? []).filter(({ from, to }) => unfilled.includes(to) && !inTable(from)),
  ];
  const projection = [...table, ...add].map((column): Projection[number] => {
    const source = add.includes(column) ? column : sources.get(column.name);
    const name = source?.name ?? renamed.find(({ to }) => to === column.name)?.from ?? column.name;
    return { name, type: column.type, column: column.name, ...((mayVary || !source) && { optional: true }) };
  });
  return { add, projection, history: { renamed: unlessEmpty(renamed), unfilled: unlessEmpty(fitting(unfilled)) } };
}

const unlessEmpty = <Item>(items: Item[]): Item[] | undefined => (items.length > 0 ? items : undefined);

/** These names are only reported, so a long list can be truncated. */
function fitting(names: string[]): string[] {
  let bytes = 0;
  return names.filter((name) => (bytes += Buffer.byteLength(JSON.stringify(name)) + 1) <= MAX_UNFILLED_BYTES);
}

export const COLUMNS_CHANGED = "The table's schema does not match the one that this write was made for.";

/** Whether a write failed because the table or the result is no longer what was matched. */
export function isSchemaError(reason: string): boolean {
  return /schema does not match|SchemaMismatch|unexpected schema|project-(reorder|rename)/i.test(reason);
}

/** Whether an `.update` failed only because another command changed the table meanwhile. */
export function isUpdateConflict(reason: string): boolean {
  return /another operation currently working on|metadata was changed during|Failed to update metadata/i.test(reason);
}
