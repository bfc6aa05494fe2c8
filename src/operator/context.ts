import type { Executor } from '../executor/executor.ts';
import type { Kube } from '../kube/port.ts';
import type { WorkQueue } from '../kube/work-queue.ts';
import type { LedgerLog } from '../ledger-store/ledger-log.ts';
import type { Clock } from '../runtime/clock.ts';
import type { Logger } from '../runtime/logger.ts';
import type { Observer } from './observer.ts';
import type { Relations } from './controller/relations.ts';
import type { Settings } from './settings.ts';

/** `draining` is a leader that is shutting down: it stores its state and starts no work. */
export type Mode = 'standby' | 'leading' | 'draining';

/** The controller's interface to each rule's reconciler. */
export interface Context {
  readonly settings: Settings;
  readonly kube: Kube;
  readonly clock: Clock;
  readonly log: Logger;
  readonly observer: Observer;
  readonly queue: WorkQueue;
  readonly relations: Relations;
  readonly mode: Mode;
  readonly leadMs: number;
  getExecutor(database: string): Executor | undefined;
  /** A database that is not served is looked up on the cluster of `near`. */
  getLedgerLog(database: string, near?: string): LedgerLog | undefined;
  /** False while the CRD is outdated or the namespace is unavailable. Its rules then start and store nothing. */
  isSynced(namespace: string): boolean;
  /** A write conflicted, and the watch has not delivered the newer version. */
  watchIsBehind(): void;
  /** Kusto finished a write that was worth sending. */
  onProgressMade(): void;
  onApiFailure(error: unknown, rule?: string): void;
}
