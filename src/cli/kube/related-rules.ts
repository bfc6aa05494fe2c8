// Reads the rules that may be upstream or downstream of given ones, in any namespace.
import { getHttpStatus } from '../../kube/port.ts';
import type { RuleName, RuleObject } from '../../model/api/resource.ts';
import { printWarning } from '../output/terminal.ts';
import type { Rules } from './cluster.ts';
import { getUpstreamKeys } from './rule-graph.ts';

export function parseRuleKey(key: string): RuleName {
  const [namespace = '', name = ''] = key.split('/');
  return { namespace, name };
}

/** Every rule. If that is forbidden: the rules of `namespaces`, and of the namespaces that those depend on. */
export async function listVisibleRules(rules: Rules, namespaces: readonly string[]): Promise<RuleObject[]> {
  const all = await listUnlessForbidden(rules);
  if (all) return all;
  const objects: RuleObject[] = [];
  const [pending, readable] = [new Set(namespaces), new Set<string>()];
  for (const namespace of pending) {
    const listed = await (namespaces.includes(namespace)
      ? rules.list({ namespace })
      : listUnlessForbidden(rules, namespace));
    if (!listed) continue;
    readable.add(namespace);
    objects.push(...listed);
    for (const key of listed.flatMap(getUpstreamKeys)) pending.add(parseRuleKey(key).namespace);
  }
  printWarning(
    `Listing the rules of all namespaces is forbidden, so only those in ${[...readable].join(', ')} are considered.`,
  );
  return objects;
}

async function listUnlessForbidden(rules: Rules, namespace?: string): Promise<RuleObject[] | undefined> {
  try {
    return await rules.list({ namespace });
  } catch (error) {
    if (getHttpStatus(error) !== 403) throw error;
    return undefined;
  }
}

/** Omits the rules that do not exist, or that the user may not read. */
export async function getReadableRules(rules: Rules, keys: readonly string[]): Promise<RuleObject[]> {
  const results = await Promise.all(
    [...new Set(keys)].map(parseRuleKey).map(({ namespace, name }) =>
      rules.get(name, namespace).catch((error: unknown) => {
        if (getHttpStatus(error) !== 403 && getHttpStatus(error) !== 404) throw error;
        return undefined;
      }),
    ),
  );
  return results.filter((object) => object !== undefined);
}
