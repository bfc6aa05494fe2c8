import { formatRange, formatRanges } from '../../../model/time/ranges.ts';
import { renderCommand } from '../../output/command-line.ts';
import { formatCount, type Line, type Span, applyStyle, renderTable, wrapText } from '../../output/terminal.ts';
import type { Finding, Outcome } from './compare.ts';
import type { InputState } from './input-state.ts';
import type { Remediation } from '../../rewrite-commands.ts';

const MAX_SHOWN_ON_TERMINAL = 20;
const OUTDATED_NOTE = 'An earlier version of the rule wrote these windows, which is normal after an edit.';
const KINDS: Finding['kind'][] = ['missing', 'doubled', 'different'];

export interface Report extends InputState {
  outcome: Outcome;
  /** For `outcome.findings`. */
  repair: Remediation;
  /** For `outcome.outdated`. */
  update: Remediation;
}

export function renderVerification(name: string, report: Report, width: number): Line[] {
  const { outcome, repair, update, staleInput } = report;
  const { findings, outdated, stopped } = outcome;
  return [
    ...wrapText(`${name}: ${staleInput ? 'its input is stale; ' : ''}${formatSummary(outcome)}`, width),
    ...renderFindings(findings, ({ kind }) => applyStyle('red', kind), width),
    ...(stopped ? wrapText(`Not compared: ${formatRange(stopped)}. ${stopped.reason}`, width) : []),
    ...renderRemediation(repair, 'To repair:', width),
    ...renderFindings(outdated, () => applyStyle('yellow', 'outdated'), width),
    ...(outdated.length > 0 ? wrapText(OUTDATED_NOTE, width) : []),
    ...renderRemediation(update, 'To rewrite them with the current version:', width),
    ...renderInputState(report, width),
  ];
}

function renderInputState({ staleInput, pendingInput }: InputState, width: number): Line[] {
  const problem = staleInput ?? pendingInput;
  if (!problem) return [];
  const state = staleInput ? 'is stale in' : 'has yet to be rewritten by';
  const note = `The input of ${formatRanges(problem.ranges)} ${state} rule ${problem.rule}, so the table may be wrong even where it equals the query.`;
  return renderRemediation({ notes: [note], commands: [problem.command] }, 'To verify the input too:', width);
}

function renderFindings(findings: readonly Finding[], getLabel: (finding: Finding) => Span, width: number): Line[] {
  if (findings.length === 0) return [];
  const shown = width === Infinity ? findings : findings.slice(0, MAX_SHOWN_ON_TERMINAL);
  const rows = shown.map((finding): Span[] => [
    getLabel(finding),
    formatRange(finding),
    String(finding.tableRows),
    String(finding.expectedRows),
  ]);
  return [
    '',
    ...renderTable([['FINDING', 'WINDOW', 'ROWS', 'EXPECTED'], ...rows]),
    '',
    ...(shown.length < findings.length
      ? wrapText(`And ${findings.length - shown.length} more; a pipe or -o json gets all.`, width)
      : []),
  ];
}

function renderRemediation({ notes, commands }: Remediation, heading: string, width: number): Line[] {
  return [
    ...[...notes, ...(commands.length > 0 ? [heading] : [])].flatMap((text) => wrapText(text, width)),
    ...commands.flatMap((command) => renderCommand(command, width)),
  ];
}

function formatSummary({ windows, emptyWindows, findings, outdated }: Outcome): string {
  if (windows === 0) return 'no window was compared.';
  if (emptyWindows === windows)
    return `neither the table nor the body has rows in ${formatCount(windows, 'window')}. Check the range and the body's filters.`;
  if (findings.length + outdated.length === 0)
    return `the table equals the query in ${formatCount(windows, 'window')}${emptyWindows > 0 ? `, ${emptyWindows} of them empty` : ''}.`;
  const counts = KINDS.flatMap((kind) => {
    const { length } = findings.filter((finding) => finding.kind === kind);
    return length > 0 ? `${length} ${kind}` : [];
  });
  if (outdated.length > 0) counts.push(`${outdated.length} outdated`);
  return `${formatCount(windows, 'window')} compared: ${counts.join(', ')}.`;
}
