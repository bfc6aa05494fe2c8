// Invariant Term: no command is sent in a term until each command of earlier terms has ended or is a stored attempt.
// A ledger goes from Acquiring through Fencing to Active, and only an Active ledger claims commands.
import { compareEpochs, type LedgerEpoch, getLedgerEpoch } from '../../model/ledger/ledger-version.ts';
import type { Status, TermCause } from '../../model/api/status.ts';
import { findLatestRecord } from './choose-ledger.ts';
import { listUnmergedDuplicates } from './merge-ledgers.ts';
import { type Input, type Policy, type Snapshot, stopFor } from '../snapshot.ts';

/** Whether `status` is the latest version of its ledger, as far as the log shows. */
export function isHeld({ ledger }: Status, snapshot: Snapshot): boolean {
  if (ledger?.holder !== snapshot.metadata.uid) return false;
  const latestRecord = findLatestRecord(ledger.writer, snapshot);
  return (
    !latestRecord ||
    (latestRecord.released
      ? (ledger.term ?? 0) > latestRecord.term
      : compareEpochs(getLedgerEpoch(ledger), latestRecord) <= 0)
  );
}

/** After a drop of the log, a second rule can open the same ledger in a term that has been used. */
export function hasSplitBrain(held: Partial<LedgerEpoch> & { writer?: string }, { log }: Snapshot): boolean {
  const { term, holder, claimedAt } = getLedgerEpoch(held);
  return log.versions.some(
    (other) =>
      other.writer === held.writer &&
      other.holder !== holder &&
      (other.term === term || (other.term === 1 && other.claimedAt > claimedAt)) &&
      other.status(),
  );
}

/** Returns why the ledger in `status` needs a new term, or undefined if its current term continues. */
export function findTermCause(status: Status, input: Input): TermCause | undefined {
  const { ledger } = status;
  if (ledger?.phase === 'Acquiring') return ledger.termCause;
  if (ledger?.holder !== input.metadata.uid) return 'TakenOver';
  if (!isHeld(status, input)) return 'LogAhead';
  if (hasSplitBrain(ledger, input)) return 'HeldTwice';
  return listUnmergedDuplicates(status, input).length > 0 ? 'Merged' : undefined;
}

/** Ends the current term. Only `beginTerm` leaves the phase that this sets. */
export function requireTerm(status: Status, termCause: TermCause, mergedInto?: string): Status {
  const { ledger } = status;
  return ledger ? { ...status, ledger: { ...ledger, phase: 'Acquiring', termCause, mergedInto } } : status;
}

/** A `Lost` attempt is the fence: it settles when Kusto runs no command of the ledger that status lacks. */
export function getPhaseInTerm({ attempts }: Pick<Status, 'attempts'>): 'Fencing' | 'Active' {
  return attempts.some(({ kind }) => kind === 'Lost') ? 'Fencing' : 'Active';
}

export const awaitActivePhase: Policy = ({ ledger }) =>
  ledger?.phase === 'Active'
    ? {}
    : stopFor({ reason: 'Draining', message: 'Waiting for any writes from before this rule took the ledger to end.' });
