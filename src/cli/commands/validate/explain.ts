// What the operator will do with each body, from the operator's own analysis.
import { listUnwatchedNames } from '../../../kql/analysis/reads.ts';
import { formatRuleReference, getRuleKey } from '../../../model/api/resource.ts';
import type { Rule, Source } from '../../../model/api/rule.ts';
import { decodeStatus } from '../../../model/api/status.ts';
import { evaluateCriteria } from '../../../model/criteria/criteria.ts';
import { formatDuration } from '../../../model/time/duration.ts';
import {
  listDeclaredUpstreams,
  listInferredUpstreams,
  type RuleDirectory,
} from '../../../plan/dependencies/dependencies.ts';
import { createRuleDirectory } from '../../kube/rule-directory.ts';
import { type Batching, formatBatching, getBatching } from '../../output/batching.ts';
import { type Line, renderField } from '../../output/terminal.ts';
import type { Member } from './together.ts';

interface WatchedSource extends Pick<Source, 'database' | 'table' | 'timeColumn'> {
  /** How far beyond the window the body reads, as durations. */
  before?: string;
  after?: string;
}

export interface Explanation {
  namespace: string;
  name: string;
  file: string;
  line: number;
  /** False if the rule's criteria do not match the given labels. */
  selected: boolean;
  lateRows: Rule['lateRows']['action'];
  watched: WatchedSource[];
  /** The names that the condition LateRowsUnwatched would list. */
  unwatched: string[];
  /** The names that are taken for lookup tables, whose changes go unnoticed. */
  lookups: string[];
  waitsFor: { rule: string; inferred: boolean; inFiles: boolean }[];
  batching: Batching;
}

/** Without `labelsKnown`, every rule is assumed to run. */
export function explainRules(members: readonly Member[], labelsKnown: boolean): Explanation[] {
  const status = decodeStatus({});
  const entries = members.map((member) => {
    const { rule } = member;
    const selected = !labelsKnown || !rule || evaluateCriteria(rule).reason === 'CriteriaMatched';
    return { ...member, status, selected, isServed: true };
  });
  const directory = createRuleDirectory(new Map(entries.map((entry) => [getRuleKey(entry), entry])));
  return entries.flatMap(({ rule, namespace, name, namedAt: { file, line }, selected }) =>
    rule ? { namespace, name, file, line, selected, ...explainRule(rule, directory) } : [],
  );
}

function explainRule(
  rule: Rule,
  directory: RuleDirectory,
): Omit<Explanation, 'namespace' | 'name' | 'file' | 'line' | 'selected'> {
  const { action, sources } = rule.lateRows;
  const { unbounded, unwatched: windowDependent } = rule.reads;
  const unwatched = listUnwatchedNames(rule);
  const otherNames = new Set([rule.table, ...unwatched, ...windowDependent, ...sources.map(({ table }) => table)]);
  const describeUpstream = (key: string, inferred: boolean): Explanation['waitsFor'][number] => ({
    rule: formatRuleReference(key, rule.namespace),
    inferred,
    inFiles: directory.getPeer(key) !== undefined,
  });
  return {
    lateRows: action,
    watched: action === 'Ignore' ? [] : sources.map(describeSource),
    unwatched: action === 'Ignore' ? [] : unwatched,
    lookups: unbounded.filter((name) => !otherNames.has(name)),
    waitsFor: [
      ...[...new Set(listDeclaredUpstreams(rule))].map((key) => describeUpstream(key, false)),
      ...listInferredUpstreams(rule, directory).map((key) => describeUpstream(key, true)),
    ],
    batching: getBatching(rule),
  };
}

function describeSource({ database, table, timeColumn, beforeMs, afterMs }: Source): WatchedSource {
  const [before, after] = [beforeMs, afterMs].map((ms) => (ms > 0 ? formatDuration(ms) : undefined));
  return { database, table, timeColumn, before, after };
}

function formatSource({ database, table, timeColumn, before, after }: WatchedSource): string {
  const reach = [before && `from ${before} before`, after && `to ${after} after`].filter(Boolean).join(' ');
  return `${database ? `${database}.` : ''}${table} by ${timeColumn}${reach && ` (${reach} the window)`}`;
}

function formatUpstream({ rule, inferred, inFiles }: Explanation['waitsFor'][number]): string {
  return `${rule} (${inferred ? 'writes a table that the body reads' : `dependsOn${inFiles ? '' : ', not in these files'}`})`;
}

export function renderExplanation(explanation: Explanation, width: number): Line[] {
  const { namespace, name, file, line, selected, lateRows, watched, unwatched, lookups, waitsFor } = explanation;
  const noSource = lateRows === 'Ignore' ? 'Nothing, because lateRows.action is Ignore.' : 'Nothing.';
  const fields = {
    Rule: `${namespace}/${name} at ${file}:${line}`,
    Criteria: selected ? '' : 'They do not match the cluster labels, so the rule does not run.',
    Watches: watched.map(formatSource).join(', ') || noSource,
    Unwatched: unwatched.length > 0 ? `${unwatched.join(', ')}. To find late rows, set spec.lateRows.sources.` : '',
    Lookups: lookups.join(', '),
    'Waits for': waitsFor.map(formatUpstream).join(', ') || 'No rule in these files.',
    Batching: formatBatching(explanation.batching),
  };
  return [...Object.entries(fields).flatMap(([label, text]) => (text ? renderField(label, text, width) : [])), ''];
}
