import { findCondition } from '../../model/api/conditions.ts';
import type { BackfillStatus, Condition, Status } from '../../model/api/status.ts';
import { formatRange } from '../../model/time/ranges.ts';
import { formatTime } from '../../model/time/time.ts';
import { isLastRunByAdxMon } from '../../plan/ownership/adx-mon.ts';

export interface RuleEvent {
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
}

/** The events to report for a status change. Routine windows produce none. */
export function deriveRuleEvents(before: Status, after: Status): RuleEvent[] {
  const checks = [
    getStallEvent,
    getBodyMistakeEvent,
    getFailedWindowEvent,
    getSkipEvent,
    getColumnsEvent,
    getBackfillEvent,
    getHistoryEvent,
    getStaleEvent,
    getStandbyEvent,
    getTakeoverEvent,
    log,
  ];
  return checks.flatMap((check) => check(before, after) ?? []);
}

const createNormalEvent = (reason: string, message: string): RuleEvent => ({ type: 'Normal', reason, message });
const createWarningEvent = (reason: string, message: string): RuleEvent => ({ type: 'Warning', reason, message });

/** The condition, if it is True. */
export function findTrueCondition({ conditions }: Status, type: string): Condition | undefined {
  const condition = findCondition(conditions, type);
  return condition?.status === 'True' ? condition : undefined;
}

function getStallEvent(before: Status, after: Status): RuleEvent | undefined {
  const [was, is] = [findTrueCondition(before, 'Stalled'), findTrueCondition(after, 'Stalled')];
  if (is && is.reason !== was?.reason) return createWarningEvent(is.reason ?? 'Stalled', is.message ?? '');
  return was && !is ? createNormalEvent('Recovered', `No longer stalled by ${was.reason}.`) : undefined;
}

function getBodyMistakeEvent(before: Status, after: Status): RuleEvent | undefined {
  const diagnostic = findTrueCondition(after, 'BodyMistake');
  return diagnostic && diagnostic.message !== findTrueCondition(before, 'BodyMistake')?.message
    ? createWarningEvent('BodyMistake', diagnostic.message ?? '')
    : undefined;
}

// One failed try is routine, and a rule that is already failing has been reported.
function getFailedWindowEvent(before: Status, after: Status): RuleEvent | undefined {
  const [was, is] = [before, after].map(({ failures }) => failures.find(({ tries }) => tries >= 2));
  return is && !was
    ? createWarningEvent(
        'WindowFailed',
        `${formatRange(is)} has failed ${is.tries} times and will be tried again: ${is.reason}`,
      )
    : undefined;
}

function getSkipEvent(before: Status, after: Status): RuleEvent | undefined {
  const length = ({ skipped }: Status): number =>
    skipped.reduce((sum, { startTime, endTime }) => sum + endTime - startTime, 0);
  const range = after.skipped.at(-1);
  if (!range || after.skipped.length <= before.skipped.length || length(after) <= length(before)) return undefined;
  return createNormalEvent(
    'WindowsSkipped',
    `Windows are skipped, starting with ${formatRange(range)}. They can be backfilled.`,
  );
}

// Late rows arrive a few at a time, so only the first stale window is reported. Status lists the rest.
function getStaleEvent(before: Status, after: Status): RuleEvent | undefined {
  const [was, is] = [before.stale[0], after.stale[0]];
  if (is && !was)
    return createWarningEvent(
      'WindowsStale',
      `Written windows are stale, starting with ${formatRange(is)}. See status.stale.`,
    );
  // A new ledger has no stale time either, though nothing was repaired.
  const sameLedger = after.ledger !== undefined && after.ledger.writer === before.ledger?.writer;
  return was && !is && sameLedger
    ? createNormalEvent('NoLongerStale', 'No written window is stale any more.')
    : undefined;
}

function getHistoryEvent(before: Status, after: Status): RuleEvent | undefined {
  const [was, is] = [before, after].map(({ conditions }) => findCondition(conditions, 'History'));
  if (is?.status === 'False' && is.reason !== was?.reason)
    return createWarningEvent('HistoryStopped', is.message ?? '');
  const wasWorking = was?.reason === 'Filling' || was?.reason === 'Rewriting';
  return is?.status === 'True' && wasWorking ? createNormalEvent('HistoryComplete', is.message ?? '') : undefined;
}

function getStandbyEvent({ standby: was }: Status, { standby: is }: Status): RuleEvent | undefined {
  return is && is.holder !== was?.holder
    ? createNormalEvent(
        'StandingBy',
        `The same rows are written by ${is.holder}. This rule takes over if that one stops.`,
      )
    : undefined;
}

function getTakeoverEvent(
  before: Status,
  { ledger, standby: stillWaiting, completeThrough }: Status,
): RuleEvent | undefined {
  if (!ledger || stillWaiting) return undefined;
  const from = (holder: string): RuleEvent =>
    createNormalEvent(
      'TookOver',
      `Took over from ${holder}, and continues from ${formatTime(completeThrough ?? ledger.liveFrom)}.`,
    );
  if (isLastRunByAdxMon(before)) return from('adx-mon');
  if (before.standby) return from(before.standby.holder);
  const wasHeldBefore = !before.ledger && (ledger.term ?? 1) > 1;
  return wasHeldBefore ? from(`the last holder of ledger ${ledger.writer}`) : undefined;
}

function log(before: Status, after: Status): RuleEvent | undefined {
  const failing = findTrueCondition(after, 'LogFailing');
  return failing && !findTrueCondition(before, 'LogFailing')
    ? createWarningEvent('LogFailing', failing.message ?? '')
    : undefined;
}

function getColumnsEvent(before: Status, after: Status): RuleEvent | undefined {
  const [was, is] = [before, after].map(({ columns: { renamed = [], unfilled = [] } = {} }) =>
    [
      ...renamed.map(({ from, to }) => `${from} is written to ${to}`),
      ...unfilled.map((name) => `${name} is left empty`),
    ].join('; '),
  );
  return is && is !== was
    ? createWarningEvent('ColumnsDiffer', `The body's columns differ from the table's: ${is}.`)
    : undefined;
}

function getBackfillEvent({ backfill: was }: Status, { backfill: is }: Status): RuleEvent | undefined {
  const unfinished = (request: BackfillStatus): boolean => request.phase === 'Pending' || request.phase === 'Running';
  if (!is)
    return was && unfinished(was)
      ? createNormalEvent('BackfillCancelled', `Backfill ${was.requestId} was cancelled.`)
      : undefined;
  if (is.requestId === was?.requestId && is.phase === was.phase) return undefined;
  const { requestId, totalWindows = 0, completedWindows = 0, skippedWindows = 0, keptWindows = 0 } = is;
  switch (is.phase) {
    case 'Running':
      return createNormalEvent('BackfillStarted', `Backfill ${requestId} started on ${totalWindows} windows.`);
    case 'Completed':
      return createNormalEvent(
        'BackfillCompleted',
        `Backfill ${requestId} completed ${completedWindows} windows and skipped ${skippedWindows}.${keptWindows ? ` ${keptWindows} kept their old rows, because their source may have lost some.` : ''}`,
      );
    case 'Failed':
      return createWarningEvent('BackfillFailed', `Backfill ${requestId} failed: ${is.message}`);
    default:
      return undefined;
  }
}
