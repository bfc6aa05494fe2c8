import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import { Poller } from '../kusto/endpoint/poller.ts';
import { getFailureKind } from '../kusto/port.ts';
import { reportFailure } from '../kusto/report-failure.ts';
import { SECOND } from '../model/time/duration.ts';
import type { Clock } from '../runtime/clock.ts';
import type { Logger } from '../runtime/logger.ts';
import type { RunContext } from './attempt/attempt-run.ts';
import { countSpareSlots } from './slots/budget.ts';
import type { Timing } from './attempt/observation.ts';
import { SlotPool } from './slots/pool.ts';
import { RuleAttempts, type RuleHooks } from './attempt/rule-attempts.ts';

const CAPACITY_MAX_AGE_MS = 10 * SECOND;
/** Used if the identity may not read the capacity, or the reply cannot be parsed. */
const ASSUMED_SLOTS = 3;

export interface ExecutorOptions extends Timing {
  endpoint: Endpoint;
  maxConcurrency: number;
  clock: Clock;
  log: Logger;
}

/** Sends and tracks the attempts of all rules on one Kusto cluster, within its slots. */
export class Executor {
  readonly endpoint: Endpoint;
  readonly slots: SlotPool;
  readonly #context: RunContext;
  #spare = 0;
  #capacityAskedAt = -Infinity;
  #capacityFailures = 0;

  constructor({ endpoint, maxConcurrency, clock, log, settleMs, maxRunMs }: ExecutorOptions) {
    this.endpoint = endpoint;
    const limit = (): number => (endpoint.breaker.cause === undefined ? Math.min(this.#spare, maxConcurrency) : 0);
    this.slots = new SlotPool(clock, limit, () => void this.#readCapacity());
    const poller = new Poller(
      clock,
      endpoint.call,
      () => this.slots.isBurst,
      (cause) =>
        log.error(
          { endpoint: endpoint.url, cause },
          'Kusto keeps refusing .show operations, so outcomes are read from its logs, which lag',
        ),
    );
    this.#context = { endpoint, poller, clock, log, settleMs, maxRunMs, slots: this.slots };
  }

  getAttempts(rule: RuleHooks): RuleAttempts {
    return new RuleAttempts(this.#context, rule);
  }

  async #readCapacity(): Promise<void> {
    const { clock, log } = this.#context;
    if (clock.monotonic() - this.#capacityAskedAt < CAPACITY_MAX_AGE_MS || this.endpoint.breaker.cause !== undefined)
      return;
    this.#capacityAskedAt = clock.monotonic();
    const oursBefore = this.slots.inUse;
    try {
      this.#spare = countSpareSlots(await this.endpoint.getCapacity(), Math.max(oursBefore, this.slots.inUse));
    } catch (error) {
      const { message } = reportFailure(log, { endpoint: this.endpoint.url }, error);
      if (this.#spare > 0) return;
      const mayPass = !['refused', 'unreadable'].includes(getFailureKind(error)) && (this.#capacityFailures += 1) < 3;
      if (mayPass) return void (this.#capacityAskedAt = -Infinity);
      log.warn(
        { endpoint: this.endpoint.url, slots: ASSUMED_SLOTS, cause: message },
        'cannot read the ingestion capacity, so using few slots',
      );
      this.#spare = ASSUMED_SLOTS;
    }
    this.slots.dispatch();
  }
}
