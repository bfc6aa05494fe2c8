// The policies that run a request.
import { getNextBackfillWindows } from '../../backfill/next-windows.ts';
import { EMPTY_RANGE_PROBE, type RangeProbe, skipWrittenWindows } from '../../backfill/skip-windows.ts';
import { failRequest, finishIfDone, getRemainingRanges, startRunning, updateRequest } from '../../backfill/progress.ts';
import { findBackdateProblem, findBackdateWarning, findSkipAmbiguity } from '../../backfill/request.ts';
import type { Candidate } from '../../model/ledger/attempt.ts';
import { SECOND } from '../../model/time/duration.ts';
import { getClosedThrough } from '../../model/time/grid.ts';
import { hasCompatibleLabels } from '../../model/ledger/ledger-version.ts';
import { getOwedLiveRanges } from '../../model/ledger/ledger.ts';
import {
  getRangesBefore,
  formatRange,
  intersectRanges,
  mergeRanges,
  overlapsRange,
  type Range,
  subtractRanges,
} from '../../model/time/ranges.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import type { BackfillRequest } from '../../model/api/rule.ts';
import type { Attempt, Status } from '../../model/api/status.ts';
import { excludeUnverifiedRanges } from '../../model/ledger/upstream.ts';
import { listUnprobeableWindows, widenToInheritedWindows } from '../../model/ledger/versions.ts';
import {
  createAmbiguityReason,
  findMissingLedgers,
  formatHolderName,
  listOtherLedgers,
  isOwnLedgerChosen,
} from '../ownership/choose-ledger.ts';
import { claimInOrder } from '../writes/claim.ts';
import { type LookupResult, requireLookup, PREPARING, type ProbeResult } from '../lookups.ts';
import { requestProbe } from '../writes/probe.ts';
import { requireExpiryEdge } from '../writes/source-retention.ts';
import { planReplace, widenRequest } from './replace-work.ts';
import { mergePlanDeltas, type Input, type Policy, type PlanDelta, getUpstreams, waitFor } from '../snapshot.ts';

// Rules applied together are observed one at a time, and a dependent's request must see its upstream's.
const DEPENDENT_GRACE_MS = 2 * SECOND;

const WINDOW_UNUSED: StatusReason = {
  reason: 'WindowUnused',
  message:
    'The body uses neither _startTime nor _endTime, so it would write the same rows for every window of the request. Correct the body.',
};

export const startRequest: Policy = (status, input) => {
  const { backfill: request } = input.rule;
  if (!request || status.backfill?.phase !== 'Pending') return {};
  const startAt = (status.backfill.startedAt ?? 0) + getGraceMs(request, input);
  return input.now < startAt ? { wakeAt: [startAt], startsSoon: true } : beginRequest(status, input);
};

/** The preconditions that are checked once per request, before its first write. */
export const beginRequest: Policy = (status, input) => {
  const { rule, now, metadata } = input;
  const { backfill } = status;
  const request = rule.backfill;
  if (!request || backfill?.phase !== 'Pending' || !rule.reads.usesWindow) return {};
  // The cached listing may include a table that was just dropped.
  const tables = requireLookup(
    input,
    'tables',
    [metadata.uid, backfill.firstGeneration, status.ledger?.claimedAt],
    () => ({
      targets: [rule],
    }),
  );
  const skips = backfill.onExisting === 'Skip';
  const needsAllLedgers = skips || undefined;
  if (!tables.value) return waitFor(tables.statusReason, { ...tables.pendingDelta, needsAllLedgers });

  const problem = skips ? findSkipAmbiguity(status, rule, request) : undefined;
  if (problem) return { status: failRequest(status, problem) };
  const competitorReason = skips
    ? (findMissingLedgers(input) ?? findCompetingCoverage(status, input, request))
    : undefined;
  if (competitorReason)
    return waitFor(competitorReason, { needsAllLedgers, startsSoon: competitorReason === PREPARING || undefined });
  if (!request.backdate) return { status: startRunning(status) };
  const retention = requireLookup(input, 'retention', [metadata.uid, backfill.firstGeneration], () => ({}));
  if (!retention.value) return waitFor(retention.statusReason, retention.pendingDelta);
  const tooOld = findBackdateProblem(request, retention.value, now);
  return {
    status: tooOld
      ? failRequest(status, tooOld)
      : updateRequest(startRunning(status), { warning: findBackdateWarning(request, retention.value, now) }),
  };
};

