import { isActive } from '../../../backfill/request.ts';
import type { RuleObject } from '../../../model/api/resource.ts';
import type { BackfillStatus, Status } from '../../../model/api/status.ts';
import { getEndedBackfill, listRequests } from '../../kube/stored-rule.ts';
import type { Ending, ProgressSnapshot } from '../../kube/wait.ts';

/** How a request stands. Annotations leave the generation alone, so only its id shows that the operator has seen it. */
export function getBackfillProgress(object: RuleObject, status: Status, requestId: string): ProgressSnapshot {
  const own = status.backfill?.requestId === requestId ? status.backfill : undefined;
  if (own && !isActive(own)) return { progress: own, ending: getEnding(own) };
  // The spec's request may have taken its place in status since the last look.
  const ended = own ? undefined : getEndedBackfill(status, requestId);
  if (ended) return { ending: getEnding(ended) };
  const requests = listRequests(object);
  if (requests.some((request) => request.requestId === requestId))
    return { progress: own, waitingFor: own?.waitingFor };
  const successor = requests.find(({ origin }) => origin === 'annotation')?.requestId;
  const message = `backfill ${requestId} was ${successor === undefined ? 'cancelled' : `displaced by ${successor}`}`;
  return { progress: own, ending: { succeeded: false, message } };
}

function getEnding({ requestId, phase, message }: BackfillStatus): Ending {
  return phase === 'Completed'
    ? { succeeded: true, message: `Backfill ${requestId}: ${message ?? phase}` }
    : { succeeded: false, message: `backfill ${requestId} failed. ${message ?? ''}`.trim() };
}
