// Compares a table with a body's result inside Kusto. Rows are paired by a hash of the values that must be equal, and
// the other values of each pair must be within a tolerance. Only counts are returned.
import { iterateWindows } from '../../model/time/grid.ts';
import type { Range } from '../../model/time/ranges.ts';
import type { Comparison, Predicate } from '../../model/ledger/rows.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Projection } from '../analysis/columns.ts';
import { canCompareRanges } from '../analysis/scan/scan-rule.ts';
import { listRangeColumns } from '../analysis/scan/window-filter.ts';
import { formatDatetimeLiteral, formatTableReference, quoteName, formatWindowLiterals } from '../syntax/literals.ts';
import { buildCondition, joinWithOr } from './predicate.ts';
import { type Determinism, analyzeDeterminism } from '../analysis/determinism.ts';
import { appendOperators, buildProjectionOperators, chooseVariablePrefix, buildWindowLegs } from './window-query.ts';

const TICKS_PER_MS = 10_000;
/** `strcat` takes at most 64 arguments. */
const PARTS_PER_CALL = 30;

/** Tolerances, as fractions of a measure's size. */
const TOLERANCES: Partial<Record<Determinism['level'], number>> = { cancelled: 1e-6, estimated: 0.05 };
const ROUNDING = 1e-11;
/** Values that cancel out leave a remainder that is only rounding error. */
const NOISE = 1e-9;
/** The percentiles by which two `tdigest` values are compared. */
const TDIGEST_PERCENTILES = [1, 25, 50, 75, 95, 100];

/** A real-valued expression whose values may differ by a fraction of their size. */
export interface Measure {
  expression: string;
  tolerance: number;
  /** How much a value may change because the body rounds it. */
  step: number;
}

/** How rows are compared. `keys` are string expressions that must be equal. */
export interface Method {
  keys: string[];
  measures: Measure[];
  /** The keys hold the whole value of every column. */
  exact: boolean;
}

/** The result of comparing one window that has rows on either side. */
export interface Fingerprint {
  window: number;
  oldRows: number;
  newRows: number;
  strayRows: number;
  /** The least and the greatest ratio of old rows to new rows among the keys. It is 0 for a key with no new row. */
  minCopies: number;
  maxCopies: number;
  /** Pairs of rows in which a measure differs by more than its tolerance. */
  differentPairs: number;
  /** Keys for which the mean of a measure differs by more than its tolerance. */
  differentMeans: number;
}

/** A dynamic number as a real, or the sum of a dynamic array. */
const sumDynamic = (value: string): string => `coalesce(toreal(array_sum(${value})), toreal(${value}))`;

function selectMethod(column: string, type: string, { level, step, sketch }: Determinism): Partial<Method> {
  const measure = (...expressions: string[]): Measure[] =>
    expressions.map((expression) => ({ expression, tolerance: TOLERANCES[level] ?? ROUNDING, step }));
  if (level === 'picked' || level === 'arbitrary') return {};
  if (type === 'real' || type === 'decimal') return { measures: measure(`toreal(${column})`) };
  if (type === 'dynamic') {
    if (level === 'exact') return { keys: [`dynamic_to_json(${column})`], exact: true };
    // The encoding of a sketch can differ between runs over the same rows.
    if (sketch === 'hll') return { measures: measure(`toreal(dcount_hll(${column}))`) };
    if (sketch === 'tdigest')
      return {
        measures: measure(...TDIGEST_PERCENTILES.map((rank) => sumDynamic(`percentile_tdigest(${column}, ${rank})`))),
      };
    const lengths = [column, `bag_keys(${column})`].map((array) => `tostring(array_length(${array}))`);
    return { keys: level === 'estimated' ? [] : lengths, measures: measure(sumDynamic(column)) };
  }
  if (type === 'string' && level === 'unordered') return { keys: [`tostring(strlen(${column}))`] };
  // The hash cannot contain the separator of the keys.
  if (type === 'string') return level === 'exact' ? { keys: [`tostring(hash(${column}))`], exact: true } : {};
  if (!(level in TOLERANCES)) return { keys: [`tostring(${column})`], exact: true };
  return ['int', 'long', 'timespan'].includes(type) ? { measures: measure(`toreal(tolong(${column}))`) } : {};
}

