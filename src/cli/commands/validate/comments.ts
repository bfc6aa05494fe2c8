import { tokenizeKql } from '../../../kql/syntax/lexer.ts';
import type { TextProblem } from './problem.ts';

/** Where each `//` comment starts and ends. */
function findComments(text: string): { start: number; end: number }[] {
  const tokens = tokenizeKql(text);
  return [0, ...tokens.map(({ offset, text: token }) => offset + token.length)].flatMap((from, index) =>
    [...text.slice(from, tokens[index]?.offset).matchAll(/\/\/.*/g)].map(({ 0: comment, index: at }) => ({
      start: from + at,
      end: from + at + comment.length,
    })),
  );
}

/**
 * Comments that YAML folding extends over the file's next line. `lineStarts` are the offsets of those lines in `text`.
 */
export function findFoldedComments(text: string, lineStarts: readonly number[]): TextProblem[] {
  const code = lineStarts.filter((offset) => !text.startsWith('//', offset));
  return findComments(text)
    .filter(({ start, end }) => code.some((offset) => start < offset && offset < end))
    .map(({ start }) => ({
      severity: 'warning',
      code: 'FoldedComment',
      offset: start,
      message:
        'YAML joins the next line to this one, so the comment includes it. Start the text with | to keep its lines.',
    }));
}

/** Omits each warning whose line ends in `// validate: allow CODE`. */
export function excludeAllowedWarnings(text: string, problems: readonly TextProblem[]): TextProblem[] {
  const allowed = findComments(text).flatMap(({ start, end }) => {
    const codes = /^\/\/\s*validate: allow (.*)/.exec(text.slice(start, end))?.[1]?.split(/\W+/);
    return codes ? { codes, start: text.lastIndexOf('\n', start) + 1, end } : [];
  });
  return problems.filter(
    ({ severity, code, offset }) =>
      severity === 'error' ||
      !allowed.some(({ codes, start, end }) => codes.includes(code) && start <= offset && offset < end),
  );
}
