// Runs the commands that `verify` and `status` print, as printed, against the operator.
import { afterAll, describe, expect, test } from 'vitest';
import { CURSOR } from '../e2e/support/adx-mon.ts';
import { createSharedEnvironment, SHORT_SETTLE, waitUntil, STRONG_CONSISTENCY } from '../e2e/support/environment.ts';
import { getCondition, OWNER } from '../e2e/support/rule.ts';
import { createSamples, IN_WINDOW, querySums, sumOf } from '../e2e/support/samples.ts';
import { createAsOfSpec, createBackfillSpec, createRange, formatHour } from '../e2e/support/time.ts';
import { runProcess } from '../sandbox/processes.ts';
import { installPlugin } from './plugin.ts';

const environment = createSharedEnvironment({
  kusto: STRONG_CONSISTENCY,
  flags: [SHORT_SETTLE, '--cluster-labels=region=east'],
});
const plugin = installPlugin();
afterAll(() => plugin.remove());

const formatRangeFlags = (from, to) => ['--from', formatHour(from), '--to', formatHour(to)];
const runPlugin = (...args) => plugin.run(args, { env: environment.cluster.env });
const runVerify = (rule, ...flags) => runPlugin('verify', rule.name, ...formatRangeFlags(0, 4), ...flags);
const extractCommands = ({ stdout }) => stdout.match(/(?<=^ +)kubectl summaryrule .*/gm) ?? [];
const deleteRows = (table, filter = 'true') =>
  environment.database.run(`.delete table ${table} records <| ${table} | where ${filter}`);
const insertSample = (table, hour) =>
  environment.database.insert(table, [{ Timestamp: formatHour(hour), Region: 'east', Value: 10 }]);

async function runPrintedCommands(output) {
  const commands = extractCommands(output);
  expect(commands, output.stdout + output.stderr).not.toEqual([]);
  for (const command of commands) {
    const env = { ...plugin.env, KUBECONFIG: environment.cluster.kubeconfig };
    const { code, stderr } = await runProcess('sh', ['-c', command], { env });
    expect(code, `${command}\n${stderr}`).toBe(0);
  }
  return commands.join('\n');
}

/** Expects `summary` from verify, runs its commands, and expects the table to equal the query. Returns the commands. */
async function verifyAndRepair(rule, summary, code = 1) {
  const output = await runVerify(rule);
  expect(output).toMatchObject({ code, stdout: expect.stringContaining(`compared: ${summary}.`) });
  expect(output.stderr).not.toContain('a check failed');
  const commands = await runPrintedCommands(output);
  expect(await runVerify(rule, '--strict')).toMatchObject({ code: 0, stdout: expect.stringContaining('equals') });
  return commands;
}

function waitForLoggedRows(rule, rowCount) {
  const query = `SummaryRuleLog | where Kind == "Command" and Table == "${rule.table}"
    | summarize Rows = max(RowsWritten) by ClientRequestId | summarize Rows = sum(Rows)`;
  return waitUntil(async () => (await environment.database.run(query))[0].Rows >= rowCount);
}

/** A rule that has written hours 0 to 4 from samples of two regions. */
async function createWrittenRule(interval = '1h') {
  const source = await createSamples(environment, 0, 4, ['east', 'west']);
  const spec = { interval, body: sumOf(source, interval), maxWindowsPerCommand: undefined };
  const rule = await environment.create({ ...spec, ...createBackfillSpec(0, 4) });
  await rule.waitForBackfill('Completed');
  await waitForLoggedRows(rule, interval === '1h' ? 4 : 1);
  return { rule, source };
}

/** A rule that filters by a label, and whose table has rows of another writer: hour 1 differs, and hour 2 is doubled. */
async function createRuleWithForeignRows(metadata = {}) {
  const source = await createSamples(environment, 0, 4);
  const body = `${source} | where ${IN_WINDOW} and Region == _region | summarize Value = sum(Value) by bin(Timestamp, 1h), Region`;
  const rule = environment.draft({ body }, metadata);
  await environment.database.run(`.create table ${rule.table} (Timestamp:datetime, Region:string, Value:long)`);
  const rows = [0, 1, 2, 2].map((hour) => ({ Timestamp: formatHour(hour), Region: 'east', Value: hour === 1 ? 5 : 1 }));
  await environment.database.insert(rule.table, rows);
  return rule.create();
}