export function selectComparisonMethod(rule: Rule, projection: Projection): Method {
  const repeatabilityOf = analyzeDeterminism(rule.body);
  const methods = projection
    // A column that the body does not fill may hold an earlier body's values, or none.
    .filter(({ optional }) => !optional || rule.reads.columnsMayVary)
    .map(({ name, column, type }) => selectMethod(quoteName(column), type, repeatabilityOf(name)));
  return {
    keys: methods.flatMap(({ keys = [] }) => keys),
    measures: methods.flatMap(({ measures = [] }) => measures),
    exact: methods.every(({ exact }) => exact),
  };
}

function joined(parts: readonly string[]): string {
  if (parts.length <= PARTS_PER_CALL) return `strcat(${[...parts, '""'].join(', "|", ')})`;
  return joined([joined(parts.slice(0, PARTS_PER_CALL)), ...parts.slice(PARTS_PER_CALL)]);
}

/** A condition that holds if any measure differs between the two expressions that `getOperands` gives for its index. */
function buildDifferenceCondition(measures: readonly Measure[], getOperands: (index: number) => string[]): string {
  return joinWithOr(
    measures.map(({ tolerance, step }, index) => {
      const [a, b] = getOperands(index);
      return `abs(${a} - ${b}) > ${tolerance} * max_of(abs(${a}), abs(${b})) + ${step + NOISE}`;
    }),
  );
}

/**
 * Operators that reduce rows of Window, IsOld, Stray, Key, Value0, Value1 and so on to a fingerprint for each window.
 * Rows that share a key are paired in ascending order of each measure.
 */
function buildPairingOperators(measures: readonly Measure[]): string {
  const lists = measures.flatMap((_, index) => [`Old${index}`, `New${index}`]);
  const collected = measures.map(
    (_, index) =>
      `, Old${index} = make_list_if(Value${index}, IsOld), New${index} = make_list_if(Value${index}, not(IsOld))`,
  );
  const meansDiffer = buildDifferenceCondition(measures, (index) => [
    `array_sum(Old${index}) / OldCount`,
    `array_sum(New${index}) / NewCount`,
  ]);
  const pairDiffers = buildDifferenceCondition(measures, (index) => [`Old${index}`, `New${index}`]);
  const expansion =
    measures.length === 0
      ? 'extend Pair = 0'
      : `extend ${lists.map((list) => `${list} = array_sort_asc(${list})`).join(', ')}
| mv-expand with_itemindex = Pair ${lists.map((list) => `${list} to typeof(real)`).join(', ')}`;
  return `
| summarize OldCount = countif(IsOld), NewCount = countif(not(IsOld)), StrayCount = sum(Stray)${collected.join('')} by Window, Key
| extend Copies = iff(NewCount == 0, 0.0, toreal(OldCount) / NewCount), MeansDiffer = ${meansDiffer}
| ${expansion}
| summarize OldRows = sumif(OldCount, Pair == 0), NewRows = sumif(NewCount, Pair == 0), StrayRows = sumif(StrayCount, Pair == 0),
  MinCopies = min(Copies), MaxCopies = max(Copies), DifferentPairs = countif(${pairDiffers}),
  DifferentMeans = countif(Pair == 0 and MeansDiffer) by Window`;
}

/** Adjacent windows of one length. `index` is that of the first. */
interface WindowRun extends Range {
  index: number;
  windowMs: number;
}

/** The ranges that a comparison reads with one leg each, and the column that assigns their rows to windows. */
export function groupIntoRuns(
  rule: Rule,
  projection: Projection,
  predicate: Predicate,
  windows: readonly Range[],
): { runs: WindowRun[]; timeColumn?: string } {
  const [column, other] = canCompareRanges(rule, projection, predicate) ? (listRangeColumns(predicate) ?? []) : [];
  const timeColumn = other === undefined ? column : undefined;
  const runs: WindowRun[] = [];
  for (const [index, { startTime, endTime }] of windows.entries()) {
    const [last, windowMs] = [runs.at(-1), endTime - startTime];
    if (timeColumn !== undefined && last?.endTime === startTime && last.windowMs === windowMs) last.endTime = endTime;
    else runs.push({ startTime, endTime, index, windowMs });
  }
  return { runs, timeColumn };
}

