// Selects the rules that `--upstream` adds, and their ranges.
import { getRuleKey, type RuleName } from '../../../model/api/resource.ts';
import type { Labels, Rule } from '../../../model/api/rule.ts';
import { evaluateCriteria } from '../../../model/criteria/criteria.ts';
import type { Range } from '../../../model/time/ranges.ts';
import { listVisibleRules } from '../../kube/related-rules.ts';
import { readDirectoryEntries } from '../../kube/rule-directory.ts';
import { indexByKey } from '../../kube/rule-graph.ts';
import { type RuleSelection, withObjects } from '../../kube/rule-selection.ts';
import { getUpstreamRanges } from './upstream-ranges.ts';

export interface Targets {
  selection: RuleSelection;
  /** The time that dependents read of each rule. Empty without `--upstream`. */
  getInputRanges: (rule: RuleName) => Range[];
  /** The keys of upstream rules that do not exist, or that the user may not read. */
  missingKeys: string[];
}

export async function addUpstreamTargets(
  selection: RuleSelection,
  getRanges: (rule: Rule) => Range[],
  labels?: Labels,
): Promise<Targets> {
  const namespaces = selection.objects.map(({ metadata }) => metadata.namespace);
  const objects = indexByKey([...(await listVisibleRules(selection.rules, namespaces)), ...selection.objects]);
  const entries = readDirectoryEntries(objects, labels);
  // Status does not say whether the criteria of a rule that adx-mon runs match.
  for (const entry of entries.values())
    if (labels && entry.rule && evaluateCriteria(entry.rule).reason === 'CriteriaNotMatched') entry.selected = false;
  const requested = selection.objects.map(({ metadata }): [string, Range[]] => {
    const rule = entries.get(getRuleKey(metadata))?.rule;
    return [getRuleKey(metadata), rule ? getRanges(rule) : []];
  });
  const ranges = getUpstreamRanges(new Map(requested), entries);
  const keys = [...ranges.keys()];
  return {
    selection: withObjects(
      selection,
      keys.flatMap((key) => objects.get(key) ?? []),
    ),
    getInputRanges: (rule) => ranges.get(getRuleKey(rule)) ?? [],
    missingKeys: keys.filter((key) => !objects.has(key)),
  };
}
