import { SECOND } from '../../model/time/duration.ts';
import { getErrorMessage } from '../../model/text.ts';
import { computeBackoffMs } from '../../model/ledger/backoff.ts';
import { type Clock, sleep } from '../../runtime/clock.ts';
import { PersistentError } from '../persistent-error.ts';
import { getFailureKind, KustoError } from '../port.ts';

const FAILURES_TO_OPEN = 3;
const MAX_PROBE_DELAY_MS = 15 * SECOND;

const isAvailabilityError = (error: unknown): boolean => ['unreachable', 'uncertain'].includes(getFailureKind(error));

/** A circuit breaker: rejects all calls to an endpoint that keeps failing, until a probe gets a response. */
export class Breaker {
  readonly #clock: Clock;
  readonly #probe: () => Promise<unknown>;
  readonly #onChange: () => void;
  #failuresInARow = 0;
  #confirming = false;
  #open?: Promise<void>;
  readonly #error = new PersistentError();

  constructor(clock: Clock, probe: () => Promise<unknown>, onChange: () => void) {
    this.#clock = clock;
    this.#probe = probe;
    this.#onChange = onChange;
  }

  /** The endpoint's error, while the breaker is open. */
  get cause(): string | undefined {
    return this.#error.message;
  }

  async waitUntilClosed(): Promise<void> {
    await this.#open;
  }

  async call<Result>(request: () => Promise<Result>): Promise<Result> {
    if (this.cause !== undefined) throw new KustoError('unreachable', this.cause);
    try {
      const result = await request();
      this.#failuresInARow = 0;
      return result;
    } catch (error) {
      this.#failuresInARow = isAvailabilityError(error) ? this.#failuresInARow + 1 : 0;
      if (this.#failuresInARow >= FAILURES_TO_OPEN) void this.#trip(getErrorMessage(error));
      throw error;
    }
  }

  async #trip(cause: string): Promise<void> {
    if (this.#open || this.#confirming) return;
    // Confirms with a probe: a few faulty rules can fail all their calls, and must not block the others.
    this.#confirming = true;
    const outageCause = await this.#probeHealth();
    this.#confirming = false;
    this.#failuresInARow = 0;
    if (outageCause === undefined) return;
    for (const message of [cause, outageCause]) this.#error.recordFailure(message);
    this.#open = this.#recover();
    this.#onChange();
  }

  #probeHealth(): Promise<string | undefined> {
    return this.#probe().then(
      () => undefined,
      (error: unknown) => (isAvailabilityError(error) ? getErrorMessage(error) : undefined),
    );
  }

  async #recover(): Promise<void> {
    for (let tries = 0; ; tries += 1) {
      await sleep(this.#clock, computeBackoffMs(tries, this.#clock.uuid(), MAX_PROBE_DELAY_MS));
      const cause = await this.#probeHealth();
      if (cause === undefined) break;
      if (this.#error.recordFailure(cause)) this.#onChange();
    }
    this.#error.recordSuccess();
    this.#open = undefined;
    this.#failuresInARow = 0;
    this.#onChange();
  }
}
