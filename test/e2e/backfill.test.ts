import { describe, expect, test } from 'vitest';
import { getCondition } from './support/rule.ts';
import { BOUNDS, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createBackfillSpec, EVERY_SECOND, formatHour, listWindows, formatIso, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [] });
const LIVE = createRange(11, 12);

/** A rule whose backfill of hours 0 to 4 has written hour 0 and is held in hour 1. */
async function createBlockedBackfill() {
  const rule = environment.draft(createBackfillSpec(0, 4));
  const held = rule.fault({ hold: true }, 1);
  await rule.create();
  await rule.waitUntilRunning(1);
  await rule.waitUntilReady();
  return { rule, held };
}

describe.concurrent('a request', () => {
  test('writes its range without moving the live cursor, and kubectl can wait for it', async () => {
    const rule = await environment.create(createBackfillSpec(0, 6, { maxInFlight: 3 }));
    expect(
      await environment.kubectl(['wait', `summaryrule/${rule.name}`, '--for=condition=Backfill', '--timeout=100s']),
    ).toMatchObject({ code: 0 });
    const status = await rule.waitUntilReady();
    expect(status).toMatchObject({ completeThrough: formatHour(12), coverage: [createRange(0, 6), LIVE] });
    expect(status.backfill).toMatchObject({
      requestId: 'first',
      phase: 'Completed',
      observedGeneration: 1,
      nextWindowStart: formatHour(6),
      totalWindows: 6,
      submittedWindows: 6,
      completedWindows: 6,
      retriedWindows: 0,
      skippedWindows: 0,
    });
    expect(getCondition(status, 'Backfill')).toMatchObject({ status: 'True', reason: 'Completed' });
    expect(await rule.windows()).toEqual([...listWindows(0, 6), LIVE]);
  });

  test('shows its progress while it runs', async () => {
    const { rule } = await createBlockedBackfill();
    const status = await rule.until(({ backfill: { activeOperations } }) => activeOperations[0].operationId);
    expect(status.backfill).toMatchObject({
      phase: 'Running',
      progress: '1/4',
      nextWindowStart: formatHour(2),
      estimatedCompletionTime: expect.any(String),
      activeOperations: [{ ...createRange(1, 2), operationId: rule.writes(1)[0].operationId }],
    });
    expect(status.attempts).toMatchObject([{ ...createRange(1, 2), lane: 'backfill' }]);
    expect(rule.writes(1)[0].clientRequestId).toBe(`${status.attempts[0].id};${status.attempts[0].tag}`);
    expect(getCondition(status, 'Backfill')).toMatchObject({ status: 'Unknown', reason: 'Running' });
  });

  test.for([
    ['ragged', 0, 2.25, 3],
    ['off the grid', 0.25, 2.25, 3],
    ['shorter than an interval', 0, 0.25, 1],
    ['empty', 0, 0, 1],
    ['backwards', 0, -3, 1],
  ])('fails if its range is %s, and names the nearest valid one', async ([, start, end, nearest]) => {
    const rule = await environment.create(createBackfillSpec(start, end));
    const { message, nextWindowStart } = await rule.waitForBackfill('Failed');
    expect(message).toMatch(new RegExp(`nearest valid range.*${formatHour(0)}.*${formatHour(nearest)}`));
    expect(nextWindowStart).toBe(formatHour(start));
    expect(getCondition(await rule.waitUntilReady(), 'Backfill')).toMatchObject({ status: 'False', reason: 'Failed' });
    expect(await rule.windows()).toEqual([LIVE]);
  });

  test('waits for windows that have not closed', async () => {
    const start = Math.ceil(Date.now() / 1000) * 1000 + 3000;
    const rule = await environment.create({
      ...EVERY_SECOND,
      backfill: {
        requestId: 'ahead',
        startTime: formatIso(start),
        endTime: formatIso(start + 3000),
        onExisting: 'Append',
        maxInFlight: 3,
      },
    });
    expect((await rule.waitForBackfill('Completed')).completedWindows).toBe(3);
    await rule.delete();
    expect(rule.writes().filter(({ window, receivedAt }) => receivedAt < window.end)).toEqual([]);
  });

  test('of ten years of minutes starts with a small status', async () => {
    const rule = environment.draft({
      interval: '1m',
      backfill: {
        requestId: 'decade',
        startTime: '2014-01-01T00:00:00Z',
        endTime: '2024-01-01T00:00:00Z',
        maxInFlight: 20,
      },
    });
    rule.fault({ hold: true }, undefined, Infinity);
    await rule.create();
    const status = await rule.until(({ backfill: { activeOperations } }) => activeOperations.length === 20);
    expect(status.backfill.totalWindows).toBe(3652 * 1440);
    expect(JSON.stringify(status).length).toBeLessThan(64 * 1024);
  });
});

