// The stored claims of Replace commands. One that was never sent is unknown to Kusto, but may still hide a version.
import type { RuleObject } from '../../../src/model/api/resource.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { StatusDocument } from '../../../src/model/api/status.ts';
import { overlapsRange, type Range } from '../../../src/model/time/ranges.ts';
import { SETTLE_MS } from '../world.ts';

interface ReplaceClaim extends Range {
  id: string;
  uid: string;
  spec: SpecDocument;
  storedAt: number;
  /** When the status of its rule first lacked it. */
  removedAt?: number;
}

export class ReplaceClaims {
  readonly #claims: ReplaceClaim[] = [];

  recordStatus({ spec, status, metadata: { uid } }: RuleObject, now: number): void {
    const { attempts = [] } = status as StatusDocument;
    for (const claim of this.#claims)
      if (claim.uid === uid && !attempts.some(({ id }) => id === claim.id)) claim.removedAt ??= now;
    for (const { id, kind, startTime, endTime } of attempts) {
      if (kind !== 'Replace' || this.#claims.some((claim) => claim.id === id)) continue;
      const range = { startTime: Date.parse(startTime), endTime: Date.parse(endTime) };
      this.#claims.push({ ...range, id, uid, spec: spec as SpecDocument, storedAt: now });
    }
  }

  listOverlapping(table: string, range: Range): ReplaceClaim[] {
    return this.#claims.filter((claim) => claim.spec.table === table && overlapsRange(claim, range));
  }

  /** Whether the last claim over `range` was stored for a settle time, which precedes giving up on its outcome. */
  mayLackOutcome(table: string, range: Range): boolean {
    const claim = this.listOverlapping(table, range).at(-1);
    return claim !== undefined && (claim.removedAt ?? Infinity) - claim.storedAt >= SETTLE_MS;
  }
}
