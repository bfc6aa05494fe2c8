// The commands that read ledgers from SummaryRuleLog, with two operators on one database.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import {
  BOUNDS,
  waitUntil,
  NO_LEASE,
  SHORT_SETTLE,
  createSharedEnvironment,
  STRONG_CONSISTENCY,
} from '../e2e/support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, listWindows, createRange } from '../e2e/support/time.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { startProcess } from '../sandbox/processes.ts';
import { installPlugin } from './plugin.ts';

const DASHBOARD_QUERY = /```kusto\n([^`]+)```/.exec(
  readFileSync(join(repositoryRoot, 'docs/guides/dashboards.md'), 'utf8'),
)[1];
const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY });
const plugin = installPlugin();
afterAll(() => plugin.remove());

/** Starts an east and a west operator, each with its own namespace. Both use the Kusto of `east`. */
async function startRegions(context) {
  const [east, west] = [await environment.another(context), await environment.another(context)];
  const startOperator = (region, name) =>
    region.start([NO_LEASE, SHORT_SETTLE, `--cluster-labels=region=${name}`], {
      endpoints: { Metrics: east.kusto.url },
    });
  await Promise.all([startOperator(east, 'east'), startOperator(west, 'west')]);
  return { east, west, startOperator };
}

const runIn = ({ namespace }, args) => plugin.run([...args, '-n', namespace], { env: environment.cluster.env });

// A rule that returns from its manifest waits a minute for the fence, whatever the settle time.
describe.concurrent('release', { timeout: 300_000 }, () => {
  test.for([
    ['with its status', false],
    ['from its manifest', true],
  ])('unblocks the dashboard query, and a rule that returns %s writes no duplicate', async ([, rebuilds], context) => {
    const { east, west, startOperator } = await startRegions(context);
    const release = (flags, input = '') =>
      plugin.run(['release', 'Metrics', `--kusto-endpoints=Metrics=${east.kusto.url}`, SHORT_SETTLE, ...flags], {
        input,
      });
    const getCompleteThrough = async () =>
      Date.parse((await east.database.run(DASHBOARD_QUERY)).find(({ Table }) => Table === 'Shared').CompleteThrough);
    const waitForDashboard = (count) =>
      waitUntil(async () => (await getCompleteThrough()) === Date.parse(formatHour(count)));
    const waitForLog = (filter) =>
      waitUntil(async () => (await east.database.run(`SummaryRuleLog | where ${filter}`)).length > 0);

    const spec = { table: 'Shared', body: `${BOUNDS}, Region = _region` };
    const [survivor, lost] = [await east.create(spec), await west.create(spec)];
    await (await east.create({ table: 'Single' })).untilHour(12);
    await (await west.create({ table: 'Single' })).waitForReason('StandingBy');
    await Promise.all([survivor.untilHour(12), lost.untilHour(12)]);
    await waitForLog('Kind == "Standby"');
    await waitForLog(`Rule == "${lost.name}" and CompleteThrough == datetime(${formatHour(12)})`);
    expect(await release(['--yes'])).toMatchObject({ code: 0, stdout: expect.stringContaining('Nothing to release') });

    // West writes one more window, which its ledger in the log does not record.
    const fault = east.kusto.faultRequests(
      { refuse: 403 },
      { text: new RegExp(`^\\.ingest inline[^]*"${lost.name}"`), times: Infinity },
    );
    await lost.edit(createAsOfSpec(13.5));
    await lost.untilHour(13);
    await west.operator.stop('SIGKILL');
    fault.release();
    await survivor.edit(createAsOfSpec(15.5));
    await waitForLog(`Rule == "${survivor.name}" and CompleteThrough == datetime(${formatHour(15)})`);

    const declined = await waitUntil(async () => {
      const result = await release([], 'n\n');
      return result.stdout.includes('KIND') && result;
    });
    expect(declined).toMatchObject({ code: 1, stderr: expect.stringContaining('Release 1 ledger and 1 standby?') });
    expect(declined.stdout).toMatch(new RegExp(`Ledger +Shared .*/${lost.name} +region=west .* ${formatHour(12)}`));
    expect((await release([])).code).toBe(1);
    expect((await release(['--cluster-labels=region=east', '--yes'])).stdout).toContain('Nothing to release');
    expect((await release(['--table=Single'], 'y\n')).stdout).toContain('Released 0 ledgers and 1 standby.');
    expect(await getCompleteThrough()).toBe(Date.parse(formatHour(12)));

    expect(await release(['--cluster-labels=region=west', '--yes'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('Released 1 ledger and 0 standbys.'),
    });
    expect(await getCompleteThrough()).toBe(Date.parse(formatHour(15)));
    expect((await release(['--yes'])).stdout).toContain('Nothing to release');

    if (rebuilds) {
      await lost.delete();
      await lost.create(createAsOfSpec(14.5));
    } else await lost.edit(createAsOfSpec(14.5));
    await startOperator(west, 'west');
    await lost.untilHour(14);
    await waitForDashboard(14);
    const rows = await east.database.run('Shared | where Region == "west" | sort by Start asc');
    expect(rows.map(({ Start }) => Date.parse(Start))).toEqual(
      listWindows(11, 14).map(({ startTime }) => Date.parse(startTime)),
    );
  });

  test('skips a ledger whose operator returns while the prompt is open', async (context) => {
    const own = await environment.another(context);
    const operator = await own.start([NO_LEASE, SHORT_SETTLE]);
    await (await own.create()).untilHour(12);
    await waitUntil(async () => (await own.database.run(DASHBOARD_QUERY)).length > 0);
    operator.signal('SIGSTOP');
    const args = ['release', 'Metrics', `--kusto-endpoints=Metrics=${own.kusto.url}`, SHORT_SETTLE];
    await waitUntil(async () => (await plugin.run(args, { input: '' })).stdout.includes('KIND'));

    const { child, exited } = startProcess('kubectl', ['summaryrule', ...args], {
      env: { ...process.env, ...plugin.env },
      stdio: 'pipe',
    });
    let stderr = '';
    child.stderr.on('data', (chunk) => (stderr += chunk));
    await waitUntil(() => stderr.includes('[y/N]'));
    const countHeartbeats = async () => (await own.database.run('SummaryRuleLog | where Kind == "Heartbeat"')).length;
    const heartbeatCount = await countHeartbeats();
    operator.signal('SIGCONT');
    await waitUntil(async () => (await countHeartbeats()) > heartbeatCount);
    child.stdin.end('y\n');
    expect((await exited).code).toBe(1);
    await waitUntil(() => stderr.includes('Skipped the Ledger entry'));
    expect(await own.database.run('SummaryRuleLog | where Released')).toEqual([]);
  });
});

describe.concurrent('the plugin agrees with the planner', () => {
  test("on an upstream rule that stands by: a dependent reads its holder's ledger", async (context) => {
    const { east, west } = await startRegions(context);
    await (await east.create({ table: 'Upstream' })).untilHour(12);
    const upstream = await west.create({ table: 'Upstream' });
    await upstream.waitForReason('StandingBy');
    const dependent = await west.create({ dependsOn: [upstream.name] });
    await dependent.untilHour(12);
    const result = await runIn(west, ['plan', dependent.name, '-o', 'json']);
    expect(result).toMatchObject({ code: 0, stderr: '' });
    expect(JSON.parse(result.stdout).holds).toEqual([]);

    east.kusto.faultRequests({ refuse: 403 }, { text: /kubectl-summaryrule/, times: Infinity });
    expect(await runIn(west, ['plan', dependent.name])).toMatchObject({
      code: 0,
      stderr: expect.stringContaining("its holder's ledger cannot be read"),
    });
  });

  test('on downstream ranges: the look-back of a source counts, whatever its name', async (context) => {
    const own = await environment.another(context);
    await own.start([NO_LEASE]);
    await own.database.run('.create table Copy (Start:datetime)');
    const upstream = await own.create(createBackfillSpec(9, 11));
    await upstream.waitForBackfill('Completed');
    const dependent = await own.create({
      dependsOn: [upstream.name],
      body: 'Copy | where Start between (_startTime - 2h .. _endTime) | summarize Rows = count() | extend At = _startTime',
    });
    await dependent.untilHour(12);
    await Promise.all([upstream.edit(createAsOfSpec(16.5)), dependent.edit(createAsOfSpec(16.5))]);
    await dependent.untilHour(16);
    const flags = ['--from', formatHour(12), '--to', formatHour(13), '--downstream', '--dry-run', '-o', 'json'];
    const { stdout } = await runIn(own, ['recompute', upstream.name, ...flags]);
    expect(JSON.parse(stdout).items.map(({ ranges }) => ranges)).toEqual([
      [createRange(12, 13)],
      [createRange(12, 15)],
    ]);
  });
});
