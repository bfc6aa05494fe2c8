// KQL's functions and binary operators as SQL. Each returns undefined for a form that the sandbox does not cover.
import type { ScalarType } from '../results.ts';
import { NOW, type Scalar, convertScalar, isNumber, parseJson } from './sql.ts';

type Translation = (args: Scalar[], resultType: ScalarType) => string | undefined;

const DAY = 864_000_000_000;

const toTicks = ({ sql, type }: Scalar): string =>
  type === 'datetime' ? `ticks(${sql})` : type === 'int' ? `${sql}::BIGINT` : sql;
const isTime = ({ type }: Scalar): boolean => type === 'datetime' || type === 'timespan';
const all = (args: Scalar[], type: ScalarType): string[] => args.map((arg) => convertScalar(arg, type));
const sameAs =
  (name: string): Translation =>
  (args) =>
    `${name}(${args.map(({ sql }) => sql).join(', ')})`;
const unary =
  (translate: (sql: string) => string): Translation =>
  (args) =>
    args.length === 1 ? translate(args[0].sql) : undefined;
const conversion: Translation = (args, type) => (args.length === 1 ? convertScalar(args[0], type) : undefined);
const isEmpty = ([arg]: Scalar[]): string =>
  arg.type === 'string' || arg.type === 'dynamic' ? `${convertScalar(arg, 'string')} = ''` : `${arg.sql} IS NULL`;

const translateBin: Translation = ([value, size], type) => {
  if (isTime(value) !== isTime(size) || value.type === 'dynamic') return undefined;
  if (type === 'real') return `floor(${value.sql} / ${size.sql}) * ${size.sql}`;
  const floored = `floor_to(${toTicks(value)}, ${toTicks(size)})`;
  return type === 'datetime' ? `from_ticks(${floored})` : floored;
};

const choice: Translation = (args, type) => {
  const branches = args
    .slice(0, -1)
    .map((arg, index) => (index % 2 === 0 ? `WHEN ${arg.sql}` : `THEN ${convertScalar(arg, type)}`));
  return `CASE ${branches.join(' ')} ELSE ${convertScalar(args[args.length - 1], type)} END`;
};

const toDynamic: Translation = ([value]) =>
  value.type === 'string' ? parseJson(value.sql) : convertScalar(value, 'dynamic');

const translateBagPack: Translation = (args) =>
  `json_object(${args.map((arg, index) => convertScalar(arg, index % 2 === 0 ? 'string' : 'dynamic')).join(', ')})`;

// Not Kusto's xxhash64: equal values agree, and that is all that a query may rely on.
const hashOf = (args: Scalar[]): string => `hash(to_json([${all(args, 'string').join(', ')}]))`;
const hash: Translation = ([value, modulus]) =>
  modulus ? `${hashOf([value])}::HUGEINT % ${modulus.sql}` : `wrap_long(${hashOf([value])})`;

const toMicroseconds = (time: string): string => `make_timestamp(floor_to(epoch_ns(${time}), 1000) // 1000)`;

const startOf =
  (unit: string): Translation =>
  ([time, offset]) =>
    `date_trunc('${unit}', ${toMicroseconds(time.sql)}) + INTERVAL (${offset?.sql ?? 0}) ${unit}`;

/** DuckDB's calendar counts microseconds, so the last tick is restored afterwards. */
const onCalendar = ({ sql }: Scalar, move: (time: string) => string): string =>
  `from_ticks(ticks(${move(toMicroseconds(sql))}) + ticks(${sql}) % 10)`;

const sinceSunday = (time: string): string => `(ticks(${time}) // ${DAY} + 1) % 7 * ${DAY}`;

const JSON_TYPES = {
  OBJECT: 'dictionary',
  ARRAY: 'array',
  VARCHAR: 'string',
  DOUBLE: 'double',
  BIGINT: 'long',
  UBIGINT: 'long',
  BOOLEAN: 'bool',
};

