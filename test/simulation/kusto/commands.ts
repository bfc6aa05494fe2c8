import type { Write } from '../../../src/kql/commands/window-query.ts';
import { type Command, type Ending, KustoError, type Operation } from '../../../src/kusto/port.ts';
import { iterateWindows } from '../../../src/model/time/grid.ts';
import type { DataOperation, WriteFilter } from '../../../src/model/ledger/rows.ts';
import type { Rule } from '../../../src/model/api/rule.ts';
import { INJECTED, type Process, type World } from '../world.ts';
import { type Database, assignByPosition } from './database.ts';
import { parseBody } from './queries.ts';
import { getBin, getRowTime, type Row, type Table } from './table.ts';

type End = Omit<Ending, 'startedOn'>;
const end = (state: string, reason: string = '', shouldRetry: boolean = false): End => ({ state, reason, shouldRetry });
const LIVE = end('InProgress');
const COMPLETED = end('Completed');
const CONFLICT = end('Failed', 'Failed to update metadata: there is another operation currently working on the table');
const FAILURES = [
  ...['Abandoned', 'Throttled', 'Canceled', 'Skipped', 'BadInput', 'Failed', 'PartiallySucceeded'].map((state) =>
    end(state, `${INJECTED} ${state}`),
  ),
  end('Failed', `${INJECTED} transient`, true),
];

export interface Run {
  id: string;
  clientRequestId: string;
  write: Write;
  series: string;
  table: Table;
  /** The table that its body read. */
  source: Table | undefined;
  /** The result's names for its columns, in the order sent. */
  columns: string[];
  sender: Process;
  startedAt: number;
  endedAt: number;
  ending: End;
  /** Computed as it starts. */
  rows: Pick<Row, 'cells' | 'origin'>[];
  committed: boolean;
  /** Looking it up by its id finds nothing. */
  forgotten: boolean;
  /** A poll by its id has found it. */
  wasPolled?: true;
  /** Its tag was already in the table, so it does nothing. */
  suppressed: boolean;
  /** Kusto said that another try would fail too. */
  refusedForGood: boolean;
}

/** Async writes. Tags are checked only as one starts, and Kusto's own logs lag. */
export class Commands {
  readonly runs: Run[] = [];
  readonly running = new Set<Run>();
  capacity: number;
  lagMs: number;
  seriesOf: (rule: Pick<Rule, 'name' | 'labels'>) => string = ({ name }) => name;
  onStart: (run: Run) => void = () => {};
  /** Called just before the table changes. */
  onCommit: (run: Run, deleted: readonly Row[]) => void = () => {};
  readonly #world: World;
  readonly #database: Database;
  readonly #byId = new Map<string, Run>();

  constructor(world: World, database: Database) {
    this.#world = world;
    this.#database = database;
    this.capacity = world.pick([4, 8, 64]);
    this.lagMs = world.between(0, 1500);
  }

