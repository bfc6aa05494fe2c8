import { spawnSync } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';

const root = join(import.meta.dirname, '../..');
const RESTRICTED = 'eslint(no-restricted-imports)';
const uses = (from: string) => `import { b } from '${from}';\nexport const a = b;\n`;
const usesType = (from: string) => `import type { T as U } from '${from}';\nexport type T = U[];\n`;

/** Each file, with the rule that it must break, if any. */
const FILES: [path: string, text: string, broken?: string][] = [
  ['src/kql/down.ts', uses('../model/x.ts')],
  ['src/model/hash.ts', uses('node:crypto')],
  ['src/kube/io.ts', uses('node:http')],
  ['src/cli/plan/sibling.ts', uses('../backfill/x.ts')],
  ['src/lookups/down.ts', uses('../plan/x.ts')],
  ['src/model/up.ts', uses('../kql/x.ts'), RESTRICTED],
  ['src/kusto/client/planner.ts', usesType('../../plan/x.ts'), RESTRICTED],
  ['src/kusto/up.ts', uses('../ledger-store/x.ts'), RESTRICTED],
  ['src/ledger-store/up.ts', uses('../lookups/x.ts'), RESTRICTED],
  ['src/plan/up-type.ts', usesType('../runtime/x.ts'), RESTRICTED],
  ['src/kusto/up-export.ts', "export * from '../executor/x.ts';\n", RESTRICTED],
  ['src/kube/up-dynamic.ts', "export const a = import('../operator/x.ts');\n", RESTRICTED],
  ['src/operator/telemetry/up.ts', uses('../../cli/x.ts'), RESTRICTED],
  ['src/plan/io.ts', uses('node:fs'), RESTRICTED],
  ['src/backfill/io.ts', uses('node:fs/promises'), RESTRICTED],
  ['src/kql/io.ts', uses('http'), 'unicorn(prefer-node-protocol)'],
  ['src/executor/one.ts', uses('./two.ts'), 'import(no-cycle)'],
  ['src/executor/two.ts', uses('./one.ts'), 'import(no-cycle)'],
];

test('the linter refuses an import that runs the wrong way, a cycle, and I/O in a pure folder', () => {
  const directory = mkdtempSync(join(tmpdir(), 'summaryrule-layers-'));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  copyFileSync(join(root, 'oxlint.config.ts'), join(directory, 'oxlint.config.ts'));
  symlinkSync(join(root, 'node_modules'), join(directory, 'node_modules'));
  for (const [path, text] of FILES) {
    mkdirSync(dirname(join(directory, path)), { recursive: true });
    writeFileSync(join(directory, path), text);
  }
  const oxlint = join(root, 'node_modules/.bin/oxlint');
  const { status, stdout } = spawnSync(oxlint, ['--format=json', 'src'], { cwd: directory, encoding: 'utf8' });
  expect(new Set(JSON.parse(stdout).diagnostics.map(({ filename, code }) => `${filename} ${code}`))).toEqual(
    new Set(FILES.flatMap(([path, , broken]) => (broken ? `${path} ${broken}` : []))),
  );
  expect(status).toBe(1);
}, 30_000);
