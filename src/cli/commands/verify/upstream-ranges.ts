// The time of each upstream rule that the verified windows read.
import { getRuleKey } from '../../../model/api/resource.ts';
import { getTargetKey } from '../../../model/api/rule.ts';
import { getInputRanges } from '../../../model/ledger/upstream.ts';
import { widenToGrid } from '../../../model/time/grid.ts';
import { mergeRanges, type Range } from '../../../model/time/ranges.ts';
import { getReach, listDeclaredUpstreams } from '../../../plan/dependencies/dependencies.ts';
import type { DirectoryEntry } from '../../kube/rule-directory.ts';
import { mayShareEndpoint, sortTopologically, withIndirectSources } from '../../kube/rule-graph.ts';

/**
 * The ranges to verify, by rule key and upstream rules first: those in `requested`, and all that they read. A key that
 * `entries` lacks is included, so that the caller can report it.
 */
export function getUpstreamRanges(
  requested: ReadonlyMap<string, Range[]>,
  entries: ReadonlyMap<string, DirectoryEntry>,
): Map<string, Range[]> {
  // A rule with no `runsOn`, such as one that adx-mon runs, has no ledger and may still write its table.
  const writers = Map.groupBy(entries.values(), ({ rule, status, selected }) =>
    rule && selected && (status.ledger || !status.runsOn) ? getTargetKey(rule) : undefined,
  );
  const listEdges = (key: string): string[] => {
    const { rule, status } = entries.get(key) ?? {};
    if (!rule || !status) return [];
    // status.upstreams omits a writer that is suspended, disabled or run by another owner.
    const tableWriters = rule.reads.tables
      .flatMap((target) => writers.get(getTargetKey(target)) ?? [])
      .flatMap((writer) => (writer.rule && mayShareEndpoint(writer.status, status) ? getRuleKey(writer.rule) : []));
    const recorded = status.upstreams.filter(({ isInferred }) => isInferred).map((upstream) => upstream.rule);
    return [...new Set([...listDeclaredUpstreams(rule), ...recorded, ...tableWriters])];
  };
  const keys = sortTopologically(requested.keys(), listEdges);
  const ranges = new Map(keys.map((key) => [key, requested.get(key) ?? []]));
  const visited = new Set<string>();
  for (const key of keys.toReversed()) {
    visited.add(key);
    const { rule, status } = entries.get(key) ?? {};
    if (!rule || !status) continue;
    const reader = withIndirectSources({ rule, status }, (other) => entries.get(other)?.rule);
    const windows = (ranges.get(key) ?? []).map((range) => widenToGrid(range, rule.grid));
    // An edge to a visited rule closes a cycle.
    for (const upstreamKey of listEdges(key).filter((other) => !visited.has(other))) {
      const upstream = entries.get(upstreamKey)?.rule;
      const input = getInputRanges(windows, upstream ? getReach(reader, upstream) : {});
      ranges.set(upstreamKey, mergeRanges(ranges.get(upstreamKey) ?? [], input));
    }
  }
  return ranges;
}
