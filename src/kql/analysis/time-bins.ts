// The calls in a body that round a time down.
import { DAY } from '../../model/time/duration.ts';
import type { Grid } from '../../model/time/grid.ts';
import type { Token } from '../syntax/lexer.ts';
import { parseTimespanMs } from '../syntax/timespan.ts';

const CALENDAR_BINS = new Map<string, Grid>([
  ['startofday', DAY],
  ['startofweek', { lengthMs: 7 * DAY, offsetMs: 6 * DAY }],
  ['startofmonth', { months: 1 }],
  ['startofyear', { months: 12 }],
]);

/** The grid of each call such as `bin(At, 1h)` or `startofday(At)`, by the index of the function's name. */
export function findTimeBins(tokens: readonly Token[]): Map<number, Grid> {
  const at = (index: number): string => tokens[index]?.text ?? '';
  const constants = new Map<string, string>();
  const binsByIndex = new Map<number, Grid>();
  for (const [index, { text }] of tokens.entries()) {
    if (text === 'let' && at(index + 4) === ';') constants.set(at(index + 1), at(index + 3));
    if (at(index + 1) !== '(' || ![',', ')'].includes(at(index + 3))) continue;
    const isBin = ['bin', 'floor'].includes(text) && at(index + 3) === ',' && at(index + 5) === ')';
    const bins = isBin
      ? Math.round(parseTimespanMs(constants.get(at(index + 4)) ?? at(index + 4)) ?? 0)
      : CALENDAR_BINS.get(text);
    if (bins) binsByIndex.set(index, bins);
  }
  return binsByIndex;
}

export interface ColumnBin {
  column: string;
  /** The column that is rounded. */
  input: string;
  bins: Grid;
}

/** The calls that are a column's whole value: `column = bin(input, 1h)`, or `by bin(column, 1h)`. */
export function listColumnBins(tokens: readonly Token[]): ColumnBin[] {
  return [...findTimeBins(tokens)].flatMap(([index, bins]) => {
    const before = tokens[index - 1]?.text ?? '';
    const after = tokens[index + (tokens[index + 3]?.text === ')' ? 4 : 6)]?.text ?? ';';
    if (!['=', 'by', ','].includes(before) || ![',', '|', ';'].includes(after)) return [];
    const input = tokens[index + 2]?.value ?? '';
    return { column: before === '=' ? (tokens[index - 2]?.value ?? '') : input, input, bins };
  });
}
