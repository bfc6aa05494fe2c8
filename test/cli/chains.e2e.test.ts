// The plugin on chains of rules and on spec.history, against the operator.
import { afterAll, describe, expect, test } from 'vitest';
import { OWNER_ANNOTATION } from '../../src/model/api/resource.ts';
import { createSharedEnvironment, SHORT_SETTLE, waitUntil, STRONG_CONSISTENCY } from '../e2e/support/environment.ts';
import { getCondition } from '../e2e/support/rule.ts';
import { createSamples, querySums, sumOf } from '../e2e/support/samples.ts';
import { createRange, formatHour } from '../e2e/support/time.ts';
import { runProcess } from '../sandbox/processes.ts';
import { installPlugin } from './plugin.ts';

const OTHER_NAMESPACE = 'kube-public';
const environment = createSharedEnvironment({
  kusto: STRONG_CONSISTENCY,
  flags: [SHORT_SETTLE, '--late-rows-interval=2s'],
  namespaces: ['default', OTHER_NAMESPACE],
});
const plugin = installPlugin();
afterAll(() => plugin.remove());

const formatRangeFlags = (from, to) => ['--from', formatHour(from), '--to', formatHour(to)];
const runPlugin = (args, input?) => plugin.run(args, { env: environment.cluster.env, input });
const runForItems = async (args, input?) => JSON.parse((await runPlugin([...args, '-o', 'json'], input)).stdout).items;
const extractCommands = ({ stdout }) => stdout.match(/(?<=^ +)kubectl summaryrule .*/gm) ?? [];
const runShell = (command) =>
  runProcess('sh', ['-c', command], { env: { ...plugin.env, KUBECONFIG: environment.cluster.kubeconfig } });
const waitForHistory = (rule, reason = 'Complete') =>
  rule.until((status) => getCondition(status, 'History')?.reason === reason, reason);
const waitForSums = (rule, sums) =>
  waitUntil(async () => String(await querySums(rule)) === String(sums), `the sums ${sums}`);
const createHistorySpec = (from, onChange = 'Keep') => ({
  history: { from: formatHour(from), onChange },
  maxWindowsPerCommand: 0,
});
const buildTrailingSum = (table) =>
  `${table} | where Timestamp between (_startTime - 2h .. _endTime) | summarize Value = sum(Value) | extend Timestamp = _startTime`;

function createInOtherNamespace(spec) {
  const other = new environment.constructor();
  const { cluster, kusto, database } = environment;
  return Object.assign(other, { cluster, kusto, database, namespace: OTHER_NAMESPACE }).create(spec);
}

/** Hourly sums, a trailing sum of them with no dependsOn, and in another namespace a four-hour sum of that. */
async function createChain(onChange = 'Keep') {
  const source = await createSamples(environment, 0, 12);
  const first = await environment.create({ body: sumOf(source), ...createHistorySpec(0, onChange) });
  const second = await environment.create({ body: buildTrailingSum(first.table), ...createHistorySpec(2, onChange) });
  const third = await createInOtherNamespace({
    body: sumOf(second.table, '4h'),
    interval: '4h',
    dependsOn: [`default/${second.name}`],
    ...createHistorySpec(4, onChange),
  });
  for (const rule of [first, second, third]) await waitForHistory(rule);
  return { source, first, second, third };
}

async function runPrintedCommands(output) {
  const commands = extractCommands(output);
  expect(commands, output.stdout + output.stderr).not.toEqual([]);
  for (const command of commands) expect(await runShell(command), command).toMatchObject({ code: 0 });
  return commands.join('\n');
}

