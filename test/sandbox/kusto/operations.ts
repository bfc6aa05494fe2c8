import { randomUUID } from 'node:crypto';
import { type Result, createResult } from './results.ts';
import { formatMilliseconds, formatTimespan } from './time.ts';

export type EndState =
  | 'Completed'
  | 'Failed'
  | 'PartiallySucceeded'
  | 'Abandoned'
  | 'BadInput'
  | 'Throttled'
  | 'Canceled'
  | 'Skipped';

export interface Ending {
  state: EndState;
  reason: string;
  shouldRetry: boolean;
}

export interface Operation {
  id: string;
  activityId: string;
  kind: string;
  /** The database's name or its GUID, as the logs give it. */
  database: string;
  clientRequestId: string;
  text: string;
  startedOn: number;
  ending?: Ending & { at: number };
  logLagMs: number;
  forgotten?: 'by-id' | 'everywhere';
  /** Set once it has made an extent. */
  added?: { table: string; rowCount: number };
  /** Present while it can still be cancelled. */
  cancel?: () => void;
}

const OPERATION_COLUMNS = {
  OperationId: 'guid',
  Operation: 'string',
  NodeId: 'string',
  StartedOn: 'datetime',
  LastUpdatedOn: 'datetime',
  Duration: 'timespan',
  State: 'string',
  Status: 'string',
  RootActivityId: 'guid',
  ShouldRetry: 'bool',
  Database: 'string',
} as const;

const COMMAND_COLUMNS = {
  ClientActivityId: 'string',
  CommandType: 'string',
  Text: 'string',
  Database: 'string',
  StartedOn: 'datetime',
  LastUpdatedOn: 'datetime',
  Duration: 'timespan',
  State: 'string',
  RootActivityId: 'guid',
  FailureReason: 'string',
} as const;

const DATA_OPERATION_COLUMNS = {
  Timestamp: 'datetime',
  Database: 'string',
  Table: 'string',
  ClientActivityId: 'string',
  OperationKind: 'string',
  RowCount: 'long',
  ExtentCount: 'int',
  TotalCpu: 'timespan',
  Duration: 'timespan',
} as const;

function times(startedOn: number, updatedOn = startedOn): string[] {
  return [
    formatMilliseconds(startedOn),
    formatMilliseconds(updatedOn),
    formatTimespan(BigInt(updatedOn - startedOn) * 10_000n),
  ];
}

function toOperationRow(
  { id, kind, startedOn, activityId, database }: Operation,
  ending: Operation['ending'],
): unknown[] {
  const { state = 'InProgress', reason = '', shouldRetry = false, at } = ending ?? {};
  return [id, kind, '', ...times(startedOn, at), state, reason, activityId, shouldRetry, database];
}

/** The operations that ran, and Kusto's views of them. */
export class OperationLog {
  running = 0;
  readonly #byId = new Map<string, Operation>();
  readonly #byStart: Operation[] = [];

  start(details: Omit<Operation, 'id' | 'activityId' | 'startedOn'>): Operation {
    const operation = { ...details, id: randomUUID(), activityId: randomUUID(), startedOn: Date.now() };
    this.#byId.set(operation.id, operation);
    this.#byStart.push(operation);
    this.running++;
    return operation;
  }

  end(operation: Operation, ending: Ending): void {
    operation.ending = { ...ending, at: Date.now() };
    this.running--;
  }

  find(id: string): Operation | undefined {
    const operation = this.#byId.get(id.toLowerCase());
    return operation?.forgotten ? undefined : operation;
  }

  /** Makes every operation so far unknown to look-ups by id, as a failover does, or to the logs too. */
  forget(where: 'by-id' | 'everywhere'): void {
    for (const operation of this.#byStart) operation.forgotten = where;
  }

  /** The latest row of each known id. This view does not lag. */
  showByIds(ids: string[]): Result {
    const known = ids.flatMap((id) => this.find(id) ?? []);
    return createResult(
      OPERATION_COLUMNS,
      known.map((operation) => toOperationRow(operation, operation.ending)),
    );
  }

  /** One row for a start and one for an ending. */
  showOperations(since: number): Result {
    const now = Date.now();
    const rows = this.#loggedSince(since).flatMap((operation) => {
      const { startedOn, ending, logLagMs } = operation;
      if (startedOn + logLagMs > now) return [];
      const started = toOperationRow(operation, undefined);
      return ending && ending.at + logLagMs <= now ? [started, toOperationRow(operation, ending)] : [started];
    });
    return createResult(OPERATION_COLUMNS, rows);
  }

  /** Finished writes only, and no `.update`. */
  showCommands(since: number): Result {
    const now = Date.now();
    const rows = this.#loggedSince(since).flatMap(
      ({ clientRequestId, kind, text, database, startedOn, activityId, ending, logLagMs }) =>
        ending && ending.at + logLagMs <= now && kind !== 'TableUpdate'
          ? [
              [
                clientRequestId,
                kind,
                text,
                database,
                ...times(startedOn, ending.at),
                ending.state,
                activityId,
                ending.reason,
              ],
            ]
          : [],
    );
    return createResult(COMMAND_COLUMNS, rows);
  }

  /** Writes that made an extent and ended since then. CPU time is given as the duration. */
  showDataOperations(since: number): Result {
    const now = Date.now();
    const rows = this.#byStart.flatMap(
      ({ added, ending, logLagMs, forgotten, kind, startedOn, database, clientRequestId }) => {
        if (!added || !ending || ending.at < since || ending.at + logLagMs > now || forgotten === 'everywhere')
          return [];
        const [, endedOn, duration] = times(startedOn, ending.at);
        const operationKind = kind === 'TableUpdate' ? 'DataUpdate' : 'SetOrAppend';
        return [
          [endedOn, database, added.table, clientRequestId, operationKind, added.rowCount, 1, duration, duration],
        ];
      },
    );
    return createResult(DATA_OPERATION_COLUMNS, rows);
  }

  #loggedSince(since: number): Operation[] {
    const first = this.#byStart.findLastIndex(({ startedOn }) => startedOn < since) + 1;
    return this.#byStart.slice(first).filter(({ forgotten }) => forgotten !== 'everywhere');
  }
}
