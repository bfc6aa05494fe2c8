import { SECOND } from '../../src/model/time/duration.ts';
import { startCpuMeter, getWriteLagMs, computePercentile, getWriteWindow } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createIntervalSpec } from '../workload.ts';

export const failing = defineScenario({
  name: 'failing',
  about: "a one-second rule's lag alone, and then beside rules whose every write fails",
  sizes: { rules: [1000], interval: [10], seconds: [30], after: [0] },
  async run(harness, { rules, interval, seconds, after }, report) {
    const { kusto } = harness;
    kusto.settings.runTimeMs = createCostModel(150);
    const failed = kusto.faultWrites(
      { state: 'Failed' },
      { where: ({ table }) => table !== 'healthy', times: Infinity },
    );
    await harness.addRule('healthy', createIntervalSpec(1));
    const operator = await harness.startOperator();
    await harness.untilReady(1);

    async function measure(beside: number): Promise<void> {
      const [from, failures, cpuPercent] = [Date.now(), failed.hits.length, startCpuMeter(operator)];
      await harness.sleepUntil(from + seconds * SECOND);
      const figures = { 'CPU %': cpuPercent(), 'failures/s': (failed.hits.length - failures) / seconds };
      // A late window may share a command with others, so each window is timed separately.
      const lags = await harness.until('every window of the span', () => {
        const due = harness
          .commitsTo('healthy')
          .flatMap((write) => write.windows.map((window) => ({ ...write, window })));
        const inSpan = due.filter(
          (write) => getWriteWindow(write).end > from && getWriteWindow(write).end <= from + seconds * SECOND,
        );
        return inSpan.length >= seconds && inSpan.map(getWriteLagMs);
      });
      report({ beside, ...figures, 'lag p50 ms': computePercentile(lags, 50), 'max ms': computePercentile(lags, 100) });
    }
    await measure(0);
    await harness.addRules('failing', rules, createIntervalSpec(interval));
    await harness.until(
      'every rule to have failed',
      () => new Set(failed.hits.map(({ table }) => table)).size >= rules,
      250,
    );
    // Retries become less frequent as the rules back off.
    await harness.sleepUntil(Date.now() + after * SECOND);
    await measure(rules);
  },
});
