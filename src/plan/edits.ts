// What an edit of the spec changes in the ledger.
import { resetFailures } from '../model/ledger/failures.ts';
import { subtractRanges, mergeRanges } from '../model/time/ranges.ts';
import type { Ledger, Status } from '../model/api/status.ts';
import type { Input } from './snapshot.ts';

type Spec = Pick<Input, 'rule' | 'now'>;

/** Retries the failures and applies `lateRows.action`. Runs once for each generation and each term. */
export function applySpec(status: Status, { rule, now }: Spec): Status {
  const { action } = rule.lateRows;
  const ledger = status.ledger && { ...status.ledger, ignoresLateRows: action === 'Ignore' || undefined };
  const reopened = { ...resetFailures(status, now, () => true), ledger };
  const requested = status.repairs.filter(({ request }) => request !== undefined);
  // The edit may supply what an abandoned repair lacked.
  if (action === 'Repair') return { ...reopened, repairs: [...requested, ...subtractRanges(status.stale, requested)] };
  const startsIgnoring = action === 'Ignore' && !status.ledger?.ignoresLateRows;
  return startsIgnoring ? { ...reopened, repairs: requested, stale: mergeRanges(requested), unchecked: [] } : reopened;
}

/** Rows are late by the delay with which their window was written. */
export function recordDelay(ledger: Ledger, { rule: { delayMs }, now }: Spec): Ledger {
  if ((ledger.delayMs ?? delayMs) === delayMs) return { ...ledger, delayMs };
  const shortestMs = Math.min(ledger.delayMs ?? Infinity, ledger.earlierDelay?.delayMs ?? Infinity);
  return { ...ledger, delayMs, earlierDelay: { delayMs: shortestMs, before: now } };
}

/** Records the rule's query in the ledger. Earlier tags may be on another grid, so a change moves `probeBefore`. */
export function recordQuery(status: Status, { rule: { queryHash }, now }: Spec): Status {
  const { ledger, columns } = status;
  if (!ledger || ledger.queryHash === queryHash) return status;
  if (ledger.queryHash === undefined) return { ...status, ledger: { ...ledger, queryHash } };
  return {
    ...status,
    ledger: { ...ledger, queryHash, probeBefore: now },
    // Columns are matched by position only for the body that adx-mon ran.
    columns: columns && { ...columns, byPosition: undefined },
  };
}
