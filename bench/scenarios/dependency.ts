import { computePercentile, getWriteWindow } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createIntervalSpec } from '../workload.ts';

export const dependency = defineScenario({
  name: 'dependency',
  about: "from the end of an upstream rule's operation to the arrival of its dependent's",
  sizes: { windows: [12], runMs: [400] },
  async run(harness, { windows, runMs }, report) {
    harness.kusto.settings.runTimeMs = createCostModel(runMs);
    await harness.addRule('upstream', createIntervalSpec(1));
    await harness.addRule('dependent', { ...createIntervalSpec(1), dependsOn: ['upstream'] });
    await harness.startOperator();
    // The first window also waits for the table to be created.
    await harness.until("the dependent's windows", () => harness.commitsTo('dependent').length > windows);
    const endings = new Map(harness.commitsTo('upstream').map((write) => [getWriteWindow(write).start, write.endedAt]));
    const waits = harness
      .commitsTo('dependent')
      .slice(1)
      .map((write) => write.receivedAt - (endings.get(getWriteWindow(write).start) ?? Infinity));
    if (waits.some((wait) => wait < 0))
      throw new Error('A dependent window was sent before its upstream window was written.');
    report({ 'wait p50 ms': computePercentile(waits, 50), 'max ms': computePercentile(waits, 100) });
  },
});
