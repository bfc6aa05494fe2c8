// A syntax tree of only brackets and separators, which is enough to find a body's sources.
import { getDepthChange, type Token } from './lexer.ts';

/** A token. An opening bracket represents everything up to its closing bracket, and holds the contents as `inner`. */
export interface Term extends Token {
  inner?: Term[];
}

export type Terms = readonly Term[];

/** Undefined if the brackets do not pair up. */
export function groupTokens(tokens: readonly Token[]): Term[] | undefined {
  const outer: Term[][] = [];
  let current: Term[] | undefined = [];
  for (const token of tokens) {
    if (getDepthChange(token) < 0) current = outer.pop();
    else if (getDepthChange(token) === 0) current.push(token);
    else {
      const inner: Term[] = [];
      current.push({ ...token, inner });
      outer.push(current);
      current = inner;
    }
    if (!current) return undefined;
  }
  return outer.length === 0 ? current : undefined;
}

/** Drops empty parts. */
export function splitOnSeparator(terms: Terms, separator: string): Terms[] {
  const parts: Term[][] = [[]];
  for (const term of terms) {
    if (term.text === separator) parts.push([]);
    else parts.at(-1)?.push(term);
  }
  return parts.filter((part) => part.length > 0);
}

export function hasTerm(terms: Terms, text: string): boolean {
  return terms.some((term) => term.text === text);
}

/** What is inside a term that is a pair of round brackets. */
export function getParenthesizedTerms(term: Term | undefined): Terms | undefined {
  return term?.text === '(' ? term.inner : undefined;
}

export function getSoleName(terms: Terms): string | undefined {
  return terms.length === 1 && terms[0]?.kind === 'name' ? terms[0].value : undefined;
}

/** Splits `name = value`. Other terms are a value with no name. */
export function parseAssignment(terms: Terms): { name?: string; value: Terms } {
  return terms[0]?.kind === 'name' && terms[1]?.text === '='
    ? { name: terms[0].value, value: terms.slice(2) }
    : { value: terms };
}

/** Splits a stage of a pipeline into its operator, such as `project-away`, and the rest. */
export function parseOperation(stage: Terms): { operator: string; operands: Terms } {
  const hyphenated =
    stage[1]?.text === '-' && stage[1].offset === (stage[0]?.offset ?? 0) + (stage[0]?.text.length ?? 0);
  const length = hyphenated ? 3 : 1;
  return { operator: formatTerms(stage.slice(0, length)), operands: stage.slice(length) };
}

/** Drops an operator's leading options, such as `kind=inner hint.strategy=shuffle`. */
export function stripOptions(operands: Terms): Terms {
  for (let start = 0; ;) {
    const equals = start + (operands[start]?.text === 'hint' ? 3 : 1);
    if (operands[equals]?.text !== '=') return operands.slice(start);
    start = equals + 2;
  }
}

/** The text of terms with no spaces, and with brackets that hold anything but one token shown empty. */
export function formatTerms(terms: Terms): string {
  return terms
    .map(({ text, inner }) => (inner ? `(${inner.length === 1 && !inner[0]?.inner ? inner[0]?.text : ''})` : text))
    .join('');
}

const CLOSING_BRACKETS = new Map(Object.entries({ '(': ')', '[': ']', '{': '}' }));

/** The text of terms on one line. Keeps adjacent tokens adjacent, as in `!in` and `1e-3`. */
export function formatExpression(terms: Terms): string {
  return terms
    .map(({ text, inner, offset }, index) => {
      const previous = terms[index - 1];
      const space = previous && previous.offset + previous.text.length < offset ? ' ' : '';
      return space + (inner ? `${text}${formatExpression(inner)}${CLOSING_BRACKETS.get(text)}` : text);
    })
    .join('');
}
