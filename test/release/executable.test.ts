import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import manifest from '../../package.json' with { type: 'json' };
import { getRulePath } from '../../src/model/api/resource.ts';
import { createRule, getOutput, listNoticePackages, readText } from '../deploy/support.ts';
import { repositoryRoot, startCluster } from '../sandbox/cluster.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { runProcess, type RunResult } from '../sandbox/processes.ts';

const BASE_URL = 'https://downloads.example.com/summaryrule';
const NODE_LICENSE = 'The licence of Node.js.\n';
const OTHER_ARCHIVE = `kubectl-summaryrule_${manifest.version}_freebsd_arm64.tar.gz`;

const workDirectory = mkdtempSync(join(tmpdir(), 'summaryrule-release-'));
const releaseDirectory = join(workDirectory, 'release');
const installDirectory = join(workDirectory, 'installed');
const binDirectory = join(workDirectory, 'bin');
const nodeLicensePath = join(workDirectory, 'LICENSE');

const readKrewManifest = () => parse(readFileSync(join(releaseDirectory, 'summaryrule.yaml'), 'utf8'));
const readInstalledFile = (name: string): string => readFileSync(join(installDirectory, name), 'utf8');

/** Runs `command` outside the checkout, with only kubectl and the plugin on PATH. */
function runWithoutNode(command: string, env: NodeJS.ProcessEnv = {}): Promise<RunResult> {
  return runProcess('/bin/sh', ['-c', `cd "$HOME" && ${command}`], {
    env: {
      PATH: binDirectory,
      HOME: workDirectory,
      KUBECONFIG: join(workDirectory, 'absent'),
      KUBERNETES_SERVICE_HOST: undefined,
      ...env,
    },
  });
}

function writeRule(name: string, body: string): void {
  const spec = { database: 'Metrics', table: 'T', interval: '1h', body };
  const rule = { apiVersion: 'adx-mon.azure.com/v1', kind: 'SummaryRule', metadata: { name }, spec };
  writeFileSync(join(workDirectory, `${name}.yaml`), JSON.stringify(rule));
}

beforeAll(async () => {
  for (const directory of [releaseDirectory, installDirectory, binDirectory]) mkdirSync(directory);
  writeFileSync(nodeLicensePath, NODE_LICENSE);
  for (const file of [OTHER_ARCHIVE, 'kubectl-summaryrule_0.0.1_linux_amd64.tar.gz'])
    writeFileSync(join(releaseDirectory, file), file);
  const flags = [
    `--base-url=${BASE_URL}/`,
    `--output-directory=${releaseDirectory}`,
    `--node-license=${nodeLicensePath}`,
  ];
  await getOutput(runProcess('npm', ['run', '--prefix', repositoryRoot, 'executable', '--', ...flags]));

  // Installs as krew does: extracts the platform's archive, and links its `bin`.
  const { uri, bin } = readKrewManifest().spec.platforms.find(
    ({ selector }) => selector.matchLabels.os === process.platform,
  );
  await getOutput(runProcess('tar', ['-xzf', join(releaseDirectory, basename(uri)), '-C', installDirectory]));
  symlinkSync(join(installDirectory, bin), join(binDirectory, 'kubectl-summaryrule'));
  symlinkSync((await getOutput(runProcess('sh', ['-c', 'command -v kubectl']))).trim(), join(binDirectory, 'kubectl'));
});

afterAll(() => rmSync(workDirectory, { recursive: true }));

test('the krew manifest has the URL and sha256 of each archive of this version', async () => {
  const { metadata, spec } = readKrewManifest();
  expect([metadata.name, spec.version]).toEqual(['summaryrule', `v${manifest.version}`]);
  expect(spec.platforms.map(({ selector }) => selector.matchLabels)).toEqual([
    { os: 'freebsd', arch: 'arm64' },
    { os: process.platform, arch: expect.stringMatching(/^(amd64|arm64)$/) },
  ]);
  for (const { uri, sha256 } of spec.platforms) {
    expect(uri).toBe(`${BASE_URL}/${basename(uri)}`);
    expect(sha256).toBe(
      (await getOutput(runProcess('sha256sum', [join(releaseDirectory, basename(uri))]))).slice(0, 64),
    );
  }
});

test('the archive holds the executable, the licences and an SBOM', () => {
  expect(readdirSync(installDirectory)).toHaveLength(5);
  expect(readInstalledFile('LICENSE')).toBe(readText('LICENSE'));
  expect(readInstalledFile('NODE-LICENSE.txt')).toBe(NODE_LICENSE);
  const packages = listNoticePackages(join(installDirectory, 'THIRD-PARTY-NOTICES.txt'));
  expect(packages).toContainEqual(expect.stringContaining('@kusto/language-service-next@'));
  const { components } = JSON.parse(readInstalledFile('sbom.cdx.json'));
  expect(components.map(({ name, version }) => `${name}@${version}`)).toEqual([
    ...packages,
    `node@${process.versions.node}`,
  ]);
});

test('--version prints the package version, with no Node on PATH', async () => {
  expect((await runWithoutNode('node --version')).code).toBe(127);
  expect(await runWithoutNode('kubectl summaryrule --version')).toEqual({
    code: 0,
    stdout: `${manifest.version}\n`,
    stderr: '',
  });
});

test('--help prints the usage', async () => {
  expect(await getOutput(runWithoutNode('kubectl summaryrule --help'))).toContain('Usage: kubectl summaryrule');
});

test("validate accepts the examples, and reports a syntax error from Microsoft's parser", async () => {
  const examples = join(repositoryRoot, 'manifests/examples');
  expect(await getOutput(runWithoutNode(`kubectl summaryrule validate -f '${examples}'`))).toContain('0 errors');
  writeRule('invalid', 'Raw | where At between (_startTime .. _endTime) | summarize count( by Host');
  expect(await runWithoutNode('kubectl summaryrule validate -f invalid.yaml')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('Expected: )'),
  });
});

test('suspend and status call the API server', async () => {
  const cluster = await startCluster();
  onTestFinished(() => cluster.stop());
  await createRule(cluster, 'default', 'hourly');
  await getOutput(runWithoutNode('kubectl summaryrule suspend hourly', cluster.env));
  const { body } = await cluster.request('GET', getRulePath({ namespace: 'default', name: 'hourly' }));
  expect(body.spec.suspend).toBe(true);
  expect(await getOutput(runWithoutNode('kubectl summaryrule status', cluster.env))).toContain('hourly');
});

test('preview queries Kusto', async () => {
  const kusto = await startKusto();
  onTestFinished(() => kusto.stop());
  writeRule('answer', 'print From = _startTime, To = _endTime, Answer = 123456 + 1');
  const command = `kubectl summaryrule preview -f answer.yaml --kusto-endpoints Metrics=${kusto.url} -o json`;
  expect(await getOutput(runWithoutNode(command))).toContain('123457');
});

test.each([
  ['--base-url', 'downloads.example.com'],
  ['--node-license', join(workDirectory, 'absent')],
])('the build refuses an invalid %s, and writes nothing', async (flag, value) => {
  const outputDirectory = join(workDirectory, 'refused');
  const { code, stderr } = await runProcess(process.execPath, [
    join(repositoryRoot, 'scripts/build-executable.ts'),
    `--base-url=${BASE_URL}`,
    `--node-license=${nodeLicensePath}`,
    `--output-directory=${outputDirectory}`,
    `${flag}=${value}`,
  ]);
  expect([code, stderr, existsSync(outputDirectory)]).toEqual([1, expect.stringContaining(flag), false]);
});
