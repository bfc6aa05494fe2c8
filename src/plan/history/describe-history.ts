// The condition History, and the fields of `status.history` that only report.
import type { Rule } from '../../model/api/rule.ts';
import type { Condition, Status } from '../../model/api/status.ts';
import { findBlocker, getReadyWindows } from '../../model/ledger/upstream.ts';
import { formatDuration } from '../../model/time/duration.ts';
import { countWindows } from '../../model/time/grid.ts';
import { formatRanges, getRangesBefore, mergeRanges, subtractRanges } from '../../model/time/ranges.ts';
import { formatTime } from '../../model/time/time.ts';
import { getUpstreams, type Snapshot } from '../snapshot.ts';
import { getLiveReasons } from '../status/health.ts';
import { getTableRetentionEdge, listHistoryWork } from './goal.ts';

export interface HistoryReport {
  condition: Required<Pick<Condition, 'status' | 'reason' | 'message'>>;
  /** For the printer column. */
  progress: string;
  pendingWindows?: number;
}

/** The report of a goal that is met holds no moving time, so it causes no status write. */
export function describeHistory(status: Status, rule: Rule, snapshot: Snapshot, waitingFor?: string): HistoryReport {
  const { now, tableRetentionMs } = snapshot;
  const { from = 0, rewrites: isRewriting } = rule.history ?? {};
  const { fills, rewrites, kept, partial } = listHistoryWork(status, rule);
  const [fillCount, rewriteCount] = [countWindows(fills, rule.grid), countWindows(rewrites, rule.grid)];
  const pendingWindows = fillCount + rewriteCount || undefined;
  const report = (value: Condition['status'], reason: string, message: string, progress = reason): HistoryReport => ({
    condition: { status: value, reason, message: message.trim() },
    progress,
    pendingWindows,
  });
  if (!status.history) return report('Unknown', 'Waiting', waitingFor ?? 'The rule has not started.');

  const { failed } = status.history;
  const upstreams = getUpstreams(snapshot);
  const pending = subtractRanges(mergeRanges(fills, rewrites), failed?.ranges ?? []);
  const eventual = upstreams.map((upstream) => ({ ...upstream, ready: upstream.eventual }));
  const failure = failed
    ? `${formatRanges(failed.ranges)} will be tried again. The last try ended with: ${failed.reason}`
    : '';
  if (getReadyWindows(pending, eventual, rule.grid).length > 0) {
    const counts = [rewriteCount > 0 && `${rewriteCount} to rewrite`, fillCount > 0 && `${fillCount} to fill`];
    const progress = counts.filter(Boolean).join(', ');
    const message = `Windows left: ${progress}. ${[waitingFor, failure].filter(Boolean).join(' ')}`;
    return report('Unknown', rewriteCount > 0 ? 'Rewriting' : 'Filling', message, progress);
  }
  if (failed && pendingWindows !== undefined) return report('False', 'Failed', failure);
  const blocker = findBlocker(pending, upstreams);
  if (blocker) return report('False', blocker.reason, `${blocker.message} Or raise history.from.`);
  const [input] = isRewriting ? subtractRanges(status.pendingInput?.ranges ?? [], getRangesBefore(from)) : [];
  if (input) return report('Unknown', 'Waiting', `Waiting for rule ${status.pendingInput?.rule} to rewrite the input.`);
  if (!Array.isArray(snapshot.upstreams)) return report('Unknown', 'Waiting', snapshot.upstreams.message);
  if (isRewriting && (status.ledger?.phase !== 'Active' || status.ledger.unknownSince !== undefined))
    return report('Unknown', 'Waiting', 'Waiting for the outcome of earlier commands.');

  const retentionEdge = getTableRetentionEdge(status, tableRetentionMs, now);
  const lost = subtractRanges(kept, getRangesBefore(retentionEdge));
  if (lost.length > 0) {
    const message = `${formatRanges(kept)} was not written or rewritten, because its source may have lost rows. Raise history.from, or use backfill or recompute with --accept-loss.`;
    return report('False', 'SourceExpired', message);
  }
  if (partial.length > 0) {
    const message = `${formatRanges(partial)} is part of a window that another interval wrote in part, or that begins before history.from. Recompute it, or move history.from.`;
    return report('False', 'PartialWindow', message);
  }
  if (
    getLiveReasons(status, rule, now).some(({ reason }) =>
      ['CatchingUp', 'WindowsFailing', 'FirstWindow'].includes(reason),
    )
  )
    return report('Unknown', 'CatchingUp', 'History is written, but closed live windows are not.');
  if (from < retentionEdge) {
    const message = `Every window within the table's retention of ${formatDuration(tableRetentionMs ?? 0)} is written. Kusto may have dropped older rows.`;
    return report('True', 'LimitedByRetention', message, 'Complete');
  }
  return report('True', 'Complete', `Every window from ${formatTime(from)} on is written.`);
}
