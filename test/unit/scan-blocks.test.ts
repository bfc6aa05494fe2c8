// How a rewrite by range scan is divided into blocks, and how its rows are counted. The rule is hourly.
import { describe, expect, test } from 'vitest';
import { enableScan } from '../../src/kql/analysis/scan/scan-rule.ts';
import { groupIntoRuns } from '../../src/kql/commands/comparison.ts';
import { splitForCounting } from '../../src/lookups/count-pieces.ts';
import { readCounts } from '../../src/lookups/read-counts.ts';
import { sumCountsByBlock } from '../../src/model/ledger/row-counts.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { overlapsRange } from '../../src/model/time/ranges.ts';
import { countBalancedBlocks, splitAmbiguousBlocks, takeLeadingBlocks } from '../../src/plan/rewrite/refine-blocks.ts';
import { findScanBlocks } from '../../src/plan/rewrite/scan-blocks.ts';
import { selectSampleRanges } from '../../src/plan/writes/scan-check.ts';
import { BODY, buildRule, createHourRange, formatHour, getHourTime, toHour } from './fixtures.ts';
import { buildRunningStatus, buildVersion } from './planning.ts';

const PROJECTION = [
  { name: 'Timestamp', column: 'Timestamp', type: 'datetime' },
  { name: 'Total', column: 'Total', type: 'long' },
];
const BY_TIME = { timeColumn: 'Timestamp', labels: [] };
const BY_START = { text: 'Timestamp == _startTime' };

const formatRanges = (ranges) =>
  ranges?.map(({ startTime, endTime }) => `${toHour(startTime)}..${toHour(endTime)}`).join(' ');
const buildCount = (from, to, rows) => ({ ...createHourRange(from, to), rows });

describe('findScanBlocks', () => {
  function describeBlocks({ status, spec, hours = [0, 240], predicate = BY_TIME }: any) {
    const fullStatus = buildRunningStatus({ coverage: [createHourRange(0, 50_000)], ...status });
    const rule = enableScan(buildRule(spec));
    const found = findScanBlocks(fullStatus, rule, PROJECTION, predicate, createHourRange(...hours));
    return found && [found.units.length, toHour(found.units.at(-1).endTime), found.unitMs / HOUR];
  }
  const buildVersions = (spec, to) => ({ versions: [{ ...buildVersion(spec), ranges: [createHourRange(0, to)] }] });
  const rewriting = (from) => ({ history: { from: formatHour(from), onChange: 'Rewrite' } });

  // The expected values are the block count, the last hour and the unit's length in hours.
  test.each([
    ['a uniform range', {}, [24, 240, 1]],
    ['a range over the limit', { hours: [0, 50_000] }, [24, 20_000, 1]],
    ['a short range', { hours: [0, 24] }, undefined],
    ['an earlier version', { status: buildVersions({ body: 'Old' }, 48) }, [24, 48, 1]],
    ['an earlier interval', { status: buildVersions({ interval: '4h' }, 50) }, [12, 48, 4]],
    ['an earlier offset', { status: buildVersions({ offset: '30m' }, 240) }, undefined],
    ['a re-created source', { status: { recreatedSource: { ranges: [createHourRange(72, 99)] } } }, [24, 72, 1]],
    ['rewritten input', { spec: rewriting(0), status: { changedInputs: [createHourRange(0, 48)] } }, [24, 48, 1]],
    [
      'rewritten input before history.from',
      { spec: rewriting(72), status: { changedInputs: [createHourRange(0, 240)] } },
      [24, 72, 1],
    ],
    ['a predicate for single windows', { predicate: BY_START }, undefined],
    ['a source that is not identified', { spec: { body: BODY.replace('Requests', 'union Req*') } }, undefined],
  ])('%s', (_, input, expected) => expect(describeBlocks(input)).toEqual(expected));
});

describe('splitAmbiguousBlocks', () => {
  function split(evidence, unknownVersion?, hourCount = 2) {
    const comparisons = [5, 5, 0].map((oldRows, index) => ({
      ...createHourRange(index * hourCount, (index + 1) * hourCount),
      oldRows,
    }));
    const defaults = { comparisons, emptyTables: [], sourceHasRows: [[true, false, true]] };
    return splitAmbiguousBlocks({ ...defaults, ...evidence }, HOUR, unknownVersion);
  }

  test('leaves blocks in which all sources agree', () => expect(split({})).toBeUndefined());

  test('splits a block for which one source of two has no rows', () => {
    const sourceHasRows = [
      [true, true, true],
      [true, false, false],
    ];
    expect(formatRanges(split({ sourceHasRows }))).toBe('0..2 2..3 3..4 4..6');
  });

  test('splits each block with old rows if a lookup table is empty, and returns at most 96', () => {
    expect(formatRanges(split({ emptyTables: ['Hosts'] }))).toBe('0..1 1..2 2..3 3..4 4..6');
    expect(split({ emptyTables: ['Hosts'] }, undefined, 800)).toHaveLength(96);
    expect(split({ emptyTables: ['Hosts'] }, undefined, 1)).toBeUndefined();
  });

  test('splits a block that may hold rows in a former form', () => {
    const ranges = [createHourRange(0, 2)];
    expect(formatRanges(split({}, { ranges, selectors: [BY_TIME] }))).toBe('0..1 1..2 2..4 4..6');
    expect(split({}, { ranges, selectors: [] })).toBeUndefined();
  });
});

