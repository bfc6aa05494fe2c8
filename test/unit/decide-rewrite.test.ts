// The decision for written time, as a table. The rule is hourly, and one command wrote ten rows to each hour.
import { describe, expect, test } from 'vitest';
import { inferRowSelector } from '../../src/kql/analysis/replace-where.ts';
import { widenToAllWriters } from '../../src/kql/commands/predicate.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { iterateWindows } from '../../src/model/time/grid.ts';
import { EARLIEST_TIME } from '../../src/model/time/time.ts';
import { decideRewrite } from '../../src/plan/rewrite/decide-rewrite.ts';
import { findRewriteScope } from '../../src/plan/rewrite/scope.ts';
import { buildRule, createHourRange, getHourTime, toHour } from './fixtures.ts';
import { buildRunningStatus, buildVersion, NOW } from './planning.ts';

const PROJECTION = [
  { name: 'Timestamp', column: 'Timestamp', type: 'datetime' },
  { name: 'Total', column: 'Total', type: 'long' },
];
const OWN = { replaceWhere: 'Timestamp between (_startTime .. _endTime)' };
const ALL = [createHourRange(0, 8)];
const EDITED = { versions: [{ ...buildVersion({ body: 'Old' }), ranges: ALL }] };
const FOUR_HOURLY = { versions: [{ ...buildVersion({ interval: '4h' }), ranges: ALL }] };
const RENAMED = { versions: [{ ...buildVersion({ body: 'Old' }, 'Time'), ranges: ALL }] };
const UNKNOWN = { versions: [{ mayBeCurrent: true, ranges: ALL }] };
const TAKEN_OVER = { coverage: [], inherited: [{ startTime: EARLIEST_TIME, endTime: getHourTime(8) }] };
const FOREIGN = { coverage: [], inherited: ALL };
const SAME = { same: true };
const PURGED = { oldRows: 0 };
const UNCOUNTED = { counts: [] };
const withTotals = (rows, otherRows) => ({
  totals: [{ ...createHourRange(2), rows }],
  otherCounts: otherRows === undefined ? [] : [{ ...createHourRange(2), rows: otherRows }],
});

/** `window` overrides the comparison of each hour, in which ten old rows differ from ten new ones. */
function decide(mode, { status: fields, window = {}, evidence, request: options, hours = [2, 3], spec, expiryEdge }) {
  const [rule, status, request] = [buildRule(spec), buildRunningStatus(fields), { mode, ...options }];
  const scope = findRewriteScope(status, rule, PROJECTION, createHourRange(...hours), request);
  if ('action' in scope) return scope;
  const comparisons = [...iterateWindows(scope.units, HOUR)].map((range) => ({
    ...range,
    oldRows: 10,
    newRows: 10,
    strayRows: 0,
    same: false,
    exact: true,
    doubled: false,
    hasSourceRows: true,
    ...(typeof window === 'function' ? window(toHour(range.startTime)) : window),
  }));
  const decision = decideRewrite({
    rule,
    status,
    request,
    scope,
    projection: PROJECTION,
    now: NOW,
    marginMs: 0,
    othersMayHaveRows: false,
    expiryEdge: expiryEdge ?? -Infinity,
    evidence: {
      comparisons,
      matches: comparisons.map((one) => ({ ...one, rows: one.oldRows, sharedRows: 0 })),
      counts: comparisons.map(({ startTime, endTime }) => ({ startTime, endTime, rows: 10 })),
      sourceHasRows: [comparisons.map(({ hasSourceRows }) => hasSourceRows)],
      commands: [],
      otherCounts: [],
      emptyTables: [],
      views: [],
      retentionMs: Infinity,
      ...evidence,
    },
  });
  return { ...decision, predicate: scope.predicate };
}

function formatDecision({ action, range, reason = '' }) {
  return `${action}${range ? ` ${toHour(range.startTime)}..${toHour(range.endTime)}` : ''} ${reason}`;
}

const [REPLACE, APPEND, SKIP] = ['replace', 'append', 'skip'].map((action) => `^${action} 2..3`);
const keep = (text) => `^keep 2..3 .*${text}`;
const refuse = (text) => `^refuse .*${text}`;
const [NOT_ASKED, OTHER_VERSION] = [keep('no one has asked'), keep('current version of the rule is not known')];
const forEveryMode = (expected) => [expected, expected, expected, expected];
const forRequests = (expected, automatic) => [expected, expected, automatic, automatic];
const unlessFill = (expected) => [expected, expected, expected, NOT_ASKED];
const MODES = ['replace', 'recompute', 'repair', 'fill'];

