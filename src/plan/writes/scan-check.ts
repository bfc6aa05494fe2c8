// Before a version's first range scan, both forms of its body run on a few windows. If they differ, it keeps its legs.
import { isActive } from '../../backfill/request.ts';
import { enableScan } from '../../kql/analysis/scan/scan-rule.ts';
import type { Rule } from '../../model/api/rule.ts';
import { getOwedLiveRanges } from '../../model/ledger/ledger.ts';
import { addWindows, countWindows, floorToGrid, getClosedThrough, type Grid } from '../../model/time/grid.ts';
import { getRangesBefore, intersectRanges, mergeRanges, type Range } from '../../model/time/ranges.ts';
import { getProjection, type LookupResults, requireLookup } from '../lookups.ts';
import type { Policy } from '../snapshot.ts';

/** For fewer windows, the check costs more than a scan saves. */
export const MIN_SCANNED_WINDOWS = 25;
const SAMPLE_WINDOW_COUNT = 2;

const getKeyParts = ({ specId, database }: Rule, functionsHash?: string): unknown[] => [
  specId,
  database,
  functionsHash,
];

/** The first windows of the work, and the latest ones, which are the likeliest to have rows. */
export function selectSampleRanges(startTime: number, endTime: number, grid: Grid): Range[] {
  return mergeRanges([
    { startTime: floorToGrid(startTime, grid), endTime: addWindows(startTime, grid, SAMPLE_WINDOW_COUNT) },
    { startTime: addWindows(endTime, grid, -SAMPLE_WINDOW_COUNT), endTime },
  ]);
}

/** Blocks nothing: until the check has passed, commands have a leg for each window. */
export const requestScanCheck: Policy = (status, input) => {
  const { rule, now, functionsHash } = input;
  if (rule.usesScan || rule.scan.problem !== undefined || rule.maxWindowsPerScan === 1) return {};
  const through = getClosedThrough(rule, now);
  const requested = [
    isActive(status.backfill) ? rule.backfill : undefined,
    status.history?.run && status.history.range,
  ];
  const pending = intersectRanges(
    mergeRanges(
      getOwedLiveRanges(status, through),
      status.repairs,
      status.unchecked,
      requested.flatMap((range) => range ?? []),
    ),
    getRangesBefore(through),
  );
  const [first] = pending;
  if (!first || countWindows(pending, rule.grid) < MIN_SCANNED_WINDOWS) return {};
  const check = requireLookup(input, 'scanCheck', getKeyParts(rule, functionsHash), () => ({
    ranges: selectSampleRanges(first.startTime, through, rule.grid),
    projection: getProjection(input),
  }));
  return check.value ? {} : check.pendingDelta;
};

export function applyScanCheck(rule: Rule, functionsHash: string | undefined, { scanCheck }: LookupResults): Rule {
  const hasPassed = scanCheck?.value?.same && scanCheck.key === JSON.stringify(getKeyParts(rule, functionsHash));
  return hasPassed ? enableScan(rule, scanCheck.value?.rowsPerWindow) : rule;
}
