// The dependencies between stored rules: those in their specs, and those that the operator has recorded in status.
import { getRuleKey, resolveRuleReference, type RuleObject } from '../../model/api/resource.ts';
import type { Rule, Source, Target } from '../../model/api/rule.ts';
import { type Status, statusSchema } from '../../model/api/status.ts';
import { getReach } from '../../plan/dependencies/dependencies.ts';
import { readUncheckedSpec, type StoredRule } from './stored-rule.ts';

const recordedUpstreamsSchema = statusSchema.pick({ upstreams: true });

/** Declared and inferred. It reads no more than that, so it also works for an invalid rule. */
export function getUpstreamKeys(object: RuleObject): string[] {
  const { dependsOn = [] } = readUncheckedSpec(object);
  const { upstreams = [] } = recordedUpstreamsSchema.safeParse(object.status).data ?? {};
  return [
    ...new Set([
      ...dependsOn.map((reference) => resolveRuleReference(reference, object.metadata.namespace)),
      ...upstreams.filter(({ isInferred }) => isInferred).map(({ rule }) => rule),
    ]),
  ];
}

/** The keys that `roots` reach, each after those that it reaches. Keys on a cycle come in any order. */
export function sortTopologically(roots: Iterable<string>, listEdges: (key: string) => readonly string[]): string[] {
  const visited = new Set<string>();
  const ordered: string[] = [];
  const visit = (key: string): void => {
    if (visited.has(key)) return;
    visited.add(key);
    for (const next of listEdges(key)) visit(next);
    ordered.push(key);
  };
  for (const key of roots) visit(key);
  return ordered;
}

export function indexByKey(objects: readonly RuleObject[]): Map<string, RuleObject> {
  return new Map(objects.map((object) => [getRuleKey(object.metadata), object]));
}

/** Also drops repeats. */
export function sortUpstreamFirst(objects: readonly RuleObject[]): RuleObject[] {
  const byKey = indexByKey(objects);
  const listEdges = (key: string): string[] => {
    const object = byKey.get(key);
    return object ? getUpstreamKeys(object) : [];
  };
  return sortTopologically(byKey.keys(), listEdges).flatMap((key) => byKey.get(key) ?? []);
}

/** The inputs in `status.upstreams` that the body's text does not show, since it reads them through stored functions. */
export function listIndirectSources(
  { rule, status }: StoredRule,
  getTarget: (key: string) => Target | undefined,
): Source[] {
  return status.upstreams.flatMap(({ rule: key, isInferred, beforeMs = 0, afterMs = 0 }) => {
    const target = getTarget(key);
    if (!target) return [];
    const { database, table } = target;
    const direct = getReach(rule, target);
    const isIndirect =
      (isInferred && !rule.reads.tables.some((read) => read.table === table)) ||
      beforeMs > (direct.beforeMs ?? 0) ||
      afterMs > (direct.afterMs ?? 0);
    // Status does not record the time column, and dependencies do not use it.
    return isIndirect ? [{ database, table, timeColumn: '', beforeMs, afterMs }] : [];
  });
}

/** Returns `rule` with `sources` among its inputs. Use the result only to resolve dependencies. */
export function withSources(rule: Rule, sources: readonly Source[]): Rule {
  const { reads } = rule;
  const tables = sources.map(({ database = rule.database, table }) => ({ database, table }));
  return {
    ...rule,
    reads: { ...reads, sources: [...reads.sources, ...sources], tables: [...reads.tables, ...tables] },
  };
}

/** The stored rule with its indirect inputs. Use the result only to resolve dependencies. */
export function withIndirectSources(stored: StoredRule, getTarget: (key: string) => Target | undefined): Rule {
  return withSources(stored.rule, listIndirectSources(stored, getTarget));
}

/** Two operators may each serve a database of the same name, on different Kusto clusters. */
export function mayShareEndpoint({ runsOn: a }: Status, { runsOn: b }: Status): boolean {
  return !a || !b || a.endpoint === b.endpoint;
}
