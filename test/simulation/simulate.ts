import { trackOpenDeadlines } from './checkers/availability.ts';
import { findInternalError } from './checkers/errors.ts';
import { Facts } from './checkers/facts.ts';
import { CheckerRunner } from './checkers/checker-runner.ts';
import { startFeed } from './feed.ts';
import { simulateHistory } from './history/simulate-history.ts';
import { KustoCluster } from './kusto/cluster.ts';
import { createRunningTotalBody } from './kusto/queries.ts';
import { endOutages, startOutages } from './outages.ts';
import { Deployment } from './users/deployment.ts';
import { Users } from './users/users.ts';
import { isHistorySeed, World } from './world.ts';

const FAULT_PHASE_MS = 90_000;
/** Long enough for what the users and the feed began in the storm to end. */
const POST_FAULT_MS = 45_000;
const RECOVERY_MS = 400_000;
/** The checks before each rewrite wait for the read lag, up to twice, so a long request takes this many lags more. */
const RECOVERY_READ_LAG_COUNT = 60;

/** A rule that lost both records resumes from its last tag, which a backfill may have left an hour back. */
const LOST_RECORDS_CATCH_UP_MS = 1_200_000;

export interface Options {
  trace?: (line: string) => void;
  /** Also traces each call to Kusto, and the operator's debug log. */
  verbose?: boolean;
  preconditions?: boolean;
}

export interface Result {
  violations: string[];
  limit?: string;
  marks: Set<string>;
  events: number;
  writes: number;
}

/** One run of the real controller: safety is checked throughout, and liveness once the faults have stopped. */
export async function simulateSeed(
  seed: number,
  { trace, verbose, preconditions = true }: Options = {},
): Promise<Result> {
  const world = new World(seed, trace, verbose);
  if (isHistorySeed(seed)) return simulateHistory(world, preconditions);
  const kusto = new KustoCluster(world);
  const facts = new Facts(world, kusto);
  const deployment: Deployment = new Deployment({
    world,
    kusto,
    preconditions,
    onStatus: (...write) => judge.onStatusWritten(...write),
    onError(message, fields) {
      const wrong = findInternalError(message, fields);
      if (wrong) world.violate(wrong);
    },
  });
  const judge = new CheckerRunner(facts, deployment);
  startFeed(world, kusto.database);
  startOutages(world, kusto, deployment);
  const users = new Users(world, kusto, deployment);
  // A documented limit: a running total is repaired one window at a time, and each check waits for the read lag.
  if (deployment.series.some(({ spec }) => spec.body === createRunningTotalBody(spec.table).text))
    kusto.log.readLagMs = Math.min(kusto.log.readLagMs, 2000);
  for (const series of deployment.series)
    for (const range of series.adxMonWrote)
      facts.noteWritten(series.id, kusto.database.existing(series.specs[0]?.table ?? ''), range);
  trackOpenDeadlines(facts, deployment);
  await world.runFor(FAULT_PHASE_MS);

  world.isFaultPhase = false;
  facts.recoveryPhaseFrom = world.now;
  facts.brokenCall = kusto.broken;
  facts.badTime = kusto.database.badTime;
  world.trace(() => 'the faults stop');
  endOutages(world, kusto);
  users.settleDown();
  await world.runFor(POST_FAULT_MS);
  const catchUpMs = deployment.series.some((series) => facts.lostBothRecords(series)) ? LOST_RECORDS_CATCH_UP_MS : 0;
  const recoveryMs = RECOVERY_MS + RECOVERY_READ_LAG_COUNT * kusto.log.readLagMs + catchUpMs;
  for (let wrong; !world.hasEnded && (wrong = judge.unfinished()); await world.runFor(7000))
    if (world.now > facts.recoveryPhaseFrom + recoveryMs) world.violate(wrong);
  return {
    violations: world.violations,
    limit: world.limit,
    marks: world.marks,
    events: world.events,
    writes: kusto.commands.runs.length,
  };
}
