import { encodePatch } from '../model/ledger/ledger-patch.ts';
import { encodeState } from '../model/ledger/ledger-version.ts';
import type { LogEntry } from '../model/ledger/log.ts';
import type { Status } from '../model/api/status.ts';
import type { Clock } from '../runtime/clock.ts';
import type { CommandBacklog } from './command-backlog.ts';
import type { Version } from './ledger-index.ts';
import { type Call, getFailureKind } from '../kusto/port.ts';

export interface LogAppenderOptions {
  database: string;
  operator: string;
  call: Call;
  clock: Clock;
  commands: CommandBacklog;
  /** Returns the current version of every ledger that this process holds or waits for. */
  listVersions: () => Iterable<Version>;
  /** Whether the log's entries of the version's ledger have been read. */
  isLoaded: (version: Version) => boolean;
}

/** Appends pending versions, settled commands and a heartbeat to one database's log, and creates the log if need be. */
export class LogAppender {
  /** By `Version.key`. */
  readonly pending = new Map<string, Version>();
  /** The versions that have been appended and not yet read back, by `Version.key`. */
  readonly appended = new Map<string, Version>();
  /** The revision of the latest heartbeat that is known to be committed. */
  heartbeatRevision = 0;
  /** By the monotonic clock. */
  checkpointedAt: number;
  readonly #options: LogAppenderOptions;
  /**
   * By `Version.key`: the revision of the latest checkpoint that is known to be in the log, and the latest status that
   * was appended. That stands in for the checkpoint's own, which would be one more status in memory for each rule.
   */
  readonly #checkpoints = new Map<string, { revision?: number; status: Status }>();
  /** The log is missing, or its creation has not finished. */
  #mustCreate = false;
  #batchCount = 0;

  constructor(options: LogAppenderOptions) {
    this.#options = options;
    this.checkpointedAt = options.clock.monotonic();
  }

  /** Makes the next append hold a checkpoint of every ledger. */
  checkpointAll(): void {
    this.checkpointedAt = this.#options.clock.monotonic();
    this.#checkpoints.clear();
    for (const version of this.#options.listVersions()) this.pending.set(version.key, version);
  }

  async append(): Promise<void> {
    const { database, call } = this.#options;
    try {
      if (!this.#mustCreate) return await this.#appendBatch();
    } catch (error) {
      if (getFailureKind(error) !== 'refused') throw error;
    }
    this.#mustCreate = true;
    await call((kusto) => kusto.createLog(database)).catch((error: unknown) => {
      // A log that this identity may not alter can still accept appends.
      this.#mustCreate = getFailureKind(error) !== 'refused';
      throw error;
    });
    this.#mustCreate = false;
    this.checkpointAll();
    return this.#appendBatch();
  }

  /** Also repeats the acquisition records, in case the log has been dropped since they were appended. */
  appendHeartbeat(): Promise<void> {
    return this.#send(
      this.appended
        .values()
        .filter(({ confirmed }) => !confirmed)
        .map((claim) => this.#createEntry(claim))
        .toArray(),
    );
  }

  async #appendBatch(): Promise<void> {
    const { commands: backlog, isLoaded } = this.#options;
    const [versions, commands] = [[...this.pending.values()], new Set(backlog.ready)];
    const { checkpointedAt } = this;
    const finalVersions = versions.filter((version) => version.released || isLoaded(version));
    await this.#send([...versions.map((version) => this.#createEntry(version)), ...commands]);

    backlog.ready = backlog.ready.filter((entry) => !commands.has(entry));
    // If checkpointAll ran meanwhile, this batch may have gone to a table that has since been dropped.
    if (checkpointedAt !== this.checkpointedAt) return;
    for (const version of finalVersions) {
      const status = version.status();
      this.appended.set(version.key, version);
      if (status && !version.released)
        this.#checkpoints.getOrInsert(version.key, { revision: status.ledger?.revision, status }).status = status;
      // An acquisition record stays pending until it has been read back.
      if (version.confirmed && this.pending.get(version.key) === version) this.pending.delete(version.key);
    }
  }

  async #send(entries: readonly LogEntry[]): Promise<void> {
    const { database, operator, call, clock } = this.#options;
    const revision = ++this.#batchCount;
    await call((kusto) =>
      kusto.appendLog(database, [...entries, { kind: 'Heartbeat', time: clock.now(), operator, revision }]),
    );
    this.heartbeatRevision = revision;
  }

  #createEntry(version: Version): LogEntry {
    const status = version.status();
    // Readers take a recent checkpoint as proof that no later term exists. Until that is known, only a patch is appended.
    const checkpoint = this.#options.isLoaded(version)
      ? this.#checkpoints.get(version.key)
      : status && { status, revision: status.ledger?.revision };
    const patch =
      checkpoint && status && !version.released
        ? encodePatch(checkpoint.status, status, checkpoint.revision)
        : undefined;
    if (patch !== undefined) {
      const { claimedAt: _claimedAt, queryHash: _queryHash, ...header } = version.header;
      return { ...header, mode: 'Patch', state: patch };
    }
    // An append that fails may still be committed, so no patch follows until a checkpoint has succeeded.
    this.#checkpoints.delete(version.key);
    return {
      ...version.header,
      // Encoded as its command is sent: thousands at once would block the event loop and raise peak memory.
      get state(): string {
        return status ? encodeState(status) : '';
      },
    };
  }
}
