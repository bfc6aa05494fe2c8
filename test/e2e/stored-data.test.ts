// What an earlier release left in Kubernetes and in Kusto must still mean the same.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { parse } from 'yaml';
import { NO_LEASE, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import { formatIso } from './support/time.ts';

const environment = createSharedEnvironment();
const {
  rule: stored,
  columns,
  extents,
} = parse(readFileSync(join(import.meta.dirname, 'fixtures/stored-0.1.0.yaml'), 'utf8'));
const { name, annotations, generation } = stored.metadata;
const rule = environment.rule(name, stored.spec.table);
const INTERVAL_MS = 28 * 86_400_000;

const startOperator = () => environment.start([NO_LEASE, SHORT_SETTLE, '--cluster-labels=region=eastus']);

function listWindowsBetween(from, to) {
  const starts = Array.from(
    { length: (Date.parse(to) - Date.parse(from)) / INTERVAL_MS },
    (_, i) => Date.parse(from) + i * INTERVAL_MS,
  );
  return starts.map((start) => ({ startTime: formatIso(start), endTime: formatIso(start + INTERVAL_MS) }));
}

beforeEach(async () => {
  await environment.database.run(`.create table ${rule.table} (${columns})`);
  for (const { tag, startTime, endTime } of extents) {
    await environment.database.run(
      `.set-or-append ${rule.table} with (tags='["${tag}"]') <| print datetime(${startTime}), datetime(${endTime}) - 1tick, 'eastus', 1`,
    );
  }
  await environment.create(
    { ...stored.spec, maxWindowsPerCommand: undefined, name: 'generation 1' },
    { name, annotations },
  );
});

afterEach(async () => {
  await environment.operator.stop();
  await environment.cluster.request('DELETE', environment.rulesPath);
  await environment.database.run(`.drop table ${rule.table}`);
  await environment.database.run('.drop table SummaryRuleLog');
});

test('a stored rule resumes where it was, repeats nothing, and enters the log by itself', async () => {
  // The API server sets the generation, so it is counted up by edits of an ignored field.
  for (let next = 2; next <= generation; next++)
    await rule.edit({ name: next < generation ? `generation ${next}` : null });
  expect((await rule.overwriteStatus(() => stored.status)).status).toEqual(stored.status);
  await startOperator();

  expect(await rule.waitForBackfill('Completed')).toMatchObject({ requestId: 'history', completedWindows: 8 });
  const doubtful = stored.status.attempts.find(({ unknown }) => unknown);
  await rule.until(({ completeThrough }) => completeThrough === doubtful.startTime);
  expect(await rule.waitUntilStalled('OutcomeUnknown')).toContain(doubtful.id);
  await rule.annotate({ 'adx-mon.azure.com/resolve': `${doubtful.id}=retry` });

  const { completeThrough, skipped } = await rule.waitUntilReady();
  expect(skipped).toEqual(stored.status.skipped);
  const written = (await rule.windows()).filter(({ startTime }) => startTime < completeThrough);
  expect(written).toEqual([
    ...listWindowsBetween(stored.spec.backfill.startTime, skipped[0].startTime),
    ...listWindowsBetween(skipped[0].endTime, completeThrough),
  ]);
  expect(
    rule.writes().filter(({ window }) => extents.some(({ startTime }) => startTime === formatIso(window.start))),
  ).toEqual([]);
  expect(await rule.rows('| summarize by Place')).toEqual([{ Place: 'eastus' }]);

  // Only the log can now tell a new rule of the skipped time, the ended request and the renamed column.
  await rule.delete();
  environment.database.dropTags(rule.table);
  const renamed = await environment.create({
    ...stored.spec,
    backfill: { ...stored.spec.backfill, onExisting: 'Append' },
  });
  await renamed.waitForBackfill('Completed');
  expect((await renamed.waitUntilReady()).skipped).toEqual(stored.status.skipped);
  expect((await rule.windows()).filter(({ startTime }) => startTime < completeThrough)).toEqual(written);
  expect(environment.database.columns(rule.table).map((column) => column.name)).not.toContain('Region');
});

test('its tags alone keep a re-created rule from repeating a window', async () => {
  await startOperator();
  await rule.waitForBackfill('Completed');
  const { startTime, endTime } = stored.spec.backfill;
  expect((await rule.windows()).filter((window) => window.startTime < endTime)).toEqual(
    listWindowsBetween(startTime, endTime),
  );
});
