import { MINUTE, parseDuration } from '../model/time/duration.ts';
import { ceilToGrid, resolveGrid, getNominalLengthMs } from '../model/time/grid.ts';
import { resolveBackfill } from '../model/api/requests.ts';
import type { RuleName } from '../model/api/resource.ts';
import type { BackfillRequest, Labels, Reads, Rule } from '../model/api/rule.ts';
import { MAX_WINDOWS_PER_COMMAND, MAX_WINDOWS_PER_SCAN, NOT_A_COMMAND, specSchema } from '../model/api/spec.ts';
import { computeDigest } from '../model/text.ts';
import { findLabelsInUse, findUsedLabels } from './analysis/labels.ts';
import { containsCommand, splitStatements, type Token, tokenizeKql } from './syntax/lexer.ts';
import { findReads } from './analysis/reads.ts';
import { analyzeScan } from './analysis/scan/scan-rule.ts';
import { findCalledFunctions, findExpandedReads, tokenizeExpandedBody } from './analysis/stored-functions.ts';
import type { StoredFunction } from '../model/ledger/rows.ts';
import { parseTime } from '../model/time/time.ts';

// Kusto's default batching time: raw rows can take this long to arrive.
const DEFAULT_INGESTION_DELAY_MS = 5 * MINUTE;

const expandedRules = new WeakMap<Rule, { functions: readonly StoredFunction[]; rule: Rule }>();

type UnanalyzedRule = Omit<Rule, 'reads' | 'scan' | 'maxWindowsPerCommand'>;

export type Resolved = { rule: Rule; problem?: undefined } | { rule?: undefined; problem: string };

/** The spec's schema, with the checks that need the lexer. */
export const checkedSpecSchema = specSchema.superRefine(({ body }, context) => {
  const tokens = tokenizeKql(body);
  const refuse = (message: string): void => context.addIssue({ code: 'custom', path: ['body'], message });
  if (containsCommand(tokens)) refuse(NOT_A_COMMAND.message);
  else if (splitStatements(tokens).length === 0) refuse('must hold a query, not only comments');
});

export function resolveRule(metadata: RuleName & { generation?: number }, document: unknown, labels: Labels): Resolved {
  const { data: spec, error } = checkedSpecSchema.safeParse(document);
  if (error)
    return {
      problem: error.issues.map(({ path, message }) => `${['spec', ...path].join('.')}: ${message}`).join('; '),
    };
  const { namespace, name, generation = 1 } = metadata;
  const tokens = tokenizeKql(spec.body);
  const [database, table, grid] = [spec.database.trim(), unbracket(spec.table.trim()), resolveGrid(spec)];
  const reads = findReads(tokens, { database, table }, typeof grid === 'number' ? grid : 0);
  const declared = (spec.lateRows?.sources ?? [])
    .filter((source) => source.table !== table)
    .map((source) => ({ ...source, beforeMs: 0, afterMs: 0 }));
  const queryHash = computeDigest([grid, withLabelsFilledIn(tokens, labels)], 16);
  const { history } = spec;
  const rule: UnanalyzedRule = {
    namespace,
    name,
    generation,
    labels,
    labelsInUse: findLabelsInUse(tokens, labels),
    table,
    grid,
    timeZone: spec.timeZone || undefined,
    database,
    body: spec.body,
    intervalMs: getNominalLengthMs(grid),
    delayMs: parseDuration(spec.ingestionDelay ?? '') ?? DEFAULT_INGESTION_DELAY_MS,
    delayIsDefault: !spec.ingestionDelay,
    maxWindowsPerScan: spec.maxWindowsPerCommand || MAX_WINDOWS_PER_SCAN,
    criteria: spec.criteria ?? {},
    criteriaExpression: spec.criteriaExpression?.trim() ?? '',
    suspend: spec.suspend ?? false,
    dependsOn: spec.dependsOn ?? [],
    replaceWhere: spec.replaceWhere?.trim() ?? '',
    lateRows: {
      action: spec.lateRows?.action ?? 'Report',
      withinMs: parseDuration(spec.lateRows?.within ?? ''),
      sources: [],
      declared,
    },
    history: history && {
      from: ceilToGrid(parseTime(history.from) ?? NaN, grid),
      rewrites: history.onChange === 'Rewrite',
      maxInFlight: history.maxInFlight || 1,
    },
    queryHash,
    specId: history?.revision ? computeDigest([queryHash, history.revision], 16) : queryHash,
    specHash: '',
    identityHash: computeDigest([namespace, name, findUsedLabels(tokens, labels)], 12),
    bodyHash: computeDigest(
      splitStatements(tokens).map((statement) => statement.map(({ text }) => text.replaceAll('\r\n', '\n'))),
      8,
    ),
  };
  return { rule: withRequest(withReads(rule, reads, tokens), spec.backfill && resolveBackfill(spec.backfill)) };
}

