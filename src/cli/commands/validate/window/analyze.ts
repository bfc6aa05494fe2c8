// How a body uses its window: which sources it bounds, what the bounds admit, and which time its rows carry.
import type { Grid } from '../../../../model/time/grid.ts';
import type { Syntax } from '../language/syntax.ts';
import type { TextProblem } from '../problem.ts';
import { findBoundProblems } from './check-bounds.ts';
import { type ColumnLookup, findSourceProblems } from './check-sources.ts';
import { analyzeTimeColumns, type TimeColumnAnalysis } from './check-time-columns.ts';
import { createGridContext } from './context.ts';
import { type Flow, getSourceName } from './flow.ts';
import type { Scope } from './scope.ts';
import { analyzeTabularExpression, analyzeStatements } from './tables.ts';
import { WINDOW_END, WINDOW_START } from './values.ts';

// Without a schema, only its name shows that a stored function gives a union columns and no rows.
const EMPTY_FUNCTION_NAME = /(?<!no[nt]_?)empty|schema$/i;

type FunctionParser = (name: string) => Syntax[] | undefined;

export interface WindowOptions {
  /** Without it, only the sources are checked. */
  grid?: Grid;
  /** The rule has a spec.replaceWhere. */
  hasPredicate: boolean;
  /** The rule's database, if its schema is known. */
  database?: {
    getColumnNames: ColumnLookup;
    parseFunction: FunctionParser;
  };
}

export function analyzeWindowUse(
  text: string,
  statements: readonly Syntax[],
  { grid, hasPredicate, database }: WindowOptions,
): TimeColumnAnalysis {
  const isEmptySource = (name: string): boolean =>
    database ? readsNoTable(name, database.parseFunction, []) : EMPTY_FUNCTION_NAME.test(name);
  const flows = traceFlows(statements, isEmptySource);
  const sourceProblems = findSourceProblems(text, flows.all, database?.getColumnNames);
  if (grid === undefined) return { problems: deduplicate(sourceProblems), shiftedColumns: [] };
  const context = createGridContext(text, grid);
  const boundProblems = findBoundProblems(flows.all, context);
  const { problems, shiftedColumns } = analyzeTimeColumns(flows.result, context, hasPredicate);
  // Wrong bounds also give wrong times, which are then no mistake of their own.
  const timeProblems = problems.filter(({ code }) => code === 'NoTimeColumn' || boundProblems.length === 0);
  return { problems: deduplicate([...sourceProblems, ...boundProblems, ...timeProblems]), shiftedColumns };
}

/** Whether `name` is a stored function that reads no table, even through others. `callers` ends a recursion. */
function readsNoTable(name: string, parseFunction: FunctionParser, callers: readonly string[]): boolean {
  const body = callers.includes(name) ? undefined : parseFunction(name);
  if (!body) return false;
  return traceFlows(body, () => false).all.every(
    ({ source }) => !source || readsNoTable(getSourceName(source), parseFunction, [...callers, name]),
  );
}

/** `all` also has the flows of subqueries. */
function traceFlows(
  statements: readonly Syntax[],
  isEmptySource: Scope['isEmptySource'],
): { result: Flow[]; all: Flow[] } {
  const scope: Scope = { names: new Map(), subqueries: [], flowsOf: analyzeTabularExpression, isEmptySource };
  scope.names.set('_startTime', { scope, value: WINDOW_START }).set('_endTime', { scope, value: WINDOW_END });
  const result = [...new Set(analyzeStatements(statements, scope))];
  return { result, all: [...new Set([...result, ...scope.subqueries])] };
}

function deduplicate(problems: readonly TextProblem[]): TextProblem[] {
  return [...new Map(problems.map((problem) => [`${problem.code} ${problem.offset}`, problem])).values()];
}
