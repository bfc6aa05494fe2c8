// The windows that edits make each rule write, from the edited rules down the chain.
import { getCurrentRequest, hasEnded } from '../../../../backfill/request.ts';
import { findReplaceProblem } from '../../../../kql/analysis/replace-where.ts';
import { withRequest } from '../../../../kql/resolve-rule.ts';
import { findCondition } from '../../../../model/api/conditions.ts';
import { SEVERITY } from '../../../../model/api/reasons.ts';
import type { RuleName } from '../../../../model/api/resource.ts';
import type { Rule } from '../../../../model/api/rule.ts';
import type { Status } from '../../../../model/api/status.ts';
import { findBlocker } from '../../../../model/ledger/upstream.ts';
import { getRangesInState } from '../../../../model/ledger/versions.ts';
import { countWindows } from '../../../../model/time/grid.ts';
import {
  getRangesBefore,
  intersectRanges,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../../../../model/time/ranges.ts';
import {
  findDependentWindows,
  findUpstreams,
  listDeclaredUpstreams,
  listInferredUpstreams,
  type RuleDirectory,
} from '../../../../plan/dependencies/dependencies.ts';
import { updateChangedInputs } from '../../../../plan/dependencies/changed-inputs.ts';
import { createRuleDirectory, type DirectoryEntry } from '../../../kube/rule-directory.ts';
import { sortTopologically } from '../../../kube/rule-graph.ts';
import { type Estimate, sumEstimates } from '../estimate.ts';
import { computeForecast, describeGap } from '../forecast.ts';
import { computeHistoryForecast, estimateRun } from '../history-forecast.ts';
import { createSimulatedDirectory } from '../simulation.ts';
import type { AppliedRules, Edit } from './apply-manifests.ts';

export interface Work<Amount> {
  toFill: Amount;
  toRewrite: Amount;
  /** Written from input that changes, and not rewritten by history, Repair or a backfill. */
  mayBeStale: Amount;
  /** Written by an earlier version, and not rewritten. */
  leftOutdated: Amount;
}

export interface Impact extends RuleName {
  change: Edit['change'] | 'downstream';
  ranges: Work<Range[]>;
  windows: Work<number>;
  estimate?: Estimate;
  notes: string[];
  /** What would fail, or stall the rule. */
  failures: string[];
}

type RuleForecast = Pick<Impact, 'ranges' | 'estimate' | 'notes' | 'failures'>;

/** Windows of one rule, by what happens to their input. */
interface ChangedInput {
  rewritten: Range[];
  /** Filled, or possibly stale. History does not rewrite these windows. */
  other: Range[];
}

const RETENTION_REASONS = new Set<string | undefined>(['LimitedByRetention', 'SourceExpired']);

const NO_WORK: RuleForecast = {
  ranges: { toFill: [], toRewrite: [], mayBeStale: [], leftOutdated: [] },
  notes: [],
  failures: [],
};

/** The edited rules, and each rule that stalls or whose input changes as a result. Upstream rules come first. */
export function computeImpacts({ entries, edits }: AppliedRules, now: number): Impact[] {
  const directory = createSimulatedDirectory(entries, (key) => edits.has(key), now);
  // A suspended rule changes its readers' input once it is resumed.
  const resumed = createRuleDirectory(
    new Map(
      entries
        .entries()
        .map(([key, entry]) => [key, { ...entry, rule: entry.rule && { ...entry.rule, suspend: false } }]),
    ),
  );
  const listEdges = (key: string): string[] => {
    const rule = entries.get(key)?.rule;
    return rule ? [...listDeclaredUpstreams(rule), ...listInferredUpstreams(rule, resumed)] : [];
  };
  const impacts = new Map<string, Impact>();
  for (const key of sortTopologically([...edits.keys(), ...entries.keys()], listEdges)) {
    const [entry, edit] = [entries.get(key), edits.get(key)];
    const rule = entry?.rule ?? edit?.rule;
    if (!rule) continue;
    const findReaders = (...fields: (keyof Work<unknown>)[]): Range[] =>
      mergeRanges(
        ...listEdges(key).map((upstreamKey) => {
          const [ranges, target] = [impacts.get(upstreamKey)?.ranges, entries.get(upstreamKey)?.rule];
          if (!ranges || !target) return [];
          return findDependentWindows(rule, target, mergeRanges(...fields.map((field) => ranges[field])));
        }),
      );
    const input = { rewritten: findReaders('toRewrite'), other: findReaders('toFill', 'mayBeStale') };
    const runsHere = entry?.selected && entry.isServed;
    // An edit or a deletion of a declared upstream rule can stall this one, with no change of its input.
    const mayStall =
      runsHere &&
      findCondition(entry.status.conditions, 'Stalled')?.status !== 'True' &&
      listDeclaredUpstreams(rule).some((upstreamKey) => edits.has(upstreamKey));
    if (!edit && !mayStall && input.rewritten.length + input.other.length === 0) continue;
    const { ranges, estimate, notes, failures } = runsHere ? forecastRule(rule, entry, input, directory, now) : NO_WORK;
    const readsChangedInput = [ranges.toFill, ranges.toRewrite, ranges.mayBeStale].some(
      (work) => intersectRanges(work, mergeRanges(input.rewritten, input.other)).length > 0,
    );
    if (!edit && !readsChangedInput && failures.length === 0) continue;
    const count = (field: keyof Work<unknown>): number => countWindows(ranges[field], rule.grid);
    impacts.set(key, {
      namespace: rule.namespace,
      name: rule.name,
      change: edit?.change ?? 'downstream',
      ranges,
      windows: {
        toFill: count('toFill'),
        toRewrite: count('toRewrite'),
        mayBeStale: count('mayBeStale'),
        leftOutdated: count('leftOutdated'),
      },
      estimate,
      notes: [...(edit?.notes ?? []), ...notes],
      failures: [...(edit?.failure === undefined ? [] : [edit.failure]), ...failures],
    });
  }
  return [...impacts.values()];
}

/** Repair replaces only time of the current version, from `history.from` on, and waits for input that is stale. */
function findRepairedWindows(rule: Rule, status: Status, { rewritten, other }: ChangedInput): Range[] {
  if (rule.lateRows.action !== 'Repair' || findReplaceProblem(rule, rule.replaceWhere) !== undefined) return [];
  const frozen = rule.history ? getRangesBefore(rule.history.from) : [];
  return subtractRanges(intersectRanges(rewritten, getRangesInState(status, 'current')), frozen, other);
}

function forecastRule(
  specRule: Rule,
  { status: stored, requests = { recompute: [] } }: DirectoryEntry,
  input: ChangedInput,
  directory: RuleDirectory,
  now: number,
): RuleForecast {
  if (stored.standby)
    return { ...NO_WORK, notes: ['It stands by. Plan against the cluster of the rule that holds its ledger.'] };
  const request = getCurrentRequest(stored, specRule, requests);
  const rule = withRequest(specRule, request);
  const found = findUpstreams(rule, directory);
  const upstreams = Array.isArray(found) ? found : [];
  const forecast = computeForecast(rule, stored, upstreams, now);
  const backfill = request && !hasEnded(stored, request) ? forecast.backfill : undefined;
  const status = updateChangedInputs(
    forecast.status,
    rule,
    mergeRanges(input.rewritten, stored.pendingInput?.ranges ?? []),
  );
  const history = computeHistoryForecast(rule, status, upstreams);

  const requested = backfill?.run ?? [];
  const isSkip = request?.onExisting === 'Skip';
  const written = mergeRanges(status.coverage, status.inherited);
  const replaced = mergeRanges(history.rewrites, isSkip ? [] : intersectRanges(requested, written));
  const repaired = subtractRanges(findRepairedWindows(rule, status, input), replaced);
  const toRewrite = mergeRanges(replaced, repaired);
  const toFill = subtractRanges(mergeRanges(history.fills, requested), toRewrite);
  const mayBeStale = subtractRanges(intersectRanges(mergeRanges(input.rewritten, input.other), written), toRewrite);
  const leftOutdated = subtractRanges(getRangesInState(status, 'outdated'), toRewrite);
  const blocker = Array.isArray(found) ? findBlocker(requested, upstreams) : found;
  const notes = [
    rule.suspend && 'It is suspended, so nothing starts until it is resumed.',
    history.unreachable && `History would stop short: ${history.unreachable}`,
    request?.onExisting === 'Append' &&
      intersectRanges(requested, written).length > 0 &&
      `Backfill ${request.requestId} appends to written windows, and keeps their rows.`,
    backfill?.gap.length && describeGap(backfill.gap),
    repaired.length > 0 && 'Repair rewrites only the windows whose result changes.',
    history.fills.length + history.rewrites.length > 0 &&
      RETENTION_REASONS.has(findCondition(stored.conditions, 'History')?.reason) &&
      'Its history reaches past a retention period. The counts include that time, which may not be written.',
    mayBeStale.length + leftOutdated.length > 0 &&
      !rule.history?.rewrites &&
      'To rewrite its windows after an edit here or upstream, set history.onChange to Rewrite.',
  ];
  const failures = [
    blocker && SEVERITY[blocker.reason] === 'stalled' && `The rule would stall: ${blocker.message}`,
    backfill?.failure !== undefined && `Backfill ${backfill.request.requestId} would fail: ${backfill.failure}`,
    history.failure && `History would fail: ${history.failure}`,
  ];
  return {
    ranges: { toFill, toRewrite, mayBeStale, leftOutdated },
    estimate: sumEstimates([
      history.estimate,
      backfill?.estimate,
      estimateRun({ ...rule, history: undefined }, status, repaired, 'Replace'),
    ]),
    notes: notes.filter((note) => typeof note === 'string'),
    failures: failures.filter((failure) => typeof failure === 'string'),
  };
}
