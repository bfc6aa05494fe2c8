import { SECOND } from '../../../model/time/duration.ts';
import { renderRuleTable } from '../../output/rule-table.ts';
import { applyStyle, type Line, type Span } from '../../output/terminal.ts';
import { formatApproximateDuration } from '../../output/times.ts';
import { SEVERITY_STYLE, type Summary } from './summary.ts';

const HEADINGS = ['NAMESPACE', 'NAME', 'INTERVAL', 'HEALTH', 'LAG', 'STALE', 'OUTDATED', 'HISTORY', 'BACKFILL'];

export function renderSummaryTable(summaries: readonly Summary[], withNamespace: boolean, width: number): Line[] {
  const rows = summaries.map(
    ({
      namespace,
      name,
      interval = '-',
      health,
      lagSeconds,
      staleWindows,
      outdatedWindows,
      history,
      bodyMistake,
      backfill,
    }): Span[] => {
      const progress =
        backfill?.totalWindows === undefined || backfill.phase === 'Completed'
          ? ''
          : ` ${backfill.doneWindows}/${backfill.totalWindows}`;
      return [
        namespace,
        name,
        interval,
        bodyMistake && health.reason === 'UpToDate'
          ? applyStyle('red', 'BodyMistake')
          : applyStyle(SEVERITY_STYLE[health.severity], health.reason),
        lagSeconds === undefined ? '-' : formatApproximateDuration(lagSeconds * SECOND),
        staleWindows ? applyStyle('yellow', String(staleWindows)) : '-',
        String(outdatedWindows ?? '-'),
        history?.status === 'False'
          ? applyStyle('red', history.reason ?? 'False')
          : (history?.progress ?? history?.reason ?? '-'),
        backfill?.phase === 'Failed' ? applyStyle('red', `Failed${progress}`) : `${backfill?.phase ?? '-'}${progress}`,
      ];
    },
  );
  return renderRuleTable(
    [HEADINGS, ...rows].map((row) => row.slice(withNamespace ? 0 : 1)),
    withNamespace ? 2 : 1,
    width,
  );
}
