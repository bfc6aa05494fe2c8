// The message of a rewrite that is refused because its predicate is not safe.
import { buildCondition, listSelectors } from '../../kql/commands/predicate.ts';
import type { Rule } from '../../model/api/rule.ts';
import { formatCommandLine } from '../../model/command-line.ts';
import type { Predicate } from '../../model/ledger/rows.ts';
import { truncateText } from '../../model/text.ts';
import type { Range } from '../../model/time/ranges.ts';
import { formatTime } from '../../model/time/time.ts';
import type { Refusal } from './scope.ts';

/** Leaves room for the rest of a refusal in a status message or an Event. */
const MAX_COMMAND_BYTES = 500;

/** Why a predicate is not safe, and a window that shows it. */
export interface Problem {
  description: string;
  window: Range;
  /** By default, to correct or set replaceWhere. */
  advice?: string;
  /** The body's result shows the problem, and not the table. */
  isInNewRows?: true;
}

export function createRefusal(rule: Rule, predicate: Predicate, problem: Problem): Refusal {
  const columns = listSelectors(predicate).flatMap(({ timeColumn, labels }) => [
    timeColumn,
    ...labels.map(([column]) => column),
  ]);
  const subject = 'text' in predicate ? 'replaceWhere' : `The predicate on ${[...new Set(columns)].join(' and ')}`;
  const { description, window, advice = 'text' in predicate ? 'Correct it' : 'Set replaceWhere' } = problem;
  const hint = problem.isInNewRows
    ? `To see the new rows, run \`${formatPreviewCommand(rule, window)}\`.`
    : formatMatchedRowsHint(rule, predicate, window);
  return {
    action: 'refuse',
    reason: `${subject} is not safe: ${description}. Nothing more was deleted. ${advice}, and ask again. ${hint}`,
  };
}

function formatPreviewCommand(rule: Rule, { startTime }: Range, ...flags: string[]): string {
  return formatCommandLine('preview', rule, '--window', formatTime(startTime), ...flags);
}

/** More people can read a status than the table, so the plugin shows the rows, with the user's own credentials. */
function formatMatchedRowsHint(rule: Rule, predicate: Predicate, window: Range): string {
  const command = formatPreviewCommand(rule, window, '--existing');
  if (!('text' in predicate) || predicate.text === rule.replaceWhere)
    return `To see the rows that it matches, run \`${command}\`.`;
  const oneLine = buildCondition(predicate, ['_startTime', '_endTime']);
  const fullCommand = formatPreviewCommand(rule, window, '--existing', '--replace-where', oneLine);
  // A message is truncated, which must not change the predicate.
  return truncateText(fullCommand, MAX_COMMAND_BYTES) === fullCommand
    ? `To see the rows that it matches, run \`${fullCommand}\`.`
    : `To see the rows that it matches, add the request's --replace-where to \`${command}\`.`;
}
