// The state of a ledger that has no checkpoint, and what adx-mon's conditions add to it.
import { failRequest, createRequestStatus, queueRetry } from '../../backfill/progress.ts';
import { isActive, findRequestProblem } from '../../backfill/request.ts';
import { isGuid } from '../../kql/commands/commands.ts';
import { addWindows, getClosedThrough, countWindows } from '../../model/time/grid.ts';
import { hasCompatibleLabels } from '../../model/ledger/ledger-version.ts';
import { completeThrough } from '../../model/ledger/ledger.ts';
import { subtractRanges, mergeRanges } from '../../model/time/ranges.ts';
import { detachEndedRequests } from '../../model/api/requests.ts';
import type { Rule } from '../../model/api/rule.ts';
import { type Attempt, decodeStatus, type Status } from '../../model/api/status.ts';
import { computeDigest } from '../../model/text.ts';
import { EARLIEST_TIME } from '../../model/time/time.ts';
import { getAdxMonCursor, type TrackedOperation, readTrackedOperations, isLastRunByAdxMon } from './adx-mon.ts';
import { type Choice, listLoggedLedgers } from './choose-ledger.ts';
import type { Input } from '../snapshot.ts';

export function createInitialState(before: Status, input: Input, { writer, logged }: Choice): Status {
  const { rule, now } = input;
  const latestClosed = addWindows(getClosedThrough(rule, now), rule.grid, -1);
  // A rule that was renamed and edited in one change has written the latest windows under its old name.
  const alike =
    input.ledgerAnnotation === 'own'
      ? []
      : listLoggedLedgers(input).filter(
          (other) => other.writer !== writer && hasCompatibleLabels(other.latestRecord.labels, rule.labelsInUse),
        );
  const taken = alike.flatMap(({ latestCheckpoint }) => [
    ...(latestCheckpoint?.status()?.coverage ?? []),
    ...(latestCheckpoint?.status()?.attempts ?? []),
  ]);
  const isTaken = taken.some(
    ({ startTime, endTime }) => startTime < getClosedThrough(rule, now) && endTime > latestClosed,
  );
  // Pending windows of the rule's previous table carry over. An undecodable state still has its end time.
  const owedFrom = [
    completeThrough(before),
    ...(logged?.versions ?? []).flatMap((version) => version.completeThrough ?? []).slice(0, 2),
  ];
  const liveFrom = Math.max(
    EARLIEST_TIME,
    Math.min(isTaken ? getClosedThrough(rule, now) : latestClosed, ...owedFrom.map((time = Infinity) => time)),
  );
  // The rule may predate the operator, and a backfill up to its creation time must leave no gap.
  const createdAt = Date.parse(input.metadata.creationTimestamp ?? '') || now;
  const closedAtCreation = addWindows(getClosedThrough(rule, createdAt), rule.grid, -1);
  const earliestLiveFrom =
    before.ledger || isTaken ? liveFrom : Math.min(liveFrom, Math.max(EARLIEST_TIME, closedAtCreation));
  const { backfill, endedRequests } = before.ledger ? detachEndedRequests(before) : before;
  return {
    ...decodeStatus({}),
    ledger: { database: rule.database, table: rule.table, liveFrom, earliestLiveFrom },
    backfill,
    endedRequests,
  };
}

