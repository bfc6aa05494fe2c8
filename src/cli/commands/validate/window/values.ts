// Abstract values of scalar expressions, and the time bounds that a condition implies.
import type { Range } from '../../../../model/time/ranges.ts';
import type { Syntax } from '../language/syntax.ts';
import { CYCLIC, convertFromUnix, ORDERED, type Scalar, TICK } from './time-functions.ts';

const MAX_STEPS = 100;
const ROUNDING_FUNCTION = /^(bin|bin_at|floor|(start|end)of\w+)$/;

export interface Value {
  /** The source's columns that it derives from. An expression that cannot be evaluated counts as one more. */
  inputs: readonly string[];
  usesWindow: boolean;
  /** Its value in a window, for a row whose `column` holds `time`. Absent if that is not known. */
  at?: (time: number, window: Range) => Scalar;
  column?: string;
  /** The last function that was applied to `column`. */
  node?: Syntax;
  cyclic?: boolean;
  /** Whether a function such as `bin` changes it in that window. */
  isRounded?: (window: Range) => boolean;
  /** The time columns of the subqueries that it derives from. */
  subqueryTimes?: readonly string[];
  aggregate?: boolean;
  /** The cost of `at`. */
  steps?: number;
}

/** One side of the time that a filter admits. */
export interface Bound {
  side: 'lower' | 'upper';
  node: Syntax;
  /** Absent, as is `admits`, if the filter cannot be evaluated. */
  column?: string;
  admits?: (time: number, window: Range) => boolean;
  isRounded?: (window: Range) => boolean;
  /** Set if it matches keys with a subquery, and so bounds no time: the subquery's time columns. */
  subqueryTimes?: readonly string[];
  /** It tests an aggregate, so the rows were read before it. */
  late?: boolean;
}

export const WINDOW_START: Value = {
  inputs: [],
  usesWindow: true,
  at: (_, window) => convertFromUnix(window.startTime),
};
export const WINDOW_END: Value = {
  inputs: [],
  usesWindow: true,
  at: (_, window) => convertFromUnix(window.endTime) - TICK,
};

export const createConstantValue = (value: Scalar): Value => ({ inputs: [], usesWindow: false, at: () => value });
export const createColumnValue = (column: string): Value => ({
  inputs: [column],
  usesWindow: false,
  column,
  at: (time) => time,
});

/** Whether the value identifies the window that produced the row. */
export const isStamp = ({ usesWindow, inputs }: Value): boolean => usesWindow && inputs.length === 0;

export function createUnknownValue(from: readonly Value[]): Value {
  return {
    inputs: [...new Set(from.flatMap(({ inputs }) => inputs))],
    usesWindow: from.some(({ usesWindow }) => usesWindow),
    aggregate: from.some(({ aggregate }) => aggregate),
    subqueryTimes: from.find(({ subqueryTimes }) => subqueryTimes)?.subqueryTimes,
  };
}

/** The result of a function or an operator. Undefined if it cannot be evaluated. */
export function computeValue(name: string, args: readonly Value[], node: Syntax): Value | undefined {
  const compute = ORDERED.get(name) ?? CYCLIC.get(name);
  const [column, ...others] = new Set(args.flatMap((arg) => arg.column ?? []));
  const steps = args.reduce((sum, arg) => sum + (arg.steps ?? 0), 1);
  const parts = args.flatMap(({ at }) => at ?? []);
  if (!compute || others.length > 0 || steps > MAX_STEPS || parts.length < args.length) return undefined;
  const at: Value['at'] = (time, window) => compute(...parts.map((part) => part(time, window)));
  const changesArgument = (window: Range): boolean =>
    column !== undefined || Math.abs(Number(at(0, window)) - Number(parts[0]?.(0, window))) >= 1;
  return {
    ...createUnknownValue(args),
    column,
    steps,
    node,
    cyclic: column !== undefined && (CYCLIC.has(name) || args.some(({ cyclic }) => cyclic)),
    at,
    isRounded: (window) =>
      (ROUNDING_FUNCTION.test(name) && changesArgument(window)) || args.some((arg) => arg.isRounded?.(window)),
  };
}

export const FAR_PAST = convertFromUnix(Date.UTC(1975, 0));
export const FAR_FUTURE = convertFromUnix(Date.UTC(2100, 0));
export const ANY_WINDOW: Range = { startTime: Date.UTC(2026, 0, 1), endTime: Date.UTC(2026, 0, 2) };

export const createTwoSidedBounds = (node: Syntax): Bound[] => [
  { side: 'lower', node },
  { side: 'upper', node },
];

/** The bound that `less <= more` sets, or with `strict`, `less < more`. */
export function deriveBound(less: Value, more: Value, strict: boolean, node: Syntax): Bound[] {
  const { inputs, usesWindow, aggregate: late } = createUnknownValue([less, more]);
  if (!usesWindow || inputs.length === 0) return [];
  const [column, ...others] = new Set([less.column, more.column].filter((name) => name !== undefined));
  const [low, high] = [less.at, more.at];
  if (column && low && high && others.length === 0 && !less.cyclic && !more.cyclic) {
    const admits = (time: number, window: Range): boolean =>
      strict ? low(time, window) < high(time, window) : low(time, window) <= high(time, window);
    const [past, future] = [admits(FAR_PAST, ANY_WINDOW), admits(FAR_FUTURE, ANY_WINDOW)];
    const isRounded = (window: Range): boolean => [less, more].some((value) => value.isRounded?.(window));
    if (past !== future) return [{ side: past ? 'upper' : 'lower', node, column, admits, isRounded }];
  }
  if (less.usesWindow && more.usesWindow) return createTwoSidedBounds(node);
  return [{ side: less.usesWindow ? 'lower' : 'upper', node, late }];
}
