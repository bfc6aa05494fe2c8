import { SECOND } from '../model/time/duration.ts';
import type { RuleName } from '../model/api/resource.ts';
import { ResettableTimer, type Clock, sleep } from '../runtime/clock.ts';
import { getHttpStatus, type Kube, type Lease, getRetryAfterMs } from './port.ts';

// Short, because a second leader only wastes calls: claims, not the lease, prevent duplicate writes.
const LEASE_SECONDS = 10;
const RENEW_INTERVAL_MS = 2 * SECOND;
const POLL_INTERVAL_MS = SECOND;

export interface ElectorOptions extends RuleName {
  identity: string;
  kube: Kube;
  clock: Clock;
  onChange: () => void;
  onError: (error: unknown) => void;
}

/**
 * Leader election on a Lease. It expires when this process has observed no change for its duration, regardless of its
 * timestamps.
 */
export class LeaderElector {
  leading = false;
  readonly #options: ElectorOptions;
  readonly #expiry: ResettableTimer;
  #seen?: { lease: Lease; since: number };
  #turn: Promise<void> = Promise.resolve();
  #stopped = false;

  constructor(options: ElectorOptions) {
    this.#options = options;
    this.#expiry = new ResettableTimer(options.clock, () => this.#setLeading(false));
  }

  start(): void {
    void this.#loop();
  }

  /** Releases the lease, so that a standby need not wait for it to expire. */
  async stop(): Promise<void> {
    const { kube, clock, identity } = this.#options;
    this.#stopped = true;
    const release = async (): Promise<void> => {
      await this.#turn;
      if (this.#seen?.lease.holder === identity)
        await kube
          .writeLease(this.#options, { ...this.#seen.lease, holder: '' })
          .catch((error: unknown) => this.#report(error));
    };
    await Promise.race([release(), sleep(clock, 2 * SECOND)]);
    this.#setLeading(false);
  }

  async #loop(): Promise<void> {
    const { clock } = this.#options;
    while (!this.#stopped) {
      let askedMs = 0;
      this.#turn = this.#contend().catch((error: unknown) => {
        // The last write may have succeeded although its response was lost, so the lease is read again.
        if (this.leading) this.#seen = undefined;
        askedMs = getRetryAfterMs(error);
        this.#report(error);
      });
      await this.#turn;
      await sleep(clock, Math.max(askedMs, this.leading && this.#seen ? RENEW_INTERVAL_MS : POLL_INTERVAL_MS));
    }
  }

  async #contend(): Promise<void> {
    const { kube, clock, identity } = this.#options;
    const lease = this.leading && this.#seen ? this.#seen.lease : await kube.readLease(this.#options);
    if (lease && lease.resourceVersion !== this.#seen?.lease.resourceVersion)
      this.#seen = { lease, since: clock.monotonic() };
    const ours = lease?.holder === identity;
    const heldByAnother =
      lease?.holder && !ours && clock.monotonic() - (this.#seen?.since ?? 0) < lease.durationSeconds * SECOND;
    if (heldByAnother || this.#stopped) return this.#setLeading(false);

    const [now, askedAt] = [clock.now(), clock.monotonic()];
    const written = await kube.writeLease(this.#options, {
      resourceVersion: lease?.resourceVersion,
      holder: identity,
      durationSeconds: LEASE_SECONDS,
      acquiredAt: ours ? lease.acquiredAt : now,
      renewedAt: now,
      transitions: (lease?.transitions ?? -1) + (ours ? 0 : 1),
    });
    this.#seen = { lease: written, since: askedAt };
    const leftMs = askedAt + LEASE_SECONDS * SECOND - clock.monotonic();
    this.#expiry.set(leftMs);
    this.#setLeading(leftMs > 0);
  }

  #report(error: unknown): void {
    if (getHttpStatus(error) !== 409) this.#options.onError(error);
  }

  #setLeading(leading: boolean): void {
    if (leading === this.leading) return;
    this.leading = leading;
    this.#options.onChange();
  }
}
