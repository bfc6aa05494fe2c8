// The users of a history seed.
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import { formatTime } from '../../../src/model/time/time.ts';
import type { Cluster } from '../cluster.ts';
import { ERAS } from '../feed.ts';
import type { KustoCluster } from '../kusto/cluster.ts';
import { resolveStalls } from '../users/answers.ts';
import type { Deployment } from '../users/deployment.ts';
import { getIntervalMs, Series } from '../users/series.ts';
import { EPOCH, type World } from '../world.ts';
import { getInputRange, listDependentBodies, listRootBodies } from './bodies.ts';
import { getHistoryFrom } from './specs.ts';

const LABELS = { region: 'west' };
const LINKS = [
  { name: 'fine', table: 'Fine', intervalsMs: [5000, 10_000] },
  { name: 'medium', table: 'Medium', intervalsMs: [10_000] },
  { name: 'coarse', table: 'Coarse', intervalsMs: [20_000] },
];

type History = NonNullable<SpecDocument['history']>;

/** They run a chain of two or three rules in one cluster, and change it at random during the fault phase. */
export class ChainUsers {
  readonly #world: World;
  readonly #kusto: KustoCluster;
  readonly #deployment: Deployment;
  readonly #cluster: Cluster;
  readonly #bodies = new Map<Series, string[]>();

  constructor(world: World, kusto: KustoCluster, deployment: Deployment) {
    this.#world = world;
    this.#kusto = kusto;
    this.#deployment = deployment;
    const mayLookBack = world.chance(0.5);
    const lateRows = world.chance(0.3) ? { action: 'Repair' as const } : undefined;
    for (const { name, table, intervalsMs } of LINKS.slice(0, world.between(2, 3))) {
      const [upstream, intervalMs] = [deployment.series.at(-1), world.pick(intervalsMs)];
      const bodies = upstream ? listDependentBodies(upstream.spec.table, intervalMs, mayLookBack) : listRootBodies();
      const isDeclared = upstream !== undefined && world.chance(0.5);
      if (upstream) world.mark(isDeclared ? 'declared dependency' : 'inferred dependency');
      const spec = {
        database: 'Metrics',
        table,
        interval: `${intervalMs / 1000}s`,
        body: world.pick(bodies),
        ingestionDelay: world.pick(['0s', '3s']),
        dependsOn: isDeclared ? [upstream.name] : undefined,
        lateRows,
        maxWindowsPerCommand: world.pick([undefined, undefined, 1, 3]),
        history: world.chance(0.9) ? this.#createHistory() : undefined,
      } as SpecDocument;
      const series = new Series(name, name, spec, LABELS, upstream);
      deployment.series.push(series);
      this.#bodies.set(series, bodies);
    }
    if (world.chance(0.8)) this.#extendUpstreamGoals();
    this.#cluster = deployment.addCluster(LABELS);
    deployment.sync(this.#cluster);
    world.after(0, () => this.#runActions());
  }

  /** Makes every goal reachable, and creates the rules that are deleted. */
  applyFinalSpecs(): void {
    this.#extendUpstreamGoals();
    this.#deployment.sync(this.#cluster);
  }

  #pickFrom(): string {
    const latest = this.#world.chance(0.8) ? EPOCH - 40_000 : this.#world.now;
    return formatTime(this.#world.between(ERAS.recent / 1000, Math.floor(latest / 1000)) * 1000);
  }

  #createHistory(): History {
    const world = this.#world;
    const onChange = world.chance(0.85) ? 'Rewrite' : 'Keep';
    return { from: this.#pickFrom(), onChange, maxInFlight: world.pick([undefined, 3]) } as History;
  }

  /** Moves each rule's `history.from` back to the first time that its dependent's goal reads. */
  #extendUpstreamGoals(): void {
    for (const { spec, upstream } of this.#deployment.series.toReversed()) {
      if (!upstream || !spec.history) continue;
      const from = getHistoryFrom(spec);
      const { startTime } = getInputRange(spec.body, { startTime: from, endTime: from + getIntervalMs(spec) });
      if (getHistoryFrom(upstream.spec) <= startTime) continue;
      upstream.change({
        history: { ...(upstream.spec.history ?? this.#createHistory()), from: formatTime(startTime) },
      });
    }
  }

  #runActions(): void {
    const [world, deployment] = [this.#world, this.#deployment];
    for (const series of deployment.series) {
      for (const copy of deployment.copiesOf(series)) resolveStalls(world, this.#kusto, deployment, series, copy);
      const fields = this.#pickEdit(series);
      if (fields) {
        if (this.#isReplacing()) world.mark('edit during a rewrite');
        series.change(fields);
        deployment.push(series);
      } else if (world.fault('delete', this.#isReplacing() ? 0.03 : 0.004)) {
        deployment.delete(this.#cluster, series.name);
        world.after(world.pick([0, 500, 3000, 30_000]), () => deployment.apply(this.#cluster, series));
      }
    }
    if (this.#isReplacing() && world.fault('crash during a rewrite', 0.05)) this.#cluster.restart();
    world.after(world.isFaultPhase ? world.between(500, 1500) : 3000, () => this.#runActions());
  }

  #isReplacing(): boolean {
    return this.#kusto.commands.running.values().some(({ write }) => write.kind === 'Replace');
  }

  #pickEdit(series: Series): Partial<SpecDocument> | undefined {
    const world = this.#world;
    const { body, history } = series.spec;
    // Unlike the other actions, this one has the same rate in every seed.
    if (world.isFaultPhase && world.chance(series.upstream ? 0.005 : 0.02))
      return { body: world.pick(this.#bodies.get(series)?.filter((other) => other !== body) ?? []) };
    const previous = series.specs.findLast((spec) => spec.body !== body);
    if (previous && world.fault('revert body', this.#isReplacing() ? 0.08 : 0.01)) return { body: previous.body };
    if (!history) return world.fault('add history', 0.05) ? { history: this.#createHistory() } : undefined;
    if (world.fault('raise revision', 0.006)) return { history: { ...history, revision: (history.revision ?? 0) + 1 } };
    if (world.fault('move from', 0.008)) return { history: { ...history, from: this.#pickFrom() } };
    if (world.fault('edit onChange', history.onChange === 'Keep' ? 0.02 : 0.003))
      return { history: { ...history, onChange: history.onChange === 'Keep' ? 'Rewrite' : 'Keep' } };
    return world.fault('remove history', 0.003) ? { history: undefined } : undefined;
  }
}
