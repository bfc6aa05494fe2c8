// Filters that read less or more than the window.
import { formatDuration, SECOND } from '../../../../model/time/duration.ts';
import { isOnGrid } from '../../../../model/time/grid.ts';
import type { TextProblem } from '../problem.ts';
import { type GridContext, quoteNode, WINDOW_FILTER } from './context.ts';
import { type Flow, getTimeColumns, hasTimeKey, isStamped } from './flow.ts';
import type { Reach } from './reach.ts';
import { toUnix } from './time-functions.ts';
import type { Bound } from './values.ts';

/** The filters on one column of one source. */
interface ColumnFilter {
  flow: Flow;
  column: string;
  bounds: Bound[];
  reaches: Reach[];
  /** The same for each read of a source. */
  sourceKey?: string;
}

/** At most one finding for each column that a flow bounds on both sides. */
export function findBoundProblems(flows: readonly Flow[], context: GridContext): TextProblem[] {
  const filters = flows.flatMap((flow) =>
    getTimeColumns(flow).map((column) => ({
      flow,
      column,
      bounds: flow.bounds.filter((bound) => bound.column === column),
      reaches: context.getReaches(flow, column),
      sourceKey: flow.source && `${quoteNode(context.text, flow.source)} ${column}`,
    })),
  );
  const fullyRead = new Set(filters.filter((filter) => getLongestGapMs(filter) <= 0).map(({ sourceKey }) => sourceKey));
  return filters.flatMap((filter) => {
    if (filter.reaches.every(({ first, last }) => first > last + 1)) return createReversedProblem(filter);
    if (filter.reaches.every(({ first, last }) => first >= last)) return checkInstant(filter, context) ?? [];
    const gap = fullyRead.has(filter.sourceKey) ? undefined : checkGap(filter, context);
    return gap ?? checkOverlap(filter) ?? checkRounding(filter, context) ?? [];
  });
}

const getLongestGapMs = ({ reaches }: Pick<ColumnFilter, 'reaches'>): number =>
  Math.max(...reaches.map(({ last, nextFirst }) => nextFirst - last - 1));

const formatLength = (ms: number): string =>
  ms === 1 ? 'one instant' : `up to ${formatDuration(Math.ceil(ms / SECOND) * SECOND)}`;

function describeBounds(bounds: readonly Bound[], { text }: GridContext): { offset: number; quoted: string } {
  const nodes = [...new Set(bounds.map(({ node }) => node))];
  return { offset: nodes[0]?.offset ?? 0, quoted: `\`${nodes.map((node) => quoteNode(text, node)).join(' and ')}\`` };
}

function createReversedProblem({ bounds }: ColumnFilter): TextProblem {
  return {
    severity: 'error',
    code: 'WindowReversed',
    offset: bounds[0]?.node.offset ?? 0,
    message: `The lower bound is later than the upper one, so no row passes. Use ${WINDOW_FILTER}.`,
  };
}

/** For a filter that admits at most one instant. With `==`, that is how a table of one time for each window is read. */
function checkInstant({ flow, bounds, reaches }: ColumnFilter, context: GridContext): TextProblem | undefined {
  if (!flow.source || bounds.some(({ node }) => /^(Not)?EqualExpression$/.test(node.kind))) return undefined;
  const { offset, quoted } = describeBounds(bounds, context);
  const isEmpty = reaches.every(({ first, last }) => first > last);
  return {
    severity: flow.lookedUp && !isEmpty ? 'warning' : 'error',
    code: 'WindowGap',
    offset,
    message: `Both bounds of ${quoted} are the same instant, so ${isEmpty ? 'no row passes' : 'only rows at that instant pass'}. _endTime is the window's last tick, not the next window's start. Use ${WINDOW_FILTER}.`,
  };
}

/** A warning, because a body may sample part of each window, or read a table whose times are rounded. */
function checkGap(filter: ColumnFilter, context: GridContext): TextProblem | undefined {
  const gapMs = getLongestGapMs(filter);
  if (!filter.flow.source || gapMs <= 0) return undefined;
  const narrowing = filter.bounds.filter(({ admits }) =>
    filter.reaches.some(({ start, end, window }) => !admits?.(start, window) || !admits(end, window)),
  );
  const { offset, quoted } = describeBounds(narrowing, context);
  return {
    severity: 'warning',
    code: 'WindowGap',
    offset,
    message: `${quoted} leaves ${formatLength(gapMs)} between two windows that neither reads. Use ${WINDOW_FILTER}.`,
  };
}

function checkOverlap({ flow, column, bounds, reaches }: ColumnFilter): TextProblem | undefined {
  const isPlain = bounds.length === flow.bounds.length;
  if (!isPlain || flow.lookedUp || flow.joined || isStamped(flow) || !hasTimeKey(flow, column)) return undefined;
  const overlapMs = Math.max(...reaches.map(({ last, nextFirst }) => last - nextFirst + 1));
  if (overlapMs <= 0) return undefined;
  return {
    severity: 'warning',
    code: 'WindowsOverlap',
    offset: bounds[0]?.node.offset ?? 0,
    message: `Two windows both read ${overlapMs === 1 ? 'the instant at their edge' : formatLength(overlapMs)}, and both write those rows. Cut the result with ${WINDOW_FILTER}.`,
  };
}

/** A lower bound that is rounded to an earlier window's start passes: that is a total for the period to date. */
function checkRounding({ flow, bounds, reaches }: ColumnFilter, context: GridContext): TextProblem | undefined {
  if (!flow.source || flow.lookedUp) return undefined;
  for (const side of ['upper', 'lower'] as const) {
    const getExcessMs = ({ start, end, first, last }: Reach): number =>
      side === 'upper' ? last - end : isOnGrid(toUnix(first), context.grid) ? 0 : start - first;
    const exceeding = reaches.filter((reach) => getExcessMs(reach) > 0);
    const rounded = bounds.filter(
      (bound) => bound.side === side && exceeding.some(({ window }) => bound.isRounded?.(window)),
    );
    if (rounded.length === 0) continue;
    const { offset, quoted } = describeBounds(rounded, context);
    const excess = formatLength(Math.max(...exceeding.map(getExcessMs)));
    return {
      severity: 'warning',
      code: 'WindowRounded',
      offset,
      message: `Rounding makes ${quoted} read ${excess} ${side === 'upper' ? 'after' : 'before'} the window. Filter the column itself with ${WINDOW_FILTER}.`,
    };
  }
  return undefined;
}
