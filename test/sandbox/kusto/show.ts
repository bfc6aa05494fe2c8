// The `.runShowCommand` commands.
import type { Profile } from './behaviors.ts';
import { type Database, type Extent, type Policies, type PolicyKind, Table } from './catalog.ts';
import {
  KustoError,
  createTableNotExistError,
  createUnknownCommandError,
  createNotFoundError,
  createUnsupportedError,
} from './errors.ts';
import { applyPipeline } from './pipeline.ts';
import { type Result, getDataType, createResult } from './results.ts';
import type { Call } from './service.ts';
import { describeFunction, getFunction, showFunctions } from './stored-functions.ts';
import { captureGroups, compilePattern, readName, readString, splitTopLevel } from './text.ts';
import { formatMilliseconds, formatTimespan, parseMilliseconds } from './time.ts';

const TAG_FILTER = compilePattern('tags (!?)(has|contains) STRING');
const GUID = compilePattern('GUID');
const SINCE = compilePattern(
  String.raw`where (?:StartedOn|Timestamp)~>=?~datetime\(([^)]+)\)(?: and (?![^]*\sor\s)[^]*)?`,
);
const POLICY_NAMES = {
  retention: 'RetentionPolicy',
  extent_tags_retention: 'ExtentTagsRetentionPolicy',
  merge: 'ExtentsMergePolicy',
  caching: 'CachingPolicy',
};
const CLUSTER_POLICIES: Policies = {
  retention: { SoftDeletePeriod: '36500.00:00:00', Recoverability: 'Enabled' },
  merge: {
    MaxRangeInHours: 24,
    AllowRebuild: true,
    AllowMerge: true,
    Lookback: { Kind: 'Default', CustomPeriod: null },
  },
};

export const POLICY_KINDS = `(${Object.keys(POLICY_NAMES).join('|')})`;

export function showTables(database: Database): Result {
  const rows = [...database.tables.keys()].map((name) => [name, database.name, '', '']);
  return createResult({ TableName: 'string', DatabaseName: 'string', Folder: 'string', DocString: 'string' }, rows);
}

function showDetails(database: Database, tables: Table[]): Result {
  const texts = new Map<unknown, string>();
  // Thousands of tables share a few policies.
  const effective = (table: Table, kind: PolicyKind) => {
    const policy = table.policies[kind] ?? database.policies[kind] ?? CLUSTER_POLICIES[kind];
    if (!texts.has(policy)) texts.set(policy, JSON.stringify(policy));
    return texts.get(policy);
  };
  return createResult(
    {
      TableName: 'string',
      DatabaseName: 'string',
      TotalExtents: 'long',
      RetentionPolicy: 'string',
      MergePolicy: 'string',
      TableId: 'string',
    },
    tables.map((table) => [
      table.name,
      database.name,
      table.extents.size,
      effective(table, 'retention'),
      effective(table, 'merge'),
      table.id,
    ]),
  );
}

function showTablesDetails({ database }: Call, names: string | undefined): Result {
  const named = names && splitTopLevel(names, ',').flatMap((name) => database.tables.get(readName(name)) ?? []);
  return showDetails(database, named || [...database.tables.values()]);
}

function showViews({ database }: Call): Result {
  return createResult(
    { Name: 'string', SourceTable: 'string', Query: 'string', IsHealthy: 'bool', IsEnabled: 'bool' },
    [...database.views].map(([name, { source, query }]) => [name, source, query, true, true]),
  );
}

function describeTable({ name, columns }: Table): object {
  const OrderedColumns = columns.map((column) => ({
    Name: column.name,
    Type: getDataType(column.type),
    CslType: column.type,
  }));
  return { Name: name, OrderedColumns };
}

function showDatabaseSchema({ service }: Call, name: string): Result {
  const { name: Name, tables, functions } = service.catalog.database(readName(name));
  const Tables = Object.fromEntries([...tables.values()].map((table) => [table.name, describeTable(table)]));
  const Functions = Object.fromEntries(
    [...functions.values()].map((stored) => [stored.name, describeFunction(stored)]),
  );
  return createResult({ DatabaseSchema: 'string' }, [
    [JSON.stringify({ Databases: { [Name]: { Name, Tables, Functions } } })],
  ]);
}

