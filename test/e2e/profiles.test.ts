// A rule's life under every answer that Kusto may give. Each step is judged on rows, against the raw data.
import { afterAll, describe, expect, test } from 'vitest';
import { installPlugin } from '../cli/plugin.ts';
import { PROFILES } from '../sandbox/kusto/behaviors.ts';
import { createSamples, sumOf } from './support/samples.ts';
import { waitUntil, NO_LEASE, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, createRange } from './support/time.ts';

const FLAGS = [NO_LEASE, SHORT_SETTLE, '--late-rows-interval=2s'];
const sharedEnvironment = createSharedEnvironment();
const plugin = installPlugin();
afterAll(() => plugin.remove());

/** Expects the rule's table to hold exactly the hourly sums of `rawTable` in these ranges. */
async function expectRawSums(rule, rawTable, ...ranges) {
  const filter = ranges
    .map(({ startTime, endTime }) => `(Timestamp >= datetime(${startTime}) and Timestamp < datetime(${endTime}))`)
    .join(' or ');
  const expected = await rule.site.database.run(
    `${rawTable} | where ${filter} | summarize Value = sum(Value) by bin(Timestamp, 1h) | sort by Timestamp asc`,
  );
  expect(expected).not.toEqual([]);
  expect(await rule.rows('| sort by Timestamp asc')).toEqual(expected);
}

describe.concurrent('the table equals the query', () => {
  test.for(PROFILES)('under profile %#', async (profile, context) => {
    const environment = await sharedEnvironment.another(context, { ...profile, runTimeMs: 50 });
    const { kusto, database } = environment;
    const operator = await environment.start(FLAGS);
    const rawTable = await createSamples(environment, 0, 15);
    // Hour 4 is an empty window.
    await database.run(`.delete table ${rawTable} records <| ${rawTable} | where hourofday(Timestamp) == 4`);

    // The rule creates its table, and writes its first live window.
    const rule = await environment.create({ body: sumOf(rawTable), maxWindowsPerCommand: 2 });
    await rule.untilHour(12);
    await expectRawSums(rule, rawTable, createRange(11, 12));

    // The next window is throttled. Its retry is reported as abandoned, although it commits.
    kusto.settings.otherIngestions = kusto.settings.capacity;
    await rule.edit(createAsOfSpec(13.5));
    await waitUntil(() => rule.writes(12).length > 0, 'a throttled write');
    rule.fault({ state: 'Abandoned', commits: true }, 12);
    kusto.settings.otherIngestions = 0;
    await rule.untilHour(13);
    await expectRawSums(rule, rawTable, createRange(11, 13));

    // The operator crashes in a backfill before the reply to a write, and Kusto forgets the ids of its operations.
    const lostReply = rule.fault({ reply: 'hang' }, 2);
    await rule.edit(createBackfillSpec(0, 8));
    await waitUntil(() => lostReply.hits[0]?.committed, 'the write whose reply is lost');
    await operator.stop('SIGKILL');
    kusto.forgetOperations();
    await environment.start(FLAGS);
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 8 });
    await rule.edit(createAsOfSpec(15.5));
    await rule.untilHour(15);
    await expectRawSums(rule, rawTable, createRange(0, 8), createRange(11, 15));

    // A late row makes its window stale, verify reports it, and a recompute repairs it.
    const verifyBackfill = () =>
      plugin.run(
        [
          'verify',
          rule.name,
          '-n',
          environment.namespace,
          `--kusto-endpoints=Metrics=${kusto.url}`,
          `--from=${formatHour(0)}`,
          `--to=${formatHour(8)}`,
        ],
        { env: { KUBECONFIG: environment.cluster.kubeconfig } },
      );
    await database.insert(rawTable, [{ Timestamp: formatHour(6.25), Region: 'east', Value: 10 }]);
    expect((await rule.waitForReason('Stale')).stale).toEqual([createRange(6, 7)]);
    expect(await verifyBackfill()).toMatchObject({ code: 1, stdout: expect.stringContaining(formatHour(6)) });
    await rule.annotate({ 'adx-mon.azure.com/recompute': JSON.stringify([{ id: 'late', ...createRange(6, 7) }]) });
    await rule.waitUntilReady();
    await expectRawSums(rule, rawTable, createRange(0, 8), createRange(11, 15));
    expect(await verifyBackfill()).toMatchObject({ code: 0 });
  });
});
