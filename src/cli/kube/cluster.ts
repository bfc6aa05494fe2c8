import { SECOND } from '../../model/time/duration.ts';
import {
  type RuleName,
  type RuleObject,
  getRulePath,
  getRulesPath,
  USER_FIELD_MANAGER,
} from '../../model/api/resource.ts';
import { getErrorMessage } from '../../model/text.ts';
import { getHttpStatus, KubeError, type RuleVersion, type Scope } from '../../kube/port.ts';
import { Connection } from './connection/connection.ts';
import { UsageError } from '../errors.ts';
import { renameLegacyManager } from './managed-fields.ts';

const MAX_TRIES = 50;
const LIST_DEADLINE_MS = 60 * SECOND;
// Strict turns a field that an outdated CRD would silently drop into an error.
const PATCH_QUERY = `?fieldManager=${USER_FIELD_MANAGER}&fieldValidation=Strict`;

export interface ClusterOptions {
  namespace?: string;
  context?: string;
  kubeconfig?: string;
}

/** The SummaryRules that the user's kubeconfig reaches. */
export class Rules {
  readonly namespace: string;
  readonly #http: Connection;

  constructor(options: ClusterOptions) {
    this.#http = new Connection(options);
    this.namespace = options.namespace || this.#http.namespace;
  }

  /** Also takes the TYPE/NAME that `kubectl get -o name` prints. */
  async get(argument: string, namespace: string = this.namespace): Promise<RuleObject> {
    const name = argument.replace(/^summaryrules?(\.[\w.-]+)?\//i, '');
    if (name === '' || name.includes('/'))
      throw new UsageError(`"${argument}" is not the name of a rule; give a namespace with -n`);
    return this.#http
      .json<RuleObject>('GET', getRulePath({ namespace, name }))
      .catch((error: unknown) => this.#explain(error));
  }

  async list({ namespace, selector }: Scope): Promise<RuleObject[]> {
    // Version 0 is served from the API server's cache, which is several times faster than etcd for a long list.
    const query = `?resourceVersion=0&labelSelector=${encodeURIComponent(selector ?? '')}`;
    const list = this.#http.json<{ items: RuleObject[] }>('GET', getRulesPath(namespace) + query, {
      deadlineMs: LIST_DEADLINE_MS,
    });
    return (await list.catch((error: unknown) => this.#explain(error))).items;
  }

  /**
   * Sets or removes one field, unless the spec has changed since `object` was read.
   * A resourceVersion would not do as the guard, because every status write moves it.
   */
  async setSpecField({ metadata }: RuleObject, field: 'backfill' | 'suspend', value: unknown): Promise<RuleObject> {
    const body = [
      { op: 'test', path: '/metadata/uid', value: metadata.uid },
      { op: 'test', path: '/metadata/generation', value: metadata.generation },
      { op: value === undefined ? 'remove' : 'add', path: `/spec/${field}`, value },
    ];
    try {
      return await this.migrateFieldManager(await this.#patchRule(metadata, 'json', body));
    } catch (error) {
      const current =
        getHttpStatus(error) === 422 ? (await this.get(metadata.name, metadata.namespace)).metadata : metadata;
      if (current.uid !== metadata.uid || current.generation !== metadata.generation)
        throw new Error(
          `${metadata.name} was edited at the same moment, so nothing was changed; run the command again`,
        );
      throw error;
    }
  }

  /** Null removes an annotation. Fails with 409 if the rule has changed since that version. */
  async annotate(version: RuleVersion, annotations: Record<string, string | null>): Promise<RuleObject> {
    const metadata = { resourceVersion: version.resourceVersion, annotations };
    return this.migrateFieldManager(await this.#patchRule(version, 'merge', { metadata }));
  }

  /** Transfers the fields that the plugin's legacy field manager owns to the current one. */
  async migrateFieldManager(object: RuleObject): Promise<RuleObject> {
    return this.retryOnConflict(object, async (latest) => {
      const managedFields = renameLegacyManager(latest.metadata.managedFields);
      if (!managedFields) return latest;
      const metadata = { resourceVersion: latest.metadata.resourceVersion, managedFields };
      return this.#patchRule(latest.metadata, 'merge', { metadata });
    });
  }

  /** Any write under an outdated CRD deletes the fields that it lacks, so each patch names one that only ours has. */
  async #patchRule(rule: RuleName, patchType: 'json' | 'merge', patch: object): Promise<RuleObject> {
    const status = { ledger: {} };
    const body = Array.isArray(patch)
      ? [...patch, { op: 'add', path: '/status', value: status }]
      : { ...patch, status };
    try {
      const contentType = `application/${patchType}-patch+json`;
      return await this.#http.json<RuleObject>('PATCH', getRulePath(rule) + PATCH_QUERY, { body, contentType });
    } catch (error) {
      const [, unknownFields] = /^.*strict decoding error: (unknown field.*)/s.exec(getErrorMessage(error)) ?? [];
      if (unknownFields === undefined) throw error;
      throw new Error(
        `the cluster's SummaryRule CRD is adx-mon's or an older one; install this operator's (${unknownFields})`,
      );
    }
  }

  /** Every status write moves a rule's version, so `change` runs again on the latest one until it is in time. */
  async retryOnConflict<Result>(first: RuleObject, change: (object: RuleObject) => Promise<Result>): Promise<Result> {
    const { name, namespace, uid } = first.metadata;
    for (let object = first, tries = 1; ; tries += 1) {
      try {
        return await change(object);
      } catch (error) {
        if (getHttpStatus(error) !== 409 || tries === MAX_TRIES) throw error;
      }
      object = await this.get(name, namespace);
      if (object.metadata.uid !== uid) throw new Error(`${name} was deleted and created again`);
    }
  }

  #explain(error: unknown): never {
    if (getHttpStatus(error) !== 404) throw error;
    const message = getErrorMessage(error);
    throw new KubeError(
      404,
      message.startsWith('summaryrules')
        ? `${message} in namespace ${this.namespace}`
        : 'the cluster has no SummaryRule CRD; install the operator first',
    );
  }
}
