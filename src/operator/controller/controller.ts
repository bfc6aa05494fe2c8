import { withRequest } from '../../kql/resolve-rule.ts';
import { findCondition } from '../../model/api/conditions.ts';
import { SECOND } from '../../model/time/duration.ts';
import { OWNER_ANNOTATION, getRuleKey, type RuleObject } from '../../model/api/resource.ts';
import { getErrorMessage } from '../../model/text.ts';
import { MAX_LEAD_MS } from '../../model/ledger/attempt.ts';
import { LeaderElector } from '../../kube/lease.ts';
import { CrdOutdatedError, type Kube, KubeError, type Scope } from '../../kube/port.ts';
import type { WatchState } from '../../kube/watch.ts';
import { WorkQueue } from '../../kube/work-queue.ts';
import type { Executor } from '../../executor/executor.ts';
import type { LedgerLog } from '../../ledger-store/ledger-log.ts';
import { Databases } from './databases.ts';
import { getStoredStatus } from '../reconciler/record.ts';
import type { Kusto } from '../../kusto/port.ts';
import { type Clock, sleep } from '../../runtime/clock.ts';
import type { Logger } from '../../runtime/logger.ts';
import { isLastRunByAdxMon } from '../../plan/ownership/adx-mon.ts';
import type { Context, Mode } from '../context.ts';
import { Relations } from './relations.ts';
import type { ControllerView, Observer, RuleView } from '../observer.ts';
import { OrphanCollector } from './orphan-collector.ts';
import { Reconciler } from '../reconciler/reconciler.ts';
import type { Settings } from '../settings.ts';
import { Watches } from './watches.ts';

const MAX_CONCURRENT_WRITES = 16;
const MIN_API_WARNING_INTERVAL_MS = 10 * SECOND;
const HANDOVER_MS = SECOND;
const LAST_ENTRY_MS = 5 * SECOND;
const DRAIN_MS = 20 * SECOND;

export interface ControllerOptions {
  settings: Settings;
  scopes: readonly Scope[];
  /** Absent to lead without an election. */
  lease?: { namespace: string; name: string; identity: string };
  kube: Kube;
  /** By URL, for each in `settings.databases`. */
  kusto: ReadonlyMap<string, Kusto>;
  clock: Clock;
  log: Logger;
  observer: Observer;
}

/** The operator without process setup: watches rules, holds the lease, and creates a reconciler per rule. */
export class Controller implements Context, ControllerView {
  readonly settings: Settings;
  readonly kube: Kube;
  readonly clock: Clock;
  readonly log: Logger;
  readonly observer: Observer;
  readonly queue: WorkQueue;
  readonly relations: Relations;
  mode: Mode = 'standby';
  /** When this process last began to lead, or saw a write succeed. By the monotonic clock. */
  progressAt = 0;
  readonly #reconcilers = new Map<string, Reconciler>();
  readonly #databases: Databases;
  readonly #orphans = new OrphanCollector(this, () => this.listAllRules());
  readonly #watches: Watches;
  readonly #elector?: LeaderElector;
  #stopping = false;
  #apiWarningAt = -Infinity;

