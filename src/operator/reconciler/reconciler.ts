import type { AttemptRun } from '../../executor/attempt/attempt-run.ts';
import type { Executor } from '../../executor/executor.ts';
import type { RuleAttempts, RuleHooks } from '../../executor/attempt/rule-attempts.ts';
import { isSchemaError } from '../../kql/analysis/columns.ts';
import type { Write } from '../../kql/commands/window-query.ts';
import { getHttpStatus, KubeError } from '../../kube/port.ts';
import type { Priority, Task } from '../../kube/work-queue.ts';
import { reportFailure } from '../../kusto/report-failure.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import {
  DESIRED_OWNER_ANNOTATION,
  OPERATOR_NAME,
  OWNER_ANNOTATION,
  type RuleObject,
} from '../../model/api/resource.ts';
import { getTargetKey, type Rule } from '../../model/api/rule.ts';
import { isSameData } from '../../model/same-data.ts';
import type { Status } from '../../model/api/status.ts';
import { type Peer, resolveStandbyPeer } from '../../plan/dependencies/dependencies.ts';
import { describeReadiness } from '../../plan/status/describe.ts';
import { NO_SLOTS, type Plan, planRule } from '../../plan/plan.ts';
import { ResettableTimer } from '../../runtime/clock.ts';
import { LookupCache } from './lookup-cache.ts';
import type { Context } from '../context.ts';
import { getExpandedRule } from './expanded-rule.ts';
import { gatherSnapshot } from './gather.ts';
import { LogLink } from './log-link.ts';
import { decideOwnership, findTargetTable, isOwnedOrNew } from './ownership.ts';
import { type RuleRecord, getStoredStatus } from './record.ts';
import type { Related } from '../controller/relations.ts';
import { RuleCache } from '../controller/rule-cache.ts';
import { StatusWriter } from './status-writer.ts';

const REFUSAL_STATUSES = [400, 403, 422];
const UNREADABLE =
  'The stored status cannot be read, so the rule is left alone. Was it edited by hand, or written by a newer version of the operator?';

/** Reconciles one rule: builds a snapshot, plans, writes the status, then executes the plan. */
export class Reconciler implements Task, Related, RuleHooks {
  readonly key: string;
  readonly cache: RuleCache;
  readonly link: LogLink;
  readonly #context: Context;
  readonly #onGone: () => void;
  readonly #lookupCache: LookupCache;
  readonly #writer: StatusWriter;
  readonly #alarm: ResettableTimer;
  #executing?: { executor: Executor; attempts: RuleAttempts; uid: string };
  #startsSoon = false;
  /** The readers of the rule's table do not wait for a rule that RBAC or an admission policy keeps from starting. */
  #isAnnotationRefused = false;
  #lastNotice?: string;

  constructor(key: string, context: Context, onGone: () => void) {
    const { clock, settings, log } = context;
    this.key = key;
    this.#context = context;
    this.#onGone = onGone;
    this.cache = new RuleCache(settings, clock, (record, sawFinalState) =>
      this.link.onRuleDeleted(record, sawFinalState),
    );
    this.link = new LogLink(context, this.cache, () => this.wake('background'));
    this.#lookupCache = new LookupCache(key, clock, log, () => this.wake('urgent'));
    this.#writer = new StatusWriter(context, this.cache, () => this.#onChange());
    this.#alarm = new ResettableTimer(clock, () => this.wake('normal'));
  }

  /** Whether work is in progress, or is blocked only by work in progress. */
  get busy(): boolean {
    if (!this.#isSynced) return false;
    const isOut =
      this.#context.getExecutor(this.cache.record?.reading.database ?? '')?.endpoint.breaker.cause !== undefined;
    return (
      this.#writer.isFailing || (!isOut && (this.#startsSoon || this.#lookupCache.busy || this.attempts?.busy === true))
    );
  }

  get #isSynced(): boolean {
    const { record } = this.cache;
    return record !== undefined && this.#context.isSynced(record.object.metadata.namespace);
  }

  get uid(): string | undefined {
    return this.cache.record?.object.metadata.uid;
  }

  get attempts(): RuleAttempts | undefined {
    return this.#executing?.attempts;
  }

  get isOwned(): boolean {
    return this.cache.record?.owned ?? false;
  }

