// The `State` of a patch: the fields that each window changes, in place of a whole checkpoint.
import * as z from 'zod';
import { mergeRanges } from '../time/ranges.ts';
import { isSameData } from '../same-data.ts';
import { type Attempt, type Status, statusSchema } from '../api/status.ts';

const patchSchema = statusSchema
  .pick({ coverage: true, attempts: true })
  .extend({ watchedThrough: statusSchema.shape.completeThrough, baseRevision: z.int().optional() });

/** Clears the fields that a patch or its columns hold, and those that only report. */
function omitProgress(status: Status): object {
  return {
    ...status,
    ledger: { ...status.ledger, revision: undefined, watchedThrough: undefined },
    coverage: undefined,
    attempts: undefined,
    completeThrough: undefined,
    lastRun: undefined,
    blockedBy: undefined,
    conditions: undefined,
  };
}

/** Returns undefined if `status` differs from `checkpoint` in a field that a patch cannot hold. */
export function encodePatch(
  checkpoint: Status,
  status: Status,
  baseRevision: number | undefined = checkpoint.ledger?.revision,
): string | undefined {
  if (!isSameData(omitProgress(checkpoint), omitProgress(status))) return undefined;
  const { coverage, attempts, ledger } = status;
  return JSON.stringify(
    z.encode(patchSchema, { coverage, attempts, watchedThrough: ledger?.watchedThrough, baseRevision }),
  );
}

/** No request has this `firstGeneration`, so an attempt with it is tracked but not counted. */
const UNKNOWN_REQUEST = 0;

/**
 * After a restore or a crash, `checkpoint` may not be the one that the patch was encoded against. The request's counters
 * come from `checkpoint`, so only its attempts may count towards the request.
 */
function mergeAttempts(checkpoint: Status, patched: readonly Attempt[]): Attempt[] {
  const hasAttempt = (attempts: readonly Attempt[], { id }: Attempt): boolean =>
    attempts.some((attempt) => attempt.id === id);
  const isCounted = ({ request }: Attempt): boolean =>
    request !== undefined && request === checkpoint.backfill?.firstGeneration;
  return [
    ...checkpoint.attempts.filter((attempt) => isCounted(attempt) && !hasAttempt(patched, attempt)),
    ...patched.map((attempt) =>
      isCounted(attempt) && !hasAttempt(checkpoint.attempts, attempt)
        ? { ...attempt, request: UNKNOWN_REQUEST }
        : attempt,
    ),
  ];
}

/** Returns `checkpoint` unchanged if `patch` is malformed. */
export function applyPatch(
  checkpoint: Status,
  patch: string,
  { revision, completeThrough }: { revision: number; completeThrough?: number },
): Status {
  try {
    const { coverage, attempts, baseRevision = 0, ...cursor } = patchSchema.parse(JSON.parse(patch));
    // An older checkpoint lacks the late rows that the cursor has passed.
    const { watchedThrough } = baseRevision > (checkpoint.ledger?.revision ?? 0) ? { ...checkpoint.ledger } : cursor;
    const ledger = checkpoint.ledger && { ...checkpoint.ledger, revision, watchedThrough };
    return {
      ...checkpoint,
      ledger,
      coverage: mergeRanges(coverage),
      attempts: mergeAttempts(checkpoint, attempts),
      completeThrough,
    };
  } catch {
    return checkpoint;
  }
}
