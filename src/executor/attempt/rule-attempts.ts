import type { Write } from '../../kql/commands/window-query.ts';
import type { AttemptResult } from '../../model/ledger/attempt.ts';
import {
  adjustSizeAfterCheck,
  adjustSizeAfterCount,
  adjustSizeAfterFailure,
  adjustSizeAfterSuccess,
  type BatchSize,
  FIRST_BATCH_SIZE,
} from '../../model/ledger/batching.ts';
import { MINUTE } from '../../model/time/duration.ts';
import type { Target } from '../../model/api/rule.ts';
import { type Attempt, type Lane, LANES, type Status } from '../../model/api/status.ts';
import type { Claim, Slots } from '../../plan/snapshot.ts';
import { AttemptRun, type RunContext, type RunOwner } from './attempt-run.ts';
import type { Slot, SlotClient, WriteSpeed } from '../slots/pool.ts';

// Evicting an unsent claim is safe: it is then in doubt, like another process's claim.
const MAX_REMEMBERED_UNSENT = 100;
/** A window whose write takes longer than this, or than the rule's interval, is slow. */
const SLOW_WRITE_MS = MINUTE;

export interface RuleHooks {
  readonly key: string;
  maySend(write: Write): boolean;
  hasDependents(): boolean;
  /** Called when a slot is granted that only a new claim can use. */
  onSlotGranted(): void;
  onAttemptUpdate(run: AttemptRun, what: 'verdict' | 'sent'): void;
}

/** One rule's attempts on one endpoint, and the slots granted for its next claims. */
export class RuleAttempts implements SlotClient, RunOwner {
  #batchSize: BatchSize = FIRST_BATCH_SIZE;
  #sizedQueryHash?: string;
  intervalMs = 0;
  failureCount = 0;
  readonly key: string;
  readonly #context: RunContext;
  readonly #hooks: RuleHooks;
  readonly #runs = new Map<string, AttemptRun>();
  #unsent: string[] = [];
  #free: Slot[] = [];
  /** Slots requested for new claims, in addition to the free ones. */
  #missingSlots: Partial<Slots> = {};
  #isRequesting = false;
  #lastRun?: { windows: number; runMs: number };

  constructor(context: RunContext, hooks: RuleHooks) {
    this.#context = context;
    this.#hooks = hooks;
    this.key = hooks.key;
  }

  /** Whether any attempt is in progress that could still end without user action. */
  get busy(): boolean {
    return this.#runs
      .values()
      .some(
        ({ verdict: attemptResult }) =>
          !attemptResult || (attemptResult.state === 'unsettled' && !attemptResult.unknown),
      );
  }

  get sending(): boolean {
    return this.#runs.values().some(({ state }) => state === 'sending');
  }

  getFreeSlots(): Slots {
    const count = (lane: Lane): number => this.#free.filter((slot) => slot.lane === lane).length;
    return { live: count('live'), 'catch-up': count('catch-up'), backfill: count('backfill') };
  }

  getAttemptResult({ id }: Attempt): AttemptResult | undefined {
    return this.#unsent.includes(id) ? { state: 'released' } : this.#runs.get(id)?.verdict;
  }

