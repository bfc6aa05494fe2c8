// A rule's body for one or more windows, and the commands that write its rows.
import { countWindows, iterateWindows } from '../../model/time/grid.ts';
import type { Range } from '../../model/time/ranges.ts';
import type { Predicate } from '../../model/ledger/rows.ts';
import type { Rule } from '../../model/api/rule.ts';
import { MAX_WINDOWS_PER_COMMAND, MAX_WINDOWS_PER_REWRITE, MAX_WINDOWS_PER_SCAN } from '../../model/api/spec.ts';
import { formatTime } from '../../model/time/time.ts';
import type { Projection } from '../analysis/columns.ts';
import { getLabelVariable } from '../analysis/labels.ts';
import { splitStatements, type Token, tokenizeKql, usesName } from '../syntax/lexer.ts';
import { formatTableReference, quoteName, formatStringLiteral, formatWindowLiterals } from '../syntax/literals.ts';
import { isolateEarlierRows } from './earlier-rows.ts';
import { buildWindowsCondition, tokenizePredicate, QueryTextError } from './predicate.ts';

/**
 * One command, as an attempt sends it. The range is one or more windows. Only a rewrite has a `predicate`.
 * With `deletesNothing`, a Replace keeps even the rows that its predicate matches.
 */
export type Write = { rule: Rule; range: Range; projection: Projection } & (
  | { kind: 'Append'; tag: string; backdate: boolean; predicate?: Predicate }
  | { kind: 'Replace'; predicate: Predicate; deletesNothing?: boolean }
);

/** A body, split into parts so that it can be wrapped. */
interface Parts {
  /** The text before the last statement. */
  declarations: string;
  /** The `set` and `alias` statements, which are not allowed in a function, and the declarations without them. */
  hoisted: string;
  inner: string;
  /** The last statement, without comments or a semicolon after it, so that operators can follow. */
  result: string;
  /** The bracketed names, which are the only way to use a label such as a/b. */
  bracketed: Token[];
}

const partsByRule = new WeakMap<Rule, Parts>();

function getBodyParts(rule: Rule): Parts {
  return partsByRule.getOrInsertComputed(rule, () => splitBody(rule.body));
}

function splitBody(text: string): Parts {
  const body = text.replace(/^\ufeff/, '');
  const tokens = tokenizeKql(body);
  const all = splitStatements(tokens);
  const startOf = (statement?: Token[]): number => statement?.[0]?.offset ?? 0;
  const textOf = (statement: Token[] = []): string =>
    body.slice(startOf(statement), (statement.at(-1)?.offset ?? 0) + (statement.at(-1)?.text.length ?? 0));
  let [hoisted, inner] = ['', body.slice(0, startOf(all[0]))];
  all.slice(0, -1).forEach((statement, index) => {
    const upToNext = body.slice(startOf(statement), startOf(all[index + 1]));
    if (['set', 'alias'].includes(statement[0]?.text ?? '')) {
      hoisted += `${textOf(statement)}; `;
      inner += upToNext.slice(textOf(statement).length).replace(/[^\n]/g, '');
    } else inner += upToNext;
  });
  return {
    declarations: body.slice(0, startOf(all.at(-1))),
    hoisted,
    inner,
    result: textOf(all.at(-1)),
    bracketed: tokens.filter((token) => token.kind === 'name' && token.text.startsWith('[')),
  };
}

/** Declares the variables of the cluster labels. */
export function buildLabelStatements(rule: Rule, predicate?: Predicate): string {
  const readers = [...getBodyParts(rule).bracketed, ...tokenizePredicate(predicate)];
  const declare = ([label, value]: [string, string]): string => {
    const variable = getLabelVariable(label);
    if (/^\w+$/.test(variable)) return `let ${variable}=${formatStringLiteral(value)}; `;
    // Kusto may refuse a name such as a/b, and that must not break rules that never use it.
    return usesName(readers, variable) ? `let ${quoteName(variable)}=${formatStringLiteral(value)}; ` : '';
  };
  return Object.entries(rule.labels).map(declare).join('');
}

