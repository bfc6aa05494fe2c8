// Requests that the plugin makes. They are annotations, so a sync from git neither undoes them nor merges with them.
import * as z from 'zod';
import { BACKFILL_ANNOTATION, RECOMPUTE_ANNOTATION } from './resource.ts';
import type { BackfillRequest, RecomputeRequest } from './rule.ts';
import { type BackfillDocument, backfillSchema } from './spec.ts';
import type { Status } from './status.ts';
import { computeDigest, getErrorMessage } from '../text.ts';
import { parseTime } from '../time/time.ts';

const MAX_ENDED_REQUESTS = 100;

const time = z.string().transform(parseTime).pipe(z.number('must be an RFC 3339 time'));
const recomputeSchema = z.array(
  z.object({
    id: z.string().min(1).max(64),
    startTime: time,
    endTime: time,
    replaceWhere: z.string().max(8192).optional(),
    acceptLoss: z.boolean().optional(),
  }),
);

export interface Requests {
  backfill?: BackfillRequest;
  recompute: RecomputeRequest[];
  /** Why an annotation cannot be parsed. That annotation is ignored. */
  problem?: string;
}

export function resolveBackfill(request: BackfillDocument): BackfillRequest {
  return {
    requestId: request.requestId,
    startTime: parseTime(request.startTime) ?? NaN,
    endTime: parseTime(request.endTime) ?? NaN,
    maxInFlight: request.maxInFlight || 1,
    onExisting: request.onExisting ?? 'Skip',
    replaceWhere: request.replaceWhere ?? '',
    backdate: request.backdate ?? false,
    acceptLoss: request.acceptLoss || undefined,
  };
}

export function readRequests(annotations: Readonly<Record<string, string>> = {}): Requests {
  let problem: string | undefined;
  const read = <Value>(name: string, schema: z.ZodType<Value>): Value | undefined => {
    try {
      return annotations[name] ? schema.parse(JSON.parse(annotations[name])) : undefined;
    } catch (error) {
      problem = `The annotation ${name} cannot be read: ${error instanceof z.ZodError ? z.prettifyError(error) : getErrorMessage(error)}`;
      return undefined;
    }
  };
  const backfill = read(BACKFILL_ANNOTATION, backfillSchema);
  const recompute = read(RECOMPUTE_ANNOTATION, recomputeSchema) ?? [];
  return { backfill: backfill && resolveBackfill(backfill), recompute, problem };
}

/**
 * What `status.repairs` keeps of a request, in case its annotation is removed. A predicate is KQL and is never stored,
 * so neither is an `acceptLoss` that was given for one.
 */
export function toRepairOptions({ id, acceptLoss, replaceWhere }: RecomputeRequest): {
  request: string;
  acceptLoss?: true;
} {
  return { request: id, acceptLoss: (acceptLoss && !replaceWhere) || undefined };
}

/** How `status.endedRequests` names a request. */
export function getRequestKey(requestId: string): string {
  return computeDigest(requestId, 12);
}

/** The phase of a request that ended for a table which the rule no longer writes. */
export const OTHER_TABLE = 'OtherTable';

/** An ended request belongs to the table that it wrote. Call this when the rule gets another or a re-created table. */
export function detachEndedRequests(status: Status): Status {
  const { requestId = '', phase = '' } = status.backfill ?? {};
  const { endedRequests } = ['Completed', 'Failed'].includes(phase)
    ? recordEndedRequest(status, requestId, phase)
    : status;
  return {
    ...status,
    backfill: undefined,
    endedRequests: endedRequests.map((ended) =>
      ended.phase === 'Accepted' ? ended : { ...ended, phase: OTHER_TABLE },
    ),
  };
}

/** The phase that a backfill ended in, `OTHER_TABLE`, or `Accepted` for a recompute that is recorded in `status.repairs`. */
export function getRequestEnd({ endedRequests }: Status, requestId: string): string | undefined {
  const key = getRequestKey(requestId);
  return endedRequests.find(({ id }) => id === key)?.phase;
}

export function recordEndedRequest(status: Status, requestId: string, phase: string): Status {
  if (getRequestEnd(status, requestId) !== undefined) return status;
  return { ...status, endedRequests: [...status.endedRequests, { id: getRequestKey(requestId), phase }] };
}

/** Bounds `endedRequests`. A request in `askedFor` is never evicted, or it would run again. */
export function pruneEndedRequests(status: Status, askedFor: readonly string[]): Status {
  const excess = status.endedRequests.length - MAX_ENDED_REQUESTS;
  if (excess <= 0) return status;
  const kept = new Set(askedFor.map(getRequestKey));
  const old = status.endedRequests.filter(({ id }) => !kept.has(id));
  // Recomputes are evicted first, because only a backfill can reappear, after a revert in git.
  const dropped = [
    ...old.filter(({ phase }) => phase === 'Accepted'),
    ...old.filter(({ phase }) => phase !== 'Accepted'),
  ].slice(0, excess);
  return { ...status, endedRequests: status.endedRequests.filter((ended) => !dropped.includes(ended)) };
}
