import { describe, expect, test } from 'vitest';
import { createSharedEnvironment } from './support/environment.ts';
import { createBackfillSpec, formatHour, formatIso } from './support/time.ts';

// One test sets a tag retention policy.
const environment = createSharedEnvironment({ flags: [], kusto: { hasTagRetentionPolicy: true } });
const BACKDATED = createBackfillSpec(0, 2, { backdate: true });
const MONTH = '30.00:00:00';

async function createRuleWithPolicy(kind, policy) {
  const rule = environment.draft(BACKDATED);
  await environment.database.run(`.create table ${rule.table} (Start:datetime, End:datetime)`);
  environment.database.setPolicy(kind, policy, rule.table);
  return rule.create();
}

describe.concurrent('backdate', () => {
  test("dates each backfilled extent at its window's start, and live ones at the present", async () => {
    const began = Date.now();
    const rule = await createRuleWithPolicy('retention', { SoftDeletePeriod: '36500.00:00:00' });
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    const dates = environment.database
      .extents(rule.table)
      .map(({ createdOn }) => createdOn)
      .sort((a, b) => a - b);
    expect(dates.map((date) => (date >= began ? 'now' : formatIso(date)))).toEqual([
      formatHour(0),
      formatHour(1),
      'now',
    ]);
  });

  test('puts at most a day of windows into a command, dated at its start', async () => {
    const rule = await environment.create({
      maxWindowsPerCommand: undefined,
      ...createBackfillSpec(-89, 11, { backdate: true }),
    });
    await rule.waitForBackfill('Completed');
    const backdated = rule.writes().filter(({ creationTime }) => creationTime !== undefined);
    expect(backdated.flatMap(({ windows }) => windows)).toHaveLength(100);
    expect(Math.max(...backdated.map(({ windows }) => windows.length))).toBe(24);
    expect(backdated.filter(({ creationTime, window }) => creationTime !== window.start)).toEqual([]);
  });

  test.for([
    ['warns of', { Kind: 'Custom', CustomPeriod: MONTH }, expect.stringMatching(/never merge.*Lookback.*30d/)],
    ['says nothing of', { Kind: 'All' }, expect.not.stringContaining('merge')],
  ])('%s a merge lookback of %j', async ([, Lookback, message]) => {
    const rule = await createRuleWithPolicy('merge', { Lookback });
    expect((await rule.waitForBackfill('Completed')).message).toEqual(message);
  });

  test.for([
    ['retention', { SoftDeletePeriod: MONTH }, "table's retention of 30d"],
    ['extent_tags_retention', [{ TagPrefix: 'ingest-by:', RetentionPeriod: MONTH }], 'tag retention of 30d'],
  ])("refuses a range that the table's %s would drop at once", async ([kind, policy, hint]) => {
    const rule = await createRuleWithPolicy(kind, policy);
    expect((await rule.waitForBackfill('Failed')).message).toContain(hint);
    expect(rule.writes(0)).toEqual([]);

    await rule.edit({ backfill: { requestId: 'second', backdate: false } });
    expect((await rule.waitForBackfill('Completed')).completedWindows).toBe(2);
  });

  test("heeds the database's retention for a table that does not exist yet", async (context) => {
    const own = await environment.another(context);
    own.database.setPolicy('retention', { SoftDeletePeriod: MONTH });
    await own.start();
    const rule = await own.create(BACKDATED);
    expect((await rule.waitForBackfill('Failed')).message).toContain('retention of 30d');
    expect(rule.writes(0)).toEqual([]);
  });
});
