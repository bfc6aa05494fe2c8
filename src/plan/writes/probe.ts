// Invariant Probe: before a ledger appends anything but its newest window after `probeBefore`, it reads the table.
import { addWindows, ceilToGrid, getClosedThrough } from '../../model/time/grid.ts';
import {
  markInherited,
  markUnchecked,
  markRecovered,
  getTakeoverRanges,
  hasFirstSpec,
  getOwedLiveRanges,
  isRangeLimitReached,
  withUnknownWrites,
} from '../../model/ledger/ledger.ts';
import {
  getRangesBefore,
  findFirstEndingAfter,
  intersectRanges,
  type Range,
  getBoundingRange,
  subtractRanges,
  touchesRange,
  mergeRanges,
} from '../../model/time/ranges.ts';
import type { Status } from '../../model/api/status.ts';
import { createAmbiguityReason, listDuplicateLedgers } from '../ownership/choose-ledger.ts';
import { requireTerm } from '../ownership/ledger-phase.ts';
import {
  type LookupResult,
  requireLookup,
  type BodySample,
  PREPARING,
  type ProbeKind,
  type ProbeRequest,
  type ProbeResult,
  getBodySample,
} from '../lookups.ts';
import { type Input, type PlanDelta, stopFor } from '../snapshot.ts';

/** Enough to fill a status, and few enough to scan in every plan. */
const MAX_RANGES_PER_PROBE = 200;

/** A result is valid until the term, the query or `keyParts` change, or a command fails. */
export function requestProbe(
  status: Status,
  input: Input,
  kind: ProbeKind,
  keyParts: unknown[],
  getScope: () => Omit<ProbeRequest, 'writer' | 'duplicateWriters' | 'edited' | 'writtenSince' | keyof BodySample>,
): LookupResult<ProbeResult> {
  const { writer = '', term, probeBefore, failedCommands, droppedAt = 0 } = status.ledger ?? {};
  const duplicateWriters = listDuplicateLedgers(writer, input).map((duplicate) => duplicate.writer);
  const key = [input.metadata.uid, writer, duplicateWriters, term, probeBefore, failedCommands, ...keyParts];
  return requireLookup(input, kind, key, () => ({
    writer,
    duplicateWriters,
    edited: hasFirstSpec(status, input.rule)
      ? undefined
      : { takeover: subtractRanges(getTakeoverRanges(status), status.coverage) },
    writtenSince: droppedAt - 2 * input.settleMs,
    ...getBodySample(input),
    ...getScope(),
  }));
}

export interface Gap extends PlanDelta {
  status: Status;
  /** Time that must not be written yet. */
  blocked: Range[];
}

