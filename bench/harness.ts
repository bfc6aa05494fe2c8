import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { MINUTE } from '../src/model/time/duration.ts';
import { API_VERSION, KIND, PLURAL, getRulePath, getRulesPath } from '../src/model/api/resource.ts';
import type { StatusDocument } from '../src/model/api/status.ts';
import { formatTime } from '../src/model/time/time.ts';
import { installPlugin } from '../test/cli/plugin.ts';
import type { Cluster } from '../test/sandbox/cluster.ts';
import { MILDEST_PROFILE } from '../test/sandbox/kusto/behaviors.ts';
import { type Kusto, createRowlessEngine, startKusto, type Write } from '../test/sandbox/kusto/index.ts';
import { type Operator, startOperator } from '../test/sandbox/operator.ts';
import { pollUntil } from '../test/sandbox/wait-until.ts';
import { getWriteLagMs, getWriteWindow } from './measures.ts';
import type { Scenario } from './scenario.ts';
import { buildBody, type Spec } from './workload.ts';

/** One run's own namespace, Kusto stand-in and operators. Each rule writes to a table of its own name. */
export class BenchmarkHarness {
  readonly kusto: Kusto;
  readonly #cluster: Cluster;
  readonly #namespace = `bench-${randomUUID().slice(0, 8)}`;
  readonly #operators: Operator[] = [];

  private constructor(cluster: Cluster, kusto: Kusto) {
    this.#cluster = cluster;
    this.kusto = kusto;
  }

  static async open(cluster: Cluster, { keepsRows }: Scenario): Promise<BenchmarkHarness> {
    // Measures only the operator, so the stand-in adds no lag and reports its capacity.
    const kusto = await startKusto({
      ...MILDEST_PROFILE,
      engine: keepsRows ? undefined : createRowlessEngine(),
      capacity: 512,
    });
    const harness = new BenchmarkHarness(cluster, kusto);
    await harness.#request('POST', '/api/v1/namespaces', { metadata: { name: harness.#namespace } });
    return harness;
  }

