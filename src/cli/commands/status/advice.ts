import { SECOND } from '../../../model/time/duration.ts';
import { LOG_TABLE } from '../../../model/ledger/log.ts';
import type { Failure } from '../../../model/api/status.ts';
import { parseLedgerChoices } from '../../../plan/ownership/choose-ledger.ts';
import type { RuleDirectory } from '../../../plan/dependencies/dependencies.ts';
import { listHistoryWork } from '../../../plan/history/goal.ts';
import { WHY_UNKNOWN } from '../../../plan/writes/resolve.ts';
import type { Reason } from '../../../model/api/reasons.ts';
import { isSchemaError } from '../../../kql/analysis/columns.ts';
import { formatRange, getBoundingRange, subtractRanges } from '../../../model/time/ranges.ts';
import { getRangesInState } from '../../../model/ledger/versions.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { formatRangeFlags } from '../../rewrite-commands.ts';
import { formatCommandLine } from '../../../model/command-line.ts';
import { formatCount } from '../../output/terminal.ts';
import { formatApproximateDuration, sumRangeLengths } from '../../output/times.ts';
import type { OutsideReason } from './health.ts';
import { findHistoryIssues } from './history-advice.ts';
import { formatAdvice, type Issue, suggestRecompute } from './issue.ts';
import { findStaleInputIssues } from './upstream-advice.ts';
import type { Reading } from './summary.ts';

const SHORT_ID_LENGTH = 8;
const IS_OPERATOR_RUNNING = 'Check that the operator is running and watches this namespace, then read its log.';

const BUG_REPORT_ADVICE = "Report it as a bug, with the lines of the operator's log that name this rule.";
const LOG_REPAIR_ADVICE = `Check that the operator's identity may create, read and ingest into ${LOG_TABLE}.`;

/** Reasons that need no action, or that are reported separately below. */
type IssueWithoutAdvice =
  | 'OutcomeUnknown'
  | 'WindowsFailing'
  | 'Suspended'
  | 'Stale'
  | 'UpstreamStale'
  | 'Repairing'
  | 'Draining'
  | 'WaitingForDependency'
  | 'Preparing'
  | 'CatchingUp'
  | 'FirstWindow'
  | 'CriteriaNotMatched'
  | 'TableDisabled'
  | 'CheckingLateRows'
  | 'UpToDate';

const ADVICE_BY_REASON: Record<Exclude<Reason, IssueWithoutAdvice> | OutsideReason, string> = {
  NotSeen: `This should pass within seconds. ${IS_OPERATOR_RUNNING}`,
  Late: IS_OPERATOR_RUNNING,
  OtherOwner: 'If this operator should run it, take it over:',
  TakingOver: `Nothing, unless this lasts beyond two intervals and two settle times. Then: ${IS_OPERATOR_RUNNING}`,
  UnreadableStatus: 'Read it with kubectl get -o yaml, and find what else writes it.',
  CrdOutdated: "Apply this operator's CRD, and stop whatever reinstalls another.",
  SpecPruned: 'Apply the manifest again, or accept the present spec with the command in the message.',
  InvalidSpec: 'Correct the spec. `kubectl summaryrule validate` gives the line.',
  DatabaseNotServed: "Correct spec.database, or add it to the operator's --kusto-endpoints.",
  DatabaseNotAllowed:
    "Correct the field that the message names, or ask the operator's owner to allow it for this namespace.",
  CriteriaExpressionError: "Correct spec.criteriaExpression, or add the label to the operator's --cluster-labels.",
  InternalError: BUG_REPORT_ADVICE,
  UnreadableReply: `Check for a proxy between the operator and Kusto. If there is none: ${BUG_REPORT_ADVICE}`,
  AmbiguousLedger:
    'See what the table holds with `kubectl summaryrule verify`, then answer with `kubectl summaryrule choose-ledger`.',
  QueryDiffers: 'Apply the same edit to both rules. If they are meant to write different rows, answer `own`.',
  InvalidRequest: 'Remove that annotation, and ask again with `kubectl summaryrule backfill` or `recompute`.',
  WindowUnused: 'Filter the body with `between (_startTime .. _endTime)`, then backfill the time that was skipped.',
  LogUnavailable: LOG_REPAIR_ADVICE,
  GridMismatch:
    "Give this rule an interval, timeZone and offset whose edges are also edges of the upstream rule's windows.",
  StandingBy: 'Nothing, if that is meant. This rule takes over when the holder is deleted or its heartbeats stop.',
  SchemaConflict: "Convert the column in the body to the table's type, or write to a new table.",
  DependencyCycle: 'Remove one of those rules from a dependsOn list.',
  DependencyMissing: 'Create that rule, or correct spec.dependsOn.',
  DependencyUnreachable: 'Make the upstream rule write that time, or remove it from spec.dependsOn.',
  SuspendedWithHoles: 'Resume the rule, so that it can fill them.',
  KustoUnavailable: 'Check the Kusto cluster and the network to it. The rule catches up by itself.',
  KustoRefused: "Act on Kusto's reason: usually the body, or the operator's role on the database.",
  SourceExpired: "Lengthen the source's retention, or shorten the interval.",
  LedgerFull: 'Fix the failing windows. Later ones then continue automatically.',
};

