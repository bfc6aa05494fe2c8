import { checkedSpecSchema, resolveRule, withStoredFunctions } from '../../../kql/resolve-rule.ts';
import type { Labels, Rule } from '../../../model/api/rule.ts';
import {
  iterateEntries,
  type Entry,
  isFields,
  getRuleName,
  type RuleEntry,
} from '../../arguments/manifests/documents.ts';
import type { SourceFile } from '../../arguments/manifests/files.ts';
import type { RequestStates } from './backfill.ts';
import type { Catalog } from './database/catalog.ts';
import type { Explanation } from './explain.ts';
import { findPastedText } from './pasted-text.ts';
import type { Finding } from './problem.ts';
import { checkRule } from './rule.ts';
import { checkAcrossRules, type Member } from './together.ts';

const MAX_FINDINGS_PER_RULE = 50;
const SEVERITIES = ['error', 'warning', 'notice'];
/** Pasted text causes these, so its finding replaces them. */
const STRUCTURE_CODES = ['Yaml', 'Schema', 'UnknownField'];

export interface Report {
  rules: number;
  otherObjects: number;
  errors: number;
  warnings: number;
  findings: Finding[];
  explanations?: Explanation[];
}

export interface CheckOptions {
  labels?: Labels;
  /** For rules that name none. */
  namespace?: string;
  catalog?: Catalog;
  requestStates?: RequestStates;
  explain?: boolean;
}

export async function checkFiles(files: readonly SourceFile[], options: CheckOptions = {}): Promise<Report> {
  const results = [];
  for (const file of files) results.push(await checkFile(file, options));
  const members = results.flatMap((result) => result.members);
  const labelsKnown = options.labels !== undefined;
  const findings = [
    ...results.flatMap((result) => result.findings),
    ...(await checkAcrossRules(members, labelsKnown)),
  ].sort((a, b) => a.file.localeCompare(b.file) || a.line - b.line || a.column - b.column);
  return {
    rules: members.length,
    otherObjects: results.reduce((sum, { otherObjects }) => sum + otherObjects, 0),
    errors: findings.filter(({ severity }) => severity === 'error').length,
    warnings: findings.filter(({ severity }) => severity === 'warning').length,
    findings,
    explanations: options.explain ? (await import('./explain.ts')).explainRules(members, labelsKnown) : undefined,
  };
}

async function checkFile(
  file: SourceFile,
  options: CheckOptions,
): Promise<{ findings: Finding[]; members: Member[]; otherObjects: number }> {
  const findings: Finding[] = [];
  const members: Member[] = [];
  let otherObjects = 0;
  for (const entry of iterateEntries(file)) {
    if (entry.kind === 'other') otherObjects += 1;
    if (entry.kind === 'broken')
      findings.push({ ...entry.position, severity: 'error', code: 'Yaml', message: entry.message });
    if (entry.kind !== 'rule') continue;
    const { problems, shiftedColumns } = await checkRule(entry.object, options.labels, {
      catalog: options.catalog,
      requestStates: options.requestStates,
      lineStarts: entry.lineStarts,
    });
    const member = { ...toMember(entry, options), shiftedColumns };
    members.push(member);
    for (const { severity, code, message, ...location } of problems
      .sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity))
      .slice(0, MAX_FINDINGS_PER_RULE)) {
      findings.push({ ...entry.locate(location), rule: member.name || undefined, severity, code, message });
    }
  }
  const errorLines = findings.filter(({ code }) => STRUCTURE_CODES.includes(code)).map(({ line }) => line);
  // Pasted text either causes an error, or makes a rule look like another kind of object.
  const isSuspect = errorLines.length > 0 || otherObjects > 0;
  const pasted = isSuspect && findPastedText(file, { ruleCount: members.length, errorLines });
  if (!pasted) return { findings, members, otherObjects };
  return {
    findings: [pasted, ...findings.filter(({ code }) => !STRUCTURE_CODES.includes(code))],
    members,
    otherObjects,
  };
}

/** The rules whose specs are valid. One that names no namespace has none. */
export function collectValidRules(files: readonly SourceFile[]): Rule[] {
  const ruleOf = (entry: Entry): Rule | undefined =>
    entry.kind === 'rule' ? resolveRule(getRuleName(entry.object, ''), entry.object.spec, {}).rule : undefined;
  return files.flatMap((file) => Array.from(iterateEntries(file), ruleOf)).filter((rule) => rule !== undefined);
}

function toMember(
  { object, locate }: RuleEntry,
  { namespace = 'default', labels = {}, catalog }: CheckOptions,
): Member {
  const { rule } = resolveRule(getRuleName(object, namespace), object.spec, labels);
  return {
    rule: rule && withStoredFunctions(rule, catalog?.getFunctions(rule.database)),
    ...getRuleName(object, namespace),
    dependsOn:
      checkedSpecSchema.shape.dependsOn.safeParse(isFields(object.spec) ? object.spec.dependsOn : undefined).data ?? [],
    namedAt: locate({ path: ['metadata', 'name'] }),
    bodyAt: locate({ path: ['spec', 'body'], offset: 0 }),
    dependsAt: locate({ path: ['spec', 'dependsOn'] }),
  };
}
