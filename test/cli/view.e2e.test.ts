import { afterAll, describe, expect, test } from 'vitest';
import { createSharedEnvironment, SHORT_SETTLE, waitUntil } from '../e2e/support/environment.ts';
import { sumOf } from '../e2e/support/samples.ts';
import { formatIso } from '../e2e/support/time.ts';
import { getStatementKind } from '../unit/kusto-grammar.ts';
import { installPlugin } from './plugin.ts';

const environment = createSharedEnvironment({ flags: [SHORT_SETTLE] });
const plugin = installPlugin();
afterAll(plugin.remove);

function runView(rule, ...flags) {
  const env = { KUBECONFIG: environment.cluster.kubeconfig };
  const endpoints = `--kusto-endpoints=Metrics=${environment.kusto.url}`;
  return plugin.runThroughKubectl(['view', rule.name, endpoints, ...flags], { env });
}

/** A rule on the real clock. Its source has a row every 250 ms, for the next ten minutes too. */
async function createRunningRule(raw, createBody) {
  const [from, to] = [Date.now() - 20_000, Date.now() + 600_000].map((time) => formatIso(time - (time % 2000)));
  await environment.database.run(
    `.set-or-append ${raw} <| range Timestamp from datetime(${from}) to datetime(${to}) step 250ms | extend Value = 1`,
  );
  const rule = await environment.create({ interval: '2s', ingestionDelay: '0s', body: createBody(raw) });
  await rule.until(({ coverage }) => coverage.length > 0);
  return rule;
}

describe.concurrent('view', () => {
  test('returns the raw data with no gap or overlap while the rule runs', async () => {
    const rule = await createRunningRule('Viewed', (raw) => sumOf(raw, '1s'));
    const { code, stdout, stderr } = await runView(rule);
    expect([code, stderr, getStatementKind(stdout)]).toEqual([0, '', 'CreateOrAlterFunction']);
    await environment.database.run(stdout);

    const { ledger } = await rule.status();
    const query = `union (${rule.table}Fresh | extend Side = 1),
        (Viewed | where Timestamp between (datetime(${ledger.liveFrom}) .. now()) | extend Side = -1)
      | summarize Difference = sum(Side * Value) by bin(Timestamp, 1s)`;
    const [edges, readings] = [new Set(), []];
    await waitUntil(async () => {
      readings.push(await environment.database.run(query));
      const [{ Edge }] = await environment.database.run(
        `SummaryRuleLog | where Table == "${rule.table}" | summarize Edge = max(CompleteThrough)`,
      );
      return edges.add(Edge).size > 3;
    });
    expect(readings.every((bins) => bins.length > 0)).toBe(true);
    expect(readings.flat().filter(({ Difference }) => Difference !== 0)).toEqual([]);

    // Complete windows come from the table alone.
    const isFirstWindow = `Timestamp < datetime(${ledger.liveFrom}) + 2s`;
    await environment.database.run(`.delete table Viewed records <| Viewed | where ${isFirstWindow}`);
    const firstWindow = await environment.database.run(`${rule.table}Fresh | where ${isFirstWindow}`);
    expect(firstWindow.map(({ Value }) => Value)).toEqual([4, 4]);
  });

  test('refuses a body that needs a query for each window, and a name that the rule uses', async () => {
    const rule = await createRunningRule('Ranked', (raw) => `${sumOf(raw, '1s')} | top 1 by Value`);
    expect(await runView(rule)).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('`top`') });
    expect(await runView(rule, '--function-name=Ranked')).toMatchObject({ code: 2, stdout: '' });
  });
});
