import { describe, expect, test } from 'vitest';
import { getCondition } from './support/rule.ts';
import { waitUntil, SHORT_SETTLE, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, listWindows, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [SHORT_SETTLE] });
const RESOLVE = 'adx-mon.azure.com/resolve';

async function createRuleWithFault(where, fault) {
  const rule = where.draft();
  const injection = rule.fault(fault, 11);
  return { rule: await rule.create(), injection };
}

/** On a shared Kusto, one test's unexplained write would keep another's in doubt. */
async function createOwnEnvironment(context, flags = []) {
  const own = await environment.another(context);
  await own.start([SHORT_SETTLE, ...flags]);
  return own;
}

/** The window is in the table once, and this many writes of it began. */
async function expectWrittenOnce(rule, operations) {
  expect((await rule.waitUntilReady()).coverage).toEqual([createRange(11, 12)]);
  expect(await rule.windows()).toEqual([createRange(11, 12)]);
  expect(rule.writes().filter(({ operationId }) => operationId)).toHaveLength(operations);
}

describe.concurrent('an operation', () => {
  const ENDINGS = ['Failed', 'Abandoned', 'BadInput', 'Throttled', 'Canceled', 'Skipped'];

  test.for(ENDINGS)('that ends as %s with no rows is retried', async (state) => {
    await expectWrittenOnce((await createRuleWithFault(environment, { state })).rule, 2);
  });

  test.for(['Completed', 'PartiallySucceeded', ...ENDINGS])(
    'that ends as %s after its rows landed is not',
    async (state) => {
      await expectWrittenOnce((await createRuleWithFault(environment, { state, commits: true })).rule, 1);
    },
  );

  test.for([
    ['InProgress', { hold: true }],
    ['Scheduled', { state: 'Scheduled' }],
  ])('that is %s is waited for, past the settle time', async ([, fault]) => {
    const { rule } = await createRuleWithFault(environment, fault);
    await rule.until(({ attempts }) => attempts[0].operationId);
    await environment.letOperatorWork(8);
    const { attempts, coverage, failures } = await rule.status();
    expect([attempts.length, coverage, failures, rule.writes().length]).toEqual([1, undefined, undefined, 1]);
  });

  test.for([400, 403, 429])('that Kusto refuses with %i is sent again', async (refuse) => {
    await expectWrittenOnce((await createRuleWithFault(environment, { refuse })).rule, 1);
  });

  test.for([
    ['written', 1],
    ['retry', 2],
  ])('that succeeded in part waits for a person, who answers "%s"', async ([answer, operations]) => {
    const { rule } = await createRuleWithFault(environment, { state: 'PartiallySucceeded', commits: false });
    const message = await rule.waitUntilStalled('OutcomeUnknown');
    expect(message).toContain(formatHour(11));
    await rule.annotate({ [RESOLVE]: 'some-other-attempt=written' });
    await rule.edit(createAsOfSpec(13.5));
    expect(await rule.until(({ coverage }) => coverage)).toMatchObject({ coverage: [createRange(12, 13)] });
    expect(rule.writes(11)).toHaveLength(1);

    const [, command] = /`kubectl (.*)=written`/.exec(message);
    expect(await environment.kubectl(`${command}=${answer}`.split(' '))).toMatchObject({ code: 0 });
    expect((await rule.waitUntilReady()).coverage).toEqual([createRange(11, 13)]);
    expect(rule.writes(11)).toHaveLength(operations);
  });
});

describe.concurrent('a write in doubt', () => {
  test.for([
    ['its connection was reset after it ran', { reply: 'reset' }],
    ['it got a 500 after it ran', { reply: 500 }],
    ['no reply ever came', { reply: 'hang' }],
    ['it never reached Kusto', { refuse: 'reset' }],
    ['its id was forgotten', { forget: 'by-id', runTimeMs: 1000 }],
    ['its id was forgotten by the logs too', { forget: 'everywhere' }],
    ['the reply was lost and the log lags', { reply: 'reset', runTimeMs: 2000, logLagMs: 2000 }],
  ])('runs once when %s', async ([, fault], context) => {
    await expectWrittenOnce((await createRuleWithFault(await createOwnEnvironment(context), fault)).rule, 1);
  });

  test('is not sent again while it may be running, and other windows go on', async (context) => {
    const own = await createOwnEnvironment(context);
    const { rule, injection } = await createRuleWithFault(own, { reply: 'reset', hold: true });
    await rule.waitUntilRunning(11);
    await rule.edit(createAsOfSpec(13.5));
    await own.letOperatorWork(12);
    expect(await rule.windows()).toEqual([createRange(12, 13)]);
    injection.release();
    await rule.untilHour(13);
    expect(await rule.windows()).toEqual(listWindows(11, 13));
    expect(rule.writes(11)).toHaveLength(1);
  });

  test('is settled by the command log when an empty result left no tag', async (context) => {
    const rule = (await createOwnEnvironment(context)).draft({
      body: 'print Start = _startTime, End = _endTime | where false',
    });
    rule.fault({ reply: 'reset' }, 11);
    await rule.create();
    expect((await rule.waitUntilReady()).coverage).toEqual([createRange(11, 12)]);
    expect(rule.writes()).toHaveLength(1);
  });

  test('that arrives after its retry is stopped by the tag', async (context) => {
    const { rule, injection } = await createRuleWithFault(await createOwnEnvironment(context), { delay: true });
    await rule.waitUntilReady();
    injection.release();
    await waitUntil(() => injection.hits[0].endedAt);
    expect(await rule.windows()).toEqual([createRange(11, 12)]);
  });
});

