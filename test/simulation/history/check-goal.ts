// The condition History is accurate, and each goal is met once the faults have stopped.
import { findCondition } from '../../../src/model/api/conditions.ts';
import type { RuleObject } from '../../../src/model/api/resource.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import { decodeStatus, type StatusDocument } from '../../../src/model/api/status.ts';
import { containsRange, formatRange, mergeRanges, type Range } from '../../../src/model/time/ranges.ts';
import { getIntervalMs, type Series } from '../users/series.ts';
import { EPOCH, SETTLE_MS } from '../world.ts';
import type { ChainFacts, Defect } from './chain-facts.ts';
import { getHistoryFrom, getRewriteFrom, listWindows } from './specs.ts';

/** A live window that is unwritten for this long after its end is behind. */
const MAX_LIVE_LAG_MS = 90_000;

function isHistoryTrue({ status, metadata }: RuleObject): boolean {
  const { conditions = [], observedGeneration } = status as StatusDocument;
  return observedGeneration === metadata.generation && findCondition(conditions, 'History')?.status === 'True';
}

function findGoalDefect(
  facts: ChainFacts,
  series: Series,
  spec: SpecDocument,
  endTime: number,
  isAllowed: (defect: Defect, window: Range) => boolean,
): string | undefined {
  for (const window of listWindows(spec, { startTime: getHistoryFrom(spec), endTime })) {
    const defect = facts.findDefect(series, spec, window);
    if (defect && !isAllowed(defect, window)) return `${formatRange(window)} differs from the query: ${defect.cause}`;
  }
  return undefined;
}

/** Late rows are not part of the goal, and `onChange: Keep` asks only that each window is written. */
export function findFalseCompletion(facts: ChainFacts, series: Series, object: RuleObject): string | undefined {
  if (!isHistoryTrue(object)) return undefined;
  const [spec, viewTime] = [object.spec as SpecDocument, facts.getViewTime()];
  const violation = findGoalDefect(facts, series, spec, facts.world.now, (defect, { startTime, endTime }) => {
    if (defect.cause === 'unwritten')
      return startTime >= EPOCH - 2 * getIntervalMs(spec) && endTime > viewTime - MAX_LIVE_LAG_MS;
    if (defect.cause === 'late input') return true;
    if (defect.cause === 'rewritten input' && defect.since >= viewTime) return true;
    return defect.cause !== 'unexplained' && startTime < getRewriteFrom(spec);
  });
  return violation && `History is True, but ${violation}`;
}

/**
 * Each rule is compared with its query over the table above it, so a chain that passes equals its queries over Raw.
 * Rows that the spec keeps may differ, if status lists them.
 */
export function findUnmetGoal(facts: ChainFacts, series: Series, object: RuleObject): string | undefined {
  const spec = object.spec as SpecDocument;
  if (!spec.history) return undefined;
  const { conditions, stale, versions } = decodeStatus(object.status);
  const { reason, message } = findCondition(conditions, 'History') ?? {};
  const isKept = (window: Range): boolean => facts.isKeptForEmptySource(series, spec, window);
  const reportsKept =
    reason === 'SourceExpired' &&
    listWindows(spec, { startTime: getHistoryFrom(spec), endTime: facts.world.now }).some(isKept);
  if (!isHistoryTrue(object) && !reportsKept) return `its goal is not met (${reason}: ${message})`;
  const endTime = facts.world.now - getIntervalMs(spec) - 2 * SETTLE_MS;
  return findGoalDefect(facts, series, spec, endTime, ({ cause }, window) => {
    const isRewritten = window.startTime >= getRewriteFrom(spec);
    if (cause === 'outdated')
      return (
        (!isRewritten || (reportsKept && isKept(window))) &&
        containsRange(mergeRanges(...versions.map(({ ranges }) => ranges)), window)
      );
    const isOutsideGoal = cause === 'late input' || (cause === 'rewritten input' && !isRewritten);
    const mayStayStale =
      spec.lateRows?.action !== 'Repair' ||
      isKept(window) ||
      facts.lacksExactCount(series, window) ||
      (!isRewritten && facts.hasUncertainVersion(series, spec, window));
    return isOutsideGoal && mayStayStale && containsRange(stale, window);
  });
}
