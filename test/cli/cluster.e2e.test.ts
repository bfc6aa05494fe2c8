import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { BACKFILL_ANNOTATION, RECOMPUTE_ANNOTATION, getRulesPath } from '../../src/model/api/resource.ts';
import { startCluster } from '../sandbox/cluster.ts';
import { generateCpuUsage } from '../sandbox/example-data.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { startOperator } from '../sandbox/operator.ts';
import { runProcess as runProgram } from '../sandbox/processes.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import { createManifest } from './manifests.ts';
import { installPlugin } from './plugin.ts';

const RULES = getRulesPath('default');
const LABELS = '--cluster-labels=region=west';
const BODY = 'print At = _startTime, Region = _region';
const plugin = installPlugin();
let cluster, kusto, operator;

beforeAll(async () => {
  [cluster, kusto] = await Promise.all([startCluster(), startKusto({ consistency: 'strong' })]);
  operator = await startOperator({
    kubeconfig: cluster.kubeconfig,
    endpoints: { Metrics: kusto.url },
    flags: [LABELS, '--namespaces=default', '--settle-time=8s'],
  });
  await operator.ready();
});

afterAll(async () => {
  await operator?.stop();
  await Promise.all([cluster?.stop(), kusto?.stop()]);
  plugin.remove();
});

const run = (line, env = cluster.env) => plugin.run(line.split(' '), { env });
/** Runs a command that the plugin printed, as a user would paste it. */
const runInShell = (command) =>
  runProgram('sh', ['-c', command], { env: { ...plugin.env, KUBECONFIG: cluster.kubeconfig } });
const getStoredRule = async (name) => (await cluster.request('GET', `${RULES}/${name}`)).body;
const getReadyReason = async (name) =>
  (await getStoredRule(name)).status.conditions.find(({ type }) => type === 'Ready').reason;
const queryDays = async (table) =>
  (await kusto.database().run(`${table} | where At < datetime(2021-01-01) | sort by At asc`)).map(({ At }) =>
    At.slice(0, 10),
  );

async function create(name, spec = {}, reason = 'UpToDate', metadata = {}) {
  expect(
    (
      await cluster.request(
        'POST',
        RULES,
        createManifest(name, { table: name, interval: '1d', body: BODY, ...spec }, metadata),
      )
    ).status,
  ).toBe(201);
  await pollUntil(async () => (await getReadyReason(name)) === reason, { explain: () => getStoredRule(name) });
}

test('a backfill snaps to the grid, and a wider one does what plan said it would', async () => {
  await create('widen');
  const first = await run('backfill widen --from 2020-01-02T05:00:00Z --to 2020-01-04 --wait');
  expect(first).toMatchObject({ code: 0, stdout: expect.stringContaining('2 of 2 windows done') });
  expect(first.stderr).toContain('Moved the start back to 2020-01-02T00:00:00Z');
  expect(first.stderr).toMatch(/^100% {2}2\/2 {2}[\d.]+\/\w+$/m);

  expect((await run('suspend widen')).code).toBe(0);
  await pollUntil(async () => (await getReadyReason('widen')) === 'Suspended');
  const { generation } = (await getStoredRule('widen')).metadata;
  const block = parse(
    (await run('backfill widen --from 2020-01-01 --to 2020-01-06 --max-in-flight 3 --dry-run')).stdout,
  );
  expect((await getStoredRule('widen')).metadata.generation).toBe(generation);
  expect(block.backfill).toMatchObject({
    startTime: '2020-01-01T00:00:00Z',
    endTime: '2020-01-06T00:00:00Z',
    maxInFlight: 3,
  });
  await cluster.request('PATCH', `${RULES}/widen`, { spec: block });

  const plan = JSON.parse((await run(`plan widen ${LABELS} -o json`)).stdout);
  expect(plan.backfill).toMatchObject({
    windows: { total: 5, toRun: 3 },
    run: [{ startTime: '2020-01-01T00:00:00Z' }, { startTime: '2020-01-04T00:00:00Z' }],
  });
  expect(plan.holds).toEqual([expect.stringContaining('suspended')]);

  expect((await run('resume summaryrule/widen')).code).toBe(0);
  await pollUntil(async () => (await getStoredRule('widen')).status.backfill.progress === '5/5');
  expect(await queryDays('widen')).toEqual(['2020-01-01', '2020-01-02', '2020-01-03', '2020-01-04', '2020-01-05']);
  expect(kusto.requests.map(({ text }) => text.replace(/\n\| project-reorder .*$/, ''))).toContain(plan.command.text);
});

