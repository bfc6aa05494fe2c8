import { describeGrid, isAlignedWith, type Grid, REFERENCE_TIME, getNominalLengthMs } from '../../model/time/grid.ts';
import type { Rule } from '../../model/api/rule.ts';
import { getLabelVariable } from './labels.ts';
import { getDepthChange, splitStatements, type Token, tokenizeKql } from '../syntax/lexer.ts';
import { findTimeBins } from './time-bins.ts';

export interface Diagnostic {
  /** A condition reason, such as WindowUnused. */
  code: string;
  message: string;
  /** The character offset in the body. */
  offset: number;
  /** Code with a warning may be intentional. */
  severity: 'error' | 'warning';
  /** Kusto accepts the body, and its rows will be wrong. */
  givesWrongRows: boolean;
}

/** A spec whose interval is not valid has no grid. */
type Subject = Pick<Rule, 'body' | 'labels' | 'criteria'> & { grid?: Grid };

interface Body {
  rule: Subject;
  tokens: Token[];
  /** The text of a token, or '' past either end. */
  at: (index: number) => string;
  /** For each token, the index of the word that leads its clause, such as `where`, `let` or `by`. */
  clauses: number[];
  /** For each token, the index of the bracket that it is in, or -1. */
  openers: number[];
  /** Uses of names that start with an underscore and that the body does not define, by name. */
  variables: Map<string, number[]>;
}

const WINDOW = ['_startTime', '_endTime'];
const FILTER = '`between (_startTime .. _endTime)`';
const EQUALS = new Set(['==', '!=', '=~', '!~', '=', 'has']);
const ORDERS = new Set(['<', '<=', '>', '>=']);
const ARITHMETIC = new Set(['+', '-']);
const OPERAND_DELIMITERS = new Set(['where', 'filter', 'and', 'or', ',', '|', ';', '=']);
const MAX_OPERAND_TOKENS = 32;
const NOT_COLUMNS = new Set([...WINDOW, 'now', 'ago', 'datetime']);
const USUAL_LABELS = ['region', 'environment', 'env', 'cluster', 'cloud'];

const WRONG_ROWS = { severity: 'error', givesWrongRows: true } as const;
const ERROR = { severity: 'error', givesWrongRows: false } as const;
const WARNING = { severity: 'warning', givesWrongRows: false } as const;

/** Diagnostics for a body that need no KQL parser, ordered by offset. */
export function findDiagnostics(rule: Subject): Diagnostic[] {
  const body = scan(rule);
  return [
    checkHasResult,
    checkUnusedWindow,
    checkFixedWindow,
    checkOpenBounds,
    checkClockReads,
    checkSplitBins,
    checkQuotedVariables,
    checkUnknownVariables,
  ]
    .flatMap((check) => [...check(body)])
    .sort((a, b) => a.offset - b.offset);
}

/**
 * The known name that `name` is a typo of: other case or separators, or one letter added, dropped, changed or swapped.
 */
export function suggestName(name: string, known: readonly string[]): string | undefined {
  const fold = (text: string): string => text.toLowerCase().replace(/[-_]/g, '');
  const a = fold(name);
  return (
    known.find((candidate) => fold(candidate) === a) ??
    known.find((candidate) => {
      const b = fold(candidate);
      if (Math.min(a.length, b.length) < 4) return false;
      let same = 0;
      while (same < a.length && a[same] === b[same]) same++;
      const restsAgree = (skipA: number, skipB: number): boolean => a.slice(same + skipA) === b.slice(same + skipB);
      return (
        restsAgree(1, 0) ||
        restsAgree(0, 1) ||
        restsAgree(1, 1) ||
        (a[same] === b[same + 1] && a[same + 1] === b[same] && restsAgree(2, 2))
      );
    })
  );
}

function scan(rule: Subject): Body {
  const tokens = tokenizeKql(rule.body);
  const at = (index: number): string => tokens[index]?.text ?? '';
  const body: Body = { rule, tokens, at, clauses: [], openers: [], variables: new Map() };
  const defined = new Set<string>();
  const outer: { clause: number; opener: number }[] = [];
  let current = { clause: 0, opener: -1 };
  for (const [index, token] of tokens.entries()) {
    if (getDepthChange(token) < 0) current = outer.pop() ?? current;
    if (token.text === 'by' || ['|', ';', '{'].includes(at(index - 1))) current = { ...current, clause: index };
    body.clauses.push(current.clause);
    body.openers.push(current.opener);
    if (getDepthChange(token) > 0) {
      outer.push(current);
      current = { ...current, opener: index };
    }
    if (token.kind !== 'name' || !token.text.startsWith('_') || at(index - 1) === '.' || at(index + 1) === '(')
      continue;
    const defines =
      ['=', ':'].includes(at(index + 1)) ||
      ['as', 'range'].includes(at(index - 1)) ||
      at(current.clause).startsWith('parse');
    if (defines) defined.add(token.text);
    else body.variables.getOrInsert(token.text, []).push(index);
  }
  for (const name of defined) if (!WINDOW.includes(name)) body.variables.delete(name);
  return body;
}

