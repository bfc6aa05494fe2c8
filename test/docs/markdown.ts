import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { repositoryRoot } from '../sandbox/cluster.ts';

export interface CodeBlock {
  language: string;
  text: string;
}

const CODE_BLOCK = /^( *)```(\w*)\n(.*?)^\1```$/gms;

export const readPage = (path: string): string => readFileSync(join(repositoryRoot, path), 'utf8');

export const readProse = (path: string): string => readPage(path).replaceAll(CODE_BLOCK, '');

/** The fenced blocks of a page, without the indentation of an enclosing list item. */
export function listCodeBlocks(path: string): CodeBlock[] {
  return [...readPage(path).matchAll(CODE_BLOCK)].map(([, indentation, language, text]) => ({
    language,
    text: text.replaceAll(new RegExp(`^${indentation}`, 'gm'), ''),
  }));
}
