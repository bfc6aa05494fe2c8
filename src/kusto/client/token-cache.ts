import type { AccessToken, TokenCredential } from '@azure/identity';
import { MINUTE, SECOND } from '../../model/time/duration.ts';

const TOKEN_DEADLINE_MS = 20 * SECOND;
const RENEW_BEFORE_EXPIRY_MS = 5 * MINUTE;
const MIN_RENEWAL_INTERVAL_MS = 15 * SECOND;
const EXPIRY_MARGIN_MS = 30 * SECOND;

/** The SDK requests a token for every call. Renewal runs in the background, so a short Entra outage blocks nothing. */
export class TokenCache {
  readonly #createCredential: () => TokenCredential;
  readonly #scope: string;
  #credential: TokenCredential;
  #current?: AccessToken;
  #pending?: Promise<AccessToken>;
  #requestedAt = -Infinity;
  #invalidatedAt = -Infinity;

  constructor(createCredential: () => TokenCredential, scope: string) {
    this.#createCredential = createCredential;
    this.#scope = scope;
    this.#credential = createCredential();
  }

  async getToken(): Promise<string> {
    const current = this.#current;
    const remainingMs = (current?.expiresOnTimestamp ?? 0) - Date.now();
    if (!current || remainingMs < EXPIRY_MARGIN_MS) return (await this.#renewToken()).token;
    // A persistent failure is reported above, once the token has expired.
    if (remainingMs < RENEW_BEFORE_EXPIRY_MS && Date.now() - this.#requestedAt > MIN_RENEWAL_INTERVAL_MS)
      this.#renewToken().catch(() => {});
    return current.token;
  }

  /** Drops `token` after a 401, unless it has been replaced. Rate-limited, since Kusto may reject every token. */
  invalidateToken(token: string): void {
    if (token !== this.#current?.token || Date.now() - this.#invalidatedAt < MIN_RENEWAL_INTERVAL_MS) return;
    // The old credential would return the same token from its own cache.
    this.#credential = this.#createCredential();
    this.#current = undefined;
    this.#invalidatedAt = Date.now();
  }

  #renewToken(): Promise<AccessToken> {
    this.#requestedAt = Date.now();
    this.#pending ??= fetchToken(this.#credential, this.#scope)
      .then((token) => (this.#current = token))
      .finally(() => (this.#pending = undefined));
    return this.#pending;
  }
}

// Not every credential honors the abort signal.
async function fetchToken(credential: TokenCredential, scope: string): Promise<AccessToken> {
  const abort = new AbortController();
  const deadline = Promise.withResolvers<never>();
  const timer = setTimeout(() => {
    deadline.reject(new Error(`no Azure token within ${TOKEN_DEADLINE_MS / SECOND} s`));
    abort.abort();
  }, TOKEN_DEADLINE_MS);
  try {
    const token = await Promise.race([credential.getToken(scope, { abortSignal: abort.signal }), deadline.promise]);
    if (!token) throw new Error('the Azure credential gave no token');
    return token;
  } finally {
    clearTimeout(timer);
  }
}
