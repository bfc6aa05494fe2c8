import { describe, expect, test } from 'vitest';
import { getCondition } from './support/rule.ts';
import { createSamples, createReplaceSpec, sumOf, querySums } from './support/samples.ts';
import { createSharedEnvironment } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, listWindows, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ flags: [] });

const draftDailyRule = (hourly, spec) =>
  environment.draft({ interval: '1d', dependsOn: [hourly.name], body: sumOf(hourly.table, '1d'), ...spec });

async function createHourlyRule(spec) {
  const raw = await createSamples(environment, -24, 48);
  return { raw, hourly: environment.draft({ body: sumOf(raw), ...spec }) };
}

/** A day that both rules have summed, after which two of its last hours got a sample of 100. */
async function createStaleChain() {
  const { raw, hourly } = await createHourlyRule(createBackfillSpec(-24, 0, { maxInFlight: 12 }));
  await hourly.create();
  const daily = await draftDailyRule(hourly, createBackfillSpec(-24, 0)).create();
  await daily.waitForBackfill('Completed');
  await environment.database.insert(
    raw,
    [-3, -1].map((at) => ({ Timestamp: formatHour(at), Region: 'east', Value: 100 })),
  );
  return { hourly, daily };
}

describe.concurrent('a daily rule over an hourly one', () => {
  test('waits while the last hour is held back, names its blocker, then sums all 24 hours', async () => {
    const { hourly } = await createHourlyRule(createAsOfSpec(1.5));
    await hourly.create();
    await hourly.untilHour(1);
    const held = hourly.fault({ hold: true }, 23);
    await hourly.edit(createAsOfSpec(25.5));
    await hourly.until(({ completeThrough, coverage }) => completeThrough === formatHour(23) && coverage.length === 2);

    const daily = await draftDailyRule(hourly, createAsOfSpec(25.5)).create();
    const status = await daily.until((current) => getCondition(current, 'Ready').message.includes(formatHour(23)));
    expect(getCondition(status, 'Reconciling')).toMatchObject({
      status: 'True',
      reason: 'WaitingForDependency',
      message: expect.stringContaining(hourly.name),
    });
    expect(daily.writes()).toEqual([]);
    held.release();
    await daily.untilHour(24);
    expect(await querySums(daily)).toEqual([24]);
  });

  test('starts with the first day that will be whole, never with a partial sum', async () => {
    const { hourly } = await createHourlyRule(createAsOfSpec(21.5));
    await hourly.create();
    await hourly.untilHour(21);
    const daily = await draftDailyRule(hourly, createAsOfSpec(24.5)).create();
    expect(getCondition(await daily.waitUntilReady(), 'Ready').message).toContain(formatHour(24));
    await Promise.all([hourly, daily].map((rule) => rule.edit(createAsOfSpec(48.5))));
    expect((await daily.untilHour(48)).coverage).toEqual([createRange(24, 48)]);
    expect(await querySums(daily)).toEqual([24]);
  });

  test('backfills a day once the hourly backfill has, even if it was applied first', async () => {
    const { hourly } = await createHourlyRule(createBackfillSpec(-24, 0, { maxInFlight: 8 }));
    const daily = await draftDailyRule(hourly, createBackfillSpec(-24, 0)).create();
    expect(await daily.waitUntilStalled('DependencyMissing')).toContain(hourly.name);
    const held = hourly.fault({ hold: true }, -1);
    await hourly.create();
    const status = await daily.until((current) => current.backfill.message.includes(formatHour(-1)));
    expect(status.backfill.message).toContain(hourly.name);
    held.release();
    await daily.waitForBackfill('Completed');
    expect(await querySums(daily)).toEqual([24]);
  });

  test('holds a Replace that was applied before the hourly one', async () => {
    const { hourly, daily } = await createStaleChain();
    await daily.edit(createBackfillSpec(-24, 0, createReplaceSpec()));
    await environment.letOperatorWork(3);
    await hourly.edit(createBackfillSpec(-3, 0, createReplaceSpec()));
    await daily.waitForBackfill('Completed');
    expect(await querySums(daily)).toEqual([224]);
  });

  test('does not complete its Replace over an hourly one that failed midway', async () => {
    const { hourly, daily } = await createStaleChain();
    hourly.fault({ state: 'BadInput' }, -1);
    await hourly.edit(createBackfillSpec(-3, 0, createReplaceSpec()));
    await daily.edit(createBackfillSpec(-24, 0, createReplaceSpec()));
    await hourly.waitForBackfill('Failed');
    await daily.until(({ backfill: { message } }) =>
      message.includes(`recompute ${formatHour(-1)} to ${formatHour(0)}`),
    );
    expect(await querySums(daily)).toEqual([24]);
    await hourly.edit(createBackfillSpec(-1, 0, createReplaceSpec('once more')));
    await daily.waitForBackfill('Completed');
    expect(await querySums(daily)).toEqual([224]);
  });

  test('holds its Replace while an hourly Replace still has that day to do', async () => {
    const { hourly, daily } = await createStaleChain();
    const held = hourly.fault({ hold: true }, -2);
    await hourly.edit(createBackfillSpec(-3, 0, createReplaceSpec()));
    await daily.edit(createBackfillSpec(-24, 0, createReplaceSpec()));
    await hourly.waitUntilRunning(-2);
    await daily.until(({ backfill: { message } }) => message.includes(hourly.name));
    expect(await querySums(daily)).toEqual([24]);
    held.release();
    await daily.waitForBackfill('Completed');
    expect(await querySums(daily)).toEqual([224]);
  });
});

describe.concurrent('a dependency that cannot be met is Stalled', () => {
  test('in a cycle, until it is broken', async () => {
    const first = await environment.create({ dependsOn: ['egg'] }, { name: 'hen' });
    const second = await environment.create({ dependsOn: ['hen'] }, { name: 'egg' });
    expect(await first.waitUntilStalled('DependencyCycle')).toContain('hen -> egg -> hen');
    expect(await second.waitUntilStalled('DependencyCycle')).toContain('egg -> hen -> egg');
    await first.edit({ dependsOn: null });
    await second.waitUntilReady();
    expect(await second.windows()).toEqual([createRange(11, 12)]);
  });

  test('when the upstream rule is deleted', async () => {
    const upstream = await environment.create();
    const rule = await environment.create({ dependsOn: [upstream.name] });
    await rule.waitUntilReady();
    await upstream.delete();
    expect(await rule.waitUntilStalled('DependencyMissing')).toContain(upstream.name);
  });

  test('for a range that upstream will never write, until upstream is backfilled', async () => {
    const upstream = await environment.create();
    const rule = await environment.create({ dependsOn: [upstream.name], ...createBackfillSpec(0, 2) });
    expect(await rule.waitUntilStalled('DependencyUnreachable')).toMatch(
      new RegExp(`${upstream.name}.*${formatHour(0)}`),
    );
    expect(rule.writes(0)).toEqual([]);
    await upstream.edit(createBackfillSpec(0, 2));
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([...listWindows(0, 2), createRange(11, 12)]);
  });
});
