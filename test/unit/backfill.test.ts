import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { DAY } from '../../src/model/time/duration.ts';
import {
  advance,
  backdateProblem,
  claim,
  describeProgress,
  isActive,
  nextBackfillWindows,
  type Outcome,
  type Rule,
  settle,
  skipAmbiguity,
  startRunning,
  type Status,
  syncRequest,
} from '../../src/backfill.ts';
import { formatRangeTag } from '../../src/kql/commands/tags.ts';
import { type BatchSize, FIRST_BATCH_SIZE } from '../../src/model/ledger/batching.ts';
import { MAX_RANGES } from '../../src/model/ledger/ledger.ts';
import {
  getHourTime,
  buildAttempt,
  BODY,
  toHour,
  createHourRange,
  formatHour,
  buildRule,
  SETTLE_MS,
  buildStatus,
  generateItems,
  WRITER,
} from './fixtures.ts';
import { seeded } from './property.ts';

const ONE_WINDOW = 'Timestamp between (_startTime .. _endTime)';
const REPLACE = { onExisting: 'Replace', replaceWhere: ONE_WINDOW };
const WRITTEN: Outcome = { state: 'written' };
const createFailedOutcome = (permanent: boolean, reason = 'Out of memory.'): Outcome => ({
  state: 'failed',
  reason,
  permanent,
});

/** A rule that asks for hours 0 to 6. */
const buildBackfillRule = (request = {}, spec = {}, generation = 1) =>
  buildRule(
    { backfill: { requestId: 'first', startTime: formatHour(0), endTime: formatHour(6), ...request }, ...spec },
    { generation, labels: { region: 'east' } },
  );

/** Drives the state machine as a controller would, in whole hours. */
class Run {
  now = getHourTime(100);
  status: Status;
  rule: Rule;
  batchSize: BatchSize = FIRST_BATCH_SIZE;

  constructor(request = {}, status = buildStatus({}, 100)) {
    this.rule = buildBackfillRule(request);
    this.status = startRunning(syncRequest(status, this.rule, this.now));
  }

  edit(rule: Rule) {
    this.rule = rule;
    this.status = syncRequest(this.status, rule, this.now);
  }

  next() {
    return nextBackfillWindows({
      status: this.status,
      rule: this.rule,
      request: this.rule.backfill!,
      upstreams: [],
      now: this.now,
      batchSize: this.batchSize,
    });
  }

  claimAll() {
    this.#advance();
    const windows = isActive(this.status.backfill) ? this.next().windows : [];
    for (const window of windows) {
      this.#advance();
      this.status = claim(
        this.status,
        this.rule,
        { ...window, lane: 'backfill' },
        { id: String(window.startTime), now: this.now, settleMs: SETTLE_MS },
      ).status;
    }
    return windows.map(({ startTime }) => toHour(startTime));
  }

  end(hour: number, outcome = WRITTEN) {
    this.status = settle(
      this.status,
      ({ startTime }) => (startTime === getHourTime(hour) ? outcome : undefined),
      this.now,
    ).status;
    this.#advance();
  }

  #advance() {
    if (this.rule.backfill && this.status.backfill?.phase === 'Running')
      this.status = advance(this.status, this.rule.backfill, this.rule.grid);
  }
}