const getOffset = ({ tokens }: Body, index: number): number => tokens[index]?.offset ?? 0;
const usesOf = ({ variables }: Body, name: string): number[] => variables.get(name) ?? [];

function* checkHasResult({ tokens }: Body): Generator<Diagnostic> {
  const [first, second] = splitStatements(tokens).at(-1) ?? [];
  if (first && second?.kind === 'name' && ['let', 'set', 'declare', 'alias', 'restrict'].includes(first.text)) {
    yield {
      ...ERROR,
      code: 'NoResult',
      offset: first.offset,
      message: `The body ends with a ${first.text} statement, so it has no result. End it with the query to write.`,
    };
  }
}

function* checkUnusedWindow(body: Body): Generator<Diagnostic> {
  const [starts, ends] = [usesOf(body, '_startTime'), usesOf(body, '_endTime')];
  // A misspelt bound has a message of its own.
  if ([...body.variables.keys()].some((name) => !WINDOW.includes(name) && suggestName(name, WINDOW))) return;
  const [only = -1, ...others] = [...starts, ...ends];
  if (only < 0 && !body.tokens.some(({ kind, value }) => kind === 'name' && WINDOW.includes(value))) {
    yield {
      ...WRONG_ROWS,
      code: 'WindowUnused',
      offset: getOffset(body, 0),
      message: `The body uses neither _startTime nor _endTime, so every window reads the same rows. Filter with ${FILTER}.`,
    };
  } else if (
    others.length === 0 &&
    ends.length === 0 &&
    listBounds(body, '_startTime')[0]?.operator.startsWith('>') &&
    body.at(body.clauses[only] ?? -1) === 'where'
  ) {
    yield {
      ...WRONG_ROWS,
      code: 'WindowHasNoEnd',
      offset: getOffset(body, only),
      message: `The filter has no upper bound, so a window also reads the rows of later ones. Use ${FILTER}.`,
    };
  }
}

function* checkFixedWindow({ tokens }: Body): Generator<Diagnostic> {
  for (const [first, name, ...value] of splitStatements(tokens)) {
    if (
      first?.text !== 'let' ||
      !name ||
      !WINDOW.includes(name.value) ||
      value.some((token) => WINDOW.includes(token.value))
    )
      continue;
    yield {
      ...WRONG_ROWS,
      code: 'WindowRedefined',
      offset: name.offset,
      message: `This hides the ${name.value} that the operator sets for each window. Remove the let statement.`,
    };
  }
}

/** A comparison with a window variable. */
interface Bound {
  /** The text of the other side. */
  operand: string;
  /** The token of `operand` next to the operator: a column's name, unless `operand` is an expression. */
  nearestToken: string;
  /** As if `operand` were on the left. It is `between` for the start of a range. */
  operator: string;
  /** The operator's token. */
  index: number;
  /** Something is added to the variable, or subtracted from it. */
  isShifted: boolean;
}

/** The text of the operand that starts at token `first`, and extends in the direction `step`. */
function readOperand({ at, openers }: Body, first: number, step: 1 | -1): string {
  const opener = openers[first - step] ?? -1;
  const parts: string[] = [];
  for (let index = first; parts.length < MAX_OPERAND_TOKENS && (openers[index] ?? -Infinity) >= opener; index += step) {
    if (openers[index] === opener && OPERAND_DELIMITERS.has(at(index))) break;
    parts.push(at(index));
  }
  return (step < 0 ? parts.toReversed() : parts).join(' ');
}

