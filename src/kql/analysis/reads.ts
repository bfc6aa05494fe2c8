import { MAX_DURATION_MS } from '../../model/time/duration.ts';
import { getTargetKey, type Reads, type Rule, type Source, type Target } from '../../model/api/rule.ts';
import { splitStatements, type Token, usesName } from '../syntax/lexer.ts';
import { TooComplex } from './scope.ts';
import { groupTokens } from '../syntax/syntax.ts';
import { findTableUses, type TableUse } from './table-uses.ts';
import { isWindowVariable, type TimeFilter } from './time-filters.ts';

// These name their rows for the whole query, return several results, or are not allowed inside a function.
const UNWRAPPABLE_OPERATORS = new Set(['as', 'fork', 'facet', 'render', 'consume']);
const UNWRAPPABLE_STATEMENTS = new Set(['let', 'set', 'alias', 'declare', 'restrict', 'macro']);

/** What a body reads. `own` is the rule's target, and no window is shorter than `windowMs`. */
export function findReads(tokens: readonly Token[], own: Target, windowMs: number): Reads {
  const uses = listTableUses(tokens, own.table);
  const sources = new Map<string, Source>();
  const unbounded = new Set<string>();
  const unwatched = new Set<string>();
  const tables = new Map<string, Target>();
  for (const use of uses ?? []) {
    const bounds = use.exact && getSourceBounds(use.filters, windowMs);
    if (use.exact && use.table !== undefined) {
      const target = { database: use.database ?? own.database, table: use.table };
      tables.set(getTargetKey(target), target);
    }
    if (!bounds || use.table === undefined) {
      unbounded.add(use.name);
      if (use.dependsOnWindow && !(use.exact && mayBeOwnTable(use, own))) unwatched.add(use.name);
    } else if (!mayBeOwnTable(use, own)) {
      const place = {
        ...(!isInOwnDatabase(use, own) && { database: use.database }),
        table: use.table,
        ...(use.usesTableFunction && { usesTableFunction: use.usesTableFunction }),
      };
      const key = JSON.stringify([place, bounds.timeColumn]);
      const { beforeMs, afterMs } = sources.get(key) ?? bounds;
      sources.set(key, {
        ...place,
        timeColumn: bounds.timeColumn,
        beforeMs: Math.max(beforeMs, bounds.beforeMs),
        afterMs: Math.max(afterMs, bounds.afterMs),
      });
    }
  }
  const ownTable = uses ? uses.some((use) => mayBeOwnTable(use, own)) : tokens.some(({ value }) => value === own.table);
  const columnsMayVary =
    usesName(tokens, 'evaluate') &&
    tokens.some(({ text }, index) => ['bag_unpack', 'pivot'].includes(text) && tokens[index + 1]?.text === '(');
  return {
    sources: [...sources.values()],
    unbounded: uses ? [...unbounded] : ['*'],
    unwatched: uses ? [...unwatched] : ['*'],
    tables: [...tables.values()],
    usesWindow: usesName(tokens, '_startTime') || usesName(tokens, '_endTime'),
    ownTable,
    columnsMayVary,
    batchable: uses !== undefined && !ownTable && !columnsMayVary && canBeWrapped(tokens),
  };
}

/** The names that may be sources and are not watched for late rows. None if the spec declares the sources. */
export function listUnwatchedNames({ reads, lateRows }: Rule): string[] {
  if (lateRows.declared.length > 0) return [];
  // With no source, any table may be one. Otherwise a table that does not depend on the window is a lookup table.
  return reads.sources.length === 0 ? reads.unbounded : reads.unwatched;
}

const isInOwnDatabase = ({ database }: TableUse, own: Target): boolean =>
  database === undefined || matchesWildcard(database.toLowerCase(), own.database.toLowerCase());
const mayBeOwnTable = (use: TableUse, own: Target): boolean =>
  isInOwnDatabase(use, own) && matchesWildcard(use.table ?? '', own.table);

/** Each name by which a body may read `own`, as it is written. A body that cannot be analyzed gives `*`. */
export function findOwnTableNames(tokens: readonly Token[], own: Target): string[] {
  return listTableUses(tokens, own.table)?.flatMap((use) => (mayBeOwnTable(use, own) ? use.name : [])) ?? ['*'];
}

/** Undefined if the body cannot be analyzed. */
function listTableUses(tokens: readonly Token[], ownTable: string): TableUse[] | undefined {
  const body = groupTokens(tokens);
  try {
    return body && findTableUses(body, ownTable);
  } catch (error) {
    if (error instanceof TooComplex) return undefined;
    throw error;
  }
}

/** Whether `name` matches `pattern`, in which `*` is any text. */
export function matchesWildcard(pattern: string, name: string): boolean {
  const [prefix = '', ...parts] = pattern.split('*');
  const suffix = parts.pop();
  if (suffix === undefined) return pattern === name;
  let position = prefix.length;
  for (const part of parts) {
    const found = name.indexOf(part, position);
    if (found < 0) return false;
    position = found + part.length;
  }
  return name.startsWith(prefix) && name.slice(position).endsWith(suffix);
}

/** The first column that is bounded on both sides, and how far its tightest filters reach beyond the window. */
function getSourceBounds(filters: TimeFilter[], windowMs: number): Omit<Source, 'table'> | undefined {
  const reaches = new Map<string, Record<TimeFilter['side'], number>>();
  for (const { column, side, from, ms } of filters) {
    const reach = reaches.getOrInsert(column, { lower: Infinity, upper: Infinity });
    const [outward, ownEdge] = side === 'lower' ? [-ms, '_startTime'] : [ms, '_endTime'];
    reach[side] = Math.min(reach[side], Math.max(0, Math.round(outward) - (from === ownEdge ? 0 : windowMs)));
  }
  for (const [timeColumn, { lower, upper }] of reaches)
    if (Math.max(lower, upper) <= MAX_DURATION_MS) return { timeColumn, beforeMs: lower, afterMs: upper };
  return undefined;
}

/** Whether the body can be that of a function whose parameters are the window's variables. */
function canBeWrapped(tokens: readonly Token[]): boolean {
  const keywords = splitStatements(tokens).map(([first]) => first?.text ?? '');
  const result = keywords.pop();
  const prevents = ({ text }: Token, index: number): boolean => {
    const [before, next] = [tokens[index - 1]?.text, tokens[index + 1]];
    if (text === 'let') return isWindowVariable(next?.value);
    if (text === 'view') return before === '=' && next?.text === '(';
    return before === '|' && UNWRAPPABLE_OPERATORS.has(text);
  };
  return (
    result !== undefined &&
    !UNWRAPPABLE_STATEMENTS.has(result) &&
    keywords.every((keyword) => ['let', 'set', 'alias'].includes(keyword)) &&
    !tokens.some(prevents)
  );
}
