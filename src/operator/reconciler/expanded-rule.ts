import { withStoredFunctions } from '../../kql/resolve-rule.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Context } from '../context.ts';
import type { RuleRecord } from './record.ts';

/** The rule with what it reads through stored functions, as far as those have been listed. */
export function getExpandedRule(context: Context, { reading: { rule, refusal }, owned }: RuleRecord): Rule | undefined {
  if (!rule || refusal || !owned) return rule;
  return withStoredFunctions(rule, context.getLedgerLog(rule.database)?.catalog.functions);
}
