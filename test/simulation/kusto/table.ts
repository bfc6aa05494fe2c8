import type { Column } from '../../../src/kql/analysis/columns.ts';
import type { Range } from '../../../src/model/time/ranges.ts';

/** Nulls are left out. The time column is `T`, unless a body has renamed it to `Time`. */
export type Cells = { T: number } & Record<string, number | string>;

export interface Extent {
  createdAt: number;
  tags: string[];
}

export interface Row {
  cells: Cells;
  ingestedAt: number;
  extent: Extent;
  /** For the checkers alone: whose summary this is, of what time, and which command made it. */
  origin?: { series: string; covers: Range; command: string };
}

export interface Policies {
  rowsMs: number;
  tagsMs: number;
  /** A merged extent keeps the tags of rows that have been deleted. */
  merges: boolean;
}

export const KEEP_ALL: Policies = { rowsMs: Infinity, tagsMs: Infinity, merges: false };

export const isIn = ({ startTime, endTime }: Range, time: number): boolean => startTime <= time && time < endTime;

export const getRowTime = ({ T, Time }: Cells): number => Number(Time ?? T);

export function getBin(time: number, binMs: number): Range {
  const startTime = Math.floor(time / binMs) * binMs;
  return { startTime, endTime: startTime + binMs };
}

/** Equal for equal rows in any order. */
export function computeFingerprint(rows: readonly Cells[]): string {
  const spell = (cells: Cells): string =>
    Object.keys(cells)
      .sort()
      .map((name) => `${name}=${cells[name]}`)
      .join();
  return rows.map(spell).sort().join(';');
}

export class Table {
  readonly name: string;
  readonly id: string;
  readonly policies: Policies;
  readonly madeAt: number;
  columns: Column[];
  /** Rows that retention has taken. */
  readonly expired: Row[] = [];
  /** Rows that a user deleted. */
  readonly purged: (Row & { purgedAt: number })[] = [];
  /** The time of each row that was added or deleted, and when that happened. */
  readonly changes: { time: number; at: number }[] = [];
  #rows: Row[] = [];
  #extents: Extent[] = [];
  #nextExpiry = Infinity;
  readonly #clock: { now: number };

  constructor(clock: { now: number }, name: string, id: string, columns: readonly Column[], policies: Policies) {
    this.#clock = clock;
    this.madeAt = clock.now;
    this.name = name;
    this.id = id;
    this.columns = [...columns];
    this.policies = policies;
  }

  get rows(): readonly Row[] {
    if (this.#nextExpiry <= this.#clock.now) {
      const expiry = ({ extent }: Row): number => extent.createdAt + this.policies.rowsMs;
      this.expired.push(...this.#rows.filter((row) => expiry(row) <= this.#clock.now));
      this.#rows = this.#rows.filter((row) => expiry(row) > this.#clock.now);
      this.#nextExpiry = Math.min(...this.#rows.map(expiry));
    }
    return this.#rows;
  }

  within(range: Range): Cells[] {
    const found: Cells[] = [];
    for (const { cells } of this.rows) if (isIn(range, cells.T)) found.push(cells);
    return found;
  }

  /** An empty result makes no extent, and so leaves no tag. */
  ingest(rows: readonly Pick<Row, 'cells' | 'origin'>[], extent: Extent, ingestedAt: number = this.#clock.now): void {
    if (rows.length === 0) return;
    this.#extents.push(extent);
    this.#nextExpiry = Math.min(this.#nextExpiry, extent.createdAt + this.policies.rowsMs);
    for (const { cells, origin } of rows) {
      this.#rows.push({ cells, origin, extent, ingestedAt });
      this.changes.push({ time: getRowTime(cells), at: ingestedAt });
    }
  }

  delete(doomed: readonly Row[]): void {
    this.#rows = this.#rows.filter((row) => !doomed.includes(row));
    for (const { cells } of doomed) this.changes.push({ time: getRowTime(cells), at: this.#clock.now });
    const inUse = new Set(this.#rows.map(({ extent }) => extent));
    if (!this.policies.merges) this.#extents = this.#extents.filter((extent) => inUse.has(extent));
  }

  purge(rows: readonly Row[]): void {
    this.purged.push(...rows.map((row) => ({ ...row, purgedAt: this.#clock.now })));
    this.delete(rows);
  }

  extentsSince(time: number): Extent[] {
    return this.#extents.filter(({ createdAt }) => createdAt >= time);
  }

  tagsOf({ createdAt, tags }: Extent): string[] {
    return createdAt + Math.min(this.policies.tagsMs, this.policies.rowsMs) > this.#clock.now ? tags : [];
  }

  hasTag(tag: string): boolean {
    return this.#extents.some((extent) => this.tagsOf(extent).includes(tag));
  }
}
