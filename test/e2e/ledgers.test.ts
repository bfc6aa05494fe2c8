// Whatever people do to a rule, its table or the log, each window ends up in the table once.
import { describe, expect, test } from 'vitest';
import { formatRangeTag } from '../../src/kql/commands/tags.ts';
import { toAdxMonStatus, CURSOR } from './support/adx-mon.ts';
import { getCondition, OWNER } from './support/rule.ts';
import { createSamples, sumOf, querySums } from './support/samples.ts';
import { BOUNDS, waitUntil, NO_LEASE, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import {
  createAsOfSpec,
  createBackfillSpec,
  EVERY_SECOND,
  HOUR,
  formatHour,
  listWindows,
  createRange,
} from './support/time.ts';

const environment = createSharedEnvironment({ flags: [SHORT_SETTLE] });
const LEDGER = 'adx-mon.azure.com/ledger';

/** Writes hours as another program would: with no tag, or with those of a ledger. */
async function writeBehindItsBack({ site: { database }, table }, starts, writer?) {
  for (const at of starts) {
    const startTime = Date.parse(formatHour(at));
    const tags = writer
      ? `with (tags='["ingest-by:${formatRangeTag(writer, { startTime, endTime: startTime + HOUR })}"]')`
      : '';
    await database.run(
      `.set-or-append ${table} ${tags} <| print Start = datetime(${formatHour(at)}), End = datetime(${formatHour(at + 1)}) - 1tick`,
    );
  }
}

const listAlternateHours = (from, count) => Array.from({ length: count }, (_, i) => from + 2 * i);

async function createBackfilledRule(spec, where = environment) {
  const rule = await where.create(spec);
  await rule.waitForBackfill('Completed');
  await rule.waitUntilReady();
  return rule;
}

describe.concurrent('the log', () => {
  const logged = (rule, filter) =>
    rule.site.database.run(`SummaryRuleLog | where Table == "${rule.table}" and ${filter}`);

  test('is refilled after it was dropped, so that a rebuild still resumes', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start([NO_LEASE, SHORT_SETTLE]);
    const rule = await createBackfilledRule(createBackfillSpec(0, 2, { onExisting: 'Append' }), own);
    const isEntered = async () => (await logged(rule, `CompleteThrough == datetime(${formatHour(12)})`)).length > 0;
    await waitUntil(isEntered);
    await own.database.run('.drop table SummaryRuleLog');
    await waitUntil(isEntered);
    await operator.stop('SIGKILL');
    await rule.delete();
    own.database.dropTags(rule.table);
    await rule.create(createAsOfSpec(14.5));
    await own.start([NO_LEASE, SHORT_SETTLE]);
    // The takeover and its fence are awaited apart, since together they take nearly the whole timeout.
    await rule.waitForBackfill('Completed');
    await rule.untilHour(14);
    expect(await rule.windows()).toEqual([...listWindows(0, 2), ...listWindows(11, 14)]);
  });

  test('holds no window up while it cannot be written, even after a restart, and gets their commands afterwards', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start([NO_LEASE, SHORT_SETTLE]);
    const rule = await own.create();
    await rule.waitUntilReady();
    const refusal = own.kusto.faultRequests({ refuse: 403 }, { text: /^\.ingest inline/, times: Infinity });
    await rule.until((status) => getCondition(status, 'LogFailing'));
    // A new rule cannot know what its table holds.
    const newcomer = await own.create();
    await newcomer.waitForReason('LogUnavailable');
    await operator.stop('SIGKILL');
    await rule.edit(createAsOfSpec(14.5));
    await own.start([NO_LEASE, SHORT_SETTLE]);
    await rule.untilHour(14);
    expect([await rule.windows(), await newcomer.windows()]).toEqual([listWindows(11, 14), []]);

    refusal.release();
    await newcomer.untilHour(12);
    await rule.until((status) => !getCondition(status, 'LogFailing'));
    const counted = `RowsWritten == 1 and StartTime >= datetime(${formatHour(12)}) | distinct StartTime`;
    await waitUntil(async () => (await logged(rule, counted)).length === 2);
  });

  test.for([
    ['cells that are empty', { Term: null, Labels: '' }],
    ['a state that is no JSON', { State: '{"ledger":' }],
    ['a state that is no status', { State: '{"coverage":"all"}' }],
  ])('may hold a row with %s, and its rule still resumes', async ([, damage]) => {
    const rule = await environment.create();
    await rule.untilHour(12);
    await rule.delete();
    const [last] = await waitUntil(async () => {
      const rows = await logged(rule, 'Released');
      return rows.length > 0 && rows;
    });
    await environment.database.insert('SummaryRuleLog', [
      { ...last, Operator: 'another', Revision: last.Revision + 1, ...damage },
    ]);
    await environment.letOperatorWork(0);
    await rule.create(createAsOfSpec(14.5));
    await rule.untilHour(14);
    expect(await rule.windows()).toEqual(listWindows(11, 14));
  });

  test('is read a few times, not once a rule, when many come back at once', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start([NO_LEASE]);
    const rules = await Promise.all(Array.from({ length: 30 }, () => own.create()));
    for (const rule of rules) await rule.untilHour(12);
    await Promise.all(rules.map((rule) => rule.delete()));
    await waitUntil(
      async () => (await own.database.run('SummaryRuleLog | where Released | distinct Rule')).length === 30,
    );
    await operator.stop();
    await Promise.all(rules.map((rule) => rule.create(createAsOfSpec(14.5))));

    const earlier = own.kusto.requests.length;
    await own.start([NO_LEASE]);
    for (const rule of rules) await rule.untilHour(14);
    const reads = own.kusto.requests
      .slice(earlier)
      .filter(({ kind, text }) => kind === 'query' && text.includes('SummaryRuleLog'));
    expect(reads.length).toBeLessThan(rules.length / 2);
    for (const rule of rules) expect(await rule.windows()).toEqual(listWindows(11, 14));
  });

  test("is made up from Kusto's record in shared calls, when rules come back after a crash", async (context) => {
    const own = await environment.another(context);
    const flags = [NO_LEASE, '--settle-time=4s'];
    const operator = await own.start(flags);
    const rules = await Promise.all(Array.from({ length: 8 }, () => own.create({ ...EVERY_SECOND, interval: '2s' })));
    for (const rule of rules) await rule.waitUntilReady();
    await operator.stop('SIGKILL');
    await Promise.all(rules.map((rule) => rule.delete()));
    await Promise.all(rules.map((rule) => rule.create()));

    const earlier = own.kusto.requests.length;
    const back = Date.now();
    await own.start(flags);
    for (const rule of rules) await rule.waitUntilPast(back);
    const writers = await Promise.all(rules.map(async (rule) => (await rule.status()).ledger.writer));
    const findSearches = (searchedWriters) =>
      own.kusto.requests
        .slice(earlier)
        .filter(({ text }) => text.startsWith('.show data operations'))
        .filter(({ text }) => searchedWriters.some((writer) => text.includes(writer)));
    await waitUntil(() => writers.every((writer) => findSearches([writer]).length > 0));
    expect(findSearches(writers).length).toBeLessThan(rules.length);
    for (const rule of rules) await rule.expectUnbroken();
  });
});

