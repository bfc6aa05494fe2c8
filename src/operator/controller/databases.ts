import { Executor } from '../../executor/executor.ts';
import { Endpoint } from '../../kusto/endpoint/endpoint.ts';
import { LedgerLog } from '../../ledger-store/ledger-log.ts';
import type { Kusto } from '../../kusto/port.ts';
import { reportFailure } from '../../kusto/report-failure.ts';
import { checkSources } from '../../lookups/source-watch.ts';
import { SECOND } from '../../model/time/duration.ts';
import type { LedgerVersion } from '../../model/ledger/ledger-version.ts';
import type { CommandEntry } from '../../model/ledger/log.ts';
import { getRuleKey } from '../../model/api/resource.ts';
import { ResettableTimer } from '../../runtime/clock.ts';
import type { Context } from '../context.ts';
import type { Reconciler } from '../reconciler/reconciler.ts';

/** Soon enough for a Job that exits when it is idle. */
const FIRST_CHECK_MS = SECOND;

/** What the rules share on the Kusto side: an executor for each cluster, a log for each database, and the check for late rows. */
export class Databases {
  readonly executors = new Map<string, Executor>();
  /** By the database's name in lower case. A process has new ones each time that it begins to lead. */
  readonly logs = new Map<string, LedgerLog>();
  /** A check for late rows is under way, or the first has yet to begin. */
  checking = false;
  readonly #context: Context;
  readonly #reconcilers: ReadonlyMap<string, Reconciler>;
  readonly #checkAlarm: ResettableTimer;

  constructor(context: Context, clients: ReadonlyMap<string, Kusto>, reconcilers: ReadonlyMap<string, Reconciler>) {
    const { settings, clock, log } = context;
    this.#context = context;
    this.#reconcilers = reconcilers;
    this.#checkAlarm = new ResettableTimer(clock, () => void this.#checkForLateRows());
    for (const [url, kusto] of clients) {
      const databases = [...settings.databases.values()]
        .filter((database) => database.url === url)
        .map(({ name }) => name);
      const endpoint = new Endpoint({
        url,
        databases,
        clock,
        log,
        kusto,
        onAvailabilityChange: () => this.#onAvailabilityChange(databases),
      });
      this.executors.set(url, new Executor({ ...settings, endpoint, clock, log }));
    }
  }

  get isBurst(): boolean {
    return this.executors.values().some(({ slots }) => slots.isBurst);
  }

  getExecutor(database: string): Executor | undefined {
    return this.executors.get(this.#context.settings.databases.get(database.toLowerCase())?.url ?? '');
  }

  getLedgerLog(database: string, near: string = database): LedgerLog | undefined {
    const key = database.toLowerCase();
    const known = this.logs.get(key);
    const executor =
      known || this.#context.mode === 'standby' ? undefined : (this.getExecutor(database) ?? this.getExecutor(near));
    if (!executor) return known;
    const { clock, log, settings } = this.#context;
    const opened = new LedgerLog({
      clock,
      log,
      database: settings.databases.get(key)?.name ?? database,
      endpoint: executor.endpoint,
      settleMs: settings.settleMs,
      holdsHere: (version) => this.#isHolder(version),
      isBurst: () => executor.slots.isBurst,
      reserveNextSlot: (task) => executor.slots.reserveNextSlot(task),
      onChange: (tables) => this.#logChanged(key, tables),
      onCommand: (entry) => this.#onCommandLogged(entry),
    });
    this.logs.set(key, opened);
    return opened;
  }

  start(): void {
    this.checking = true;
    this.#checkAlarm.set(Math.min(FIRST_CHECK_MS, this.#context.settings.lateRowsIntervalMs));
  }

  /** Resolves once the logs have taken what was left for them. */
  async stop(): Promise<void> {
    this.#checkAlarm.set(Infinity);
    this.checking = false;
    const logs = [...this.logs.values()];
    this.logs.clear();
    await Promise.all(logs.map((log) => log.close()));
  }

  *#getRules(...databases: string[]): Generator<Reconciler> {
    const keys = databases.map((database) => database.toLowerCase());
    for (const reconciler of this.#reconcilers.values()) {
      if (keys.includes(reconciler.cache.record?.reading.database.toLowerCase() ?? '')) yield reconciler;
    }
  }

  #onAvailabilityChange(databases: string[]): void {
    for (const database of databases) this.logs.get(database.toLowerCase())?.retryNow();
    for (const reconciler of this.#getRules(...databases)) reconciler.requeue();
  }

  #logChanged(database: string, tables?: ReadonlySet<string>): void {
    for (const reconciler of this.#getRules(database)) {
      if (!tables || tables.has(reconciler.cache.record?.reading.rule?.table ?? '')) reconciler.logChanged();
    }
  }

  #isHolder(version: LedgerVersion): boolean {
    const { record } = this.#reconcilers.get(getRuleKey(version))?.cache ?? {};
    const { writer, term } = record?.stored?.ledger ?? {};
    const runs = record?.owned === true && record.reading.refusal?.reason !== 'CriteriaNotMatched';
    return runs && record.object.metadata.uid === version.holder && writer === version.writer && term === version.term;
  }

  #onCommandLogged(entry: CommandEntry): void {
    const reconciler = this.#reconcilers.get(getRuleKey(entry));
    reconciler?.link.onCommandLogged(entry);
    if (entry.rows !== undefined) reconciler?.attempts?.onRowsCounted(entry.windows, entry.rows);
    this.#context.observer.onCommandLogged(entry);
  }

  async #checkForLateRows(): Promise<void> {
    const { clock, log, settings } = this.#context;
    const began = clock.monotonic();
    const watchers = [...this.#reconcilers.values()].flatMap(({ link }) => link.getWatcher() ?? []);
    const byExecutor = Map.groupBy(watchers, ({ rule }) => this.getExecutor(rule.database));
    this.checking = true;
    const readLagMs = Math.max(0, ...(await Promise.all(this.logs.values().map((each) => each.getReadLagMs()))));
    const terms = { log, ingestionLeadMs: settings.settleMs / 2, readLagMs };
    await Promise.all(
      byExecutor.entries().map(async ([executor, group]) => {
        if (executor && executor.endpoint.breaker.cause === undefined)
          await checkSources(executor.endpoint, group, terms).catch((error: unknown) => reportFailure(log, {}, error));
      }),
    );
    this.checking = false;
    if (this.#context.mode === 'leading') this.#checkAlarm.set(began + settings.lateRowsIntervalMs - clock.monotonic());
  }
}
