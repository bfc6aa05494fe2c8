import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { getRulePath, getRulesPath } from '../../src/model/api/resource.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { runProcess } from '../sandbox/processes.ts';
import { pollUntil } from '../sandbox/wait-until.ts';

export const CHART = join(repositoryRoot, 'manifests/chart');
export const REQUIRED_VALUES = {
  image: { repository: 'registry.example.com/summaryrule-operator' },
  kustoEndpoints: { Metrics: 'https://example.eastus.kusto.windows.net' },
};

export const readText = (path) => readFileSync(join(repositoryRoot, path), 'utf8');
export const parseObjects = (text) =>
  parseAllDocuments(text)
    .map((document) => document.toJS())
    .filter(Boolean);

/** The first fenced block of a docs page that holds `marker`. */
export function findCodeBlock(page, marker) {
  return [...readText(page).matchAll(/^```\w*\n(.*?)^```/gms)]
    .map(([, code]) => code)
    .find((code) => code.includes(marker));
}

/** The packages that a file of notices names, as name@version. */
export function listNoticePackages(notices) {
  const packages = [...readFileSync(notices, 'utf8').matchAll(/^==== (\S+@\S+) /gm)].map(([, id]) => id);
  expect(packages).not.toEqual([]);
  return packages;
}

/** The output of a program that must succeed. */
export async function getOutput(running) {
  const { code, stdout, stderr } = await running;
  if (code !== 0) throw new Error(`Exit code ${code}:\n${stdout}${stderr}`);
  return stdout;
}

export function runHelmTemplate(values) {
  const input = JSON.stringify({ ...REQUIRED_VALUES, ...values });
  return runProcess(
    'helm',
    ['template', 'summaryrule-operator', CHART, '--namespace=summaryrule-system', '--values=-'],
    {
      input,
    },
  );
}

export async function renderChart(values = {}) {
  return parseObjects(await getOutput(runHelmTemplate(values)));
}

export const CRD_PATH = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions/summaryrules.adx-mon.azure.com';

/** Replaces the CRD as adx-mon does: a PUT that drops every annotation, with a schema that lacks this operator's fields. */
export async function replaceWithAdxMonCrd(cluster, query = '') {
  const { metadata, ...crd } = (await cluster.request('GET', CRD_PATH)).body;
  const createObjectSchema = (properties) => ({ type: 'object', properties });
  const openAPIV3Schema = createObjectSchema({
    spec: createObjectSchema(
      Object.fromEntries(['database', 'table', 'body', 'interval'].map((name) => [name, { type: 'string' }])),
    ),
    status: createObjectSchema({
      conditions: { type: 'array', items: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
    }),
  });
  const version = {
    name: 'v1',
    served: true,
    storage: true,
    subresources: { status: {} },
    schema: { openAPIV3Schema },
  };
  return cluster.request('PUT', `${CRD_PATH}?fieldManager=adx-mon${query}`, {
    ...crd,
    metadata: { name: metadata.name, resourceVersion: metadata.resourceVersion },
    spec: { ...crd.spec, versions: [version] },
  });
}

/** Creates a rule that backfills three hours into a table of its own name. */
export async function createRule(cluster, namespace, name, spec = {}) {
  const reply = await cluster.request('POST', getRulesPath(namespace), {
    apiVersion: 'adx-mon.azure.com/v1',
    kind: 'SummaryRule',
    metadata: { name },
    spec: {
      database: 'Metrics',
      table: name,
      interval: '1h',
      body: 'print From = _startTime, To = _endTime',
      backfill: { requestId: 'first', startTime: '2026-01-01T00:00:00Z', endTime: '2026-01-01T03:00:00Z' },
      ...spec,
    },
  });
  expect(reply.status, JSON.stringify(reply.body)).toBe(201);
}

export async function expectBackfill({ cluster, kusto, operator }, namespace, name) {
  const status = async () => (await cluster.request('GET', getRulePath({ namespace, name }))).body.status;
  await pollUntil(async () => (await status()).backfill.phase === 'Completed', {
    explain: async () => [await status(), operator.output.slice(-20)],
  });
  const rows = await kusto.database().run(`${name} | where From < datetime(2026-01-02) | sort by From asc`);
  expect(rows.map(({ From }) => From)).toEqual([
    '2026-01-01T00:00:00Z',
    '2026-01-01T01:00:00Z',
    '2026-01-01T02:00:00Z',
  ]);
}
