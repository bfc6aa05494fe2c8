// Runs the Argo CD health check over objects from the API server.
import { expect, test, vi } from 'vitest';
import { CURSOR, HEALTH } from '../e2e/support/adx-mon.ts';
import { getCondition, OWNER } from '../e2e/support/rule.ts';
import { NO_LEASE, SHORT_SETTLE, createSharedEnvironment, STRONG_CONSISTENCY } from '../e2e/support/environment.ts';
import { createBackfillSpec, formatHour } from '../e2e/support/time.ts';
import { runProcess } from '../sandbox/processes.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import { getOutput, readText, replaceWithAdxMonCrd } from './support.ts';

vi.setConfig({ testTimeout: 120_000, hookTimeout: 180_000 });

// The tests share these rules, and run in order.
const environment = createSharedEnvironment({
  kusto: STRONG_CONSISTENCY,
  hasOwnCluster: true,
  flags: [NO_LEASE, SHORT_SETTLE],
});
let ownRule, adxMonRule;

function formatLua(value) {
  if (value === null) return 'nil';
  if (typeof value === 'string') return `"${[...Buffer.from(value)].map((byte) => `\\${byte}`).join('')}"`;
  if (typeof value !== 'object') return String(value);
  if (Array.isArray(value)) return `{${value.map(formatLua).join(',')}}`;
  const fields = Object.entries(value).map(([key, field]) => `[${formatLua(key)}]=${formatLua(field)}`);
  return `{${fields.join(',')}}`;
}

async function getHealth(rule) {
  // As in Argo CD, the script gets the global `obj` and no string library.
  const input = `obj = ${formatLua(await rule.get())}
    string = nil
    debug.setmetatable("", nil)
    local health = (function() ${readText('manifests/argocd/health.lua')} end)()
    io.write(health.status .. ": " .. health.message)`;
  return getOutput(runProcess('lua', ['-'], { input }));
}

test('a rule of this operator is Healthy, Suspended or Degraded as its status says', async () => {
  ownRule = await environment.create();
  await ownRule.waitUntilReady();
  expect(await getHealth(ownRule)).toMatch(/^Healthy/);
  await ownRule.edit({ suspend: true });
  await ownRule.waitForReason('Suspended');
  expect(await getHealth(ownRule)).toMatch(/^Suspended/);

  const stalled = await environment.create({ dependsOn: ['absent'] });
  const message = await stalled.waitUntilStalled('DependencyMissing');
  expect(await getHealth(stalled)).toBe(`Degraded: ${message}`);
  const misaligned = await environment.create(createBackfillSpec(0.5, 2));
  await misaligned.waitForBackfill('Failed');
  expect(await getHealth(misaligned)).toMatch(/^Degraded/);
  const unfilled = environment.draft({ history: { from: formatHour(10) } });
  unfilled.fault({ refuse: 400, reason: 'Semantic error' }, 10, Infinity);
  await unfilled.create();
  await unfilled.until((status) => getCondition(status, 'History')?.status === 'False');
  expect(await getHealth(unfilled)).toMatch(/^Degraded: .*Semantic error/);
});

test('a rule that the operator has not seen is Progressing', async () => {
  await environment.operator.stop();
  expect(await getHealth(await environment.create())).toMatch(/^Progressing/);
  await ownRule.edit({ suspend: false });
  expect(await getHealth(ownRule)).toMatch(/^Progressing/);
});

test('a rule that adx-mon runs is Healthy, with or without an owner annotation', async () => {
  expect(await getHealth(await environment.create({}, { annotations: { [OWNER]: 'ingestor' } }))).toMatch(/^Healthy/);
  adxMonRule = await environment.create();
  const conditions = [HEALTH, CURSOR].map((type) => ({ type, status: 'True', reason: 'Done', message: formatHour(3) }));
  await adxMonRule.overwriteStatus(() => ({ conditions }));
  expect(await getHealth(adxMonRule)).toMatch(/^Healthy: Run by adx-mon/);
});

test("under adx-mon's CRD, only the rules that adx-mon runs are Healthy", async () => {
  expect((await replaceWithAdxMonCrd(environment.cluster)).status).toBe(200);
  await pollUntil(async () => !(await ownRule.status()).ledger);
  expect(await getHealth(ownRule)).toMatch(/^Degraded: .*CRD/);
  expect(await getHealth(await environment.create())).toMatch(/^Degraded: .*CRD/);
  expect(await getHealth(adxMonRule)).toMatch(/^Healthy/);
});
