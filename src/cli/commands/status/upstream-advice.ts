// Advice for a rule whose input is stale.
import { formatCommandLine } from '../../../model/command-line.ts';
import { formatRanges, subtractRanges } from '../../../model/time/ranges.ts';
import type { RuleDirectory } from '../../../plan/dependencies/dependencies.ts';
import { parseRuleKey } from '../../kube/related-rules.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { formatAdvice, type Issue, suggestRecompute } from './issue.ts';

export function findStaleInputIssues({ status: { staleInput } }: StoredRule, directory: RuleDirectory): Issue[] {
  if (!staleInput) return [];
  const issue = {
    what: 'UpstreamStale',
    why: `The input of ${formatRanges(staleInput.ranges)} is stale in rule ${staleInput.rule}, so those windows may be wrong although they equal the query.`,
  };
  const { rule, status } = directory.getPeer(staleInput.rule) ?? {};
  if (!rule || !status) {
    const commands = [formatCommandLine('status', parseRuleKey(staleInput.rule))];
    return [{ ...issue, advice: 'Someone who may read that rule gets the command that repairs it from:', commands }];
  }
  if (subtractRanges(status.stale, status.repairs).length === 0)
    return [{ ...issue, advice: 'Wait: that rule is recomputing them.' }];
  const remediation = suggestRecompute({ rule, status }, status.stale, '--stale');
  return [{ ...issue, ...formatAdvice(remediation, 'Recompute that rule and its dependents:') }];
}
