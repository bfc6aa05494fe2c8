// The calls that query the rows of a rule's table and of its sources.
import type { Column, Projection } from '../../kql/analysis/columns.ts';
import {
  buildComparisonQuery,
  buildScanComparisonQuery,
  compareFingerprints,
  groupIntoRuns,
  selectComparisonMethod,
} from '../../kql/commands/comparison.ts';
import { showFunctions } from '../../kql/commands/commands.ts';
import * as queries from '../../kql/commands/row-queries.ts';
import { buildWindowQuery } from '../../kql/commands/window-query.ts';
import { countWindows } from '../../model/time/grid.ts';
import { getBoundingRange, intersectRanges, type Range, mergeRanges } from '../../model/time/ranges.ts';
import type {
  Arrival,
  Comparison,
  InferredPredicate,
  Predicate,
  PredicateCount,
  ScanCheck,
} from '../../model/ledger/rows.ts';
import type { Rule, Source, Target } from '../../model/api/rule.ts';
import { type Caller, QUERY_DEADLINE_MS } from './caller.ts';
import { getFailureKind, KustoError } from '../port.ts';
import { getErrorMessage } from '../../model/text.ts';
import { FINGERPRINT, ROWS } from './replies.ts';
import { queryInBatches, queryInRanges } from './split.ts';

const WINDOWS_PER_QUERY = 100;
const SCANNED_WINDOWS_PER_QUERY = 50_000;
const BINS_PER_QUERY = 100_000;

/** The parameters and body of the stored function that shadows the table of `target`, if there is one. */
export async function findTableFunction(caller: Caller, { database, table }: Target): Promise<string | undefined> {
  try {
    const [found] = await caller.queryRows({
      name: 'functions',
      database,
      text: showFunctions([table]),
      row: ROWS.storedFunction,
    });
    return found && `${found.parameters} ${found.body}`;
  } catch (error) {
    const kind = getFailureKind(error);
    throw new KustoError(
      kind === 'refused' || kind === 'unreachable' ? kind : 'transient',
      `Cannot tell whether a stored function shadows table ${table}: ${getErrorMessage(error)}`,
    );
  }
}

export async function compareWindows(
  caller: Caller,
  rule: Rule,
  projection: Projection,
  predicate: Predicate,
  windows: readonly Range[],
  deadlineMs: number,
): Promise<Comparison[]> {
  const method = selectComparisonMethod(rule, projection);
  const tableFunction = rule.reads.ownTable ? await findTableFunction(caller, rule) : undefined;
  const call = { name: 'compare', row: FINGERPRINT, deadlineMs };
  const hasFewLegs = groupIntoRuns(rule, projection, predicate, windows).runs.length <= WINDOWS_PER_QUERY;
  const batchSize = hasFewLegs ? SCANNED_WINDOWS_PER_QUERY : WINDOWS_PER_QUERY;
  return queryInBatches(windows, rule.reads.batchable ? batchSize : 1, async (batch) => {
    const text = (tableExists: boolean) => () =>
      buildComparisonQuery(rule, projection, predicate, batch, method, { tableExists, tableFunction });
    const fingerprints =
      (await caller.rowsOf(rule, { ...call, text: text(true) })) ??
      (await caller.queryRows({ ...call, database: rule.database, text: text(false) }));
    const comparisons = compareFingerprints(batch, method, fingerprints);
    const [only] = comparisons;
    if (!rule.reads.columnsMayVary || !only?.same) return comparisons;
    // The query compares the table's columns, and a late row may have added another.
    const columns = await getResultColumns(caller, rule, only, deadlineMs);
    return [{ ...only, same: columns.every(({ name }) => projection.some((column) => column.name === name)) }];
  });
}

export async function compareScanWithLegs(
  caller: Caller,
  rule: Rule,
  projection: Projection,
  ranges: readonly Range[],
  deadlineMs: number,
): Promise<ScanCheck> {
  const method = selectComparisonMethod(rule, projection);
  const text = buildScanComparisonQuery(rule, projection, ranges, method);
  const fingerprints = await caller.queryRows({
    name: 'scan-check',
    database: rule.database,
    text,
    row: FINGERPRINT,
    deadlineMs,
  });
  const { same = false, oldRows = 0 } = compareFingerprints(getBoundingRange(ranges), method, fingerprints)[0] ?? {};
  // At worst, one of the ranges has all the rows.
  return { same, rowsPerWindow: oldRows / Math.min(...ranges.map((range) => countWindows([range], rule.grid))) };
}

export async function findSourceGaps(
  caller: Caller,
  rule: Rule,
  predicate: Predicate,
  source: Source,
  range: Range,
  binMs: number,
): Promise<Range[]> {
  const text = queries.buildSourceGapsQuery(rule, predicate, source, range, binMs);
  const rows = (await caller.rowsOf(rule, { name: 'source-gaps', text, row: ROWS.bin })) ?? [];
  return mergeRanges(rows.map(({ Bin }) => ({ startTime: Bin, endTime: Bin + binMs })));
}