describe.concurrent('a rule that comes back', () => {
  test('under a new name stands by for the old one, then goes on from it', async () => {
    const request = createBackfillSpec(0, 3, { onExisting: 'Append' });
    const old = await createBackfilledRule(request);
    const renamed = await environment.create({ table: old.table, ...request, ...createAsOfSpec(14.5) });
    expect(getCondition(await renamed.waitForReason('StandingBy'), 'Ready').message).toContain(old.name);
    expect(await renamed.windows()).toEqual([...listWindows(0, 3), createRange(11, 12)]);
    await old.delete();
    await renamed.untilHour(14);
    await renamed.waitForBackfill('Completed');
    expect(await renamed.windows()).toEqual([...listWindows(0, 3), ...listWindows(11, 14)]);
  });

  test('later, edited, and with its tags gone, writes the gap and no ended request', async () => {
    const rule = await createBackfilledRule(createBackfillSpec(0, 3, { onExisting: 'Append' }));
    await rule.delete();
    environment.database.dropTags(rule.table);
    await rule.create({ body: `${BOUNDS} | take 1`, ...createAsOfSpec(16.5) });
    await rule.untilHour(16);
    await rule.waitForBackfill('Completed');
    expect(await rule.windows()).toEqual([...listWindows(0, 3), ...listWindows(11, 16)]);
  });

  test.for([
    ['the old ledger', (writer) => writer, [3, 4, 12]],
    ['now', () => 'now', [3, 4, 12]],
    ['own', () => 'own', [0, 1, 2, 3, 4, 12]],
  ])('renamed and edited at once is ambiguous, until it is told: %s', async ([, answer, written]) => {
    const old = await createBackfilledRule({ body: `${BOUNDS}, Version = 1`, ...createBackfillSpec(0, 3) });
    const { writer } = (await old.status()).ledger;
    await old.delete();
    const rule = await environment.create({
      table: old.table,
      body: `${BOUNDS}, Version = 2`,
      ...createBackfillSpec(0, 5, { requestId: 'longer' }),
    });
    expect(await rule.waitUntilStalled('AmbiguousLedger')).toContain(`${answer(writer)} to `);
    expect(await rule.windows()).toEqual([...listWindows(0, 3), createRange(11, 12)]);

    await rule.annotate({ [LEDGER]: answer(writer) });
    await rule.until(({ backfill: request }) => request.requestId === 'longer' && request.phase === 'Completed');
    await rule.edit(createAsOfSpec(13.5));
    await rule.untilHour(13);
    const startsOf = async (version) =>
      (await rule.rows(`| where Version == ${version} | sort by Start asc`)).map(({ Start }) => Start);
    expect([await startsOf(1), await startsOf(2)]).toEqual([[0, 1, 2, 11].map(formatHour), written.map(formatHour)]);
  });
});

