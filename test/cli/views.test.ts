import { PassThrough } from 'node:stream';
import { describe, expect, test, vi } from 'vitest';
import { enableScan } from '../../src/kql/analysis/scan/scan-rule.ts';
import { getNextBackfillWindows } from '../../src/backfill/next-windows.ts';
import { updateRequest } from '../../src/backfill/progress.ts';
import { adjustSizeAfterSuccess, FIRST_BATCH_SIZE } from '../../src/model/ledger/batching.ts';
import { countWindows } from '../../src/model/time/grid.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { decodeStatus } from '../../src/model/api/status.ts';
import { renderProgressBar, ProgressView } from '../../src/cli/output/progress-view.ts';
import { renderCommand } from '../../src/cli/output/command-line.ts';
import { formatCommandLine } from '../../src/model/command-line.ts';
import { connectKusto } from '../../src/cli/kusto.ts';
import { renderSparkline } from '../../src/cli/commands/runs/sparkline.ts';
import { getRequestedRange, alignToGrid } from '../../src/cli/arguments/snap.ts';
import { parseTimeArgument } from '../../src/cli/arguments/time-argument.ts';
import { computeForecast } from '../../src/cli/commands/plan/forecast.ts';
import { renderTimeline } from '../../src/cli/commands/status/detail-view.ts';
import { readRule } from '../../src/cli/commands/status/summary.ts';
import { getTimelineCells, buildTimeline } from '../../src/cli/commands/status/timeline.ts';
import { renderLine } from '../../src/cli/output/terminal.ts';
import { runProcess } from '../sandbox/processes.ts';
import { createManifest } from './manifests.ts';

const getHourTime = (count) => Date.UTC(2026, 0, 1, count);
const formatHour = (count) => new Date(getHourTime(count)).toISOString();
const createHourRange = (from, to) => ({ startTime: getHourTime(from), endTime: getHourTime(to) });
const createStoredRange = (from, to) => ({ startTime: formatHour(from), endTime: formatHour(to) });
const NOW = getHourTime(10) + 30 * 60_000;
const buildRule = (spec = {}) =>
  resolveRule({ namespace: 'default', name: 'r' }, createManifest('r', spec).spec, {}).rule;
const buildLedger = (count) => ({ database: 'Metrics', table: 'Hourly', liveFrom: formatHour(count) });
const toPlainText = (line) =>
  [line]
    .flat()
    .map((span) => span.text ?? span)
    .join('');

describe('times on the command line', () => {
  test.each([
    ['2026-01-01', { date: '2026-01-01' }],
    ['2026-01-01T03:00:00+01:00', getHourTime(2)],
    ['2026-01-01 02:00z', getHourTime(2)],
    ['now', NOW],
    ['1d30m', getHourTime(-14)],
    ['-30m', getHourTime(10)],
  ])('%s', (text, time) => expect(parseTimeArgument(text, NOW)).toEqual(time));

  test.each([
    ['2026-01-01T03:00', 'no zone'],
    ['2026-02-30', 'no such date'],
    ['01/02/2026', 'Give a date'],
    ['30', 'Give a date'],
    ['+1d', 'Give a date'],
  ])('%s is refused', (text, message) => expect(() => parseTimeArgument(text, NOW)).toThrow(message));
});

test("a date is read in the rule's zone, even where the windows are those of UTC", () => {
  const { timeZone } = buildRule({ timeZone: 'Europe/Oslo' });
  expect(getRequestedRange({ from: { date: '2026-03-29' }, to: { date: '2026-03-30' } }, NOW, timeZone)).toEqual({
    startTime: Date.parse('2026-03-28T23:00:00Z'),
    endTime: Date.parse('2026-03-29T22:00:00Z'),
  });
});

