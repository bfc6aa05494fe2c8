/** For each key, allows `burst` uses at once and one more every `refillMs`. */
export class RateLimit {
  readonly #burst: number;
  readonly #refillMs: number;
  /** When each key has its whole burst again, least recently used first. */
  readonly #refilledAt = new Map<string, number>();

  constructor({ burst, refillMs }: { burst: number; refillMs: number }) {
    this.#burst = burst;
    this.#refillMs = refillMs;
  }

  isAllowed(key: string, now: number): boolean {
    return (this.#refilledAt.get(key) ?? now) - now <= (this.#burst - 1) * this.#refillMs;
  }

  recordUse(key: string, now: number): void {
    const refilledAt = Math.max(now, this.#refilledAt.get(key) ?? now) + this.#refillMs;
    this.#refilledAt.delete(key);
    this.#refilledAt.set(key, refilledAt);
    for (const [oldKey, time] of this.#refilledAt) {
      if (time > now) break;
      this.#refilledAt.delete(oldKey);
    }
  }
}
