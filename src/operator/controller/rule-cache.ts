import type { RuleObject } from '../../model/api/resource.ts';
import { isSameData } from '../../model/same-data.ts';
import type { Status } from '../../model/api/status.ts';
import type { Clock } from '../../runtime/clock.ts';
import { isNewer, type RuleRecord, toRecord } from '../reconciler/record.ts';
import type { Settings } from '../settings.ts';

/** The latest version that this process has seen under one namespace and name. */
export class RuleCache {
  /** Undefined once deleted. */
  record?: RuleRecord;
  /** By the monotonic clock. */
  ownedSince = 0;
  readonly #settings: Settings;
  readonly #clock: Clock;
  readonly #onDeleted: (record: RuleRecord, sawFinalState: boolean) => void;
  #version = '';
  #mayBePruned = false;

  constructor(settings: Settings, clock: Clock, onDeleted: (record: RuleRecord, sawFinalState: boolean) => void) {
    this.#settings = settings;
    this.#clock = clock;
    this.#onDeleted = onDeleted;
  }

  /**
   * Caches a version of the rule, and returns whether the cache changed.
   * `unbroken` is false for a listed rule, whose earlier versions may have been missed.
   * `status`, if known, avoids parsing the object's status.
   */
  update(object: RuleObject, unbroken: boolean, evenIfOlder: boolean = false, status?: Status): boolean {
    const { uid, resourceVersion } = object.metadata;
    // One resourceVersion has different contents under different CRDs.
    const isChange =
      resourceVersion === this.#version
        ? this.record !== undefined && (this.#mayBePruned || !isSameData(object.spec, this.record.object.spec))
        : evenIfOlder || isNewer(resourceVersion, this.#version);
    if (!isChange) {
      // The watch was ahead of the write's reply. The log holds `status` too, so this frees the parsed copy.
      if (status && this.record && resourceVersion === this.#version)
        this.record = toRecord(object, this.#settings, this.record, unbroken, status);
      return false;
    }
    this.#mayBePruned = false;
    if (this.record && this.record.object.metadata.uid !== uid) this.#drop(false);
    const previous = this.record;
    this.record = toRecord(object, this.#settings, previous, unbroken, status);
    this.#version = resourceVersion;
    if (!previous?.owned) this.ownedSince = this.#clock.monotonic();
    return true;
  }

  /** The record may have been read under an outdated CRD, so the next read of the same version replaces it. */
  invalidate(): void {
    this.#mayBePruned = true;
  }

  /** `last` is the rule's final state, if the watch delivered it. `listVersion` is that of a list without the rule. */
  delete(last: RuleObject | undefined, listVersion: string = ''): boolean {
    if (last ? !this.update(last, true) : isNewer(this.#version, listVersion)) return false;
    if (!last) this.#version = listVersion;
    this.#drop(last !== undefined);
    return true;
  }

  #drop(sawFinalState: boolean): void {
    const { record } = this;
    this.record = undefined;
    if (record) this.#onDeleted(record, sawFinalState);
  }
}
