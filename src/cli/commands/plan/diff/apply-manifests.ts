// The cluster's rules as they would be once the manifests are applied.
import { isDeepStrictEqual } from 'node:util';
import { resolveRule } from '../../../../kql/resolve-rule.ts';
import { getRuleKey, type RuleObject } from '../../../../model/api/resource.ts';
import { getTargetKey, type Labels, type Rule, type Target } from '../../../../model/api/rule.ts';
import { decodeStatus } from '../../../../model/api/status.ts';
import { isSuspendSetByUser } from '../../../kube/managed-fields.ts';
import { type DirectoryEntry, hasOtherOwner, readDirectoryEntries } from '../../../kube/rule-directory.ts';
import { indexByKey, listIndirectSources, mayShareEndpoint, withSources } from '../../../kube/rule-graph.ts';
import { readLabels, readStatusOrEmpty, readUncheckedSpec } from '../../../kube/stored-rule.ts';
import { describeCriteria } from '../plan.ts';
import type { Manifest } from '../subjects.ts';

export interface Edit {
  change: 'new' | 'edited' | 'deleted';
  rule: Rule;
  /** Known labels were used to resolve `rule`. */
  hasLabels: boolean;
  notes: string[];
  /** Why the operator would stall the rule. */
  failure?: string;
}

export interface AppliedRules {
  /** Every rule, with its stored status. Their inputs include those that are read through stored functions. */
  entries: Map<string, DirectoryEntry>;
  edits: Map<string, Edit>;
}

interface ApplyOptions {
  clusterLabels?: Labels;
  /** The keys of the rules that are deleted unless a manifest names them. */
  prunableKeys?: readonly string[];
}

export function applyManifests(
  manifests: readonly Manifest[],
  objects: readonly RuleObject[],
  { clusterLabels, prunableKeys = [] }: ApplyOptions = {},
): AppliedRules {
  const objectByKey = indexByKey(objects);
  const stored = readDirectoryEntries(objectByKey, clusterLabels);
  const served = [...stored.values()].filter(({ status }) => status.runsOn);
  const entries = new Map(stored);
  const edits = new Map<string, Edit>();
  for (const manifest of manifests) {
    const key = getRuleKey(manifest);
    const [object, previous] = [objectByKey.get(key), stored.get(key)];
    const ownStatus = object ? readStatusOrEmpty(object) : decodeStatus({});
    // A rule that no operator has seen gets the labels of the one that serves its namespace.
    const labelled = ownStatus.runsOn
      ? ownStatus
      : (served.find(({ rule }) => rule?.namespace === manifest.namespace) ?? served[0])?.status;
    const labels = clusterLabels ?? (labelled && readLabels(labelled));
    const resolveSpec = (spec: unknown, generation: number): Rule | undefined =>
      resolveRule({ ...manifest, generation }, spec, labels ?? {}).rule;
    const generation = object?.metadata.generation ?? 0;
    const spec = getAppliedSpec(manifest, object);
    if (object && isDeepStrictEqual(resolveSpec(object.spec, generation), resolveSpec(spec, generation))) continue;
    const rule = resolveSpec(spec, generation + 1);
    if (!rule) continue;

    const criteria = describeCriteria(rule, ownStatus, labels !== undefined);
    const isServed = !(object && hasOtherOwner(object));
    const holder = object ? undefined : served.find((other) => other.status.ledger && hasSameRows(other.rule, rule));
    const notes = [
      criteria.reason === 'LabelsUnknown' &&
        'It is counted as if its criteria matched. Give --cluster-labels to check.',
      criteria.reason === 'CriteriaNotMatched' && 'Its criteria do not match, so it does not run in this cluster.',
      !isServed && 'Another owner runs it, so this operator does nothing.',
      holder?.rule &&
        `It has the table and the query of ${getRuleKey(holder.rule)}, so it continues that ledger once that rule is deleted.`,
    ];
    edits.set(key, {
      change: object ? 'edited' : 'new',
      rule,
      hasLabels: labels !== undefined,
      notes: notes.filter((note) => typeof note === 'string'),
      failure: criteria.reason === 'CriteriaExpressionError' ? criteria.message : undefined,
    });
    const selected = criteria.reason === 'CriteriaMatched' || criteria.reason === 'LabelsUnknown';
    entries.set(key, { ...previous, rule, status: holder?.status ?? ownStatus, selected, isServed });
  }

  const edited = [...edits.keys()].flatMap((key) => entries.get(key) ?? []);
  for (const [key, entry] of entries) {
    const { rule, status } = entry;
    const { rule: previousRule } = stored.get(key) ?? {};
    if (!rule || !previousRule) continue;
    const sources = listIndirectSources({ rule: previousRule, status }, (other) => stored.get(other)?.rule);
    const peers = edited.filter((other) => other.rule?.database === rule.database && other.status.runsOn);
    const isOnOtherCluster = peers.length > 0 && !peers.some((other) => mayShareEndpoint(other.status, status));
    entries.set(key, { ...entry, rule: withSources(rule, sources), isServed: entry.isServed && !isOnOtherCluster });
  }

  const deletedKeys = new Set(prunableKeys).difference(new Set(manifests.map(getRuleKey)));
  for (const key of deletedKeys) entries.delete(key);
  for (const key of deletedKeys) {
    const { rule } = stored.get(key) ?? {};
    if (rule) edits.set(key, { change: 'deleted', rule, hasLabels: true, notes: describeLostInput(rule, entries) });
  }
  return { entries, edits };
}

function getAppliedSpec({ spec }: Manifest, object: RuleObject | undefined): unknown {
  const staysSuspended =
    object && readUncheckedSpec(object).suspend && isSuspendSetByUser(object.metadata.managedFields);
  return staysSuspended ? { suspend: true, ...(spec as object) } : spec;
}

/** Names the rules that read the table of `deleted`, unless another rule writes it. */
function describeLostInput(deleted: Rule, entries: ReadonlyMap<string, DirectoryEntry>): string[] {
  const rules = [...entries.values()].flatMap(({ rule, selected }) => (rule && selected ? rule : []));
  const isTarget = (target: Target): boolean => getTargetKey(target) === getTargetKey(deleted);
  const readers = rules.filter(({ reads }) => reads.tables.some(isTarget)).map(getRuleKey);
  if (readers.length === 0 || rules.some(isTarget)) return [];
  return [`No rule would write ${deleted.table}, which is read by ${readers.join(', ')}.`];
}

function hasSameRows(other: Rule | undefined, rule: Rule): boolean {
  return other?.queryHash === rule.queryHash && getTargetKey(other) === getTargetKey(rule);
}