function withReads(rule: UnanalyzedRule, reads: Reads, tokens: readonly Token[]): Rule {
  const { declared } = rule.lateRows;
  const undetected = declared.filter((source) => !reads.sources.some((read) => read.table === source.table));
  // A declared source keeps the look-back that the body shows for it.
  const watched = declared.map(
    (source) =>
      reads.sources.find(({ table, timeColumn }) => table === source.table && timeColumn === source.timeColumn) ??
      source,
  );
  return {
    ...rule,
    reads: { ...reads, sources: [...reads.sources, ...undetected] },
    lateRows: { ...rule.lateRows, sources: declared.length > 0 ? watched : reads.sources },
    maxWindowsPerCommand: reads.batchable ? Math.min(rule.maxWindowsPerScan, MAX_WINDOWS_PER_COMMAND) : 1,
    scan: analyzeScan(tokens, { ...rule, reads }),
  };
}

/** Returns `rule` with what it reads through the database's stored `functions`. Equal arguments give the same object. */
export function withStoredFunctions(rule: Rule, functions: readonly StoredFunction[] = []): Rule {
  if (functions.length === 0) return rule;
  const cached = expandedRules.get(rule);
  if (cached?.functions === functions) return cached.rule;
  const called = findCalledFunctions(rule.body, functions);
  const expanded =
    called.length === 0 ? rule : withReads(rule, findExpandedReads(rule, called), tokenizeExpandedBody(rule, called));
  expandedRules.set(rule, { functions, rule: expanded });
  return expanded;
}

/** Returns `rule` with `backfill` as its request, which may come from the spec or from the plugin. */
export function withRequest(rule: Rule, backfill: BackfillRequest | undefined): Rule {
  // Running requests are pinned to this digest, so its input must keep its shape.
  const { database, table, grid: intervalMs, delayMs, criteria, criteriaExpression, dependsOn } = rule;
  const fields = { database, table, intervalMs, delayMs, criteria, criteriaExpression, dependsOn };
  return {
    ...rule,
    backfill,
    specHash: computeDigest([fields, rule.body, { ...backfill, maxInFlight: undefined }], 12),
  };
}

/** Ignores layout, comments and the kind of quotes. */
function withLabelsFilledIn(tokens: readonly Token[], labels: Labels): string[][] {
  const values = new Map(findUsedLabels(tokens, labels));
  const spell = ({ kind, value }: Token): string => {
    const text = kind === 'string' ? value : kind === 'name' ? values.get(value) : undefined;
    return text === undefined ? value : JSON.stringify(text.replaceAll('\r\n', '\n'));
  };
  return splitStatements(tokens).map((statement) => statement.map(spell));
}

// adx-mon interpolates the name into its command, so its users write ['My-Table'] for names with dashes.
function unbracket(table: string): string {
  return /^\[(['"])([^'"\\]+)\1\]$/.exec(table)?.[2] ?? table;
}
