// Reads the rules that `plan` and `preview` are given.
import { findDiagnostics } from '../../../kql/analysis/diagnostics.ts';
import { resolveRule } from '../../../kql/resolve-rule.ts';
import { getRuleKey, type RuleName } from '../../../model/api/resource.ts';
import type { Labels } from '../../../model/api/rule.ts';
import { decodeStatus } from '../../../model/api/status.ts';
import { iterateEntries, formatPosition, getRuleName } from '../../arguments/manifests/documents.ts';
import { type FileOptions, readFiles } from '../../arguments/manifests/files.ts';
import { UsageError } from '../../errors.ts';
import type { ClusterOptions } from '../../kube/cluster.ts';
import { readStored, type StoredRule } from '../../kube/stored-rule.ts';
import { printWarning } from '../../output/terminal.ts';
import { findSchemaProblems } from '../validate/schema.ts';

export interface SubjectOptions extends ClusterOptions, Partial<FileOptions> {
  clusterLabels?: Labels;
}

/** A valid rule in a file. */
export interface Manifest extends RuleName {
  spec: unknown;
}

/** One rule of the cluster, or the rules in files with an empty status. */
export async function readSubjects(name: string | undefined, options: SubjectOptions): Promise<StoredRule[]> {
  const { filename, clusterLabels, namespace = 'default' } = options;
  if ((name === undefined) === (filename === undefined))
    throw new UsageError('give either the name of a rule or -f FILE');
  const subjects = filename
    ? (await readManifests({ ...options, filename }, namespace)).flatMap((manifest) => {
        const { rule } = resolveRule(manifest, manifest.spec, clusterLabels ?? {});
        return rule ? { rule, status: decodeStatus({}) } : [];
      })
    : [readStored(await new (await import('../../kube/cluster.ts')).Rules(options).get(name ?? ''), clusterLabels)];
  if (!clusterLabels) subjects.filter(({ status }) => !status.runsOn).forEach(warnOfMissingLabels);
  return subjects;
}

export function warnOfMissingLabels({ rule }: Pick<StoredRule, 'rule'>): void {
  if (findDiagnostics(rule).some(({ code }) => code === 'UnknownVariable'))
    printWarning(`${rule.name} seems to use cluster labels. Without --cluster-labels, its query lacks their values.`);
}

/** Of two manifests with one name, the later one counts. */
export async function readManifests(options: FileOptions, defaultNamespace: string): Promise<Manifest[]> {
  const manifests = new Map<string, Manifest>();
  for await (const file of readFiles(options)) {
    for (const entry of iterateEntries(file)) {
      if (entry.kind === 'broken') throw new Error(`${formatPosition(entry.position)}: ${entry.message}`);
      if (entry.kind === 'other') continue;
      const [problem] = findSchemaProblems(entry.object);
      if (problem) throw new Error(`${formatPosition(entry.locate(problem))}: ${problem.message}`);
      const ruleName = getRuleName(entry.object, defaultNamespace);
      manifests.set(getRuleKey(ruleName), { ...ruleName, spec: entry.object.spec });
    }
  }
  if (manifests.size === 0) throw new UsageError(`found no SummaryRule in ${options.filename.join(', ')}`);
  return [...manifests.values()];
}
