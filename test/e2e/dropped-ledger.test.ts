import { describe, expect, test } from 'vitest';
import { toAdxMonStatus } from './support/adx-mon.ts';
import { getCondition } from './support/rule.ts';
import { BOUNDS, NO_LEASE, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, listWindows, createRange } from './support/time.ts';

const environment = createSharedEnvironment();
const FLAGS = [NO_LEASE, SHORT_SETTLE];

/** Hours 8 and 10 are written and hour 9 is running, so the cursor stands at 9. */
async function createRuleWithGap(own) {
  const rule = await own.create(createAsOfSpec(9.5));
  await rule.untilHour(9);
  const held = rule.fault({ hold: true }, 9);
  await rule.edit(createAsOfSpec(11.5));
  await rule.until(({ coverage }) => coverage.length === 2);
  await rule.waitUntilRunning(9);
  return { rule, held };
}

describe.concurrent('a ledger that another writer dropped', () => {
  test('is restored from memory while the operator is up', async (context) => {
    const own = await environment.another(context);
    await own.start(FLAGS);
    const { rule, held } = await createRuleWithGap(own);
    await rule.overwriteStatus(toAdxMonStatus);
    expect(await rule.until(({ ledger }) => ledger)).toMatchObject({
      coverage: [createRange(8, 9), createRange(10, 11)],
      attempts: [createRange(9, 10)],
    });
    held.release();
    await rule.untilHour(11);
    expect(await rule.windows()).toEqual(listWindows(8, 11));
    expect(rule.writes()).toHaveLength(3);
  });

  test('is rebuilt from the log and the tags if the operator was down, even with an edited body', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start(FLAGS);
    const { rule, held } = await createRuleWithGap(own);
    await operator.stop('SIGKILL');
    await rule.edit({ body: `${BOUNDS} | take 1`, ...createAsOfSpec(13.5) });
    await rule.overwriteStatus(toAdxMonStatus);
    await own.start(FLAGS);
    await rule.until(({ ledger }) => ledger);
    await own.letOperatorWork();
    held.release();
    await rule.untilHour(13);
    expect(await rule.windows()).toEqual(listWindows(8, 13));
  });

  test('does not lose a running backfill', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start(FLAGS);
    const rule = own.draft(createBackfillSpec(0, 5));
    const held = rule.fault({ hold: true, state: 'Abandoned' }, 2);
    await rule.create();
    await rule.waitUntilRunning(2);
    await rule.waitUntilReady();
    await operator.stop('SIGKILL');
    await rule.overwriteStatus(toAdxMonStatus);
    held.release();
    await own.start(FLAGS);
    expect((await rule.waitForBackfill('Completed')).progress).toBe('5/5');
    expect(await rule.windows()).toEqual([...listWindows(0, 5), createRange(11, 12)]);
  });
});

test.concurrent("a Criteria condition in adx-mon's words is left alone, so that adx-mon has no cause to write", async (context) => {
  const own = await environment.another(context);
  await own.start(FLAGS);
  const rule = await own.create();
  await rule.waitUntilReady();
  const theirs = {
    type: 'Criteria',
    status: 'True',
    reason: 'CriteriaMatched',
    message: 'in other words',
    observedGeneration: 1,
    lastTransitionTime: formatHour(0),
  };
  await rule.overwriteStatus((status) => ({
    ...status,
    conditions: status.conditions.map((entry) => (entry.type === 'Criteria' ? theirs : entry)),
  }));
  await rule.edit(createAsOfSpec(13.5));
  expect(getCondition(await rule.untilHour(13), 'Criteria')).toMatchObject({
    message: theirs.message,
    lastTransitionTime: theirs.lastTransitionTime,
  });
});
