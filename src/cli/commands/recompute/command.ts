import { countWindows } from '../../../model/time/grid.ts';
import { formatRange, intersectRanges, type Range, mergeRanges } from '../../../model/time/ranges.ts';
import { RECOMPUTE_ANNOTATION, getRuleKey, type RuleName, type RuleObject } from '../../../model/api/resource.ts';
import type { Rule } from '../../../model/api/rule.ts';
import { getRangesInState } from '../../../model/ledger/versions.ts';
import { findDependentWindows } from '../../../plan/dependencies/dependencies.ts';
import { EXIT, UsageError } from '../../errors.ts';
import { type SelectionOptions, applyToEachRule, selectRules, withDependents } from '../../kube/rule-selection.ts';
import { getUpstreamKeys, withIndirectSources } from '../../kube/rule-graph.ts';
import type { TimeArgument } from '../../arguments/time-argument.ts';
import { type Format, printData } from '../../output/output.ts';
import { checkReplaceOptions, type ReplaceOptions } from '../../arguments/replace-options.ts';
import { getRequestedRange, checkOrder, getClosedWindows } from '../../arguments/snap.ts';
import { readStored, type StoredRule, widenToRewriteUnits, withCurrentVersion } from '../../kube/stored-rule.ts';
import { formatCount, printWarning, printInfo } from '../../output/terminal.ts';
import { toRangeDocument } from '../../output/times.ts';
import {
  checkWaitOptions,
  reportEndings,
  waitForAll,
  type WaitOptions,
  type Watch,
  explainIdleRule,
} from '../../kube/wait.ts';
import { addEntries, getRecomputeProgress } from './entries.ts';

interface Options extends SelectionOptions, ReplaceOptions, WaitOptions {
  from?: TimeArgument;
  to?: TimeArgument;
  stale?: boolean;
  outdated?: boolean;
  downstream?: boolean;
  dryRun?: boolean;
  output?: Format;
}

interface Requested extends Watch {
  rule: Rule;
  ranges: Range[];
  windows: number;
}

export async function runRecomputeCommand(names: string[], options: Options): Promise<number> {
  const now = Date.now();
  const { from, to, dryRun } = options;
  const states = (['stale', 'outdated'] as const).filter((state) => options[state]);
  if (from === undefined && states.length === 0) throw new UsageError('give --from, --stale or --outdated');
  if (from !== undefined) checkOrder({ from, to }, now);
  checkWaitOptions(options);
  checkReplaceOptions(options);
  const selected = await selectRules(names, options);
  const named = new Set(selected.objects.map(({ metadata }) => getRuleKey(metadata)));
  const selection = options.downstream ? await withDependents(selected) : selected;
  const printMessage = options.output ? printWarning : printInfo;
  const requested = new Map<string, Requested>();

  const request = async (object: RuleObject): Promise<void> => {
    const [key, name] = [getRuleKey(object.metadata), selection.nameOf(object.metadata)];
    const { rule, status } = withCurrentVersion(readStored(object), now);
    // An edit of a dependent rule is applied to its outdated time only if that rule is named.
    const own = [
      ...(options.stale ? status.stale : []),
      ...(options.outdated && named.has(key) ? getRangesInState(status, 'outdated') : []),
      ...(from !== undefined && named.has(key) ? [getRequestedRange({ from, to }, now, rule.timeZone)] : []),
    ];
    const upstreams = getUpstreamKeys(object).flatMap((upstream) => requested.get(upstream) ?? []);
    const reader = withIndirectSources({ rule, status }, (upstream) => requested.get(upstream)?.rule);
    const requestedRanges = [
      ...own,
      ...upstreams.flatMap((upstream) => findDependentWindows(reader, upstream.rule, upstream.ranges)),
    ];
    const ranges = getWrittenWindows(requestedRanges, { rule, status }, now);
    const windows = countWindows(ranges, rule.grid);
    if (!ranges[0])
      return printMessage(
        `${name} has no ${from === undefined ? `${states.join(' or ')} windows` : 'written windows in that range'}.`,
      );

    // A predicate names the columns of one table, so it is not for the rules downstream.
    const replaceWhere = named.has(key) ? options.replaceWhere : undefined;
    const { entries, annotation } = addEntries(object, status, ranges, {
      replaceWhere,
      acceptLoss: options.acceptLoss,
    });
    const stored = dryRun
      ? object
      : await selection.rules.annotate(object.metadata, { [RECOMPUTE_ANNOTATION]: annotation });
    const look: Watch['readProgress'] = (...latest) =>
      getRecomputeProgress(...latest, { entries, grid: rule.grid, windows, startedAt: now });
    requested.set(key, { object: stored, readProgress: look, rule, ranges, windows });
    const more = ranges.length > 1 ? ` and ${formatCount(ranges.length - 1, 'more range')}` : '';
    printMessage(
      `${dryRun ? 'Would recompute' : 'Recomputing'} ${formatCount(windows, 'window')} of ${name}, ${formatRange(ranges[0])}${more}.`,
    );
    for (const text of explainIdleRule(object, name)) printWarning(text);
  };
  const code = await applyToEachRule(selection, (object) => selection.rules.retryOnConflict(object, request), {
    needsUpstream: true,
  });

  const watches = [...requested.values()];
  if (watches.length === 0 && from !== undefined && code === EXIT.ok)
    throw new Error('there is nothing to recompute; `kubectl summaryrule backfill` writes time that is not written');
  if (options.wait) await waitForAll(selection, watches, options.timeout);
  if (options.output) await printData({ items: watches.map(toDocument) }, options.output);
  return options.wait && !reportEndings(selection, watches, printMessage) ? EXIT.failed : code;
}

/** Time that was never written is for a backfill, which runs many commands at once. */
function getWrittenWindows(requestedRanges: readonly Range[], { rule, status }: StoredRule, now: number): Range[] {
  const written = intersectRanges(
    mergeRanges(requestedRanges),
    mergeRanges(status.coverage, status.inherited, status.attempts, status.stale),
  );
  return widenToRewriteUnits(
    { rule, status },
    written.flatMap((range) => getClosedWindows(range, rule, now)),
  );
}

function toDocument({
  rule: { namespace, name },
  ranges,
  windows,
  seen,
}: Requested): RuleName & Record<string, unknown> {
  return { namespace, name, ranges: ranges.map(toRangeDocument), windows, ...seen?.ending };
}
