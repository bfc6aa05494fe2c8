import { describe, expect, test } from 'vitest';
import { getCondition } from './support/rule.ts';
import { createSamples, sumOf, querySums } from './support/samples.ts';
import { BOUNDS, waitUntil, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import {
  createAsOfSpec,
  createBackfillSpec,
  EVERY_SECOND,
  HOUR,
  formatHour,
  listWindows,
  createRange,
} from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [] });
const BROKEN = { state: 'Failed', reason: 'The disk is on fire.' };

describe.concurrent('live windows', () => {
  test('a new rule starts with the latest closed window, and kubectl can wait for it', async () => {
    const rule = await environment.create();
    expect(
      await environment.kubectl(['wait', `summaryrule/${rule.name}`, '--for=condition=Ready', '--timeout=100s']),
    ).toMatchObject({ code: 0 });
    expect(await rule.windows()).toEqual([createRange(11, 12)]);
    const { metadata, status } = await rule.get();
    expect(status).toMatchObject({
      coverage: [createRange(11, 12)],
      completeThrough: formatHour(12),
      observedGeneration: 1,
    });
    expect([getCondition(status, 'Reconciling'), getCondition(status, 'Stalled'), status.attempts]).toEqual([
      undefined,
      undefined,
      undefined,
    ]);
    expect([metadata.generation, metadata.finalizers]).toEqual([1, undefined]);
  });

  test("rows on a window's first and last tick count once", async () => {
    const raw = await createSamples(environment, 0, 1);
    const ticks = ['10:59:59.9999999', '11:00:00', '11:59:59.9999999', '12:00:00', '12:59:59.9999999', '13:00:00'];
    await environment.database.insert(
      raw,
      ticks.map((tick, i) => ({ Timestamp: `2024-03-06T${tick}Z`, Region: '', Value: 10 ** i })),
    );
    const rule = await environment.create({ body: sumOf(raw) });
    await rule.untilHour(12);
    await rule.edit(createAsOfSpec(13.5));
    await rule.untilHour(13);
    expect(await querySums(rule)).toEqual([110, 11_000]);
  });

  test('_endTime is the last tick before the end', async () => {
    const rule = await environment.create();
    await rule.waitUntilReady();
    expect(await rule.rows()).toEqual([{ Start: '2024-03-06T11:00:00Z', End: '2024-03-06T11:59:59.9999999Z' }]);
  });

  test.for([
    ['1h30m', '2024-03-06T10:30:00Z', '2024-03-06T12:00:00Z'],
    ['1d', '2024-03-05T00:00:00Z', '2024-03-06T00:00:00Z'],
    ['1w', '2024-02-26T00:00:00Z', '2024-03-04T00:00:00Z'],
    // 7 hours divide neither a day nor the time from year 1 to 1970.
    ['7h', '2024-03-06T01:00:00Z', '2024-03-06T08:00:00Z'],
  ])('the %s grid counts from year 1, as bin() does', async ([interval, startTime, endTime]) => {
    const rule = await environment.create({ interval });
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([{ startTime, endTime }]);
  });

  test.for([
    ['0s', 0],
    ['3s', 3000],
    ['', 300_000],
    [undefined, 300_000],
  ])('with ingestionDelay %j, windows follow the clock and none runs early', async ([ingestionDelay, delayMs]) => {
    const before = Date.now();
    const rule = await environment.create({ interval: '1s', ingestionDelay });
    await rule.waitUntilPast(Date.now() - delayMs + 3000);
    await rule.expectUnbroken();
    await rule.delete();
    expect(rule.writes().filter(({ window, receivedAt }) => receivedAt < window.end + delayMs)).toEqual([]);
    expect(rule.writes().filter(({ window }) => window.end + delayMs < before - 1000)).toEqual([]);
  });

  test('catch-up has no cap', async () => {
    const rule = await environment.create(createAsOfSpec(-107.5));
    await rule.untilHour(-108);
    await rule.edit(createAsOfSpec(12.5));
    expect((await rule.untilHour(12)).coverage).toEqual([createRange(-109, 12)]);
    expect(await rule.windows()).toEqual(listWindows(-109, 12));
  });

  test('a window with no rows counts as written', async () => {
    const rule = await environment.create({ body: sumOf(await createSamples(environment, 0, 1)) });
    expect((await rule.waitUntilReady()).coverage).toEqual([createRange(11, 12)]);
    expect(await rule.rows()).toEqual([]);
    expect(rule.writes()).toHaveLength(1);
  });
});

