// Finds the windows that hold rows which no tag accounts for, and which may be this rule's.
import { inferPredicate, listFormerSelectors } from '../kql/analysis/replace-where.ts';
import { getWriterPrefix } from '../kql/commands/tags.ts';
import {
  ceilToGrid,
  floorToGrid,
  getLargestBinMs,
  widenToGrid,
  getWindowAt,
  iterateWindows,
} from '../model/time/grid.ts';
import { hasCompatibleLabels } from '../model/ledger/ledger-version.ts';
import {
  formatRange,
  intersectRanges,
  type Range,
  getBoundingRange,
  subtractRanges,
  mergeRanges,
} from '../model/time/ranges.ts';
import type { InferredPredicate } from '../model/ledger/rows.ts';
import type { Rule } from '../model/api/rule.ts';
import { listLoggedLedgers } from '../plan/ownership/choose-ledger.ts';
import type { ProbeRequest, ProbeResult } from '../plan/lookups.ts';
import { compareRunnableWindows } from './compare.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import type { LedgerLog } from '../ledger-store/ledger-log.ts';
import type { Call } from '../kusto/port.ts';
import { readRecordedWrites, listTags, findExplainedRanges } from './write-records.ts';

/** Far below Kusto's cap on a result's rows. */
const BINS_PER_QUERY = 200_000;

/** `range` spans all the time that the probe reads. */
type RowCheck = ProbeRequest & { range: Range };

export async function findUnexplained(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  lookupRequest: RowCheck,
): Promise<Pick<ProbeResult, 'occupied' | 'ambiguityReason'>> {
  const { suspect } = lookupRequest;
  const [range] = getBoundingRange(suspect);
  if (!range) return { occupied: [] };
  const predicate = inferPredicate(rule, lookupRequest.projection);
  if (predicate) {
    // A body may timestamp its rows with the window's end, so the window after each range is checked too.
    const after = subtractRanges(mergeRanges(suspect.map(({ endTime }) => getWindowAt(endTime, rule.grid))), suspect);
    const [wider = range] = getBoundingRange(mergeRanges(suspect, after));
    const windows = await findOccupiedWindows(endpoint.lookUp.table, rule, predicate, wider);
    const occupied = await mayBeOwn(endpoint, log, rule, lookupRequest, predicate, intersectRanges(windows, suspect));
    const telling = occupied.length > 0 ? occupied : intersectRanges(windows, after);
    if (telling.length === 0 || (await isTimeColumn(endpoint, rule, lookupRequest, predicate, telling)))
      return { occupied: mergeRanges(occupied, await findFormerRows(endpoint, log, rule, lookupRequest)) };
  }
  if (!(await endpoint.lookUp.table((kusto) => kusto.hasUntaggedRows(rule, range.startTime)))) return { occupied: [] };
  return {
    occupied: [],
    ambiguityReason: `The table has rows that no ledger explains, and no column says whether they are for ${formatRange(range)}.`,
  };
}

/** The windows that hold rows which adx-mon may have written before an edit changed their time column or labels. */
async function findFormerRows(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  lookupRequest: RowCheck,
): Promise<Range[]> {
  const { suspect, edited, projection, requestId } = lookupRequest;
  const [range] = getBoundingRange(suspect);
  if (!range || !edited || requestId !== undefined) return [];
  const found = await Promise.all(
    listFormerSelectors(rule, projection).map(async (selector) => {
      const windows = intersectRanges(await findOccupiedWindows(endpoint.lookUp.table, rule, selector, range), suspect);
      // The record of a takeover is lost with its cluster, so other time is checked too.
      const unrecorded = subtractRanges(windows, edited.takeover);
      const own = await mayBeOwn(endpoint, log, rule, lookupRequest, selector, unrecorded);
      return subtractRanges(windows, subtractRanges(unrecorded, own));
    }),
  );
  return mergeRanges(...found);
}

/** The part of some occupied windows whose rows may be this rule's. */
async function mayBeOwn(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  lookupRequest: RowCheck,
  predicate: InferredPredicate,
  windows: Range[],
): Promise<Range[]> {
  const { writer, writtenSince, suspect, inFlightRanges = [] } = lookupRequest;
  const [range] = getBoundingRange(windows);
  if (!range) return [];
  // A Replace leaves no tag, and tags can expire, but Kusto's own record shows where this ledger has rows.
  const own = await readRecordedWrites(log, rule, writer, Math.max(range.startTime, writtenSince));
  const occupied = await excludeEmptyRanges(endpoint.lookUp.table, rule, predicate, windows, [
    ...inFlightRanges,
    ...mergeRanges(own),
  ]);
  // A command commits whole, though on a longer interval its rows bear the time of only some of today's windows.
  const committed = own.filter((command) => intersectRanges([command], occupied).length > 0);
  const found = mergeRanges(occupied, intersectRanges(mergeRanges(committed), suspect));
  if (found.length === 0 || !lookupRequest.trustOthers) return found;
  return subtractRanges(
    found,
    subtractRanges(await findForeignRanges(endpoint, log, rule, lookupRequest, predicate, found), own),
  );
}