describe.concurrent('in a chain across namespaces', () => {
  test('verify and status report stale input, and their commands find and repair it', async () => {
    const { source, first, second, third } = await createChain();
    const verifyArgs = ['verify', '-n', OTHER_NAMESPACE, third.name, ...formatRangeFlags(8, 12)];
    const items = await runForItems([...verifyArgs, '--upstream']);
    expect(items.map(({ name, windows, findings }) => [name, windows, findings])).toEqual([
      [first.name, 6, []],
      [second.name, 4, []],
      [third.name, 1, []],
    ]);

    // Only the look-back of the second rule connects this hour to the verified window.
    await environment.database.insert(source, [{ Timestamp: formatHour(6.25), Region: 'east', Value: 10 }]);
    await third.waitForReason('UpstreamStale');
    const plain = await runPlugin(verifyArgs);
    expect(plain).toMatchObject({ code: 1, stdout: expect.stringContaining(`stale in rule default/${first.name}`) });
    expect(await runShell(extractCommands(plain)[0])).toMatchObject({
      code: 1,
      stdout: expect.stringContaining(`default/${first.name}: 6 windows compared: 1 different.`),
    });

    expect((await runPlugin(['status', second.name])).stdout).toContain(
      `Upstream:  default/${first.name} (inferred, table ${first.table}, look-back 2h)`,
    );
    const unhealthy = await runForItems(['status', '-n', OTHER_NAMESPACE, '--unhealthy']);
    expect(unhealthy.map(({ name }) => name)).toContain(third.name);
    const requested = await runForItems(['recompute', first.name, '--stale', '--downstream', '--dry-run']);
    expect(requested.map(({ name, ranges }) => [name, ranges])).toEqual([
      [first.name, [createRange(6, 7)]],
      [second.name, [createRange(6, 9)]],
      [third.name, [createRange(4, 12)]],
    ]);
    await runPrintedCommands(await runPlugin(['status', '-n', OTHER_NAMESPACE, third.name]));
    await waitForSums(third, [32, 22]);
    expect((await runPlugin([...verifyArgs, '--upstream'])).code).toBe(0);
  });

  test('verify --upstream includes a suspended writer, and fails for a missing rule', async () => {
    const source = await createSamples(environment, 0, 12);
    const writer = await environment.create({ body: sumOf(source) });
    await writer.untilHour(12);
    await writer.edit({ suspend: true });
    await writer.waitForReason('Suspended');
    const reader = await environment.create({ body: sumOf(writer.table) });
    await reader.untilHour(12);
    const args = ['verify', reader.name, '--upstream'];
    expect(await runPlugin([...args, ...formatRangeFlags(10, 12)])).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(
        new RegExp(`${writer.name}: 2 windows compared: 1 missing[^]*failed upstream, in ${writer.name}, .*\n$`),
      ),
    });
    await reader.edit({ dependsOn: ['nowhere/absent'] });
    expect(await runPlugin([...args, ...formatRangeFlags(11, 12)])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('upstream rule nowhere/absent does not exist'),
    });
  });

  test('verify --upstream includes a writer that adx-mon runs, if its criteria match', async () => {
    const source = await createSamples(environment, 0, 12);
    const table = await createSamples(environment, 0, 0);
    const createForAdxMon = async (name, region) => {
      const spec = { database: 'Metrics', table, interval: '1h', body: sumOf(source), criteria: { region: [region] } };
      const metadata = { name, annotations: { [OWNER_ANNOTATION]: 'ingestor' } };
      const input = JSON.stringify({ apiVersion: 'adx-mon.azure.com/v1', kind: 'SummaryRule', metadata, spec });
      expect(await environment.cluster.kubectl(['create', '-f', '-'], { input })).toMatchObject({ code: 0 });
    };
    await createForAdxMon('adx-mon-east', 'east');
    await createForAdxMon('adx-mon-west', 'west');
    const reader = await environment.create({ body: sumOf(table) });
    await reader.untilHour(12);
    const flags = ['--kusto-endpoints', `Metrics=${environment.kusto.url}`, '--cluster-labels', 'region=east'];
    const items = await runForItems(['verify', reader.name, '--upstream', ...formatRangeFlags(11, 12), ...flags]);
    expect(items).toMatchObject([
      { name: 'adx-mon-east', findings: [{ kind: 'missing' }] },
      { name: reader.name, findings: [] },
    ]);
  });

  test('plan --diff keeps a suspension by the plugin, and with --prune fails for a deleted upstream rule', async () => {
    const first = await environment.create({ body: sumOf(await createSamples(environment, 0, 12)) });
    const second = await environment.create({ body: sumOf(first.table), dependsOn: [first.name] });
    await second.untilHour(12);
    const { apiVersion, kind, spec } = await second.get();
    const manifest = JSON.stringify({ apiVersion, kind, metadata: { name: second.name }, spec });
    expect(await runPlugin(['suspend', second.name])).toMatchObject({ code: 0 });
    const args = ['plan', '-f', '-', '--diff'];
    expect(await runForItems(args, manifest)).toEqual([]);

    await environment.kubectl(['label', 'summaryrules', first.name, second.name, 'team=pruned']);
    const { code, stdout } = await runPlugin([...args, '--prune', '-l', 'team=pruned', '-o', 'json'], manifest);
    expect(code).toBe(1);
    expect(JSON.parse(stdout).items).toMatchObject([
      { name: first.name, change: 'deleted' },
      { name: second.name, failures: [expect.stringContaining('The rule would stall')] },
    ]);
    expect(await runPlugin([...args, '-l', 'team=pruned'], manifest)).toMatchObject({ code: 2 });
    expect(await runPlugin(['plan', '-f', '-', '--prune'], manifest)).toMatchObject({ code: 2 });
  });

  test('plan counts the windows whose input an upstream rule has yet to rewrite', async () => {
    const source = await createSamples(environment, 0, 12);
    const first = await environment.create({ body: sumOf(source), ...createHistorySpec(8, 'Rewrite') });
    const spec = { body: sumOf(first.table), dependsOn: [first.name], ...createHistorySpec(9, 'Rewrite') };
    const second = await environment.create(spec);
    for (const rule of [first, second]) await waitForHistory(rule);
    await first.edit({ suspend: true, history: { revision: 1 } });
    await second.until(({ pendingInput }) => pendingInput);
    const { history } = JSON.parse((await runPlugin(['plan', second.name, '-o', 'json'])).stdout);
    expect(history.rewrite).toEqual([createRange(9, 12)]);
  });

  test('plan and backfill report the time between a backfill and the first live window', async () => {
    const rule = await environment.create({ body: sumOf(await createSamples(environment, 0, 12)) });
    await rule.untilHour(12);
    const gap = `unwritten: ${formatHour(4)} to ${formatHour(11)}. spec.history`;
    expect((await runPlugin(['backfill', rule.name, ...formatRangeFlags(2, 4)])).stderr).toContain(gap);
    expect((await runPlugin(['plan', rule.name])).stdout).toContain(gap);
    const adjacent = await runPlugin(['backfill', rule.name, ...formatRangeFlags(2, 11), '--dry-run']);
    expect(adjacent).toMatchObject({ code: 0, stderr: expect.not.stringContaining('unwritten') });
  });

  test('a user who may read one namespace is told so, and status names the rule at the root of a wait', async () => {
    const source = await createSamples(environment, 0, 12);
    const first = await environment.create({ body: sumOf(source), suspend: true });
    const second = await environment.create({ body: sumOf(first.table), dependsOn: [first.name] });
    await second.until(({ blockedBy }) => blockedBy);
    for (const command of [
      'create serviceaccount reader',
      'create role reader --verb=get,list --resource=summaryrules',
      'create rolebinding reader --role=reader --serviceaccount=default:reader',
    ])
      expect(await environment.kubectl(command.split(' '))).toMatchObject({ code: 0 });
    const token = (await environment.kubectl(['create', 'token', 'reader'])).stdout.trim();
    const env = { ...environment.cluster.env, KUBECONFIG: environment.cluster.kubeconfigFor({ token }) };
    const status = await waitUntil(async () => {
      const result = await plugin.run(['status', second.name], { env });
      return result.code === 0 && result;
    });
    expect(status.stdout).toContain(`Blocked:   by rule default/${first.name}`);
    expect(await plugin.run(['plan', second.name], { env })).toMatchObject({
      code: 0,
      stdout: expect.stringContaining(`Waiting for rule ${first.name}`),
      stderr: expect.stringContaining('only those in default are considered'),
    });
  });

  test('a look-back inside a stored function widens verify --upstream and recompute --downstream', async () => {
    const first = await environment.create({
      body: sumOf(await createSamples(environment, 0, 12)),
      ...createHistorySpec(0),
    });
    await waitForHistory(first);
    await environment.database.run(
      `.create-or-alter function ReadTrailing(lower:datetime, upper:datetime) { ${first.table} | where Timestamp between (lower - 3h .. upper) }`,
    );
    const body = 'ReadTrailing(_startTime, _endTime) | summarize Value = sum(Value) | extend Timestamp = _startTime';
    const second = await environment.create({ body, ...createHistorySpec(4) });
    await waitForHistory(second);
    await second.until(({ upstreams }) => upstreams);
    const verified = await runForItems(['verify', second.name, ...formatRangeFlags(8, 9), '--upstream']);
    expect(verified.map(({ windows }) => windows)).toEqual([4, 1]);
    const flags = [...formatRangeFlags(5, 6), '--downstream', '--dry-run'];
    expect((await runForItems(['recompute', first.name, ...flags]))[1].ranges).toEqual([createRange(5, 9)]);
  });

  test('plan --diff counts the windows that an edit rewrites in rules that the files do not hold', async () => {
    const { source, first, second, third } = await createChain('Rewrite');
    const { apiVersion, kind, spec } = await first.get();
    const formatManifest = (changes) =>
      JSON.stringify({ apiVersion, kind, metadata: { name: first.name }, spec: { ...spec, ...changes } });
    const args = ['plan', '-f', '-', '--diff'];
    expect(await runPlugin(args, formatManifest({}))).toEqual({
      code: 0,
      stdout: 'The files change no rule.\n',
      stderr: '',
    });

    const body = `${sumOf(source)} | extend Value = Value * 2`;
    const edited = formatManifest({ body, history: { ...spec.history, from: formatHour(-3) } });
    const items = await runForItems(args, edited);
    expect(items.map(({ name, change, windows }) => [name, change, windows.toFill, windows.toRewrite])).toEqual([
      [first.name, 'edited', 3, 12],
      [second.name, 'downstream', 0, 10],
      [third.name, 'downstream', 0, 2],
    ]);
    expect((await runPlugin([...args, '-o', 'markdown'], edited)).stdout).toContain(
      `| \`${OTHER_NAMESPACE}/${third.name}\` | downstream | 0 | 2 | 0 | 0 |`,
    );

    // The operator rewrites exactly those windows.
    const countWrittenWindows = async (rule) =>
      (await rule.status()).changes.reduce(
        (sum, { startTime, endTime }) => sum + (Date.parse(endTime) - Date.parse(startTime)) / 3_600_000,
        0,
      );
    await first.edit(JSON.parse(edited).spec);
    await waitForSums(third, [24, 24]);
    expect(await Promise.all([first, second].map(countWrittenWindows))).toEqual([12, 10]);
  });
});

