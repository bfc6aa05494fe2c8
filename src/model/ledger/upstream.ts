// What a rule needs of the rules that write its input.
import { type Grid, widenToGrid } from '../time/grid.ts';
import { formatRange, intersectRanges, mergeRanges, type Range, subtractRanges } from '../time/ranges.ts';
import type { StatusReason } from '../api/reasons.ts';
import type { Ledger, Status } from '../api/status.ts';

/** How far before its start, and after its end, a window reads a table. */
export interface Reach {
  beforeMs?: number;
  afterMs?: number;
}

/** All ranges are in the upstream rule's time. */
export interface Upstream extends Reach {
  /** As the dependent would write it in `dependsOn`. */
  name: string;
  key?: string;
  /** It writes a table that the dependent reads, and is not in its `dependsOn`. */
  isInferred?: true;
  grid?: Grid;
  ledger?: Ledger;
  /** What the dependent need not wait for. */
  ready: Range[];
  /** All that is ready, or is going to be. */
  eventual: Range[];
  /** What it has written, or will write with no request. */
  certain?: Range[];
  /** Stale, or yet to be compared with its query. */
  doubtful?: Range[];
  unchecked?: Range[];
  changes?: Status['changes'];
  /** Time that it, or a rule above it, has yet to rewrite; and time that is stale in either. */
  rewriting?: Status['pendingInput'];
  stale?: Status['staleInput'];
  /** The key of the rule at the root of the chain, if it waits for its own input. */
  blockedBy?: string;
}

/** The time that `ranges` read. */
export function getInputRanges(ranges: readonly Range[], { beforeMs = 0, afterMs = 0 }: Reach): Range[] {
  return mergeRanges(
    ranges.map(({ startTime, endTime }) => ({ startTime: startTime - beforeMs, endTime: endTime + afterMs })),
  );
}

/** The windows of `grid` that read any of `input`. */
export function getReadingWindows(input: readonly Range[], { beforeMs, afterMs }: Reach, grid: Grid): Range[] {
  const readers = getInputRanges(input, { beforeMs: afterMs, afterMs: beforeMs });
  return mergeRanges(readers.map((range) => widenToGrid(range, grid)));
}

/** The windows of `requestedRanges` whose input every upstream rule has ready in full. */
export function getReadyWindows(
  requestedRanges: readonly Range[],
  upstreams: readonly Upstream[],
  grid: Grid,
): Range[] {
  const blocked = upstreams.map((upstream) =>
    getReadingWindows(subtractRanges(getInputRanges(requestedRanges, upstream), upstream.ready), upstream, grid),
  );
  return subtractRanges(requestedRanges, ...blocked);
}

/** Removes the `doubtful` ranges from `ready`. Work that replaces rows would only copy incorrect upstream rows. */
export function excludeUnverifiedRanges(upstreams: readonly Upstream[]): Upstream[] {
  return upstreams.map((upstream) => ({ ...upstream, ready: subtractRanges(upstream.ready, upstream.doubtful ?? []) }));
}

/** Names the upstream rule that blocks part of `requestedRanges`, if any does, and the rule that it waits for. */
export function findBlocker(
  requestedRanges: readonly Range[],
  upstreams: readonly Upstream[],
): StatusReason | undefined {
  for (const upstream of upstreams) {
    const [never] = subtractRanges(getInputRanges(requestedRanges, upstream), upstream.eventual);
    if (never)
      return {
        reason: 'DependencyUnreachable',
        message: `Rule ${upstream.name} will never write ${formatRange(never)}. Backfill it over that range.`,
        rootRule: upstream.key,
      };
  }
  for (const upstream of upstreams) {
    const { name, key, ready, doubtful = [], rewriting, blockedBy = key } = upstream;
    const [pending] = subtractRanges(getInputRanges(requestedRanges, upstream), ready);
    if (!pending) continue;
    const [stale] = intersectRanges([pending], doubtful);
    const isRewrite = intersectRanges([pending], rewriting?.ranges ?? []).length > 0;
    const what = stale
      ? `recompute ${formatRange(stale)}, which is stale`
      : `${isRewrite ? 'rewrite' : 'write'} ${formatRange(pending)}`;
    const rootRule = isRewrite ? rewriting?.rule : blockedBy;
    const root = rootRule === key ? '' : ` That depends on rule ${rootRule}.`;
    return { reason: 'WaitingForDependency', message: `Waiting for rule ${name} to ${what}.${root}`, rootRule };
  }
  return undefined;
}
