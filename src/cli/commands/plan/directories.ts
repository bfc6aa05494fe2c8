// The other rules against which `plan` resolves dependencies: those in the cluster, or those in files.
import { getRuleKey, resolveRuleReference } from '../../../model/api/resource.ts';
import type { Labels } from '../../../model/api/rule.ts';
import type { RuleDirectory } from '../../../plan/dependencies/dependencies.ts';
import { listVisibleRules } from '../../kube/related-rules.ts';
import { createRuleDirectory, type DirectoryEntry, readDirectoryEntries } from '../../kube/rule-directory.ts';
import { indexByKey, mayShareEndpoint } from '../../kube/rule-graph.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import type { KustoOptions } from '../../kusto.ts';
import { printWarning } from '../../output/terminal.ts';
import { describeCriteria } from './plan.ts';
import { createSimulatedDirectory } from './simulation.ts';
import { resolveStandbyPeers } from './standby-peers.ts';
import type { SubjectOptions } from './subjects.ts';

export async function readClusterDirectory(
  { rule, status }: StoredRule,
  options: SubjectOptions & KustoOptions,
): Promise<RuleDirectory> {
  if (rule.dependsOn.length + rule.reads.tables.length + status.upstreams.length === 0)
    return createRuleDirectory(new Map());
  const rules = new (await import('../../kube/cluster.ts')).Rules(options);
  const entries = readDirectoryEntries(indexByKey(await listVisibleRules(rules, [rule.namespace])), rule.labels);
  for (const entry of entries.values())
    if (entry.rule?.database === rule.database && !mayShareEndpoint(entry.status, status)) entry.isServed = false;
  return createRuleDirectory(await resolveStandbyPeers([rule], entries, options));
}

/** Removes from each `dependsOn` the rules that the files do not hold, which may be in the cluster. */
export function removeAbsentUpstreams(subjects: readonly StoredRule[]): StoredRule[] {
  const keys = new Set(subjects.map(({ rule }) => getRuleKey(rule)));
  return subjects.map(({ rule, status }) => {
    const absent = rule.dependsOn.filter((reference) => !keys.has(resolveRuleReference(reference, rule.namespace)));
    if (absent.length > 0)
      printWarning(
        `${rule.name} depends on ${absent.join(', ')}, which the files do not hold. The plan assumes no wait for that.`,
      );
    return { rule: { ...rule, dependsOn: rule.dependsOn.filter((reference) => !absent.includes(reference)) }, status };
  });
}

/** The rules in files, as if all were applied now for the first time. */
export function createFileDirectory(subjects: readonly StoredRule[], now: number, labels?: Labels): RuleDirectory {
  const entries = subjects.map(({ rule, status }): [string, DirectoryEntry] => {
    const selected = describeCriteria(rule, status, labels !== undefined).reason !== 'CriteriaNotMatched';
    return [getRuleKey(rule), { rule, status, selected, isServed: true }];
  });
  return createSimulatedDirectory(new Map(entries), () => true, now);
}
