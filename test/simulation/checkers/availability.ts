import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { Deployment } from '../users/deployment.ts';
import { SETTLE_MS } from '../world.ts';
import type { Facts } from './facts.ts';

/** The time that an operator with no faults gets to open a ledger and log it, apart from the log's read lag. */
const OPEN_TIMEOUT_MS = SETTLE_MS;
/** The longest effect of one fault, with the timeouts and backoff that follow it. */
const FAULT_RECOVERY_MS = 60_000;
const POLL_INTERVAL_MS = 500;
const BLOCKING_FAULTS = [
  'kill',
  'freeze',
  'clean stop',
  'fast clock',
  'API outage',
  'API error',
  'lost API message',
  'late API message',
  'watch too old',
  'silent watch',
  'stale watch',
  'Kusto outage',
  'lost Kusto message',
  'late Kusto message',
  'Kusto reply reset',
  'unreadable reply',
  'log unwritable',
  'log dropped',
  'old status put back',
  'ledger dropped',
];

/** Records in `facts.openDeadlines` the first time by which an operator could have opened each series' ledger. */
export function trackOpenDeadlines(facts: Facts, deployment: Deployment): void {
  const { world, kusto } = facts;
  const applied = new Map<string, { identity: string; since: number }>();
  const pollSeries = (): void => {
    const lastFaultAt = Math.max(...BLOCKING_FAULTS.map((name) => world.lastFaultTimes.get(name) ?? -Infinity));
    for (const series of deployment.series) {
      const objects = deployment.copiesOf(series).map(({ object }) => object);
      const specs = objects.map(({ spec }) => spec as SpecDocument);
      const { table } = series.spec;
      const identity = [table, ...objects.map(({ metadata }) => metadata.uid)].join();
      const isRunnable =
        !kusto.broken && specs.length === 1 && specs.every((spec) => !spec.suspend && spec.table === table);
      const previous = applied.get(series.id);
      const since = isRunnable && previous?.identity === identity ? previous.since : world.now;
      applied.set(series.id, { identity, since });
      // A rule with a predecessor first waits for that one's lease, or for adx-mon to be quiet and a settle time.
      const takeoverMs = series.underwent.size > 0 || series.adxMonWrote.length > 0 ? FAULT_RECOVERY_MS : 0;
      const unblockedAt = Math.max(since + takeoverMs, lastFaultAt + FAULT_RECOVERY_MS);
      if (world.now >= unblockedAt + OPEN_TIMEOUT_MS + 4 * kusto.log.readLagMs)
        facts.openDeadlines.getOrInsert(`${series.id} ${table}`, world.now);
    }
    if (world.isFaultPhase) world.after(POLL_INTERVAL_MS, pollSeries);
  };
  pollSeries();
}
