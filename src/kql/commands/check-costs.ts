// The client request ids of the operator's requests other than writes, and the command that sums their cost.
import type { Rule } from '../../model/api/rule.ts';
import { computeDigest } from '../../model/text.ts';
import { formatDatetimeLiteral } from '../syntax/literals.ts';

export const OPERATOR_CLIENT_NAME = 'SummaryRuleOperator';
/** The subject of a request that runs no rule's body or predicate. */
export const SHARED_SUBJECT = 'shared';

/** The labels distinguish the rules that several clusters run under one name. */
export function getRuleSubject({ namespace, name, labels }: Pick<Rule, 'namespace' | 'name' | 'labels'>): string {
  const sortedLabels = Object.entries(labels).sort(([a], [b]) => (a < b ? -1 : 1));
  return computeDigest([namespace, name, sortedLabels], 16);
}

export function formatCheckRequestId(clientName: string, uuid: string, subject: string = SHARED_SUBJECT): string {
  return `${clientName};${subject};${uuid}`;
}

/** Covers all databases of the cluster, since a check may read a source in another. */
export function showCheckCosts(since: number): string {
  return [
    '.show commands-and-queries',
    `where StartedOn >= ${formatDatetimeLiteral(since)} and ClientActivityId startswith "${OPERATOR_CLIENT_NAME};"`,
    'extend Subject = tostring(split(ClientActivityId, ";")[1])',
    'summarize Cpu = sum(TotalCpu) by Subject',
  ].join(' | ');
}
