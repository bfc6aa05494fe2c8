import {
  AzureCliCredential,
  DefaultAzureCredential,
  EnvironmentCredential,
  type TokenCredential,
  WorkloadIdentityCredential,
} from '@azure/identity';
import { CloudSettings, KustoConnectionStringBuilder, kustoTrustedEndpoints, MatchRule } from 'azure-kusto-data';
import { OPERATOR_NAME } from '../../model/api/resource.ts';
import { TokenCache } from './token-cache.ts';

const PUBLIC_AUTHORITY = 'https://login.microsoftonline.com';
const CHINA_AUTHORITY = 'https://login.partner.microsoftonline.cn';
const FABRIC_DOMAINS = ['.kusto.fabric.microsoft.com', '.kusto.data.microsoft.com'];

/** The domains that get a token by default, by the authority that issues it. Each cloud's main domain is first. */
const KUSTO_DOMAINS: Record<string, string[]> = {
  [PUBLIC_AUTHORITY]: ['.kusto.windows.net', '.kustomfa.windows.net', '.kusto.azuresynapse.net', ...FABRIC_DOMAINS],
  'https://login.microsoftonline.us': ['.kusto.usgovcloudapi.net', '.kustomfa.usgovcloudapi.net'],
  [CHINA_AUTHORITY]: ['.kusto.chinacloudapi.cn', '.kustomfa.chinacloudapi.cn', '.kusto.azuresynapse.azure.cn'],
  'https://login.microsoftonline.eaglex.ic.gov': ['.kusto.core.eaglex.ic.gov', '.kustomfa.core.eaglex.ic.gov'],
  'https://login.microsoftonline.microsoft.scloud': ['.kusto.core.microsoft.scloud', '.kustomfa.core.microsoft.scloud'],
  'https://login.sovcloud-identity.fr': ['.kusto.sovcloud-api.fr', '.kustomfa.sovcloud-api.fr'],
  'https://login.sovcloud-identity.de': ['.kusto.sovcloud-api.de', '.kustomfa.sovcloud-api.de'],
  'https://login.sovcloud-identity.sg': ['.kusto.sovcloud-api.sg', '.kustomfa.sovcloud-api.sg'],
};

export interface ConnectionOptions {
  /** Exact hosts outside Kusto's own domains that may get a token. */
  trustedHosts?: readonly string[];
  /** By default, the credential that the environment selects. */
  createCredential?: () => TokenCredential;
}

/** `tokenCache` is absent for an endpoint that gets no token. */
export type ConnectionSettings = KustoConnectionStringBuilder & { tokenCache?: TokenCache };

/** How to reach and sign in to one cluster. It makes no network call: the first request fetches the token. */
export async function createConnectionSettings(
  url: string,
  { trustedHosts = [], createCredential }: ConnectionOptions = {},
): Promise<ConnectionSettings> {
  const { protocol, hostname, origin, pathname } = parseEndpoint(url);
  const address = origin + pathname.replace(/\/$/, '');
  // Unless its cache is seeded, the SDK asks the cluster which cloud it is in, with no timeout.
  if (protocol === 'http:') {
    CloudSettings.writeToCache(origin);
    kustoTrustedEndpoints.addTrustedHosts([new MatchRule(hostname, true)], false);
    return named(new KustoConnectionStringBuilder(address));
  }
  const { authority, resource } = resolveTokenAudience(hostname, trustedHosts);
  CloudSettings.writeToCache(origin, { ...CloudSettings.defaultCloudInfo, LoginEndpoint: authority });
  if (trustedHosts.includes(hostname)) kustoTrustedEndpoints.addTrustedHosts([new MatchRule(hostname, true)], false);
  const tokenCache = new TokenCache(
    createCredential ?? (() => createAmbientCredential(authority)),
    `${resource}/.default`,
  );
  const builder = KustoConnectionStringBuilder.withTokenProvider(address, () => tokenCache.getToken());
  return Object.assign(named(builder), { tokenCache });
}

/** The authority and resource of the token for `hostname`. The host is never queried, so it cannot choose either. */
function resolveTokenAudience(
  hostname: string,
  trustedHosts: readonly string[],
): { authority: string; resource: string } {
  const [hostAuthority] =
    Object.entries(KUSTO_DOMAINS).find(([, domains]) => domains.some((domain) => hostname.endsWith(domain))) ?? [];
  // In every cloud, a cluster accepts tokens issued for its own URI.
  if (hostAuthority !== undefined) return { authority: hostAuthority, resource: `https://${hostname}` };
  if (!trustedHosts.includes(hostname)) {
    throw new Error(
      `${hostname} is not an Azure Data Explorer host, so it gets no token: use the cluster's URI, ` +
        `such as https://NAME.REGION.kusto.windows.net, add the host to --kusto-trusted-hosts, or use http:// for an emulator`,
    );
  }
  // Entra does not know a private name, so the token is for the cloud's Kusto service.
  const configured = URL.parse(process.env.AZURE_AUTHORITY_HOST ?? '')?.origin ?? PUBLIC_AUTHORITY;
  const authority = configured === 'https://login.chinacloudapi.cn' ? CHINA_AUTHORITY : configured;
  const [domain = '.kusto.windows.net'] = KUSTO_DOMAINS[authority] ?? [];
  return { authority, resource: `https://kusto${domain}` };
}

export function isFabric(url: string): boolean {
  return FABRIC_DOMAINS.some((domain) => new URL(url).hostname.endsWith(domain));
}

// Otherwise the SDK looks up the OS user on every request, and throws in a container whose user has no name.
function named(connection: KustoConnectionStringBuilder): KustoConnectionStringBuilder {
  return Object.assign(connection, { applicationNameForTracing: OPERATOR_NAME, userNameForTracing: OPERATOR_NAME });
}

// The messages never repeat the URL, which may hold a secret.
function parseEndpoint(text: string): URL {
  const url = URL.parse(text);
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
    throw new Error(
      'a Kusto endpoint must be an https:// or http:// URL, such as https://NAME.REGION.kusto.windows.net',
    );
  if (url.username || url.password || url.search || url.hash || /[;=]/.test(url.host + url.pathname)) {
    throw new Error('a Kusto endpoint must be a plain URL, with no user name, password, query or connection string');
  }
  return url;
}

// DefaultAzureCredential alone would probe the metadata service, and could fall back to the node's identity implicitly.
function createAmbientCredential(cloudAuthority: string): TokenCredential {
  const { env } = process;
  // Instance discovery calls the public cloud, which a sovereign network may not reach.
  const options = { authorityHost: env.AZURE_AUTHORITY_HOST || cloudAuthority, disableInstanceDiscovery: true };
  if (env.AZURE_TOKEN_CREDENTIALS) return new DefaultAzureCredential(options);
  if (env.AZURE_FEDERATED_TOKEN_FILE) return new WorkloadIdentityCredential(options);
  if (env.AZURE_CLIENT_SECRET || env.AZURE_CLIENT_CERTIFICATE_PATH) return new EnvironmentCredential(options);
  const cli = new AzureCliCredential();
  return {
    getToken: (scopes, tokenOptions) =>
      cli.getToken(scopes, tokenOptions).catch((error: Error) => {
        throw new Error(
          `no Azure identity: in a pod, set up workload identity; elsewhere, run az login (${error.message})`,
        );
      }),
  };
}