function translateTypeName({ sql, type }: Scalar): string {
  if (type !== 'dynamic') return `'${type}'`;
  const branches = Object.entries(JSON_TYPES).map(([theirs, name]) => `WHEN '${theirs}' THEN '${name}'`);
  return `CASE json_type(${sql}) ${branches.join(' ')} ELSE 'null' END`;
}

// An hll or tdigest value is a nested array, as in Kusto. Here it holds every input value, so its estimates are exact.
const createSketch = (values: string): string => `json_array(json_array(0), to_json(coalesce(${values}, [])))`;
const readSketch = (sketch: string): string => `json_extract(${sketch}, '/1')::VARCHAR[]`;
const collectSketch = (value: Scalar, condition = 'true'): string =>
  createSketch(`list(${convertScalar(value, 'string')}) FILTER (${value.sql} IS NOT NULL AND ${condition})`);
const mergeSketches = unary((sketch) => createSketch(`flatten(list(${readSketch(sketch)}))`));

export const FUNCTIONS: Record<string, Translation> = {
  bin: translateBin,
  floor: translateBin,
  // DuckDB runs on one thread, so an empty window clause follows the input's order.
  row_number: (args) => (args.length === 0 ? 'row_number() OVER ()' : undefined),
  prev: unary((value) => `lag(${value}) OVER ()`),
  next: unary((value) => `lead(${value}) OVER ()`),
  bin_at: ([value, size, origin], type) =>
    type === 'datetime'
      ? `from_ticks(floor_to(${toTicks(value)} - ${toTicks(origin)}, ${size.sql}) + ${toTicks(origin)})`
      : undefined,
  now: (args) => (args.length === 0 ? NOW : undefined),
  ago: unary((span) => `from_ticks(ticks(${NOW}) - ${span})`),
  startofday: startOf('day'),
  startofweek: ([time, offset]) =>
    `from_ticks(floor_to(ticks(${time.sql}), ${DAY}) - ${sinceSunday(time.sql)} + ${offset?.sql ?? 0} * ${7 * DAY})`,
  startofmonth: startOf('month'),
  startofyear: startOf('year'),
  dayofweek: unary(sinceSunday),
  datetime_add: ([period, amount, time]) =>
    onCalendar(time, (sql) => `${sql} + (${amount.sql} || ' ' || ${period.sql})::INTERVAL`),
  datetime_utc_to_local: ([time, zone]) => onCalendar(time, (sql) => `timezone(${zone.sql}, timezone('UTC', ${sql}))`),
  datetime_local_to_utc: ([time, zone]) => onCalendar(time, (sql) => `timezone('UTC', timezone(${zone.sql}, ${sql}))`),
  unixtime_seconds_todatetime: unary((count) => `make_timestamp((${count} * 1000000)::BIGINT)`),
  unixtime_milliseconds_todatetime: unary((count) => `make_timestamp((${count} * 1000)::BIGINT)`),
  hourofday: unary((time) => `ticks(${time}) % ${DAY} // ${DAY / 24}`),
  iff: choice,
  iif: choice,
  case: choice,
  coalesce: (args, type) =>
    `coalesce(${all(args, type)
      .map((sql) => (type === 'string' ? `nullif(${sql}, '')` : sql))
      .join(', ')})`,
  not: unary((value) => `NOT ${value}`),
  isnull: unary((value) => `${value} IS NULL`),
  isnotnull: unary((value) => `${value} IS NOT NULL`),
  isempty: isEmpty,
  isnotempty: (args) => `NOT (${isEmpty(args)})`,
  ...Object.fromEntries(
    ['tostring', 'toreal', 'todouble', 'tolong', 'toint', 'tobool', 'todatetime', 'totimespan', 'toguid'].map(
      (name) => [name, conversion],
    ),
  ),
  parse_json: toDynamic,
  todynamic: toDynamic,
  bag_pack: translateBagPack,
  pack: translateBagPack,
  pack_array: (args) => `json_array(${all(args, 'dynamic').join(', ')})`,
  array_length: unary((array) => `CASE json_type(${array}) WHEN 'ARRAY' THEN json_array_length(${array}) END`),
  array_sum: unary((array) => `list_sum(TRY_CAST(${array} AS DOUBLE[]))`),
  array_sort_asc: unary((array) => `to_json(list_sort(${array}::DOUBLE[]))`),
  dcount_hll: unary((sketch) => `len(list_distinct(${readSketch(sketch)}))`),
  percentile_tdigest: ([sketch, rank, type]) => {
    const values = `list_sort(TRY_CAST(${readSketch(sketch.sql)} AS DOUBLE[]))`;
    return type ? undefined : `to_json(${values}[greatest(1, ceil(len(${values}) * ${rank.sql} / 100))::BIGINT])`;
  },
  dynamic_to_json: unary((value) => `coalesce(json_normalize(${value}), 'null')`),
  bag_keys: unary((bag) => `CASE json_type(${bag}) WHEN 'OBJECT' THEN to_json(json_keys(${bag})) END`),
  gettype: ([value]) => translateTypeName(value),
  isfinite: sameAs('isfinite'),
  isnan: sameAs('isnan'),
  hash,
  hash_xxhash64: hash,
  hash_many: (args) => `wrap_long(${hashOf(args)})`,
  substring: ([text, start, length]) =>
    `substr(${convertScalar(text, 'string')}, ${start.sql} + 1${length ? `, ${length.sql}` : ''})`,
  strcat: (args) => `concat(${all(args, 'string').join(', ')})`,
  strlen: (args) => `length(${convertScalar(args[0], 'string')})`,
  tolower: (args) => `lower(${convertScalar(args[0], 'string')})`,
  toupper: (args) => `upper(${convertScalar(args[0], 'string')})`,
  abs: sameAs('abs'),
  sqrt: sameAs('sqrt'),
  ceiling: sameAs('ceil'),
  round: ([value, digits]) => `round(${value.sql}, ${digits?.sql ?? 0}::INTEGER)`,
  min_of: sameAs('least'),
  max_of: sameAs('greatest'),
};

