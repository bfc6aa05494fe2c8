import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { isatty } from 'node:tty';
import { MINUTE } from '../../../model/time/duration.ts';
import type { Cluster, Context, ExecPlugin, User } from './kubeconfig.ts';

interface Credential {
  token?: string;
  clientCertificateData?: string;
  clientKeyData?: string;
  expirationTimestamp?: string;
}

/** Returns the user with `tokenFile` or `exec` resolved to a token or a certificate. */
export function resolveCredentials({ cluster, user: { exec, tokenFile, ...user } }: Context): {
  user: User;
  expiresAt: number;
} {
  if (tokenFile)
    return { user: { ...user, token: readFileSync(tokenFile, 'utf8').trim() }, expiresAt: Date.now() + MINUTE };
  if (!exec || user.token || user['client-key-data']) return { user, expiresAt: Infinity };
  const { token, clientCertificateData, clientKeyData, expirationTimestamp } = runPlugin(exec, cluster);
  return {
    user: {
      ...user,
      token,
      'client-certificate-data': clientCertificateData && btoa(clientCertificateData),
      'client-key-data': clientKeyData && btoa(clientKeyData),
    },
    expiresAt: expirationTimestamp ? Date.parse(expirationTimestamp) : Infinity,
  };
}

/** The plugin runs on the terminal with no timeout, because it may prompt the user to sign in. */
function runPlugin(exec: ExecPlugin, { extensions, ...cluster }: Cluster): Credential {
  const interactive = exec.interactiveMode !== 'Never' && isatty(0);
  if (exec.interactiveMode === 'Always' && !interactive) throw new Error(`${exec.command} needs a terminal`);
  const config = extensions?.find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension;
  const spec = { interactive, cluster: exec.provideClusterInfo ? { ...cluster, config } : undefined };
  const { error, status, signal, stdout } = spawnSync(exec.command, exec.args ?? [], {
    encoding: 'utf8',
    stdio: [interactive ? 'inherit' : 'ignore', 'pipe', 'inherit'],
    env: {
      ...process.env,
      ...Object.fromEntries((exec.env ?? []).map(({ name, value }) => [name, value])),
      KUBERNETES_EXEC_INFO: JSON.stringify({ kind: 'ExecCredential', apiVersion: exec.apiVersion, spec }),
    },
  });
  if (error) throw new Error(`${error.message}. ${exec.installHint ?? ''}`.trim());
  if (status !== 0) throw new Error(`${exec.command} ended with ${signal ?? `exit code ${status}`}`);
  const credential = parseCredential(stdout);
  if (!credential?.token && !credential?.clientKeyData) throw new Error(`${exec.command} printed no credential`);
  return credential;
}

function parseCredential(output: string): Credential | undefined {
  try {
    return (JSON.parse(output) as { status?: Credential }).status;
  } catch {
    // The parser's message would quote the output, which may be a token.
    return undefined;
  }
}
