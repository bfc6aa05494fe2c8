// `npm run demo [-- --keep]`: the built operator runs manifests/examples against a real API server and the Kusto stand-in.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setInterval as every } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { parse } from 'yaml';
import { DAY, HOUR } from '../src/model/time/duration.ts';
import { floorToGrid } from '../src/model/time/grid.ts';
import { formatTime } from '../src/model/time/time.ts';
import { installPlugin } from '../test/cli/plugin.ts';
import { type Cluster, repositoryRoot, startCluster } from '../test/sandbox/cluster.ts';
import {
  EXAMPLE_FLAGS,
  EXAMPLE_WEEK,
  generateCpuUsage,
  loadExampleData,
  startOfMinute,
} from '../test/sandbox/example-data.ts';
import { type DatabaseHandle, startKusto } from '../test/sandbox/kusto/index.ts';
import { type Operator, startOperator } from '../test/sandbox/operator.ts';
import { printRows } from '../test/sandbox/print-rows.ts';
import { pollUntil } from '../test/sandbox/wait-until.ts';

type Period = typeof EXAMPLE_WEEK;
type Plugin = (...args: string[]) => Promise<void>;

const CHAIN = [
  { table: 'CpuHourly', interval: '1h' },
  { table: 'CpuDaily', interval: '1d' },
];
// Each check for late rows overlaps the last by half a settle time, so with the default of 2m the generated rows would
// be compared again for a minute after they are loaded.
const OPERATOR_FLAGS = [...EXAMPLE_FLAGS, '--late-rows-interval=2s', '--settle-time=8s'];
// A real ingestion takes time; with none there would be no backfill progress to watch.
const RUN_TIME_MS = 200;
const RULES = '/apis/adx-mon.azure.com/v1/namespaces/default/summaryrules';

const printStep = (text: string): void => console.log(`\n==> ${text}`);
const quoteForShell = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;

async function show(command: string, running: ReturnType<Cluster['kubectl']>): Promise<void> {
  printStep(command);
  const { code, stdout, stderr } = await running;
  process.stdout.write(stdout);
  if (code !== 0) throw new Error(`${command} failed: ${stderr}`);
}

function showKubectl(cluster: Cluster, ...args: string[]): Promise<void> {
  return show(`kubectl ${args.join(' ')}`, cluster.kubectl(args));
}

function createPlugin({ kubeconfig }: Cluster, cleanUp: AsyncDisposableStack): Plugin {
  const plugin = cleanUp.adopt(installPlugin(), (installed) => installed.remove());
  return (...args) =>
    show(`kubectl summaryrule ${args.join(' ')}`, plugin.runThroughKubectl(args, { env: { KUBECONFIG: kubeconfig } }));
}

async function followBackfills(cluster: Cluster, operator: Operator): Promise<void> {
  printStep('Backfill progress, from status.backfill');
  let shown = '';
  async function ended(): Promise<boolean> {
    const { items } = (await cluster.request('GET', RULES)).body;
    const backfills = (items as any[])
      .filter(({ spec }) => spec.backfill)
      .map(({ metadata, status }) => ({ name: metadata.name, ...status?.backfill }));
    const line = backfills
      .map(
        ({ name, completedWindows = 0, totalWindows = '?' }) =>
          `${name} ${`${completedWindows}/${totalWindows}`.padEnd(7)}`,
      )
      .join('  ');
    if (line !== shown) console.log((shown = line).trimEnd());
    return (
      Boolean(operator.exit) ||
      backfills.some(({ phase }) => phase === 'Failed') ||
      backfills.every(({ phase }) => phase === 'Completed')
    );
  }
  await pollUntil(ended, { what: 'the backfills to end', timeoutMs: 180_000, intervalMs: 1000 });
  if (operator.exit) throw new Error('The operator stopped.');
}

