// The list in the recompute annotation, and how far the operator has come with it.
import { randomUUID } from 'node:crypto';
import { countWindows, type Grid } from '../../../model/time/grid.ts';
import { formatRange, intersectRanges, type Range, mergeRanges } from '../../../model/time/ranges.ts';
import { getRequestEnd, readRequests } from '../../../model/api/requests.ts';
import type { RuleObject } from '../../../model/api/resource.ts';
import type { RecomputeRequest } from '../../../model/api/rule.ts';
import type { Status } from '../../../model/api/status.ts';
import type { ReplaceOptions } from '../../arguments/replace-options.ts';
import { formatCount } from '../../output/terminal.ts';
import { toRangeDocument } from '../../output/times.ts';
import type { ProgressSnapshot } from '../../kube/wait.ts';

// Kubernetes allows 256 KiB for all of an object's annotations.
const MAX_ANNOTATION_KIB = 64;

export const isAccepted = (status: Status, { id }: RecomputeRequest): boolean =>
  getRequestEnd(status, id) !== undefined;

/** The entries that ask for `ranges`, and the annotation that holds them with all others that are still needed. */
export function addEntries(
  { metadata }: RuleObject,
  status: Status,
  ranges: readonly Range[],
  { replaceWhere, acceptLoss }: ReplaceOptions,
): { entries: RecomputeRequest[]; annotation: string } {
  const kept = readRequests(metadata.annotations).recompute.filter(
    (entry) => !isAccepted(status, entry) || status.repairs.some(({ request }) => request === entry.id),
  );
  const entries = ranges.map(
    ({ startTime, endTime }) =>
      // An accepted entry may be half done with an older body, so only a waiting one can stand for this request.
      kept.find(
        (entry) =>
          !isAccepted(status, entry) &&
          entry.startTime === startTime &&
          entry.endTime === endTime &&
          entry.replaceWhere === replaceWhere &&
          entry.acceptLoss === acceptLoss,
      ) ?? { id: randomUUID().slice(-12), startTime, endTime, replaceWhere, acceptLoss },
  );
  const all = [...new Set([...kept, ...entries])];
  const annotation = JSON.stringify(all.map((entry) => ({ ...entry, ...toRangeDocument(entry) })));
  if (Buffer.byteLength(annotation) > MAX_ANNOTATION_KIB * 1024)
    throw new Error(`its waiting requests would pass ${MAX_ANNOTATION_KIB} KiB; ask for one range, or let some end`);
  return { entries, annotation };
}

export interface Recompute {
  entries: readonly RecomputeRequest[];
  grid: Grid;
  windows: number;
  startedAt: number;
}

/** The operator marks a range stale and to be repaired in the status write that accepts it. */
export function getRecomputeProgress({ metadata }: RuleObject, status: Status, recompute: Recompute): ProgressSnapshot {
  const { entries, grid, windows, startedAt } = recompute;
  const waiting = entries.filter((entry) => !isAccepted(status, entry));
  const listed = new Set(readRequests(metadata.annotations).recompute.map(({ id }) => id));
  if (waiting.some(({ id }) => !listed.has(id)))
    return { ending: { succeeded: false, message: 'the request was removed before the operator took it up' } };
  if (waiting.length > 0) return {};

  const asked = mergeRanges(entries);
  const [left, stale] = [intersectRanges(asked, mergeRanges(status.repairs)), intersectRanges(asked, status.stale)];
  const completedWindows = Math.max(0, windows - countWindows(mergeRanges(left, stale), grid));
  const progress = { totalWindows: windows, completedWindows, startedAt };
  const reason = status.repairProblem?.reason;
  if (left.length > 0) return { progress, waitingFor: reason };
  if (!stale[0])
    return { progress, ending: { succeeded: true, message: `Recomputed ${formatCount(windows, 'window')}.` } };
  const which = `${formatCount(countWindows(stale, grid), 'window')} could not be recomputed`;
  return {
    progress,
    ending: { succeeded: false, message: `${which}, first ${formatRange(stale[0])}. ${reason ?? ''}`.trim() },
  };
}
