// The few KQL texts that the simulated Kusto knows, each with the code that gives its rows.
import type { Column } from '../../../src/kql/analysis/columns.ts';
import type { Range } from '../../../src/model/time/ranges.ts';
import type { Predicate } from '../../../src/model/ledger/rows.ts';
import type { Labels } from '../../../src/model/api/rule.ts';
import { getBin, type Cells, isIn } from './table.ts';

/** Every interval in the simulation is a multiple of this. */
export const BIN_MS = 5000;
export const ROLLUP_MS = 20_000;
export const RAW_COLUMNS: Column[] = [
  { name: 'T', type: 'datetime' },
  { name: 'Region', type: 'string' },
  { name: 'Key', type: 'string' },
  { name: 'Value', type: 'long' },
];

export type Reader = (table: string, range: Range) => Cells[];

export interface Body {
  text: string;
  source: string;
  /** The time that one row sums up. Absent if that is the whole window. */
  binMs?: number;
  /** The name of its time column, if that is not `T`. */
  timeColumn?: string;
  /** Each window builds on the one before. */
  cumulative?: true;
  /** Its rows bear a time outside their window. */
  stampsEnd?: true;
  columns(rows: readonly Cells[]): Column[];
  evaluate(read: Reader, window: Range, labels: Labels): Cells[];
}

const IN_WINDOW = 'T between (_startTime .. _endTime)';
const MEASURES = {
  Total: { text: 'sum(Value)', of: (rows: Cells[]) => sum(rows, 'Value') },
  Peak: { text: 'max(Value)', of: (rows: Cells[]) => Math.max(...rows.map(({ Value }) => Number(Value))) },
};
export type Measure = keyof typeof MEASURES;

const known = new Map<string, Body>();

export function register(body: Body): Body {
  known.set(body.text, body);
  return body;
}

export function parseBody({ body }: { body: string }): Body {
  const found = known.get(body);
  if (!found) throw new Error(`The simulation does not know the body ${body}`);
  return found;
}

function sum(rows: readonly Cells[], column: string): number {
  return rows.reduce((total, cells) => total + Number(cells[column] ?? 0), 0);
}

function groupByBin(rows: Cells[], binMs: number): [number, Cells[]][] {
  return [...Map.groupBy(rows, ({ T }) => getBin(T, binMs).startTime)];
}

const createColumns = (...names: string[]): Column[] =>
  names.map((name) => RAW_COLUMNS.find((column) => column.name === name) ?? { name, type: 'long' });

/** `region` is a value that is pasted into the text, or `_region` for the cluster label. */
export function createBinnedBody(measures: readonly Measure[], region?: string, source: string = 'Raw'): Body {
  const filter = region ? ` | where Region == ${region === '_region' ? region : `"${region}"`}` : '';
  const aggregates = measures.map((name) => `${name} = ${MEASURES[name].text}`).join(', ');
  return register({
    text: `${source} | where ${IN_WINDOW}${filter} | summarize ${aggregates} by bin(T, 5s)${region ? ', Region' : ''}`,
    source,
    binMs: BIN_MS,
    columns: () => createColumns('T', ...(region ? ['Region'] : []), ...measures),
    evaluate(read, window, labels) {
      const regionValue = region === '_region' ? labels.region : region;
      const rows = read(source, window).filter(({ Region }) => !region || Region === regionValue);
      return groupByBin(rows, BIN_MS).map(([T, group]) => {
        const cells: Cells = regionValue ? { T, Region: regionValue } : { T };
        for (const name of measures) cells[name] = MEASURES[name].of(group);
        return cells;
      });
    },
  });
}

/** Returns a body with another text and the same rows: every Value in Raw is positive. */
export function createEquivalentBody(body: Body): Body {
  return register({ ...body, text: body.text.replace(IN_WINDOW, `${IN_WINDOW} | where Value > 0`) });
}

/** Sums by region as well as by time, with no filter. */
export function createRegionKeyedBody(): Body {
  return register({
    text: `Raw | where ${IN_WINDOW} | summarize Total = sum(Value) by bin(T, 5s), Region`,
    source: 'Raw',
    binMs: BIN_MS,
    columns: () => createColumns('T', 'Region', 'Total'),
    evaluate: (read, window) =>
      groupByBin(read('Raw', window), BIN_MS).flatMap(([T, group]) =>
        [...Map.groupBy(group, ({ Region }) => String(Region))].map(([Region, rows]) => ({
          T,
          Region,
          Total: sum(rows, 'Value'),
        })),
      ),
  });
}

/** Returns a binned body whose time column is named `Time`. */
export function renameTimeColumn(body: Body): Body {
  return register({
    ...body,
    timeColumn: 'Time',
    text: body.text.replace('by bin(T', 'by Time = bin(T'),
    columns: (rows) => body.columns(rows).map((column) => (column.name === 'T' ? { ...column, name: 'Time' } : column)),
    evaluate: (read, window, labels) =>
      body.evaluate(read, window, labels).map(({ T, ...cells }) => ({ Time: T, ...cells }) as unknown as Cells),
  });
}

