import { SECOND } from '../../model/time/duration.ts';
import { encodeStatus, type Status } from '../../model/api/status.ts';
import { getHttpStatus, KubeError, getRetryAfterMs } from '../../kube/port.ts';
import { getRuleKey } from '../../model/api/resource.ts';
import { isSameData } from '../../model/same-data.ts';
import { computeBackoffMs } from '../../model/ledger/backoff.ts';
import type { Context } from '../context.ts';
import type { RuleRecord } from './record.ts';
import type { RuleCache } from '../controller/rule-cache.ts';

const WATCH_TIMEOUT_MS = 5 * SECOND;
// Two operators that share a rule by mistake may write different conditions. This rate-limits their overwrites.
const MIN_CONDITION_UPDATE_INTERVAL_MS = 10 * SECOND;
// Each link that a chain completes moves the root of every rule below it, which would take quadratically many writes.
const MIN_ROOT_UPDATE_INTERVAL_MS = 5 * SECOND;

/** Writes one rule's status, and backs off after failures. */
export class StatusWriter {
  /** A write conflicted, and the watch has not yet delivered the conflicting version. */
  isStale = false;
  readonly #context: Context;
  readonly #cache: RuleCache;
  readonly #onStored: () => void;
  #lastWrite = { version: '', at: -Infinity };
  #failures = 0;
  #retryAt = 0;

  constructor(context: Context, cache: RuleCache, onStored: () => void) {
    this.#context = context;
    this.#cache = cache;
    this.#onStored = onStored;
  }

  /** How long until another write may be tried. */
  get backoffMs(): number {
    return this.#retryAt - this.#context.clock.monotonic();
  }

  get isFailing(): boolean {
    return this.isStale || this.#failures > 0;
  }

  /** How long a write that changes only conditions and `blockedBy` must wait. */
  getConditionUpdateDelayMs({ object, stored }: RuleRecord, { blockedBy }: Status): number {
    if (stored?.observedGeneration !== object.metadata.generation) return 0;
    const sinceWriteMs = this.#context.clock.monotonic() - this.#lastWrite.at;
    if (object.metadata.resourceVersion !== this.#lastWrite.version)
      return MIN_CONDITION_UPDATE_INTERVAL_MS - sinceWriteMs;
    const movesRoot = blockedBy !== undefined && stored.blockedBy !== undefined && blockedBy !== stored.blockedBy;
    return movesRoot ? MIN_ROOT_UPDATE_INTERVAL_MS - sinceWriteMs : 0;
  }

  /** Writes the status if the rule is unchanged. Returns false if it was planned from a pruned spec. */
  async store(record: RuleRecord, status: Status): Promise<boolean> {
    const { kube, clock, observer } = this.#context;
    const reply = await kube.writeStatus(record.object, encodeStatus(status));
    this.#lastWrite = { version: reply.metadata.resourceVersion, at: clock.monotonic() };
    if (this.#cache.update(reply, true, false, status)) this.#onStored();
    if (record.stored) observer.onStatusWritten(record.object, record.stored, status);
    // Only a current CRD accepts the write, so the reply has the whole spec.
    return isSameData(reply.spec, record.object.spec);
  }

  /** `version` is the one that the failed call was made on. */
  onWriteFailed(error: unknown, version: string | undefined): void {
    const { clock } = this.#context;
    if ([404, 409].includes(getHttpStatus(error))) {
      this.isStale = version === this.#cache.record?.object.metadata.resourceVersion;
      this.#retryAt = this.isStale ? clock.monotonic() + WATCH_TIMEOUT_MS : 0;
      return;
    }
    if (error instanceof KubeError)
      this.#context.onApiFailure(error, this.#cache.record && getRuleKey(this.#cache.record.object.metadata));
    this.#failures += 1;
    this.#retryAt =
      clock.monotonic() +
      Math.max(getRetryAfterMs(error), computeBackoffMs(this.#failures, clock.uuid(), 20 * SECOND) / 4);
  }

  /** A reconcile has ended without an error. One that only waited out the backoff does not count. */
  onRecovered(): void {
    if (this.backoffMs <= 0) this.#failures = 0;
  }

  onNewVersion(): void {
    this.isStale = false;
    this.#retryAt = 0;
  }
}
