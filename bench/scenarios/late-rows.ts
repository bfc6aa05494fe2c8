import { SECOND } from '../../src/model/time/duration.ts';
import { readCpuMs } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { buildBody, getIdleWindowTime, createIdleDailySpec } from '../workload.ts';

const QUIET_CHECKS = 3;

export const lateRows = defineScenario({
  name: 'late-rows',
  about: "what a check that finds nothing costs, and how soon a late row shows in the status of its source's rules",
  sizes: { rules: [100, 1000], sources: [10], interval: [5] },
  keepsRows: true,
  async run(harness, { rules, sources, interval }, report) {
    const { kusto } = harness;
    const daily = createIdleDailySpec();
    for (let index = 0; index < sources; index += 1) await harness.addSamples(`Source${index}`, [getIdleWindowTime()]);
    await harness.addRules('daily', rules, (index) => ({ ...daily, body: buildBody(`Source${index % sources}`) }));
    // Checks overlap by half the settle time, and would keep finding the rows that were just loaded.
    const operator = await harness.startOperator(`--late-rows-interval=${interval}s`, '--settle-time=4s');
    await harness.untilReady(rules);
    await harness.sleepUntil(Date.now() + 2 * interval * SECOND);
    await harness.until(
      'the first checks to end',
      async () => (await harness.statuses()).every(({ unchecked }) => !unchecked),
      1000,
    );

    const sourceQueries = (): number =>
      kusto.requests.filter(({ kind, text }) => kind === 'query' && /\bSource\d/.test(text)).length;
    const costs = async (): Promise<number[]> => [sourceQueries(), readCpuMs(operator), await harness.apiWrites()];
    // From midway between two checks, so that the span holds whole ones.
    const earlier = sourceQueries();
    await harness.until('the next check', () => sourceQueries() > earlier);
    await harness.sleepUntil(Date.now() + (interval * SECOND) / 2);
    const before = await costs();
    await harness.sleepUntil(Date.now() + QUIET_CHECKS * interval * SECOND);
    const [queries, cpu, apiWrites] = (await costs()).map((cost, i) => (cost - before[i]) / QUIET_CHECKS);

    const lateAt = Date.now();
    await harness.addSamples('Source0', [getIdleWindowTime()]);
    await harness.until(
      'the late row to be reported',
      async () => (await harness.statuses()).filter(({ stale }) => stale).length === Math.ceil(rules / sources),
      Math.max(200, rules),
    );
    report({
      'queries/check': queries,
      'CPU ms/check': cpu,
      'API writes/check': apiWrites,
      'all stale after s': (Date.now() - lateAt) / SECOND,
    });
  },
});
