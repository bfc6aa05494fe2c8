import type { Column } from '../../../../kql/analysis/columns.ts';
import { getLabelVariable } from '../../../../kql/analysis/labels.ts';
import { getDepthChange, type Token, tokenizeKql } from '../../../../kql/syntax/lexer.ts';
import { quoteName } from '../../../../kql/syntax/literals.ts';
import { suggestName } from '../../../../kql/analysis/diagnostics.ts';
import type { Labels } from '../../../../model/api/rule.ts';
import { explainSyntaxError } from '../pasted-text.ts';
import type { TextProblem } from '../problem.ts';
import { type Code, type Diagnostic, type Globals, getListItems, loadLanguageService, type List } from './service.ts';
import { getCalledName, isBuiltIn, findNodesAt, findChild, toPlainSyntax, type Syntax } from './syntax.ts';

export interface Setting {
  /** If absent, any name such as _zone may be a label. */
  labels?: Labels;
  /** The database's entities, if they are known. */
  globals?: Globals;
  /** The size, in characters, of the entities in `globals` that the text may use. It raises the step limit. */
  schemaSize?: number;
  /** A prefix that makes the analyzed text a complete query. */
  lead?: string;
}

export interface Analysis {
  problems: TextProblem[];
  /** Absent after a syntax error. */
  statements?: Syntax[];
  /** The result's columns, and whether the data may add others. */
  result?: { columns: Column[]; open: boolean };
}

// The parser's time grows steeply with depth.
const MAX_NESTING = 64;

const BAD_WORD = 'KS005';
const OUTSIDE_AGGREGATE = 'KS236';
// Kusto accepts a dynamic value as a condition and the parser does not, so this counts only for `where a = 1`.
const NOT_A_CONDITION = 'KS141';
/** Semantic errors that do not depend on the schemas of tables and functions. */
const SCHEMA_FREE_CODES = new Set([
  'KS119', // the number of arguments to a built-in function
  'KS144', // an aggregate outside summarize
  'KS171', // two columns of one name
]);
const UNKNOWN_NAME_CODES = new Set(['KS142', 'KS143', 'KS204', 'KS209', 'KS210', 'KS211', 'KS247']);
// Other clusters, other databases and stored results, which a schema does not hold.
const UNSEEN_CODES = new Set(['KS207', 'KS208', 'KS248', 'KS260', 'KS261']);
const STRATEGIES = ['shuffle', 'broadcast', 'native', 'legacy', 'partitioned'];

const createError = (offset: number, message: string, code: string = 'Kql'): TextProblem => ({
  severity: 'error',
  code,
  offset,
  message,
});

/** Analyzes `text` with Microsoft's parser. */
export function analyseQuery(text: string, { labels, globals, lead = '' }: Setting): Analysis {
  let depth = 0;
  const tokens = tokenizeKql(text);
  const tooDeep = tokens.find((token) => (depth += getDepthChange(token)) > MAX_NESTING);
  if (tooDeep) {
    const message = `Brackets nest deeper than ${MAX_NESTING}, which is more than validate can check.`;
    return { problems: [createError(tooDeep.offset, message, 'TooCostly')] };
  }
  const variables = labels ? Object.keys(labels).map(getLabelVariable) : listPossibleLabels(tokens, globals);
  const lets = variables.map((variable) => `let ${quoteName(variable)}='';`).join('');
  const prefix = `let _startTime=datetime(2000-01-01);let _endTime=datetime(2000-01-02);${lets}\n${lead}`;
  const code = parseCode(prefix + text, globals);
  const errorsIn = (list: List<Diagnostic>): Diagnostic[] =>
    getListItems(list)
      .filter(({ Severity }) => Severity === 'Error')
      .map(({ Code, Severity, Message, Start }) => ({ Code, Severity, Message, Start: Start - prefix.length }));
  // Diagnostics after the first syntax error are unreliable.
  const [syntaxError] = errorsIn(code.GetSyntaxDiagnostics());
  const [root] = toPlainSyntax(code.Syntax, prefix.length);
  if (syntaxError || !root) {
    const offset = Math.max(0, syntaxError?.Start ?? 0);
    return { problems: [explainSyntaxError(text, offset) ?? createError(offset, syntaxError?.Message ?? '')] };
  }
  const { Columns, IsOpen = false } = code.ResultType ?? {};
  return {
    statements: root.children.filter(({ end }) => end > 0),
    problems: errorsIn(code.GetDiagnostics())
      .filter(({ Start }) => Start >= 0)
      .flatMap((diagnostic) => classifyDiagnostic(diagnostic, text, root, globals !== undefined) ?? []),
    result: Columns && {
      columns: getListItems(Columns).map(({ Name, Type }) => ({ name: Name, type: Type.Name })),
      open: IsOpen,
    },
  };
}

function parseCode(query: string, globals: Globals | undefined): Code {
  try {
    return loadLanguageService().KustoCode.ParseAndAnalyze(query, globals);
  } catch (thrown) {
    // Its analysis throws on some valid queries, such as graph-match over a function that it does not know.
    if (thrown instanceof TypeError) return loadLanguageService().KustoCode.Parse(query);
    throw thrown;
  }
}

function listPossibleLabels(tokens: readonly Token[], globals: Globals | undefined): string[] {
  const names = tokens.flatMap(({ kind, value }, index) =>
    kind === 'name' && /^_[a-z]/.test(value) && tokens[index + 1]?.text !== '(' ? value : [],
  );
  return [...new Set(names)].filter(
    (name) => !suggestName(name, ['_startTime', '_endTime']) && !globals?.Database.GetAnyTable(name),
  );
}

function classifyDiagnostic(
  { Code, Start, Message }: Diagnostic,
  text: string,
  root: Syntax,
  hasSchema: boolean,
): TextProblem | undefined {
  if (SCHEMA_FREE_CODES.has(Code)) return createError(Start, Message);
  if (Code === NOT_A_CONDITION)
    return /^\w+\s*=[^=~]/.test(text.slice(Start))
      ? createError(Start, 'A single = names a value. To compare, write ==.')
      : undefined;
  if (!hasSchema && Code !== BAD_WORD && Code !== OUTSIDE_AGGREGATE) return undefined;
  const path = findNodesAt(root, Start);
  const { name = '', literal } = path.at(-1) ?? {};
  if (Code === BAD_WORD) {
    // Kusto accepts more hints than its parser does, so only a likely typo is reported.
    const isHint = findChild(path.at(-2), 'Name')?.name?.startsWith('hint.');
    const isSlip = (suggestName(String(literal), STRATEGIES) ?? literal) !== literal;
    return isHint && !isSlip ? undefined : createError(Start, Message);
  }
  if (Code === OUTSIDE_AGGREGATE) {
    // A function that the parser does not know may be an aggregate.
    const call = path.findLast((node) => !isBuiltIn(getCalledName(node) ?? 'count'));
    const message = `${name} is not inside an aggregate such as max(). Wrap it in one, or move its expression after \`by\`.`;
    return call ? undefined : createError(Start, message);
  }
  if (UNKNOWN_NAME_CODES.has(Code)) return createError(Start, Message, 'UnknownName');
  if (UNSEEN_CODES.has(Code)) return undefined;
  // The parser's type checking differs slightly from Kusto's.
  return { ...createError(Start, Message), severity: 'warning' };
}