describe.concurrent('the commands that status prints end a History condition of', () => {
  test('DependencyUnreachable', async () => {
    const source = await createSamples(environment, 0, 12);
    const first = await environment.create({ body: sumOf(source), ...createHistorySpec(4) });
    await waitForHistory(first);
    const spec = { body: buildTrailingSum(first.table), dependsOn: [first.name], ...createHistorySpec(4) };
    const second = await environment.create(spec);
    await waitForHistory(second, 'DependencyUnreachable');
    const commands = await runPrintedCommands(await runPlugin(['status', second.name]));
    expect(commands).toContain(`${first.name} ${formatRangeFlags(2, 4).join(' ')}`);
    await waitForHistory(second);
  });

  test('SourceExpired', async () => {
    const source = await createSamples(environment, 10, 12);
    environment.database.setPolicy('retention', { SoftDeletePeriod: '30.00:00:00' }, source);
    const rule = await environment.create({ body: sumOf(source), ...createHistorySpec(6) });
    await waitForHistory(rule, 'SourceExpired');
    expect(await runPrintedCommands(await runPlugin(['status', rule.name]))).toContain('--accept-loss');
    await waitForHistory(rule);
  });

  test('PartialWindow', async () => {
    const source = await createSamples(environment, 0, 12);
    const rule = await environment.create({ body: sumOf(source), ...createHistorySpec(2) });
    await waitForHistory(rule);
    await rule.edit({ interval: '4h', body: sumOf(source, '4h'), ...createHistorySpec(0) });
    await waitForHistory(rule, 'PartialWindow');
    const { concerns } = JSON.parse((await runPlugin(['status', rule.name, '-o', 'json'])).stdout);
    const [command] = concerns.find(({ what }) => what === 'History: PartialWindow').commands;
    expect(await runShell(command)).toMatchObject({ code: 0 });
    await waitForHistory(rule);
  });
});

test('status shows a failed history, and prints a command that runs its first window', async () => {
  const rule = await environment.create({
    body: sumOf(await createSamples(environment, 0, 12)),
    ...createHistorySpec(9, 'Rewrite'),
  });
  await waitForHistory(rule);
  await rule.edit({ replaceWhere: 'Timestamp >= _startTime', history: { revision: 1 } });
  await waitForHistory(rule, 'Failed');
  const output = await runPlugin(['status', rule.name]);
  expect(output.stdout).toMatch(/^History: +Failed$[^]*^x failing [^]*^History: Failed$/m);
  expect(await runPrintedCommands(output)).toContain('preview');
});
