import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { getErrorMessage } from '../../../model/text.ts';
import { UsageError } from '../../errors.ts';
import { printWarning } from '../../output/terminal.ts';

export const STDIN = '<stdin>';
const MAX_FILE_MIB = 16;
const MANIFEST_NAME = /\.(ya?ml|json)$/i;

export interface SourceFile {
  path: string;
  text: string;
}
export interface FileOptions {
  filename: string[];
  recursive?: boolean;
}

/** The files that -f names, one at a time and each once. */
export async function* readFiles({ filename, recursive = false }: FileOptions): AsyncGenerator<SourceFile> {
  const paths = await Promise.all(filename.map((path) => withUsageError(path, expand(path, recursive))));
  for (const path of new Set(paths.flat()))
    yield { path: formatPath(path), text: await readFileText(path, MAX_FILE_MIB) };
}

const formatPath = (path: string): string => (path === '-' ? STDIN : path);

export function readFileText(path: string, limitMib: number): Promise<string> {
  return withUsageError(formatPath(path), readText(path === '-' ? process.stdin : createReadStream(path), limitMib));
}

async function expand(path: string, recursive: boolean): Promise<string[]> {
  if (path === '-') return [path];
  if (!(await stat(path)).isDirectory()) return [join(path)];
  const entries = (await readdir(path, { withFileTypes: true })).filter(({ name }) => !name.startsWith('.'));
  const files = entries
    .filter((entry) => !entry.isDirectory() && MANIFEST_NAME.test(entry.name))
    .map(({ name }) => join(path, name));
  const directories = entries.filter((entry) => entry.isDirectory()).map(({ name }) => join(path, name));
  if (recursive)
    return [...files, ...(await Promise.all(directories.map((directory) => expand(directory, true)))).flat()].sort();
  if (directories.length > 0)
    printWarning(`Skipped the subdirectories of ${path} (${directories.length}). Add -R to read them too.`);
  return files.sort();
}

async function readText(stream: AsyncIterable<Buffer>, limitMib: number): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of stream) {
    if ((bytes += chunk.length) > limitMib * 2 ** 20)
      throw new Error(`it is larger than the limit of ${limitMib} MiB; split it`);
    chunks.push(chunk);
  }
  const content = Buffer.concat(chunks);
  // As in kubectl, a byte order mark selects the encoding.
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[content.toString('hex', 0, 2)] ?? 'utf-8';
  return new TextDecoder(encoding, { fatal: true }).decode(content);
}

function withUsageError<Result>(path: string, reading: Promise<Result>): Promise<Result> {
  return reading.catch((error: unknown) => {
    throw new UsageError(`cannot read ${path}: ${getErrorMessage(error)}`);
  });
}