describe.concurrent('the printed commands repair', () => {
  test('missing time', async () => {
    const rule = await environment.create({ body: sumOf(await createSamples(environment, 0, 4)) });
    await rule.waitUntilReady();
    await verifyAndRepair(rule, '4 missing');
  });

  test('different and purged time', async () => {
    const { rule, source } = await createWrittenRule();
    await insertSample(source, 0.25);
    await deleteRows(rule.table, `Timestamp == datetime(${formatHour(2)})`);
    expect(await verifyAndRepair(rule, '1 missing, 1 different')).not.toMatch(/--replace-where|--accept-loss/);
    expect(await querySums(rule)).toEqual([12, 2, 2, 2]);
  });

  test('time that an Append request doubled', async () => {
    const { rule } = await createWrittenRule();
    await runPlugin('backfill', rule.name, ...formatRangeFlags(1, 3), '--on-existing', 'Append', '--wait');
    await waitForLoggedRows(rule, 6);
    await verifyAndRepair(rule, '2 doubled');
  });

  test('time that another writer doubled, once its rows are deleted', async () => {
    const { rule } = await createWrittenRule();
    await environment.database.insert(rule.table, [{ Timestamp: formatHour(1), Value: 2 }]);
    const output = await runVerify(rule);
    expect(output).toMatchObject({ code: 1, stdout: expect.stringMatching(/1 doubled[^]*more rows than this rule/) });
    expect(extractCommands(output)).toEqual([]);
    await deleteRows(rule.table, `Timestamp == datetime(${formatHour(1)})`);
    await verifyAndRepair(rule, '1 missing');
  });

  test('no time whose source has lost its rows', async () => {
    const { rule, source } = await createWrittenRule();
    await deleteRows(source);
    const output = await runVerify(rule);
    expect(output).toMatchObject({ code: 1, stdout: expect.stringContaining('the table may be right') });
    expect(extractCommands(output)).toEqual([]);
  });

  test('outdated time with a new key column', async () => {
    const { rule, source } = await createWrittenRule();
    await rule.edit({ body: `${sumOf(source)}, Region` });
    await waitUntil(() => JSON.stringify(environment.database.columns(rule.table)).includes('Region'));
    const { code, stdout } = await runVerify(rule, '--strict', '-o', 'json');
    expect({ code, ...JSON.parse(stdout).items[0] }).toMatchObject({
      code: 1,
      findings: [],
      commands: [],
      outdated: { findings: { length: 4 }, commands: { length: 1 } },
    });
    await verifyAndRepair(rule, '4 outdated', 0);
    expect(await querySums(rule)).toEqual(Array(8).fill(1));
  });

  test('outdated time that is also stale', async () => {
    const { rule, source } = await createWrittenRule();
    await rule.edit({ body: sumOf(`${source} | where Region == "west"`) });
    const flags = [...formatRangeFlags(1, 2), '--replace-where', 'Timestamp >= _startTime', '--wait'];
    expect((await runPlugin('recompute', rule.name, ...flags)).code).toBe(1);
    await verifyAndRepair(rule, '1 different, 3 outdated');
  });

  test('outdated time with a renamed time column', async () => {
    const { rule, source } = await createWrittenRule();
    await rule.edit({ body: sumOf(source).replace('by bin', 'by Hour = bin') });
    await waitUntil(() => JSON.stringify(environment.database.columns(rule.table)).includes('Hour'));
    const preview = await runPlugin('preview', rule.name, '--existing', '--window', formatHour(1), '-o', 'json');
    expect(JSON.parse(preview.stdout).rowCount).toBe(1);
    const status = await runPlugin('status', rule.name);
    expect(status.stdout).toMatch(/^▒ outdated /m);
    expect(await runPrintedCommands(status)).toContain('--outdated');
    await rule.until(({ outdated, stale }) => !outdated && !stale);
    expect(await rule.rows()).toHaveLength(4);
    expect((await runVerify(rule, '--strict')).code).toBe(0);
  });

  test('outdated time with a shorter interval', async () => {
    const { rule, source } = await createWrittenRule('4h');
    await rule.edit({ interval: '1h', body: sumOf(source) });
    const preview = await runPlugin('preview', rule.name, '--existing', '--window', formatHour(2), '-o', 'json');
    expect(JSON.parse(preview.stdout)).toMatchObject({ window: createRange(0, 4), rowCount: 1 });
    const dryRun = await runPlugin('recompute', rule.name, ...formatRangeFlags(1, 2), '--dry-run', '-o', 'json');
    expect(JSON.parse(dryRun.stdout).items).toMatchObject([{ ranges: [createRange(0, 4)], windows: 4 }]);
    await verifyAndRepair(rule, '1 outdated', 0);
    expect(await querySums(rule)).toEqual([2, 2, 2, 2]);
  });

  test('outdated time with a longer interval', async () => {
    const { rule, source } = await createWrittenRule();
    await rule.edit({ interval: '4h', body: sumOf(source, '4h') });
    // On its own grid, the first hour equals the query.
    await verifyAndRepair(rule, '3 outdated', 0);
    expect(await querySums(rule)).toEqual([8]);
  });

  test("adx-mon's time, from verify and from status", async () => {
    const rule = await createRuleWithForeignRows({ annotations: { [OWNER]: 'ingestor' } });
    const condition = { status: 'True', reason: 'ExecutionSuccessful', lastTransitionTime: formatHour(12) };
    await rule.overwriteStatus(() => ({
      conditions: [{ ...condition, type: CURSOR, message: formatHour(12), observedGeneration: 1 }],
    }));
    await rule.annotate({ [OWNER]: null });
    await rule.waitUntilReady();
    expect((await runPlugin('recompute', rule.name, ...formatRangeFlags(1, 2), '--wait')).code).toBe(1);
    expect(await runPrintedCommands(await runPlugin('status', rule.name))).toContain('--stale --replace-where');
    await rule.until(({ stale }) => !stale);
    expect(await verifyAndRepair(rule, '1 missing, 1 doubled')).not.toContain('--accept-loss');
  });

  test('foreign time', async () => {
    const rule = await createRuleWithForeignRows();
    await rule.waitUntilReady();
    expect(await verifyAndRepair(rule, '1 missing, 1 doubled, 1 different')).toContain('--accept-loss');
  });

  test('foreign time that a Skip request has inherited', async () => {
    const rule = await createRuleWithForeignRows();
    await rule.edit(createBackfillSpec(0, 4));
    await rule.waitForBackfill('Completed');
    expect(await verifyAndRepair(rule, '1 doubled, 1 different')).toMatch(/recompute .*--accept-loss/);
  });

  test('foreign time that stops history after an edit', async () => {
    const rule = await createRuleWithForeignRows();
    await rule.waitUntilReady();
    await rule.edit({ maxWindowsPerCommand: null, history: { from: formatHour(0), onChange: 'Rewrite', revision: 1 } });
    await rule.until((status) => getCondition(status, 'History').reason === 'Failed');
    expect(await runPrintedCommands(await runPlugin('status', rule.name))).toMatch(/recompute .*--accept-loss/);
    await rule.until((status) => getCondition(status, 'History').status === 'True');
    expect(await runVerify(rule, '--strict')).toMatchObject({ code: 0 });
  });

  test('expired time, from verify and from status', async () => {
    const source = await createSamples(environment, 0, 1);
    environment.database.setPolicy('retention', { SoftDeletePeriod: '30.00:00:00' }, source);
    const rule = await environment.create({ body: sumOf(source) });
    await rule.waitUntilReady();
    const backfill = await runPlugin('backfill', rule.name, ...formatRangeFlags(0, 1), '--wait');
    expect(backfill).toMatchObject({ code: 1, stderr: expect.not.stringContaining('1/1') });
    expect(await verifyAndRepair(rule, '1 missing')).toContain('--accept-loss');

    await deleteRows(source);
    await rule.edit(createAsOfSpec(15.5));
    await rule.until(({ expired }) => expired);
    const status = await runPlugin('status', rule.name);
    expect(status.stdout).toMatch(/^! expired [^]*^SourceExpired$/m);
    await runPrintedCommands(status);
    await rule.until(({ expired }) => !expired);
  });
});
