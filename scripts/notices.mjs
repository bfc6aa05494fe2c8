import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/**
 * Lists each package that has code in a bundle: for people, with its licence, and for scanners, which cannot inspect a
 * bundle. `npm sbom` cannot distinguish a bundled package from a development tool.
 */
export function writeNotices(outdir, { outputs }) {
  const directories = Object.values(outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([, { bytesInOutput }]) => bytesInOutput > 0)
    .flatMap(([path]) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
  const byId = new Map([...new Set(directories)].map(readPackage).map((found) => [found.id, found]));
  const packages = [...byId.values()].sort((a, b) => a.id.localeCompare(b.id, 'en'));
  const sbom = { bomFormat: 'CycloneDX', specVersion: '1.5', version: 1, components: packages.map(componentOf) };
  writeFileSync(join(outdir, 'THIRD-PARTY-NOTICES.txt'), packages.map(noticeOf).join('\n'));
  writeFileSync(join(outdir, 'sbom.cdx.json'), JSON.stringify(sbom, undefined, 2));
}

function readPackage(directory) {
  const read = (file) => readFileSync(join(directory, file), 'utf8');
  const manifest = JSON.parse(read('package.json'));
  const texts = readdirSync(directory)
    .filter((file) => /^(licen[cs]e|notice|copying)/i.test(file))
    .map(read);
  // The parser embeds the Bridge.NET runtime, whose only notice is the comment at the top of its file.
  if (manifest.name === '@kusto/language-service-next') texts.push(/\/\*\*.*?\*\//s.exec(read('bridge.min.js'))[0]);
  return { ...manifest, id: `${manifest.name}@${manifest.version}`, texts };
}

function noticeOf({ id, license, author, repository, texts }) {
  // Some packages ship no licence file, and the author and repository show where to find it.
  const origin = [author?.name ?? author, repository?.url ?? repository].filter(Boolean).join('\n');
  return `${[`==== ${id} (${license})`, origin, ...texts].join('\n\n').trim()}\n`;
}

function componentOf({ id, name, version, license }) {
  const purl = `pkg:npm/${id.replace(/^@/, '%40')}`;
  return { type: 'library', name, version, purl, licenses: [{ expression: license }] };
}
