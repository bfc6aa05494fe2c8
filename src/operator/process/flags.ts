import { Command, InvalidArgumentError, Option } from 'commander';
import { HOUR, MINUTE, parseDuration, SECOND } from '../../model/time/duration.ts';
import { OPERATOR_NAME } from '../../model/api/resource.ts';
import { type Target, getTargetKey } from '../../model/api/rule.ts';
import { truncateText, computeDigest, getErrorMessage } from '../../model/text.ts';
import { VERSION } from '../../model/version.ts';
import type { Settings } from '../settings.ts';
import type { Scope } from '../../kube/port.ts';
import { parseLabels, splitLabels } from '../../kql/analysis/labels.ts';
import { addTrustedHosts } from '../../kusto/client/trusted-hosts.ts';

/** The command line is invalid. The process prints the message and exits with 2. */
export class UsageError extends Error {}

export interface Flags {
  settings: Settings;
  scopes: Scope[];
  trustedHosts: string[];
  disabledTables: Target[];
  health: { host?: string; port: number };
  /** Absent with --leader-elect=false. */
  lease?: { name: string; namespace?: string };
  exitWhenIdleMs?: number;
  logLevel: string;
}

interface Given {
  kustoEndpoints: string[];
  kustoTrustedHosts: string[];
  clusterLabels: string[];
  disabledTables: string[];
  namespaces: string[];
  namespaceDatabases: string[];
  selector?: string;
  healthProbePort: Flags['health'];
  settleTime: number;
  maxRunTime: number;
  lateRowsInterval: number;
  maxConcurrency: number;
  exitWhenIdle?: number;
  leaderElect: string;
  leaderElectionNamespace?: string;
  logLevel: string;
}

// An API server takes a few hundred status writes a second, and a busy one about a hundred.
const LEAD_MS_PER_RULE = 12;
const NAMESPACE = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

const list = (text: string, earlier: string[] = []): string[] => [
  ...earlier,
  ...text
    .split(',')
    .map((item) => item.trim())
    .filter(Boolean),
];

function parseDurationFlag(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined || ms < SECOND)
    throw new InvalidArgumentError('It must be a duration of at least 1s, such as 90s or 2m.');
  return Math.round(ms);
}

function parsePositiveInteger(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('It must be a whole number of at least 1.');
  return Number(text);
}

function parseAddress(text: string): Flags['health'] {
  const [, host, port] = /^(?:\[?(.*?)\]?:)?(\d+)$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535)
    throw new InvalidArgumentError('It must be [host]:port, such as :8081.');
  return { host: host || undefined, port: Number(port) };
}

function parsePair(flag: string, form: string, item: string): [string, string] {
  const [, key, value] = /^([^=]+)=(.+)$/.exec(item) ?? [];
  if (!key?.trim() || !value?.trim()) throw new UsageError(`${flag} takes ${form}`);
  return [key.trim(), value.trim()];
}

function parseNamespaceName(flag: string, name: string): string {
  if (!NAMESPACE.test(name)) throw new UsageError(`${flag}: "${name}" is not a namespace name`);
  return name;
}

function createProgram(): Command {
  return new Command(OPERATOR_NAME)
    .description('Writes every window of every SummaryRule to Azure Data Explorer once.')
    .version(VERSION, '--version', 'print the version')
    .requiredOption('--kusto-endpoints <db=url>', 'a database and its cluster; repeatable or comma-separated', list)
    .option('--kusto-trusted-hosts <hosts>', "exact hosts outside Kusto's domains that may get a token", list, [])
    .option(
      '--cluster-labels <name=value>',
      'a label for criteria and for _name variables; repeatable or comma-separated',
      (text, earlier: string[]) => [...earlier, ...splitLabels(text)],
      [],
    )
    .option('--namespaces <names>', 'serve only these namespaces', list, [])
    .option('--selector <selector>', 'serve only rules with these labels')
    .option(
      '--namespace-databases <namespace=db>',
      'limit namespaces to the databases named for them; * is every namespace',
      list,
      [],
    )
    .option('--disabled-tables <db.table>', 'pass over the windows of these tables', list, [])
    .option('--max-concurrency <count>', 'most writes at once on one cluster', parsePositiveInteger, 512)
    .addOption(
      new Option('--settle-time <duration>', "how long a request may take to show in Kusto's log")
        .argParser(parseDurationFlag)
        .default(2 * MINUTE, '2m'),
    )
    .addOption(
      new Option('--max-run-time <duration>', 'cancel a write that runs longer')
        .argParser(parseDurationFlag)
        .default(HOUR, '1h'),
    )
    .addOption(
      new Option('--late-rows-interval <duration>', 'how often to look for rows that came after their window ran')
        .argParser(parseDurationFlag)
        .default(5 * MINUTE, '5m'),
    )
    .option(
      '--exit-when-idle <duration>',
      'exit once nothing has run for this long; with 1 if a rule is failing',
      parseDurationFlag,
    )
    .addOption(
      new Option('--health-probe-port <[host]:port>', 'serves /healthz, /readyz, /metrics and /slots')
        .argParser(parseAddress)
        .default({ host: '127.0.0.1', port: 8081 }, '127.0.0.1:8081'),
    )
    .addOption(
      new Option('--leader-elect [boolean]', 'let one replica work at a time')
        .choices(['true', 'false'])
        .preset('true')
        .default('true'),
    )
    .option(
      '--leader-election-namespace <name>',
      "where the Lease is; by default the pod's or the kubeconfig's namespace",
    )
    .addOption(
      new Option('--log-level <level>', 'the least level logged')
        .choices(['debug', 'info', 'warn', 'error'])
        .default('info'),
    )
    .configureOutput({ outputError: () => {} })
    .exitOverride((error) => {
      if (error.exitCode !== 0) throw new UsageError(truncateText(error.message.replace(/^error: /, ''), 500));
    });
}

