// A stand-in for Azure Data Explorer that serves the real SDK. It implements Kusto's documentation, and may differ from
// Kusto.
import { OPERATOR_NAME } from '../../../src/model/api/resource.ts';
import { HARSHEST_PROFILE } from './behaviors.ts';
import { Catalog, type Extent, type PolicyKind } from './catalog.ts';
import { runCommand } from './commands.ts';
import { type Engine, createLazyDuckDbEngine } from './engine.ts';
import { type Failure, Faults, type Injection, type RequestFault, type WriteFault, runWithFault } from './faults.ts';
import { startHttp } from './http.ts';
import { OperationLog } from './operations.ts';
import { type Column, type Result, type Row, toObjects } from './results.ts';
import type { ReceivedRequest, Service, Settings, Write } from './service.ts';
import { quoteName, writeLiteral } from './text.ts';

export { createRowlessEngine } from './rowless.ts';
export type { Engine, Extent, Failure, Injection, ReceivedRequest, RequestFault, Row, Settings, Write, WriteFault };

export interface KustoOptions extends Partial<Settings> {
  /** Defaults to Metrics. */
  databases?: string[];
  /** Defaults to DuckDB. */
  engine?: Engine;
  port?: number;
}

export interface WriteSelector {
  database?: string;
  table?: string;
  /** The start of any of its windows. */
  start?: string | number | Date;
  where?: (write: Write) => boolean;
  /** How many matching writes get the fault. Defaults to 1; Infinity lasts until release(). */
  times?: number;
}

/** Direct access for tests. It bypasses faults, uses no slot and is not recorded. */
export interface DatabaseHandle {
  /** Runs a query or a command. Datetimes are returned as Kusto prints them: `2026-01-01T00:59:59.9999999Z`. */
  run(this: void, text: string): Promise<Row[]>;
  /** Appends rows, by column name, to an existing table. Give a datetime as text to keep its 100 ns ticks. */
  insert(table: string, rows: Row[]): Promise<void>;
  /** Undefined if there is no such table. */
  columns(table: string): Column[] | undefined;
  extents(table: string): Extent[];
  /** Removes every tag and keeps the rows, as tag retention would. */
  dropTags(table: string): void;
  /** Sets the table's policy or, with no table, the database's. */
  setPolicy(kind: PolicyKind, policy: unknown, table?: string): void;
}

export interface Kusto {
  url: string;
  settings: Settings;
  /** Every request over HTTP, in order of arrival. */
  requests: ReceivedRequest[];
  /** Every write over HTTP, refused ones too, unless a request fault or an outage stopped it first. */
  writes: Write[];
  /** The writes that took effect, in the order that they did. */
  commits: Write[];
  /** Operations in progress. */
  readonly running: number;
  /** Defaults to the first database. */
  database(name?: string): DatabaseHandle;
  addDatabase(name: string): DatabaseHandle;
  faultWrites(fault: WriteFault, selector?: WriteSelector): Injection<Write>;
  /** Applies `fault` to queries and commands that match `text`, `times` times (default 1). */
  faultRequests(fault: RequestFault, selector?: { text?: RegExp; times?: number }): Injection<ReceivedRequest>;
  /** Fails every request until release(). Running operations continue. */
  outage(how?: Failure): Injection<ReceivedRequest>;
  forgetOperations(where?: 'by-id' | 'everywhere'): void;
  /** Releases every fault and outage. */
  clearFaults(): void;
  stop(): Promise<void>;
}

const DEFAULTS: Settings = {
  ...HARSHEST_PROFILE,
  capacity: 64,
  otherIngestions: 0,
  runTimeMs: 0,
  weakConsistencyLagMs: 100,
  maxReplyBytes: 64 * 1024 * 1024,
  recordRequests: true,
};

function selects({ database, table, start, where }: WriteSelector, write: Write): boolean {
  return (
    (database === undefined || database === write.database) &&
    (table === undefined || table === write.table) &&
    (start === undefined ||
      write.windows.some((window) => window.start <= +new Date(start) && +new Date(start) < window.end)) &&
    (where?.(write) ?? true)
  );
}

