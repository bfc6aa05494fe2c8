// The impact of edits, for a terminal or for a pull request.
import { getRuleKey } from '../../../../model/api/resource.ts';
import { renderRuleTable } from '../../../output/rule-table.ts';
import { formatInteger, escapeLine, formatCount, type Line, wrapText } from '../../../output/terminal.ts';
import { formatEstimateRanges } from '../estimate.ts';
import type { Impact, Work } from './impact.ts';

const HEADINGS = ['Rule', 'Change', 'Fill', 'Rewrite', 'May be stale', 'Left outdated', 'Commands', 'Time'];

function formatSummary(impacts: readonly Impact[]): string {
  if (impacts.length === 0) return 'The files change no rule.';
  const sum = (field: keyof Work<number>): number => impacts.reduce((total, { windows }) => total + windows[field], 0);
  const editCount = impacts.filter(({ change }) => change !== 'downstream').length;
  const downstream = impacts.length > editCount ? ` and affect ${impacts.length - editCount} more` : '';
  return `The files change ${formatCount(editCount, 'rule')}${downstream}: ${formatCount(sum('toFill'), 'window')} to fill, ${sum('toRewrite').toLocaleString('en-US')} to rewrite.`;
}

/** The cells after the rule's name. None holds a user's text. */
function formatCells({ change, windows, estimate }: Impact): string[] {
  const { commands = '-', time = '-' } = estimate ? formatEstimateRanges(estimate) : {};
  const counts = [windows.toFill, windows.toRewrite, windows.mayBeStale, windows.leftOutdated];
  return [change, ...counts.map(formatInteger), commands, time];
}

function listNotes(impacts: readonly Impact[]): string[] {
  return impacts.flatMap((impact) =>
    [...impact.failures, ...impact.notes].map((note) => `${getRuleKey(impact)}: ${note}`),
  );
}

export function renderImpacts(impacts: readonly Impact[], width: number): Line[] {
  const notes = listNotes(impacts).flatMap((note) => wrapText(note, width));
  const rows = impacts.map((impact) => [getRuleKey(impact), ...formatCells(impact)]);
  return [
    ...wrapText(formatSummary(impacts), width),
    ...(rows.length > 0
      ? ['', ...renderRuleTable([HEADINGS.map((heading) => heading.toUpperCase()), ...rows], 1, width)]
      : []),
    ...(notes.length > 0 ? ['', ...notes] : []),
  ];
}

/** Users' text appears only in code spans and blocks, where no markup, link or mention is interpreted. */
export function renderImpactsAsMarkdown(impacts: readonly Impact[]): string[] {
  if (impacts.length === 0) return [formatSummary(impacts)];
  const formatRow = (cells: string[]): string => `| ${cells.join(' | ')} |`;
  const formatName = (impact: Impact): string => `\`${getRuleKey(impact).replaceAll(/[^\w./-]/g, '?')}\``;
  const notes = listNotes(impacts).map(escapeLine);
  const backtickRuns = notes.join('\n').match(/`+/g) ?? [];
  const fence = '`'.repeat(backtickRuns.reduce((longest, { length }) => Math.max(longest, length + 1), 3));
  return [
    formatSummary(impacts),
    '',
    formatRow(HEADINGS),
    formatRow(HEADINGS.map((_, column) => (column < 2 ? '---' : '---:'))),
    ...impacts.map((impact) => formatRow([formatName(impact), ...formatCells(impact)])),
    ...(notes.length > 0 ? ['', `${fence}text`, ...notes, fence] : []),
  ];
}
