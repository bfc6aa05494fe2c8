import { isDeepStrictEqual } from 'node:util';
import { describe, expect, test } from 'vitest';
import { getCondition } from './support/rule.ts';
import { createSamples, IN_WINDOW, sumOf, querySums } from './support/samples.ts';
import { waitUntil, NO_LEASE, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import { createBackfillSpec, formatHour, createRange } from './support/time.ts';

const INTERVAL_MS = 2000;
const FLAGS = [NO_LEASE, SHORT_SETTLE, `--late-rows-interval=${INTERVAL_MS}ms`];
const environment = createSharedEnvironment({ flags: FLAGS });
const REPAIR = { lateRows: { action: 'Repair' } };

const insertLateRows = ({ database }, raw, times, Region = 'east') =>
  database.insert(
    raw,
    times.map((at) => ({ Timestamp: formatHour(at + 0.25), Region, Value: 10 })),
  );

/** A rule that has written hours 0 to 4. */
async function createWrittenRule(where, spec) {
  const rule = await where.create({ ...createBackfillSpec(0, 4, { maxInFlight: 4 }), ...spec });
  await rule.waitForBackfill('Completed');
  return rule;
}

const createFourHourlyRule = (hourly, spec) =>
  createWrittenRule(environment, {
    interval: '4h',
    dependsOn: [hourly.name],
    body: sumOf(hourly.table, '4h'),
    ...spec,
  });

const waitUntilStale = (rule, ...ranges) =>
  rule.until(
    (status) => getCondition(status, 'Ready').reason === 'Stale' && isDeepStrictEqual(status.stale, ranges),
    `stale for ${JSON.stringify(ranges)}`,
  );

async function waitForSums(rule, expected) {
  await waitUntil(async () => (await querySums(rule)).join() === expected.join(), `${rule.name} to hold ${expected}`);
  expect((await rule.waitUntilReady()).stale).toBeUndefined();
  expect(await querySums(rule)).toEqual(expected);
}

describe.concurrent('by default, late rows', () => {
  test('are reported, unless the body filters them out, and change nothing until that is asked for', async () => {
    const raw = await createSamples(environment, 0, 4);
    const rule = await createWrittenRule(environment, { body: sumOf(`${raw} | where Region == "east"`) });
    await insertLateRows(environment, raw, [0, 3], 'west');
    await insertLateRows(environment, raw, [2]);
    expect(getCondition(await waitUntilStale(rule, createRange(2, 3)), 'Ready')).toMatchObject({
      status: 'True',
      message: expect.stringMatching(new RegExp(`recompute ${rule.name} .*ingestionDelay`)),
    });
    expect(await querySums(rule)).toEqual([1, 1, 1, 1]);

    await rule.annotate({ 'adx-mon.azure.com/recompute': JSON.stringify([{ id: 'once', ...createRange(2, 3) }]) });
    await waitForSums(rule, [1, 1, 11, 1]);
    await insertLateRows(environment, raw, [2]);
    await waitUntilStale(rule, createRange(2, 3));
    expect(await querySums(rule)).toEqual([1, 1, 11, 1]);
  });

  test('fill the windows that were empty, which makes the sum over them stale', async () => {
    const raw = await createSamples(environment, 0, 2);
    const hourly = await createWrittenRule(environment, { body: sumOf(raw) });
    const dependent = await createFourHourlyRule(hourly);
    await insertLateRows(environment, raw, [2, 3]);
    await waitForSums(hourly, [1, 1, 10, 10]);
    await waitUntilStale(dependent, createRange(0, 4));
    expect(await querySums(dependent)).toEqual([2]);
  });

  test('do not fill a window whose rows have only lost their tags', async () => {
    const raw = await createSamples(environment, 0, 4);
    const rule = await createWrittenRule(environment, { body: sumOf(raw) });
    environment.database.dropTags(rule.table);
    await insertLateRows(environment, raw, [1]);
    await waitUntilStale(rule, createRange(1, 2));
    expect(await querySums(rule)).toEqual([1, 1, 1, 1]);
  });

  test('are found after a restart, and stay listed through it and through a re-creation', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start(FLAGS);
    const raw = await createSamples(own, 0, 4);
    const rule = await createWrittenRule(own, { body: sumOf(raw) });
    await insertLateRows(own, raw, [0]);
    await waitUntilStale(rule, createRange(0, 1));
    await operator.stop('SIGKILL');
    await insertLateRows(own, raw, [2]);
    await own.start(FLAGS);
    await waitUntilStale(rule, createRange(0, 1), createRange(2, 3));

    await rule.delete();
    await insertLateRows(own, raw, [3]);
    await rule.create();
    await waitUntilStale(rule, createRange(0, 1), createRange(2, 4));
    await rule.edit(REPAIR);
    await waitForSums(rule, [11, 1, 11, 11]);
  });
});

