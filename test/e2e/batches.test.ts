import { describe, expect, test } from 'vitest';
import { getCondition } from './support/rule.ts';
import { createSamples, IN_WINDOW } from './support/samples.ts';
import { createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, listWindows, formatIso, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [] });
/** The operator's own default, where other tests have one window to a command. */
const BATCHED = { maxWindowsPerCommand: undefined };
const BAD = { state: 'BadInput', reason: 'Too many rows.' };
const LIVE = createRange(11, 12);

const getOlderWrites = (rule) => rule.writes().filter(({ window }) => formatIso(window.start) !== LIVE.startTime);
const getBatchSizes = (rule) => getOlderWrites(rule).map(({ windows }) => windows.length);

describe.concurrent('commands of many windows', () => {
  test('start at one, grow, and give the rows of one window at a time', async () => {
    const raw = await createSamples(environment, -89, 12, ['east', 'west']);
    // With no time bin and a top, one query over the whole range would give a single row.
    const body = `let Best = (Rows: long) { Rows * 10 };
      ${raw} | where ${IN_WINDOW} | summarize Rows = count() by Region | top 1 by Region desc
      | project Start = _startTime, End = _endTime, Region, Score = Best(Rows)`;
    const rule = await environment.create({ ...BATCHED, body, ...createBackfillSpec(-89, 11) });
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ submittedWindows: 100, completedWindows: 100 });
    expect((await rule.waitUntilReady()).coverage).toEqual([createRange(-89, 12)]);
    expect(getBatchSizes(rule)[0]).toBe(1);
    expect(getBatchSizes(rule).length).toBeLessThan(20);
    expect(await rule.windows()).toEqual(listWindows(-89, 12));
    expect(await rule.rows('| summarize Rows = count() by Region, Score')).toEqual([
      { Region: 'west', Score: 10, Rows: 101 },
    ]);
  });

  test('stay within maxWindowsPerCommand, and are listed whole while they run', async () => {
    const rule = environment.draft({ maxWindowsPerCommand: 3, ...createBackfillSpec(0, 10) });
    const held = rule.fault({ hold: true }, 2);
    await rule.create();
    await rule.waitUntilRunning(1);
    expect((await rule.status()).backfill.activeOperations).toMatchObject([createRange(1, 4)]);
    held.release();
    await rule.waitForBackfill('Completed');
    expect(getBatchSizes(rule)).toEqual([1, 3, 3, 3]);
  });

  test('catch up too, while the newest window goes alone', async () => {
    const rule = await environment.create({ ...BATCHED, ...createAsOfSpec(-187.5) });
    await rule.untilHour(-188);
    await rule.edit(createAsOfSpec(12.5));
    await rule.untilHour(12);
    expect(await rule.windows()).toEqual(listWindows(-189, 12));
    expect(getBatchSizes(rule).length).toBeLessThan(100);
    expect(rule.writes(11).map(({ windows }) => windows.length)).toEqual([1]);
  });

  test('are split until one bad window is found and named, and the others are written', async () => {
    const rule = environment.draft({ ...BATCHED, ...createBackfillSpec(-29, 11) });
    const fault = rule.fault(BAD, -20, Infinity);
    await rule.create();
    const { message, ...counts } = await rule.waitForBackfill('Failed');
    expect(message).toMatch(new RegExp(`^The window .*${formatHour(-20)}.*${formatHour(-19)}.*${BAD.reason}`));
    expect(counts).toMatchObject({ completedWindows: 39, failedWindows: 1, failedRanges: [createRange(-20, -19)] });
    expect([fault.hits[0].windows.length > 1, fault.hits.at(-1).windows.length]).toEqual([true, 1]);
    expect((await rule.waitUntilReady()).coverage).toEqual([createRange(-29, -20), createRange(-19, 12)]);
    expect(await rule.windows()).toEqual([...listWindows(-29, -20), ...listWindows(-19, 12)]);
  });

  test('are not written again in pieces after one whose rows landed though it failed', async () => {
    const rule = environment.draft({ ...BATCHED, ...createBackfillSpec(0, 11) });
    const fault = rule.fault({ state: 'Failed', commits: true }, 3);
    await rule.create();
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    expect(fault.hits[0].windows.length).toBeGreaterThan(1);
    expect(await rule.windows()).toEqual(listWindows(0, 12));
  });
});

describe.concurrent('a body that reads its own table', () => {
  /** Each window counts those before it, so one that runs early gets too low a count. */
  async function countingRule(spec) {
    const rule = environment.draft({ ...BATCHED, ...spec });
    await environment.database.run(`.create table ${rule.table} (Start:datetime, End:datetime, Earlier:long)`);
    const body = `${rule.table} | where Start < _startTime | summarize Earlier = count()
      | project Start = _startTime, End = _endTime, Earlier`;
    const counts = async (before) =>
      (await rule.rows(`| where Start < datetime(${formatHour(before)}) | sort by Start asc`)).map(
        ({ Earlier }) => Earlier,
      );
    return { rule, body, counts };
  }

  test('is backfilled one window at a time, in order, and stops at one that fails', async () => {
    const { rule, body, counts } = await countingRule(createBackfillSpec(0, 8, { maxInFlight: 4 }));
    rule.fault({ runTimeMs: 500 }, 1);
    rule.fault(BAD, 4);
    await rule.create({ body });
    expect((await rule.waitForBackfill('Failed')).message).toContain(formatHour(4));
    expect(getOlderWrites(rule).map(({ window }) => [formatIso(window.start), formatIso(window.end)])).toEqual(
      listWindows(0, 5).map(({ startTime, endTime }) => [startTime, endTime]),
    );
    expect(await counts(11)).toEqual([0, 1, 2, 3]);
  });

  test('catches up in order, and lets no live window pass a failed one', async () => {
    const { rule, body, counts } = await countingRule(createAsOfSpec(7.5));
    await rule.create({ body });
    await rule.untilHour(7);
    const fault = rule.fault(BAD, 9, Infinity);
    await rule.edit(createAsOfSpec(12.5));
    await rule.until(({ failures }) => failures[0].tries >= 2);
    expect(await rule.windows()).toEqual(listWindows(6, 9));
    fault.release();
    await rule.untilHour(12);
    expect(await counts(12)).toEqual([0, 1, 2, 3, 4, 5]);
  });
});

describe.concurrent('a body that ignores its window', () => {
  test('runs live with a warning, and the time that it missed is listed as skipped', async () => {
    const rule = await environment.create({ ...BATCHED, body: 'print Value = 1', ...createAsOfSpec(7.5) });
    expect(getCondition(await rule.waitUntilReady(), 'BodyMistake')).toMatchObject({
      status: 'True',
      reason: 'WindowUnused',
    });
    await rule.edit(createAsOfSpec(12.5));
    expect(await rule.untilHour(12)).toMatchObject({
      coverage: [createRange(6, 7), LIVE],
      skipped: [createRange(7, 11)],
    });
    expect(await rule.rows()).toHaveLength(2);
  });

  test('keeps its request waiting until it is mended', async () => {
    const rule = await environment.create({
      ...BATCHED,
      body: 'print Start = now(), End = now()',
      ...createBackfillSpec(0, 3),
    });
    await rule.untilHour(12);
    expect(await rule.waitUntilStalled('WindowUnused')).toContain('_startTime');
    expect([(await rule.status()).backfill.phase, getOlderWrites(rule)]).toEqual(['Pending', []]);
    await rule.edit({ body: 'print Start = _startTime, End = _endTime' });
    await rule.waitForBackfill('Completed');
    expect((await rule.windows()).slice(0, -1)).toEqual(listWindows(0, 3));
  });
});
