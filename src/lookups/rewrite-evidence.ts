// Collects the input of `decideRewrite`.
import { inferPredicate } from '../kql/analysis/replace-where.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import { KustoError } from '../kusto/port.ts';
import type { LedgerLog } from '../ledger-store/ledger-log.ts';
import type { Rule } from '../model/api/rule.ts';
import { type Count, sumCountsByBlock, sumRows } from '../model/ledger/row-counts.ts';
import type { Comparison, Predicate, PredicateCount } from '../model/ledger/rows.ts';
import { formatDuration, MINUTE } from '../model/time/duration.ts';
import { countWindows, getWindowAt, widenToGrid } from '../model/time/grid.ts';
import {
  containsRange,
  getBoundingRange,
  mergeRanges,
  overlapsRange,
  type Range,
  splitRanges,
} from '../model/time/ranges.ts';
import type { RewriteEvidenceRequest } from '../plan/lookups.ts';
import { getBalances } from '../plan/rewrite/account-rows.ts';
import type { RewriteEvidence, RowEvidence } from '../plan/rewrite/evidence.ts';
import {
  countBalancedBlocks,
  MAX_BLOCK_COUNT,
  splitAmbiguousBlocks,
  takeLeadingBlocks,
} from '../plan/rewrite/refine-blocks.ts';
import { addVersionSelectors } from '../plan/rewrite/scope.ts';
import type { Clock } from '../runtime/clock.ts';
import { countPieces, splitForCounting } from './count-pieces.ts';
import { readOverlappingCounts } from './write-records.ts';

/** Counted from the first check of the table or a source, since either can change from then on. */
const MAX_CHECK_DURATION_MS = MINUTE;

interface Context {
  endpoint: Endpoint;
  log: LedgerLog;
  rule: Rule;
  lookupRequest: RewriteEvidenceRequest;
}

type RecordedCounts = Omit<RowEvidence, 'matches' | 'totals'>;

const NO_EVIDENCE = { commands: [], counts: [], otherCounts: [], matches: [], emptyTables: [], views: [] };

export async function collectRewriteEvidence(context: Context, clock: Clock): Promise<RewriteEvidence> {
  const { lookupRequest } = context;
  const { unitMs } = lookupRequest;
  if (unitMs === undefined) return collectForWindows(context, clock);
  const collect = (windows: Range[], countsUnitMs?: number): Promise<RewriteEvidence> =>
    collectForWindows({ ...context, lookupRequest: { ...lookupRequest, windows, unitMs: countsUnitMs } }, clock);
  // Each pass splits blocks into units or drops blocks, so the loop ends.
  for (let blocks = await splitBlocks(context, unitMs); ;) {
    const evidence = await collect(blocks, unitMs);
    const refined = splitAmbiguousBlocks(evidence, unitMs, lookupRequest.unknownVersion);
    const balancedCount = countBalancedBlocks(evidence, context.rule.grid);
    if (refined) blocks = refined;
    else if (balancedCount === blocks.length) return evidence;
    else if (balancedCount > 0) blocks = blocks.slice(0, balancedCount);
    // With no `unitMs`, the count of each command is checked separately.
    else return collect(takeLeadingBlocks(blocks, unitMs));
  }
}

/**
 * After the split, a source has rows for all the occupied units of a block, or for none. Blocks also end where the counts
 * at both ends of the range do, so that a command can stay within those.
 */
async function splitBlocks({ endpoint, log, rule, lookupRequest }: Context, unitMs: number): Promise<Range[]> {
  const { windows, predicate } = lookupRequest;
  const cuts = getBoundingRange(windows).flatMap((range) => [
    ...rule.reads.sources.map((source) =>
      endpoint.lookUp.table((kusto) => kusto.findSourceGaps(rule, predicate, source, range, unitMs)),
    ),
    ...[range.startTime, range.endTime - 1].map(async (time) => {
      const { counts } = await readOverlappingCounts(endpoint, log, rule, lookupRequest, [getWindowAt(time, unitMs)]);
      return counts.map((count) => widenToGrid(count, unitMs));
    }),
  ]);
  return splitRanges(windows, (await Promise.all(cuts)).flat()).slice(0, MAX_BLOCK_COUNT);
}

