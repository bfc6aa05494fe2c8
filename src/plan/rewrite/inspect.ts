// Requests the evidence for the next rewrite of a range, and returns the decision.
import { inferRowSelector, listFormerSelectors } from '../../kql/analysis/replace-where.ts';
import { listSelectors, widenToAllWriters } from '../../kql/commands/predicate.ts';
import type { Ledger, Status } from '../../model/api/status.ts';
import { hasCompatibleLabels } from '../../model/ledger/ledger-version.ts';
import type { InferredPredicate, Predicate } from '../../model/ledger/rows.ts';
import { assignVersion, getRangesInState, listVersionedRanges } from '../../model/ledger/versions.ts';
import { addWindows, iterateWindows } from '../../model/time/grid.ts';
import { formatRange, intersectRanges, mergeRanges, type Range, subtractRanges } from '../../model/time/ranges.ts';
import { getProjection, type LookupResult, PREPARING, requireLookup, type RewriteEvidenceRequest } from '../lookups.ts';
import { findMissingLedgers, listOtherLedgers } from '../ownership/choose-ledger.ts';
import type { Input } from '../snapshot.ts';
import { requireExpiryEdge } from '../writes/source-retention.ts';
import { decideRewrite, type RewriteDecision } from './decide-rewrite.ts';
import { findRewriteScope, type RewriteRequest, type RewriteScope } from './scope.ts';

const CONTROL_WINDOW_COUNT = 24;

type OtherLedger = ReturnType<typeof listOtherLedgers>[number];

export type NextRewrite =
  | (Exclude<RewriteDecision, { action: 'recordGrid' }> & { predicate?: Predicate })
  /** The ledger has gained a fact, and the range must be inspected again. */
  | { action: 'retry'; status: Status };

export function requireRewriteDecision(
  status: Status,
  input: Input,
  range: Range,
  request: RewriteRequest,
): LookupResult<NextRewrite> {
  const { rule, now } = input;
  const projection = getProjection(input);
  const scope = findRewriteScope(status, rule, projection, range, request);
  if ('action' in scope) return { value: scope };
  const missing = findMissingLedgers(input);
  if (missing)
    return {
      statusReason: missing,
      pendingDelta: { needsAllLedgers: true, startsSoon: missing === PREPARING || undefined },
    };
  const expiryEdge = requireExpiryEdge(input, request.acceptLoss ? Infinity : range.startTime);
  if (expiryEdge.value === undefined)
    return { ...expiryEdge, pendingDelta: { ...expiryEdge.pendingDelta, needsAllLedgers: true } };

  const windows = mergeRanges(scope.units);
  const others = listOtherWriters(status, input);
  const overlapping = others.filter((other) => !isDisjoint(other, scope.predicate));
  const othersMayHaveRows =
    hasUnloggedWriter(input) ||
    overlapping.some(
      ({ latestRecord, status: theirs }) =>
        latestRecord.alive ||
        !hasCompatibleLabels(latestRecord.labels, rule.labels) ||
        theirs?.attempts.length !== 0 ||
        intersectRanges(theirs.coverage, windows).length > 0,
    );
  const kind = request.mode === 'replace' ? 'requestInspection' : 'repairInspection';
  const evidence = requireLookup(input, kind, getEvidenceKey(status, input, scope), () => ({
    ...createEvidenceRequest(status, input, scope, others),
    controlRanges: selectControlRanges(status, input, overlapping, othersMayHaveRows),
  }));
  if (!evidence.value) {
    // Keep a granted slot during the lookup, or the new result would also expire in the queue.
    const slotCount = evidence.statusReason === PREPARING ? Math.min(1, input.freeSlots.backfill) : 0;
    const pendingDelta = { ...evidence.pendingDelta, requestedSlots: { backfill: slotCount } };
    return { ...evidence, pendingDelta: { ...pendingDelta, needsAllLedgers: true } };
  }
  const decision = decideRewrite({
    rule,
    status,
    projection,
    request,
    scope,
    evidence: evidence.value,
    othersMayHaveRows,
    expiryEdge: expiryEdge.value,
    now,
    marginMs: input.maxRunMs,
  });
  return {
    value:
      decision.action === 'recordGrid' ? recordGrid(status, decision) : { ...decision, predicate: scope.predicate },
  };
}

function recordGrid(given: Status, { grid, ranges }: RewriteDecision & { action: 'recordGrid' }): NextRewrite {
  let status = given;
  for (const { version, ...range } of listVersionedRanges(given))
    status = assignVersion(status, intersectRanges([range], ranges), { ...version, grid });
  const unrecorded = listVersionedRanges(status).filter(({ version }) => version.grid === undefined);
  const [lost] = intersectRanges(ranges, unrecorded);
  if (!lost) return { action: 'retry', status };
  const reason = `${formatRange(lost)} was written on another grid, and status.versions has no room to record it. Recompute other outdated time first.`;
  return { action: 'refuse', reason };
}

