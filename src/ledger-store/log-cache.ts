import { HEARTBEAT_SETTLES, type LedgerVersion } from '../model/ledger/ledger-version.ts';
import { isWholeTable, type LogTopic } from '../model/ledger/log.ts';
import type { LedgerIndex } from './ledger-index.ts';
import type { LogAppender } from './log-appender.ts';
import { LogLoader } from './log-loader.ts';
import { type ConsistentReading, LogReader, type LogReaderOptions } from './log-reader.ts';
import { LogSubscriptions } from './log-subscriptions.ts';

/** How long a topic is still read after a rule last needed it, in settle times. */
const SUBSCRIPTION_SETTLES = 1;

/** The ledgers that a rule always needs: those of `writers`, and those with its query hash. */
export interface RuleScope {
  table: string;
  queryHash: string;
  writers: readonly string[];
}

export interface LogCacheOptions extends LogReaderOptions {
  index: LedgerIndex;
  appender: LogAppender;
  isClosed: () => boolean;
  requestSync: () => void;
  /** Logs the error, and returns its message unless the whole cluster is unavailable. */
  reportError: (error: unknown) => string | undefined;
  onChange: (tables: ReadonlySet<string>) => void;
}

/** Keeps `index` up to date for the topics that this process's rules need, and for no others. */
export class LogCache {
  readonly reader: LogReader;
  readonly subscriptions = new LogSubscriptions();
  /** Whole tables are loaded separately, since only they always scan the whole log. */
  readonly tableLoader: LogLoader;
  readonly ledgerLoader: LogLoader;
  readonly #options: LogCacheOptions;

  constructor(options: LogCacheOptions) {
    this.#options = options;
    this.reader = new LogReader(options);
    this.tableLoader = this.#createLoader(isWholeTable);
    this.ledgerLoader = this.#createLoader((topic) => !isWholeTable(topic));
  }

  /** Returns whether the ledgers in `scope` are loaded, and starts to load the others. */
  subscribeToScope({ table, queryHash, writers }: RuleScope): boolean {
    // An edit changes a ledger's query hash, so only its writer selects the entries that follow.
    const sameQuery = this.#options.index.getVersions(table).filter((version) => version.queryHash === queryHash);
    const allWriters = [...writers, ...sameQuery.map(({ writer }) => writer)];
    return this.#subscribe(
      [{ table, queryHash }, ...allWriters.map((writer) => ({ table, writer }))],
      this.ledgerLoader,
    );
  }

  /** The same, for every ledger of `table`. */
  subscribeToTable(table: string): boolean {
    return this.#subscribe([{ table }], this.tableLoader);
  }

  /** Call after each append. Returns the tables whose ledgers have changed. */
  async refresh(): Promise<string[]> {
    const { appender, clock } = this.#options;
    this.subscriptions.removeExpired(clock.monotonic());
    for (const loader of [this.tableLoader, this.ledgerLoader]) void loader.run();
    const topics = this.subscriptions.listTopics();
    return this.#applyReading(
      await this.reader.readNewEntries(topics, appender.heartbeatRevision, () => appender.appendHeartbeat()),
    );
  }

  #subscribe(topics: readonly LogTopic[], loader: LogLoader): boolean {
    const { clock, settleMs, requestSync } = this.#options;
    const expiresAt = clock.monotonic() + SUBSCRIPTION_SETTLES * settleMs;
    const isLoaded = topics.filter((topic) => !this.subscriptions.subscribe(topic, expiresAt)).length === 0;
    // A load must follow an append, and rules that arrive together share one.
    if (!isLoaded && !loader.isRunning) requestSync();
    return isLoaded;
  }

  #createLoader(isSelected: (topic: LogTopic) => boolean): LogLoader {
    const { clock, settleMs, isClosed, reportError, onChange } = this.#options;
    return new LogLoader({
      clock,
      reportError,
      maxBackoffMs: HEARTBEAT_SETTLES * settleMs,
      listUnloadedTopics: () => (isClosed() ? [] : this.subscriptions.listUnloadedTopics().filter(isSelected)),
      load: (topics) => this.#load(topics),
      onChange: (topics) => onChange(new Set(topics.map(({ table }) => table))),
    });
  }

  async #load(topics: LogTopic[]): Promise<void> {
    const { appender, requestSync } = this.#options;
    await this.subscriptions.load(topics, async () => {
      for (const reading of await this.reader.readLatestEntries(topics, appender.heartbeatRevision))
        this.#applyReading(reading);
    });
    // The checkpoints of these ledgers have waited for the load.
    if (appender.pending.size > 0) requestSync();
  }

  #applyReading(reading: ConsistentReading): string[] {
    const { index, appender } = this.#options;
    const changed = index.takeIn(reading);
    index.retain((version) => this.subscriptions.includes(version));
    for (const [key, { kind, table, writer, term, released }] of appender.pending) {
      const isLater = (other: LedgerVersion): boolean => other.writer === writer && other.term > term && !other.local;
      if (kind === 'Ledger' && !released && index.getVersions(table).some(isLater)) appender.pending.delete(key);
    }
    return changed;
  }
}