/** Throws unless each table equals one aggregation of the raw data or, with `expected` as `differs`, none does. */
async function compareWithRawData(
  database: DatabaseHandle,
  { start, end }: Period,
  expected: 'equal' | 'differs',
): Promise<void> {
  const within = `where Timestamp >= datetime(${start}) and Timestamp < datetime(${end})`;
  const sorted = 'sort by Timestamp asc, Host asc';
  for (const { table, interval } of CHAIN) {
    const written = await database.run(`${table} | ${within} | ${sorted}`);
    const right = await database.run(
      `CpuUsage | ${within} | summarize Samples = count(), Total = sum(Value), Peak = max(Value) by bin(Timestamp, ${interval}), Host | ${sorted}`,
    );
    const isEqual = right.length > 0 && isDeepStrictEqual(written, right);
    const wrong = right.filter((row) => !written.some((other) => isDeepStrictEqual(other, row))).length;
    const finding = isEqual
      ? `${table}: all ${written.length} rows are equal.`
      : `${table}: ${written.length} rows, which lack ${wrong} of the ${right.length} that the raw data gives.`;
    if (isEqual !== (expected === 'equal')) throw new Error(finding);
    console.log(finding);
  }
}

/** The last day that ended before the first live window of cpu-hourly, which starts up to 2h5m before now. */
function getLastClosedDay(): Period {
  const endTime = floorToGrid(Date.now() - 3 * HOUR, DAY);
  return { start: formatTime(endTime - DAY), end: formatTime(endTime) };
}

async function repairLateRows(cluster: Cluster, plugin: Plugin, database: DatabaseHandle, day: Period): Promise<void> {
  await plugin('backfill', 'cpu-hourly', 'cpu-daily', '--from', day.start, '--to', day.end, '--wait');

  printStep('web-1 was cut off for a while on that day, and now delivers three more samples');
  const late = [9.25, 10.5, 15.75].map((hour) => ({
    Timestamp: formatTime(Date.parse(day.start) + hour * HOUR),
    Region: 'eastus',
    Host: 'web-1',
    Value: 99.5,
  }));
  await database.insert('CpuUsage', late);
  printRows(late);
  await compareWithRawData(database, day, 'differs');

  printStep('Waiting for the operator to notice; here it looks every two seconds');
  const { message } = await pollUntil(
    async () => {
      const { status } = (await cluster.request('GET', `${RULES}/cpu-hourly`)).body;
      return !status.unchecked && (status.conditions as any[]).find(({ reason }) => reason === 'Stale');
    },
    { what: 'cpu-hourly to be stale', timeoutMs: 60_000, intervalMs: 250 },
  );
  console.log(message);
  await showKubectl(cluster, 'get', 'summaryrules', 'cpu-hourly', 'cpu-daily');
  await plugin('recompute', 'cpu-hourly', '--stale', '--downstream', '--wait');

  printStep('Comparing that day with the raw data again');
  await compareWithRawData(database, day, 'equal');
}

/** Gives the chain a history goal and a first body with a bug. One more apply then corrects both tables. */
async function correctChain(cluster: Cluster, database: DatabaseHandle, day: Period): Promise<void> {
  const history = { from: day.start, onChange: 'Rewrite' };
  const [hourly, daily] = ['backfill.yaml', 'depends-on.yaml'].map((file) => {
    const manifest = parse(readFileSync(join('manifests', 'examples', file), 'utf8'));
    return { ...manifest, spec: { ...manifest.spec, history } };
  });
  const applyAndWait = async (...items: object[]): Promise<void> => {
    const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
    await show('kubectl apply -f -', cluster.kubectl(['apply', '-f', '-'], { input }));
    for (const rule of ['cpu-hourly', 'cpu-daily'])
      await showKubectl(cluster, 'wait', `summaryrule/${rule}`, '--for=condition=History', '--timeout=60s');
  };

  printStep(`Both rules get history: ${JSON.stringify(history)}, and cpu-hourly gets a bug: it drops idle samples`);
  const body = hourly.spec.body.replace('| summarize', '| where Value > 0\n| summarize');
  await applyAndWait({ ...hourly, spec: { ...hourly.spec, body } }, daily);
  await compareWithRawData(database, day, 'differs');

  printStep('One commit corrects the body of cpu-hourly');
  await applyAndWait(hourly);
  printStep('Comparing that day with the raw data again');
  await compareWithRawData(database, day, 'equal');
}