describe.concurrent('rows that adx-mon wrote', () => {
  test('are passed over by Skip, which fills only the holes', async () => {
    const rule = environment.draft(createBackfillSpec(0, 6));
    await writeBehindItsBack(rule, [0, 1, 4]);
    await rule.create();
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 3, occupiedWindows: 3 });
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([...listWindows(0, 6), createRange(11, 12)]);
  });

  test('hold Skip up if no column says which windows they are for', async () => {
    const raw = await createSamples(environment, 0, 2);
    const rule = environment.draft({ body: `${sumOf(raw)} | project Value`, ...createBackfillSpec(0, 2) });
    await environment.database.run(`.set-or-append ${rule.table} <| print Value = 7`);
    await rule.create();
    await rule.waitUntilStalled('AmbiguousLedger');
    expect(await rule.rows()).toEqual([{ Value: 7 }]);
    await rule.annotate({ [LEDGER]: 'own' });
    await rule.waitForBackfill('Completed');
    expect(await rule.rows('| sort by Value asc')).toEqual([{ Value: 1 }, { Value: 1 }, { Value: 7 }]);
  });

  test.for([
    ['taken again', (rule) => rule.annotate({ 'adx-mon.azure.com/desired-owner': 'summaryrule-operator' })],
    ['re-created', (rule) => rule.delete().then(() => rule.create(createAsOfSpec(18.5)))],
  ])('after a hand-back are not repeated when the rule is %s', async ([, comeBack]) => {
    const rule = await environment.create();
    await rule.untilHour(12);
    await rule.annotate({ [OWNER]: 'ingestor' });
    await rule.edit(createAsOfSpec(18.5));
    await writeBehindItsBack(rule, [12, 13]);
    await rule.overwriteStatus(({ conditions }) =>
      toAdxMonStatus({
        conditions: conditions.map((entry) =>
          entry.type === CURSOR ? { ...entry, reason: 'ExecutionSuccessful', message: formatHour(14) } : entry,
        ),
      }),
    );
    await comeBack(rule);
    await rule.untilHour(18);
    expect(await rule.windows()).toEqual(listWindows(11, 18));
  });
});

describe.concurrent('more holes than a status can list', () => {
  test('stay owed, when only tags show the windows between them', async () => {
    const rule = await environment.create();
    const { writer } = (await rule.untilHour(12)).ledger;
    await rule.delete();
    await writeBehindItsBack(rule, listAlternateHours(13, 110), writer);
    await rule.create(createAsOfSpec(233.5));
    await rule.untilHour(233);
    expect(await rule.windows()).toEqual(listWindows(11, 233));
  });

  test('are all filled by one Skip', async () => {
    const rule = await environment.create();
    const { writer } = (await rule.untilHour(12)).ledger;
    const written = listAlternateHours(-197, 99);
    await writeBehindItsBack(rule, written, writer);
    await rule.overwriteStatus((status) => ({
      ...status,
      coverage: [...written.map((at) => createRange(at, at + 1)), ...status.coverage],
    }));
    await rule.edit(createBackfillSpec(-200, 11, { maxInFlight: 20 }));
    await rule.waitForBackfill('Completed');
    expect(await rule.windows()).toEqual(listWindows(-200, 12));
  });
});

describe.concurrent('a table', () => {
  test.for([
    ['that is dropped', false],
    ['that is dropped and made again', true],
  ])('%s is reported, and is not summed until it has been written again', async ([, isMadeAgain]) => {
    const raw = await createSamples(environment, 0, 12);
    const hourly = await createBackfilledRule({ body: sumOf(raw), ...createBackfillSpec(0, 4, { maxInFlight: 4 }) });
    await environment.database.run(`.drop table ${hourly.table}`);
    if (isMadeAgain) await environment.database.run(`.create table ${hourly.table} (Timestamp:datetime, Value:long)`);
    const warning = await waitUntil(async () => {
      const { body } = await environment.cluster.request('GET', `/api/v1/namespaces/${environment.namespace}/events`);
      return body.items.find((event) => event.reason === 'TableDropped' && event.involvedObject.name === hourly.name);
    });
    expect(warning).toMatchObject({
      type: 'Warning',
      message: expect.stringContaining(`${formatHour(0)} to ${formatHour(12)}`),
    });

    // The Skip request runs again by itself, and the later hours need another.
    const dependent = await environment.create({
      interval: '4h',
      dependsOn: [hourly.name],
      body: sumOf(hourly.table, '4h'),
      ...createBackfillSpec(4, 8),
    });
    await dependent.waitUntilStalled('DependencyUnreachable');
    await waitUntil(async () => (await querySums(hourly).catch(() => [])).length === 4);
    expect(dependent.writes()).toEqual([]);
    await hourly.edit(createBackfillSpec(0, 12, { requestId: 'again', maxInFlight: 12 }));
    await dependent.waitForBackfill('Completed');
    await dependent.untilHour(12);
    expect([await querySums(hourly), await querySums(dependent)]).toEqual([Array(12).fill(1), [4, 4]]);
  });
});
