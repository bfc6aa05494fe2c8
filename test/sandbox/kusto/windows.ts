// The windows that a command's text declares.
import { parseDatetime, parseMilliseconds } from './time.ts';

/** The end is exclusive. */
export interface Window {
  start: number;
  end: number;
}

const DATETIME = String.raw`\s*datetime\(([^)]+)\)\s*`;
const LETS = new RegExp(String.raw`let _startTime\s*=${DATETIME};\s*let _endTime\s*=${DATETIME}`, 'g');
const LAMBDA = /let (\w+)\s*=\s*\(\s*_startTime\s*:\s*datetime\s*,\s*_endTime\s*:/;

/** By `let _startTime` and `let _endTime`, or by calls of a lambda with those parameters. In order of time. */
export function findDeclaredWindows(text: string): Window[] {
  const [lambda, [lets]] = [LAMBDA.exec(text), text.matchAll(LETS)];
  // The declaration that comes second is part of a rule's body.
  const pairs =
    lambda && lambda.index < (lets?.index ?? Infinity)
      ? [...text.matchAll(new RegExp(String.raw`\b${lambda[1]}\(${DATETIME},${DATETIME}\)`, 'g'))]
      : [lets].filter(Boolean);
  return pairs
    .map(([, start, end]) => ({ start: parseMilliseconds(start), end: Number((parseDatetime(end) + 1n) / 10_000n) }))
    .toSorted((a, b) => a.start - b.start);
}
