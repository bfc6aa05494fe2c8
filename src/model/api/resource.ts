export const GROUP = 'adx-mon.azure.com';
export const API_VERSION = `${GROUP}/v1`;
export const KIND = 'SummaryRule';
export const PLURAL = 'summaryrules';

export const OPERATOR_NAME = 'summaryrule-operator';
/** The field manager of users' writes. Flux removes the fields of every manager whose name starts with `kubectl`. */
export const USER_FIELD_MANAGER = 'summaryrule-user';
export const OWNER_ANNOTATION = `${GROUP}/owner`;
export const DESIRED_OWNER_ANNOTATION = `${GROUP}/desired-owner`;
/** Holds `ATTEMPT-ID=written` or `ATTEMPT-ID=retry`, comma-separated. Naming the attempt makes a leftover value harmless. */
export const RESOLVE_ANNOTATION = `${GROUP}/resolve`;

/** Holds a backfill block as JSON. It runs before the spec's own. */
export const BACKFILL_ANNOTATION = `${GROUP}/backfill`;
/** Holds a JSON list of ranges to compute again. */
export const RECOMPUTE_ANNOTATION = `${GROUP}/recompute`;
/** Decides whose rows a table holds: a writer id to resume from, `own` or `now`. */
export const LEDGER_ANNOTATION = `${GROUP}/ledger`;
/** Lets a rule run with a spec that changed within its generation. The SpecPruned message gives the value. */
export const ACCEPT_SPEC_ANNOTATION = `${GROUP}/accept-spec`;

export interface RuleName {
  namespace: string;
  name: string;
}

/** A SummaryRule as the API server stores it. Nothing in spec or status is trusted until parsed. */
export interface RuleObject {
  metadata: RuleName & {
    uid: string;
    resourceVersion: string;
    generation: number;
    creationTimestamp?: string;
    deletionTimestamp?: string;
    annotations?: Record<string, string>;
    managedFields?: unknown;
  };
  spec?: unknown;
  status?: unknown;
}

/** The key of the rule that an entry of `dependsOn` names, for a rule in `namespace`. */
export function resolveRuleReference(reference: string, namespace: string): string {
  return reference.includes('/') ? reference : getRuleKey({ namespace, name: reference });
}

/** How a rule in `namespace` refers to the rule of `key`. */
export function formatRuleReference(key: string, namespace: string): string {
  return key.startsWith(`${namespace}/`) ? key.slice(namespace.length + 1) : key;
}

export function getRuleKey({ namespace, name }: RuleName): string {
  return `${namespace}/${name}`;
}

export function getRulesPath(namespace?: string): string {
  return `/apis/${API_VERSION}${namespace === undefined ? '' : `/namespaces/${encodeURIComponent(namespace)}`}/${PLURAL}`;
}

export function getRulePath({ namespace, name }: RuleName): string {
  return `${getRulesPath(namespace)}/${encodeURIComponent(name)}`;
}
