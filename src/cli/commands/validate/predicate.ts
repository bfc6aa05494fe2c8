import { quoteName } from '../../../kql/syntax/literals.ts';
import { findPredicateProblem } from '../../../kql/analysis/replace-where.ts';
import { analyseQuery, type Setting } from './language/analyse.ts';
import type { TextProblem } from './problem.ts';
import { getStepLimit, TOO_COSTLY, runWithStepLimit } from './step-limit.ts';

/** Diagnostics for a replaceWhere. Whether it selects the right rows can be checked only against the data. */
export function findPredicateProblems(predicate: string, table: string, setting: Setting): TextProblem[] {
  const lead = `${quoteName(table)} | where `;
  const stepLimit = getStepLimit(predicate.length + (setting.schemaSize ?? 0));
  const { problems } = runWithStepLimit(() => analyseQuery(predicate, { ...setting, lead }), stepLimit) ?? {
    problems: [TOO_COSTLY],
  };
  const message = problems.length === 0 && findPredicateProblem(predicate);
  return message ? [{ severity: 'error', code: 'ReplaceWhere', offset: 0, message }] : problems;
}
