import { HOUR, SECOND } from '../model/time/duration.ts';
import { ABSENCE_SETTLES, HEARTBEAT_SETTLES } from '../model/ledger/ledger-version.ts';
import { isWholeTable, LOG_TABLE, type LogQuery, type LogTopic } from '../model/ledger/log.ts';
import { type Clock, sleep } from '../runtime/clock.ts';
import { type Call, KustoError, type LogReading } from '../kusto/port.ts';

/** A running operator checkpoints each ledger this often, so the latest entries of the log hold all live ledgers. */
export const CHECKPOINT_INTERVAL_MS = HOUR;
const MIN_READ_BACK_INTERVAL_MS = 100;
const READ_LAG_MAX_AGE_MS = HOUR;

export interface LogReaderOptions {
  database: string;
  operator: string;
  call: Call;
  clock: Clock;
  settleMs: number;
}

/** A reading that includes an append of this process, and so everything that was committed before `readAt`. */
export interface ConsistentReading extends LogReading {
  /** The ingestion time of that append. */
  readAt: number;
}

/**
 * Reads one database's log. A workload group can force weak consistency on any query, so a reading counts only if
 * it includes the reader's own heartbeat.
 */
export class LogReader {
  readonly #options: LogReaderOptions;
  /** By Kusto's clock. */
  #cursor?: number;
  /** By this process's clock, with a margin. Used until a reading gives `#cursor`. */
  #initialCursor = Infinity;
  #latestLagMs = 0;
  #maxLag = { ms: 0, measuredAt: -Infinity };

  constructor(options: LogReaderOptions) {
    this.#options = options;
  }

  /** The longest that an append has lately taken to show in queries. It is 0 under strong consistency. */
  get readLagMs(): number {
    const isCurrent = this.#options.clock.monotonic() - this.#maxLag.measuredAt < READ_LAG_MAX_AGE_MS;
    return Math.max(this.#latestLagMs, isCurrent ? this.#maxLag.ms : 0);
  }

  /** Reads what `topics` have gained since the previous call. `appendAgain` keeps up the heartbeat while reads lag. */
  async readNewEntries(
    topics: LogTopic[],
    heartbeatRevision: number,
    appendAgain: () => Promise<void>,
  ): Promise<ConsistentReading> {
    const { operator, clock, settleMs } = this.#options;
    this.#initialCursor = Math.min(this.#initialCursor, clock.now() - 2 * settleMs);
    // An ingestion time can precede its commit, so each reading overlaps the previous one.
    const after = (this.#cursor ?? this.#initialCursor) - settleMs / 2;
    let appendedAt = clock.monotonic();
    let lagMs = 0;
    try {
      const query = { operator, topics, after, includesOlder: false };
      const reading = await this.#readConsistently(query, heartbeatRevision, async (waitedMs) => {
        lagMs = waitedMs;
        if (clock.monotonic() - appendedAt < HEARTBEAT_SETTLES * settleMs) return;
        await appendAgain();
        appendedAt = clock.monotonic();
      });
      this.#cursor = reading.readAt - lagMs;
      this.#latestLagMs = lagMs;
      return reading;
    } finally {
      if (lagMs > 0 && lagMs >= this.readLagMs) this.#maxLag = { ms: lagMs, measuredAt: clock.monotonic() };
    }
  }

  /** Reads the latest entries of `topics`, however old. It scans older entries only if the recent ones may not be all. */
  async readLatestEntries(topics: LogTopic[], heartbeatRevision: number): Promise<ConsistentReading[]> {
    const query = { operator: this.#options.operator, topics, after: this.#getRecentTime(), includesOlder: true };
    if (topics.some(isWholeTable)) return [await this.#readConsistently(query, heartbeatRevision)];
    const recent = await this.#readConsistently({ ...query, includesOlder: false }, heartbeatRevision);
    const inactive = findWritersWithoutCheckpoint(topics, recent);
    if (inactive.length === 0) return [recent];
    return [recent, await this.#readConsistently({ ...query, topics: inactive }, heartbeatRevision)];
  }

  #getRecentTime(): number {
    const { clock, settleMs } = this.#options;
    return clock.now() - Math.max(2 * CHECKPOINT_INTERVAL_MS, ABSENCE_SETTLES * settleMs);
  }

  async #readConsistently(
    query: LogQuery,
    heartbeatRevision: number,
    onRetry?: (waitedMs: number) => Promise<void>,
  ): Promise<ConsistentReading> {
    const { database, operator, call, clock, settleMs } = this.#options;
    const startedAt = clock.monotonic();
    for (let waitedMs = 0; ;) {
      const reading = await call((kusto) => kusto.readLog(database, query));
      if (!reading) throw new KustoError('refused', `Table ${LOG_TABLE} was dropped.`);
      const own = reading.heartbeats.find((heartbeat) => heartbeat.operator === operator);
      if (own && own.revision >= heartbeatRevision) return { ...reading, readAt: own.at };
      // The lease runs from the start of a sync, so a longer wait would leave too little of it to act in.
      if (waitedMs > settleMs)
        throw new KustoError(
          'uncertain',
          `A row that was appended to ${LOG_TABLE} did not show in queries within ${settleMs / SECOND} s. ` +
            "Check that the operator's workload group allows strong consistency, and that the table has the IngestionTime policy.",
        );
      await sleep(clock, Math.min(Math.max(MIN_READ_BACK_INTERVAL_MS, waitedMs), settleMs / 10));
      waitedMs = clock.monotonic() - startedAt;
      await onRetry?.(waitedMs);
    }
  }
}

function findWritersWithoutCheckpoint(topics: readonly LogTopic[], { ledgers }: LogReading): LogTopic[] {
  const found = new Set(ledgers.flatMap(({ table, writer, state }) => (state === '' ? [] : `${writer}/${table}`)));
  return topics.filter(({ table, writer }) => writer !== undefined && !found.has(`${writer}/${table}`));
}
