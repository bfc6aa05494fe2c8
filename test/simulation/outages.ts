// Faults that last. Those that strike a single call are drawn where the call is made.
import { ERAS } from './feed.ts';
import type { Call, KustoCluster } from './kusto/cluster.ts';
import { BIN_MS } from './kusto/queries.ts';
import { getBin } from './kusto/table.ts';
import type { Deployment } from './users/deployment.ts';
import { EPOCH, SETTLE_MS, type World } from './world.ts';

const BREAKABLE: Call[] = [
  'getOperations',
  'readOperationsLog',
  'readCommandsLog',
  'listDataOperations',
  'getCapacity',
  'hasTag',

  'listTags',
  'hasUntaggedRows',
  'getTableDetails',
  'getTableColumns',
  'getRetention',
  'listViews',
  'listFunctions',
  'getResultColumns',
  'findOccupiedTime',
  'findArrivals',
  'compare',
  'countMatches',
  'checkSourceRows',
  'findOldestRowTime',
  'hasRows',
  'appendLog',
  'readLog',
  'readLoggedCommands',
];

/** A request must show in Kusto's operations log within half a settle time, which includes the network's delay. */
const MAX_OPERATIONS_LOG_LAG_MS = SETTLE_MS / 2 - 150;
/** A longer read lag counts as a failing log. */
const MAX_READ_LAG_MS = SETTLE_MS;

export function startOutages(world: World, kusto: KustoCluster, deployment: Deployment): void {
  const { database, log } = kusto;
  database.policies = {
    rowsMs: world.pick([Infinity, Infinity, 7 * 86_400_000]),
    tagsMs: world.fault('tag retention', 0.15) ? 45_000 : Infinity,
    merges: world.chance(0.5),
  };
  if (world.fault('one bad window', 0.1))
    database.badTime = getBin(world.pick([ERAS.old, EPOCH - 120_000, EPOCH]) + world.between(0, 60_000), BIN_MS);

  if (world.fault('weak consistency', 0.1)) log.readLagMs = world.between(100, 2000);
  if (world.fault('long log read lag', 0.06)) log.readLagMs = world.between(2000, MAX_READ_LAG_MS);
  if (world.fault('long operations log lag', 0.15))
    kusto.commands.lagMs = world.pick([MAX_OPERATIONS_LOG_LAG_MS, world.between(1500, MAX_OPERATIONS_LOG_LAG_MS)]);

  const until = (): number => world.now + world.between(2000, 30_000);
  const tick = (): void => {
    if (!world.isFaultPhase) return;
    if (world.fault('Kusto outage', 0.006)) kusto.downUntil = until();
    if (world.fault('log unwritable', 0.004)) log.unwritableUntil = until();
    if (world.fault('log dropped', 0.002)) log.drop();
    if (!kusto.broken && world.fault('a call breaks', 0.003))
      kusto.broken = { call: world.pick(BREAKABLE), kind: world.pick(['uncertain', 'refused', 'unreadable']) };
    for (const { api } of deployment.clusters) if (world.fault('API outage', 0.006)) api.downUntil = until();
    world.after(1000, tick);
  };
  tick();
}

/** Some faults never heal. */
export function endOutages(world: World, kusto: KustoCluster): void {
  if (kusto.broken && world.chance(0.7)) world.mark('a call stays broken');
  else kusto.broken = undefined;
  if (kusto.database.badTime && world.chance(0.5)) world.mark('a window stays bad');
  else kusto.database.badTime = undefined;
}
