import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Pool } from 'undici';
import { stringify } from 'yaml';
import { findFreePort } from './ports.ts';
import { type RunOptions, type RunResult, startProcess, runProcess } from './processes.ts';
import { type Relay, startRelay } from './relay.ts';
import { pollUntil } from './wait-until.ts';

export const repositoryRoot = join(import.meta.dirname, '../..');

/** Resources that the operator never reads, by group suffix. Their watch caches take most of an idle API server's CPU time. */
const UNCACHED_RESOURCES = {
  '': 'configmaps endpoints limitranges nodes persistentvolumeclaims persistentvolumes pods podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services',
  '.admissionregistration.k8s.io':
    'mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations',
  '.apps': 'controllerrevisions daemonsets deployments replicasets statefulsets',
  '.autoscaling': 'horizontalpodautoscalers',
  '.batch': 'cronjobs jobs',
  '.certificates.k8s.io': 'certificatesigningrequests',
  '.discovery.k8s.io': 'endpointslices',
  '.flowcontrol.apiserver.k8s.io': 'flowschemas prioritylevelconfigurations',
  '.networking.k8s.io': 'ingressclasses ingresses ipaddresses networkpolicies servicecidrs',
  '.node.k8s.io': 'runtimeclasses',
  '.policy': 'poddisruptionbudgets',
  '.resource.k8s.io': 'deviceclasses resourceclaims resourceclaimtemplates resourceslices',
  '.scheduling.k8s.io': 'priorityclasses',
  '.storage.k8s.io':
    'csidrivers csinodes csistoragecapacities storageclasses volumeattachments volumeattributesclasses',
};

export interface ApiReply {
  status: number;
  /** Parsed when the reply is JSON, else text. */
  body: any;
}

export interface Cluster {
  url: string;
  /** A temporary directory, removed by stop(). It holds etcd.log and kube-apiserver.log. */
  directory: string;
  /** Path of a cluster administrator's kubeconfig. */
  kubeconfig: string;
  /** The variables that point kubectl or Helm at this cluster and away from the user's own files. */
  env: NodeJS.ProcessEnv;
  kubectl(this: void, args: string[], options?: RunOptions): Promise<RunResult>;
  /** One call as the administrator, on a pooled connection. PATCH is a merge patch unless the headers say otherwise. */
  request(
    this: void,
    method: string,
    path: string,
    body?: unknown,
    headers?: Record<string, string>,
  ): Promise<ApiReply>;
  /** Writes a kubeconfig for another identity, such as the output of `kubectl create token`, and returns its path. */
  kubeconfigFor(options: { token?: string; namespace?: string; port?: number }): string;
  /** A relay to the API server that can inject network faults. Give its kubeconfig to the operator. */
  startRelay(options?: { token?: string }): Promise<Relay & { kubeconfig: string }>;
  stopApiServer(): Promise<void>;
  /** Kills the API server if it runs, then starts it on the same port and data. */
  restartApiServer(): Promise<void>;
  stop(): Promise<void>;
}

interface Daemon {
  /** Rejects with the end of the log if the process ends first. */
  waitFor(check: () => unknown): Promise<void>;
  kill(): Promise<void>;
}

function startDaemon(directory: string, program: string, flags: Record<string, string | number | boolean>): Daemon {
  const logPath = join(directory, `${program}.log`);
  const log = openSync(logPath, 'a');
  const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  const { child, exited } = startProcess(program, args, { stdio: ['ignore', log, log] });
  closeSync(log);
  let ending: string | undefined;
  const ended = exited.then(
    ({ code, signal }) => (ending = `${program} ended with ${signal ?? code}`),
    (error: Error) =>
      (ending = `${error.message}. Run this through \`npm run sandbox -- COMMAND\`, which installs it.`),
  );
  const logTail = () => readFileSync(logPath, 'utf8').slice(-3000);
  return {
    async waitFor(check) {
      await pollUntil(() => ending ?? check(), {
        what: `${program} to start`,
        timeoutMs: 120_000,
        intervalMs: 100,
        explain: logTail,
      });
      if (ending) throw new Error(`${ending}\n${logTail()}`);
    },
    async kill() {
      child.kill('SIGKILL');
      await ended;
    },
  };
}

/**
 * A real etcd and kube-apiserver on loopback. There is no controller manager, scheduler or kubelet:
 * pods never run, nothing is garbage-collected, and a deleted namespace stays Terminating.
 */
