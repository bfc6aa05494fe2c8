import { afterAll, describe, expect, test } from 'vitest';
import { installPlugin } from '../cli/plugin.ts';
import { createSharedEnvironment, SHORT_SETTLE, STRONG_CONSISTENCY } from './support/environment.ts';
import { IN_WINDOW, sumOf } from './support/samples.ts';
import { createBackfillSpec, createRange, formatHour, HOUR } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [SHORT_SETTLE] });
const plugin = installPlugin();
afterAll(plugin.remove);

const [FROM, TO] = [-2000, 8];
const WINDOW_COUNT = TO - FROM;
const REPLACE = { requestId: 'again', onExisting: 'Replace' };
let serial = 0;

/** A rule that fills `FROM` to `TO`. Its source has two rows of value 1 in each hour, but for every seventh. */
async function draftRule(spec = () => ({})) {
  const raw = `Scanned${++serial}`;
  await environment.database.run(`.set-or-append ${raw} <|
    range Timestamp from datetime(${formatHour(FROM)}) to datetime(${formatHour(12)}) step 30m
    | where (tolong(Timestamp - datetime(${formatHour(FROM)})) / tolong(1h)) % 7 != 3 | extend Value = 1`);
  const fields = { maxWindowsPerCommand: undefined, body: sumOf(raw), ...createBackfillSpec(FROM, TO), ...spec(raw) };
  return { rule: environment.draft(fields), raw };
}

async function createFilledRule(spec?) {
  const { rule, raw } = await draftRule(spec);
  await rule.create();
  await rule.waitForBackfill('Completed');
  await rule.waitUntilReady();
  return { rule, raw };
}

const filterRange = (from, to) =>
  `| where Timestamp >= datetime(${formatHour(from)}) and Timestamp < datetime(${formatHour(to)})`;
const getTotals = async (table, from = FROM, to = TO) =>
  (await environment.database.run(`${table} ${filterRange(from, to)} | summarize Rows = count(), Sum = sum(Value)`))[0];
const countUpdates = (rule) => rule.writes().filter(({ kind }) => kind === 'TableUpdate').length;
const createDoubledBody = (raw, size?) => sumOf(raw, size).replace('sum(Value)', 'sum(Value) * 2');
const waitForRecompute = (rule) =>
  rule.until(({ endedRequests, repairs }) => endedRequests.length > 1 && repairs === undefined, 'the recompute to end');
const requestRecompute = (rule, request) =>
  rule.annotate({ 'adx-mon.azure.com/recompute': JSON.stringify([{ id: 'fix', ...request }]) });

