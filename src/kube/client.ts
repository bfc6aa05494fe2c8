import { createInterface } from 'node:readline';
import { SECOND } from '../model/time/duration.ts';
import {
  API_VERSION,
  KIND,
  OPERATOR_NAME,
  type RuleName,
  type RuleObject,
  getRulePath,
  getRulesPath,
} from '../model/api/resource.ts';
import { SPEC_PROBE, STATUS_PROBE } from '../model/api/field-probes.ts';
import { truncateText, getErrorMessage } from '../model/text.ts';
import type { StatusDocument } from '../model/api/status.ts';
import type { CallObserver } from '../runtime/call-observer.ts';
import { type FailureStatus, type KubeHttp, type RequestOptions, toKubeError } from './http.ts';
import {
  CrdOutdatedError,
  getHttpStatus,
  type Kube,
  type Lease,
  type RulePage,
  type Scope,
  type WatchEvent,
} from './port.ts';

const PAGE_SIZE = 250;
// The server ends each watch after this long, so a watch that lasts longer has a dead connection.
const WATCH_SECONDS = 20;
const LEASE_DEADLINE_MS = 4 * SECOND;
// Under a CRD that lacks a field, any write deletes that field from the rule. Strict rejects the write instead.
const WRITE_QUERY = `?fieldManager=${OPERATOR_NAME}&fieldValidation=Strict`;

interface LeaseObject {
  metadata: { name: string; resourceVersion?: string };
  spec?: {
    holderIdentity?: string;
    leaseDurationSeconds?: number;
    acquireTime?: string;
    renewTime?: string;
    leaseTransitions?: number;
  };
}

const getLeasesPath = (namespace: string): string =>
  `/apis/coordination.k8s.io/v1/namespaces/${encodeURIComponent(namespace)}/leases`;
const formatMicroTime = (ms: number): string => new Date(ms).toISOString().replace('Z', '000Z');

function toLease({ metadata, spec = {} }: LeaseObject): Lease {
  return {
    resourceVersion: metadata.resourceVersion,
    holder: spec.holderIdentity ?? '',
    durationSeconds: spec.leaseDurationSeconds ?? 0,
    acquiredAt: Date.parse(spec.acquireTime ?? '') || 0,
    renewedAt: Date.parse(spec.renewTime ?? '') || 0,
    transitions: spec.leaseTransitions ?? 0,
  };
}

function getScopePath({ namespace, selector }: Scope, query: Record<string, string>): string {
  return `${getRulesPath(namespace)}?${new URLSearchParams({ ...query, ...(selector && { labelSelector: selector }) }).toString()}`;
}