describe('a running request', () => {
  test('fills maxInFlight, and refills a slot when any window ends', () => {
    const run = new Run({ maxInFlight: 3 });
    expect([run.claimAll(), run.claimAll()]).toEqual([[0, 1, 2], []]);
    run.end(1);
    expect(run.claimAll()).toEqual([3]);
    expect(describeProgress(run.status).backfill).toMatchObject({
      progress: '1/6',
      nextWindowStart: getHourTime(4),
      activeOperations: [createHourRange(0), createHourRange(2), createHourRange(3)],
    });
  });

  test('keeps a slot for a window that waits for its retry', () => {
    const run = new Run();
    run.claimAll();
    run.end(0, createFailedOutcome(false));
    expect(run.claimAll()).toEqual([]);
    run.now = run.next().wakeAt;
    expect(run.claimAll()).toEqual([0]);
    expect(run.status.backfill).toMatchObject({ submittedWindows: 2, retriedWindows: 1 });
  });

  test('does not count a claim that was never sent', () => {
    const run = new Run();
    run.claimAll();
    run.end(0, { state: 'released' });
    expect(run.claimAll()).toEqual([0]);
    expect(run.status.backfill).toMatchObject({ submittedWindows: 1, retriedWindows: 0 });
  });

  test('writes the other windows after a permanent error, then fails and names the window', () => {
    const run = new Run({ maxInFlight: 2, endTime: formatHour(3) });
    run.claimAll();
    run.end(1, createFailedOutcome(true));
    expect(run.claimAll()).toEqual([2]);
    run.end(0);
    run.end(2);
    expect(run.status).toMatchObject({
      coverage: [createHourRange(0), createHourRange(2)],
      backfill: {
        phase: 'Failed',
        message: `The window ${formatHour(1)} to ${formatHour(2)} failed: Out of memory. 2 of 3 windows done.`,
      },
    });
  });

  test('writes every good window among scattered bad ones, even if those fail consecutively', () => {
    const run = new Run({ endTime: formatHour(60), maxInFlight: 20 });
    while (isActive(run.status.backfill)) {
      const claimed = run.claimAll();
      for (const hour of claimed.filter((each) => each % 3 === 1)) run.end(hour, createFailedOutcome(true));
      for (const hour of claimed.filter((each) => each % 3 !== 1)) run.end(hour);
      expect(run.status.backfill?.latestFailedRanges?.length ?? 0).toBeLessThanOrEqual(4);
    }
    expect(run.status.backfill).toMatchObject({ phase: 'Failed', completedWindows: 40, failedWindows: 20 });
    expect(run.status.backfill?.message).toContain('and 12 more failed');
  });

  test('stops at five adjacent bad windows that end out of order, after failedRanges is full', () => {
    const run = new Run({ endTime: formatHour(100), maxInFlight: 5 });
    for (let round = 0; round < 4; round += 1)
      for (const hour of run.claimAll()) run.end(hour, hour % 2 === 0 ? createFailedOutcome(true) : WRITTEN);
    expect(run.claimAll()).toEqual([20, 21, 22, 23, 24]);
    const phases = [24, 20, 22, 21, 23].map((hour) => {
      run.end(hour, createFailedOutcome(true));
      return run.status.backfill?.phase;
    });
    expect(phases).toEqual([...generateItems(4, () => 'Running'), 'Failed']);
  });

  test('marks every failed window of a Replace unchecked, also those that failedRanges omits', () => {
    const run = new Run(
      { ...REPLACE, endTime: formatHour(21) },
      buildStatus({ coverage: [createHourRange(0, 21)] }, 100),
    );
    while (isActive(run.status.backfill)) {
      const [hour] = run.claimAll();
      run.end(hour, hour % 2 === 1 ? createFailedOutcome(true) : WRITTEN);
    }
    expect(run.status.unchecked).toEqual([createHourRange(1, 20)]);
  });

  test('gives a window that exceeds a limit five tries', () => {
    const run = new Run({ endTime: formatHour(1) });
    const phases = generateItems(5, () => {
      run.now += DAY;
      run.claimAll();
      run.end(0, createFailedOutcome(true, 'Partial query failure: E_RUNAWAY_QUERY'));
      return run.status.backfill?.phase;
    });
    expect(phases).toEqual([...generateItems(4, () => 'Running'), 'Failed']);
  });

  test('gives up after five adjacent bad windows', () => {
    const run = new Run({ endTime: formatHour(50) });
    while (isActive(run.status.backfill)) run.end(run.claimAll()[0], createFailedOutcome(true));
    expect(run.status.backfill).toMatchObject({ phase: 'Failed', failedRanges: [createHourRange(0, 5)] });
  });

  test('counts windows and lists commands', () => {
    const run = new Run({ maxInFlight: 2 });
    run.batchSize = { ...FIRST_BATCH_SIZE, windows: 3, leastWindows: 3 };
    run.claimAll();
    run.end(3);
    expect(describeProgress(run.status).backfill).toMatchObject({
      progress: '3/6',
      submittedWindows: 6,
      activeOperations: [createHourRange(0, 3)],
    });
  });

  test('keeps the windows of a backdated command within a day', () => {
    const run = new Run({ backdate: true, endTime: formatHour(72) });
    run.batchSize = { ...FIRST_BATCH_SIZE, windows: 100 };
    expect(run.next().windows).toMatchObject([createHourRange(0, 24)]);
  });

  test('gives a schema error three tries', () => {
    const run = new Run({ endTime: formatHour(1) });
    const phases = generateItems(3, () => {
      run.now += DAY;
      run.claimAll();
      run.end(0, createFailedOutcome(true, 'Query schema does not match table schema.'));
      return run.status.backfill?.phase;
    });
    expect(phases).toEqual(['Running', 'Running', 'Failed']);
  });

  test('waits for a window to close', () => {
    const run = new Run({ maxInFlight: 6 });
    run.now = getHourTime(2) - 1;
    expect(run.next()).toMatchObject({ windows: [createHourRange(0)], wakeAt: getHourTime(2) });
  });

  test.each(
    Object.entries<[object, Status, number[]]>({
      'with Skip leaves out written windows': [{}, buildStatus({ coverage: [createHourRange(1, 4)] }, 100), [0, 4, 5]],
      'with Skip leaves the live lane its windows': [{}, buildStatus({}, 2), [0, 1]],
      'with Append writes regardless': [
        { onExisting: 'Append' },
        buildStatus({ coverage: [createHourRange(1, 4)] }, 100),
        [0, 1, 2, 3, 4, 5],
      ],
      'with Replace runs one command at a time': [
        REPLACE,
        buildStatus({ coverage: [createHourRange(0, 6)] }, 100),
        [0],
      ],
      'stops at a window that another attempt holds': [
        { onExisting: 'Append' },
        buildStatus({ attempts: [buildAttempt(2)] }, 100),
        [0, 1],
      ],
      'opens no new range in a full ledger': [
        {},
        buildStatus({ coverage: generateItems(MAX_RANGES, (i) => createHourRange(-300 + 2 * i)) }, 100),
        [],
      ],
    }),
  )('%s', (_, [request, status, claimed]) => {
    expect(new Run({ ...request, maxInFlight: 6 }, status).claimAll()).toEqual(claimed);
  });

  test('with Replace reports a window that kept its rows', () => {
    const run = new Run({ ...REPLACE, endTime: formatHour(1) });
    run.claimAll();
    run.end(0, { state: 'kept' });
    expect(run.status.backfill).toMatchObject({ phase: 'Completed', keptWindows: 1, keptRanges: [createHourRange(0)] });
  });

  test.each([
    ['Skip', undefined],
    ['Append', 'first'],
  ])('with %s puts the request id %s in its tags', (onExisting, requestId) => {
    const run = new Run({ onExisting });
    run.claimAll();
    expect(run.status.attempts).toMatchObject([{ tag: formatRangeTag(WRITER, createHourRange(0), requestId) }]);
  });

  test('writes each missing window once and keeps to maxInFlight, however its attempts end', async () => {
    const all = generateItems(12, (hour) => hour);
    const endings = fc.array(
      fc.tuple(fc.nat(), fc.constantFrom<Outcome>(WRITTEN, createFailedOutcome(false), { state: 'released' })),
      { maxLength: 40, size: 'max' },
    );
    await fc.assert(
      fc.property(
        fc.integer({ min: 1, max: 5 }),
        fc.nat(12),
        fc.nat(12),
        endings,
        (maxInFlight, from, length, script) => {
          const to = Math.min(12, from + length);
          const run = new Run(
            { maxInFlight, endTime: formatHour(12) },
            buildStatus({ coverage: from < to ? [createHourRange(from, to)] : [] }, 100),
          );
          const written: number[] = [];
          for (const [pick, outcome] of [...script, ...generateItems(12, () => [0, WRITTEN] as const)]) {
            run.now += DAY;
            run.claimAll();
            const { attempts, failures } = run.status;
            expect(attempts.length + failures.length).toBeLessThanOrEqual(maxInFlight);
            if (attempts.length === 0) break;
            const hour = toHour(attempts[pick % attempts.length].startTime);
            if (outcome.state === 'written') written.push(hour);
            run.end(hour, outcome);
          }
          expect(written.sort((a, b) => a - b)).toEqual(all.filter((hour) => hour < from || hour >= to));
          const { submittedWindows = 0, retriedWindows = 0 } = run.status.backfill!;
          expect(submittedWindows - retriedWindows).toBe(written.length);
          expect(run.status).toMatchObject({
            coverage: [createHourRange(0, 12)],
            backfill: { phase: 'Completed', completedWindows: written.length, skippedWindows: to - from },
          });
        },
      ),
      seeded,
    );
  });
});

