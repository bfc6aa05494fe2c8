import { computeBackoffMs } from '../model/ledger/backoff.ts';
import { SECOND } from '../model/time/duration.ts';
import {
  HEARTBEAT_SETTLES,
  type LedgerVersion,
  type LogView,
  type OwnershipRecord,
} from '../model/ledger/ledger-version.ts';
import { type CommandEntry, LOG_TABLE } from '../model/ledger/log.ts';
import type { Attempt, Status } from '../model/api/status.ts';
import { ResettableTimer, type Clock, sleep } from '../runtime/clock.ts';
import type { Logger } from '../runtime/logger.ts';
import { Catalog } from '../kusto/endpoint/catalog.ts';
import { CommandBacklog } from './command-backlog.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import { PersistentError } from '../kusto/persistent-error.ts';
import { LedgerIndex, Version } from './ledger-index.ts';
import { LogAppender } from './log-appender.ts';
import { LogCache, type RuleScope } from './log-cache.ts';
import { LogHealth } from './log-health.ts';
import { CHECKPOINT_INTERVAL_MS } from './log-reader.ts';
import { getFailureKind, KustoError } from '../kusto/port.ts';
import { reportFailure } from '../kusto/report-failure.ts';
import { WriteSearch } from './write-search.ts';

/** Claims of rules that arrive together share a sync. */
const MIN_SYNC_INTERVAL_MS = 200;
const COUNT_TIMEOUT_MS = 2 * SECOND;

export interface LedgerLogOptions {
  database: string;
  endpoint: Endpoint;
  clock: Clock;
  log: Logger;
  settleMs: number;
  /** Whether a rule here has the version's ledger in its status. It may not have spoken yet. */
  holdsHere: (version: LedgerVersion) => boolean;
  /** Live windows are being sent, and a routine sync should let them go first. */
  isBurst: () => boolean;
  /** Runs `task` with the next slot that a rule's write releases. */
  reserveNextSlot: (task: () => Promise<void>) => void;
  /** With no tables, something has changed for every rule. */
  onChange: (tables?: ReadonlySet<string>) => void;
  onCommand: (entry: CommandEntry) => void;
}

/**
 * One database's log, for as long as this process leads. A sync enters what has changed and then reads what others
 * have entered. It is also the heartbeat.
 */
export class LedgerLog {
  readonly operator: string;
  readonly catalog: Catalog;
  readonly commands: CommandBacklog;
  readonly writes: WriteSearch;
  readonly health: LogHealth;
  readonly #options: LedgerLogOptions;
  readonly #index: LedgerIndex;
  readonly #appender: LogAppender;
  readonly #cache: LogCache;
  readonly #alarm: ResettableTimer;
  readonly #listing = new PersistentError();
  /** What each rule last said, by its UID. */
  readonly #ownershipRecords = new Map<string, Version>();
  readonly #appendedEndedRequests = new Map<string, Status['endedRequests']>();
  /** The tables of the rules that have planned under an expired lease. No other rule waits for its renewal. */
  #tablesAwaitingLease = new Set<string>();
  #syncing?: Promise<void>;
  /** Set while something waits for the next sync. */
  #asked?: PromiseWithResolvers<void>;
  #dueAt = Infinity;
  #routineAt = -Infinity;
  #endedAt = -Infinity;
  #listedAt = -Infinity;
  /** Set while Kusto throttles the appends. */
  #throttledSince?: number;
  #closed = false;

