import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { SEVERITY } from '../../src/model/api/reasons.ts';
import { Metrics } from '../../src/operator/telemetry/metrics.ts';
import { runProcess } from '../sandbox/processes.ts';
import { getOutput, readText, renderChart } from './support.ts';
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

vi.setConfig({ testTimeout: 60_000, hookTimeout: 60_000 });

const directory = mkdtempSync(join(tmpdir(), 'summaryrule-alerts-'));
const [alertsPage, metricsPage, reasonsPage] = ['alerts', 'metrics', 'reasons'].map((name) =>
  readText(`docs/reference/${name}.md`),
);
let alerts;
let queries;
let rulesFile;

function write(name, content) {
  writeFileSync(join(directory, name), JSON.stringify(content));
  return join(directory, name);
}

beforeAll(async () => {
  const objects = await renderChart({
    prometheusRule: { enabled: true, runbookUrl: 'https://example.com/monitoring' },
    dashboard: { enabled: true },
  });
  const { spec } = objects.find(({ kind }) => kind === 'PrometheusRule');
  const { panels } = JSON.parse(Object.values(objects.find(({ kind }) => kind === 'ConfigMap').data)[0]);
  alerts = spec.groups[0].rules;
  queries = panels.flatMap(({ targets }) => targets.map(({ expr }) => expr.replaceAll('$__rate_interval', '5m')));
  rulesFile = write('alerts.json', spec);
});

afterAll(() => rmSync(directory, { recursive: true }));

const late = createRuleView('late', { status: createConditionStatus('Reconciling', 'WindowsFailing') });
const createCurrentRuleView = (name, status) =>
  createRuleView(name, { status: { coverage: [createHourRange(0, 9)], ...status } });
const stale = createCurrentRuleView('stale', { stale: [createHourRange(0, 1)] });
const empty = createCurrentRuleView('empty', createRunStatus(3));
const waiting = createRuleView('waiting', { status: STANDBY });
const logDown = { logs: () => [{ database: 'Metrics', failing: true, backlog: 9 }] };
const paused = createRuleView('paused', { spec: { suspend: true } });
const stuck = createRuleView('stuck', { status: createStalledStatus('SchemaConflict') });
const withBackfill = (phase) =>
  createRuleView('history', { spec: { backfill: REQUEST }, status: { ledger: undefined, backfill: { phase } } });
const rewriting = createCurrentRuleView('rewriting', {
  outdatedWindows: 2,
  history: { pendingWindows: 2 },
  conditions: [{ type: 'History', status: 'False', reason: 'Failed' }],
});
const namespaceForbidden = { getUnavailableNamespaces: () => ['deleted'] };
const standby = { leading: () => false };
const kustoDown = {
  endpoints: () =>
    createControllerView([])
      .endpoints()
      .map((endpoint) => ({ ...endpoint, available: false })),
};

/** What Prometheus would store if two replicas answered the same for over an hour. */
async function scrapeMetrics(rules, first, second, now) {
  const texts = await Promise.all(
    [first, second].map((overrides) => new Metrics(createControllerView(rules, overrides), () => now).scrape()),
  );
  return texts.flatMap((text, replica) =>
    [...text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)].map(([, name, labels = '', value]) => ({
      series: `${name}{job="summaryrule-operator",namespace="summaryrule-system",instance="${replica}",${labels}}`,
      values: `${value}+0x70`,
    })),
  );
}

