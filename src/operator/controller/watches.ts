import { CrdOutdatedError, type Scope } from '../../kube/port.ts';
import { RuleWatch, type WatchOptions, type WatchState } from '../../kube/watch.ts';
import { MINUTE } from '../../model/time/duration.ts';
import { OPERATOR_NAME, OWNER_ANNOTATION } from '../../model/api/resource.ts';
import { getErrorMessage } from '../../model/text.ts';
import type { Context } from '../context.ts';

const REPORT_INTERVAL_MS = MINUTE;
const CRD_OUTDATED_MESSAGE =
  'The installed SummaryRule CRD lacks fields that this operator needs, and any write to a rule would delete them, so no rule runs. Apply the CRD that came with the operator.';

interface Handlers extends Pick<WatchOptions, 'onRule' | 'onDeleted'> {
  onListed: (scope: Scope, present: ReadonlySet<string>, resourceVersion: string) => void;
  onStateChange: (scope: Scope, state: WatchState) => void;
}

/** One watch per scope. Tracks which scopes are available, and reports those that are not. */
export class Watches {
  readonly #context: Context;
  readonly #byNamespace = new Map<string | undefined, RuleWatch>();
  readonly #reportedAt = new Map<Scope, number>();
  readonly #synced = Promise.withResolvers<void>();

  constructor(context: Context, scopes: readonly Scope[], handlers: Handlers) {
    const { kube, clock, log } = context;
    this.#context = context;
    for (const scope of scopes) {
      const watch: RuleWatch = new RuleWatch({
        scope,
        kube,
        clock,
        onRule: handlers.onRule,
        onDeleted: handlers.onDeleted,
        onListed: (present, version) => handlers.onListed(scope, present, version),
        onStateChange: (state) => {
          if (this.#reportedAt.delete(scope) && state === 'synced')
            log.info({ namespace: scope.namespace }, 'the rules are listed and can run');
          handlers.onStateChange(scope, state);
          if (!this.#hasState('starting') && (this.#hasState('synced') || this.isCrdOutdated)) this.#synced.resolve();
        },
        onError: (error) =>
          watch.state === 'synced' ? context.onApiFailure(error) : this.#reportFailure(scope, error),
      });
      this.#byNamespace.set(scope.namespace, watch);
    }
  }

  get isCrdOutdated(): boolean {
    return this.#hasState('crd-outdated');
  }

  /** Resolves once each scope has been tried, and one is listed or the CRD is known to be outdated. */
  start(): Promise<void> {
    for (const watch of this.#byNamespace.values()) watch.start();
    return this.#synced.promise;
  }

  stop(): void {
    for (const watch of this.#byNamespace.values()) watch.stop();
  }

  relist(): void {
    for (const watch of this.#byNamespace.values()) watch.relist();
  }

  markCrdOutdated(): void {
    for (const watch of this.#byNamespace.values()) if (watch.state === 'synced') watch.markCrdOutdated();
  }

  isSynced(namespace: string): boolean {
    return (this.#byNamespace.get(namespace) ?? this.#byNamespace.get(undefined))?.state === 'synced';
  }

  /** `*` stands for the cluster-wide scope. */
  getUnavailableNamespaces(): string[] {
    return [...this.#byNamespace].flatMap(([namespace = '*', { state }]) => (state === 'unavailable' ? namespace : []));
  }

  /** An unavailable namespace does not fail readiness while another runs, because that would block every rollout. */
  getReadinessProblem(): string | undefined {
    if (this.isCrdOutdated) return CRD_OUTDATED_MESSAGE;
    return this.#hasState('starting') || !this.#hasState('synced') ? 'the rules have not been listed yet' : undefined;
  }

  #hasState(expected: WatchState): boolean {
    return this.#byNamespace.values().some(({ state }) => state === expected);
  }

  #reportFailure(scope: Scope, error: unknown): void {
    const { clock, log } = this.#context;
    if (clock.monotonic() - (this.#reportedAt.get(scope) ?? -Infinity) < REPORT_INTERVAL_MS) return;
    this.#reportedAt.set(scope, clock.monotonic());
    const fields = { namespace: scope.namespace, cause: getErrorMessage(error) };
    if (!(error instanceof CrdOutdatedError))
      return log.warn(fields, 'a Kubernetes call failed and will be retried; the rules of this scope do not run');
    log.error(fields, CRD_OUTDATED_MESSAGE);
    this.#createCrdEvents(scope).catch((failure: unknown) => this.#context.onApiFailure(failure));
  }

  /** These rules are pruned, so they are not cached. One page is more than the rate limit on Events allows. */
  async #createCrdEvents(scope: Scope): Promise<void> {
    const { kube, observer } = this.#context;
    for (const object of (await kube.listRules(scope)).items) {
      if ((object.metadata.annotations?.[OWNER_ANNOTATION] || OPERATOR_NAME) === OPERATOR_NAME)
        observer.notice(object, 'CrdOutdated', CRD_OUTDATED_MESSAGE);
    }
  }
}
