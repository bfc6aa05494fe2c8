import {
  formatRange,
  intersectRanges,
  overlapsRange,
  type Range,
  subtractRanges,
} from '../../../src/model/time/ranges.ts';
import type { Checker } from './checker.ts';
import type { Facts } from './facts.ts';
import { getRuleVersion, getSeriesVersion } from './write-history.ts';

/** Beyond these documented bounds, `status.outdated` may include time of the current version. */
const MAX_VERSION_COUNT = 6;
const MAX_OUTDATED_RANGE_COUNT = 20;

/** Only a request changes the version of a window, and `status.outdated` lists the time of earlier versions. */
export function createVersionChecker(facts: Facts): Checker {
  return {
    atCommit({ write: { range, rule }, table }, series, deleted) {
      if (facts.listRequestsFor(series, range, 'Append', 'Replace', 'Recompute').length > 0) return undefined;
      if (deleted.some(({ origin }) => origin?.command === 'adx-mon')) return "replaced adx-mon's rows with no request";
      // Tags do not show an edit that was reverted.
      if (facts.lostBothRecords(series)) return undefined;
      const changed = facts.history.listRanges(series, table).find(
        (written) =>
          overlapsRange(written, range) &&
          getRuleVersion(written.run.write.rule) !== getRuleVersion(rule) &&
          // An empty result leaves no tag, so a ledger that was rebuilt may write its window again.
          (deleted.length > 0 || series.underwent.size === 0),
      );
      return changed && `changed the version of ${formatRange(changed)} with no request`;
    },

    atRest({ series, status: { outdated, coverage } }) {
      if (facts.mayHaveLostVersions(series)) return undefined;
      const isWithinBounds =
        new Set(series.specs.map((spec) => getSeriesVersion(series, spec))).size <= MAX_VERSION_COUNT &&
        outdated.length < MAX_OUTDATED_RANGE_COUNT;
      for (const written of facts.history.listRanges(series, facts.tableOf(series))) {
        if (written.isMixed || series.adxMonWrote.some((range) => overlapsRange(range, written))) continue;
        const isCurrent = getRuleVersion(written.run.write.rule) === getSeriesVersion(series);
        const [unlisted] = isCurrent ? [] : subtractRanges(intersectRanges([written], coverage), outdated);
        // A Replace that must keep a window's rows records them as current if they equal the query exactly.
        const mayBeKeptAsEqual = (range: Range): boolean =>
          facts.listRequestsFor(series, range, 'Replace').length > 0 && facts.sourceIsDoubtful(series, range);
        if (unlisted && !mayBeKeptAsEqual(unlisted))
          return { work: 'liveWrite', message: `${formatRange(unlisted)} is outdated, and is not listed as such` };
        // A Replace leaves no trace once its operation id is lost, with a reply or with its sender.
        const { write, wasPolled, sender } = written.run;
        const mayBeUnproven =
          (write.kind === 'Replace' && (!wasPolled || !sender.alive)) ||
          facts.replaceClaims.mayLackOutcome(series.spec.table, written);
        const [listed] = isCurrent && isWithinBounds && !mayBeUnproven ? intersectRanges([written], outdated) : [];
        if (listed)
          return { work: 'liveWrite', message: `${formatRange(listed)} is current, and is listed as outdated` };
        if (!isCurrent) facts.world.marks.add('outdated time listed');
      }
      return undefined;
    },
  };
}
