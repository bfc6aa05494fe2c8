// Sources that the window does not bound.
import type { TextProblem } from '../problem.ts';
import { quoteNode, WINDOW_FILTER } from './context.ts';
import { type Flow, hasTimeKey, isBounded, isStamped, isWindowed } from './flow.ts';

/** The names of a table's columns, if a schema has the table. */
export type ColumnLookup = (table: string) => readonly string[] | undefined;

interface Fault {
  severity: TextProblem['severity'];
  cause: string;
  /** A remedy other than a filter. */
  alternative?: string;
}

export function findSourceProblems(text: string, flows: readonly Flow[], getColumnNames?: ColumnLookup): TextProblem[] {
  const windowedSources = new Set(
    flows.flatMap((flow) => (flow.source && !flow.lookedUp && isWindowed(flow) ? quoteNode(text, flow.source) : [])),
  );
  return flows.flatMap((flow) => {
    if (!flow.source) return [];
    const name = quoteNode(text, flow.source);
    const fault =
      checkBounds(flow, name, windowedSources) ?? checkTimeUse(flow, name, getColumnNames?.(flow.source.name ?? ''));
    if (!fault) return [];
    const { severity, cause, alternative = '' } = fault;
    const message = `${cause} Filter it with ${WINDOW_FILTER}.${alternative}`;
    return { severity, code: 'SourceUnbounded', offset: flow.source.offset, message };
  });
}

function checkBounds(flow: Flow, name: string, windowedSources: ReadonlySet<string>): Fault | undefined {
  const [lower, upper] = [isBounded(flow, 'lower'), isBounded(flow, 'upper')];
  if (upper && (lower || flow.lookedUp)) return undefined;
  if (flow.lookedUp) {
    const holdsEvents = lower || flow.totalled || flow.timed || windowedSources.has(name);
    const cause = `The window does not bound ${name}, so the result depends on when the window runs.`;
    return holdsEvents ? { severity: 'warning', cause } : undefined;
  }
  if (lower)
    return { severity: 'error', cause: `${name} has no upper bound, so a window also reads the rows of later ones.` };
  if (!upper) {
    if (flow.roster && isStamped(flow) && !windowedSources.has(name)) return undefined;
    return { severity: 'warning', cause: `The window does not bound ${name}, so every window reads all of it.` };
  }
  const isAsOf = isStamped(flow) || (windowedSources.size > 0 && flow.groupings.length > 0);
  const repeats = flow.bounds.some(({ column }) => hasTimeKey(flow, column));
  // A total or a latest state as of the window's end is valid, if its row identifies that window.
  if (isAsOf && !repeats) return undefined;
  return {
    severity: repeats && !isAsOf ? 'error' : 'warning',
    cause: `${name} has no lower bound, so every window writes the earlier ones again.`,
  };
}

/** A source that is matched with the window's rows by key alone, and whose time column reaches the result. */
function checkTimeUse(flow: Flow, name: string, columnNames: readonly string[] | undefined): Fault | undefined {
  if (!flow.bounds.every(({ subqueryTimes }) => subqueryTimes)) return undefined;
  const usedNames = new Set([...flow.groupings.flat(), ...flow.columns.values()].flatMap(({ inputs }) => inputs));
  // With a schema, it is certain that the source has the column, and without a projection the result keeps it.
  const isKept = (alias: string, column: string): boolean =>
    Boolean(columnNames) && !flow.projection && alias === column;
  const used = [
    ...(flow.timeAliases ?? []),
    ...flow.bounds.flatMap(({ subqueryTimes = [] }) => subqueryTimes.map((column) => ({ alias: column, column }))),
  ].find(
    ({ alias, column }) => (usedNames.has(alias) || isKept(alias, column)) && (columnNames?.includes(column) ?? true),
  );
  if (!used) return undefined;
  const isAmbiguous = flow.bounds.length === 0 && used.alias === used.column && !columnNames;
  return {
    severity: 'warning',
    cause: `The window does not bound ${name}, and the result takes ${used.alias} from it, so it has rows of any time.`,
    alternative: isAmbiguous ? ` If it has no ${used.column}, make it the right side of the join.` : '',
  };
}