function readDatabases(items: readonly string[]): Settings['databases'] {
  const databases = new Map<string, { name: string; url: string }>();
  for (const item of items) {
    const [name, given] = parsePair('--kusto-endpoints', 'database=url', item);
    const url = URL.parse(given)?.href.replace(/\/$/, '') ?? given;
    if ((databases.get(name.toLowerCase())?.url ?? url) !== url)
      throw new UsageError(`--kusto-endpoints gives database ${name} two URLs`);
    databases.set(name.toLowerCase(), { name, url });
  }
  if (databases.size === 0) throw new UsageError('--kusto-endpoints takes database=url');
  return databases;
}

// Both kinds of name may contain dots, so `databases` determines where to split.
function readTable(item: string, databases: Settings['databases']): Target {
  const [database] = [...databases.values()]
    .map(({ name }) => name)
    .filter((name) => item.toLowerCase().startsWith(`${name.toLowerCase()}.`))
    .sort((a, b) => b.length - a.length);
  if (database === undefined)
    throw new UsageError(`--disabled-tables: "${item}" is not database.table for a database in --kusto-endpoints`);
  return { database, table: item.slice(database.length + 1) };
}

function readNamespaceDatabase(item: string, databases: Settings['databases']): [string, string] {
  const [namespace, database] = parsePair('--namespace-databases', 'namespace=database', item);
  if (!databases.has(database.toLowerCase()))
    throw new UsageError(`--namespace-databases: database ${database} is not in --kusto-endpoints`);
  return [
    namespace === '*' ? namespace : parseNamespaceName('--namespace-databases', namespace),
    database.toLowerCase(),
  ];
}

function readLabels(items: readonly string[]): Settings['labels'] {
  try {
    return parseLabels(items);
  } catch (error) {
    throw new UsageError(`--cluster-labels: ${getErrorMessage(error)}`);
  }
}

function readTrustedHosts(items: readonly string[]): string[] {
  try {
    return addTrustedHosts(items.join());
  } catch (error) {
    throw new UsageError(`--kusto-trusted-hosts: ${getErrorMessage(error)}`);
  }
}

export function parseFlags(args: readonly string[]): Flags {
  const given = createProgram().parse(args, { from: 'user' }).opts<Given>();
  const databases = readDatabases(given.kustoEndpoints);
  const disabledTables = given.disabledTables.map((item) => readTable(item, databases));
  const namespaces = [...new Set(given.namespaces.map((name) => parseNamespaceName('--namespaces', name)))].sort();
  const selector = given.selector?.trim() || undefined;
  const shard = namespaces.length > 0 || selector ? `-${computeDigest([namespaces, selector], 8)}` : '';
  const leaseNamespace =
    given.leaderElectionNamespace && parseNamespaceName('--leader-election-namespace', given.leaderElectionNamespace);
  return {
    settings: {
      databases,
      labels: readLabels(given.clusterLabels),
      settleMs: given.settleTime,
      maxRunMs: given.maxRunTime,
      lateRowsIntervalMs: given.lateRowsInterval,
      maxConcurrency: given.maxConcurrency,
      disabledTables: new Set(disabledTables.map(getTargetKey)),
      namespaceDatabases: given.namespaceDatabases.map((item) => readNamespaceDatabase(item, databases)),
      leadMsPerRule: LEAD_MS_PER_RULE,
    },
    scopes: namespaces.length > 0 ? namespaces.map((namespace) => ({ namespace, selector })) : [{ selector }],
    trustedHosts: readTrustedHosts(given.kustoTrustedHosts),
    disabledTables,
    health: given.healthProbePort,
    lease:
      given.leaderElect === 'true'
        ? { name: OPERATOR_NAME + shard, namespace: leaseNamespace || undefined }
        : undefined,
    exitWhenIdleMs: given.exitWhenIdle,
    logLevel: given.logLevel,
  };
}