export function getResultColumns(caller: Caller, rule: Rule, window: Range, deadlineMs: number): Promise<Column[]> {
  const text = `${buildWindowQuery(rule, window)}\n| getschema`;
  return caller.queryRows({ name: 'schema', database: rule.database, text, row: ROWS.column, deadlineMs });
}

export function countMatches(
  caller: Caller,
  rule: Rule,
  predicate: Predicate,
  windows: readonly Range[],
): Promise<PredicateCount[]> {
  return queryInBatches(windows, WINDOWS_PER_QUERY, async (batch) => {
    const rows = await caller.rowsOf(rule, {
      name: 'count-matches',
      text: () => queries.countMatches(rule, predicate, batch),
      row: ROWS.matches,
      // A window missing from the result would count as safe to delete.
      lacks: (found) =>
        batch.some((_, index) => !found.some(({ Window }) => Window === index)) && 'a row for each window',
    });
    return batch.map(({ startTime, endTime }, index) => {
      const { Rows = 0, SharedRows = 0 } = rows?.find(({ Window }) => Window === index) ?? {};
      return { startTime, endTime, rows: Rows, sharedRows: SharedRows };
    });
  });
}

export async function findOccupiedTime(
  caller: Caller,
  target: Target,
  predicate: InferredPredicate,
  range: Range,
  binMs: number,
): Promise<Range[]> {
  const findSplitTime = ({ startTime, endTime }: Range): number =>
    startTime + Math.floor((endTime - startTime) / binMs / 2) * binMs;
  const parts = await queryInRanges(range, findSplitTime, async (part) => {
    let occupied: Range[] = [];
    for (let { startTime } = part; startTime < part.endTime;) {
      const text = queries.buildOccupiedBinsQuery(
        target.table,
        predicate,
        { ...part, startTime },
        binMs,
        BINS_PER_QUERY,
      );
      const rows = (await caller.rowsOf(target, { name: 'occupied-time', text, row: ROWS.bin })) ?? [];
      occupied = mergeRanges(
        occupied,
        rows.map(({ Bin }) => ({ startTime: Bin, endTime: Bin + binMs })),
      );
      startTime = rows.length < BINS_PER_QUERY ? Infinity : (occupied.at(-1)?.endTime ?? Infinity);
    }
    return occupied;
  });
  return intersectRanges([range], mergeRanges(parts));
}

export function checkSourceRows(
  caller: Caller,
  database: string,
  source: Source,
  windows: readonly Range[],
): Promise<boolean[]> {
  return queryInBatches(windows, WINDOWS_PER_QUERY, async (batch) => {
    const rows = await caller.queryRows({
      name: 'source-rows',
      database: source.database ?? database,
      text: queries.buildWindowsWithRowsQuery(source, batch),
      row: ROWS.window,
      deadlineMs: QUERY_DEADLINE_MS,
    });
    return batch.map((_, index) => rows.some(({ Window }) => Window === index));
  });
}

export async function findOldestRowTime(
  caller: Caller,
  database: string,
  source: Source,
  before: number,
): Promise<number | undefined> {
  const { Oldest } = await caller.queryFirstRow({
    name: 'oldest-row',
    database: source.database ?? database,
    text: queries.buildOldestRowQuery(source, before),
    row: ROWS.oldestRow,
    deadlineMs: QUERY_DEADLINE_MS,
  });
  return Oldest ?? undefined;
}

export async function hasRows(caller: Caller, { database, table }: Target): Promise<boolean> {
  const text = queries.buildAnyRowQuery(table);
  return (await caller.queryFirstRow({ name: 'any-row', database, text, row: ROWS.count })).Count > 0;
}

export async function findArrivals(
  caller: Caller,
  database: string,
  source: Source,
  query: queries.ArrivalQuery,
): Promise<{ readAt: number; arrivals: Arrival[] }> {
  const rows = await caller.queryRows({
    name: 'arrivals',
    database: source.database ?? database,
    text: queries.buildArrivalsQuery(source, query),
    row: ROWS.arrivalPart,
    lacks: (found) => !found.some(({ Part }) => Part === 'Clock') && "a row with Kusto's time",
    untruncated: true,
    deadlineMs: QUERY_DEADLINE_MS,
  });
  const parts = new Set(rows.map(({ Part }) => Part));
  // Such a source would never appear to have late rows.
  if (parts.has('AnyRow') && !parts.has('TimedRow'))
    throw new KustoError(
      'refused',
      `The rows of ${source.table} have no ingestion time. Late rows need a table with the IngestionTime policy.`,
    );
  return {
    readAt: rows.find((row) => row.Part === 'Clock')?.At ?? NaN,
    arrivals: rows
      .filter((row) => row.Part === 'Bin')
      .map(({ Bin, At }) => ({ startTime: Bin, endTime: Bin + query.binMs, ingestedAt: At }))
      .sort((a, b) => a.startTime - b.startTime),
  };
}