  /** To its dependents, a standby rule has the holder's coverage and no request of its own. */
  getPeer(): Peer | undefined {
    const { record } = this.cache;
    const status = record && getStoredStatus(record);
    if (!status) return undefined;
    const rule = getExpandedRule(this.#context, record);
    const selected = record.reading.refusal?.reason !== 'CriteriaNotMatched';
    return resolveStandbyPeer({ rule, status, requests: record.requests, selected }, this.link.listVersions());
  }

  /** A rule whose writes fail gets a lower priority, so that failing rules do not starve a healthy one. */
  wake(priority: Priority): void {
    const { stored, object } = this.cache.record ?? {};
    const isFailing = stored?.backoff !== undefined && stored.observedGeneration === object?.metadata.generation;
    this.#context.queue.add(this, isFailing ? (priority === 'urgent' ? 'retry' : 'background') : priority);
  }

  /** `listed` is true if earlier versions may have been missed. */
  observe(object: RuleObject, listed: boolean): void {
    const reading = this.cache.record?.reading;
    // After etcd is restored from a backup, the current version is older than the cached one.
    if (!this.cache.update(object, !listed, listed && this.#writer.isStale)) return;
    if (this.cache.record?.reading !== reading) this.#context.relations.onSpecChanged();
    this.#onChange('normal');
  }

  observeDeleted(last: RuleObject | undefined, listVersion?: string): void {
    if (this.cache.delete(last, listVersion)) this.#onChange('normal');
  }

  /** The mode, the state of the rule's watch, or the availability of its Kusto cluster has changed. */
  requeue(): void {
    this.#lookupCache.retryNow();
    if (this.#context.mode === 'standby') this.#stopWork();
    this.wake('normal');
  }

  /** The log or the listing of the rule's table has changed. */
  logChanged(): void {
    if (this.cache.record?.stored?.standby) this.#context.relations.onRuleChanged(this);
    // A rule that is acquiring its first ledger must plan before its subscription to the log expires.
    this.wake(this.cache.record?.owned && !this.cache.record.stored?.ledger ? 'urgent' : 'normal');
  }

  maySend({ rule }: Write): boolean {
    const { record } = this.cache;
    const { uid, generation } = record?.object.metadata ?? {};
    return (
      this.#context.mode === 'leading' &&
      record?.owned === true &&
      record.fingerprint !== undefined &&
      this.#isSynced &&
      uid === this.#executing?.uid &&
      generation === rule.generation
    );
  }

  hasDependents(): boolean {
    return this.#context.relations.hasDependents(this);
  }

  onSlotGranted(): void {
    this.wake('urgent');
  }

  onAttemptUpdate({ attempt, verdict: attemptResult }: AttemptRun, what: 'verdict' | 'sent'): void {
    if (what === 'sent' && this.#context.mode === 'draining') this.wake('normal');
    if (what === 'sent' || !attemptResult) return;
    if (attemptResult.state === 'failed' && isSchemaError(attemptResult.reason))
      this.#lookupCache.matchColumnsAgain(attempt);
    if (attemptResult.state === 'written') this.#context.onProgressMade();
    const startsMore =
      attemptResult.state === 'released' ||
      attempt.lane === 'backfill' ||
      (attemptResult.state === 'written' && (attempt.lane !== 'live' || this.hasDependents()));
    this.wake(startsMore && attemptResult.state !== 'unsettled' ? 'urgent' : 'background');
  }

  async run(): Promise<void> {
    const version = this.cache.record?.object.metadata.resourceVersion;
    try {
      this.#alarm.set(await this.#reconcile());
      this.#writer.onRecovered();
    } catch (error) {
      this.attempts?.requestSlots(NO_SLOTS);
      if (!(error instanceof KubeError)) await this.#reportInternalError(error);
      this.#writer.onWriteFailed(error, version);
      this.#alarm.set(this.#writer.backoffMs);
    }
  }

  async #reportInternalError(error: unknown): Promise<void> {
    const statusReason = reportFailure(this.#context.log, { rule: this.key }, error);
    const { record } = this.cache;
    if (record?.owned && this.#isSynced)
      await this.#report(record, statusReason, 0).catch((failure: unknown) =>
        this.#context.onApiFailure(failure, this.key),
      );
  }

  #onChange(priority?: Priority): void {
    this.#writer.onNewVersion();
    const { relations, settings } = this.#context;
    const { record } = this.cache;
    this.#recordReplacing(record?.stored);
    const rule = record?.reading.refusal ? undefined : record?.reading.rule;
    const isEnabled = rule && !rule.suspend && !settings.disabledTables.has(getTargetKey(rule));
    relations.setQuery(this, record?.owned ? rule : undefined);
    relations.setTargetTable(this, record && findTargetTable(record));
    const willRun = record && (this.#isAnnotationRefused ? record.owned : isOwnedOrNew(record));
    relations.setWrittenTable(this, isEnabled && willRun ? rule : undefined);
    relations.onRuleChanged(this);
    if (priority) this.wake(priority);
  }

  #recordReplacing(status: Status | undefined): void {
    this.#context.relations.setReplacing(
      this,
      status?.attempts.some(({ kind }) => kind === 'Replace') ? status.ledger : undefined,
    );
  }

  #stopWork(): void {
    this.attempts?.stop();
    this.#executing = undefined;
    this.#lookupCache.evictAll();
  }

  /** Returns the delay until the next reconcile that is due without an event. */
  async #reconcile(): Promise<number> {
    const { clock, settings, mode } = this.#context;
    const { record } = this.cache;
    const status = record && getStoredStatus(record);
    this.#startsSoon = false;
    if (!record) {
      this.#context.relations.removeRule(this);
      this.#onGone();
    }
    if (!record || mode === 'standby') return this.#scheduleWake(Infinity);
    if (!this.#isSynced) {
      // Commands that were sent are still tracked, so that their outcomes are known when the rule resumes.
      this.attempts?.requestSlots(NO_SLOTS);
      return Infinity;
    }
    if (!status) return this.#scheduleWake(Infinity, record, { reason: 'StatusUnreadable', message: UNREADABLE });
    const { backoffMs } = this.#writer;
    if (backoffMs > 0) {
      this.attempts?.requestSlots(NO_SLOTS);
      return backoffMs;
    }
    if (this.#writer.isStale) this.#context.watchIsBehind();

    const ownership = decideOwnership(
      record,
      status,
      clock.monotonic() - this.cache.ownedSince,
      settings.settleMs,
      clock.now(),
    );
    if (ownership.step === 'ignore') this.link.release(status);
    if (ownership.step === 'ignore' || (ownership.step !== 'run' && mode === 'draining'))
      return this.#scheduleWake(Infinity);
    if (ownership.step === 'report') return this.#report(record, ownership.statusReason, this.#scheduleWake(Infinity));
    if (ownership.step === 'wait') {
      this.#startsSoon = ownership.soon ?? false;
      return this.#scheduleWake(ownership.forMs, record, { reason: 'WaitingForAdxMon', message: ownership.why });
    }
    if (ownership.step === 'run') return this.#advance(record, status);
    await this.#storeOwnerAnnotation(record);
    return Infinity;
  }

  async #storeOwnerAnnotation({ object }: RuleRecord): Promise<void> {
    const annotations = { [OWNER_ANNOTATION]: OPERATOR_NAME, [DESIRED_OWNER_ANNOTATION]: null };
    try {
      this.observe(await this.#context.kube.annotate(object, annotations), false);
    } catch (error) {
      this.#isAnnotationRefused = REFUSAL_STATUSES.includes(getHttpStatus(error));
      this.#onChange();
      throw error;
    }
  }

  #scheduleWake(forMs: number, record?: RuleRecord, notice?: { reason: string; message: string }): number {
    this.#stopWork();
    if (record && notice && notice.message !== this.#lastNotice)
      this.#context.observer.notice(record.object, notice.reason, notice.message);
    this.#lastNotice = notice?.message;
    return forMs;
  }

  /** Reports why the rule does not run, and changes nothing else. */
  async #report(record: RuleRecord, statusReason: StatusReason, againInMs: number): Promise<number> {
    if (!record.stored) return againInMs;
    const status = describeReadiness(
      record.stored,
      statusReason,
      record.object.metadata.generation,
      this.#context.clock.now(),
    );
    if (isSameData(status.conditions, record.stored.conditions)) return againInMs;
    const holdMs = this.#writer.getConditionUpdateDelayMs(record, status);
    if (holdMs > 0) return holdMs;
    await this.#writer.store(record, status);
    return againInMs;
  }

  /** Attempts are tracked in the database they were sent to, which differs from the spec's just after an edit. */
  #follow(record: RuleRecord, { attempts, ledger }: Status): RuleAttempts | undefined {
    const executor = this.#context.getExecutor(
      attempts.length > 0 && ledger ? ledger.database : record.reading.database,
    );
    const { uid } = record.object.metadata;
    if (executor !== this.#executing?.executor || uid !== this.#executing?.uid) {
      this.attempts?.stop();
      this.#executing = executor && { executor, uid, attempts: executor.getAttempts(this) };
    }
    this.attempts?.sync(attempts, ledger);
    return this.attempts;
  }

  async #advance(record: RuleRecord, status: Status): Promise<number> {
    const { clock } = this.#context;
    const attempts = this.#follow(record, status);
    const snapshot = gatherSnapshot(this.#context, this, record, status, this.#lookupCache.facts);
    const planNow = (): Plan => {
      const freeSlots = attempts?.getFreeSlots() ?? NO_SLOTS;
      this.#lookupCache.evictExpired(freeSlots.backfill > 0);
      return planRule({ ...snapshot, lookupResults: this.#lookupCache.facts }, freeSlots);
    };
    let planned = planNow();
    if (attempts?.requestSlots(planned.requestedSlots)) planned = planNow();
    this.#startsSoon = planned.startsSoon;
    // A ledger acquisition needs no status, and the next rule to plan must see it.
    if (planned.ownershipRecord && !planned.ownershipRecord.status) this.link.publish(record, planned.ownershipRecord);
    const askAgainAt = clock.now() + this.#requestLookups(snapshot.rule, planned);
    const nextRunInMs = (): number => Math.min(askAgainAt, planned.wakeAt) - clock.now();

    const mustStore = planned.changed || status !== record.stored;
    const holdMs =
      planned.isConditionOnlyChange && status === record.stored
        ? this.#writer.getConditionUpdateDelayMs(record, planned.status)
        : 0;
    if (holdMs > 0) return Math.min(holdMs, nextRunInMs());
    if (mustStore && status === record.stored && this.#shouldYield(planned)) {
      this.wake('background');
      return nextRunInMs();
    }
    if (mustStore && !(await this.#store(record, planned, attempts))) return 0;
    // The rule may have been deleted while the status write was in flight.
    if (this.cache.record?.object.metadata.uid !== record.object.metadata.uid) return 0;
    this.link.onStatusStored(record, planned, (attempt) => attempts?.runMsOf(attempt));
    if (!mustStore) return nextRunInMs();
    if (planned.unchangedWindows) attempts?.onWindowsUnchanged(planned.unchangedWindows);
    attempts?.sync(planned.status.attempts, planned.status.ledger);
    // The stored status may unblock more work, and no event signals that.
    return planned.continues ? 0 : nextRunInMs();
  }

  /** While claims queue for the API server, a progress report goes last, or is merged into the rule's next claim. */
  #shouldYield({ onlyReportsProgress }: Plan): boolean {
    const { queue, mode } = this.#context;
    return onlyReportsProgress && queue.isBackedUp && mode === 'leading' && !this.hasDependents();
  }

  #requestLookups(rule: Rule | undefined, { lookupRequests, needsAllLedgers }: Plan): number {
    const endpoint = rule && this.#context.getExecutor(rule.database)?.endpoint;
    const log = rule && this.#context.getLedgerLog(rule.database);
    if (!rule || !endpoint || !log || this.#context.mode !== 'leading') return Infinity;
    if (needsAllLedgers) log.subscribeToTable(rule.table);
    return this.#lookupCache.put(lookupRequests, {
      rule,
      endpoint,
      logOf: (database) => this.#context.getLedgerLog(database, rule.database) ?? log,
    });
  }

  async #store(
    record: RuleRecord,
    { status, claims, settled, notices }: Plan,
    attempts: RuleAttempts | undefined,
  ): Promise<boolean> {
    const { observer } = this.#context;
    const finish = attempts?.claim(claims);
    let stored = false;
    this.#recordReplacing(status);
    try {
      stored = await this.#writer.store(record, status);
    } finally {
      finish?.(stored);
      this.#recordReplacing(this.cache.record?.stored);
    }
    if (!stored) return false;
    for (const { attempt, outcome } of settled)
      observer.onWindowSettled(attempt.lane, outcome.state, attempt.windows ?? 1);
    for (const { reason, message } of notices) observer.notice(record.object, reason, message);
    return true;
  }
}