export function showSchema(database: Database, table: Table): Result {
  const row = [table.name, JSON.stringify(describeTable(table)), database.name, '', ''];
  return createResult(
    { TableName: 'string', Schema: 'string', DatabaseName: 'string', Folder: 'string', DocString: 'string' },
    [row],
  );
}

export function getPolicyOwner({ service, database }: Call, scope: string, name: string): Table | Database {
  return scope === 'table' ? database.table(readName(name)) : service.catalog.database(readName(name));
}

export function showPolicy(call: Call, scope: string, name: string, kind: string): Result {
  return formatPolicy(call, getPolicyOwner(call, scope, name), kind);
}

function formatPolicy(call: Call, holder: Table | Database, kind: string): Result {
  const scope = holder instanceof Table ? 'table' : 'database';
  const entity = scope === 'table' ? `[${call.database.name}].[${holder.name}]` : `[${holder.name}]`;
  const policy = JSON.stringify(holder.policies[kind as PolicyKind] ?? null, null, 2);
  const row = [POLICY_NAMES[kind as PolicyKind], entity, policy, '', scope === 'table' ? 'Table' : 'Database'];
  return createResult(
    { PolicyName: 'string', EntityName: 'string', Policy: 'string', ChildEntities: 'string', EntityType: 'string' },
    [row],
  );
}

/** Returns `showTable` of the named table or, if it is missing, the error or the empty result that `answer` names. */
function showTableOrMissing(
  { database }: Call,
  name: string,
  answer: Profile['missingTableSchema'],
  showTable: (table: Table) => Result,
): Result {
  const table = database.tables.get(readName(name));
  if (table) return showTable(table);
  if (answer === 'EntityNotFound') throw createNotFoundError('Table', readName(name));
  if (answer === 'TableNotExist') throw createTableNotExistError(readName(name));
  return { columns: showTable(new Table(readName(name), [])).columns, rows: [] };
}

function showTableSchema(call: Call, name: string): Result {
  const { missingTableSchema } = call.service.settings;
  return showTableOrMissing(call, name, missingTableSchema, (table) => showSchema(call.database, table));
}

function showEntityPolicy(call: Call, scope: string, name: string, kind: string): Result {
  const { missingTablePolicy, hasTagRetentionPolicy } = call.service.settings;
  if (kind === 'extent_tags_retention' && !hasTagRetentionPolicy) throw createUnknownCommandError();
  if (scope === 'database') return showPolicy(call, scope, name, kind);
  return showTableOrMissing(call, name, missingTablePolicy, (table) => formatPolicy(call, table, kind));
}

function filterByTags(table: Table, condition: string | undefined): Extent[] {
  const filters = (condition ? splitTopLevel(condition, '\\sand\\s') : []).map((text) => {
    const [negation, operator, literal] = captureGroups(TAG_FILTER, text);
    return { expected: !negation, whole: operator === 'has', value: readString(literal) };
  });
  const indexed = filters.find(({ expected, whole }) => expected && whole);
  return (indexed ? table.extentsTagged(indexed.value) : [...table.extents.values()]).filter(({ tags }) =>
    filters.every(
      ({ expected, whole, value }) =>
        expected === tags.some((tag) => (whole ? tag === value : tag.toLowerCase().includes(value.toLowerCase()))),
    ),
  );
}

function showExtents(call: Call, name: string, condition: string | undefined): Result {
  const { missingTableExtents } = call.service.settings;
  return showTableOrMissing(call, name, missingTableExtents, (table) => formatExtents(call.database, table, condition));
}

function formatExtents(database: Database, table: Table, condition: string | undefined): Result {
  const rows = filterByTags(table, condition).map(({ id, createdOn, rowCount, tags }) => {
    const created = formatMilliseconds(createdOn);
    return [id, database.name, table.name, created, rowCount, created, tags.join('\r\n')];
  });
  return createResult(
    {
      ExtentId: 'guid',
      DatabaseName: 'string',
      TableName: 'string',
      MaxCreatedOn: 'datetime',
      RowCount: 'long',
      MinCreatedOn: 'datetime',
      Tags: 'string',
    },
    rows,
  );
}

