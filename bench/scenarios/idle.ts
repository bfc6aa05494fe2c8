import { SECOND } from '../../src/model/time/duration.ts';
import { startCpuMeter, readMemoryMiB } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createIdleDailySpec } from '../workload.ts';

export const idle = defineScenario({
  name: 'idle',
  about: 'what daily rules cost between their windows',
  sizes: { rules: [150], seconds: [25] },
  async run(harness, { rules, seconds }, report) {
    await harness.addRules('daily', rules, createIdleDailySpec());
    const operator = await harness.startOperator();
    await harness.untilReady(rules);
    const [writes, calls, cpuPercent] = [
      await harness.apiWrites(),
      harness.kusto.requests.length,
      startCpuMeter(operator),
    ];
    await harness.sleepUntil(Date.now() + seconds * SECOND);
    report({
      'writes to rules': (await harness.apiWrites()) - writes,
      'Kusto calls': harness.kusto.requests.length - calls,
      'CPU %': cpuPercent(),
      'RSS MiB': readMemoryMiB(operator).now,
    });
  },
});