  start(sender: Process, write: Write, clientRequestId: string): string {
    const world = this.#world;
    if (this.running.size >= this.capacity || world.fault('throttled', 0.03))
      throw new KustoError('throttled', `${INJECTED} throttling`);
    const { table, columns } = this.#fit(write);
    const run: Run = {
      id: world.uuid(),
      clientRequestId,
      write,
      series: this.seriesOf(write.rule),
      table,
      source: this.#database.tables.get(parseBody(write.rule).source),
      columns,
      sender,
      startedAt: world.now,
      endedAt: Infinity,
      ending: LIVE,
      rows: [],
      committed: false,
      forgotten: world.fault('forgotten id', 0.05),
      suppressed: write.kind === 'Append' && table.hasTag(write.tag),
      refusedForGood: false,
    };
    this.onStart(run);
    this.runs.push(run);
    this.running.add(run);
    this.#byId.set(run.id, run);
    if (run.suppressed) {
      world.mark('tag hit');
      world.after(50, () => this.#end(run, end(world.pick(['Completed', 'Skipped', 'Failed']))));
    } else if (this.#database.isBad(write.rule, write.range)) {
      world.mark('bad window');
      world.after(200, () => this.#end(run, end('BadInput', `${INJECTED} bad value`)));
    } else {
      run.rows = this.#rowsOf(run);
      const slow = world.fault('slow operation', 0.05);
      world.after(slow ? world.between(5000, 70_000) : world.between(100, 1500), () => this.#finish(run));
    }
    return run.id;
  }

  cancel(id: string): void {
    const run = this.#byId.get(id);
    if (run?.write.kind === 'Replace') throw new KustoError('refused', 'This operation cannot be cancelled.');
    this.#world.mark('cancel');
    if (run && !this.#world.fault('cancel fails', 0.3)) this.#end(run, end('Canceled'));
  }

  operations(ids: readonly string[]): Operation[] {
    const found = ids.flatMap((id) => this.#byId.get(id) ?? []).filter(({ forgotten }) => !forgotten);
    for (const run of found) run.wasPolled = true;
    return found.map((run) => toOperation(run, run.ending));
  }

  operationsLog(since: number, ids: readonly string[]): Operation[] {
    return this.runs
      .filter(({ startedAt }) => startedAt >= since && this.#isLogged(startedAt))
      .filter(({ id, endedAt }) => !this.#isLogged(endedAt) || ids.includes(id))
      .map((run) => toOperation(run, this.#isLogged(run.endedAt) ? run.ending : LIVE));
  }

  /** `.show commands` does not list `.update`. */
  commands(since: number, clientRequestIds: readonly string[]): Command[] {
    return this.runs
      .filter((run) => run.write.kind === 'Append' && run.startedAt >= since && this.#isLogged(run.endedAt))
      .filter(({ clientRequestId }) => clientRequestIds.includes(clientRequestId))
      .map(({ ending, clientRequestId, startedAt }) => ({
        ...ending,
        clientRequestId,
        startedOn: startedAt,
        shouldRetry: ending.state !== 'BadInput',
      }));
  }

  dataOperations(filters: readonly WriteFilter[]): DataOperation[] {
    return this.runs
      .filter((run) => run.committed && run.rows.length > 0 && this.#isLogged(run.endedAt))
      .filter((run) =>
        filters.some(({ since, idPart }) => run.endedAt >= since && run.clientRequestId.includes(idPart)),
      )
      .map(({ clientRequestId, table, startedAt, endedAt, rows, write }) => ({
        replaces: write.kind === 'Replace',
        clientRequestId,
        table: table.name,
        endedAt,
        rows: rows.length,
        durationMs: endedAt - startedAt,
        cpuMs: rows.length,
      }));
  }

  #isLogged(time: number): boolean {
    return time + this.lagMs <= this.#world.now;
  }

  /** Refuses a write whose columns do not fit. `.set-or-append` makes a table that is missing. */
  #fit({ kind, rule, range, projection }: Write): Pick<Run, 'table' | 'columns'> {
    const result = this.#database.resultColumns(rule, range);
    const has = (columns: readonly { name: string }[], name: string): boolean => columns.some((c) => c.name === name);
    const added = result.filter(({ name }) => !has(projection, name));
    const sent = rule.reads.columnsMayVary ? [...added, ...projection] : [...projection, ...added];
    const table = kind === 'Append' ? this.#database.create(rule.table, sent) : this.#database.existing(rule.table);
    if (
      projection.some(({ name, optional }) => !optional && !has(result, name)) ||
      sent.map(({ type }) => type).join() !== table.columns.map(({ type }) => type).join()
    ) {
      this.#world.mark('schema mismatch');
      throw new KustoError('refused', 'Query schema does not match table schema.');
    }
    return { table, columns: sent.map(({ name }) => name) };
  }

  #rowsOf({ id, series, table, columns, write: { rule, range } }: Run): Run['rows'] {
    const { binMs } = parseBody(rule);
    const windows = [...iterateWindows([range], rule.grid)];
    if (windows.length > 1) this.#world.marks.add('many windows in a command');
    return windows.flatMap((window) =>
      assignByPosition(
        this.#database.evaluate(rule, window),
        columns,
        table.columns.map(({ name }) => name),
      ).map((cells) => ({
        cells,
        origin: { series, command: id, covers: binMs ? getBin(getRowTime(cells), binMs) : window },
      })),
    );
  }

  #finish(run: Run): void {
    const world = this.#world;
    if (!this.running.has(run)) return;
    if (this.#database.tables.get(run.table.name) !== run.table)
      return this.#end(run, end('Failed', `The table '${run.table.name}' was not found.`));
    if (run.write.kind === 'Replace' && this.#conflicts(run)) {
      world.mark('update conflict');
      return this.#end(run, CONFLICT);
    }
    const ending = world.fault('operation fails', 0.08) ? world.pick(FAILURES) : COMPLETED;
    const partial = ending.state === 'PartiallySucceeded' && run.write.kind === 'Append' && world.random() < 0.7;
    if (ending === COMPLETED || partial) this.#commit(run, !partial);
    this.#end(run, ending);
  }

  #conflicts(run: Run): boolean {
    const isConcurrentWrite = ({ table, write, committed, endedAt }: Run): boolean =>
      table === run.table && write.kind === 'Replace' && committed && endedAt > run.startedAt;
    return this.runs.some(isConcurrentWrite) || this.#world.fault('update meets a merge', 0.1);
  }

  #commit(run: Run, tagged: boolean): void {
    const { write, table } = run;
    const doomed =
      write.kind === 'Replace' && !write.deletesNothing
        ? [...iterateWindows([write.range], write.rule.grid)]
            .flatMap((window) => this.#database.matching(write.rule, write.predicate, window))
            .filter(({ ingestedAt }) => ingestedAt <= run.startedAt)
        : [];
    this.onCommit(run, doomed);
    if (doomed.length > 0) table.delete(doomed);
    table.ingest(run.rows, {
      createdAt: write.kind === 'Append' && write.backdate ? write.range.startTime : this.#world.now,
      tags: write.kind === 'Append' && tagged ? [write.tag] : [],
    });
    run.committed = true;
  }

  #end(run: Run, ending: End): void {
    if (!this.running.delete(run)) return;
    run.ending = ending;
    run.endedAt = this.#world.now;
    run.refusedForGood =
      ['Failed', 'BadInput'].includes(ending.state) && !ending.shouldRetry && ending !== CONFLICT && !run.suppressed;
    this.#world.trace(() => `${run.id} ended ${ending.state}${run.committed ? ` with ${run.rows.length} rows` : ''}`);
  }
}

function toOperation({ id, write, startedAt }: Run, ending: End): Operation {
  return { ...ending, id, name: write.kind === 'Replace' ? 'TableUpdate' : 'TableSetOrAppend', startedOn: startedAt };
}