  constructor(options: LedgerLogOptions) {
    const { database, endpoint, clock, settleMs, onChange } = options;
    this.#options = options;
    this.operator = clock.uuid();
    this.catalog = new Catalog(database, endpoint.call, clock, (tables) => {
      if (tables?.has(LOG_TABLE)) this.#appender.checkpointAll();
      onChange(tables);
    });
    this.commands = new CommandBacklog(clock, settleMs, options.onCommand);
    this.writes = new WriteSearch(database, endpoint.lookUp.metadata, clock);
    this.health = new LogHealth(clock, settleMs, () => this.#notifyLeaseWaiters(), onChange);
    this.#index = new LedgerIndex({
      operator: this.operator,
      settleMs,
      isRunHere: (version) =>
        this.#ownershipRecords.get(version.holder)?.key === (version as Version).key || options.holdsHere(version),
    });
    const shared = { database, operator: this.operator, call: endpoint.call, clock };
    const listVersions = (): Iterable<Version> => this.#ownershipRecords.values();
    const isLoaded = ({ table, writer }: Version): boolean =>
      this.#cache.subscriptions.isLoaded({ table, writer }) || this.#cache.subscriptions.isLoaded({ table });
    this.#appender = new LogAppender({ ...shared, commands: this.commands, listVersions, isLoaded });
    this.#cache = new LogCache({
      ...shared,
      settleMs,
      onChange,
      index: this.#index,
      appender: this.#appender,
      isClosed: () => this.#closed,
      requestSync: () => this.#syncUnlessFailing(),
      reportError: (error) => (endpoint.breaker.cause === undefined ? this.#report(error) : undefined),
    });
    this.#alarm = new ResettableTimer(clock, () => void this.#run());
  }

  get backlog(): number {
    return this.#appender.pending.size + this.commands.size;
  }

  /** Why the tables cannot be listed. */
  get listingError(): string | undefined {
    return this.#listing.message;
  }

  /** Subscribes to the ledgers in `scope`, and starts a sync if they have yet to be read. */
  getView(scope: RuleScope, holder: string): LogView {
    const { health } = this;
    const { tableLoader, ledgerLoader } = this.#cache;
    const isLoaded = this.#cache.subscribeToScope(scope);
    const { isLeaseValid } = health;
    if (!isLeaseValid) this.#tablesAwaitingLease.add(scope.table);
    if (!isLeaseValid && !this.#syncing) this.#syncUnlessFailing();
    const tableError = this.#cache.subscriptions.isWaitingFor({ table: scope.table }) ? tableLoader.error : undefined;
    return {
      versions: this.getVersions(scope.table),
      hasAllLedgers: this.#cache.subscriptions.isLoaded({ table: scope.table }),
      isLeaseValid: isLoaded && isLeaseValid,
      isDegraded: health.isDegraded || (!isLoaded && ledgerLoader.isDegraded),
      error: health.error ?? (isLoaded ? undefined : ledgerLoader.error) ?? tableError,
      endedRequests: this.#appendedEndedRequests.get(holder) ?? [],
    };
  }

  getVersions(table: string): readonly LedgerVersion[] {
    return this.#index.getVersions(table);
  }

  /** Keeps every ledger of `table` up to date for a while. */
  subscribeToTable(table: string): void {
    this.#cache.subscribeToTable(table);
  }

  /** Returns every ledger of `table`, from a sync that begins after this call. */
  async readAllLedgers(table: string): Promise<readonly LedgerVersion[]> {
    this.#cache.subscribeToTable(table);
    await this.sync();
    const { tableLoader } = this.#cache;
    if (this.health.failures === 0 && !this.#cache.subscribeToTable(table)) await tableLoader.waitForLoad();
    if (this.health.failures === 0 && this.#cache.subscriptions.isLoaded({ table })) return this.getVersions(table);
    const cause = this.health.error ?? tableLoader.error ?? 'it did not answer';
    throw new KustoError('uncertain', `The log cannot say whose rows table ${table} holds: ${cause}`);
  }

  /** How far queries may lag behind commits: 0 under strong consistency, else twice the longest lag measured. */
  async getReadLagMs(): Promise<number> {
    if (this.#endedAt === -Infinity && this.health.failures === 0) await (this.#syncing ?? this.sync());
    return 2 * this.#cache.reader.readLagMs;
  }

  /** Takes a rule's latest word. What it said of another ledger is released. */
  publish({ status, ...ownershipRecord }: OwnershipRecord): void {
    const old = this.#ownershipRecords.get(ownershipRecord.holder);
    const version = this.#createVersion({ ...ownershipRecord, released: false }, status);
    const isSame = old?.key === version.key;
    if (isSame && old.revision >= version.revision) return;
    if (old && (old.kind !== version.kind || old.table !== version.table || old.writer !== version.writer))
      this.release(old.holder);
    this.#ownershipRecords.set(version.holder, version);
    this.#index.put(version);
    const earlier = isSame ? old.status() : undefined;
    // A claim of a window is not worth a row: whoever takes over waits for unknown writes anyway.
    const onlyClaims =
      earlier &&
      status &&
      status.attempts.length > earlier.attempts.length &&
      status.completeThrough === earlier.completeThrough &&
      !status.backfill?.activeOperations;
    if (!onlyClaims || this.#appender.pending.has(version.key)) this.#appender.pending.set(version.key, version);
    const hasNewEnd =
      status && status.endedRequests.at(-1)?.id !== this.#appendedEndedRequests.get(version.holder)?.at(-1)?.id;
    if (!status || hasNewEnd) void this.sync();
  }

  /** The rule lets go. `final` is its last status, if that is later than what it published. */
  release(holder: string, final?: Status, lost: readonly Attempt[] = []): void {
    const old = this.#ownershipRecords.get(holder);
    // Once closed, the ledger may be the next leadership's, and this one's last word is out of date.
    if (!old || this.#closed) return;
    this.#ownershipRecords.delete(holder);
    this.#appendedEndedRequests.delete(holder);
    const isLater =
      final?.ledger?.writer === old.writer &&
      final.ledger.term === old.term &&
      (final.ledger.revision ?? 0) >= old.revision;
    const last = isLater ? final : old.status();
    const status = last && { ...last, attempts: [...last.attempts, ...lost] };
    // Standby entries are ordered by time. A higher revision would hide the rule's next one.
    const revision = old.kind === 'Standby' ? 0 : Math.max(old.revision, status?.ledger?.revision ?? 0) + 1;
    const version = this.#createVersion({ ...old.header, released: true, revision }, status);
    this.#index.put(version);
    this.#appender.pending.set(version.key, version);
    this.#options.onChange(new Set([old.table]));
    void this.sync();
  }

  /** Resolves after a sync that began after this call, whether or not it worked. */
  sync(): Promise<void> {
    if (this.#closed) return Promise.resolve();
    this.#asked ??= Promise.withResolvers();
    this.#schedule();
    return this.#asked.promise;
  }

  /** Kusto is back, so there is no reason to back off. */
  retryNow(): void {
    if (this.health.failures > 0) void this.#syncWithoutBackoff();
  }

  /** Enters what is left. The ledgers stay held, for the next leader to speak for. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#alarm.set(Infinity);
    this.#asked?.resolve();
    await this.#syncing;
    await this.#count(true);
    if (this.backlog > 0) await this.#appender.append().catch((error: unknown) => this.#report(error));
  }

  #createVersion(header: Omit<OwnershipRecord, 'status'> & { released: boolean }, status: Status | undefined): Version {
    return new Version(
      this.#index,
      {
        ...header,
        time: this.#options.clock.now(),
        operator: this.operator,
        completeThrough: status ? status.completeThrough : header.completeThrough,
      },
      status,
    );
  }

  #notifyLeaseWaiters(): void {
    const tables = this.#tablesAwaitingLease;
    this.#tablesAwaitingLease = new Set();
    if (tables.size > 0) this.#options.onChange(tables);
  }

  /** A failing log is retried on its own schedule. */
  #syncUnlessFailing(): void {
    if (this.health.failures === 0) void this.sync();
  }

  readonly #syncWithoutBackoff = (): Promise<void> => {
    this.#endedAt = -Infinity;
    return this.sync();
  };

  #schedule(): void {
    if (this.#syncing || this.#closed) return;
    const { clock, settleMs } = this.#options;
    const periodMs = HEARTBEAT_SETTLES * settleMs;
    const { failures } = this.health;
    const spacingMs = failures > 0 ? computeBackoffMs(failures - 1, this.operator, periodMs) : MIN_SYNC_INTERVAL_MS;
    const isNeeded = this.#ownershipRecords.size + this.backlog > 0;
    const dueAt =
      this.#asked || failures > 0 ? this.#endedAt + spacingMs : isNeeded ? this.#routineAt + periodMs : Infinity;
    if (dueAt !== this.#dueAt) this.#alarm.set(dueAt - clock.monotonic());
    this.#dueAt = dueAt;
  }

  async #run(): Promise<void> {
    const { clock, settleMs, isBurst } = this.#options;
    const asked = this.#asked;
    const overdueMs = clock.monotonic() - this.#routineAt - HEARTBEAT_SETTLES * settleMs;
    if (!asked && isBurst() && overdueMs < settleMs / 2) return this.#alarm.set(MIN_SYNC_INTERVAL_MS);
    [this.#asked, this.#dueAt] = [undefined, Infinity];
    this.#syncing = this.#sync(overdueMs >= -1);
    await this.#syncing;
    [this.#syncing, this.#endedAt] = [undefined, clock.monotonic()];
    asked?.resolve();
    // A sync that a pause has cut in two proves nothing.
    if (!this.health.isLeaseValid) this.#syncUnlessFailing();
    this.#schedule();
  }

  async #sync(isRoutine: boolean): Promise<void> {
    const { clock, settleMs } = this.#options;
    if (isRoutine) {
      this.#routineAt = clock.monotonic();
      if (this.#routineAt - this.#appender.checkpointedAt > CHECKPOINT_INTERVAL_MS) this.#appender.checkpointAll();
      if (this.health.isLeaseValid)
        await Promise.race([this.#count(), sleep(clock, Math.min(COUNT_TIMEOUT_MS, settleMs / 10))]);
      else void this.#count();
    }
    this.health.syncBegan();
    try {
      await this.#appender.append();
      const changed = await this.#read();
      for (const version of this.#appender.appended.values()) if (this.#confirm(version)) changed.add(version.table);
      this.#appender.appended.clear();
      // Those that stand by judge the holder's silence anew.
      for (const { kind, table } of this.#ownershipRecords.values()) if (kind === 'Standby') changed.add(table);
      this.health.syncSucceeded();
      if (changed.size > 0) this.#options.onChange(changed);
    } catch (error) {
      this.#handleSyncError(error);
    }
    if (clock.monotonic() - this.#listedAt < settleMs / 2 || !isRoutine) return;
    this.#listedAt = clock.monotonic();
    void this.#listTables();
  }

  /** It shows which have been dropped. */
  async #listTables(): Promise<void> {
    const error = await Promise.all([this.catalog.listAll(), this.catalog.listFunctions()]).then(
      () => undefined,
      (failure: unknown) => this.#report(failure),
    );
    if (error === undefined ? this.#listing.recordSuccess() : this.#listing.recordFailure(error))
      this.#options.onChange();
  }

  /** Gives whether a rule may have been waiting for this. */
  #confirm(version: Version): boolean {
    const ends = version.status()?.endedRequests;
    const isChange =
      !version.confirmed || ends?.at(-1)?.id !== this.#appendedEndedRequests.get(version.holder)?.at(-1)?.id;
    version.confirmed = true;
    if (this.#appender.pending.get(version.key) === version && !version.status())
      this.#appender.pending.delete(version.key);
    if (ends?.length && this.#ownershipRecords.has(version.holder))
      this.#appendedEndedRequests.set(version.holder, ends);
    return isChange;
  }

  async #count(isLast: boolean = false): Promise<void> {
    await this.commands
      .count(this.#options.database, this.#options.endpoint.call, isLast)
      .catch((error: unknown) => this.#report(error));
  }

  /** Returns the tables whose ledgers have changed. */
  async #read(): Promise<Set<string>> {
    const appendedAt = this.#options.clock.monotonic();
    for (const version of this.#ownershipRecords.values()) {
      const { kind, table, queryHash, writer } = version;
      this.#cache.subscribeToScope({ table, queryHash, writers: [writer] });
      // A claim needs every ledger of its table until its term begins, however long its lookups are queued.
      if (kind === 'Ledger' && !version.status()) this.#cache.subscribeToTable(table);
    }
    const changed = new Set(await this.#cache.refresh());
    if (this.#throttledSince !== undefined) this.#index.discountSilence(appendedAt - this.#throttledSince);
    this.#throttledSince = undefined;
    return changed;
  }

  #handleSyncError(error: unknown): void {
    const { clock, endpoint, reserveNextSlot } = this.#options;
    const isThrottled = getFailureKind(error) === 'throttled';
    if (isThrottled) {
      this.#throttledSince ??= clock.monotonic();
      reserveNextSlot(this.#syncWithoutBackoff);
    }
    // Waiting for an ingestion slot is normal on a busy cluster, as long as the lease is valid.
    const isExpected = endpoint.breaker.cause !== undefined || (isThrottled && this.health.isLeaseValid);
    this.health.syncFailed(isExpected ? undefined : this.#report(error));
  }

  #report(error: unknown): string {
    return reportFailure(this.#options.log, { database: this.#options.database, table: LOG_TABLE }, error).message;
  }
}