test('a running request is joined by the same command, displaced only by force, and cancelled', async () => {
  await create('busy');
  const held = kusto.faultWrites(
    { hold: true },
    { table: 'busy', where: ({ window }) => window.start < Date.UTC(2021, 0), times: Infinity },
  );
  const waiting = run('backfill busy --from 2020-01-01 --to 2020-01-09 --request-id first --wait');
  await pollUntil(() => held.hits.length > 0);

  expect(
    await run('backfill busy --from 2020-01-01 --to 2020-01-09 --max-in-flight 2 --wait --timeout 1ms'),
  ).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('first of busy already runs this range'),
    stderr: expect.stringContaining('it goes on'),
  });
  expect(await run('backfill busy --from 2020-02-01 --to 2020-02-09')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('--force'),
  });
  const { spec, metadata } = await getStoredRule('busy');
  expect(JSON.parse(metadata.annotations[BACKFILL_ANNOTATION])).toMatchObject({ requestId: 'first', maxInFlight: 2 });
  expect(spec.backfill).toBeUndefined();

  expect((await run('backfill busy --from 2020-02-01 --to 2020-02-09 --request-id second --force')).code).toBe(0);
  expect(await waiting).toMatchObject({ code: 1, stderr: expect.stringContaining('first was displaced by second') });
  expect((await run('cancel busy')).stdout).toContain('Cancelled backfill second');
  await pollUntil(async () => (await getStoredRule('busy')).status.backfill === undefined);
  held.release();
});

test("the plugin's request runs before the spec's, which then runs to its end", async () => {
  await create('both');
  const held = kusto.faultWrites({ hold: true }, { table: 'both', start: '2020-01-01T00:00:00Z' });
  const backfill = { requestId: 'git', startTime: '2020-01-01T00:00:00Z', endTime: '2020-01-03T00:00:00Z' };
  await cluster.request('PATCH', `${RULES}/both`, { spec: { backfill } });
  await pollUntil(() => held.hits.length > 0);
  expect(await run('backfill both --from 2020-02-01 --to 2020-02-02 --force --wait')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('git, from the spec, starts again'),
  });
  held.release();
  await pollUntil(async () => (await queryDays('both')).length === 3);
  expect(await queryDays('both')).toEqual(['2020-01-01', '2020-01-02', '2020-02-01']);
  expect((await getStoredRule('both')).spec.backfill).toEqual(backfill);
});

test('--wait exits with 1 when a window fails for good, and status says why and what to do', async () => {
  const labels = { chain: 'doomed' };
  await create('doomed', {}, 'UpToDate', { labels });
  await create('follower', { dependsOn: ['doomed'] }, 'UpToDate', { labels });
  await create('elsewhere', { criteria: { region: ['east'] } }, 'CriteriaNotMatched', { labels });
  kusto.faultWrites(
    { refuse: 400, reason: 'Semantic error: no column Nope' },
    { table: 'doomed', start: '2020-01-02T00:00:00Z', times: Infinity },
  );
  const { code, stdout, stderr } = await run(
    'backfill -l chain=doomed --from 2020-01-01 --to 2020-01-04 --wait -o json',
  );
  expect(JSON.parse(stdout).items[0].backfill).toMatchObject({
    phase: 'Failed',
    completedWindows: 2,
    failedWindows: 1,
  });
  expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining('no column Nope') });
  expect(stderr).toMatch(/Passed over elsewhere[^]*follower: stopped waiting/);
  expect((await run('status doomed')).stdout).toMatch(/█ written[^]*failed\n.*no column Nope.*\n {2}To do: /);
});