/** A Replace that read outdated upstream rows would have to be requested again, so its grace period is longer. */
function getGraceMs(request: BackfillRequest, input: Input): number {
  const upstreams = getUpstreams(input);
  if (upstreams.length === 0) return 0;
  const recent = (changes: Status['changes']): Status['changes'] =>
    changes.filter(({ sequence }) => sequence > input.now - 2 * input.settleMs);
  const isInStep = upstreams.every(
    ({ ready, changes = [] }) =>
      subtractRanges([request], ready).length > 0 || recent(changes).some((change) => overlapsRange(change, request)),
  );
  return request.onExisting === 'Replace' && !isInStep
    ? Math.max(DEPENDENT_GRACE_MS, input.settleMs / 2)
    : DEPENDENT_GRACE_MS;
}

/** Another ledger's coverage may be this rule's own, if the rule was renamed and edited in one change. */
function findCompetingCoverage(status: Status, input: Input, request: BackfillRequest): StatusReason | undefined {
  if (isOwnLedgerChosen(input)) return undefined;
  const requestedRanges = subtractRanges([request], status.coverage, getOwedLiveRanges(status));
  for (const other of listOtherLedgers(status, input).filter(({ latestRecord }) =>
    hasCompatibleLabels(latestRecord.labels, input.rule.labelsInUse),
  )) {
    const [shared] = intersectRanges(requestedRanges, other.status?.coverage ?? []);
    if (!shared) continue;
    const ambiguityReason = `${formatRange(shared)} was written to this table by ${formatHolderName(other)}, with another query. Those may be this rule's rows.`;
    return createAmbiguityReason(input, ambiguityReason, {
      [other.writer]: 'go on from its ledger',
      own: 'write other rows beside them',
      now: 'leave the windows that have rows',
    });
  }
  return undefined;
}

function probeRequest(status: Status, input: Input, request: BackfillRequest): LookupResult<ProbeResult> {
  const { rule, settleMs, ledgerAnnotation } = input;
  const { claimedAt = -Infinity, openedAt = 0, droppedAt } = status.ledger ?? {};
  const mode = status.backfill?.onExisting;
  const appends = request.onExisting === 'Append';
  const remaining = getRemainingRanges(status, request);
  if (mode === 'Replace' || remaining.length === 0) return { value: EMPTY_RANGE_PROBE };
  // The live lane writes its pending windows, but skips the part of a resumed gap that already has rows.
  const owed = getOwedLiveRanges(status);
  const leftToLive = subtractRanges(owed, getRangesBefore(getClosedThrough(rule, claimedAt)));
  // A ledger whose status and log were both lost is reopened, and may have run the request before that.
  const since = droppedAt === undefined ? Math.min(openedAt, request.startTime) : droppedAt - 2 * settleMs;
  const isOfEarlierRequest = (attempt: Attempt): boolean =>
    attempt.request !== undefined && attempt.request !== status.backfill?.firstGeneration;
  // These may be this request's, from before another request displaced it.
  const earlierAttempts = appends ? status.attempts.filter(isOfEarlierRequest).map(({ id }) => id) : [];
  const widenInherited = (ranges: Range[]): Range[] => widenToInheritedWindows(status, ranges, rule.grid);
  const keyParts = [status.backfill?.firstGeneration, earlierAttempts, ledgerAnnotation];
  const answer = requestProbe(status, input, 'requestProbe', keyParts, () => ({
    ranges: [{ startTime: request.startTime, endTime: request.endTime }],
    requestId: appends ? request.requestId : undefined,
    suspect:
      mode === 'Skip' ? subtractRanges(widenInherited(remaining), status.coverage, status.attempts, leftToLive) : [],
    unclaimed: appends ? { ranges: subtractRanges(remaining, status.attempts), since } : undefined,
    inherited: status.inherited,
    trustOthers: !appends && ledgerAnnotation !== 'now',
  }));
  if (!answer.value || appends) return answer;
  return {
    value: { ...answer.value, occupied: subtractRanges(widenInherited(answer.value.occupied), owed, status.coverage) },
  };
}