describe.concurrent('maxInFlight', () => {
  test.for([
    [undefined, 1],
    [0, 1],
    [3, 3],
  ])('of %j runs %i at once, and a free slot refills while the others run', async ([maxInFlight, limit]) => {
    const rule = environment.draft(createBackfillSpec(0, 8, { maxInFlight }));
    const holds = listWindows(0, 8).map((_, at) => rule.fault({ hold: true }, at));
    const started = () => holds.filter(({ hits }) => hits.length > 0).length;
    await rule.create();
    await rule.waitUntilRunning(limit - 1);
    await environment.letOperatorWork(1);
    expect(started()).toBe(limit);
    holds[limit - 1].release();
    await rule.waitUntilRunning(limit);
    await environment.letOperatorWork(1);
    expect(started()).toBe(limit + 1);
  });

  test('counts a window that waits for its retry', async () => {
    const rule = environment.draft(createBackfillSpec(0, 3));
    rule.fault({ state: 'Failed', shouldRetry: true }, 0, 2);
    await rule.create();
    expect(await rule.waitForBackfill('Completed')).toMatchObject({
      submittedWindows: 5,
      completedWindows: 3,
      retriedWindows: 2,
    });
    expect(
      rule
        .writes()
        .map(({ window }) => formatIso(window.start))
        .filter((start) => start !== LIVE.startTime),
    ).toEqual([0, 0, 0, 1, 2].map(formatHour));
  });
});

describe.concurrent('the end of a request', () => {
  test('a permanent failure fails it and names the window, once the others are written; a new id finishes the job', async () => {
    const rule = environment.draft(createBackfillSpec(0, 4, { maxInFlight: 2 }));
    rule.fault({ state: 'BadInput', reason: 'Too many rows.' }, 1);
    await rule.create();
    expect((await rule.waitForBackfill('Failed')).message).toMatch(new RegExp(`${formatHour(1)}.*Too many rows`));
    expect((await rule.waitUntilReady()).backfill.phase).toBe('Failed');
    expect(await rule.windows()).toEqual([createRange(0, 1), ...listWindows(2, 4), LIVE]);

    await rule.edit({ backfill: { requestId: 'second' } });
    expect(await rule.waitForBackfill('Completed')).toMatchObject({
      requestId: 'second',
      completedWindows: 1,
      skippedWindows: 3,
    });
    expect(await rule.windows()).toEqual([...listWindows(0, 4), LIVE]);
  });

  test('five permanent failures fail it without trying the rest, and a running write is still entered', async () => {
    const rule = environment.draft(createBackfillSpec(0, 11, { maxInFlight: 2 }));
    const held = rule.fault({ hold: true }, 0);
    for (let at = 1; at < 11; at++) rule.fault({ state: 'BadInput' }, at);
    await rule.create();
    expect((await rule.waitForBackfill('Failed')).failedRanges).toEqual([createRange(1, 6)]);
    held.release();
    await rule.until(({ coverage }) => coverage[0].startTime === formatHour(0));
    expect([(await rule.waitUntilReady()).backfill.phase, rule.writes(6)]).toEqual(['Failed', []]);
    expect(await rule.windows()).toEqual([createRange(0, 1), LIVE]);
  });

  test('removing the block cancels it, and the running write is still entered', async () => {
    const { rule, held } = await createBlockedBackfill();
    await rule.edit({ backfill: null });
    const status = await rule.waitUntilReady();
    expect([status.backfill, getCondition(status, 'Backfill')]).toEqual([undefined, undefined]);
    held.release();
    expect((await rule.until(({ attempts }) => !attempts)).coverage).toEqual([createRange(0, 2), LIVE]);
    expect(await rule.windows()).toEqual([...listWindows(0, 2), LIVE]);
  });

  test('a new id starts afresh, and does not repeat the write that the old one left running', async () => {
    const { rule, held } = await createBlockedBackfill();
    await rule.edit(createBackfillSpec(1, 3, { requestId: 'second', maxInFlight: 2 }));
    await rule.until((status) => status.backfill.requestId === 'second' && status.backfill.phase === 'Running');
    held.release();
    expect(await rule.waitForBackfill('Completed')).toMatchObject({
      totalWindows: 2,
      completedWindows: 1,
      skippedWindows: 1,
    });
    expect(await rule.windows()).toEqual([...listWindows(0, 3), LIVE]);
  });

  test.for([
    ['Completed', 2],
    ['Failed', 2.5],
  ])('%s sticks through edits and the removal of the block', async ([phase, end]) => {
    const rule = await environment.create(createBackfillSpec(0, end));
    const ended = await rule.waitForBackfill(phase);
    await rule.edit({ body: `${BOUNDS} | take 1`, ...createBackfillSpec(0, 5) });
    expect((await rule.waitUntilReady()).backfill).toEqual(ended);
    await rule.edit({ backfill: null });
    expect((await rule.waitUntilReady()).backfill).toEqual(ended);
    expect(rule.writes(3)).toEqual([]);
  });
});

