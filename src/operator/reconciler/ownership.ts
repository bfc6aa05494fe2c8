import { DESIRED_OWNER_ANNOTATION, OPERATOR_NAME, OWNER_ANNOTATION } from '../../model/api/resource.ts';
import type { Target } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { formatTime } from '../../model/time/time.ts';
import { getTakeoverTime, isLastRunByAdxMon } from '../../plan/ownership/adx-mon.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import type { RuleRecord } from './record.ts';

export type OwnershipAction =
  | { step: 'run' | 'take' | 'ignore' }
  /** Status is not written meanwhile: a conflict could make adx-mon lose its own write, and repeat a window. */
  | { step: 'wait'; forMs: number; why: string; soon?: true }
  | { step: 'report'; statusReason: StatusReason };

function isOwnedElsewhere({ object, owned }: RuleRecord): boolean {
  const { [OWNER_ANNOTATION]: owner, [DESIRED_OWNER_ANNOTATION]: desired } = object.metadata.annotations ?? {};
  return !owned && Boolean(owner) && desired !== OPERATOR_NAME;
}

/** Whether this operator owns the rule, or will as soon as it has stored the owner annotation. */
export function isOwnedOrNew(record: RuleRecord): boolean {
  return (
    record.owned || (!isOwnedElsewhere(record) && record.stored !== undefined && !isLastRunByAdxMon(record.stored))
  );
}

/** The table in which the rule may have rows. adx-mon may run a spec that this operator refuses. */
export function findTargetTable(record: RuleRecord): Target | undefined {
  const { rule, refusal, database } = record.reading;
  if (!refusal) return rule;
  if (refusal.reason === 'CriteriaNotMatched' || isOwnedOrNew(record)) return undefined;
  const table = rule?.table ?? (record.object.spec as { table?: unknown } | undefined)?.table;
  return typeof table === 'string' ? { database, table } : undefined;
}

/** Whether this operator runs the rule or, if not, the next action. `ownedForMs` starts when it is first seen owned. */
export function decideOwnership(
  record: RuleRecord,
  status: Status,
  ownedForMs: number,
  settleMs: number,
  now: number,
): OwnershipAction {
  const { reading, owned } = record;
  const fromAdxMon = isLastRunByAdxMon(status);
  if (owned) {
    if (!fromAdxMon || ownedForMs >= settleMs) return { step: 'run' };
    return {
      step: 'wait',
      forMs: settleMs - ownedForMs,
      why: 'Taking the rule over. Waiting for the settle time, in case adx-mon had begun a write.',
      soon: true,
    };
  }
  if (isOwnedElsewhere(record)) return { step: 'ignore' };
  if (reading.databaseRefusal) return { step: 'report', statusReason: reading.databaseRefusal };
  if (!fromAdxMon) return { step: 'take' };
  if (!reading.rule)
    return {
      step: 'wait',
      forMs: Infinity,
      why: `Leaving the rule to adx-mon, because this operator cannot run it: ${reading.problem}`,
    };
  const at = getTakeoverTime(status, reading.rule, settleMs, now);
  return at <= now
    ? { step: 'take' }
    : {
        step: 'wait',
        forMs: at - now,
        why: `Waiting until adx-mon is quiet, or until ${formatTime(at)} if it is gone.`,
      };
}
