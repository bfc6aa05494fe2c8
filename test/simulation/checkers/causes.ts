import { findCondition } from '../../../src/model/api/conditions.ts';
import { overlapsRange, subtractRanges } from '../../../src/model/time/ranges.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { Status } from '../../../src/model/api/status.ts';
import { RAW_RETENTION_MS } from '../feed.ts';
import type { Run } from '../kusto/commands.ts';
import { parseBody } from '../kusto/queries.ts';

import { getIntervalMs, type Request, type Series } from '../users/series.ts';
import { SETTLE_MS } from '../world.ts';
import type { Checker, Report } from './checker.ts';
import type { Facts } from './facts.ts';

const HIDE_AN_OUTCOME = [
  'slow operation',
  'a call breaks',
  'Kusto outage',
  'lost Kusto message',
  'Kusto reply reset',
  'unreadable reply',
];

const getStallReason = ({ conditions }: Status): string | undefined => {
  const stalled = findCondition(conditions, 'Stalled');
  return stalled?.status === 'True' ? stalled.reason : undefined;
};

/** Every Failed and every Stalled has a cause that shows in the rows, the faults or what the users did. */
export function createFailureCauseChecker(facts: Facts): Checker {
  const { world, kusto } = facts;

  /** Until Kusto's record shows a command, only the process that sent it knows that a row count is pending. */
  const hasPendingCount = (runs: readonly Run[]): boolean =>
    world.marks.has('long operations log lag') &&
    new Set(runs.filter(({ endedAt }) => endedAt > world.now - SETTLE_MS).map(({ sender }) => sender)).size > 1;

  const mayFail = (series: Series, request: Request): boolean => {
    const runs = facts.runsOf(series).filter(({ write }) => overlapsRange(write.range, request));
    const { rowsMs, tagsMs } = kusto.database.policies;
    const sourceRetentionMs = series.upstream ? rowsMs : RAW_RETENTION_MS;
    const isOffGrid = (spec: SpecDocument): boolean =>
      request.startTime % getIntervalMs(spec) !== 0 || request.endTime % getIntervalMs(spec) !== 0;
    // A restore brings an older spec back, and a second cluster hears of an edit later.
    const wasEdited = series.editedAt > (series.underwent.has('restore') ? -Infinity : request.askedAt - SETTLE_MS);
    return (
      request.withdrawn === true ||
      series.specs.some(isOffGrid) ||
      wasEdited ||
      // Windows past the source's retention are not written.
      request.startTime < world.now - sourceRetentionMs + SETTLE_MS ||
      [series, series.upstream].some((each) => each?.underwent.has('drop')) ||
      // Tags of the same requestId from a ledger that nothing records may be this rule's.
      (request.mode === 'Append' && world.marks.has('log dropped')) ||
      // Windows of an earlier interval can straddle those of the request.
      series.everChanged('interval') ||
      runs.some(({ refusedForGood }) => refusedForGood) ||
      (request.backdate === true && request.startTime <= world.now - Math.min(rowsMs, tagsMs)) ||
      (request.mode === 'Replace' &&
        (world.marks.has('one bad window') ||
          hasPendingCount(runs) ||
          // The rows of an earlier Replace have no tag, so nothing shows that they are this rule's.
          (facts.lostBothRecords(series) && runs.some(({ write }) => write.kind === 'Replace')) ||
          // A purge between two queries of one check makes their counts disagree.
          facts.wasPurged(series, request, world.now - SETTLE_MS) ||
          kusto.broken?.kind === 'refused' ||
          facts.cannotReplace(series, request, request.replaceWhere)))
    );
  };

  const mayStall = ({ series, cluster }: Report, reason: string): boolean => {
    const { upstream, underwent } = series;
    switch (reason) {
      case 'OutcomeUnknown':
        return (
          HIDE_AN_OUTCOME.some((fault) => world.marks.has(fault)) ||
          kusto.commands.runs.some(({ ending }) => ending.state === 'PartiallySucceeded')
        );
      case 'UnreadableReply':
        return world.marks.has('unreadable reply') || world.marks.has('a call breaks');
      case 'AmbiguousLedger':
        return (
          series.sharesTable ||
          (underwent.size > 0 && series.editedAt > -Infinity) ||
          // No column says which windows these rows are for.
          (parseBody(series.spec).stampsEnd === true && facts.hasUntaggedRows(series))
        );
      case 'DependencyMissing':
        return upstream !== undefined && (upstream.underwent.size > 0 || underwent.size > 0);
      case 'DependencyUnreachable': {
        if (!upstream) return false;
        const requestedRanges = [
          ...series.askedFor('Skip', 'Append', 'Replace', 'Recompute'),
          ...facts.everWritten(series),
        ];
        return upstream.underwent.size > 0 || subtractRanges(requestedRanges, facts.written(upstream)).length > 0;
      }
      case 'SuspendedWithHoles':
        return (
          cluster.suspendsRules ||
          series.specs.some(({ suspend }) => suspend) ||
          upstream?.specs.some(({ suspend }) => suspend) === true
        );
      default:
        return false;
    }
  };

  return {
    atStatus(report, before) {
      const { series, status } = report;
      const reason = getStallReason(status);
      if (reason && reason !== getStallReason(before) && !mayStall(report, reason))
        return `Stalled with no cause: ${reason}: ${findCondition(status.conditions, 'Stalled')?.message}`;
      const { requestId, phase, message } = status.backfill ?? {};
      const request = series.request(requestId);
      const isChange = before.backfill?.requestId !== requestId || before.backfill?.phase !== phase;
      return request && phase === 'Failed' && isChange && !mayFail(series, request)
        ? `Failed with no cause: ${requestId}: ${message}`
        : undefined;
    },
  };
}