test('a range grows to local months', () => {
  const monthly = buildRule({ interval: '1mo', timeZone: 'America/New_York' });
  expect(alignToGrid({ startTime: Date.UTC(2025, 1, 10), endTime: Date.UTC(2025, 2, 10) }, monthly, NOW).range).toEqual(
    {
      startTime: Date.parse('2025-02-01T05:00:00Z'),
      endTime: Date.parse('2025-04-01T04:00:00Z'),
    },
  );
});

test.each([
  ['https://127.0.0.1', 'gets no token'],
  ['http://kusto.invalid', 'only if you give it with --kusto-endpoints'],
])('the endpoint %s in a status is refused before any call', async (endpoint, message) => {
  await expect(connectKusto('Metrics', {}, decodeStatus({ runsOn: { endpoint, labels: {} } }))).rejects.toThrow(
    message,
  );
});

test('a printed command means the same to a shell when it is folded', async () => {
  const words = ['--replace-where', `Name == 'it''s $HOME' and At between (_startTime .. _endTime)`, '--wait'];
  const lines = renderCommand(formatCommandLine('recompute', { namespace: 'default', name: 'r' }, ...words), 80).map(
    toPlainText,
  );
  expect(lines.length).toBeGreaterThan(1);
  const { stdout } = await runProcess('sh', ['-c', `printf '%s\\n' ${lines.join('\n')}`]);
  expect(stdout.trimEnd().split('\n').slice(-3)).toEqual(words);
});

test('a sparkline keeps its lowest bar for zero, and leaves a gap for the unknown', () =>
  expect(renderSparkline([0, 1, undefined, 500, 1000])).toBe('▁▂ ▅█'));

test('a range grows to whole windows, but not into an open one unless it asks for the future', () => {
  const snap = (startTime, endTime) => alignToGrid({ startTime, endTime }, buildRule(), NOW);
  expect(snap(getHourTime(1), getHourTime(3))).toEqual({ range: createHourRange(1, 3), warnings: [] });
  expect(snap(getHourTime(1) + 1, getHourTime(3) + 1)).toMatchObject({
    range: createHourRange(1, 4),
    warnings: { length: 2 },
  });
  expect(snap(getHourTime(1), NOW)).toEqual({
    range: createHourRange(1, 10),
    warnings: [expect.stringContaining('last closed window')],
  });
  expect(snap(getHourTime(1), getHourTime(12))).toEqual({
    range: createHourRange(1, 12),
    warnings: [expect.stringContaining('will wait')],
  });
  expect(() => snap(getHourTime(10) + 1, NOW)).toThrow('no window in that range has closed');
});

