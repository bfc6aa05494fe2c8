import type { StatusDocument } from '../../../src/model/api/status.ts';
import type { Cluster } from '../cluster.ts';
import type { KustoCluster } from '../kusto/cluster.ts';
import { parseBody, createEquivalentBody } from '../kusto/queries.ts';
import { getBin } from '../kusto/table.ts';
import { SETTLE_MS, type World } from '../world.ts';
import type { Deployment } from './deployment.ts';
import { getDelayMs, getIntervalMs, type Series } from './series.ts';

type Phase = 'firstWrites' | 'suspending' | 'secondWrites' | 'editing' | 'done';

/**
 * A user suspends a rule, runs a second one with an equivalent query and its own ledger, and then gives both one query.
 * The two are never asked to write the same window while their queries differ.
 */
export class Convergence {
  readonly #world: World;
  readonly #kusto: KustoCluster;
  readonly #deployment: Deployment;
  readonly #series: Series;
  readonly #cluster: Cluster;
  readonly #secondName: string;
  readonly #secondBody: string;
  #phase: Phase = 'firstWrites';
  #editedAt = Infinity;

  constructor(world: World, kusto: KustoCluster, deployment: Deployment, series: Series, cluster: Cluster) {
    this.#world = world;
    this.#kusto = kusto;
    this.#deployment = deployment;
    this.#series = series;
    this.#cluster = cluster;
    this.#secondName = `${series.name}-second`;
    this.#secondBody = createEquivalentBody(parseBody(series.spec)).text;
  }

  /** Enters the next phase, if the current one is complete. */
  advancePhase(): void {
    const [world, series] = [this.#world, this.#series];
    if (this.#phase === 'firstWrites' && this.#hasWritten(series.name) && world.chance(0.3)) {
      series.change({ suspend: true });
      this.#deployment.push(series);
      this.#phase = 'suspending';
    } else if (this.#phase === 'suspending' && this.#isFirstIdle()) {
      series.underwent.add('copy');
      series.editedAt = world.now;
      this.#deployment.create(this.#cluster, this.#secondName, this.#createSecondSpec(this.#secondBody));
      this.#phase = 'secondWrites';
    } else if (this.#phase === 'secondWrites' && this.#hasWritten(this.#secondName) && world.chance(0.15)) {
      world.mark('rules converge');
      if (world.chance(0.5)) return this.resumeFirstRule();
      this.#deployment.applySpec(this.#cluster, this.#secondName, this.#createSecondSpec(series.spec.body));
      this.#editedAt = series.editedAt = world.now;
      this.#phase = 'editing';
    } else if (
      this.#phase === 'editing' &&
      world.now > this.#editedAt + SETTLE_MS &&
      this.#isObserved(this.#secondName)
    )
      this.resumeFirstRule();
  }

  /** Resumes the first rule. If the second has another query, the same commit gives the first that query. */
  resumeFirstRule(): void {
    const series = this.#series;
    if (this.#phase === 'secondWrites') {
      series.editedAt = this.#world.now;
      series.change({ body: this.#secondBody, suspend: false });
    } else if (series.spec.suspend) series.change({ suspend: false });
    this.#deployment.push(series);
    this.#phase = 'done';
  }

  #createSecondSpec(body: string): Series['spec'] {
    return { ...this.#series.spec, body, suspend: false, backfill: undefined };
  }

  #hasWritten(name: string): boolean {
    return this.#kusto.commands.runs.some(({ committed, write }) => committed && write.rule.name === name);
  }

  #isObserved(name: string): boolean {
    const object = this.#cluster.api.rules.get(name);
    return object !== undefined && (object.status as StatusDocument).observedGeneration === object.metadata.generation;
  }

  /** Whether the first rule has stopped, before the earliest window that a new rule could start with. */
  #isFirstIdle(): boolean {
    const { name, spec } = this.#series;
    const { attempts = [] } = (this.#cluster.api.rules.get(name)?.status ?? {}) as StatusDocument;
    // An operator's clock may be up to half a settle time slow.
    const closedThrough = getBin(this.#world.now - SETTLE_MS / 2 - getDelayMs(spec), getIntervalMs(spec)).startTime;
    return (
      this.#isObserved(name) &&
      attempts.length === 0 &&
      this.#kusto.commands.runs.every(({ write }) => write.range.endTime <= closedThrough - getIntervalMs(spec))
    );
  }
}
