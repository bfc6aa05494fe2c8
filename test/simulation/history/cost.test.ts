import { expect, test } from 'vitest';
import { measureCost } from './measure-cost.ts';

test('a chain that has met its goal makes no more Kusto requests or status writes than one without history', async () => {
  const baseline = await measureCost(undefined);
  const cost = await measureCost({ from: '2026-02-28T23:58:00Z', onChange: 'Rewrite' });
  expect(cost.historyReasons).toEqual(['Complete', 'Complete']);
  // The 90 live windows each need a claim and a command.
  expect(Math.min(cost.kustoRequestCount, cost.statusWriteCount)).toBeGreaterThanOrEqual(90);
  expect(cost.kustoRequestCount).toBeLessThanOrEqual(baseline.kustoRequestCount);
  expect(cost.statusWriteCount).toBeLessThanOrEqual(baseline.statusWriteCount);
}, 120_000);
