import { MINUTE, SECOND } from '../model/time/duration.ts';
import type { Cancel, Clock } from './clock.ts';
import type { Logger } from './logger.ts';

/** Receives a response's Date header, and the monotonic time at which its request was sent. */
export type ServerTimeListener = (dateHeaderMs: number, sentAtMonotonicMs: number) => void;

// A Date header is rounded down to the second, and servers cache it for up to one more.
const DATE_HEADER_AGE_MS = 2 * SECOND;
const WARNING_INTERVAL_MS = MINUTE;

/** Bounds on a server's time, as offsets from the monotonic clock. */
interface Offsets {
  least: number;
  most: number;
}

/**
 * A clock that never runs ahead of the servers, so that a fast local clock closes no window early. Returns the local
 * time if it is within any server's upper bound, and otherwise a time that a server has reached.
 */
export class CheckedClock implements Clock {
  readonly unchecked: Clock;
  readonly #log: Logger;
  readonly #servers = new Map<string, Offsets>();
  /** The server whose clock may be furthest ahead. */
  #foremost?: Offsets;
  #warnedAt = -Infinity;

  constructor(unchecked: Clock, log: Logger) {
    this.unchecked = unchecked;
    this.#log = log;
  }

  /** Returns the listener for the responses of `server`. A missing or invalid date, passed as NaN, is ignored. */
  listenTo(server: string): ServerTimeListener {
    return (date, sentAt) => {
      if (Number.isNaN(date)) return;
      const reply = { least: date - this.monotonic(), most: date + DATE_HEADER_AGE_MS - sentAt };
      const known = this.#servers.get(server) ?? reply;
      const both = { least: Math.max(known.least, reply.least), most: Math.min(known.most, reply.most) };
      // They disagree if the server's clock stepped, or if this machine slept, which stops the monotonic clock.
      this.#servers.set(server, both.least <= both.most ? both : reply);
      this.#foremost = this.#servers.values().reduce((a, b) => (b.most > a.most ? b : a));
    };
  }

  now(): number {
    const now = this.unchecked.now();
    const monotonic = this.monotonic();
    if (!this.#foremost || now <= monotonic + this.#foremost.most) return now;
    const reached = Math.floor(monotonic + this.#foremost.least);
    if (monotonic - this.#warnedAt >= WARNING_INTERVAL_MS) {
      this.#warnedAt = monotonic;
      this.#log.warn(
        { aheadSeconds: Math.round((now - reached) / SECOND), servers: [...this.#servers.keys()] },
        "this machine's clock is ahead of every server, so their time is used",
      );
    }
    return reached;
  }

  monotonic(): number {
    return this.unchecked.monotonic();
  }

  after(delayMs: number, callback: () => void): Cancel {
    return this.unchecked.after(delayMs, callback);
  }

  uuid(): string {
    return this.unchecked.uuid();
  }
}
