// Rewrites after an edit, after an upgrade, and after a source has lost rows.
import { describe, expect, test } from 'vitest';
import { createSharedEnvironment, NO_LEASE, SHORT_SETTLE } from './support/environment.ts';
import { getCondition } from './support/rule.ts';
import { createReplaceSpec, createSamples, IN_WINDOW, querySums, sumOf } from './support/samples.ts';
import { createBackfillSpec, createRange, formatHour } from './support/time.ts';

const environment = createSharedEnvironment({ flags: [SHORT_SETTLE] });
const REPLACE = createReplaceSpec('again', '');
const fillList = (length, value) => Array.from({ length }, () => value);

async function createBackfilledRule(createSpec, { site = environment, from = 0, to = 8 } = {}) {
  const raw = await createSamples(site, from, to);
  const rule = await site.create({ maxWindowsPerCommand: 0, ...createBackfillSpec(from, to), ...createSpec(raw) });
  await rule.waitForBackfill('Completed');
  await rule.waitUntilReady();
  return { rule, raw };
}

async function recompute(rule, from, to) {
  const { endedRequests } = await rule.status();
  await rule.annotate({
    'adx-mon.azure.com/recompute': JSON.stringify([{ id: `${from}-${to}`, ...createRange(from, to) }]),
  });
  return rule.until((status) => status.endedRequests.length > endedRequests.length && !status.repairs);
}

describe.concurrent('versions', () => {
  test('a Replace deletes by the time column that wrote the rows', async () => {
    const { rule, raw } = await createBackfilledRule((table) => ({ body: sumOf(table) }));
    await rule.edit({ body: `${sumOf(raw)} | project-rename Hour = Timestamp`, ...createBackfillSpec(0, 4, REPLACE) });
    await rule.waitForBackfill('Completed');
    expect(await rule.rows('| summarize Old = countif(isnotnull(Timestamp)), New = countif(isnotnull(Hour))')).toEqual([
      { Old: 4, New: 4 },
    ]);
    expect((await rule.status()).outdated[0]).toEqual(createRange(4, 8));
  });

  test('a Replace of one hour rewrites the whole window of a longer earlier interval', async () => {
    const { rule, raw } = await createBackfilledRule((table) => ({ interval: '4h', body: sumOf(table, '4h') }));
    await rule.edit({ interval: '1h', body: sumOf(raw), ...createBackfillSpec(5, 6, REPLACE) });
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ progress: '4/4', widenedRange: createRange(4, 8) });
    expect(await querySums(rule)).toEqual([4, 1, 1, 1, 1]);
  });

  test('time with no recorded version is recomputed on the grid that the log shows', async (context) => {
    const site = await environment.another(context);
    await site.start([SHORT_SETTLE, NO_LEASE]);
    const { rule, raw } = await createBackfilledRule((table) => ({ interval: '4h', body: sumOf(table, '4h') }), {
      site,
    });
    await site.operator.stop();
    await rule.overwriteStatus((status) => ({ ...status, ledger: { ...status.ledger, version: undefined } }));
    await rule.edit({ interval: '1h', body: sumOf(raw) });
    await site.start([SHORT_SETTLE, NO_LEASE]);
    expect((await recompute(rule, 5, 6)).outdated).not.toContainEqual(createRange(0, 8));
    expect(await querySums(rule)).toEqual([4, 1, 1, 1, 1]);
  });

  test('a change to a stored function makes time outdated', async () => {
    const define = (factor) =>
      environment.database.run(`.create-or-alter function Scale(value:long) { value * ${factor} }`);
    await define(1);
    const { rule } = await createBackfilledRule((table) => ({ body: `${sumOf(table)} | extend Value = Scale(Value)` }));
    await define(2);
    expect((await rule.until(({ outdated }) => outdated)).outdated[0]).toEqual(createRange(0, 8));
    await recompute(rule, 0, 8);
    expect(await querySums(rule)).toEqual(fillList(8, 2));
  });

  test('rows stay while a lookup table is empty', async () => {
    await environment.database.run('.set-or-append Owners <| print Region = "east"');
    const { rule } = await createBackfilledRule((table) => ({
      body: `${table} | where ${IN_WINDOW} | join kind=inner Owners on Region | summarize Value = sum(Value) by bin(Timestamp, 1h)`,
    }));
    await environment.database.run('.delete table Owners records <| Owners | where true');
    expect((await recompute(rule, 0, 8)).repairProblem.reason).toContain('while table Owners is empty');
    expect(await querySums(rule)).toEqual(fillList(8, 1));
  });

  test('a recompute joins nearby changed windows', async () => {
    const { rule, raw } = await createBackfilledRule((table) => ({ body: sumOf(table) }), { from: -70 });
    const changedHours = Array.from({ length: 39 }, (_, index) => 2 * index - 70);
    await environment.database.insert(
      raw,
      changedHours.map((hour) => ({ Timestamp: formatHour(hour), Region: 'east', Value: 1 })),
    );
    await recompute(rule, -70, 8);
    expect(await querySums(rule)).toEqual(changedHours.flatMap(() => [2, 1]));
    expect(rule.writes().filter(({ kind }) => kind === 'TableUpdate').length).toBeLessThanOrEqual(8);
  });

  test("a backfill past the source's retention writes the rest and fails, unless it has acceptLoss", async () => {
    const raw = await createSamples(environment, 4, 13);
    await environment.database.run(`.alter table ${raw} policy retention '{"SoftDeletePeriod":"30.00:00:00"}'`);
    const body = `${raw} | where ${IN_WINDOW} | summarize Value = count() | extend Timestamp = _startTime`;
    const rule = await environment.create({ body, ...createBackfillSpec(2, 7) });
    expect(await rule.waitForBackfill('Failed')).toMatchObject({ expiredWindows: 3, progress: '2/5 failed' });
    const history = `| where Timestamp < datetime(${formatHour(7)})`;
    expect(await querySums(rule, history)).toEqual([1, 1]);
    await rule.edit(createBackfillSpec(2, 7, { requestId: 'regardless', acceptLoss: true }));
    await rule.waitForBackfill('Completed');
    expect(await querySums(rule, history)).toEqual([0, 0, 1, 1, 1]);
  });

  test('a Skip request runs again for a new table, and an Append request does not show as Completed', async () => {
    for (const [onExisting, rowCount] of [
      ['Skip', 8],
      ['Append', 0],
    ]) {
      const { rule } = await createBackfilledRule((table) => ({
        body: sumOf(table),
        ...createBackfillSpec(0, 8, { onExisting }),
      }));
      rule.table += 'Moved';
      await rule.edit({ table: rule.table });
      const status = await rule.until(
        ({ ledger, columns, backfill }) =>
          ledger?.table === rule.table && columns && /Completed|Failed/.test(backfill?.phase),
      );
      expect(getCondition(status, 'Backfill').status).toBe(rowCount > 0 ? 'True' : 'False');
      expect(await querySums(rule)).toEqual(fillList(rowCount, 1));
    }
  });
});
