import { computeBackoffMs } from '../../model/ledger/backoff.ts';
import { SECOND } from '../../model/time/duration.ts';
import { type Lane, LANES } from '../../model/api/status.ts';
import { ResettableTimer, type Clock } from '../../runtime/clock.ts';
import { RankQueue } from '../../runtime/rank-queue.ts';
import { TokenBucket } from '../../runtime/token-bucket.ts';
import { selectNextQueue, type Queue, getThrottledLimit } from './budget.ts';

/** Greater than any interval in milliseconds. */
const SLOW_RANK = 1e14;
const FAILING_RANK = 1e15;
/** From this rank on, a rule has failed repeatedly, and each of its slots needs a token of the retry budget. */
const RETRYING_RANK = 2 * FAILING_RANK;
const RETRIES_PER_SECOND = 20;
const MAX_RETRIES_AT_ONCE = 50;
const RECHECK_MS = SECOND;
const THROTTLE_REPORT_THRESHOLD = 5;
/** Live windows that have queued for longer than this count as sustained load, not a burst. */
const BURST_MS = 20 * SECOND;

export interface Slot {
  readonly lane: Lane;
  /** Safe to call twice. */
  release(): void;
}

/** How long a rule's writes take. It is `unknown` until one has completed, or has run long enough to be slow. */
export type WriteSpeed = 'fast' | 'slow' | 'unknown';

export interface SlotClient {
  /** Among live windows, the shortest interval goes first. */
  readonly intervalMs: number;
  /** Consecutive failed writes, outside backfills. A failing rule's windows go after all others. */
  readonly failureCount?: number;
  getWriteSpeed(): WriteSpeed;
  onGranted(slot: Slot): void;
}

export interface LaneUsage {
  inUse: number;
  /** Rules waiting for a slot. */
  waiting: number;
  /** Monotonic time since `inUse` last changed, so that activity between two reads is detectable. */
  unchangedForMs: number;
}

export interface SlotUsage {
  budget: number;
  lanes: Record<Lane, LaneUsage>;
}

/** One client's requested and held slots in one lane. */
interface Account {
  client: SlotClient;
  lane: Lane;
  requestedSlots: number;
  held: number;
  /** This account's part of the pool's `fastSlotCount`. */
  fastSlotCount: number;
  queue?: Queue;
}

function createLaneMap<Value>(make: (lane: Lane) => Value): Record<Lane, Value> {
  return { live: make('live'), 'catch-up': make('catch-up'), backfill: make('backfill') };
}

function createQueueMap<Value>(make: (queue: Queue) => Value): Record<Queue, Value> {
  return { ...createLaneMap(make), slow: make('slow'), overflow: make('overflow') };
}

function selectQueue(
  { live, 'catch-up': catchUp, backfill }: Record<Lane, Account>,
  lane: Lane,
  speed: WriteSpeed,
): Queue {
  if (speed === 'fast') return lane;
  // A rule's newest window never waits behind its own bulk work.
  if (lane === 'live') return live.held > 0 ? 'overflow' : 'slow';
  if (lane === 'catch-up') return live.held + catchUp.held > 0 ? 'overflow' : lane;
  // At start-up no rule is known to be fast, so a backfill of unknown speed must leave them slots to show it.
  return speed === 'unknown' && backfill.held > 0 ? 'overflow' : lane;
}

/** Allocates one endpoint's slots. */
export class SlotPool {
  readonly #clock: Clock;
  readonly #limit: () => number;
  readonly #onDemand: () => void;
  readonly #retryBudget: TokenBucket;
  readonly #alarm: ResettableTimer;
  readonly #accounts = new WeakMap<SlotClient, Record<Lane, Account>>();
  readonly #queues = createQueueMap(() => new RankQueue<Account>());
  readonly #granted = createQueueMap(() => 0);
  readonly #lanes: Record<Lane, { inUse: number; waiting: number; changedAt: number }>;
  #throttle?: { accepted: number; at: number; pauseUntil: number; inARow: number; successes: number; reason: string };
  /** Tasks that wait for the next slot to be released. */
  readonly #reservations = new Set<() => Promise<void>>();
  #reservedCount = 0;
  #fastSlotCount = 0;
  #hasSeenFastRule = false;
  #liveWaitsSince = 0;
  #dispatching = false;
  #rechecking = false;

