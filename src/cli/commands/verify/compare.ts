// Compares a table with its rule's query, many windows at a time. The rows stay in Kusto.
import { getFailureKind, type Kusto } from '../../../kusto/port.ts';
import type { Projection } from '../../../kql/analysis/columns.ts';
import { listSelectors } from '../../../kql/commands/predicate.ts';
import { DAY } from '../../../model/time/duration.ts';
import { getRangesInState, listVersionedRanges } from '../../../model/ledger/versions.ts';
import { isSameData } from '../../../model/same-data.ts';
import { addVersionSelectors } from '../../../plan/rewrite/scope.ts';
import { type StoredRule, widenToRewriteUnits } from '../../kube/stored-rule.ts';
import { canCompareRanges, enableScan } from '../../../kql/analysis/scan/scan-rule.ts';
import type { Rule } from '../../../model/api/rule.ts';
import { floorToGrid } from '../../../model/time/grid.ts';
import { MIN_SCANNED_WINDOWS, selectSampleRanges } from '../../../plan/writes/scan-check.ts';
import { containsRange, getBoundingRange, overlapsRange, type Range } from '../../../model/time/ranges.ts';
import type { Comparison, Predicate } from '../../../model/ledger/rows.ts';
import { getErrorMessage } from '../../../model/text.ts';

/** What one query compares at most. */
const LEG_LIMITS = { windows: 64, spanMs: DAY };
const SCAN_LIMITS = { windows: 50_000, spanMs: 31 * DAY };

export interface Finding extends Range {
  kind: 'missing' | 'doubled' | 'different';
  tableRows: number;
  expectedRows: number;
}

export interface Outcome {
  windows: number;
  /** Windows where neither the table nor the body has rows. */
  emptyWindows: number;
  findings: Finding[];
  /** Windows that differ, but that an earlier version wrote. They are not in `findings`. */
  outdated: Finding[];
  /** Why the comparison stopped, and the time that it did not reach. */
  stopped?: Range & { reason: string };
}

export interface ComparisonParameters extends StoredRule {
  projection: Projection;
  predicate: Predicate;
}

export async function compareWindows(
  kusto: Kusto,
  parameters: ComparisonParameters,
  windows: readonly Range[],
  onProgress: (windows: number) => void,
): Promise<Outcome> {
  const { status, projection } = parameters;
  const rule = await checkScan(kusto, parameters, windows);
  const outcome: Outcome = { windows: 0, emptyWindows: 0, findings: [], outdated: [] };
  // This includes the partial window that follows a change of the interval.
  const outdatedRanges = widenToRewriteUnits(parameters, getRangesInState(status, 'outdated'));
  const getPredicate = createPredicateGetter(parameters);
  const limits = canCompareRanges(rule, projection, parameters.predicate) ? SCAN_LIMITS : LEG_LIMITS;
  let size = Math.min(limits.windows, rule.maxWindowsPerCommand, Math.ceil(limits.spanMs / rule.intervalMs));
  for (let next = windows[0]; next; next = windows[outcome.windows]) {
    const predicate = getPredicate(next);
    const candidates = windows.slice(outcome.windows, outcome.windows + size);
    const endIndex = candidates.findIndex((window) => !isSameData(getPredicate(window), predicate));
    const batch = candidates.slice(0, endIndex < 0 ? undefined : endIndex);
    const stopAt = ({ startTime, endTime }: Range, reason: string): Outcome => ({
      ...outcome,
      stopped: { startTime, endTime: windows.at(-1)?.endTime ?? endTime, reason },
    });
    let answers: Comparison[];
    try {
      answers = await kusto.compare(rule, projection, predicate, batch);
    } catch (error) {
      // A query that is too large for Kusto may succeed with half the windows.
      size = Math.floor(batch.length / 2);
      if (size > 0 && getFailureKind(error) !== 'unreachable') continue;
      return stopAt(next, getErrorMessage(error));
    }
    for (const answer of answers) {
      const isOutdated = containsRange(outdatedRanges, answer);
      // On an earlier grid, the body can stamp its rows outside the window.
      if (answer.strayRows > 0 && !isOutdated) return stopAt(answer, describeStrayRows(answer, predicate));
      outcome.windows += 1;
      const isWrong = !isOutdated || answer.doubled || status.stale.some((range) => overlapsRange(range, answer));
      if (answer.oldRows + answer.newRows === 0) outcome.emptyWindows += 1;
      else if (!answer.same) (isWrong ? outcome.findings : outcome.outdated).push(toFinding(answer));
    }
    onProgress(outcome.windows);
  }
  return outcome;
}

/** Returns the rule with scans enabled, if both forms agree on a sample. After an error, the legs name the window. */
async function checkScan(
  kusto: Kusto,
  { rule, projection }: ComparisonParameters,
  windows: readonly Range[],
): Promise<Rule> {
  const [range] = getBoundingRange(windows);
  if (!range || rule.scan.problem !== undefined || windows.length < MIN_SCANNED_WINDOWS) return rule;
  const samples = selectSampleRanges(range.startTime, floorToGrid(range.endTime, rule.grid), rule.grid);
  const check = await kusto.compareScanWithLegs(rule, projection, samples).catch(() => undefined);
  return check?.same ? enableScan(rule, check.rowsPerWindow) : rule;
}

/** A window's predicate also selects the rows of the version that wrote it. */
function createPredicateGetter({ status, projection, predicate }: ComparisonParameters): (window: Range) => Predicate {
  const labels = listSelectors(predicate)[0]?.labels ?? [];
  const unfilledTimeColumns = projection.filter(({ type, optional }) => type === 'datetime' && optional);
  // An earlier version with no recorded selector may have used any time column that the body does not fill.
  const versionedRanges = listVersionedRanges(status).flatMap((range) =>
    range.state === 'outdated' && !range.version.selector
      ? unfilledTimeColumns.map(({ column }) => ({ ...range, version: { selector: { timeColumn: column, labels } } }))
      : [range],
  );
  return (window) => addVersionSelectors(predicate, versionedRanges, [window]);
}

function toFinding({ startTime, endTime, oldRows, newRows, doubled }: Comparison): Finding {
  const kind = oldRows === 0 ? 'missing' : doubled ? 'doubled' : 'different';
  return { kind, startTime, endTime, tableRows: oldRows, expectedRows: newRows };
}

function describeStrayRows({ strayRows, newRows }: Comparison, predicate: Predicate): string {
  const used =
    'text' in predicate
      ? `\`${predicate.text}\``
      : `which looks for ${listSelectors(predicate)
          .map(({ timeColumn }) => timeColumn)
          .join(' or ')} inside the window`;
  return `The predicate, ${used}, does not fit this rule: it misses ${strayRows} of the ${newRows} rows that the body gives for the next window. That says nothing about the table. Give --replace-where, or set spec.replaceWhere, to pick exactly one window's rows.`;
}
