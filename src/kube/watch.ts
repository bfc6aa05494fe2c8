import { SECOND } from '../model/time/duration.ts';
import { getRuleKey, type RuleObject } from '../model/api/resource.ts';
import { computeBackoffMs } from '../model/ledger/backoff.ts';
import { type Clock, sleep } from '../runtime/clock.ts';
import { CrdOutdatedError, getHttpStatus, type Kube, getRetryAfterMs, type Scope, type WatchEvent } from './port.ts';

const MIN_RELIST_INTERVAL_MS = 10 * SECOND;

/**
 * Only `synced` means that the rules were read under a CRD with every field. `unavailable` means forbidden, or never
 * listed.
 */
export type WatchState = 'starting' | 'synced' | 'unavailable' | 'crd-outdated';

export interface WatchOptions {
  scope: Scope;
  kube: Kube;
  clock: Clock;
  /** `listed` is true if earlier versions of the rule may have been missed. */
  onRule: (object: RuleObject, listed: boolean) => void;
  onDeleted: (object: RuleObject) => void;
  /** A whole list has been passed to onRule. Any rule outside `present` is gone. */
  onListed: (present: ReadonlySet<string>, resourceVersion: string) => void;
  onStateChange: (state: WatchState) => void;
  onError: (error: unknown) => void;
}

/** Lists and then watches the rules of one scope, and retries after any failure. */
export class RuleWatch {
  state: WatchState = 'starting';
  readonly #options: WatchOptions;
  #version?: string;
  #abort = new AbortController();
  #listedAt = -Infinity;
  #stopped = false;

  constructor(options: WatchOptions) {
    this.#options = options;
  }

  start(): void {
    void this.#loop();
  }

  stop(): void {
    this.#stopped = true;
    this.#abort.abort();
  }

  /** Aborts the current watch, whose connection may be dead, and lists again. */
  relist(): void {
    if (this.#options.clock.monotonic() - this.#listedAt >= MIN_RELIST_INTERVAL_MS) this.#abort.abort();
  }

  /** A write has shown that the CRD is outdated. The rules are listed again once it is current. */
  markCrdOutdated(): void {
    this.#setState('crd-outdated');
    this.#abort.abort();
  }

  #setState(state: WatchState): void {
    if (state === this.state) return;
    this.state = state;
    this.#options.onStateChange(state);
  }

  async #loop(): Promise<void> {
    const { kube, scope, clock, onError } = this.#options;
    for (let failures = 0; !this.#stopped;) {
      const began = clock.monotonic();
      let waitMs = 0;
      try {
        // The API server ends every watch when the CRD changes, and prunes what it serves under an outdated one.
        await kube.checkCrd(scope);
        if (this.#version === undefined || this.#abort.signal.aborted || this.state !== 'synced') {
          this.#version = await this.#list();
          await kube.checkCrd(scope);
        }
        this.#setState('synced');
        if (this.#stopped) return;
        const { signal } = (this.#abort = new AbortController());
        await kube.watchRules(scope, this.#version, (event) => signal.aborted || this.#handle(event), signal);
      } catch (error) {
        if (error instanceof CrdOutdatedError) this.#setState('crd-outdated');
        else if (getHttpStatus(error) === 403 || this.state === 'starting') this.#setState('unavailable');
        if (getHttpStatus(error) === 410) this.#version = undefined;
        else onError(error);
        waitMs = getRetryAfterMs(error);
      }
      failures = clock.monotonic() - began > 5 * SECOND ? 0 : failures + 1;
      if (failures > 1) waitMs = Math.max(waitMs, computeBackoffMs(failures, clock.uuid(), 12 * SECOND) / 4);
      if (waitMs > 0) await sleep(clock, waitMs);
    }
  }

  async #list(): Promise<string> {
    const { kube, scope, clock, onRule, onListed } = this.#options;
    const present = new Set<string>();
    for (let token: string | undefined; ;) {
      const page = await kube.listRules(scope, token);
      for (const object of page.items) {
        present.add(getRuleKey(object.metadata));
        onRule(object, true);
      }
      token = page.continue;
      if (token) continue;
      onListed(present, page.resourceVersion);
      this.#listedAt = clock.monotonic();
      return page.resourceVersion;
    }
  }

  #handle({ type, object }: WatchEvent): void {
    this.#version = object.metadata.resourceVersion;
    if (type === 'DELETED') this.#options.onDeleted(object);
    else if (type !== 'BOOKMARK') this.#options.onRule(object, false);
  }
}