const ADVICE_BY_FAILURE: [RegExp, string][] = [
  [/semantic|syntax|\bS(EM|YN)\d{4}/i, 'Correct the body, or create what it reads. An edit is tried at once.'],
  [
    /forbidden|unauthori[sz]ed|not authori[sz]ed|\b40[13]\b/i,
    "Give the operator's identity the roles that it needs on the database.",
  ],
  [
    /memory|runaway|too.?large|timed? ?out|max-run-time/i,
    'Make one window cheaper: a shorter interval, or hint.shufflekey on the summarize or join.',
  ],
  [/throttl|\b429\b/i, 'Kusto is at capacity. It clears by itself; if it lasts, scale the cluster out.'],
];

function getAdvice({ reason }: Failure): string {
  if (isSchemaError(reason))
    return 'The columns are matched to the table again before the next try. If it lasts, compare the two.';
  return (
    ADVICE_BY_FAILURE.find(([pattern]) => pattern.test(reason))?.[1] ??
    'It is retried until it succeeds. If it lasts, try the window with `kubectl summaryrule preview --window`.'
  );
}

/** Outdated time is normal after an edit, so its advice is optional. Time that history rewrites needs none. */
function findOutdatedIssues(stored: StoredRule): Issue[] {
  const { rewrites, kept, partial } = listHistoryWork(stored.status, stored.rule);
  const all = getRangesInState(stored.status, 'outdated');
  const outdated = subtractRanges(all, rewrites, kept, partial);
  const selectionFlag = subtractRanges(all, outdated).length === 0 ? '--outdated' : undefined;
  if (subtractRanges(outdated, stored.status.stale).length === 0) return [];
  return [
    {
      what: `An earlier version wrote ${formatApproximateDuration(sumRangeLengths(outdated))}`,
      why: 'That is normal after an edit. `kubectl summaryrule verify` shows which windows differ.',
      ...formatAdvice(suggestRecompute(stored, outdated, selectionFlag), 'If the edit should apply to that time too:'),
    },
  ];
}

function createStaleIssue(stored: StoredRule, count: number): Issue {
  const { stale, repairs, repairProblem, lateBySeconds } = stored.status;
  const what = `${formatCount(count, 'window')} no longer ${count === 1 ? 'equals' : 'equal'} the query`;
  const lateness = lateBySeconds
    ? `Rows arrived up to ${formatApproximateDuration(lateBySeconds * SECOND)} after their window's end. A spec.ingestionDelay that long would have waited for them.`
    : undefined;
  const why = repairProblem?.reason ?? lateness;
  if (subtractRanges(stale, repairs).length === 0) return { what, why, advice: 'Wait: they are being recomputed.' };
  const heading = repairProblem ? 'Fix that, then ask again:' : 'Recompute them:';
  return { what, why, ...formatAdvice(suggestRecompute(stored, stale, '--stale'), heading) };
}

