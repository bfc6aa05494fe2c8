import { buildWindowQuery } from '../../../kql/commands/window-query.ts';
import { getClosedThrough, getWindowAt } from '../../../model/time/grid.ts';
import { formatRange, type Range } from '../../../model/time/ranges.ts';
import { getRuleKey } from '../../../model/api/resource.ts';
import type { Rule } from '../../../model/api/rule.ts';
import { iterateWrittenWindows } from '../../../model/ledger/versions.ts';
import { type StoredRule, withCurrentVersion } from '../../kube/stored-rule.ts';
import { EXIT, UsageError } from '../../errors.ts';
import type { TimeArgument } from '../../arguments/time-argument.ts';
import { type Format, printData } from '../../output/output.ts';
import { readSubjects, type SubjectOptions } from '../plan/subjects.ts';
import { checkReplaceOptions } from '../../arguments/replace-options.ts';
import { resolveTimeArgument } from '../../arguments/snap.ts';
import { printLines, escapeControlCharacters, getTerminalWidth } from '../../output/terminal.ts';
import type { Preview, PreviewOptions } from './preview.ts';
import { renderPreview } from './view.ts';

const MAX_ROWS = 10_000;

interface Options extends SubjectOptions, PreviewOptions {
  window?: TimeArgument;
  query?: boolean;
  output?: Format;
}

export async function runPreviewCommand(name: string | undefined, options: Options): Promise<number> {
  const { window, limit, output } = options;
  if (limit < 1 || limit > MAX_ROWS) throw new UsageError(`--limit must be from 1 to ${MAX_ROWS}`);
  checkReplaceOptions(options);
  const now = Date.now();
  const subjects = await readSubjects(name, options);
  const getTime = (rule: Rule): number =>
    window === undefined ? getClosedThrough(rule, now) - 1 : resolveTimeArgument(window, rule.timeZone);
  const windowOf = (rule: Rule): Range => getWindowAt(getTime(rule), rule.grid);
  const getWrittenWindow = ({ rule, status }: StoredRule): Range =>
    iterateWrittenWindows(status, [windowOf(rule)], rule.grid).find(({ endTime }) => endTime > getTime(rule)) ??
    windowOf(rule);
  if (options.query) {
    const heading = (rule: Rule): string =>
      `// ${getRuleKey(rule).replaceAll(/\s/g, ' ')}, ${formatRange(windowOf(rule))}\n`;
    const queries = subjects.map(
      ({ rule }) => (subjects.length > 1 ? heading(rule) : '') + buildWindowQuery(rule, windowOf(rule)),
    );
    process.stdout.write(escapeControlCharacters(`${queries.join('\n\n').replaceAll('\r\n', '\n')}\n`));
    return EXIT.ok;
  }

  const { makePreview } = await import('./preview.ts');
  const previews: Preview[] = [];
  for (const subject of subjects) {
    const stored = withCurrentVersion(subject, now);
    const shownWindow = options.existing ? getWrittenWindow(stored) : windowOf(stored.rule);
    const one = await makePreview(stored, shownWindow, options, now);
    if (!output)
      printLines([
        ...(previews.length > 0 ? ['', '---'] : []),
        ...renderPreview(one, getTerminalWidth(process.stdout)),
      ]);
    previews.push(one);
  }
  if (output) await printData(options.filename ? { items: previews } : previews[0], output);
  return previews.some(({ problem }) => problem !== undefined) ? EXIT.failed : EXIT.ok;
}
