import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { createManifest, WINDOWED } from './manifests.ts';
import { installPlugin } from './plugin.ts';

const plugin = installPlugin();
afterAll(plugin.remove);

function save(path, content) {
  const full = join(plugin.directory, path);
  mkdirSync(join(full, '..'), { recursive: true });
  writeFileSync(full, content);
  return full;
}

test('--strict fails on a warning, which -o json describes', async () => {
  const input = stringify(createManifest('r', { body: `${WINDOWED} | extend Written = now()` }));
  const { code, stdout } = await plugin.run(['validate', '--strict', '-f', '-', '-o=json'], { input });
  expect(JSON.parse(stdout)).toMatchObject({
    errors: 0,
    findings: [{ file: '<stdin>', rule: 'r', severity: 'warning', code: 'ReadsClock' }],
    explanations: [{ name: 'r', watched: [{ table: 'T', timeColumn: 'At' }] }],
  });
  expect(code).toBe(1);
});

test('plan previews a new rule and its upstream, and prints control characters as text', async () => {
  const backfill = { requestId: 'a\x1b[2Jb', startTime: '2020-01-01T00:00:00Z', endTime: '2020-01-02T00:00:00Z' };
  const rules = [
    createManifest('up', { criteria: { region: ['a'] } }),
    createManifest('down', {
      table: 'Down',
      dependsOn: ['up'],
      backfill,
      body: `${WINDOWED} | where N == "\x1b]0;x\x07\x9b"`,
    }),
  ];
  const { code, stdout } = await plugin.run(['plan', '-f', '-', '--cluster-labels=region=a'], {
    input: JSON.stringify({ kind: 'List', items: rules }),
  });
  expect(stdout).toContain('The rule is meant for this cluster.');
  expect(stdout).toContain('24 windows: 24 to run');
  expect(stdout).toContain('Rule up will never write 2020-01-01T00:00:00Z to 2020-01-02T00:00:00Z');
  expect(stdout).toContain('let _endTime=datetime(2020-01-01T00:59:59.9999999Z); let _region="a";');
  expect(stdout).not.toMatch(/\.set-or-append/);
  expect(stdout).toContain('a\\u001b[2Jb');
  expect(stdout).not.toMatch(/(?!\n)\p{Cc}/u);
  expect(code).toBe(0);
});

test('plan shows the history of new rules, whose dependencies are inferred or cross namespaces', async () => {
  const today = Math.floor(Date.now() / 86_400_000) * 86_400_000;
  const buildHistory = (days) => ({ from: new Date(today - days * 86_400_000).toISOString() });
  const body = WINDOWED.replace('T', 'Hourly');
  const items = [
    createManifest('up', { history: buildHistory(10) }, { namespace: 'one' }),
    createManifest('declared', { table: 'A', body, dependsOn: ['one/up'], history: buildHistory(12) }),
    createManifest('inferred', { table: 'B', body, history: buildHistory(12) }),
  ];
  const input = JSON.stringify({ kind: 'List', items });
  const { code, stdout, stderr } = await plugin.run(['plan', '-f', '-', '-o', 'json'], { input });
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  const [up, declared, inferred] = JSON.parse(stdout).items;
  expect(up.history.windows.toFill).toBeGreaterThan(9 * 24);
  expect(declared.history).toMatchObject({
    windows: up.history.windows,
    unreachable: expect.stringContaining('Rule one/up will never write'),
  });
  expect(inferred.history.windows.toFill).toBe(up.history.windows.toFill + 48);
  expect(inferred.holds).toEqual([expect.stringContaining('Waiting for rule one/up')]);
  expect((await plugin.run(['plan', '-f', '-'], { input })).stdout).toMatch(
    /^History: +from .*\n +\d+ windows to fill, 0 to rewrite\n +About \d+ commands/m,
  );
});

test('preview --query prints the query alone, with no cluster and no Kusto', async () => {
  const args = ['preview', '-f', '-', '--query', '--window=2020-01-01T05:30:00Z'];
  expect(await plugin.run(args, { input: stringify(createManifest('r')) })).toEqual({
    code: 0,
    stdout: `let _startTime=datetime(2020-01-01T05:00:00Z); let _endTime=datetime(2020-01-01T05:59:59.9999999Z); ${WINDOWED}\n`,
    stderr: '',
  });
});

test.each([
  [['validate', '-f', '-'], 'found no objects in standard input'],
  [['backfill', 'r', '--from', '1d', '--to', '2d'], '--from must be before --to'],
  [['backfill', 'r', '--from', '1d', '--max-in-flight', '21'], 'from 1 to 20'],
  [['backfill', 'r', '--from', '1d', '--replace-where', 'true'], '--replace-where needs --on-existing Replace'],
  [['suspend', '-l', ''], 'the selector after -l is empty'],
  [['plan', 'r', '--diff'], '--diff needs -f FILE'],
  [['plan', '-f', '-', '-o', 'markdown'], '-o markdown needs --diff'],
  [['cancel'], 'give either the names of rules, or -l or -A'],
  [['recompute', 'r'], 'give --from, --stale or --outdated'],
  [['preview', '-f', save('r.json', JSON.stringify(createManifest('r')))], 'give --kusto-endpoints Metrics=URL'],
  [['status'], 'cannot use the kubeconfig'],
  [['stauts'], 'Did you mean status?'],
])('input that cannot be used exits with 2 (case %#)', async (args, message) => {
  expect(await plugin.run(args)).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(message) });
});
