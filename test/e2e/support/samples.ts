import { formatHour } from './time.ts';

let serial = 0;

/**
 * Creates a raw table with one sample of value 1 in the middle of each hour of a range, for each region. Returns its
 * name.
 */
export async function createSamples({ database }, from, to, regions = ['east']) {
  const table = `Samples${++serial}`;
  await database.run(`.create table ${table} (Timestamp:datetime, Region:string, Value:long)`);
  const times = Array.from({ length: to - from }, (_, i) => formatHour(from + i + 0.5));
  await database.insert(
    table,
    times.flatMap((Timestamp) => regions.map((Region) => ({ Timestamp, Region, Value: 1 }))),
  );
  return table;
}

export const IN_WINDOW = 'Timestamp between (_startTime .. _endTime)';

/** A body that sums a table's values into bins. */
export const sumOf = (table, size = '1h') =>
  `${table} | where ${IN_WINDOW} | summarize Value = sum(Value) by bin(Timestamp, ${size})`;

export const createReplaceSpec = (requestId = 'again', replaceWhere = IN_WINDOW) => ({
  requestId,
  onExisting: 'Replace',
  replaceWhere,
});

/** The rule's sums in time order. */
export async function querySums(rule, pipeline = '') {
  return (await rule.rows(`${pipeline} | sort by Timestamp asc`)).map(({ Value }) => Value);
}