async function collectForWindows(context: Context, clock: Clock): Promise<RewriteEvidence> {
  const { endpoint, rule, lookupRequest } = context;
  const { windows, predicate, projection, versionedRanges } = lookupRequest;
  const { body, table, metadata } = endpoint.lookUp;
  const comparisons = await body((kusto) => kusto.compare(rule, projection, predicate, windows));
  const unattributed = await countUnattributedRows(context, comparisons);
  const occupied = comparisons.filter(({ oldRows }) => oldRows > 0);
  const written = versionedRanges.filter((range) => windows.some((window) => overlapsRange(window, range)));
  if (occupied.length + written.length === 0)
    return { ...NO_EVIDENCE, comparisons, unattributed, sourceHasRows: [], retentionMs: Infinity };

  // The predicate may miss the rows of another version, so their counts are needed even if it matches none.
  const earlier = written.filter(({ state }) => state !== 'current');
  const earlierWindows = windows.filter((window) => earlier.some((range) => overlapsRange(range, window)));
  const recorded = await readRecordedCounts(context, mergeRanges(occupied, earlierWindows), occupied.length > 0);
  const startedAt = clock.monotonic();
  // A window may shrink inside a block that does not.
  const mayShrink = comparisons.some(
    (window) => window.newRows < window.oldRows || (window.oldRows > 0 && countWindows([window], rule.grid) > 1),
  );
  const [rows, labeled, inputs, views, sourceHasRows] = await Promise.all([
    countRows(context, recorded, earlier.length > 0),
    countLabeledRows(context, occupied),
    readInputTables(context, mayShrink),
    metadata((kusto) => kusto.listViews(rule)),
    Promise.all(
      rule.reads.sources.map((source) => table((kusto) => kusto.checkSourceRows(rule.database, source, windows))),
    ),
  ]);
  if (clock.monotonic() - startedAt > MAX_CHECK_DURATION_MS)
    throw new KustoError(
      'uncertain',
      `The checks before a rewrite of table ${rule.table} took more than ${formatDuration(MAX_CHECK_DURATION_MS)}, so their results may be out of date.`,
    );
  return { ...rows, ...inputs, comparisons, unattributed, labeled, sourceHasRows, views };
}

async function countLabeledRows(
  { endpoint, rule, lookupRequest }: Context,
  occupied: readonly Range[],
): Promise<Count[]> {
  const { selector, ranges = [] } = lookupRequest.labeled ?? {};
  const windows = occupied
    .filter((window) => containsRange(ranges, window))
    .map(({ startTime, endTime }) => ({ startTime, endTime }));
  return selector && windows.length > 0
    ? endpoint.lookUp.body((kusto) => kusto.countMatches(rule, selector, windows))
    : [];
}

/** Rows that no other ledger accounts for, in windows of an unknown version where the predicate matches none. */
async function countUnattributedRows(context: Context, comparisons: readonly Comparison[]): Promise<Count[]> {
  const { endpoint, rule, lookupRequest } = context;
  const { ranges = [], selectors = [] } = lookupRequest.unknownVersion ?? {};
  const windows = comparisons
    .filter((window) => window.oldRows === 0 && ranges.some((range) => overlapsRange(range, window)))
    .map(({ startTime, endTime }) => ({ startTime, endTime }));
  if (windows.length === 0 || selectors.length === 0) return [];
  const found = await endpoint.lookUp.body((kusto) => kusto.countMatches(rule, { anyOf: selectors }, windows));
  if (sumRows(found) === 0) return [];
  const otherLedgers = lookupRequest.otherLedgers.filter(({ isDisjoint }) => !isDisjoint);
  const otherCounts = await readOtherCounts({ ...context, lookupRequest: { ...lookupRequest, otherLedgers } });
  return found.filter((window) => window.rows > sumRows(otherCounts.filter((count) => overlapsRange(count, window))));
}

