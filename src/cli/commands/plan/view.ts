import { formatBatching } from '../../output/batching.ts';
import { formatInteger, formatCount, renderField, type Line, applyStyle } from '../../output/terminal.ts';
import type { RangeDocument } from '../../output/times.ts';
import { describeEstimate } from './estimate.ts';
import type { Plan } from './plan.ts';

const MAX_RANGES_SHOWN = 6;

const formatSpan = ({ startTime, endTime }: RangeDocument): string => `${startTime} to ${endTime}`;

export function renderPlan(plan: Plan, width: number): Line[] {
  const { criteria, live, backfill, history, command } = plan;
  const runsHere = criteria.reason === 'CriteriaMatched' || criteria.reason === 'LabelsUnknown';
  const use =
    command.mode === 'Replace' ? "puts its rows in place of the window's old ones" : 'appends its rows to the table';
  const detail = (text: string): string[] => renderField('', text, width);
  return [
    ...renderField('Rule', `${plan.namespace}/${plan.name}`, width),
    ...renderField(
      'Writes',
      `${plan.database}.${plan.table} every ${plan.interval}, ${plan.ingestionDelay} after each window ends`,
      width,
    ),
    ...renderField(
      'Criteria',
      `${criteria.message}${runsHere ? '' : ' Nothing below would run in this cluster.'}`,
      width,
    ),
    ...renderField('Batching', formatBatching(plan.batching), width),
    ...plan.holds.flatMap((hold) => renderField('Held', hold, width)),
    ...renderField('Live', `${formatCount(live.due, 'window')} due now. Next:`, width),
    ...live.next.flatMap((window, index) =>
      detail(`${formatSpan(window)}, ${index < live.due ? 'due' : `at ${window.closesAt}`}`),
    ),
    ...(backfill ? renderBackfill(backfill, width) : []),
    ...(history ? renderHistory(history, width) : []),
    ...renderField('Query', `for the ${command.lane} window ${formatSpan(command)}`, width),
    '',
    ...command.query.split(/\r?\n/).map((line) => applyStyle('cyan', line)),
    '',
    ...renderField('Note', `That query only reads. The operator ${use}; -o yaml has the command.`, width),
  ];
}

function listRanges(verb: string, ranges: readonly RangeDocument[]): string[] {
  return [
    ...ranges.slice(0, MAX_RANGES_SHOWN).map((range) => `${verb} ${formatSpan(range)}`),
    ...(ranges.length > MAX_RANGES_SHOWN
      ? [`${verb} ${formatCount(ranges.length - MAX_RANGES_SHOWN, 'more range')}; -o yaml lists them`]
      : []),
  ];
}

function renderHistory(history: NonNullable<Plan['history']>, width: number): Line[] {
  const { from, onChange, windows, estimate, failure, unreachable } = history;
  return [
    ...renderField('History', `from ${from}, onChange: ${onChange}`, width),
    ...[
      `${formatCount(windows.toFill, 'window')} to fill, ${formatInteger(windows.toRewrite)} to rewrite`,
      ...(estimate ? [describeEstimate(estimate)] : []),
      ...listRanges('fill', history.fill),
      ...listRanges('rewrite', history.rewrite),
      ...(failure === undefined ? [] : [`Fails: ${failure}`]),
      ...(unreachable === undefined ? [] : [`Stops short: ${unreachable}`]),
    ].flatMap((text) => renderField('', text, width)),
  ];
}

function renderBackfill(backfill: NonNullable<Plan['backfill']>, width: number): Line[] {
  const { total, done, running, toRun, toSkip } = backfill.windows;
  const heading = renderField('Backfill', `${backfill.requestId}, ${formatSpan(backfill)}`, width);
  if (backfill.failure !== undefined) return [...heading, ...renderField('', `Fails: ${backfill.failure}`, width)];
  const underWay = done + running > 0 ? `${done} done, ${running} running, ` : '';
  const counts = `${formatCount(total, 'window')}: ${underWay}${toRun} to run (${backfill.onExisting}, ${formatCount(backfill.maxInFlight, 'command')} at a time), ${toSkip} to skip`;
  return [
    ...heading,
    ...[
      counts,
      ...(backfill.estimate ? [describeEstimate(backfill.estimate)] : []),
      ...listRanges('run', backfill.run),
      ...listRanges('skip', backfill.skip),
      ...(backfill.gap === undefined ? [] : [backfill.gap]),
    ].flatMap((text) => renderField('', text, width)),
  ];
}
