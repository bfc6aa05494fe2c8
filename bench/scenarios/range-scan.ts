import { RECOMPUTE_ANNOTATION } from '../../src/model/api/resource.ts';
import { DAY, MINUTE, SECOND } from '../../src/model/time/duration.ts';
import { floorToGrid } from '../../src/model/time/grid.ts';
import { formatTime } from '../../src/model/time/time.ts';
import { readCpuMs, readMemoryMiB } from '../measures.ts';
import { defineScenario } from '../scenario.ts';

const LEG_DAYS = 0.5;

const buildRollup = (factor: number): string => `Requests
| where Timestamp between (_startTime .. _endTime) and Status != 404
| lookup kind=leftouter Services on Route
| summarize Calls = count() * ${factor}, Errors = countif(Status >= 500), Slowest = max(DurationMs) by bin(Timestamp, 1m), Service`;

export const rangeScan = defineScenario({
  name: 'range-scan',
  about: 'days of one-minute windows on DuckDB: one hand-written query, then history, verify and recompute',
  sizes: { days: [36, 365] },
  keepsRows: true,
  async run(harness, { days }, report) {
    const { kusto } = harness;
    const database = kusto.database();
    const endTime = floorToGrid(Date.now() - DAY, MINUTE);
    const [from, to] = [endTime - days * DAY, endTime].map(formatTime) as [string, string];
    await database.run(
      `.set-or-append Services <| range Route from 0 to 6 step 1 | extend Service = strcat("s", Route % 3)`,
    );
    // Two hours of each day have no rows.
    await database.run(`.set-or-append Requests <| range Timestamp from datetime(${from}) to datetime(${to}) - 1s step 20s
      | extend Serial = tolong(Timestamp - datetime(${from})) / tolong(20s) | where hourofday(Timestamp) > 1
      | project Timestamp, Route = Serial % 7, Status = 200 + 102 * (Serial % 4), DurationMs = Serial % 997`);
    const operator = await harness.startOperator();

    const measure = async (step: string, windows: number, runStep: () => Promise<unknown>): Promise<void> => {
      const [startedAt, commands, requests, cpuMs] = [
        Date.now(),
        kusto.writes.length,
        kusto.requests.length,
        readCpuMs(operator),
      ];
      await runStep();
      const tookMs = Date.now() - startedAt;
      report({
        step,
        'took s': tookMs / SECOND,
        'windows/s': (windows * SECOND) / tookMs,
        commands: kusto.writes.length - commands,
        requests: kusto.requests.length - requests,
        'CPU s': (readCpuMs(operator) - cpuMs) / SECOND,
        'peak MiB': readMemoryMiB(operator).peak,
      });
    };
    const waitForHistory = (name: string, generation: number): Promise<unknown> =>
      harness.until(`the history of ${name}`, async () => {
        const { observedGeneration, conditions } = await harness.status(name);
        return (
          observedGeneration === generation &&
          conditions?.some(({ type, status }) => type === 'History' && status === 'True')
        );
      });
    const checkTable = async (factor: number): Promise<void> => {
      const [actual, expected] = await Promise.all(
        ['scanned', 'ByHand'].map(
          async (table) => (await database.run(`${table} | summarize Calls = sum(Calls)`))[0]?.Calls,
        ),
      );
      if (actual !== factor * Number(expected))
        throw new Error(`The table sums to ${actual}, and the query to ${factor} times ${expected}.`);
    };

    const windows = (days * DAY) / MINUTE;
    const bounds = `let _startTime = datetime(${from}); let _endTime = datetime(${to}) - 1tick;`;
    await measure('by hand', windows, () => database.run(`.set-or-append ByHand <| ${bounds} ${buildRollup(1)}`));
    const spec = { interval: '1m', ingestionDelay: '1d', history: { from, onChange: 'Rewrite' as const } };
    await measure('fill', windows, async () => {
      await harness.addRule('scanned', { ...spec, body: buildRollup(1) });
      await waitForHistory('scanned', 1);
    });
    await checkTable(1);
    await measure('verify', windows, () => harness.runPlugin('verify', 'scanned', '--from', from, '--to', to));
    await measure('rewrite', windows, async () => {
      await harness.editRule('scanned', { body: buildRollup(2) });
      await waitForHistory('scanned', 2);
    });
    await checkTable(2);
    await measure('recompute', windows, async () => {
      await harness.annotate('scanned', {
        [RECOMPUTE_ANNOTATION]: JSON.stringify([{ id: 'again', startTime: from, endTime: to }]),
      });
      await harness.until('the recompute', async () => {
        const { endedRequests, repairs } = await harness.status('scanned');
        return endedRequests?.some(({ phase }) => phase === 'Accepted') && !repairs;
      });
    });
    await measure('view', 0, () => harness.runPlugin('view', 'scanned'));
    await measure('fill by legs', (LEG_DAYS * DAY) / MINUTE, async () => {
      const history = { from: formatTime(endTime - LEG_DAYS * DAY) };
      await harness.addRule('legs', { ...spec, history, body: `${buildRollup(1)} | take 1000` });
      await waitForHistory('legs', 1);
    });
  },
});