  constructor({ settings, scopes, lease, kube, kusto, clock, log, observer }: ControllerOptions) {
    [this.settings, this.kube, this.clock, this.log, this.observer] = [settings, kube, clock, log, observer];
    this.relations = new Relations((key) => this.#reconcilers.get(key));
    // While live windows queue for slots, progress reports yield the CPU to them.
    this.queue = new WorkQueue((priority) =>
      priority === 'background' && this.#databases.isBurst ? 1 : MAX_CONCURRENT_WRITES,
    );
    this.#databases = new Databases(this, kusto, this.#reconcilers);
    this.#watches = new Watches(this, scopes, {
      onRule: (object, listed) => this.#getReconciler(object).observe(object, listed),
      onDeleted: (object) => this.#reconcilers.get(getRuleKey(object.metadata))?.observeDeleted(object),
      onListed: (scope, present, version) => this.#onListed(scope, present, version),
      onStateChange: (scope, state) => this.#handleWatchState(scope, state),
    });
    this.#elector =
      lease &&
      new LeaderElector({
        ...lease,
        kube,
        clock,
        onChange: () => this.#updateMode(),
        onError: (error) => this.onApiFailure(error),
      });
  }

  get leadMs(): number {
    return Math.min(MAX_LEAD_MS, this.#reconcilers.size * this.settings.leadMsPerRule);
  }

  /** Resolves once each scope has been listed or has failed, unless all have failed. Nothing runs before `start`. */
  sync(): Promise<void> {
    return this.#watches.start();
  }

  start(): void {
    if (this.#stopping) return;
    if (this.#elector) this.#elector.start();
    else this.#updateMode();
  }

  /** Stores this process's state, so that the next leader has no unknown outcomes, and releases the lease. */
  async stop(): Promise<void> {
    this.#stopping = true;
    const began = this.clock.monotonic();
    const drainedBy = async (ms: number): Promise<void> => {
      const pending = (): boolean =>
        !this.queue.idle || this.#reconcilers.values().some((reconciler) => reconciler.attempts?.sending);
      while (this.mode === 'draining' && pending() && this.clock.monotonic() - began < ms) await sleep(this.clock, 10);
    };
    if (this.mode === 'leading') this.#setMode('draining');
    await drainedBy(HANDOVER_MS);
    await this.#elector?.stop();
    await drainedBy(DRAIN_MS);
    this.mode = 'standby';
    await Promise.race([this.#databases.stop(), sleep(this.clock, LAST_ENTRY_MS)]);
    this.#watches.stop();
  }

  getExecutor(database: string): Executor | undefined {
    return this.#databases.getExecutor(database);
  }

  getLedgerLog(database: string, near?: string): LedgerLog | undefined {
    return this.#databases.getLedgerLog(database, near);
  }

  isSynced(namespace: string): boolean {
    return this.#watches.isSynced(namespace);
  }

  watchIsBehind(): void {
    this.#watches.relist();
  }

  onProgressMade(): void {
    this.progressAt = this.clock.monotonic();
  }

  onApiFailure(error: unknown, rule?: string): void {
    if (error instanceof CrdOutdatedError) return this.#watches.markCrdOutdated();
    if (!(error instanceof KubeError)) return this.log.error({ rule, err: error }, 'internal error');
    if (this.clock.monotonic() - this.#apiWarningAt < MIN_API_WARNING_INTERVAL_MS) return;
    this.#apiWarningAt = this.clock.monotonic();
    this.log.warn({ rule, cause: getErrorMessage(error) }, 'a Kubernetes call failed and will be retried');
  }

  /** Every observed rule, regardless of owner. */
  listAllRules(): (RuleView & { owned: boolean })[] {
    return [...this.#reconcilers.values()].flatMap((reconciler) => {
      const { record } = reconciler.cache;
      const status = record && getStoredStatus(record);
      if (!status) return [];
      const { object, owned, reading, requests } = record;
      const rule = reading.rule && requests.backfill ? withRequest(reading.rule, requests.backfill) : reading.rule;
      const holderStatus = status.standby && reconciler.getPeer()?.status;
      return [
        { object, owned, rule, status, holderStatus, selected: reading.refusal?.reason !== 'CriteriaNotMatched' },
      ];
    });
  }

  rules(): RuleView[] {
    return this.listAllRules().filter(({ owned }) => owned);
  }

  endpoints(): ReturnType<ControllerView['endpoints']> {
    return [...this.#databases.executors.values()].map(({ endpoint: { url, breaker }, slots }) => ({
      url,
      available: breaker.cause === undefined,
      slots: slots.getUsage(),
    }));
  }

  logs(): ReturnType<ControllerView['logs']> {
    return [...this.#databases.logs].map(([key, { health, backlog }]) => ({
      database: this.settings.databases.get(key)?.name ?? key,
      failing: health.error !== undefined,
      backlog,
    }));
  }

  leading(): boolean {
    return this.mode === 'leading';
  }

  isCrdOutdated(): boolean {
    return this.#watches.isCrdOutdated;
  }

  getUnavailableNamespaces(): string[] {
    return this.#watches.getUnavailableNamespaces();
  }

  getNotReadyReason(): string | undefined {
    return this.#watches.getReadinessProblem();
  }

  /** Whether any work is running, or is pending and could run now. */
  isBusy(): boolean {
    const usesSlots = this.endpoints().some(
      ({ available, slots }) =>
        available && Object.values(slots.lanes).some(({ inUse, waiting }) => inUse + waiting > 0),
    );
    return (
      usesSlots ||
      this.#databases.checking ||
      this.#orphans.busy ||
      !this.queue.idle ||
      this.#reconcilers.values().some((reconciler) => reconciler.busy)
    );
  }

  /** Rules that are not Ready or not run, rules whose backfill or history has failed, and unavailable namespaces. */
  listFailingRules(): string[] {
    return this.listAllRules()
      .filter(
        ({ owned, object, status }) =>
          owned || !(object.metadata.annotations?.[OWNER_ANNOTATION] || isLastRunByAdxMon(status)),
      )
      .filter(
        ({ status, rule }) =>
          findCondition(status.conditions, 'Ready')?.status !== 'True' ||
          findCondition(status.conditions, 'History')?.status === 'False' ||
          status.failures.length > 0 ||
          (rule?.backfill && status.backfill?.phase === 'Failed'),
      )
      .map(({ object }) => getRuleKey(object.metadata))
      .concat(this.getUnavailableNamespaces().map((namespace) => `${namespace}/*`));
  }

  #getReconciler({ metadata }: RuleObject): Reconciler {
    const key = getRuleKey(metadata);
    const reconciler: Reconciler = this.#reconcilers.getOrInsertComputed(
      key,
      () => new Reconciler(key, this, () => this.#reconcilers.get(key) === reconciler && this.#reconcilers.delete(key)),
    );
    return reconciler;
  }

  #getReconcilers({ namespace }: Scope): Reconciler[] {
    return [...this.#reconcilers.values()].filter(
      ({ key }) => namespace === undefined || key.startsWith(`${namespace}/`),
    );
  }

  #onListed(scope: Scope, present: ReadonlySet<string>, version: string): void {
    for (const reconciler of this.#getReconcilers(scope)) {
      if (!present.has(reconciler.key)) reconciler.observeDeleted(undefined, version);
    }
  }

  #handleWatchState(scope: Scope, state: WatchState): void {
    for (const reconciler of this.#getReconcilers(scope)) {
      if (state === 'crd-outdated') reconciler.cache.invalidate();
      reconciler.requeue();
    }
    if (state === 'synced') this.#orphans.restart();
  }

  #updateMode(): void {
    if (!this.#stopping) this.#setMode((this.#elector?.leading ?? true) ? 'leading' : 'standby');
  }

  #setMode(mode: Mode): void {
    this.mode = mode;
    this.onProgressMade();
    this.log.info(
      { rules: this.#reconcilers.size },
      { standby: 'standing by', leading: 'leading', draining: 'shutting down' }[mode],
    );
    if (mode === 'leading') this.#databases.start();
    if (mode === 'standby') void this.#databases.stop();
    this.#orphans.restart();
    for (const reconciler of this.#reconcilers.values()) reconciler.requeue();
  }
}
