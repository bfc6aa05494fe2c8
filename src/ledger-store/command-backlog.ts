import { getProcessTerm } from '../model/ledger/attempt.ts';
import type { CommandEntry } from '../model/ledger/log.ts';
import type { DataOperation, WriteFilter } from '../model/ledger/rows.ts';
import type { Clock } from '../runtime/clock.ts';
import type { Call } from '../kusto/port.ts';

/**
 * About 40 MB. Beyond it the oldest are dropped, which loses only history: Kusto's logs keep their counts for 30 days.
 */
const MAX_COMMANDS = 100_000;

interface Pending {
  entry: CommandEntry;
  claimedAt: number;
  giveUpAt: number;
}

/**
 * Settled commands to append to the log. Each waits up to `settleMs` for Kusto to report its row count and CPU time.
 */
export class CommandBacklog {
  /** Ready to be appended. */
  ready: CommandEntry[] = [];
  readonly #clock: Clock;
  readonly #settleMs: number;
  readonly #onReady: (entry: CommandEntry) => void;
  #pending: Pending[] = [];

  constructor(clock: Clock, settleMs: number, onReady: (entry: CommandEntry) => void) {
    this.#clock = clock;
    this.#settleMs = settleMs;
    this.#onReady = onReady;
  }

  get size(): number {
    return this.ready.length + this.#pending.length;
  }

  /** Commands that are still waiting for a row count. */
  get uncounted(): CommandEntry[] {
    return this.#pending.map(({ entry }) => entry);
  }

  add(entry: CommandEntry, claimedAt: number): void {
    if (entry.outcome === 'failed' || entry.rows !== undefined) this.#finish(entry);
    else this.#pending.push({ entry, claimedAt, giveUpAt: this.#clock.monotonic() + this.#settleMs });
  }

  /** An empty result never gets a row count, so a command that reaches `giveUpAt` is logged without one. */
  async count(database: string, call: Call, isLast: boolean = false): Promise<void> {
    if (this.#pending.length === 0) return;
    const askedAt = isLast ? Infinity : this.#clock.monotonic();
    const filters = this.#createFilters();
    let found = new Map<string, DataOperation>();
    try {
      found = new Map(
        (await call((kusto) => kusto.listDataOperations(database, filters))).map((operation) => [
          operation.clientRequestId,
          operation,
        ]),
      );
    } finally {
      this.#pending = this.#pending.filter(({ entry, giveUpAt }) => {
        const { rows, durationMs = entry.durationMs, cpuMs } = found.get(entry.clientRequestId) ?? {};
        if (rows === undefined && giveUpAt > askedAt) return true;
        this.#finish({ ...entry, rows, durationMs, cpuMs });
        return false;
      });
    }
  }

  /** One filter for each process that claimed a pending command: this one, and any whose attempts it adopted. */
  #createFilters(): WriteFilter[] {
    const claimTimes = new Map<string, number>();
    for (const { entry, claimedAt } of this.#pending) {
      const term = getProcessTerm(entry.clientRequestId);
      claimTimes.set(term, Math.min(claimedAt, claimTimes.get(term) ?? Infinity));
    }
    return [...claimTimes].map(([idPart, claimedAt]) => ({
      since: claimedAt - this.#settleMs / 2,
      idPart,
    }));
  }

  #finish(entry: CommandEntry): void {
    if (this.ready.push(entry) > MAX_COMMANDS) this.ready = this.ready.slice(MAX_COMMANDS / 10);
    this.#onReady(entry);
  }
}
