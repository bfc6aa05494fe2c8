import { SECOND } from '../model/time/duration.ts';
import type { DataOperation, WriteFilter } from '../model/ledger/rows.ts';
import { Batcher } from '../runtime/batcher.ts';
import type { Clock } from '../runtime/clock.ts';
import { type Call, handleRefusal } from '../kusto/port.ts';

const FILTERS_PER_CALL = 100;

/** Reads Kusto's record of one database's writes. The result is empty if Kusto refuses the command. */
export class WriteSearch {
  readonly #database: string;
  readonly #call: Call;
  readonly #batcher: Batcher<WriteFilter, DataOperation[]>;

  constructor(database: string, call: Call, clock: Clock) {
    this.#database = database;
    this.#call = call;
    this.#batcher = new Batcher(clock, {
      maxItems: FILTERS_PER_CALL,
      spacingMs: SECOND,
      fetch: async (filters) => {
        const found = await call((kusto) => kusto.listDataOperations(database, filters)).catch(handleRefusal);
        return ({ idPart, since }) =>
          found.filter(({ clientRequestId, endedAt }) => clientRequestId.includes(idPart) && endedAt >= since);
      },
    });
  }

  alone(filter: WriteFilter): Promise<DataOperation[]> {
    return this.#call((kusto) => kusto.listDataOperations(this.#database, [filter])).catch(handleRefusal);
  }

  /**
   * A batched search, for filters that match few rows. Each rule of a rebuilt cluster searches, and every call scans
   * the record.
   */
  shared(filter: WriteFilter): Promise<DataOperation[]> {
    return this.#batcher.enqueue(filter, 0);
  }
}
