// `npm run executable`: packs the plugin's bundle in dist and this Node.js into one executable, with an archive and a
// krew manifest.
import { execFileSync } from 'node:child_process';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempDisposableSync,
  readdirSync,
  readFileSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Command } from 'commander';
import { formatArchiveName, EXECUTABLE_NAME, renderKrewManifest } from './krew-manifest.ts';

interface Options {
  baseUrl: string;
  outputDirectory: string;
  nodeLicense: string;
}

const repositoryRoot = join(import.meta.dirname, '..');
const chunksDirectory = join(repositoryRoot, 'dist/chunks');

function buildExecutable(executablePath: string, configPath: string): void {
  const chunks = readdirSync(chunksDirectory).filter((file) => file.endsWith('.js'));
  const config = {
    main: join(repositoryRoot, 'dist/kubectl-summaryrule.js'),
    mainFormat: 'module',
    // The assets become importable files, so each command still loads only its own chunks.
    useVfs: true,
    assets: Object.fromEntries(chunks.map((file) => [`chunks/${file}`, join(chunksDirectory, file)])),
    disableExperimentalSEAWarning: true,
    output: executablePath,
  };
  writeFileSync(configPath, JSON.stringify(config));
  execFileSync(process.execPath, ['--build-sea', configPath]);
  if (process.platform === 'darwin') execFileSync('codesign', ['--force', '--sign', '-', executablePath]);
  // Fails if this Node.js does not support useVfs.
  execFileSync(executablePath, ['--version']);
}

function buildArchive(archivePath: string, nodeLicensePath: string): void {
  using staging = mkdtempDisposableSync(join(tmpdir(), 'summaryrule-executable-'));
  const notices: Record<string, string> = {
    LICENSE: join(repositoryRoot, 'LICENSE'),
    'NODE-LICENSE.txt': nodeLicensePath,
    'THIRD-PARTY-NOTICES.txt': join(chunksDirectory, 'THIRD-PARTY-NOTICES.txt'),
  };
  for (const [name, source] of Object.entries(notices)) copyFileSync(source, join(staging.path, name));
  const sbom = JSON.parse(readFileSync(join(chunksDirectory, 'sbom.cdx.json'), 'utf8'));
  const { node: version } = process.versions;
  sbom.components.push({ type: 'platform', name: 'node', version, purl: `pkg:generic/node@${version}` });
  writeFileSync(join(staging.path, 'sbom.cdx.json'), JSON.stringify(sbom, undefined, 2));
  const files = [EXECUTABLE_NAME, ...readdirSync(staging.path)];
  buildExecutable(join(staging.path, EXECUTABLE_NAME), join(staging.path, 'sea-config.json'));
  execFileSync('tar', ['-czf', archivePath, '-C', staging.path, ...files]);
}

const program: Command = new Command('npm run executable --')
  .requiredOption('--base-url <url>', 'the URL of the directory that will serve the archive')
  .option('--output-directory <path>', 'where to write the archive and the krew manifest', 'release')
  .option('--node-license <path>', 'the licence file of this Node.js', resolve(process.execPath, '../../LICENSE'))
  .parse();
const { baseUrl, outputDirectory, nodeLicense } = program.opts<Options>();
if (!/^https?:$/.test(URL.parse(baseUrl)?.protocol ?? ''))
  program.error(`error: --base-url must be an http or https URL, got "${baseUrl}"`);
if (!existsSync(nodeLicense))
  program.error(
    `error: ${nodeLicense} does not exist; set --node-license to the LICENSE of Node.js ${process.version}`,
  );

mkdirSync(outputDirectory, { recursive: true });
const archivePath = resolve(outputDirectory, formatArchiveName(process.platform, process.arch));
const manifestPath = resolve(outputDirectory, 'summaryrule.yaml');
buildArchive(archivePath, nodeLicense);
writeFileSync(manifestPath, renderKrewManifest(outputDirectory, baseUrl));
console.log(`${archivePath}\n${manifestPath}`);
