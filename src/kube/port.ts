import type { RuleName, RuleObject } from '../model/api/resource.ts';
import type { StatusDocument } from '../model/api/status.ts';

/** `status` is the HTTP status, or 0 if there was no response, in which case a write may still be applied. */
export class KubeError extends Error {
  readonly status: number;
  /** The delay from the server's Retry-After, or 0. */
  readonly retryAfterMs: number;

  constructor(status: number, message: string, retryAfterMs: number = 0) {
    super(message);
    this.status = status;
    this.retryAfterMs = retryAfterMs;
  }
}

/** The API server rejected a write, because the installed CRD lacks one of this operator's fields. */
export class CrdOutdatedError extends KubeError {}

export function getHttpStatus(error: unknown): number {
  return error instanceof KubeError ? error.status : 0;
}

export function getRetryAfterMs(error: unknown): number {
  return error instanceof KubeError ? error.retryAfterMs : 0;
}

export interface Scope {
  namespace?: string;
  selector?: string;
}
export interface RulePage {
  items: RuleObject[];
  resourceVersion: string;
  continue?: string;
}
export interface WatchEvent {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK';
  object: RuleObject;
}
/** A write to this version fails with 409 if the rule has changed since. */
export type RuleVersion = RuleName & { resourceVersion: string };

export interface Lease {
  /** Absent on a lease yet to be created. */
  resourceVersion?: string;
  /** Empty when released. */
  holder: string;
  durationSeconds: number;
  acquiredAt: number;
  renewedAt: number;
  transitions: number;
}

/** The Kubernetes API. Every call has a deadline, is never retried, and fails with a KubeError. */
export interface Kube {
  /** Fails with CrdOutdatedError unless the installed CRD has every spec and status field. It stores nothing. */
  checkCrd(scope: Scope): Promise<void>;
  listRules(scope: Scope, continueToken?: string): Promise<RulePage>;
  /** Resolves when the server ends the watch or `signal` aborts it. Fails with 410 if the version is too old. */
  watchRules(
    scope: Scope,
    resourceVersion: string,
    onEvent: (event: WatchEvent) => void,
    signal: AbortSignal,
  ): Promise<void>;
  /**
   * Replaces the whole status and returns the rule as stored. Fails if the rule has changed since, or the CRD is
   * outdated.
   */
  writeStatus(rule: RuleObject, status: StatusDocument): Promise<RuleObject>;
  /** Null removes an annotation. Fails if the rule has changed since, or the CRD would prune it. */
  annotate(rule: RuleObject, annotations: Record<string, string | null>): Promise<RuleObject>;
  readLease(name: RuleName): Promise<Lease | undefined>;
  /** Creates or updates, and fails with 409 if another writer came first. */
  writeLease(name: RuleName, lease: Lease): Promise<Lease>;
}
