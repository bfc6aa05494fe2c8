// The bodies of a chain. Those of one rule have the same columns and different rows.
import type { Range } from '../../../src/model/time/ranges.ts';
import { BIN_MS, type Body, register } from '../kusto/queries.ts';
import { type Cells, getBin } from '../kusto/table.ts';

const lookBacksMs = new Map<string, number>();

const listColumns: Body['columns'] = () => [
  { name: 'T', type: 'datetime' },
  { name: 'Total', type: 'long' },
];

function sumColumn(rows: readonly Cells[], column: string): number {
  return rows.reduce((total, cells) => total + Number(cells[column]), 0);
}

/** Sums the values of at least `minValue` in each bin. A high `minValue` leaves bins with no row. */
function createSumBody(source: string, column: string, binMs: number, minValue: number): Body {
  return register({
    text: `${source} | where T between (_startTime .. _endTime) | where ${column} >= ${minValue} | summarize Total = sum(${column}) by bin(T, ${binMs / 1000}s)`,
    source,
    binMs,
    columns: listColumns,
    evaluate(read, window) {
      const rows = read(source, window).filter((cells) => Number(cells[column]) >= minValue);
      const bins = Map.groupBy(rows, ({ T }) => getBin(T, binMs).startTime);
      return [...bins].map(([T, group]) => ({ T, Total: sumColumn(group, column) }));
    },
  });
}

/** Has one row for each window, even if the source has none. */
function createTrailingSumBody(source: string, lookBackMs: number): Body {
  const text = `${source} | where T between (_startTime - ${lookBackMs / 1000}s .. _endTime) | summarize Total = sum(Total) | project T = _startTime, Total`;
  lookBacksMs.set(text, lookBackMs);
  return register({
    text,
    source,
    columns: listColumns,
    evaluate: (read, window) => [
      { T: window.startTime, Total: sumColumn(read(source, getInputRange(text, window)), 'Total') },
    ],
  });
}

export function getInputRange(body: string, { startTime, endTime }: Range): Range {
  return { startTime: startTime - (lookBacksMs.get(body) ?? 0), endTime };
}

export function listRootBodies(): string[] {
  return [0, 300, 800].map((minValue) => createSumBody('Raw', 'Value', BIN_MS, minValue).text);
}

export function listDependentBodies(source: string, intervalMs: number, mayLookBack: boolean): string[] {
  const sums = [0, 1000].map((minValue) => createSumBody(source, 'Total', intervalMs, minValue));
  return [...sums, ...(mayLookBack ? [createTrailingSumBody(source, intervalMs)] : [])].map(({ text }) => text);
}
