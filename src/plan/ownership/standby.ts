// The phase Standby: the rule has joined a ledger that it does not hold.
import { removeCondition } from '../../model/api/conditions.ts';
import type { LedgerVersion } from '../../model/ledger/ledger-version.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import { getRuleKey } from '../../model/api/resource.ts';
import { decodeStatus, type Status } from '../../model/api/status.ts';
import { CURSOR_CONDITION, HEALTH_CONDITION } from './adx-mon.ts';
import { createAmbiguityReason, formatHolderName, isOtherLiveRule } from './choose-ledger.ts';
import { findPauseReason } from '../preconditions.ts';
import { type Input, type PlanDelta, stopFor } from '../snapshot.ts';

/** `latestRecord` is the version of the rule that holds the ledger, or is expected to. */
export function planStandby(before: Status, input: Input, latestRecord: LedgerVersion): PlanDelta {
  const { namespace, name, labels, database, table, queryHash } = input.rule;
  const { writer } = latestRecord;
  const standby = { writer, holder: getRuleKey(latestRecord), database, table, answer: input.ledgerAnnotation };
  const conditions = removeCondition(removeCondition(before.conditions, CURSOR_CONDITION), HEALTH_CONDITION);
  const status = before.ledger ? { ...decodeStatus({}), conditions, standby } : { ...before, standby };
  // A paused rule never takes over, so the holder need not know of it.
  const pauseReason = findPauseReason(status, input);
  if (pauseReason) return stopFor(pauseReason, { status, releasesLedger: true });
  const epoch = { holder: input.metadata.uid, term: 0, claimedAt: 0, revision: 0 };
  return stopFor(describeStandby(latestRecord, input), {
    status,
    ownershipRecord: { kind: 'Standby', namespace, name, labels, table, queryHash, writer, ...epoch },
  });
}

function describeStandby(latestRecord: LedgerVersion, input: Input): StatusReason {
  const holder = formatHolderName({ latestRecord });
  if (latestRecord.queryHash === input.rule.queryHash) {
    return {
      reason: 'StandingBy',
      message: `These rows are written by ${holder}. This rule takes over when that one is deleted, or its operator goes silent.`,
    };
  }
  const problem = `This rule stands by for ${holder}, whose query differs. That clears when an edit has reached both.`;
  // Only a new answer moves a standby, and here `now` has the same effect as `own`.
  const answer = input.ledgerAnnotation === 'own' ? 'now' : 'own';
  return {
    ...createAmbiguityReason(input, problem, { [answer]: 'write other rows beside it instead' }),
    reason: 'QueryDiffers',
  };
}

/** Returns the active standby to which a paused holder yields a ledger that it has never written to. */
export function findSuccessor(status: Status, input: Input): LedgerVersion | undefined {
  if (status.coverage.length + status.attempts.length > 0 || !findPauseReason(status, input)) return undefined;
  return input.log.versions.find(
    (version) =>
      version.kind === 'Standby' && version.writer === status.ledger?.writer && isOtherLiveRule(version, input),
  );
}