export const runBackfill: Policy = (status, input) => {
  const { rule } = input;
  const request = rule.backfill;
  const { phase, specHash } = status.backfill ?? {};
  if (request && !rule.reads.usesWindow && (phase === 'Pending' || phase === 'Running')) return waitFor(WINDOW_UNUSED);
  if (!request || phase !== 'Running' || specHash !== rule.specHash) return {};
  const widened = request.onExisting === 'Replace' ? widenRequest(status, request, rule.grid) : status;
  return runRequest(widened, input, { ...request, ...widened.backfill?.widenedRange });
};

function runRequest(given: Status, input: Input, request: BackfillRequest): PlanDelta {
  const { rule, now, batchSize } = input;
  const unprobeable = given.backfill?.onExisting === 'Skip' ? listUnprobeableWindows(given, rule.grid) : [];
  const [uncertain] = intersectRanges(unprobeable, getRemainingRanges(given, request));
  if (uncertain) {
    const message = `A Replace with another interval may have written ${formatRange(uncertain)}. Use a new requestId with a range that leaves it out, or with onExisting: Replace.`;
    return { status: failRequest(given, message) };
  }
  const rangeProbe = probeRequest(given, input, request);
  if (!rangeProbe.value) return waitFor(rangeProbe.statusReason, rangeProbe.pendingDelta);
  if (rangeProbe.value.ambiguityReason !== undefined && request.onExisting === 'Append')
    return { status: failRequest(given, rangeProbe.value.ambiguityReason) };
  if (rangeProbe.value.ambiguityReason !== undefined && input.ledgerAnnotation !== 'own')
    return waitFor(
      createAmbiguityReason(input, rangeProbe.value.ambiguityReason, { own: 'write the windows regardless' }),
    );

  const known = addExpiredWindows(given, input, request, rangeProbe.value);
  if (!known.value) return waitFor(known.statusReason, known.pendingDelta);

  const prepare = (status: Status): Status => skipWrittenWindows(status, request, rule.grid, known.value);
  const status = finishIfDone(prepare(given), request, rule.grid, rule.reads.ownTable);
  if (status.backfill?.phase !== 'Running') return { status };
  const replaces = request.onExisting === 'Replace';
  const upstreams =
    replaces && !request.acceptLoss ? excludeUnverifiedRanges(getUpstreams(input)) : getUpstreams(input);
  const { windows, hold, wakeAt } = getNextBackfillWindows({
    status,
    rule,
    request,
    upstreams,
    now,
    batchSize,
    rangeProbe: known.value,
  });
  if (hold?.fails) return { status: failRequest(status, hold.message) };
  const waiting: PlanDelta = {
    ...(hold?.statusReason && waitFor(hold.statusReason)),
    status,
    backfillWaitsFor: hold?.message,
    wakeAt: [wakeAt],
  };
  const candidates = windows.map((range): Candidate => ({ ...range, lane: 'backfill' }));
  const [first] = candidates;
  return mergePlanDeltas(
    waiting,
    replaces && first
      ? planReplace(status, input, request, first, upstreams)
      : claimInOrder(status, input, candidates, { prepare }),
  );
}

/** Adds to `probe` the unwritten windows of the request whose source rows have expired. */
function addExpiredWindows(
  status: Status,
  input: Input,
  request: BackfillRequest,
  probe: ProbeResult,
): LookupResult<RangeProbe> {
  if (request.acceptLoss) return { value: probe };
  // A Replace keeps the rows of written windows, which its own checks decide.
  const written = { Skip: status.coverage, Append: [], Replace: mergeRanges(status.coverage, status.inherited) }[
    status.backfill?.onExisting ?? request.onExisting
  ];
  const known = mergeRanges(written, probe.proven, probe.occupied, status.attempts, getOwedLiveRanges(status));
  const unwritten = subtractRanges(getRemainingRanges(status, request), known);
  const edge = requireExpiryEdge(input, unwritten[0]?.startTime ?? Infinity);
  if (edge.value === undefined) return edge;
  return { value: { ...probe, expired: intersectRanges(unwritten, getRangesBefore(edge.value)) } };
}