function showCapacity({ service: { settings, operations } }: Call): Result {
  if (!settings.hasShowCapacity) throw createUnknownCommandError();
  const consumed = operations.running + settings.otherIngestions;
  const row = [
    'Ingestions',
    settings.capacity,
    consumed,
    Math.max(0, settings.capacity - consumed),
    'CapacityPolicy/Ingestion',
  ];
  return createResult({ Resource: 'string', Total: 'long', Consumed: 'long', Remaining: 'long', Origin: 'string' }, [
    row,
  ]);
}

function showByIds({ service: { settings, operations } }: Call, list: string): Result {
  const ids = splitTopLevel(list, ',').map((id) => captureGroups(GUID, id)[0]);
  const unknownId = settings.unknownOperationId === 'refused' && ids.find((id) => !operations.find(id));
  if (unknownId) throw new KustoError(400, `Operation '${unknownId}' was not found.`);
  return operations.showByIds(ids);
}

/** Where the logs give a GUID, that is the database's name, and the name that clients use is its pretty name. */
function showDatabases({ service }: Call, databases: Database[]): Result {
  const rows = databases.map(({ id, name }) =>
    service.settings.loggedDatabase === 'guid' ? [id, name, id] : [name, '', id],
  );
  return createResult({ DatabaseName: 'string', PrettyName: 'string', DatabaseId: 'guid' }, rows);
}

/** CPU time is given as the time until the reply, and at least 1 ms. */
function showRequests({ service }: Call): Result {
  const rows = service.requests.flatMap(({ clientRequestId, receivedAt, repliedAt }) =>
    repliedAt === undefined
      ? []
      : [
          [
            clientRequestId,
            formatMilliseconds(receivedAt),
            formatTimespan(BigInt(Math.max(1, repliedAt - receivedAt)) * 10_000n),
          ],
        ],
  );
  return createResult({ ClientActivityId: 'string', StartedOn: 'datetime', TotalCpu: 'timespan' }, rows);
}

/** `since` lets the logs skip old entries instead of formatting and then filtering them. */
const SOURCES: [RegExp, (call: Call & { since: number }, ...captures: string[]) => Result][] = [
  [compilePattern(String.raw`operations~\(([^)]*)\)`), showByIds],
  [compilePattern('operations GUID'), showByIds],
  [compilePattern('operations'), ({ service, since }) => service.operations.showOperations(since)],
  [compilePattern('commands'), ({ service, since }) => service.operations.showCommands(since)],
  [compilePattern('commands-and-queries'), showRequests],
  [compilePattern('data operations'), ({ service, since }) => service.operations.showDataOperations(since)],
  [compilePattern('capacity ingestions'), showCapacity],
  [compilePattern('tables'), ({ database }) => showTables(database)],
  [compilePattern(String.raw`tables(?:~\(LIST\))? details`), showTablesDetails],
  [
    compilePattern('table NAME details'),
    ({ database }, name) => showDetails(database, [database.table(readName(name))]),
  ],
  [compilePattern('materialized-views'), showViews],
  [compilePattern('table NAME extents(?: where REST)?'), showExtents],
  [compilePattern('database NAME schema as json'), showDatabaseSchema],
  [compilePattern('table NAME schema as json'), showTableSchema],
  [compilePattern(`(table|database) NAME policy ${POLICY_KINDS}`), showEntityPolicy],
  [compilePattern('database(?: identity)?'), (call) => showDatabases(call, [call.database])],
  [compilePattern('databases'), (call) => showDatabases(call, call.service.catalog.databases)],
  [compilePattern('functions'), ({ database }) => showFunctions(database.functions.values())],
  [compilePattern('function NAME'), ({ database }, name) => showFunctions([getFunction(database, readName(name))])],
];

export function runShowCommand(call: Call, text: string): Result {
  const [head, ...stages] = splitTopLevel(text, '\\|');
  const source = SOURCES.find(([shape]) => shape.test(head));
  if (!source) throw createUnsupportedError(call.text);
  const since = SINCE.exec(stages[0] ?? '')?.[1];
  return applyPipeline(
    source[1]({ ...call, since: since ? parseMilliseconds(since) : 0 }, ...captureGroups(source[0], head)),
    stages,
  );
}
