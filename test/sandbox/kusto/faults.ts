import { KustoError } from './errors.ts';
import type { EndState } from './operations.ts';

/** An HTTP status, a reset connection, or a connection that stays open with no response. */
export type Failure = number | 'reset' | 'hang';

export interface RequestFault {
  /** Fail like this without running the request. */
  refuse?: Failure;
  /** Run the request, then fail like this instead of answering. */
  reply?: Failure;
  /** The error text of an HTTP failure or a failed operation. */
  reason?: string;
  /** Delay the request until release(). It then runs, even if its sender has timed out. */
  delay?: boolean;
}

export interface WriteFault extends RequestFault {
  /** The operation's final state. */
  state?: EndState;
  /** Whether the rows are committed. By default they are only for Completed and PartiallySucceeded. */
  commits?: boolean;
  shouldRetry?: boolean;
  /** Stay InProgress until release() or a cancel. */
  hold?: boolean;
  ignoreCancel?: boolean;
  /** Missing from look-ups by id, as after a failover, or from both logs too. */
  forget?: 'by-id' | 'everywhere';
  runTimeMs?: number;
  logLagMs?: number;
}

export interface Injection<Subject> {
  /** The requests or writes that the fault has matched so far. */
  readonly hits: Subject[];
  /** Stops matching, and resumes the requests and operations that the fault holds or delays. */
  release(): void;
}

export interface TriggeredFault<Fault> {
  fault: Fault;
  released: Promise<void>;
}

interface Rule<Subject, Fault> extends TriggeredFault<Fault> {
  matches(subject: Subject): boolean;
  times: number;
  hits: Subject[];
}

/** Pending faults. The earliest one that matches a subject is applied. */
export class Faults<Subject, Fault> {
  readonly #waiting = new Set<Rule<Subject, Fault>>();
  readonly #injections = new Set<Injection<Subject>>();

  add(fault: Fault, matches: (subject: Subject) => boolean, times: number): Injection<Subject> {
    const { promise: released, resolve } = Promise.withResolvers<void>();
    const rule = { fault, released, matches, times, hits: [] };
    const injection = {
      hits: rule.hits,
      release: () => {
        this.#waiting.delete(rule);
        this.#injections.delete(injection);
        resolve();
      },
    };
    if (times > 0) this.#waiting.add(rule);
    this.#injections.add(injection);
    return injection;
  }

  triggerFault(subject: Subject): TriggeredFault<Fault> | undefined {
    for (const rule of this.#waiting) {
      if (!rule.matches(subject)) continue;
      if (rule.hits.push(subject) >= rule.times) this.#waiting.delete(rule);
      return rule;
    }
    return undefined;
  }

  releaseAll(): void {
    for (const injection of this.#injections) injection.release();
  }
}

/** Thrown to make the server reset or ignore a connection. */
export class NoReply extends Error {
  readonly how: 'reset' | 'hang';

  constructor(how: 'reset' | 'hang') {
    super(how);
    this.how = how;
  }
}

function failure(how: Failure, reason = `The sandbox was told to answer ${how}.`): Error {
  return typeof how === 'number' ? new KustoError(how, reason) : new NoReply(how);
}

/** Runs a request, applying the fault of `triggeredFault` if there is one. */
export async function runWithFault<T>(
  triggeredFault: TriggeredFault<RequestFault> | undefined,
  run: () => T | Promise<T>,
): Promise<T> {
  if (!triggeredFault) return run();
  const { refuse, reply, reason, delay } = triggeredFault.fault;
  if (delay) await triggeredFault.released;
  if (refuse) throw failure(refuse, reason);
  if (!reply) return run();
  await Promise.allSettled([Promise.try(run)]);
  throw failure(reply, reason);
}
