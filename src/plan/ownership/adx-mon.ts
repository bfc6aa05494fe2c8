// What adx-mon keeps in a rule's conditions, and when it is safe to take a rule from it.
import * as z from 'zod';
import { findCondition } from '../../model/api/conditions.ts';
import { MINUTE, SECOND } from '../../model/time/duration.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { parseBound } from '../../model/time/time.ts';
import { isActive } from '../../backfill/request.ts';
import type { Range } from '../../model/time/ranges.ts';

export const HEALTH_CONDITION = 'summaryrule.adx-mon.azure.com';
export const CURSOR_CONDITION = `${HEALTH_CONDITION}/LastSuccessfulExecution`;
export const OPERATIONS_CONDITION = `${HEALTH_CONDITION}/OperationId`;
/** Distinguishes this operator's copy of the cursor from adx-mon's. */
export const OUR_CURSOR_REASON = 'CompleteThrough';

// adx-mon's ingestor lists all rules, then processes them for at most this long.
const MAX_PASS_MS = 5 * MINUTE;
// Each pass updates a condition's timestamp, which has a resolution of one second.
const JUST_PASSED_MS = 2 * SECOND;

export interface TrackedOperation extends Range {
  operationId: string;
}

const bound = z.string().transform(parseBound).pipe(z.number());
const operationsSchema = z
  .array(z.object({ operationId: z.string().default(''), startTime: bound, endTime: bound }))
  .nullable();

export function getAdxMonCursor(status: Status): number | undefined {
  return parseBound(findCondition(status.conditions, CURSOR_CONDITION)?.message?.trim() ?? '');
}

/** Undefined if the list cannot be read. */
export function readTrackedOperations(status: Status): TrackedOperation[] | undefined {
  try {
    return (
      operationsSchema.parse(JSON.parse(findCondition(status.conditions, OPERATIONS_CONDITION)?.message || '[]')) ?? []
    );
  } catch {
    return undefined;
  }
}

/** Whether adx-mon, not this operator, was the last to run the rule. */
export function isLastRunByAdxMon(status: Status): boolean {
  if (status.ledger || findCondition(status.conditions, CURSOR_CONDITION)?.reason === OUR_CURSOR_REASON) return false;
  return (
    status.conditions.some(({ type }) => type.startsWith(HEALTH_CONDITION)) ||
    (isActive(status.backfill) && status.backfill?.firstGeneration === undefined)
  );
}

/**
 * The time from which the rule may be annotated as ours: `now` if adx-mon is not about to submit, else the time by
 * which it must have stopped. The annotation makes adx-mon's next status write fail, so a window that it submitted
 * meanwhile is not recorded. Operations that it only tracks do not block the takeover: it may always have one, and the
 * operator tracks them too.
 */
export function getTakeoverTime(status: Status, rule: Rule, settleMs: number, now: number): number {
  const cursor = getAdxMonCursor(status);
  const lastPassAt = Math.max(
    0,
    ...status.conditions.map(({ lastTransitionTime }) => Date.parse(lastTransitionTime ?? '') || 0),
  );
  // Uses adx-mon's calculation, which has no calendar grid and no default delay.
  const dueAt = cursor === undefined ? lastPassAt : cursor + rule.intervalMs + (rule.delayIsDefault ? 0 : rule.delayMs);
  // A pass that has already read the rule may process it only after the window is due. None has, if one has just ended.
  const marginMs = now - lastPassAt < JUST_PASSED_MS ? 0 : Math.min(rule.intervalMs / 4, MAX_PASS_MS);
  const quiet = now < dueAt - marginMs && !willSubmitOnNextPass(status, rule);
  return quiet ? now : dueAt + 2 * rule.intervalMs + settleMs;
}

/** Whether adx-mon has something to submit, even with no window due. */
function willSubmitOnNextPass(status: Status, rule: Rule): boolean {
  const seenGeneration = findCondition(status.conditions, HEALTH_CONDITION)?.observedGeneration ?? rule.generation;
  const hasBacklog = readTrackedOperations(status)?.some(({ operationId }) => operationId === '') ?? true;
  return seenGeneration !== rule.generation || hasBacklog || isActive(status.backfill);
}
