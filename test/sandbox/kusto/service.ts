import type { Profile } from './behaviors.ts';
import type { Catalog, Database } from './catalog.ts';
import type { Engine } from './engine.ts';
import type { Faults, WriteFault } from './faults.ts';
import type { EndState, OperationLog } from './operations.ts';
import type { Window } from './windows.ts';

/** Tests may change these at any time. */
export interface Settings extends Profile {
  /** Ingestion slots. A write that finds none free is throttled. */
  capacity: number;
  /** Slots used by other clients' ingestion. */
  otherIngestions: number;
  /** The minimum time that a write stays InProgress. */
  runTimeMs: number | ((write: Write) => number);
  /** How old the rows are that the operator's queries see while `consistency` is weak. */
  weakConsistencyLagMs: number;
  /** A larger result is truncated with an error, unless the request sets `notruncation`. */
  maxReplyBytes: number;
  /** If false, `requests` stays empty, to save memory in long runs. */
  recordRequests: boolean;
}

export interface ReceivedRequest {
  kind: 'command' | 'query';
  database: string;
  text: string;
  clientRequestId: string;
  headers: Record<string, string | string[] | undefined>;
  receivedAt: number;
  /** Unset while there is no reply. */
  status?: number;
  repliedAt?: number;
}

/**
 * One `.set-or-append`, `.append`, `.update` or `.delete`, whatever its outcome. Times are milliseconds since the
 * epoch.
 */
export interface Write {
  kind: 'TableSetOrAppend' | 'TableAppend' | 'TableUpdate' | 'TableRecordsDelete';
  database: string;
  table: string;
  text: string;
  clientRequestId: string;
  tags: string[];
  /** Each pair of `_startTime` and `_endTime` that it declares, in order. */
  windows: Window[];
  /** From the start of the first to the end of the last. */
  window?: Window;
  creationTime?: number;
  receivedAt: number;
  /** These two stay unset if it was refused. */
  operationId?: string;
  state?: 'InProgress' | EndState;
  endedAt?: number;
  /** True also for an empty result; false after a tag hit. */
  committed: boolean;
  /** Set if it made an extent. */
  extentId?: string;
  rowsAdded: number;
  rowsRemoved: number;
}

/** The state of one stand-in cluster. */
export interface Service {
  settings: Settings;
  catalog: Catalog;
  engine: Engine;
  operations: OperationLog;
  writeFaults: Faults<Write, WriteFault>;
  writes: Write[];
  commits: Write[];
  requests: ReceivedRequest[];
}

export interface Call {
  service: Service;
  database: Database;
  text: string;
  clientRequestId: string;
  /** A call from a test's DatabaseHandle: it uses no slot or run time, bypasses faults and is not recorded. */
  direct: boolean;
}
