// Computes the slot budget, and selects the queue that gets the next slot.
import type { Capacity } from '../../kusto/port.ts';
import { SECOND } from '../../model/time/duration.ts';
import type { Lane } from '../../model/api/status.ts';

const RAW_INGESTION_SHARE = 0.1;
const LIVE_RESERVE_SHARE = 0.15;
const BULK_FLOOR_SHARE = 0.1;
const OVERFLOW_SHARE = 0.2;
const THROTTLE_HOLD_MS = 10 * SECOND;

/** Rules that are not known to be fast queue in `slow` for a live window, and in `overflow` for further slots. */
export type Queue = Lane | 'slow' | 'overflow';

/** The slots available to rules, with at least one left for the log. `ours` were in use when the capacity was read. */
export function countSpareSlots({ total, consumed }: Capacity, ours: number): number {
  return Math.max(1, total - Math.max(Math.ceil(total * RAW_INGESTION_SHARE), consumed - ours + 1));
}

/**
 * After a throttle, the budget stays at `accepted` for THROTTLE_HOLD_MS, then doubles once per such period. `successes`
 * restore a small budget sooner, so that sporadic throttles do not reduce it to one.
 */
export function getThrottledLimit(accepted: number, sinceMs: number, successes: number = 0): number {
  const base = Math.max(1, accepted);
  return Math.floor(base * 2 ** Math.max(0, sinceMs / THROTTLE_HOLD_MS - 1) + Math.sqrt(successes) / base);
}

export interface PoolState {
  budget: number;
  /** Slots by the queue that they were granted from. */
  inUse: Record<Queue, number>;
  /** Slots that hold live windows of fast rules. Any other slot may be held for long. */
  fastSlotCount: number;
  /** The rank of each queue's first rule, or Infinity if none waits. */
  lowestRank: Record<Queue, number>;
  /** Whether the first rule of the `slow` queue may take the slot that is reserved for fast rules. */
  mayUseLastSlot: boolean;
}

/**
 * The queue that gets the next free slot, if any may. Bulk work and slow rules together never get the last slot of a
 * `budget` above 1, so a fast rule's live window waits only for other such windows.
 */
export function selectNextQueue(state: PoolState): Queue | undefined {
  const { budget, inUse, fastSlotCount, lowestRank, mayUseLastSlot } = state;
  const bulk = inUse['catch-up'] + inUse.backfill + inUse.overflow;
  const total = bulk + inUse.live + inUse.slow;
  if (total >= budget) return undefined;
  const reserve = budget > 1 ? Math.ceil(budget * LIVE_RESERVE_SHARE) : 0;
  const longHeld = total - fastSlotCount;
  const isLastSlot = budget > 1 && longHeld >= budget - 1;
  const floorHasRoom = reserve > 0 && bulk < budget - reserve && !isLastSlot;
  const isStarved = (lane: Lane): boolean =>
    floorHasRoom && lowestRank[lane] < Infinity && inUse[lane] < Math.ceil(budget * BULK_FLOOR_SHARE);
  const starved = (['catch-up', 'backfill'] as const).find(isStarved);
  if (starved) return starved;
  if (lowestRank.slow < Infinity && lowestRank.slow <= lowestRank.live && (!isLastSlot || mayUseLastSlot))
    return 'slow';
  if (lowestRank.live < Infinity) return 'live';
  if (longHeld >= budget - reserve) return undefined;
  const overflowHasRoom = inUse.overflow < Math.ceil(budget * OVERFLOW_SHARE) && total < budget - reserve;
  const waiting = (['catch-up', 'backfill', 'overflow'] as const).filter(
    (queue) => lowestRank[queue] < Infinity && (queue !== 'overflow' || overflowHasRoom),
  );
  return waiting.sort((a, b) => lowestRank[a] - lowestRank[b])[0];
}
