import { matchColumns } from '../../../kql/analysis/columns.ts';
import { selectPredicate } from '../../../kql/analysis/replace-where.ts';
import type { Kusto } from '../../../kusto/port.ts';
import { iterateWrittenWindows } from '../../../model/ledger/versions.ts';
import { getErrorMessage } from '../../../model/text.ts';
import { getWindowAt } from '../../../model/time/grid.ts';
import { formatRanges, mergeRanges, type Range, subtractRanges } from '../../../model/time/ranges.ts';
import { getRuleKey, type RuleObject } from '../../../model/api/resource.ts';
import type { Labels, Rule } from '../../../model/api/rule.ts';
import { EXIT, UsageError } from '../../errors.ts';
import { type SelectionOptions, applyToEachRule, selectRules, excludeByReason } from '../../kube/rule-selection.ts';
import { connectKusto, type KustoOptions } from '../../kusto.ts';
import { type Format, printData } from '../../output/output.ts';
import { ProgressView } from '../../output/progress-view.ts';
import { checkReplaceOptions } from '../../arguments/replace-options.ts';
import { getRequestedRange, checkOrder, getClosedWindows, type RangeOptions } from '../../arguments/snap.ts';
import { readStored, type StoredRule, withCurrentVersion } from '../../kube/stored-rule.ts';
import { readTableFit } from '../../table-fit.ts';
import { formatCount, printLines, printWarning, getTerminalWidth, wrapText } from '../../output/terminal.ts';
import { toRangeDocument } from '../../output/times.ts';
import { compareWindows, type ComparisonParameters, type Finding, type Outcome } from './compare.ts';
import { readRewriteConstraints } from './constraints.ts';
import { getInputState, type InputProblem } from './input-state.ts';
import { addUpstreamTargets, type Targets } from './targets.ts';
import { suggestRemediation } from './remediation.ts';
import { renderVerification, type Report } from './view.ts';

const MAX_WINDOWS = 600_000;

interface Options extends SelectionOptions, KustoOptions, RangeOptions {
  clusterLabels?: Labels;
  replaceWhere?: string;
  upstream?: boolean;
  strict?: boolean;
  output?: Format;
}

export async function runVerifyCommand(names: string[], options: Options): Promise<number> {
  const now = Date.now();
  checkOrder(options, now);
  checkReplaceOptions(options);
  const selected = excludeByReason(await selectRules(names, options), names, ['CriteriaNotMatched']);
  const selectedKeys = new Set(selected.objects.map(({ metadata }) => getRuleKey(metadata)));
  const getRequestedWindows = (rule: Rule): Range[] =>
    getClosedWindows(getRequestedRange(options, now, rule.timeZone), rule, now);
  const { selection, getInputRanges, missingKeys }: Targets = options.upstream
    ? await addUpstreamTargets(selected, getRequestedWindows, options.clusterLabels)
    : { selection: selected, getInputRanges: () => [], missingKeys: [] };
  for (const key of missingKeys) printWarning(`error: upstream rule ${key} does not exist, or cannot be read`);
  const items: unknown[] = [];
  let hasFailed = missingKeys.length > 0;
  const failedUpstreams: string[] = [];
  const code = await applyToEachRule(selection, async (object) => {
    const stored = withCurrentVersion(readStored(object, options.clusterLabels), now);
    const { rule } = stored;
    const [name, isSelected] = [selection.nameOf(rule), selectedKeys.has(getRuleKey(rule))];
    const requested = mergeRanges(isSelected ? getRequestedWindows(rule) : [], getInputRanges(rule));
    const ranges = mergeRanges(requested.flatMap((range) => getClosedWindows(range, rule, now)));
    if (isSelected && ranges.length === 0) throw new UsageError('no window in that range has closed');
    const open = subtractRanges(requested, ranges);
    if (open.length > 0) printWarning(`${name}: ${formatRanges(open)} has not closed, so it is not compared.`);
    if (ranges.length === 0) return;
    // A predicate names the columns of one table, so it is not for the rules upstream.
    const report = await verifyRule(
      stored,
      ranges,
      isSelected ? options : { ...options, replaceWhere: undefined },
      now,
    );
    if (isFailure(report, options)) {
      hasFailed = true;
      if (!isSelected) failedUpstreams.push(name);
    }
    if (options.output) items.push(toDocument(object, report));
    else printLines(renderVerification(name, report, getTerminalWidth(process.stdout)));
  });
  if (options.output) await printData({ items }, options.output);
  else if (failedUpstreams.length > 0) {
    const verdict = `Verification failed upstream, in ${failedUpstreams.join(', ')}, so a dependent's table may be wrong even where it equals the query.`;
    printLines(['', ...wrapText(verdict, getTerminalWidth(process.stdout))]);
  }
  return hasFailed ? EXIT.failed : code;
}

