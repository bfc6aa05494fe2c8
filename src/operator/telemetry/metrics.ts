import { Counter, Gauge, Histogram, Registry } from '@prometheus-io/client';
import { SECOND } from '../../model/time/duration.ts';
import type { CommandEntry } from '../../model/ledger/log.ts';
import { type Lane, LANES } from '../../model/api/status.ts';
import { VERSION } from '../../model/version.ts';
import type { ControllerView, Observer, RuleView, WindowOutcome } from '../observer.ts';
import { RuleCosts } from './rule-costs.ts';
import { RULE_STATES, renderRuleMetrics, getRuleState } from './rule-metrics.ts';

const OUTCOMES: WindowOutcome[] = ['written', 'kept', 'failed', 'released'];

/** Counts events, and reads everything else from the controller when scraped. */
export class Metrics implements Observer {
  readonly #view: ControllerView;
  readonly #now: () => number;
  readonly #costs: RuleCosts;
  readonly #totals = new Registry();
  readonly #windows = new Counter({
    name: 'summaryrule_windows_total',
    help: 'Windows settled by this process.',
    labelNames: ['lane', 'outcome'],
    registers: [this.#totals],
  });
  readonly #callSeconds = new Histogram({
    name: 'summaryrule_call_duration_seconds',
    help: 'Time taken by calls to Kusto and Kubernetes.',
    labelNames: ['service', 'call'],
    registers: [this.#totals],
    buckets: [0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120],
  });
  readonly #callErrors = new Counter({
    name: 'summaryrule_call_errors_total',
    help: 'Failed calls to Kusto and Kubernetes.',
    labelNames: ['service', 'call', 'error'],
    registers: [this.#totals],
  });

  constructor(view: ControllerView, now: () => number = Date.now) {
    this.#view = view;
    this.#now = now;
    this.#costs = new RuleCosts(view);
    // rate() misses the first event of a series that does not start at zero.
    for (const lane of LANES) for (const outcome of OUTCOMES) this.#windows.inc({ lane, outcome }, 0);
  }

  onStatusWritten(): void {}

  notice(): void {}

  onWindowSettled(lane: Lane, outcome: WindowOutcome, windows: number): void {
    this.#windows.inc({ lane, outcome }, windows);
  }

  onCommandLogged(entry: CommandEntry): void {
    this.#costs.add(entry);
  }

  /** `call` and `error` become labels, so each must come from a short fixed list, and never be a message. */
  observeCall(service: 'kusto' | 'kubernetes', call: string, seconds: number, error?: string): void {
    this.#callSeconds.observe({ service, call }, seconds);
    if (error !== undefined) this.#callErrors.inc({ service, call, error });
  }

  /** Prometheus text. The gauges live for one scrape, so a rule's series end with the rule. */
  async scrape(): Promise<string> {
    const rules = this.#view.rules();
    const snapshot = new Registry();
    measureProcess(snapshot, this.#view.leading());
    measureWatches(snapshot, this.#view);
    measureEndpoints(snapshot, this.#view.endpoints());
    measureLogs(snapshot, this.#view.logs());
    countRules(snapshot, rules);
    const byRule = renderRuleMetrics(rules, (rule) => this.#costs.getCost(rule), this.#now());
    return byRule + (await Registry.merge([this.#totals, snapshot]).metrics());
  }
}

// collectDefaultMetrics would wake an idle process a hundred times a second.
function measureProcess(registry: Registry, leading: boolean): void {
  const registers = [registry];
  const { user, system } = process.cpuUsage();
  new Gauge({ name: 'summaryrule_leader', help: '1 if this replica runs the rules, 0 on standby.', registers }).set(
    Number(leading),
  );
  new Gauge({
    name: 'summaryrule_build_info',
    help: 'Always 1. The labels give the versions of the operator and of Node.js.',
    labelNames: ['version', 'node_version'],
    registers,
  }).set({ version: VERSION, node_version: process.versions.node }, 1);
  new Counter({ name: 'process_cpu_seconds_total', help: 'User and system CPU time.', registers }).inc(
    (user + system) / 1e6,
  );
  new Gauge({ name: 'process_resident_memory_bytes', help: 'Resident memory.', registers }).set(
    process.memoryUsage.rss(),
  );
  new Gauge({ name: 'process_start_time_seconds', help: 'When the process started, since 1970.', registers }).set(
    Math.round(performance.timeOrigin / SECOND),
  );
}

function measureWatches(registry: Registry, view: ControllerView): void {
  const registers = [registry];
  new Gauge({
    name: 'summaryrule_crd_outdated',
    help: '1 while the installed CRD lacks a field, so that no rule runs.',
    registers,
  }).set(Number(view.isCrdOutdated()));
  const unavailable = new Gauge({
    name: 'summaryrule_namespace_unavailable',
    help: 'Present while the rules of a namespace cannot be listed or written.',
    labelNames: ['rule_namespace'],
    registers,
  });
  for (const namespace of view.getUnavailableNamespaces()) unavailable.labels(namespace).set(1);
}

function measureEndpoints(registry: Registry, endpoints: ReturnType<ControllerView['endpoints']>): void {
  const gauge = (name: string, help: string, ...labels: string[]): Gauge =>
    new Gauge({ name, help, labelNames: ['cluster_url', ...labels], registers: [registry] });
  const availability = gauge('summaryrule_kusto_available', '0 while the circuit breaker is open.');
  const budget = gauge('summaryrule_slots_budget', 'Writes that may run at once.');
  const inUse = gauge('summaryrule_slots_in_use', 'Writes in flight.', 'lane');
  const waiting = gauge('summaryrule_slots_waiting_rules', 'Rules that wait for a slot.', 'lane');
  for (const { url, available, slots } of endpoints) {
    availability.labels(url).set(Number(available));
    budget.labels(url).set(slots.budget);
    for (const lane of LANES) {
      inUse.labels(url, lane).set(slots.lanes[lane].inUse);
      waiting.labels(url, lane).set(slots.lanes[lane].waiting);
    }
  }
}

function measureLogs(registry: Registry, logs: ReturnType<ControllerView['logs']>): void {
  const gauge = (name: string, help: string): Gauge =>
    new Gauge({ name, help, labelNames: ['database'], registers: [registry] });
  const failures = gauge('summaryrule_log_failing', '1 while SummaryRuleLog cannot be written.');
  const backlogs = gauge('summaryrule_log_backlog_entries', 'Entries that wait to be written to SummaryRuleLog.');
  for (const { database, failing, backlog } of logs) {
    failures.labels(database).set(Number(failing));
    backlogs.labels(database).set(backlog);
  }
}

function countRules(registry: Registry, rules: readonly RuleView[]): void {
  const counts = new Gauge({
    name: 'summaryrule_rules',
    help: 'Rules owned by this operator.',
    labelNames: ['state'],
    registers: [registry],
  });
  const byState = Object.groupBy(rules, getRuleState);
  for (const state of RULE_STATES) counts.set({ state }, byState[state]?.length ?? 0);
}