describe.concurrent('an edit during a request', () => {
  test.for([
    ['body', { body: `${BOUNDS} | take 1` }],
    ['range', createBackfillSpec(0, 6)],
  ])('of the %s fails it and asks for a new id', async ([, edit]) => {
    const { rule, held } = await createBlockedBackfill();
    await rule.edit(edit);
    expect((await rule.waitForBackfill('Failed')).message).toContain('new requestId');
    held.release();
    expect((await rule.until(({ attempts }) => !attempts)).coverage).toEqual([createRange(0, 2), LIVE]);
    expect(await rule.windows()).toEqual([...listWindows(0, 2), LIVE]);
  });

  test('that has written nothing moves the pin', async () => {
    const rule = environment.draft(createBackfillSpec(0, 2));
    rule.fault({ state: 'Failed', shouldRetry: true }, 0, Infinity);
    await rule.create();
    await rule.until(({ failures }) => failures);
    await rule.edit(createBackfillSpec(1, 3));
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ requestId: 'first', observedGeneration: 2 });
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([...listWindows(1, 3), LIVE]);
  });

  test('of maxInFlight or suspend moves the pin', async () => {
    const { rule, held } = await createBlockedBackfill();
    await rule.edit({ suspend: true });
    held.release();
    expect((await rule.waitForReason('Suspended')).backfill).toMatchObject({ phase: 'Running', observedGeneration: 2 });
    await rule.edit({ backfill: { maxInFlight: 4 } });
    await rule.edit({ suspend: false });
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ observedGeneration: 4, completedWindows: 4 });
    expect(await rule.windows()).toEqual([...listWindows(0, 4), LIVE]);
  });
});

describe.concurrent('windows that are already written', () => {
  async function writtenRule() {
    const rule = await environment.create(createBackfillSpec(2, 4));
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    return rule;
  }

  test('Skip leaves them out and counts them', async () => {
    const rule = await writtenRule();
    await rule.edit(createBackfillSpec(0, 12, { requestId: 'second', maxInFlight: 4 }));
    expect(await rule.waitForBackfill('Completed')).toMatchObject({
      totalWindows: 12,
      completedWindows: 9,
      skippedWindows: 3,
      submittedWindows: 9,
    });
    expect(await rule.windows()).toEqual(listWindows(0, 12));
  });

  test('Skip leaves to the live lane what that owes', async () => {
    const rule = environment.draft(createBackfillSpec(9, 12, { maxInFlight: 3 }));
    const held = rule.fault({ hold: true }, 11);
    await rule.create();
    await rule.until((status) => status.backfill.completedWindows === 2);
    held.release();
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 2, skippedWindows: 1 });
    expect(await rule.windows()).toEqual(listWindows(9, 12));
  });

  test('Skip fails before writing anything if a window is covered in part', async () => {
    const rule = await writtenRule();
    await rule.edit({ interval: '3h', ...createBackfillSpec(-3, 6, { requestId: 'second' }) });
    expect((await rule.waitForBackfill('Failed')).message).toMatch(/only in part.*Replace/);
    expect(await rule.windows()).toEqual([...listWindows(2, 4), LIVE]);
  });

  test.for([
    ['the same spec', {}, 1],
    ['another body', { body: `${BOUNDS} | take 1` }, 1],
    ['another interval', { interval: '2h' }, 2],
  ])('a rule re-created with %s repeats nothing', async ([, changes, step]) => {
    const rule = await writtenRule();
    await rule.delete();
    await rule.create({ ...createBackfillSpec(0, 6, { requestId: 'second' }), ...changes });
    expect((await rule.waitForBackfill('Completed')).skippedWindows).toBe(2 / step);
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([
      ...listWindows(0, 2, step),
      ...listWindows(2, 4),
      ...listWindows(4, 6, step),
      LIVE,
    ]);
  });

  test('Append writes regardless, once per request id', async () => {
    const rule = await writtenRule();
    const request = createBackfillSpec(3, 5, { requestId: 'more', onExisting: 'Append' });
    const expected = [createRange(2, 3), createRange(3, 4), createRange(3, 4), createRange(4, 5), LIVE];
    await rule.edit(request);
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 2, skippedWindows: 0 });
    expect(await rule.windows()).toEqual(expected);

    await rule.delete();
    await rule.create(request);
    await rule.waitForBackfill('Completed');
    expect(await rule.windows()).toEqual(expected);

    await rule.edit(createBackfillSpec(4, 5, { requestId: 'yet-more' }));
    await rule.waitForBackfill('Completed');
    expect(await rule.windows()).toEqual(expected.toSpliced(3, 0, createRange(4, 5)));
  });

  test('an Append that has ended stays ended, on a rule since re-created with another body', async () => {
    const rule = await environment.create(createBackfillSpec(0, 2, { onExisting: 'Append' }));
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    await rule.delete();
    await rule.create({ body: `${BOUNDS} | take 1` });
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    expect(rule.writes()).toHaveLength(3);
    expect(await rule.windows()).toEqual([...listWindows(0, 2), LIVE]);
  });
});
