// Finds where a query reads outside its own database. It fails closed: what it cannot resolve, it reports.
import { type Token, tokenizeKql } from '../syntax/lexer.ts';

/** `text` names the reference in messages. */
export type Reference =
  | { kind: 'database'; text: string; database: string; cluster?: string }
  | { kind: 'unverifiable'; text: string };

/** Keywords and functions that reach other databases or external data without a literal database name. */
const UNVERIFIABLE_KEYWORDS = new Set(['entity_group', 'external_data', 'externaldata', 'inline_external_table']);
const UNVERIFIABLE_FUNCTIONS = new Set(['entity_group', 'external_table', '__invoke']);

/** Plugins that read only their tabular arguments. Any other may call out, or run a query or script from a string. */
const LOCAL_PLUGINS = new Set(
  `active_users_count activity_counts_metrics activity_engagement activity_metrics autocluster bag_unpack basket
  dcount_intersect diffpatterns diffpatterns_text funnel_sequence funnel_sequence_completion geo_line_lookup
  geo_polygon_lookup ipv4_lookup ipv6_lookup narrow new_activity_metrics pivot preview rolling_percentile rows_near
  schema_merge sequence_detect session_count sliding_window_counts`.split(/\s+/),
);

/** Kusto ends a literal such as datetime(...) at the first `)`, even one inside quotes or a comment. */
const TYPED_LITERAL = /^(bool|date|datetime|decimal|double|guid|int|int32|int64|long|real|time|timespan)$/;

export function findReferences(kql: string): Reference[] {
  const tokens = tokenizeKql(kql);
  const ambiguity = findAmbiguousSyntax(kql, tokens);
  if (ambiguity !== undefined) return [{ kind: 'unverifiable', text: ambiguity }];
  const references: Reference[] = [];
  for (let index = 0; index < tokens.length; index++) {
    const remote = readClusterReference(tokens, index);
    const reference = remote ?? readReference(tokens, index);
    if (reference) references.push(reference);
    // Skips `("...").database`, which would otherwise count as a local database too.
    if (remote) index += 5;
  }
  return references;
}

/** Describes the first text that Kusto may tokenize differently from `tokenizeKql`, and that could hide a reference. */
function findAmbiguousSyntax(kql: string, tokens: readonly Token[]): string | undefined {
  if (/[\u2028\u2029]/.test(kql)) return 'a Unicode line separator';
  const tokenOffsets = new Set(tokens.map(({ offset }) => offset));
  for (const [index, { kind, text, offset }] of tokens.entries()) {
    if (kql.startsWith('~~', offset)) return 'a ~~~ string literal';
    if (kind === 'symbol' && /^["'`]/.test(text)) return 'an unclosed string literal';
    if (kind === 'symbol' && /#|[^!-~]/.test(text))
      return `the character U+${text.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}`;
    if (tokens[index + 1]?.text !== '(') continue;
    if (text === ']' || (kind === 'name' && text.includes('\\'))) return 'a function name that is not one plain string';
    if (TYPED_LITERAL.test(text) && !tokenOffsets.has(kql.indexOf(')', offset)))
      return `a ${text}() literal whose first ) is in a string or a comment`;
  }
  return undefined;
}

function isCall(tokens: readonly Token[], index: number, name: string): boolean {
  return tokens[index]?.kind === 'name' && tokens[index].value === name && tokens[index + 1]?.text === '(';
}

/** The argument of a call of `name` at `index`, if it is one string literal with no escape sequence or wildcard. */
function readLiteralArgument(tokens: readonly Token[], index: number, name: string): string | undefined {
  if (!isCall(tokens, index, name)) return undefined;
  const [argument, next] = [tokens[index + 2], tokens[index + 3]];
  return argument?.kind === 'string' && next?.text === ')' && !/[\\*]/.test(argument.text) ? argument.value : undefined;
}

function readClusterReference(tokens: readonly Token[], index: number): Reference | undefined {
  const cluster = readLiteralArgument(tokens, index, 'cluster');
  const database = tokens[index + 4]?.text === '.' ? readLiteralArgument(tokens, index + 5, 'database') : undefined;
  if (cluster === undefined || database === undefined) return undefined;
  const text = `cluster(${JSON.stringify(cluster)}).database(${JSON.stringify(database)})`;
  return { kind: 'database', text, database, cluster };
}

function readReference(tokens: readonly Token[], index: number): Reference | undefined {
  const database = readLiteralArgument(tokens, index, 'database');
  // database() and database("") are the current database.
  if (database === '' || (isCall(tokens, index, 'database') && tokens[index + 2]?.text === ')')) return undefined;
  if (database !== undefined) return { kind: 'database', text: `database(${JSON.stringify(database)})`, database };
  const text = describeUnverifiable(tokens, index);
  return text === undefined ? undefined : { kind: 'unverifiable', text };
}

function describeUnverifiable(tokens: readonly Token[], index: number): string | undefined {
  const token = tokens[index];
  if (token?.kind !== 'name') return undefined;
  const [second, third] = [tokens[index + 1]?.text, tokens[index + 2]?.text];
  if (isCall(tokens, index, 'database')) return 'database() with a wildcard or an argument that is not a plain literal';
  if (isCall(tokens, index, 'cluster')) return 'cluster() in another form than cluster("URL").database("NAME")';
  if (second === '(' && UNVERIFIABLE_FUNCTIONS.has(token.value)) return `${token.value}()`;
  if (UNVERIFIABLE_KEYWORDS.has(token.text)) return token.text;
  if (token.text === 'alias' && second === 'database') return 'alias database';
  if (token.text === 'macro' && second === '-' && third === 'expand') return 'macro-expand';
  return token.text === 'evaluate' ? describeUnverifiablePlugin(tokens, index + 1) : undefined;
}

/** `start` is the index of the token after `evaluate`. */
function describeUnverifiablePlugin(tokens: readonly Token[], start: number): string | undefined {
  let index = start;
  // Skips each `hint.NAME = VALUE`.
  while (tokens[index]?.text === 'hint' && tokens[index + 3]?.text === '=' && tokens[index + 4]?.kind !== 'symbol')
    index += 5;
  const plugin = tokens[index]?.kind === 'name' ? (tokens[index]?.value ?? '') : '';
  return LOCAL_PLUGINS.has(plugin) && isCall(tokens, index, plugin) ? undefined : `evaluate ${plugin}`.trim();
}
