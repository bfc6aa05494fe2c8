import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, expect, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { runProgram } from '../../../src/cli/program.ts';
import { startKusto } from '../../sandbox/kusto/index.ts';
import { createManifest, WINDOWED } from '../manifests.ts';

const directory = mkdtempSync(join(tmpdir(), 'summaryrule-validate-'));
afterAll(() => rmSync(directory, { recursive: true }));

function saveFile(relativePath, content) {
  const path = join(directory, relativePath);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

const RULE_FILE = saveFile('rule.yaml', stringify(createManifest('r')));

/** Runs a command line and captures its output. The user's cluster is out of reach. */
async function runInProcess(args: string[], env: NodeJS.ProcessEnv = {}) {
  const isolation = {
    KUBECONFIG: join(directory, 'absent'),
    KUBERNETES_SERVICE_HOST: undefined,
    FORCE_COLOR: undefined,
  };
  for (const [name, value] of Object.entries({ ...isolation, ...env })) vi.stubEnv(name, value);
  const output = { stdout: '', stderr: '' };
  const spies = (['stdout', 'stderr'] as const).map((name) =>
    vi.spyOn(process[name], 'write').mockImplementation((text) => {
      output[name] += String(text);
      return true;
    }),
  );
  try {
    const code = await runProgram(args);
    return { code, ...output };
  } finally {
    for (const spy of spies) spy.mockRestore();
    vi.unstubAllEnvs();
  }
}

test('the examples pass, warnings included', async () => {
  const { code, stdout } = await runInProcess([
    'validate',
    '--strict',
    '-f',
    join(import.meta.dirname, '../../../manifests/examples'),
    '--cluster-labels',
    'region=eastus',
  ]);
  expect({ code, stdout }).toEqual({
    code: 0,
    stdout: expect.stringMatching(/^Checked \d+ rules: 0 errors, 0 warnings\.\n$/),
  });
});

test('a file saved on Windows in a nested directory gives a plain file:line:column and exit code 1', async () => {
  const text = stringify(createManifest('r', { body: 'T\n| where At between (_startTime .. _endtime)\n' }));
  const path = saveFile('rules/team/r.yml', `\ufeff${text.replaceAll('\n', '\r\n')}`);
  saveFile('rules/README.md', 'not: [yaml');
  const { code, stdout } = await runInProcess(['validate', '-R', '-f', join(directory, 'rules')]);
  expect(stdout.split('\n')).toEqual([
    `${path}:11:39: error: _endtime is not defined. Did you mean _endTime? KQL names are case-sensitive. [MisspeltVariable]`,
    'Checked 1 rule: 1 error, 0 warnings.',
    '',
  ]);
  expect(code).toBe(1);
});

test('UTF-16 of either byte order is read, and -o github annotates its lines', async () => {
  const text = Buffer.from(`\ufeff${stringify(createManifest('r', { '100%\n::é': 1 }))}`, 'utf16le');
  saveFile('wide/a,b.yaml', text);
  saveFile('wide/big.yaml', Buffer.from(text).swap16());
  const { code, stdout } = await runInProcess(['validate', '-f', join(directory, 'wide'), '-o', 'github'], {
    GITHUB_WORKSPACE: directory,
  });
  const rest = 'title=UnknownField::spec.100%25%0A::é is not a field of a SummaryRule.';
  expect(stdout.split('\n').filter((line) => !line.includes('DuplicateRule'))).toEqual([
    `::error file=wide/a%2Cb.yaml,line=10,col=3,${rest}`,
    `::error file=wide/big.yaml,line=10,col=3,${rest}`,
    'Checked 2 rules: 2 errors, 1 warning.',
    '',
  ]);
  expect(code).toBe(1);
});

test('--explain precedes the findings, and a notice passes --strict', async () => {
  const backfill = { requestId: 'a', startTime: '2026-01-01T00:30:00Z', endTime: '2026-01-01T01:00:00Z' };
  const text = stringify(
    createManifest('r', { backfill, dependsOn: ['up'], body: `${WINDOWED} | lookup Hosts on Host` }),
  );
  const path = saveFile('explained.yaml', text);
  const { code, stdout } = await runInProcess(['validate', '--strict', '--explain', '-f', path]);
  expect(stdout.split('\n')).toEqual([
    `Rule:      default/r at ${path}:4`,
    'Watches:   T by At',
    'Lookups:   Hosts',
    'Waits for: up (dependsOn, not in these files)',
    'Batching:  One range scan for many windows.',
    '',
    expect.stringMatching(/: notice: Unless request a has ended.*\[Backfill\]$/),
    'Checked 1 rule: 0 errors, 0 warnings.',
    '',
  ]);
  expect(code).toBe(0);
});

test('--online only reads, and the schema that it saves gives the same findings offline', async () => {
  const kusto = await startKusto();
  const file = join(directory, 'schema.json');
  const path = saveFile(
    'misspelt.yaml',
    stringify(createManifest('r', { body: `${WINDOWED} | summarize avg(Valeu)` })),
  );
  const validate = (...flags) => runInProcess(['validate', '-f', path, ...flags]);
  let online;
  try {
    await kusto.database().run('.create table T (At:datetime, Value:real)');
    const before = kusto.requests.length;
    online = await validate('--online', `--kusto-endpoints=metrics=${kusto.url}`, `--save-schema=${file}`);
    expect(kusto.requests.slice(before).map(({ text }) => text)).toEqual([".show database ['Metrics'] schema as json"]);
  } finally {
    await kusto.stop();
  }
  expect(online).toMatchObject({ code: 1, stdout: expect.stringMatching(/'Valeu'.*\n.*1 error/) });
  expect(await validate(`--schema=${file}`)).toEqual(online);
});

test.each([
  [['validate', '-f', 'absent.yaml'], 'cannot read absent.yaml'],
  [['validate', '-f', saveFile('latin-1.yaml', Buffer.from('kind: é', 'latin1'))], 'not valid for encoding utf-8'],
  [['validate', '-f', saveFile('huge.yaml', Buffer.alloc(17 * 2 ** 20, '#'))], 'larger than the limit'],
  [['validate', '-f', RULE_FILE, '--cluster-labels', 'zone=a tier=b'], 'separate them with commas'],
  [['validate', '-f', RULE_FILE, '--save-schema', 'unused.json'], 'need --online'],
  [['validate', '-f', RULE_FILE, '--schema', saveFile('other.json', '{}')], 'schema as json'],
  [['validate', '-f', RULE_FILE, '--cluster-labels', 'region'], 'not of the form name=value'],
])('input that cannot be used exits with 2 (case %#)', async (args, message) => {
  expect(await runInProcess(args)).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(message) });
});
