// `status.changedInputs` does not depend on `spec.history`, so that a goal which is set or extended later finds them.
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import { getUncertainRanges, markOldInputs, markUnchecked, MAX_STALE_RANGES } from '../../model/ledger/ledger.ts';
import { compactRanges, intersectRanges, mergeRanges, type Range, subtractRanges } from '../../model/time/ranges.ts';
import { getRewritableRanges } from '../history/goal.ts';

/**
 * Records that an upstream rule has rewritten the input of `windows`. History rewrites those in its goal. The rest are
 * compared, and stay recorded while they are unchecked or stale.
 */
export function updateChangedInputs(given: Status, rule: Rule, windows: readonly Range[]): Status {
  if (windows.length + given.changedInputs.length === 0) return given;
  const rewritable = getRewritableRanges(rule);
  const uncertainRanges = getUncertainRanges(given, rule);
  const status = markUnchecked(given, subtractRanges(windows, rewritable), uncertainRanges);
  const { coverage, inherited, attempts, stale, unchecked } = status;
  // Each later window of a body that reads its own table builds on the changed one.
  const [first] = rule.reads.ownTable ? intersectRanges(windows, rewritable) : [];
  const changed = mergeRanges(windows, first ? [{ ...first, endTime: Infinity }] : []);
  const written = intersectRanges(changed, mergeRanges(coverage, inherited, attempts, uncertainRanges));
  const changedInputs = intersectRanges(
    mergeRanges(status.changedInputs, written),
    mergeRanges(rewritable, stale, unchecked),
  );
  return { ...markOldInputs(status, written), changedInputs: compactRanges(changedInputs, MAX_STALE_RANGES) };
}
