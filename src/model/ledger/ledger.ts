import type { Ledger, Status } from '../api/status.ts';
import {
  compactRanges,
  containsRange,
  getBoundingRange,
  intersectRanges,
  overlapsRange,
  type Range,
  subtractRanges,
  mergeRanges,
} from '../time/ranges.ts';
import { getClosedThrough, type Schedule } from '../time/grid.ts';
import { EARLIEST_TIME } from '../time/time.ts';
import { assignRecoveredVersion } from './versions.ts';

// These limits keep a status under 128 KiB. A rule that reaches one only fills its existing gaps.
export const MAX_RANGES = 100;
export const MAX_STALE_RANGES = 40;
/** For the lists that are safe to widen. */
export const MAX_COARSE_RANGES = 8;
const MAX_CHANGES = 16;
export const MAX_FAILURES = 24;
export const MAX_ATTEMPTS = 48;
/** Bulk work stays below MAX_ATTEMPTS, to reserve capacity for the newest window. */
export const MAX_BULK_ATTEMPTS = MAX_ATTEMPTS - 4;

/** Live ranges before `until` that are not written, inherited or skipped. Includes in-flight attempts. */
export function getOwedLiveRanges(status: Status, until: number = Infinity): Range[] {
  if (!status.ledger) return [];
  return subtractRanges(
    [{ startTime: status.ledger.liveFrom, endTime: until }],
    status.coverage,
    status.inherited,
    status.skipped,
  );
}

/** Owed time that an earlier holder may have written, which only a probe of the table can detect. */
export function getUncertainRanges(status: Status, schedule: Schedule): Range[] {
  const { termCause, claimedAt = -Infinity } = status.ledger ?? {};
  return termCause === 'Opened' ? [] : getOwedLiveRanges(status, getClosedThrough(schedule, claimedAt));
}

export function completeThrough(status: Status): number | undefined {
  return getOwedLiveRanges(status)[0]?.startTime;
}

export function isRangeLimitReached({ coverage, inherited, skipped }: Status): boolean {
  return coverage.length + inherited.length + skipped.length >= MAX_RANGES;
}

export function markWritten(status: Status, written: readonly Range[]): Status {
  return compact({
    ...status,
    coverage: mergeRanges(status.coverage, written),
    skipped: subtractRanges(status.skipped, written),
    expired: compactRanges(subtractRanges(status.expired, written), MAX_COARSE_RANGES),
  });
}

/** Adds ranges that the ledger's tags prove to be written. An attempt records its own range, with its version. */
export function markRecovered(status: Status, proven: readonly Range[]): Status {
  const found = subtractRanges(
    proven,
    status.attempts.filter(({ kind }) => kind !== 'Lost'),
  );
  return markWritten(assignRecoveredVersion(status, found), found);
}

/** The time before adx-mon's cursor. Only a takeover makes an inherited range that starts at `EARLIEST_TIME`. */
export function getTakeoverRanges({ inherited }: Status): Range[] {
  return inherited.filter(({ startTime }) => startTime <= EARLIEST_TIME);
}

/** Whether the rule has the grid and query with which its ledger began, as adx-mon ran them before a takeover. */
export function hasFirstSpec({ ledger }: Status, { specId }: { specId: string }): boolean {
  return (ledger?.firstSpecId ?? specId) === specId;
}

/** Skips live windows whose source rows have expired. */
export function markExpired(status: Status, windows: readonly Range[]): Status {
  const expired = compactRanges(mergeRanges(status.expired, windows), MAX_COARSE_RANGES);
  return { ...markSkipped(status, windows), expired };
}

export function markInherited(status: Status, found: readonly Range[]): Status {
  return compact({
    ...status,
    inherited: mergeRanges(status.inherited, found),
    skipped: subtractRanges(status.skipped, found),
  });
}

