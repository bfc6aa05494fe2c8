import type { Column, Projection } from '../../../src/kql/analysis/columns.ts';
import { KustoError } from '../../../src/kusto/port.ts';
import { addWindows } from '../../../src/model/time/grid.ts';
import { overlapsRange, type Range, mergeRanges } from '../../../src/model/time/ranges.ts';
import type { Comparison, InferredPredicate, Predicate, PredicateCount } from '../../../src/model/ledger/rows.ts';
import type { Rule } from '../../../src/model/api/rule.ts';
import { INJECTED, type World } from '../world.ts';
import { parseBody, matchesPredicate, type Reader } from './queries.ts';
import {
  getBin,
  getRowTime,
  type Cells,
  computeFingerprint,
  isIn,
  KEEP_ALL,
  type Policies,
  type Row,
  Table,
} from './table.ts';

/** The tables of the one database, and the queries that the operator runs on them. */
export class Database {
  readonly tables = new Map<string, Table>();
  /** For the tables that the operator makes. */
  policies: Policies = KEEP_ALL;
  /** A body that reads the raw rows of this time fails, as on a value that it cannot parse. */
  badTime?: Range;
  readonly #world: World;

  constructor(world: World) {
    this.#world = world;
  }

  readonly read: Reader = (table, range) => this.tables.get(table)?.within(range) ?? [];

  create(name: string, columns: readonly Column[], policies: Policies = this.policies): Table {
    if (!this.tables.has(name))
      this.tables.set(name, new Table(this.#world, name, this.#world.uuid(), columns, policies));
    return this.existing(name);
  }

  existing(name: string): Table {
    const table = this.tables.get(name);
    if (!table) throw new KustoError('refused', `Failed to resolve table or column expression named '${name}'`);
    return table;
  }

  isBad(rule: { body: string }, range: Range): boolean {
    return this.badTime !== undefined && parseBody(rule).source === 'Raw' && overlapsRange(this.badTime, range);
  }

  evaluate(rule: Rule, window: Range): Cells[] {
    const body = parseBody(rule);
    this.existing(body.source);
    if (this.isBad(rule, window)) throw new KustoError('refused', `${INJECTED} bad value`);
    return body.evaluate(this.read, window, rule.labels);
  }

  resultColumns(rule: Rule, window: Range): Column[] {
    const body = parseBody(rule);
    this.existing(body.source);
    return body.columns(body.evaluate(this.read, window, rule.labels));
  }

  matching(rule: Rule, predicate: Predicate, window: Range): Row[] {
    return (
      this.tables
        .get(rule.table)
        ?.rows.filter(({ cells }) => matchesPredicate(predicate, cells, window, rule.labels)) ?? []
    );
  }

  compare(rule: Rule, projection: Projection, predicate: Predicate, window: Range): Comparison {
    const old = this.matching(rule, predicate, window).map(({ cells }) => cells);
    const result = this.evaluate(rule, window);
    const hasNewColumn =
      rule.reads.columnsMayVary &&
      result.flatMap(Object.keys).some((name) => !projection.some((column) => column.name === name));
    const fresh = assignByPosition(
      result,
      projection.map(({ name }) => name),
      projection.map(({ column }) => column),
    );
    const copies = old.length / fresh.length;
    return {
      startTime: window.startTime,
      endTime: window.endTime,
      oldRows: old.length,
      newRows: fresh.length,
      strayRows: fresh.filter((cells) => !matchesPredicate(predicate, cells, window, rule.labels)).length,
      same: !hasNewColumn && computeFingerprint(old) === computeFingerprint(fresh),
      exact: true,
      doubled:
        Number.isInteger(copies) &&
        copies > 1 &&
        computeFingerprint(old) === computeFingerprint(Array.from({ length: copies }, () => fresh).flat()),
    };
  }

  countMatches(rule: Rule, predicate: Predicate, { startTime, endTime }: Range): PredicateCount {
    const rows = this.matching(rule, predicate, { startTime, endTime });
    const neighbours = [
      { startTime: addWindows(startTime, rule.grid, -1), endTime: startTime },
      { startTime: endTime, endTime: addWindows(endTime, rule.grid, 1) },
    ];
    const shared = rows.filter(({ cells }) =>
      neighbours.some((other) => matchesPredicate(predicate, cells, other, rule.labels)),
    );
    return { startTime, endTime, rows: rows.length, sharedRows: shared.length };
  }

  occupiedTime(table: string, predicate: InferredPredicate, range: Range, binMs: number): Range[] {
    const rows =
      this.tables.get(table)?.rows.filter(({ cells }) => matchesPredicate(predicate, cells, range, {})) ?? [];
    return mergeRanges(rows.map(({ cells }) => getBin(getRowTime(cells), binMs)));
  }

  arrivals(table: string, ingestedAfter: number, from: number, binMs: number): (Range & { ingestedAt: number })[] {
    const since = { startTime: from, endTime: Infinity };
    const rows = this.existing(table).rows.filter((row) => row.ingestedAt > ingestedAfter && isIn(since, row.cells.T));
    return [...Map.groupBy(rows, ({ cells }) => getBin(cells.T, binMs).startTime)]
      .map(([time, group]) => ({ ...getBin(time, binMs), ingestedAt: Math.max(...group.map((row) => row.ingestedAt)) }))
      .sort((a, b) => a.startTime - b.startTime);
  }
}

/** Kusto places values by position, whatever their names. With no names, the rows stay as they are. */
export function assignByPosition(rows: Cells[], sent: readonly string[], columns: readonly string[]): Cells[] {
  if (sent.length === 0) return rows;
  return rows.map((cells) => {
    const moved: Record<string, unknown> = {};
    sent.forEach((name, position) => {
      if (name in cells) moved[columns[position] ?? name] = cells[name];
    });
    return moved as Cells;
  });
}
