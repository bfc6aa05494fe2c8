import { writeFile } from 'node:fs/promises';
import type { RuleObject } from '../../../../model/api/resource.ts';
import type { Labels, Rule } from '../../../../model/api/rule.ts';
import type { Status } from '../../../../model/api/status.ts';
import { getErrorMessage } from '../../../../model/text.ts';
import type { ClusterOptions, Rules } from '../../../kube/cluster.ts';
import { UsageError } from '../../../errors.ts';
import type { KustoOptions } from '../../../kusto.ts';
import { readFileText } from '../../../arguments/manifests/files.ts';
import { readStatusOrEmpty } from '../../../kube/stored-rule.ts';
import { getRequestState, getRequestStateKey, type RequestState, type RequestStates } from '../backfill.ts';
import { parseSchemas, type Schemas } from './schemas.ts';

// Databases with thousands of tables have large schemas.
const MAX_FILE_MIB = 128;

export interface OnlineOptions extends ClusterOptions, KustoOptions {
  saveSchema?: string;
}

export async function readSchemaFile(path: string): Promise<Schemas> {
  const text = await readFileText(path, MAX_FILE_MIB);
  try {
    return parseSchemas(JSON.parse(text));
  } catch (error) {
    throw new UsageError(`cannot read ${path}: ${getErrorMessage(error)}`);
  }
}

/** Lists the stored rules of a namespace, or of the default one for ''. */
export type RuleLister = (namespace: string) => Promise<RuleObject[]>;

/** Connects on first use, and lists each namespace once. */
export function createRuleLister(options: ClusterOptions): RuleLister {
  const lists = new Map<string, Promise<RuleObject[]>>();
  let cluster: Rules | undefined;
  return async (given) => {
    const { Rules } = await import('../../../kube/cluster.ts');
    const client = (cluster ??= new Rules(options));
    return lists.getOrInsertComputed(given || client.namespace, (namespace) => client.list({ namespace }));
  };
}

/** Also returns the operator's labels, if a status had to be read. */
export async function fetchSchemas(
  rules: readonly Rule[],
  options: OnlineOptions,
  listRules: RuleLister,
): Promise<{ schemas: Schemas; labels?: Labels }> {
  const { connectKusto } = await import('../../../kusto.ts');
  const Databases: Record<string, unknown> = {};
  let labels: Labels | undefined;
  for (const [name, users] of Map.groupBy(rules, ({ database }) => database.toLowerCase())) {
    const database = users[0]?.database ?? name;
    const status = options.kustoEndpoints ? undefined : await readClusterStatus(name, users, listRules);
    labels ??= status?.runsOn?.labels;
    Databases[database] = await (await connectKusto(database, options, status)).getDatabaseSchema(database);
  }
  const schemas = parseSchemas({ Databases });
  if (options.saveSchema)
    await writeFile(options.saveSchema, `${JSON.stringify({ Databases }, null, 2)}\n`).catch((error: unknown) => {
      throw new UsageError(`cannot write ${options.saveSchema}: ${getErrorMessage(error)}`);
    });
  return { schemas, labels };
}

export async function fetchRequestStates(rules: readonly Rule[], listRules: RuleLister): Promise<RequestStates> {
  const states = new Map<string, RequestState>();
  for (const rule of rules)
    if (rule.backfill)
      states.set(getRequestStateKey(rule), getRequestState(rule.name, rule.backfill, await listRules(rule.namespace)));
  return states;
}

/** A new rule has no status, so the endpoint comes from another rule of its namespace that runs on `database`. */
async function readClusterStatus(
  database: string,
  rules: readonly Rule[],
  listRules: RuleLister,
): Promise<Status | undefined> {
  try {
    for (const namespace of new Set(rules.map((rule) => rule.namespace))) {
      const status = (await listRules(namespace))
        .filter(
          ({ spec }) =>
            String((spec as { database?: unknown }).database)
              .trim()
              .toLowerCase() === database,
        )
        .map(readStatusOrEmpty)
        .find(({ runsOn }) => runsOn);
      if (status) return status;
    }
    return undefined;
  } catch (error) {
    if (error instanceof Error) error.message = `no --kusto-endpoints, so they come from the cluster: ${error.message}`;
    throw error;
  }
}
