import { describeGrid, isAlignedWith } from '../../../model/time/grid.ts';
import { formatRuleReference, getRuleKey, resolveRuleReference, type RuleName } from '../../../model/api/resource.ts';
import { type Rule, getTargetKey } from '../../../model/api/rule.ts';
import { formatTime } from '../../../model/time/time.ts';
import { getReach } from '../../../plan/dependencies/dependencies.ts';
import { findCycle } from '../../../plan/dependencies/cycles.ts';
import { formatPosition, type Position } from '../../arguments/manifests/documents.ts';
import type { Finding } from './problem.ts';

/** The fields of a rule that are retained after its document is discarded. */
export interface Member extends RuleName {
  /** Absent if the spec is not valid. */
  rule?: Rule;
  dependsOn: string[];
  /** The result's datetime columns whose value lies outside the row's window. */
  shiftedColumns?: string[];
  namedAt: Position;
  bodyAt: Position;
  dependsAt: Position;
}

/**
 * Diagnostics that involve several rules. A rule missing from the files may exist in the cluster, so it is no error.
 */
export async function checkAcrossRules(members: readonly Member[], labelsKnown: boolean): Promise<Finding[]> {
  const findings: Finding[] = [];
  const byKey = new Map<string, Member>();
  for (const member of members.filter(({ name }) => name !== '')) {
    const earlier = byKey.get(getRuleKey(member));
    byKey.set(getRuleKey(member), member);
    if (!earlier) continue;
    const message = `${member.name} is also defined at ${formatPosition(earlier.namedAt)}. Applied together, one replaces the other.`;
    findings.push({ ...member.namedAt, rule: member.name, severity: 'warning', code: 'DuplicateRule', message });
  }
  return [
    ...findings,
    ...findCycles(byKey),
    ...findMisalignedDependents(byKey),
    ...findShiftedInputs([...byKey.values()]),
    ...findUnreachableHistory(byKey),
    ...(await findDuplicateWriters([...byKey.values()], labelsKnown)),
  ];
}

function listUpstreamKeys({ dependsOn, namespace }: Member): string[] {
  return [...new Set(dependsOn.map((reference) => resolveRuleReference(reference, namespace)))];
}

/** Each pair of valid rules of which one names the other in its dependsOn. */
function* iterateDependencies(
  byKey: ReadonlyMap<string, Member>,
): Generator<{ rule: Rule; upstream: Rule; upstreamName: string; dependsAt: Position }> {
  for (const member of byKey.values()) {
    const { rule, namespace, dependsAt } = member;
    for (const key of listUpstreamKeys(member)) {
      const upstream = byKey.get(key)?.rule;
      if (rule && upstream) yield { rule, upstream, upstreamName: formatRuleReference(key, namespace), dependsAt };
    }
  }
}

function* findMisalignedDependents(byKey: ReadonlyMap<string, Member>): Generator<Finding> {
  for (const { rule, upstream, upstreamName, dependsAt } of iterateDependencies(byKey)) {
    if (isAlignedWith(rule.grid, upstream.grid, Date.now())) continue;
    const message = `Windows of ${describeGrid(rule.grid)} cut through those of ${upstreamName}, which are of ${describeGrid(upstream.grid)}, so each gets too many or too few of its rows. Give both the same edges.`;
    yield { ...dependsAt, rule: rule.name, severity: 'warning', code: 'DependencyEdges', message };
  }
}

/** A filter that reaches beyond the window is assumed to make up for the shift. */
function* findShiftedInputs(members: readonly Member[]): Generator<Finding> {
  const writersByTarget = Map.groupBy(members, ({ rule, shiftedColumns }) =>
    rule && shiftedColumns?.length ? getTargetKey(rule) : undefined,
  );
  for (const { rule, bodyAt } of members) {
    if (!rule) continue;
    for (const { database = rule.database, table, timeColumn, beforeMs, afterMs } of rule.reads.sources) {
      const writer = writersByTarget
        .get(getTargetKey({ database, table }))
        ?.find(({ shiftedColumns }) => shiftedColumns?.includes(timeColumn));
      if (!writer || beforeMs > 0 || afterMs > 0) continue;
      const writerName = formatRuleReference(getRuleKey(writer), rule.namespace);
      const message = `${writerName} sets ${table}.${timeColumn} to a time outside the row's window, so this filter reads the rows of other windows. Set it to _startTime there, or shift this filter.`;
      yield { ...bodyAt, rule: rule.name, severity: 'warning', code: 'DependencyTime', message };
    }
  }
}

