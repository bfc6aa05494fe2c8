import { applyPatch } from '../model/ledger/ledger-patch.ts';
import {
  compareEpochs,
  decodeState,
  type LedgerVersion,
  type OwnershipRecord,
  SILENCE_SETTLES,
} from '../model/ledger/ledger-version.ts';
import type { LedgerEntry, PatchEntry } from '../model/ledger/log.ts';
import type { Labels } from '../model/api/rule.ts';
import type { Status } from '../model/api/status.ts';
import type { ConsistentReading } from './log-reader.ts';

/** Enough for competing acquisition records and the state that they would take over. */
const VERSIONS_PER_LEDGER = 8;

type Header = Omit<LedgerEntry, 'state'>;

type Holding = Pick<Header, 'kind' | 'writer' | 'term' | 'holder'>;

function isSameHolding(a: Holding, b: Holding): boolean {
  return a.holder === b.holder && a.writer === b.writer && a.term === b.term && a.kind === b.kind;
}

/** A ledger's entry, with computed properties that reflect the latest read of the log. */
export class Version implements LedgerVersion {
  declare readonly kind: OwnershipRecord['kind'];
  declare readonly namespace: string;
  declare readonly name: string;
  declare readonly labels: Labels;
  declare readonly table: string;
  declare readonly writer: string;
  declare readonly holder: string;
  declare readonly term: number;
  declare readonly claimedAt: number;
  declare readonly revision: number;
  declare readonly queryHash: string;
  declare readonly time: number;
  declare readonly operator: string;
  declare readonly released: boolean;
  declare readonly completeThrough?: number;
  readonly header: Header;
  confirmed: boolean;
  readonly #index: LedgerIndex;
  /** Parsed lazily, since most states that are read are never used. */
  #state?: string | Status;
  /** Applied to `#state` when that is first needed. */
  #patch?: string;

  constructor(index: LedgerIndex, header: Header, state: string | Status | undefined, patch?: string) {
    Object.assign(this, header);
    this.header = header;
    this.#index = index;
    this.#state = state;
    this.#patch = patch;
    this.confirmed = state !== undefined;
  }

  get key(): string {
    return `${this.kind}/${this.table}/${this.writer}/${this.term}/${this.holder}`;
  }

  get local(): boolean {
    return this.operator === this.#index.operator;
  }

  get heartbeatAgeMs(): number {
    return this.#index.heartbeatAgeMs(this.operator);
  }

  get alive(): boolean {
    return !this.released && this.#index.hasLiveHeartbeat(this);
  }

  status(): Status | undefined {
    if (typeof this.#state === 'string') this.#state = decodeState(this.#state);
    if (this.#state && this.#patch !== undefined) this.#state = applyPatch(this.#state, this.#patch, this);
    this.#patch = undefined;
    return this.#state;
  }

  /** A patch holds absolute values, so it replaces any earlier patch. Over a claim, it keeps the time from which windows are owed. */
  withPatch({ time, operator, revision, completeThrough = this.completeThrough, state }: PatchEntry): Version {
    return new Version(this.#index, { ...this.header, time, operator, revision, completeThrough }, this.#state, state);
  }
}

export interface IndexOptions {
  operator: string;
  settleMs: number;
  /** Whether a rule in this process holds, acquires or waits for the ledger, as `version` records. */
  isRunHere: (version: LedgerVersion) => boolean;
}

/** The in-memory index of one database's log, including this process's entries. */
export class LedgerIndex {
  readonly operator: string;
  /** By Kusto's clock. */
  #readAt = 0;
  readonly #options: IndexOptions;
  readonly #byTable = new Map<string, Version[]>();
  readonly #lastHeartbeatAt = new Map<string, number>();

  constructor(options: IndexOptions) {
    this.operator = options.operator;
    this.#options = options;
  }

  getVersions(table: string): readonly Version[] {
    return this.#byTable.get(table) ?? [];
  }

  heartbeatAgeMs(operator: string): number {
    return operator === this.operator ? 0 : this.#readAt - (this.#lastHeartbeatAt.get(operator) ?? -Infinity);
  }

  isSilent(operator: string): boolean {
    return this.heartbeatAgeMs(operator) >= SILENCE_SETTLES * this.#options.settleMs;
  }

  hasLiveHeartbeat(version: Version): boolean {
    return this.#options.isRunHere(version) || (!version.local && !this.isSilent(version.operator));
  }

  /** Returns the tables in which a ledger has gained a version or has been released. */
  takeIn({ readAt, ledgers, patches, heartbeats }: ConsistentReading): string[] {
    this.#readAt = Math.max(this.#readAt, readAt);
    for (const { operator, at } of heartbeats)
      this.#lastHeartbeatAt.set(operator, Math.max(at, this.#lastHeartbeatAt.get(operator) ?? at));
    const changed = ledgers.filter(({ state, ...header }) => this.put(new Version(this, header, state)));
    return [...changed, ...patches.filter((patch) => this.#putPatch(patch))].map(({ table }) => table);
  }

  /** Excludes `durationMs` from other processes' heartbeat ages, because they may have been throttled too. */
  discountSilence(durationMs: number): void {
    for (const [operator, at] of this.#lastHeartbeatAt)
      this.#lastHeartbeatAt.set(operator, Math.min(this.#readAt, at + durationMs));
  }

  /** Drops other processes' versions that are no longer kept up to date. */
  retain(isSubscribed: (version: Version) => boolean): void {
    const isKept = (version: Version): boolean => version.local || isSubscribed(version);
    for (const [table, versions] of this.#byTable)
      if (!versions.every(isKept)) this.#byTable.set(table, versions.filter(isKept));
  }

  #putPatch(patch: PatchEntry): boolean {
    const base = this.getVersions(patch.table).find((version) => isSameHolding(version, patch));
    return (
      base !== undefined &&
      (patch.revision - base.revision || patch.time - base.time) > 0 &&
      this.put(base.withPatch(patch))
    );
  }

  /** Returns whether `version` is new. */
  put(version: Version): boolean {
    const versions = this.#byTable.get(version.table) ?? [];
    const index = versions.findIndex((other) => isSameHolding(other, version));
    const old = versions[index];
    if (old) {
      // A rule may wait for a ledger more than once, so revisions do not order its standby records.
      const order =
        version.kind === 'Standby' || version.revision === old.revision
          ? version.time - old.time
          : version.revision - old.revision;
      const isChange = order > 0 || (version.local && version.revision >= old.revision);
      // A checkpoint replaces a patch of the same revision.
      if (isChange || order === 0) versions[index] = version;
      return isChange;
    }
    const kept = new Map<string, number>();
    const hasRoom = ({ kind, writer }: Version): boolean =>
      (kept.set(kind + writer, (kept.get(kind + writer) ?? 0) + 1).get(kind + writer) ?? 0) <= VERSIONS_PER_LEDGER;
    this.#byTable.set(
      version.table,
      [...versions, version]
        .sort(compareEpochs)
        .filter(
          (each) => hasRoom(each) || each.kind === 'Standby' || (!each.released && each.alive) || each === version,
        ),
    );
    return true;
  }
}
