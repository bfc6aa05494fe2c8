import { SECOND } from '../../src/model/time/duration.ts';
import { ceilToGrid } from '../../src/model/time/grid.ts';
import { readCpuMs, getWriteLagMs, readMemoryMiB, computePercentile, getWriteWindow } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createIntervalSpec } from '../workload.ts';

export const fleet = defineScenario({
  name: 'fleet',
  about: 'rules whose windows all close together: lag from the close, and cost per window',
  sizes: { rules: [300, 3000], interval: [40], rounds: [1], runMs: [150] },
  async run(harness, { rules, interval, rounds, runMs }, report) {
    const { kusto } = harness;
    const intervalMs = interval * SECOND;
    kusto.settings.runTimeMs = createCostModel(runMs);
    await harness.addRules('live', rules, createIntervalSpec(interval));
    const operator = await harness.startOperator();
    await harness.untilReady(rules);

    // From midway between two closes, so that the span holds each window's claim, send and report.
    const from = ceilToGrid(Date.now() + intervalMs / 2, intervalMs) - intervalMs / 2;
    const to = from + rounds * intervalMs;
    const costs = async (): Promise<number[]> => [
      kusto.requests.length,
      readCpuMs(operator),
      await harness.apiWrites(),
    ];
    await harness.sleepUntil(from);
    const before = await costs();
    await harness.sleepUntil(to);
    const [requests, cpu, apiWrites] = (await costs()).map((cost, i) => (cost - before[i]) / (rules * rounds));
    const lags = await harness.until('every window of the span', () => {
      const due = kusto.commits.filter((write) => getWriteWindow(write).end > from && getWriteWindow(write).end < to);
      return due.length >= rules * rounds && due.map(getWriteLagMs);
    });
    report({
      'lag p50 ms': computePercentile(lags, 50),
      'p99 ms': computePercentile(lags, 99),
      'max ms': computePercentile(lags, 100),
      'Kusto requests': requests,
      'status writes': apiWrites,
      'CPU ms': cpu,
      'peak MiB': readMemoryMiB(operator).peak,
    });
  },
});
