// A checkpoint lacks the commands that ended after it. A probe of the time that Kusto recorded for them restores them.
import {
  markInherited,
  markUnchecked,
  markRecovered,
  MAX_RANGES,
  getOwedLiveRanges,
  recordChange,
} from '../../model/ledger/ledger.ts';
import { clearVersionIds } from '../../model/ledger/versions.ts';
import { getReadingWindows } from '../../model/ledger/upstream.ts';
import { updateChangedInputs } from '../dependencies/changed-inputs.ts';
import { getUnrecoveredRewrites } from '../history/goal.ts';
import {
  getRangesBefore,
  compactRanges,
  intersectRanges,
  subtractRanges,
  mergeRanges,
} from '../../model/time/ranges.ts';
import { requestProbe } from './probe.ts';
import { PREPARING } from '../lookups.ts';
import { getUpstreams, type Policy } from '../snapshot.ts';

const MAX_REPORTED_CHANGES = 4;

/** Blocks nothing, because all work that could repeat such a command runs its own probe. */
export const recoverWrites: Policy = (given, input) => {
  const { rule, now } = input;
  const { ledger, coverage, inherited, skipped, attempts } = given;
  if (ledger?.unknownSince === undefined) return {};
  const { unknownSince: since } = ledger;
  const known = mergeRanges(coverage, inherited, getOwedLiveRanges(given), attempts);
  const probe = requestProbe(given, input, 'recoveryProbe', [since], () => ({
    // Kusto's record may lag, so the tags of skipped time are always read.
    ranges: skipped,
    suspect: [],
    unclaimed: { ranges: subtractRanges(getRangesBefore(Infinity), known), since },
    trustOthers: false,
  }));
  if (!probe.value)
    return { ...probe.pendingDelta, statusReasons: probe.statusReason === PREPARING ? [] : [probe.statusReason] };

  const { recorded = [], untagged = [], ambiguityReason } = probe.value;
  // If the rows are inconclusive the record decides, except for time that may have been dropped with the table.
  const found = [
    probe.value.proven,
    ambiguityReason === undefined ? probe.value.occupied : subtractRanges(untagged, skipped),
  ];
  const capacity = Math.max(0, MAX_RANGES - coverage.length - inherited.length - skipped.length) / 2;
  const [proven = [], occupied = []] = found.map((ranges) => subtractRanges(ranges, known).slice(0, capacity));
  const recovered = mergeRanges(proven, occupied);
  const cleared = { ...given, ledger: { ...ledger, unknownSince: undefined } };
  let status = markInherited(markRecovered(cleared, proven), occupied);
  const changed = mergeRanges(
    recovered,
    recorded.filter(({ isRewrite }) => isRewrite),
  );
  // The checkpoint lacks the versions of an earlier holder's last rewrites, so history repeats them.
  status = clearVersionIds(status, intersectRanges(changed, getUnrecoveredRewrites(given, rule)));
  for (const range of compactRanges(changed, MAX_REPORTED_CHANGES)) status = recordChange(status, range, now);
  // Upstream rewrites were ignored for time that appeared unwritten.
  const rewrittenInputs = getUpstreams(input).flatMap((upstream) =>
    getReadingWindows(upstream.changes?.filter(({ sequence }) => sequence >= since) ?? [], upstream, rule.grid),
  );
  status = updateChangedInputs(status, rule, intersectRanges(mergeRanges(recovered, recorded), rewrittenInputs));
  if (rule.lateRows.action === 'Ignore') return { status };
  // Late rows were ignored while these appeared unwritten. A running total may also have been written out of order.
  const doubtful = rule.reads.ownTable ? mergeRanges(recorded) : recovered;
  return { status: markUnchecked(status, doubtful, doubtful) };
};