describe.concurrent('with Repair, late rows', () => {
  test('reach the end of a chain, which never sums an upstream that is half repaired', async () => {
    const raw = await createSamples(environment, 0, 4);
    const hourly = await createWrittenRule(environment, { body: sumOf(raw), ...REPAIR });
    const dependent = await createFourHourlyRule(hourly, REPAIR);
    const held = hourly.fault({ hold: true }, 3);
    await insertLateRows(environment, raw, [1, 3]);
    await hourly.waitUntilRunning(3);
    await environment.letOperatorWork();
    expect([await querySums(hourly), await querySums(dependent)]).toEqual([[1, 11, 1, 1], [4]]);
    expect(getCondition(await dependent.status(), 'Ready').reason).not.toBe('UpToDate');
    held.release();
    await waitForSums(dependent, [24]);
    await waitForSums(hourly, [1, 11, 1, 11]);
  });

  test("leave the window stale if the predicate would take another writer's rows", async () => {
    const raw = await createSamples(environment, 0, 4);
    const rule = await createWrittenRule(environment, { body: sumOf(raw), ...REPAIR });
    await environment.database.insert(rule.table, [{ Timestamp: formatHour(1.5), Value: 500 }]);
    await insertLateRows(environment, raw, [1]);
    expect(getCondition(await waitUntilStale(rule, createRange(1, 2)), 'Ready').message).toContain('not safe');
    expect(await querySums(rule)).toEqual([1, 1, 500, 1, 1]);
  });
});

test.concurrent('a body that hides its source is said to be unwatched, until the spec names it', async () => {
  const raw = await createSamples(environment, 0, 4);
  const rule = await createWrittenRule(environment, {
    body: sumOf(`${raw} | extend Timestamp = todatetime(tostring(Timestamp))`),
  });
  expect(getCondition(await rule.status(), 'LateRowsUnwatched').message).toContain(raw);
  await rule.edit({ lateRows: { sources: [{ table: raw, timeColumn: 'Timestamp' }] } });
  await insertLateRows(environment, raw, [1]);
  expect(getCondition(await waitUntilStale(rule, createRange(1, 2)), 'LateRowsUnwatched')).toBeUndefined();
});

test.concurrent('a quiet check costs one query for each source, and no status write', async (context) => {
  const own = await environment.another(context);
  await own.start(FLAGS);
  const sources = ['Left', 'Right'];
  for (const source of sources)
    await own.database.run(`.create table ${source} (Timestamp:datetime, Region:string, Value:long)`);
  const rules = await Promise.all(
    Array.from({ length: 20 }, (_, i) =>
      own.create({
        body: `${sources[i % 2]} | where ${IN_WINDOW} | summarize Value = count() | extend Timestamp = _startTime`,
      }),
    ),
  );
  for (const rule of rules) await rule.until(({ lastRun }) => lastRun);
  const versions = () => Promise.all(rules.map(async (rule) => (await rule.get()).metadata.resourceVersion));
  const before = await versions();

  const [earlier, began] = [own.kusto.requests.length, Date.now()];
  const queries = () =>
    own.kusto.requests.slice(earlier).filter(({ kind, text }) => kind === 'query' && !text.includes('SummaryRuleLog'));
  await waitUntil(() => sources.every((source) => queries().filter(({ text }) => text.includes(source)).length >= 3));
  // One check may have been under way already.
  const mostChecks = Math.ceil((Date.now() - began) / INTERVAL_MS) + 1;
  expect(queries().length).toBeLessThanOrEqual(mostChecks * sources.length);
  expect(await versions()).toEqual(before);

  await insertLateRows(own, 'Left', [11]);
  for (const rule of rules.filter((_, i) => i % 2 === 0)) await waitUntilStale(rule, createRange(11, 12));
});
