import { findPredicateProblem } from '../../kql/analysis/replace-where.ts';
import { UsageError } from '../errors.ts';

const MAX_PREDICATE_LENGTH = 8192;

export interface ReplaceOptions {
  replaceWhere?: string;
  acceptLoss?: boolean;
}

/** No API server checks an annotation, and one that the operator cannot read stalls its rule. */
export function checkReplaceOptions({ replaceWhere }: ReplaceOptions): void {
  if (replaceWhere?.trim() === '' || (replaceWhere?.length ?? 0) > MAX_PREDICATE_LENGTH)
    throw new UsageError(`--replace-where must have from 1 to ${MAX_PREDICATE_LENGTH} characters`);
  const problem = replaceWhere && findPredicateProblem(replaceWhere);
  if (problem) throw new UsageError(`--replace-where: ${problem}`);
}