describe.concurrent('edits', () => {
  test('a new body or a longer delay runs no window again', async () => {
    const rule = await environment.create();
    await rule.waitUntilReady();
    await rule.edit({ body: `${BOUNDS} | take 1` });
    await rule.waitUntilReady();
    await rule.edit(createAsOfSpec(8.5));
    await rule.waitUntilReady();
    await rule.edit(createAsOfSpec(13.5));
    await rule.untilHour(13);
    expect(await rule.windows()).toEqual(listWindows(11, 13));
  });

  test('a new interval reaches its grid by one short window, which does not run early', async () => {
    const rule = await environment.create(createAsOfSpec(13.5));
    await rule.untilHour(13);
    await rule.edit({ interval: '4h', ...createAsOfSpec(15.5) });
    await rule.waitUntilReady();
    expect(rule.writes()).toHaveLength(1);
    await rule.edit(createAsOfSpec(20.5));
    await rule.untilHour(20);
    expect(await rule.windows()).toEqual([createRange(12, 13), createRange(13, 16), createRange(16, 20)]);
  });

  test('a new table starts a new ledger once running writes have ended, and gets what the old one was owed', async () => {
    const rule = await environment.create(createAsOfSpec(9.5));
    await rule.untilHour(9);
    rule.fault(BROKEN, 10, Infinity);
    const held = rule.fault({ hold: true }, 9);
    await rule.edit(createAsOfSpec(11.5));
    await rule.waitUntilRunning(9);
    const moved = environment.rule(rule.name, `${rule.table}Moved`);
    await rule.edit({ table: moved.table, ...createAsOfSpec(12.5) });
    // The reason is Draining only until the failure of hour 10 is recorded, which outranks it.
    expect((await rule.until(({ ledger }) => ledger.phase === 'Acquiring')).ledger.table).toBe(rule.table);
    expect(moved.writes()).toEqual([]);
    held.release();
    expect(await rule.untilHour(12)).toMatchObject({ ledger: { table: moved.table }, coverage: [createRange(10, 12)] });
    expect(await rule.windows()).toEqual(listWindows(8, 10));
    expect(await moved.windows()).toEqual(listWindows(10, 12));
  });

  test('kubectl replace, which drops the owner annotation, loses and repeats nothing', async () => {
    const rule = await environment.create();
    await rule.waitUntilReady();
    const manifest = environment.manifest({ table: rule.table, ...createAsOfSpec(14.5) }, { name: rule.name });
    await waitUntil(
      async () => (await environment.kubectl(['replace', '-f', '-'], JSON.stringify(manifest))).code === 0,
    );
    await rule.untilHour(14);
    expect(await rule.windows()).toEqual(listWindows(11, 14));
  });

  test('a new database starts a new ledger', async (context) => {
    const own = await environment.another(context, { databases: ['Metrics', 'Logs'] });
    await own.start([`--kusto-endpoints=Logs=${own.kusto.url}`]);
    const rule = await own.create(createBackfillSpec(0, 2));
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    await rule.edit({ database: 'Logs' });
    expect(await rule.waitUntilReady()).toMatchObject({ ledger: { database: 'Logs' } });
    // The spec's Skip request runs again for the new table.
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ firstGeneration: 2 });
    expect((await rule.waitUntilReady()).coverage).toEqual([createRange(0, 2), createRange(11, 12)]);
    expect(await own.kusto.database('Logs').run(rule.table)).toHaveLength(3);
  });
});

