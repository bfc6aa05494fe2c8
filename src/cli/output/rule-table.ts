// A table with one row for each rule, in the first layout that fits the terminal.
import { getLineWidth, isWithinWidth, type Line, renderTable, type Span } from './terminal.ts';

const EMPTY_CELL = '-';
const INDENT = '  ';
const GAP = '   ';

/**
 * `rows` starts with the headings, and a row's first `nameColumnCount` cells name its rule. A table wider than `width`
 * loses its empty columns. Then each name gets a line of its own, and lastly each value gets its heading as a label.
 */
export function renderRuleTable(rows: readonly Span[][], nameColumnCount: number, width: number): Line[] {
  const fullTable = renderTable(rows);
  if (isWithinWidth(fullTable, width)) return fullTable;

  const [headings = [], ...ruleRows] = rows;
  const hasValue = headings.map((_, column) => ruleRows.some((row) => row[column] !== EMPTY_CELL));
  const narrowRows = rows.map((row) => row.filter((_, column) => hasValue[column]));
  const narrowTable = renderTable(narrowRows);
  if (isWithinWidth(narrowTable, width)) return narrowTable;

  const renderName = (row: readonly Span[] = []): Span[] =>
    row
      .slice(0, nameColumnCount)
      .filter((name) => name !== '')
      .flatMap((name, index) => (index > 0 ? ['/', name] : [name]));
  const valueTable = renderTable(
    narrowRows.map((row) => row.slice(nameColumnCount)),
    INDENT,
  );
  if (isWithinWidth(valueTable, width)) return valueTable.flatMap((line, index) => [renderName(rows[index]), line]);

  return ruleRows.flatMap((row) => [
    renderName(row),
    ...wrapFields(
      row.flatMap((cell, column) =>
        column < nameColumnCount || cell === EMPTY_CELL ? [] : [[headings[column] ?? '', ': ', cell]],
      ),
      width,
    ),
  ]);
}

/** Breaks lines only between two fields. */
function wrapFields(fields: readonly Span[][], width: number): Line[] {
  const lines: Span[][] = [];
  for (const field of fields) {
    const line = lines.at(-1);
    if (line && getLineWidth([...line, GAP, ...field]) <= width) line.push(GAP, ...field);
    else lines.push([INDENT, ...field]);
  }
  return lines;
}
