export type Row = Record<string, number | string>;

const MIN_WIDTH = 7;

function format(value: number | string): string {
  if (typeof value === 'string') return value;
  if (!Number.isFinite(value)) return '-';
  return Number.isInteger(value) || Math.abs(value) >= 100 ? value.toFixed(0) : value.toPrecision(3);
}

/** Prints each row as it comes, so that a long run shows its progress. */
export function createTablePrinter(): (row: Row) => void {
  let headed = false;
  return (row) => {
    const line = (cells: string[]): string =>
      Object.keys(row)
        .map((heading, i) => `  ${cells[i].padStart(Math.max(MIN_WIDTH, heading.length))}`)
        .join('');
    if (!headed) console.log(line(Object.keys(row)));
    headed = true;
    console.log(line(Object.values(row).map(format)));
  };
}
