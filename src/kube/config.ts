import type { RequestOptions } from 'node:https';
import { delimiter } from 'node:path';
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';

/** Replaces the library's parser errors, which quote their input, and so its credentials. They are not kept as `cause`. */
class RedactingKubeConfig extends KubeConfig {
  override loadFromString(...args: Parameters<KubeConfig['loadFromString']>): void {
    try {
      super.loadFromString(...args);
    } catch (error) {
      throw createParseError(error as Error);
    }
  }

  override applyToHTTPSOptions(options: RequestOptions): Promise<void> {
    return super.applyToHTTPSOptions(options).catch((error: unknown) => {
      throw error instanceof SyntaxError ? new Error("the kubeconfig's credential plugin printed invalid JSON") : error;
    });
  }
}

function createParseError({ message, mark }: Error & { mark?: { line: number } }): Error {
  if (mark) return new Error(`the kubeconfig is not valid YAML (line ${mark.line + 1})`);
  const isMissingField = /^\w+\[\d+\][\w.]+ is missing$/.test(message);
  return new Error(`the kubeconfig is malformed${isMissingField ? `: ${message}` : ''}`);
}

/** Reads KUBECONFIG, ~/.kube/config or the pod's service account. */
export function loadKubeConfig(): KubeConfig {
  // The library merges a list of files differently from kubectl, and would select another cluster.
  if ((process.env.KUBECONFIG?.split(delimiter).filter(Boolean).length ?? 0) > 1)
    throw new Error('KUBECONFIG must name one file; `kubectl config view --minify --flatten` makes one from a list');
  const config = new RedactingKubeConfig();
  config.loadFromDefault();
  const cluster = config.getCurrentCluster();
  // The library falls back to this address when it finds nothing.
  if (!cluster || cluster.server === 'http://localhost:8080')
    throw new Error('no Kubernetes cluster is configured: set KUBECONFIG, or run in a pod with a service account');
  return config;
}
