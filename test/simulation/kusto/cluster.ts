import type { Write } from '../../../src/kql/commands/window-query.ts';
import { type FailureKind, type Kusto, KustoError, type SendOptions } from '../../../src/kusto/port.ts';
import { INJECTED, type Process, SETTLE_MS, type World } from '../world.ts';
import { iterateWindows } from '../../../src/model/time/grid.ts';
import { mergeRanges } from '../../../src/model/time/ranges.ts';
import { computeFingerprint } from './table.ts';
import { Commands } from './commands.ts';
import { Database } from './database.ts';
import { LogTable } from './log.ts';

export type Call = Exclude<keyof Kusto, 'send'>;
/** The port as the server sees it: no network, so no promises. */
type CallHandlers = { [Name in Call]: (...given: Parameters<Kusto[Name]>) => Awaited<ReturnType<Kusto[Name]>> };

const DEADLINE_MS = 30_000;
/** As under the default settings, one call that hangs does not cut a holder off from the log. */
const LOG_DEADLINE_MS = SETTLE_MS / 2;

/** A Kusto cluster in memory, behind a network that loses, delays and garbles. */
export class KustoCluster {
  readonly database: Database;
  readonly commands: Commands;
  readonly log: LogTable;
  downUntil = 0;
  /** A call that fails from now on. */
  broken?: { call: Call; kind: FailureKind };
  readonly #world: World;
  readonly #answers: CallHandlers;

  constructor(world: World) {
    this.#world = world;
    this.database = new Database(world);
    this.commands = new Commands(world, this.database);
    this.log = new LogTable(world);
    this.#answers = createCallHandlers(world, this);
  }

  clientFor(process: Process): Kusto {
    const calls = Object.entries(this.#answers).map(([call, answer]) => [
      call,
      (...given: unknown[]) =>
        this.#call(process, ['appendLog', 'readLog'].includes(call) ? LOG_DEADLINE_MS : DEADLINE_MS, 1, () => {
          if (this.broken?.call === call) throw new KustoError(this.broken.kind, `${INJECTED} lasting fault`);
          const result = (answer as (...given: unknown[]) => unknown)(...given);
          this.#world.detail(() => `${process.name} ${call} ${truncateValue(given)} -> ${truncateValue(result)}`);
          return result;
        }),
    ]);
    return { ...Object.fromEntries(calls), send: (write, options) => this.#send(process, write, options) } as Kusto;
  }

  async #send(process: Process, write: Write, { clientRequestId, remainingMs }: SendOptions): Promise<string> {
    process.atStep();
    await new Promise<void>((resolve) => process.after(1, resolve));
    if (remainingMs() <= 0) {
      this.#world.mark('claim expired');
      throw new KustoError('expired', 'The claim ran out.');
    }
    return this.#call(process, remainingMs(), 15, () => {
      process.atStep();
      return this.commands.start(process, write, clientRequestId);
    });
  }

  #call<Result>(process: Process, deadlineMs: number, faultScale: number, handle: () => Result): Promise<Result> {
    const world = this.#world;
    const hop = (lateMs: number): number =>
      world.fault('lost Kusto message', 0.002 * faultScale)
        ? Infinity
        : world.fault('late Kusto message', 0.003 * faultScale)
          ? world.between(100, lateMs)
          : world.between(5, 40);
    return process.call(
      () => {
        if (world.now < this.downUntil) throw new KustoError('uncertain', `${INJECTED} outage`);
        const result = handle();
        if (world.fault('Kusto reply reset', 0.003 * faultScale))
          throw new KustoError('uncertain', `${INJECTED} reset`);
        if (world.fault('unreadable reply', 0.002 * faultScale)) throw new KustoError('unreadable', `${INJECTED} form`);
        return result;
      },
      {
        // The one assumption: a request reaches Kusto's log within the half of the settle time that its claim leaves.
        outMs: hop(SETTLE_MS / 2 - this.commands.lagMs - 1),
        backMs: hop(15_000),
        deadlineMs,
        timeout: () => new KustoError('uncertain', `${INJECTED} timeout`),
      },
    );
  }
}

function truncateValue(value: unknown): string {
  return JSON.stringify(value, (key, part) =>
    key === 'state' && part.length > 30 ? '…' : part?.body ? part.name : part,
  );
}

