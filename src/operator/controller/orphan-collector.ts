import { KubeError } from '../../kube/port.ts';
import { releaseOrphans } from '../../ledger-store/orphans.ts';
import { reportFailure } from '../../kusto/report-failure.ts';
import { computeBackoffMs } from '../../model/ledger/backoff.ts';
import { LOG_TABLE } from '../../model/ledger/log.ts';
import { getRuleKey } from '../../model/api/resource.ts';
import { ResettableTimer, sleep } from '../../runtime/clock.ts';
import type { Context } from '../context.ts';
import type { RuleView } from '../observer.ts';

/** Releases the log entries of rules that were deleted while no operator led. It searches each database once. */
export class OrphanCollector {
  readonly #context: Context;
  readonly #listRules: () => readonly (RuleView & { owned: boolean })[];
  /** The databases whose search has not succeeded yet, each with its retry timer. */
  readonly #pending = new Map<string, ResettableTimer>();
  #runningCount = 0;

  constructor(context: Context, listRules: () => readonly (RuleView & { owned: boolean })[]) {
    this.#context = context;
    this.#listRules = listRules;
  }

  /** False between retries, so that a failing search does not keep a Job running. */
  get busy(): boolean {
    return this.#runningCount > 0;
  }

  /** Call when the mode changes or a watch becomes synced. Cancels the searches, and starts new ones if leading. */
  restart(): void {
    for (const alarm of this.#pending.values()) alarm.set(Infinity);
    this.#pending.clear();
    if (this.#context.mode !== 'leading') return;
    // A predecessor is identified by an existing rule's entries, so other databases have no detectable orphans.
    for (const { owned, object, status } of this.#listRules()) {
      const database = (status.ledger ?? status.standby)?.database?.toLowerCase();
      if (owned && database && !this.#pending.has(database) && this.#context.isSynced(object.metadata.namespace))
        this.#schedule(database, 0);
    }
  }

  #schedule(database: string, failureCount: number): void {
    const { clock, log } = this.#context;
    const isCancelled = (): boolean => this.#pending.get(database) !== alarm;
    const runSearch = async (): Promise<void> => {
      this.#runningCount++;
      try {
        await this.#search(database, isCancelled);
        if (!isCancelled()) this.#pending.delete(database);
      } catch (error) {
        if (isCancelled()) return;
        if (error instanceof KubeError) this.#context.onApiFailure(error);
        else if (this.#context.getExecutor(database)?.endpoint.breaker.cause === undefined)
          reportFailure(log, { database, table: LOG_TABLE }, error);
        this.#schedule(database, failureCount + 1);
      } finally {
        this.#runningCount--;
      }
    };
    const alarm: ResettableTimer = new ResettableTimer(clock, () => void runSearch());
    this.#pending.set(database, alarm);
    alarm.set(failureCount === 0 ? 0 : computeBackoffMs(failureCount, database));
  }

  async #search(key: string, isCancelled: () => boolean): Promise<void> {
    const { clock, log, settings } = this.#context;
    const database = settings.databases.get(key)?.name;
    const executor = this.#context.getExecutor(key);
    const ledgerLog = executor && this.#context.getLedgerLog(key);
    if (database === undefined || !executor || !ledgerLog) return;
    // Under weak consistency, the predecessor's last entries may not be visible yet.
    const readLagMs = await ledgerLog.getReadLagMs();
    if (readLagMs > 0) await sleep(clock, readLagMs);
    if (isCancelled()) return;
    const entries = await releaseOrphans({
      database,
      clock,
      isCancelled,
      operator: ledgerLog.operator,
      call: executor.endpoint.call,
      settleMs: settings.settleMs,
      holders: this.#listRules().map(({ object }) => object.metadata.uid),
      listUids: (namespace) => this.#listUids(namespace),
    });
    for (const entry of entries)
      log.info({ rule: getRuleKey(entry), database, table: entry.table }, 'released the log entry of a deleted rule');
  }

  /** Lists without `--selector`, because a rule that no longer matches it still exists. */
  async #listUids(namespace: string): Promise<ReadonlySet<string> | undefined> {
    if (!this.#context.isSynced(namespace)) return undefined;
    const uids = new Set<string>();
    let continueToken: string | undefined;
    do {
      const page = await this.#context.kube.listRules({ namespace }, continueToken);
      for (const { metadata } of page.items) uids.add(metadata.uid);
      continueToken = page.continue;
    } while (continueToken);
    return uids;
  }
}
