import { SECOND } from '../model/time/duration.ts';
import type { Clock } from './clock.ts';

/** Allows `capacity` uses at once, and `ratePerSecond` on average. */
export class TokenBucket {
  readonly #clock: Clock;
  readonly #capacity: number;
  readonly #refillMs: number;
  /** By the monotonic clock. */
  #fullAt = -Infinity;

  constructor(clock: Clock, capacity: number, ratePerSecond: number) {
    this.#clock = clock;
    this.#capacity = capacity;
    this.#refillMs = SECOND / ratePerSecond;
  }

  /** The time until a token is available, which is not positive if one is. */
  get waitMs(): number {
    return this.#fullAt - (this.#capacity - 1) * this.#refillMs - this.#clock.monotonic();
  }

  /** Also succeeds if the bucket is empty, and then lengthens `waitMs`. */
  takeToken(): void {
    this.#fullAt = Math.max(this.#fullAt, this.#clock.monotonic()) + this.#refillMs;
  }

  addToken(): void {
    this.#fullAt -= this.#refillMs;
  }
}
