// Picks the rules that a command names, orders them, and works through them.
import { findCondition } from '../../model/api/conditions.ts';
import type { Reason } from '../../model/api/reasons.ts';
import { getRuleKey, type RuleName, type RuleObject } from '../../model/api/resource.ts';
import { statusSchema } from '../../model/api/status.ts';
import { getErrorMessage } from '../../model/text.ts';
import { type ClusterOptions, Rules } from './cluster.ts';
import { EXIT, UsageError } from '../errors.ts';
import { listVisibleRules } from './related-rules.ts';
import { getUpstreamKeys, indexByKey, sortTopologically, sortUpstreamFirst } from './rule-graph.ts';
import { printWarning } from '../output/terminal.ts';

export interface SelectionOptions extends ClusterOptions {
  selector?: string;
  allNamespaces?: boolean;
}

export interface RuleSelection {
  rules: Rules;
  /** Each comes after the rules that it depends on. */
  objects: RuleObject[];
  /** The command line can mean more than one rule, so output takes the form of a list. */
  isList: boolean;
  nameOf: (rule: RuleName) => string;
}

/** A name that does not exist stops the command before anything has changed. */
export async function selectRules(names: readonly string[], options: SelectionOptions): Promise<RuleSelection> {
  const { selector, allNamespaces = false } = options;
  if (names.length > 0 === (selector !== undefined || allNamespaces))
    throw new UsageError('give either the names of rules, or -l or -A');
  // An unset shell variable must not select every rule.
  if (selector?.trim() === '') throw new UsageError('the selector after -l is empty');
  if (names.length === 0) return listRules(options);
  const rules = new Rules(options);
  const objects: RuleObject[] = [];
  for (const name of names) objects.push(await rules.get(name));
  return { rules, objects: sortUpstreamFirst(objects), isList: names.length > 1, nameOf: ({ name }) => name };
}

export async function listRules(options: SelectionOptions): Promise<RuleSelection> {
  const { selector, allNamespaces = false } = options;
  const rules = new Rules(options);
  const objects = await rules.list({ namespace: allNamespaces ? undefined : rules.namespace, selector });
  if (objects.length === 0)
    throw new Error(`found no such rules${allNamespaces ? '' : ` in namespace ${rules.namespace}`}`);
  return {
    rules,
    objects: sortUpstreamFirst(objects),
    isList: true,
    nameOf: allNamespaces ? getRuleKey : ({ name }) => name,
  };
}

/** A selector also picks rules that are meant for other clusters. A rule that was named is never left out. */
export function excludeByReason(
  selection: RuleSelection,
  names: readonly string[],
  reasons: readonly Reason[],
): RuleSelection {
  if (names.length > 0) return selection;
  const objects = selection.objects.filter(({ metadata, status }) => {
    const ready = findCondition(statusSchema.safeParse(status ?? {}).data?.conditions ?? [], 'Ready');
    const reason = reasons.find((each) => each === ready?.reason);
    if (reason) printWarning(`Passed over ${selection.nameOf(metadata)}: ${reason}.`);
    return !reason;
  });
  return { ...selection, objects };
}

/** Replaces the selected rules. One of another namespace is named as `namespace/name`. */
export function withObjects(selection: RuleSelection, objects: RuleObject[]): RuleSelection {
  const nameOf = (rule: RuleName): string =>
    rule.namespace === selection.rules.namespace ? selection.nameOf(rule) : getRuleKey(rule);
  return { ...selection, objects, nameOf, isList: true };
}

/** Adds every rule that depends on a selected one, however indirectly, in any namespace. */
export async function withDependents(selection: RuleSelection): Promise<RuleSelection> {
  const namespaces = selection.objects.map(({ metadata }) => metadata.namespace);
  const objects = indexByKey([...(await listVisibleRules(selection.rules, namespaces)), ...selection.objects]);
  const dependents = new Map<string, string[]>();
  for (const [key, object] of objects)
    for (const upstream of getUpstreamKeys(object)) dependents.getOrInsert(upstream, []).push(key);
  const selected = indexByKey(selection.objects);
  const added = sortTopologically(selected.keys(), (key) => dependents.get(key) ?? [])
    .filter((key) => !selected.has(key))
    .sort()
    .flatMap((key) => objects.get(key) ?? []);
  return withObjects(selection, sortUpstreamFirst([...selection.objects, ...added]));
}

/**
 * Acts on each rule in turn, and gives the exit code. In a list, a failure is reported and the other rules go on.
 * With `needsUpstream`, the dependents of a rule that failed are left alone.
 */
export async function applyToEachRule(
  { objects, isList, nameOf }: RuleSelection,
  act: (object: RuleObject) => Promise<void>,
  { needsUpstream = false } = {},
): Promise<number> {
  const failed = new Set<string>();
  for (const object of objects) {
    try {
      const upstream = needsUpstream && getUpstreamKeys(object).find((key) => failed.has(key));
      if (upstream) throw new Error(`left alone, because it depends on ${upstream}`);
      await act(object);
    } catch (error) {
      if (!isList) throw error;
      failed.add(getRuleKey(object.metadata));
      printWarning(`error: ${nameOf(object.metadata)}: ${getErrorMessage(error)}`);
    }
  }
  return failed.size > 0 ? EXIT.failed : EXIT.ok;
}

export function sortDependentsFirst(selection: RuleSelection): RuleSelection {
  return { ...selection, objects: selection.objects.toReversed() };
}