test.each([
  ['equal counts', [10, 20], 9, 3],
  ['excess rows', [10, 20], 10, 1],
  ['missing rows, which may offset excess ones', [10, 20], 8, 1],
  ['no rows', [10, 20], 0, 3],
  ['missing rows of one long command', [10, 30], 8, 3],
  ['excess rows of one long command', [5, 30], 10, 0],
])('countBalancedBlocks with %s', (_, [from, to], matchedRows, expected) => {
  const comparisons = [0, 10, 20].map((hour) => createHourRange(hour, hour + 10));
  const evidence = { comparisons, counts: [buildCount(from, to, 9)], matches: [buildCount(from, to, matchedRows)] };
  expect(countBalancedBlocks(evidence as any, HOUR)).toBe(expected);
});

test.each([
  [40, '0..40 40..80'],
  [200, '0..200'],
])('takeLeadingBlocks with blocks of %d units', (length, expected) => {
  const blocks = [0, 1, 2].map((index) => createHourRange(index * length, (index + 1) * length));
  expect(formatRanges(takeLeadingBlocks(blocks, HOUR))).toBe(expected);
});

test('sumCountsByBlock leaves a count that crosses the edge of a block', () => {
  const counts = [buildCount(4, 5, 1), buildCount(8, 12, 2), buildCount(1, 2, 4), buildCount(12, 13, 8)];
  expect(sumCountsByBlock(counts, [createHourRange(0, 10), createHourRange(10, 20)])).toEqual([
    buildCount(1, 5, 5),
    buildCount(8, 12, 2),
    buildCount(12, 13, 8),
  ]);
});

describe('splitForCounting, inside a count of 100,000 windows', () => {
  const tested = [createHourRange(500, 502)];
  const ranges = { counts: [createHourRange(0, 100_000)], others: tested, tested };

  test('has three pieces for a predicate that fits ranges', () => {
    const { near, distant } = splitForCounting(HOUR, BY_TIME, true, ranges);
    expect([formatRanges(near), distant]).toEqual(['0..500 500..502 502..100000', []]);
  });

  test('has single windows only near the tested time for any other', () => {
    const { near, distant } = splitForCounting(HOUR, BY_START, true, ranges);
    expect([near.length, formatRanges(distant)]).toEqual([402, '0..300 702..100000']);
  });
});

test('readCounts widens its search until it has every command of a long count', async () => {
  const commands = [
    { ...buildCount(0, 5000, 100), time: 1, replaces: false },
    { ...buildCount(4000, 9000, 20), time: 2, replaces: false },
    { ...buildCount(8500, 8501, 3), time: 3, replaces: true, rowsRemoved: 1 },
    { ...buildCount(9000, 9001, 7), time: 4, replaces: false },
  ];
  const { counts } = await readCounts([createHourRange(10)], HOUR, async (around) => ({
    commands: commands.filter((command) => overlapsRange(command, around)),
  }));
  expect(counts).toEqual([buildCount(0, 9000, 122)]);
});

test('groupIntoRuns joins adjacent windows of one length, if the rule uses scans', () => {
  const windows = [[0], [1], [2, 4], [4, 6], [7, 9]].map((hours) => createHourRange(...hours));
  const { runs } = groupIntoRuns(enableScan(buildRule()), PROJECTION, BY_TIME, windows);
  expect([formatRanges(runs), runs.map(({ index }) => index)]).toEqual(['0..2 2..6 7..9', [0, 2, 4]]);
  expect(groupIntoRuns(buildRule(), PROJECTION, BY_TIME, windows).runs).toHaveLength(5);
  expect(groupIntoRuns(enableScan(buildRule()), PROJECTION, BY_START, windows).runs).toHaveLength(5);
});

test('selectSampleRanges takes two windows at each end', () => {
  expect(formatRanges(selectSampleRanges(getHourTime(0.5), getHourTime(100), HOUR))).toBe('0..2 98..100');
});
