// Workflow commands, which GitHub Actions shows on the lines of a pull request.
import { relative, sep } from 'node:path';
import { STDIN } from '../../arguments/manifests/files.ts';
import { escapeControlCharacters } from '../../output/terminal.ts';
import type { Finding } from './problem.ts';

const escapeData = (text: string): string => escapeControlCharacters(text.replace(/[%\r\n]/g, encodeURIComponent));
const escapeProperty = (text: string): string => escapeData(text).replace(/[:,]/g, encodeURIComponent);

/** GitHub expects paths relative to the repository's root, which is not always the step's working directory. */
export function formatGithubAnnotation(
  { severity, file, line, column, code, message }: Finding,
  root: string = '.',
): string {
  const path = escapeProperty(relative(root, file).replaceAll(sep, '/'));
  const location = file === STDIN ? '' : `file=${path},line=${line},col=${column},`;
  return `::${severity} ${location}title=${code}::${escapeData(message)}`;
}