/** A rule's problems, each with advice. `directory` holds the upstream rules that could be read. */
export function findIssues({ summary, rule, status }: Reading, directory: RuleDirectory, now: number): Issue[] {
  const { namespace, name, health, staleWindows, bodyMistake, lateRowsUnwatched, logFailing, backfill } = summary;
  const command = (verb: string, ...rest: string[]): string => formatCommandLine(verb, { namespace, name }, ...rest);
  const issues: Issue[] = [];
  const advice = Object.hasOwn(ADVICE_BY_REASON, health.reason)
    ? ADVICE_BY_REASON[health.reason as keyof typeof ADVICE_BY_REASON]
    : undefined;
  const commands =
    health.reason === 'OtherOwner'
      ? [command('take-over')]
      : parseLedgerChoices(health.message).map((choice) => command('choose-ledger', choice));
  if (advice)
    issues.push({ what: health.reason, why: health.message, advice, ...(commands.length > 0 && { commands }) });
  if (health.reason === 'Suspended')
    issues.push({
      what: 'The rule is suspended',
      advice: 'Resume it when it should catch up.',
      commands: [command('resume')],
    });
  if (bodyMistake)
    issues.push({
      what: 'The body gives wrong rows',
      why: bodyMistake,
      advice: 'Correct the body, then repair the written windows with `kubectl summaryrule recompute`.',
    });
  if (rule && status && staleWindows) issues.push(createStaleIssue({ rule, status }, staleWindows));
  if (rule && status)
    issues.push(
      ...findStaleInputIssues({ rule, status }, directory),
      ...findHistoryIssues({ rule, status }, directory),
    );
  if (status?.expired.length)
    issues.push({
      what: 'SourceExpired',
      why: summary.sourceExpired,
      advice: 'If partial or empty windows are acceptable, write them from the rows that are left:',
      // Skip omits the written windows between the ranges.
      commands: getBoundingRange(status.expired).map((range) =>
        command('backfill', ...formatRangeFlags(range), '--accept-loss'),
      ),
    });
  if (lateRowsUnwatched)
    issues.push({
      what: 'Late rows are not watched',
      why: lateRowsUnwatched,
      advice: 'Name the tables in spec.lateRows.sources, or set spec.lateRows.action to Ignore.',
    });
  if (logFailing) issues.push({ what: 'The log cannot be written', why: logFailing, advice: LOG_REPAIR_ADVICE });
  for (const attempt of status?.attempts ?? []) {
    if (!attempt.unknown) continue;
    issues.push({
      what: `${attempt.kind === 'Lost' ? 'A write from before the ledger was lost' : formatRange(attempt)}: outcome unknown`,
      why: `${WHY_UNKNOWN[attempt.unknown]}.`,
      advice: 'Look for its rows in the table. If they are all there, or if none are:',
      commands: ['--written', '--retry'].map((answer) =>
        command('resolve', attempt.id.slice(0, SHORT_ID_LENGTH), answer),
      ),
    });
  }
  for (const failure of status?.failures.filter(({ tries }) => tries > 0) ?? []) {
    const next =
      failure.nextTry >= now + SECOND
        ? `Next try in ${formatApproximateDuration(failure.nextTry - now)}.`
        : 'The next try is due.';
    issues.push({
      what: `${formatRange(failure)}: failed ${formatCount(failure.tries, 'time')}`,
      why: failure.reason,
      advice: `${next} ${getAdvice(failure)}`,
    });
  }
  if (backfill?.phase === 'Failed') {
    issues.push({
      what: `Backfill ${backfill.requestId} failed`,
      why: backfill.message,
      advice: 'Fix the cause and start a new backfill. With Skip, the default, it leaves out what this one wrote.',
    });
  }
  const [skipped] = status ? subtractRanges(status.skipped, status.expired) : [];
  if (skipped)
    issues.push({
      what: 'Windows were skipped',
      advice: `The table was disabled or dropped, or the body did not use its window. Once that is fixed, backfill them if they are needed. The first range is ${formatRange(skipped)}.`,
    });
  if (rule && status) issues.push(...findOutdatedIssues({ rule, status }));
  return issues;
}
