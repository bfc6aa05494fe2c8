import { SECOND } from '../model/time/duration.ts';
import { HEARTBEAT_SETTLES, LEASE_SETTLES } from '../model/ledger/ledger-version.ts';
import { ResettableTimer, type Clock } from '../runtime/clock.ts';
import { PersistentError } from '../kusto/persistent-error.ts';

const SLOW_MS = 2 * SECOND;

/**
 * Tracks whether a log sync has succeeded recently and, if not, whether the cause is the log or a pause of this
 * process.
 */
export class LogHealth {
  failures = 0;
  readonly #clock: Clock;
  readonly #settleMs: number;
  readonly #onLeaseChange: () => void;
  readonly #onErrorChange: () => void;
  readonly #alarm: ResettableTimer;
  readonly #error = new PersistentError();
  #renewedAt = -Infinity;
  #degradedAt = -Infinity;
  #beganAt = 0;
  /** The latest time since the sync began up to which the process is known not to have paused. */
  #awakeAt = 0;

  /** `onLeaseChange` is called when rules that found the lease expired may continue. */
  constructor(clock: Clock, settleMs: number, onLeaseChange: () => void, onErrorChange: () => void) {
    this.#clock = clock;
    this.#settleMs = settleMs;
    this.#onLeaseChange = onLeaseChange;
    this.#onErrorChange = onErrorChange;
    this.#alarm = new ResettableTimer(clock, () => {
      if (this.#recordDegradation()) this.#alarm.set(SLOW_MS);
    });
  }

  get error(): string | undefined {
    return this.#error.message;
  }

  get isLeaseValid(): boolean {
    return this.#clock.monotonic() - this.#renewedAt < LEASE_SETTLES * this.#settleMs;
  }

  get isDegraded(): boolean {
    return this.#clock.monotonic() - this.#degradedAt < HEARTBEAT_SETTLES * this.#settleMs + 2 * SLOW_MS;
  }

  syncBegan(): void {
    this.#beganAt = this.#awakeAt = this.#clock.monotonic();
    this.#alarm.set(SLOW_MS);
  }

  syncSucceeded(): void {
    this.#alarm.set(Infinity);
    const wasValid = this.isLeaseValid;
    [this.#renewedAt, this.#degradedAt, this.failures] = [this.#beganAt, -Infinity, 0];
    if (this.#error.recordSuccess()) this.#onErrorChange();
    if (!wasValid && this.isLeaseValid) this.#onLeaseChange();
  }

  /** `error` is undefined if the whole cluster is unavailable or busy, which does not count against the log. */
  syncFailed(error?: string): void {
    this.#alarm.set(Infinity);
    this.failures += 1;
    if (error === undefined) return void (this.#degradedAt = -Infinity);
    this.#recordDegradation();
    if (this.#error.recordFailure(error)) this.#onErrorChange();
  }

  #recordDegradation(): boolean {
    const now = this.#clock.monotonic();
    if (now - this.#awakeAt > 2 * SLOW_MS) return false;
    const isChange = !this.isDegraded && !this.isLeaseValid;
    this.#degradedAt = this.#awakeAt = now;
    if (isChange) this.#onLeaseChange();
    return true;
  }
}
