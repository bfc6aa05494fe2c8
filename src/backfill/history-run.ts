// `spec.history` is carried out by backfill requests that the operator makes. Their state is `status.history.run`.
import type { Status } from '../model/api/status.ts';

/** A status whose backfill is the history's run, for the functions of the request's state machine. */
export function selectHistoryRun(status: Status): Status {
  return { ...status, backfill: status.history?.run };
}

/** Reverses `selectHistoryRun(before)`. A run has no id, so it does not count as an ended request. */
export function storeHistoryRun(selected: Status, before: Status): Status {
  const history = selected.history && { ...selected.history, run: selected.backfill };
  return { ...selected, history, backfill: before.backfill, endedRequests: before.endedRequests };
}
