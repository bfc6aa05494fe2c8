import type https from 'node:https';
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { getErrorMessage } from '../../../model/text.ts';
import { KubeHttp, type RequestOptions } from '../../../kube/http.ts';
import { getHttpStatus } from '../../../kube/port.ts';
import { UsageError } from '../../errors.ts';
import { type Cluster, type Context, getCurrentContext, type KubeconfigFlags, type User } from './kubeconfig.ts';
import { selectProxy } from '../../../runtime/proxy.ts';
import { resolveCredentials } from './sign-in.ts';

/** The API server that kubectl would reach, as the same user and through the same proxy. */
export class Connection {
  readonly namespace: string;
  readonly #context: Context;
  #session?: { http: KubeHttp; expiresAt: number };

  constructor(flags: KubeconfigFlags) {
    this.#context = withUsageError(() => getCurrentContext(flags));
    this.namespace = this.#context.namespace;
  }

  async json<Reply>(method: string, path: string, options?: RequestOptions): Promise<Reply> {
    // Opens the session before the request's deadline starts, because sign-in may wait for the user.
    if (!this.#session || this.#session.expiresAt <= Date.now())
      this.#session = withUsageError(() => openSession(this.#context));
    try {
      return await this.#session.http.json<Reply>(method, path, options);
    } catch (error) {
      if (getHttpStatus(error) === 401) this.#session = undefined;
      throw error;
    }
  }
}

function withUsageError<Result>(work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    throw new UsageError(`cannot use the kubeconfig: ${getErrorMessage(error)}`);
  }
}

function openSession(context: Context): { http: KubeHttp; expiresAt: number } {
  const server = parseServerUrl(context);
  // As in kubectl, credentials are sent only over TLS.
  const isPlain = server.protocol === 'http:';
  const { user, expiresAt } = isPlain ? { user: {}, expiresAt: Infinity } : resolveCredentials(context);
  const cluster: Cluster = {
    ...context.cluster,
    server: server.href,
    'proxy-url': context.cluster['proxy-url'] || selectProxy(server, process.env),
    'insecure-skip-tls-verify': isPlain || context.cluster['insecure-skip-tls-verify'],
  };
  const config = new Impersonating(context.user);
  config.loadFromString(
    JSON.stringify({
      'current-context': 'only',
      contexts: [{ name: 'only', context: { cluster: 'only', user: 'only' } }],
      clusters: [{ name: 'only', cluster }],
      users: [{ name: 'only', user }],
    }),
  );
  return { http: new KubeHttp(config), expiresAt };
}

function parseServerUrl({ cluster, user }: Context): URL {
  const usesTls =
    cluster['certificate-authority-data'] ?? user['client-certificate-data'] ?? cluster['insecure-skip-tls-verify'];
  return new URL(cluster.server.includes('://') ? cluster.server : `${usesTls ? 'https' : 'http'}://${cluster.server}`);
}

/** The library supports impersonation by user name only. */
class Impersonating extends KubeConfig {
  readonly #headers: Record<string, string | string[]>;

  constructor(user: User) {
    super();
    const extras = Object.entries(user['as-user-extra'] ?? {}).map(
      ([key, values]) => [`Extra-${encodeURIComponent(key)}`, values] as const,
    );
    const fields = [...Object.entries({ User: user.as, Uid: user['as-uid'], Group: user['as-groups'] }), ...extras];
    this.#headers = Object.fromEntries(
      fields.flatMap(([name, value]) => (value ? [[`Impersonate-${name}`, value]] : [])),
    );
  }

  override async applyToHTTPSOptions(options: https.RequestOptions): Promise<void> {
    await super.applyToHTTPSOptions(options);
    options.headers = Object.assign(options.headers ?? {}, this.#headers);
  }
}
