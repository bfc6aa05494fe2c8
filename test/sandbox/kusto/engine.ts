import type { Catalog, Database, Extent, StoredFunction, Table } from './catalog.ts';
import type { Column, Result } from './results.ts';

export interface Source {
  text: string;
  database: Database;
  catalog: Catalog;
  /** For weak consistency: rows are read as they were at this time, in milliseconds since the epoch. */
  snapshotTime?: number;
}

/** What a command does to a table. `append` and `remove` are expressions that may use the `let` statements of `text`. */
export interface Change extends Source {
  append?: string;
  remove?: { rows: string; from: Table; rejectsTableFunction?: boolean };
}

/** Rows that are computed but not yet visible. */
export interface Staged {
  rowCount: number;
  /** Removes and appends in one step. Returns the number of rows removed, by extent id. */
  commit(table: Table, extent: Pick<Extent, 'id' | 'tags'>, ingestionTimeLeadMs: number): Promise<Map<string, number>>;
  discard(): Promise<void>;
}

export interface Plan {
  /** Of the rows to append. */
  columns: Column[];
  stage(): Promise<Staged>;
}

/** Holds and computes rows. Everything else, schemas and tags included, is the protocol layer's. */
export interface Engine {
  query(source: Source): Promise<Result>;
  /** With neither `append` nor `remove`, the change appends the result of `text`. */
  plan(change: Change): Promise<Plan>;
  /** Stages CSV records as rows of these columns. */
  load(columns: Column[], csv: string): Promise<Staged>;
  /** Rejects if the body has a syntax error or a semantic error. */
  validateFunction?(stored: StoredFunction, context: Omit<Source, 'text'>): Promise<void>;
  close(): Promise<void>;
}

/** Loads DuckDB and the parser on first use; together they cost seconds and hundreds of megabytes. */
export function createLazyDuckDbEngine(): Engine {
  let loading: Promise<Engine> | undefined;
  const loaded = () => (loading ??= import('./duckdb/engine.ts').then((module) => module.openEngine()));
  return {
    query: async (source) => (await loaded()).query(source),
    plan: async (change) => (await loaded()).plan(change),
    load: async (columns, csv) => (await loaded()).load(columns, csv),
    validateFunction: async (stored, context) => (await loaded()).validateFunction?.(stored, context),
    close: async () => (await loading)?.close(),
  };
}
