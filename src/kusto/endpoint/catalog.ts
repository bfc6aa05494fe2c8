import type { StoredFunction, TableDetails } from '../../model/ledger/rows.ts';
import { isSameData } from '../../model/same-data.ts';
import { Batcher, type BatcherOptions } from '../../runtime/batcher.ts';
import type { Clock } from '../../runtime/clock.ts';
import type { Call } from '../port.ts';

const MAX_NAMES = 100;
const MAX_COOLDOWN_MS = 2000;

/** Batches requests for a listing. Each loads the cluster's admin node, so a pause follows it. */
function createListingBatcher<Item, Result>(
  clock: Clock,
  fetch: BatcherOptions<Item, Result>['fetch'],
): Batcher<Item, Result> {
  let pausedUntil = -Infinity;
  return new Batcher(clock, {
    maxItems: Number.MAX_SAFE_INTEGER,
    spacingMs: 50,
    budget: {
      waitMs: () => pausedUntil - clock.monotonic(),
      spend: () => (pausedUntil = clock.monotonic() + MAX_COOLDOWN_MS),
    },
    fetch: (items) => {
      const began = clock.monotonic();
      // The pause is three times the listing's duration, and ends at most MAX_COOLDOWN_MS after its start.
      return fetch(items).finally(
        () => (pausedUntil = Math.min(began + MAX_COOLDOWN_MS, began + 4 * (clock.monotonic() - began))),
      );
    },
  });
}

/** The tables and stored functions of one database, as they were last listed. */
export class Catalog {
  /** Undefined until they are listed. The list is replaced only when it changes, so it can be a cache key. */
  functions?: readonly StoredFunction[];
  readonly #database: string;
  readonly #call: Call;
  readonly #onChange: (tables?: ReadonlySet<string>) => void;
  readonly #byName: Batcher<string, TableDetails | undefined>;
  readonly #functionListing: Batcher<undefined, readonly StoredFunction[]>;
  /** Undefined for a table that was found to be absent. */
  readonly #tables = new Map<string, TableDetails | undefined>();
  #hasListedAll = false;

  /** `onChange` receives the tables that were dropped or have a new id, or nothing if a function has changed. */
  constructor(database: string, call: Call, clock: Clock, onChange: (tables?: ReadonlySet<string>) => void) {
    this.#database = database;
    this.#call = call;
    this.#onChange = onChange;
    this.#byName = createListingBatcher(clock, async (names) => {
      const found = await this.#list([...new Set(names)]);
      return (name) => found.get(name);
    });
    this.#functionListing = createListingBatcher(clock, async () => {
      const previous = this.functions;
      const found = await call((kusto) => kusto.listFunctions(database));
      const sorted = found.toSorted((a, b) => (a.name < b.name ? -1 : 1));
      const functions = previous && isSameData(previous, sorted) ? previous : sorted;
      this.functions = functions;
      if (functions !== previous && functions.length + (previous?.length ?? 0) > 0) onChange();
      return () => functions;
    });
  }

  /** From a listing that begins after this call. */
  listFunctions(): Promise<readonly StoredFunction[]> {
    return this.#functionListing.enqueue(undefined, 0);
  }

  getListedTable(table: string): TableDetails | undefined {
    return this.#tables.get(table);
  }

  /** Empty if the table was absent, and undefined if that is not known. */
  getTableId(table: string): string | undefined {
    return this.#tables.get(table)?.id ?? (this.#hasListedAll || this.#tables.has(table) ? '' : undefined);
  }

  /** From a listing that begins after this call. */
  getTableDetails(table: string): Promise<TableDetails | undefined> {
    return this.#byName.enqueue(table, 0);
  }

  async listAll(): Promise<TableDetails[]> {
    const found = await this.#list();
    this.#hasListedAll = true;
    return [...found.values()];
  }

  async #list(names?: string[]): Promise<Map<string, TableDetails>> {
    const found = new Map(
      (
        await this.#call((kusto) =>
          kusto.getTableDetails(this.#database, names && names.length <= MAX_NAMES ? names : undefined),
        )
      ).map((table) => [table.name, table]),
    );
    const changed = new Set<string>();
    for (const name of names ?? [...this.#tables.keys(), ...found.keys()]) {
      const id = found.get(name)?.id ?? '';
      if ((this.#tables.get(name)?.id ?? id) !== id) changed.add(name);
      this.#tables.set(name, found.get(name));
    }
    if (changed.size > 0) this.#onChange(changed);
    return found;
  }
}
