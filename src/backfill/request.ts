// Selects the request to run, and validates it before anything is written.
import { findReplaceProblem } from '../kql/analysis/replace-where.ts';
import { formatDuration } from '../model/time/duration.ts';
import { addWindows, describeGrid, type Grid, isOnGrid, widenToGrid, getWindowAt } from '../model/time/grid.ts';
import { getOwedLiveRanges } from '../model/ledger/ledger.ts';
import { formatRange, intersectRanges, type Range, mergeRanges } from '../model/time/ranges.ts';
import { getRequestEnd, type Requests } from '../model/api/requests.ts';
import type { Retention } from '../model/ledger/rows.ts';
import type { BackfillRequest, Rule } from '../model/api/rule.ts';
import type { BackfillStatus, Status } from '../model/api/status.ts';
import { formatTime, LATEST_TIME } from '../model/time/time.ts';

export function isActive(backfill: BackfillStatus | undefined): boolean {
  return backfill !== undefined && backfill.phase !== 'Completed' && backfill.phase !== 'Failed';
}

export function hasEnded(status: Status, { requestId }: Pick<BackfillRequest, 'requestId'>): boolean {
  const isShown = status.backfill?.requestId === requestId;
  return (isShown && !isActive(status.backfill)) || getRequestEnd(status, requestId) !== undefined;
}

/** The plugin's request runs before the spec's. Once both have ended, the one in status stays current. */
export function getCurrentRequest(
  status: Status,
  rule: Rule,
  requests: Pick<Requests, 'backfill'>,
): BackfillRequest | undefined {
  const asked = [requests.backfill, rule.backfill].filter((request) => request !== undefined);
  const shown = asked.find(({ requestId }) => requestId === status.backfill?.requestId);
  if (shown && status.backfill?.ending) return shown;
  return asked.find((request) => !hasEnded(status, request)) ?? shown ?? asked.at(-1);
}

/** The smallest range of whole windows that holds `range`. */
export function getNearestValidRange(range: Range, grid: Grid): Range {
  const { startTime, endTime } = widenToGrid(range, grid);
  return { startTime, endTime: Math.min(LATEST_TIME, Math.max(endTime, addWindows(startTime, grid, 1))) };
}

/** A problem that the spec alone shows. */
export function findRequestProblem(rule: Rule, request: BackfillRequest): string | undefined {
  const { grid } = rule;
  if (request.endTime <= request.startTime || !isOnGrid(request.startTime, grid) || !isOnGrid(request.endTime, grid)) {
    return `The range must be one or more whole windows on the rule's grid of ${describeGrid(grid)}. The nearest valid range is ${formatRange(getNearestValidRange(request, grid))}.`;
  }
  return request.onExisting === 'Replace'
    ? findReplaceProblem(rule, request.replaceWhere.trim() || rule.replaceWhere)
    : undefined;
}

export function describePartialWindow(window: Range): string {
  return `The window ${formatRange(window)} is written only in part. Use a new requestId with a range that leaves it out, or with onExisting: Replace to recompute it.`;
}

/** Why Skip can neither write a window nor skip it, as after an edit of the interval. */
export function findSkipAmbiguity(status: Status, rule: Rule, request: BackfillRequest): string | undefined {
  const ragged = intersectRanges([request], mergeRanges(status.coverage, status.attempts, getOwedLiveRanges(status)))
    .flatMap(({ startTime, endTime }) => [startTime, endTime])
    .find((time) => !isOnGrid(time, rule.grid));
  return ragged === undefined ? undefined : describePartialWindow(getWindowAt(ragged, rule.grid));
}

/** Why backdated rows or their tags would be dropped by the retention policy. */
export function findBackdateProblem(request: BackfillRequest, retention: Retention, now: number): string | undefined {
  const keptMs = Math.min(retention.rowsMs, retention.tagsMs);
  if (request.startTime > now - keptMs) return undefined;
  const policy = keptMs === retention.rowsMs ? 'retention' : 'ingest-by tag retention';
  return `With backdate, the table's ${policy} of ${formatDuration(keptMs)} would at once drop what is written before ${formatTime(now - keptMs)}. Start later, lengthen the policy, or turn backdate off; then use a new requestId.`;
}

export function findBackdateWarning(
  request: BackfillRequest,
  { mergeLookbackMs = Infinity }: Retention,
  now: number,
): string | undefined {
  if (request.startTime >= now - mergeLookbackMs) return undefined;
  return `Extents dated before ${formatTime(now - mergeLookbackMs)} will never merge, unless you widen the Lookback of the table's merge policy from ${formatDuration(mergeLookbackMs)}.`;
}
