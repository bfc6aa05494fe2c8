// The one decision for every write over time that is already written: Replace, recompute, Repair and refill.
import { findReplaceProblem } from '../../kql/analysis/replace-where.ts';
import { TARGET_COMMAND_ROWS } from '../../model/ledger/batching.ts';
import type { Count } from '../../model/ledger/row-counts.ts';
import type { Comparison } from '../../model/ledger/rows.ts';
import { getRangesInState, listVersionedRanges } from '../../model/ledger/versions.ts';
import { ceilToGrid, type Grid } from '../../model/time/grid.ts';
import {
  containsRange,
  formatRange,
  getBoundingRange,
  overlapsRange,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import { findAccountingProblem, getBalances } from './account-rows.ts';
import type { RewriteFacts } from './evidence.ts';
import { createRefusal } from './refusal.ts';
import { isAutomatic, type KeptRange, type Refusal } from './scope.ts';
import { findUnrecordedGrid } from './unknown-grid.ts';

/** The decision for the leading units of the scope. The rest are inspected again afterwards. */
export type RewriteDecision =
  | Refusal
  | KeptRange
  /** The rows already equal the query. */
  | { action: 'skip'; range: Range }
  /** The scope cuts a window of an unknown version. Recording its grid widens the next scope. */
  | { action: 'recordGrid'; grid: Grid; ranges: Range[] }
  | { action: 'replace' | 'append'; range: Range; removes: number; adds: number; indivisible?: true };

/** The comparisons of a unit's windows, added up. */
interface Unit extends Comparison {
  windowCount: number;
  /** For each source, whether it has rows for the unit. */
  sourceHasRows: boolean[];
}

const MAY_HAVE_EXPIRED = 'its source may have lost rows to retention';

const sumField = (items: readonly Comparison[], field: 'oldRows' | 'newRows' | 'strayRows'): number =>
  items.reduce((total, item) => total + item[field], 0);

const isEqual = ({ same, exact, oldRows }: Unit): boolean => same && exact && oldRows > 0;

export function decideRewrite(facts: RewriteFacts): RewriteDecision {
  const { rule, status, scope, evidence } = facts;
  const stray = evidence.comparisons.find(({ strayRows }) => strayRows > 0);
  if (stray) {
    const description = `${stray.strayRows} of the ${stray.newRows} new rows for ${formatRange(stray)} do not match it, so it does not pick that window's rows`;
    return createRefusal(rule, scope.predicate, { description, window: stray, isInNewRows: true });
  }
  const findCut = ({ startTime, endTime }: Range): ReturnType<typeof findUnrecordedGrid> =>
    findUnrecordedGrid(startTime, evidence.commands, status, rule.grid) ??
    findUnrecordedGrid(endTime, evidence.commands, status, rule.grid);
  // The evidence of a scan splits a block where a source has a gap.
  const ranges = scope.unitMs === undefined ? scope.units : evidence.comparisons;
  const [first, ...rest] = ranges.map((range) => toUnit(range, facts)) as [Unit, ...Unit[]];
  const cut = findCut(first);
  if (cut) return { action: 'recordGrid', ...cut };
  const takeUnits = (continues: (unit: Unit) => boolean): Unit[] => {
    const endIndex = rest.findIndex((unit) => findCut(unit) !== undefined || !continues(unit));
    return [first, ...rest.slice(0, endIndex < 0 ? undefined : endIndex)];
  };
  const getRange = (units: readonly Unit[]): Range => getBoundingRange(units)[0] ?? first;

  if (canSkip(first, facts)) return { action: 'skip', range: getRange(takeUnits((unit) => canSkip(unit, facts))) };
  const reason = findKeepReason(first, facts);
  if (reason !== undefined) {
    const kept = takeUnits(
      (unit) => !canSkip(unit, facts) && findKeepReason(unit, facts) === reason && isEqual(unit) === isEqual(first),
    );
    const { startTime, endTime } = getRange(kept);
    // A block may reach past the time that retention affects.
    const edge = getRetentionEdge(kept.at(-1) ?? first, facts);
    const isCut = scope.unitMs !== undefined && edge > startTime && reason.startsWith(MAY_HAVE_EXPIRED);
    const range = { startTime, endTime: isCut ? Math.min(endTime, ceilToGrid(edge, scope.unitMs ?? 0)) : endTime };
    return { action: 'keep', range, reason, isEqual: isEqual(first) };
  }
  // A command costs more than a window, so a recompute also rewrites the right windows between two wrong ones.
  const current = getRangesInState(status, 'current');
  const mayJoin = (unit: Unit): boolean =>
    facts.request.mode === 'recompute' && first.oldRows > 0 && containsRange(current, unit);
  const run = filterWithinCounts(
    takeUnits((unit) => findKeepReason(unit, facts) === undefined && (!canSkip(unit, facts) || mayJoin(unit))),
    evidence.counts,
  );
  const fitting = filterWithinRowLimit(run);
  const units = fitting.slice(0, fitting.findLastIndex((unit) => !canSkip(unit, facts)) + 1);
  return decideCommand(units, getRange(units), facts);
}

function decideCommand(units: readonly Unit[], range: Range, facts: RewriteFacts): RewriteDecision {
  const { rule, request, evidence, scope } = facts;
  const { predicate } = scope;
  const [removes, adds] = [sumField(units, 'oldRows'), sumField(units, 'newRows')];
  const [view] = removes === 0 || request.acceptLoss ? [] : evidence.views;
  if (view !== undefined)
    return {
      action: 'refuse',
      reason: `The materialized view ${view} reads this table, and would count replaced rows twice. Set acceptLoss to replace them all the same.`,
    };
  const problem = findAccountingProblem(units, facts);
  if (problem) return createRefusal(rule, predicate, problem);
  const action = removes === 0 && request.mode !== 'replace' ? 'append' : 'replace';
  const reason = action === 'replace' ? findReplaceProblem(rule, 'text' in predicate ? predicate.text : '') : undefined;
  if (reason !== undefined) return { action: 'refuse', reason };
  const indivisible = (units.length === 1 && units.every(({ windowCount }) => windowCount > 1)) || undefined;
  return { action, range, removes, adds, indivisible };
}

function toUnit({ startTime, endTime }: Range, { evidence, rule, status }: RewriteFacts): Unit {
  // An upstream rule that has just rewritten this time may rightly have left no rows.
  const hasNewInput =
    rule.history?.rewrites &&
    startTime >= rule.history.from &&
    status.changedInputs.some((range) => overlapsRange(range, { startTime, endTime }));
  const isRewritten = (index: number): boolean =>
    hasNewInput === true && status.upstreams.some(({ table }) => table === rule.reads.sources[index]?.table);
  const isInside = (window?: Range): boolean => window !== undefined && overlapsRange(window, { startTime, endTime });
  const windows = evidence.comparisons.filter(isInside);
  return {
    startTime,
    endTime,
    windowCount: windows.length,
    oldRows: sumField(windows, 'oldRows'),
    newRows: sumField(windows, 'newRows'),
    strayRows: sumField(windows, 'strayRows'),
    same: windows.every(({ same }) => same),
    exact: windows.every(({ exact, oldRows, newRows }) => exact || oldRows + newRows === 0),
    doubled: windows.some(({ doubled }) => doubled),
    sourceHasRows: evidence.sourceHasRows.map(
      (source, sourceIndex) =>
        isRewritten(sourceIndex) || source.some((hasRows, index) => hasRows && isInside(evidence.comparisons[index])),
    ),
  };
}

/** A request is carried out. It skips a unit only if no other version wrote it, and every column compared exactly. */
function canSkip(unit: Unit, { request: { mode }, status, scope, expiryEdge }: RewriteFacts): boolean {
  if (mode === 'replace' || !unit.same) return false;
  if (isAutomatic(mode)) return true;
  const isOtherVersion = listVersionedRanges(status).some(
    (range) => range.state !== 'current' && overlapsRange(range, unit),
  );
  // A skipped unit counts as written, which an empty result from an expired source does not show.
  const isProven =
    (unit.oldRows > 0 && scope.unitMs === undefined) ||
    unit.startTime >= expiryEdge ||
    containsRange(status.coverage, unit);
  return unit.exact && !isOtherVersion && isProven;
}

function findKeepReason(unit: Unit, facts: RewriteFacts): string | undefined {
  const { mode, acceptLoss } = facts.request;
  if (mode === 'fill' && unit.oldRows > 0) return 'no one has asked for them to be replaced';
  const loss = acceptLoss ? undefined : findSourceLoss(unit, facts);
  if (loss !== undefined) return `${loss}. Use --accept-loss to replace them all the same`;
  return isAutomatic(mode) ? findCountMismatch(unit, facts) : undefined;
}

/** A unit that starts before this time may have lost source rows to retention. */
function getRetentionEdge(
  { oldRows }: Unit,
  { rule, evidence: { retentionMs }, expiryEdge, now, marginMs }: RewriteFacts,
): number {
  if (oldRows === 0) return expiryEdge;
  const lookBackMs = Math.max(0, ...rule.reads.sources.map(({ beforeMs }) => beforeMs));
  return Math.max(expiryEdge, now - retentionMs + Math.min(marginMs, retentionMs / 10) + lookBackMs);
}

/** Returns why the source may lack rows from which the unit was, or should be, computed. */
function findSourceLoss(unit: Unit, facts: RewriteFacts): string | undefined {
  const {
    status,
    evidence: { emptyTables },
  } = facts;
  const { oldRows, newRows, sourceHasRows } = unit;
  if (unit.startTime < getRetentionEdge(unit, facts)) return MAY_HAVE_EXPIRED;
  if (oldRows === 0) return undefined;
  if (status.recreatedSource?.ranges.some((range) => overlapsRange(range, unit)))
    return 'its source was dropped and created again after it was written';
  // With no known source, only the result shows whether there is one.
  if (sourceHasRows.length === 0 ? newRows === 0 : !sourceHasRows.includes(true))
    return 'its source may have lost rows: it has none for that time';
  if (newRows >= oldRows) return undefined;
  if (sourceHasRows.includes(false))
    return 'its source may have lost rows: the result shrinks while one table has none';
  return emptyTables[0] && `the result shrinks while table ${emptyTables[0]} is empty`;
}

/** Without a request, the table must hold exactly the recorded rows. Fewer may have been deleted on purpose. */
function findCountMismatch(unit: Unit, { evidence: { counts, matches }, rule }: RewriteFacts): string | undefined {
  if (unit.oldRows > 0 && subtractRanges([unit], counts).length > 0)
    return 'the log has no count of them, so only a recompute with a replaceWhere replaces them';
  const overlapping = counts.filter((count) => overlapsRange(count, unit));
  const short = getBalances(overlapping, matches, rule.grid).find(({ matchedRows, rows }) => matchedRows < rows);
  return (
    short &&
    `this rule wrote ${short.rows} rows in ${formatRange(short)}, where the table now has ${short.matchedRows}. Only a recompute restores deleted rows`
  );
}

/** A Replace that partly covered two counted ranges would merge them, and each later check would have more to count. */
function filterWithinCounts(units: Unit[], counts: readonly Count[]): Unit[] {
  const { startTime = 0, endTime = 0 } = getBoundingRange(units)[0] ?? {};
  const cutAt = (time: number): Count | undefined =>
    counts.find((count) => count.startTime < time && time < count.endTime);
  const [first, last] = [cutAt(startTime), cutAt(endTime)];
  const limit = first?.endTime ?? (last && last.startTime > startTime ? last.startTime : endTime);
  return units.filter((unit, index) => index === 0 || unit.endTime <= limit);
}

/** `.update` deletes at most five million rows, and an edit may change how many a window has. */
function filterWithinRowLimit(units: Unit[]): Unit[] {
  let rowCount = 0;
  return units.filter(
    (unit, index) => (rowCount += Math.max(unit.oldRows, unit.newRows)) <= TARGET_COMMAND_ROWS || index === 0,
  );
}
