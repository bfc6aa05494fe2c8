import { submitCommand } from '../../backfill/progress.ts';
import { createWriterId, formatRangeTag } from '../../kql/commands/tags.ts';
import type { Write } from '../../kql/commands/window-query.ts';
import {
  createAttemptId,
  type Candidate,
  type ClaimParameters,
  getQueueingMs,
  getRuleLeadMs,
} from '../../model/ledger/attempt.ts';
import { getCloseTime, countWindows } from '../../model/time/grid.ts';
import type { Predicate } from '../../model/ledger/rows.ts';
import { type Rule, type Target } from '../../model/api/rule.ts';
import type { Attempt, Status } from '../../model/api/status.ts';
import { requireLookup, getProjection } from '../lookups.ts';
import { type Claim, type Input, type PlanDelta, getUpstreams } from '../snapshot.ts';

/** Adds the attempt to the status. It may be sent only once that status is stored. */
export function claimAttempt(
  status: Status,
  rule: Rule,
  candidate: Candidate,
  { id, now, settleMs, leadMs = 0 }: ClaimParameters,
): { status: Status; attempt: Attempt } {
  const { lane, startTime, endTime, tries, repair, indivisible, removes, adds } = candidate;
  const request = lane === 'backfill' && !repair ? rule.backfill : undefined;
  const windows = countWindows([candidate], rule.grid);
  // These intentionally rewrite a range, so an earlier tag of the range must not deduplicate them.
  const again = repair ? id : request?.onExisting === 'Append' ? request.requestId : undefined;
  const closeAt = getCloseTime(rule, candidate);
  const attempt: Attempt = {
    id,
    lane,
    startTime,
    endTime,
    repair,
    indivisible,
    version: status.ledger?.version?.id,
    removes,
    adds,
    kind: candidate.kind ?? (request?.onExisting === 'Replace' ? 'Replace' : 'Append'),
    tag: formatRangeTag(status.ledger?.writer ?? createWriterId(rule), candidate, again),
    claimedAt: now,
    // A claim made ahead starts to age when its window closes.
    sendBy: (closeAt > now ? closeAt + getQueueingMs(leadMs) : now) + Math.floor(settleMs / 2),
    request: request && status.backfill?.firstGeneration,
    tries: tries || undefined,
    windows: windows > 1 ? windows : undefined,
  };
  const counted = request ? submitCommand(status, attempt, rule.grid) : status;
  return { status: { ...counted, attempts: [...counted.attempts, attempt] }, attempt };
}

export function getClaimParameters(
  { nonce, processId, now, settleMs, leadMs, rule }: Input,
  purpose: unknown,
): ClaimParameters {
  return {
    id: createAttemptId(processId, [nonce, purpose]),
    now,
    settleMs,
    leadMs: getRuleLeadMs(rule.intervalMs, leadMs),
  };
}

export interface ClaimOptions {
  /** For a rewrite. */
  predicate?: Predicate;
  /** Advances the status to the next candidate. */
  prepare?: (status: Status) => Status;
}

/** Claims one lane's candidates in order, up to its free slots. A window that is still open needs no slot yet. */
export function claimInOrder(
  given: Status,
  input: Input,
  candidates: readonly Candidate[],
  options: ClaimOptions = {},
): PlanDelta {
  const { rule, now, freeSlots } = input;
  const [first] = candidates;
  if (!first || !input.mayClaim) return {};
  const waiting = awaitUpstreamTables(input, first);
  if (waiting) return waiting;
  const due = candidates.filter((candidate) => getCloseTime(rule, candidate) <= now).length;
  let status = given;
  const claims: Claim[] = [];
  for (const candidate of candidates.slice(0, freeSlots[first.lane] < due ? freeSlots[first.lane] : undefined)) {
    const claimed = claimAttempt(
      options.prepare?.(status) ?? status,
      rule,
      candidate,
      getClaimParameters(input, [candidate.lane, candidate.startTime]),
    );
    status = claimed.status;
    claims.push({ attempt: claimed.attempt, write: writeFor(claimed.attempt, input, options.predicate) });
  }
  return { status, claims, requestedSlots: { [first.lane]: due } };
}

function writeFor(
  { kind, tag = '', request, removes, startTime, endTime }: Attempt,
  input: Input,
  predicate?: Predicate,
): Write {
  const common = { rule: input.rule, range: { startTime, endTime }, projection: getProjection(input) };
  // A predicate that matched no rows is untested, so it must not apply to rows ingested before the command runs.
  if (kind === 'Replace' && predicate) return { ...common, kind, predicate, deletesNothing: removes === 0 };
  const backdate = request !== undefined && input.rule.backfill?.backdate === true;
  return { ...common, kind: 'Append', tag, backdate, predicate };
}

/** A dependent must not aggregate a table that was just dropped, before its upstream rule has detected the drop. */
function awaitUpstreamTables(input: Input, next: Candidate): PlanDelta | undefined {
  const ledgers = getUpstreams(input).flatMap(({ ledger }) => (ledger?.tableId ? [ledger] : []));
  if (ledgers.length === 0) return undefined;
  const ids = ledgers.map(({ tableId }) => tableId);
  const targets = (): { targets: Target[] } => ({
    targets: ledgers.map(({ database, table }) => ({ database, table })),
  });
  const tables = requireLookup(
    input,
    `${next.repair ? 'repair' : next.lane} upstreams`,
    [ids, next.startTime, next.tries],
    targets,
  );
  if (!tables.value)
    return {
      ...tables.pendingDelta,
      statusReasons: tables.statusReason.reason === 'Preparing' ? [] : [tables.statusReason],
    };
  const dropped = ledgers.find(({ tableId }, index) => tables.value[index]?.id !== tableId);
  return (
    dropped && {
      statusReasons: [{ reason: 'WaitingForDependency', message: `The upstream table ${dropped.table} was dropped.` }],
    }
  );
}