async function runUntilInterrupted(
  cluster: Cluster,
  kustoUrl: string,
  database: DatabaseHandle,
  loadedUntil: number,
): Promise<void> {
  printStep('Still running; Ctrl-C stops it. In another terminal:');
  console.log(`
  cd ${quoteForShell(repositoryRoot)}
  export KUBECONFIG=${quoteForShell(cluster.kubeconfig)} PATH="$PWD/.tools/bin:$PATH"
  kubectl get summaryrules
  node test/sandbox/query.ts ${kustoUrl} 'CpuHourly | top 5 by Timestamp'
  kubectl apply -f manifests/examples/edits`);
  for await (const _ of every(60_000)) {
    const now = startOfMinute(Date.now());
    await generateCpuUsage(database, loadedUntil, now);
    loadedUntil = now;
  }
}

async function runDemo(keep: boolean, cleanUp: AsyncDisposableStack): Promise<void> {
  printStep('Starting etcd, kube-apiserver and a stand-in for Kusto on loopback');
  const kusto = cleanUp.adopt(await startKusto({ runTimeMs: RUN_TIME_MS, recordRequests: false }), (started) =>
    started.stop(),
  );
  const database = kusto.database();
  const startingCluster = startCluster().then((cluster) => cleanUp.adopt(cluster, (started) => started.stop()));

  printStep('Loading a week of generated metrics, and the last two days');
  const [cluster, loadedUntil] = await Promise.all([startingCluster, loadExampleData(database)]);
  printRows(
    await database.run(
      'CpuUsage | summarize Samples = count(), First = min(Timestamp), Last = max(Timestamp) by Region, Host | sort by Host asc',
    ),
  );

  printStep('Starting the operator');
  const operator = await startOperator({
    kubeconfig: cluster.kubeconfig,
    endpoints: { Metrics: kusto.url },
    flags: OPERATOR_FLAGS,
  });
  cleanUp.defer(async () => {
    await operator.stop();
  });
  await operator.ready();

  try {
    await showKubectl(cluster, 'apply', '-f', join('manifests', 'examples'));
    await followBackfills(cluster, operator);
    await showKubectl(cluster, 'wait', 'summaryrules', '--all', '--for=condition=Ready', '--timeout=30s');
  } catch (error) {
    console.error(
      `${(await cluster.kubectl(['get', 'summaryrules', '-o', 'wide'])).stdout}\n${operator.output.slice(-20).join('\n')}`,
    );
    throw error;
  }
  await showKubectl(cluster, 'get', 'summaryrules');

  for (const query of [
    'CpuHourly | sort by Timestamp asc, Host asc | take 8',
    'CpuDaily | where Host == "web-1" | sort by Timestamp asc',
  ]) {
    printStep(query);
    printRows(await database.run(query));
  }

  printStep('Comparing the summaries with the same aggregation run once over the raw week');
  await compareWithRawData(database, EXAMPLE_WEEK, 'equal');

  // The remaining steps show no progress.
  kusto.settings.runTimeMs = 0;
  const day = getLastClosedDay();
  await repairLateRows(cluster, createPlugin(cluster, cleanUp), database, day);
  await correctChain(cluster, database, day);
  kusto.settings.runTimeMs = RUN_TIME_MS;

  if (keep) await runUntilInterrupted(cluster, kusto.url, database, loadedUntil);
  else console.log('\nDone. To look around with kubectl and KQL, run: npm run demo -- --keep');
}

const flags = process.argv.slice(2);
if (flags.some((flag) => flag !== '--keep')) {
  console.error('Usage: npm run demo [-- --keep]');
  process.exit(2);
}

process.chdir(repositoryRoot);
const cleanUp = new AsyncDisposableStack();
const interrupted = new Promise((resolve) =>
  process.on('SIGINT', resolve).on('SIGTERM', resolve).on('SIGHUP', resolve),
);
try {
  await Promise.race([runDemo(flags.length > 0, cleanUp), interrupted]);
} catch (error) {
  console.error(`\nThe demo failed: ${(error as Error).message}`);
  process.exitCode = 1;
}
await cleanUp.disposeAsync();
process.exit();
