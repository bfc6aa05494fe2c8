import pLimit from 'p-limit';
import type { Clock } from '../../runtime/clock.ts';
import type { Logger } from '../../runtime/logger.ts';
import { Breaker } from './breaker.ts';
import { type Call, type Capacity, isRejection, type Kusto } from '../port.ts';

/**
 * The concurrency limit for each kind of lookup. Each kind has its own queue, so a slow body blocks only other bodies.
 */
const MAX_CONCURRENT_CALLS = {
  /** Tags, schemas and policies, before a write. */
  metadata: 16,
  /** Tags and cancels, after one. */
  outcome: 4,
  /** A body's columns, with a short deadline. */
  columns: 8,
  /** The columns of bodies that missed that deadline. */
  slowColumns: 2,
  /** Queries of one table that contain no user KQL. */
  table: 4,
  /** Queries that run a body or a user's predicate. */
  body: 3,
};

export interface EndpointOptions {
  url: string;
  kusto: Kusto;
  databases: readonly string[];
  clock: Clock;
  log: Logger;
  onAvailabilityChange: () => void;
}

/** One Kusto cluster, behind its breaker. */
export class Endpoint {
  readonly url: string;
  readonly breaker: Breaker;
  readonly call: Call;
  readonly lookUp: Record<keyof typeof MAX_CONCURRENT_CALLS, Call>;
  readonly #databases: readonly string[];

  constructor({ url, kusto, databases, clock, log, onAvailabilityChange }: EndpointOptions) {
    this.url = url;
    this.#databases = databases;
    this.breaker = new Breaker(
      clock,
      () => this.#readCapacityFrom(kusto),
      () => {
        if (this.breaker.cause === undefined) log.info({ endpoint: url }, 'Kusto is back');
        else log.warn({ endpoint: url, cause: this.breaker.cause }, 'Kusto is unavailable');
        onAvailabilityChange();
      },
    );
    this.call = (request) => this.breaker.call(() => request(kusto));
    const limited =
      (limit: ReturnType<typeof pLimit>): Call =>
      (request) =>
        limit(() => this.call(request));
    this.lookUp = Object.fromEntries(
      Object.entries(MAX_CONCURRENT_CALLS).map(([kind, count]) => [kind, limited(pLimit(count))]),
    ) as Endpoint['lookUp'];
  }

  getCapacity(): Promise<Capacity> {
    return this.call((kusto) => this.#readCapacityFrom(kusto));
  }

  /** Any database works, so one that is misspelt or forbidden is skipped. */
  async #readCapacityFrom(
    kusto: Kusto,
    [database = '', ...others]: readonly string[] = this.#databases,
  ): Promise<Capacity> {
    try {
      return await kusto.getCapacity(database);
    } catch (error) {
      if (!isRejection(error) || others.length === 0) throw error;
      return this.#readCapacityFrom(kusto, others);
    }
  }
}
