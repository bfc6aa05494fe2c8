import { SECOND } from '../../../model/time/duration.ts';
import type { RuleObject } from '../../../model/api/resource.ts';
import { type ClusterOptions, Rules } from '../../kube/cluster.ts';
import { getReadableRules } from '../../kube/related-rules.ts';
import { createRuleDirectory, readDirectoryEntries } from '../../kube/rule-directory.ts';
import { indexByKey } from '../../kube/rule-graph.ts';
import { UsageError } from '../../errors.ts';
import type { TimeArgument } from '../../arguments/time-argument.ts';
import { type Format, printData } from '../../output/output.ts';
import { checkOrder, resolveTimeArgument } from '../../arguments/snap.ts';
import { formatCount, printLines, printWarning, getTerminalWidth } from '../../output/terminal.ts';
import { toRangeDocument } from '../../output/times.ts';
import { findIssues } from './advice.ts';
import { renderIssues, renderHeader, renderTimeline } from './detail-view.ts';
import { isUnhealthy, readRule } from './summary.ts';
import { renderSummaryTable } from './summary-table.ts';
import { getTimelineExtent, STATES, buildTimeline } from './timeline.ts';

interface Options extends ClusterOptions {
  allNamespaces?: boolean;
  selector?: string;
  unhealthy?: boolean;
  from?: TimeArgument;
  to?: TimeArgument;
  output?: Format;
}

export async function runStatusCommand(name: string | undefined, options: Options): Promise<void> {
  const { allNamespaces, selector, from, to } = options;
  if (name !== undefined && (allNamespaces || selector !== undefined || options.unhealthy))
    throw new UsageError('-A, -l and --unhealthy list rules, so they cannot go with a name');
  if (name === undefined && (from ?? to) !== undefined)
    throw new UsageError("--from and --to are for one rule's timeline, so give its name");
  if (from !== undefined) checkOrder({ from, to }, Date.now());
  const rules = new Rules(options);
  await (name === undefined ? showAll(rules, options) : showOne(rules, await rules.get(name), options));
}

async function showAll(rules: Rules, { allNamespaces = false, selector, unhealthy, output }: Options): Promise<void> {
  const objects = await rules.list({ namespace: allNamespaces ? undefined : rules.namespace, selector });
  const now = Date.now();
  const items = objects
    .map((object) => readRule(object, now).summary)
    .filter((item) => !unhealthy || isUnhealthy(item));
  if (output) await printData({ items }, output);
  else if (items.length > 0) printLines(renderSummaryTable(items, allNamespaces, getTerminalWidth(process.stdout)));
  else if (objects.length > 0) printWarning(`Found nothing wrong with ${formatCount(objects.length, 'rule')}.`);
  else printWarning(`No SummaryRules found${allNamespaces ? '' : ` in namespace ${rules.namespace}`}.`);
}

async function showOne(rules: Rules, object: RuleObject, { from, to, output }: Options): Promise<void> {
  const now = Date.now();
  const { summary, rule, status: stored } = readRule(object, now);
  // Only this advice depends on other rules.
  const relatedKeys = [
    ...(summary.staleInput ? [summary.staleInput.rule] : []),
    ...(summary.history?.reason === 'DependencyUnreachable' ? (summary.upstreams ?? []) : []).map(
      (upstream) => upstream.rule,
    ),
  ];
  const directory = createRuleDirectory(readDirectoryEntries(indexByKey(await getReadableRules(rules, relatedKeys))));
  const issues = findIssues({ summary, rule, status: stored }, directory, now);
  const timeline = rule && stored && buildTimeline(rule, stored, now);
  if (output)
    return printData(
      {
        ...summary,
        timeline: timeline && Object.fromEntries(STATES.map((state) => [state, timeline[state].map(toRangeDocument)])),
        concerns: issues,
      },
      output,
    );
  const width = getTerminalWidth(process.stdout);
  const extent = timeline && getTimelineExtent(timeline, rule.grid);
  const toSecond = (timeArgument: TimeArgument): number =>
    Math.floor(resolveTimeArgument(timeArgument, rule?.timeZone) / SECOND) * SECOND;
  const span = extent && {
    startTime: toSecond(from ?? extent.startTime),
    endTime: toSecond(to ?? extent.endTime),
  };
  printLines([
    ...renderHeader(summary, rule, issues, width),
    ...(timeline && span && span.startTime < span.endTime
      ? renderTimeline(timeline, span, width)
      : ['', 'No windows to show.']),
    ...renderIssues(issues, width),
  ]);
}
