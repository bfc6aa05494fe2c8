// Runs generated bodies on DuckDB, as one scan and one window at a time.
import { afterAll, expect, test } from 'vitest';
import { buildWindowQuery } from '../../src/kql/commands/window-query.ts';
import { formatDatetimeLiteral, formatLastTickLiteral } from '../../src/kql/syntax/literals.ts';
import { MINUTE } from '../../src/model/time/duration.ts';
import { addWindows, getWindowAt, resolveGrid } from '../../src/model/time/grid.ts';
import { getBoundingRange } from '../../src/model/time/ranges.ts';
import { Catalog } from '../sandbox/kusto/catalog.ts';
import { openEngine } from '../sandbox/kusto/duckdb/engine.ts';
import { buildRule, generateItems } from './fixtures.ts';
import { generateSpecs, SCHEDULES } from './scan-bodies.ts';

/** Set SCAN_BODY_COUNT and PROPERTY_SEED to explore. */
const BODY_COUNT = Number(process.env.SCAN_BODY_COUNT ?? 120);
/** Oslo's clocks change in the daily windows that follow. */
const START_TIME = Date.parse('2026-03-28T09:00:00Z');

const [engine, catalog] = [await openEngine(), new Catalog()];
afterAll(() => engine.close());

async function createTable(database, name: string, text: string): Promise<void> {
  const plan = await engine.plan({ text, database, catalog });
  const table = await database.ensureTable(name, plan.columns, 0);
  await (await plan.stage()).commit(table, { id: name, tags: [] }, 0);
}

/** Three windows to scan. They and their two neighbors have rows at their first tick, their last tick and in between. */
async function createFixture(schedule, index: number) {
  const grid = resolveGrid(schedule);
  const windows = generateItems(5, (step) => getWindowAt(addWindows(START_TIME, grid, step - 1), grid));
  const times = windows.flatMap(({ startTime, endTime }) => [
    ...[startTime, startTime, startTime + MINUTE, (startTime + endTime) / 2, endTime - 2 * MINUTE].map(
      formatDatetimeLiteral,
    ),
    formatLastTickLiteral(endTime),
  ]);
  const rows = times.map(
    (time, row) => `${time}, ${times[(row * 7) % times.length]}, "${'aabac'[row % 5]}", ${(row * 11) % 31}`,
  );
  catalog.addDatabase(`Grid${index}`);
  const database = catalog.database(`Grid${index}`);
  await createTable(
    database,
    'Events',
    `datatable(At:datetime, Seen:datetime, Host:string, Value:long) [${rows.join()}]`,
  );
  await createTable(database, 'Hosts', 'datatable(Host:string, Weight:long) ["a", 1, "a", 2, "b", 3, "z", 4]');
  return { database, windows: windows.slice(1, -1) };
}

const formatRows = (results) => results.flatMap(({ rows }) => rows.map((row) => JSON.stringify(row))).sort();

test('a scan of an accepted body returns the rows of its windows, and many rejected bodies do not', async () => {
  const fixtures = await Promise.all(SCHEDULES.map(createFixture));
  const counts = { accepted: 0, withRows: 0, rejected: 0, different: 0 };
  for (const { body, schedule } of await generateSpecs(BODY_COUNT)) {
    const { database, windows } = fixtures[SCHEDULES.indexOf(schedule)];
    const rule = buildRule({ ...schedule, body });
    const [scan, ...singles] = await Promise.all(
      [...getBoundingRange(windows), ...windows].map((range) =>
        engine.query({ text: buildWindowQuery(rule, range), database, catalog }),
      ),
    );
    if (rule.scan.problem !== undefined) {
      counts.rejected += 1;
      if (formatRows([scan]).join() !== formatRows(singles).join()) counts.different += 1;
      continue;
    }
    counts.accepted += 1;
    if (scan.rows.length > 0) counts.withRows += 1;
    const description = `${JSON.stringify(schedule)}\n${body}\n`;
    expect(formatRows([scan]), description).toEqual(formatRows(singles));
    for (const name of rule.scan.timeColumns) {
      const column = scan.columns.findIndex((each) => each.name === name);
      const strayRows = windows.flatMap(({ startTime, endTime }, index) =>
        singles[index].rows.filter((row) => {
          const time = Date.parse(row[column]);
          return !(time >= startTime && time < endTime);
        }),
      );
      expect(strayRows, `${description}${name}`).toEqual([]);
    }
  }
  expect(counts.accepted).toBeGreaterThan(0.3 * BODY_COUNT);
  expect(counts.withRows).toBeGreaterThan(0.8 * counts.accepted);
  expect(counts.rejected).toBeGreaterThan(0.3 * BODY_COUNT);
  expect(counts.different).toBeGreaterThan(0.5 * counts.rejected);
});