export function endStamped(source: string = 'Raw'): Body {
  return register({
    text: `${source} | where ${IN_WINDOW} | summarize Total = sum(Value) by T = _endTime + 1tick`,
    source,
    stampsEnd: true,
    columns: () => createColumns('T', 'Total'),
    evaluate(read, window) {
      const rows = read(source, window);
      return rows.length > 0 ? [{ T: window.endTime, Total: sum(rows, 'Value') }] : [];
    },
  });
}

/** With no `by`, it gives a zero even where the source has expired. */
export function createCountBody(): Body {
  return register({
    text: `Raw | where ${IN_WINDOW} | summarize Total = count() | project T = _startTime, Total`,
    source: 'Raw',
    columns: () => createColumns('T', 'Total'),
    evaluate: (read, window) => [{ T: window.startTime, Total: read('Raw', window).length }],
  });
}

export function createRunningTotalBody(table: string): Body {
  return register({
    text:
      `let before = toscalar(${table} | where T < _startTime | top 1 by T | project Total); ` +
      `Raw | where ${IN_WINDOW} | summarize Total = sum(Value) | project T = _startTime, Total = Total + coalesce(before, 0)`,
    source: 'Raw',
    cumulative: true,
    columns: () => createColumns('T', 'Total'),
    evaluate(read, window) {
      const earlier = read(table, { startTime: -Infinity, endTime: window.startTime }).sort((a, b) => b.T - a.T);
      return [{ T: window.startTime, Total: sum(read('Raw', window), 'Value') + sum(earlier.slice(0, 1), 'Total') }];
    },
  });
}

export function createRollupBody(source: string): Body {
  return register({
    text: `${source} | where ${IN_WINDOW} | summarize Total = sum(Total) by bin(T, 20s)`,
    source,
    binMs: ROLLUP_MS,
    columns: () => createColumns('T', 'Total'),
    evaluate: (read, window) =>
      groupByBin(read(source, window), ROLLUP_MS).map(([T, group]) => ({ T, Total: sum(group, 'Total') })),
  });
}

export function createPivotBody(): Body {
  return register({
    text: `Raw | where ${IN_WINDOW} | project T = bin(T, 5s), Key, Value | evaluate pivot(Key, sum(Value))`,
    source: 'Raw',
    binMs: BIN_MS,
    columns: (rows) => createColumns(...new Set(['T', ...rows.flatMap(Object.keys).sort()])),
    evaluate: (read, window) =>
      groupByBin(read('Raw', window), BIN_MS).map(([T, group]) => ({
        T,
        ...Object.fromEntries([...Map.groupBy(group, ({ Key }) => Key)].map(([key, of]) => [key, sum(of, 'Value')])),
      })),
  });
}

export const PREDICATES = {
  byTime: IN_WINDOW,
  byTimeAndRegion: `${IN_WINDOW} and Region == _region`,
  byEnd: 'T > _startTime and T <= _endTime + 1tick',
  /** It lacks brackets, so it matches the west's rows of every window. */
  careless: `${IN_WINDOW} and Region == _region or Region == "west"`,
};

export function matchesPredicate(predicate: Predicate, cells: Cells, window: Range, labels: Labels): boolean {
  if ('anyOf' in predicate)
    return predicate.anyOf.some((selector) => matchesPredicate(selector, cells, window, labels));
  if (!('text' in predicate))
    return (
      isIn(window, Number(cells[predicate.timeColumn])) &&
      predicate.labels.every(([column, value]) => (cells[column] ?? '') === value)
    );
  switch (predicate.text) {
    case PREDICATES.byTime:
      return isIn(window, cells.T);
    case PREDICATES.byTimeAndRegion:
      return isIn(window, cells.T) && cells.Region === labels.region;
    case PREDICATES.byEnd:
      return isIn(window, cells.T - 1);
    case PREDICATES.careless:
      return (isIn(window, cells.T) && cells.Region === labels.region) || cells.Region === 'west';
    default:
      return matchesAnyWriter(predicate.text, cells, window, labels);
  }
}

/** Evaluates a predicate from `widenToAllWriters`: a known text in brackets, or a time column inside the window. */
function matchesAnyWriter(text: string, cells: Cells, window: Range, labels: Labels): boolean {
  const [first = '', ...others] = text.split(/ or (?=\(\[')/);
  if (!first.startsWith('(')) throw new Error(`The simulation does not know the predicate ${text}`);
  const anyOf = others.map((other) => ({ timeColumn: other.split("'")[1] ?? '', labels: [] }));
  return [{ text: first.slice(1, -1) }, { anyOf }].some((part) => matchesPredicate(part, cells, window, labels));
}
