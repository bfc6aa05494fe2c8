import { SECOND } from '../../model/time/duration.ts';
import { getErrorMessage } from '../../model/text.ts';
import { Batcher, type Budget } from '../../runtime/batcher.ts';
import type { Clock } from '../../runtime/clock.ts';
import { TokenBucket } from '../../runtime/token-bucket.ts';
import { PersistentError } from '../persistent-error.ts';
import { type Call, type Ending, isRejection, type Operation } from '../port.ts';

// Each poll runs on the cluster's admin node, and grows the log that later searches scan.
const POLLS_PER_SECOND = 1.5;
const MAX_CONCURRENT_POLLS = 5;
// Each link of a chain waits for a poll, so such polls have a further budget that a long chain can use at once.
const CHAIN_POLLS_PER_SECOND = 0.5;
const MAX_CHAIN_POLLS = 300;

interface IdPollRequest {
  database: string;
  id: string;
}
export interface LogPollRequest {
  clientRequestId: string;
  operationId?: string;
  since: number;
}

export interface LogPollResult {
  /** The attempt's own row, if the logs have one. */
  ending?: Ending;
  /** All operations that were running. */
  operations: Operation[];
  /** One of the two logs could not be read, so an absence proves nothing. */
  error?: unknown;
}

/** Polls the operations of all rules on a cluster in batched calls, under one rate limit. */
export class Poller {
  /** The attempt that each known operation belongs to. Such an operation cannot be another attempt that is in doubt. */
  readonly explained = new Map<string, string>();
  readonly #clock: Clock;
  readonly #call: Call;
  readonly #budget: Budget;
  /** Kusto may reject a whole list for one unknown id, so ids that it may have evicted are batched separately. */
  readonly #byId: Record<'live' | 'doubtful', Batcher<IdPollRequest, Operation | undefined>>;
  readonly #logs = new Map<string, Batcher<LogPollRequest, LogPollResult>>();
  /** Pending polls whose result a dependent rule waits for. */
  #chainPollCount = 0;

  /**
   * `isBurst` returns whether live windows wait for slots which only a poll can free. Those polls are not counted.
   * `onLastingRefusal` is called once when Kusto keeps refusing the polls of live operations.
   */
  constructor(clock: Clock, call: Call, isBurst: () => boolean, onLastingRefusal: (cause: string) => void) {
    this.#clock = clock;
    this.#call = call;
    const common = new TokenBucket(clock, MAX_CONCURRENT_POLLS, POLLS_PER_SECOND);
    const chain = new TokenBucket(clock, MAX_CHAIN_POLLS, CHAIN_POLLS_PER_SECOND);
    const selectBucket = (): TokenBucket =>
      this.#chainPollCount > 0 && common.waitMs > 0 && chain.waitMs <= 0 ? chain : common;
    this.#budget = {
      waitMs: () => (isBurst() ? 0 : selectBucket().waitMs),
      spend: () => {
        if (!isBurst()) selectBucket().takeToken();
      },
    };
    const refusal = new PersistentError();
    this.#byId = {
      live: this.#createBatcher((cause) => {
        if (cause === undefined) refusal.recordSuccess();
        else if (refusal.recordFailure(cause)) onLastingRefusal(cause);
      }),
      doubtful: this.#createBatcher(),
    };
  }

  /**
   * Undefined if Kusto no longer has `id`, or rejects the call. `isLive` is false once a poll has not shown it running.
   */
  async pollOperation(
    database: string,
    id: string,
    delayMs: number,
    isLive: boolean,
    blocksDependents: boolean = false,
  ): Promise<Operation | undefined> {
    const increment = Number(isLive && blocksDependents);
    this.#chainPollCount += increment;
    try {
      return await this.#byId[isLive ? 'live' : 'doubtful'].enqueue({ database, id }, delayMs);
    } finally {
      this.#chainPollCount -= increment;
    }
  }

  searchLogs(database: string, lookupRequest: LogPollRequest, delayMs: number): Promise<LogPollResult> {
    // A search costs Kusto more than a poll. It spends the budget without waiting for it, so that polls cannot starve
    // it.
    const budget: Budget = { waitMs: () => 0, spend: this.#budget.spend };
    const batcher = this.#logs.getOrInsertComputed(
      database,
      () =>
        new Batcher(this.#clock, {
          maxItems: 200,
          spacingMs: 1.5 * SECOND,
          budget,
          fetch: (lookupRequests: LogPollRequest[]) => this.#fetchLogs(database, lookupRequests),
        }),
    );
    return batcher.enqueue(lookupRequest, delayMs);
  }

  #createBatcher(onRound?: (refusal?: string) => void): Batcher<IdPollRequest, Operation | undefined> {
    return new Batcher(this.#clock, {
      maxItems: 200,
      spacingMs: 25,
      budget: this.#budget,
      fetch: async (lookupRequests) => {
        const { operations, refusal } = await this.#fetchById(lookupRequests);
        onRound?.(refusal);
        const found = new Map(operations.map((operation) => [operation.id, operation]));
        return ({ id }) => found.get(id);
      },
    });
  }

  /**
   * A refusal may concern one database, so it costs at most one more call for each. The remaining outcomes are read
   * from the logs.
   */
  async #fetchById(lookupRequests: IdPollRequest[]): Promise<{ operations: Operation[]; refusal?: string }> {
    const ids = lookupRequests.map(({ id }) => id);
    try {
      return { operations: await this.#call((kusto) => kusto.getOperations(lookupRequests[0]?.database ?? '', ids)) };
    } catch (error) {
      if (!isRejection(error)) throw error;
      const groups = [...Map.groupBy(lookupRequests, ({ database }) => database).values()];
      if (groups.length === 1) return { operations: [], refusal: getErrorMessage(error) };
      const results = [];
      for (const group of groups) results.push(await this.#fetchById(group));
      return {
        operations: results.flatMap(({ operations }) => operations),
        refusal: results.find(({ refusal }) => refusal !== undefined)?.refusal,
      };
    }
  }

  // A write leaves the live operations before it shows among the finished commands, hence this order.
  async #fetchLogs(
    database: string,
    lookupRequests: LogPollRequest[],
  ): Promise<(lookupRequest: LogPollRequest) => LogPollResult> {
    const since = Math.min(...lookupRequests.map((lookupRequest) => lookupRequest.since));
    let error: unknown;
    const noted = (failure: unknown): never[] => {
      error ??= failure;
      return [];
    };
    const operations = await this.#call((kusto) =>
      kusto.readOperationsLog(
        database,
        since,
        lookupRequests.flatMap(({ operationId }) => operationId ?? []),
      ),
    ).catch(noted);
    const commands = await this.#call((kusto) =>
      kusto.readCommandsLog(
        database,
        since,
        lookupRequests.map(({ clientRequestId }) => clientRequestId),
      ),
    ).catch(noted);
    return ({ clientRequestId, operationId }) => ({
      operations,
      error,
      ending:
        commands.find((command) => command.clientRequestId === clientRequestId) ??
        operations.find(({ id }) => id === operationId),
    });
  }
}
