import { detachEndedRequests } from '../../model/api/requests.ts';
import { completeThrough, MAX_STALE_RANGES } from '../../model/ledger/ledger.ts';
import {
  getRangesBefore,
  compactRanges,
  formatRange,
  intersectRanges,
  getBoundingRange,
  mergeRanges,
} from '../../model/time/ranges.ts';
import { decodeStatus, type Status } from '../../model/api/status.ts';
import { requireTerm } from './ledger-phase.ts';
import { requireLookup, PREPARING } from '../lookups.ts';
import { type Policy, stopFor } from '../snapshot.ts';

/** Resets the ledger if the table was dropped. The writer id is kept, as the new table may have its writes. */
export const handleDroppedTable: Policy = (status, input) => {
  const { rule, listedTableId, now } = input;
  const { ledger } = status;
  if (ledger?.tableId === undefined || listedTableId === undefined || listedTableId === ledger.tableId) return {};
  const tables = requireLookup(input, 'tables', ['dropped', ledger.tableId, listedTableId], () => ({
    targets: [rule],
  }));
  if (!tables.value) return stopFor(tables.statusReason, tables.pendingDelta);
  if (tables.value[0]?.id === ledger.tableId) return {};
  if (status.attempts.length > 0)
    return stopFor({
      reason: 'Draining',
      message: 'The table was dropped. Waiting for the writes that had begun to end.',
    });

  const liveFrom = completeThrough(status) ?? now;
  const [lost] = getBoundingRange(status.coverage);
  const fresh: Status = {
    ...decodeStatus({}),
    conditions: status.conditions,
    observedGeneration: status.observedGeneration,
    ledger: {
      ...ledger,
      tableId: undefined,
      liveFrom,
      earliestLiveFrom: undefined,
      droppedAt: now,
      unknownSince: tables.value[0] && ledger.openedAt,
    },
    skipped: intersectRanges(getBoundingRange(mergeRanges(status.skipped, status.coverage)), getRangesBefore(liveFrom)),
    // Some of these may be in the new table.
    unchecked: compactRanges(mergeRanges(status.stale, status.unchecked), MAX_STALE_RANGES),
    endedRequests: detachEndedRequests(status).endedRequests,
    seenChanges: status.seenChanges,
  };
  const message = `Table ${rule.table} was dropped${lost ? `, and with it the rows for ${formatRange(lost)}. A Skip backfill in the spec runs again; any other needs a new requestId` : ''}.`;
  return stopFor(PREPARING, {
    status: requireTerm(fresh, 'TableRecreated'),
    notices: [{ reason: 'TableDropped', message }],
    startsSoon: true,
  });
};
