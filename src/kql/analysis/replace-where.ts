// Which rows of a table are a rule's own, for one window.
import type { InferredPredicate, Predicate } from '../../model/ledger/rows.ts';
import type { Rule } from '../../model/api/rule.ts';
import { getNominalLengthMs } from '../../model/time/grid.ts';
import type { Projection } from './columns.ts';
import { findDiagnostics } from './diagnostics.ts';
import { findUsedLabels } from './labels.ts';
import { type ColumnBin, listColumnBins } from './time-bins.ts';
import { getDepthChange, type Token, tokenizeKql, usesName } from '../syntax/lexer.ts';

const MAX_SELECTOR_BYTES = 400;
const TIME_SHIFT = /^([-+]|now|ago|datetime_add|datetime_utc_to_local|datetime_local_to_utc)$/;
const REMOTE_FUNCTIONS = ['cluster', 'database', 'external_table', 'externaldata'];

/**
 * Infers a predicate from the body's text. It is not used to delete rows until it has been checked against the data.
 */
export function inferPredicate(rule: Rule, projection: Projection): InferredPredicate | undefined {
  const filled = projection.filter(({ optional }) => !optional || rule.reads.columnsMayVary);
  const tokens = tokenizeKql(rule.body);
  const time = selectTimeColumn(
    rule,
    tokens,
    filled.filter(({ type }) => type === 'datetime'),
  );
  const labels = findUsedLabels(tokens, rule.labels).flatMap(([variable, value]) =>
    filled
      .filter(({ name, type }) => type === 'string' && isTiedTo(tokens, name, variable))
      .map(({ column }): [string, string] => [column, value]),
  );
  // An overlay may inline a label's value where another body would use the variable.
  const pasted = filled.flatMap(({ name, type, column }): [string, string][] => {
    const [value = '', other] = type === 'string' ? findComparedStrings(tokens, name) : [];
    return other === undefined && Object.values(rule.labels).includes(value) && value !== '' ? [[column, value]] : [];
  });
  return time && { timeColumn: time.column, labels: [...new Map([...pasted, ...labels])] };
}

/** Whether the body assigns `variable` to `column`, or tests them for equality. */
function isTiedTo(tokens: readonly Token[], column: string, variable: string): boolean {
  return tokens.some(({ text }, index) => {
    const sides = [tokens[index - 1], tokens[index + 1]].map((side) =>
      side?.kind === 'name' ? side.value : undefined,
    );
    return (text === '=' || text === '==') && sides.includes(column) && sides.includes(variable);
  });
}

/**
 * The column that is set to `_startTime`, or else the first. If that is a bin of several windows, a bin of the same input
 * that is no longer than a window is preferred.
 */
function selectTimeColumn({ grid }: Rule, tokens: readonly Token[], times: Projection): Projection[number] | undefined {
  const tied = times.filter(({ name }) => isTiedTo(tokens, name, '_startTime'));
  if (tied.length > 0) return tied.find(({ name }) => !mayShiftTime(tokens, name)) ?? tied[0];
  const [first] = times;
  const fitsWindow = ({ bins }: ColumnBin): boolean => getNominalLengthMs(bins) <= getNominalLengthMs(grid);
  const columnBins = listColumnBins(tokens);
  const firstBins = columnBins.filter(({ column }) => column === first?.name);
  if (firstBins.some(fitsWindow)) return first;
  const finer = columnBins.filter((bin) => fitsWindow(bin) && bin.input === firstBins[0]?.input);
  return times.find(({ name }) => finer.some(({ column }) => column === name)) ?? first;
}

/**
 * The selector to record for the rule's version. A later version cannot test it against this body's result, so there is
 * none if the text suggests that rows are stamped outside their window.
 */
export function inferRowSelector(rule: Rule, projection: Projection): InferredPredicate | undefined {
  const selector = rule.replaceWhere ? undefined : inferPredicate(rule, projection);
  if (!selector || Buffer.byteLength(JSON.stringify(selector)) > MAX_SELECTOR_BYTES) return undefined;
  const name = projection.find(({ column }) => column === selector.timeColumn)?.name;
  const isBinTooLong = findDiagnostics(rule).some(({ code }) => code === 'BinSplit');
  return isBinTooLong || mayShiftTime(tokenizeKql(rule.body), name) ? undefined : selector;
}

