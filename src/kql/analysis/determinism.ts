// How closely two runs of a body over the same rows agree in each column, as inferred from the body's text.
import { getDepthChange, splitStatements, type Token, tokenizeKql } from '../syntax/lexer.ts';

/** From most to least deterministic. An expression has the level of its least deterministic part. */
const LEVELS = [
  'exact',
  /** Added up in any order, so a real differs in its last digits. */
  'rounded',
  /** Collected in any order. */
  'unordered',
  /** A difference of large sums, which loses more digits. */
  'cancelled',
  'estimated',
  /** Taken from any one row of a group. */
  'picked',
  'arbitrary',
] as const;

type Level = (typeof LEVELS)[number];

type Sketch = 'hll' | 'tdigest';

export interface Determinism {
  level: Level;
  /** After `round(x, 2)`, a difference in the last digits of x can become one of 0.01. */
  step: number;
  /** The value is the intermediate state of an estimate. */
  sketch?: Sketch;
}

const EXACT: Determinism = { level: 'exact', step: 0 };

/** The first pattern that matches a name applies. */
type NameTable = [pattern: RegExp, level: Level, sketch?: Sketch][];

const FUNCTIONS: NameTable = [
  [/^(sum|avg)(if)?$/, 'rounded'],
  [/^(make_?(list|set|bag)(_if|_with_nulls)?|make_dictionary|buildschema)$/, 'unordered'],
  [/^(stdev|variance|covariance)p?(if)?$/, 'cancelled'],
  [/^hll(_if|_merge)?$/, 'estimated', 'hll'],
  [/^(tdigest(_merge)?|merge_tdigests?)$/, 'estimated', 'tdigest'],
  [/^(dcount(if|_hll|_intersect)?|percentiles?w?(_\w+)?|(percent)?rank_tdigest)$/, 'estimated'],
  [/^(take_)?any(if)?$/, 'picked'],
  [/^(now|ago|rand|new_guid|cursor_current|extent_id|extent_tags)$/, 'arbitrary'],
];

/** The names that Kusto gives to aggregates that have none. */
const DEFAULT_NAMES: NameTable = [
  [/^(sum|avg)(if)?_/, 'rounded'],
  [/^(list|set|bag|schema)_/, 'unordered'],
  [/^(stdev|variance|covariance)p?(if)?_/, 'cancelled'],
  [/^hll_/, 'estimated', 'hll'],
  [/^(merge_)?tdigests?_/, 'estimated', 'tdigest'],
  [/^(dcount(if)?|percentiles?|approximate_\w+?)_/, 'estimated'],
  [/^any(if)?_/, 'picked'],
];

/** Bodies select arbitrary rows to deduplicate, and aggregates of those rows must still be compared. */
const TOTALS = /^(sum|avg|min|max|count|dcount|hll|tdigest)(_?if|_merge)?$/;
/** Brackets and functions that return one of their arguments. */
const SELECTORS = new Set(['', 'iff', 'iif', 'case', 'coalesce']);
/** Operator parameters, as in `join kind=inner`. */
const PARAMETERS = new Set(['kind', 'default']);
const SEPARATORS = new Set([',', '|', ';', 'by', 'on']);

function getNameDeterminism(table: NameTable, name: string): Determinism {
  const [, level = 'exact', sketch] = table.find(([pattern]) => pattern.test(name)) ?? [];
  return { level, step: 0, sketch };
}

const getWeakerDeterminism = (a: Determinism, b: Determinism): Determinism => ({
  level: LEVELS.indexOf(a.level) > LEVELS.indexOf(b.level) ? a.level : b.level,
  step: Math.max(a.step, b.step),
  sketch: a.sketch ?? b.sketch,
});

/** The parser state inside one pair of brackets. */
interface Frame {
  call: string;
  /** The names that the current expression is assigned to, and its value so far. */
  targets: string[];
  value: Determinism;
  /** The least deterministic value among its expressions. */
  loosest: Determinism;
  names: string[];
}

