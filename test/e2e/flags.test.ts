import { describe, expect, test } from 'vitest';
import { BACKFILL_ANNOTATION } from '../../src/model/api/resource.ts';
import { OWNER } from './support/rule.ts';
import { waitUntil, createSharedEnvironment, SHORT_SETTLE, STRONG_CONSISTENCY } from './support/environment.ts';
import {
  createAsOfSpec,
  createBackfillSpec,
  EVERY_SECOND,
  formatHour,
  listWindows,
  createRange,
} from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY });
const UNSEEN = { observedGeneration: -1 };

describe.concurrent('a wrong flag exits 2 with one line', () => {
  test.for([
    ['--no-such-flag', '--no-such-flag'],
    ['--settle-tim=1m', '--settle-tim'],
    ['--kusto-endpoints=Logs', '--kusto-endpoints'],
    ['--kusto-endpoints=Logs=not-a-url', '--kusto-endpoints'],
    ['--cluster-labels=region', '--cluster-labels'],
    ['--settle-time=soon', '--settle-time'],
    ['--max-concurrency=0', '--max-concurrency'],
    ['--health-probe-port=127.0.0.1:99999', '--health-probe-port'],
    ['--namespaces=Not_A_Name', '--namespaces'],
    ['--namespace-databases=default=Logs', 'Logs'],
    ['--selector=team in (', '--selector'],
    ['--disabled-tables=Metrics.Misspelt', 'Metrics.Misspelt'],
  ])('%s', async ([flag, named]) => {
    const operator = await environment.launch([flag]);
    expect((await operator.exited).code).toBe(2);
    // A flag that is checked against a server fails after the first log line.
    const lines = operator.output.filter((line) => !line.includes('"msg":"starting"'));
    expect(lines).toEqual([expect.stringContaining(named)]);
  });

  test('no endpoint', async () => {
    const operator = await environment.launch([], { endpoints: {} });
    expect((await operator.exited).code).toBe(2);
    expect(operator.output).toEqual([expect.stringContaining('--kusto-endpoints')]);
  });
});

describe.concurrent('scope', () => {
  test('--namespaces and --selector leave other rules untouched', async (context) => {
    const [first, second, outside] = [
      await environment.another(context),
      await environment.another(context),
      await environment.another(context),
    ];
    await first.start(['--selector=team in (a,b)'], { namespaces: [first.namespace, second.namespace] });
    const ours = { labels: { team: 'a' } };
    const others = [
      await outside.create({}, ours),
      await first.create({}, { labels: { team: 'c' } }),
      await second.create(),
    ];
    await Promise.all([first, second].map((served) => served.letOperatorWork(1, ours)));
    expect(await Promise.all(others.map((rule) => rule.status()))).toEqual([UNSEEN, UNSEEN, UNSEEN]);

    await first.kubectl(['label', 'summaryrule', others[1].name, 'team=b', '--overwrite']);
    await others[1].waitUntilReady();
    expect(await others[1].windows()).toEqual([createRange(11, 12)]);
  });

  test('two shards that overlap both lead, and send no window twice', async (context) => {
    const own = await environment.another(context, { runTimeMs: 50 });
    // A shard that begins a term which the other one claimed waits for a fence.
    const shards = await Promise.all(
      ['team=a', 'tier=gold'].map((selector) => own.start([`--selector=${selector}`, SHORT_SETTLE])),
    );
    await waitUntil(() => shards.every(({ logs }) => logs.some(({ msg }) => msg === 'leading')));
    const both = { labels: { team: 'a', tier: 'gold' } };
    const [rule, ticking] = [
      await own.create(createBackfillSpec(-29, 11, { maxInFlight: 8 }), both),
      await own.create(EVERY_SECOND, both),
    ];
    expect((await rule.waitForBackfill('Completed')).completedWindows).toBe(40);
    await Promise.all([rule.waitUntilReady(), ticking.waitUntilPast(Date.now() + 2000)]);
    expect(await rule.windows()).toEqual(listWindows(-29, 12));
    expect(rule.writes()).toHaveLength(41);
    await ticking.expectUnbroken();
  });

  test('--namespace-databases keeps a namespace to its databases', async (context) => {
    const own = await environment.another(context, { databases: ['Metrics', 'Logs', 'Secrets'] });
    const endpoints = { Metrics: own.kusto.url, Logs: own.kusto.url, Secrets: own.kusto.url };
    await own.start([`--namespace-databases=${own.namespace}=Metrics,*=Logs,security=Secrets`], { endpoints });
    const [named, common, closed] = await Promise.all(
      Object.keys(endpoints).map((database) => own.create({ database })),
    );
    await Promise.all([named.waitUntilReady(), common.waitUntilReady()]);
    expect(await closed.waitUntilStalled('DatabaseNotAllowed')).toContain('Secrets');
    expect((await closed.get()).metadata.annotations?.[OWNER]).toBeUndefined();
    await common.edit({ body: 'database("Secrets").Salaries' });
    expect(await common.waitUntilStalled('DatabaseNotAllowed')).toContain('database("Secrets")');
    await named.edit({ database: 'secrets' });
    await named.waitUntilStalled('DatabaseNotAllowed');
    expect(await own.kusto.database('Secrets').run('.show tables')).toEqual([]);
  });
});