/** A prefix for generated variables and columns that occurs in none of the user's names. */
export function chooseVariablePrefix(rule: Rule, predicate?: Predicate, projection: Projection = []): string {
  const theirs = [rule.body, rule.table, JSON.stringify([predicate, projection])].join();
  const longest = [...theirs.matchAll(/SummaryRule(_*)/g)].reduce(
    (most, [, run = '']) => Math.max(most, run.length),
    -1,
  );
  return `SummaryRule${'_'.repeat(longest + 1)}`;
}

export interface WindowLegs {
  /** Ends in a semicolon, or a comment's line break. */
  statements: string;
  /** A tabular expression for each window. */
  legs: string[];
}

interface LegOptions {
  predicate?: Predicate;
  /** Generated statements, which the body's own names cannot shadow. */
  before?: string;
  operators?: string;
  /** If the rule's table exists, a body that reads it sees only the rows that `predicate` assigns to earlier windows. */
  tableExists?: boolean;
  /** The parameters and body of the stored function that has the table's name, if there is one. */
  tableFunction?: string;
}

/**
 * The body for each of `windows`.
 * Everything before the body shares its first line, so that line numbers in Kusto's errors match the user's text.
 */
export function buildWindowLegs(
  rule: Rule,
  windows: readonly Range[],
  { predicate, before = '', operators = '', tableExists = true, tableFunction }: LegOptions = {},
): WindowLegs {
  const ours = buildLabelStatements(rule, predicate) + before;
  const [window] = windows;
  if (window && windows.length === 1) {
    const isolated =
      tableExists && predicate && rule.reads.ownTable
        ? isolateEarlierRows(rule, { predicate, window, prefix: chooseVariablePrefix(rule, predicate), tableFunction })
        : undefined;
    const { declarations, result } = isolated ? splitBody(isolated.body) : getBodyParts(rule);
    const [start, lastTick] = formatWindowLiterals(window);
    return {
      statements: `let _startTime=${start}; let _endTime=${lastTick}; ${ours}${isolated?.statements ?? ''}${declarations}`,
      legs: [result + operators],
    };
  }
  if (!rule.reads.batchable) throw new QueryTextError('This body can only run one window at a time.');
  const name = `${chooseVariablePrefix(rule, predicate)}Window`;
  const { hoisted, lambda } = buildWindowFunction(rule, operators);
  return {
    statements: `${hoisted}${ours}let ${name} = ${lambda};\n`,
    legs: windows.map((window) => `${name}(${formatWindowLiterals(window).join(', ')})`),
  };
}

/** The body as a function of its window. `hoisted` has the statements that must stay outside it. */
export function buildWindowFunction(rule: Rule, operators: string): { hoisted: string; lambda: string } {
  const { hoisted, inner, result } = getBodyParts(rule);
  return { hoisted, lambda: `(_startTime:datetime, _endTime:datetime) { ${inner}${result}${operators}\n}` };
}

/** The rule's query for one window. More operators may be appended. */
export function buildWindowQuery(rule: Rule, window: Range): string {
  const { statements: declared, legs } = buildWindowLegs(rule, [window]);
  return declared + legs.join();
}

export const appendOperators = (operator: string, items: readonly string[]): string =>
  items.length > 0 ? `\n| ${operator} ${items.join(', ')}` : '';

/** Operators that put a result's columns in the table's order. */
function orderAsTable(projection: Projection): string {
  // A column can reappear with no edit of the rule, from a source table or a stored function.
  const orNull = ({ name, type }: Projection[number]): string =>
    `${quoteName(name)}=column_ifexists(${formatStringLiteral(name)}, ${type === 'string' ? '""' : `${type}(null)`})`;
  const names = projection.map(({ name }) => quoteName(name));
  // Reordering, unlike `project`, keeps a column that appears later, so Kusto refuses the write and the columns are
  // matched again.
  return (
    appendOperators('extend', projection.filter(({ optional }) => optional).map(orNull)) +
    appendOperators('project-reorder', names)
  );
}

