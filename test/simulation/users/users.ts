import { RECOMPUTE_ANNOTATION, type RuleObject } from '../../../src/model/api/resource.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { StatusDocument } from '../../../src/model/api/status.ts';
import { toAdxMonStatus } from '../../e2e/support/adx-mon.ts';
import type { Cluster } from '../cluster.ts';
import { ERAS, ingestLateRow, recreateSource } from '../feed.ts';
import type { KustoCluster } from '../kusto/cluster.ts';
import { BIN_MS, parseBody } from '../kusto/queries.ts';
import { getBin, type Row } from '../kusto/table.ts';
import { SETTLE_MS, type World } from '../world.ts';
import { resolveStalls } from './answers.ts';
import { Convergence } from './convergence.ts';
import type { Copy, Deployment } from './deployment.ts';
import { type Family, isReshaped, runByAdxMon, writeFirstRules } from './first-rules.ts';
import {
  requestPluginBackfill,
  createBackfill,
  requestRecompute,
  cancelRequest,
  removeAcceptedRecomputes,
} from './requests.ts';
import type { Series } from './series.ts';

/** People and their tools. They act at random while the faults last, and answer the operator throughout. */
export class Users {
  readonly #world: World;
  readonly #kusto: KustoCluster;
  readonly #deployment: Deployment;
  readonly #families: Map<Series, Family>;
  /** A rule with another name and another query is another rule, so a seed's users change only one of the two. */
  readonly #renames: boolean;
  /** Whether each cluster has a label of its own, which no body uses. */
  readonly #hasUnusedLabels: boolean;
  /** If set, the users do nothing else: a restored spec, say, would make both rules write under different queries. */
  readonly #convergence?: Convergence;
  readonly #backups = new Map<Cluster, RuleObject[]>();
  #serial = 0;