test('a rule that refuses a request holds back its dependents, and no other rule', async () => {
  const held = {
    suspend: true,
    backfill: { requestId: 'git', startTime: '2020-01-01T00:00:00Z', endTime: '2020-01-02T00:00:00Z' },
  };
  for (const [name, spec] of Object.entries({ taken: held, after: { dependsOn: ['taken'] }, apart: {} }))
    await cluster.request('POST', getRulesPath('kube-system'), createManifest(name, spec));
  const { code, stdout, stderr } = await run(
    'backfill after apart taken -n kube-system --from 2020-02-01 --to 2020-02-02 -o json',
  );
  expect({ code, requested: JSON.parse(stdout).items.map(({ name }) => name) }).toEqual({
    code: 1,
    requested: ['apart'],
  });
  expect(stderr).toMatch(/error: taken: backfill git .* is still running.*\nerror: after: left alone/);

  expect((await run('cancel taken apart -n kube-system')).code).toBe(0);
  const { items } = (await cluster.request('GET', getRulesPath('kube-system'))).body;
  expect(
    items.flatMap(({ spec, metadata }) => spec.backfill ?? metadata.annotations?.[BACKFILL_ANNOTATION] ?? []),
  ).toEqual([]);
});

test('the resolve command that status prints settles an unknown outcome', async () => {
  kusto.faultWrites({ state: 'PartiallySucceeded', commits: false }, { table: 'unsure' });
  await create('unsure', {}, 'OutcomeUnknown');
  const [, command] = /kubectl summaryrule (resolve .* --retry)/.exec((await run('status unsure')).stdout);
  expect((await run(command)).stdout).toContain('for a retry');
  await pollUntil(async () => (await getReadyReason('unsure')) === 'UpToDate');
  expect(kusto.commits.filter(({ table }) => table === 'unsure')).not.toEqual([]);
  expect(await run('resolve unsure --written')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no write whose outcome is unknown'),
  });
});

test('status lists by namespace, and shows a mistake that the operator found', async () => {
  await create('quoted', { body: 'print At = _startTime, Region = "_region"' });
  await cluster.request('POST', getRulesPath('kube-public'), createManifest('unserved'));
  await pollUntil(
    async () =>
      (await cluster.request('GET', `${getRulesPath('kube-public')}?resourceVersion=0`)).body.items.length > 0,
  );
  const all = await run(`status -A --context sandbox --kubeconfig ${cluster.kubeconfig}`, {});
  expect(all.stdout).toMatch(/^NAMESPACE +NAME +INTERVAL +HEALTH +LAG +STALE +OUTDATED +HISTORY +BACKFILL\n/);
  expect(all.stdout).toMatch(/^default +quoted +1d +BodyMistake +\w+ +- +- +- +-$/m);
  expect(all.stdout).toMatch(/^kube-public +unserved +1h +NotSeen +- +- +- +- +-$/m);
  const unhealthy = JSON.parse((await run('status -A --unhealthy -o json')).stdout).items.map(({ name }) => name);
  expect(unhealthy).toEqual(expect.arrayContaining(['quoted', 'unserved']));
  expect(unhealthy).not.toContain('widen');
  const ofContext = await run('status -o yaml', { KUBECONFIG: cluster.kubeconfigFor({ namespace: 'kube-public' }) });
  expect(parse(ofContext.stdout).items.map(({ name }) => name)).toEqual(['unserved']);
  expect(await run('status quoted -n kube-public')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('not found in namespace kube-public'),
  });
});

