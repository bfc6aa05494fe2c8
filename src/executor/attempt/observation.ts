// Reads an attempt's outcome from Kusto. It never sends the write.
import type { Endpoint } from '../../kusto/endpoint/endpoint.ts';
import type { Poller } from '../../kusto/endpoint/poller.ts';
import { type Ending, isRejection, type Operation } from '../../kusto/port.ts';
import { formatClientRequestId, getSettleWaitMs } from '../../model/ledger/attempt.ts';
import { DAY, SECOND } from '../../model/time/duration.ts';
import type { Target } from '../../model/api/rule.ts';
import type { Attempt, Lane } from '../../model/api/status.ts';
import { type Clock, sleep } from '../../runtime/clock.ts';
import { type AttemptObservation, isRunning } from './resolve-attempt.ts';

const OPERATIONS_LOG_MS = 15 * DAY;

export interface Timing {
  settleMs: number;
  maxRunMs: number;
}
export interface Sources extends Timing {
  endpoint: Endpoint;
  poller: Poller;
  clock: Clock;
}

export interface Reading extends AttemptObservation {
  /** Kusto shows the operation as live, by its id. */
  running: boolean;
  /** The first of the reads that failed. */
  error?: unknown;
}

const clamp = (value: number, least: number, most: number): number => Math.min(most, Math.max(least, value));

/**
 * The poll delay is proportional to `ageMs`, so a slot idles for about the same fraction of a short or a long
 * operation. Bulk lanes use a smaller fraction, because their next command waits for the result.
 */
export function getPollDelayMs(lane: Lane, ageMs: number, expectedMs: number = 0): number {
  const paced = lane === 'live' ? clamp(ageMs * 0.1, 50, 15 * SECOND) : clamp(ageMs * 0.05, 20, 10 * SECOND);
  return Math.max(paced, Math.min(expectedMs * 0.8 - ageMs, 60 * SECOND));
}

/** Searching the logs costs Kusto more than a poll. */
export function getSearchDelayMs(ageMs: number, untilSettledMs: number): number {
  const paced = clamp(ageMs * 0.1, 500, 30 * SECOND);
  return untilSettledMs > 0 ? Math.min(paced, untilSettledMs) : paced;
}

/** Repeatedly reads the state of one attempt from Kusto. */
export class ObservationReader {
  readonly #sources: Sources;
  readonly #target: Target;
  readonly #beganAt: number;
  readonly #settledAt: number;
  readonly #expectedMs?: number;
  readonly #blocksDependents: boolean;
  #running = true;
  #cancelledAt = Infinity;
  /**
   * Ids of running writes that matched no other attempt after the settle time. Ours is among them, or is not running.
   */
  #suspects?: Set<string>;

  constructor(sources: Sources, attempt: Attempt, target: Target, blocksDependents: boolean, expectedMs?: number) {
    this.#blocksDependents = blocksDependents;
    this.#sources = sources;
    this.#target = target;
    this.#expectedMs = expectedMs;
    this.#beganAt = sources.clock.monotonic();
    this.#settledAt = this.#beganAt + getSettleWaitMs(attempt, sources.settleMs);
  }

