// The few query operators that follow `.show` commands. They run without the engine, so polling stays cheap.
import { KustoError, createUnsupportedError } from './errors.ts';
import { type Result, type ScalarType, createResult } from './results.ts';
import { captureGroups, compilePattern, readString, splitTopLevel } from './text.ts';
import { formatTimespan, parseDatetime, parseTimespan } from './time.ts';

type Comparable = string | number | bigint;
type Predicate = (row: unknown[]) => boolean;

const COMPARISON = compilePattern(
  String.raw`(?:tostring\((\w+)\)|(\w+))~(?:(!?in\x7e?|has_any)~\(LIST\)|(==|!=|=\x7e|>=|<=|>|<|(?<=\s)(?:contains|has|startswith)(?:_cs)?)~REST)`,
);
const GROUP = compilePattern(String.raw`(not)?~\(REST\)`);
const PROJECTED = compilePattern(String.raw`(\w+)(?:~=~strlen\((\w+)\))?`);
const DATETIME = compilePattern(String.raw`datetime\(([^)]*)\)`);
const ORDERINGS: Record<string, (left: Comparable, right: Comparable) => boolean> = {
  '>=': (left, right) => left >= right,
  '<=': (left, right) => left <= right,
  '>': (left, right) => left > right,
  '<': (left, right) => left < right,
};

const TEXT_TESTS: Record<string, (text: string, part: string) => boolean> = {
  '=~': (text, part) => text === part,
  contains: (text, part) => text.includes(part),
  startswith: (text, part) => text.startsWith(part),
  has: (text, part) =>
    new RegExp(`(?<![\\p{L}\\p{N}])${part.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&')}(?![\\p{L}\\p{N}])`, 'u').test(text),
};

function indexOf({ columns }: Result, name: string): number {
  const index = columns.findIndex((column) => column.name === name);
  if (index < 0)
    throw new KustoError(
      400,
      `Failed to resolve column '${name}'; the sandbox has ${columns.map((column) => column.name).join(', ')}.`,
    );
  return index;
}

const toComparable = (type: ScalarType, cell: unknown): Comparable =>
  type === 'datetime' ? parseDatetime(cell as string) : (cell as Comparable);

function parseLiteral(type: ScalarType, text: string): Comparable {
  if (type === 'string') return readString(text);
  if (type === 'datetime') return parseDatetime(captureGroups(DATETIME, text)[0]);
  if (type === 'long' && /^\d+$/.test(text)) return Number(text);
  throw createUnsupportedError(`comparing a ${type} column of a .show command with ${text}`);
}

function parseComparison(input: Result, text: string): Predicate {
  const [stringified, plain, membership, list, operator, operand] = captureGroups(COMPARISON, text);
  const index = indexOf(input, stringified ?? plain);
  const declared = input.columns[index].type;
  const type = stringified && declared === 'guid' ? 'string' : declared;
  const values = (membership ? splitTopLevel(list, ',') : [operand]).map((item) => parseLiteral(type, item));
  if (membership === 'has_any')
    return (row) => values.some((term) => TEXT_TESTS.has(String(row[index]).toLowerCase(), String(term).toLowerCase()));
  if (operator in ORDERINGS) return (row) => ORDERINGS[operator](toComparable(type, row[index]), values[0]);
  const textTest = TEXT_TESTS[operator?.replace('_cs', '')];
  if (textTest) {
    const fold = (cell: unknown) => (operator.endsWith('_cs') ? String(cell) : String(cell).toLowerCase());
    return (row) => textTest(fold(row[index]), fold(values[0]));
  }
  const normalize = (value: Comparable) => (membership?.endsWith('~') ? String(value).toLowerCase() : value);
  const members = new Set(values.map(normalize));
  const negated = (membership ?? operator).startsWith('!');
  return (row) => members.has(normalize(toComparable(type, row[index]))) !== negated;
}

