import { COLUMNS_CHANGED, isUpdateConflict } from '../../kql/analysis/columns.ts';
import type { Write } from '../../kql/commands/window-query.ts';
import { getFailureKind, KustoError } from '../../kusto/port.ts';
import { reportFailure } from '../../kusto/report-failure.ts';
import { formatClientRequestId, type Outcome, type AttemptResult } from '../../model/ledger/attempt.ts';
import { computeBackoffMs } from '../../model/ledger/backoff.ts';
import { SECOND } from '../../model/time/duration.ts';
import { getCloseTime } from '../../model/time/grid.ts';
import { formatRange } from '../../model/time/ranges.ts';
import type { Target } from '../../model/api/rule.ts';
import type { Attempt } from '../../model/api/status.ts';
import { getErrorMessage } from '../../model/text.ts';
import { ResettableTimer, sleep } from '../../runtime/clock.ts';
import type { Logger } from '../../runtime/logger.ts';
import { ObservationReader, type Reading, type Sources } from './observation.ts';
import type { Slot, SlotPool } from '../slots/pool.ts';
import { resolveAttempt } from './resolve-attempt.ts';

// Storing the id of a shorter operation is not worth a status write: the claim alone is enough to recover.
const SAVE_ID_AFTER_MS = 3 * SECOND;
const MAX_RETRY_DELAY_MS = 30 * SECOND;

/**
 * | State   | Waits for                        | Deadline           | Then                     |
 * |---------|----------------------------------|--------------------|--------------------------|
 * | claimed | the status write                 | the call's         | released                 |
 * | held    | its window's close, and a slot   | the claim's sendBy | released                 |
 * | sending | Kusto's reply                    | the claim's sendBy | inDoubt                  |
 * | running | the operation's end              | --max-run-time     | cancelled, then unknown  |
 * | inDoubt | a tag, or a row in Kusto's logs  | --max-run-time     | unknown, and Stalled     |
 */
export type State = 'claimed' | 'held' | 'sending' | 'running' | 'inDoubt' | 'ended';

export interface RunContext extends Sources {
  slots: SlotPool;
  log: Logger;
}

/** Callbacks to the rule that owns the attempt. */
export interface RunOwner {
  readonly key: string;
  /** Whether the rule would still claim `write`. */
  maySend(write: Write): boolean;
  hasDependents(): boolean;
  /** Called when a held attempt becomes due, or stops being due. */
  onSlotsChanged(): void;
  /** Called when the result changes, the operation id should be stored, or the write has been sent. */
  onAttemptUpdate(run: AttemptRun, what: 'verdict' | 'sent'): void;
}

/** One attempt and its slot, from the claim to the outcome. A write is sent at most once, and only by its claimant. */
export class AttemptRun {
  state: State = 'claimed';
  attempt: Attempt;
  /** Undefined until the first result is known. */
  verdict?: AttemptResult;
  idIsWorthSaving = false;
  /** How long a write that this process sent took to complete. */
  runMs?: number;
  /** By the wall clock; the latest possible time if another process sent it. */
  sentAt: number;
  readonly #context: RunContext;
  readonly #owner: RunOwner;
  #slot?: Slot;
  /** Set until the write is sent. */
  #claim?: { write: Write; remainingMs: () => number; alarm: ResettableTimer; expectedMs?: number };

  constructor(context: RunContext, owner: RunOwner, attempt: Attempt) {
    this.#context = context;
    this.#owner = owner;
    this.attempt = attempt;
    this.sentAt = attempt.sendBy;
  }

  /** Whether it is held, and lacks only a slot. */
  get isDue(): boolean {
    return this.state === 'held' && this.#getTimeToCloseMs() <= 0;
  }

  /** Called before this process stores the claim. `slot` is undefined if the window has not closed yet. */
  claim(write: Write, slot: Slot | undefined, expectedMs?: number): void {
    const { clock } = this.#context;
    const wall = clock.unchecked ?? clock;
    const lifeMs = this.attempt.sendBy - clock.now();
    const [monotonicEnd, wallEnd] = [clock.monotonic() + lifeMs, wall.now() + lifeMs];
    // The claim expires on either clock: the wall clock can jump back, and the monotonic one stops during system sleep.
    const remainingMs = (): number =>
      this.state === 'ended' ? 0 : Math.min(monotonicEnd - clock.monotonic(), wallEnd - wall.now());
    this.#slot = slot;
    this.#claim = { write, remainingMs, expectedMs, alarm: new ResettableTimer(clock, () => this.reviewState()) };
  }

