import { SECOND } from '../../model/time/duration.ts';
import { getClosedThrough, countWindows } from '../../model/time/grid.ts';
import { getOwedLiveRanges } from '../../model/ledger/ledger.ts';
import { findCondition } from '../../model/api/conditions.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { getLagMs } from '../../plan/status/health.ts';
import type { RuleView } from '../observer.ts';
import { findTrueCondition } from './rule-events.ts';
import type { Cost } from './rule-costs.ts';

const HELP = {
  lag_seconds: 'Time since the oldest unwritten live window closed, or 0.',
  owed_windows: 'Live windows that have closed and are not written.',
  stale_windows: 'Written windows that no longer equal the query.',
  outdated_windows: 'Windows that an earlier version of the rule wrote.',
  history_pending_windows: 'Windows that spec.history has yet to fill or rewrite.',
  history_stopped: 'Present while spec.history cannot be met.',
  empty_windows: 'Windows that produced no rows since the last that produced some.',
  stalled: 'Present while the rule needs a person.',
  reconciling: 'Present while the rule is blocked by something that should clear by itself.',
  suspended: 'Present while spec.suspend is set.',
  standby: 'Present while another rule writes the same rows.',
  late_rows_unwatched: 'Present while late rows cannot be looked for.',
  backfill_phase: 'Present for the phase of the backfill request.',
  backfill_windows: 'Windows in the backfill request.',
  backfill_done_windows: 'Windows of the backfill request that are completed or skipped.',
  rows_written_total: 'Rows written by the commands that this process settled.',
  run_seconds_total: 'Time that Kusto took to run those commands.',
  cpu_seconds_total: 'CPU time that Kusto spent on those commands.',
};

type Sample = [metric: keyof typeof HELP, value: number, label?: [name: string, value: string]];

export const RULE_STATES = ['active', 'stalled', 'standby', 'suspended', 'unselected'] as const;

export function getRuleState({ rule, status, selected }: RuleView): (typeof RULE_STATES)[number] {
  if (findTrueCondition(status, 'Stalled')) return 'stalled';
  if (!selected) return 'unselected';
  if (status.standby) return 'standby';
  return rule?.suspend ? 'suspended' : 'active';
}

/**
 * Prometheus text for the series of each rule. It is formatted here because the library keeps several objects for each
 * series, which with thousands of rules blocks the event loop at every scrape.
 */
export function renderRuleMetrics(
  rules: readonly RuleView[],
  costOf: (rule: Rule) => Cost | undefined,
  now: number,
): string {
  const lines = new Map(
    Object.entries(HELP).map(([metric, help]) => {
      const type = metric.endsWith('_total') ? 'counter' : 'gauge';
      return [metric, [`# HELP summaryrule_${metric} ${help}\n# TYPE summaryrule_${metric} ${type}\n`]];
    }),
  );
  for (const view of rules) {
    // Prometheus sets `namespace` to the operator's own. Kubernetes names need no escaping.
    const names = `rule_namespace="${view.object.metadata.namespace}",rule="${view.object.metadata.name}"`;
    for (const [metric, value, label] of generateSamples(view, costOf, now)) {
      const extra = label ? `,${label[0]}="${label[1].replaceAll(/\W/g, '_')}"` : '';
      lines.get(metric)?.push(`summaryrule_${metric}{${names}${extra}} ${value}\n`);
    }
  }
  return Array.from(lines.values(), (family) => family.join('')).join('');
}

/**
 * A healthy rule costs two series, and three more on the leader. The others exist only while their condition applies.
 */
function* generateSamples(
  { rule, status, holderStatus, selected }: RuleView,
  costOf: (rule: Rule) => Cost | undefined,
  now: number,
): Generator<Sample> {
  const [stalled, reconciling] = [findTrueCondition(status, 'Stalled'), findTrueCondition(status, 'Reconciling')];
  if (stalled) yield ['stalled', 1, ['reason', stalled.reason ?? '']];
  if (!selected || !rule) return;
  if (reconciling) yield ['reconciling', 1, ['reason', reconciling.reason ?? '']];
  if (rule.suspend) yield ['suspended', 1];
  if (status.standby) {
    yield ['standby', 1];
    if (holderStatus?.ledger) yield ['lag_seconds', getLagMs(holderStatus, rule, now) / SECOND];
  } else if (status.ledger) yield* generateLedgerSamples(rule, status, now);
  // A terminal phase stays in status after the request is removed, and removing it must end the alert.
  if (status.backfill && rule.backfill) {
    const { phase, totalWindows = 0, completedWindows = 0, skippedWindows = 0 } = status.backfill;
    yield ['backfill_phase', 1, ['phase', phase]];
    yield ['backfill_windows', totalWindows];
    yield ['backfill_done_windows', completedWindows + skippedWindows - (status.backfill.expiredWindows ?? 0)];
  }
  const cost = costOf(rule);
  if (!cost) return;
  yield ['rows_written_total', cost.rows];
  yield ['run_seconds_total', cost.durationMs / SECOND];
  yield ['cpu_seconds_total', cost.cpuMs / SECOND];
}

function* generateLedgerSamples(rule: Rule, status: Status, now: number): Generator<Sample> {
  yield ['lag_seconds', getLagMs(status, rule, now) / SECOND];
  yield ['owed_windows', countWindows(getOwedLiveRanges(status, getClosedThrough(rule, now)), rule.grid)];
  if (status.stale.length > 0) yield ['stale_windows', countWindows(status.stale, rule.grid)];
  if (status.outdatedWindows) yield ['outdated_windows', status.outdatedWindows];
  if (status.history?.pendingWindows) yield ['history_pending_windows', status.history.pendingWindows];
  const history = findCondition(status.conditions, 'History');
  if (history?.status === 'False') yield ['history_stopped', 1, ['reason', history.reason ?? '']];
  const { rowsThrough = Infinity, endTime = -Infinity } = status.lastRun ?? {};
  if (rowsThrough < endTime) yield ['empty_windows', countWindows([{ startTime: rowsThrough, endTime }], rule.grid)];
  if (findTrueCondition(status, 'LateRowsUnwatched')) yield ['late_rows_unwatched', 1];
}