export async function startCluster({ crds = true }: { crds?: boolean } = {}): Promise<Cluster> {
  const directory = mkdtempSync(join(tmpdir(), 'summaryrule-sandbox-'));
  const port = await findFreePort();
  const url = `https://127.0.0.1:${port}`;
  const etcdUrl = `http://127.0.0.1:${await findFreePort()}`;
  const peerUrl = `http://127.0.0.1:${await findFreePort()}`;
  const certificate = join(directory, 'apiserver.crt');
  const adminToken = randomUUID();
  const relays: Relay[] = [];
  let apiServer: Daemon | undefined;
  let pool: Pool | undefined;

  function writeSecret(name: string, content: string): string {
    const path = join(directory, name);
    writeFileSync(path, content, { mode: 0o600 });
    return path;
  }

  const kubeconfigFor: Cluster['kubeconfigFor'] = ({
    token = adminToken,
    namespace = 'default',
    port: serverPort = port,
  }) =>
    writeSecret(
      `kubeconfig-${randomUUID().slice(0, 8)}`,
      stringify({
        apiVersion: 'v1',
        kind: 'Config',
        clusters: [
          {
            name: 'sandbox',
            cluster: { server: `https://127.0.0.1:${serverPort}`, 'certificate-authority': certificate },
          },
        ],
        users: [{ name: 'sandbox', user: { token } }],
        contexts: [{ name: 'sandbox', context: { cluster: 'sandbox', user: 'sandbox', namespace } }],
        'current-context': 'sandbox',
      }),
    );

  const kubeconfig = kubeconfigFor({});
  const env = {
    KUBECONFIG: kubeconfig,
    KUBECACHEDIR: join(directory, 'kubectl-cache'),
    KUBERC: 'off',
    HELM_CACHE_HOME: join(directory, 'helm'),
    HELM_CONFIG_HOME: join(directory, 'helm'),
  };
  const kubectl: Cluster['kubectl'] = (args, options = {}) =>
    runProcess('kubectl', args, { ...options, env: { ...env, ...options.env } });

  const request: Cluster['request'] = async (method, path, body, headers) => {
    pool ??= new Pool(url, { allowH2: false, connections: 32, connect: { ca: readFileSync(certificate) } });
    const reply = await pool.request({
      method,
      path,
      body: body === undefined ? undefined : JSON.stringify(body),
      headers: {
        authorization: `Bearer ${adminToken}`,
        'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
        ...Object.fromEntries(new Headers(headers)),
      },
    });
    const isJson = String(reply.headers['content-type']).includes('json');
    return { status: reply.statusCode, body: await (isJson ? reply.body.json() : reply.body.text()) };
  };

  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const signingKey = writeSecret('service-account.key', privateKey.export({ type: 'sec1', format: 'pem' }).toString());
  const tokenFile = writeSecret('tokens.csv', `${adminToken},admin,admin,system:masters\n`);

  async function stopApiServer(): Promise<void> {
    await apiServer?.kill();
    await pool?.destroy();
    pool = undefined;
  }

  async function restartApiServer(): Promise<void> {
    await stopApiServer();
    apiServer = startDaemon(directory, 'kube-apiserver', {
      'etcd-servers': etcdUrl,
      'bind-address': '127.0.0.1',
      'advertise-address': '127.0.0.1',
      'secure-port': port,
      'cert-dir': directory,
      'token-auth-file': tokenFile,
      'authorization-mode': 'RBAC',
      'service-account-issuer': 'https://kubernetes.default.svc',
      'service-account-key-file': signingKey,
      'service-account-signing-key-file': signingKey,
      'service-cluster-ip-range': '10.0.0.0/24',
      // A loopback address is not a valid endpoint for the `kubernetes` Service.
      'endpoint-reconciler-type': 'none',
      'watch-cache-sizes': Object.entries(UNCACHED_RESOURCES)
        .flatMap(([group, resources]) => resources.split(' ').map((resource) => `${resource}${group}#0`))
        .join(),
    });
    // The key is written after the certificate, so the certificate is complete by then.
    await apiServer.waitFor(() => existsSync(join(directory, 'apiserver.key')));
    for (const path of ['/readyz', '/api/v1/namespaces/default']) {
      await apiServer.waitFor(async () => (await request('GET', path)).status === 200);
    }
  }

  async function installCrds(): Promise<void> {
    const directory = join(repositoryRoot, 'crds');
    const { code, stderr } = await kubectl(['apply', '--server-side', '-f', directory]);
    if (code !== 0) throw new Error(`Cannot apply ${directory}: ${stderr}`);
    await pollUntil(async () => (await kubectl(['get', 'summaryrules'])).code === 0, {
      what: 'SummaryRules to be served',
    });
  }

  const etcd = startDaemon(directory, 'etcd', {
    'data-dir': join(directory, 'etcd'),
    'listen-client-urls': etcdUrl,
    'advertise-client-urls': etcdUrl,
    'listen-peer-urls': peerUrl,
    'initial-advertise-peer-urls': peerUrl,
    'initial-cluster': `default=${peerUrl}`,
    'unsafe-no-fsync': true,
    // A single member still waits for one election timeout before it serves. This is the least that etcd allows.
    'election-timeout': 500,
    'log-level': 'warn',
  });

  async function stop(): Promise<void> {
    await Promise.all([...relays.map((relay) => relay.stop()), stopApiServer(), etcd.kill()]);
    rmSync(directory, { recursive: true, force: true });
  }

  try {
    await etcd.waitFor(async () => (await (await fetch(`${etcdUrl}/health`)).text()).includes('"true"'));
    await restartApiServer();
    if (crds) await installCrds();
  } catch (error) {
    await stop();
    throw error;
  }

  return {
    url,
    directory,
    kubeconfig,
    env,
    kubectl,
    request,
    kubeconfigFor,
    async startRelay({ token } = {}) {
      const relay = await startRelay(port);
      relays.push(relay);
      return { ...relay, kubeconfig: kubeconfigFor({ token, port: relay.port }) };
    },
    stopApiServer,
    restartApiServer,
    stop,
  };
}
