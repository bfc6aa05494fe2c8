import { readMemoryMiB } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createIdleDailySpec } from '../workload.ts';

export const start = defineScenario({
  name: 'start',
  about: 'from starting the process to /readyz and to its first write, with rules that it has never seen',
  sizes: { rules: [5, 2000] },
  async run(harness, { rules }, report) {
    await harness.addRules('daily', rules, createIdleDailySpec());
    const began = Date.now();
    const operator = await harness.startOperator();
    const readyAt = Date.now();
    const first = await harness.until('the first write', () => harness.kusto.commits[0]);
    report({
      'ready ms': readyAt - began,
      'first write ms': first.receivedAt - began,
      'RSS MiB': readMemoryMiB(operator).now,
    });
  },
});
