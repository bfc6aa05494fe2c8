// Kusto's REST protocol.
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import { text as readBody } from 'node:stream/consumers';
import { bindToLoopback } from '../ports.ts';
import { KustoError, toKustoError, createResultTooLargeError, serializeError } from './errors.ts';
import { NoReply } from './faults.ts';
import { type Result, createV1Reply, createV2Reply } from './results.ts';
import type { ReceivedRequest, Settings } from './service.ts';
import { readJson } from './text.ts';

type Handler = (request: ReceivedRequest) => Promise<Result>;

const KINDS: Record<string, ReceivedRequest['kind']> = {
  'POST /v1/rest/mgmt': 'command',
  'POST /v2/rest/query': 'query',
};

async function receive(incoming: IncomingMessage): Promise<{ request: ReceivedRequest; truncates: boolean }> {
  const { method, url, headers } = incoming;
  const kind = KINDS[`${method} ${url}`];
  // This includes the SDK's request for /v1/rest/auth/metadata, for which 404 means "use the defaults".
  if (!kind) throw new KustoError(404, `${method} ${url} is not supported by the sandbox.`);
  const { db, csl, properties } = (readJson(await readBody(incoming)) ?? {}) as Record<string, unknown>;
  if (typeof db !== 'string' || typeof csl !== 'string') throw new KustoError(400, 'The request needs "db" and "csl".');
  const { Options } = ((typeof properties === 'string' ? readJson(properties) : properties) ?? {}) as {
    Options?: { notruncation?: boolean };
  };
  const request = {
    kind,
    database: db,
    text: csl,
    clientRequestId: String(headers['x-ms-client-request-id'] ?? ''),
    headers,
    receivedAt: Date.now(),
  };
  return { request, truncates: !Options?.notruncation && !/^\s*set notruncation\s*;/.test(csl) };
}

function findLimitFailure(
  { text }: ReceivedRequest,
  { rows }: Result,
  json: string,
  { maxReplyBytes }: Settings,
): KustoError | undefined {
  const maxRecords = Number(/^\s*set truncationmaxrecords\s*=\s*(\d+)/.exec(text)?.[1] ?? Infinity);
  if (rows.length > maxRecords) return createResultTooLargeError(`record count limit ${maxRecords}`);
  return Buffer.byteLength(json) > maxReplyBytes
    ? createResultTooLargeError(`data size limit ${maxReplyBytes}`)
    : undefined;
}

async function serve(
  handle: Handler,
  settings: Settings,
  incoming: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  let request: ReceivedRequest | undefined;
  function send(status: number, contentType: string, body: string): void {
    if (request) Object.assign(request, { status, repliedAt: Date.now() });
    response
      .writeHead(status, {
        'content-type': `${contentType}; charset=utf-8`,
        'content-length': Buffer.byteLength(body),
      })
      .end(body);
  }
  try {
    const received = await receive(incoming);
    request = received.request;
    const reply = (table: Result, failure?: KustoError) =>
      received.request.kind === 'command'
        ? createV1Reply(table, settings.commandBooleans, failure)
        : createV2Reply(table, failure);
    const result = await handle(request);
    const json = JSON.stringify(reply(result));
    const failure = received.truncates ? findLimitFailure(request, result, json, settings) : undefined;
    if (failure && settings.limitFailureStatus === 400) throw failure;
    // Kusto has sent its 200 and some rows by the time that it reaches the limit.
    send(
      200,
      'application/json',
      failure ? JSON.stringify(reply({ ...result, rows: result.rows.slice(0, 1) }, failure)) : json,
    );
  } catch (error) {
    if (!(error instanceof NoReply))
      send(toKustoError(error).status, ...serializeError(toKustoError(error), settings.badRequestBody));
    else if (error.how === 'reset') response.destroy();
  }
}

export async function startHttp(
  handle: Handler,
  settings: Settings,
  port?: number,
): Promise<{ url: string; stop(): Promise<void> }> {
  // Closing idle connections would race with a client that reuses one: a fault that no test injected.
  const server = createServer(
    { keepAliveTimeout: 0 },
    (incoming, response) => void serve(handle, settings, incoming, response),
  );
  return {
    url: `http://127.0.0.1:${await bindToLoopback(server, port)}`,
    async stop() {
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      await closed;
    },
  };
}
