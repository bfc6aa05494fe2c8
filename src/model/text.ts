import { hash } from 'node:crypto';

/** One printable line that takes at most `maxBytes` inside a JSON string. */
export function truncateText(text: string, maxBytes: number): string {
  let line = text
    .slice(0, 2 * maxBytes)
    .toWellFormed()
    .replace(/[\s\p{Cc}\p{Cf}]+/gu, ' ')
    .trim();
  const size = (): number => Buffer.byteLength(JSON.stringify(line)) - 2;
  if (size() <= maxBytes) return line;
  while (size() > maxBytes - 3)
    line = line.slice(0, -Math.ceil((size() - maxBytes + 3) / 3)).replace(/[\ud800-\udbff]$/, '');
  return `${line}...`;
}

/** A short, stable, lower-case digest. Stored in tags and status, so it must never change. */
export function computeDigest(value: unknown, length: number): string {
  return hash('sha256', JSON.stringify(value)).slice(0, length);
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
