export type Cancel = () => void;

/** Time and randomness, as an interface so that the simulation can replace them. */
export interface Clock {
  /** Milliseconds since 1970. May jump. */
  now(): number;
  /** For durations. Never jumps back, and keeps counting while the process is frozen. */
  monotonic(): number;
  /** May fire early after a very long delay, so callers check the time again. */
  after(delayMs: number, callback: () => void): Cancel;
  uuid(): string;
  /**
   * The underlying clock, if this one caps `now()`. A send deadline must be measured on it too: only its `now()`
   * includes time spent in system sleep.
   */
  readonly unchecked?: Clock;
}

const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: Date.now,
  monotonic: () => performance.now(),
  after(delayMs, callback) {
    const timer = setTimeout(callback, Math.min(Math.max(1, Math.ceil(delayMs)), MAX_TIMER_MS));
    return () => clearTimeout(timer);
  },
  uuid: () => crypto.randomUUID(),
};

export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve));
}

/** A resettable timer. */
export class ResettableTimer {
  readonly #clock: Clock;
  readonly #callback: () => void;
  #cancel?: Cancel;

  constructor(clock: Clock, callback: () => void) {
    this.#clock = clock;
    this.#callback = callback;
  }

  /** Replaces the pending timeout. A `delayMs` of Infinity cancels it. */
  set(delayMs: number): void {
    this.#cancel?.();
    this.#cancel = delayMs === Infinity ? undefined : this.#clock.after(delayMs, this.#callback);
  }
}
