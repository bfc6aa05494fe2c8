import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { renderBase } from '../../scripts/write-kustomize.ts';
import { parseFlags } from '../../src/operator/process/flags.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { runProcess } from '../sandbox/processes.ts';
import { findCodeBlock, runHelmTemplate, getOutput, parseObjects, readText, renderChart } from './support.ts';

vi.setConfig({ testTimeout: 60_000 });

const find = (objects, kind) => objects.find((object) => object.kind === kind);

test('the copies that `npm run manifests` makes are current', () => {
  expect(readText('manifests/chart/files/summaryrules.yaml')).toBe(readText('crds/summaryrules.yaml'));
  expect(readText('manifests/kustomize/operator.yaml')).toBe(renderBase());
});

test('`helm template` gives the CRD as a plain resource that Argo CD and Flux never prune', async () => {
  const { annotations } = find(await renderChart(), 'CustomResourceDefinition').metadata;
  expect(annotations).not.toHaveProperty(['helm.sh/hook']);
  expect(annotations).toMatchObject({
    'argocd.argoproj.io/sync-options': 'Prune=false,Delete=false',
    'kustomize.toolkit.fluxcd.io/prune': 'disabled',
  });
  expect(parse(readText('crds/summaryrules.yaml')).metadata.annotations).toEqual(annotations);
  expect(find(await renderChart({ crd: { install: false } }), 'CustomResourceDefinition')).toBeUndefined();
});

test("the chart has the package's version", () => {
  const { version } = JSON.parse(readText('package.json'));
  expect(parse(readText('manifests/chart/Chart.yaml'))).toMatchObject({ version, appVersion: version });
});

test("the documented kustomize overlay gives the chart's Deployment", async () => {
  const built = parseObjects(
    await getOutput(runProcess('kubectl', ['kustomize', join(repositoryRoot, 'manifests/overlay')])),
  );
  const rendered = await renderChart(parse(findCodeBlock('docs/guides/install.md', 'kustoEndpoints:')));
  expect(find(built, 'Deployment').spec.template.spec).toEqual(find(rendered, 'Deployment').spec.template.spec);
  expect(find(built, 'Deployment').spec.template.metadata.labels).toHaveProperty(
    ['azure.workload.identity/use'],
    'true',
  );
  expect(find(built, 'ServiceAccount').metadata.annotations).toEqual(
    find(rendered, 'ServiceAccount').metadata.annotations,
  );
});

test('by default there are two guarded replicas, and nothing that needs another operator', async () => {
  const objects = await renderChart();
  const { replicas, template } = find(objects, 'Deployment').spec;
  expect(replicas).toBe(2);
  expect(template.spec.containers[0]).toMatchObject({
    securityContext: { readOnlyRootFilesystem: true },
    resources: { requests: { memory: '256Mi' } },
  });
  expect(template.metadata.labels).toMatchObject(find(objects, 'PodDisruptionBudget').spec.selector.matchLabels);
  expect(objects.filter(({ apiVersion }) => apiVersion.startsWith('monitoring.'))).toEqual([]);
  expect(objects.filter(({ metadata }) => metadata.labels?.['rbac.authorization.k8s.io/aggregate-to-edit'])).toEqual(
    [],
  );
});

test('the operator reads each value as the chart means it', async () => {
  const objects = await renderChart({
    kustoTrustedHosts: ['kusto.corp.test', '2001:db8::1'],
    clusterLabels: { region: 'east us' },
    disabledTables: ['Metrics.Old'],
    namespaces: ['b', 'a'],
    selector: 'tier in (x, y)',
    namespaceDatabases: { '*': ['Metrics'] },
    settleTime: '90s',
    maxRunTime: '2h',
    lateRowsInterval: '1m',
    maxConcurrency: 1_000_000,
    logLevel: 'warn',
    port: 9090,
    extraArgs: ['--leader-elect=false'],
  });
  expect(parseFlags(find(objects, 'Deployment').spec.template.spec.containers[0].args)).toMatchObject({
    settings: {
      labels: { region: 'east us' },
      namespaceDatabases: [['*', 'metrics']],
      settleMs: 90_000,
      maxRunMs: 7_200_000,
      maxConcurrency: 1_000_000,
    },
    scopes: ['a', 'b'].map((namespace) => ({ namespace, selector: 'tier in (x, y)' })),
    trustedHosts: ['kusto.corp.test', '[2001:db8::1]'],
    disabledTables: [{ database: 'Metrics', table: 'Old' }],
    health: { host: undefined, port: 9090 },
    lease: undefined,
    logLevel: 'warn',
  });
});