function listBounds(body: Body, variable: string): Bound[] {
  const { at, clauses } = body;
  return usesOf(body, variable).flatMap((use) => {
    const [before, after] = [at(use - 1), at(use + 1)];
    const isShifted = ARITHMETIC.has(before) || ARITHMETIC.has(after);
    const index = before === '(' ? use - 2 : use - 1;
    if (at(index) === 'between' || ORDERS.has(before))
      return {
        operand: readOperand(body, index - 1, -1),
        nearestToken: at(index - 1),
        operator: at(index),
        index,
        isShifted,
      };
    // `Timestamp - _startTime < 1h` compares a duration.
    if (isShifted || !ORDERS.has(after) || NOT_COLUMNS.has(at(use + 2))) return [];
    if (!['where', 'filter'].includes(at(clauses[use] ?? -1))) return [];
    const operator = (after.startsWith('<') ? '>' : '<') + after.slice(1);
    return { operand: readOperand(body, use + 2, 1), nearestToken: at(use + 2), operator, index: use + 1, isShifted };
  });
}

const listExactBounds = (body: Body, variable: string): Bound[] =>
  listBounds(body, variable).filter(({ isShifted }) => !isShifted);

function* checkOpenBounds(body: Body): Generator<Diagnostic> {
  const [starts, ends] = [listExactBounds(body, '_startTime'), listExactBounds(body, '_endTime')];
  // `Opened < _endTime and Closed > _startTime` tests an overlap, so only a column bounded on both sides is certain.
  const [boundedBelow, boundedAbove] = [starts, ends].map((bounds) => new Set(bounds.map(({ operand }) => operand)));
  for (const { operand, index } of ends.filter(({ operator }) => operator === '<')) {
    const message = `_endTime is the window's last instant, so \`< _endTime\` drops rows that no other window reads. Use <= or ${FILTER}.`;
    yield {
      ...(boundedBelow?.has(operand) ? ERROR : WARNING),
      code: 'EndExcluded',
      offset: getOffset(body, index),
      message,
    };
  }
  for (const { index } of starts.filter(({ operator, operand }) => operator === '>' && boundedAbove?.has(operand))) {
    const message = `\`> _startTime\` drops rows stamped on a window's start, and no other window reads them. Use >= or ${FILTER}.`;
    yield { ...WRONG_ROWS, code: 'StartExcluded', offset: getOffset(body, index), message };
  }
}

function* checkClockReads({ tokens, at, clauses }: Body): Generator<Diagnostic> {
  for (const [index, { text, offset }] of tokens.entries()) {
    if (!['now', 'ago'].includes(text) || at(index + 1) !== '(' || at(index - 1) === '.') continue;
    const clause = at(clauses[index] ?? -1);
    const stampsRows =
      text === 'now' &&
      clause !== 'where' &&
      at(index - 1) === '=' &&
      at(index - 3) !== 'let' &&
      at(index + 2) === ')' &&
      !ARITHMETIC.has(at(index + 3));
    yield stampsRows
      ? {
          ...WARNING,
          code: 'ReadsClock',
          offset,
          message:
            "now() is when the window is written, which a retry or a backfill moves. For the window's own time, use _startTime.",
        }
      : {
          ...(clause === 'where' ? WRONG_ROWS : ERROR),
          code: 'ReadsClock',
          offset,
          message: `${text}() depends on when the window runs, so a late window or a backfill gets other rows. Count from _startTime or _endTime.`,
        };
  }
}

/** Checks only columns that are filtered to exactly the window: other bins are histograms, or read earlier time. */
function* checkSplitBins(body: Body): Generator<Diagnostic> {
  const { tokens, at, clauses } = body;
  const { grid } = body.rule;
  if (grid === undefined) return;
  const binsByIndex = findTimeBins(tokens);
  const starts = new Map(listExactBounds(body, '_startTime').map((bound) => [bound.index, bound]));
  const cutToWindow = new Set<string>();
  const finestByClause = new Map<number, { index: number; bins: Grid }>();
  for (const [index, { text }] of tokens.entries()) {
    const start = starts.get(index);
    if (start && !start.operator.startsWith('<')) cutToWindow.add(start.nearestToken);
    else if (['between', '>=', '>'].includes(text)) cutToWindow.delete(at(index - 1));
    const clause = clauses[index] ?? -1;
    // A reassigned column, perhaps converted to local time, is no longer known to lie in the window.
    if (at(index + 1) === '=' && ['extend', 'project'].includes(at(clause))) cutToWindow.delete(text);
    if (at(clause) !== 'by' || at(clauses[clause - 1] ?? -1) !== 'summarize' || !cutToWindow.has(at(index + 2)))
      continue;
    const bins = binsByIndex.get(index);
    if (bins && getNominalLengthMs(bins) < getNominalLengthMs(finestByClause.get(clause)?.bins ?? Infinity))
      finestByClause.set(clause, { index, bins });
  }
  const fits = new Map<string, boolean>();
  for (const { index, bins } of finestByClause.values()) {
    const size = describeGrid(bins);
    if (fits.getOrInsertComputed(size, () => isAlignedWith(grid, bins, REFERENCE_TIME))) continue;
    const message =
      typeof grid === 'number' && typeof bins === 'number'
        ? `A bin of ${size} does not divide the interval of ${describeGrid(grid)}, so one bin is written as several partial rows. Change either.`
        : `Bins of ${size} in UTC cross the edges of windows of ${describeGrid(grid)}, so one bin is written as several partial rows. For one row a window, group by _startTime.`;
    yield { ...WRONG_ROWS, code: 'BinSplit', offset: getOffset(body, index), message };
  }
}