function toCrdOutdatedError(error: unknown): CrdOutdatedError | undefined {
  // The message for a patch quotes the whole rule first.
  const [, unknownFields] =
    /^.*strict decoding error: (unknown field "(?:spec|status).*)/s.exec(getErrorMessage(error)) ?? [];
  return unknownFields === undefined
    ? undefined
    : new CrdOutdatedError(getHttpStatus(error), truncateText(unknownFields, 500));
}

/** The Kubernetes port over a real API server. */
export class KubeClient implements Kube {
  readonly #http: KubeHttp;
  readonly #observe?: CallObserver;

  constructor(http: KubeHttp, observe?: CallObserver) {
    this.#http = http;
    this.#observe = observe;
  }

  // The API server validates fields before it looks the rule up, so this needs no rule, and no access to the CRD.
  async checkCrd({ namespace = 'default' }: Scope): Promise<void> {
    const metadata = { namespace, name: `${OPERATOR_NAME}-crd-check`, resourceVersion: '1' };
    const body = { apiVersion: API_VERSION, kind: KIND, metadata, spec: SPEC_PROBE, status: STATUS_PROBE };
    await this.#observeCall('check-crd', () =>
      this.#http
        .json('PUT', `${getRulePath(metadata)}/status${WRITE_QUERY}&dryRun=All`, { body })
        .catch((error: unknown) => {
          if (![404, 409].includes(getHttpStatus(error))) throw error;
        }),
    );
  }

  async listRules(scope: Scope, continueToken?: string): Promise<RulePage> {
    const path = getScopePath(scope, { limit: String(PAGE_SIZE), ...(continueToken && { continue: continueToken }) });
    const { items, metadata } = await this.#call<{ items: RuleObject[]; metadata: Omit<RulePage, 'items'> }>(
      'list',
      'GET',
      path,
    );
    return { items, ...metadata };
  }

  async watchRules(
    scope: Scope,
    resourceVersion: string,
    onEvent: (event: WatchEvent) => void,
    signal: AbortSignal,
  ): Promise<void> {
    const path = getScopePath(scope, {
      watch: 'true',
      allowWatchBookmarks: 'true',
      timeoutSeconds: String(WATCH_SECONDS),
      resourceVersion,
    });
    try {
      await this.#http.stream('GET', path, { signal, deadlineMs: (WATCH_SECONDS + 10) * SECOND }, async (response) => {
        for await (const line of createInterface({ input: response })) {
          const event = JSON.parse(line) as WatchEvent | { type: 'ERROR'; object: FailureStatus };
          if (event.type === 'ERROR') throw toKubeError(event.object);
          onEvent(event);
        }
      });
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  // A PUT costs the API server a quarter less than a patch. It validates the spec's field names, and ignores the spec.
  writeStatus({ metadata }: RuleObject, status: StatusDocument): Promise<RuleObject> {
    return this.#call('write-status', 'PUT', `${getRulePath(metadata)}/status${WRITE_QUERY}`, {
      body: { apiVersion: API_VERSION, kind: KIND, metadata, spec: SPEC_PROBE, status },
    });
  }

  // The spec is unchanged and the status is ignored. Both are sent only to have their field names validated.
  annotate({ metadata, spec }: RuleObject, annotations: Record<string, string | null>): Promise<RuleObject> {
    return this.#call('annotate', 'PATCH', getRulePath(metadata) + WRITE_QUERY, {
      contentType: 'application/merge-patch+json',
      body: { metadata: { resourceVersion: metadata.resourceVersion, annotations }, spec, status: { ledger: {} } },
    });
  }

  async readLease({ namespace, name }: RuleName): Promise<Lease | undefined> {
    return this.#call<LeaseObject>('lease', 'GET', `${getLeasesPath(namespace)}/${name}`, {
      deadlineMs: LEASE_DEADLINE_MS,
    }).then(toLease, (error: unknown) => {
      if (getHttpStatus(error) === 404) return undefined;
      throw error;
    });
  }

  async writeLease({ namespace, name }: RuleName, lease: Lease): Promise<Lease> {
    const body: LeaseObject = {
      metadata: { name, resourceVersion: lease.resourceVersion },
      spec: {
        holderIdentity: lease.holder,
        leaseDurationSeconds: lease.durationSeconds,
        leaseTransitions: lease.transitions,
        acquireTime: formatMicroTime(lease.acquiredAt),
        renewTime: formatMicroTime(lease.renewedAt),
      },
    };
    const [method, path] =
      lease.resourceVersion === undefined
        ? ['POST', getLeasesPath(namespace)]
        : ['PUT', `${getLeasesPath(namespace)}/${name}`];
    return toLease(await this.#call('lease', method, path, { body, deadlineMs: LEASE_DEADLINE_MS }));
  }

  #call<Reply>(call: string, method: string, path: string, options?: RequestOptions): Promise<Reply> {
    return this.#observeCall(call, () => this.#http.json<Reply>(method, path, options));
  }

  async #observeCall<Reply>(call: string, send: () => Promise<Reply>): Promise<Reply> {
    const began = performance.now();
    let failure: string | undefined;
    try {
      return await send();
    } catch (error) {
      failure = String(getHttpStatus(error) || 'unreachable');
      throw toCrdOutdatedError(error) ?? error;
    } finally {
      this.#observe?.(call, (performance.now() - began) / SECOND, failure);
    }
  }
}
