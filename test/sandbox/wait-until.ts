import { setTimeout as sleep } from 'node:timers/promises';

// Polls take CPU time from the processes that they wait for, so a long wait or a slow check polls less often.
const MAX_INTERVAL_MS = 500;
const MAX_SLOW_CHECK_INTERVAL_MS = 3000;

export interface WaitOptions {
  timeoutMs?: number;
  intervalMs?: number;
  /** What is awaited, for the timeout's message. Defaults to the check's source text. */
  what?: string;
  /** Extra evidence for the timeout's message, such as recent log lines. */
  explain?: () => unknown;
}

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

/** Resolves with the check's first truthy result. A check that throws is retried. */
export async function pollUntil<T>(check: () => T | Promise<T>, options: WaitOptions = {}): Promise<Truthy<T>> {
  const { timeoutMs = 30_000, intervalMs = 25, what = String(check), explain } = options;
  const startedAt = performance.now();
  for (;;) {
    const checkedAt = performance.now();
    let cause: unknown;
    try {
      const result = await check();
      if (result) return result as Truthy<T>;
    } catch (error) {
      cause = error;
    }
    const waitedMs = performance.now() - startedAt;
    if (waitedMs >= timeoutMs) {
      const evidence = await explain?.();
      const text = typeof evidence === 'string' ? evidence : JSON.stringify(evidence, null, 2);
      throw new Error(`Timed out after ${timeoutMs} ms waiting for ${what}${text ? `\n${text}` : ''}`, { cause });
    }
    const slowCheckIntervalMs = Math.min(MAX_SLOW_CHECK_INTERVAL_MS, 3 * (performance.now() - checkedAt));
    await sleep(Math.max(intervalMs, Math.min(MAX_INTERVAL_MS, waitedMs / 5), slowCheckIntervalMs));
  }
}