async function readRecordedCounts(context: Context, awaited: Range[], deletesRows: boolean): Promise<RecordedCounts> {
  const { endpoint, log, rule, lookupRequest } = context;
  const { windows, controlRanges, otherLedgers } = lookupRequest;
  const [own, control, otherCounts] = await Promise.all([
    readOverlappingCounts(endpoint, log, rule, lookupRequest, mergeRanges(windows), awaited),
    controlRanges && deletesRows ? readOverlappingCounts(endpoint, log, rule, lookupRequest, controlRanges) : undefined,
    deletesRows && otherLedgers.some(({ isDisjoint }) => !isDisjoint) ? readOtherCounts(context) : [],
  ]);
  const recorded = { ...own, controlCounts: control?.counts, otherCounts };
  if (lookupRequest.unitMs === undefined) return recorded;
  // Only the commands at an edge can show that it cuts a window of an unknown grid.
  const isAtEdge = (command: Range): boolean =>
    !windows.some(({ startTime, endTime }) => startTime < command.startTime && command.endTime < endTime);
  return { ...recorded, counts: sumCountsByBlock(own.counts, windows), commands: own.commands.filter(isAtEdge) };
}

async function readOtherCounts({ endpoint, log, rule, lookupRequest }: Context): Promise<Count[]> {
  const { windows, otherLedgers } = lookupRequest;
  const found = await Promise.all(
    otherLedgers.map((other) => readOverlappingCounts(endpoint, log, rule, other, mergeRanges(windows))),
  );
  const counts = found.flatMap((other) => other.counts);
  return lookupRequest.unitMs === undefined ? counts : sumCountsByBlock(counts, windows);
}

/** The counts are read first, so that the table has every row that they include. */
async function countRows(context: Context, recorded: RecordedCounts, hasEarlierVersion: boolean): Promise<RowEvidence> {
  const { endpoint, rule, lookupRequest } = context;
  const { windows, versionedRanges, totalsPredicate, controlRanges = [] } = lookupRequest;
  const { counts, controlCounts = [] } = recorded;
  const withVersions = (predicate: Predicate): Predicate => addVersionSelectors(predicate, versionedRanges, counts);
  const selector = inferPredicate(rule, lookupRequest.projection);
  const pieces = splitForCounting(rule.grid, lookupRequest.predicate, selector !== undefined, {
    counts: [...counts, ...controlCounts],
    others: [...windows, ...recorded.otherCounts],
    tested: mergeRanges(windows, controlRanges),
  });
  const count = (predicate: Predicate, distantPredicate: Predicate = predicate): Promise<PredicateCount[]> =>
    endpoint.lookUp.body((kusto) => countPieces(kusto, rule, pieces, predicate, distantPredicate));
  const matches = await count(withVersions(lookupRequest.predicate), selector && withVersions(selector));
  const lacksRows =
    hasEarlierVersion && getBalances(counts, matches, rule.grid).some(({ matchedRows, rows }) => matchedRows < rows);
  const needsTotals = recorded.otherCounts.length > 0 || lacksRows;
  if (!totalsPredicate || !needsTotals) return { ...recorded, matches };

  if (recorded.otherCounts.length === 0) {
    const otherCounts = await readOtherCounts(context);
    if (otherCounts.length > 0) return countRows(context, { ...recorded, otherCounts }, hasEarlierVersion);
  }
  const totals = await count(totalsPredicate, selector && { ...selector, labels: [] });
  return { ...recorded, matches, totals };
}

/** Lists the tables and functions again, so that the plan that uses this evidence sees a change to either. */
async function readInputTables(
  { endpoint, log: { catalog }, rule }: Context,
  findsEmptyTables: boolean,
): Promise<Pick<RewriteEvidence, 'retentionMs' | 'emptyTables'>> {
  const { database, reads } = rule;
  const names = [...reads.sources.map(({ table }) => table), ...reads.unbounded];
  const [named, functions] = await Promise.all([
    Promise.all(names.map((name) => catalog.getTableDetails(name))),
    catalog.listFunctions(),
  ]);
  const known = named.filter((details) => details !== undefined);
  // A stored function could read any table. A name may be one if it is no table, or if a function shadows the table.
  const mayReadAny = known.length < named.length || functions.some(({ name }) => names.includes(name));
  const retentionMs = Math.min(...(mayReadAny ? await catalog.listAll() : known).map((table) => table.retentionMs));
  const lookupTables = known
    .map(({ name }) => name)
    .filter((name) => name !== rule.table && reads.unbounded.includes(name));
  const emptyTables: string[] = [];
  for (const table of findsEmptyTables ? lookupTables : [])
    if (!(await endpoint.lookUp.table((kusto) => kusto.hasRows({ database, table })))) emptyTables.push(table);
  return { retentionMs, emptyTables };
}
