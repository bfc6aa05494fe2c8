import { SECOND } from '../../src/model/time/duration.ts';
import { MAX_IN_FLIGHT } from '../../src/model/api/spec.ts';
import {
  computeBusyPercent,
  getWriteLagMs,
  computePercentile,
  getWriteWindow,
  countWrittenWindows,
} from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createBackfillSpec, createIntervalSpec, isBackfill } from '../workload.ts';

export const saturate = defineScenario({
  name: 'saturate',
  about: 'greedy backfills and a few live rules on a small cluster',
  sizes: { capacity: [20], backfills: [6], rules: [3], runMs: [700], windowMs: [50], seconds: [18] },
  async run(harness, { capacity, backfills, rules, runMs, windowMs, seconds }, report) {
    const { kusto } = harness;
    Object.assign(kusto.settings, { capacity, runTimeMs: createCostModel(runMs, windowMs) });
    await harness.addRules('history', backfills, createBackfillSpec(1_000_000, MAX_IN_FLIGHT));
    await harness.addRules('live', rules, createIntervalSpec(3));
    await harness.startOperator();
    await harness.until('a backfill to begin', () => kusto.commits.some(isBackfill));
    const from = Date.now();
    const to = from + seconds * SECOND;
    await harness.sleepUntil(to);

    const lags = kusto.commits
      .filter((write) => write.table.startsWith('live') && getWriteWindow(write).end >= from)
      .map(getWriteLagMs);
    const progress = Array.from({ length: backfills }, (_, index) =>
      countWrittenWindows(harness.commitsTo(`history-${index}`).filter(isBackfill)),
    );
    report({
      'capacity used %': computeBusyPercent(kusto.writes, capacity, from, to),
      throttles: kusto.requests.filter(({ status }) => status === 429).length,
      'live lag p50 ms': computePercentile(lags, 50),
      'max ms': computePercentile(lags, 100),
      'windows/backfill': `${Math.min(...progress)}-${Math.max(...progress)}`,
    });
  },
});
