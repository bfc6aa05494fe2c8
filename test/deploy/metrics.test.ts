import { expect, onTestFinished, test } from 'vitest';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { Metrics } from '../../src/operator/telemetry/metrics.ts';
import { startServer } from '../../src/operator/telemetry/server.ts';
import {
  createControllerView,
  createHourRange,
  MIDNIGHT,
  createConditionStatus,
  createRunStatus,
  REQUEST,
  createRuleView,
  createStalledStatus,
  STANDBY,
} from './view.ts';

const NOW = MIDNIGHT + 4 * HOUR + 10 * MINUTE;

const createMetrics = (rules, leading = false) =>
  new Metrics(createControllerView(rules, { leading: () => leading }), () => NOW);
const createCommandEntry = (name, fields) => ({ namespace: 'default', name, outcome: 'written', ...fields });

async function scrapeSeries(metrics) {
  const text = await metrics.scrape();
  const lines = text.matchAll(/^summaryrule_(\w+)\{rule_namespace="default",rule="a"(?:,\w+="(\w+)")?\} (.*)$/gm);
  return Object.fromEntries(
    [...lines].map(([, name, label, value]) => [label ? `${name} ${label}` : name, Number(value)]),
  );
}

const current = { coverage: [createHourRange(0, 4)] };
const idle = { lag_seconds: 0, owed_windows: 0 };
const failed = { ...current, backfill: { phase: 'Failed', totalWindows: 24, completedWindows: 2, skippedWindows: 3 } };

test.each([
  ['is up to date', current, 0],
  ['is two windows behind', { coverage: [createHourRange(0, 2)] }, 3900],
])('a standby reports the lag of a holder that %s', async (_, status, expectedLag) => {
  const view = {
    ...createRuleView('a', { status: STANDBY }),
    holderStatus: createRuleView('holder', { status }).status,
  };
  expect(await scrapeSeries(createMetrics([view]))).toEqual({ standby: 1, lag_seconds: expectedLag });
});

test.each([
  ['is up to date', { status: current }, idle],
  [
    'has a hole behind its newest window',
    { status: { coverage: [createHourRange(0, 1), createHourRange(3, 4)] } },
    { lag_seconds: 7500, owed_windows: 2 },
  ],
  [
    'waits out its ingestion delay',
    { spec: { ingestionDelay: '30m' }, status: { coverage: [createHourRange(0, 3)] } },
    idle,
  ],
  ['starts in the future', { status: { ledger: { liveFrom: MIDNIGHT + 9 * HOUR } } }, idle],
  [
    'inherited and skipped its time',
    { status: { inherited: [createHourRange(0, 2)], skipped: [createHourRange(2, 4)] } },
    idle,
  ],
  ['is suspended', { spec: { suspend: true }, status: current }, { ...idle, suspended: 1 }],
  ['stands by', { status: STANDBY }, { standby: 1 }],
  [
    'has stale time',
    { status: { ...current, stale: [createHourRange(0, 1), createHourRange(2, 4)] } },
    { ...idle, stale_windows: 3 },
  ],
  ['still writes rows', { status: { ...current, ...createRunStatus(1) } }, idle],
  ['has stopped writing rows', { status: { ...current, ...createRunStatus(4) } }, { ...idle, empty_windows: 3 }],
  ['never wrote a row', { status: { ...current, lastRun: { ...createHourRange(3, 4), windows: 1, rows: 0 } } }, idle],
  [
    'has unknown sources',
    { status: { ...current, ...createConditionStatus('LateRowsUnwatched') } },
    { ...idle, late_rows_unwatched: 1 },
  ],
  [
    'has a reason that would break the format',
    { status: { ...current, ...createConditionStatus('Reconciling', 'a"}\n') } },
    { ...idle, 'reconciling a___': 1 },
  ],
  ['is for another cluster', { selected: false }, {}],
  [
    'has an invalid spec',
    { spec: { interval: 'soon' }, status: createStalledStatus('InvalidSpec'), selected: false },
    { 'stalled InvalidSpec': 1 },
  ],
  [
    'has a failed backfill',
    { spec: { backfill: REQUEST }, status: failed },
    { ...idle, 'backfill_phase Failed': 1, backfill_windows: 24, backfill_done_windows: 5 },
  ],
  ['had its failed backfill removed', { status: failed }, idle],
])('a rule that %s', async (_, options, expected) => {
  expect(await scrapeSeries(createMetrics([createRuleView('a', options)]))).toEqual(expected);
});