  /** Waits until the next poll is due, then reads. A failed read does not stop the others, which may be sufficient. */
  async readNext(attempt: Attempt, isOverdue: () => boolean, isStopped: () => boolean): Promise<Reading> {
    const { poller, clock } = this.#sources;
    const now = clock.monotonic();
    const reading: Reading = {
      settleTimePassed: now >= this.#settledAt,
      outOfTime: false,
      hasSuspects: false,
      tagPresent: false,
      running: false,
      isComplete: true,
    };
    const failed = (error: unknown): undefined =>
      void Object.assign(reading, { error: reading.error ?? error, isComplete: false });
    const searchDelay = getSearchDelayMs(now - this.#beganAt, this.#settledAt - now);
    // Lost writes have no id or tag to search for, so nothing can be read before the settle time has passed.
    if (attempt.kind === 'Lost' && !reading.settleTimePassed) return sleep(clock, searchDelay).then(() => reading);
    const { operationId } = attempt;
    if (operationId !== undefined) {
      const delayMs = this.#running ? getPollDelayMs(attempt.lane, now - this.#beganAt, this.#expectedMs) : searchDelay;
      reading.ending = await poller
        .pollOperation(this.#target.database, operationId, delayMs, this.#running, this.#blocksDependents)
        .catch(failed);
    }
    reading.running = this.#running = reading.ending !== undefined && isRunning(reading.ending);
    if (isStopped() || reading.ending?.state === 'Completed' || (reading.running && !isOverdue())) return reading;
    if (reading.error !== undefined && (await this.#hasTag(attempt).catch(failed)))
      return { ...reading, tagPresent: true };

    if (!reading.ending) {
      const { error, ...found } = await this.#searchLogs(
        attempt,
        reading.settleTimePassed,
        operationId === undefined ? searchDelay : 0,
      );
      Object.assign(reading, found);
      // A terminal state makes earlier failed reads irrelevant.
      if (found.ending && !isRunning(found.ending)) reading.isComplete = true;
      else if (error !== undefined) failed(error);
    }
    if (isStopped()) return reading;
    if (isOverdue()) reading.outOfTime = (await this.#cancel(attempt, reading.ending).catch(failed)) ?? true;
    reading.tagPresent = (await this.#hasTag(attempt).catch(failed)) ?? false;
    return reading;
  }

  async #hasTag({ kind, tag }: Attempt): Promise<boolean> {
    // A Replace writes no tag, and a tag found for its range may belong to the old rows.
    return (
      kind !== 'Replace' &&
      tag !== undefined &&
      this.#sources.endpoint.lookUp.outcome((kusto) => kusto.hasTag(this.#target, tag))
    );
  }

  async #searchLogs(
    attempt: Attempt,
    hasSettled: boolean,
    delayMs: number,
  ): Promise<{ ending?: Ending; hasSuspects: boolean; error?: unknown }> {
    const { poller, settleMs, maxRunMs } = this.#sources;
    // The margins of one settle time allow for Kusto's clock differing from the claimant's.
    const since =
      attempt.claimedAt -
      settleMs -
      { Append: 0, Replace: 0, Lost: maxRunMs, Inherited: OPERATIONS_LOG_MS }[attempt.kind];
    const until = attempt.sendBy + 1.5 * settleMs;
    const { ending, operations, error } = await poller.searchLogs(
      this.#target.database,
      { clientRequestId: formatClientRequestId(attempt), operationId: attempt.operationId, since },
      delayMs,
    );
    if (!hasSettled || attempt.kind === 'Inherited' || error !== undefined)
      return { ending, error, hasSuspects: false };
    const couldBeOurs = (operation: Operation): boolean =>
      isRunning(operation) &&
      /append|update/i.test(operation.name) &&
      operation.startedOn >= since &&
      operation.startedOn <= until &&
      (poller.explained.get(operation.id) ?? attempt.id) === attempt.id &&
      (this.#suspects?.has(operation.id) ?? true);
    this.#suspects = new Set(operations.filter(couldBeOurs).map(({ id }) => id));
    return { ending, hasSuspects: this.#suspects.size > 0 };
  }

  /** Cancels an overdue operation once. Returns true if there is nothing more to wait for. */
  async #cancel({ operationId }: Attempt, ending: Ending | undefined): Promise<boolean> {
    const { endpoint, clock, settleMs } = this.#sources;
    if (operationId === undefined || (ending && !isRunning(ending))) return true;
    if (this.#cancelledAt === Infinity) {
      await endpoint.lookUp
        .outcome((kusto) => kusto.cancel(this.#target.database, operationId))
        .catch((error: unknown) => {
          if (!isRejection(error)) throw error;
        });
      this.#cancelledAt = clock.monotonic();
    }
    return clock.monotonic() - this.#cancelledAt > settleMs;
  }
}
