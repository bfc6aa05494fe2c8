import type { CommandEntry } from '../../model/ledger/log.ts';
import { getRuleKey, type RuleName } from '../../model/api/resource.ts';
import type { ControllerView } from '../observer.ts';

export type Cost = Required<Pick<CommandEntry, 'rows' | 'durationMs' | 'cpuMs'>>;

const NONE: Cost = { rows: 0, durationMs: 0, cpuMs: 0 };

/** What the commands of each rule have written and cost since this process started. */
export class RuleCosts {
  readonly #view: ControllerView;
  #costs = new Map<string, Cost>();
  #pruneAtSize = 0;

  constructor(view: ControllerView) {
    this.#view = view;
  }

  add(entry: CommandEntry): void {
    const { rows, durationMs, cpuMs } = this.#costs.get(getRuleKey(entry)) ?? NONE;
    this.#costs.set(getRuleKey(entry), {
      rows: rows + (entry.outcome === 'written' ? (entry.rows ?? 0) : 0),
      durationMs: durationMs + (entry.durationMs ?? 0),
      cpuMs: cpuMs + (entry.cpuMs ?? 0),
    });
    if (this.#costs.size > this.#pruneAtSize) this.#evictDeletedRules();
  }

  /** The leader starts each rule at zero, because rate() misses the first event of a series that does not. */
  getCost(rule: RuleName): Cost | undefined {
    return this.#costs.get(getRuleKey(rule)) ?? (this.#view.leading() ? NONE : undefined);
  }

  #evictDeletedRules(): void {
    const present = new Set(this.#view.rules().map(({ object }) => getRuleKey(object.metadata)));
    this.#costs = new Map(this.#costs.entries().filter(([key]) => present.has(key)));
    this.#pruneAtSize = 2 * present.size;
  }
}
