// Plain JavaScript, because `npm install` from git runs it on whatever Node the user has.
// Usage: node scripts/build.mjs [--clean] [operator] [plugin] [backfill]
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { parseArgs } from 'node:util';
import { build } from 'esbuild';
import { writeNotices } from './notices.mjs';
import { listOnDemandEntryPoints, onDemand } from './on-demand.mjs';

process.chdir(dirname(import.meta.dirname));

const library = { bundle: true, platform: 'node', target: 'node26', format: 'esm', logLevel: 'warning' };
const program = {
  ...library,
  minify: true,
  splitting: true,
  metafile: true,
  plugins: [onDemand],
  alias: { axios: './scripts/axios-stub.mjs' },
  banner: {
    js: "import{createRequire as __createRequire}from'node:module';const require=__createRequire(import.meta.url);",
  },
};

const targets = {
  // One self-contained directory, which the image holds.
  async operator(outdir) {
    const { metafile } = await build({
      ...program,
      outdir: join(outdir, 'operator'),
      outExtension: { '.js': '.mjs' },
      entryPoints: { main: 'src/operator.ts', ...listOnDemandEntryPoints('') },
      sourcemap: true,
      sourcesContent: false,
    });
    writeNotices(join(outdir, 'operator'), metafile);
    writeFileSync(join(outdir, 'operator.js'), "import './operator/main.mjs';\n");
  },
  // Split, so that a command loads only what it uses.
  async plugin(outdir) {
    const { metafile } = await build({
      ...program,
      outdir,
      entryPoints: { 'kubectl-summaryrule': 'src/kubectl-summaryrule.ts', ...listOnDemandEntryPoints('chunks/') },
      chunkNames: 'chunks/[name]-[hash]',
    });
    writeNotices(join(outdir, 'chunks'), metafile);
  },
  async backfill(outdir) {
    await build({ ...library, outdir, entryPoints: { backfill: 'src/backfill.ts' }, external: ['zod'] });
    execFileSync(
      process.execPath,
      ['node_modules/typescript/bin/tsc', '--project', 'tsconfig.types.json', '--outDir', join(outdir, 'types')],
      { stdio: 'inherit' },
    );
  },
};

/**
 * Renames the files into dist, chunks before entry points, so that a program started during a build never reads a
 * partial file.
 */
function publish(staging) {
  const files = readdirSync(staging, { recursive: true }).filter((file) => statSync(join(staging, file)).isFile());
  for (const file of files.sort((a, b) => dirname(b).length - dirname(a).length)) {
    mkdirSync(dirname(join('dist', file)), { recursive: true });
    renameSync(join(staging, file), join('dist', file));
  }
}

const { values, positionals } = parseArgs({ options: { clean: { type: 'boolean' } }, allowPositionals: true });
const names = positionals.length > 0 ? positionals : Object.keys(targets);
if (values.clean) rmSync('dist', { recursive: true, force: true });
mkdirSync('dist', { recursive: true });

for (const name of names) {
  const staging = mkdtempSync('dist/.staging-');
  try {
    if (!Object.hasOwn(targets, name)) throw new Error(`the targets are ${Object.keys(targets).join(', ')}`);
    await targets[name](staging);
    publish(staging);
  } catch (error) {
    console.error(`Cannot build ${name}: ${error.message.split('\n')[0]}`);
    process.exitCode = 1;
  } finally {
    rmSync(staging, { recursive: true });
  }
}
