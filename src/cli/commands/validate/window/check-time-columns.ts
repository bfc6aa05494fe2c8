// Whether the result has a column that assigns each row to the window which wrote it.
import { formatRange, type Range } from '../../../../model/time/ranges.ts';
import { formatTime } from '../../../../model/time/time.ts';
import { isAggregate } from '../language/syntax.ts';
import type { TextProblem } from '../problem.ts';
import { type GridContext, quoteNode } from './context.ts';
import { type Flow, getColumnValue, getTimeColumns, isWindowDependent } from './flow.ts';
import { convertFromUnix, type Scalar, toUnix } from './time-functions.ts';
import { FAR_FUTURE, FAR_PAST, type Value } from './values.ts';

const GENERATED_NAME = /^Column\d+$/;
/** Kusto gives such names to expressions and aggregates, so they may be the time column's. */
const IMPLICIT_NAME = /^Column\d+$|^(max|min|percentile)_/i;
const JOINED_NAME = /[a-z]1$/i;
/** These return no datetime, whatever their arguments. */
const NUMERIC_AGGREGATE = /^(d?count|count_distinct|sum|stdev|variance)(if)?$/;

/** A column's values in the first and last row of a window. */
interface Sample {
  window: Range;
  values: [first: Scalar, last: Scalar];
}

/** A result column that derives from the window, or from a column that the window filters. */
interface TimeColumn {
  name: string;
  value: Value;
  flow: Flow;
  /** Absent if the column cannot be evaluated. */
  samples?: Sample[];
}

export interface TimeColumnAnalysis {
  problems: TextProblem[];
  /** The result's datetime columns whose value lies outside the row's window. */
  shiftedColumns: string[];
}

/** `flows` are those of the result. With `hasPredicate`, spec.replaceWhere assigns rows to windows instead. */
export function analyzeTimeColumns(
  flows: readonly Flow[],
  context: GridContext,
  hasPredicate: boolean,
): TimeColumnAnalysis {
  // The sides of a join make one row, whereas each leg of a union needs its own time.
  const rowKinds = [...Map.groupBy(flows.filter(isWindowDependent), (flow) => flow.joined ?? flow).values()];
  const analysis: TimeColumnAnalysis = { problems: [], shiftedColumns: [] };
  for (const sides of rowKinds) {
    const columns = sides.flatMap((flow) => listTimeColumns(flow, context));
    const isUnknown = sides.some(hasUnknownTime) || (columns.length === 0 && sides.some(usesImplicitName));
    const problem = isUnknown || hasPredicate ? undefined : checkColumns(columns, sides, context);
    if (problem) analysis.problems.push(problem);
    for (const [name, versions] of Map.groupBy(columns, (column) => column.name))
      if (versions.every(findOutsideTime)) analysis.shiftedColumns.push(name);
  }
  return analysis;
}

/** Whether opaque code bounds the flow, so that any column from its source may be the time. */
function hasUnknownTime(flow: Flow): boolean {
  if (getTimeColumns(flow).length > 0 || flow.bounds.every(({ column }) => column !== undefined)) return false;
  return !flow.projection || flow.columns.values().some(({ inputs }) => inputs.length > 0);
}

const usesImplicitName = ({ columns, joined }: Flow): boolean =>
  columns
    .values()
    .some(({ inputs }) => inputs.some((input) => IMPLICIT_NAME.test(input) || (joined && JOINED_NAME.test(input))));

const isNumericAggregate = ({ aggregate = false, inputs }: Value): boolean =>
  aggregate && inputs.filter(isAggregate).every((name) => NUMERIC_AGGREGATE.test(name));

function listTimeColumns(flow: Flow, context: GridContext): TimeColumn[] {
  const filtered = new Set(flow.bounds.flatMap(({ column }) => column ?? []));
  return [...new Set([...flow.columns.keys(), ...(flow.projection ? [] : filtered)])].flatMap((name) => {
    const value = getColumnValue(flow, name);
    const isTime = value.usesWindow || value.inputs.some((input) => filtered.has(input));
    return isTime && !isNumericAggregate(value)
      ? { name, value, flow, samples: sampleValue(value, flow, context) }
      : [];
  });
}

function sampleValue({ at, column }: Value, flow: Flow, { windows, getReaches }: GridContext): Sample[] | undefined {
  if (!at || (column !== undefined && !getTimeColumns(flow).includes(column))) return undefined;
  const samples: Sample[] =
    column === undefined
      ? windows.map((window) => ({ window, values: [at(0, window), at(0, window)] }))
      : getReaches(flow, column)
          .filter(({ first, last }) => first <= last)
          .map(({ window, first, last }) => ({
            window,
            values: [at(first, window), at(last, window)],
          }));
  return samples.some(({ values }) => values.some(Number.isNaN)) ? undefined : samples;
}

const isDatetime = (value: Scalar): value is number =>
  typeof value === 'number' && value > FAR_PAST && value < FAR_FUTURE;

const holdsDatetimes = ({ samples = [] }: TimeColumn): boolean =>
  samples.every(({ values }) => values.every(isDatetime));

function findOutsideTime({ samples = [] }: TimeColumn): { window: Range; time: number } | undefined {
  for (const { window, values } of samples) {
    const [start, end] = [convertFromUnix(window.startTime), convertFromUnix(window.endTime)];
    const time = values.filter(isDatetime).find((value) => value < start || value >= end);
    if (time !== undefined) return { window, time: Math.floor(toUnix(time)) };
  }
  return undefined;
}

function checkColumns(
  allColumns: readonly TimeColumn[],
  [flow]: readonly Flow[],
  { text }: GridContext,
): TextProblem | undefined {
  // The operator prefers the first datetime column, and keys precede aggregates such as max(At).
  const keys = allColumns.filter(({ value }) => !value.aggregate);
  const columns = keys.some(holdsDatetimes) ? keys : allColumns;
  if (columns.some((column) => holdsDatetimes(column) && !findOutsideTime(column))) return undefined;
  const column = columns.find(holdsDatetimes) ?? columns.at(-1);
  const node = column?.value.node ?? column?.flow.bounds[0]?.node;
  const quoted = node ? `\`${quoteNode(text, node)}\`` : '';
  const outside = column && findOutsideTime(column);
  if (node && column && outside)
    return {
      severity: 'warning',
      code: 'TimeOutsideWindow',
      offset: node.offset,
      message: `${GENERATED_NAME.test(column.name) ? quoted : column.name} is ${formatTime(outside.time)} in a row of the window ${formatRange(outside.window)}, so the row is taken for another window's. Use a time inside the window, such as _startTime, or set spec.replaceWhere.`,
    };
  return {
    severity: 'warning',
    code: 'NoTimeColumn',
    offset: (flow?.projection ?? flow?.bounds[0]?.node)?.offset ?? 0,
    message:
      'No datetime column of the result identifies the window, so its rows cannot be dated, verified or recomputed. Add `| extend Timestamp = _startTime`.',
  };
}
