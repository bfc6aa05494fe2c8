// Decides whether a rule may use the databases that it names.
import { findReferences, type Reference } from '../kql/analysis/references.ts';
import type { StatusReason } from '../model/api/reasons.ts';
import type { Requests } from '../model/api/requests.ts';
import { BACKFILL_ANNOTATION, RECOMPUTE_ANNOTATION } from '../model/api/resource.ts';
import type { Rule } from '../model/api/rule.ts';
import { truncateText } from '../model/text.ts';
import type { Settings } from './settings.ts';

type AccessSettings = Pick<Settings, 'databases' | 'namespaceDatabases'>;

/** Checks `spec.database` alone. */
export function checkDatabaseAccess(
  settings: AccessSettings,
  namespace: string,
  database: string,
): StatusReason | undefined {
  if (!settings.databases.has(database.toLowerCase()))
    return {
      reason: 'DatabaseNotServed',
      message: `Database ${database} is not in this operator's --kusto-endpoints.`,
    };
  return isDatabaseAllowed(settings, namespace, database)
    ? undefined
    : {
        reason: 'DatabaseNotAllowed',
        message: `The operator's --namespace-databases does not let namespace ${namespace} use database ${database}.`,
      };
}

/** Checks all KQL that the rule's author supplies. */
export function findReferenceRefusal(
  settings: AccessSettings,
  rule: Rule,
  requests: Requests,
): StatusReason | undefined {
  if (settings.namespaceDatabases.length === 0) return undefined;
  for (const [field, kql = ''] of listKqlFields(rule, requests)) {
    const reference = findReferences(kql).find((found) => !isReferenceAllowed(settings, rule, found));
    if (!reference) continue;
    const refusalPhrase = reference.kind === 'database' ? 'does not allow' : 'cannot check, and so does not allow';
    return {
      reason: 'DatabaseNotAllowed',
      message: `${field} uses ${truncateText(reference.text, 300)}, which the operator's --namespace-databases ${refusalPhrase} for namespace ${rule.namespace}.`,
    };
  }
  return undefined;
}

function listKqlFields(rule: Rule, { backfill, recompute }: Requests): (readonly [field: string, kql?: string])[] {
  // A source is always sent as a quoted name in the rule's database. One with call syntax gets the clearer error.
  const sourceCalls = rule.reads.sources.filter(({ table }) => table.includes('('));
  return [
    ['spec.body', rule.body],
    ['spec.replaceWhere', rule.replaceWhere],
    ['spec.backfill.replaceWhere', rule.backfill?.replaceWhere],
    ...sourceCalls.map(({ table }) => ['spec.lateRows.sources', table] as const),
    [`The annotation ${BACKFILL_ANNOTATION}`, backfill?.replaceWhere],
    ...recompute.map(({ replaceWhere }) => [`The annotation ${RECOMPUTE_ANNOTATION}`, replaceWhere] as const),
  ];
}

function isDatabaseAllowed({ namespaceDatabases }: AccessSettings, namespace: string, database: string): boolean {
  const key = database.toLowerCase();
  return (
    namespaceDatabases.length === 0 ||
    namespaceDatabases.some(([where, what]) => (where === namespace || where === '*') && what === key)
  );
}

/** A database of the same name on another cluster is another database, so the cluster must match too. */
function isReferenceAllowed(settings: AccessSettings, rule: Rule, reference: Reference): boolean {
  if (reference.kind === 'unverifiable') return false;
  const getUrl = (database: string): string | undefined => settings.databases.get(database.toLowerCase())?.url;
  const url = getUrl(reference.database);
  if (url === undefined || !isDatabaseAllowed(settings, rule.namespace, reference.database)) return false;
  return reference.cluster === undefined
    ? url === getUrl(rule.database)
    : listClusterNames(url.toLowerCase()).includes(reference.cluster.toLowerCase());
}

/** The arguments of cluster() that mean `url`. Kusto completes a short name with its own domain. */
function listClusterNames(url: string): string[] {
  const shortName = /^https:\/\/([^/]+)\.kusto\.windows\.net$/.exec(url)?.[1];
  return [url, `${url}/`, ...(shortName === undefined ? [] : [shortName, `${shortName}.kusto.windows.net`])];
}
