import { Client, ClientRequestProperties, KustoDataErrors } from 'azure-kusto-data';
import { formatCheckRequestId } from '../../kql/commands/check-costs.ts';
import { HOUR, SECOND } from '../../model/time/duration.ts';
import { OPERATOR_NAME } from '../../model/api/resource.ts';
import { truncateText, getErrorMessage } from '../../model/text.ts';
import type { ServerTimeListener } from '../../runtime/checked-clock.ts';
import { type ConnectionSettings, isFabric } from './credentials.ts';
import {
  classifyHttpFailure,
  classifyPartialFailure,
  describeShape,
  findReportedErrors,
  createUnreadableError,
} from './failures.ts';
import { type FailureKind, KustoError } from '../port.ts';
import type { TokenCache } from './token-cache.ts';
import { type Exchange, type Reply, Transport } from './transport.ts';

export type Row = Record<string, unknown>;

export interface ExecuteOptions {
  /** Called at the start, and again just before the request is sent. The call is aborted when that time has elapsed. */
  remainingMs: () => number;
  /** Names the call in errors. */
  name?: string;
  clientRequestId?: string;
  /** Part of the default `clientRequestId`, by which `top` attributes the request's cost. */
  subject?: string;
  /** The server-side timeout. Defaults to the initial `remainingMs`. */
  serverTimeoutMs?: number;
  /** Unless set, the request has `request_readonly`, so Kusto rejects any change. */
  writes?: boolean;
  /** Disables Kusto's limit on the size of the result. */
  untruncated?: boolean;
}

const SDK_BYPASS_MESSAGE =
  "azure-kusto-data sent a request without the operator's transport, so deadlines cannot be enforced. This version of the SDK is not supported.";

export function buildRequestProperties(
  url: string,
  { clientRequestId, serverTimeoutMs, writes, untruncated }: Partial<ExecuteOptions> & { serverTimeoutMs: number },
): ClientRequestProperties {
  const properties = new ClientRequestProperties();
  Object.assign(properties, { clientRequestId, application: OPERATOR_NAME, user: OPERATOR_NAME });
  // Otherwise Kusto would keep running the request for minutes after the client's deadline.
  properties.setTimeout(Math.min(HOUR, Math.ceil(serverTimeoutMs / SECOND) * SECOND));
  if (!isFabric(url)) properties.setOption('queryconsistency', 'strongconsistency');
  if (!writes) properties.setOption('request_readonly', true);
  if (untruncated) properties.setOption('notruncation', true);
  return properties;
}

/** The Kusto SDK with hard deadlines, and errors that say whether the request can have run. */
export class KustoConnection {
  readonly #client: Client;
  readonly #exchanges = new Map<string, Exchange>();
  readonly #transport: Transport;
  readonly #tokenCache?: TokenCache;
  readonly #clientName: string;

  /** `clientName` begins each default client request id. */
  constructor(
    connection: ConnectionSettings,
    onServerTime?: ServerTimeListener,
    clientName: string = 'SummaryRulePlugin',
  ) {
    this.#clientName = clientName;
    this.#client = new Client(connection);
    this.#tokenCache = connection.tokenCache;
    this.#transport = new Transport(this.#client.cluster, onServerTime);
    // The SDK authenticates, checks the host, builds the request and parses the tables. Only the POST is replaced.
    Object.assign(this.#client.axiosInstance, { post: this.#post.bind(this) });
  }

  async execute(database: string, text: string, options: ExecuteOptions): Promise<Row[]> {
    const { remainingMs, subject } = options;
    const clientRequestId =
      options.clientRequestId ?? formatCheckRequestId(this.#clientName, crypto.randomUUID(), subject);
    const waitMs = remainingMs();
    if (waitMs <= 0) throw new KustoError('expired', 'The request was not sent in time.');
    const properties = buildRequestProperties(this.#client.cluster, {
      serverTimeoutMs: waitMs,
      ...options,
      clientRequestId,
    });
    const exchange: Exchange = { remainingMs };
    const deadline = Promise.withResolvers<never>();
    const timer = setTimeout(() => {
      exchange.request?.destroy();
      deadline.reject(new Error('no answer in time'));
    }, waitMs);
    this.#exchanges.set(clientRequestId, exchange);
    try {
      const result = await Promise.race([this.#client.execute(database, text, properties), deadline.promise]);
      if (!exchange.reply) throw new KustoError('unreadable', SDK_BYPASS_MESSAGE);
      const [table] = result.primaryResults;
      // Only a query's reply is a list of frames.
      const isWhole = !Array.isArray(exchange.reply.data) || result.dataSetCompletion;
      if (!table || !isWhole || findReportedErrors(exchange.reply.data).length > 0 || !table._rows.every(Array.isArray))
        throw new Error('the result is incomplete');
      return table._rows.map(
        (cells) => Object.fromEntries(table.columns.map(({ name }, i) => [name, (cells as unknown[])[i]])) as Row,
      );
    } catch (error) {
      throw classifyFailure(exchange, error, options);
    } finally {
      clearTimeout(timer);
      this.#exchanges.delete(clientRequestId);
    }
  }

  async #post(url: string, body: string, { headers }: { headers: Record<string, string> }): Promise<Reply> {
    const exchange = this.#exchanges.get(headers['x-ms-client-request-id'] ?? '');
    if (!exchange) throw new Error('the call ended before it was sent');
    const reply = await this.#transport.post(url, body, headers, exchange);
    if (reply.status === 401) this.#tokenCache?.invalidateToken(headers.Authorization?.replace(/^Bearer /, '') ?? '');
    if (reply.status !== 200) throw new Error(`HTTP ${reply.status}`);
    return reply;
  }
}

function classifyFailure(exchange: Exchange, error: unknown, options: ExecuteOptions): KustoError {
  const { name = 'query', writes = false } = options;
  const { reply } = exchange;
  const message = getErrorMessage(error);
  if (!reply) return new KustoError(classifyUnanswered(exchange, error, writes), truncateText(message, 1000));
  if (reply.status !== 200) return classifyHttpFailure(reply, writes);
  // The SDK finds the errors that only the reply's status table lists.
  const [reportedError = message.startsWith('Kusto request had errors') ? message : undefined] = findReportedErrors(
    reply.data,
  );
  return reportedError === undefined
    ? createUnreadableError(name, 'a whole table', describeShape(reply.data))
    : classifyPartialFailure(reportedError, writes);
}

/** A write counts as not sent only on evidence: the transport did not send it, or the SDK got no token. */
function classifyUnanswered({ request, sentAt }: Exchange, error: unknown, isWrite: boolean): FailureKind {
  if (sentAt !== undefined) return 'uncertain';
  if (error instanceof KustoError) return error.kind;
  const mayHaveBypassedTransport = !request && !(error instanceof KustoDataErrors.KustoAuthenticationError);
  return isWrite && mayHaveBypassedTransport ? 'uncertain' : 'unreachable';
}