const formatMarks = (prefix: string, index: string | number, isOld: boolean, stray: string = '0'): string =>
  `extend ${prefix}Index = ${index}, ${prefix}IsOld = ${isOld}, ${prefix}Stray = ${stray}`;

/** The query returns the fields of `Fingerprint`. */
export function buildComparisonQuery(
  rule: Rule,
  projection: Projection,
  predicate: Predicate,
  windows: readonly Range[],
  method: Method,
  { tableExists, tableFunction }: { tableExists: boolean; tableFunction?: string },
): string {
  const own = chooseVariablePrefix(rule, predicate, projection);
  const before = tableExists ? `let ${own}Table = ${formatTableReference(rule.table)}; ` : '';
  const { runs, timeColumn = '' } = groupIntoRuns(rule, projection, predicate, windows);
  const { statements, legs } = buildWindowLegs(rule, runs, {
    predicate,
    before,
    tableExists,
    tableFunction,
    operators: buildProjectionOperators(projection),
  });
  const sides = runs.flatMap((run, legIndex) => {
    const { startTime, endTime, windowMs } = run;
    const matches = buildCondition(predicate, formatWindowLiterals(run));
    const elapsedTicks = `tolong(${quoteName(timeColumn)} - ${formatDatetimeLiteral(startTime)})`;
    const index =
      endTime - startTime === windowMs ? run.index : `${run.index} + ${elapsedTicks} / ${windowMs * TICKS_PER_MS}`;
    return [
      // A predicate that is null takes the second branch.
      `(${legs[legIndex]}\n| ${formatMarks(own, index, false, `iff(${matches}, 0, 1)`)})`,
      ...(tableExists ? [`(${own}Table | where ${matches} | ${formatMarks(own, index, true)})`] : []),
    ];
  });
  return statements + buildFingerprintQuery(own, sides, method);
}

/** Compares the body's rows for each window of `ranges`, as the old rows, with one scan of each range. */
export function buildScanComparisonQuery(
  rule: Rule,
  projection: Projection,
  ranges: readonly Range[],
  method: Method,
): string {
  const own = chooseVariablePrefix(rule, undefined, projection);
  const windows = [...iterateWindows(ranges, rule.grid)];
  const { statements, legs } = buildWindowLegs(rule, [...windows, ...ranges], {
    operators: buildProjectionOperators(projection),
  });
  const sides = legs.map((leg, index) => `(${leg}\n| ${formatMarks(own, 0, index < windows.length)})`);
  return statements + buildFingerprintQuery(own, sides, method);
}

function buildFingerprintQuery(own: string, sides: readonly string[], { keys, measures }: Method): string {
  const values = measures.map((_, index) => `${own}Value${index}`);
  const evaluated = measures.map(({ expression }, index) => `${values[index]} = ${expression}`);
  // Null, NaN and the infinities cannot be subtracted, so they count as keys.
  const special = values.map((value) => `iff(isfinite(${value}), "finite", tostring(${value}))`);
  const finite = values.map((value, index) => `, Value${index} = iff(isfinite(${value}), ${value}, 0.0)`);
  const key = `${own}Key = hash(${joined([...keys, ...special])})`;
  return `union ${sides.join(',\n')}${appendOperators('extend', evaluated)}
| extend ${key}
| project Window = ${own}Index, IsOld = ${own}IsOld, Stray = ${own}Stray, Key = ${own}Key${finite.join('')}${buildPairingOperators(measures)}`;
}

export function compareFingerprints(
  windows: readonly Range[],
  { exact }: Method,
  fingerprints: readonly Fingerprint[],
): Comparison[] {
  const byWindow = new Map(fingerprints.map((fingerprint) => [fingerprint.window, fingerprint]));
  return windows.map(({ startTime, endTime }, index) => {
    const fingerprint = byWindow.get(index);
    if (!fingerprint)
      return { startTime, endTime, oldRows: 0, newRows: 0, strayRows: 0, same: true, exact, doubled: false };
    const { oldRows, newRows, strayRows, minCopies, maxCopies, differentPairs, differentMeans } = fingerprint;
    const copies = minCopies === maxCopies ? minCopies : 0;
    return {
      startTime,
      endTime,
      oldRows,
      newRows,
      strayRows,
      same: copies === 1 && differentPairs === 0,
      exact,
      doubled: Number.isInteger(copies) && copies >= 2 && differentMeans === 0,
    };
  });
}