test.concurrent('--disabled-tables passes over windows, builds no backlog, and leaves them open to a backfill', async (context) => {
  const own = await environment.another(context);
  const rule = await own.create(createAsOfSpec(9.5));
  const first = await own.start();
  await rule.untilHour(9);
  await first.stop();

  const disabling = await own.start([`--disabled-tables=Metrics.${rule.table}`]);
  await rule.edit(createAsOfSpec(12.5));
  expect(await rule.waitForReason('TableDisabled')).toMatchObject({
    completeThrough: formatHour(12),
    coverage: [createRange(8, 9)],
    skipped: [createRange(9, 12)],
  });
  await disabling.stop();

  await own.start();
  await rule.edit(createAsOfSpec(13.5));
  await rule.untilHour(13);
  expect(await rule.windows()).toEqual([createRange(8, 9), createRange(12, 13)]);
  await rule.edit(createBackfillSpec(9, 12));
  await rule.waitForBackfill('Completed');
  expect((await rule.status()).skipped).toBeUndefined();
  expect(await rule.windows()).toEqual(listWindows(8, 13));
});

describe.concurrent('--exit-when-idle', () => {
  test('exits 0 once everything owed is written', async (context) => {
    const own = await environment.another(context);
    const rule = own.draft(createBackfillSpec(0, 11, { maxInFlight: 4 }));
    rule.fault({ runTimeMs: 3000 }, 5);
    await rule.create();
    const operator = await own.launch(['--exit-when-idle=1s']);
    expect((await operator.exited).code).toBe(0);
    expect(await rule.status()).toMatchObject({ coverage: [createRange(0, 12)], backfill: { phase: 'Completed' } });
    expect(await rule.windows()).toEqual(listWindows(0, 12));
  });

  test('waits for a backfill that depends on another rule', async (context) => {
    const own = await environment.another(context);
    const upstream = await own.create(createBackfillSpec(0, 2));
    const rule = await own.create({ dependsOn: [upstream.name], ...createBackfillSpec(0, 2) });
    const operator = await own.launch(['--exit-when-idle=1s']);
    expect((await operator.exited).code).toBe(0);
    expect(await rule.windows()).toEqual([...listWindows(0, 2), createRange(11, 12)]);
  });

  test('exits 1 when history has failed', async (context) => {
    const own = await environment.another(context);
    const rule = own.draft({ history: { from: formatHour(9) } });
    rule.fault({ refuse: 400, reason: 'Semantic error' }, 9, Infinity);
    await rule.create();
    expect((await (await own.launch(['--exit-when-idle=1s'])).exited).code).toBe(1);
    expect(await rule.windows()).toEqual(listWindows(10, 12));
  });

  test('exits 1 when Kusto is down', async (context) => {
    const own = await environment.another(context);
    own.kusto.outage();
    await own.create();
    expect((await (await own.launch(['--exit-when-idle=1s'])).exited).code).toBe(1);
  });

  test.for([
    ['a window keeps failing', {}, Infinity],
    ['a backfill has failed', createBackfillSpec(0, 0.5), 0],
    ['its database is misspelt', { database: 'Metircs' }, 0],
    ['Kusto refuses a body', { body: 'NoSuchTable' }, 0],
    [
      "the plugin's backfill has failed",
      {},
      0,
      { [BACKFILL_ANNOTATION]: JSON.stringify(createBackfillSpec(0, 0.5).backfill) },
    ],
  ])('exits 1 and names the rule when %s', async ([, spec, failures, annotations], context) => {
    const own = await environment.another(context);
    const [failing, sound] = [await own.create(spec, { annotations }), await own.create()];
    failing.fault({ state: 'Failed' }, 11, failures);
    const operator = await own.launch(['--exit-when-idle=1s']);
    expect((await operator.exited).code).toBe(1);
    expect(operator.output.join('\n')).toContain(`["${own.namespace}/${failing.name}"]`);
    expect(await sound.windows()).toEqual([createRange(11, 12)]);
  });
});

test.concurrent('backfill stays within the budget, leaves room for live windows, and /slots shows it', async (context) => {
  const own = await environment.another(context, { capacity: 12 });
  await own.start();
  const held = own.kusto.faultWrites(
    { hold: true },
    { where: ({ window }) => window.start < Date.parse(formatHour(11)), times: Infinity },
  );
  const greedy = await own.create(createBackfillSpec(-9, 11, { maxInFlight: 20 }));
  await waitUntil(async () => (await own.slots()).lanes.backfill.waiting === 1 && own.kusto.running >= 6);
  await (await own.create()).waitUntilReady();

  const busy = await waitUntil(async () => {
    const usage = await own.slots();
    return usage.lanes.live.inUse === 0 && usage.lanes.backfill.inUse === own.kusto.running && usage;
  });
  expect(busy.lanes.backfill.inUse).toBeLessThan(busy.budget);
  expect(busy.budget).toBeLessThan(12);
  const releasedAt = performance.now();
  held.release();
  await greedy.waitForBackfill('Completed');
  const { lanes } = await own.slots();
  expect(lanes.backfill.inUse).toBe(0);
  expect(lanes.backfill.unchangedForMs).toBeLessThan(performance.now() - releasedAt);
  expect(own.kusto.requests.filter(({ status }) => status === 429)).toEqual([]);
});
