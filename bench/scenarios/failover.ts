import { formatStringLiteral } from '../../src/kql/syntax/literals.ts';
import type { Operator } from '../../test/sandbox/operator.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createBackfillSpec, createIntervalSpec } from '../workload.ts';

export const failover = defineScenario({
  name: 'failover',
  about: "from a signal to the leader to the standby's first write, and to the live windows having no hole",
  sizes: { settleSeconds: [4] },
  async run(harness, { settleSeconds }, report) {
    harness.kusto.settings.runTimeMs = createCostModel(200);
    await harness.addRule('live', createIntervalSpec(1));
    // With a backfill running, a new leader need not wait for a window to close.
    await harness.addRule('history', { ...createBackfillSpec(1_000_000, 4), maxWindowsPerCommand: 1 });
    // A label appears in the text of every write, but not in its tag, since the body does not use it.
    const startReplica = (name: string): Promise<Operator> =>
      harness.startOperator(`--cluster-labels=replica=${name}`, `--settle-time=${settleSeconds}s`);

    let leader = await startReplica('first');
    await harness.until('the leader to work', () => harness.commitsTo('live').length > 0);
    for (const signal of ['SIGTERM', 'SIGKILL'] as const) {
      const name = `after-${signal}`;
      const standby = await startReplica(name);
      const signalledAt = Date.now();
      await leader.stop(signal);
      const first = await harness.until("the standby's first write", () =>
        harness.kusto.writes.find(({ text }) => text.includes(formatStringLiteral(name))),
      );
      await harness.until(
        'the live windows to be whole',
        async () => Date.parse((await harness.status('live')).completeThrough ?? '') > first.receivedAt - 1000,
      );
      report({ signal, 'first write ms': first.receivedAt - signalledAt, 'no hole ms': Date.now() - signalledAt });
      leader = standby;
    }
  },
});
