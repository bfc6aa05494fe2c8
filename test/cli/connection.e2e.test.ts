import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { request as requestHttps } from 'node:https';
import { connect } from 'node:net';
import { delimiter, dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished } from 'vitest';
import { parse, stringify } from 'yaml';
import { createAgent, selectProxy } from '../../src/runtime/proxy.ts';
import { getRulesPath } from '../../src/model/api/resource.ts';
import { clearCluster, test } from '../e2e/support/worker-cluster.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { runProcess } from '../sandbox/processes.ts';
import { createManifest } from './manifests.ts';
import { installPlugin } from './plugin.ts';

const plugin = installPlugin();
const servers: ReturnType<typeof createServer>[] = [];
afterAll(() => {
  for (const server of servers) server.close();
  plugin.remove();
});

async function listen(server) {
  servers.push(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

function write(name, text) {
  const path = join(plugin.directory, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode: 0o700 });
  return path;
}

function writeKubeconfig(file, { name = 'main', cluster, user = {}, namespace = undefined as string | undefined }) {
  return write(
    file,
    stringify({
      'current-context': name,
      contexts: [{ name, context: { cluster: name, user: name, namespace } }],
      clusters: [{ name, cluster }],
      users: [{ name, user }],
    }),
  );
}

describe('with a list of files, the plugin asks the server and namespace that kubectl config view shows', () => {
  const asked: string[] = [];
  beforeAll(async () => {
    for (const [file, name] of Object.entries({ dev: 'dev', prod: 'prod', duplicate: 'dev' })) {
      const server = await listen(
        createServer((request, response) => {
          if (request.url?.includes('summaryrules')) asked.push(`http://${request.headers.host}${request.url}`);
          response.end('{"items":[]}');
        }),
      );
      writeKubeconfig(file, { name, cluster: { server }, namespace: `of-${file}` });
    }
    write('choice', 'current-context: prod\n');
  });

  test.each(['dev prod', 'duplicate dev', 'missing prod dev', 'choice dev prod', 'dev prod --context=prod'])(
    '%s',
    async (line) => {
      const [files, ...flags] = line.split(/ (?=--)/);
      const paths = files.split(' ').map((file) => join(plugin.directory, file));
      const env = { ...plugin.env, KUBECONFIG: paths.join(delimiter) };
      const view = parse((await runProcess('kubectl', ['config', 'view', '--minify', ...flags], { env })).stdout);
      asked.length = 0;
      expect(await plugin.run(['status', ...flags], { env })).toMatchObject({ code: 0 });
      expect(asked.map((url) => url.split('?')[0])).toEqual([
        view.clusters[0].cluster.server + getRulesPath(view.contexts[0].context.namespace),
      ]);
    },
  );

  test.each([
    ['--context=absent', 'absent'],
    ['--kubeconfig=no-such-file', 'there is no file no-such-file'],
  ])('%s is refused', async (flag, message) => {
    const result = await plugin.run(['status', flag], { env: { KUBECONFIG: join(plugin.directory, 'dev') } });
    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  });
});

test.each([
  'users: [{name: a, user: {token: hunter2}}, {name: a, user: {}}]',
  'users: [{name: a, user: {token: *hunter2}}]',
])('the error for the kubeconfig %j omits its token', async (text) => {
  const path = write('malformed', text);
  const { code, stderr } = await plugin.run(['status'], { env: { KUBECONFIG: path } });
  expect([code, stderr]).toEqual([2, expect.stringContaining(`${path} cannot be loaded`)]);
  expect(stderr).not.toContain('hunter2');
});

test('an https endpoint under a private name is used only with --kusto-trusted-hosts', async () => {
  const args = ['preview', '-f', '-', '--kusto-endpoints=Metrics=https://127.0.0.1:1'];
  // The stub signs in to nothing, so the call ends before any request.
  write('az', '#!/bin/sh\nexit 1\n');
  const env = {
    AZURE_TOKEN_CREDENTIALS: '',
    AZURE_FEDERATED_TOKEN_FILE: '',
    AZURE_CLIENT_SECRET: '',
    AZURE_CLIENT_CERTIFICATE_PATH: '',
  };
  const options = { input: JSON.stringify(createManifest('draft')), env };
  expect((await plugin.run(args, options)).stderr).toContain('add the host to --kusto-trusted-hosts');
  expect((await plugin.run([...args, '--kusto-trusted-hosts=127.0.0.1'], options)).stderr).toContain('az login');
});

describe('against an API server', () => {
  let api, cluster, token;
  test.beforeAll(async ({ workerCluster }) => {
    api = workerCluster;
    const admin = parse(readFileSync(api.kubeconfig, 'utf8'));
    [cluster, token] = [admin.clusters[0].cluster, admin.users[0].user.token];
    await api.request('POST', getRulesPath('default'), createManifest('reached'));
  });
  afterAll(() => api && clearCluster(api));

  const both = (env) =>
    Promise.all([
      plugin.run(['status'], { env }),
      runProcess('kubectl', ['get', `--raw=${getRulesPath('default')}`], { env: { ...plugin.env, ...env } }),
    ]);
  const reached = { code: 0, stdout: expect.stringContaining('reached') };
  const exec = (command) => ({ apiVersion: 'client.authentication.k8s.io/v1', command, interactiveMode: 'Never' });

  test("an exec plugin is found beside its user's file, is told the cluster, and its prompt is shown", async () => {
    const credential = { apiVersion: exec('').apiVersion, kind: 'ExecCredential', status: { token } };
    write(
      'team/sign-in',
      `#!/bin/sh\necho "Enter $CODE for $KUBERNETES_EXEC_INFO" >&2\necho '${JSON.stringify(credential)}'\n`,
    );
    const user = { exec: { ...exec('./sign-in'), env: [{ name: 'CODE', value: 'X7' }], provideClusterInfo: true } };
    const files = [write('first', 'current-context: main\n'), writeKubeconfig('team/config', { cluster, user })];
    const prompted = { ...reached, stderr: expect.stringMatching(`Enter X7 for .*${cluster.server}`) };
    expect(await both({ KUBECONFIG: files.join(delimiter) })).toMatchObject([prompted, prompted]);
  });

  test("validate --online takes the endpoint and the labels from a neighbour's status", async () => {
    const kusto = await startKusto();
    onTestFinished(() => kusto.stop());
    const status = { runsOn: { endpoint: kusto.url, labels: { zone: 'a' } } };
    await api.request('PATCH', `${getRulesPath('default')}/reached/status`, { status });
    const input = stringify(createManifest('new', { body: 'print At = _startTime, Zone = _zone, Tier = _tier' }));
    const { stdout } = await plugin.run(['validate', '--online', '-f', '-', '-o=json'], { input, env: api.env });
    expect(JSON.parse(stdout).findings).toMatchObject([
      { code: 'UnknownName', message: expect.stringContaining('_tier') },
    ]);
  });

  test('an exec plugin that is not installed gives its hint', async () => {
    const user = { exec: { ...exec('no-such-sign-in'), installHint: 'Install it first.' } };
    const result = await plugin.run(['status'], { env: { KUBECONFIG: writeKubeconfig('hint', { cluster, user }) } });
    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining('Install it first.') });
  });

  test('a relative tokenFile and impersonated groups are honoured', async () => {
    write('files/token', `${token}\n`);
    const as = (groups) =>
      writeKubeconfig('files/config', { cluster, user: { tokenFile: 'token', as: 'reader', 'as-groups': groups } });
    expect(await both({ KUBECONFIG: as(['other', 'system:masters']) })).toMatchObject([reached, reached]);
    expect(await both({ KUBECONFIG: as(['other']) })).toMatchObject([{ code: 1 }, { code: 1 }]);
  });

  test('HTTPS_PROXY carries the request, unless the server is on loopback', async () => {
    const { port } = new URL(cluster.server);
    const tunnels = new Set();
    const proxy = await listen(
      createServer().on('connect', (request, client) => {
        tunnels.add(request.url);
        const upstream = connect(Number(port), '127.0.0.1', () => client.write('HTTP/1.1 200 OK\r\n\r\n'));
        for (const socket of [client, upstream]) socket.on('error', () => socket.destroy());
        client.pipe(upstream).pipe(client);
      }),
    );
    const through = (fields) => ({
      KUBECONFIG: writeKubeconfig('proxied', { cluster: { ...cluster, ...fields }, user: { token } }),
      HTTPS_PROXY: proxy,
      NO_PROXY: 'elsewhere.test',
    });
    expect(await both(through({}))).toMatchObject([reached, reached]);
    expect([...tunnels]).toEqual([]);
    const remote = { server: `https://api.cluster.test:${port}`, 'tls-server-name': 'kubernetes' };
    expect(await both(through(remote))).toMatchObject([reached, reached]);
    expect([...tunnels]).toEqual([`api.cluster.test:${port}`]);

    // Concurrent processes expose a race between the CONNECT reply and the TLS handshake.
    const env = through(remote);
    const results = await Promise.all(Array.from({ length: 8 }, () => plugin.run(['status'], { env })));
    expect(results.map(({ code, stderr }) => [code, stderr])).toEqual(results.map(() => [0, '']));
  });
});

