import { MINUTE, SECOND } from '../../src/model/time/duration.ts';
import { RECOMPUTE_ANNOTATION } from '../../src/model/api/resource.ts';
import { readCpuMs } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { createCostModel, createBackfillSpec, HISTORY_END } from '../workload.ts';

export const recompute = defineScenario({
  name: 'recompute',
  about: 'replacing backfilled windows that have all gained a row, with the checks that come before each command',
  sizes: { windows: [100, 1000], runMs: [200] },
  keepsRows: true,
  async run(harness, { windows, runMs }, report) {
    const { kusto } = harness;
    kusto.settings.runTimeMs = createCostModel(runMs);
    const onePerWindow = Array.from({ length: windows }, (_, index) => HISTORY_END - (index + 1) * MINUTE);
    await harness.addSamples('Samples', onePerWindow);
    const spec = createBackfillSpec(windows, 4);
    await harness.addRule('history', spec);
    const operator = await harness.startOperator();
    await harness.until('the backfill', async () => (await harness.status('history')).backfill?.phase === 'Completed');

    await harness.addSamples('Samples', onePerWindow);
    const [began, requests, cpu] = [Date.now(), kusto.requests.length, readCpuMs(operator)];
    const { startTime, endTime } = spec.backfill!;
    await harness.annotate('history', {
      [RECOMPUTE_ANNOTATION]: JSON.stringify([{ id: 'again', startTime, endTime }]),
    });
    await harness.until('the recompute', async () => {
      const { endedRequests, repairs } = await harness.status('history');
      return endedRequests?.some(({ phase }) => phase === 'Accepted') && !repairs;
    });
    const tookMs = Date.now() - began;
    const rows = await kusto.database().run('history');
    if (rows.length !== windows || rows.some(({ Value }) => Value !== 2))
      throw new Error(
        `The table does not equal the query. ${(await harness.status('history')).repairProblem?.reason ?? ''}`,
      );
    report({
      commands: kusto.commits.filter(({ kind }) => kind === 'TableUpdate').length,
      'took s': tookMs / SECOND,
      'windows/s': (windows * SECOND) / tookMs,
      'requests/window': (kusto.requests.length - requests) / windows,
      'CPU ms/window': (readCpuMs(operator) - cpu) / windows,
    });
  },
});
