// Failures whose permanence Kusto reports wrongly: query limits, and outages of a remote cluster.
import { describe, expect, test } from 'vitest';
import { createSamples, createReplaceSpec, sumOf, querySums } from './support/samples.ts';
import { SHORT_SETTLE, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createBackfillSpec, formatHour, createRange } from './support/time.ts';

const LIMIT_ERROR = 'Partial query failure: the join exceeded its memory budget (E_RUNAWAY_QUERY).';
const REMOTE_ERROR = "Semantic error: Errors occurred while resolving remote entities. Failed to resolve name 'Orders'";

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [SHORT_SETTLE] });

/** Hours 0 to 4 are written as 1 each, and their sources now sum to 11. */
async function createStaleRule() {
  const source = await createSamples(environment, 0, 4);
  const rule = await environment.create({ body: sumOf(source), ...createBackfillSpec(0, 4, { maxInFlight: 4 }) });
  await rule.waitForBackfill('Completed');
  await rule.waitUntilReady();
  await environment.database.insert(
    source,
    [0, 1, 2, 3].map((index) => ({ Timestamp: formatHour(index), Region: 'east', Value: 10 })),
  );
  return rule;
}

const failComparisons = (table: string, reason: string) =>
  environment.kusto.faultRequests(
    { refuse: 400, reason },
    { text: new RegExp(`table\\("${table}"\\)[^]*StrayRows`), times: Infinity },
  );

describe.concurrent('a backfill', () => {
  test('fails a window that keeps exceeding a limit, and writes the others', async () => {
    const rule = environment.draft(createBackfillSpec(0, 3, { maxInFlight: 3 }));
    rule.fault({ state: 'Failed', shouldRetry: true, reason: LIMIT_ERROR }, 1, Infinity);
    await rule.create();
    expect(await rule.waitForBackfill('Failed')).toMatchObject({
      completedWindows: 2,
      failedRanges: [createRange(1, 2)],
      failure: LIMIT_ERROR,
    });
    expect(rule.writes(1)).toHaveLength(5);
  });

  test('reports an operation that failed for a remote entity, and completes after the outage', async () => {
    const rule = environment.draft(createBackfillSpec(0, 2));
    const outage = rule.fault({ state: 'Failed', shouldRetry: false, reason: REMOTE_ERROR }, 0, Infinity);
    await rule.create();
    await rule.until((status) => status.backfill.message.includes("'Orders'"));
    outage.release();
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 2 });
  });
});

describe.concurrent('a Replace', () => {
  test('fails and deletes nothing if its check keeps exceeding a limit', async () => {
    const rule = await createStaleRule();
    failComparisons(rule.table, LIMIT_ERROR);
    await rule.edit(createBackfillSpec(1, 3, createReplaceSpec()));
    expect((await rule.waitForBackfill('Failed')).message).toMatch(/could not be checked.*E_RUNAWAY_QUERY/);
    expect(await querySums(rule)).toEqual([1, 1, 1, 1]);
  });

  test('completes after a remote outage has failed its check', async () => {
    const rule = await createStaleRule();
    const outage = failComparisons(rule.table, REMOTE_ERROR);
    await rule.edit(createBackfillSpec(1, 3, createReplaceSpec()));
    await rule.until((status) => status.backfill.message.includes("'Orders'"));
    outage.release();
    await rule.waitForBackfill('Completed');
    expect(await querySums(rule)).toEqual([1, 11, 11, 1]);
  });
});
