import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { KustoError, createNotFoundError } from './errors.ts';
import type { Column, ScalarType } from './results.ts';

export type PolicyKind = 'retention' | 'extent_tags_retention' | 'merge' | 'caching';

/** Policies are stored and shown, never enforced. */
export type Policies = Partial<Record<PolicyKind, unknown>>;

export interface Extent {
  id: string;
  tags: string[];
  /** Milliseconds since the epoch. */
  createdOn: number;
  rowCount: number;
}

export interface StoredFunction {
  name: string;
  parameters: { name: string; type: ScalarType; defaultValue?: string }[];
  /** The parameter list as it was declared, with its parentheses. */
  signature: string;
  /** With its braces. */
  body: string;
  folder: string;
  docString: string;
  isView: boolean;
}

function checkNames(names: string[]): void {
  const invalid = names.find((name) => !/^[\p{L}\p{N}_ .-]{1,1024}$/u.test(name));
  if (invalid !== undefined) throw new KustoError(400, `Entity name '${invalid}' is not valid.`);
}

function checkColumns(columns: Column[]): void {
  const names = columns.map(({ name }) => name);
  checkNames(names);
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new KustoError(400, `Column '${repeated}' is declared twice.`);
}

export class Table {
  readonly id = randomUUID();
  readonly name: string;
  /** Replaced, never edited, so that its identity can key a cache. Columns are only ever added at the end. */
  columns: Column[];
  readonly policies: Policies = {};
  readonly extents = new Map<string, Extent>();
  /** The extents whose tags have changed since they were made. */
  readonly retagged = new Set<Extent>();
  /** The tags of the writes whose commit is in progress. */
  readonly committingTags = new Set<string>();
  /** Whether an `.update` is running on it. */
  updating = false;
  readonly #extentsByTag = new Map<string, Set<Extent>>();

  constructor(name: string, columns: Column[]) {
    checkNames([name]);
    checkColumns(columns);
    this.name = name;
    this.columns = columns;
  }

  mergeColumns(columns: Column[]): void {
    checkColumns(columns);
    const added = columns.filter(({ name, type }) => {
      const existing = this.columns.find((column) => column.name === name);
      if (existing && existing.type !== type) {
        throw new KustoError(
          400,
          `Cannot change the type of column '${name}' in table '${this.name}' from ${existing.type} to ${type}.`,
        );
      }
      return !existing;
    });
    if (added.length > 0) this.columns = [...this.columns, ...added];
  }

  extentsTagged(tag: string): Extent[] {
    return [...(this.#extentsByTag.get(tag) ?? [])];
  }

  addExtent(extent: Extent): void {
    this.extents.set(extent.id, extent);
    for (const tag of extent.tags)
      this.#extentsByTag.set(tag, (this.#extentsByTag.get(tag) ?? new Set<Extent>()).add(extent));
  }

  /** Deletes the extent and its tags when its last row is removed. */
  removeRows(extentId: string, count: number): void {
    const extent = this.extents.get(extentId);
    if (!extent) return;
    extent.rowCount -= count;
    if (extent.rowCount > 0) return;
    this.extents.delete(extentId);
    this.retagged.delete(extent);
    for (const tag of extent.tags) this.#extentsByTag.get(tag)?.delete(extent);
  }

  /** The eventual effect of a tag retention policy: the rows are kept and their tags are removed. */
  dropTags(): void {
    this.#extentsByTag.clear();
    for (const extent of this.extents.values()) this.retagged.add(Object.assign(extent, { tags: [] }));
  }
}

export class Database {
  readonly id = randomUUID();
  readonly name: string;
  readonly tables = new Map<string, Table>();
  /** In a query, a function hides a table of the same name. */
  readonly functions = new Map<string, StoredFunction>();
  readonly policies: Policies = {};
  /** Materialized views by name. They are listed, never computed. */
  readonly views = new Map<string, { source: string; query: string }>();
  readonly #beingCreated = new Set<string>();

  constructor(name: string) {
    this.name = name;
  }

  table(name: string): Table {
    const table = this.tables.get(name);
    if (!table) throw createNotFoundError('Table', name);
    return table;
  }

  /** An existing table is returned unchanged. A concurrent creation within `takesMs` fails. */
  async ensureTable(name: string, columns: Column[], takesMs: number): Promise<Table> {
    const existing = this.tables.get(name);
    if (existing) return existing;
    if (this.#beingCreated.has(name)) {
      throw new KustoError(400, `Entity '${name}' of kind 'Table' already exists.`, [
        'BadRequest_EntityAlreadyExists',
        'EntityAlreadyExistsException',
      ]);
    }
    const table = new Table(name, columns);
    this.#beingCreated.add(name);
    if (takesMs > 0) await sleep(takesMs, undefined, { ref: false });
    this.#beingCreated.delete(name);
    this.tables.set(name, table);
    return table;
  }
}

/** Database names ignore case; table names do not. */
export class Catalog {
  readonly #databases = new Map<string, Database>();

  get databases(): Database[] {
    return [...this.#databases.values()];
  }

  addDatabase(name: string): void {
    if (!this.#databases.has(name.toLowerCase())) this.#databases.set(name.toLowerCase(), new Database(name));
  }

  database(name: string): Database {
    const database = this.#databases.get(name.toLowerCase());
    if (!database) throw createNotFoundError('Database', name);
    return database;
  }
}
