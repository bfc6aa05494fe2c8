import { ResettableTimer, type Clock } from './clock.ts';

interface PendingRequest<Item, Answer> {
  item: Item;
  dueAt: number;
  batchableFrom: number;
  reply: PromiseWithResolvers<Answer>;
}

/** Limits calls over time. */
export interface Budget {
  waitMs: () => number;
  spend: () => void;
}

export interface BatcherOptions<Item, Answer> {
  budget?: Budget;
  maxItems: number;
  /** The minimum time between two rounds of calls. */
  spacingMs: number;
  /** Makes one call, and returns a function that reads each item's result from the response. */
  fetch: (items: Item[]) => Promise<(item: Item) => Answer>;
}

/** Batches requests into few calls. A request that is nearly due is included with those that are due. */
export class Batcher<Item, Answer> {
  readonly #clock: Clock;
  readonly #options: BatcherOptions<Item, Answer>;
  readonly #alarm: ResettableTimer;
  #waiting: PendingRequest<Item, Answer>[] = [];
  #nextRoundAt = Infinity;
  #lastRoundAt = -Infinity;

  constructor(clock: Clock, options: BatcherOptions<Item, Answer>) {
    this.#clock = clock;
    this.#options = options;
    this.#alarm = new ResettableTimer(clock, () => this.#round());
  }

  /** The call starts between half of `delayMs` and about `delayMs` from now. */
  enqueue(item: Item, delayMs: number): Promise<Answer> {
    const now = this.#clock.monotonic();
    const reply = Promise.withResolvers<Answer>();
    this.#waiting.push({ item, reply, dueAt: now + delayMs, batchableFrom: now + delayMs / 2 });
    this.#schedule(now + delayMs);
    return reply.promise;
  }

  #schedule(dueAt: number): void {
    const at = Math.max(dueAt, this.#lastRoundAt + this.#options.spacingMs);
    if (at >= this.#nextRoundAt) return;
    this.#nextRoundAt = at;
    this.#alarm.set(at - this.#clock.monotonic());
  }

  #round(): void {
    const now = this.#clock.monotonic();
    const { maxItems, fetch, budget, spacingMs } = this.#options;
    const waitMs = budget?.waitMs() ?? 0;
    // The wait is capped, because the budget may become available sooner than `waitMs`.
    if (waitMs > 0) return this.#alarm.set(Math.min(waitMs, 4 * spacingMs));
    const { asked = [], later = [] } = Object.groupBy(this.#waiting, ({ batchableFrom }) =>
      batchableFrom <= now ? 'asked' : 'later',
    );
    [this.#waiting, this.#lastRoundAt, this.#nextRoundAt] = [later, now, Infinity];
    this.#schedule(later.reduce((soonest, { dueAt }) => Math.min(soonest, dueAt), Infinity));
    for (let from = 0; from < asked.length; from += maxItems) {
      const batch = asked.slice(from, from + maxItems);
      budget?.spend();
      fetch(batch.map(({ item }) => item)).then(
        (answer) => batch.forEach(({ item, reply }) => reply.resolve(answer(item))),
        (error: unknown) => batch.forEach(({ reply }) => reply.reject(error)),
      );
    }
  }
}