  /** `limit` is the budget before throttling, 0 while nothing may start. `onDemand` is called while rules wait. */
  constructor(clock: Clock, limit: () => number, onDemand: () => void) {
    this.#clock = clock;
    this.#limit = limit;
    this.#onDemand = onDemand;
    this.#retryBudget = new TokenBucket(clock, MAX_RETRIES_AT_ONCE, RETRIES_PER_SECOND);
    this.#lanes = createLaneMap(() => ({ inUse: 0, waiting: 0, changedAt: clock.monotonic() }));
    this.#alarm = new ResettableTimer(clock, () => {
      this.#rechecking = false;
      this.dispatch();
    });
  }

  get inUse(): number {
    return LANES.reduce((sum, lane) => sum + this.#lanes[lane].inUse, 0);
  }

  /** Kusto's reason, after THROTTLE_REPORT_THRESHOLD consecutive rounds of throttled writes. */
  get lastingThrottle(): string | undefined {
    return this.#throttle && this.#throttle.inARow >= THROTTLE_REPORT_THRESHOLD ? this.#throttle.reason : undefined;
  }

  /** Whether live windows have been waiting for slots for less than BURST_MS. */
  get isBurst(): boolean {
    return this.#hasLiveWaiting() && this.#clock.monotonic() - this.#liveWaitsSince < BURST_MS;
  }

  getUsage(): SlotUsage {
    const now = this.#clock.monotonic();
    const usageOf = (lane: Lane): LaneUsage => {
      const { inUse, waiting, changedAt } = this.#lanes[lane];
      return { inUse, waiting, unchangedForMs: Math.round(now - changedAt) };
    };
    return { budget: this.#getBudget(), lanes: createLaneMap(usageOf) };
  }

  /** Sets the number of additional slots that `client` requests. Free ones are granted before this returns. */
  requestSlots(client: SlotClient, lane: Lane, count: number): void {
    const account = this.#getAccounts(client)[lane];
    account.requestedSlots = count;
    this.#requeue(account);
    if (count > 0) this.dispatch();
  }

  /** Runs `task` when a slot is next released, and withholds that slot from rules until the task ends. */
  reserveNextSlot(task: () => Promise<void>): void {
    this.#reservations.add(task);
  }

  /** Call before releasing the slot of the write that Kusto throttled. */
  onThrottled(reason: string): void {
    const now = this.#clock.monotonic();
    const earlier = this.#throttle;
    const paused = earlier !== undefined && now < earlier.pauseUntil;
    const inARow = (earlier?.inARow ?? 0) + (paused ? 0 : 1);
    const pauseUntil = paused ? earlier.pauseUntil : now + computeBackoffMs(inARow, 'throttle', 40 * SECOND) / 4;
    this.#throttle = {
      accepted: this.inUse - 1,
      at: now,
      pauseUntil,
      inARow,
      successes: 0,
      reason: earlier && inARow > 1 ? earlier.reason : reason,
    };
  }

  /** Records that Kusto is running a write, or has completed one. */
  onAccepted(completed: boolean): void {
    // When a fault has ended, each retry that succeeds allows the next.
    if (completed) this.#retryBudget.addToken();
    if (this.#throttle)
      this.#throttle = { ...this.#throttle, inARow: 0, successes: this.#throttle.successes + Number(completed) };
  }

  dispatch(): void {
    if (this.#dispatching || !this.#hasWaiting()) return;
    this.#dispatching = true;
    const pauseMs = (this.#throttle?.pauseUntil ?? -Infinity) - this.#clock.monotonic();
    try {
      this.#onDemand();
      for (let next = pauseMs > 0 ? undefined : this.#selectNextAccount(); next; next = this.#selectNextAccount())
        this.#grant(next);
    } finally {
      this.#dispatching = false;
    }
    // The budget also grows with time alone.
    if (this.#hasWaiting() && (pauseMs > 0 || !this.#rechecking)) {
      this.#rechecking = true;
      this.#alarm.set(pauseMs > 0 ? pauseMs : RECHECK_MS);
    }
  }

  #selectNextAccount(): Account | undefined {
    const rankLimit = this.#retryBudget.waitMs > 0 ? RETRYING_RANK : Infinity;
    const queue = selectNextQueue({
      budget: this.#getBudget() - this.#reservedCount,
      inUse: this.#granted,
      fastSlotCount: this.#fastSlotCount,
      lowestRank: createQueueMap((each) => {
        const rank = this.#queues[each].lowestRank();
        return rank < rankLimit ? rank : Infinity;
      }),
      // A rule needs a slot to show that it is fast.
      mayUseLastSlot: !this.#hasSeenFastRule && this.#queues.slow.first()?.client.getWriteSpeed() === 'unknown',
    });
    return queue && this.#queues[queue].first();
  }

  async #runReservations(): Promise<void> {
    const tasks = [...this.#reservations];
    this.#reservations.clear();
    this.#reservedCount += 1;
    for (const task of tasks) await task();
    this.#reservedCount -= 1;
    this.dispatch();
  }

  #hasWaiting(): boolean {
    return LANES.some((lane) => this.#lanes[lane].waiting > 0);
  }

  /** Excludes the rules that may wait only for the retry budget. */
  #hasLiveWaiting(): boolean {
    return Math.min(this.#queues.live.lowestRank(), this.#queues.slow.lowestRank()) < RETRYING_RANK;
  }

  #getBudget(): number {
    const throttle = this.#throttle;
    return Math.min(
      this.#limit(),
      throttle
        ? getThrottledLimit(throttle.accepted, this.#clock.monotonic() - throttle.at, throttle.successes)
        : Infinity,
    );
  }

  #getAccounts(client: SlotClient): Record<Lane, Account> {
    return this.#accounts.getOrInsertComputed(client, () =>
      createLaneMap((lane): Account => ({ client, lane, requestedSlots: 0, held: 0, fastSlotCount: 0 })),
    );
  }

  #requeue(account: Account): void {
    const { client, lane, requestedSlots, held } = account;
    const speed = client.getWriteSpeed();
    this.#hasSeenFastRule ||= speed === 'fast';
    const fastSlotCount = lane === 'live' && speed === 'fast' ? held : 0;
    this.#fastSlotCount += fastSlotCount - account.fastSlotCount;
    account.fastSlotCount = fastSlotCount;
    const queue = requestedSlots > 0 ? selectQueue(this.#getAccounts(client), lane, speed) : undefined;
    if (account.queue && account.queue !== queue) this.#queues[account.queue].delete(account);
    this.#lanes[lane].waiting += Number(queue !== undefined) - Number(account.queue !== undefined);
    account.queue = queue;
    if (!queue) return;
    const isLive = queue === 'live' || queue === 'slow';
    if (isLive && !this.#hasLiveWaiting()) this.#liveWaitsSince = this.#clock.monotonic();
    const penalty = lane === 'backfill' ? 0 : Math.min((client.failureCount ?? 0) * FAILING_RANK, RETRYING_RANK);
    const rank = isLive ? client.intervalMs + (speed === 'slow' ? SLOW_RANK : 0) : held;
    this.#queues[queue].set(account, penalty + rank);
  }

  #grant(account: Account): void {
    const { client, lane, queue = lane } = account;
    const change = (by: number): void => {
      account.held += by;
      this.#granted[queue] += by;
      this.#lanes[lane].inUse += by;
      this.#lanes[lane].changedAt = this.#clock.monotonic();
      for (const each of Object.values(this.#getAccounts(client)))
        if (each.queue || each === account) this.#requeue(each);
    };
    if ((this.#queues[queue].getRank(account) ?? 0) >= RETRYING_RANK) this.#retryBudget.takeToken();
    account.requestedSlots -= 1;
    change(1);
    let released = false;
    client.onGranted({
      lane,
      release: () => {
        if (released) return;
        released = true;
        change(-1);
        if (this.#reservations.size > 0) void this.#runReservations();
        else this.dispatch();
      },
    });
  }
}
