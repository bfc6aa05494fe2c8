// What the state of a rule's input means for the windows that it has written.
import type { Status } from '../../model/api/status.ts';
import { markUnchecked, MAX_COARSE_RANGES } from '../../model/ledger/ledger.ts';
import { getReadingWindows, type Upstream } from '../../model/ledger/upstream.ts';
import { ceilToGrid, iterateWindows } from '../../model/time/grid.ts';
import {
  compactRanges,
  containsRange,
  getRangesBefore,
  intersectRanges,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import { getUpstreams, type Input, type Policy } from '../snapshot.ts';
import { updateChangedInputs } from './changed-inputs.ts';

export const MAX_LISTED_UPSTREAMS = 32;
export const MAX_ABSENT_UPSTREAMS = 4;

/** Applies the ranges that upstream rules have rewritten or newly covered. */
export const applyUpstreamChanges: Policy = (given, input) => {
  const { rule, upstreams } = input;
  if (!Array.isArray(upstreams)) return {};
  // A window of a body that reads its own table feeds the next.
  const own = rule.reads.ownTable ? [{ ledger: given.ledger, changes: given.changes }] : [];
  if (upstreams.length + own.length + given.seenChanges.length === 0) return {};
  const listNewChanges = ({ ledger, changes = [] }: Pick<Upstream, 'ledger' | 'changes'>): Range[] => {
    const seen = given.seenChanges.find(({ writer }) => writer === (ledger?.writer ?? ''))?.sequence ?? Infinity;
    return changes.filter(({ sequence }) => sequence > seen);
  };
  const changed = upstreams.flatMap((upstream) => getReadingWindows(listNewChanges(upstream), upstream, rule.grid));
  const firstWrites = input.status.attempts.filter(
    (attempt) => containsRange(given.coverage, attempt) && !containsRange(input.status.coverage, attempt),
  );
  const following = own.flatMap((feed) => getWindowsAfter(input, [...listNewChanges(feed), ...firstWrites]));
  const current = [...upstreams, ...own].map(({ ledger, changes = [] }) => ({
    writer: ledger?.writer ?? '',
    sequence: changes.at(-1)?.sequence ?? 0,
  }));
  // An inferred upstream rule that is deleted or suspended may return, with changes that this rule has not seen.
  const absent = given.seenChanges.filter(({ writer }) => !current.some((entry) => entry.writer === writer));
  const seenChanges = [...current, ...absent.slice(0, MAX_ABSENT_UPSTREAMS)];
  const marked = markUnchecked(updateChangedInputs({ ...given, seenChanges }, rule, mergeRanges(changed)), following);
  return { status: alignWithUpstreams(recordInputState(marked, input), input) };
};

/** Status passes the state of the input down the chain, so that each rule looks only at its direct upstream rules. */
function recordInputState(status: Status, input: Input): Status {
  const upstreams = getUpstreams(input);
  const findReaders = (field: 'rewriting' | 'stale'): Status['pendingInput'] => {
    const found = upstreams.flatMap((upstream) => {
      const { rule, ranges } = upstream[field] ?? {};
      if (rule === undefined || !ranges) return [];
      const written = mergeRanges(status.coverage, status.inherited, status.attempts);
      const readers = intersectRanges(getReadingWindows(ranges, upstream, input.rule.grid), written);
      return readers.length > 0 ? [{ rule, readers }] : [];
    });
    const ranges = compactRanges(mergeRanges(...found.map(({ readers }) => readers)), MAX_COARSE_RANGES);
    return found[0] && { rule: found[0].rule, ranges };
  };
  return {
    ...status,
    upstreams: upstreams
      .slice(0, MAX_LISTED_UPSTREAMS)
      .map(({ name, key = name, ledger, isInferred, beforeMs, afterMs }) => ({
        rule: key,
        table: ledger?.table,
        isInferred,
        beforeMs,
        afterMs,
      })),
    pendingInput: findReaders('rewriting'),
    staleInput: findReaders('stale'),
  };
}

/** The first written window after each range. Inherited ranges may be empty, so the first covered one counts too. */
function getWindowsAfter({ status, rule }: Input, ranges: readonly Range[]): Range[] {
  return ranges.flatMap(({ endTime }) =>
    [mergeRanges(status.coverage, status.attempts), status.inherited].flatMap((written) =>
      iterateWindows(subtractRanges(written, getRangesBefore(endTime)), rule.grid)
        .take(1)
        .toArray(),
    ),
  );
}

/** A new dependent starts at the first window that its upstream rules fully cover; their backfills move it back. */
function alignWithUpstreams(status: Status, input: Input): Status {
  const { ledger } = status;
  const earliest = ledger?.earliestLiveFrom;
  const upstreams = getUpstreams(input);
  if (!ledger || earliest === undefined || upstreams.length === 0) return status;
  const whole = Math.max(
    earliest,
    ...upstreams.map(({ certain, eventual, beforeMs = 0 }) =>
      ceilToGrid(((certain ?? eventual).at(-1)?.startTime ?? -Infinity) + beforeMs, input.rule.grid),
    ),
  );
  const hasBegun = status.columns !== undefined;
  return { ...status, ledger: { ...ledger, liveFrom: hasBegun ? Math.min(ledger.liveFrom, whole) : whole } };
}
