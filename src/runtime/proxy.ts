import http from 'node:http';
import https from 'node:https';
import { BlockList, isIP } from 'node:net';
import { SECOND } from '../model/time/duration.ts';

const TUNNEL_TIMEOUT_MS = 15 * SECOND;

/** An agent for `server`, through `proxy` if there is one. */
export function createAgent(
  server: URL,
  proxy: string | undefined,
  options: http.AgentOptions,
  tunnelTimeoutMs: number = TUNNEL_TIMEOUT_MS,
): http.Agent {
  // Node ignores a proxy whose scheme is not in lower case.
  const href = proxy && new URL(proxy).href;
  const proxyEnv = href ? { HTTP_PROXY: href, HTTPS_PROXY: href } : undefined;
  if (server.protocol === 'http:') return new http.Agent({ ...options, proxyEnv });
  const agent = new https.Agent({ ...options, proxyEnv });
  if (!proxyEnv) return agent;
  // A request gets a tunnel only after its TLS handshake, so the request's deadline cannot close one that stalls there.
  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (target, onConnected) => {
    const timer = setTimeout(
      () => socket?.destroy(new Error('the tunnel through the proxy timed out')),
      tunnelTimeoutMs,
    ).unref();
    const socket = connect(target, (error, stream) => {
      clearTimeout(timer);
      onConnected?.(error, stream);
    });
    return socket;
  };
  return agent;
}

/**
 * The proxy that kubectl takes from the environment. Node's own rules do not support CIDR blocks, and proxy loopback
 * too.
 */
export function selectProxy(server: URL, env: NodeJS.ProcessEnv): string | undefined {
  const variable = (name: string): string => env[name] || env[name.toLowerCase()] || '';
  const isSecure = server.protocol === 'https:';
  const proxy = variable(isSecure ? 'HTTPS_PROXY' : 'HTTP_PROXY');
  const [host, port] = [server.hostname.replace(/^\[|\]$/g, ''), server.port || (isSecure ? '443' : '80')];
  const exemptions = ['127.0.0.0/8', '::1', ...variable('NO_PROXY').toLowerCase().split(',')];
  if (proxy === '' || host === 'localhost' || exemptions.some((entry) => isExempt(entry.trim(), host, port)))
    return undefined;
  return proxy.includes('://') ? proxy : `http://${proxy}`;
}

function isExempt(entry: string, host: string, port: string): boolean {
  if (entry === '*') return true;
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  if (network) return isInCidrBlock(host, network, Number(bits));
  const [, name = entry, onlyPort = port] = /^\[(.+)\]:(\d+)$/.exec(entry) ?? /^([^:]+):(\d+)$/.exec(entry) ?? [];
  if (name === '' || onlyPort !== port) return false;
  if (isIP(host)) return isInCidrBlock(host, name);
  // A leading dot excludes the domain itself.
  return /^\*?\./.test(name) ? host.endsWith(name.replace('*', '')) : `.${host}`.endsWith(`.${name}`);
}

function isInCidrBlock(address: string, network: string, bits?: number): boolean {
  const [family, length] = isIP(network) === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const);
  if (!isIP(address) || isIP(address) !== isIP(network) || (bits ?? 0) > length) return false;
  const block = new BlockList();
  block.addSubnet(network, bits ?? length, family);
  return block.check(address, family);
}