test("the leader counts a rule's rows, run time and CPU from zero", async () => {
  const metrics = createMetrics([createRuleView('a', { status: current }), createRuleView('b')], true);
  expect(await scrapeSeries(metrics)).toEqual({
    ...idle,
    rows_written_total: 0,
    run_seconds_total: 0,
    cpu_seconds_total: 0,
  });
  metrics.onCommandLogged(createCommandEntry('a', { rows: 5, durationMs: 1500, cpuMs: 250 }));
  metrics.onCommandLogged(createCommandEntry('a', { rows: 2 }));
  metrics.onCommandLogged(createCommandEntry('a', { outcome: 'failed', rows: 100, durationMs: 500, cpuMs: 250 }));
  metrics.onCommandLogged(createCommandEntry('a', {}));
  metrics.onCommandLogged(createCommandEntry('b', { rows: 100 }));
  expect(await scrapeSeries(metrics)).toMatchObject({
    rows_written_total: 7,
    run_seconds_total: 2,
    cpu_seconds_total: 0.5,
  });
});

test('the totals of deleted rules do not pile up, even if nothing scrapes', async () => {
  const rules = [];
  const metrics = createMetrics(rules);
  for (const name of ['a', 'b', 'c', 'd']) {
    rules[0] = createRuleView(name);
    metrics.onCommandLogged(createCommandEntry(name, { rows: 1 }));
  }
  expect(await metrics.scrape()).toContain('summaryrule_rows_written_total{rule_namespace="default",rule="d"} 1\n');
  rules[0] = createRuleView('a');
  expect(await scrapeSeries(metrics)).not.toHaveProperty('rows_written_total');
});

test('a command counts as all of its windows', async () => {
  const metrics = createMetrics([]);
  metrics.onWindowSettled('backfill', 'written', 24);
  expect(await metrics.scrape()).toContain('summaryrule_windows_total{lane="backfill",outcome="written"} 24\n');
});

test("a rule's series go away with it", async () => {
  const rules = [createRuleView('gone', { status: createStalledStatus('SchemaConflict') })];
  const metrics = new Metrics(createControllerView(rules));
  expect(await metrics.scrape()).toContain('rule="gone"');
  rules.pop();
  expect(await metrics.scrape()).not.toContain('rule="gone"');
});

test('the server stays live while not ready, survives a failed scrape, and reports a port in use', async () => {
  let problem = 'the rules have not been listed';
  const view = createControllerView([], { getNotReadyReason: () => problem, rules: () => JSON.parse('broken') });
  const server = await startServer({ host: '127.0.0.1', port: 0 }, view, new Metrics(view));
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address();
  const get = (path) =>
    fetch(`http://127.0.0.1:${port}${path}`).then(async (reply) => [reply.status, await reply.text()]);

  expect((await get('/metrics'))[0]).toBe(500);
  expect(await get('/healthz')).toEqual([200, 'ok\n']);
  expect(await get('/readyz')).toEqual([503, `${problem}\n`]);
  problem = undefined;
  expect(await get('/readyz?verbose')).toEqual([200, 'ok\n']);
  expect(JSON.parse((await get('/slots'))[1])).toEqual(view.endpoints());
  expect((await get('/other'))[0]).toBe(404);
  await expect(startServer({ host: '127.0.0.1', port }, view, new Metrics(view))).rejects.toThrow('EADDRINUSE');
});
