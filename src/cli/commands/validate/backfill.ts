// An ended backfill request never runs again, so it stays valid after an edit of the grid, the body or the table.
import { hasEnded } from '../../../backfill/request.ts';
import { getRuleKey, type RuleObject } from '../../../model/api/resource.ts';
import type { BackfillRequest, Rule } from '../../../model/api/rule.ts';
import { readStatusOrEmpty } from '../../kube/stored-rule.ts';
import type { Problem } from './problem.ts';

export type RequestState = 'open' | 'ended' | 'unknown';
/** The state of each `spec.backfill`, by `getRequestStateKey`. */
export type RequestStates = ReadonlyMap<string, RequestState>;

/** The findings that an edit outside the request can cause. */
const EDIT_DEPENDENT_CODES = ['Backfill', 'UnknownName'];

export const getRequestStateKey = (rule: Rule): string => `${getRuleKey(rule)} ${rule.backfill?.requestId}`;

/** `objects` are the cluster's rules in the namespace of the rule `name`. */
export function getRequestState(name: string, request: BackfillRequest, objects: readonly RuleObject[]): RequestState {
  const hasEndedIn = (object: RuleObject): boolean => hasEnded(readStatusOrEmpty(object), request);
  const stored = objects.find(({ metadata }) => metadata.name === name);
  if (stored) return hasEndedIn(stored) ? 'ended' : 'open';
  // A renamed rule inherits the ended requests of its predecessor.
  return objects.some(hasEndedIn) ? 'unknown' : 'open';
}

/** The request's `problems`, with the severity that its state gives them. */
export function applyRequestState(
  problems: readonly Problem[],
  { requestId, startTime, endTime }: BackfillRequest,
  state: RequestState = 'unknown',
): Problem[] {
  return problems.flatMap((problem) => {
    if (state === 'open' || endTime <= startTime || !EDIT_DEPENDENT_CODES.includes(problem.code)) return problem;
    if (state === 'ended') return [];
    const message = `Unless request ${requestId} has ended, it will fail. ${problem.message}`;
    return { ...problem, severity: 'notice', message };
  });
}