/** Whether a token is the whole value that something is compared with or set to. */
function isValue({ at, openers }: Body, index: number): boolean {
  const opener = openers[index] ?? -1;
  const inList = at(opener) === '(' && (at(opener - 1) === 'in' || at(opener - 2) + at(opener - 1) === 'in~');
  return inList || EQUALS.has(at(index - 1));
}

function* checkQuotedVariables(body: Body): Generator<Diagnostic> {
  const { rule, tokens, at } = body;
  const certain = new Set([...WINDOW, ...Object.keys(rule.labels).map(getLabelVariable)]);
  const likely = new Set([...USUAL_LABELS, ...Object.keys(rule.criteria)].map(getLabelVariable));
  for (const [index, { kind, text, value, offset }] of tokens.entries()) {
    if (text === 'datetime' && at(index + 1) === '(' && WINDOW.includes(at(index + 2))) {
      yield {
        ...ERROR,
        code: 'VariableInLiteral',
        offset,
        message: `datetime() takes only a literal. ${at(index + 2)} is a datetime already: use it as it is.`,
      };
    }
    // A suffix, as in `Name endswith "_region"`, is not a value.
    if (kind !== 'string' || !/^_[\w.]+$/.test(value) || !(isValue(body, index) || WINDOW.includes(value))) continue;
    const variable = value.replace(/^_cluster\./, '_');
    const namesItsColumn = variable.toLowerCase() === `_${at(index - 2).toLowerCase()}`;
    if (!certain.has(variable) && !likely.has(variable) && !namesItsColumn) continue;
    const message = `${text} is plain text: nothing is substituted inside quotes. Write ${variable} without them.`;
    yield { ...(certain.has(variable) ? WRONG_ROWS : ERROR), code: 'QuotedVariable', offset, message };
  }
}

/**
 * Columns may start with an underscore too, so a name counts only if it is a typo of a known one or is used only as a
 * value.
 */
function* checkUnknownVariables(body: Body): Generator<Diagnostic> {
  const { at, openers } = body;
  const labels = Object.keys(body.rule.labels).map(getLabelVariable);
  const known = [...WINDOW, ...labels];
  const isBound = (index: number): boolean =>
    ORDERS.has(at(index - 1)) || at(index - 1) === '..' || at(index + 1) === '..';
  const isColumn = (index: number): boolean =>
    at(index + 1) === 'between' ||
    at(index + 1) === '|' ||
    ORDERS.has(at(index + 1)) ||
    ['by', 'on', 'project'].includes(at(index - 1)) ||
    /^(bin|sum|avg|min|max|dcount|arg_max|arg_min)$/.test(at((openers[index] ?? -1) - 1));
  for (const [name, uses] of body.variables) {
    if (known.includes(name)) continue;
    const intended = suggestName(name, known);
    const values = new Set(uses.filter((index) => isValue(body, index) || isBound(index)));
    const offset = getOffset(body, uses[0] ?? 0);
    const escape = `If it is a column, write ['${name}'].`;
    if (intended) {
      const hint = intended.toLowerCase() === name.toLowerCase() ? 'KQL names are case-sensitive.' : escape;
      for (const index of uses)
        yield {
          ...ERROR,
          code: 'MisspeltVariable',
          offset: getOffset(body, index),
          message: `${name} is not defined. Did you mean ${intended}? ${hint}`,
        };
    } else if (/^_[a-z]/.test(name) && !uses.some((index) => !values.has(index) && isColumn(index))) {
      yield {
        ...(values.size > 0 ? ERROR : WARNING),
        code: 'UnknownVariable',
        offset,
        message: `${name} is not defined. The operator sets ${known.join(', ')}. ${escape}`,
      };
    }
  }
}
