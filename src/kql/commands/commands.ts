// The text of the management commands that read or shape a database. Those that write rows are in window-query.ts.
import type { Range } from '../../model/time/ranges.ts';
import type { Column } from '../analysis/columns.ts';
import { formatDatetimeLiteral, quoteName, formatStringList, formatStringLiteral } from '../syntax/literals.ts';

export const TAG_MARK = 'ingest-by:';
const TAG_VERSIONS = ['sr1:', 'sr2:'];
export const SHOW_CAPACITY = '.show capacity ingestions';
export const SHOW_DATABASES = '.show databases';

export function isGuid(text: string): boolean {
  return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(text);
}

export const formatSchema = (columns: readonly Column[]): string =>
  `(${columns.map(({ name, type }) => `${quoteName(name)}:${type}`).join(', ')})`;

export function showDatabaseSchema(database: string): string {
  return `.show database ${quoteName(database)} schema as json`;
}

/** Ids can come from a stored status, and `.show operations` takes them unquoted. */
export function showOperations(ids: readonly string[]): string {
  return `.show operations (${ids.filter(isGuid).join(', ')})`;
}

/** The latest row of every live operation, and of the named ones. */
export function showOperationsLog(since: number, ids: readonly string[]): string {
  const orNamed = ids.length > 0 ? ` or tostring(OperationId) in ${formatStringList(ids)}` : '';
  return [
    '.show operations',
    `where StartedOn >= ${formatDatetimeLiteral(since)}`,
    'summarize arg_max(LastUpdatedOn, *) by OperationId',
    `where State in ("InProgress", "Scheduled")${orNamed}`,
    'project OperationId, Operation, StartedOn, State, Status, ShouldRetry',
  ].join(' | ');
}

export function showCommands(since: number, clientRequestIds: readonly string[]): string {
  return [
    '.show commands',
    `where StartedOn >= ${formatDatetimeLiteral(since)}`,
    `where ClientActivityId in ${formatStringList(clientRequestIds)}`,
    'project ClientActivityId, StartedOn, State, FailureReason',
  ].join(' | ');
}

export function cancelOperation(id: string): string {
  return `.cancel operation ${[id].filter(isGuid).join()}`;
}

export function countExtentsWithTag(table: string, tag: string): string {
  return `.show table ${quoteName(table)} extents where tags has ${formatStringLiteral(TAG_MARK + tag)} | count`;
}

/** `created.endTime` may be Infinity. */
function buildTaggedExtentsCommand(table: string, substring: string, created: Range): string {
  const before = Number.isFinite(created.endTime)
    ? ` and MaxCreatedOn < ${formatDatetimeLiteral(created.endTime)}`
    : '';
  return (
    `.show table ${quoteName(table)} extents where tags contains ${formatStringLiteral(substring)}` +
    ` | where MaxCreatedOn >= ${formatDatetimeLiteral(created.startTime)}${before}`
  );
}

export function showTags(table: string, substring: string, created: Range, maxExtents?: number): string {
  return `${buildTaggedExtentsCommand(table, substring, created)} | project Tags${maxExtents ? ` | take ${maxExtents}` : ''}`;
}

export function showTagSizes(table: string, substring: string, created: Range): string {
  return `${buildTaggedExtentsCommand(table, substring, created)} | project MaxCreatedOn, Size = strlen(Tags)`;
}

export function countUntaggedExtents(table: string, createdSince: number): string {
  const ours = TAG_VERSIONS.map((version) => `Tags contains ${formatStringLiteral(TAG_MARK + version)}`).join(' or ');
  return (
    `.show table ${quoteName(table)} extents` +
    ` | where MaxCreatedOn >= ${formatDatetimeLiteral(createdSince)} and RowCount > 0 and not(${ours}) | count`
  );
}

// Naming the tables in the command itself would make it fail for one that is missing.
export function showTableDetails(names?: readonly string[]): string {
  const filter = names ? ` | where TableName in ${formatStringList(names)}` : '';
  return `.show tables details${filter} | project TableName, TableId, RetentionPolicy`;
}

export function showViewsOn(table: string): string {
  return `.show materialized-views | where SourceTable == ${formatStringLiteral(table)} | project Name`;
}

export function showFunctions(names?: readonly string[]): string {
  return `.show functions${names ? ` | where Name in ${formatStringList(names)}` : ''} | project Name, Parameters, Body`;
}

export function showSchema(table: string): string {
  return `.show table ${quoteName(table)} schema as json`;
}

export function createTable(table: string, columns: readonly Column[]): string {
  return `.create table ${quoteName(table)} ${formatSchema(columns)}`;
}

export function addColumns(table: string, columns: readonly Column[]): string {
  return `.create-merge table ${quoteName(table)} ${formatSchema(columns)}`;
}

export type PolicyKind = 'retention' | 'extent_tags_retention' | 'merge';

export function showPolicy(entity: 'table' | 'database', name: string, policy: PolicyKind): string {
  return `.show ${entity} ${quoteName(name)} policy ${policy}`;
}