function createCallHandlers(world: World, { database, commands, log }: KustoCluster): CallHandlers {
  const { tables } = database;
  return {
    getOperations: (_, ids) => commands.operations(ids),
    readOperationsLog: (_, since, ids) => commands.operationsLog(since, ids),
    readCommandsLog: (_, since, ids) => commands.commands(since, ids),
    listDataOperations: (_, filters) => commands.dataOperations(filters),
    cancel: (_, id) => commands.cancel(id),
    getCapacity: () => ({ total: commands.capacity, consumed: commands.running.size }),

    hasTag: ({ table }, tag) => tables.get(table)?.hasTag(tag) ?? false,
    listTags({ table }, substring, createdSince) {
      const found = tables.get(table);
      const tags = found?.extentsSince(createdSince).flatMap((extent) => found.tagsOf(extent));
      return [...new Set(tags)].filter((tag) => tag.includes(substring));
    },
    hasUntaggedRows({ table }, since) {
      const found = tables.get(table);
      return found?.rows.some((row) => row.ingestedAt >= since && found.tagsOf(row.extent).length === 0) ?? false;
    },

    getTableDetails: () =>
      [...tables.values()].map(({ name, id, policies }) => ({ name, id, retentionMs: policies.rowsMs })),
    getTableColumns: ({ table }) => tables.get(table)?.columns,
    createTable({ table }, columns) {
      if (world.fault('table creation fails', 0.2)) throw new KustoError('refused', `${INJECTED} concurrent creation`);
      database.create(table, columns);
    },
    addColumns({ table }, columns) {
      const found = database.existing(table);
      const added = columns.filter(({ name }) => !found.columns.some((column) => column.name === name));
      found.columns = [...found.columns, ...added];
    },
    getRetention({ table }) {
      const { rowsMs, tagsMs } = tables.get(table)?.policies ?? database.policies;
      return { rowsMs, tagsMs };
    },
    listViews: () => [],
    listFunctions: () => [],

    getResultColumns: (rule, window) => database.resultColumns(rule, window),
    findOccupiedTime: ({ table }, predicate, range, binMs) => database.occupiedTime(table, predicate, range, binMs),
    findArrivals: (_, { table }, { ingestedAfter, from, binMs }) => ({
      readAt: world.now,
      arrivals: database.arrivals(table, ingestedAfter, from, binMs),
    }),
    compare: (rule, projection, predicate, windows) =>
      windows.map((window) => database.compare(rule, projection, predicate, window)),
    countMatches: (rule, predicate, windows) => windows.map((window) => database.countMatches(rule, predicate, window)),
    checkSourceRows: (_, { table, beforeMs, afterMs }, windows) =>
      windows.map(
        ({ startTime, endTime }) =>
          database.existing(table).within({ startTime: startTime - beforeMs, endTime: endTime + afterMs }).length > 0,
      ),
    compareScanWithLegs(rule, _, ranges) {
      const [legs, scans] = [[...iterateWindows(ranges, rule.grid)], ranges].map((windows) =>
        windows.flatMap((window) => database.evaluate(rule, window)),
      );
      return { same: computeFingerprint(legs) === computeFingerprint(scans), rowsPerWindow: legs.length };
    },
    findSourceGaps: (rule, predicate, { table }, range, binMs) =>
      mergeRanges(
        [...iterateWindows([range], binMs)].filter(
          (bin) =>
            database.matching(rule, predicate, bin).length > 0 && database.existing(table).within(bin).length === 0,
        ),
      ),
    findOldestRowTime(_, { table }, before) {
      const rows = database.existing(table).within({ startTime: -Infinity, endTime: before });
      return rows.length > 0 ? Math.min(...rows.map(({ T }) => T)) : undefined;
    },
    hasRows: ({ table }) => database.existing(table).rows.length > 0,

    createLog: () => void (log.rows ??= []),
    appendLog(_, entries) {
      if (commands.running.size >= commands.capacity)
        throw new KustoError('throttled', `${INJECTED}: no ingestion slot`);
      log.append(entries);
    },
    readLog: (_, query) => log.read(query),
    findOrphanCandidates: (_, holders) => log.findOrphanCandidates(holders),
    readLoggedCommands: ({ table }, writer, range) => log.commands(table, writer, range),
  };
}