const createFrame = (call: string): Frame => ({ call, targets: [], value: EXACT, loosest: EXACT, names: [] });

/** `last` is the last token inside the brackets. */
function getResultDeterminism({ call, loosest }: Frame, last?: Token): Determinism {
  if (loosest.level === 'picked' && TOTALS.test(call)) return getNameDeterminism(FUNCTIONS, call);
  if (call === 'round' && loosest.level !== 'exact' && /^[1-9]$/.test(last?.text ?? ''))
    return { ...loosest, step: 10 ** -Number(last?.text) };
  const own = getNameDeterminism(FUNCTIONS, call);
  return { ...getWeakerDeterminism(own, loosest), sketch: SELECTORS.has(call) ? loosest.sketch : own.sketch };
}

/** Follows assignments in one pass. It does not analyze stored functions. */
export function analyzeDeterminism(body: string): (column: string) => Determinism {
  const assigned = new Map<string, Determinism>();
  const called = new Set<Level | Sketch>();
  const keys = new Set<string>();
  let picksAll = false;

  const known = (name: string): Determinism => {
    const byDefault = getNameDeterminism(DEFAULT_NAMES, name);
    return assigned.get(name) ?? (called.has(byDefault.sketch ?? byDefault.level) ? byDefault : EXACT);
  };
  const endExpression = (frame: Frame): void => {
    for (const name of frame.targets) {
      // An earlier value may be another leg of a union.
      const earlier = assigned.get(name) ?? EXACT;
      const value = earlier.level === 'picked' ? frame.value : getWeakerDeterminism(earlier, frame.value);
      assigned.set(name, { ...value, sketch: frame.value.sketch });
    }
    Object.assign(frame, { loosest: getWeakerDeterminism(frame.loosest, frame.value), targets: [], value: EXACT });
  };
  const close = (inner: Frame, outer: Frame, last?: Token, next?: Token): void => {
    endExpression(inner);
    const own = getNameDeterminism(FUNCTIONS, inner.call);
    called.add(own.sketch ?? own.level);
    // Several names are assigned at once, as in (P50, P95) = percentiles(...).
    if (next?.text === '=') outer.targets = inner.names;
    else if (own.level === 'picked' && outer.targets.length === 0) {
      picksAll ||= last?.text === '*';
      for (const name of inner.names) assigned.set(name, getWeakerDeterminism(known(name), own));
    } else outer.value = getWeakerDeterminism(outer.value, getResultDeterminism(inner, last));
  };

  for (const tokens of splitStatements(tokenizeKql(body))) {
    const outers: Frame[] = [];
    let frame = createFrame('');
    let inKeys = false;
    tokens.forEach((token, index) => {
      const [previous, next] = [tokens[index - 1], tokens[index + 1]];
      const isName = token.kind === 'name' && previous?.text !== '.';
      if (getDepthChange(token) > 0) {
        outers.push(frame);
        frame = createFrame(previous?.kind === 'name' ? previous.value : '');
      } else if (getDepthChange(token) < 0) {
        const inner = frame;
        frame = outers.pop() ?? createFrame('');
        close(inner, frame, previous, next);
      } else if (SEPARATORS.has(token.text)) {
        endExpression(frame);
        if (token.text !== ',') inKeys = token.text === 'by';
      } else if (isName && next?.text === '=') {
        if (!PARAMETERS.has(token.text)) frame.targets = [token.value];
      } else if (isName) {
        if (inKeys) keys.add(token.value);
        frame.names.push(token.value);
        // A call of a built-in function is evaluated when its brackets close.
        if (next?.text !== '(' || assigned.has(token.value))
          frame.value = getWeakerDeterminism(frame.value, known(token.value));
      }
    });
    endExpression(frame);
  }
  return (column) => {
    const isPicked = picksAll && !assigned.has(column) && !keys.has(column) && known(column).level === 'exact';
    return isPicked ? { level: 'picked', step: 0 } : known(column);
  };
}
