import { findDiagnostics } from '../../../kql/analysis/diagnostics.ts';
import type { Rule } from '../../../model/api/rule.ts';
import { type Analysis, analyseQuery, type Setting } from './language/analyse.ts';
import { findBodyFence } from './pasted-text.ts';
import type { TextProblem } from './problem.ts';
import { getStepLimit, TOO_COSTLY, runWithStepLimit } from './step-limit.ts';
import { analyzeWindowUse, type WindowOptions } from './window/analyze.ts';

const BREAKS_THE_WINDOW = [
  'WindowUnused',
  'WindowHasNoEnd',
  'WindowRedefined',
  'MisspeltVariable',
  'QuotedVariable',
  'VariableInLiteral',
];

/** For a code of the window analysis, the operator's codes that name its cause. It is omitted beside one of them. */
const CAUSES: Record<string, string[]> = {
  SourceUnbounded: BREAKS_THE_WINDOW,
  NoTimeColumn: [...BREAKS_THE_WINDOW, 'BinSplit'],
  TimeOutsideWindow: [...BREAKS_THE_WINDOW, 'BinSplit'],
  WindowGap: ['StartExcluded'],
};

type Body = Pick<Rule, 'body' | 'criteria'> & Setting & WindowOptions;

export interface BodyAnalysis extends Analysis {
  shiftedColumns?: string[];
}

/** The diagnostics of the operator's checks and of Microsoft's parser, deduplicated. */
export function checkBody({ body, criteria, labels, globals, schemaSize = 0, ...options }: Body): BodyAnalysis {
  const fence = findBodyFence(body);
  if (fence) return { problems: [fence] };
  const parsed = runWithStepLimit(
    (): BodyAnalysis => {
      const analysis = analyseQuery(body, { labels, globals });
      if (!analysis.statements) return analysis;
      const { problems, shiftedColumns } = analyzeWindowUse(body, analysis.statements, options);
      return { ...analysis, shiftedColumns, problems: [...analysis.problems, ...problems] };
    },
    getStepLimit(body.length + schemaSize),
  ) ?? { problems: [TOO_COSTLY] };
  const diagnostics = findDiagnostics({ body, grid: options.grid, criteria, labels: labels ?? {} })
    // A schema distinguishes a column from a variable, whereas the lexer can only guess.
    .filter(({ code }) => code !== 'UnknownVariable' || (labels !== undefined && globals === undefined))
    .map(({ severity, code, message, offset }) => ({ severity, code, message, offset }));
  const codes = new Set(diagnostics.map(({ code }) => code));
  const taken = new Set(diagnostics.filter(({ code }) => code.endsWith('Variable')).map(({ offset }) => offset));
  const isNew = ({ code, offset }: TextProblem): boolean =>
    !taken.has(offset) && !CAUSES[code]?.some((cause) => codes.has(cause));
  return { ...parsed, problems: [...parsed.problems.filter(isNew), ...diagnostics] };
}
