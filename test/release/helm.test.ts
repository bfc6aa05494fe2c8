// The tests share one Helm release, and run in order.
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { getRulesPath } from '../../src/model/api/resource.ts';
import { startCluster } from '../sandbox/cluster.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { startOperator } from '../sandbox/operator.ts';
import { findFreePort } from '../sandbox/ports.ts';
import { runProcess } from '../sandbox/processes.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import {
  CHART,
  CRD_PATH,
  createRule,
  expectBackfill,
  getOutput,
  parseObjects,
  readText,
  REQUIRED_VALUES,
} from '../deploy/support.ts';

vi.setConfig({ testTimeout: 120_000, hookTimeout: 180_000 });

const RELEASE = 'summaryrule-operator';
const HOME = 'summaryrule-system';
const ACCOUNT = `system:serviceaccount:${HOME}:${RELEASE}`;
const DEPLOYMENT_PATH = `/apis/apps/v1/namespaces/${HOME}/deployments/${RELEASE}`;
const [CRD] = parseObjects(readText('crds/summaryrules.yaml'));

let cluster;
let kusto;

beforeAll(async () => {
  [cluster, kusto] = await Promise.all([startCluster({ crds: false }), startKusto()]);
  for (const name of [HOME, 'team-a', 'team-b']) {
    await cluster.request('POST', '/api/v1/namespaces', {
      metadata: { name, labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } },
    });
  }
});

afterAll(() => Promise.all([cluster?.stop(), kusto?.stop()]));

const get = async (path) => (await cluster.request('GET', path)).body;
const getStoredSchema = async () => (await get(CRD_PATH)).spec.versions[0].schema;

function runHelm(verb, values = {}, flags = []) {
  const input = JSON.stringify({ ...REQUIRED_VALUES, kustoEndpoints: { Metrics: kusto.url }, ...values });
  return runProcess('helm', [verb, RELEASE, CHART, `--namespace=${HOME}`, '--values=-', ...flags], {
    input,
    env: cluster.env,
  });
}

async function isAllowed(user, resourceAttributes) {
  const spec = {
    user,
    resourceAttributes: { group: 'adx-mon.azure.com', resource: 'summaryrules', ...resourceAttributes },
  };
  return (await cluster.request('POST', '/apis/authorization.k8s.io/v1/subjectaccessreviews', { spec })).body.status
    .allowed;
}