/** The facts, and the expected decision in each of `MODES`. */
const CASES = {
  'rows that differ': [{}, unlessFill(REPLACE)],
  'rows that are exactly equal': [{ window: SAME }, [REPLACE, SKIP, SKIP, SKIP]],
  'rows that are equal within a tolerance': [{ window: { ...SAME, exact: false } }, forRequests(REPLACE, SKIP)],
  'a window that was empty': [{ window: PURGED, evidence: UNCOUNTED }, [REPLACE, APPEND, APPEND, APPEND]],
  'purged rows': [{ window: PURGED }, [REPLACE, APPEND, keep('wrote 10 rows'), keep('wrote 10 rows')]],
  'partly purged rows': [{ window: { oldRows: 4 } }, [REPLACE, REPLACE, keep('now has 4'), NOT_ASKED]],
  'more rows than recorded': [{ window: { oldRows: 11 } }, unlessFill(refuse('where this rule wrote 10'))],
  'new rows outside the predicate': [{ window: { strayRows: 1 } }, forEveryMode(refuse('do not match it'))],
  "rows that may be another ledger's": [{ evidence: withTotals(10, 10) }, unlessFill(refuse('other rules wrote 10'))],
  'the same with acceptLoss': [
    { evidence: withTotals(10, 10), request: { acceptLoss: true } },
    unlessFill(refuse('other rules wrote 10')),
  ],
  "rows beside another ledger's": [{ evidence: withTotals(20, 10) }, unlessFill(REPLACE)],
  'a materialized view': [{ evidence: { views: ['Totals'] } }, unlessFill(refuse('materialized view Totals'))],

  'equal rows of an earlier version': [{ status: EDITED, window: SAME }, forRequests(REPLACE, OTHER_VERSION)],
  'a longer earlier interval': [{ status: FOUR_HOURLY }, forRequests('^replace 0..4', '^keep 0..4')],
  'the same, for a body that runs one window to a command': [
    { status: FOUR_HOURLY, spec: { body: 'Requests | evaluate pivot(Key)' } },
    forRequests(refuse('only be replaced as a whole'), '^keep 0..4'),
  ],
  'an earlier version with no selector': [
    { status: { versions: [{ ...EDITED.versions[0], selector: undefined }] } },
    forRequests(refuse('did not show which rows'), OTHER_VERSION),
  ],
  'an unknown version with the exact count': [{ status: UNKNOWN }, forRequests(REPLACE, OTHER_VERSION)],
  'an unknown version whose rows the predicate misses': [
    { status: UNKNOWN, window: PURGED, evidence: withTotals(10) },
    forRequests(refuse('both the old rows and the new'), OTHER_VERSION),
  ],
  'an unknown version whose rows are gone': [
    { status: UNKNOWN, window: PURGED, evidence: withTotals(0) },
    forRequests(refuse('If the others were deleted, set acceptLoss'), OTHER_VERSION),
  ],
  'an earlier version whose rows are gone': [
    { status: EDITED, window: PURGED, evidence: withTotals(0) },
    [REPLACE, APPEND, OTHER_VERSION, OTHER_VERSION],
  ],
  'an earlier version whose short first window is stamped before its start': [
    { status: { versions: [{ ...FOUR_HOURLY.versions[0], ranges: [createHourRange(2, 8)] }] } },
    forRequests('^replace 0..4', '^keep 0..4'),
  ],
  "adx-mon's time, with rows that have a former time column or no label": [
    {
      status: TAKEN_OVER,
      window: PURGED,
      evidence: { ...UNCOUNTED, unattributed: [{ ...createHourRange(2), rows: 10 }] },
    },
    forRequests(refuse('where the table has 10 that an unknown version'), OTHER_VERSION),
  ],
  'as many rows as were recorded, with other labels': [
    { evidence: { labeled: [{ ...createHourRange(2), rows: 0 }] } },
    [...Array(3).fill(refuse("of which 0 have this rule's labels")), '^keep'],
  ],
  'empty windows around right ones, under a materialized view': [
    {
      hours: [2, 5],
      window: (hour) => (hour === 3 ? SAME : PURGED),
      evidence: { views: ['Totals'], counts: [{ ...createHourRange(3), rows: 10 }] },
    },
    [refuse('materialized view'), APPEND, APPEND, APPEND],
  ],
  'an unknown version that the log shows on a longer grid': [
    { status: UNKNOWN, evidence: { commands: [{ ...ALL[0], windows: 2, rows: 20, time: 0, replaces: false }] } },
    forRequests('^recordGrid', OTHER_VERSION),
  ],

  'own time with no count': [
    { evidence: UNCOUNTED },
    [refuse('must be your own'), refuse('must be your own'), keep('no count'), NOT_ASKED],
  ],
  "the same with the user's predicate": [
    { evidence: UNCOUNTED, request: OWN },
    [REPLACE, REPLACE, keep('no count'), NOT_ASKED],
  ],
  "adx-mon's time": [{ status: TAKEN_OVER, evidence: UNCOUNTED, request: OWN }, forRequests(REPLACE, OTHER_VERSION)],
  'foreign rows': [
    { status: FOREIGN, evidence: UNCOUNTED, request: OWN },
    forRequests(refuse('set acceptLoss'), OTHER_VERSION),
  ],
  'foreign rows with acceptLoss': [
    { status: FOREIGN, evidence: UNCOUNTED, request: { ...OWN, acceptLoss: true } },
    forRequests(REPLACE, OTHER_VERSION),
  ],

  'a re-created source': [
    { status: { recreatedSource: { detectedAt: NOW, ranges: ALL } } },
    unlessFill(keep('dropped and created again')),
  ],
  'a source that may have expired': [{ evidence: { retentionMs: 7 * HOUR } }, unlessFill(keep('retention'))],
  'an empty window whose source has expired': [
    { window: PURGED, evidence: UNCOUNTED, expiryEdge: getHourTime(3) },
    forEveryMode(keep('retention')),
  ],
  'a source with no rows': [{ window: { hasSourceRows: false } }, unlessFill(keep('it has none'))],
  'fewer rows while a lookup table is empty': [
    { window: { newRows: 9 }, evidence: { emptyTables: ['Owners'] } },
    unlessFill(keep('table Owners is empty')),
  ],
  'as many rows while a lookup table is empty': [{ evidence: { emptyTables: ['Owners'] } }, unlessFill(REPLACE)],
  'a lost source with acceptLoss': [
    { window: { hasSourceRows: false }, evidence: { retentionMs: HOUR }, request: { acceptLoss: true } },
    unlessFill(REPLACE),
  ],

  'every second window changed': [
    { hours: [0, 8], window: (hour) => ({ same: hour % 2 === 1 }) },
    ['^replace 0..8', '^replace 0..7', '^replace 0..1', '^keep 0..1'],
  ],
  'the same around a window with no source rows': [
    { hours: [0, 8], window: (hour) => ({ same: hour % 2 === 1, hasSourceRows: hour !== 3 }) },
    ['^replace 0..3', '^replace 0..3', '^replace 0..1', '^keep 0..1'],
  ],
};