/** Only a warning, because the upstream rule may have written earlier time already. */
function* findUnreachableHistory(byKey: ReadonlyMap<string, Member>): Generator<Finding> {
  for (const { rule, upstream, upstreamName, dependsAt } of iterateDependencies(byKey)) {
    if (!rule.history || !upstream.history) continue;
    const inputFrom = rule.history.from - (getReach(rule, upstream).beforeMs ?? 0);
    if (inputFrom >= upstream.history.from) continue;
    const message = `spec.history needs the input from ${formatTime(inputFrom)} on, but the history of ${upstreamName} starts at ${formatTime(upstream.history.from)}. Unless that rule has written the earlier time, History stops with DependencyUnreachable.`;
    yield { ...dependsAt, rule: rule.name, severity: 'warning', code: 'HistoryInput', message };
  }
}

async function findDuplicateWriters(members: readonly Member[], labelsKnown: boolean): Promise<Finding[]> {
  const valid = members.flatMap(({ rule, namedAt }) => (rule ? { ...rule, namedAt } : []));
  const duplicates = [...Map.groupBy(valid, (rule) => `${rule.queryHash} ${getTargetKey(rule)}`).values()].filter(
    ({ length }) => length > 1,
  );
  if (duplicates.length === 0) return [];
  const { evaluateCriteria } = await import('../../../model/criteria/criteria.ts');
  const criteriaOf = ({ criteria, criteriaExpression }: Rule): string => JSON.stringify([criteria, criteriaExpression]);
  const runsAnywhere = (rule: Rule): boolean =>
    Object.keys(rule.criteria).length === 0 && rule.criteriaExpression === '';
  // Different criteria may select different clusters, which only the labels can decide.
  const runTogether = (a: Rule, b: Rule): boolean =>
    labelsKnown || runsAnywhere(a) || runsAnywhere(b) || criteriaOf(a) === criteriaOf(b);
  return duplicates.flatMap((group) =>
    group
      .filter((rule) => !labelsKnown || evaluateCriteria(rule).reason === 'CriteriaMatched')
      .flatMap((rule, _, running): Finding[] => {
        const first = running.find((other) => runTogether(rule, other));
        if (!first || first === rule) return [];
        const message = `${rule.name} would write the same rows to ${rule.table} as ${first.name} at ${formatPosition(first.namedAt)}, so only one of them runs. Remove one, or change its table or body.`;
        return [{ ...rule.namedAt, rule: rule.name, severity: 'warning', code: 'SameRows', message }];
      }),
  );
}

function findCycles(byKey: ReadonlyMap<string, Member>): Finding[] {
  const findings: Finding[] = [];
  // Rules that are known to lead to no cycle, or whose cycle is reported, are not visited again.
  const done = new Set<string>();
  for (const start of byKey.keys()) {
    const walked: string[] = [];
    const path = findCycle(start, (key) => {
      walked.push(key);
      const member = byKey.get(key);
      return member && !done.has(key) ? listUpstreamKeys(member) : [];
    });
    const cycle = path?.slice(path.indexOf(path.at(-1) ?? ''));
    for (const key of cycle ?? walked) done.add(key);
    const first = byKey.get(cycle?.[0] ?? '');
    if (cycle && first)
      findings.push({
        ...first.dependsAt,
        rule: first.name,
        severity: 'error',
        code: 'DependencyCycle',
        message: `spec.dependsOn forms a cycle: ${cycle.map((key) => formatRuleReference(key, first.namespace)).join(' -> ')}.`,
      });
  }
  return findings;
}
