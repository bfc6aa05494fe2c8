// In a join, one side drives the result and the other is looked up.
import { findChild, getChildren, type Syntax } from '../language/syntax.ts';
import {
  getColumnValue,
  type Flow,
  hasTimeKey,
  isWindowDependent,
  isWindowed,
  getTimeColumns,
  withBounds,
  withColumn,
} from './flow.ts';
import { createTwoSidedBounds, createUnknownValue } from './values.ts';

const KEEPS_RIGHT = ['rightouter', 'fullouter', 'rightanti', 'rightantisemi'];
const LIST_AGGREGATE = /^make_?(list|set)/;
const KEEPS_LEFT = ['leftouter', 'fullouter', 'leftanti', 'anti', 'leftantisemi'];

export function joinFlows(node: Syntax, left: readonly Flow[], right: readonly Flow[]): Flow[] {
  const parameter = getChildren(node, 'Parameters').find((item) => findChild(item, 'Name')?.name === 'kind');
  const kind = String(
    findChild(parameter, 'Expression')?.literal ?? (node.kind === 'LookupOperator' ? 'leftouter' : ''),
  );
  const leftDrives = left.some(isWindowDependent) || !right.some(isWindowDependent);
  const keepsRight = KEEPS_RIGHT.includes(kind) || !leftDrives;
  const keepsLeft = KEEPS_LEFT.includes(kind) || !keepsRight;
  const driversOf = (flows: readonly Flow[]): Flow[] =>
    flows.filter((flow) => !flow.lookedUp && isWindowDependent(flow));
  const [leftDrivers, rightDrivers] = [driversOf(left), driversOf(right)];
  return [
    ...left.map((flow) => ({
      ...mergeJoinedFlow(flow, rightDrivers),
      ...(keepsLeft
        ? { roster: flow.roster || (rightDrivers.length > 0 && !flow.totalled) }
        : getLookupFlow(rightDrivers, flow, node, '$right')),
    })),
    ...right.map((flow) => ({
      // Kusto adds a 1 to a name that the left side has too.
      ...getTimeColumns(flow).reduce(
        (row, name) => withColumn(row, `${name}1`, getColumnValue(row, name)),
        mergeJoinedFlow(flow, leftDrivers),
      ),
      ...(keepsRight
        ? { roster: flow.roster || (leftDrivers.length > 0 && !flow.totalled) }
        : getLookupFlow(leftDrivers, flow, node, '$left')),
    })),
  ];
}

/** The other side's columns that depend on the window may bound this side later. */
function mergeJoinedFlow(flow: Flow, drivers: readonly Flow[]): Flow {
  const theirs = drivers.flatMap(({ columns }) => [...columns].filter(([, { usesWindow }]) => usesWindow));
  const columns = new Map([
    ...theirs.map(([name, value]) => [name, createUnknownValue([value])] as const),
    ...flow.columns,
  ]);
  return { ...flow, columns, joined: true };
}

function getLookupFlow(drivers: readonly Flow[], flow: Flow, join: Syntax, driverSide: string): Partial<Flow> {
  const keys = getChildren(findChild(join, 'ConditionClause') ?? findChild(join, 'LookupClause'), 'Expressions').map(
    (pair) => {
      const path = pair.children.find((child) => findChild(child, 'Expression')?.name === driverSide);
      return pair.name ?? findChild(path, 'Selector')?.name ?? '';
    },
  );
  const times = drivers.flatMap(getTimeColumns);
  const isOnTime = drivers
    .flatMap((driver) => keys.map((key) => getColumnValue(driver, key)))
    .some(({ usesWindow, inputs }) => usesWindow || inputs.some((input) => times.includes(input)));
  const passesTime = [...flow.columns.values()].some(({ column, inputs }) =>
    inputs.some((input) => LIST_AGGREGATE.test(input))
      ? inputs.some((input) => times.includes(input))
      : column !== undefined && times.includes(column) && hasTimeKey(flow, column),
  );
  // Of two columns with one name, the left one keeps it.
  const timeAliases = times
    .filter((column) => !flow.projection || flow.columns.get(column)?.inputs.includes(column))
    .map((column) => ({ column, alias: driverSide === '$left' ? `${column}1` : column }));
  return {
    lookedUp: true,
    bounds: (isOnTime && !isWindowed(flow) ? withBounds(flow, createTwoSidedBounds(join)) : flow).bounds,
    timed: flow.timed || (!flow.lookedUp && passesTime),
    timeAliases: flow.timeAliases ?? timeAliases,
  };
}