const plainAggregates: Record<string, (args: Scalar[], filter: string) => string> = {
  count: (args, filter) => `count(${args[0]?.sql ?? '*'})${filter}`,
  // A sum of longs wraps around.
  sum: ([value], filter) => `${value.type === 'long' ? 'wrap_long' : ''}(coalesce(sum(${value.sql})${filter}, 0))`,
  avg: ([value], filter) =>
    isNumber(value.type) ? `coalesce(avg(${value.sql})${filter}, 'NaN')` : `avg(${value.sql})${filter}`,
  min: ([value], filter) => `min(${value.sql})${filter}`,
  max: ([value], filter) => `max(${value.sql})${filter}`,
  stdev: ([value], filter) => `coalesce(stddev_samp(${value.sql})${filter}, 0)`,
  variance: ([value], filter) => `coalesce(var_samp(${value.sql})${filter}, 0)`,
  count_distinct: ([value], filter) => `count(DISTINCT ${value.sql})${filter}`,
  // Exact here, an estimate in Kusto. So are percentiles.
  dcount: ([value], filter) => `count(DISTINCT ${value.sql})${filter}`,
};

const collect =
  (distinct: string): Translation =>
  ([value, limit]) =>
    limit
      ? undefined
      : `coalesce(to_json(list(${distinct} ${convertScalar(value, 'dynamic')}) FILTER (${value.sql} IS NOT NULL)), '[]')`;

export const translatePercentile = (value: Scalar, rank: Scalar): string =>
  `quantile_disc(${value.sql}, ${rank.sql} / 100)`;

