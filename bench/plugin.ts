// Times the built plugin through kubectl: npm run build && npm run sandbox -- node bench/plugin.ts
import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { getRulesPath } from '../src/model/api/resource.ts';
import { resolveRule } from '../src/kql/resolve-rule.ts';
import { encodeStatus } from '../src/model/api/status.ts';
import { describeStatus } from '../src/plan/status/describe.ts';
import { getClosedThrough } from '../src/model/time/grid.ts';
import { startCluster } from '../test/sandbox/cluster.ts';
import { createManifest } from '../test/cli/manifests.ts';
import { installPlugin } from '../test/cli/plugin.ts';
import { buildRunningStatus, buildSnapshot } from '../test/unit/planning.ts';

const RUNS = 5;
const DAY = 86_400_000;
const plugin = installPlugin();
const reportMemory = join(plugin.directory, 'report-memory.cjs');
writeFileSync(reportMemory, "process.on('exit', () => console.error('maxRSS', process.resourceUsage().maxRSS));");

const createNumberedRule = (index: number) =>
  createManifest(`rule-${index}`, {
    table: `Summary${index}`,
    body: `let hosts = Hosts | where Pool == "pool-${index}" | distinct Host;
Metric${index}
| where Timestamp between (_startTime .. _endTime)
| where Host in (hosts) and Region == _region
| extend Pod = tostring(Labels.pod), Namespace = tostring(Labels.namespace)
| summarize Average = avg(Value), Peak = max(Value), P99 = percentile(Value, 99) by bin(Timestamp, 5m), Pod, Namespace
`,
  });

async function measureCommand(
  label: string,
  args: string[],
  expected: RegExp,
  limits: { ms?: number; mib?: number } = {},
  env = {},
) {
  const runs = [];
  for (let index = 0; index < RUNS; index++) {
    const began = performance.now();
    const { code, stdout, stderr } = await plugin.runThroughKubectl(args, {
      env: { ...env, NODE_OPTIONS: `--require ${JSON.stringify(reportMemory)}` },
    });
    if (code !== 0 || !expected.test(stdout))
      throw new Error(`${label} exited with ${code}:\n${stdout.slice(-500)}${stderr}`);
    runs.push({ ms: performance.now() - began, mib: Number(/maxRSS (\d+)/.exec(stderr)?.[1]) / 1024 });
  }
  const ms = runs.map((run) => run.ms).sort((a, b) => a - b)[RUNS >> 1];
  const mib = Math.max(...runs.map((run) => run.mib));
  const met = ms < (limits.ms ?? Infinity) && mib < (limits.mib ?? Infinity);
  if (!met) process.exitCode = 1;
  const verdict = limits.ms
    ? `${met ? 'within' : 'OVER'} ${limits.ms} ms${limits.mib ? ` and ${limits.mib} MiB` : ''}`
    : '';
  console.log(`${label.padEnd(26)}${ms.toFixed(0).padStart(6)} ms${mib.toFixed(0).padStart(6)} MiB  ${verdict}`);
}

async function measureValidate(count: number, limits?: object) {
  const directory = join(plugin.directory, `rules-${count}`);
  mkdirSync(directory);
  for (let index = 0; index < count; index++)
    writeFileSync(join(directory, `${index}.yaml`), stringify(createNumberedRule(index)));
  await measureCommand(
    `validate, ${count} rules`,
    ['validate', '-f', directory, '--cluster-labels=region=a'],
    new RegExp(`^Checked ${count} rules?: 0 errors`),
    limits,
  );
}

/** The status of a rule that has been up to date for a month. */
function createHealthyStatus(object: ReturnType<typeof createNumberedRule>) {
  const now = Date.now();
  const rule = resolveRule({ namespace: 'default', name: object.metadata.name }, object.spec, {}).rule!;
  const endTime = getClosedThrough(rule, now);
  const startTime = endTime - 30 * DAY;
  const status = buildRunningStatus({ coverage: [{ startTime, endTime }] }, { table: rule.table, liveFrom: startTime });
  const criteria = { reason: 'CriteriaMatched', message: 'The rule is meant for this cluster.' } as const;
  return encodeStatus(describeStatus(status, { ...buildSnapshot({ now, criteria }), rule }, {}));
}

async function measureStatus() {
  const cluster = await startCluster();
  let created = 0;
  async function createUpTo(count: number) {
    while (created < count) {
      const object = createNumberedRule(created++);
      const { body: stored } = await cluster.request('POST', getRulesPath('default'), object);
      const { status, body } = await cluster.request(
        'PUT',
        `${getRulesPath('default')}/${object.metadata.name}/status`,
        {
          ...stored,
          status: createHealthyStatus(object),
        },
      );
      if (status !== 200) throw new Error(body.message);
    }
  }
  try {
    for (const [count, limits] of [
      [5, {}],
      [5000, { ms: 3000 }],
    ] as const) {
      await Promise.all(Array.from({ length: 8 }, () => createUpTo(count)));
      await measureCommand(
        `status -A, ${count} rules`,
        ['status', '-A'],
        new RegExp(`rule-${count - 1} +1h +UpToDate`),
        limits,
        cluster.env,
      );
    }
  } finally {
    await cluster.stop();
  }
}

try {
  console.log(
    `${availableParallelism()} cores of ${cpus()[0].model}, Node ${process.versions.node}. Median time and peak memory of ${RUNS} runs.`,
  );
  await measureCommand('--help', ['--help'], /Usage/, { ms: 150 });
  await measureValidate(1);
  await measureValidate(500, { ms: 10_000, mib: 600 });
  await measureStatus();
} finally {
  plugin.remove();
}
