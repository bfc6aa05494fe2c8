import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import type { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { MINUTE, SECOND } from '../model/time/duration.ts';
import { getErrorMessage } from '../model/text.ts';
import type { ServerTimeListener } from '../runtime/checked-clock.ts';
import { createAgent } from '../runtime/proxy.ts';
import { KubeError } from './port.ts';

const DEADLINE_MS = 15 * SECOND;
// Tokens rotate, but rebuilding the options for every call costs more than the call.
const CREDENTIALS_MAX_AGE_MS = 30 * SECOND;
// Caps Retry-After, so that one wrong header cannot block the operator for long.
const MAX_RETRY_AFTER_MS = MINUTE;

/** The body of a failure, and of a watch's ERROR event. */
export interface FailureStatus {
  code: number;
  message: string;
  details?: { retryAfterSeconds?: number };
}

export function toKubeError({ code, message, details }: FailureStatus): KubeError {
  const askedMs = (details?.retryAfterSeconds ?? 0) * SECOND;
  return new KubeError(code, message, askedMs > 0 ? Math.min(askedMs, MAX_RETRY_AFTER_MS) : 0);
}

export interface RequestOptions {
  body?: unknown;
  contentType?: string;
  deadlineMs?: number;
  signal?: AbortSignal;
}

/** JSON over pooled HTTP/1.1 connections. The library's own clients open a connection for every call. */
export class KubeHttp {
  readonly #config: KubeConfig;
  readonly #server: URL;
  #credentials?: { at: number; options: Promise<https.RequestOptions> };
  #tls?: { keyMaterial: SecureContextOptions; secureContext: SecureContext };
  /** Undefined for a SOCKS or HTTPS proxy. Only the library's agent supports the first, and sends SNI to the second. */
  readonly #agent?: http.Agent;
  readonly #onServerTime?: ServerTimeListener;

  constructor(config: KubeConfig, onServerTime?: ServerTimeListener) {
    this.#onServerTime = onServerTime;
    this.#config = config;
    const { server = '', proxyUrl } = config.getCurrentCluster() ?? {};
    this.#server = new URL(server);
    // The library's agent drops some tunnels during the TLS handshake on a busy machine.
    if (!proxyUrl || /^http:/i.test(proxyUrl))
      this.#agent = createAgent(this.#server, proxyUrl, { keepAlive: true, timeout: 30 * SECOND });
  }

  async json<Reply>(method: string, path: string, options: RequestOptions = {}): Promise<Reply> {
    return this.stream(method, path, options, async (response) => JSON.parse(await text(response)) as Reply);
  }

  /** Passes a successful response to `read`. The deadline includes `read`. */
  async stream<Result>(
    method: string,
    path: string,
    options: RequestOptions,
    read: (response: http.IncomingMessage) => Promise<Result>,
  ): Promise<Result> {
    const { body, contentType = 'application/json', deadlineMs = DEADLINE_MS, signal } = options;
    let request: http.ClientRequest | undefined;
    let expired = false;
    const deadline = Promise.withResolvers<never>();
    const timer = setTimeout(() => {
      expired = true;
      request?.destroy();
      deadline.reject(new Error(`no answer within ${deadlineMs / SECOND} s`));
    }, deadlineMs);
    const exchange = async (): Promise<Result> => {
      const base = await this.#getOptions();
      const sentAt = performance.now();
      const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
        if (expired) return;
        const headers = {
          ...(base.headers as http.OutgoingHttpHeaders),
          accept: 'application/json',
          'content-type': contentType,
          'user-agent': 'summaryrule-operator',
        };
        request = this.#getTransport().request(
          this.#server,
          { ...base, method, headers, signal, path: this.#server.pathname.replace(/\/$/, '') + path },
          resolve,
        );
        request.on('error', reject).end(body === undefined ? undefined : JSON.stringify(body));
      });
      this.#onServerTime?.(Date.parse(response.headers.date ?? ''), sentAt);
      const status = response.statusCode ?? 0;
      if (status < 300) return read(response);
      if (status === 401) this.#credentials = undefined;
      const reply = await text(response);
      throw toKubeError({
        code: status,
        message: response.headers['content-type']?.includes('json')
          ? (JSON.parse(reply) as FailureStatus).message
          : reply.trim(),
        details: { retryAfterSeconds: Number(response.headers['retry-after']) },
      });
    };
    try {
      return await Promise.race([exchange(), deadline.promise]);
    } catch (error) {
      if (error instanceof KubeError) throw error;
      // If this connection timed out, the idle ones are probably dead too.
      if (expired) for (const socket of Object.values(this.#agent?.freeSockets ?? {}).flat()) socket?.destroy();
      throw new KubeError(0, `${this.#server.origin}: ${getErrorMessage(error)}`);
    } finally {
      clearTimeout(timer);
    }
  }

  #getTransport(): typeof http | typeof https {
    return this.#server.protocol === 'http:' ? http : https;
  }

  /**
   * The agent encodes every certificate and key in a request's options into its pool key, several times per request.
   * It keys a context by identity, so the context is replaced only when they change.
   */
  #withSecureContext({
    ca,
    cert,
    key,
    pfx,
    passphrase,
    ...options
  }: https.RequestOptions): https.RequestOptions & { secureContext: SecureContext } {
    const keyMaterial = { ca, cert, key, pfx, passphrase };
    if (!this.#tls || !isDeepStrictEqual(this.#tls.keyMaterial, keyMaterial))
      this.#tls = { keyMaterial, secureContext: createSecureContext(keyMaterial) };
    return { ...options, secureContext: this.#tls.secureContext };
  }

  #getOptions(): Promise<https.RequestOptions> {
    if (!this.#credentials || performance.now() - this.#credentials.at > CREDENTIALS_MAX_AGE_MS) {
      const options: https.RequestOptions = {};
      const applied = this.#config
        .applyToHTTPSOptions(options)
        .then(() => (this.#agent ? { ...this.#withSecureContext(options), agent: this.#agent } : options));
      applied.catch(() => (this.#credentials = undefined));
      this.#credentials = { at: performance.now(), options: applied };
    }
    return this.#credentials.options;
  }
}
