import { findCondition } from '../../../model/api/conditions.ts';
import { MINUTE } from '../../../model/time/duration.ts';
import {
  DESIRED_OWNER_ANNOTATION,
  OPERATOR_NAME,
  OWNER_ANNOTATION,
  type RuleObject,
} from '../../../model/api/resource.ts';
import type { Status } from '../../../model/api/status.ts';
import { formatTime } from '../../../model/time/time.ts';
import { isLastRunByAdxMon } from '../../../plan/ownership/adx-mon.ts';
import { type Reason, SEVERITY } from '../../../model/api/reasons.ts';
import { getLateTime } from '../../../plan/status/health.ts';
import type { Schedule } from '../../../model/time/grid.ts';
import { getOwedLiveRanges } from '../../../model/ledger/ledger.ts';

// Allows for local clock skew and for a status write in flight.
const SILENCE_ALLOWED_MS = MINUTE;

/** Reasons that the plugin derives itself, because a status cannot report that nothing updates it. */
export type OutsideReason = 'NotSeen' | 'OtherOwner' | 'TakingOver' | 'Late' | 'UnreadableStatus';

export interface Health {
  reason: string;
  severity: (typeof SEVERITY)[Reason];
  message: string;
}

export function getHealth(
  { metadata }: RuleObject,
  status: Status,
  schedule: Schedule | undefined,
  now: number,
): Health {
  const ready = findCondition(status.conditions, 'Ready');
  const { [OWNER_ANNOTATION]: annotatedOwner, [DESIRED_OWNER_ANNOTATION]: desiredOwner } = metadata.annotations ?? {};
  // After a hand-back, adx-mon keeps the Ready condition and drops observedGeneration.
  const isFromAdxMon = (!ready || status.observedGeneration === undefined) && isLastRunByAdxMon(status);
  const owner = annotatedOwner ?? (isFromAdxMon ? 'adx-mon' : OPERATOR_NAME);
  const isRequested = desiredOwner === OPERATOR_NAME;
  const isRefused = isRequested && ready?.status === 'False' && status.observedGeneration === metadata.generation;
  if (owner === OPERATOR_NAME ? isFromAdxMon : isRequested && !isRefused) {
    const message =
      owner === OPERATOR_NAME
        ? 'The operator owns the rule, and waits one settle time in case adx-mon had begun a write.'
        : `The takeover is requested. The operator waits until ${owner} is between two windows.`;
    return { reason: 'TakingOver', severity: 'waiting', message };
  }
  if (owner !== OPERATOR_NAME && !isRefused)
    return { reason: 'OtherOwner', severity: 'waiting', message: `The rule is run by ${owner}.` };
  // The operator writes observedGeneration with every Ready condition, and writes nothing under a CRD that prunes it.
  if (ready && status.observedGeneration === undefined) {
    return {
      reason: 'CrdOutdated',
      severity: 'stalled',
      message: "The status has lost this operator's fields. If that lasts, another CRD is installed and no rule runs.",
    };
  }
  if (!ready || status.observedGeneration !== metadata.generation) {
    return {
      reason: 'NotSeen',
      severity: 'waiting',
      message: `The operator has not yet seen ${ready ? 'the latest edit' : 'this rule'}.`,
    };
  }
  const { reason = 'Unknown', message = '' } = ready;
  if (reason === 'UpToDate' && schedule && now > getLateTime(status, schedule) + SILENCE_ALLOWED_MS) {
    return {
      reason: 'Late',
      severity: 'stalled',
      message: `Status reports UpToDate, but nothing is written after ${formatTime(getOwedLiveRanges(status)[0]?.startTime ?? now)}.`,
    };
  }
  return {
    reason,
    message,
    severity: Object.hasOwn(SEVERITY, reason)
      ? SEVERITY[reason as Reason]
      : ready.status === 'True'
        ? 'fine'
        : 'waiting',
  };
}
