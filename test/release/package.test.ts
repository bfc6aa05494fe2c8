import { execFile } from 'node:child_process';
import {
  cpSync,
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
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { repositoryRoot, startCluster } from '../sandbox/cluster.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { startOperator } from '../sandbox/operator.ts';
import { runProcess } from '../sandbox/processes.ts';
import { createRule, expectBackfill, getOutput, listNoticePackages, readText } from '../deploy/support.ts';

vi.setConfig({ testTimeout: 300_000, hookTimeout: 300_000 });

const COMMANDS = ['summaryrule-operator', 'kubectl-summaryrule'];
const INSTALLED_PACKAGES = ['summaryrule-operator', 'zod'];
let scratch;
let cluster;
let kusto;

beforeAll(async () => {
  scratch = mkdtempSync(join(tmpdir(), 'summaryrule-package-'));
  [cluster, kusto] = await Promise.all([startCluster(), startKusto()]);
});

afterAll(async () => {
  await Promise.all([cluster?.stop(), kusto?.stop()]);
  rmSync(scratch, { recursive: true });
});

async function runInShell(cwd, command) {
  const env = {
    ...process.env,
    npm_config_prefer_offline: 'true',
    npm_config_audit: 'false',
    npm_config_fund: 'false',
  };
  const { stdout } = await promisify(execFile)('sh', ['-c', command], { cwd, env }).catch((error) => {
    throw new Error(`${error.message}${error.stdout}`);
  });
  return stdout;
}

function directory(name) {
  mkdirSync(join(scratch, name), { recursive: true });
  return join(scratch, name);
}

function cleanCopy(name) {
  const leftOut = [
    '.git',
    ...readText('.gitignore')
      .split('\n')
      .map((line) => line.replaceAll('/', '')),
  ];
  for (const entry of readdirSync(repositoryRoot)) {
    if (!leftOut.includes(entry))
      cpSync(join(repositoryRoot, entry), join(directory(name), entry), { recursive: true });
  }
  return directory(name);
}

async function install(name, source) {
  writeFileSync(join(directory(name), 'package.json'), '{"type": "module"}');
  await runInShell(directory(name), `npm install '${source}'`);
  return directory(name);
}

function listPackages(project: string): string[] {
  return readdirSync(join(project, 'node_modules')).filter((name) => !name.startsWith('.'));
}

async function runBackfill(name, options) {
  const operator = await startOperator({
    kubeconfig: cluster.kubeconfig,
    endpoints: { Metrics: kusto.url },
    ...options,
  });
  onTestFinished(() => operator.stop());
  await createRule(cluster, 'default', name);
  await expectBackfill({ cluster, kusto, operator }, 'default', name);
  return operator;
}

describe('the packed tarball', () => {
  let project;
  const command = (name) => join(project, 'node_modules/.bin', name);

  beforeAll(async () => {
    const copy = cleanCopy('to-pack');
    symlinkSync(join(repositoryRoot, 'node_modules'), join(copy, 'node_modules'));
    const tarball = (await runInShell(copy, 'npm pack --silent')).trim();
    project = await install('from-tarball', join(copy, tarball));
  });

  test('completes a backfill', async () => {
    const operator = await runBackfill('packed', { script: command('summaryrule-operator') });
    expect(operator.logs[0]).toMatchObject({ msg: 'starting', version: manifest.version });
    expect(await (await fetch(`${operator.probeUrl}/metrics`)).text()).toContain(
      `\nsummaryrule_build_info{version="${manifest.version}",node_version="${process.versions.node}"} 1\n`,
    );
  });

  test.each(COMMANDS)('has a %s that prints its version', async (name) => {
    expect(await getOutput(runProcess(command(name), ['--version']))).toBe(`${manifest.version}\n`);
  });

  test('installs only zod, and holds the notices of the bundled packages', () => {
    expect(listPackages(project)).toEqual(INSTALLED_PACKAGES);
    const dist = join(project, 'node_modules/summaryrule-operator/dist');
    for (const notices of ['operator/THIRD-PARTY-NOTICES.txt', 'chunks/THIRD-PARTY-NOTICES.txt'])
      expect(listNoticePackages(join(dist, notices))).toContainEqual(expect.stringContaining('azure-kusto-data@'));
  });

  test('holds the CRD and a chart that renders, and no tests', async () => {
    const installed = join(project, 'node_modules/summaryrule-operator');
    expect(readFileSync(join(installed, 'crds/summaryrules.yaml'), 'utf8')).toBe(readText('crds/summaryrules.yaml'));
    expect(
      await runInShell(installed, 'helm template manifests/chart --set image.repository=a,kustoEndpoints.A=http://a'),
    ).toContain('kind: CustomResourceDefinition');
    expect(existsSync(join(installed, 'test'))).toBe(false);
  });

  test("has a plugin that finds its chunks and Kusto's parser", async () => {
    const spec = {
      database: 'Metrics',
      table: 'T',
      interval: '1h',
      body: 'Raw | where At between (_startTime .. _endTime) | summarize count( by Host',
    };
    writeFileSync(
      join(project, 'rule.yaml'),
      JSON.stringify({ apiVersion: 'adx-mon.azure.com/v1', kind: 'SummaryRule', metadata: { name: 'a' }, spec }),
    );
    const { code, stdout, stderr } = await runProcess(command('kubectl-summaryrule'), [
      'validate',
      '-f',
      join(project, 'rule.yaml'),
    ]);
    expect(stdout + stderr).toContain('Expected: )');
    expect(code).toBe(1);
  });

  test('exports the backfill state machine, with types', async () => {
    writeFileSync(
      join(project, 'use.ts'),
      `
      import { nearestValidRange, type Status } from 'summaryrule-operator/backfill';
      const coverage: Status['coverage'] = [nearestValidRange({ startTime: 0, endTime: 2100 }, 1000)];
      // @ts-expect-error: it would pass if the types had decayed to any.
      export const wrong: Status['completeThrough'] = 'text';
      console.log(JSON.stringify(coverage));`,
    );
    await runInShell(
      project,
      `'${join(repositoryRoot, 'node_modules/.bin/tsc')}' --noEmit --strict --module nodenext use.ts`,
    );
    expect(JSON.parse(await runInShell(project, 'node use.ts'))).toEqual([{ startTime: 0, endTime: 3000 }]);
  });

  test.each(COMMANDS)('has a %s that refuses an old Node in one line', async (name) => {
    const pretend = 'data:text/javascript,Object.defineProperty(process.versions,"node",{value:"24.16.0"})';
    expect(await runProcess(process.execPath, ['--import', pretend, command(name), '--help'])).toEqual({
      code: 1,
      stdout: '',
      stderr: `${name} needs Node.js 26 or later, and this is 24.16.0.\n`,
    });
  });
});

test('a git URL installs both commands', async () => {
  const copy = cleanCopy('repository');
  await runInShell(
    copy,
    'git init -q && git add . && git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qnm test',
  );
  const project = await install('from-git', `git+file://${copy}`);
  for (const name of COMMANDS)
    expect(await runInShell(project, `node_modules/.bin/${name} --version`)).toBe(`${manifest.version}\n`);
  expect(listPackages(project)).toEqual(INSTALLED_PACKAGES);
});
