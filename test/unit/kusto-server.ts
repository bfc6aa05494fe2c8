// A loopback server that gives scripted replies to the adapter and the real SDK.
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type ServerResponse } from 'node:http';
import { json } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { bindToLoopback } from '../sandbox/ports.ts';
import { createHourRange, buildRule } from './fixtures.ts';

export type Responder = (response: ServerResponse) => unknown;

export const ID = '0f8fad5b-d9cb-469f-a165-70867728950e';
export const rule = buildRule();

export const createV1Body = (names: string[], Rows: unknown[]) => ({
  Tables: [{ TableName: 'Table_0', Columns: names.map((ColumnName) => ({ ColumnName, DataType: 'String' })), Rows }],
});
export const createV2Frames = (
  names: string[],
  Rows: unknown[],
  ending: object[] = [{ FrameType: 'DataSetCompletion' }],
) => [{ FrameType: 'DataTable', TableKind: 'PrimaryResult', ...createV1Body(names, Rows).Tables[0] }, ...ending];
export const createResponder =
  (status: number, body: unknown): Responder =>
  (response) =>
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
export const createRefusalResponder = (status: number, message = 'The detailed reason.') =>
  createResponder(status, { error: { message: 'Request is invalid.', '@message': message } });
export const accept = createResponder(200, createV1Body(['OperationId'], [[ID]]));

/** Answers requests in turn, and accepts any beyond the list. */
export async function startServer(...answers: Responder[]) {
  const received: { headers: IncomingHttpHeaders; body: any; port?: number; closed: Promise<unknown> }[] = [];
  const server = createServer((request, response) => {
    void json(request).then(
      (body) => {
        received.push({
          headers: request.headers,
          body,
          port: request.socket.remotePort,
          closed: once(response, 'close'),
        });
        (answers.shift() ?? accept)(response);
      },
      () => {},
    );
  });
  const url = `http://127.0.0.1:${await bindToLoopback(server)}`;
  const stop = () => new Promise<void>((resolve) => server.close(() => resolve()).closeAllConnections());
  onTestFinished(stop);
  const serverTimes: number[][] = [];
  const connection = new KustoConnection(await createConnectionSettings(url), (...onAttemptUpdate) =>
    serverTimes.push(onAttemptUpdate),
  );
  const client = new KustoClient(connection, 2 * HOUR);
  const send = (remainingMs = () => MINUTE, clientRequestId = 'attempt') =>
    client.send(
      { rule, range: createHourRange(0), projection: [], kind: 'Append', tag: 'tag', backdate: false },
      { clientRequestId, remainingMs },
    );
  return { url, client, send, received, serverTimes, stop };
}