  claimStored(): void {
    this.state = 'held';
    this.#debug('claimed');
    this.reviewState();
  }

  /** Sends a held attempt if it is due and has a slot, and releases it if it may no longer be sent. */
  reviewState(slot: Slot | undefined = this.#slot): void {
    const claim = this.#claim;
    if (this.state !== 'held' || !claim) return;
    this.#slot = slot;
    const { settleMs, endpoint } = this.#context;
    // An aborted send is in doubt for the whole settle time, so a claim that is about to expire is released instead.
    const spareMs = claim.remainingMs() - settleMs / 10;
    if (spareMs <= 0 || !this.#owner.maySend(claim.write) || endpoint.breaker.cause !== undefined)
      return this.#end({ state: 'released' });
    const untilCloseMs = this.#getTimeToCloseMs();
    if (slot && untilCloseMs <= 0) return void this.#send(claim);
    claim.alarm.set(untilCloseMs > 0 ? untilCloseMs : spareMs);
    if (untilCloseMs <= 0) this.#owner.onSlotsChanged();
  }

  /** Tracks an attempt that another process claimed. */
  adopt(target: Target): void {
    this.state = 'inDoubt';
    this.learnOperationId(this.attempt.operationId);
    void this.#follow(target);
  }

  learnOperationId(operationId: string | undefined): void {
    if (operationId === undefined || this.state === 'ended') return;
    this.attempt = { ...this.attempt, operationId };
    this.#context.poller.explained.set(operationId, this.attempt.id);
  }

  /** Stops tracking the attempt in any state, and releases its slot. No further Kusto calls are made. */
  stop(): void {
    this.state = 'ended';
    this.#claim?.alarm.set(Infinity);
    this.#claim = undefined;
    this.#slot?.release();
    this.#context.poller.explained.delete(this.attempt.operationId ?? '');
  }

  #getTimeToCloseMs(): number {
    return this.#claim ? getCloseTime(this.#claim.write.rule, this.attempt) - this.#context.clock.now() : 0;
  }

