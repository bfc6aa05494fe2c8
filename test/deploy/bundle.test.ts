import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { gunzipSync } from 'node:zlib';
import { expect, onTestFinished, test, vi } from 'vitest';
import { listOnDemandEntryPoints, PACKAGES } from '../../scripts/on-demand.mjs';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { startOperator } from '../sandbox/operator.ts';
import { bindToLoopback } from '../sandbox/ports.ts';
import { runProcess } from '../sandbox/processes.ts';
import { getOutput, listNoticePackages, readText } from './support.ts';

vi.setConfig({ testTimeout: 60_000 });

const dist = join(repositoryRoot, 'dist');
const locked = Object.entries(JSON.parse(readText('package-lock.json')).packages).map(([path, entry]) => ({
  ...entry,
  name: path.split('node_modules/').at(-1),
}));
const preload = (code) => `--import=data:text/javascript,${encodeURIComponent(code)}`;

async function listFilesLoadedByHelp(script) {
  const trace = `import { registerHooks } from 'node:module';
    registerHooks({ load: (url, context, next) => (console.log(url), next(url, context)) });`;
  const output = await getOutput(runProcess(process.execPath, [preload(trace), join(dist, script), '--help']));
  return output.match(/^file:.*/gm).map((url) => fileURLToPath(url));
}

test('`npm run audit` submits every bundled package, even with NODE_ENV=production', async () => {
  let submitted: Record<string, string[]> = {};
  const registry = createServer(async (request, response) => {
    if (request.url === '/-/npm/v1/security/advisories/bulk')
      submitted = JSON.parse(gunzipSync(await buffer(request)).toString());
    response.writeHead(200, { 'content-type': 'application/json' }).end('{}');
  });
  onTestFinished(() => registry.close().closeAllConnections());
  const env = {
    NODE_ENV: 'production',
    npm_config_registry: `http://127.0.0.1:${await bindToLoopback(registry)}`,
    npm_config_noproxy: '127.0.0.1',
    npm_config_update_notifier: 'false',
  };
  await getOutput(runProcess('npm', ['run', '--prefix', repositoryRoot, 'audit'], { env }));

  const audited = Object.entries(submitted).flatMap(([name, versions]) =>
    versions.map((version) => `${name}@${version}`),
  );
  const bundled = ['operator', 'chunks'].flatMap((name) =>
    listNoticePackages(join(dist, name, 'THIRD-PARTY-NOTICES.txt')),
  );
  expect(bundled.filter((id) => !audited.includes(id))).toEqual([]);
});

test("the plugin's notices name Microsoft's parser and the runtime that it embeds", () => {
  const notices = readFileSync(join(dist, 'chunks/THIRD-PARTY-NOTICES.txt'), 'utf8');
  expect(notices).toMatch(/^==== @kusto\/language-service-next@\S+ \(MIT\)$/m);
  expect(notices).toContain('Copyright 2008-2019 Object.NET');
});

test('the notices hold the licences of direct and indirect dependencies', () => {
  const notices = readFileSync(join(dist, 'operator/THIRD-PARTY-NOTICES.txt'), 'utf8');
  for (const name of ['pino', '@azure/msal-node'])
    expect(notices).toContain(readText(`node_modules/${name}/LICENSE`).trim());
});

test('each package that is loaded on demand has one version, which serves all its importers', () => {
  for (const name of PACKAGES)
    expect(
      locked.filter((entry) => entry.name === name),
      name,
    ).toHaveLength(1);
});

test('those packages load, and start-up reads none of them', async () => {
  const files = Object.keys(listOnDemandEntryPoints('')).map((name) => `${name}.mjs`);
  const loadAll = files.map((file) => `require(${JSON.stringify(join(dist, 'operator', file))})`).join();
  await getOutput(runProcess(process.execPath, ['--eval', loadAll]));

  const loaded = await listFilesLoadedByHelp('operator.js');
  expect(['main.mjs', ...files].filter((file) => loaded.includes(join(dist, 'operator', file)))).toEqual(['main.mjs']);
});

test("the plugin's --help loads no command, and none of those packages", async () => {
  const loaded = await listFilesLoadedByHelp('kubectl-summaryrule.js');
  const onDemand = Object.keys(listOnDemandEntryPoints('chunks/')).map((name) => join(dist, `${name}.js`));
  expect(loaded).toContain(join(dist, 'kubectl-summaryrule.js'));
  expect(loaded.filter((file) => onDemand.includes(file))).toEqual([]);
  expect(loaded.reduce((bytes, file) => bytes + statSync(file).size, 0)).toBeLessThan(100_000);
});

test('a logged stack names the line in the source', async () => {
  const server = createServer((_, response) => response.writeHead(503).end());
  const directory = mkdtempSync(join(tmpdir(), 'summaryrule-stack-'));
  onTestFinished(() => (server.close().closeAllConnections(), rmSync(directory, { recursive: true })));
  const cluster = { server: `http://127.0.0.1:${await bindToLoopback(server)}`, 'insecure-skip-tls-verify': true };
  const config = {
    'current-context': 'a',
    contexts: [{ name: 'a', context: { cluster: 'a' } }],
    clusters: [{ name: 'a', cluster }],
  };
  writeFileSync(join(directory, 'config'), JSON.stringify(config));
  const fault = `globalThis.clearTimeout = () => void Promise.reject(new TypeError('planted'))`;
  const operator = await startOperator({
    kubeconfig: join(directory, 'config'),
    endpoints: { Metrics: cluster.server },
    env: { NODE_OPTIONS: preload(fault).replaceAll("'", '%27') },
  });
  onTestFinished(() => operator.signal('SIGKILL'));

  expect(await operator.exited).toMatchObject({ code: 1 });
  const { err } = await vi.waitUntil(() => operator.logs.find(({ msg }) => msg === 'crashed'));
  expect(err.stack).toMatch(/^TypeError: planted\n/);
  const [, file, line, column] = /at (src\/\S+):(\d+):(\d+)/.exec(err.stack);
  expect(
    readText(file)
      .split('\n')
      [line - 1].slice(column - 1),
  ).toMatch(/^clearTimeout\(/);
});