/**
 * Operators that move a new column from the end to the front. At the end, its values would go into any column of the
 * same type that another writer has just added. At the front, it misaligns the types, and Kusto refuses the write.
 */
function moveNewColumnsFirst(rule: Rule, projection: Projection): string {
  if (!rule.reads.columnsMayVary) return '';
  const own = chooseVariablePrefix(rule, undefined, projection);
  const names = projection.map(({ name }) => quoteName(name));
  return (
    appendOperators(
      'extend',
      names.map((name, index) => `${own}${index}=${name}`),
    ) +
    appendOperators('project-away', names) +
    appendOperators(
      'project-rename',
      names.map((name, index) => `${name}=${own}${index}`),
    )
  );
}

/** Operators that give a result the table's order and names. */
export function buildProjectionOperators(projection: Projection, beforeRenames: string = ''): string {
  const renames = projection
    .filter(({ name, column }) => name !== column)
    .map(({ name, column }) => `${quoteName(column)}=${quoteName(name)}`);
  return orderAsTable(projection) + beforeRenames + appendOperators('project-rename', renames);
}

const buildUnion = (legs: readonly string[]): string => (legs.length > 1 ? `union ${legs.join(',\n')}` : legs.join());

/**
 * The command that writes a range. An empty projection leaves the result's columns as they are. `tableFunction` is
 * the parameters and body of the stored function that has the table's name, if there is one.
 */
export function buildWriteCommand(write: Write, tableFunction?: string): string {
  const { rule, range, projection } = write;
  const count = countWindows([range], rule.grid);
  const maxLegCount = write.predicate ? MAX_WINDOWS_PER_REWRITE : MAX_WINDOWS_PER_COMMAND;
  const maxCount = rule.usesScan ? MAX_WINDOWS_PER_SCAN : maxLegCount;
  if (range.startTime >= range.endTime || count > maxCount)
    throw new QueryTextError(`A command writes 1 to ${maxCount} windows, not ${count}.`);
  const windows = rule.usesScan ? [range] : [...iterateWindows([range], rule.grid)];
  const table = quoteName(rule.table);
  if (write.kind === 'Replace') {
    const { predicate } = write;
    const [oldRows, newRows] = ['OldRows', 'NewRows'].map((name) => chooseVariablePrefix(rule, predicate) + name);
    // Kusto allows only a plain filter of the table here. Whether table() counts is undocumented, so it is used only if needed.
    const oldRowsSource = tableFunction === undefined ? table : formatTableReference(rule.table);
    const condition = write.deletesNothing ? '(false)' : buildWindowsCondition(predicate, range, rule.grid);
    const before = `let ${oldRows} = ${oldRowsSource} | where ${condition}; `;
    const { statements: declared, legs } = buildWindowLegs(rule, windows, { predicate, before, tableFunction });
    return (
      `.update async table ${table} delete ${oldRows} append ${newRows} <| ` +
      `${declared}let ${newRows} = ${buildUnion(legs)}${buildProjectionOperators(projection, moveNewColumnsFirst(rule, projection))};`
    );
  }
  const list = (item: string): string => formatStringLiteral(JSON.stringify([item]), "'");
  const properties = [`tags=${list(`ingest-by:${write.tag}`)}`, `ingestIfNotExists=${list(write.tag)}`];
  if (write.backdate) properties.push(`creationTime='${formatTime(range.startTime)}'`);
  const { statements: declared, legs } = buildWindowLegs(rule, windows, { predicate: write.predicate, tableFunction });
  const rows = declared + buildUnion(legs) + orderAsTable(projection) + moveNewColumnsFirst(rule, projection);
  return `.set-or-append async ${table} with (${properties.join(', ')}) <| ${rows}`;
}
