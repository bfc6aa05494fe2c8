// One POST to Kusto. The SDK's own HTTP client doubles the CPU of a call, and cannot abort a single call.
import http from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import { promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import { SECOND } from '../../model/time/duration.ts';
import type { ServerTimeListener } from '../../runtime/checked-clock.ts';
import { createAgent, selectProxy } from '../../runtime/proxy.ts';
import { KustoError } from '../port.ts';

// Longer than the most common interval, and shorter than Azure's load balancers allow.
const POOL = { keepAlive: true, timeout: 90 * SECOND, maxFreeSockets: 512 };

export interface Reply {
  status: number;
  /** Text, if it is not JSON. */
  data: unknown;
}

/** The progress of one call. */
export interface Exchange {
  /** Called just before the request is sent. */
  remainingMs: () => number;
  request?: http.ClientRequest;
  /** Set once the request may have been sent. */
  sentAt?: number;
  /** Set once the whole response has been received. */
  reply?: Reply;
}

/** Pooled connections to one cluster, through the proxy that the environment names. It never retries or redirects. */
export class Transport {
  readonly #protocol: typeof http | typeof https;
  readonly #agent: http.Agent;
  readonly #onServerTime?: ServerTimeListener;

  constructor(url: string, onServerTime?: ServerTimeListener) {
    this.#protocol = url.startsWith('https:') ? https : http;
    this.#agent = createAgent(new URL(url), selectProxy(new URL(url), process.env), POOL);
    this.#onServerTime = onServerTime;
  }

  async post(url: string, body: string, headers: http.OutgoingHttpHeaders, exchange: Exchange): Promise<Reply> {
    const { promise, resolve, reject } = Promise.withResolvers<http.IncomingMessage>();
    const request = this.#protocol.request(
      url,
      {
        method: 'POST',
        agent: this.#agent,
        headers: { ...headers, accept: 'application/json', 'accept-encoding': 'gzip' },
      },
      resolve,
    );
    const lastCheck = (): void => {
      if (exchange.remainingMs() > 0) exchange.sentAt = performance.now();
      else request.destroy(new KustoError('expired', 'The request was not sent in time.'));
    };
    exchange.request = request.on('error', reject).once('socket', (socket: Socket) => {
      if (socket.connecting)
        socket.prependOnceListener('connect', lastCheck).prependOnceListener('secureConnect', lastCheck);
      else lastCheck();
    });
    request.end(body);
    const response = await promise;
    const date = Date.parse(response.headers.date ?? '');
    if (exchange.sentAt !== undefined && !Number.isNaN(date)) this.#onServerTime?.(date, exchange.sentAt);
    const bytes = Buffer.concat(await response.toArray());
    const text = new TextDecoder().decode(
      response.headers['content-encoding'] === 'gzip' ? await promisify(gunzip)(bytes) : bytes,
    );
    return (exchange.reply = { status: response.statusCode ?? 0, data: parseJsonOrText(text) });
  }
}

function parseJsonOrText(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
