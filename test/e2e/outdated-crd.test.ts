// These replace the cluster's CRD, so they run one after the other.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { KubeClient } from '../../src/kube/client.ts';
import { KubeHttp } from '../../src/kube/http.ts';
import { CrdOutdatedError } from '../../src/kube/port.ts';
import { Rules } from '../../src/cli/kube/cluster.ts';
import { getHealth } from '../../src/cli/commands/status/health.ts';
import { decodeStatus } from '../../src/model/api/status.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { getCondition } from './support/rule.ts';
import {
  waitUntil,
  NO_LEASE,
  SHORT_SETTLE,
  createSharedEnvironment,
  STRONG_CONSISTENCY,
} from './support/environment.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, hasOwnCluster: true });
const FLAGS = [NO_LEASE, SHORT_SETTLE];

function useAdxMonSchema({ spec, ...rest }) {
  const { database, table, body, interval, ingestionDelay } = spec.properties;
  const conditions = { type: 'array', items: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  return {
    ...rest,
    spec: { type: 'object', properties: { database, table, body, interval, ingestionDelay } },
    status: { type: 'object', properties: { conditions } },
  };
}

function removeNestedField(properties) {
  delete properties.spec.properties.lateRows.properties.action;
  return properties;
}

function createClient() {
  const config = new KubeConfig();
  config.loadFromFile(environment.cluster.kubeconfig);
  return new KubeClient(new KubeHttp(config));
}

/** Installs our CRD, with its schema changed if `editSchema` is given, and waits until the API server uses it. */
async function installCrd(editSchema?) {
  const { metadata, spec } = parse(readFileSync(join(repositoryRoot, 'crds/summaryrules.yaml'), 'utf8'));
  const schema = spec.versions[0].schema.openAPIV3Schema;
  if (editSchema) schema.properties = editSchema(schema.properties);
  const path = `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${metadata.name}`;
  expect(await environment.cluster.request('PATCH', path, { spec })).toMatchObject({ status: 200 });
  await waitUntil(async () => {
    const manifest = environment.manifest({ lateRows: { action: 'Report' } });
    const { status, body } = await environment.cluster.request('POST', `${environment.rulesPath}?dryRun=All`, manifest);
    return status === 201 && (body.spec.lateRows?.action === undefined) === Boolean(editSchema);
  });
}

async function waitForOutdatedCrd({ probeUrl }) {
  await waitUntil(async () => /^summaryrule_crd_outdated 1$/m.test(await (await fetch(`${probeUrl}/metrics`)).text()));
  expect((await fetch(`${probeUrl}/readyz`)).status).toBe(503);
}

test.for([useAdxMonSchema, removeNestedField])(
  'every write is rejected under an outdated CRD (%#)',
  async (editSchema) => {
    const kube = createClient();
    const rule = await environment.create({ lateRows: { action: 'Repair' } });
    const original = await rule.get();
    await installCrd(editSchema);
    const pruned = await rule.get();
    await expect(kube.checkCrd({})).rejects.toThrow(CrdOutdatedError);
    await expect(kube.writeStatus(pruned, { conditions: [] })).rejects.toThrow(CrdOutdatedError);
    await expect(kube.annotate(original, { note: 'a' })).rejects.toThrow(CrdOutdatedError);
    await installCrd();
    await kube.checkCrd({});
    expect(await rule.get()).toEqual(original);
    await rule.delete();
  },
);

test('a running operator stops under an outdated CRD, and resumes when ours is back', async (context) => {
  const own = await environment.another(context);
  const operator = await own.start(FLAGS);
  const suspended = await own.create({ suspend: true });
  await suspended.waitForReason('Suspended');
  const original = await suspended.get();
  await installCrd(useAdxMonSchema);
  const added = await own.create();
  await waitForOutdatedCrd(operator);
  await waitUntil(async () => {
    const { body } = await environment.cluster.request('GET', `/api/v1/namespaces/${own.namespace}/events`);
    return body.items.some(
      ({ reason, involvedObject }) => reason === 'CrdOutdated' && involvedObject.name === suspended.name,
    );
  });
  const pruned = await suspended.get();
  expect(getHealth(pruned, decodeStatus(pruned.status), undefined, Date.now()).reason).toBe('CrdOutdated');
  expect([(await added.get()).metadata.annotations, own.kusto.writes]).toEqual([undefined, []]);

  await installCrd();
  await Promise.all([added.waitUntilReady(), operator.ready()]);
  expect([await suspended.get(), suspended.writes()]).toEqual([original, []]);
});

test('a spec that another writer pruned while the operator was down stalls until it is applied or accepted', async (context) => {
  const own = await environment.another(context);
  const first = await own.start(FLAGS);
  const [reapplied, accepted, untouched] = await Promise.all([1, 2, 3].map(() => own.create({ suspend: true })));
  await Promise.all([reapplied, accepted, untouched].map((rule) => rule.waitForReason('Suspended')));
  await first.stop();
  await installCrd(useAdxMonSchema);
  for (const rule of [reapplied, accepted]) await rule.annotate({ note: 'a' });
  await waitForOutdatedCrd(await own.launch(FLAGS));
  await installCrd();

  expect(await reapplied.waitUntilStalled('SpecPruned')).toContain('lost maxWindowsPerCommand, suspend');
  const [, command] = /`kubectl (.*)`/.exec(await accepted.waitUntilStalled('SpecPruned'));
  expect(own.kusto.writes).toEqual([]);
  const { generation } = (await reapplied.get()).metadata;
  await reapplied.edit({ maxWindowsPerCommand: 1 });
  await reapplied.until((status) => status.observedGeneration > generation);
  expect(await reapplied.waitUntilStalled('SpecPruned')).toContain('lost suspend');
  await reapplied.edit({ suspend: true });
  expect(await environment.cluster.kubectl(command.split(' '))).toMatchObject({ code: 0 });
  for (const rule of [reapplied, accepted]) await rule.until((status) => !getCondition(status, 'Stalled'));
  expect([(await untouched.get()).spec.suspend, untouched.writes(), reapplied.writes()]).toEqual([true, [], []]);
});

test('neither the plugin nor a Job touches a rule under an outdated CRD', async (context) => {
  const own = await environment.another(context);
  const rule = await own.create({ suspend: true });
  const original = await rule.get();
  await installCrd(useAdxMonSchema);
  const rules = new Rules({ kubeconfig: environment.cluster.kubeconfig });
  await expect(rules.annotate(original.metadata, { note: 'a' })).rejects.toThrow("install this operator's");
  await expect(rules.setSpecField(original, 'suspend', false)).rejects.toThrow("install this operator's");
  const job = await own.launch([...FLAGS, '--exit-when-idle=1s', '--disabled-tables=Metrics.Unknown']);
  expect(await job.exited).toMatchObject({ code: 1 });
  await installCrd();
  expect(await rule.get()).toEqual(original);
});
