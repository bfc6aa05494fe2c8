import { describe, expect, test } from 'vitest';
import { startKusto } from '../sandbox/kusto/index.ts';
import { getCondition } from './support/rule.ts';
import {
  waitUntil,
  NO_LEASE,
  SHORT_SETTLE,
  createSharedEnvironment,
  STRONG_CONSISTENCY,
} from './support/environment.ts';
import { EVERY_SECOND, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY });

const probe = async (operator, path) => (await fetch(operator.probeUrl + path)).status;

describe.concurrent('Kusto', () => {
  test.for([503, 'reset'])(
    'failing with %s costs few calls, log lines and bytes, slows no other cluster, and mends by itself',
    async (how, context) => {
      const own = await environment.another(context);
      const healthy = await startKusto({ databases: ['Logs'] });
      context.onTestFinished(() => healthy.stop());
      const operator = await own.start([SHORT_SETTLE, `--kusto-endpoints=Logs=${healthy.url}`]);
      const rules = await Promise.all([1, 2, 3, 4].map(() => own.create(EVERY_SECOND)));
      const elsewhere = await own.create({ ...EVERY_SECOND, database: 'Logs' });
      await Promise.all(rules.map((rule) => rule.waitUntilPast(Date.now())));

      const outage = own.kusto.outage(how);
      const statuses = await Promise.all(rules.map((rule) => rule.waitForReason('KustoUnavailable')));
      expect(getCondition(statuses[0], 'Ready').status).toBe('False');
      const [calls, lines] = [outage.hits.length, operator.output.length];
      // Forty windows close in this time.
      await elsewhere.waitUntilPast(Date.now() + 10_000);
      expect(outage.hits.length - calls).toBeLessThan(20);
      expect(operator.output.slice(lines).filter((line) => !line.includes(elsewhere.name)).length).toBeLessThan(15);
      expect(JSON.stringify(await rules[0].status()).length).toBeLessThan(JSON.stringify(statuses[0]).length + 500);
      expect([await probe(operator, '/healthz'), await probe(operator, '/readyz')]).toEqual([200, 200]);

      outage.release();
      const recovered = Date.now();
      for (const rule of rules) {
        await rule.waitUntilPast(recovered);
        await rule.expectUnbroken();
      }
    },
  );

  test('that is down at start-up only delays the first window', async (context) => {
    const own = await environment.another(context);
    const outage = own.kusto.outage();
    await own.start();
    const rule = await own.create();
    await rule.waitForReason('KustoUnavailable');
    outage.release();
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([createRange(11, 12)]);
  });
});

describe.concurrent('the connection to Kubernetes', () => {
  test.for([
    ['is cut', 'cut'],
    ['goes silent', 'silence'],
  ])('%s, and the operator finds a new one by itself', async ([, breakage], context) => {
    const own = await environment.another(context);
    const relay = await environment.cluster.startRelay();
    await own.start([SHORT_SETTLE], { kubeconfig: relay.kubeconfig });
    const ticking = await own.create(EVERY_SECOND);
    await ticking.waitUntilPast(Date.now());
    relay[breakage]();
    const added = await own.create();
    relay.clearFaults();
    await added.waitUntilReady();
    await ticking.waitUntilPast(Date.now());
    await ticking.expectUnbroken();
    expect(await added.windows()).toEqual([createRange(11, 12)]);
  });

  test('decides readiness at start-up, and never liveness', async (context) => {
    const own = await environment.another(context);
    const relay = await environment.cluster.startRelay();
    relay.cut();
    const operator = await own.launch([NO_LEASE], { kubeconfig: relay.kubeconfig });
    await waitUntil(async () => (await probe(operator, '/healthz')) === 200);
    expect(await probe(operator, '/readyz')).toBe(503);
    relay.clearFaults();
    await operator.ready();
    expect(await probe(operator, '/metrics')).toBe(200);
  });

  test('being down does not keep SIGTERM from ending the operator', async (context) => {
    const own = await environment.another(context);
    const relay = await environment.cluster.startRelay();
    const operator = await own.start([], { kubeconfig: relay.kubeconfig });
    await (await own.create()).waitUntilReady();
    relay.silence();
    expect(await operator.stop('SIGTERM')).toEqual({ code: 0, signal: null });
  });
});