  async #send({
    write,
    remainingMs,
    alarm,
    expectedMs,
  }: {
    write: Write;
    remainingMs: () => number;
    alarm: ResettableTimer;
    expectedMs?: number;
  }): Promise<void> {
    const { endpoint, clock, slots, log } = this.#context;
    alarm.set(Infinity);
    [this.state, this.sentAt, this.#claim] = ['sending', clock.now(), undefined];
    this.#debug('sending');
    const misfit = write.rule.reads.columnsMayVary ? await this.#checkColumns(write) : undefined;
    if (misfit) return this.#end(misfit);
    let lostReply: string | undefined;
    try {
      this.learnOperationId(
        await endpoint.call((kusto) =>
          kusto.send(write, { clientRequestId: formatClientRequestId(this.attempt), remainingMs }),
        ),
      );
    } catch (error) {
      const kind = getFailureKind(error);
      if (kind === 'throttled') slots.onThrottled(getErrorMessage(error));
      if (kind === 'throttled' || kind === 'expired') return this.#end({ state: 'released' });
      if (kind !== 'uncertain' && kind !== 'unreadable')
        return this.#end({
          state: 'failed',
          reason: getErrorMessage(error),
          permanent: kind === 'refused' || kind === 'limit',
        });
      lostReply = reportFailure(log, this.#getLogFields(), error).message;
    }
    if (this.state !== 'sending') return;
    this.#transitionTo(lostReply === undefined ? 'running' : 'inDoubt');
    this.#owner.onAttemptUpdate(this, 'sent');
    return this.#follow({ database: write.rule.database, table: write.rule.table }, expectedMs, lostReply);
  }

  /** If a table's types repeat, Kusto may not detect that a new column has the position of another writer's column. */
  async #checkColumns({ rule, projection }: Write): Promise<Outcome | undefined> {
    try {
      const columns = await this.#context.endpoint.call((kusto) => kusto.getTableColumns(rule));
      const hasChanged = columns?.some(({ name }, position) => name !== projection[position]?.column);
      return hasChanged ? { state: 'failed', reason: COLUMNS_CHANGED, permanent: false } : undefined;
    } catch (error) {
      return { state: 'failed', reason: getErrorMessage(error), permanent: false };
    }
  }

  #transitionTo(state: 'running' | 'inDoubt'): void {
    this.state = state;
    // A write in doubt must not block other rules. If it is running, Kusto's capacity counts it.
    if (state === 'inDoubt') this.#slot?.release();
  }

  async #follow(target: Target, expectedMs?: number, lostReply?: string): Promise<void> {
    const { clock, slots, maxRunMs } = this.#context;
    const blocksDependents = this.attempt.lane !== 'backfill' && this.#owner.hasDependents();
    const reader = new ObservationReader(this.#context, this.attempt, target, blocksDependents, expectedMs);
    const beganAt = this.state === 'running' ? clock.monotonic() : undefined;
    const isOverdue = (): boolean => clock.now() - this.sentAt > maxRunMs;
    for (let failures = 0; !this.#hasEnded();) {
      const reading = await reader.readNext(this.attempt, isOverdue, () => this.#hasEnded());
      if (this.#hasEnded()) return;
      if (reading.ending?.state === 'Throttled') slots.onThrottled(reading.ending.reason);
      const attemptResult = resolveAttempt(this.attempt, reading);
      if (attemptResult.state === 'written' && beganAt !== undefined) this.runMs = clock.monotonic() - beganAt;
      if (attemptResult.state === 'written' || reading.running) slots.onAccepted(attemptResult.state === 'written');
      failures = reading.error === undefined ? 0 : failures + 1;
      const lastError = this.#report(reading, failures);
      if (attemptResult.state === 'failed' && lostReply !== undefined)
        return this.#end({ ...attemptResult, reason: `${attemptResult.reason} Sending it failed with: ${lostReply}` });
      if (attemptResult.state !== 'unsettled') return this.#end(attemptResult);
      this.#reportProgress({ ...attemptResult, lastError }, reading.running);
      if (failures > 0) await sleep(clock, computeBackoffMs(failures - 2, this.attempt.id, MAX_RETRY_DELAY_MS));
    }
  }

  #hasEnded(): boolean {
    return this.state === 'ended';
  }

  /**
   * Logs the second consecutive failed read, or the first if the fault is ours. From the second, returns the error for
   * status.
   */
  #report({ error }: Reading, failures: number): string | undefined {
    if (failures === 0) return undefined;
    const isOurs = !(error instanceof KustoError) || error.kind === 'unreadable';
    if (failures === (isOurs ? 1 : 2)) reportFailure(this.#context.log, this.#getLogFields(), error);
    return failures >= 2 ? getErrorMessage(error) : undefined;
  }

  #reportProgress(attemptResult: AttemptResult & { state: 'unsettled' }, running: boolean): void {
    this.#transitionTo(running && !attemptResult.unknown ? 'running' : 'inDoubt');
    const worthSaving =
      this.attempt.operationId !== undefined && this.#context.clock.now() - this.sentAt >= SAVE_ID_AFTER_MS;
    const earlier =
      this.verdict?.state === 'unsettled' ? this.verdict : { unknown: this.attempt.unknown, lastError: undefined };
    const isChange =
      worthSaving !== this.idIsWorthSaving ||
      attemptResult.unknown !== earlier.unknown ||
      !attemptResult.lastError !== !earlier.lastError;
    this.verdict = {
      ...attemptResult,
      lastError: attemptResult.lastError && (earlier.lastError ?? attemptResult.lastError),
    };
    this.idIsWorthSaving = worthSaving;
    if (attemptResult.unknown === 'PartiallySucceeded')
      this.attempt = { ...this.attempt, unknown: attemptResult.unknown };
    if (isChange) this.#owner.onAttemptUpdate(this, 'verdict');
  }

  #end(outcome: Outcome): void {
    if (this.#hasEnded()) return;
    this.verdict =
      outcome.state === 'failed' && isUpdateConflict(outcome.reason) ? { ...outcome, permanent: false } : outcome;
    this.#debug('ended', outcome);
    this.stop();
    this.#owner.onAttemptUpdate(this, 'verdict');
  }

  #getLogFields(): object {
    const { id, lane, kind, operationId } = this.attempt;
    return { rule: this.#owner.key, attempt: id, lane, kind, range: formatRange(this.attempt), operationId };
  }

  #debug(message: string, outcome?: Outcome): void {
    const { log } = this.#context;
    if (log.isLevelEnabled?.('debug') ?? true) log.debug({ ...this.#getLogFields(), outcome }, `attempt ${message}`);
  }
}
