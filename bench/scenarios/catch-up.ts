import { MINUTE, SECOND } from '../../src/model/time/duration.ts';
import { computeBusyPercent, countWrittenWindows } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel } from '../workload.ts';

export const catchUp = defineScenario({
  name: 'catch-up',
  about: 'a one-minute rule that finds itself many windows behind',
  sizes: { windows: [600], runMs: [250], windowMs: [10] },
  async run(harness, { windows, runMs, windowMs }, report) {
    const { kusto } = harness;
    kusto.settings.runTimeMs = createCostModel(runMs, windowMs);
    // Dropping a long delay leaves the same backlog as an outage of that length.
    await harness.addRule('behind', { interval: '1m', ingestionDelay: `${windows}m` });
    await harness.startOperator();
    await harness.untilReady(1);
    const [apiWrites, requests, began] = [await harness.apiWrites(), kusto.requests.length, Date.now()];
    await harness.editRule('behind', { ingestionDelay: '0s' });
    await harness.until('the backlog to be written', () => countWrittenWindows(kusto.commits) >= windows);
    await harness.until(
      'status to say so',
      async () => Date.parse((await harness.status('behind')).completeThrough ?? '') > began - MINUTE,
      25,
    );
    const ended = Date.now();
    report({
      commands: kusto.commits.length,
      'took s': (ended - began) / SECOND,
      'windows/s': (windows * SECOND) / (ended - began),
      'running at once': computeBusyPercent(kusto.writes, 1, began, ended) / 100,
      'requests/window': (kusto.requests.length - requests) / windows,
      'API writes/window': ((await harness.apiWrites()) - apiWrites) / windows,
    });
  },
});
