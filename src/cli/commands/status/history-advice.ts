// Advice for each reason for which the condition History is False.
import { findCondition } from '../../../model/api/conditions.ts';
import { formatCommandLine } from '../../../model/command-line.ts';
import { getInputRanges } from '../../../model/ledger/upstream.ts';
import { getBoundingRange, intersectRanges, mergeRanges, subtractRanges } from '../../../model/time/ranges.ts';
import { formatTime } from '../../../model/time/time.ts';
import { findUpstreams, type RuleDirectory } from '../../../plan/dependencies/dependencies.ts';
import { getInheritedRewrites, listHistoryWork } from '../../../plan/history/goal.ts';
import { parseRuleKey } from '../../kube/related-rules.ts';
import { withIndirectSources } from '../../kube/rule-graph.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { formatRangeFlags, suggestRewrites } from '../../rewrite-commands.ts';
import { formatAdvice, type Issue, suggestRecompute } from './issue.ts';

type Adviser = (stored: StoredRule, directory: RuleDirectory) => Pick<Issue, 'advice' | 'commands'>;

const adviseOnFailure: Adviser = (stored) => {
  const { rule, status } = stored;
  const { ranges = [], nextTry } = status.history?.failed ?? {};
  const retry = `History is tried again ${nextTry === undefined ? '' : `at ${formatTime(nextTry)}, and `}after each edit.`;
  const previews = ranges
    .slice(0, 1)
    .map(({ startTime }) => formatCommandLine('preview', rule, '--window', formatTime(startTime)));
  // `spec.history` has no acceptLoss, so only a request can replace rows of no known writer.
  const { notes, commands } = suggestRecompute(stored, intersectRanges(ranges, getInheritedRewrites(status, rule)));
  const heading =
    commands.length > 0
      ? ', and then to rewrite the inherited time, which a later spec.history.from would leave:'
      : ':';
  return {
    advice: [
      'Fix the cause.',
      retry,
      ...notes,
      ...(ranges.length > 0 ? [`To run the body for the first window${heading}`] : []),
    ].join(' '),
    commands: [...previews, ...commands],
  };
};

const adviseOnUnreachableInput: Adviser = (stored, directory) => {
  const { rule, status } = stored;
  const { fills, rewrites } = listHistoryWork(status, rule);
  const reader = withIndirectSources(stored, (key) => directory.getPeer(key)?.rule);
  const upstreams = findUpstreams(reader, directory);
  const commands = (Array.isArray(upstreams) ? upstreams : []).flatMap(({ key = '', eventual, ...reach }) =>
    // Skip omits the written windows between the ranges.
    getBoundingRange(subtractRanges(getInputRanges(mergeRanges(fills, rewrites), reach), eventual)).map((range) =>
      formatCommandLine('backfill', parseRuleKey(key), ...formatRangeFlags(range)),
    ),
  );
  return {
    advice: `Raise spec.history.from, give the upstream rule an earlier one, or backfill that rule${commands.length > 0 ? ':' : '.'}`,
    commands,
  };
};

const adviseOnExpiredSource: Adviser = (stored) => {
  const { rule, status } = stored;
  const { kept } = listHistoryWork(status, rule);
  const written = intersectRanges(kept, mergeRanges(status.coverage, status.inherited));
  const [bounds] = getBoundingRange(kept);
  const { notes } = suggestRewrites(stored, written, { constraints: { sourceLoss: written } });
  const commands = getBoundingRange(subtractRanges(kept, written)).map((range) =>
    formatCommandLine('backfill', rule, ...formatRangeFlags(range), '--accept-loss'),
  );
  const raise = `To leave that time as it is, raise spec.history.from${bounds ? ` to ${formatTime(bounds.endTime)}` : ''}.`;
  return formatAdvice(
    { notes: [raise, ...notes], commands },
    'If partial or empty windows are acceptable, write the missing ones from the rows that are left:',
  );
};

const adviseOnPartialWindow: Adviser = (stored) => {
  const { notes, commands } = suggestRecompute(stored, listHistoryWork(stored.status, stored.rule).partial);
  return formatAdvice(
    { notes: ['Move spec.history.from to an edge of both intervals, past that time.', ...notes], commands },
    'Or rewrite the whole window, including any time before spec.history.from:',
  );
};

const ADVISER_BY_REASON = new Map<string | undefined, Adviser>([
  ['Failed', adviseOnFailure],
  ['DependencyUnreachable', adviseOnUnreachableInput],
  ['SourceExpired', adviseOnExpiredSource],
  ['PartialWindow', adviseOnPartialWindow],
]);

export function findHistoryIssues(stored: StoredRule, directory: RuleDirectory): Issue[] {
  const { status, reason, message } = findCondition(stored.status.conditions, 'History') ?? {};
  if (status !== 'False' || !stored.rule.history) return [];
  const advice = ADVISER_BY_REASON.get(reason)?.(stored, directory) ?? { advice: 'Act on that message.' };
  return [{ what: `History: ${reason}`, why: message, ...advice }];
}