export function markSkipped(status: Status, missed: readonly Range[]): Status {
  if (missed.length === 0) return status;
  const marked = { ...status, skipped: mergeRanges(status.skipped, missed) };
  if (!isRangeLimitReached(marked)) return marked;
  // Coverage between skipped ranges can be dropped if necessary, because a backfill recovers it from tags.
  const skipped = subtractRanges(compactRanges(marked.skipped, MAX_RANGES / 4), status.inherited);
  return { ...marked, skipped, coverage: subtractRanges(status.coverage, skipped) };
}

function compact(status: Status): Status {
  if (status.inherited.length === 0) return status;
  // Merging inherited ranges across filled gaps keeps that list short.
  const inherited = mergeRanges(status.inherited, intersectRanges(getBoundingRange(status.inherited), status.coverage));
  const closed = { ...status, inherited };
  // Coverage of those gaps can be dropped if necessary, because inherited ranges are probed before any write.
  return isRangeLimitReached(closed)
    ? { ...closed, coverage: status.coverage.filter((range) => !containsRange(inherited, range)) }
    : closed;
}

/** A comparison that is running may predate a change to `ranges`, so its result is not applied to them. */
function requireRecheck(status: Status, ranges: readonly Range[]): Status {
  const queued = intersectRanges(ranges, status.unchecked);
  return queued.length === 0
    ? status
    : { ...status, recheck: compactRanges(mergeRanges(status.recheck, queued), MAX_COARSE_RANGES) };
}

/** Queues the written parts of `windows` for comparison with the query. */
export function markUnchecked(status: Status, windows: readonly Range[], mayBeWritten: readonly Range[] = []): Status {
  const written = intersectRanges(
    mergeRanges(windows),
    mergeRanges(status.coverage, status.inherited, status.attempts, mayBeWritten),
  );
  return written.length === 0
    ? status
    : {
        ...requireRecheck(status, written),
        unchecked: compactRanges(mergeRanges(status.unchecked, written), MAX_STALE_RANGES),
      };
}

export function markStale(status: Status, windows: readonly Range[]): Status {
  return { ...status, stale: compactRanges(mergeRanges(status.stale, windows), MAX_STALE_RANGES) };
}

/** A command that is in flight predates a new reason to rewrite `windows`, so its success does not settle that. */
export function markOldInputs(status: Status, windows: readonly Range[]): Status {
  const attempts = status.attempts.map((attempt) =>
    windows.some((range) => overlapsRange(range, attempt)) ? { ...attempt, hasOldInput: true } : attempt,
  );
  return { ...status, attempts };
}

export function dropRepairs(status: Status, windows: readonly Range[]): Status {
  return {
    ...status,
    repairs: status.repairs.flatMap((repair) =>
      subtractRanges([repair], windows).map((left) => ({ ...repair, ...left })),
    ),
  };
}

/** Records that `windows` match the query. */
export function markRepaired(status: Status, windows: readonly Range[]): Status {
  return dropRepairs(
    { ...status, stale: compactRanges(subtractRanges(status.stale, windows), MAX_STALE_RANGES) },
    windows,
  );
}

/** Records a changed range, for dependents that may have read its rows. */
export function recordChange(status: Status, { startTime, endTime }: Range, now: number): Status {
  // A timestamp, so that a status restored from a backup does not reuse a sequence number.
  const sequence = Math.max(Math.floor(now), (status.changes.at(-1)?.sequence ?? 0) + 1);
  const changes = [...status.changes, { startTime, endTime, sequence }];
  const [oldest, next] = changes;
  if (oldest && next && changes.length > MAX_CHANGES)
    changes.splice(0, 2, { ...next, ...getBoundingRange(mergeRanges([oldest, next]))[0] });
  return requireRecheck({ ...status, changes }, [{ startTime, endTime }]);
}

/** Requests a recovery probe for the commands that ended after `since`. */
export function withUnknownWrites(ledger: Ledger, since: number): Ledger {
  return { ...ledger, unknownSince: Math.min(ledger.unknownSince ?? Infinity, since) };
}
