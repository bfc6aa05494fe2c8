// Queries about the rows of a rule's table and of its sources.
import { EARLIEST_TIME } from '../../model/time/time.ts';
import { DAY } from '../../model/time/duration.ts';
import { type Grid, getWindowAt } from '../../model/time/grid.ts';
import type { Range } from '../../model/time/ranges.ts';
import type { InferredPredicate, Predicate } from '../../model/ledger/rows.ts';
import type { Rule, Source } from '../../model/api/rule.ts';
import {
  formatDatetimeLiteral,
  formatTableReference,
  quoteName,
  formatTimespanLiteral,
  formatWindowLiterals,
} from '../syntax/literals.ts';
import { listRangeColumns } from '../analysis/scan/window-filter.ts';
import { joinWithOr, buildCondition } from './predicate.ts';
import { buildLabelStatements, chooseVariablePrefix } from './window-query.ts';

/**
 * The windows whose predicates most likely also match the rows of `window`: its neighbours, and those a day, week,
 * month or year away.
 */
export function getAdjacentProbeWindows(window: Range, grid: Grid): Range[] {
  const { startTime, endTime } = window;
  const byMonths = (months: number): number => {
    const date = new Date(startTime);
    return date.setUTCMonth(date.getUTCMonth() + months);
  };
  const times = (sign: number): number[] => [
    startTime + sign * DAY,
    startTime + sign * 7 * DAY,
    byMonths(sign),
    byMonths(sign * 12),
  ];
  // A probe never overlaps the window, even one that is off the grid or longer than the step.
  const earlier = [startTime, ...times(-1)].map((time) => getWindowAt(Math.min(time, startTime - 1), grid));
  const later = [endTime, ...times(1)].map((time) => getWindowAt(Math.max(time, endTime), grid));
  return [
    ...earlier.map((probe) => ({ ...probe, endTime: Math.min(probe.endTime, startTime) })),
    ...later.map((probe) => ({ ...probe, startTime: Math.max(probe.startTime, endTime) })),
  ];
}

/** A row for each window: Window (its index), Rows and SharedRows. */
export function countMatches(rule: Rule, predicate: Predicate, windows: readonly Range[]): string {
  const own = chooseVariablePrefix(rule, predicate);
  const calls = windows.map((window) => [window, ...getAdjacentProbeWindows(window, rule.grid)]);
  // As a function, the predicate is emitted once for each probe and not again for each window.
  const bounds = (calls[0] ?? []).map((_, index): [string, string] => [`${own}Start${index}`, `${own}End${index}`]);
  const [matches, ...others] = bounds.map((pair) => buildCondition(predicate, pair));
  const parameters = bounds.flat().map((name) => `${name}:datetime`);
  const legs = calls.map(
    (ranges, index) => `${own}Count(${[index, ...ranges.flatMap(formatWindowLiterals)].join(', ')})`,
  );
  return `${buildLabelStatements(rule, predicate)}let ${own}Count = (${own}Index:long, ${parameters.join(', ')}) {
${formatTableReference(rule.table)} | where ${matches}
| summarize Rows = count(), SharedRows = countif(${joinWithOr(others)})
| extend Window = ${own}Index
};
union ${legs.join(',\n')}`;
}

export function buildMatchingRowsQuery(rule: Rule, predicate: Predicate, window: Range): string {
  const matches = buildCondition(predicate, formatWindowLiterals(window));
  return `${buildLabelStatements(rule, predicate)}${formatTableReference(rule.table)} | where ${matches}`;
}

/** The first `limit` bins that hold rows, as Bin. */
export function buildOccupiedBinsQuery(
  table: string,
  predicate: InferredPredicate,
  range: Range,
  binMs: number,
  limit: number,
): string {
  return `${formatTableReference(table)} | where ${buildCondition(predicate, formatWindowLiterals(range))}
| summarize by Bin = bin(${quoteName(predicate.timeColumn)}, ${formatTimespanLiteral(binMs)})
| top ${limit} by Bin asc`;
}

