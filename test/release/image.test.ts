import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { HOUR } from '../../src/model/time/duration.ts';
import { getRulePath } from '../../src/model/api/resource.ts';
import { formatTime } from '../../src/model/time/time.ts';
import { createRule, getOutput, listNoticePackages, renderChart } from '../deploy/support.ts';
import { type Cluster, repositoryRoot, startCluster } from '../sandbox/cluster.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { findFreePort } from '../sandbox/ports.ts';
import { runProcess } from '../sandbox/processes.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import { type ContainerProcess, createStore, runBuildah, startContainer } from './container.ts';

const IMAGE = 'localhost/summaryrule-operator:test';
const NAMESPACE = 'summaryrule-system';
const LEASE_PATH = `/apis/coordination.k8s.io/v1/namespaces/${NAMESPACE}/leases/summaryrule-operator`;
const WINDOW_STARTS = Array.from({ length: 12 }, (_, index) => formatTime(Date.UTC(2026, 0, 1) + index * HOUR));

const cleanup = new AsyncDisposableStack();
let workDirectory: string;
let store: NodeJS.ProcessEnv;
let container: string;

beforeAll(async () => {
  if (process.getuid?.() !== 0) throw new Error('The image test must run as root, for chroot isolation in buildah.');
  workDirectory = mkdtempSync(join(tmpdir(), 'summaryrule-image-'));
  cleanup.defer(() => rmSync(workDirectory, { recursive: true }));
  store = createStore(workDirectory);
  await getOutput(
    runProcess(join(repositoryRoot, 'scripts/build-test-image.sh'), [workDirectory, IMAGE], { env: store }),
  );
  container = await runBuildah(store, 'from', '--pull=never', IMAGE);
});

afterAll(() => cleanup.disposeAsync());

/** Writes the files that the kubelet mounts for a ServiceAccount, and returns the volume. */
async function createTokenVolume(cluster: Cluster, serviceAccount: string): Promise<string> {
  const directory = join(workDirectory, 'serviceaccount');
  mkdirSync(directory);
  const token = await getOutput(cluster.kubectl(['create', 'token', serviceAccount, `--namespace=${NAMESPACE}`]));
  writeFileSync(join(directory, 'token'), token.trim());
  writeFileSync(join(directory, 'namespace'), NAMESPACE);
  copyFileSync(join(cluster.directory, 'apiserver.crt'), join(directory, 'ca.crt'));
  return `${directory}:/var/run/secrets/kubernetes.io/serviceaccount:ro`;
}

test('the image holds the licence, source maps, notices and an SBOM, and prints its version', async () => {
  const appDirectory = join(await runBuildah(store, 'mount', container), 'app');
  expect(readdirSync(appDirectory)).toEqual(expect.arrayContaining(['LICENSE', 'main.mjs.map']));
  const { components } = JSON.parse(readFileSync(join(appDirectory, 'sbom.cdx.json'), 'utf8'));
  expect(components.map(({ name, version }: Record<string, string>) => `${name}@${version}`)).toEqual(
    listNoticePackages(join(appDirectory, 'THIRD-PARTY-NOTICES.txt')),
  );
  expect(await runBuildah(store, 'run', container, '--', 'node', '/app/main.mjs', '--version')).toBe(manifest.version);
});

test("with the chart's arguments and no root, a backfill interrupted by SIGTERM writes each window once", async () => {
  const kusto = cleanup.adopt(await startKusto({ runTimeMs: 500 }), (started) => started.stop());
  const cluster = cleanup.adopt(await startCluster(), (started) => started.stop());
  const objects = await renderChart({ crd: { install: false }, kustoEndpoints: { Metrics: kusto.url } });
  await getOutput(cluster.kubectl(['create', 'namespace', NAMESPACE]));
  const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items: objects });
  await getOutput(cluster.kubectl(['apply', `--namespace=${NAMESPACE}`, '--filename=-'], { input }));
  const pod = objects.find(({ kind }) => kind === 'Deployment').spec.template.spec;
  const { args, livenessProbe, readinessProbe } = pod.containers[0];
  const volume = await createTokenVolume(cluster, pod.serviceAccountName);

  async function startPod(): Promise<ContainerProcess> {
    // The chart's port is on every interface, and the container shares the host's network.
    const address = `127.0.0.1:${await findFreePort()}`;
    const operator = await startContainer(store, container, {
      args: [...args, `--health-probe-port=${address}`],
      env: { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: new URL(cluster.url).port },
      volume,
    });
    onTestFinished(() => operator.stop('SIGKILL'));
    for (const { httpGet } of [livenessProbe, readinessProbe])
      await pollUntil(async () => (await fetch(`http://${address}${httpGet.path}`)).ok, {
        explain: () => operator.output,
      });
    expect(await (await fetch(`http://${address}/metrics`)).text()).toContain(
      `summaryrule_build_info{version="${manifest.version}"`,
    );
    return operator;
  }
  const getPhase = async (): Promise<string> =>
    (await cluster.request('GET', getRulePath({ namespace: 'default', name: 'image' }))).body.status.backfill.phase;
  const getWrittenStarts = async (): Promise<unknown[]> =>
    (await kusto.database().run('image | where From < datetime(2026-01-02) | sort by From asc')).map(
      ({ From }) => From,
    );

  const first = await startPod();
  expect(JSON.parse(first.output[0]!)).toMatchObject({ version: manifest.version });
  const processStatus = readFileSync(`/proc/${first.getPid()}/status`, 'utf8');
  expect(processStatus).toMatch(new RegExp(`^Uid:(\\t${pod.securityContext.runAsUser}){4}$`, 'm'));
  expect(processStatus).toMatch(/^CapEff:\t0+$/m);

  await createRule(cluster, 'default', 'image', {
    maxWindowsPerCommand: 1,
    backfill: { requestId: 'first', startTime: WINDOW_STARTS[0], endTime: '2026-01-01T12:00:00Z' },
  });
  await pollUntil(async () => (await getWrittenStarts()).length > 0, { explain: () => first.output });
  const getLeaseHolder = async (): Promise<string | undefined> =>
    (await cluster.request('GET', LEASE_PATH)).body.spec.holderIdentity;
  expect(await getLeaseHolder()).toBeTruthy();
  expect(await first.stop('SIGTERM'), first.output.join('\n')).toEqual({ code: 0, signal: null });
  expect(await getLeaseHolder()).toBeFalsy();
  expect((await getWrittenStarts()).length).toBeLessThan(WINDOW_STARTS.length);

  const second = await startPod();
  await pollUntil(async () => (await getPhase()) === 'Completed', { timeoutMs: 120_000, explain: () => second.output });
  expect(await getWrittenStarts()).toEqual(WINDOW_STARTS);
  expect(await second.stop('SIGTERM')).toEqual({ code: 0, signal: null });
});