/** Whether an expression that is assigned to `column` uses arithmetic or the current time. */
function mayShiftTime(tokens: readonly Token[], column?: string): boolean {
  let depth: number | undefined;
  return tokens.some((token, index) => {
    if (depth === undefined) {
      if (token.text === '=' && tokens[index - 1]?.value === column) depth = 0;
      return false;
    }
    depth += getDepthChange(token);
    if (depth < 0 || (depth === 0 && [',', '|', ';', 'by'].includes(token.text))) depth = undefined;
    return TIME_SHIFT.test(token.text);
  });
}

/** The strings in filters of the form `column == "string"`. With an `or` in the body, none is sure to hold. */
function findComparedStrings(tokens: readonly Token[], column: string): Set<string> {
  if (usesName(tokens, 'or')) return new Set();
  const found = tokens.filter(
    ({ kind }, index) =>
      kind === 'string' &&
      tokens[index - 1]?.text === '==' &&
      tokens[index - 2]?.value === column &&
      ['where', 'and'].includes(tokens[index - 3]?.text ?? ''),
  );
  return new Set(found.map(({ value }) => value));
}

/** `override` is a request's own `replaceWhere`. */
export function selectPredicate(rule: Rule, projection: Projection, override: string = ''): Predicate | undefined {
  const text = override.trim() || rule.replaceWhere;
  return text ? { text } : inferPredicate(rule, projection);
}

/** The body's label variables, and its columns compared with a label's value, that `predicate` does not use. */
export function findOmittedLabels(rule: Rule, projection: Projection, predicate: string): string[] {
  const variables = findUsedLabels(tokenizeKql(rule.body), rule.labels);
  const pasted = (inferPredicate(rule, projection)?.labels ?? []).filter(([, value]) =>
    variables.every(([, other]) => other !== value),
  );
  const tokens = tokenizeKql(predicate);
  return [...variables, ...pasted].map(([name]) => name).filter((name) => !usesName(tokens, name));
}

/** Whether the predicate uses none of the body's other columns, if it has any. */
export function usesOnlyTime(projection: Projection, predicate: string): boolean {
  const tokens = tokenizeKql(predicate);
  const others = projection.filter(({ type }) => type !== 'datetime');
  return others.length > 0 && !others.some(({ column }) => usesName(tokens, column));
}

/** Validates a user's predicate statically. Returns the error message, if any. */
export function findPredicateProblem(predicate: string): string | undefined {
  const tokens = tokenizeKql(predicate);
  if (!isOneExpression(tokens)) return 'replaceWhere must be a single predicate, with balanced brackets and no | or ;.';
  if (usesName(tokens, '_startTime') || usesName(tokens, '_endTime')) return undefined;
  return 'replaceWhere must use _startTime or _endTime, or it would delete rows of other windows.';
}

/** Why Kusto's `.update` cannot run the body with this predicate, if the text shows it. */
export function findReplaceProblem(rule: Rule, predicate: string): string | undefined {
  const remote = [...tokenizeKql(rule.body), ...tokenizeKql(predicate)].find(
    (token, index, all) =>
      token.kind === 'name' && REMOTE_FUNCTIONS.includes(token.text) && all[index + 1]?.text === '(',
  );
  if (remote)
    return `Replace cannot run a query that uses ${remote.text}(): Kusto's .update reads only its own database.`;
  return predicate === '' ? undefined : findPredicateProblem(predicate);
}

function isOneExpression(tokens: readonly Token[]): boolean {
  let depth = 0;
  return (
    tokens.every(
      (token) => (depth += getDepthChange(token)) > 0 || (depth === 0 && token.text !== '|' && token.text !== ';'),
    ) && depth === 0
  );
}

/** Selectors for rows from before the time column was renamed, or from before a label column was added. */
export function listFormerSelectors(rule: Rule, projection: Projection): InferredPredicate[] {
  const current = inferPredicate(rule, projection);
  if (!current) return [];
  const renamed = projection
    .filter(({ type, optional, column }) => type === 'datetime' && optional && column !== current.timeColumn)
    .map(({ column }) => ({ ...current, timeColumn: column }));
  const unlabeled = [current, ...renamed].flatMap(({ timeColumn, labels }) =>
    labels.map(([column]): InferredPredicate => ({ timeColumn, labels: [[column, '']] })),
  );
  return [...renamed, ...unlabeled];
}
