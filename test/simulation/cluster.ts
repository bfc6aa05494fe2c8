import type { RuleObject } from '../../src/model/api/resource.ts';
import type { Labels } from '../../src/model/api/rule.ts';
import { Controller } from '../../src/operator/controller/controller.ts';
import type { Settings } from '../../src/operator/settings.ts';
import { CheckedClock } from '../../src/runtime/checked-clock.ts';
import type { Logger } from '../../src/runtime/logger.ts';
import { Kubernetes } from './kubernetes.ts';
import type { KustoCluster } from './kusto/cluster.ts';
import { LATE_ROWS_INTERVAL_MS, MAX_RUN_MS, Process, SETTLE_MS, type World } from './world.ts';

const URL = 'http://kusto';

export interface ClusterEnvironment {
  world: World;
  kusto: KustoCluster;
  /** Whether the API server refuses a write to an old version. */
  preconditions: boolean;
  onStatus(cluster: Cluster, before: RuleObject, after: RuleObject, writer: Process): void;
  onError(message: string, fields: object): void;
}

/** A Kubernetes cluster with operator processes that are killed, frozen, stopped and started again. */
export class Cluster {
  readonly name: string;
  readonly labels: Labels;
  readonly api: Kubernetes;
  destroyed = false;
  /** Its overlay sets `suspend` on every rule, until the end of the run. */
  suspendsRules = false;
  #downUntil = 0;
  readonly #around: ClusterEnvironment;
  readonly #settings: Settings;
  readonly #elect: boolean;
  readonly #enders: ((cleanly: boolean) => void)[] = [];

  constructor(around: ClusterEnvironment, name: string, labels: Labels) {
    const { world } = around;
    this.#around = around;
    this.name = name;
    this.labels = labels;
    this.api = new Kubernetes(world, around.preconditions);
    this.api.onStatus = (before, after, writer) => around.onStatus(this, before, after, writer);
    // With no election both replicas work at once, like two shards that overlap.
    this.#elect = world.chance(0.8);
    if (!this.#elect) world.marks.add('no election');
    this.#settings = {
      databases: new Map([['metrics', { name: 'Metrics', url: URL }]]),
      labels,
      disabledTables: new Set(),
      namespaceDatabases: [],
      settleMs: SETTLE_MS,
      maxRunMs: MAX_RUN_MS,
      lateRowsIntervalMs: LATE_ROWS_INTERVAL_MS,
      maxConcurrency: 512,
      leadMsPerRule: world.pick([4, 700]),
    };
    this.#startReplica(0);
    if (!this.#elect || world.chance(0.5)) this.#startReplica(1);
  }

  destroy(cleanly: boolean): void {
    this.#around.world.trace(() => `cluster ${this.name} is destroyed`);
    this.destroyed = true;
    for (const end of this.#enders) end(cleanly);
  }

  /** Kills every replica. Each starts again by itself. */
  restart(): void {
    for (const end of this.#enders) end(false);
  }

  /** Kills every replica, and starts none for `durationMs`. */
  stopReplicas(durationMs: number): void {
    this.#downUntil = this.#around.world.now + durationMs;
    this.restart();
  }

  #startReplica(slot: number): void {
    const { world, kusto } = this.#around;
    if (this.destroyed) return;
    if (world.now < this.#downUntil)
      return void world.after(this.#downUntil - world.now, () => this.#startReplica(slot));
    const skewMs = world.fault('clock skew', 0.3) ? world.between(-4000, 4000) : 0;
    const process = new Process(world, `${this.name}-${slot}-${world.between(100, 999)}`, skewMs);
    const log = this.#logOf(process);
    const clock = new CheckedClock(process, log);
    const onServerDate = clock.listenTo('servers');
    process.onReply = (serverTime, sentAt) => onServerDate(serverTime - (serverTime % 1000), sentAt);
    const controller = new Controller({
      settings: this.#settings,
      scopes: [{}],
      lease: this.#elect ? { namespace: 'default', name: 'lease', identity: process.uuid() } : undefined,
      kube: this.api.clientFor(process),
      kusto: new Map([[URL, kusto.clientFor(process)]]),
      clock,
      log,
      observer: {
        onStatusWritten: () => {},
        onWindowSettled: (_, outcome) => world.marks.add(`window ${outcome}`),
        notice: () => {},
        onCommandLogged: () => {},
      },
    });
    const die = (): void => {
      if (!process.alive) return;
      process.alive = false;
      world.trace(() => `${process.name} is gone`);
      world.after(world.between(100, 8000), () => this.#startReplica(slot));
    };
    let stopping = false;
    const stop = (): void => {
      if (stopping) return;
      stopping = true;
      process.after(1, () => void controller.stop().then(die));
      // As the kubelet does when the grace period is over.
      world.after(30_000, die);
    };
    this.#enders[slot] = (cleanly) => (cleanly ? stop() : die());
    process.atStep = () => {
      if (world.fault('kill', 0.004)) die();
      else if (world.fault('freeze', 0.004)) process.freeze(world.between(1000, 30_000));
      else if (world.fault('clean stop', 0.002)) stop();
      else if (world.fault('fast clock', 0.002)) process.fastUntil = world.now + 5000;
    };
    void controller.sync().then(() => stopping || controller.start());
  }

  #logOf({ name }: Process): Logger {
    const { world } = this.#around;
    const line = (fields: object, message: string) => () =>
      `${name}: ${message} ${JSON.stringify(fields, (_, value) => (value instanceof Error ? value.stack : value))}`;
    const write = (fields: object, message: string): void => world.trace(line(fields, message));
    return {
      debug: (fields, message) => world.detail(line(fields, message)),
      info: write,
      warn: write,
      error: (fields, message) => {
        write(fields, message);
        this.#around.onError(message, fields);
      },
    };
  }
}