describe('the forecast of a backfill', () => {
  const backfill = { requestId: 'a', ...createStoredRange(0, 12) };
  const status = decodeStatus({
    ledger: buildLedger(6),
    coverage: [createStoredRange(0, 1), createStoredRange(3, 4), createStoredRange(6, 8)],
  });

  test('Skip leaves out what is written and what the live lane owes', () => {
    expect(computeForecast(buildRule({ backfill }), status, [], NOW).backfill).toMatchObject({
      run: [createHourRange(1, 3), createHourRange(4, 6)],
      skip: [createHourRange(0, 1), createHourRange(3, 4), createHourRange(6, 12)],
      windows: { total: 12, toRun: 4, toSkip: 8 },
    });
  });

  test('Append runs every window', () => {
    expect(
      computeForecast(buildRule({ backfill: { ...backfill, onExisting: 'Append' } }), status, [], NOW).backfill,
    ).toMatchObject({ run: [createHourRange(0, 12)], skip: [] });
  });

  test('Replace does not fail for a predicate that only Kusto can infer', () => {
    const rule = buildRule({ backfill: { ...backfill, ...createStoredRange(0, 4), onExisting: 'Replace' } });
    for (const stored of [status, decodeStatus({})])
      expect(computeForecast(rule, stored, [], NOW).backfill).toMatchObject({
        failure: undefined,
        run: [createHourRange(0, 4)],
      });
  });

  test('Skip over a window that is half written fails, for a dependent rule too', () => {
    const upstream = { name: 'up', ready: [createHourRange(0, 12)], eventual: [createHourRange(0, 12)] };
    const rule = buildRule({ backfill, interval: '2h', dependsOn: ['up'] });
    expect(computeForecast(rule, status, [upstream], NOW).backfill).toMatchObject({
      run: [],
      failure: expect.stringContaining('written only in part'),
    });
  });

  describe('its estimate', () => {
    const lastRun = { ...createHourRange(7, 8), windows: 1, rows: 10, durationMs: 3000 };
    const estimateFor = (spec, request, known) => {
      const rule = buildRule({ ...spec, backfill: { requestId: 'a', ...createStoredRange(-1000, 0), ...request } });
      return computeForecast(rule, { ...status, ...known }, [], NOW).backfill.estimate;
    };

    test('is exact with one window to a command', () =>
      expect(estimateFor({ maxWindowsPerCommand: 1 }, { maxInFlight: 4 }, { lastRun })).toEqual({
        fewestCommands: 1000,
        mostCommands: 1000,
        shortestMs: 750_000,
        longestMs: 750_000,
      }));

    // If windows are free: 1, 10, 100, then the rest. If they are the whole cost: 1, then 10 at a time.
    test('spans the costs that one run allows', () =>
      expect(estimateFor({}, {}, { lastRun })).toEqual({
        fewestCommands: 4,
        mostCommands: 101,
        shortestMs: 12_000,
        longestMs: 3_000_000,
      }));

    test.each([
      [168, { maxInFlight: 8 }, 19],
      [1000, { maxInFlight: 4 }, 14],
      [1000, { maxInFlight: 4, backdate: true }, 46],
    ])('counts the commands that the planner cuts from %i windows with %o', (windowCount, fields, expected) => {
      const rule = buildRule({ backfill: { requestId: 'a', ...createStoredRange(-windowCount, 0), ...fields } });
      const result = computeForecast(rule, status, [], NOW);
      let [current, batchSize, commandCount] = [result.status, FIRST_BATCH_SIZE, 0];
      for (;;) {
        const query = {
          status: current,
          rule: enableScan(rule),
          request: rule.backfill,
          upstreams: [],
          now: NOW,
          batchSize,
        };
        const { windows: commands } = getNextBackfillWindows(query);
        if (commands.length === 0) break;
        for (const command of commands)
          batchSize = adjustSizeAfterSuccess(batchSize, countWindows([command], rule.grid), 0);
        commandCount += commands.length;
        current = updateRequest(current, { nextWindowStart: commands.at(-1).endTime });
      }
      expect([result.backfill.estimate.fewestCommands, commandCount]).toEqual([expected, expected]);
    });

    test('skips over identical commands, so that a billion windows take no time', () =>
      expect(estimateFor({ interval: '1s', maxWindowsPerCommand: 1 }, createStoredRange(-300_000, 0), {})).toEqual({
        fewestCommands: 300_000 * 3600,
      }));

    test('gives no time without a run, and counts a backdated command as a day at most', () =>
      expect(estimateFor({}, { backdate: true }, {})).toEqual({ fewestCommands: 43 }));
  });
});

describe('the timeline', () => {
  const attempt = (from, more = {}) => ({
    id: `a${from}`,
    lane: 'catch-up',
    kind: 'Append',
    ...createStoredRange(from, from + 1),
    claimedAt: formatHour(9),
    sendBy: formatHour(9),
    ...more,
  });
  const timeline = buildTimeline(
    buildRule(),
    decodeStatus({
      ledger: buildLedger(1),
      inherited: [{ startTime: '0001-01-01T00:00:00Z', endTime: formatHour(1) }],
      coverage: [createStoredRange(1, 3)],
      skipped: [createStoredRange(3, 4)],
      failures: [{ ...createStoredRange(4, 6), lane: 'live', reason: 'No.', tries: 2, nextTry: formatHour(11) }],
      attempts: [attempt(5), attempt(6, { unknown: 'NoTrace' })],
    }),
    NOW,
  );

  test('gives each window one state', () => {
    expect(getTimelineCells(timeline, createHourRange(0, 11), 11)).toEqual([
      'inherited',
      'written',
      'written',
      'skipped',
      'failing',
      'running',
      'unknown',
      'owed',
      'owed',
      'owed',
      undefined,
    ]);
  });

  test('fits 80 columns, and one bad window in a year still shows', () => {
    const lines = renderTimeline(timeline, createHourRange(-8760, 10), 80).map(toPlainText);
    expect(Math.max(...lines.map(({ length }) => length))).toBe(80);
    expect(lines[1]).toMatch(/^\[░+x?\?]$/);
  });
});

