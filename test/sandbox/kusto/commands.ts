// Every management command that the sandbox supports.
import type { PolicyKind } from './catalog.ts';
import { KustoError, createNotFoundError, createUnsupportedError } from './errors.ts';
import { type Result, createResult } from './results.ts';
import type { Call } from './service.ts';
import { POLICY_KINDS, getPolicyOwner, runShowCommand, showPolicy, showSchema, showTables } from './show.ts';
import { createOrAlterFunction, dropFunction } from './stored-functions.ts';
import { compilePattern, readColumns, readJson, readName, readString } from './text.ts';
import { formatMilliseconds, formatTimespan } from './time.ts';
import { deleteRecords, runInlineIngestion, setOrAppend, runUpdateCommand } from './writes.ts';

async function createTable(
  { service, database, direct }: Call,
  merge: string | undefined,
  name: string,
  declarations: string,
): Promise<Result> {
  const columns = readColumns(declarations);
  const table = await database.ensureTable(readName(name), columns, direct ? 0 : service.settings.createTableMs);
  if (merge) table.mergeColumns(columns);
  return showSchema(database, table);
}

function dropTable({ database }: Call, name: string, ifExists: string | undefined): Result {
  database.tables.delete(ifExists ? readName(name) : database.table(readName(name)).name);
  return showTables(database);
}

function alterPolicy(call: Call, scope: string, name: string, kind: string, policy: string | undefined): Result {
  getPolicyOwner(call, scope, name).policies[kind as PolicyKind] = policy && readJson(readString(policy));
  return showPolicy(call, scope, name, kind);
}

function mergePolicy(call: Call, scope: string, name: string, kind: string, policy: string): Result {
  const { policies } = getPolicyOwner(call, scope, name);
  policies[kind as PolicyKind] = Object.assign({}, policies[kind as PolicyKind], readJson(readString(policy)));
  return showPolicy(call, scope, name, kind);
}

const UNIT_SECONDS: Record<string, bigint> = { d: 86_400n, h: 3600n, m: 60n, s: 1n };

const formatPeriod = (count: string, unit: string): string =>
  formatTimespan(BigInt(count) * UNIT_SECONDS[unit] * 10_000_000n);

function alterCaching(call: Call, scope: string, name: string, count: string, unit: string): Result {
  const span = { Value: formatPeriod(count, unit) };
  getPolicyOwner(call, scope, name).policies.caching = { DataHotSpan: span, IndexHotSpan: span };
  return showPolicy(call, scope, name, 'caching');
}

function mergeRetention(
  call: Call,
  scope: string,
  name: string,
  count: string | undefined,
  unit: string,
  recoverability: string | undefined,
): Result {
  const policy = {
    SoftDeletePeriod: count && formatPeriod(count, unit),
    Recoverability: recoverability && (recoverability === 'enabled' ? 'Enabled' : 'Disabled'),
  };
  return mergePolicy(call, scope, name, 'retention', JSON.stringify(JSON.stringify(policy)));
}

function createView(call: Call, name: string, source: string, query: string): Result {
  call.database.views.set(readName(name), { source: call.database.table(readName(source)).name, query: query.trim() });
  return runShowCommand(call, 'materialized-views');
}

function dropView(call: Call, name: string): Result {
  if (!call.database.views.delete(readName(name))) throw createNotFoundError('MaterializedView', readName(name));
  return runShowCommand(call, 'materialized-views');
}

function cancelOperation({ service }: Call, id: string): Result {
  const operation = service.operations.find(id);
  if (!operation) throw new KustoError(400, `Operation '${id}' was not found.`);
  if (operation.ending && service.settings.cancelEndedOperation === 'refused')
    throw new KustoError(400, `Operation '${id}' has ended and cannot be canceled.`);
  const outcome = operation.cancel && !operation.ending ? 'Cancelled successfully' : 'Cancel failed';
  operation.cancel?.();
  const row = [id, operation.kind, formatMilliseconds(operation.startedOn), outcome, ''];
  return createResult(
    {
      OperationId: 'guid',
      Operation: 'string',
      StartedOn: 'datetime',
      CancellationState: 'string',
      ReasonPhrase: 'string',
    },
    [row],
  );
}

const COMMANDS: [RegExp, (call: Call, ...captures: string[]) => Result | Promise<Result>][] = [
  [compilePattern(String.raw`\.show REST`), runShowCommand],
  [compilePattern(String.raw`\.(set-or-)?append (async )?NAME(?: with~\(LIST\))?~<\|REST`), setOrAppend],
  [compilePattern(String.raw`\.ingest inline into table NAME(?: with~\(LIST\))?~<\|[\x20\t]*REST`), runInlineIngestion],
  [compilePattern(String.raw`\.update (async )?table NAME delete NAME append NAME~<\|REST`), runUpdateCommand],
  [compilePattern(String.raw`\.delete (async )?table NAME records~<\|REST`), deleteRecords],
  [compilePattern(String.raw`\.create(-merge)? table NAME~\(LIST\)`), createTable],
  [compilePattern(String.raw`\.drop table NAME( ifexists)?`), dropTable],
  [compilePattern(String.raw`\.create materialized-view NAME on table NAME~\{REST\}`), createView],
  [compilePattern(String.raw`\.drop materialized-view NAME`), dropView],
  [compilePattern(String.raw`\.alter (table|database) NAME policy ${POLICY_KINDS} STRING`), alterPolicy],
  [compilePattern(String.raw`\.alter (table|database) NAME policy caching hot~=~(\d+)([dhms])`), alterCaching],
  [compilePattern(String.raw`\.alter-merge (table|database) NAME policy ${POLICY_KINDS} STRING`), mergePolicy],
  [
    compilePattern(
      String.raw`\.alter-merge (table|database) NAME policy retention(?= )(?: softdelete~=~(\d+)([dhms]))?(?: recoverability~=~(enabled|disabled))?`,
    ),
    mergeRetention,
  ],
  [
    compilePattern(String.raw`\.create-or-alter function (?:with~\(LIST\)~)?NAME~\(LIST\)~\{REST\}`),
    createOrAlterFunction,
  ],
  [compilePattern(String.raw`\.drop function NAME( ifexists)?`), dropFunction],
  [compilePattern(String.raw`\.delete (table|database) NAME policy ${POLICY_KINDS}`), alterPolicy],
  [compilePattern(String.raw`\.cancel operation GUID(?: with~\(~reason~=~STRING~\))?`), cancelOperation],
];

export async function runCommand(call: Call): Promise<Result> {
  for (const [shape, handler] of COMMANDS) {
    const match = shape.exec(call.text);
    if (match) return handler(call, ...match.slice(1));
  }
  throw createUnsupportedError(call.text);
}
