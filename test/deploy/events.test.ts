import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { expect, onTestFinished, test } from 'vitest';
import { KubeHttp } from '../../src/kube/http.ts';
import { Events } from '../../src/operator/telemetry/events.ts';
import { deriveRuleEvents } from '../../src/operator/telemetry/rule-events.ts';
import { RateLimit } from '../../src/operator/telemetry/rate-limit.ts';
import { CURSOR_CONDITION } from '../../src/plan/ownership/adx-mon.ts';
import { bindToLoopback } from '../sandbox/ports.ts';
import { createHourRange, createConditionStatus, createRuleView, createStalledStatus, STANDBY } from './view.ts';

const buildStatus = (status) => createRuleView('a', { status }).status;
const createFailureFields = (tries) => ({
  failures: [{ ...createHourRange(0, 1), lane: 'live', reason: 'Out of memory', tries }],
});
const createBackfillFields = (phase, requestId = 'a') => ({ backfill: { requestId, phase } });
const createLedgerFields = (term, writer = 'w') => ({ ledger: { liveFrom: 0, writer, term } });
const createStaleFields = (to) => ({ stale: [createHourRange(0, to)] });

test.each([
  [{}, { coverage: [createHourRange(0, 1)] }, []],
  [{}, createFailureFields(1), []],
  [createFailureFields(1), createFailureFields(2), ['WindowFailed']],
  [createFailureFields(2), createFailureFields(3), []],
  [{}, createStalledStatus('SchemaConflict'), ['SchemaConflict']],
  [createStalledStatus('SchemaConflict'), createStalledStatus('SchemaConflict'), []],
  [createStalledStatus('SchemaConflict'), {}, ['Recovered']],
  [{}, { conditions: [{ type: 'BodyMistake', status: 'True', message: 'Wrong.' }] }, ['BodyMistake']],
  [{}, { skipped: [createHourRange(0, 1)] }, ['WindowsSkipped']],
  [{ skipped: [createHourRange(0, 1)] }, { skipped: [createHourRange(0, 2)] }, []],
  [{ skipped: [createHourRange(0, 3)] }, { skipped: [createHourRange(0, 1), createHourRange(2, 3)] }, []],
  [{}, { columns: { generation: 1 } }, []],
  [{}, { columns: { generation: 1, unfilled: ['Old'] } }, ['ColumnsDiffer']],
  [{}, createStaleFields(1), ['WindowsStale']],
  [createStaleFields(1), createStaleFields(2), []],
  [createStaleFields(2), {}, ['NoLongerStale']],
  [{ ...createStaleFields(2), ...createLedgerFields(1) }, createLedgerFields(1, 'new'), []],
  [{}, STANDBY, ['StandingBy']],
  [STANDBY, STANDBY, []],
  [STANDBY, createLedgerFields(2), ['TookOver']],
  [{ ledger: undefined }, createLedgerFields(1), []],
  [{ ledger: undefined }, createLedgerFields(2), ['TookOver']],
  [createLedgerFields(1), createLedgerFields(2, 'new'), []],
  [{ ledger: undefined, ...createConditionStatus(CURSOR_CONDITION) }, createLedgerFields(1), ['TookOver']],
  [{}, createConditionStatus('LogFailing'), ['LogFailing']],
  [createConditionStatus('LogFailing'), createConditionStatus('LogFailing'), []],
  [createBackfillFields('Pending'), createBackfillFields('Running'), ['BackfillStarted']],
  [createBackfillFields('Running'), createBackfillFields('Running'), []],
  [createBackfillFields('Running'), createBackfillFields('Completed'), ['BackfillCompleted']],
  [createBackfillFields('Failed'), createBackfillFields('Failed', 'b'), ['BackfillFailed']],
  [createBackfillFields('Running'), {}, ['BackfillCancelled']],
])('from %j to %j the news is %j', (before, after, reasons) => {
  expect(deriveRuleEvents(buildStatus(before), buildStatus(after)).map(({ reason }) => reason)).toEqual(reasons);
});

async function startEvents(status = 201) {
  const [stored, logged] = [[], []];
  const server = createServer(
    (request, response) => void json(request).then((body) => stored.push(body) && response.writeHead(status).end('{}')),
  );
  const config = new KubeConfig();
  config.loadFromClusterAndUser(
    { name: 'test', server: `http://127.0.0.1:${await bindToLoopback(server)}`, skipTLSVerify: true },
    { name: 'test' },
  );
  onTestFinished(() => server.close().closeAllConnections());
  const write = (_, message) => logged.push(message);
  return {
    events: new Events(new KubeHttp(config), { debug: write, info: write, warn: write, error: write }),
    stored,
    logged,
  };
}

test('5,000 rules that fail together cause few Events and log lines, and hide no other news', async () => {
  const { events, stored, logged } = await startEvents();
  const [before, after] = [buildStatus(createFailureFields(1)), buildStatus(createFailureFields(2))];
  for (let i = 0; i < 5000; i++)
    events.onStatusWritten({ metadata: { namespace: 'default', name: `r${i}`, uid: `${i}` } }, before, after);
  events.onStatusWritten(
    createRuleView('other').object,
    buildStatus(createBackfillFields('Running')),
    buildStatus(createBackfillFields('Failed')),
  );
  await events.flush();
  expect(stored.length).toBeLessThan(30);
  expect(logged).toHaveLength(stored.length + 1);
  expect(stored).toContainEqual(
    expect.objectContaining({
      type: 'Warning',
      reason: 'BackfillFailed',
      involvedObject: expect.objectContaining({ uid: 'uid-other' }),
    }),
  );
});

test('one rule says a thing once, and only so many things', async () => {
  const { events, stored } = await startEvents();
  for (let i = 0; i < 100; i++) events.notice(createRuleView('a').object, 'Noted', `Message ${Math.floor(i / 2)}`);
  await events.flush();
  expect(stored.map(({ message }) => message).toSorted((a, b) => a.localeCompare(b))).toEqual(
    Array.from({ length: 10 }, (_, i) => `Message ${i}`),
  );
});

test('refused Events are logged once, and not retried', async () => {
  const { events, stored, logged } = await startEvents(403);
  for (const name of ['a', 'b']) events.notice(createRuleView(name).object, 'Noted', 'Message');
  await events.flush();
  expect(stored).toHaveLength(2);
  expect(logged).toEqual(['rule event', 'rule event', 'cannot create an Event']);
});

test('a rate limit refills one use at a time', () => {
  const limit = new RateLimit({ burst: 2, refillMs: 10 });
  const take = (now) => limit.isAllowed('key', now) && (limit.recordUse('key', now), true);
  expect([0, 0, 9, 10, 10, 100, 100, 100].filter(take)).toEqual([0, 0, 10, 100, 100]);
});
