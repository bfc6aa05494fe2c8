import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { installPlugin } from '../cli/plugin.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { generateCpuUsage } from '../sandbox/example-data.ts';
import { getCondition } from './support/rule.ts';
import { createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createAsOfSpec, HOUR, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: ['--late-rows-interval=3s'] });

test.for([
  [{ interval: '3mo', timeZone: 'America/Argentina/Buenos_Aires', offset: '-1mo' }, undefined],
  [{ interval: '1mo', timeZone: 'UTC', offset: '27d' }, undefined],
  [{ interval: '1d', timeZone: '', offset: '-1h30m' }, undefined],
  [{ timeZone: 'Europe/Olso' }, 'spec.timeZone'],
  [{ timeZone: 'Local' }, 'spec.timeZone'],
  [{ interval: '0mo' }, 'spec.interval'],
  [{ offset: '500ms' }, 'spec.offset'],
  [{ offset: '1mo' }, 'spec.offset'],
  [{ interval: '1mo', offset: '28d' }, 'spec.offset'],
] as const)('the API server checks %j', async ([spec, field]) => {
  const { status, body } = await environment.cluster.request(
    'POST',
    `${environment.rulesPath}?dryRun=All`,
    environment.manifest(spec),
  );
  expect([status, body.details?.causes[0].field], body.message).toEqual([field ? 422 : 201, field]);
});

// Oslo's clocks went forward on the 31st.
const MARCH = { startTime: '2024-02-29T23:00:00Z', endTime: '2024-03-31T22:00:00Z' };
const IN_MARCH = `where Timestamp >= datetime(${MARCH.startTime}) and Timestamp < datetime(${MARCH.endTime})`;
const ON_1_APRIL = createAsOfSpec(26 * 24 + 12.5);

const addSamples = (start, hours) =>
  generateCpuUsage(environment.database, Date.parse(start), Date.parse(start) + hours * HOUR);

function createExample(file, changes = {}) {
  const { metadata, spec } = parse(readFileSync(join(repositoryRoot, 'manifests/examples/calendar', file), 'utf8'));
  const backfill = { requestId: 'march', ...MARCH, maxInFlight: 4 };
  return environment.create({ ...spec, ...ON_1_APRIL, backfill, lateRows: { within: '10000d' }, ...changes }, metadata);
}

/** Kusto's own calendar groups the raw rows, so the operator's windows play no part in what is expected. */
async function expectRawTotals(rule, startOf) {
  const sorted = 'project Timestamp, Host, Samples, Total | sort by Timestamp asc, Host asc';
  const expected = await environment.database.run(`CpuUsage
    | extend Timestamp = datetime_local_to_utc(${startOf}(datetime_utc_to_local(Timestamp, 'Europe/Oslo')), 'Europe/Oslo')
    | ${IN_MARCH} | summarize Samples = count(), Total = sum(Value) by Timestamp, Host | ${sorted}`);
  expect(expected).not.toEqual([]);
  expect(await rule.rows(`| ${IN_MARCH} | ${sorted}`)).toEqual(expected);
}

test('the example chain equals the raw rows across a change of clocks, and again after late rows', async ({
  onTestFinished,
}) => {
  await addSamples('2024-02-29T21:00:00Z', 4);
  await addSamples('2024-03-30T20:00:00Z', 28);
  // Whole days keep most of the month cheap. The edit then leaves the last two days to hourly windows.
  const hourly = await createExample('hourly.yaml', {
    interval: '1d',
    timeZone: 'Europe/Oslo',
    ...createAsOfSpec(24 * 24 + 12.5),
    backfill: { requestId: 'march', ...MARCH, endTime: '2024-03-28T23:00:00Z' },
  });
  await hourly.waitForBackfill('Completed');
  await hourly.untilHour(23 * 24 + 23);
  await hourly.edit({ interval: '1h', timeZone: null, backfill: null, ...ON_1_APRIL });
  const [daily, monthly] = [await createExample('local-day.yaml'), await createExample('monthly.yaml')];
  expect((await daily.waitForBackfill('Completed')).totalWindows).toBe(31);
  expect((await monthly.waitForBackfill('Completed')).totalWindows).toBe(1);
  await expectRawTotals(daily, 'startofday');
  await expectRawTotals(monthly, 'startofmonth');
  expect((await daily.rows(`| ${IN_MARCH} | top 1 by Timestamp desc`))[0].Samples).toBe(23 * 60);
  for (const rule of [hourly, daily, monthly]) expect(getCondition(await rule.status(), 'BodyMistake')).toBeUndefined();

  // This hour is on the 31st in Oslo, and on the 30th in UTC.
  await addSamples('2024-03-30T23:00:00Z', 1);
  await hourly.until(({ staleWindows }) => staleWindows === 1);
  const plugin = installPlugin();
  onTestFinished(plugin.remove);
  const result = await plugin.run(['recompute', hourly.name, '--stale', '--downstream', '--wait'], {
    env: { KUBECONFIG: environment.cluster.kubeconfig },
  });
  expect(result, result.stdout + result.stderr).toMatchObject({ code: 0 });
  await expectRawTotals(daily, 'startofday');
  await expectRawTotals(monthly, 'startofmonth');
}, 400_000);

test('a rule that is moved to a time zone writes one short window, then local days', async () => {
  const rule = await environment.create({ interval: '1d', ...createAsOfSpec(24.5) });
  await rule.untilHour(24);
  await rule.edit({ timeZone: 'Asia/Tokyo', ...createAsOfSpec(63.5) });
  await rule.untilHour(63);
  expect(await rule.windows()).toEqual([createRange(0, 24), createRange(24, 39), createRange(39, 63)]);
});

test("a dependent whose days are not made of its upstream's hours is told so", async () => {
  const upstream = await environment.create();
  const dependent = await environment.create({ interval: '1d', timeZone: 'Asia/Kolkata', dependsOn: [upstream.name] });
  await dependent.until(({ conditions = [] }) =>
    conditions.some(({ message }) => message.includes('1d in Asia/Kolkata')),
  );
});
