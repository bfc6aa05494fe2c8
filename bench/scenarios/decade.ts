import { SECOND } from '../../src/model/time/duration.ts';
import { readMemoryMiB, countWrittenWindows } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createBackfillSpec, isBackfill } from '../workload.ts';

const MINUTES_IN_A_YEAR = 365 * 24 * 60;
const SAMPLES = 4;

export const decade = defineScenario({
  name: 'decade',
  about: 'a backfill of years of one-minute windows: how soon it starts, and whether anything grows',
  sizes: { years: [10], inFlight: [12], runMs: [100], windowMs: [10], seconds: [60] },
  async run(harness, { years, inFlight, runMs, windowMs, seconds }, report) {
    const { kusto } = harness;
    Object.assign(kusto.settings, { runTimeMs: createCostModel(runMs, windowMs), recordRequests: false });
    const operator = await harness.startOperator();
    const began = Date.now();
    await harness.addRule('history', createBackfillSpec(years * MINUTES_IN_A_YEAR, inFlight));
    const first = await harness.until('the first window', () => kusto.writes.find(isBackfill));
    for (let sample = 1; sample <= SAMPLES; sample += 1) {
      const elapsed = (seconds * sample) / SAMPLES;
      await harness.sleepUntil(first.receivedAt + elapsed * SECOND);
      report({
        'first write ms': first.receivedAt - began,
        'after s': elapsed,
        windows: countWrittenWindows(kusto.commits),
        'RSS MiB': readMemoryMiB(operator).now,
        'status bytes': Buffer.byteLength(JSON.stringify(await harness.status('history'))),
      });
    }
  },
});
