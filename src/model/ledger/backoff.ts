import { MINUTE, SECOND } from '../time/duration.ts';
import { computeDigest } from '../text.ts';

/**
 * The delay after `tries` consecutive failures: 1 s, times 1.5 for each further failure, up to `capMs`, less a jitter
 * derived from `seed`.
 */
export function computeBackoffMs(tries: number, seed: string, capMs: number = 5 * MINUTE): number {
  const jitter = parseInt(computeDigest([seed, tries], 2), 16) / 256;
  return Math.round(Math.min(capMs, SECOND * 1.5 ** (tries - 1)) * (1 - jitter / 4));
}

/** A rewrite that was refused is tried again after this many settle times. */
export const RETRY_SETTLES = 10;
