// What is left to do for `spec.history`. It is derived from the ledger in each plan, so a lost run loses nothing.
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { getOwedLiveRanges, getTakeoverRanges, hasFirstSpec } from '../../model/ledger/ledger.ts';
import { listUnprobeableWindows, listVersionedRanges } from '../../model/ledger/versions.ts';
import { computeDigest } from '../../model/text.ts';
import { ceilToGrid, floorToGrid } from '../../model/time/grid.ts';
import { intersectRanges, mergeRanges, type Range, subtractRanges } from '../../model/time/ranges.ts';
import { withRuleVersion } from '../rewrite/record-version.ts';
import { widenToCommonEdges } from '../rewrite/scope.ts';

export interface HistoryWork {
  /** Whole windows that this ledger has not written, and does not owe as live windows. */
  fills: Range[];
  /** Whole units to replace. Inherited time is a range of its own, since it may need the user's predicate. */
  rewrites: Range[];
  /** Time that a run had to leave, because its source may have lost rows. */
  kept: Range[];
  /** Time that is part of a window which begins before `from`, or which is written only in part. */
  partial: Range[];
}

const NO_WORK: HistoryWork = { fills: [], rewrites: [], kept: [], partial: [] };

/** A change to any of these fields makes the ranges that were done, or failed, worth another run. */
export function getGoalId({ specId, history, replaceWhere }: Rule): string {
  return computeDigest([specId, history?.from, history?.rewrites, replaceWhere], 8);
}

/** The time in which history replaces rows. */
export function getRewritableRanges({ history }: Rule): Range[] {
  return history?.rewrites ? [{ startTime: history.from, endTime: Infinity }] : [];
}

/** Where an earlier holder's last rewrites may be of another version than the checkpoint says, until they are recovered. */
export function getUnrecoveredRewrites({ ledger }: Status, rule: Rule): Range[] {
  const { wasEdited, termCause, unknownSince = Infinity, claimedAt = 0 } = ledger ?? {};
  return wasEdited && termCause !== 'Opened' && unknownSince < claimedAt ? getRewritableRanges(rule) : [];
}

/** Inherited time that another version may have written. It includes the ledger's own rows whose tags have expired. */
export function getInheritedRewrites(status: Status, rule: Rule): Range[] {
  const inherited = subtractRanges(intersectRanges(status.inherited, getRewritableRanges(rule)), status.coverage);
  if (!hasFirstSpec(status, rule)) return inherited;
  return status.ledger?.wasEdited ? subtractRanges(inherited, getTakeoverRanges(status)) : [];
}

/** `stored` need not reflect the rule's latest edit, so that a dependent sees the work before the rule's next status. */
export function listHistoryWork(stored: Status, rule: Rule): HistoryWork {
  const { history, grid } = rule;
  if (!history || !stored.ledger) return NO_WORK;
  const status = withRuleVersion(stored, { rule, now: 0 });
  const goal = [{ startTime: history.from, endTime: Infinity }];
  const done = status.history?.goalId === getGoalId(rule) ? status.history.done : [];
  const versionedRanges = listVersionedRanges(status);

  // A stored function alone starts no rewrite, so only the spec's part of the version counts.
  const outdated = versionedRanges.filter(
    // After an edit, time that was recovered from tags may be of any version.
    ({ state, version }) => (state !== 'unknown' || status.ledger?.wasEdited) && version.specId !== rule.specId,
  );
  // A command that was claimed before an edit may have committed already.
  const otherIds = status.versions.flatMap(({ id, specId }) => (specId === rule.specId ? [] : (id ?? [])));
  const outdatedAttempts = status.attempts.filter(({ version = '' }) => otherIds.includes(version));
  const inherited = getInheritedRewrites(status, rule);
  const old = intersectRanges(mergeRanges(outdated, outdatedAttempts, inherited), getRewritableRanges(rule));
  const changedInputs = intersectRanges(status.changedInputs, getRewritableRanges(rule));
  const pending = mergeRanges(subtractRanges(old, done), changedInputs);
  const widen = (range: Range): Range => widenToCommonEdges(range, status, grid);
  const frozen = pending.length === 0 ? [] : [widen({ startTime: history.from, endTime: history.from })];
  const units = subtractRanges(mergeRanges(pending.map(widen)), frozen);
  const inheritedUnits = intersectRanges(units, mergeRanges(inherited.map(widen)));

  const holes = subtractRanges(goal, status.coverage, getOwedLiveRanges(status), old, units);
  const wholeHoles = mergeRanges(
    subtractRanges(holes, listUnprobeableWindows(status, grid)).map(({ startTime, endTime }) => ({
      startTime: ceilToGrid(startTime, grid),
      endTime: floorToGrid(endTime, grid),
    })),
  );
  return {
    fills: subtractRanges(wholeHoles, done),
    rewrites: [...inheritedUnits, ...subtractRanges(units, inheritedUnits)],
    kept: intersectRanges(
      mergeRanges(old, subtractRanges(mergeRanges(wholeHoles, status.stale), status.inherited)),
      done,
    ),
    partial: mergeRanges(subtractRanges(pending, units), subtractRanges(holes, wholeHoles, status.inherited)),
  };
}

export function hasHistoryWork(status: Status, rule: Rule): boolean {
  const { fills, rewrites } = listHistoryWork(status, rule);
  return subtractRanges([...fills, ...rewrites], status.history?.failed?.ranges ?? []).length > 0;
}

/** The time before which the table's own retention may have dropped rows, or -Infinity if it has dropped none. */
export function getTableRetentionEdge(
  { ledger, inherited }: Status,
  retentionMs: number | undefined,
  now: number,
): number {
  const edge = now - (retentionMs ?? Infinity);
  return inherited.length > 0 || (ledger?.openedAt ?? -Infinity) < edge ? edge : -Infinity;
}
