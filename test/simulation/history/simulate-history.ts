import { findCondition } from '../../../src/model/api/conditions.ts';
import type { StatusDocument } from '../../../src/model/api/status.ts';
import { formatRange } from '../../../src/model/time/ranges.ts';
import { findInternalError } from '../checkers/errors.ts';
import { startFeed } from '../feed.ts';
import { KustoCluster } from '../kusto/cluster.ts';
import type { Run } from '../kusto/commands.ts';
import { startOutages } from '../outages.ts';
import type { Result } from '../simulate.ts';
import { Deployment } from '../users/deployment.ts';
import type { Series } from '../users/series.ts';
import type { World } from '../world.ts';
import { ChainFacts, type Claim } from './chain-facts.ts';
import { ChainUsers } from './chain-users.ts';
import { findFalseCompletion, findUnmetGoal } from './check-goal.ts';
import { findPendingRewrite, findUnwrittenInput } from './check-inputs.ts';
import { findDuplicateRows, findUnauthorizedDeletion } from './check-writes.ts';
import { RuleTimeline } from './rule-timeline.ts';

const FAULT_PHASE_MS = 120_000;
/** Long enough for the commands and outages of the fault phase to end. */
const POST_FAULT_MS = 75_000;
const RECOVERY_MS = 400_000;
/** The checks before each rewrite wait for the read lag, and the rules of a chain rewrite in turn. */
const RECOVERY_READ_LAG_COUNT = 200;

/** One run of a history seed: safety is checked throughout, and liveness once the faults have stopped. */
export async function simulateHistory(world: World, preconditions: boolean): Promise<Result> {
  // The guarantee assumes that a rule's status and the log are not both lost.
  world.disableFault(world.chance(0.8) ? 'log dropped' : 'delete');
  const kusto = new KustoCluster(world);
  const facts = new ChainFacts(world, kusto);
  const reportViolation = ({ id }: Series, violation: string | undefined): void => {
    if (violation !== undefined) world.violate(`${id}: ${violation}`);
  };
  const deployment: Deployment = new Deployment({
    world,
    kusto,
    preconditions,
    onStatus({ labels }, _, object, writer) {
      const series = deployment.seriesOf(object.metadata.name, labels);
      const { conditions = [], ...fields } = object.status as StatusDocument;
      const [ready, history] = ['Ready', 'History'].map((type) => findCondition(conditions, type)?.reason);
      world.trace(() => `${writer.name} wrote ${series.id} ${ready},${history} ${JSON.stringify(fields)}`);
      world.marks.add(`History ${history}`);
      facts.recordClaims(object);
      reportViolation(series, findFalseCompletion(facts, series, object));
    },
    onError(message, fields) {
      const violation = findInternalError(message, fields);
      if (violation) world.violate(violation);
    },
  });
  const timeline = new RuleTimeline(world, deployment);

  const checkRun = (run: Run, findViolation: (series: Series, claim: Claim) => string | undefined): void => {
    const { rule, range } = run.write;
    const [series, claim] = [deployment.seriesOf(rule.name, rule.labels), facts.findClaim(run)];
    const violation = claim ? findViolation(series, claim) : 'sent with no stored claim';
    reportViolation(series, violation && `${violation} (${run.id}, ${formatRange(range)})`);
  };
  kusto.commands.onStart = (run) => {
    const { kind, range } = run.write;
    world.trace(() => `${run.sender.name} started ${kind} ${run.series} ${formatRange(range)} as ${run.id}`);
    checkRun(
      run,
      (series, claim) =>
        findUnwrittenInput(facts, timeline, series, range, claim) ??
        findPendingRewrite(facts, timeline, series, range, claim),
    );
  };
  kusto.commands.onCommit = (run, deleted) => {
    if (deleted.length > 0) world.marks.add(`${run.series} rewritten`);
    checkRun(
      run,
      (series, claim) =>
        findDuplicateRows(run, deleted) ?? findUnauthorizedDeletion(facts, series, run, claim, deleted),
    );
    facts.recordCommit(run);
  };

  startFeed(world, kusto.database);
  startOutages(world, kusto, deployment);
  const users = new ChainUsers(world, kusto, deployment);
  await world.runFor(FAULT_PHASE_MS);

  world.isFaultPhase = false;
  world.trace(() => 'the faults stop');
  kusto.broken = undefined;
  kusto.database.badTime = undefined;
  users.applyFinalSpecs();
  await world.runFor(POST_FAULT_MS);
  const deadline = world.now + RECOVERY_MS + RECOVERY_READ_LAG_COUNT * kusto.log.readLagMs;
  for (; !world.hasEnded; await world.runFor(7000)) {
    const [unmet] = deployment.series.flatMap((series) =>
      deployment.copiesOf(series).flatMap(({ object }) => {
        const violation = findUnmetGoal(facts, series, object);
        return violation === undefined ? [] : [{ series, violation }];
      }),
    );
    if (!unmet) break;
    if (world.now > deadline) reportViolation(unmet.series, unmet.violation);
  }
  const { violations, marks, events } = world;
  return { violations, marks, events, writes: kusto.commands.runs.length };
}