describe('an edit', () => {
  test.each(
    Object.entries<[Rule, object]>({
      'of maxInFlight moves the pin': [
        buildBackfillRule({ maxInFlight: 5 }, {}, 2),
        { phase: 'Running', observedGeneration: 2, nextWindowStart: getHourTime(1) },
      ],
      'of suspend moves the pin': [
        buildBackfillRule({}, { suspend: true }, 2),
        { phase: 'Running', observedGeneration: 2 },
      ],
      'of the body fails the request': [
        buildBackfillRule({}, { body: `${BODY} | take 1` }, 2),
        { phase: 'Failed', message: expect.stringContaining('new requestId') },
      ],
      'of the range fails the request': [buildBackfillRule({ endTime: formatHour(7) }, {}, 2), { phase: 'Failed' }],
      'of the request id starts afresh': [
        buildBackfillRule({ requestId: 'second' }, {}, 2),
        { phase: 'Pending', requestId: 'second', nextWindowStart: getHourTime(0), submittedWindows: 0 },
      ],
    }),
  )('%s', (_, [rule, expected]) => {
    const run = new Run();
    run.claimAll();
    run.end(0);
    run.edit(rule);
    expect(run.status.backfill).toMatchObject(expected);
  });

  test('of the body moves the pin of a request that has written nothing', () => {
    const run = new Run();
    run.edit(buildBackfillRule({}, { body: `${BODY} | take 1` }, 2));
    expect(run.status.backfill).toMatchObject({ phase: 'Pending', observedGeneration: 2, specHash: run.rule.specHash });
  });

  test.each([
    ['Failed', WRITTEN],
    ['Pending', createFailedOutcome(false)],
  ])('of the body waits for the first command, and the request is then %s', (phase, outcome) => {
    const run = new Run();
    run.claimAll();
    run.edit(buildBackfillRule({}, { body: `${BODY} | take 1` }, 2));
    expect(run.status.backfill).toMatchObject({ phase: 'Running', observedGeneration: 1 });
    run.end(0, outcome);
    run.edit(run.rule);
    expect(run.status.backfill?.phase).toBe(phase);
  });

  test('that brings back a request which has ended does not run it again', () => {
    const run = new Run({ onExisting: 'Append', endTime: formatHour(1) });
    run.claimAll();
    run.end(0);
    run.edit(buildBackfillRule({ requestId: 'second' }, {}, 2));
    run.edit(buildBackfillRule({ onExisting: 'Append', endTime: formatHour(1) }, {}, 3));
    expect(run.status.backfill).toMatchObject({ requestId: 'first', phase: 'Completed' });
  });

  test('that removes the block cancels the request, and a running window still enters the ledger', () => {
    const run = new Run();
    run.claimAll();
    run.edit(buildRule({}, { generation: 2 }));
    run.end(0);
    expect(run.status).toMatchObject({ backfill: undefined, coverage: [createHourRange(0)] });
  });

  test("of the request id leaves the old request's windows out of the new one's counts", () => {
    const run = new Run();
    run.claimAll();
    run.edit(buildBackfillRule({ requestId: 'second' }, {}, 2));
    run.end(0);
    expect(run.status).toMatchObject({ backfill: { completedWindows: 0 }, coverage: [createHourRange(0)] });
  });

  test('leaves a completed request as it is', () => {
    const run = new Run({ endTime: formatHour(1) });
    run.claimAll();
    run.end(0);
    run.edit(buildBackfillRule({}, { body: 'Other' }, 2));
    run.edit(buildRule({}, { generation: 3 }));
    expect(run.status.backfill).toMatchObject({ phase: 'Completed', observedGeneration: 1 });
  });
});

