import { setImmediate as drainMicrotasks } from 'node:timers/promises';
import { uniformFloat64 } from 'pure-rand/distribution/uniformFloat64';
import { mersenne } from 'pure-rand/generator/mersenne';
import TinyQueue from 'tinyqueue';
import { KubeError } from '../../src/kube/port.ts';
import { KustoError } from '../../src/kusto/port.ts';
import type { Cancel, Clock } from '../../src/runtime/clock.ts';

export const EPOCH = Date.parse('2026-03-01T00:00:00Z');
export const SETTLE_MS = 10_000;
export const MAX_RUN_MS = 40_000;
export const LATE_ROWS_INTERVAL_MS = 15_000;
/** In the text of each error that the simulation causes, so that a checker can follow it into status and the log. */
export const INJECTED = 'injected';

/** The user actions that a rewrite seed makes frequent. Its other faults are rare, so that they hide few outcomes. */
const REWRITE_ACTIONS = ['edit key or time column', 'edit interval and bin', 'purge', 'late row', 'source re-created'];

export const isHistorySeed = (seed: number): boolean => seed % 8 === 4;
export const isRewriteSeed = (seed: number): boolean => seed % 5 === 0 && !isHistorySeed(seed);

interface Event {
  at: number;
  order: number;
  run?: () => void;
}

/** Virtual time and seeded chance. Everything that happens in a run is an event in this queue. */
export class World {
  now = EPOCH;
  /** Faults are drawn only while this is true. */
  isFaultPhase = true;
  events = 0;
  readonly violations: string[] = [];
  /** Rare things that happened, so that tests can show that the simulation reaches them. */
  readonly marks = new Set<string>();
  /** When each fault last occurred. */
  readonly lastFaultTimes = new Map<string, number>();
  /** A documented limit of the guarantee that the run has met. Nothing after it is judged. */
  limit?: string;
  readonly favorsRewrites: boolean;
  readonly random: () => number;
  /** Lines are made only in a replay. */
  readonly trace: (line: () => string) => void;
  readonly detail: (line: () => string) => void;
  readonly #queue = new TinyQueue<Event>([], (a, b) => a.at - b.at || a.order - b.order);
  readonly #rates = new Map<string, number>();
  #order = 0;

  constructor(seed: number, print?: (line: string) => void, verbose: boolean = false) {
    this.favorsRewrites = isRewriteSeed(seed);
    const generator = mersenne(seed);
    this.random = () => uniformFloat64(generator);
    this.trace = (line) => print?.(`${((this.now - EPOCH) / 1000).toFixed(3)} ${line()}`);
    this.detail = verbose ? this.trace : () => {};
  }

  between(least: number, most: number): number {
    return least + Math.floor(this.random() * (most - least + 1));
  }

  pick<Item>(items: readonly Item[]): Item {
    return items[this.between(0, items.length - 1)] as Item;
  }

  chance(share: number): boolean {
    return this.random() < share;
  }