describe('an hourly and a daily rule', () => {
  const WINDOW = 'where Timestamp between (_startTime .. _endTime)';
  const RANGE = '--from 2026-01-05 --to 2026-01-07';
  const hourly = (filter) =>
    `CpuUsage | ${WINDOW} and ${filter} | summarize Samples = count() by Timestamp = bin(Timestamp, 1h), Host`;
  const daily = `ByHour | ${WINDOW} | summarize Samples = sum(Samples) by Timestamp = bin(Timestamp, 1d)`;
  const one = async (query) => Object.values((await kusto.database().run(query))[0])[0];
  const totals = () => Promise.all(['ByHour', 'ByDay'].map((table) => one(`${table} | summarize sum(Samples)`)));
  const order = (text) => text.match(/by-(hour|day)/g).slice(0, 2);

  beforeAll(async () => {
    await generateCpuUsage(kusto.database(), Date.UTC(2026, 0, 5), Date.UTC(2026, 0, 7));
    const metadata = { labels: { chain: 'cpu' } };
    await create('by-hour', { table: 'ByHour', interval: '6h', body: hourly('Value >= 0') }, 'UpToDate', metadata);
    await create('by-day', { table: 'ByDay', body: daily, dependsOn: ['by-hour'] }, 'UpToDate', metadata);
  });

  test('one backfill fills both, upstream first and as far back as the first day begins', async () => {
    const { code, stdout } = await run('backfill -l chain=cpu --from 2026-01-05T13:00:00Z --to 2026-01-07 --wait');
    expect({ code, order: order(stdout) }).toEqual({ code: 0, order: ['by-hour', 'by-day'] });
    const raw = await one('CpuUsage | count');
    expect(await totals()).toEqual([raw, raw]);
    expect(await run(`verify by-day by-hour ${RANGE}`)).toMatchObject({
      code: 0,
      stdout: 'by-hour: the table equals the query in 8 windows.\nby-day: the table equals the query in 2 windows.\n',
    });
  });

  test('history and top give the rows that were written', async () => {
    const rows = await one('ByHour | count');
    const logged = async () => JSON.parse((await run('history by-hour -o json')).stdout).items;
    await pollUntil(async () => (await logged()).reduce((sum, command) => sum + (command.rows ?? 0), 0) === rows, {
      explain: logged,
    });
    expect((await run('history by-hour')).stdout).toMatch(/^2026-01-05T00:00:00Z +1 +backfill +written +24 /m);
    const { items } = JSON.parse((await run('top -l chain=cpu -o json')).stdout);
    const { live, backfill } = items.find(({ name }) => name === 'by-hour');
    expect([live.rows, backfill.rows]).toEqual([0, rows]);
  });

  test('top ranks rules by live work and checks, and its total includes the rules that it omits', async () => {
    const { items, sharedCpuMs, total } = JSON.parse((await run('top -l chain=cpu -o json')).stdout);
    const recurring = items.map(({ live, checkCpuMs }) => live.cpuMs + checkCpuMs);
    expect(recurring).toEqual(recurring.toSorted((a, b) => b - a));
    expect(Math.min(sharedCpuMs, ...items.map(({ checkCpuMs }) => checkCpuMs))).toBeGreaterThan(0);
    expect(total.totalCpuMs).toBe(items.reduce((sum, { totalCpuMs }) => sum + totalCpuMs, sharedCpuMs));
    const limited = JSON.parse((await run('top -l chain=cpu --limit 1 -o json')).stdout);
    expect(limited.items).toHaveLength(1);
    expect(limited.total.backfill.rows).toBeGreaterThanOrEqual(total.backfill.rows);
    expect((await run('top -l chain=cpu --sort-by backfill')).stdout).toMatch(
      /^NAME .* LIVE +CHECKS +BACKFILL +TOTAL\n(by-.*\n){2}\(shared\) .*\n\(total\) .*\n$/,
    );
  });

  test("top says so if Kusto refuses to list the operator's checks", async () => {
    kusto.faultRequests({ refuse: 403 }, { text: /commands-and-queries/ });
    const { code, stdout, stderr } = await run('top -l chain=cpu');
    expect(code).toBe(0);
    expect(stdout).toMatch(/^\(total\) .* \? /m);
    expect(stderr).toContain("Cannot read the cost of the operator's checks");
  });

  test('suspend stops dependents first, and resume starts them last', async () => {
    expect((await run('suspend by-hour absent')).code).toBe(1);
    expect((await getStoredRule('by-hour')).spec.suspend).toBeUndefined();
    expect(order((await run('suspend by-hour by-day')).stdout)).toEqual(['by-day', 'by-hour']);
    expect((await run('resume -A -l chain=cpu')).stdout).toMatch(
      /^Resumed default\/by-hour.*\nResumed default\/by-day/,
    );
  });

  test('after an edit, the command that verify prints mends the whole chain and leaves the spec alone', async () => {
    await cluster.request('PATCH', `${RULES}/by-hour`, { spec: { body: hourly('Value > 20') } });
    const { generation } = (await getStoredRule('by-hour')).metadata;
    const found = await run(`verify by-hour ${RANGE}`);
    expect(found).toMatchObject({ code: 0, stdout: expect.stringContaining('8 outdated') });

    const [command] = /kubectl summaryrule recompute .*/.exec(found.stdout);
    expect((await runInShell(command.replace('--wait', '--dry-run'))).stdout).toContain(
      'Would recompute 2 windows of by-day',
    );
    expect((await getStoredRule('by-day')).metadata.annotations[RECOMPUTE_ANNOTATION]).toBeUndefined();
    expect(await runInShell(command)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('by-day: Recomputed 2 windows.'),
    });
    const raw = await one('CpuUsage | where Value > 20 | count');
    expect(await totals()).toEqual([raw, raw]);
    expect((await getStoredRule('by-hour')).metadata.generation).toBe(generation);
  });

  test('a recompute that the data refuses exits with 1, and --stale then finishes it', async () => {
    const before = await totals();
    const refused = await plugin.run(
      ['recompute', 'by-hour', ...RANGE.split(' '), '--wait', '--replace-where', 'Timestamp >= _startTime'],
      { env: cluster.env },
    );
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('8 windows could not be recomputed') });
    expect(await totals()).toEqual(before);
    const { stdout } = await run('status by-hour');
    expect(stdout).toMatch(/^~ stale +2d +2026-01-05T00:00:00Z to 2026-01-07T00:00:00Z$/m);

    expect((await runInShell(`${/^ +kubectl summaryrule recompute .*/m.exec(stdout)[0]} --wait`)).code).toBe(0);
    const { status, metadata } = await getStoredRule('by-hour');
    expect(status.stale).toBeUndefined();
    expect(JSON.parse(metadata.annotations[RECOMPUTE_ANNOTATION])).toHaveLength(1);
    expect(await totals()).toEqual(before);
  });

  test('preview shows rows and column changes, explains an empty result, and sends no command that writes', async () => {
    const preview = (body) =>
      plugin.run(['preview', '-f', '-', '--window=2026-01-05', '--limit=2', `--kusto-endpoints=metrics=${kusto.url}`], {
        input: JSON.stringify(createManifest('draft', { table: 'ByHour', body })),
      });
    const [columns, rows] = [kusto.database().columns('ByHour'), await one('ByHour | count')];
    const { stdout } = await preview(hourly('true').replace('Samples = count()', 'Readings = count()'));
    expect(stdout).toContain('would gain Readings:long. New rows would leave Samples empty.');
    expect(stdout).toMatch(
      /4 rows, of which 2 follow[^]*Timestamp +Host +Readings\n(2026-01-05T00:00:00Z +\S+ +60\n){2}$/,
    );
    expect((await preview(hourly('Host == "web1"'))).stdout).toContain(
      "there are some for this window in CpuUsage. Check the body's filters",
    );
    expect(await preview(hourly('Hots == "web-1"'))).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('Hots'),
    });
    expect(await preview(hourly('true').replace('count()', 'max(Value)'))).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('Column Samples is real'),
    });
    expect([kusto.database().columns('ByHour'), await one('ByHour | count')]).toEqual([columns, rows]);
  });
});

