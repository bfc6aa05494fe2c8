// The planner's view of other rules, built from stored objects.
import { findCondition } from '../../model/api/conditions.ts';
import { readRequests } from '../../model/api/requests.ts';
import { OPERATOR_NAME, OWNER_ANNOTATION, type RuleObject } from '../../model/api/resource.ts';
import { getTargetKey, type Labels } from '../../model/api/rule.ts';
import type { Peer, RuleDirectory } from '../../plan/dependencies/dependencies.ts';
import { resolveRule } from '../../kql/resolve-rule.ts';
import { readLabels, readStatusOrEmpty } from './stored-rule.ts';

const NOT_WRITING_REASONS = ['CriteriaNotMatched', 'TableDisabled', 'DatabaseNotServed', 'DatabaseNotAllowed'];

export interface DirectoryEntry extends Peer {
  /** An operator runs the rule, unless it is suspended. */
  isServed: boolean;
}

export function hasOtherOwner({ metadata }: RuleObject): boolean {
  return (metadata.annotations?.[OWNER_ANNOTATION] ?? OPERATOR_NAME) !== OPERATOR_NAME;
}

/** By key. A rule whose status cannot be read is omitted, so that it does not stop a command for the others. */
export function readDirectoryEntries(
  objects: ReadonlyMap<string, RuleObject>,
  labels?: Labels,
): Map<string, DirectoryEntry> {
  const entries = new Map<string, DirectoryEntry>();
  for (const [key, object] of objects) {
    try {
      const status = readStatusOrEmpty(object);
      const { reason = '' } = findCondition(status.conditions, 'Ready') ?? {};
      entries.set(key, {
        rule: resolveRule(object.metadata, object.spec, labels ?? readLabels(status)).rule,
        status,
        requests: readRequests(object.metadata.annotations),
        selected: reason !== 'CriteriaNotMatched',
        isServed: status.runsOn !== undefined && !hasOtherOwner(object) && !NOT_WRITING_REASONS.includes(reason),
      });
    } catch {
      // `status` reports that rule as UnreadableStatus.
    }
  }
  return entries;
}

export function createRuleDirectory(entries: ReadonlyMap<string, DirectoryEntry>): RuleDirectory {
  const writers = new Map<string, string[]>();
  for (const [key, { rule, selected, isServed }] of entries)
    if (rule && selected && isServed && !rule.suspend) writers.getOrInsert(getTargetKey(rule), []).push(key);
  return {
    getPeer: (key) => entries.get(key),
    listWriters: (target) => writers.get(getTargetKey(target))?.toSorted() ?? [],
    acyclic: { declared: new Set(), all: new Set() },
  };
}
