import { describe, expect, test } from 'vitest';
import { BOUNDS, waitUntil, NO_LEASE, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import {
  createAsOfSpec,
  createBackfillSpec,
  EVERY_SECOND,
  formatHour,
  listWindows,
  createRange,
} from './support/time.ts';

const environment = createSharedEnvironment();
const ALL = [...listWindows(0, 6), createRange(11, 12)];

const isLeading = (operator) =>
  operator.logs.findLast(({ msg }) => msg === 'leading' || msg === 'standing by')?.msg === 'leading';

/** A backfill of hours 0 to 6 whose hour 2 has met the fault. */
async function createInterruptedBackfill(own, fault) {
  const rule = own.draft(createBackfillSpec(0, 6));
  const injection = rule.fault(fault, 2);
  await rule.create();
  await waitUntil(() => injection.hits.length > 0);
  await rule.waitUntilReady();
  return { rule, injection };
}

async function expectFinishedOnce(rule) {
  expect(await rule.waitForBackfill('Completed')).toMatchObject({ requestId: 'first', completedWindows: 6 });
  expect(await rule.windows()).toEqual(ALL);
  // The tag would hide a second write from the table, but not from here.
  expect(rule.writes(2).filter(({ operationId }) => operationId)).toHaveLength(1);
}

describe.concurrent('a restart', () => {
  test.for([
    ['while a write runs', { hold: true }],
    ['before a write arrives', { refuse: 'hang' }],
    ['before the reply to a write', { reply: 'hang' }],
  ])('after a crash %s resumes the same request', async ([, fault], context) => {
    const own = await environment.another(context);
    const operator = await own.start([NO_LEASE, SHORT_SETTLE]);
    const { rule, injection } = await createInterruptedBackfill(own, fault);
    await operator.stop('SIGKILL');
    await own.start([NO_LEASE, SHORT_SETTLE]);
    await own.letOperatorWork(1);
    injection.release();
    await expectFinishedOnce(rule);
  });

  test('after SIGTERM has nothing in doubt, and catches up on what closed meanwhile', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start();
    const { rule, injection } = await createInterruptedBackfill(own, { hold: true });
    const live = await own.create();
    await live.waitUntilReady();
    expect(await operator.stop('SIGTERM')).toEqual({ code: 0, signal: null });
    expect((await rule.status()).attempts).toMatchObject([{ operationId: rule.writes(2)[0].operationId }]);
    injection.release();
    await live.edit(createAsOfSpec(20.5));
    await own.start();
    await expectFinishedOnce(rule);
    await live.untilHour(20);
    expect(await live.windows()).toEqual(listWindows(11, 20));
  });
});

describe.concurrent('a standby', () => {
  async function pair(context) {
    const own = await environment.another(context);
    const leader = await own.start([SHORT_SETTLE]);
    await waitUntil(() => isLeading(leader));
    return { own, leader, standby: await own.start([SHORT_SETTLE]) };
  }

  test.for(['SIGKILL', 'SIGTERM'])('takes over after %s, with no window lost or repeated', async (signal, context) => {
    const { own, leader, standby } = await pair(context);
    const ticking = await own.create(EVERY_SECOND);
    const { rule, injection } = await createInterruptedBackfill(own, { hold: true });
    expect(isLeading(standby)).toBe(false);
    await leader.stop(signal);
    injection.release();
    await expectFinishedOnce(rule);
    await ticking.waitUntilPast(Date.now());
    await ticking.expectUnbroken();
  });

  test('takes over from a frozen leader, which sends nothing twice when it wakes', async (context) => {
    const { own, leader } = await pair(context);
    const { rule, injection } = await createInterruptedBackfill(own, { hold: true });
    leader.signal('SIGSTOP');
    injection.release();
    await rule.waitForBackfill('Completed');
    leader.signal('SIGCONT');
    await waitUntil(() => !isLeading(leader));
    await own.letOperatorWork();
    await expectFinishedOnce(rule);
    expect(rule.writes(3).filter(({ operationId }) => operationId)).toHaveLength(1);
  });
});

test.concurrent('a leader that loses its lease stops following and cancelling, until it leads again', async (context) => {
  const maxRunMs = 12_000;
  const own = await environment.another(context);
  const flags = [SHORT_SETTLE, `--max-run-time=${maxRunMs}ms`, `--leader-election-namespace=${own.namespace}`];
  const operator = await own.start(flags);
  await waitUntil(() => isLeading(operator));
  const leases = `/apis/coordination.k8s.io/v1/namespaces/${own.namespace}/leases`;
  const [{ metadata }] = (await own.cluster.request('GET', leases)).body.items;
  const giveLeaseTo = (holderIdentity) =>
    own.cluster.request('PATCH', `${leases}/${metadata.name}`, { spec: { holderIdentity, leaseDurationSeconds: 600 } });
  const rule = own.draft();
  rule.fault({ hold: true }, 11);
  await rule.create();
  const write = await rule.waitUntilRunning(11);
  await rule.until(({ attempts }) => attempts[0].operationId);

  await giveLeaseTo('another-replica');
  await waitUntil(() => !isLeading(operator));
  const earlier = own.kusto.requests.length;
  await waitUntil(() => Date.now() > write.receivedAt + maxRunMs + 2000);
  const asked = own.kusto.requests.slice(earlier).filter(({ text }) => text.includes(write.operationId));
  // One poll may have been queued already.
  expect(asked.length).toBeLessThanOrEqual(1);
  expect(write.state).toBe('InProgress');

  await giveLeaseTo('');
  await rule.waitUntilReady();
  expect([write.state, await rule.windows()]).toEqual(['Canceled', [createRange(11, 12)]]);
});

test.concurrent('a clean shutdown releases the lease', async (context) => {
  const own = await environment.another(context);
  const operator = await own.start([`--leader-election-namespace=${own.namespace}`]);
  const holders = async () =>
    (await own.kubectl(['get', 'leases', '-o', 'jsonpath={.items[*].spec.holderIdentity}'])).stdout;
  await waitUntil(holders);
  await operator.stop('SIGTERM');
  expect(await holders()).toBe('');
});

test.concurrent('a rule deleted and re-created with another body waits for its old write, and does not repeat it', async (context) => {
  const own = await environment.another(context);
  await own.start([SHORT_SETTLE]);
  const rule = own.draft({ body: `${BOUNDS}, Version = 1` });
  const held = rule.fault({ hold: true }, 11);
  await rule.create();
  await rule.waitUntilRunning(11);
  await rule.delete();
  await rule.create({ body: `${BOUNDS}, Version = 2` });
  await own.letOperatorWork();
  held.release();
  await rule.waitUntilReady();
  await rule.edit(createAsOfSpec(13.5));
  await rule.untilHour(13);
  expect(await rule.rows('| sort by Start asc | project Start, Version')).toEqual([
    { Start: formatHour(11), Version: 1 },
    { Start: formatHour(12), Version: 2 },
  ]);
});