describe.concurrent('a range scan', () => {
  test('fills, replaces and verifies thousands of windows in a few commands', async () => {
    const { rule, raw } = await createFilledRule();
    const source = await getTotals(raw);
    expect(await getTotals(rule.table)).toEqual({ Rows: source.Rows / 2, Sum: source.Sum });
    expect(rule.writes().length).toBeLessThan(12);

    await rule.edit({ body: createDoubledBody(raw), ...createBackfillSpec(FROM, TO, REPLACE) });
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: WINDOW_COUNT });
    expect(await getTotals(rule.table)).toEqual({ Rows: source.Rows / 2, Sum: 2 * source.Sum });
    expect(countUpdates(rule)).toBeLessThan(12);

    await environment.database.insert(raw, [{ Timestamp: formatHour(-1000), Value: 5 }]);
    const range = ['--from', formatHour(FROM), '--to', formatHour(TO)];
    const flags = ['-o', 'json', `--kusto-endpoints=Metrics=${environment.kusto.url}`];
    const env = { KUBECONFIG: environment.cluster.kubeconfig };
    const { stdout } = await plugin.runThroughKubectl(['verify', rule.name, ...range, ...flags], { env });
    expect(JSON.parse(stdout).items).toMatchObject([{ windows: WINDOW_COUNT, findings: [createRange(-1000, -999)] }]);
  });

  test("keeps each rewrite within one of the fill's row counts, or to whole ones", async () => {
    const { rule, raw } = await createFilledRule(() => ({ maxWindowsPerCommand: 700 }));
    const fills = rule.writes().map(({ window }) => window);
    await rule.edit({
      body: createDoubledBody(raw),
      maxWindowsPerCommand: 450,
      ...createBackfillSpec(FROM, TO, REPLACE),
    });
    await rule.waitForBackfill('Completed');
    const findCutFill = (time) => fills.find(({ start, end }) => start < time && time < end);
    const straddling = rule
      .writes()
      .filter(({ window: { start, end } }) =>
        [findCutFill(start), findCutFill(end)].some((fill) => fill && (start < fill.start || fill.end < end)),
      );
    expect([straddling.map(({ window }) => window), countUpdates(rule) < 16]).toEqual([[], true]);
  });

  test('names a bad window, and writes the others', async () => {
    const { rule, raw } = await draftRule();
    const fault = rule.fault({ state: 'BadInput', reason: 'Bad value.' }, -700, Infinity);
    await rule.create();
    expect(await rule.waitForBackfill('Failed')).toMatchObject({
      completedWindows: WINDOW_COUNT - 1,
      failedRanges: [createRange(-700, -699)],
    });
    expect(Math.max(...fault.hits.map(({ window }) => window.end - window.start))).toBeGreaterThan(200 * HOUR);
    expect((await getTotals(rule.table)).Sum).toBe((await getTotals(raw)).Sum - 2);
  });

  test('keeps the rows of just those windows whose source rows are gone', async () => {
    const { rule, raw } = await createFilledRule();
    const lost = await getTotals(raw, -503, -500);
    await environment.database.run(`.delete table ${raw} records <| ${raw} ${filterRange(-503, -500)}`);
    await rule.edit({ body: createDoubledBody(raw), ...createBackfillSpec(FROM, TO, REPLACE) });
    await rule.until(({ backfill }) => ['Completed', 'Failed'].includes(backfill.phase));
    expect((await getTotals(rule.table, -503, -500)).Sum).toBe(lost.Sum);
    expect((await getTotals(rule.table)).Sum).toBe(2 * (await getTotals(raw)).Sum + lost.Sum);
    expect(countUpdates(rule)).toBeLessThan(12);
  });

  test('keeps a window that shrinks while a lookup table is empty, although its block grows', async () => {
    const createBody = (raw) => `${sumOf(raw)} | join kind=leftanti ${raw}Excluded on Value`;
    const { rule, raw } = await draftRule((table) => ({ body: createBody(table), ...createBackfillSpec(-300, TO) }));
    await environment.database.run(`.create table ${raw}Excluded (Value:long)`);
    await rule.create();
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    // The new body has two rows for each window but one, and none for that one.
    const body = `${raw} | where ${IN_WINDOW} | where bin(Timestamp, 1h) != datetime(${formatHour(-102)})
      | join kind=leftanti ${raw}Excluded on Value`;
    await rule.edit({ body, ...createBackfillSpec(-300, TO, REPLACE) });
    await rule.until(
      ({ backfill }) => backfill.requestId === 'again' && ['Completed', 'Failed'].includes(backfill.phase),
    );
    expect(await getTotals(rule.table, -103, -100)).toEqual({ Rows: 5, Sum: 6 });
  });

  test('deletes no row that the rule did not write', async () => {
    const { rule, raw } = await createFilledRule();
    await environment.database.insert(rule.table, [{ Timestamp: formatHour(-300), Value: 1000 }]);
    await rule.edit({ body: createDoubledBody(raw), ...createBackfillSpec(FROM, TO, REPLACE) });
    expect((await rule.waitForBackfill('Failed')).message).toContain('where this rule wrote');
    expect(await rule.rows('| where Value == 1000')).toHaveLength(1);
  });

  test('rewrites time of another interval and time column', async () => {
    const { rule, raw } = await createFilledRule((table) => ({ interval: '4h', body: sumOf(table, '4h') }));
    const body = `${raw} | where ${IN_WINDOW} | summarize Value = sum(Value) by Hour = bin(Timestamp, 1h)`;
    await rule.edit({ interval: '1h', body, ...createBackfillSpec(FROM, TO, REPLACE) });
    await rule.waitForBackfill('Completed');
    const source = await getTotals(raw);
    expect(await getTotals(`${rule.table} | extend Timestamp = coalesce(Hour, Timestamp)`)).toEqual({
      Rows: source.Rows / 2,
      Sum: source.Sum,
    });
    expect(countUpdates(rule)).toBeLessThan(12);
  });

  test.for([-40, FROM])(
    'rewrites from hour %i on a longer interval, whose windows cross the counted ranges',
    async (from) => {
      const { rule, raw } = await createFilledRule(() => createBackfillSpec(from, TO));
      await rule.edit({ interval: '2h', body: sumOf(raw, '2h'), ...createBackfillSpec(from, TO, REPLACE) });
      await rule.waitForBackfill('Completed');
      expect(await getTotals(rule.table, from)).toEqual({
        Rows: (TO - from) / 2,
        Sum: (await getTotals(raw, from)).Sum,
      });
    },
  );

  test('leaves one window open to a recompute, by a predicate that fits only single windows', async () => {
    const { rule, raw } = await createFilledRule();
    await environment.database.insert(raw, [{ Timestamp: formatHour(-400), Value: 5 }]);
    await requestRecompute(rule, { ...createRange(-400, -399), replaceWhere: 'Timestamp == _startTime' });
    await waitForRecompute(rule);
    expect((await getTotals(rule.table)).Sum).toBe((await getTotals(raw)).Sum);
  });

  test('passes over time that a recompute finds right', async () => {
    const { rule, raw } = await createFilledRule((table) => ({ body: sumOf(table).replace('sum(Value)', 'count()') }));
    await environment.database.insert(raw, [{ Timestamp: formatHour(TO - 1), Value: 1 }]);
    const before = await rule.status();
    await requestRecompute(rule, createRange(FROM, TO));
    const { ledger } = await waitForRecompute(rule);
    expect((await getTotals(rule.table)).Sum).toBe((await getTotals(raw)).Rows);
    expect([countUpdates(rule), ledger.revision - before.ledger.revision < 40]).toEqual([1, true]);
  });

  test('is not used if it gives other rows than its windows', async () => {
    // A column hides the variable of its name, which no analysis of the text can see.
    const { rule, raw } = await draftRule(() => createBackfillSpec(-300, TO));
    await environment.database.run(`.set-or-append ${raw}Steps <| ${raw} | extend Step = 1d`);
    await rule.create({
      body: `let Step = 1h; ${raw}Steps | where ${IN_WINDOW} | summarize Value = sum(Value) by bin(Timestamp, Step)`,
    });
    await rule.waitForBackfill('Completed');
    expect(rule.writes().every(({ windows }) => windows.every(({ start, end }) => end - start === HOUR))).toBe(true);
    expect(environment.operator.output.join()).toContain('keeps a leg for each window');
  });
});