test('promtool fires each alert once on real /metrics output, and none without cause', async () => {
  const afterClose = (minutes) => MIDNIGHT + (65 + minutes) * 60_000;
  const scrape = (rules, first = {}, second = standby, now = afterClose(31)) =>
    scrapeMetrics(rules, first, second, now);
  const about = (rule) => ({ rule_namespace: 'default', rule });
  const cases = [
    { series: await scrape([late]), fires: 'SummaryRuleLagging', labels: about('late') },
    {
      series: await scrape([stuck]),
      fires: 'SummaryRuleStalled',
      labels: { ...about('stuck'), reason: 'SchemaConflict' },
    },
    { series: await scrape([withBackfill('Failed')]), fires: 'SummaryRuleBackfillFailed', labels: about('history') },
    {
      series: await scrape([], kustoDown),
      fires: 'SummaryRuleKustoUnavailable',
      labels: { cluster_url: 'https://example.kusto.windows.net' },
    },
    {
      series: await scrape([rewriting]),
      fires: 'SummaryRuleHistoryStopped',
      labels: { ...about('rewriting'), reason: 'Failed' },
    },
    { series: await scrape([stale]), fires: 'SummaryRuleStale', labels: about('stale') },
    { series: await scrape([empty]), fires: 'SummaryRuleWritesNoRows', labels: about('empty') },
    { series: await scrape([], logDown), fires: 'SummaryRuleLogFailing', labels: { database: 'Metrics' } },
    {
      series: await scrape(
        [waiting, createCurrentRuleView('sparse', createRunStatus(2))],
        {},
        { ...standby, ...logDown },
      ),
    },
    { series: await scrape([], { isCrdOutdated: () => true }), fires: 'SummaryRuleCrdOutdated' },
    {
      series: await scrape([], namespaceForbidden),
      fires: 'SummaryRuleNamespaceUnavailable',
      labels: { rule_namespace: 'deleted' },
    },
    { series: await scrape([], standby), fires: 'SummaryRuleOperatorNoLeader' },
    { series: [], fires: 'SummaryRuleOperatorNoLeader' },
    { series: await scrape([paused, withBackfill('Running')], {}, { ...standby, ...kustoDown }) },
    { series: await scrape([late], {}, standby, afterClose(29)) },
  ];
  expect(new Set(cases.flatMap(({ fires }) => fires ?? []))).toEqual(new Set(alerts.map(({ alert }) => alert)));

  const expr = 'sum without (alertstate, severity) (ALERTS{alertstate="firing"})';
  const tests = cases.map(({ series: input_series, fires: alertname, labels }) => {
    const pairs = Object.entries({
      alertname,
      job: 'summaryrule-operator',
      namespace: 'summaryrule-system',
      ...labels,
    }).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    const exp_samples = alertname ? [{ labels: `{${pairs.join()}}`, value: 1 }] : [];
    return {
      interval: '1m',
      input_series,
      promql_expr_test: [
        { expr, eval_time: '0m', exp_samples: [] },
        { expr, eval_time: '65m', exp_samples },
      ],
    };
  });
  expect(
    await getOutput(runProcess('promtool', ['test', 'rules', write('tests.json', { rule_files: [rulesFile], tests })])),
  ).toContain('SUCCESS');
});

test.each([
  [late, ': WindowsFailing'],
  [createRuleView('late'), ''],
])('the lag alert names the reason, if the rule gives one (%#)', async (rule, reason) => {
  const { alert: alertname, annotations, labels } = alerts[0];
  const exp_labels = { ...labels, job: 'summaryrule-operator', namespace: 'summaryrule-system' };
  const description = `default/late has not written a window that closed 1h 0m 0s ago${reason}.`;
  const expected = {
    exp_labels: { ...exp_labels, rule_namespace: 'default', rule: 'late' },
    exp_annotations: { ...annotations, description },
  };
  const input_series = await scrapeMetrics([stuck, rule], {}, standby, MIDNIGHT + 125 * 60_000);
  const tests = [
    { interval: '1m', input_series, alert_rule_test: [{ eval_time: '15m', alertname, exp_alerts: [expected] }] },
  ];
  const file = write('reason.json', { rule_files: [rulesFile], tests });
  expect(await getOutput(runProcess('promtool', ['test', 'rules', file]))).toContain('SUCCESS');
});

test("promtool accepts the alerts and the dashboard's queries", async () => {
  const dashboardFile = write('dashboard.json', {
    groups: [{ name: 'dashboard', rules: queries.map((expr, i) => ({ record: `panel${i}`, expr })) }],
  });
  const report = await getOutput(runProcess('promtool', ['check', 'rules', rulesFile, dashboardFile]));
  expect(report.match(/\d+(?= rules found)/g).map(Number)).toEqual([alerts.length, queries.length]);
});

test('promtool accepts /metrics, which has every metric that the dashboard, the alerts and the manual name', async () => {
  const unwatched = createCurrentRuleView('unwatched', createConditionStatus('LateRowsUnwatched'));
  const metrics = new Metrics(
    createControllerView(
      [late, paused, stuck, stale, empty, waiting, unwatched, rewriting, withBackfill('Running')],
      namespaceForbidden,
    ),
  );
  metrics.observeCall('kusto', 'send', 0.1, 'throttled');
  const text = await metrics.scrape();
  await getOutput(runProcess('promtool', ['check', 'metrics'], { input: text }));
  const named = [readText('manifests/chart/files/dashboard.json'), JSON.stringify(alerts), alertsPage, metricsPage]
    .join()
    .match(/\b(summaryrule|process)_\w+/g);
  for (const name of new Set(named)) expect(text).toMatch(new RegExp(`^${name}(_bucket)?[{ ]`, 'm'));
  for (const [, name] of text.matchAll(/^# TYPE (\w+)/gm)) expect(metricsPage).toContain(`\`${name}\``);
});

test('the manual has a section for each alert, and a row for each reason', () => {
  for (const { alert, annotations } of alerts) {
    expect(alertsPage).toContain(`\n## ${alert}\n`);
    expect(annotations.runbook_url).toBe(`https://example.com/monitoring#${alert.toLowerCase()}`);
  }
  for (const reason of Object.keys(SEVERITY)) expect(reasonsPage).toContain(`\n| \`${reason}\` |`);
});
