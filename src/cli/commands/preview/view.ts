import type { Column } from '../../../kql/analysis/columns.ts';
import {
  formatCount,
  getLineWidth,
  truncateToWidth,
  renderField,
  isWithinWidth,
  type Line,
  applyStyle,
  renderTable,
} from '../../output/terminal.ts';
import type { Preview, TableChange } from './preview.ts';

const MAX_CELL_WIDTH = 40;

const formatColumns = (columns: readonly Column[]): string =>
  columns.map(({ name, type }) => `${name}:${type}`).join(', ');

export function renderPreview(preview: Preview, width: number): Line[] {
  const { window, problem, columns = [], tableChange, rowCount, rows = [] } = preview;
  const open = window.closed ? '' : ', which has not closed, so it may gain rows';
  const target = `${preview.database}.${preview.table}`;
  return [
    ...renderField('Rule', `${preview.namespace}/${preview.name}`, width),
    ...renderField('Window', `${window.startTime} to ${window.endTime}${open}`, width),
    ...(problem === undefined ? [] : renderField('Problem', problem, width)),
    ...(tableChange ? renderField('Table', `${target} ${describeChange(tableChange)}`, width) : []),
    ...(rowCount === undefined
      ? []
      : renderField(preview.existing ? 'Existing' : 'Result', describeResult(rowCount, preview), width)),
    ...(rows.length > 0 ? ['', ...renderRows(columns, rows, width)] : []),
  ];
}

function describeChange({ create, add, renamed, leftEmpty }: TableChange): string {
  if (create) return `would be created with ${formatColumns(add)}.`;
  return [
    add.length > 0 ? `would gain ${formatColumns(add)}.` : 'keeps its columns.',
    ...renamed.map(({ from, to }) => `${from} would be written as ${to}.`),
    ...(leftEmpty.length > 0 ? [`New rows would leave ${leftEmpty.join(', ')} empty.`] : []),
  ].join(' ');
}

function describeResult(rowCount: number, { rows = [], sources = [] }: Preview): string {
  if (rowCount > rows.length)
    return `${formatCount(rowCount, 'row')}, of which ${rows.length} follow. --limit shows more.`;
  if (rowCount > 0) return formatCount(rowCount, 'row');
  const empty = sources.filter(({ hasRows }) => !hasRows).map((source) => source.table);
  if (empty.length > 0) return `No rows. There are none for this window in ${empty.join(', ')}; try another --window.`;
  if (sources.length === 0) return 'No rows.';
  return `No rows, though there are some for this window in ${sources.map((source) => source.table).join(', ')}. Check the body's filters.`;
}

/** A table if that fits the terminal, else one column to a line. */
function renderRows(columns: readonly Column[], rows: readonly Record<string, unknown>[], width: number): Line[] {
  const names = columns.map(({ name }) => name);
  const values = rows.map((row) =>
    names.map((name) => (typeof row[name] === 'string' ? row[name] : JSON.stringify(row[name] ?? null))),
  );
  const wide = renderTable([
    names.map((name) => applyStyle('bold', name)),
    ...values.map((row) => row.map((value) => truncateToWidth(value, width === Infinity ? width : MAX_CELL_WIDTH))),
  ]);
  if (isWithinWidth(wide, width)) return wide;
  const labels = names.map((name) => truncateToWidth(name, width / 2));
  const room = width - Math.max(...labels.map(getLineWidth)) - 3;
  return values.flatMap((row, index) => [
    ...(index > 0 ? [''] : []),
    ...renderTable(
      row.map((value, column) => [applyStyle('bold', labels[column] ?? ''), truncateToWidth(value, room)]),
    ),
  ]);
}
