import { hash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { VERSION } from '../src/model/version.ts';

export const EXECUTABLE_NAME = 'kubectl-summaryrule';
const ARCHIVE_PREFIX = `${EXECUTABLE_NAME}_${VERSION}_`;
const ARCHIVE_SUFFIX = '.tar.gz';

/** Takes Node's names for the platform and architecture, and uses Go's, as krew does. */
export function formatArchiveName(platform: NodeJS.Platform, architecture: NodeJS.Architecture): string {
  return `${ARCHIVE_PREFIX}${platform}_${architecture === 'x64' ? 'amd64' : architecture}${ARCHIVE_SUFFIX}`;
}

/** Lists every archive of this version in `archiveDirectory`, including those built on other platforms. */
export function renderKrewManifest(archiveDirectory: string, baseUrl: string): string {
  const platforms = readdirSync(archiveDirectory)
    .filter((file) => file.startsWith(ARCHIVE_PREFIX) && file.endsWith(ARCHIVE_SUFFIX))
    .map((file) => {
      const [os, arch] = file.slice(ARCHIVE_PREFIX.length, -ARCHIVE_SUFFIX.length).split('_');
      return {
        selector: { matchLabels: { os, arch } },
        uri: `${baseUrl.replace(/\/+$/, '')}/${file}`,
        sha256: hash('sha256', readFileSync(join(archiveDirectory, file))),
        bin: EXECUTABLE_NAME,
      };
    });
  return stringify({
    apiVersion: 'krew.googlecontainertools.github.com/v1alpha2',
    kind: 'Plugin',
    metadata: { name: 'summaryrule' },
    spec: {
      version: `v${VERSION}`,
      shortDescription: 'Check, run and verify SummaryRules',
      description: 'Validates, previews, backfills and verifies the SummaryRules of Azure Data Explorer tables.',
      platforms,
    },
  });
}