test("the manual lists the operator's flags", async () => {
  const flagsIn = (text, pattern) => new Set([...text.matchAll(pattern)].map(([, flag]) => flag));
  const help = await getOutput(runProcess(process.execPath, [join(repositoryRoot, 'dist/operator.js'), '--help']));
  expect(flagsIn(readText('docs/reference/flags.md'), /^\| `(--[\w-]+)/gm)).toEqual(flagsIn(help, /^ {2}(--[\w-]+)/gm));
});

test('a new Azure identity replaces the pods', async () => {
  const podOf = async (digit) =>
    find(await renderChart({ azure: { clientId: `${digit.repeat(8)}-0000-0000-0000-000000000000` } }), 'Deployment')
      .spec.template;
  expect(await podOf('1')).not.toEqual(await podOf('2'));
});

test('the ServiceMonitor selects the Service, whose name is the job in the alerts', async () => {
  const objects = await renderChart({
    fullnameOverride: 'rules',
    serviceMonitor: { enabled: true, labels: { team: 'a' } },
    prometheusRule: { enabled: true },
  });
  const [service, monitor] = [find(objects, 'Service'), find(objects, 'ServiceMonitor')];
  expect(monitor.metadata.labels.team).toBe('a');
  expect(service.metadata.labels).toMatchObject(monitor.spec.selector.matchLabels);
  expect(monitor.spec.endpoints[0].port).toBe(service.spec.ports[0].name);
  for (const { expr } of find(objects, 'PrometheusRule').spec.groups[0].rules)
    expect(expr).toContain(`job="${service.metadata.name}"`);
});

test('common labels reach every object and the pods, and change no selector', async () => {
  const enabled = { enabled: true };
  const objects = await renderChart({
    commonLabels: { team: 'a', 'app.kubernetes.io/name': 'other' },
    podLabels: { team: 'b' },
    crd: { protect: true },
    serviceMonitor: { ...enabled, labels: { team: 'c' } },
    ...Object.fromEntries(['prometheusRule', 'dashboard', 'networkPolicy'].map((name) => [name, enabled])),
  });
  for (const { kind, metadata } of objects)
    expect(metadata.labels.team, kind).toBe(kind === 'ServiceMonitor' ? 'c' : 'a');
  const { selector, template } = find(objects, 'Deployment').spec;
  expect(selector).toEqual(find(await renderChart(), 'Deployment').spec.selector);
  expect(template.metadata.labels).toMatchObject({ ...selector.matchLabels, team: 'b' });
});

test('alerts take labels and severities', async () => {
  const prometheusRule = { enabled: true, alertLabels: { team: 'a' }, severities: { SummaryRuleStalled: 'page' } };
  const { rules } = find(await renderChart({ prometheusRule }), 'PrometheusRule').spec.groups[0];
  expect(Object.fromEntries(rules.map(({ alert, labels }) => [alert, labels]))).toMatchObject({
    SummaryRuleLagging: { team: 'a', severity: 'warning' },
    SummaryRuleStalled: { team: 'a', severity: 'page' },
    SummaryRuleOperatorNoLeader: { team: 'a', severity: 'critical' },
  });
});

test('the optional NetworkPolicy selects the pods, and admits only the scrapers to their port', async () => {
  expect(find(await renderChart(), 'NetworkPolicy')).toBeUndefined();
  const { networkPolicy } = parse(findCodeBlock('docs/guides/security.md', 'networkPolicy:'));
  const objects = await renderChart({ networkPolicy });
  const { selector, template } = find(objects, 'Deployment').spec;
  const { podSelector, ingress, egress } = find(objects, 'NetworkPolicy').spec;
  expect(podSelector).toEqual(selector);
  expect(ingress).toEqual([
    { from: networkPolicy.metricsFrom, ports: [{ port: template.spec.containers[0].ports[0].name }] },
  ]);
  expect(egress.flatMap(({ ports }) => ports.map(({ port }) => port))).toEqual([53, 53, 443, 6443]);
});

test.each([
  [{ image: { repository: '' } }, 'Set image.repository'],
  [{ kustoEndpoints: {} }, 'Set kustoEndpoints'],
  [{ kustoEndpoints: { Metrics: 'example.kusto.windows.net' } }, 'kustoEndpoints'],
  [{ replicas: 3 }, 'replicas'],
  [{ settleTime: '2 minutes' }, 'settleTime'],
  // An empty list would give no flag, and so no limit.
  [{ namespaceDatabases: { 'team-a': [] } }, 'namespaceDatabases'],
  [{ prometheusRule: { enabled: true, severities: { SummaryRuleLate: 'page' } } }, 'names SummaryRuleLate'],
  [{ networkPolicy: { egress: [] } }, 'egress'],
  [{ extraArgs: ['--namespaces=a'] }, 'extraArgs'],
])('the values %j are refused', async (values, complaint) => {
  const { code, stderr } = await runHelmTemplate(values);
  expect(code).not.toBe(0);
  expect(stderr).toContain(complaint);
});