  /** Each seed gives each fault its own rate, often none, so that runs differ in kind and not only in detail. */
  fault(name: string, typicalRate: number): boolean {
    if (!this.isFaultPhase) return false;
    if (!this.#rates.has(name)) this.#rates.set(name, this.#pickRateFactor(name));
    const happens = this.random() < typicalRate * (this.#rates.get(name) ?? 0);
    if (!happens) return false;
    this.mark(name);
    this.lastFaultTimes.set(name, this.now);
    return true;
  }

  disableFault(name: string): void {
    this.#rates.set(name, 0);
  }

  #pickRateFactor(name: string): number {
    if (!this.favorsRewrites) return this.pick([0, 0, 0.3, 1, 3]);
    return this.pick(REWRITE_ACTIONS.includes(name) ? [1, 3] : [0, 0, 0, 0.3]);
  }

  mark(name: string): void {
    this.marks.add(name);
    this.trace(() => `* ${name}`);
  }

  get hasEnded(): boolean {
    return this.violations.length > 0 || this.limit !== undefined;
  }

  violate(what: string): void {
    if (this.limit) return;
    this.violations.push(what);
    this.trace(() => `VIOLATION ${what}`);
  }

  uuid(): string {
    const hex = (digits: number): string =>
      this.between(0, 16 ** digits - 1)
        .toString(16)
        .padStart(digits, '0');
    return [8, 4, 4, 4, 12].map(hex).join('-');
  }

  after(delayMs: number, run: () => void): Cancel {
    const event: Event = { at: this.now + Math.max(0, Math.ceil(delayMs)), order: this.#order++, run };
    this.#queue.push(event);
    return () => (event.run = undefined);
  }

  async runFor(ms: number): Promise<void> {
    const end = this.now + ms;
    // A process that has just started schedules its first event in a microtask.
    await drainMicrotasks();
    while (!this.hasEnded && (this.#queue.peek()?.at ?? Infinity) <= end) {
      const { at, run } = this.#queue.pop() as Event;
      if (!run) continue;
      this.now = at;
      this.events += 1;
      run();
      await drainMicrotasks();
    }
    this.now = end;
  }
}

/** One operator process. Each of its awaits resumes through `after`, so it can be killed or frozen at any of them. */
export class Process implements Clock {
  alive = true;
  readonly name: string;
  readonly skewMs: number;
  /** Called at each step of its I/O, to aim kills and freezes where they hurt. */
  atStep: () => void = () => {};
  /** Called as a server's reply comes in, with the server's time and that of the request. */
  onReply: (serverTime: number, sentAtMonotonic: number) => void = () => {};
  /** Until then its clock is ten minutes fast. */
  fastUntil = 0;
  readonly #world: World;
  #frozenUntil = 0;

  constructor(world: World, name: string, skewMs: number) {
    this.#world = world;
    this.name = name;
    this.skewMs = skewMs;
  }

  now(): number {
    return this.#world.now + this.skewMs + (this.#world.now < this.fastUntil ? 600_000 : 0);
  }

  monotonic(): number {
    return this.#world.now - EPOCH;
  }

  uuid(): string {
    return this.#world.uuid();
  }

  freeze(ms: number): void {
    this.#frozenUntil = Math.max(this.#frozenUntil, this.#world.now + ms);
  }

  after(delayMs: number, callback: () => void): Cancel {
    const attempt = (): void => {
      if (!this.alive) return;
      // What fell due while it was frozen wakes in any order.
      if (this.#world.now < this.#frozenUntil)
        cancel = this.#world.after(this.#frozenUntil - this.#world.now + this.#world.between(0, 5), attempt);
      else callback();
    };
    let cancel = this.#world.after(Math.max(1, delayMs), attempt);
    return () => cancel();
  }

  /** A remote call: `handle` runs when the request arrives, even if the caller has given up or died by then. */
  call<Result>(
    handle: () => Result,
    { outMs, backMs, deadlineMs, timeout }: { outMs: number; backMs: number; deadlineMs: number; timeout: () => Error },
  ): Promise<Result> {
    const sentAt = this.monotonic();
    return new Promise((resolve, reject) => {
      if (outMs + backMs > deadlineMs) this.after(deadlineMs, () => reject(timeout()));
      if (outMs === Infinity) return;
      this.#world.after(outMs, () => {
        let reply: () => void;
        try {
          const result = handle();
          reply = () => resolve(result);
        } catch (error) {
          if (!(error instanceof KustoError || error instanceof KubeError))
            this.#world.violate(`a server could not answer: ${(error as Error).stack}`);
          reply = () => reject(error as Error);
        }
        if (outMs + backMs > deadlineMs) return;
        const serverTime = this.#world.now;
        this.after(backMs, () => {
          this.onReply(serverTime, sentAt);
          reply();
        });
      });
    });
  }
}
