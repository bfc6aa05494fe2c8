import { MINUTE } from '../../src/model/time/duration.ts';
import { readMemoryMiB, countWrittenWindows } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createBackfillSpec, createIntervalSpec } from '../workload.ts';

export const soak = defineScenario({
  name: 'soak',
  about: 'memory each minute, with live rules, a backfill, failed operations and lost replies',
  sizes: { rules: [120], minutes: [20] },
  onlyWhenNamed: true,
  async run(harness, { rules, minutes }, report) {
    const { kusto } = harness;
    Object.assign(kusto.settings, { runTimeMs: createCostModel(400, 50), recordRequests: false });
    const oneIn = (count: number): { where: () => boolean; times: number } => ({
      where: () => kusto.writes.length % count === 0,
      times: Infinity,
    });
    const faults = [
      kusto.faultWrites({ state: 'Failed', shouldRetry: true }, oneIn(47)),
      kusto.faultWrites({ reply: 'reset' }, oneIn(211)),
    ];
    await harness.addRules('live', rules, createIntervalSpec(10));
    await harness.addRule('history', createBackfillSpec(10_000_000, 8));
    const operator = await harness.startOperator('--settle-time=10s');
    const began = Date.now();
    for (let minute = 1; minute <= minutes; minute += 1) {
      await harness.sleepUntil(began + minute * MINUTE);
      report({
        minute,
        windows: countWrittenWindows(kusto.commits),
        faults: faults.reduce((sum, { hits }) => sum + hits.length, 0),
        'RSS MiB': readMemoryMiB(operator).now,
      });
    }
  },
});