test('validate --online refuses a backfill that is off the grid, unless it has ended', async () => {
  const backfill = { requestId: 'validated', startTime: '2020-01-01T00:00:00Z', endTime: '2020-01-02T00:00:00Z' };
  // The operator does not watch this namespace, so the status stays as it is set.
  const namespace = 'kube-public';
  await cluster.request('POST', getRulesPath(namespace), createManifest('regridded', { backfill }));
  const status = {
    runsOn: { endpoint: kusto.url, labels: { region: 'west' } },
    backfill: { requestId: 'validated', phase: 'Completed' },
  };
  await cluster.request('PATCH', `${getRulesPath(namespace)}/regridded/status`, { status });
  const createEdit = (name, requestId) =>
    createManifest(name, { table: name, interval: '7h', body: BODY, backfill: { ...backfill, requestId } });
  const items = [
    createEdit('regridded', 'validated'),
    createEdit('regridded', 'second'),
    createEdit('renamed', 'validated'),
    createEdit('added', 'third'),
  ];
  const { code, stdout } = await plugin.run(['validate', '--online', '-n', namespace, '-f', '-', '-o=json'], {
    input: items.map((item) => stringify(item)).join('---\n'),
    env: cluster.env,
  });
  const { findings } = JSON.parse(stdout);
  expect(findings.map((finding) => `${finding.rule} ${finding.severity} ${finding.code}`)).toEqual([
    'regridded warning DuplicateRule',
    'regridded error Backfill',
    'renamed notice Backfill',
    'added error Backfill',
  ]);
  expect(code).toBe(1);
});