function getEvidenceKey(
  status: Status,
  { metadata, rule }: Input,
  { units, predicate, unitMs }: RewriteScope,
): unknown[] {
  const { writer, term, version } = status.ledger ?? {};
  const windows = mergeRanges(units);
  return [
    [metadata.uid, rule.generation, writer, term, version?.id],
    [windows, predicate, unitMs],
    // A change to other windows must not invalidate the result, or a steady flow of late rows would starve the request.
    intersectRanges(windows, status.coverage),
    intersectRanges(windows, status.unchecked),
    status.changes.findLast((change) => intersectRanges([change], windows).length > 0)?.sequence,
    // The source may have been repaired before a new request.
    [status.backfill?.firstGeneration, status.endedRequests.at(-1)?.id],
  ];
}

function createEvidenceRequest(
  status: Status,
  input: Input,
  { units, predicate, unitMs }: RewriteScope,
  others: readonly OtherLedger[],
): RewriteEvidenceRequest {
  const projection = getProjection(input);
  const written = intersectRanges(mergeRanges(units), status.coverage);
  const versionedRanges = listVersionedRanges(status);
  const knownRanges = versionedRanges.filter(({ version }) => version.id !== undefined);
  const selectors = [status, ...others.map((other) => other.status)].flatMap(listRecordedSelectors);
  const selectedColumns = [...selectors, ...listSelectors(predicate)].map((selector) => selector?.timeColumn);
  // A column that the body does not fill may be the time column of an unknown version, or of another rule.
  const timeColumns = projection
    .filter(({ column, type, optional }) => type === 'datetime' && (optional || selectedColumns.includes(column)))
    .map(({ column }) => column);
  const selector = 'text' in predicate ? inferRowSelector({ ...input.rule, replaceWhere: '' }, projection) : undefined;
  return {
    windows: unitMs === undefined ? [...iterateWindows(units, input.rule.grid)] : units,
    unitMs,
    predicate,
    projection,
    ...getCountScope(status.ledger, input),
    justWritten: subtractRanges(written, status.inherited, input.oldCoverage),
    versionedRanges,
    otherLedgers: others.map((other) => ({
      ...getCountScope(other.status?.ledger ?? { writer: other.writer, openedAt: other.latestRecord.claimedAt }, input),
      isDisjoint: isDisjoint(other, predicate),
    })),
    totalsPredicate: widenToAllWriters(predicate, timeColumns),
    labeled: selector?.labels.length
      ? { selector, ranges: subtractRanges(written, status.inherited, getRangesInState(status, 'outdated')) }
      : undefined,
    unknownVersion: {
      ranges: mergeRanges(status.inherited, subtractRanges(units, knownRanges)),
      selectors: listFormerSelectors(input.rule, projection),
    },
  };
}

function getCountScope(
  { writer = '', mergedWriters = [], droppedAt, openedAt = 0 }: Partial<Ledger> = {},
  { settleMs }: Input,
): { writers: string[]; countsSince: number } {
  return {
    writers: [writer, ...mergedWriters],
    countsSince: droppedAt === undefined ? openedAt - settleMs : droppedAt + 1,
  };
}

/** The other ledgers that may have rows in the table. A merged one is counted with the ledger that continues it. */
function listOtherWriters(status: Status, input: Input): OtherLedger[] {
  const others = listOtherLedgers(status, input);
  const merged = others.flatMap((other) => other.status?.ledger?.mergedWriters ?? []);
  return others.filter(
    (other) => !merged.includes(other.writer) && (other.status !== undefined || other.latestRecord.alive),
  );
}

/** The log does not record the rows of a rule that adx-mon runs, or of one that is being taken over. */
function hasUnloggedWriter({ listSameTableRules, log }: Input): boolean {
  const holders = new Set<string | undefined>(log.versions.map(({ holder }) => holder));
  return (listSameTableRules?.() ?? []).some(({ uid, isOwned }) => !isOwned || !holders.has(uid));
}

/** An entry is undefined for a version that has no selector. */
function listRecordedSelectors(status?: Status): (InferredPredicate | undefined)[] {
  return [status?.ledger?.version, ...(status?.versions ?? [])].map((version) => version?.selector);
}

/** Whether each version of `other` gives some label column another value than `predicate` does. */
function isDisjoint(other: OtherLedger, predicate: Predicate): boolean {
  const excludes = (own: InferredPredicate, theirs?: InferredPredicate): boolean =>
    theirs !== undefined && !hasCompatibleLabels(Object.fromEntries(own.labels), Object.fromEntries(theirs.labels));
  return (
    !('text' in predicate) &&
    listSelectors(predicate).every((own) =>
      listRecordedSelectors(other.status).every((theirs) => excludes(own, theirs)),
    )
  );
}

/** The control ranges: the latest that this ledger wrote, preferring those that another writer also wrote. */
function selectControlRanges(
  status: Status,
  { rule, now }: Input,
  others: readonly OtherLedger[],
  othersMayHaveRows: boolean,
): Range[] | undefined {
  if (others.length === 0) return undefined;
  // Inherited ranges may contain rows that were never counted.
  const own = subtractRanges(status.coverage, status.inherited);
  const shared = intersectRanges(own, mergeRanges(...others.map((other) => other.status?.coverage ?? [])));
  // Where a writer has no rows, the test cannot show that the predicate excludes that writer's rows.
  const usable = shared.length > 0 || othersMayHaveRows ? shared : own;
  const endTime = usable.at(-1)?.endTime ?? now;
  return intersectRanges(usable, [{ startTime: addWindows(endTime, rule.grid, -CONTROL_WINDOW_COUNT), endTime }]);
}