describe.each(Object.entries(CASES))('%s', (_, [facts, expected]) => {
  test.each(MODES)('%s', (mode) => {
    expect(formatDecision(decide(mode, facts))).toMatch(new RegExp(expected[MODES.indexOf(mode)]));
  });
});

test("the rows of all writers are counted by the user's own conditions on time", () => {
  expect(widenToAllWriters({ text: 'Timestamp == _endTime + 1tick and Region == _region' }, ['Old'])).toEqual({
    text: "(Timestamp == _endTime + 1tick) or (['Old'] between (_startTime .. _endTime))",
  });
});

test('a rewrite deletes by the old selector, and by the new one in case it runs twice', () => {
  expect(decide('recompute', { status: RENAMED }).predicate).toEqual({
    anyOf: [
      { timeColumn: 'Timestamp', labels: [] },
      { timeColumn: 'Time', labels: [] },
    ],
  });
});

test.each([
  ['summarize Total = count() + 1 by Timestamp = bin(Timestamp, 1h)', true],
  ['summarize Total = count() | extend Timestamp = _startTime, Next = _startTime + 1h', true],
  ['summarize Total = count() | extend Timestamp = _endTime + 1tick', false],
  ['summarize Total = count() by bin(Timestamp, 1d)', false],
  ['summarize Total = count() by bin(Timestamp, 1h) | extend Timestamp = datetime_add("hour", 1, Timestamp)', false],
])('a selector is recorded for `%s`: %s', (operators, isRecorded) => {
  const rule = buildRule({ body: `Requests | where Timestamp between (_startTime .. _endTime) | ${operators}` });
  expect(inferRowSelector(rule, PROJECTION) !== undefined).toBe(isRecorded);
});

test.each([
  ['by Day = startofday(At), Hour = bin(At, 1h)', ['Day', 'Hour'], 'Hour'],
  ['by bin(At, 1d), Hour = bin(At, 1h)', ['At', 'Hour'], 'Hour'],
  ['by Hour = bin(At, 1h), Created = bin(CreatedAt, 1m)', ['Hour', 'Created'], 'Hour'],
  ['by Day = startofday(At), Created = bin(CreatedAt, 1m), Hour = bin(At, 1h)', ['Day', 'Created', 'Hour'], 'Hour'],
  ['by Day = startofday(At), End = bin(At, 1h) + 1h, Hour = bin(At, 1h)', ['Day', 'End', 'Hour'], 'Hour'],
  ['by At, Minute = bin(At, 1m) | extend SinceMidnight = At - startofday(At)', ['At', 'Minute'], 'At'],
  ['| extend To = _startTime + 1h, From = _startTime', ['To', 'From'], 'From'],
  ['by Created = bin(CreatedAt, 1m) | extend At = _startTime', ['Created', 'At'], 'At'],
])('the time column of `summarize count() %s`, among %j, is %s', (operators, names, timeColumn) => {
  const rule = buildRule({
    body: `Requests | where At between (_startTime .. _endTime) | summarize count() ${operators}`,
  });
  const projection = names.map((name) => ({ name, column: name, type: 'datetime' }));
  expect(inferRowSelector(rule, projection)).toEqual({ timeColumn, labels: [] });
});
