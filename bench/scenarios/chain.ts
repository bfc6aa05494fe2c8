import { SECOND } from '../../src/model/time/duration.ts';
import { readCpuMs } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createIdleDailySpec } from '../workload.ts';

export const chain = defineScenario({
  name: 'chain',
  about: 'what it costs to start rules that each depend on the one before, until all have written a window',
  sizes: { rules: [50, 200] },
  async run(harness, { rules }, report) {
    const daily = createIdleDailySpec();
    await harness.addRules('link', rules, (index) => ({ ...daily, dependsOn: index > 0 ? [`link-${index - 1}`] : [] }));
    const [apiWrites, began] = [await harness.apiWrites(), Date.now()];
    const operator = await harness.startOperator();
    await harness.untilReady(rules);
    report({
      'took s': (Date.now() - began) / SECOND,
      'CPU s': readCpuMs(operator) / SECOND,
      'API writes/rule': ((await harness.apiWrites()) - apiWrites) / rules,
    });
  },
});