  constructor(world: World, kusto: KustoCluster, deployment: Deployment) {
    this.#world = world;
    this.#kusto = kusto;
    this.#deployment = deployment;
    this.#renames = !world.favorsRewrites && world.chance(0.4);
    this.#hasUnusedLabels = this.#renames || world.chance(0.6);
    const regions = world.chance(world.favorsRewrites ? 0.25 : 0.15) ? ['west', 'east'] : ['west'];
    if (regions.length > 1) world.mark('two regions');
    this.#families = writeFirstRules(world, deployment, regions);
    for (const series of deployment.series)
      if (world.chance(0.6)) series.change({ backfill: createBackfill(world, series) });
    for (const region of regions) {
      const cluster = deployment.addCluster(this.#clusterLabels(region));
      const [first] = deployment.seriesIn(cluster.labels) as [Series];
      if (world.chance(0.15)) {
        world.mark('taken from adx-mon');
        deployment.create(cluster, first.name, first.spec, { status: runByAdxMon(kusto.database, first) });
      }
      deployment.sync(cluster);
    }
    const [series, ...otherSeries] = deployment.series as [Series, ...Series[]];
    if (
      otherSeries.length === 0 &&
      parseBody(series.spec).binMs === BIN_MS &&
      !world.favorsRewrites &&
      world.chance(0.2)
    )
      this.#convergence = new Convergence(world, kusto, deployment, series, deployment.clusters[0] as Cluster);
    world.after(0, () => this.#everySecond());
  }

  /** Resumes every rule, and lets git have the last word. */
  settleDown(): void {
    if (this.#convergence) return this.#convergence.resumeFirstRule();
    this.#deployment.clearRolloutDelays();
    for (const series of this.#deployment.series) if (series.spec.suspend) series.change({ suspend: false });
    for (const cluster of this.#deployment.clusters) this.#deployment.sync(cluster);
  }

  #clusterLabels(region: string): Record<string, string> {
    return this.#hasUnusedLabels ? { region, cluster: `cluster-${(this.#serial += 1)}` } : { region };
  }

  #everySecond(): void {
    const [world, deployment] = [this.#world, this.#deployment];
    for (const series of deployment.series) {
      for (const copy of deployment.copiesOf(series)) resolveStalls(world, this.#kusto, deployment, series, copy);
      if (!world.isFaultPhase || this.#convergence) continue;
      this.#commit(series);
      const copies = deployment.copiesOf(series);
      if (copies.length > 0) this.#useKubectl(series, world.pick(copies));
    }
    if (!this.#convergence && world.fault('source re-created', 0.002)) recreateSource(world, this.#kusto.database);
    if (world.isFaultPhase) this.#convergence?.advancePhase();
    if (world.isFaultPhase && !this.#convergence) for (const cluster of deployment.clusters) this.#tend(cluster);
    world.after(world.isFaultPhase ? world.between(500, 1500) : 3000, () => this.#everySecond());
  }

  #commit(series: Series): void {
    const world = this.#world;
    const { spec } = series;
    const push = (fields: Partial<SpecDocument>): void => {
      series.change(fields);
      this.#deployment.push(series);
    };
    const edit = (fields: Partial<SpecDocument>): void => {
      series.editedAt = Math.max(series.editedAt, world.now);
      push(fields);
    };
    const request = (backfill: SpecDocument['backfill']): void => {
      cancelRequest(series, spec.backfill);
      push({ backfill });
    };
    const copies = this.#deployment.copiesOf(series);
    const canMove = !parseBody(spec).cumulative && !this.#deployment.series.some(({ upstream }) => upstream === series);
    if (this.#renames && world.fault('rename', 0.008)) this.#rename(series);
    else if (this.#canEditBody(series) && world.fault('edit body', 0.01)) this.#editBody(series);
    else if (
      this.#canEditBody(series) &&
      isReshaped(this.#families.get(series) ?? []) &&
      world.fault('edit key or time column', 0.03)
    ) {
      this.#editBody(series);
      this.#followUpEdit(series);
    } else if (copies.length > 1 && this.#canStageRollout(series) && world.fault('staged rollout', 0.02))
      this.#stageRollout(series, world.pick(copies).cluster);
    else if (this.#mayEditInterval(series)) {
      edit({ interval: world.pick(['5s', '10s', '15s', '20s']) });
      this.#followUpEdit(series);
    } else if (world.fault('edit delay', 0.002)) edit({ ingestionDelay: world.pick(['0s', '3s']) });
    else if (canMove && world.fault('edit table', 0.002)) {
      series.underwent.add('move');
      edit({ table: `Table${(this.#serial += 1)}` });
    } else if (world.fault('suspend', 0.01)) push({ suspend: !spec.suspend });
    else if (world.fault('new request', 0.012)) request(createBackfill(world, series));
    else if (spec.backfill && world.fault('cancel request', 0.004)) request(undefined);
    else if (spec.backfill && world.fault('edit maxInFlight', 0.01)) {
      const [maxInFlight, known] = [world.between(1, 6), series.request(spec.backfill.requestId)];
      if (known) known.mostInFlight = Math.max(known.mostInFlight, maxInFlight);
      push({ backfill: { ...spec.backfill, maxInFlight } });
    }
  }

  #mayEditInterval(series: Series): boolean {
    const { binMs, cumulative } = parseBody(series.spec);
    if (this.#renames || cumulative) return false;
    if (binMs !== undefined) return binMs === BIN_MS && this.#world.fault('edit interval', 0.005);
    const hasDependent = this.#deployment.series.some(({ upstream }) => upstream === series);
    return !hasDependent && this.#canEditBody(series) && this.#world.fault('edit interval and bin', 0.03);
  }

  /** After an edit, time that the earlier version wrote often gets a late row or a recompute. */
  #followUpEdit(series: Series): void {
    const [world, deployment] = [this.#world, this.#deployment];
    const { startTime } = getBin(world.now - world.between(10_000, 40_000), BIN_MS);
    world.after(world.between(1000, SETTLE_MS), () => {
      const [copy] = deployment.copiesOf(series);
      if (!world.isFaultPhase || !copy) return;
      if (world.chance(0.4)) return ingestLateRow(world, this.#kusto.database, startTime);
      requestRecompute(world, deployment, series, copy, {
        startTime,
        endTime: startTime + world.between(1, 6) * BIN_MS,
      });
    });
  }

  /** Deletes the rule's rows of one recent bin or command. That time later gets a late row or a recompute. */
  #purgeRows(series: Series): void {
    const [world, deployment, { database }] = [this.#world, this.#deployment, this.#kusto];
    const table = database.tables.get(series.spec.table);
    const isReadByRule =
      parseBody(series.spec).cumulative || deployment.series.some(({ upstream }) => upstream === series);
    const rows = table?.rows.filter(
      ({ origin, ingestedAt }) =>
        origin?.series === series.id && origin.covers.startTime >= ERAS.recent && ingestedAt < world.now - SETTLE_MS,
    );
    if (!rows?.length || isReadByRule) return;
    const { covers, command } = world.pick(rows).origin as NonNullable<Row['origin']>;
    world.mark('rows purged');
    const purgesCommand = command !== 'adx-mon' && world.chance(0.5);
    table?.purge(
      rows.filter(({ origin }) =>
        purgesCommand ? origin?.command === command : origin?.covers.startTime === covers.startTime,
      ),
    );
    world.after(world.between(SETTLE_MS, 2 * SETTLE_MS), () => {
      const [copy] = deployment.copiesOf(series);
      if (!world.isFaultPhase) return;
      if (copy && world.chance(series.sharesTable ? 0.7 : 0.2))
        requestRecompute(world, deployment, series, copy, covers);
      else ingestLateRow(world, database, covers.startTime);
    });
  }

  #canEditBody(series: Series): boolean {
    // Until the operator has written the table, an edit is adx-mon's to carry out, by position.
    const isWithAdxMon =
      series.adxMonWrote.length > 0 && !this.#kusto.commands.runs.some((run) => run.series === series.id);
    return !this.#renames && !isWithAdxMon;
  }

  #canStageRollout(series: Series): boolean {
    return this.#canEditBody(series) && !this.#deployment.hasDelayedRollout;
  }

  #editBody(series: Series): void {
    const world = this.#world;
    const body = world.pick(this.#families.get(series) ?? []).text;
    const hasOtherCluster = series.underwent.has('copy') || this.#deployment.copiesOf(series).length === 0;
    if (body !== series.spec.body && this.#hasUnusedLabels && hasOtherCluster) world.mark('edit with unused labels');
    series.editedAt = Math.max(series.editedAt, world.now);
    series.change({ body });
    this.#deployment.push(series);
  }

  /** Edits the body. The edit reaches `lateCluster` long after the other cluster. */
  #stageRollout(series: Series, lateCluster: Cluster): void {
    this.#deployment.delayRollout(lateCluster, series, this.#world.between(20_000, 70_000));
    this.#editBody(series);
  }

  /** The old rule is pruned before the new one is made, or some time after. */
  #rename(series: Series): void {
    const [world, deployment, old] = [this.#world, this.#deployment, series.name];
    const prune = (): void => {
      for (const { cluster } of deployment.copiesOf(series)) deployment.delete(cluster, old);
    };
    series.name = `${old.split('-')[0]}-${(this.#serial += 1)}`;
    series.underwent.add('rename');
    if (world.chance(0.5)) prune();
    else world.after(world.between(0, 25_000), prune);
    deployment.push(series);
    for (const dependent of deployment.series.filter(({ upstream }) => upstream === series)) {
      dependent.editedAt = world.now;
      dependent.change({ dependsOn: [series.name] });
      deployment.push(dependent);
    }
  }

  #useKubectl(series: Series, copy: Copy): void {
    const [world, deployment] = [this.#world, this.#deployment];
    const { cluster, object } = copy;
    const { name, uid } = object.metadata;
    const backup = this.#backups.get(cluster)?.find(({ metadata }) => metadata.uid === uid);
    const hasRecompute = Boolean(object.metadata.annotations?.[RECOMPUTE_ANNOTATION]);
    if (hasRecompute && world.fault('remove recompute annotation', 0.2))
      removeAcceptedRecomputes(world, deployment, series, copy);
    else if (world.fault('backfill by plugin', 0.008)) requestPluginBackfill(world, deployment, series, copy);
    else if (world.fault('recompute', 0.008)) requestRecompute(world, deployment, series, copy);
    else if (world.fault('purge', 0.012)) this.#purgeRows(series);
    else if (world.fault('delete', 0.006)) {
      deployment.delete(cluster, name);
      world.after(world.pick([0, 500, 3000, 30_000]), () => deployment.apply(cluster, series));
    } else if (backup && world.fault('old status put back', 0.003)) {
      series.underwent.add('restore');
      series.statusResetTimes.push(world.now);
      series.rollbacks.push({ at: world.now, logClosedUntil: this.#kusto.log.unwritableUntil });
      cluster.api.store({ ...object, status: backup.status });
    } else if (backup && world.fault('rule restored', 0.003)) {
      deployment.delete(cluster, name);
      this.#restore(cluster, backup, false);
    } else if (world.fault('ledger dropped', 0.004)) {
      series.underwent.add('restore');
      series.statusResetTimes.push(world.now);
      cluster.api.store({ ...object, status: toAdxMonStatus(object.status as StatusDocument) });
    } else if (world.fault('table dropped', 0.002)) {
      this.#kusto.database.tables.delete(series.spec.table);
      for (const other of deployment.series) if (other.spec.table === series.spec.table) other.underwent.add('drop');
    }
  }

  #tend(cluster: Cluster): void {
    const [world, deployment] = [this.#world, this.#deployment];
    const region = cluster.labels.region ?? '';
    const isAlone = deployment.clusters.filter(({ labels }) => labels.region === region).length === 1;
    const retire = (retired: Cluster): void => {
      retired.destroy(world.chance(0.5));
      for (const series of deployment.seriesIn(retired.labels)) series.underwent.add('delete');
    };
    if (world.chance(0.03)) this.#backups.set(cluster, [...cluster.api.rules.values()]);
    const hasSuspendedStandby =
      !cluster.suspendsRules && deployment.clusters.some(({ suspendsRules }) => suspendsRules);
    if (hasSuspendedStandby && world.fault('primary down beside a suspended standby', 0.03))
      cluster.stopReplicas(world.between(2 * SETTLE_MS, 4 * SETTLE_MS));
    if (!isAlone) return;
    if (world.fault('cluster rebuilt', 0.004)) {
      retire(cluster);
      for (const series of deployment.seriesIn(cluster.labels))
        if (this.#canEditBody(series) && world.chance(0.3)) this.#editBody(series);
      world.after(world.between(0, 30_000), () => deployment.sync(deployment.addCluster(this.#clusterLabels(region))));
    } else if (this.#backups.has(cluster) && world.fault('cluster restored', 0.005)) {
      // A copy of etcd keeps the UIDs, so its original must be gone.
      const sameUids = world.chance(0.5);
      cluster.destroy(false);
      // And a copy that is as new as the log cannot be told from a restart, so it must not meet a write that it lacks.
      const quietFrom = world.now + SETTLE_MS / 2;
      const restore = (): void => {
        const isRunning = this.#kusto.commands.running.values().some(({ startedAt }) => startedAt <= quietFrom);
        if (sameUids && (isRunning || world.now <= quietFrom)) return void world.after(1000, restore);
        const restored = deployment.addCluster(cluster.labels);
        for (const object of this.#backups.get(cluster) ?? []) this.#restore(restored, object, sameUids);
        world.after(world.between(0, 10_000), () => deployment.sync(restored));
      };
      world.after(world.between(0, 30_000), restore);
    } else if (deployment.clusters.length === 1 && world.fault('blue-green', 0.006)) {
      const green = deployment.addCluster(this.#clusterLabels(region));
      green.suspendsRules = world.chance(0.3);
      if (green.suspendsRules) world.mark('suspended standby');
      for (const series of deployment.seriesIn(green.labels)) {
        series.underwent.add('copy');
        if (this.#canStageRollout(series) && world.chance(0.3)) this.#stageRollout(series, cluster);
      }
      deployment.sync(green);
      if (!green.suspendsRules && world.chance(0.7))
        world.after(world.between(5000, 50_000), () => green.destroyed || retire(cluster));
    }
  }

  /** The spec comes back as it was too, until git is next synced. */
  #restore(cluster: Cluster, object: RuleObject, sameUid: boolean): void {
    const [world, deployment] = [this.#world, this.#deployment];
    const series = deployment.seriesOf(object.metadata.name, cluster.labels);
    series.underwent.add('restore');
    series.statusResetTimes.push(world.now);
    world.trace(() => `${cluster.name}: restore ${object.metadata.name} ${JSON.stringify(object.status)}`);
    if (sameUid) cluster.api.store(object, 'ADDED');
    else deployment.create(cluster, object.metadata.name, object.spec as SpecDocument, object);
    world.after(world.between(0, 10_000), () => deployment.sync(cluster));
  }
}