/** Probes the live windows that are owed, and merges the result into `status`. */
export function probeLiveWindows(status: Status, input: Input): Gap {
  const { rule, now, ledgerAnnotation } = input;
  const { ledger } = status;
  if (!ledger) return { status, blocked: [] };
  const { liveFrom, claimedAt = now, probeBefore = now } = ledger;
  const isNew = ledger.termCause === 'Opened';
  const through = getClosedThrough(rule, now);
  const beforeTerm = getRangesBefore(getClosedThrough(rule, claimedAt));
  // The newest window is always appended alone, so its tag guards it against this term's other commands.
  const probedBefore = Math.max(addWindows(through, rule.grid, -1), ceilToGrid(probeBefore, rule.grid));
  // This includes the attempts: one may fail after a command that status lacks has written its windows.
  const unsure = getOwedLiveRanges(status, probedBefore);
  const gap = subtractRanges(unsure, status.attempts);
  const [range] = gap.length > 0 ? getBoundingRange(unsure) : [];
  // A table that was created in the ledger's first term holds nothing that status lacks, until a command fails.
  if (!range || (isNew && !ledger.failedCommands && input.lookupResults.columns?.value?.created))
    return { status, blocked: [] };

  const probe = requestProbe(status, input, 'liveProbe', [liveFrom], () => ({
    ranges: [{ ...range, endTime: Math.max(through, probedBefore) }],
    suspect: intersectRanges(unsure, beforeTerm),
    unclaimed: { ranges: subtractRanges(unsure, beforeTerm), since: range.startTime },
    inFlightRanges: status.attempts,
    trustOthers: true,
  }));
  if (!probe.value) {
    const statusReasons = probe.statusReason === PREPARING ? [] : [probe.statusReason];
    return { ...probe.pendingDelta, status, blocked: getRangesBefore(probedBefore), statusReasons };
  }
  const { proven, untagged = [], preceding, ambiguityReason } = probe.value;
  // A new ledger has no earlier term, so its first window never needs a question to the user.
  const resumed = isNew ? [] : intersectRanges(gap, beforeTerm);
  if (ambiguityReason !== undefined && ledgerAnnotation !== 'own' && resumed.length > 0) {
    if (ledgerAnnotation === 'now') return { status: markInherited(status, resumed), blocked: [] };
    const choices = { own: 'write those windows regardless', now: 'leave them as they are' };
    return { status, blocked: resumed, statusReasons: [createAmbiguityReason(input, ambiguityReason, choices)] };
  }
  // Own writes that neither status nor an earlier term explains show that status, and the log with it, lost commands.
  // An earlier term may have had a shorter interval or delay, so its windows are bounded only by `claimedAt`.
  const owed = subtractRanges(getOwedLiveRanges(status), status.attempts, isNew ? [] : getRangesBefore(claimedAt));
  const [earlier] =
    isNew && preceding ? subtractRanges([preceding], status.coverage, status.inherited, status.attempts) : [];
  const [unknown] = earlier
    ? [earlier]
    : intersectRanges(owed, mergeRanges(nearby(proven, range), nearby(untagged, range)));
  if (unknown) {
    const rewound = {
      ...withUnknownWrites(ledger, unknown.startTime),
      liveFrom: Math.min(liveFrom, earlier?.endTime ?? Infinity),
      // Late rows for those windows were ignored while they appeared unwritten.
      watchedThrough: Math.min(ledger.watchedThrough ?? Infinity, unknown.startTime),
    };
    const ended = requireTerm({ ...status, ledger: rewound }, 'UnknownTags');
    return { ...stopFor(PREPARING, { startsSoon: true }), status: ended, blocked: getRangesBefore(Infinity) };
  }
  // Rows that precede a new ledger's first attempt are expected, and need no comparison.
  return mergeResult(status, probe.value, range, isNew ? subtractRanges(beforeTerm, status.failures) : []);
}

function nearby(ranges: readonly Range[], { startTime }: Range): Range[] {
  const first = findFirstEndingAfter(ranges, startTime);
  return ranges.slice(first, first + MAX_RANGES_PER_PROBE);
}

/** Merges the ranges in order, while status has capacity. The rest is blocked until earlier holes are filled. */
function mergeResult(given: Status, result: ProbeResult, range: Range, earlierRows: readonly Range[]): Gap {
  const owed = subtractRanges(getOwedLiveRanges(given), given.attempts);
  const lists = [nearby(result.proven, range), nearby(result.occupied, range)];
  const horizon = Math.min(...lists.map((list) => list[MAX_RANGES_PER_PROBE - 1]?.endTime ?? Infinity));
  const found = lists
    .flatMap((list, index) => intersectRanges(list, owed).map((part) => ({ ...part, isProven: index === 0 })))
    .sort((a, b) => a.startTime - b.startTime);
  let status = given;
  for (const part of found) {
    const joinsKnownTime = [...status.coverage, ...status.inherited].some((known) => touchesRange(known, part));
    if (isRangeLimitReached(status) && !joinsKnownTime)
      return { status, blocked: [{ startTime: part.startTime, endTime: Infinity }] };
    // Rows that others wrote may not be the query's, and only a comparison can tell.
    status = part.isProven
      ? markRecovered(status, [part])
      : markUnchecked(markInherited(status, [part]), subtractRanges([part], earlierRows));
  }
  return { status, blocked: [{ startTime: horizon, endTime: Infinity }] };
}
