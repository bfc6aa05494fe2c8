// The rows of a tabular expression, tracked separately for each source.
import { getCalledName, type Syntax } from '../language/syntax.ts';
import { recordSteps } from '../step-limit.ts';
import { type Bound, createColumnValue, isStamp, type Value } from './values.ts';

export interface Flow {
  /** A table or a stored function. Absent for rows that the body generates itself, as `range` does. */
  source?: Syntax;
  /** The columns that the body has set. Any other name may be the source's. */
  columns: ReadonlyMap<string, Value>;
  /** The last operator that dropped every column which is not in `columns`. */
  projection?: Syntax;
  bounds: readonly Bound[];
  /** The keys of each operator that grouped the rows. */
  groupings: readonly (readonly Value[])[];
  /** Its rows were counted or summed, so the result grows with the source. */
  totalled?: boolean;
  /** It is the lookup side for other rows, such as a dimension table. */
  lookedUp?: boolean;
  /** It is a lookup source, but it passes its time column to the join, so it holds events. */
  timed?: boolean;
  /** Of a lookup source: the name that its time column has after the join, if it has one like the other side's. */
  timeAliases?: readonly { alias: string; column: string }[];
  /** A join keeps all its rows and adds the window's to them, as when each host gets a count. */
  roster?: boolean;
  joined?: boolean;
}

export const createFlow = (source?: Syntax): Flow => ({ source, columns: new Map(), bounds: [], groupings: [] });

export const getSourceName = (source?: Syntax): string => getCalledName(source) ?? source?.name ?? '';

export const getColumnValue = (flow: Flow, name: string): Value => flow.columns.get(name) ?? createColumnValue(name);

export const isBounded = ({ bounds }: Flow, side: Bound['side']): boolean =>
  bounds.some((bound) => bound.side === side);

export const isWindowed = (flow: Flow): boolean => isBounded(flow, 'lower') && isBounded(flow, 'upper');

/** The columns that are bounded on both sides. */
export function getTimeColumns({ bounds }: Flow): string[] {
  const on = (side: Bound['side']): Set<string> =>
    new Set(bounds.flatMap((bound) => (bound.side === side && bound.column) || []));
  return [...on('lower').intersection(on('upper'))];
}

export const isStamped = ({ columns }: Flow): boolean => [...columns.values()].some(isStamp);

export const isWindowDependent = (flow: Flow): boolean => flow.bounds.length > 0 || (!flow.source && isStamped(flow));

/** Whether the flow still has a row for each time, or each bucket of time, in `column`. */
export function hasTimeKey({ groupings }: Flow, column: string | undefined): boolean {
  return groupings.every((keys) => keys.some(({ inputs }) => column !== undefined && inputs.includes(column)));
}

export function withBounds(flow: Flow, bounds: readonly Bound[]): Flow {
  recordSteps(flow.bounds.length);
  // After a join, a filter may be meant for the other side, so it never sets a lower bound on a lookup source.
  const applies = ({ late, side }: Bound): boolean => !(late && flow.totalled) && !(flow.lookedUp && side === 'lower');
  return { ...flow, bounds: [...flow.bounds, ...bounds.filter(applies)] };
}

/** After a join, an aggregate sums the other side's rows, so a lookup source is unchanged. */
export const markTotalled = (flow: Flow): Flow => (flow.lookedUp ? flow : { ...flow, totalled: true });

export function withColumn(flow: Flow, name: string | undefined, value: Value): Flow {
  recordSteps(flow.columns.size);
  return name === undefined ? flow : { ...flow, columns: new Map(flow.columns).set(name, value) };
}

/** Drops all columns but `names`. */
export function projectFlow(flow: Flow, names: readonly string[], projection: Syntax): Flow {
  return { ...flow, projection, columns: new Map(names.map((name) => [name, getColumnValue(flow, name)])) };
}

export function groupFlow(flow: Flow, keys: readonly Value[]): Flow {
  return { ...flow, groupings: [...flow.groupings, keys] };
}