test('the timeline tells the time that history will fill or rewrite from the time that it leaves outdated', () => {
  const history = { from: formatHour(2), onChange: 'Rewrite' };
  const { specId } = buildRule({ history });
  const status = decodeStatus({
    ledger: { ...buildLedger(6), version: { id: 'new', specId, grid: { lengthMs: 3_600_000 } } },
    coverage: [createStoredRange(0, 4), createStoredRange(5, 10)],
    versions: [{ id: 'old', specId: 'old', ranges: [createStoredRange(0, 4), createStoredRange(5, 7)] }],
  });
  const lines = renderTimeline(buildTimeline(buildRule({ history }), status, NOW), createHourRange(0, 10), 42);
  expect(toPlainText(lines[1])).toMatch(/^\[▒{8}▓{8}\.{4}▓{8}█{12}]$/);
});

test('a status that says all is well is not believed once its windows are overdue', () => {
  const status = {
    observedGeneration: 1,
    conditions: [{ type: 'Ready', status: 'True', reason: 'UpToDate' }],
    ledger: buildLedger(0),
    coverage: [createStoredRange(0, 10)],
  };
  const summaryAt = (now) => readRule({ ...createManifest('r', {}, { generation: 1 }), status }, now).summary;
  expect(summaryAt(NOW)).toMatchObject({ health: { reason: 'UpToDate' }, lagSeconds: 0 });
  expect(summaryAt(getHourTime(13))).toMatchObject({ health: { reason: 'Late' }, lagSeconds: 115 * 60 });
});

test('the bar gives the rate of written windows and the time left, and never fills its line', () => {
  const backfill = { totalWindows: 1000, completedWindows: 300, skippedWindows: 200, startedAt: NOW - 600_000 };
  expect(toPlainText(renderProgressBar(backfill, NOW, 80))).toMatch(
    /^\[█{17}\.{17}] {2}50% {2}500\/1000 {2}30\.0\/min {2}16m40s left$/,
  );
  for (const width of [40, 80])
    expect(
      toPlainText(renderProgressBar({ ...backfill, totalWindows: 1e12, skippedWindows: 9e11 }, NOW, width)).length,
    ).toBeLessThan(width);
});

test('on a terminal the bar is redrawn in place, and a hold-up is said once above it', () => {
  vi.stubEnv('TERM', 'xterm');
  const terminal = Object.assign(new PassThrough({ encoding: 'utf8' }), {
    isTTY: true,
    columns: 80,
    getColorDepth: () => 1,
  });
  const view = new ProgressView(terminal);
  for (const [completedWindows, note] of [[1], [2, 'Held.'], [2, 'Held.'], [4]])
    view.show({ totalWindows: 4, completedWindows }, note, NOW);
  view.close();
  vi.unstubAllEnvs();
  const screen = terminal
    .read()
    .split('\n')
    .map((line) => line.split('\r\x1b[2K').at(-1));
  expect(screen).toEqual(['Held.', expect.stringMatching(/100% {2}4\/4$/), '']);
});

test('escape sequences, line breaks and direction marks in foreign text are shown, not obeyed', () => {
  expect(renderLine('a\x1b[31m\x9b\r\u202eb\nc', process.stdout)).toBe('a\\u001b[31m\\u009b\\u000d\\u202eb c');
});
