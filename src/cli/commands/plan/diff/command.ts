import { getRuleKey } from '../../../../model/api/resource.ts';
import type { FileOptions } from '../../../arguments/manifests/files.ts';
import { EXIT } from '../../../errors.ts';
import { Rules } from '../../../kube/cluster.ts';
import { listVisibleRules } from '../../../kube/related-rules.ts';
import type { KustoOptions } from '../../../kusto.ts';
import { type Format, printData } from '../../../output/output.ts';
import { getTerminalWidth, printLines } from '../../../output/terminal.ts';
import { toRangeDocument } from '../../../output/times.ts';
import { resolveStandbyPeers } from '../standby-peers.ts';
import { readManifests, type SubjectOptions, warnOfMissingLabels } from '../subjects.ts';
import { applyManifests } from './apply-manifests.ts';
import { computeImpacts, type Impact } from './impact.ts';
import { renderImpacts, renderImpactsAsMarkdown } from './view.ts';

type Options = SubjectOptions &
  FileOptions &
  KustoOptions & { output?: Format | 'markdown'; prune?: boolean; selector?: string };

export async function runDiffCommand(options: Options): Promise<number> {
  const { output, clusterLabels, prune, selector } = options;
  const rules = new Rules(options);
  const manifests = await readManifests(options, rules.namespace);
  const namespaces = [...new Set(manifests.map(({ namespace }) => namespace))];
  const objects = await listVisibleRules(rules, namespaces);
  const prunable = prune ? await Promise.all(namespaces.map((namespace) => rules.list({ namespace, selector }))) : [];
  const prunableKeys = prunable.flat().map(({ metadata }) => getRuleKey(metadata));
  const { entries, edits } = applyManifests(manifests, objects, { clusterLabels, prunableKeys });
  for (const edit of edits.values()) if (!edit.hasLabels) warnOfMissingLabels(edit);
  const editedRules = [...edits.values()].flatMap(({ change, rule }) => (change === 'deleted' ? [] : rule));
  const resolved = await resolveStandbyPeers(editedRules, entries, options);
  // An edited standby is reported as one, and not with its holder's state.
  const merged = new Map([...resolved, ...[...entries].filter(([key]) => edits.has(key))]);
  const impacts = computeImpacts({ entries: merged, edits }, Date.now());
  if (output === 'markdown') printLines(renderImpactsAsMarkdown(impacts));
  else if (output) await printData({ items: impacts.map(toDocument) }, output);
  else printLines(renderImpacts(impacts, getTerminalWidth(process.stdout)));
  return impacts.some(({ failures }) => failures.length > 0) ? EXIT.failed : EXIT.ok;
}

function toDocument({ ranges, ...impact }: Impact): object {
  const documents = Object.entries({ ...ranges }).map(([field, list]) => [field, list.map(toRangeDocument)]);
  return { ...impact, ranges: Object.fromEntries(documents) };
}
