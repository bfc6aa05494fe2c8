import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { EXAMPLE_FLAGS, EXAMPLE_WEEK, loadExampleData } from '../sandbox/example-data.ts';
import { getCondition } from './support/rule.ts';
import { createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: EXAMPLE_FLAGS, namespaces: [] });
const EXAMPLES_DIRECTORY = join(repositoryRoot, 'manifests/examples');
const TOTALS = 'Samples = count(), Total = sum(Value), Peak = max(Value)';

const buildRangeFilter = (start, end) => `where Timestamp >= datetime(${start}) and Timestamp < datetime(${end})`;
const IN_WEEK = buildRangeFilter(EXAMPLE_WEEK.start, EXAMPLE_WEEK.end);

async function apply(file = '') {
  expect(await environment.kubectl(['apply', '-f', join(EXAMPLES_DIRECTORY, file)])).toMatchObject({ code: 0 });
}

/** The table's rows in a range equal one aggregation of the raw rows. */
async function expectAggregation(table, inRange, aggregation, key = 'Host') {
  const sorted = `sort by Timestamp asc, ${key} asc`;
  const expected = await environment.database.run(`CpuUsage | ${inRange} | ${aggregation} | ${sorted}`);
  expect(expected).not.toEqual([]);
  expect(await environment.database.run(`${table} | ${inRange} | ${sorted}`)).toEqual(expected);
}

async function getFirstWindow(name) {
  const [{ startTime }] = (await environment.rule(name).waitUntilReady()).coverage;
  return buildRangeFilter(startTime, new Date(Date.parse(startTime) + 3_600_000).toISOString());
}

beforeAll(async () => {
  await loadExampleData(environment.database);
  await apply();
});

// In order: the edits change what the first examples wrote.
const CHECKS = {
  'basic.yaml': async () =>
    expectAggregation(
      'CpuPeak',
      await getFirstWindow('cpu-peak'),
      'summarize Peak = max(Value) by bin(Timestamp, 1h), Host',
    ),

  'criteria.yaml': async () =>
    expectAggregation(
      'CpuByRegion',
      await getFirstWindow('cpu-by-region'),
      'where Region == "eastus" | summarize Average = avg(Value) by bin(Timestamp, 1h), Region',
      'Region',
    ),

  'backfill.yaml': async () => {
    await environment.rule('cpu-hourly').waitForBackfill('Completed');
    await expectAggregation('CpuHourly', IN_WEEK, `summarize ${TOTALS} by bin(Timestamp, 1h), Host`);
  },

  'depends-on.yaml': async () => {
    await environment.rule('cpu-daily').waitForBackfill('Completed');
    await expectAggregation('CpuDaily', IN_WEEK, `summarize ${TOTALS} by bin(Timestamp, 1d), Host`);
  },

  'backdate.yaml': async () => {
    await environment.rule('cpu-percentiles').waitForBackfill('Completed');
    await expectAggregation(
      'CpuPercentiles',
      IN_WEEK,
      'summarize Median = percentile(Value, 50), P95 = percentile(Value, 95) by bin(Timestamp, 1d), Host',
    );
    const days = Array.from({ length: 7 }, (_, i) => Date.parse(EXAMPLE_WEEK.start) + i * 86_400_000);
    expect(environment.database.extents('CpuPercentiles').map(({ createdOn }) => createdOn)).toEqual(
      expect.arrayContaining(days),
    );
  },

  'edits/columns.yaml': async () => {
    const old = `CpuPeak | ${await getFirstWindow('cpu-peak')} | sort by Host asc`;
    const before = await environment.database.run(old);
    await apply('edits/columns.yaml');
    await environment.rule('cpu-peak').waitForBackfill('Completed');
    await expectAggregation(
      'CpuPeak',
      buildRangeFilter('2026-01-05T00:00:00Z', '2026-01-05T06:00:00Z'),
      'summarize Peak = max(Value) by bin(Timestamp, 1h), Region, Host',
    );
    expect(await environment.database.run(old)).toEqual(before.map((row) => ({ ...row, Region: '' })));
  },

  'edits/replace.yaml': async () => {
    await apply('edits/replace.yaml');
    await environment.rule('cpu-hourly').waitForBackfill('Completed');
    await expectAggregation(
      'CpuHourly',
      buildRangeFilter('2026-01-06', '2026-01-07'),
      `where Value > 0 | summarize ${TOTALS} by bin(Timestamp, 1h), Host`,
    );
    await expectAggregation(
      'CpuHourly',
      buildRangeFilter('2026-01-07', EXAMPLE_WEEK.end),
      `summarize ${TOTALS} by bin(Timestamp, 1h), Host`,
    );
  },
};

test.for(Object.keys(CHECKS))('%s writes what one aggregation of the raw rows gives', (file) => CHECKS[file]());

test('every example has a check above, and none draws a warning', async () => {
  expect(
    readdirSync(EXAMPLES_DIRECTORY, { recursive: true, encoding: 'utf8' })
      // calendar.test.ts checks its own.
      .filter((file) => file.endsWith('.yaml') && !file.startsWith('calendar'))
      .sort(),
  ).toEqual(Object.keys(CHECKS).sort());
  const { items } = (await environment.cluster.request('GET', environment.rulesPath)).body;
  expect(items.flatMap(({ status }) => getCondition(status, 'BodyMistake') ?? [])).toEqual([]);
});
