import { findCondition } from '../../../model/api/conditions.ts';
import { SECOND } from '../../../model/time/duration.ts';
import { countWindows } from '../../../model/time/grid.ts';
import type { RuleName, RuleObject } from '../../../model/api/resource.ts';
import { type Rule } from '../../../model/api/rule.ts';
import { resolveRule } from '../../../kql/resolve-rule.ts';
import { type Condition, type Status, statusSchema } from '../../../model/api/status.ts';
import { formatTime } from '../../../model/time/time.ts';
import { getRangesInState } from '../../../model/ledger/versions.ts';
import { getLagMs } from '../../../plan/status/health.ts';
import { withRuleVersion } from '../../../plan/rewrite/record-version.ts';
import { countDoneWindows } from '../../output/progress-view.ts';
import {
  getEndedBackfill,
  openRequests,
  listRequests,
  readUncheckedSpec,
  withCurrentRequest,
} from '../../kube/stored-rule.ts';
import type { Style } from '../../output/terminal.ts';
import { toRangeDocument, type RangeDocument } from '../../output/times.ts';
import { type Health, getHealth } from './health.ts';

const RUNS_ELSEWHERE = ['CriteriaNotMatched', 'OtherOwner', 'TakingOver', 'StandingBy'];

export const SEVERITY_STYLE: Record<Health['severity'], Style> = { fine: 'green', waiting: 'yellow', stalled: 'red' };

export interface Summary extends RuleName {
  interval?: string;
  timeZone?: string;
  health: Health;
  lagSeconds?: number;
  completeThrough?: string;
  staleWindows?: number;
  outdatedWindows?: number;
  /** The condition History, with the progress from `status.history`. */
  history?: Pick<Condition, 'status' | 'reason' | 'message'> & { progress?: string; pendingWindows?: number };
  upstreams?: Status['upstreams'];
  blockedBy?: string;
  staleInput?: { rule: string; ranges: RangeDocument[] };
  standby?: Status['standby'];
  lastRun?: RangeDocument & { windows: number; rows: number; durationMs?: number; cpuMs?: number };
  bodyMistake?: string;
  lateRowsUnwatched?: string;
  sourceExpired?: string;
  logFailing?: string;
  backfill?: { requestId: string; phase: string; doneWindows: number; totalWindows?: number; message?: string };
}

export interface Reading {
  summary: Summary;
  rule?: Rule;
  status?: Status;
}

/** Never throws, so that one broken rule does not hide the others. */
export function readRule(object: RuleObject, now: number): Reading {
  const { namespace, name } = object.metadata;
  const { data: stored } = statusSchema.safeParse(object.status ?? {});
  // The version depends on the operator's labels.
  const { rule, problem } = resolveRule(object.metadata, object.spec, stored?.runsOn?.labels ?? {});
  const status = rule && stored ? withRuleVersion(stored, { rule, now }) : stored;
  const known = { namespace, name, interval: readUncheckedSpec(object).interval, timeZone: rule?.timeZone };
  if (!status)
    return {
      rule,
      summary: {
        ...known,
        health: {
          reason: 'UnreadableStatus',
          severity: 'stalled',
          message: 'The status was written by neither this operator nor adx-mon.',
        },
      },
    };
  const health: Health = rule
    ? getHealth(object, status, rule, now)
    : { reason: 'InvalidSpec', severity: 'stalled', message: problem };
  const lag =
    rule && status.ledger && !RUNS_ELSEWHERE.includes(health.reason) ? getLagMs(status, rule, now) : undefined;
  const warning = (type: string): string | undefined => {
    const condition = findCondition(status.conditions, type);
    return condition?.status === 'True' ? condition.message : undefined;
  };
  return {
    rule: rule && withCurrentRequest(rule, object, status),
    status,
    summary: {
      ...known,
      health,
      lagSeconds: lag && Math.floor(lag / SECOND),
      completeThrough: status.completeThrough === undefined ? undefined : formatTime(status.completeThrough),
      staleWindows: (rule && countWindows(status.stale, rule.grid)) || undefined,
      outdatedWindows: (rule && countWindows(getRangesInState(status, 'outdated'), rule.grid)) || undefined,
      history: summarizeHistory(status),
      upstreams: status.upstreams.length > 0 ? status.upstreams : undefined,
      blockedBy: status.blockedBy,
      staleInput: status.staleInput && { ...status.staleInput, ranges: status.staleInput.ranges.map(toRangeDocument) },
      standby: status.standby,
      lastRun: status.lastRun && summarizeLastRun(status.lastRun),
      bodyMistake: warning('BodyMistake'),
      lateRowsUnwatched: warning('LateRowsUnwatched'),
      sourceExpired: warning('SourceExpired'),
      logFailing: warning('LogFailing'),
      backfill: summarizeBackfill(object, status),
    },
  };
}

function summarizeHistory({ conditions, history }: Status): Summary['history'] {
  const condition = findCondition(conditions, 'History');
  if (!condition) return undefined;
  const { status, reason, message } = condition;
  return { status, reason, message, progress: history?.progress, pendingWindows: history?.pendingWindows };
}

function summarizeLastRun({
  windows,
  rows,
  durationMs,
  cpuMs,
  ...range
}: NonNullable<Status['lastRun']>): Summary['lastRun'] {
  return { ...toRangeDocument(range), windows, rows, durationMs, cpuMs };
}

/** A rule can be Ready and still hold wrong rows. */
export function isUnhealthy({
  health,
  staleWindows,
  bodyMistake,
  sourceExpired,
  logFailing,
  backfill,
  history,
  staleInput,
}: Summary): boolean {
  return (
    health.severity !== 'fine' ||
    health.reason === 'GridMismatch' ||
    Boolean(staleWindows ?? bodyMistake ?? sourceExpired ?? logFailing ?? staleInput) ||
    history?.status === 'False' ||
    backfill?.phase === 'Failed'
  );
}

/** An ended request stays in status after its block is removed, but is no longer shown. */
function summarizeBackfill(object: RuleObject, status: Status): Summary['backfill'] {
  const { backfill } = status;
  const requests = listRequests(object);
  const reported = requests.filter(({ requestId }) => requestId === backfill?.requestId);
  const requestId = [...openRequests(object, status), ...reported, ...requests][0]?.requestId;
  if (requestId === undefined) return undefined;
  const shown = backfill?.requestId === requestId ? backfill : getEndedBackfill(status, requestId);
  const { phase = 'Pending', message, totalWindows } = shown ?? {};
  return { requestId, phase, message, totalWindows, doneWindows: countDoneWindows(shown ?? {}) };
}
