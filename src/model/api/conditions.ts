import type { Condition } from './status.ts';
import { truncateText } from '../text.ts';
import { formatTime } from '../time/time.ts';

const MAX_MESSAGE_BYTES = 1500;

export function findCondition(conditions: readonly Condition[], type: string): Condition | undefined {
  return conditions.find((condition) => condition.type === type);
}

/** Adds or replaces a condition. Its transition time moves only when its status does. */
export function setCondition(conditions: Condition[], next: Condition, now: number): Condition[] {
  const previous = findCondition(conditions, next.type);
  const isUnchanged =
    previous?.status === next.status &&
    previous.reason === next.reason &&
    previous.message === (next.message ?? '') &&
    previous.observedGeneration === next.observedGeneration;
  if (isUnchanged) return conditions;
  const condition = {
    ...next,
    message: truncateText(next.message ?? '', MAX_MESSAGE_BYTES),
    lastTransitionTime: previous?.status === next.status ? previous.lastTransitionTime : formatTime(now - (now % 1000)),
  };
  return previous ? conditions.map((old) => (old === previous ? condition : old)) : [...conditions, condition];
}

export function removeCondition(conditions: Condition[], type: string): Condition[] {
  return findCondition(conditions, type) ? conditions.filter((condition) => condition.type !== type) : conditions;
}
