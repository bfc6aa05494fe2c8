// One probe for each switch of the stand-in. It finds which answer an endpoint gives.
import { randomUUID } from 'node:crypto';
import { OPERATOR_NAME } from '../../src/model/api/resource.ts';
import type { BehaviorName } from '../sandbox/kusto/behaviors.ts';
import type { Row } from '../sandbox/kusto/index.ts';
import type { Endpoint } from './endpoint.ts';

/** Thrown by a probe whose precondition the endpoint does not meet. The message is the reason. */
export class NotObservableError extends Error {}

type Probe = (endpoint: Endpoint) => Promise<string | number | boolean>;

/** For probes that depend on timing. */
const MAX_ATTEMPTS = 5;
const GUARD = `with (tags='["ingest-by:k"]', ingestIfNotExists='["k"]')`;
const MANY_ROWS = 'range n from 1 to 200000 step 1';
const SLOT_WAS_FREE = 'an ingestion slot was free, and the suite does not fill them';

async function createTable({ run, newTableName }: Endpoint): Promise<string> {
  const table = newTableName();
  await run(`.create table ${table} (n:long)`);
  return table;
}

async function submitCommand({ run }: Endpoint, command: string, clientRequestId?: string): Promise<string> {
  return (await run(command, clientRequestId))[0].OperationId;
}

function waitForEnd({ run, waitUntil }: Endpoint, operationId: string): Promise<Row> {
  return waitUntil(async () =>
    (await run(`.show operations (${operationId})`)).find(({ State }) => !['InProgress', 'Scheduled'].includes(State)),
  );
}

/** The last row of the async command's operation. */
async function runToEnd(endpoint: Endpoint, command: string, clientRequestId?: string): Promise<Row> {
  return waitForEnd(endpoint, await submitCommand(endpoint, command, clientRequestId));
}

const appendRow = (endpoint: Endpoint, table: string, clientRequestId?: string): Promise<Row> =>
  runToEnd(endpoint, `.set-or-append async ${table} <| print n = 1`, clientRequestId);

/** Undefined if the request fails with HTTP `status`. Any other failure is rethrown. */
function catchStatus<Value>(status: number, request: Promise<Value>): Promise<Value | undefined> {
  return request.catch((error) => {
    if (error.status !== status) throw error;
    return undefined;
  });
}

const isAccepted = async (request: Promise<unknown>): Promise<boolean> =>
  (await catchStatus(400, request)) !== undefined;

/** The first positive result of `measure`, or 0. */
async function measureDuration(measure: () => Promise<number>): Promise<number> {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const durationMs = await measure();
    if (durationMs > 0) return Math.ceil(durationMs);
  }
  return 0;
}

/** Runs two async commands on a new table, until their operations overlap in time. */
async function runOverlapping(
  endpoint: Endpoint,
  buildCommand: (table: string, index: number) => string,
): Promise<{ table: string; endings: Row[] }> {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const table = await createTable(endpoint);
    await endpoint.run(`.set-or-append ${table} <| datatable(n:long)[-1, -2]`);
    const endings = await Promise.all([1, 2].map((index) => runToEnd(endpoint, buildCommand(table, index))));
    const [first, second] = endings.toSorted((a, b) => Date.parse(a.StartedOn) - Date.parse(b.StartedOn));
    const overlaps = Date.parse(first.LastUpdatedOn) > Date.parse(second.StartedOn);
    if (overlaps && endings.every(({ State }) => State !== 'Throttled')) return { table, endings };
  }
  throw new NotObservableError(`two commands did not overlap in ${MAX_ATTEMPTS} attempts`);
}

const buildUpdate = (table: string, source: string, key: number): string =>
  `.update async table ${table} delete Old append New <| let New = print n = ${key}; let Old = ${source} | where n == -${key};`;

const createMissingTableProbe =
  (subject: string): Probe =>
  ({ run, newTableName }) =>
    run(`.show table ${newTableName()} ${subject}`).then(
      (rows) => (rows.length === 0 ? 'empty' : JSON.stringify(rows)),
      (error) => /TableNotExist|EntityNotFound/.exec(JSON.stringify(error.body ?? ''))?.[0] ?? error.message,
    );

async function findThrottling(endpoint: Endpoint, table: string): Promise<'state' | 'status' | undefined> {
  const ending = await catchStatus(429, appendRow(endpoint, table));
  if (!ending) return 'status';
  return ending.State === 'Throttled' ? 'state' : undefined;
}

