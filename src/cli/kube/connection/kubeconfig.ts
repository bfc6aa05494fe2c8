// Gets the cluster, user and namespace from `kubectl config view`, so that they always match kubectl's.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

export interface KubeconfigFlags {
  context?: string;
  kubeconfig?: string;
}

export interface ExecPlugin {
  apiVersion: string;
  command: string;
  args?: string[] | null;
  env?: { name: string; value: string }[] | null;
  installHint?: string;
  interactiveMode?: 'Never' | 'IfAvailable' | 'Always';
  provideClusterInfo?: boolean;
}

export interface Cluster {
  server: string;
  'certificate-authority-data'?: string;
  'insecure-skip-tls-verify'?: boolean;
  'proxy-url'?: string;
  extensions?: { name: string; extension: unknown }[];
}

export interface User {
  token?: string;
  tokenFile?: string;
  'client-certificate-data'?: string;
  'client-key-data'?: string;
  exec?: ExecPlugin;
  as?: string;
  'as-uid'?: string;
  'as-groups'?: string[];
  'as-user-extra'?: Record<string, string[]>;
}

export interface Context {
  cluster: Cluster;
  user: User;
  namespace: string;
}

interface View {
  'current-context': string;
  clusters: { cluster: Cluster }[] | null;
  contexts: { context: { namespace?: string } }[] | null;
  users: { name: string; user: User }[] | null;
}

function view({ context, kubeconfig }: KubeconfigFlags, ...more: string[]): View {
  const flags = Object.entries({ context, kubeconfig }).flatMap(([name, value]) => (value ? `--${name}=${value}` : []));
  const { error, status, stdout, stderr } = spawnSync('kubectl', ['config', 'view', '-o=json', ...flags, ...more], {
    encoding: 'utf8',
    maxBuffer: Infinity,
  });
  if (error) throw new Error(`kubectl reads it, and cannot be run: ${error.message}`);
  if (status !== 0) throw new Error(redactParserError(stderr.trim().replace(/^error: /, '')));
  return JSON.parse(stdout) as View;
}

/** kubectl's reason for rejecting a file can quote its tokens, so only the path and the line number are kept. */
function redactParserError(message: string): string {
  const [, path, line] = /error loading config file "(.*?)": (?:yaml: line (\d+))?/.exec(message) ?? [];
  if (path === undefined) return message;
  return `${path} cannot be loaded${line ? ` (line ${line})` : ''}; \`kubectl config view\` says why, and may print its credentials`;
}

export function getCurrentContext(flags: KubeconfigFlags): Context {
  // kubectl shows a missing file as an empty one, though its other commands reject it.
  if (flags.kubeconfig && !existsSync(flags.kubeconfig)) throw new Error(`there is no file ${flags.kubeconfig}`);
  let current: View;
  try {
    current = view(flags, '--minify', '--flatten');
  } catch (error) {
    if (flags.context || view(flags)['current-context']) throw error;
    return getPodContext();
  }
  const cluster = current.clusters?.[0]?.cluster;
  if (!cluster?.server) throw new Error(`the context ${current['current-context']} names no server`);
  const { name = '', user = {} } = current.users?.[0] ?? {};
  const located = (path: string): string => (isAbsolute(path) ? path : resolve(getUserDirectory(name, flags), path));
  if (user.tokenFile) user.tokenFile = located(user.tokenFile);
  if (user.exec && /[/\\]/.test(user.exec.command)) user.exec.command = located(user.exec.command);
  return { cluster, user, namespace: current.contexts?.[0]?.context.namespace || 'default' };
}

/** Relative paths are resolved against the first file that defines the user, which the merged view does not show. */
function getUserDirectory(user: string, flags: KubeconfigFlags): string {
  const files = flags.kubeconfig
    ? [flags.kubeconfig]
    : (process.env.KUBECONFIG || join(homedir(), '.kube', 'config')).split(delimiter).filter(existsSync);
  return dirname(files.find((kubeconfig) => view({ kubeconfig }).users?.some(({ name }) => name === user)) ?? '');
}

function getPodContext(): Context {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port, POD_NAMESPACE: namespace } = process.env;
  if (!host || !port) throw new Error('it has no current context; set KUBECONFIG, or give --kubeconfig or --context');
  return {
    cluster: {
      server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`,
      'certificate-authority-data': readFileSync(join(SERVICE_ACCOUNT, 'ca.crt'), 'base64'),
    },
    user: { tokenFile: join(SERVICE_ACCOUNT, 'token') },
    namespace: namespace || readFileSync(join(SERVICE_ACCOUNT, 'namespace'), 'utf8').trim(),
  };
}