/** Imports the cursor and the operations that adx-mon left in the conditions of `before`. */
export function importConditions(begun: Status, before: Status, { rule, now }: Input): Status {
  const fromAdxMon = isLastRunByAdxMon(before);
  const isFresh = begun.ledger?.writer === undefined;
  if (!begun.ledger || !(fromAdxMon || isFresh)) return begun;
  const cursor = getAdxMonCursor(before);
  const tracked = fromAdxMon ? getInheritedAttempts(readTrackedOperations(before) ?? [], 'catch-up', now) : [];
  // This operator's own cursor does not record where its windows began, so it is no evidence of earlier rows.
  const inheritedThrough = (fromAdxMon ? cursor : undefined) ?? EARLIEST_TIME;
  const liveFrom = Math.max(
    EARLIEST_TIME,
    Math.min(
      cursor ?? Infinity,
      // Another cluster may have opened the ledger later than adx-mon stopped.
      isFresh && cursor !== undefined ? Infinity : begun.ledger.liveFrom,
      ...tracked.map(({ startTime }) => startTime),
    ),
  );
  // An erased ledger took with it the table that its request wrote. Skip is safe to repeat.
  const isSpecSkip = rule.backfill?.onExisting === 'Skip' && rule.backfill.requestId === before.backfill?.requestId;
  const repeatsRequest = !fromAdxMon && cursor !== undefined && isSpecSkip && !isActive(before.backfill);
  const status: Status = {
    ...begun,
    ledger: {
      ...begun.ledger,
      liveFrom,
      earliestLiveFrom: cursor === undefined ? begun.ledger.earliestLiveFrom : undefined,
    },
    attempts: [...begun.attempts, ...tracked],
    inherited: mergeRanges(
      begun.inherited,
      subtractRanges([{ startTime: EARLIEST_TIME, endTime: inheritedThrough }], tracked),
    ),
    columns: fromAdxMon ? { generation: 0, byPosition: true } : begun.columns,
    backfill: repeatsRequest ? undefined : (before.backfill ?? begun.backfill),
  };
  return resumeBackfill(status, rule, fromAdxMon, now);
}

function getInheritedAttempts(operations: readonly TrackedOperation[], lane: Attempt['lane'], now: number): Attempt[] {
  const findable = operations.filter(({ operationId }) => isGuid(operationId));
  const others = operations.filter((operation) => !findable.includes(operation));
  // One resolve annotation then settles a contiguous range of live windows.
  const traceless: (Partial<TrackedOperation> & Pick<Attempt, 'startTime' | 'endTime'>)[] =
    lane === 'backfill' ? others.map((other) => ({ ...other, operationId: undefined })) : mergeRanges(others);
  return [...findable, ...traceless].map(({ operationId, startTime, endTime }) => ({
    id: computeDigest([operationId, startTime, endTime, lane], 12),
    lane,
    kind: 'Inherited',
    startTime,
    endTime,
    operationId: operationId?.toLowerCase(),
    claimedAt: now,
    sendBy: now,
  }));
}

/** Rebuilds a request from the fields of status.backfill that adx-mon knows. */
function resumeBackfill(opened: Status, rule: Rule, fromAdxMon: boolean, now: number): Status {
  const { backfill: known } = opened;
  if (!known || known.firstGeneration !== undefined) return opened;
  const { activeOperations: active = [], ...counters } = known;
  const request = rule.backfill;
  const resumable =
    isActive(known) &&
    request?.requestId === known.requestId &&
    (known.observedGeneration ?? rule.generation) === rule.generation;
  const renewed = resumable ? createRequestStatus(opened, rule, request, now) : undefined;
  const attempts = fromAdxMon
    ? getInheritedAttempts(active, 'backfill', now).map((attempt) => ({
        ...attempt,
        request: renewed?.firstGeneration,
      }))
    : [];
  let status: Status = { ...opened, attempts: [...opened.attempts, ...attempts], backfill: counters };
  if (!resumable) return status;

  const nextWindowStart = Math.max(known.nextWindowStart ?? -Infinity, request.startTime);
  const passed = countWindows(mergeRanges([{ startTime: request.startTime, endTime: nextWindowStart }]), rule.grid);
  const skippedWindows = Math.max(0, passed - (known.completedWindows ?? 0) - active.length);
  const onExisting = fromAdxMon && request.onExisting === 'Skip' ? 'Append' : request.onExisting;
  status.backfill = { ...renewed, ...counters, nextWindowStart, skippedWindows, onExisting };
  // Their tags prevent duplicate writes of those that were already written.
  if (!fromAdxMon)
    for (const range of active)
      status = queueRetry(status, range, { reason: 'The ledger was lost.', tries: 0, nextTry: now });
  const problem = findRequestProblem(rule, request);
  return problem ? failRequest(status, problem) : status;
}
