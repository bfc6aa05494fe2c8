// Plugin commands that are printed for the user to paste.
import type { RuleName } from './api/resource.ts';

const quoteArgument = (word: string): string =>
  /^[\w.:=/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

export function formatCommandLine(verb: string, { namespace, name }: RuleName, ...rest: string[]): string {
  return ['kubectl', 'summaryrule', verb, '-n', namespace, name, ...rest].map(quoteArgument).join(' ');
}
