import { describe, expect, test } from 'vitest';
import { BOUNDS, createSharedEnvironment } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, listWindows } from './support/time.ts';

const environment = createSharedEnvironment({ flags: [], kusto: { createTableMs: 300 } });
const ORIGINAL = "Host = 'web', Zone = 'a', Value = 1";
const ORIGINAL_ROW = { Start: formatHour(11), Host: 'web', Zone: 'a', Value: 1 };

const createBodySpec = (columns) => ({ body: `${BOUNDS}, ${columns}` });
const queryRows = (rule) => rule.rows('| project-away End | sort by Start asc');

async function createWrittenRule() {
  const rule = await environment.create(createBodySpec(ORIGINAL));
  await rule.untilHour(12);
  return rule;
}

describe.concurrent('an edited body', () => {
  test.for([
    [
      'inserts a string column between two others',
      "Host = 'db', Rack = 'r1', Zone = 'b', Value = 2",
      { Host: 'db', Zone: 'b', Value: 2, Rack: 'r1' },
      { Rack: '' },
    ],
    ['reorders two columns of one type', "Zone = 'b', Host = 'db', Value = 2", { Host: 'db', Zone: 'b', Value: 2 }, {}],
    [
      'adds a column',
      "Host = 'db', Zone = 'b', Value = 2, Peak = 2.5",
      { Host: 'db', Zone: 'b', Value: 2, Peak: 2.5 },
      { Peak: null },
    ],
    ['drops a string column', "Zone = 'b', Value = 2", { Host: '', Zone: 'b', Value: 2 }, {}],
    ['drops a number column', "Host = 'db', Zone = 'b'", { Host: 'db', Zone: 'b', Value: null }, {}],
    [
      'puts a new name in the place of an old one',
      "Host = 'db', Area = 'b', Value = 2",
      { Host: 'db', Zone: '', Value: 2, Area: 'b' },
      { Area: '' },
    ],
  ])(
    'that %s puts values under the right names and leaves old rows alone',
    async ([, columns, newRow, addedToOldRow]) => {
      const rule = await createWrittenRule();
      await rule.edit({ ...createBodySpec(columns), ...createAsOfSpec(13.5) });
      await rule.untilHour(13);
      expect(await queryRows(rule)).toEqual([
        { ...ORIGINAL_ROW, ...addedToOldRow },
        { Start: formatHour(12), ...newRow },
      ]);
    },
  );

  test('that adds a column where an earlier edit dropped one does not fill the old column', async () => {
    const rule = await createWrittenRule();
    await rule.edit(createBodySpec("Host = 'db', Zone = 'b'"));
    await rule.waitUntilReady();
    await rule.edit({ ...createBodySpec("Host = 'db', Zone = 'b', Errors = 7"), ...createAsOfSpec(13.5) });
    await rule.untilHour(13);
    expect((await queryRows(rule))[1]).toMatchObject({ Value: null, Errors: 7 });
  });

  test('that changes a type is Stalled with both schemas, and no window is lost', async () => {
    const rule = await createWrittenRule();
    await rule.edit({ ...createBodySpec("Host = 'web', Zone = 'a', Value = 'one'"), ...createAsOfSpec(14.5) });
    expect(await rule.waitUntilStalled('SchemaConflict')).toMatch(
      /Host:string, Zone:string, Value:string.*Host:string, Zone:string, Value:long/,
    );
    expect(rule.writes()).toHaveLength(1);
    await rule.edit(createBodySpec(ORIGINAL));
    await rule.untilHour(14);
    expect(await rule.windows()).toEqual(listWindows(11, 14));
  });
});

describe.concurrent('the table', () => {
  test('may exist already, with its columns in another order', async () => {
    const rule = environment.draft(createBodySpec(ORIGINAL));
    await environment.database.run(
      `.create table ${rule.table} (Value:long, Zone:string, Host:string, End:datetime, Start:datetime)`,
    );
    await rule.create();
    await rule.waitUntilReady();
    expect(await queryRows(rule)).toEqual([ORIGINAL_ROW]);
  });

  test('is matched again when someone changes it under a running rule', async () => {
    const rule = environment.draft({ ...createBodySpec(ORIGINAL), ...createBackfillSpec(0, 3) });
    const delayed = rule.fault({ delay: true }, 1);
    await rule.create();
    await rule.until(() => delayed.hits.length > 0);
    await rule.waitUntilReady();
    await environment.database.run(`.create-merge table ${rule.table} (Note:string)`);
    delayed.release();
    await rule.waitForBackfill('Completed');
    expect(await queryRows(rule)).toEqual(
      [0, 1, 2, 11].map((at) => ({ ...ORIGINAL_ROW, Start: formatHour(at), Note: '' })),
    );
  });

  test('gets the values of a column that its source gains, with no edit of the rule', async () => {
    await environment.database.run('.create table Growing (Timestamp:datetime)');
    await environment.database.insert('Growing', [{ Timestamp: formatHour(0) }]);
    const rule = environment.draft({
      body: 'Growing | where Timestamp between (_startTime .. _endTime)',
      ...createBackfillSpec(0, 3),
    });
    await environment.database.run(`.create table ${rule.table} (Timestamp:datetime, Value:long)`);
    const delayed = rule.fault({ delay: true }, 1);
    await rule.create();
    await rule.until(() => delayed.hits.length > 0);
    await environment.database.run('.create-merge table Growing (Value:long)');
    await environment.database.insert(
      'Growing',
      [1, 2].map((at) => ({ Timestamp: formatHour(at), Value: at })),
    );
    delayed.release();
    await rule.waitForBackfill('Completed');
    expect((await rule.rows('| sort by Timestamp asc')).map(({ Value }) => Value)).toEqual([null, 1, 2]);
  });

  test('is created once when many rules want it at once, and all of them write', async () => {
    const values = Array.from({ length: 12 }, (_, i) => i);
    const rules = await Promise.all(
      values.map((value) => environment.create({ table: 'Shared', ...createBodySpec(`Value = ${value}`) })),
    );
    await Promise.all(rules.map((rule) => rule.waitUntilReady()));
    expect(await environment.database.run('Shared | sort by Value asc | project Value')).toEqual(
      values.map((Value) => ({ Value })),
    );
  });
});
