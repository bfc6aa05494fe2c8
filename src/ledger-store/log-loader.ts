import { computeBackoffMs } from '../model/ledger/backoff.ts';
import { SECOND } from '../model/time/duration.ts';
import type { LogTopic } from '../model/ledger/log.ts';
import { ResettableTimer, type Clock, sleep } from '../runtime/clock.ts';
import { PersistentError } from '../kusto/persistent-error.ts';

const SLOW_LOAD_MS = 2 * SECOND;
/** While rules arrive in a stream, each load scans the log again, so a large load is followed by a longer pause. */
const PAUSE_PER_TOPIC_MS = 20;
const MAX_PAUSE_MS = 2 * SECOND;

export interface LogLoaderOptions {
  clock: Clock;
  maxBackoffMs: number;
  listUnloadedTopics: () => LogTopic[];
  load: (topics: LogTopic[]) => Promise<void>;
  /** Logs the error, and returns its message unless the whole cluster is unavailable. */
  reportError: (error: unknown) => string | undefined;
  /** The topics are loaded, or their load is slow or has failed. */
  onChange: (topics: LogTopic[]) => void;
}

/** Loads new topics concurrently with syncs, so that a slow or failing scan delays no heartbeat or other rule. */
export class LogLoader {
  /** The current load is slow, or the last one failed. */
  isDegraded = false;
  isRunning = false;
  readonly #options: LogLoaderOptions;
  readonly #error = new PersistentError();
  #nextEnd = Promise.withResolvers<void>();

  constructor(options: LogLoaderOptions) {
    this.#options = options;
  }

  /** Why loads keep failing. */
  get error(): string | undefined {
    return this.#error.message;
  }

  /** Resolves when a load next ends, whether or not it succeeded. */
  waitForLoad(): Promise<void> {
    return this.#nextEnd.promise;
  }

  /** Loads until no topic is left. It does nothing if it is running already. */
  async run(): Promise<void> {
    if (this.isRunning) return;
    const { clock, maxBackoffMs, listUnloadedTopics } = this.#options;
    this.isRunning = true;
    for (let [topics, failureCount] = [listUnloadedTopics(), 0]; topics.length > 0; topics = listUnloadedTopics()) {
      failureCount = (await this.#loadOnce(topics)) ? 0 : failureCount + 1;
      if (failureCount > 0) await sleep(clock, computeBackoffMs(failureCount - 1, clock.uuid(), maxBackoffMs));
      else if (listUnloadedTopics().length > 0)
        await sleep(clock, Math.min(MAX_PAUSE_MS, PAUSE_PER_TOPIC_MS * topics.length));
    }
    this.#error.recordSuccess();
    this.isRunning = this.isDegraded = false;
    this.#signalEnd();
  }

  async #loadOnce(topics: LogTopic[]): Promise<boolean> {
    const { clock, load, reportError, onChange } = this.#options;
    const slowAlarm = new ResettableTimer(clock, () => {
      this.isDegraded = true;
      onChange(topics);
    });
    slowAlarm.set(SLOW_LOAD_MS);
    try {
      await load(topics);
      this.#error.recordSuccess();
      this.isDegraded = false;
      return true;
    } catch (error) {
      const message = reportError(error);
      this.isDegraded = message !== undefined;
      if (message !== undefined) this.#error.recordFailure(message);
      return false;
    } finally {
      slowAlarm.set(Infinity);
      onChange(topics);
      this.#signalEnd();
    }
  }

  #signalEnd(): void {
    this.#nextEnd.resolve();
    this.#nextEnd = Promise.withResolvers();
  }
}
