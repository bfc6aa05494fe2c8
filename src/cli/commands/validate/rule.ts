import { findRequestProblem } from '../../../backfill/request.ts';
import { findReplaceProblem } from '../../../kql/analysis/replace-where.ts';
import { checkedSpecSchema, resolveRule } from '../../../kql/resolve-rule.ts';
import { resolveGrid } from '../../../model/time/grid.ts';
import type { Labels, Rule } from '../../../model/api/rule.ts';
import { gridSchema } from '../../../model/api/spec.ts';
import { type Fields, isFields, getRuleName } from '../../arguments/manifests/documents.ts';
import type { Path } from '../../arguments/manifests/positions.ts';
import { applyRequestState, getRequestStateKey, type RequestStates } from './backfill.ts';
import { checkBody } from './body.ts';
import { findFoldedComments, excludeAllowedWarnings } from './comments.ts';
import type { Catalog } from './database/catalog.ts';
import { findSchemaFitProblems } from './database/fit.ts';
import { findPastedNameProblems } from './pasted-text.ts';
import { findPredicateProblems } from './predicate.ts';
import type { Problem } from './problem.ts';
import { findSchemaProblems } from './schema.ts';

interface Context {
  catalog?: Catalog;
  requestStates?: RequestStates;
  /** The offsets in a field's text at which the file's lines begin. */
  lineStarts?: (path: Path) => number[];
}

const ANY_SPEC = { database: 'D', table: 'T', body: 'T', interval: '1h' };
const BODY = ['spec', 'body'];

interface RuleAnalysis {
  problems: Problem[];
  /** The result's datetime columns whose value lies outside the row's window. */
  shiftedColumns?: string[];
}

/** All diagnostics for a single rule. Without `labels`, the checks that depend on them are skipped. */
export async function checkRule(
  object: Fields,
  labels: Labels | undefined,
  context: Context = {},
): Promise<RuleAnalysis> {
  const spec = isFields(object.spec) ? object.spec : {};
  const { rule } = resolveRule(getRuleName(object, ''), spec, labels ?? {});
  const isKnown = rule && context.catalog?.has(rule.database);
  const known = { ...context, catalog: isKnown ? context.catalog : undefined };
  const body = checkBodyField(spec, rule, labels, known);
  const problems = [...findSchemaProblems(object), ...findPastedNameProblems(spec), ...body.problems];
  if (!rule) return { problems };
  if (context.catalog && !isKnown) {
    const message = `The schema has no database ${rule.database}.`;
    problems.push({ severity: 'error', code: 'UnknownName', message, path: ['spec', 'database'] });
  }
  problems.push(...findRequestProblems(rule, labels, known), ...findHistoryProblems(rule));
  if (rule.criteriaExpression !== '')
    problems.push(...(await import('./criteria.ts')).findExpressionProblems(rule, labels !== undefined));
  return { ...body, problems };
}

/** Reads the fields one by one, so that an error elsewhere in the spec does not hide those in the body. */
function checkBodyField(
  spec: Fields,
  rule: Rule | undefined,
  labels: Labels | undefined,
  { catalog, lineStarts }: Context,
): RuleAnalysis {
  const { data: body } = checkedSpecSchema.shape.body.safeParse(spec.body);
  if (body === undefined) return { problems: [] };
  const folded = findFoldedComments(body, lineStarts?.(BODY) ?? []).map((problem) => ({
    ...problem,
    path: BODY,
  }));
  // The schema's check reports a body that is no query.
  if (!checkedSpecSchema.safeParse({ ...ANY_SPEC, body }).success) return { problems: folded };
  const criteria = checkedSpecSchema.shape.criteria.safeParse(spec.criteria).data ?? {};
  const { data: gridFields } = gridSchema.safeParse(spec);
  const globals = rule && catalog?.getGlobals(rule.database, body);
  const { problems, result, shiftedColumns } = checkBody({
    body,
    criteria,
    labels,
    globals,
    schemaSize: catalog?.getSchemaSize(body),
    grid: gridFields && resolveGrid(gridFields),
    hasPredicate: Boolean(spec.replaceWhere),
    database: rule &&
      catalog && {
        getColumnNames: (table) => catalog.columnsOf({ ...rule, table })?.map(({ name }) => name),
        parseFunction: (name) => catalog.parseFunction(rule.database, name),
      },
  });
  const table = rule && catalog?.columnsOf(rule);
  const isSound = problems.every(({ code }) => code !== 'UnknownName' && code !== 'Kql');
  const all = [
    ...folded,
    ...excludeAllowedWarnings(body, problems).map((problem) => ({ ...problem, path: BODY })),
    ...(table && result && isSound
      ? findSchemaFitProblems(result.columns, table, result.open || rule.reads.columnsMayVary)
      : []),
  ];
  return { problems: all, shiftedColumns };
}

/** The operator would refuse each rewrite. A problem in `spec.replaceWhere` is reported at that field. */
function findHistoryProblems(rule: Rule): Problem[] {
  const message = rule.history?.rewrites && findReplaceProblem(rule, '');
  return message ? [{ severity: 'error', code: 'History', message, path: ['spec', 'history', 'onChange'] }] : [];
}

function findPredicateFieldProblems(
  rule: Rule,
  predicate: string,
  path: Path,
  labels: Labels | undefined,
  { catalog, lineStarts }: Context,
): Problem[] {
  if (predicate.trim() === '') return [];
  const globals = catalog?.getGlobals(rule.database, `${JSON.stringify(rule.table)} ${predicate}`);
  return [
    ...findFoldedComments(predicate, lineStarts?.(path) ?? []),
    ...findPredicateProblems(predicate, rule.table, { labels, globals, schemaSize: catalog?.getSchemaSize(predicate) }),
  ].map((problem) => ({ ...problem, path }));
}

function findRequestProblems(rule: Rule, labels: Labels | undefined, context: Context): Problem[] {
  const { backfill } = rule;
  const ruleProblems = findPredicateFieldProblems(rule, rule.replaceWhere, ['spec', 'replaceWhere'], labels, context);
  if (!backfill) return ruleProblems;
  const path = ['spec', 'backfill'];
  const problems = findPredicateFieldProblems(rule, backfill.replaceWhere, [...path, 'replaceWhere'], labels, context);
  const message = ruleProblems.length + problems.length === 0 && findRequestProblem(rule, backfill);
  if (message) problems.push({ severity: 'error', code: 'Backfill', path, message });
  return [
    ...ruleProblems,
    ...applyRequestState(problems, backfill, context.requestStates?.get(getRequestStateKey(rule))),
  ];
}
