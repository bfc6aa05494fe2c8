import { formatDuration, SECOND } from '../../../model/time/duration.ts';
import { describeGrid } from '../../../model/time/grid.ts';
import type { Rule } from '../../../model/api/rule.ts';
import { EARLIEST_TIME, formatTime } from '../../../model/time/time.ts';
import { formatRange, intersectRanges, type Range } from '../../../model/time/ranges.ts';
import { renderCommand } from '../../output/command-line.ts';
import {
  formatCount,
  renderField,
  type Line,
  type Span,
  type Style,
  applyStyle,
  renderTable,
  wrapText,
} from '../../output/terminal.ts';
import { formatElapsedTime, sumRangeLengths, formatApproximateDuration } from '../../output/times.ts';
import type { Issue } from './issue.ts';
import { SEVERITY_STYLE, type Summary } from './summary.ts';
import { getTimelineCells, type State, STATES, type Timeline } from './timeline.ts';

const PIPED_WIDTH = 80;
const MAX_BAR_WIDTH = 120;
const RANGES_PER_STATE = 3;

// Each state has its own character, so piped output loses nothing without colour.
const MARKS: Record<State, [string, Style]> = {
  written: ['█', 'green'],
  running: ['>', 'cyan'],
  failing: ['x', 'red'],
  unknown: ['?', 'magenta'],
  owed: ['.', 'yellow'],
  stale: ['~', 'yellow'],
  queued: ['▓', 'cyan'],
  outdated: ['▒', 'green'],
  expired: ['!', 'red'],
  skipped: ['-', 'blue'],
  inherited: ['░', 'gray'],
};

const markOf = (state: State | undefined, length: number = 1): Span =>
  state ? applyStyle(MARKS[state][1], MARKS[state][0].repeat(length)) : ' '.repeat(length);

export function renderHeader(
  {
    namespace,
    name,
    health,
    lagSeconds,
    completeThrough,
    standby,
    lastRun,
    backfill,
    history,
    upstreams = [],
    blockedBy,
  }: Summary,
  rule: Rule | undefined,
  issues: readonly Issue[],
  width: number,
): Line[] {
  // These messages are printed in full in a later section.
  const toldBelow =
    issues.some(({ why }) => why === health.message) ||
    ['WindowsFailing', 'OutcomeUnknown', 'Suspended', 'Stale', 'UpstreamStale'].includes(health.reason);
  const progress = backfill?.phase === 'Failed' ? '' : (backfill?.message ?? '');
  return [
    ...renderField('Rule', `${namespace}/${name}`, width),
    ...(rule ? renderField('Writes', `${rule.database}.${rule.table} every ${describeGrid(rule.grid)}`, width) : []),
    [...renderField('Health', '', width), applyStyle(SEVERITY_STYLE[health.severity], health.reason)],
    ...(toldBelow ? [] : renderField('', health.message, width)),
    ...(lagSeconds === undefined
      ? []
      : renderField(
          'Lag',
          `${formatApproximateDuration(lagSeconds * SECOND)}${completeThrough ? `; complete through ${completeThrough}` : ''}`,
          width,
        )),
    ...(standby ? renderField('Standby', `for ledger ${standby.writer}, which ${standby.holder} holds`, width) : []),
    ...upstreams.flatMap((upstream, index) =>
      renderField(index === 0 ? 'Upstream' : '', describeUpstream(upstream), width),
    ),
    ...(blockedBy ? renderField('Blocked', `by rule ${blockedBy}`, width) : []),
    ...(history ? renderField('History', describeHistory(history), width) : []),
    ...(lastRun ? renderField('Last run', describeRun(lastRun), width) : []),
    ...(backfill ? renderField('Backfill', `${backfill.requestId}: ${backfill.phase}. ${progress}`.trim(), width) : []),
  ];
}

function describeUpstream({
  rule,
  table,
  isInferred,
  beforeMs,
  afterMs,
}: NonNullable<Summary['upstreams']>[number]): string {
  const details = [
    isInferred ? 'inferred' : 'declared',
    table && `table ${table}`,
    beforeMs && `look-back ${formatDuration(beforeMs)}`,
    afterMs && `look-ahead ${formatDuration(afterMs)}`,
  ];
  return `${rule} (${details.filter(Boolean).join(', ')})`;
}

/** The message of a False condition is printed in a later section. */
function describeHistory({ status, reason = status, message = '' }: NonNullable<Summary['history']>): string {
  return status === 'False' ? reason : `${reason}. ${message}`;
}

function describeRun({ endTime, windows, rows, durationMs, cpuMs }: NonNullable<Summary['lastRun']>): string {
  return [
    `${formatCount(rows, 'row')} for ${formatCount(windows, 'window')} to ${endTime}`,
    ...(durationMs === undefined ? [] : [`in ${formatElapsedTime(durationMs)}`]),
    ...(cpuMs === undefined ? [] : [`${formatElapsedTime(cpuMs)} of CPU`]),
  ].join(', ');
}

export function renderTimeline(timeline: Timeline, span: Range, width: number): Line[] {
  const barWidth = Math.min(MAX_BAR_WIDTH, width === Infinity ? PIPED_WIDTH : width);
  const runs: { state?: State; length: number }[] = [];
  for (const state of getTimelineCells(timeline, span, barWidth - 2)) {
    const last = runs.at(-1);
    if (last && last.state === state) last.length += 1;
    else runs.push({ state, length: 1 });
  }
  const [from, to] = [formatTime(span.startTime), formatTime(span.endTime)];
  return [
    '',
    ['[', ...runs.map(({ state, length }) => markOf(state, length)), ']'],
    `${from} ${to.padStart(barWidth - from.length - 1)}`,
    '',
    ...renderLegend(timeline, span),
  ];
}

function renderLegend(timeline: Timeline, span: Range): Line[] {
  return renderTable(
    STATES.flatMap((state): Span[][] => {
      const ranges = timeline[state].filter((range) => intersectRanges([range], [span]).length > 0);
      const isEndless = ({ startTime }: Range): boolean => startTime === EARLIEST_TIME;
      const texts = ranges
        .slice(0, RANGES_PER_STATE)
        .map((range) => (isEndless(range) ? `all before ${formatTime(range.endTime)}` : formatRange(range)));
      if (ranges.length > RANGES_PER_STATE) texts.push(`and ${ranges.length - RANGES_PER_STATE} more`);
      const [mark, style] = MARKS[state];
      return texts.map((text, index) =>
        index > 0
          ? ['', '', text]
          : [
              applyStyle(style, `${mark} ${state}`),
              ranges.some(isEndless) ? '' : formatApproximateDuration(sumRangeLengths(ranges)),
              text,
            ],
      );
    }),
  );
}

export function renderIssues(issues: readonly Issue[], width: number): Line[] {
  return issues.flatMap(({ what, why, advice, commands = [] }): Line[] => [
    '',
    ...wrapText(what, width).map((line) => applyStyle('bold', line)),
    ...(why ? wrapText(why, width, '  ') : []),
    ...wrapText(advice, width, '  To do: '),
    ...commands.flatMap((command) => renderCommand(command, width)),
  ]);
}