export const AGGREGATES: Record<string, Translation> = {
  ...Object.fromEntries(
    Object.entries(plainAggregates).flatMap(([name, translate]): [string, Translation][] => [
      [name, (args) => (args.length <= 1 ? translate(args, '') : undefined)],
      [
        `${name}if`,
        (args) =>
          args.length <= 2 ? translate(args.slice(0, -1), ` FILTER (${args[args.length - 1].sql})`) : undefined,
      ],
    ]),
  ),
  percentile: ([value, rank]) => translatePercentile(value, rank),
  take_any: unary((value) => `any_value(${value})`),
  make_list: collect(''),
  make_list_if: ([value, condition, limit]) =>
    limit
      ? undefined
      : `coalesce(to_json(list(${convertScalar(value, 'dynamic')}) FILTER (${value.sql} IS NOT NULL AND ${condition.sql})), '[]')`,
  hll: ([value]) => collectSketch(value),
  hll_if: ([value, condition]) => collectSketch(value, condition.sql),
  hll_merge: mergeSketches,
  tdigest: ([value, weight]) => (weight ? undefined : collectSketch(value)),
  tdigest_merge: mergeSketches,
  merge_tdigest: mergeSketches,
  make_set: collect('DISTINCT'),
};

const TERM_EDGE = '[^\\pL\\pN]';
const STRING_TESTS: Record<string, (text: string, part: string) => string> = {
  contains: (text, part) => `contains(${text}, ${part})`,
  startswith: (text, part) => `starts_with(${text}, ${part})`,
  endswith: (text, part) => `ends_with(${text}, ${part})`,
  has: (text, part) => `regexp_matches(${text}, '(^|${TERM_EDGE})' || regexp_escape(${part}) || '($|${TERM_EDGE})')`,
};

function translateStringTest(operator: string, left: Scalar, right: Scalar): string | undefined {
  const [, negation, name, caseSensitive] = /^(!?)(contains|startswith|endswith|has)(_cs)?$/.exec(operator) ?? [];
  if (!name) return undefined;
  const [text, part] = all([left, right], 'string').map((sql) => (caseSensitive ? sql : `lower(${sql})`));
  return `${negation ? 'NOT ' : ''}${STRING_TESTS[name](text, part)}`;
}

function translateArithmetic(operator: string, left: Scalar, right: Scalar, type: ScalarType): string | undefined {
  if (left.type === 'dynamic' || right.type === 'dynamic') return undefined;
  const [a, b] = [toTicks(left), toTicks(right)];
  // Kusto's remainder is never negative.
  if (operator === '%') return `((${a} % ${b}) + abs(${b})) % abs(${b})`;
  const inexact = left.type === 'real' || right.type === 'real';
  const value = `${a} ${operator === '/' && type !== 'real' && !inexact ? '//' : operator} ${b}`;
  return type === 'datetime' ? `from_ticks(${value})` : value;
}

export function translateBinary(operator: string, left: Scalar, right: Scalar, type: ScalarType): string | undefined {
  if (['+', '-', '*', '/', '%'].includes(operator)) return translateArithmetic(operator, left, right, type);
  // A dynamic value is compared as the type of the other side.
  const unwrap = (side: Scalar, other: Scalar) =>
    side.type === 'dynamic' ? convertScalar(side, isNumber(other.type) ? 'real' : other.type) : side.sql;
  const [a, b] = [unwrap(left, right), unwrap(right, left)];
  if (['and', 'or', '<', '<=', '>', '>='].includes(operator)) return `${a} ${operator} ${b}`;
  if (['==', '!=', '<>'].includes(operator) && left.type === 'string' && right.type === 'string')
    return `${a} ${operator} ${b}`;
  // Null differs from any value, and only null against null is unknown.
  if (operator === '==' || operator === '!=' || operator === '<>') {
    const comparison = `${a} IS ${operator === '==' ? 'NOT ' : ''}DISTINCT FROM ${b}`;
    const isLiteral = /^'[^']*'::\w+$/.test(b);
    return isLiteral ? comparison : `CASE WHEN ${a} IS NOT NULL OR ${b} IS NOT NULL THEN ${comparison} END`;
  }
  if (operator === '=~' || operator === '!~') return `lower(${a}) ${operator === '=~' ? '=' : '<>'} lower(${b})`;
  if (operator === 'matches regex') return `regexp_matches(${a}, ${b})`;
  return translateStringTest(operator, left, right);
}
