import { EXIT, UsageError } from '../../errors.ts';
import type { KustoOptions } from '../../kusto.ts';
import type { TimeArgument } from '../../arguments/time-argument.ts';
import { type Format, printData } from '../../output/output.ts';
import { printLines, getTerminalWidth } from '../../output/terminal.ts';
import { createFileDirectory, removeAbsentUpstreams, readClusterDirectory } from './directories.ts';
import { makePlan } from './plan.ts';
import { readSubjects, type SubjectOptions } from './subjects.ts';
import { renderPlan } from './view.ts';

interface Options extends SubjectOptions, KustoOptions {
  window?: TimeArgument;
  diff?: boolean;
  prune?: boolean;
  selector?: string;
  output?: Format | 'markdown';
}

export async function runPlanCommand(name: string | undefined, options: Options): Promise<number> {
  const { filename, clusterLabels, window, output } = options;
  if (options.selector !== undefined && !options.prune) throw new UsageError('-l needs --prune');
  if (options.selector?.trim() === '') throw new UsageError('the selector after -l is empty');
  if (options.diff) {
    if (!filename || name !== undefined) throw new UsageError('--diff needs -f FILE, and takes no name');
    return (await import('./diff/command.ts')).runDiffCommand({ ...options, filename });
  }
  if (options.prune) throw new UsageError('--prune needs --diff');
  if (output === 'markdown') throw new UsageError('-o markdown needs --diff');
  const now = Date.now();
  const given = await readSubjects(name, options);
  const subjects = filename ? removeAbsentUpstreams(given) : given;
  const [stored] = filename ? [] : subjects;
  const directory = stored
    ? await readClusterDirectory(stored, options)
    : createFileDirectory(subjects, now, clusterLabels);
  const plans = subjects.map((subject) =>
    makePlan(subject, directory, { now, window, labelsKnown: clusterLabels !== undefined }),
  );
  if (output) await printData(filename ? { items: plans } : plans[0], output);
  else
    printLines(
      plans.flatMap((one, index) => [
        ...(index > 0 ? ['', '---'] : []),
        ...renderPlan(one, getTerminalWidth(process.stdout)),
      ]),
    );
  return plans.some(
    ({ criteria, backfill, history }) =>
      criteria.reason === 'CriteriaExpressionError' || (backfill?.failure ?? history?.failure) !== undefined,
  )
    ? EXIT.failed
    : EXIT.ok;
}
