import type { Row } from './kusto/index.ts';

/** Prints rows as aligned columns, the way kubectl does. */
export function printRows(rows: Row[]): void {
  if (rows.length === 0) return console.log('(no rows)');
  const cells = rows.map((row) =>
    Object.values(row).map((value) => (typeof value === 'string' ? value : JSON.stringify(value))),
  );
  const lines = [Object.keys(rows[0]), ...cells];
  const widths = lines[0].map((_, index) => lines.reduce((widest, line) => Math.max(widest, line[index].length), 0));
  for (const line of lines)
    console.log(
      line
        .map((cell, index) => cell.padEnd(widths[index]))
        .join('   ')
        .trimEnd(),
    );
}