  async addRule(name: string, spec: Spec): Promise<void> {
    await this.#request('POST', getRulesPath(this.#namespace), {
      apiVersion: API_VERSION,
      kind: KIND,
      metadata: { name },
      spec: { database: 'Metrics', table: name, body: buildBody('Samples'), ...spec },
    });
  }

  async addRules(prefix: string, count: number, spec: Spec | ((index: number) => Spec)): Promise<void> {
    await pLimit(16).map(
      Array.from({ length: count }, (_, index) => `${prefix}-${index}`),
      (name, index) => this.addRule(name, typeof spec === 'function' ? spec(index) : spec),
    );
  }

  async editRule(name: string, spec: Spec): Promise<void> {
    await this.#request('PATCH', getRulePath({ namespace: this.#namespace, name }), { spec });
  }

  async annotate(name: string, annotations: Record<string, string>): Promise<void> {
    await this.#request('PATCH', getRulePath({ namespace: this.#namespace, name }), { metadata: { annotations } });
  }

  async deleteRules(): Promise<void> {
    await this.#request('DELETE', getRulesPath(this.#namespace));
  }

  async statuses(): Promise<StatusDocument[]> {
    const { items } = await this.#request<{ items: { status: StatusDocument }[] }>(
      'GET',
      getRulesPath(this.#namespace),
    );
    return items.map(({ status }) => status);
  }

  /** Needs a scenario with `keepsRows`. Creates `table` if it does not exist. */
  async addSamples(table: string, times: number[]): Promise<void> {
    const database = this.kusto.database();
    await database.run(`.create-merge table ${table} (Timestamp:datetime, Value:real)`);
    await database.insert(
      table,
      times.map((time) => ({ Timestamp: formatTime(time), Value: 1 })),
    );
  }

  async status(name: string): Promise<StatusDocument> {
    return (await this.#request<{ status: StatusDocument }>('GET', getRulePath({ namespace: this.#namespace, name })))
      .status;
  }

  /** Resolves when the operator is ready. */
  async startOperator(...flags: string[]): Promise<Operator> {
    const operator = await startOperator({
      kubeconfig: this.#cluster.kubeconfig,
      endpoints: { Metrics: this.kusto.url },
      flags: [`--namespaces=${this.#namespace}`, ...flags],
    });
    this.#operators.push(operator);
    await operator.ready();
    return operator;
  }

  /** Runs a command of the plugin that reads Kusto, through kubectl. Throws unless it exits with 0. */
  async runPlugin(...args: string[]): Promise<void> {
    const plugin = installPlugin();
    const flags = [`--namespace=${this.#namespace}`, `--kusto-endpoints=Metrics=${this.kusto.url}`];
    const { code, stdout, stderr } = await plugin.runThroughKubectl([...args, ...flags], {
      env: { KUBECONFIG: this.#cluster.kubeconfig },
    });
    plugin.remove();
    if (code !== 0) throw new Error(`kubectl summaryrule ${args.join(' ')} exited with ${code}: ${stdout}${stderr}`);
  }

  until<Result>(
    what: string,
    check: () => Result | Promise<Result>,
    intervalMs = 100,
  ): ReturnType<typeof pollUntil<Result>> {
    return pollUntil(check, {
      what,
      intervalMs,
      timeoutMs: 10 * MINUTE,
      explain: () => this.#operators.flatMap(({ output }) => output.slice(-5)).join('\n'),
    });
  }

  /** Waits until every rule has written a window and been reported Ready. */
  async untilReady(rules: number): Promise<void> {
    await this.until(
      'a window of every rule',
      () => new Set(this.kusto.commits.map(({ table }) => table)).size >= rules,
      250,
    );
    await this.until(
      'every rule to be Ready',
      async () =>
        (await this.statuses()).every(({ conditions }) =>
          conditions?.some((condition) => condition.type === 'Ready' && condition.status === 'True'),
        ),
      Math.max(200, rules),
    );
  }

  async sleepUntil(time: number): Promise<void> {
    await sleep(Math.max(0, time - Date.now()));
  }

  commitsTo(table: string): Write[] {
    return this.kusto.commits.filter((write) => write.table === table);
  }

  /** Writes to rules and their status so far, failed ones too, as the API server counts them. */
  async apiWrites(): Promise<number> {
    const lines = (await this.#request<string>('GET', '/metrics')).match(/^apiserver_request_total\{.*/gm) ?? [];
    return lines
      .filter((line) => line.includes(`resource="${PLURAL}"`) && /verb="(PATCH|PUT|APPLY)"/.test(line))
      .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
  }

  /** Counts the appends that overlap an earlier window of their table. */
  writtenTwice(): number {
    let count = 0;
    const appends = this.kusto.commits.filter(({ kind }) => kind !== 'TableUpdate');
    for (const writes of Map.groupBy(appends, ({ table }) => table).values()) {
      let reached = -Infinity;
      for (const { start, end } of writes.map(getWriteWindow).sort((a, b) => a.start - b.start)) {
        if (start < reached) count += 1;
        reached = Math.max(reached, end);
      }
    }
    return count;
  }

  audit(): void {
    const [twice, early] = [this.writtenTwice(), this.kusto.writes.filter((write) => getWriteLagMs(write) < 0).length];
    if (twice + early > 0)
      throw new Error(`${twice} windows were written twice, and ${early} were sent before their end.`);
    if (this.kusto.commits.length === 0) throw new Error('Nothing was written.');
  }

  async close(): Promise<void> {
    await Promise.all(this.#operators.map((operator) => operator.stop('SIGKILL')));
    await this.kusto.stop();
  }

  async #request<Reply>(method: string, path: string, body?: unknown): Promise<Reply> {
    const reply = await this.#cluster.request(method, path, body);
    if (reply.status >= 300) throw new Error(`${method} ${path}: ${JSON.stringify(reply.body)}`);
    return reply.body as Reply;
  }
}
