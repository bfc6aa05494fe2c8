import { OPERATOR_NAME, OWNER_ANNOTATION, type RuleObject } from '../../../src/model/api/resource.ts';
import type { Labels } from '../../../src/model/api/rule.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import { formatTime } from '../../../src/model/time/time.ts';
import { Cluster, type ClusterEnvironment } from '../cluster.ts';
import { EPOCH, type World } from '../world.ts';
import type { Series } from './series.ts';

/** One object in one cluster. */
export interface Copy {
  cluster: Cluster;
  object: RuleObject;
}

/** The users' clusters and rules, and what they can do with kubectl and git. */
export class Deployment {
  readonly series: Series[] = [];
  readonly #clusters: Cluster[] = [];
  readonly #delayedRollouts = new Set<string>();
  readonly #suspendedSpecs = new WeakMap<SpecDocument, SpecDocument>();
  readonly #around: ClusterEnvironment;
  readonly #world: World;

  constructor(around: ClusterEnvironment) {
    this.#around = around;
    this.#world = around.world;
  }

  get clusters(): Cluster[] {
    return this.#clusters.filter(({ destroyed }) => !destroyed);
  }

  addCluster(labels: Labels): Cluster {
    const cluster = new Cluster(this.#around, `${labels.region}${this.#clusters.length + 1}`, labels);
    this.#clusters.push(cluster);
    return cluster;
  }

  /** A rule keeps the first part of its name when it is renamed. */
  seriesOf(name: string, labels: Labels): Series {
    return this.seriesIn(labels).find((series) => series.name.split('-')[0] === name.split('-')[0]) as Series;
  }

  seriesIn({ region }: Labels): Series[] {
    return this.series.filter(({ labels }) => labels.region === region);
  }

  copiesOf(series: Series): Copy[] {
    return this.clusters.flatMap((cluster) =>
      [...cluster.api.rules.values()]
        .filter(({ metadata }) => this.seriesOf(metadata.name, cluster.labels) === series)
        .map((object) => ({ cluster, object })),
    );
  }

  /** Brings what git says of a rule to its clusters. The second of them lags. */
  push(series: Series): void {
    this.clusters
      .filter(({ labels }) => labels.region === series.labels.region)
      .forEach((cluster, position) => {
        if (position === 0) this.apply(cluster, series);
        else this.#world.after(this.#world.between(0, 8000), () => this.apply(cluster, series));
      });
  }

  /** Applies every manifest, and prunes what git no longer has. */
  sync(cluster: Cluster): void {
    const desiredSeries = this.seriesIn(cluster.labels);
    for (const series of desiredSeries) this.apply(cluster, series);
    for (const name of cluster.api.rules.keys())
      if (!desiredSeries.some((series) => series.name === name)) this.delete(cluster, name);
  }

  /** Keeps commits to `series` from reaching `cluster` for `delayMs`. */
  delayRollout(cluster: Cluster, series: Series, delayMs: number): void {
    const key = `${cluster.name} ${series.id}`;
    this.#delayedRollouts.add(key);
    series.editedAt = Math.max(series.editedAt, this.#world.now + delayMs);
    this.#world.after(delayMs, () => {
      if (this.#delayedRollouts.delete(key) && !cluster.destroyed) this.apply(cluster, series);
    });
  }

  get hasDelayedRollout(): boolean {
    return this.#delayedRollouts.size > 0;
  }

  clearRolloutDelays(): void {
    this.#delayedRollouts.clear();
  }

  apply(cluster: Cluster, { id, name, spec }: Series): void {
    if (cluster.api.rules.has(name) && this.#delayedRollouts.has(`${cluster.name} ${id}`)) return;
    const overlaid = cluster.suspendsRules ? this.#suspendedSpecs.getOrInsert(spec, { ...spec, suspend: true }) : spec;
    this.applySpec(cluster, name, overlaid);
  }

  applySpec(cluster: Cluster, name: string, spec: SpecDocument): void {
    const object = cluster.api.rules.get(name);
    if (!object) return this.create(cluster, name, spec);
    if (object.spec === spec) return;
    this.#world.trace(() => `${cluster.name}: edit ${name} ${JSON.stringify(spec)}`);
    cluster.api.store({
      ...object,
      metadata: { ...object.metadata, generation: object.metadata.generation + 1 },
      spec,
    });
  }

  create(cluster: Cluster, name: string, spec: SpecDocument, from: Partial<RuleObject> = {}): void {
    const world = this.#world;
    const metadata = {
      namespace: 'default',
      name,
      uid: world.uuid(),
      generation: 1,
      resourceVersion: '',
      creationTimestamp: formatTime(world.now - (world.now % 1000)),
      annotations: from.metadata?.annotations ?? (world.chance(0.5) ? {} : { [OWNER_ANNOTATION]: OPERATOR_NAME }),
    };
    if (world.now > EPOCH) this.seriesOf(name, cluster.labels).statusResetTimes.push(world.now);
    world.trace(() => `${cluster.name}: create ${name} ${metadata.uid} ${JSON.stringify(spec)}`);
    cluster.api.store({ metadata, spec, status: from.status ?? { observedGeneration: -1 } }, 'ADDED');
  }

  delete(cluster: Cluster, name: string): void {
    const object = cluster.api.rules.get(name);
    if (!object) return;
    this.#world.trace(() => `${cluster.name}: delete ${name}`);
    this.seriesOf(name, cluster.labels).underwent.add('delete');
    cluster.api.store(object, 'DELETED');
  }

  annotate({ cluster, object: { metadata } }: Copy, name: string, value: string): void {
    const object = cluster.api.rules.get(metadata.name);
    if (!object || object.metadata.annotations?.[name] === value) return;
    this.#world.trace(() => `${cluster.name}: annotate ${metadata.name} ${name}=${value}`);
    const annotations = { ...object.metadata.annotations, [name]: value };
    cluster.api.store({ ...object, metadata: { ...object.metadata, annotations } });
  }
}
