import { afterAll, beforeAll, expect, test } from 'vitest';
import { startCluster } from './cluster.ts';

let cluster;
beforeAll(async () => {
  cluster = await startCluster({ crds: false });
}, 120_000);
afterAll(() => cluster?.stop());

const timeout = 120_000;

test('objects survive a restart of the API server', { timeout }, async () => {
  const configMaps = '/api/v1/namespaces/default/configmaps';
  expect((await cluster.request('POST', configMaps, { metadata: { name: 'kept' } })).status).toBe(201);
  await cluster.request('PATCH', `${configMaps}/kept`, { data: { colour: 'green' } });
  await cluster.restartApiServer();
  expect((await cluster.kubectl(['get', 'configmap', 'kept', '-o=jsonpath={.data.colour}'])).stdout).toBe('green');
});

test('a service account is held to RBAC', { timeout }, async () => {
  await cluster.kubectl(['create', 'serviceaccount', 'nobody']);
  const token = (await cluster.kubectl(['create', 'token', 'nobody'])).stdout.trim();
  const { stderr } = await cluster.kubectl(['get', 'configmaps'], {
    env: { KUBECONFIG: cluster.kubeconfigFor({ token }) },
  });
  expect(stderr).toContain('"system:serviceaccount:default:nobody" cannot list');
});

test('a restricted namespace refuses an unconfined pod', { timeout }, async () => {
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
  await cluster.request('POST', '/api/v1/namespaces', { metadata: { name: 'strict', labels } });
  await cluster.request('POST', '/api/v1/namespaces/strict/serviceaccounts', { metadata: { name: 'default' } });
  expect((await cluster.kubectl(['-n', 'strict', 'run', 'plain', '--image=none'])).stderr).toContain(
    'violates PodSecurity',
  );
});

test('the relay can be cut, silenced and mended', { timeout }, async () => {
  const relay = await cluster.startRelay();
  const ask = (limit) =>
    cluster.kubectl(['get', '--raw=/readyz', `--request-timeout=${limit}`], { env: { KUBECONFIG: relay.kubeconfig } });
  relay.cut();
  expect((await ask('1s')).code).toBe(1);
  relay.silence();
  expect((await ask('1s')).stderr).toMatch(/timeout|deadline/i);
  relay.clearFaults();
  expect((await ask('30s')).stdout).toBe('ok');
});
