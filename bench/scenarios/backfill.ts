import { SECOND } from '../../src/model/time/duration.ts';
import { computeBusyPercent, countWrittenWindows } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createBackfillSpec, isBackfill } from '../workload.ts';

export const backfill = defineScenario({
  name: 'backfill',
  about: 'how fast one request goes and how often it polls, where a command takes runMs, and windowMs for each window',
  sizes: { windows: [4000], inFlight: [3, 16], runMs: [2000], windowMs: [20] },
  async run(harness, { windows, inFlight, runMs, windowMs }, report) {
    const { kusto } = harness;
    kusto.settings.runTimeMs = createCostModel(runMs, windowMs);
    await harness.addRule('history', createBackfillSpec(windows, inFlight));
    const apiWrites = await harness.apiWrites();
    await harness.startOperator();
    await harness.until('every window', () => countWrittenWindows(kusto.commits.filter(isBackfill)) >= windows);
    await harness.until(
      'the request to complete',
      async () => (await harness.status('history')).backfill?.phase === 'Completed',
    );

    const writes = kusto.writes.filter(isBackfill);
    const [from, to] = [writes[0].receivedAt, Date.now()];
    const requests = kusto.requests.filter(({ receivedAt }) => receivedAt >= from);
    const perSecond = (count: number): number => (count * SECOND) / (to - from);
    report({
      commands: writes.length,
      'windows/s': perSecond(windows),
      // After the last command is sent, slots idle for lack of work.
      'slots busy %': computeBusyPercent(writes, inFlight, from, writes[writes.length - 1].receivedAt),
      'polls/s': perSecond(requests.filter(({ text }) => text.startsWith('.show operations')).length),
      'Kusto requests/s': perSecond(requests.length),
      'API writes/command': ((await harness.apiWrites()) - apiWrites) / kusto.writes.length,
    });
  },
});
