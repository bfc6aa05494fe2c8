// Outcomes that only a user can resolve.
import { RESOLVE_ANNOTATION, type RuleName } from '../../model/api/resource.ts';
import type { Attempt } from '../../model/api/status.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import { formatRange } from '../../model/time/ranges.ts';
import type { Outcome, AttemptResult } from '../../model/ledger/attempt.ts';
import { formatAnnotateCommand } from '../../model/annotate-command.ts';

export const WHY_UNKNOWN: Record<NonNullable<Attempt['unknown']>, string> = {
  PartiallySucceeded: 'Kusto says that the write succeeded in part',
  NeverEnded: 'Kusto still lists a write that may be this one as running, past --max-run-time',
  NoTrace: 'adx-mon began it, and Kusto has no record of how it ended',
  CannotLookUp: 'the operator cannot look it up in Kusto',
};

/**
 * The outcome that the user's `annotation` sets for `attempt`. It applies only once status marks the outcome as
 * unknown.
 */
export function getUserOutcome(attempt: Attempt, annotation: string = ''): Outcome | undefined {
  if (!attempt.unknown) return undefined;
  const answers = annotation
    .toLowerCase()
    .replaceAll(/\s*=\s*/g, '=')
    .split(/[\s,]+/);
  const [written, retry] = [answers.includes(`${attempt.id}=written`), answers.includes(`${attempt.id}=retry`)];
  if (written === retry) return undefined;
  return { state: written ? 'written' : 'released' };
}

export function getUnknownOutcomeReasons(
  ruleName: RuleName,
  attempts: readonly Attempt[],
  getAttemptResult: (attempt: Attempt) => AttemptResult | undefined,
): StatusReason[] {
  const [first, ...others] = attempts.filter(({ unknown }) => unknown);
  if (!first?.unknown) return [];
  const what =
    first.kind === 'Lost' ? 'a write from before the ledger was lost has ended' : `${formatRange(first)} was written`;
  const command = formatAnnotateCommand(ruleName, RESOLVE_ANNOTATION, `${first.id}=written`);
  const more = others.length > 0 ? ` status.attempts lists ${others.length} more.` : '';
  const attemptResult = getAttemptResult(first);
  const error =
    attemptResult?.state === 'unsettled' && attemptResult.lastError
      ? ` The lookup failed with: ${attemptResult.lastError}`
      : '';
  return [
    {
      reason: 'OutcomeUnknown',
      message: `It cannot be known whether ${what}: ${WHY_UNKNOWN[first.unknown]}. Look at the table, then run \`${command}\`, or the same with =retry.${more}${error}`,
    },
  ];
}