test("preview takes a rule's endpoint and labels from its status", async () => {
  await create('shown');
  expect(JSON.parse((await run('preview shown --window 2020-01-01 -o json')).stdout).rows).toEqual([
    { At: '2020-01-01T00:00:00Z', Region: 'west' },
  ]);
});

describe('verify, on a table that another program wrote', () => {
  const verify = (name, flags) =>
    run(`verify ${name} -n kube-node-lease --kusto-endpoints Metrics=${kusto.url} ${flags}`);
  const store = (name, spec) => cluster.request('POST', getRulesPath('kube-node-lease'), createManifest(name, spec));

  test('finds the three bad windows in a week of five-minute ones, in a few dozen queries', async () => {
    await kusto.database().run(`.set-or-append Theirs <|
      union (range Step from 0 to 2015 step 1 | where Step != 12), (print Step = 288)
      | project At = datetime(2020-01-01) + Step * 5m, Share = iff(Step == 2015, 0.4, 0.1 + 0.2)`);
    await store('theirs', { table: 'Theirs', interval: '5m', body: 'print At = _startTime, Share = 0.3' });
    const before = kusto.requests.length;
    const { code, stdout } = await verify('theirs', '--from 2020-01-01 --to 2020-01-08');
    expect(
      stdout
        .split('\n')
        .filter((line) => /^(missing|doubled|different)/.test(line))
        .map((line) => line.replaceAll(/ +/g, ' ')),
    ).toEqual([
      'missing 2020-01-01T01:00:00Z to 2020-01-01T01:05:00Z 0 1',
      'doubled 2020-01-02T00:00:00Z to 2020-01-02T00:05:00Z 2 1',
      'different 2020-01-07T23:55:00Z to 2020-01-08T00:00:00Z 1 1',
    ]);
    expect(code).toBe(1);
    expect(kusto.requests.slice(before).filter(({ text }) => text.includes('Theirs')).length).toBeLessThanOrEqual(36);
  });

  test('halves a query that Kusto refuses, and does not call time equal that it could not compare', async () => {
    await kusto
      .database()
      .run('.set-or-append Heavy <| range Step from 0 to 3 step 1 | project At = datetime(2020-01-01) + Step * 1h');
    await store('heavy', { table: 'Heavy', body: 'print At = _startTime' });
    const refusal = kusto.faultRequests(
      { refuse: 400 },
      { text: /StrayRows[^]*2020-01-01T02:00:00|2020-01-01T02:00:00[^]*StrayRows/, times: Infinity },
    );
    const { code, stdout } = await verify('heavy', '--from 2020-01-01 --to 2020-01-01T04:00:00Z -o json');
    refusal.release();
    expect({ code, ...JSON.parse(stdout).items[0] }).toMatchObject({
      code: 1,
      windows: 2,
      findings: [],
      notCompared: { startTime: '2020-01-01T02:00:00Z', endTime: '2020-01-01T04:00:00Z' },
    });
  });

  test('blames the predicate, not the table, when rows are stamped outside their window', async () => {
    await kusto.database().run('.set-or-append Stamped <| print At = datetime(2020-01-01T01:00:00Z)');
    await store('stamped', { table: 'Stamped', body: 'print At = _startTime + 1h' });
    const range = '--from 2020-01-01 --to 2020-01-01T01:00:00Z';
    expect(await verify('stamped', range)).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('does not fit this rule'),
    });
    expect((await verify('stamped', `${range} --replace-where At==_startTime+1h`)).code).toBe(0);
  });
});

test('--wait outlives a restart of the API server', async () => {
  await create('patient');
  const held = kusto.faultWrites({ hold: true }, { table: 'patient', start: '2020-01-02T00:00:00Z' });
  const waiting = run('backfill patient --from 2020-01-01 --to 2020-01-04 --wait');
  await pollUntil(() => held.hits.length > 0);
  await cluster.restartApiServer();
  held.release();
  expect(await waiting).toMatchObject({ code: 0, stdout: expect.stringContaining('3 of 3 windows done') });
  expect(await queryDays('patient')).toEqual(['2020-01-01', '2020-01-02', '2020-01-03']);
});