describe.concurrent('past --max-run-time', () => {
  test('a write is cancelled and tried again', async (context) => {
    const own = await createOwnEnvironment(context, ['--max-run-time=3s']);
    const rule = own.draft(createBackfillSpec(0, 1));
    rule.fault({ hold: true }, 0);
    await rule.create();
    expect((await rule.waitForBackfill('Completed')).retriedWindows).toBeGreaterThan(0);
    await rule.waitUntilReady();
    expect(rule.writes(0)[0].state).toBe('Canceled');
    expect(await rule.windows()).toEqual([createRange(0, 1), createRange(11, 12)]);
  });

  test('a write that ignores the cancel stalls the rule, until it ends after all', async (context) => {
    const { rule, injection } = await createRuleWithFault(await createOwnEnvironment(context, ['--max-run-time=3s']), {
      hold: true,
      ignoreCancel: true,
    });
    expect(await rule.waitUntilStalled('OutcomeUnknown')).toMatch(new RegExp(`${formatHour(11)}.*--max-run-time`));
    injection.release();
    await expectWrittenOnce(rule, 1);
  });
});

describe.concurrent('nothing fails silently', () => {
  const linesAbout = (own, rule) => own.operator.logs.filter((line) => line.rule === `${own.namespace}/${rule.name}`);

  test('a lost reply that cannot be looked up shows the error, stalls, and mends once Kusto answers', async (context) => {
    const own = await createOwnEnvironment(context, ['--max-run-time=10s']);
    const reason = 'The command log is resting.';
    const broken = own.kusto.faultRequests({ refuse: 500, reason }, { text: /^\.show commands/, times: Infinity });
    const { rule } = await createRuleWithFault(own, { refuse: 'reset' });
    await rule.until((status) => getCondition(status, 'Ready').message.includes(reason));
    expect(await rule.waitUntilStalled('OutcomeUnknown')).toMatch(new RegExp(`${formatHour(11)}.*${reason}`));
    expect(linesAbout(own, rule)).toContainEqual(expect.objectContaining({ cause: expect.stringContaining(reason) }));
    expect((await own.slots()).lanes.live.inUse).toBe(0);
    expect(rule.writes()).toHaveLength(1);
    broken.release();
    await expectWrittenOnce(rule, 1);
  });

  test('an unreadable poll is logged with the call, the rule and both shapes, and the tag settles it', async (context) => {
    const own = await createOwnEnvironment(context);
    own.kusto.faultRequests({ refuse: 200, reason: 'Not a table.' }, { text: /^\.show operations/, times: Infinity });
    const { rule, injection } = await createRuleWithFault(own, { hold: true });
    const { cause } = await waitUntil(() => linesAbout(own, rule).find(({ msg }) => msg.includes('cannot read')));
    expect(cause).toMatch(/the operations call.*Expected a whole table.*Got: an object with keys \[error\]/);
    injection.release();
    await expectWrittenOnce(rule, 1);
  });

  test('at debug level each claim, send and outcome has a line', async (context) => {
    const own = await createOwnEnvironment(context, ['--log-level=debug']);
    const { rule } = await createRuleWithFault(own, { state: 'Failed', reason: 'Not today.' });
    await rule.waitUntilReady();
    const steps = rule.writes().map(({ clientRequestId }) =>
      linesAbout(own, rule)
        .filter(({ attempt }) => clientRequestId.startsWith(`${attempt};`))
        .map(({ msg, outcome }) => outcome ?? msg),
    );
    expect(steps).toMatchObject([
      ['attempt claimed', 'attempt sending', { state: 'failed', reason: 'Not today.' }],
      ['attempt claimed', 'attempt sending', { state: 'written' }],
    ]);
  });
});