function parsePredicate(input: Result, text: string): Predicate {
  const alternatives = splitTopLevel(text, '\\sor\\s');
  const parts = alternatives.length > 1 ? alternatives : splitTopLevel(text, '\\sand\\s');
  if (parts.length > 1) {
    const tests = parts.map((part) => parsePredicate(input, part));
    return (row) => tests[parts === alternatives ? 'some' : 'every']((holds) => holds(row));
  }
  const [, negation, inner] = GROUP.exec(text) ?? [];
  if (inner === undefined) return parseComparison(input, text);
  const holds = parsePredicate(input, inner);
  return (row) => holds(row) !== Boolean(negation);
}

const applyWhere = (input: Result, condition: string): Result => ({
  ...input,
  rows: input.rows.filter(parsePredicate(input, condition)),
});

function project(input: Result, list: string): Result {
  const items = splitTopLevel(list, ',').map((item) => {
    const [name, measured] = captureGroups(PROJECTED, item);
    return { name, measured, index: indexOf(input, measured ?? name) };
  });
  return {
    columns: items.map(({ name, measured, index }) => (measured ? { name, type: 'long' } : input.columns[index])),
    rows: input.rows.map((row) =>
      items.map(({ measured, index }) => (measured ? (row[index] as string).length : row[index])),
    ),
  };
}

function pick(input: Result, indexes: number[]): Result {
  return {
    columns: indexes.map((index) => input.columns[index]),
    rows: input.rows.map((row) => indexes.map((index) => row[index])),
  };
}

function selectLatestBy(input: Result, maximised: string, key: string): Result {
  const [keyIndex, valueIndex] = [indexOf(input, key), indexOf(input, maximised)];
  const value = (row: unknown[]) => toComparable(input.columns[valueIndex].type, row[valueIndex]);
  const groups = Map.groupBy(input.rows, (row) => row[keyIndex]);
  const rows = [...groups.values()].map((group) =>
    group.reduce((best, row) => (value(row) >= value(best) ? row : best)),
  );
  return pick({ ...input, rows }, [...new Set([keyIndex, valueIndex, ...input.columns.keys()])]);
}

function extendWithPart(input: Result, name: string, source: string, separator: string, position: string): Result {
  const index = indexOf(input, source);
  return {
    columns: [...input.columns, { name, type: 'string' }],
    rows: input.rows.map((row) => [...row, (row[index] as string).split(separator)[Number(position)] ?? '']),
  };
}

function sumTimespansBy(input: Result, name: string, summed: string, key: string): Result {
  const [keyIndex, valueIndex] = [indexOf(input, key), indexOf(input, summed)];
  const rows = [...Map.groupBy(input.rows, (row) => row[keyIndex])].map(([value, group]) => [
    value,
    formatTimespan(group.reduce((sum, row) => sum + parseTimespan(row[valueIndex] as string), 0n)),
  ]);
  return createResult({ [key]: input.columns[keyIndex].type, [name]: 'timespan' }, rows);
}

const OPERATORS: [RegExp, (input: Result, ...captures: string[]) => Result][] = [
  [compilePattern('where REST'), applyWhere],
  [compilePattern('project REST'), project],
  [compilePattern(String.raw`summarize arg_max\((\w+),~\*\) by (\w+)`), selectLatestBy],
  [compilePattern('(?:take|limit) (\\d+)'), (input, count) => ({ ...input, rows: input.rows.slice(0, Number(count)) })],
  [compilePattern(String.raw`extend (\w+)~=~tostring\(split\((\w+),~"(.)"\)\[(\d+)\]\)`), extendWithPart],
  [compilePattern(String.raw`summarize (\w+)~=~sum\((\w+)\) by (\w+)`), sumTimespansBy],
  [compilePattern('count'), (input) => createResult({ Count: 'long' }, [[input.rows.length]])],
];

export function applyPipeline(source: Result, stages: string[]): Result {
  return stages.reduce((input, stage) => {
    const operator = OPERATORS.find(([shape]) => shape.test(stage));
    if (!operator) throw createUnsupportedError(`"| ${stage}" after a .show command`);
    return operator[1](input, ...captureGroups(operator[0], stage));
  }, source);
}
