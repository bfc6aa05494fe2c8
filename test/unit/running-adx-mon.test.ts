// getTakeoverTime against a model of when adx-mon's two runners read a rule, submit and write its status.
import { expect, test, vi } from 'vitest';
import { MINUTE, SECOND } from '../../src/model/time/duration.ts';
import {
  CURSOR_CONDITION,
  getAdxMonCursor,
  HEALTH_CONDITION,
  OPERATIONS_CONDITION,
  getTakeoverTime,
  readTrackedOperations,
} from '../../src/plan/ownership/adx-mon.ts';
import { ResettableTimer, sleep } from '../../src/runtime/clock.ts';
import { getHourTime, buildRule, SETTLE_MS, buildStatus, generateItems } from './fixtures.ts';
import { installVirtualClock } from './virtual-clock.ts';

const clock = installVirtualClock();
const CALL_MS = 30;
const WATCH_MS = 10;
const text = (time: number) => new Date(time).toISOString();

interface Timing {
  runner: 'exporter' | 'ingestor';
  intervalMs: number;
  operationMs: number;
}

/** One rule in the API server, with the adx-mon that runs it and an operator that may be asked to take it. */
class Scenario {
  readonly submitted: { operationId: string; startTime: number; doneAt: number }[] = [];
  stored = { version: 0, cursor: getHourTime(0), tracked: [] as Scenario['submitted'], passedAt: getHourTime(0) };
  takenAt = Infinity;
  readonly #timing: Timing;
  readonly #lookAgain = new ResettableTimer(clock, () => this.#considerTaking());
  #asked = false;
  #passes = Promise.resolve();
  #requeued = false;

  constructor(timing: Timing) {
    this.#timing = timing;
  }

  get status() {
    const { cursor, tracked, passedAt } = this.stored;
    const operations = tracked.map(({ operationId, startTime }) => ({
      operationId,
      startTime: text(startTime),
      endTime: text(startTime + this.#timing.intervalMs),
    }));
    const conditions = [
      { type: HEALTH_CONDITION, observedGeneration: 1 },
      { type: CURSOR_CONDITION, message: text(cursor) },
      { type: OPERATIONS_CONDITION, message: JSON.stringify(operations), lastTransitionTime: text(passedAt) },
    ];
    return buildStatus({ ledger: undefined, conditions: conditions.map((fields) => ({ status: 'True', ...fields })) });
  }

  start() {
    if (this.#timing.runner === 'exporter') this.#reconcile();
    // The ingestor lists the rules once a minute, and works through others before it reaches this one.
    else setInterval(() => void this.#pass(Math.min(this.#timing.intervalMs / 5, 45 * SECOND)), MINUTE);
  }

  ask() {
    this.#asked = true;
    this.#write({});
  }

  /** The exporter looks after each change to the rule, and an interval after a look, or ten minutes if it tracks. */
  #reconcile() {
    this.#passes = this.#passes.then(async () => {
      await this.#pass(0);
      if (this.#requeued) return;
      this.#requeued = true;
      const waitMs = Math.min(this.#timing.intervalMs, this.stored.tracked.length > 0 ? 10 * MINUTE : Infinity);
      clock.after(waitMs, () => {
        this.#requeued = false;
        this.#reconcile();
      });
    });
  }

  async #pass(reachMs: number) {
    if (this.takenAt + WATCH_MS <= clock.now()) return;
    const { intervalMs, operationMs } = this.#timing;
    const read = this.stored;
    let { cursor, tracked } = read;
    await sleep(clock, reachMs);
    for (; cursor + intervalMs <= clock.now(); cursor += intervalMs) {
      const operation = { operationId: clock.uuid(), startTime: cursor, doneAt: clock.now() + operationMs };
      this.submitted.push(operation);
      tracked = [...tracked, operation];
      await sleep(clock, CALL_MS);
    }
    await sleep(clock, CALL_MS * tracked.length);
    tracked = tracked.filter(({ doneAt }) => doneAt > clock.now());
    const next = { ...read, cursor, tracked, passedAt: clock.now() - (clock.now() % SECOND) };
    // The user's own annotation can cost adx-mon a write too. That is not the takeover's doing, so it is left out.
    if (this.takenAt === Infinity && JSON.stringify(next) !== JSON.stringify(read)) this.#write(next);
  }

  #write(fields: Partial<Scenario['stored']>) {
    this.stored = { ...this.stored, ...fields, version: this.stored.version + 1 };
    clock.after(WATCH_MS, () => {
      if (this.#timing.runner === 'exporter') this.#reconcile();
      this.#considerTaking();
    });
  }

  #considerTaking() {
    if (!this.#asked || this.takenAt < Infinity) return;
    const { version } = this.stored;
    const rule = buildRule({ interval: `${this.#timing.intervalMs / SECOND}s` });
    const waitMs = getTakeoverTime(this.status, rule, SETTLE_MS, clock.now()) - clock.now();
    if (waitMs > 0) return this.#lookAgain.set(waitMs);
    clock.after(CALL_MS, () => {
      if (this.stored.version === version) this.takenAt = Math.min(this.takenAt, clock.now());
    });
  }
}

test.each<[Timing['runner'], number, number, number]>([
  ['exporter', 10, 1, 11],
  ['exporter', 10, 4, 11],
  ['exporter', 10, 25, 11],
  ['exporter', 1200, 900, 1201],
  ['ingestor', 10, 4, 63],
  ['ingestor', 60, 4, 73],
  ['ingestor', 300, 90, 200],
])(
  'a rule that the %s runs every %i s, with operations of %i s, is taken within %i s and loses no submission',
  async (runner, interval, operation, within) => {
    const timing = { runner, intervalMs: interval * SECOND, operationMs: operation * SECOND };
    const cycleMs = Math.max(timing.intervalMs, runner === 'ingestor' ? MINUTE : 0);
    const phases = generateItems(12, (i) => (i * cycleMs) / 12 + 0.7 * SECOND);
    const scenarios = phases.flatMap((startMs) =>
      phases.map((askMs) => {
        const scenario = new Scenario(timing);
        clock.after(startMs, () => scenario.start());
        clock.after(3 * cycleMs + askMs, () => scenario.ask());
        return { scene: scenario, askedAt: getHourTime(0) + 3 * cycleMs + askMs };
      }),
    );
    await vi.advanceTimersByTimeAsync(7 * cycleMs);

    for (const { scene: scenario, askedAt } of scenarios) {
      expect(scenario.takenAt - askedAt).toBeLessThan(within * SECOND);
      const tracked = readTrackedOperations(scenario.status)?.map(({ operationId }) => operationId);
      const untraceable = scenario.submitted.filter(
        ({ operationId, startTime, doneAt }) =>
          startTime >= (getAdxMonCursor(scenario.status) ?? 0) ||
          (doneAt > scenario.takenAt && !tracked?.includes(operationId)),
      );
      expect(untraceable).toEqual([]);
    }
    expect(scenarios.some(({ scene: scenario }) => scenario.stored.tracked.length > 0)).toBe(true);
  },
);
