// A request's end goes into the log before status reports it, so that no rebuild can run the request again.
import { finishIfDone, syncRequest, updateRequest } from '../../backfill/progress.ts';
import { isActive } from '../../backfill/request.ts';
import type { LogView } from '../../model/ledger/ledger-version.ts';
import { getRequestEnd, getRequestKey, OTHER_TABLE, pruneEndedRequests } from '../../model/api/requests.ts';
import type { Status } from '../../model/api/status.ts';
import type { Input, Policy, Snapshot } from '../snapshot.ts';

function isEndingLogged(status: Status, { endedRequests, error }: LogView): boolean {
  return (
    error !== undefined || getRequestEnd({ ...status, endedRequests }, status.backfill?.requestId ?? '') !== undefined
  );
}

/** Restores an ended request's final phase. It stays marked as ending until the log records it. */
export function resumeEnding(status: Status, log: LogView): Status {
  const ending = status.backfill?.ending;
  return ending
    ? updateRequest(status, { phase: ending, ending: isEndingLogged(status, log) ? undefined : ending })
    : status;
}

/** Shows a request that has ended as still running, until the log has its end. */
export function withholdEnding({ status: before, log }: Snapshot, status: Status): Status {
  const { backfill } = status;
  if (!backfill || isActive(backfill) || !status.ledger?.writer) return status;
  const wasReported = before.backfill?.requestId === backfill.requestId && !isActive(before.backfill);
  if (wasReported || isEndingLogged(status, log)) return updateRequest(status, { ending: undefined });
  return updateRequest(status, { phase: 'Running', ending: backfill.phase === 'Failed' ? 'Failed' : 'Completed' });
}

/** A request that ends at the rule's creation is followed by live windows with no gap, however late those began. */
function alignWithLiveWindows(status: Status, { rule: { backfill: request }, upstreams }: Input): Status {
  const { ledger } = status;
  const hasUpstreams = !Array.isArray(upstreams) || upstreams.length > 0;
  if (!ledger || !request || hasUpstreams || status.backfill?.phase !== 'Pending') return status;
  const leavesHole = request.endTime < ledger.liveFrom && request.endTime >= (ledger.earliestLiveFrom ?? Infinity);
  return leavesHole ? { ...status, ledger: { ...ledger, liveFrom: request.endTime } } : status;
}

/** A Skip request in the spec only fills holes, so it runs again for another or a re-created table. */
export const reopenSkipRequest: Policy = (status, { specRequest }) => {
  if (specRequest?.onExisting !== 'Skip' || getRequestEnd(status, specRequest.requestId) !== OTHER_TABLE) return {};
  const key = getRequestKey(specRequest.requestId);
  const backfill = status.backfill?.requestId === specRequest.requestId ? undefined : status.backfill;
  return { status: { ...status, backfill, endedRequests: status.endedRequests.filter(({ id }) => id !== key) } };
};

export const updateBackfillRequest: Policy = (given, input) => {
  const { rule, requests, now } = input;
  const synced = syncRequest(given, rule, now);
  const status =
    rule.backfill && synced.backfill?.phase === 'Running'
      ? finishIfDone(synced, rule.backfill, rule.grid, rule.reads.ownTable)
      : synced;
  const askedFor = [
    rule.backfill?.requestId ?? '',
    requests.backfill?.requestId ?? '',
    ...requests.recompute.map(({ id }) => id),
  ];
  return {
    status: pruneEndedRequests(alignWithLiveWindows(status, input), askedFor),
    statusReasons:
      requests.problem === undefined ? undefined : [{ reason: 'InvalidRequest', message: requests.problem }],
  };
};
