// The policies that decide whether anything may start.
import { isActive } from '../backfill/request.ts';
import { MINUTE } from '../model/time/duration.ts';
import { pruneFailures } from '../model/ledger/failures.ts';
import { addWindows, getClosedThrough, describeGrid, isAlignedWith, getWindowAt } from '../model/time/grid.ts';
import { markSkipped, getOwedLiveRanges } from '../model/ledger/ledger.ts';
import { subtractRanges } from '../model/time/ranges.ts';
import type { StatusReason } from '../model/api/reasons.ts';
import type { Status } from '../model/api/status.ts';
import { hasHistoryWork } from './history/goal.ts';
import { getSuspensionReason } from './status/health.ts';
import { requireLookup, PREPARING } from './lookups.ts';
import { type Input, type Policy, stopFor } from './snapshot.ts';

const CHECK_COLUMNS_AHEAD_MS = MINUTE;

/** Adds missed ranges that must not be caught up to `status.skipped`. */
export const skipMissedTime: Policy = (given, { rule, now, tableDisabled }) => {
  const through = getClosedThrough(rule, now);
  // A body that ignores its window would return current rows for every missed window.
  const until = tableDisabled ? through : rule.reads.usesWindow ? undefined : addWindows(through, rule.grid, -1);
  const status =
    until === undefined ? given : markSkipped(given, subtractRanges(getOwedLiveRanges(given, until), given.attempts));
  return {
    status: pruneFailures(status, getOwedLiveRanges(status, through)),
    wakeAt: [getNextWakeTime(status, rule, through)],
  };
};

/** A window that is claimed ahead is sent by its own timer. */
function getNextWakeTime({ attempts }: Status, rule: Input['rule'], through: number): number {
  const { endTime } = getWindowAt(through, rule.grid);
  return endTime + rule.delayMs + (attempts.some((attempt) => attempt.endTime === endTime) ? rule.intervalMs / 2 : 0);
}

export function findPauseReason(status: Status, { rule, tableDisabled }: Input): StatusReason | undefined {
  if (!tableDisabled) return rule.suspend ? getSuspensionReason(status) : undefined;
  if (status.standby)
    return {
      reason: 'TableDisabled',
      message: 'The table is in --disabled-tables, so this rule does not take its ledger over.',
    };
  return {
    reason: 'TableDisabled',
    message: 'The table is in --disabled-tables. Its windows are not written, and are listed in status.skipped.',
  };
}

export const pause: Policy = (status, input) => {
  const reason = findPauseReason(status, input);
  return reason ? stopFor(reason) : {};
};

export const awaitUpstreams: Policy = (_, { rule, upstreams, now }) => {
  if (!Array.isArray(upstreams)) return stopFor(upstreams);
  const askew = upstreams.find(
    ({ grid, isInferred }) => !isInferred && grid !== undefined && !isAlignedWith(rule.grid, grid, now),
  );
  if (askew?.grid === undefined) return {};
  const message = `This rule's windows (${describeGrid(rule.grid)}) cut through those of rule ${askew.name} (${describeGrid(askew.grid)}), so an upstream row can count towards the wrong window.`;
  return { statusReasons: [{ reason: 'GridMismatch', message }] };
};

function hasWork(status: Status, { rule, now }: Input): boolean {
  const { tableId, unknownSince } = status.ledger ?? {};
  const hasBackgroundWork =
    status.unchecked.length + status.repairs.length > 0 || tableId === undefined || unknownSince !== undefined;
  return (
    hasBackgroundWork ||
    status.columns?.generation !== rule.generation ||
    isActive(status.backfill) ||
    status.history?.run !== undefined ||
    hasHistoryWork(status, rule) ||
    getOwedLiveRanges(status, getClosedThrough(rule, now)).length > 0
  );
}

/** Also defers an idle rule until shortly before its next window. */
export const awaitKusto: Policy = (status, input) => {
  const { rule, now, leadMs, endpoint, log } = input;
  const working = hasWork(status, input);
  const prepareAt = addWindows(now - rule.delayMs, rule.grid, 1) + rule.delayMs - CHECK_COLUMNS_AHEAD_MS - leadMs;
  if (!working && now < prepareAt) return { stop: true, wakeAt: [prepareAt] };
  if (endpoint?.outage !== undefined)
    return working ? stopFor({ reason: 'KustoUnavailable', message: endpoint.outage }) : { stop: true };
  // After a start or a pause, another rule may hold the ledger. A failing log blocks only if there is a standby.
  if (!log.isLeaseValid && !log.isDegraded) return { stop: true, startsSoon: true };
  if (!log.isLeaseValid && status.ledger?.hasStandby) {
    return stopFor({
      reason: 'LogUnavailable',
      message: `A rule in another cluster may take over, so nothing is sent until the log answers. ${log.error ?? ''}`,
    });
  }
  return working && endpoint?.throttling !== undefined
    ? {
        statusReasons: [{ reason: 'KustoRefused', message: `Kusto is throttling every write: ${endpoint.throttling}` }],
      }
    : {};
};

export const matchColumns: Policy = (status, input) => {
  const { rule, metadata, now } = input;
  const { ledger } = status;
  if (!ledger) return stopFor(PREPARING, { startsSoon: true });
  const window = getWindowAt(getClosedThrough(rule, now) - 1, rule.grid);
  const columns = requireLookup(input, 'columns', [metadata.uid, rule.generation, ledger.writer, ledger.term], () => ({
    window,
    history: status.columns,
  }));
  if (columns.value) {
    const { history, tableId } = columns.value;
    return {
      status: {
        ...status,
        columns: { ...history, generation: rule.generation },
        ledger: { ...ledger, tableId: ledger.tableId ?? tableId },
      },
    };
  }
  // After a restart the columns are only being revalidated, which is not reported.
  const isRoutine = columns.statusReason === PREPARING && status.columns?.generation === rule.generation;
  return isRoutine ? { ...columns.pendingDelta, stop: true } : stopFor(columns.statusReason, columns.pendingDelta);
};