/** Resolves as in the body: a bare name reads a stored function of that name, if there is one. */
function formatSource({ table, usesTableFunction }: Source): string {
  return usesTableFunction ? formatTableReference(table) : quoteName(table);
}

/** The index, as Window, of each window for which the body would find rows in the source. */
export function buildWindowsWithRowsQuery(source: Source, windows: readonly Range[]): string {
  const { timeColumn, beforeMs, afterMs } = source;
  const legs = windows.map(({ startTime, endTime }, index) => {
    const read = formatWindowLiterals({ startTime: startTime - beforeMs, endTime: endTime + afterMs });
    const matches = buildCondition({ timeColumn, labels: [] }, read);
    return `(${formatSource(source)} | where ${matches} | take 1 | project Window = ${index})`;
  });
  return `union ${legs.join(',\n')}`;
}

/** Each Bin of `range` in which `predicate` matches rows of the rule's table, and `source` has none. */
export function buildSourceGapsQuery(
  rule: Rule,
  predicate: Predicate,
  source: Source,
  range: Range,
  binMs: number,
): string {
  const bounds = formatWindowLiterals(range);
  const listBins = (table: string, filter: Predicate, timeColumn: string): string =>
    `(${table} | where ${buildCondition(filter, bounds)} | summarize by Bin = bin(${quoteName(timeColumn)}, ${formatTimespanLiteral(binMs)}))`;
  const occupied = ('anyOf' in predicate ? predicate.anyOf : [predicate]).map((selector) =>
    listBins(formatTableReference(rule.table), selector, listRangeColumns(selector)?.[0] ?? ''),
  );
  const { timeColumn } = source;
  return `${buildLabelStatements(rule, predicate)}union ${occupied.join(',\n')}
| join kind=leftanti ${listBins(formatSource(source), { timeColumn, labels: [] }, timeColumn)} on Bin`;
}

/** One row, whose Oldest is null if the source has no row before `before`. */
export function buildOldestRowQuery(source: Source, before: number): string {
  const time = quoteName(source.timeColumn);
  return `${formatSource(source)} | where ${time} < ${formatDatetimeLiteral(before)} | summarize Oldest = min(${time})`;
}

export function buildAnyRowQuery(table: string): string {
  return `${quoteName(table)} | take 1 | count`;
}

/** Far below Kusto's limit on a result's rows. A result of this size is incomplete. */
export const MAX_ARRIVAL_BINS = 200_000;

export interface ArrivalQuery {
  ingestedAfter: number;
  /** From `EARLIEST_TIME` or before, every row with a time is watched. */
  from: number;
  binMs: number;
}

/**
 * The Part column is the row's type: a Bin that gained rows, most recently at At; the Clock, with Kusto's time as At;
 * AnyRow if the source has a row; and TimedRow if it has a row with an ingestion time.
 */
export function buildArrivalsQuery(source: Source, { ingestedAfter, from, binMs }: ArrivalQuery): string {
  const time = quoteName(source.timeColumn);
  const isWatched = from > EARLIEST_TIME ? `${time} >= ${formatDatetimeLiteral(from)}` : `isnotnull(${time})`;
  const watched = `${formatSource(source)} | where ${isWatched}`;
  return `union (print Part = "Clock", At = now()),
(${watched} | take 1 | project Part = "AnyRow"),
(${watched} and isnotnull(ingestion_time()) | take 1 | project Part = "TimedRow"),
(${watched} and ingestion_time() > ${formatDatetimeLiteral(ingestedAfter)}
| project Bin = bin(${time}, ${formatTimespanLiteral(binMs)}), At = ingestion_time()
| summarize At = max(At) by Bin
| take ${MAX_ARRIVAL_BINS}
| extend Part = "Bin")`;
}