describe.concurrent('failing windows', () => {
  test('a failed window is retried until it is written, and later ones go on', async () => {
    const rule = environment.draft();
    const fault = rule.fault(BROKEN, 11, Infinity);
    await rule.create();
    await rule.waitForReason('WindowsFailing');
    await rule.edit(createAsOfSpec(14.5));
    const status = await rule.until(
      ({ coverage, failures }) =>
        coverage[0].startTime === formatHour(12) && coverage[0].endTime === formatHour(14) && failures[0].tries >= 3,
    );
    expect(status.completeThrough).toBeUndefined();
    expect(status).toMatchObject({
      failures: [{ ...createRange(11, 12), reason: BROKEN.reason, nextTry: expect.any(String) }],
    });
    expect(getCondition(status, 'Ready')).toMatchObject({
      status: 'False',
      message: expect.stringContaining(BROKEN.reason),
    });
    expect(getCondition(status, 'Reconciling').status).toBe('True');
    fault.release();
    expect((await rule.waitUntilReady()).failures).toBeUndefined();
    expect(await rule.windows()).toEqual(listWindows(11, 14));
  });

  test('an edit retries at once, however far off the next try is', async () => {
    const rule = environment.draft();
    const fault = rule.fault(BROKEN, 11, Infinity);
    await rule.create();
    await rule.waitForReason('WindowsFailing');
    await rule.overwriteStatus((status) => {
      if (status.attempts) throw new Error('A try is under way.');
      return { ...status, failures: [{ ...status.failures[0], tries: 50, nextTry: '2200-01-01T00:00:00Z' }] };
    });
    fault.release();
    await environment.letOperatorWork();
    expect(await rule.windows()).toEqual([]);
    await rule.edit({ body: `${BOUNDS} // mended` });
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([createRange(11, 12)]);
  });

  test('with too many holes a rule opens no more, keeps its status small, and forgets none', async () => {
    const rule = await environment.create(createAsOfSpec(-99.5));
    await rule.untilHour(-100);
    const everyOther = { table: rule.table, where: ({ window }) => (window.start / HOUR) % 2 === 0, times: Infinity };
    const fault = environment.kusto.faultWrites({ state: 'Failed', reason: 'Very long. '.repeat(500) }, everyOther);
    await rule.edit(createAsOfSpec(12.5));
    await rule.waitForReason('LedgerFull');
    await environment.letOperatorWork();
    const status = await rule.status();
    expect(status.failures.length).toBeLessThan(56);
    expect(JSON.stringify(status).length).toBeLessThan(64 * 1024);
    fault.release();
    await rule.untilHour(12);
    expect(await rule.windows()).toEqual(listWindows(-101, 12));
  });

  test('when every window fails the whole rule backs off, and still owes them all', async () => {
    const rule = environment.draft(EVERY_SECOND);
    const fault = rule.fault(BROKEN, undefined, Infinity);
    await rule.create();
    const { backoff } = await rule.until((status) => status.backoff.tries >= 4 && !status.attempts);
    const tried = fault.hits.length;
    await waitUntil(() => Date.now() >= Date.parse(backoff.nextTry));
    expect(fault.hits.slice(tried).filter(({ receivedAt }) => receivedAt < Date.parse(backoff.nextTry))).toEqual([]);
    fault.release();
    await rule.waitUntilPast(Date.now());
    await rule.expectUnbroken();
    await rule.delete();
  });
});

describe.concurrent('suspend', () => {
  test('with a hole between written windows is Stalled, and says why the hole is there', async () => {
    const rule = await environment.create();
    await rule.waitUntilReady();
    const fault = rule.fault(BROKEN, 12, Infinity);
    await rule.edit(createAsOfSpec(14.5));
    await rule.until(({ coverage, failures }) => coverage.length === 2 && failures);
    await rule.edit({ suspend: true });
    expect(await rule.waitUntilStalled('SuspendedWithHoles')).toMatch(
      new RegExp(`${formatHour(12)}.*${BROKEN.reason}`),
    );
    fault.release();
    await rule.edit({ suspend: false });
    await rule.untilHour(14);
    expect(await rule.windows()).toEqual(listWindows(11, 14));
  });

  test('finishes what runs, starts nothing, and catches up on resume', async () => {
    const rule = environment.draft();
    const held = rule.fault({ hold: true }, 11);
    await rule.create();
    await rule.waitUntilRunning(11);
    await rule.edit({ suspend: true, ...createAsOfSpec(15.5), ...createBackfillSpec(0, 2) });
    await rule.waitForReason('Draining');
    held.release();
    const status = await rule.waitForReason('Suspended');
    expect([getCondition(status, 'Ready').status, status.coverage]).toEqual(['True', [createRange(11, 12)]]);
    await environment.letOperatorWork();
    expect(rule.writes()).toHaveLength(1);
    await rule.edit({ suspend: false });
    await rule.waitForBackfill('Completed');
    await rule.untilHour(15);
    expect(await rule.windows()).toEqual([...listWindows(0, 2), ...listWindows(11, 15)]);
  });
});