export const PROBES: Record<BehaviorName, Probe> = {
  missingTableSchema: createMissingTableProbe('schema as json'),
  missingTableExtents: createMissingTableProbe('extents'),
  missingTablePolicy: createMissingTableProbe('policy retention'),

  async tagHitState(endpoint) {
    const command = `.set-or-append async ${await createTable(endpoint)} ${GUARD} <| print n = 1`;
    await runToEnd(endpoint, command);
    return (await runToEnd(endpoint, command)).State;
  },

  async overlappingTagWrites(endpoint) {
    const { table } = await runOverlapping(endpoint, (name) => `.set-or-append async ${name} ${GUARD} <| ${MANY_ROWS}`);
    const [{ Count }] = await endpoint.run(`${table} | where n == 1 | count`);
    return ['neither', 'one', 'both'][Count];
  },

  async invalidWrite(endpoint) {
    const command = `.set-or-append async ${await createTable(endpoint)} <| print n = NoSuchName`;
    return (await catchStatus(400, runToEnd(endpoint, command)))?.State ?? 'refused';
  },

  async emptyWriteResult(endpoint) {
    const [row] = await endpoint.run(`.set-or-append ${await createTable(endpoint)} <| print n = 1 | where false`);
    if (!row) return 'no-row';
    return /^[0-]+$/.test(row.ExtentId) ? 'zero-extent-id' : JSON.stringify(row);
  },

  badRequestBody: ({ run }) =>
    run('print n = NoSuchName').then(
      () => 'no error',
      ({ status, body }) => {
        if (status !== 400) return `HTTP ${status}`;
        if (typeof body === 'string') return 'text';
        const isPermanent = body.error['@permanent'];
        if (isPermanent === undefined) return 'unmarked';
        return isPermanent ? 'permanent' : 'not-permanent';
      },
    ),

  limitFailureStatus: ({ run }) =>
    run('set truncationmaxrecords=1; range n from 1 to 2 step 1').then(
      () => 'no error',
      // Under HTTP 200, the SDK raises an error of its own, which has no status.
      (error) => error.status ?? 200,
    ),

  commandBooleans: async (endpoint) => typeof (await appendRow(endpoint, await createTable(endpoint))).ShouldRetry,

  async unknownOperationId(endpoint) {
    const { OperationId } = await appendRow(endpoint, await createTable(endpoint));
    const rows = await catchStatus(400, endpoint.run(`.show operations (${randomUUID()}, ${OperationId})`));
    if (!rows) return 'refused';
    return rows.length === 1 && rows[0].OperationId === OperationId ? 'omitted' : JSON.stringify(rows);
  },

  async cancelEndedOperation(endpoint) {
    const { OperationId } = await appendRow(endpoint, await createTable(endpoint));
    return (await isAccepted(endpoint.run(`.cancel operation ${OperationId}`))) ? 'reported' : 'refused';
  },

  async throttledWrite(endpoint) {
    const answer = await findThrottling(endpoint, await createTable(endpoint));
    if (!answer) throw new NotObservableError(SLOT_WAS_FREE);
    return answer;
  },

  async inlineIngestionTakesSlot(endpoint) {
    const table = await createTable(endpoint);
    const wasFull = await findThrottling(endpoint, table);
    if (!(await catchStatus(429, endpoint.run(`.ingest inline into table ${table} <|\n1`)))) return true;
    if (wasFull && (await findThrottling(endpoint, table))) return false;
    throw new NotObservableError(SLOT_WAS_FREE);
  },

  async consistency(endpoint) {
    const table = await createTable(endpoint);
    for (let rowCount = 1; rowCount <= MAX_ATTEMPTS; rowCount++) {
      await endpoint.run(`.set-or-append ${table} <| print n = 1`);
      const query = `set queryconsistency = "strongconsistency"; ${table} | count`;
      // A weakly consistent node may not know the table yet.
      const rows = await catchStatus(400, endpoint.run(query, undefined, OPERATOR_NAME));
      if (rows?.[0].Count !== rowCount) return 'weak';
    }
    return 'strong';
  },

  logLagMs: (endpoint) =>
    measureDuration(async () => {
      const clientRequestId = randomUUID();
      await appendRow(endpoint, await createTable(endpoint), clientRequestId);
      const endedAt = performance.now();
      let lagMs = 0;
      for (const log of ['commands', 'data operations']) {
        await endpoint.waitUntil(async () => {
          const rows = await endpoint.run(`.show ${log} | where ClientActivityId == "${clientRequestId}"`);
          if (rows.length === 0) lagMs = performance.now() - endedAt;
          return rows.length > 0;
        });
      }
      return lagMs;
    }),

  // A lower bound: from the row's ingestion time to the last query that did not see the row.
  ingestionTimeLeadMs: (endpoint) =>
    measureDuration(async () => {
      const table = await createTable(endpoint);
      const query = `${table} | summarize ingestedAt = max(ingestion_time()) | extend readAt = now()`;
      let [{ readAt: lastMissedAt }] = await endpoint.run(query);
      await submitCommand(endpoint, `.set-or-append async ${table} <| print n = 1`);
      const ingestionTime = await endpoint.waitUntil(async () => {
        const [{ ingestedAt, readAt }] = await endpoint.run(query);
        if (!ingestedAt) lastMissedAt = readAt;
        return ingestedAt;
      });
      return Date.parse(lastMissedAt) - Date.parse(ingestionTime);
    }),

  createTableMs: ({ run, newTableName }) =>
    measureDuration(async () => {
      const command = `.create table ${newTableName()} (n:long)`;
      const startedAt = performance.now();
      const accepted = await Promise.all([1, 2, 3, 4].map(() => isAccepted(run(command))));
      return accepted.includes(false) ? performance.now() - startedAt : 0;
    }),

  async concurrentUpdates(endpoint) {
    const { endings } = await runOverlapping(endpoint, (table, key) => buildUpdate(table, table, key));
    return endings.every(({ State }) => State === 'Completed') ? 'independent' : 'conflict';
  },

  async updateAcceptsTableFunction(endpoint) {
    const table = await createTable(endpoint);
    const ending = await catchStatus(400, runToEnd(endpoint, buildUpdate(table, `table("${table}")`, 1)));
    return ending?.State === 'Completed';
  },

  hasShowCapacity: ({ run }) => isAccepted(run('.show capacity ingestions')),

  hasTagRetentionPolicy: async (endpoint) =>
    isAccepted(endpoint.run(`.show table ${await createTable(endpoint)} policy extent_tags_retention`)),

  async loggedDatabase(endpoint) {
    const clientRequestId = randomUUID();
    await appendRow(endpoint, await createTable(endpoint), clientRequestId);
    const { Database } = await endpoint.waitUntil(
      async () => (await endpoint.run(`.show data operations | where ClientActivityId == "${clientRequestId}"`))[0],
    );
    if (Database.toLowerCase() === endpoint.database.toLowerCase()) return 'name';
    return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(Database) ? 'guid' : Database;
  },
};
