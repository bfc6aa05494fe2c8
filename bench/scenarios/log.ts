import { SECOND } from '../../src/model/time/duration.ts';
import { LOG_TABLE } from '../../src/model/ledger/log.ts';
import type { StatusDocument } from '../../src/model/api/status.ts';
import { readCpuMs } from '../measures.ts';
import { defineScenario } from '../scenario.ts';
import { getIdleWindowTime, createIdleDailySpec } from '../workload.ts';

export const log = defineScenario({
  name: 'log',
  about: 'what the log costs as rules start, and how soon they are rebuilt from it once they have lost their status',
  sizes: { rules: [100, 1000] },
  keepsRows: true,
  async run(harness, { rules }, report) {
    const { kusto } = harness;
    const daily = createIdleDailySpec();
    await harness.addSamples('Samples', [getIdleWindowTime()]);
    await harness.addRules('daily', rules, daily);
    // A rule that was deleted while no operator ran may have had writes in flight, so its successor waits for the
    // settle time.
    const flags = ['--settle-time=4s'];
    const first = await harness.startOperator(...flags);
    await harness.untilReady(rules);
    await first.stop();
    const batches = kusto.requests.filter(({ text }) => text.startsWith('.ingest') && text.includes(LOG_TABLE));

    await harness.deleteRules();
    await harness.addRules('daily', rules, daily);
    const [began, writes, requests] = [Date.now(), kusto.writes.length, kusto.requests.length];
    const second = await harness.startOperator(...flags);
    // A rule that stands by is Ready too, but has no ledger yet.
    const isRebuilt = ({ ledger, attempts = [] }: StatusDocument = {}): boolean =>
      ledger !== undefined && ledger.unknownSince === undefined && attempts.length === 0;
    await harness.until('every ledger', async () => (await harness.statuses()).every(isRebuilt), Math.max(200, rules));
    const calls = (part: string): number =>
      kusto.requests.slice(requests).filter(({ text }) => text.includes(part)).length;
    if (kusto.writes.length > writes) throw new Error('A rule did not find its window in the log, and sent it again.');
    report({
      'log writes': batches.length,
      'log bytes/rule': batches.reduce((sum, { text }) => sum + Buffer.byteLength(text), 0) / rules,
      'rebuild s': (Date.now() - began) / SECOND,
      'rebuild CPU s': readCpuMs(second) / SECOND,
      'whole log reads': calls('!in ((Selected'),
      'record searches': calls('.show data operations') + calls('.show commands'),
    });
  },
});