describe('a request fails before it writes', () => {
  test.each(
    Object.entries<[Rule, string]>({
      'if it is not whole intervals': [
        buildBackfillRule({ endTime: formatHour(5.75) }),
        `nearest valid range is ${formatHour(0)} to ${formatHour(6)}`,
      ],
      'if it ends before it starts': [
        buildBackfillRule({ endTime: formatHour(-3) }),
        `nearest valid range is ${formatHour(0)} to ${formatHour(1)}`,
      ],
      'if it starts off the grid': [
        buildBackfillRule({ startTime: formatHour(0.5), endTime: formatHour(1.5) }),
        `nearest valid range is ${formatHour(0)} to ${formatHour(2)}`,
      ],
      'if replaceWhere names the window only in a comment': [
        buildBackfillRule({ ...REPLACE, replaceWhere: 'Timestamp > ago(1d) // _startTime' }),
        'must use _startTime or _endTime',
      ],
      'if replaceWhere closes a bracket that it did not open': [
        buildBackfillRule({ ...REPLACE, replaceWhere: `${ONE_WINDOW}) or (true` }),
        'single predicate',
      ],
      'if Replace would read another database': [
        buildBackfillRule(REPLACE, { body: `database('Raw').${BODY}` }),
        'uses database()',
      ],
    }),
  )('%s', (_, [rule, message]) => {
    expect(syncRequest(buildStatus(), rule, getHourTime(100)).backfill).toMatchObject({
      phase: 'Failed',
      message: expect.stringContaining(message),
      nextWindowStart: rule.backfill?.startTime,
    });
  });
});

test('Skip cannot decide about a window that is covered in part', () => {
  const rule = buildBackfillRule();
  const ambiguity = (coverage: Status['coverage']) =>
    skipAmbiguity(buildStatus({ coverage }, 100), rule, rule.backfill!);
  expect(ambiguity([createHourRange(2, 2.5)])).toContain(
    `${formatHour(2)} to ${formatHour(3)} is written only in part`,
  );
  expect(ambiguity([createHourRange(2), createHourRange(7, 7.5)])).toBeUndefined();
});

test('backdating is refused where rows or tags would expire at once', () => {
  const problem = (rowsMs: number, tagsMs: number) =>
    backdateProblem(buildBackfillRule().backfill!, { rowsMs, tagsMs }, getHourTime(0) + 10 * DAY);
  expect(problem(11 * DAY, Infinity)).toBeUndefined();
  expect(problem(7 * DAY, Infinity)).toContain("table's retention of 7d");
  expect(problem(Infinity, 3 * DAY)).toContain('tag retention of 3d');
});