async function findOccupiedWindows(
  call: Call,
  rule: Rule,
  predicate: InferredPredicate,
  range: Range,
): Promise<Range[]> {
  const binMs = getLargestBinMs(rule.grid);
  const found: Range[][] = [];
  for (let { startTime } = range; startTime < range.endTime; startTime += BINS_PER_QUERY * binMs) {
    const part = { startTime, endTime: Math.min(range.endTime, startTime + BINS_PER_QUERY * binMs) };
    found.push(await call((kusto) => kusto.findOccupiedTime(rule, predicate, part, binMs)));
  }
  return mergeRanges(found.flat().map((bins) => widenToGrid(bins, rule.grid)));
}

/** After an interval edit a window can be partly written, and its rows are no evidence for the remainder. */
async function excludeEmptyRanges(
  call: Call,
  rule: Rule,
  predicate: InferredPredicate,
  found: Range[],
  writes: readonly Range[],
): Promise<Range[]> {
  const pieces = [...subtractRanges(found, writes), ...writes.flatMap((write) => intersectRanges([write], found))];
  const whole = pieces.map(({ startTime, endTime }) => ({
    startTime: ceilToGrid(startTime, rule.grid),
    endTime: floorToGrid(endTime, rule.grid),
  }));
  const empty: Range[] = [];
  for (const part of pieces.flatMap((piece, index) => subtractRanges([piece], whole.slice(index, index + 1)))) {
    const bins = await call((kusto) => kusto.findOccupiedTime(rule, predicate, part, getLargestBinMs(rule.grid)));
    if (bins.length === 0) empty.push(part);
  }
  return subtractRanges(found, empty);
}

/** Runs after the row query, so that the writer of those rows already has a log record and a tag. */
async function findForeignRanges(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  { writer, duplicateWriters, range, inherited = [] }: RowCheck,
  predicate: InferredPredicate,
  found: readonly Range[],
): Promise<Range[]> {
  const ledgers = listLoggedLedgers({ log: { versions: await log.readAllLedgers(rule.table) } });
  // If a column distinguishes regions, the rows that were found are not another region's.
  const others = ledgers.filter(
    (ledger) =>
      ![writer, ...duplicateWriters].includes(ledger.writer) &&
      (predicate.labels.length === 0 || hasCompatibleLabels(ledger.latestRecord.labels, rule.labels)),
  );
  if (others.length === 0) return [];
  const tags = await Promise.all(
    others.map((other) => listTags(endpoint.lookUp.metadata, rule, getWriterPrefix(other.writer), range)),
  );
  const current = others
    .flatMap(({ latestCheckpoint }) => latestCheckpoint?.status() ?? [])
    .filter(({ ledger }) => ledger?.tableId === log.catalog.getTableId(rule.table));
  const written = mergeRanges(...tags, ...current.map(({ coverage }) => coverage));
  const windows = intersectRanges(found, mergeRanges(written.map((each) => widenToGrid(each, rule.grid))));
  // adx-mon's rows for this rule may be mixed with other writers', which only a row count can detect.
  const mixed = intersectRanges(windows, inherited);
  if (mixed.length === 0) return windows;
  const writers = ledgers.map((ledger) => ledger.writer);
  const explained = await findExplainedRanges(endpoint, log, rule, writers, { ...predicate, labels: [] }, mixed);
  return subtractRanges(windows, subtractRanges(mixed, explained));
}

/** A body may timestamp rows outside their window, as at its end. Then the column cannot identify their writer. */
async function isTimeColumn(
  endpoint: Endpoint,
  rule: Rule,
  { projection, latestWindow }: RowCheck,
  predicate: InferredPredicate,
  occupied: readonly Range[],
): Promise<boolean> {
  const { startTime = 0, endTime = 0 } = getBoundingRange(occupied)[0] ?? {};
  const samples = mergeRanges([
    getWindowAt(startTime - 1, rule.grid),
    getWindowAt(startTime, rule.grid),
    getWindowAt(endTime - 1, rule.grid),
    // The source may have no rows left for the others.
    latestWindow,
  ]);
  const windows = [...iterateWindows(samples, rule.grid)];
  const comparisons = await compareRunnableWindows(endpoint, rule, { windows, predicate, projection });
  return comparisons.every(({ strayRows }) => strayRows === 0);
}