  /** Tracks the attempts that other processes claimed, and drops those that are no longer in `attempts`. */
  sync(attempts: readonly Attempt[], target: Target | undefined): void {
    for (const [id, run] of this.#runs) {
      if (attempts.some((attempt) => attempt.id === id)) run.reviewState();
      else this.#drop(run);
    }
    for (const attempt of target ? attempts : []) {
      const known = this.#runs.get(attempt.id);
      if (known && known.attempt.operationId === undefined) known.learnOperationId(attempt.operationId);
      if (!known && target && !this.#unsent.includes(attempt.id)) this.#add(attempt).adopt(target);
    }
  }

  /** Requests slots, and releases surplus ones. Returns true if more were granted during the call. */
  requestSlots(requestedSlots: Slots): boolean {
    const had = this.getFreeSlots();
    this.#missingSlots = Object.fromEntries(LANES.map((lane) => [lane, requestedSlots[lane] - had[lane]]));
    const spare = LANES.flatMap((lane) => this.#free.filter((slot) => slot.lane === lane).slice(requestedSlots[lane]));
    this.#free = this.#free.filter((slot) => !spare.includes(slot));
    const kept = this.#free.length;
    this.#isRequesting = true;
    this.onSlotsChanged();
    for (const slot of spare) slot.release();
    this.#isRequesting = false;
    return this.#free.length > kept;
  }

  /**
   * Registers a plan's claims, each with a free slot if it is due. Call the returned function once it is known whether
   * they were stored.
   */
  claim(claims: readonly Claim[]): (stored: boolean) => void {
    const runs = claims.map(({ attempt, write }) => {
      const index = this.#free.findIndex(({ lane }) => lane === attempt.lane);
      const run = this.#add(attempt);
      this.intervalMs = write.rule.intervalMs;
      run.claim(
        write,
        index < 0 ? undefined : this.#free.splice(index, 1)[0],
        this.#lastRun?.windows === (attempt.windows ?? 1) ? this.#lastRun.runMs : undefined,
      );
      return run;
    });
    return (stored) => runs.forEach((run) => (stored ? run.claimStored() : this.#drop(run)));
  }

  /** Sizes grow again for another query, whose cost is unknown. */
  getBatchSize(queryHash: string | undefined): BatchSize {
    if (queryHash !== this.#sizedQueryHash) [this.#batchSize, this.#sizedQueryHash] = [FIRST_BATCH_SIZE, queryHash];
    return this.#batchSize;
  }

  onWindowsUnchanged(windows: number): void {
    this.#batchSize = adjustSizeAfterCheck(this.#batchSize, windows);
  }

  /** Updates the batch size from the row count that Kusto reported for a command. */
  onRowsCounted(windows: number, rows: number): void {
    this.#batchSize = adjustSizeAfterCount(this.#batchSize, windows, rows);
  }

  /**
   * Whether an operation id should be stored. Only a long operation justifies a status write, unless `evenIfShort` is
   * set, as at shutdown.
   */
  hasIdToSave({ attempts }: Status, evenIfShort: boolean): boolean {
    return attempts.some(({ id, operationId }) => {
      const run = operationId === undefined ? this.#runs.get(id) : undefined;
      return run?.attempt.operationId !== undefined && (evenIfShort || run.idIsWorthSaving);
    });
  }

  getOperationId({ id }: Attempt): string | undefined {
    return this.#runs.get(id)?.attempt.operationId;
  }

  runMsOf({ id }: Attempt): number | undefined {
    return this.#runs.get(id)?.runMs;
  }

  /** Stops tracking all attempts, and releases all slots and slot requests. */
  stop(): void {
    this.sync([], undefined);
    this.requestSlots({ live: 0, 'catch-up': 0, backfill: 0 });
  }

  getWriteSpeed(): WriteSpeed {
    const now = this.#context.clock.now();
    const outlasts = (runMs: number, windows: number = 1): boolean =>
      runMs / windows > Math.min(this.intervalMs || Infinity, SLOW_WRITE_MS);
    if (this.#lastRun && outlasts(this.#lastRun.runMs, this.#lastRun.windows)) return 'slow';
    const hasSlowRun = this.#runs
      .values()
      .some(
        ({ state, sentAt, attempt }) =>
          state === 'running' && attempt.lane !== 'backfill' && outlasts(now - sentAt, attempt.windows),
      );
    return hasSlowRun ? 'slow' : this.#lastRun ? 'fast' : 'unknown';
  }

  // A due attempt gets the slot directly, so that no status write is needed between a window's close and its send.
  onGranted(slot: Slot): void {
    const held = slot.lane === 'live' ? this.#runs.values().find((run) => run.isDue) : undefined;
    if (held) return held.reviewState(slot);
    this.#free.push(slot);
    this.#missingSlots = { ...this.#missingSlots, [slot.lane]: (this.#missingSlots[slot.lane] ?? 0) - 1 };
    if (!this.#isRequesting) this.#hooks.onSlotGranted();
  }

  onSlotsChanged(): void {
    for (const lane of LANES) {
      const due =
        lane === 'live'
          ? this.#runs
              .values()
              .filter((run) => run.isDue)
              .toArray().length
          : 0;
      this.#context.slots.requestSlots(this, lane, Math.max(0, this.#missingSlots[lane] ?? 0) + due);
    }
  }

  maySend(write: Write): boolean {
    return this.#hooks.maySend(write);
  }

  hasDependents(): boolean {
    return this.#hooks.hasDependents();
  }

  onAttemptUpdate(run: AttemptRun, what: 'verdict' | 'sent'): void {
    const { attempt, verdict: attemptResult, runMs } = run;
    const windows = attempt.windows ?? 1;
    if (runMs !== undefined) {
      // Tracks the fastest recent run: it drops immediately and rises slowly, because a late poll inflates `runMs`.
      this.#lastRun = {
        windows,
        runMs: this.#lastRun?.windows === windows ? Math.min(runMs, this.#lastRun.runMs * 1.25) : runMs,
      };
      if (attempt.lane !== 'live') this.#batchSize = adjustSizeAfterSuccess(this.#batchSize, windows, runMs);
    }
    if (attempt.lane !== 'backfill' && (attemptResult?.state === 'failed' || attemptResult?.state === 'written'))
      this.failureCount = attemptResult.state === 'failed' && attempt.kind !== 'Lost' ? this.failureCount + 1 : 0;
    if (attemptResult?.state === 'failed') this.#batchSize = adjustSizeAfterFailure(this.#batchSize, attempt, windows);
    this.#hooks.onAttemptUpdate(run, what);
  }

  #add(attempt: Attempt): AttemptRun {
    const run = new AttemptRun(this.#context, this, attempt);
    this.#runs.set(attempt.id, run);
    return run;
  }

  #drop(run: AttemptRun): void {
    // The claim may be stored, now or by a status write still in flight, but it will never be sent.
    if (run.state === 'claimed' || run.state === 'held')
      this.#unsent = [...this.#unsent, run.attempt.id].slice(-MAX_REMEMBERED_UNSENT);
    this.#runs.delete(run.attempt.id);
    run.stop();
  }
}
