// Ledger versions as stored in the log, and their ownership.
import type { LedgerEntry } from './log.ts';
import { mergeRanges } from '../time/ranges.ts';
import type { Labels } from '../api/rule.ts';
import { decodeStatus, encodeStatus, type Status } from '../api/status.ts';

// All in settle times. A holder that may still send has read every acquisition that is older than its lease.
export const HEARTBEAT_SETTLES = 0.4;
export const LEASE_SETTLES = 1.5;
export const SILENCE_SETTLES = 2;
/** A rule whose heartbeats stopped without a release may resume, so it counts as a standby for this long. */
export const ABSENCE_SETTLES = 30;

/** A rule's ownership record in the log. With no status it is an acquisition or a standby record. */
export type OwnershipRecord = Omit<LedgerEntry, 'time' | 'operator' | 'released' | 'state'> & {
  status?: Status;
};

/** One of a ledger's entries, as this process knows it. */
export interface LedgerVersion extends Omit<OwnershipRecord, 'status'> {
  time: number;
  released: boolean;
  /** Undefined for an acquisition record, and for a state that cannot be decoded. */
  status(): Status | undefined;

  /** This process appended it. */
  local: boolean;
  /** It is in Kusto, and the log has been read since. */
  confirmed: boolean;
  /** The heartbeat age of the process that appended it, at the last read. */
  heartbeatAgeMs: number;
  /** Its rule exists, and a running operator sends heartbeats for it. */
  alive: boolean;
}

/** A rule's view of its database's log. */
export interface LogView {
  /** By `compareEpochs`. They include the rule's own ledger and those with its query hash. */
  versions: readonly LedgerVersion[];
  /** `versions` includes every ledger of the table. A plan requests that with `needsAllLedgers`. */
  hasAllLedgers: boolean;
  /** This process has written the log, and read the rule's ledgers from it, within its lease. */
  isLeaseValid: boolean;
  /** The last sync failed, or the current one is slow. */
  isDegraded: boolean;
  /** Why the log keeps failing. */
  error?: string;
  /** The ended requests of this rule's ledger that are known to be in Kusto. */
  endedRequests: Status['endedRequests'];
}

export type LedgerEpoch = Pick<LedgerEntry, 'term' | 'claimedAt' | 'holder' | 'revision'>;

export function getLedgerEpoch({
  term = 0,
  claimedAt = 0,
  holder = '',
  revision = 0,
}: Partial<LedgerEpoch>): LedgerEpoch {
  return { term, claimedAt, holder, revision };
}

/** Sorts by latest term, and within a term by earliest acquisition. */
export function compareEpochs(a: LedgerEpoch, b: LedgerEpoch): number {
  if (a.term !== b.term) return b.term - a.term;
  return a.holder === b.holder ? b.revision - a.revision : a.claimedAt - b.claimedAt || (a.holder < b.holder ? -1 : 1);
}

/** Whether no label has different values in `a` and `b`. */
export function hasCompatibleLabels(a: Labels, b: Labels): boolean {
  return Object.entries(a).every(([name, value]) => !Object.hasOwn(b, name) || b[name] === value);
}

export function encodeState(status: Status): string {
  return JSON.stringify(encodeStatus({ ...status, conditions: [], runsOn: undefined, observedGeneration: undefined }));
}

/** The log is untrusted input: returns undefined if `state` does not parse, and normalizes its lists. */
export function decodeState(state: string): Status | undefined {
  try {
    const status = decodeStatus(JSON.parse(state));
    const { coverage, inherited, skipped, stale, unchecked, history } = status;
    return (
      status.ledger && {
        ...status,
        coverage: mergeRanges(coverage),
        inherited: mergeRanges(inherited),
        skipped: mergeRanges(skipped),
        stale: mergeRanges(stale),
        unchecked: mergeRanges(unchecked),
        expired: mergeRanges(status.expired),
        history: history && { ...history, done: mergeRanges(history.done) },
        changedInputs: mergeRanges(status.changedInputs),
        versions: status.versions.map((entry) => ({ ...entry, ranges: mergeRanges(entry.ranges) })),
      }
    );
  } catch {
    return undefined;
  }
}
