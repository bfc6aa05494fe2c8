import { describe, expect, test } from 'vitest';
import { BOUNDS, waitUntil, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { EVERY_SECOND, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY });

describe.concurrent('a healthy rule goes on beside', () => {
  test('sixteen bodies that never give their columns', async (context) => {
    const own = await environment.another(context);
    await own.start();
    const lookUps = own.kusto.faultRequests({ delay: true }, { text: /Sluggish[^]*getschema/, times: Infinity });
    const slow = await Promise.all(Array.from({ length: 16 }, () => own.create({ body: `${BOUNDS}, Sluggish = 1` })));
    await waitUntil(() => lookUps.hits.length >= 8);

    const healthy = await own.create();
    await healthy.waitUntilReady();
    expect(await healthy.windows()).toEqual([createRange(11, 12)]);
    // Each gets one short try, and only two at a time get a long one.
    expect(lookUps.hits.length).toBeLessThanOrEqual(16 + 2);
    expect(slow.flatMap((rule) => rule.writes())).toEqual([]);

    lookUps.release();
    await Promise.all(slow.map((rule) => rule.waitUntilReady()));
  });

  test('a rule that owes many windows, and whose writes never end', async (context) => {
    const own = await environment.another(context, { capacity: 12 });
    await own.start();
    const slow = own.draft({ ...EVERY_SECOND, ingestionDelay: '1m' });
    const held = slow.fault({ hold: true }, undefined, Infinity);
    await slow.create();
    await waitUntil(() => held.hits.length > 0);
    await slow.edit(EVERY_SECOND);
    await waitUntil(async () => held.hits.length > 1 && (await own.slots()).lanes['catch-up'].waiting === 1);

    const healthy = await own.create(EVERY_SECOND);
    await healthy.waitUntilPast(Date.now() + 3000);
    await healthy.expectUnbroken();
    expect(held.hits.length).toBeLessThanOrEqual((await own.slots()).budget / 2);
  });
});
