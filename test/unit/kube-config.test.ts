import { mkdtempDisposableSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { expect, onTestFinished, test, vi } from 'vitest';
import { loadKubeConfig } from '../../src/kube/config.ts';

function useKubeconfig(text: string) {
  const directory = mkdtempDisposableSync(join(tmpdir(), 'kubeconfig-'));
  writeFileSync(join(directory.path, 'config'), text);
  vi.stubEnv('KUBECONFIG', join(directory.path, 'config'));
  onTestFinished(() => {
    vi.unstubAllEnvs();
    directory.remove();
  });
}

test.each([
  ['users:\n- name: a\n  user:\n    token: hunter2\n   x: [', 'is not valid YAML (line 5)'],
  ['users:\n- name: a\n  user:\n    token: *hunter2', 'is not valid YAML (line 4)'],
  ['users:\n- user: {token: hunter2}', 'is malformed: users[0].name is missing'],
])('the error for the kubeconfig %j omits its token', async (text, expected) => {
  useKubeconfig(text);
  const error = await Promise.try(loadKubeConfig).catch((thrown) => thrown);
  expect(error.message).toBe(`the kubeconfig ${expected}`);
  expect(inspect(error)).not.toContain('hunter2');
});

test("the error for a credential plugin's invalid output omits that output", async () => {
  useKubeconfig(
    JSON.stringify({
      'current-context': 'a',
      contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
      clusters: [{ name: 'a', cluster: { server: 'https://127.0.0.1:1' } }],
      users: [{ name: 'a', user: { exec: { command: 'echo', args: ['hunter2'] } } }],
    }),
  );
  await expect(loadKubeConfig().applyToHTTPSOptions({})).rejects.toThrow(/^the kubeconfig's .* invalid JSON$/);
});
