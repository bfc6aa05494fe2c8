// Checks of the manual that need no cluster.
import { existsSync, globSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { LOG_COLUMNS } from '../../src/kql/commands/log.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { runProcess } from '../sandbox/processes.ts';
import { listCodeBlocks, readPage, readProse } from './markdown.ts';

const manualPages = globSync('docs/**/*.md', { cwd: repositoryRoot });

const listAnchors = (page) =>
  [...readProse(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

const listLinks = (page) =>
  [...readProse(page).matchAll(/\]\((?!https:)([^)#]*)(?:#([^)]+))?\)/g)].map(([, file, anchor]) => ({
    page,
    target: file ? join(dirname(page), file) : page,
    anchor,
  }));

test('every link leads to a file and a heading', () => {
  const brokenLinks = ['README.md', 'CHANGELOG.md', ...manualPages]
    .flatMap(listLinks)
    .filter(
      ({ target, anchor }) =>
        !existsSync(join(repositoryRoot, target)) || (anchor && !listAnchors(target).includes(anchor)),
    );
  expect(brokenLinks).toEqual([]);
});

test('the index links to every page', () => {
  const targets = listLinks('docs/README.md').map(({ target }) => target);
  expect(manualPages.filter((page) => !targets.includes(page))).toEqual(['docs/README.md']);
});

test("the log's page names each of its columns", () => {
  const page = readPage('docs/reference/log.md');
  for (const { name } of LOG_COLUMNS) expect(page).toMatch(new RegExp(`^\\| [^|]*\`${name}\``, 'm'));
});

test("the library's example prints its windows", async () => {
  const [{ text: input }] = listCodeBlocks('docs/reference/library.md');
  // From the repository's root, the package can import itself by name.
  const args = ['-c', 'cd "$0" && exec "$1" --input-type=module-typescript', repositoryRoot, process.execPath];
  expect(await runProcess('sh', args, { input })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('2026-01-05T01:00:00'),
  });
});
