import type { RuleObject } from '../../src/model/api/resource.ts';
import { type Kube, KubeError, type Lease, type RuleVersion, type WatchEvent } from '../../src/kube/port.ts';
import { INJECTED, type Process, type World } from './world.ts';

const copy = <Value>(value: Value): Value => JSON.parse(JSON.stringify(value)) as Value;

/** An API server in memory: versions, preconditions, watches that lag or go silent, and replies that get lost. */
export class Kubernetes {
  readonly rules = new Map<string, RuleObject>();
  onStatus: (before: RuleObject, after: RuleObject, writer: Process) => void = () => {};
  downUntil = 0;
  readonly #world: World;
  readonly #checksVersions: boolean;
  readonly #history: WatchEvent[] = [];
  readonly #watchers = new Set<(event: WatchEvent) => void>();
  #lease?: Lease;

  constructor(world: World, checksVersions: boolean) {
    this.#world = world;
    this.#checksVersions = checksVersions;
  }

  store(object: RuleObject, type: WatchEvent['type'] = 'MODIFIED'): RuleObject {
    const stored = { ...object, metadata: { ...object.metadata, resourceVersion: String(this.#history.length + 1) } };
    if (type === 'DELETED') this.rules.delete(stored.metadata.name);
    else this.rules.set(stored.metadata.name, stored);
    this.#history.push({ type, object: stored });
    for (const watcher of this.#watchers) watcher({ type, object: stored });
    return stored;
  }

  clientFor(process: Process): Kube {
    return {
      checkCrd: () => Promise.resolve(),
      listRules: () =>
        this.#call(process, () => ({ items: [...this.rules.values()], resourceVersion: String(this.#history.length) })),
      watchRules: (_, version, onEvent, signal) => this.#watch(process, Number(version), onEvent, signal),
      writeStatus: ({ metadata: rule }, status) =>
        this.#call(process, () => {
          const before = this.#current(rule);
          const after = this.store({ ...before, status: copy(status) });
          this.onStatus(before, after, process);
          return after;
        }),
      annotate: ({ metadata: rule }, changes) =>
        this.#call(process, () => {
          const before = this.#current(rule);
          const annotations = Object.entries({ ...before.metadata.annotations, ...changes }).filter(
            (entry): entry is [string, string] => entry[1] !== null,
          );
          return this.store({
            ...before,
            metadata: { ...before.metadata, annotations: Object.fromEntries(annotations) },
          });
        }),
      readLease: () => this.#call(process, () => this.#lease),
      writeLease: (_, lease) =>
        this.#call(process, () => {
          if (lease.resourceVersion !== this.#lease?.resourceVersion) throw new KubeError(409, 'conflict');
          return (this.#lease = { ...lease, resourceVersion: String(Number(lease.resourceVersion ?? 0) + 1) });
        }),
    };
  }

  #current({ name, resourceVersion }: RuleVersion): RuleObject {
    const object = this.rules.get(name);
    if (!object) throw new KubeError(404, 'not found');
    if (this.#checksVersions && object.metadata.resourceVersion !== resourceVersion) {
      this.#world.mark('conflict');
      throw new KubeError(409, 'conflict');
    }
    return object;
  }

  #call<Result>(process: Process, handle: () => Result): Promise<Result> {
    const world = this.#world;
    const hop = (): number =>
      world.fault('lost API message', 0.005)
        ? Infinity
        : world.fault('late API message', 0.01)
          ? world.between(500, 20_000)
          : world.between(1, 20);
    return process.call(
      () => {
        if (world.now < this.downUntil || world.fault('API error', 0.01)) throw new KubeError(503, INJECTED);
        process.atStep();
        return handle();
      },
      { outMs: hop(), backMs: hop(), deadlineMs: 15_000, timeout: () => new KubeError(0, INJECTED) },
    );
  }

  #watch(process: Process, version: number, onEvent: (event: WatchEvent) => void, signal: AbortSignal): Promise<void> {
    const world = this.#world;
    return new Promise((resolve, reject) => {
      if (world.now < this.downUntil) return void process.after(5, () => reject(new KubeError(0, INJECTED)));
      if (world.fault('watch too old', 0.1)) return void process.after(5, () => reject(new KubeError(410, INJECTED)));
      const silentFrom = world.fault('silent watch', 0.1) ? world.now + world.between(0, 20_000) : Infinity;
      const pending: WatchEvent[] = [];
      const watcher = (event: WatchEvent): void => {
        if (world.now >= silentFrom) return;
        pending.push(event);
        process.after(world.fault('stale watch', 0.05) ? world.between(500, 8000) : world.between(1, 30), () => {
          const next = pending.shift();
          if (next && this.#watchers.has(watcher)) onEvent(next);
        });
      };
      const end = (): void => {
        this.#watchers.delete(watcher);
        resolve();
      };
      this.#watchers.add(watcher);
      this.#history.slice(version).forEach(watcher);
      signal.addEventListener('abort', end);
      process.after(silentFrom < Infinity ? 30_000 : 20_000, end);
    });
  }
}
