// Which version of a rule wrote each range. The current version's ranges are implicit, so a live window adds nothing.
import type { Attempt, Status, Version } from '../api/status.ts';
import { isSameData } from '../same-data.ts';
import { ceilToGrid, createGrid, type Grid, iterateWindows, widenToGrid } from '../time/grid.ts';
import {
  compactRanges,
  getRangesBefore,
  intersectRanges,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../time/ranges.ts';

export const MAX_VERSIONS = 6;
export const MAX_VERSION_RANGES = 40;

type VersionEntry = Status['versions'][number];
/** Without an `id`, the version is unknown. */
export type VersionRecord = Omit<VersionEntry, 'ranges'>;

export interface VersionedRange extends Range {
  /** An unknown version that preceded an edit counts as outdated. */
  state: 'current' | 'outdated' | 'unknown';
  version: VersionRecord;
}

export const UNKNOWN_VERSION: VersionRecord = { mayBeCurrent: true };
export const FORGOTTEN_VERSION: VersionRecord = {};

const toRecord = ({ id, specId, functions, grid, selector, mayBeCurrent }: VersionRecord): VersionRecord => ({
  id,
  specId,
  functions,
  grid,
  selector,
  mayBeCurrent,
});

/** All time that the ledger has written, or that one of its Replace commands may have written, in order. */
export function listVersionedRanges({ ledger, coverage, versions }: Status): VersionedRange[] {
  const listed = versions.flatMap((entry) =>
    entry.ranges.map((range): VersionedRange => ({
      ...range,
      state: entry.mayBeCurrent ? 'unknown' : 'outdated',
      version: toRecord(entry),
    })),
  );
  const rest = subtractRanges(coverage, listed).map((range): VersionedRange =>
    ledger?.version
      ? { ...range, state: 'current', version: toRecord(ledger.version) }
      : { ...range, state: 'unknown', version: UNKNOWN_VERSION },
  );
  return [...listed, ...rest].sort((a, b) => a.startTime - b.startTime);
}

/** The written and the inherited time whose grid is known. */
export function listWrittenGrids(status: Status): (Range & { grid: Grid })[] {
  const { inheritedGrid } = status.ledger ?? {};
  const own = listVersionedRanges(status).flatMap(({ startTime, endTime, version: { grid } }) =>
    grid === undefined ? [] : [{ startTime, endTime, grid }],
  );
  if (inheritedGrid === undefined) return own;
  return [
    ...own,
    ...subtractRanges(status.inherited, status.coverage).map((range) => ({ ...range, grid: inheritedGrid })),
  ];
}

/** The time that is known to be on a grid other than `grid`. */
export function getOtherGridRanges(status: Status, grid: Grid): Range[] {
  return mergeRanges(listWrittenGrids(status).filter((range) => !isSameData(range.grid, grid)));
}

/** Unwritten windows of `grid` that a Replace on another grid may have written, with rows that bear another window's time. */
export function listUnprobeableWindows(status: Status, grid: Grid): Range[] {
  const uncertain = subtractRanges(getOtherGridRanges(status, grid), status.coverage, status.inherited);
  return mergeRanges(uncertain.map((range) => widenToGrid(range, grid)));
}

/** Adds to `ranges` the rest of each inherited window of an earlier interval, whose rows may all bear one time. */
export function widenToInheritedWindows({ ledger, inherited }: Status, ranges: Range[], grid: Grid): Range[] {
  const { inheritedGrid } = ledger ?? {};
  if (inheritedGrid === undefined) return ranges;
  const windows = mergeRanges(intersectRanges(ranges, inherited).map((range) => widenToGrid(range, inheritedGrid)));
  return mergeRanges(
    ranges,
    intersectRanges(windows, inherited).map((range) => widenToGrid(range, grid)),
  );
}

/** Omits the unwritten time that a Replace only may have written. */
export function getRangesInState(status: Status, state: VersionedRange['state']): Range[] {
  const ranges = mergeRanges(listVersionedRanges(status).filter((range) => range.state === state));
  return intersectRanges(ranges, mergeRanges(status.coverage, status.inherited));
}

/** Yields the windows that overlap `ranges`, each on the grid that wrote it. Other time is cut by `grid`. */
export function* iterateWrittenWindows(
  status: Status,
  ranges: readonly Range[],
  grid: Grid,
): Generator<Range, undefined> {
  const versioned = listVersionedRanges(status);
  const unversioned = subtractRanges([{ startTime: -Infinity, endTime: Infinity }], versioned);
  const parts = [...versioned, ...unversioned.map((range) => ({ ...range, version: FORGOTTEN_VERSION }))];
  for (const part of parts.sort((a, b) => a.startTime - b.startTime)) {
    const { grid: ownGrid } = part.version;
    const requested = intersectRanges([part], ranges);
    const whole = ownGrid ? mergeRanges(requested.map((range) => widenToGrid(range, ownGrid))) : requested;
    yield* iterateWindows(intersectRanges([part], whole), ownGrid ?? grid);
  }
}

/** Records that `version` wrote `ranges`. A ledger with no current version has only unknown ones, and records none. */
export function assignVersion(status: Status, ranges: readonly Range[], version: VersionRecord): Status {
  const current = status.ledger?.version;
  if (!current || ranges.length === 0 || (version.id === current.id && status.versions.length === 0)) return status;
  const others = status.versions.map((entry) => ({ ...entry, ranges: subtractRanges(entry.ranges, ranges) }));
  const added = version.id === current.id ? [] : [{ ...toRecord(version), ranges: mergeRanges(ranges) }];
  return withVersions(status, [...others, ...added]);
}

/** Records the version of a successful attempt. Call it before the attempt's range is added to the coverage. */
export function assignAttemptVersion(status: Status, attempt: Attempt): Status {
  const candidates = [status.ledger?.version, ...status.versions];
  const version =
    attempt.version === undefined
      ? UNKNOWN_VERSION
      : (candidates.find((candidate) => candidate?.id === attempt.version) ?? FORGOTTEN_VERSION);
  const assigned = assignVersion(status, [attempt], version);
  if (attempt.kind === 'Replace' || attempt.repair) return assigned;
  // An Append request leaves the old rows, so no single version describes the time that has both.
  const others = listVersionedRanges(status).filter((range) => range.version.id !== attempt.version);
  const mixed = intersectRanges(intersectRanges([attempt], others), status.coverage);
  return assignVersion(assigned, mixed, FORGOTTEN_VERSION);
}

/**
 * After a Replace that may have run, either of two versions wrote its range. If their grids differ, the range can only be
 * replaced as a whole. A part that the ledger had not written stays outside the coverage, but may now hold rows of the attempt's grid.
 */
export function assignUncertainVersion(given: Status, attempt: Attempt): Status {
  const { id, grid, selector } =
    [given.ledger?.version, ...given.versions].find((entry) => entry?.id === attempt.version) ?? {};
  const wholeRange = createGrid(attempt.startTime, attempt.endTime - attempt.startTime);
  const selectGrid = (earlier: Grid | undefined): Grid | undefined =>
    earlier === undefined || isSameData(earlier, grid) ? earlier : wholeRange;
  const unversioned = subtractRanges([attempt], listVersionedRanges(given));
  const record = { selector, grid, mayBeCurrent: id === given.ledger?.version?.id || undefined };
  let status = assignVersion(given, subtractRanges(unversioned, given.inherited), record);
  status = assignVersion(status, intersectRanges(unversioned, given.inherited), {
    ...record,
    grid: selectGrid(given.ledger?.inheritedGrid) ?? grid,
  });
  for (const { state, version, ...range } of listVersionedRanges(given)) {
    if (version.id === attempt.version) continue;
    status = assignVersion(status, intersectRanges([range], [attempt]), {
      selector: version.selector,
      grid: selectGrid(version.grid),
      mayBeCurrent: state === 'unknown' || undefined,
    });
  }
  return status;
}

/** Another version may have rewritten `ranges`, so they become outdated, and no revert makes them current. */
export function clearVersionIds(status: Status, ranges: readonly Range[]): Status {
  return listVersionedRanges(status)
    .filter(({ version: { id } }) => id !== undefined)
    .reduce(
      (result, { version: { grid, selector }, ...range }) =>
        assignVersion(result, intersectRanges([range], ranges), { grid, selector }),
      status,
    );
}

/** Records the version of `found`, which has the ledger's tags but no attempt. Call it before it is added to the coverage. */
export function assignRecoveredVersion(status: Status, found: readonly Range[]): Status {
  const { since, grid } = status.ledger?.version ?? {};
  if (since === undefined || grid === undefined) return status;
  // A window is written after it ends, so those that end after `since` are of the current version.
  const earlier = subtractRanges(found, status.coverage).filter(({ startTime }) => startTime < since);
  return assignVersion(status, intersectRanges(earlier, getRangesBefore(ceilToGrid(since, grid))), UNKNOWN_VERSION);
}

/** Makes `next` the current version. Ranges that it wrote before, as after a revert, become current again. */
export function setCurrentVersion(status: Status, next: Version, since: number | undefined): Status {
  if (!status.ledger) return status;
  const previous = status.ledger.version;
  const ranges = subtractRanges(status.coverage, ...status.versions.map((entry) => entry.ranges));
  const { watchedThrough } = status.ledger;
  const entries = [
    ...status.versions,
    { ...(previous ? { ...toRecord(previous), watchedThrough } : UNKNOWN_VERSION), ranges },
  ]
    .filter(({ id }) => id !== next.id)
    .map((entry) => (previous && entry.mayBeCurrent ? { ...entry, mayBeCurrent: undefined } : entry));
  const restored = status.versions.find(({ id }) => id === next.id);
  const ledger = {
    ...status.ledger,
    version: { ...next, since },
    watchedThrough: restored?.watchedThrough ?? watchedThrough,
  };
  return withVersions({ ...status, ledger }, entries);
}

/** Merges entries of one version, and forgets the oldest versions until the list is within its limits. */
function withVersions(status: Status, entries: readonly VersionEntry[]): Status {
  const versions: VersionEntry[] = [];
  for (const entry of entries) {
    const index = versions.findIndex((other) =>
      entry.id === undefined ? isSameData(toRecord(other), toRecord(entry)) : other.id === entry.id,
    );
    const same = versions[index];
    if (same) versions[index] = { ...same, ranges: mergeRanges(same.ranges, entry.ranges) };
    else if (entry.ranges.length > 0 || status.attempts.some(({ version }) => version && version === entry.id))
      versions.push(entry);
  }
  const rangeCount = versions.reduce((sum, { ranges }) => sum + ranges.length, 0);
  if (versions.length <= MAX_VERSIONS && rangeCount <= MAX_VERSION_RANGES) return { ...status, versions };
  const oldest = versions.find(({ id, grid }) => id !== undefined || grid !== undefined);
  if (oldest) return withVersions(status, [{ ranges: oldest.ranges }, ...versions.filter((entry) => entry !== oldest)]);
  const ranges = compactRanges(mergeRanges(...versions.map((entry) => entry.ranges)), MAX_VERSION_RANGES / 2);
  const mayBeCurrent = versions.every((entry) => entry.mayBeCurrent) || undefined;
  return { ...status, versions: [{ mayBeCurrent, ranges }] };
}