function execute(
  service: Service,
  request: Pick<ReceivedRequest, 'kind' | 'database' | 'text' | 'clientRequestId' | 'headers'>,
  direct: boolean,
): Promise<Result> {
  const { kind, text, clientRequestId, headers } = request;
  const { consistency, weakConsistencyLagMs } = service.settings;
  // A workload group classifies requests by application, and overrides their `queryconsistency`.
  const isWeak = consistency === 'weak' && headers['x-ms-app'] === OPERATOR_NAME;
  const snapshotTime = isWeak ? Date.now() - weakConsistencyLagMs : undefined;
  const database = service.catalog.database(request.database);
  return kind === 'command'
    ? runCommand({ service, database, text, clientRequestId, direct })
    : service.engine.query({ text, database, catalog: service.catalog, snapshotTime });
}

function createDatabaseHandle(service: Service, name: string): DatabaseHandle {
  const database = service.catalog.database(name);
  async function run(text: string): Promise<Row[]> {
    const kind = text.trimStart().startsWith('.') ? 'command' : 'query';
    return toObjects(await execute(service, { kind, database: name, text, clientRequestId: '', headers: {} }, true));
  }
  return {
    run,
    async insert(table, rows) {
      const { columns } = database.table(table);
      const unknown = rows
        .flatMap((row) => Object.keys(row))
        .find((key) => !columns.some((column) => column.name === key));
      if (unknown) throw new Error(`${table} has no column ${unknown}`);
      const schema = columns.map((column) => `${quoteName(column.name)}:${column.type}`);
      const values = rows.flatMap((row) => columns.map((column) => writeLiteral(column.type, row[column.name])));
      await run(`.set-or-append ${quoteName(table)} <| datatable(${schema.join(',')})[${values.join(',')}]`);
    },
    columns: (table) => database.tables.get(table)?.columns,
    extents: (table) => [...database.table(table).extents.values()],
    dropTags: (table) => database.table(table).dropTags(),
    setPolicy(kind, policy, table) {
      (table === undefined ? database : database.table(table)).policies[kind] = policy;
    },
  };
}

export async function startKusto({
  databases = ['Metrics'],
  engine = createLazyDuckDbEngine(),
  port,
  ...overrides
}: KustoOptions = {}): Promise<Kusto> {
  const settings = { ...DEFAULTS, ...overrides };
  const service: Service = {
    settings,
    engine,
    catalog: new Catalog(),
    operations: new OperationLog(),
    writeFaults: new Faults(),
    writes: [],
    commits: [],
    requests: [],
  };
  for (const name of databases) service.catalog.addDatabase(name);
  const { requests } = service;
  const outages = new Faults<ReceivedRequest, RequestFault>();
  const requestFaults = new Faults<ReceivedRequest, RequestFault>();

  const http = await startHttp(
    (request) => {
      if (settings.recordRequests) requests.push(request);
      return runWithFault(outages.triggerFault(request) ?? requestFaults.triggerFault(request), () =>
        execute(service, request, false),
      );
    },
    settings,
    port,
  );

  return {
    url: http.url,
    settings,
    requests,
    writes: service.writes,
    commits: service.commits,
    get running() {
      return service.operations.running;
    },
    database: (name = databases[0]) => createDatabaseHandle(service, name),
    addDatabase(name) {
      service.catalog.addDatabase(name);
      return createDatabaseHandle(service, name);
    },
    faultWrites: (fault, selector = {}) =>
      service.writeFaults.add(fault, (write) => selects(selector, write), selector.times ?? 1),
    faultRequests: (fault, { text = /^/, times = 1 } = {}) =>
      requestFaults.add(fault, (request) => request.text.search(text) >= 0, times),
    outage: (how = 503) => outages.add({ refuse: how }, () => true, Infinity),
    forgetOperations: (where = 'by-id') => service.operations.forget(where),
    clearFaults() {
      for (const faults of [outages, requestFaults, service.writeFaults]) faults.releaseAll();
    },
    async stop() {
      await http.stop();
      await engine.close();
    },
  };
}
