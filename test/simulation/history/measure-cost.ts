// Counts the requests of a chain that has no work other than its live windows.
import { findCondition } from '../../../src/model/api/conditions.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { StatusDocument } from '../../../src/model/api/status.ts';
import type { Kusto } from '../../../src/kusto/port.ts';
import { startFeed } from '../feed.ts';
import { KustoCluster } from '../kusto/cluster.ts';
import { Deployment } from '../users/deployment.ts';
import { Series } from '../users/series.ts';
import { type Process, World } from '../world.ts';
import { listDependentBodies, listRootBodies } from './bodies.ts';

const LABELS = { region: 'west' };
const CONVERGENCE_MS = 60_000;
const MEASURED_MS = 600_000;

export interface Cost {
  kustoRequestCount: number;
  statusWriteCount: number;
  /** The reason of each rule's History condition when the measurement began. */
  historyReasons: (string | undefined)[];
}

/** Every latency and duration is fixed, so that two runs differ only by their specs. */
class FixedLatencyWorld extends World {
  override between(least: number, most: number): number {
    return most - least < 2000 ? Math.floor((least + most) / 2) : super.between(least, most);
  }

  override uuid(): string {
    return crypto.randomUUID();
  }
}

class CountingKustoCluster extends KustoCluster {
  requestCount = 0;

  override clientFor(process: Process): Kusto {
    const calls = Object.entries(super.clientFor(process)).map(([name, call]) => [
      name,
      (...parameters: unknown[]): unknown => {
        this.requestCount += 1;
        return (call as (...parameters: unknown[]) => unknown)(...parameters);
      },
    ]);
    return Object.fromEntries(calls) as Kusto;
  }
}

/** Runs two rules with `history` and no faults, edits the first body, and counts once the chain has converged. */
export async function measureCost(history: SpecDocument['history']): Promise<Cost> {
  const world = new FixedLatencyWorld(1);
  world.isFaultPhase = false;
  const kusto = new CountingKustoCluster(world);
  let statusWriteCount = 0;
  const deployment = new Deployment({
    world,
    kusto,
    preconditions: true,
    onStatus: () => (statusWriteCount += 1),
    onError: (message) => world.violate(message),
  });
  const [body, editedBody] = listRootBodies();
  const [dependentBody] = listDependentBodies('Fine', 20_000, false);
  const addRule = (name: string, fields: Partial<SpecDocument>): Series => {
    const series = new Series(
      name,
      name,
      { database: 'Metrics', ingestionDelay: '3s', history, ...fields } as SpecDocument,
      LABELS,
    );
    deployment.series.push(series);
    return series;
  };
  const root = addRule('fine', { table: 'Fine', interval: '10s', body });
  addRule('coarse', { table: 'Coarse', interval: '20s', body: dependentBody });
  const cluster = deployment.addCluster(LABELS);
  startFeed(world, kusto.database);
  deployment.sync(cluster);
  await world.runFor(CONVERGENCE_MS);
  root.change({ body: editedBody });
  deployment.push(root);
  await world.runFor(CONVERGENCE_MS);

  const historyReasons = [...cluster.api.rules.values()].map(
    ({ status }) => findCondition((status as StatusDocument).conditions ?? [], 'History')?.reason,
  );
  kusto.requestCount = statusWriteCount = 0;
  await world.runFor(MEASURED_MS);
  if (world.hasEnded) throw new Error(`The run logged an error: ${world.violations.join('; ')}`);
  return { kustoRequestCount: kusto.requestCount, statusWriteCount, historyReasons };
}
