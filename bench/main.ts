// npm run bench [-- SCENARIO... --SIZE VALUE...]. Prints measurements with no thresholds; it fails on a wrong write.
import { availableParallelism, cpus } from 'node:os';
import { getErrorMessage } from '../src/model/text.ts';
import { startCluster } from '../test/sandbox/cluster.ts';
import { type Plan, readArguments } from './arguments.ts';
import { BenchmarkHarness } from './harness.ts';
import type { Scenario } from './scenario.ts';
import { backfill } from './scenarios/backfill.ts';
import { catchUp } from './scenarios/catch-up.ts';
import { chain } from './scenarios/chain.ts';
import { decade } from './scenarios/decade.ts';
import { dependency } from './scenarios/dependency.ts';
import { failing } from './scenarios/failing.ts';
import { failover } from './scenarios/failover.ts';
import { fleet } from './scenarios/fleet.ts';
import { idle } from './scenarios/idle.ts';
import { lateRows } from './scenarios/late-rows.ts';
import { log } from './scenarios/log.ts';
import { rangeScan } from './scenarios/range-scan.ts';
import { recompute } from './scenarios/recompute.ts';
import { saturate } from './scenarios/saturate.ts';
import { soak } from './scenarios/soak.ts';
import { start } from './scenarios/start.ts';
import { createTablePrinter } from './table.ts';

const SCENARIOS: Scenario[] = [
  start,
  idle,
  backfill,
  saturate,
  catchUp,
  fleet,
  decade,
  failover,
  dependency,
  chain,
  failing,
  log,
  lateRows,
  recompute,
  rangeScan,
  soak,
];

async function runAll(plans: Plan[]): Promise<void> {
  console.log(
    `${availableParallelism()} cores (${cpus()[0]?.model}), shared by the operator, etcd, the API server and the Kusto stand-in. Node ${process.versions.node}.`,
  );
  const cluster = await startCluster();
  for (const { scenario, cases } of plans) {
    console.log(`\n${scenario.name}: ${scenario.about}`);
    const print = createTablePrinter();
    for (const sizes of cases) {
      const harness = await BenchmarkHarness.open(cluster, scenario);
      try {
        await scenario.run(harness, sizes, (figures) => print({ ...sizes, ...figures, twice: harness.writtenTwice() }));
        harness.audit();
      } catch (error) {
        console.error(`  FAILED with ${JSON.stringify(sizes)}: ${getErrorMessage(error)}`);
        process.exitCode = 1;
      }
      await harness.close();
    }
  }
  await cluster.stop();
}

// Calling exit() kills the processes that the sandbox started.
process.once('SIGINT', () => process.exit(130)).once('SIGTERM', () => process.exit(143));
const { plans, message, exitCode } = readArguments(process.argv.slice(2), SCENARIOS);
if (plans) await runAll(plans);
else console[exitCode === 0 ? 'log' : 'error'](message);
process.exit(exitCode ?? process.exitCode);
