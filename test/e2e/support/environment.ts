import { afterAll, beforeAll } from 'vitest';
import { startCluster } from '../../sandbox/cluster.ts';
import { startKusto } from '../../sandbox/kusto/index.ts';
import { startOperator } from '../../sandbox/operator.ts';
import { pollUntil } from '../../sandbox/wait-until.ts';
import { WAIT_OPTIONS, Rule } from './rule.ts';
import { createAsOfSpec, EVERY_SECOND } from './time.ts';
import { clearCluster, test } from './worker-cluster.ts';

/** Writes one row that holds the window's bounds, so the table shows every hole and repeat. */
export const BOUNDS = 'print Start = _startTime, End = _endTime';
/** For tests that wait for the settle time to pass. */
export const SHORT_SETTLE = '--settle-time=8s';
/** Lets a successor start without waiting for a dead process's lease to expire. */
export const NO_LEASE = '--leader-elect=false';

/**
 * For files that do not test when rows become visible. Under the stand-in's weak consistency, each read of the log takes
 * several queries, and each row check waits for twice the longest of those.
 */
export const STRONG_CONSISTENCY = { consistency: 'strong' } as const;

let serial = 0;

export const waitUntil = (check, what?) => pollUntil(check, { ...WAIT_OPTIONS, what });

/** A namespace, a Kusto stand-in and the operators that serve them. */
class TestEnvironment {
  cluster;
  namespace;
  kusto;
  database;
  /** The one started last. */
  operator;
  #operators = [];
  /** `another` inherits it. */
  #consistency = {};

  get rulesPath() {
    return `/apis/adx-mon.azure.com/v1/namespaces/${this.namespace}/summaryrules`;
  }

  async open(cluster, namespace, kustoOptions) {
    this.cluster = cluster;
    this.namespace = namespace;
    if (kustoOptions?.consistency) this.#consistency = { consistency: kustoOptions.consistency };
    // Concurrent tests hold writes on one operator, which would have only three slots without `.show capacity`.
    this.kusto = await startKusto({ capacity: 200, hasShowCapacity: true, ...kustoOptions });
    this.database = this.kusto.database();
  }

  async close() {
    await Promise.all(this.#operators.map((operator) => operator.stop('SIGKILL')));
    await this.kusto?.stop();
  }

  /** A site with no operator yet on the same cluster, for one test that stops processes or breaks Kusto as a whole. */
  async another({ onTestFailed, onTestFinished }, kustoOptions = {}) {
    const environment = new TestEnvironment();
    onTestFinished(() => environment.close());
    onTestFailed(() =>
      console.error(environment.#operators.map(({ exit, output }) => ({ exit, output: output.slice(-5) }))),
    );
    const name = `site-${++serial}`;
    await this.cluster.request('POST', '/api/v1/namespaces', { metadata: { name } });
    await environment.open(this.cluster, name, { ...this.#consistency, ...kustoOptions });
    return environment;
  }

  /** Starts an operator without waiting for it. */
  async launch(flags = [], { namespaces = [this.namespace], ...options } = {}) {
    const scope = namespaces.map((namespace) => `--namespaces=${namespace}`);
    this.operator = await startOperator({
      kubeconfig: this.cluster.kubeconfig,
      endpoints: { Metrics: this.kusto.url },
      flags: [...scope, ...flags],
      ...options,
    });
    this.#operators.push(this.operator);
    return this.operator;
  }

  async start(flags = [], options = {}) {
    const operator = await this.launch(flags, options);
    await operator.ready();
    return operator;
  }

  /** By default an hourly rule with its own table and one window to a command. Its latest window is hour 11 to 12. */
  manifest(spec = {}, metadata = {}) {
    const id = ++serial;
    return {
      apiVersion: 'adx-mon.azure.com/v1',
      kind: 'SummaryRule',
      metadata: { name: `rule-${id}`, ...metadata },
      spec: {
        database: 'Metrics',
        table: `Table${id}`,
        interval: '1h',
        body: BOUNDS,
        maxWindowsPerCommand: 1,
        ...createAsOfSpec(12.5),
        ...spec,
      },
    };
  }

  /** A rule that is not stored until `create()`, so that faults can be set first. */
  draft(spec = {}, metadata = {}) {
    const manifest = this.manifest(spec, metadata);
    const rule = this.rule(manifest.metadata.name, manifest.spec.table);
    const create = async (changes = {}) => {
      const { status, body } = await this.cluster.request('POST', this.rulesPath, {
        ...manifest,
        spec: { ...manifest.spec, ...changes },
      });
      if (status !== 201) throw new Error(body.message);
      return rule;
    };
    return Object.assign(rule, { create });
  }

  create(spec = {}, metadata = {}) {
    return this.draft(spec, metadata).create();
  }

  rule(name, table) {
    return new Rule(this, name, table);
  }

  kubectl(args, input?) {
    return this.cluster.kubectl(['--namespace', this.namespace, ...args], { input });
  }

  /** What the operator's /slots shows for the site's Kusto. */
  async slots() {
    return (await (await fetch(`${this.operator.probeUrl}/slots`)).json())[0].slots;
  }

  /** Returns once the operator has written other windows, so that a test can assert that something did not happen. */
  async letOperatorWork(seconds = 2, metadata = {}) {
    const witness = await this.create(EVERY_SECOND, metadata);
    await witness.waitUntilPast(Date.now() + seconds * 1000);
    await witness.delete();
  }
}

/**
 * An environment in the default namespace of an empty cluster. With `flags`, the file's tests share one operator. A file that
 * changes the CRD or installs the chart needs `hasOwnCluster`.
 */
export function createSharedEnvironment({
  flags,
  kusto,
  namespaces,
  hasOwnCluster = false,
}: { flags?: string[]; kusto?: object; namespaces?: string[]; hasOwnCluster?: boolean } = {}) {
  const environment = new TestEnvironment();
  async function openEnvironment(cluster) {
    await environment.open(cluster, 'default', kusto);
    if (flags) await environment.start(flags, { namespaces });
  }
  if (hasOwnCluster) beforeAll(async () => openEnvironment(await startCluster()));
  else test.beforeAll(({ workerCluster }) => openEnvironment(workerCluster));
  afterAll(async () => {
    await environment.close();
    if (environment.cluster) await (hasOwnCluster ? environment.cluster.stop() : clearCluster(environment.cluster));
  });
  return environment;
}