function isFailure({ outcome, staleInput, pendingInput }: Report, { strict = false }: Options): boolean {
  const isOutdated = outcome.outdated.length > 0 || pendingInput !== undefined;
  return outcome.findings.length > 0 || Boolean(outcome.stopped ?? staleInput) || (strict && isOutdated);
}

/** The flags that another `verify` of the same rule needs. */
function formatRepeatedFlags({
  kustoEndpoints,
  kustoTrustedHosts,
  clusterLabels = {},
  replaceWhere,
}: Options): string[] {
  return [
    ...[...(kustoEndpoints ?? [])].flatMap((pair) => ['--kusto-endpoints', pair.join('=')]),
    ...(kustoTrustedHosts ?? []).flatMap((host) => ['--kusto-trusted-hosts', host]),
    ...Object.entries(clusterLabels).flatMap((pair) => ['--cluster-labels', pair.join('=')]),
    ...(replaceWhere === undefined ? [] : ['--replace-where', replaceWhere]),
  ];
}

async function verifyRule(stored: StoredRule, ranges: Range[], options: Options, now: number): Promise<Report> {
  const { rule, status } = stored;
  const windows = iterateWrittenWindows(status, ranges, rule.grid)
    .take(MAX_WINDOWS + 1)
    .toArray();
  if (windows.length > MAX_WINDOWS)
    throw new UsageError(`verify takes up to ${formatCount(MAX_WINDOWS, 'window')}, and the range holds more`);
  const kusto = await connectKusto(rule.database, options, status);
  const { replaceWhere } = options;
  const parameters = await getComparisonParameters(
    kusto,
    { rule: { ...rule, backfill: undefined, replaceWhere: replaceWhere ?? rule.replaceWhere }, status },
    ranges.at(-1)?.endTime ?? now,
  );
  const outcome = await compareWithProgress(kusto, parameters, windows);
  const { findings, outdated } = outcome;
  const constraints = await readRewriteConstraints(kusto, parameters, [...findings, ...outdated], now).catch(
    (error: unknown) => {
      printWarning(`The commands below may need more flags, because a check failed: ${getErrorMessage(error)}`);
      return {};
    },
  );
  const rewriteOptions = { constraints, predicate: parameters.predicate, replaceWhere };
  return {
    outcome,
    // With --upstream, the comparison of the input supersedes what status says about it.
    ...(!options.upstream && getInputState(stored, ranges, formatRepeatedFlags(options))),
    repair: suggestRemediation(stored, findings, outdated, rewriteOptions),
    update: suggestRemediation(stored, outdated, findings, rewriteOptions),
  };
}

async function compareWithProgress(kusto: Kusto, parameters: ComparisonParameters, windows: Range[]): Promise<Outcome> {
  const view = new ProgressView(process.stderr);
  const [totalWindows, startedAt] = [windows.length, Date.now()];
  try {
    return await compareWindows(kusto, parameters, windows, (completedWindows) => {
      if (completedWindows < totalWindows)
        view.show({ totalWindows, completedWindows, startedAt }, undefined, Date.now());
    });
  } finally {
    view.erase();
  }
}

async function getComparisonParameters(
  kusto: Kusto,
  stored: StoredRule,
  endTime: number,
): Promise<ComparisonParameters> {
  const { rule } = stored;
  const fit = await readTableFit(kusto, stored, getWindowAt(endTime - 1, rule.grid));
  if (!fit.match) printWarning(`The table ${rule.database}.${rule.table} does not exist.`);
  const match = fit.match ?? matchColumns(fit.result, fit.result);
  if (match.conflict !== undefined) throw new Error(match.conflict);
  const projection = match.projection.filter(({ name }) => !match.add.some((added) => added.name === name));
  if (match.add.length > 0)
    printWarning(
      `Not compared, because ${rule.table} has no such column: ${match.add.map(({ name }) => name).join(', ')}.`,
    );
  const predicate = selectPredicate(rule, projection);
  if (!predicate)
    throw new Error("the result has no time column that tells one window's rows from another's; give --replace-where");
  return { ...stored, projection, predicate };
}

function toDocument(
  { metadata: { namespace, name } }: RuleObject,
  { outcome, repair, update, staleInput, pendingInput }: Report,
): object {
  const toInputDocument = (problem?: InputProblem): object | undefined =>
    problem && { ...problem, ranges: problem.ranges.map(toRangeDocument) };
  const { findings, outdated, stopped, ...counts } = outcome;
  const toFindingDocument = (finding: Finding): object => ({ ...finding, ...toRangeDocument(finding) });
  return {
    namespace,
    name,
    ...counts,
    findings: findings.map(toFindingDocument),
    notCompared: stopped && { ...stopped, ...toRangeDocument(stopped) },
    ...repair,
    staleInput: toInputDocument(staleInput),
    pendingInput: toInputDocument(pendingInput),
    outdated: { findings: outdated.map(toFindingDocument), ...update },
  };
}