test.each([
  ['https://api.corp.test', 'corp.test', false],
  ['https://corp.test', 'other.test, CORP.test', false],
  ['https://corp.test', '.corp.test', true],
  ['https://api.corp.test', '*.corp.test', false],
  ['https://mycorp.test', 'corp.test', true],
  ['https://corp.test:6443', 'corp.test:443', true],
  ['https://corp.test', 'corp.test:443', false],
  ['https://192.0.2.9:6443', '192.0.2.0/24', false],
  ['https://198.51.100.9', '192.0.2.0/24,192.0.2.9', true],
  ['https://[2001:db8::1]', '2001:db8::/32', false],
  ['https://[2001:db8::1]:6443', '[2001:db8::1]:6443', false],
  ['https://corp.test', '*', false],
  ['https://corp.test', ',', true],
  ['http://corp.test', '', false],
])('%s with no_proxy=%s is proxied: %s', (server, no_proxy, proxied) => {
  expect(selectProxy(new URL(server), { https_proxy: 'proxy.test:3128', no_proxy })).toBe(
    proxied ? 'http://proxy.test:3128' : undefined,
  );
});

test('a tunnel whose TLS handshake stalls is closed, whatever the case of the scheme', async () => {
  const closed = Promise.withResolvers();
  const proxy = await listen(
    createServer().on('connect', (request, client) => {
      client
        .on('end', () => closed.resolve(request.url))
        .resume()
        .write('HTTP/1.1 200 OK\r\n\r\n');
    }),
  );
  const server = new URL('https://127.0.0.1:1');
  const agent = createAgent(server, proxy.toUpperCase(), {}, 2000);
  await once(requestHttps(server, { agent }).end(), 'error');
  expect(await closed.promise).toBe('127.0.0.1:1');
});