/** The API server's own count, so a refusal shows even if the operator swallows it. */
async function countForbiddenRequests() {
  const counts = [
    ...(await get('/metrics')).matchAll(/^authorization_attempts_total\{result="(?!allowed)[^"]+"\} (\d+)/gm),
  ];
  return counts.reduce((sum, [, count]) => sum + Number(count), 0);
}

async function createAccountKubeconfig() {
  const token = await getOutput(cluster.kubectl(['create', 'token', RELEASE, `--namespace=${HOME}`]));
  return cluster.kubeconfigFor({ token: token.trim(), namespace: HOME });
}

/** Runs the Deployment's container as a process, until the rule is backfilled and its Event stored. */
async function runDeployedBackfill(namespace, name, whileRunning = async () => {}) {
  // The authorizer learns of bindings through a watch.
  await pollUntil(() => isAllowed(ACCOUNT, { verb: 'watch', namespace }));
  await pollUntil(() =>
    isAllowed(ACCOUNT, { verb: 'create', namespace: HOME, group: 'coordination.k8s.io', resource: 'leases' }),
  );
  const { args, livenessProbe, readinessProbe } = (await get(DEPLOYMENT_PATH)).spec.template.spec.containers[0];
  const [kubeconfig, forbiddenBefore, address] = [
    await createAccountKubeconfig(),
    await countForbiddenRequests(),
    `127.0.0.1:${await findFreePort()}`,
  ];
  const operator = await startOperator({ kubeconfig, flags: [...args, `--health-probe-port=${address}`] });
  onTestFinished(() => operator.stop('SIGKILL'));

  await createRule(cluster, namespace, name);
  await expectBackfill({ cluster, kusto, operator }, namespace, name);
  const events = () => getOutput(cluster.kubectl(['events', `--namespace=${namespace}`, `--for=summaryrule/${name}`]));
  await pollUntil(async () => (await events()).includes('BackfillCompleted'), { explain: events });
  for (const { httpGet } of [livenessProbe, readinessProbe])
    expect((await fetch(`http://${address}${httpGet.path}`)).status).toBe(200);
  await whileRunning(`http://${address}`);
  expect(await operator.stop()).toEqual({ code: 0, signal: null });
  expect(await countForbiddenRequests(), operator.output.join('\n')).toBe(forbiddenBefore);
}

test('helm install creates the CRD, and the pod passes restricted pod security', async () => {
  await getOutput(runHelm('install', { clusterLabels: { region: 'eastus' }, dashboard: { enabled: true } }));
  expect(await getStoredSchema()).toEqual(CRD.spec.versions[0].schema);
  const { metadata, spec } = (await get(DEPLOYMENT_PATH)).spec.template;
  const createPod = (podSpec) =>
    cluster.request('POST', `/api/v1/namespaces/${HOME}/pods?dryRun=All`, {
      metadata: { ...metadata, name: 'operator' },
      spec: podSpec,
    });
  expect(await createPod(spec)).toMatchObject({ status: 201 });
  expect((await createPod({ ...spec, securityContext: {} })).body.message).toContain('violates PodSecurity');
});

test('cluster-wide, the deployed operator completes a backfill with no request forbidden', async () => {
  await pollUntil(async () => (await cluster.request('GET', getRulesPath())).status === 200);
  await runDeployedBackfill('team-b', 'wide', async (url) => {
    const metrics = await (await fetch(`${url}/metrics`)).text();
    await getOutput(runProcess('promtool', ['check', 'metrics'], { input: metrics }));
    expect(metrics).toContain('summaryrule_leader 1');
    expect(metrics).toContain('summaryrule_windows_total{lane="backfill",outcome="written"} 3');
    expect(metrics).toContain('summaryrule_backfill_done_windows{rule_namespace="team-b",rule="wide"} 3');
    for (const service of ['kusto', 'kubernetes'])
      expect(metrics).toContain(`summaryrule_call_duration_seconds_count{service="${service}"`);
  });
});

test('the operator may not create or delete rules, read secrets, or take another Lease', async () => {
  expect(await isAllowed(ACCOUNT, { verb: 'create' })).toBe(false);
  expect(await isAllowed(ACCOUNT, { verb: 'delete' })).toBe(false);
  expect(
    await isAllowed(ACCOUNT, {
      verb: 'update',
      namespace: HOME,
      group: 'coordination.k8s.io',
      resource: 'leases',
      name: 'other',
    }),
  ).toBe(false);
  const [kubeconfig, before] = [await createAccountKubeconfig(), await countForbiddenRequests()];
  expect((await cluster.kubectl(['get', 'secrets', `--kubeconfig=${kubeconfig}`])).stderr).toContain('Forbidden');
  expect(await countForbiddenRequests()).toBeGreaterThan(before);
});

test('the user roles read and edit rules, but never status', async () => {
  for (const role of ['view', 'edit'])
    await getOutput(
      cluster.kubectl([
        'create',
        'rolebinding',
        role,
        '--namespace=team-a',
        `--clusterrole=${RELEASE}-${role}`,
        `--user=${role}`,
      ]),
    );
  await pollUntil(
    async () =>
      (await isAllowed('view', { verb: 'watch', namespace: 'team-a' })) &&
      isAllowed('edit', { verb: 'patch', namespace: 'team-a' }),
  );
  expect(await isAllowed('view', { verb: 'patch', namespace: 'team-a' })).toBe(false);
  expect(await isAllowed('edit', { verb: 'patch', namespace: 'team-a', subresource: 'status' })).toBe(false);
});

test('upgraded to one namespace, it completes a backfill with no request forbidden and no access elsewhere', async () => {
  await getOutput(
    runHelm('upgrade', { namespaces: ['team-a'], selector: 'shard!=other', namespaceDatabases: { '*': ['Metrics'] } }),
  );
  await pollUntil(async () => !(await isAllowed(ACCOUNT, { verb: 'list', namespace: 'team-b' })));
  await runDeployedBackfill('team-a', 'narrow');
});

test('the documented CronJob is admitted, and its arguments finish a backfill and exit', async () => {
  await getOutput(runHelm('upgrade', { replicaCount: 0 }));
  await pollUntil(() => isAllowed(ACCOUNT, { verb: 'watch' }));
  const manifest = readText('manifests/cronjob.yaml');
  await getOutput(cluster.kubectl(['apply', '--dry-run=server', '--filename=-'], { input: manifest }));
  const { spec } = parseObjects(manifest)[0].spec.jobTemplate.spec.template;
  expect(
    await cluster.request('POST', `/api/v1/namespaces/${HOME}/pods?dryRun=All`, { metadata: { name: 'job' }, spec }),
  ).toMatchObject({ status: 201 });

  await createRule(cluster, 'team-b', 'batch');
  const flags = spec.containers[0].args.map((flag) =>
    flag.replace(/https:.*/, kusto.url).replace(/(?<=--exit-when-idle=).*/, '1s'),
  );
  const operator = await startOperator({ kubeconfig: await createAccountKubeconfig(), flags });
  onTestFinished(() => operator.stop('SIGKILL'));
  expect(await operator.exited, operator.output.join('\n')).toEqual({ code: 0, signal: null });
  await expectBackfill({ cluster, kusto, operator }, 'team-b', 'batch');
});
