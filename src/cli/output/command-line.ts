// Lays out commands that are printed for the user to paste.
import { type Line, applyStyle } from './terminal.ts';

/** A shell's word, with the flag that it belongs to. */
const WORD = /(?:--?[a-z-]+ (?!-))?(?:'[^']*'|\\.|[^\s'\\])+/g;

/** Folds a command as a shell allows. */
export function renderCommand(command: string, width: number): Line[] {
  const lines = [' '];
  for (const word of command.match(WORD) ?? []) {
    const last = lines.pop() ?? '';
    lines.push(...(`${last} ${word} \\`.length > width ? [`${last} \\`, `    ${word}`] : [`${last} ${word}`]));
  }
  return lines.map((line) => applyStyle('cyan', line));
}
