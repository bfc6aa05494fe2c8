import { expect } from 'vitest';
import { pollUntil } from '../../sandbox/wait-until.ts';
import { formatHour, formatIso } from './time.ts';

export const WAIT_OPTIONS = { timeoutMs: 180_000, intervalMs: 250 };
export const OWNER = 'adx-mon.azure.com/owner';

export const getCondition = (status, type) => status.conditions?.find((candidate) => candidate.type === type);

/** One stored SummaryRule and its table, as a user sees them. */
export class Rule {
  site;
  name;
  table;

  constructor(environment, name, table) {
    this.site = environment;
    this.name = name;
    this.table = table;
  }

  async #call(method, suffix = '', body?) {
    const reply = await this.site.cluster.request(method, `${this.site.rulesPath}/${this.name}${suffix}`, body);
    if (reply.status >= 300) throw new Error(`${method} ${this.name}${suffix}: ${reply.body.message}`);
    return reply.body;
  }

  get() {
    return this.#call('GET');
  }

  async status() {
    return (await this.get()).status;
  }

  edit(spec) {
    return this.#call('PATCH', '', { spec });
  }

  annotate(annotations) {
    return this.#call('PATCH', '', { metadata: { annotations } });
  }

  delete() {
    return this.#call('DELETE');
  }

  /** Replaces the whole status, as another writer would. */
  overwriteStatus(change) {
    return pollUntil(async () => {
      const object = await this.get();
      return this.#call('PUT', '/status', { ...object, status: change(object.status) });
    }, WAIT_OPTIONS);
  }

  /** Returns the first status that describes the current spec and passes the check. */
  until(check, what = String(check)) {
    return pollUntil(
      async () => {
        const { metadata, status } = await this.get();
        return status.observedGeneration === metadata.generation && check(status) && status;
      },
      {
        ...WAIT_OPTIONS,
        what: `${this.name}: ${what}`,
        explain: async () => ({ status: await this.status(), log: this.site.operator?.output.slice(-5) }),
      },
    );
  }

  waitForReason(reason) {
    return this.until((status) => getCondition(status, 'Ready').reason === reason, reason);
  }

  waitUntilReady() {
    return this.waitForReason('UpToDate');
  }

  /** Waits for a Stalled rule, and returns the message. */
  async waitUntilStalled(reason) {
    const status = await this.waitForReason(reason);
    expect(getCondition(status, 'Ready').status).toBe('False');
    expect(getCondition(status, 'Stalled')).toMatchObject({ status: 'True', reason });
    return getCondition(status, 'Stalled').message;
  }

  /** Waits for the backfill to end, and returns status.backfill if it ended in `phase`. */
  async waitForBackfill(phase) {
    const { backfill } = await this.until((status) => ['Completed', 'Failed'].includes(status.backfill.phase));
    expect(backfill.phase, backfill.message).toBe(phase);
    return backfill;
  }

  /** Waits until live windows are written up to an hour of the fixed day. */
  untilHour(count) {
    return this.until(
      (status) => status.completeThrough === formatHour(count),
      `complete through ${formatHour(count)}`,
    );
  }

  waitUntilPast(time) {
    return this.until((status) => Date.parse(status.completeThrough) >= time, `complete through ${formatIso(time)}`);
  }

  /** The writes that Kusto received for the table: all, or those of the window that starts at hour `at`. */
  writes(at?) {
    return this.site.kusto.writes.filter(
      ({ table, window }) => table === this.table && (at === undefined || formatIso(window.start) === formatHour(at)),
    );
  }

  /** Injects `fault` into writes of the window that starts at hour `at`, or of any window if `at` is undefined. */
  fault(fault, at?, times = 1) {
    return this.site.kusto.faultWrites(fault, {
      table: this.table,
      start: at === undefined ? undefined : formatHour(at),
      times,
    });
  }

  waitUntilRunning(at) {
    return pollUntil(() => this.writes(at).find(({ state }) => state === 'InProgress'), {
      ...WAIT_OPTIONS,
      what: `${this.name} to run ${formatHour(at)}`,
      explain: () => this.status(),
    });
  }

  rows(pipeline = '') {
    return this.site.database.run(`['${this.table}'] ${pipeline}`);
  }

  /** The windows in the table, repeats included, for a body that writes its own bounds. */
  async windows() {
    if (!this.site.database.columns(this.table)) return [];
    const rows = await this.rows('| sort by Start asc');
    // Date.parse truncates the last tick to the last millisecond.
    return rows.map(({ Start, End }) => ({
      startTime: formatIso(Date.parse(Start)),
      endTime: formatIso(Date.parse(End) + 1),
    }));
  }

  /** For a rule on the real clock: every window before completeThrough is in the table once, with no hole. */
  async expectUnbroken() {
    const { ledger, completeThrough } = await this.status();
    const windows = (await this.windows()).filter(({ startTime }) => startTime < completeThrough);
    expect([...windows.map(({ startTime }) => startTime), completeThrough]).toEqual([
      ledger.liveFrom,
      ...windows.map(({ endTime }) => endTime),
    ]);
    expect(windows).not.toEqual([]);
  }
}
