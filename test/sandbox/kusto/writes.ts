// What each writing command does to a table.
import { randomUUID } from 'node:crypto';
import type { Table } from './catalog.ts';
import type { Plan, Staged } from './engine.ts';
import { KustoError, createMemoryLimitError, createUnsupportedError } from './errors.ts';
import { type Column, type Result, createResult } from './results.ts';
import { NO_EXTENT, type Work, findThrottlingError, submitWrite } from './runs.ts';
import type { Call, Service, Write } from './service.ts';
import { readJson, readName, readProperties } from './text.ts';
import { parseMilliseconds } from './time.ts';
import { findDeclaredWindows } from './windows.ts';

function createWrite({ database, text, clientRequestId }: Call, kind: Write['kind'], table: string): Write {
  const outcome = { committed: false, rowsAdded: 0, rowsRemoved: 0 };
  const windows = findDeclaredWindows(text);
  return {
    kind,
    database: database.name,
    table,
    text,
    clientRequestId,
    tags: [],
    windows,
    window: windows.length > 0 ? { start: windows[0].start, end: windows[windows.length - 1].end } : undefined,
    receivedAt: Date.now(),
    ...outcome,
  };
}

/** Kusto matches by position and type, and ignores names. */
function checkSchema(query: Column[], table: Column[]): void {
  const types = (columns: Column[]) => columns.map(({ type }) => type).join(',');
  if (types(query) === types(table)) return;
  throw new KustoError(
    400,
    `Query schema does not match table schema. QuerySchema=('${types(query)}'), TableSchema=('${types(table)}')`,
  );
}

/** Whether `.runUpdateCommand` matches by name or by position is not documented, so both must agree. */
function checkNames(query: Column[], table: Column[]): void {
  const names = (columns: Column[]) => columns.map(({ name }) => name).join(',');
  if (names(query) === names(table)) return;
  throw new KustoError(400, `Update data: unexpected schema found. Expected (${names(table)}), got (${names(query)}).`);
}

async function commit(
  { settings }: Service,
  table: Table,
  staged: Staged,
  { tags, creationTime }: Pick<Write, 'tags' | 'creationTime'>,
): Promise<{ extentId?: string; rowsRemoved: number }> {
  const id = randomUUID();
  let rowsRemoved = 0;
  for (const [extentId, count] of await staged.commit(table, { id, tags }, settings.ingestionTimeLeadMs)) {
    table.removeRows(extentId, count);
    rowsRemoved += count;
  }
  // An empty result makes no extent, so it leaves no tag.
  if (staged.rowCount === 0) return { rowsRemoved };
  table.addExtent({ id, tags, createdOn: creationTime ?? Date.now(), rowCount: staged.rowCount });
  return { extentId: id, rowsRemoved };
}

/** It is not a `Write`: it has no run time and bypasses write faults, though it may need a free slot. */
export async function runInlineIngestion(
  { service, database, direct }: Call,
  name: string,
  properties: string | undefined,
  data: string,
): Promise<Result> {
  const { format = 'csv', tags, ...others } = readProperties(properties);
  if (format !== 'csv' || Object.keys(others).length > 0)
    throw createUnsupportedError(`.ingest inline with (${properties})`);
  const table = database.table(readName(name));
  const throttlingError = findThrottlingError(service, 'DataIngestPush');
  if (throttlingError && service.settings.inlineIngestionTakesSlot && !direct) throw throttlingError;
  const extent = { tags: readTags(tags) };
  const { extentId } = await commit(service, table, await service.engine.load(table.columns, data), extent);
  return createResult(
    { ExtentId: 'guid', ItemLoaded: 'string', Duration: 'timespan', HasErrors: 'bool', OperationId: 'guid' },
    extentId || service.settings.emptyWriteResult === 'zero-extent-id'
      ? [[extentId ?? NO_EXTENT, 'inproc', '00:00:00', false, randomUUID()]]
      : [],
  );
}

function readTags(json = '[]'): string[] {
  const tags = readJson(json);
  if (Array.isArray(tags) && tags.every((tag) => typeof tag === 'string')) return tags;
  throw new KustoError(400, `Expected a JSON array of strings: ${json}`);
}

export function setOrAppend(
  call: Call,
  creates: string | undefined,
  async: string | undefined,
  name: string,
  properties: string | undefined,
  query: string,
): Promise<Result> {
  const { service, database } = call;
  const { tags, ingestIfNotExists, creationTime, extend_schema: extendSchema, ...others } = readProperties(properties);
  if (Object.keys(others).length > 0)
    throw createUnsupportedError(`the ingestion property ${Object.keys(others).join(', ')}`);
  const guards = readTags(ingestIfNotExists).map((key) => `ingest-by:${key}`);
  const write = createWrite(call, creates ? 'TableSetOrAppend' : 'TableAppend', readName(name));
  write.tags = readTags(tags);
  if (creationTime) write.creationTime = parseMilliseconds(creationTime);

  return submitWrite(call, write, Boolean(async), async () => {
    if (!creates) database.table(write.table);
    const plan = await service.engine.plan({ text: query, database, catalog: service.catalog });
    return async () => {
      const table = await database.ensureTable(
        write.table,
        plan.columns,
        call.direct ? 0 : service.settings.createTableMs,
      );
      const hit = guards.find((tag) => table.extentsTagged(tag).length > 0);
      if (hit) return { tagHit: hit };
      if (extendSchema === 'true') table.mergeColumns(plan.columns.slice(table.columns.length));
      checkSchema(plan.columns, table.columns);
      const work = await stage(service, write, table, plan);
      return service.settings.overlappingTagWrites === 'both' ? work : recheckTags(work, table, guards, write.tags);
    };
  });
}

type StagedWork = Extract<Work, { commit: unknown }>;

/** Makes the check of `guards` atomic with the commit, so that only one of two overlapping writes commits. */
function recheckTags(work: StagedWork, table: Table, guards: string[], tags: string[]): StagedWork {
  return {
    ...work,
    findTagHit: () => guards.find((tag) => table.committingTags.has(tag) || table.extentsTagged(tag).length > 0),
    async commit() {
      for (const tag of tags) table.committingTags.add(tag);
      try {
        await work.commit();
      } finally {
        for (const tag of tags) table.committingTags.delete(tag);
      }
    },
  };
}

/** Only the command's own `set maxmemoryconsumptionperiterator` limits it. A cell counts as 8 bytes. */
async function stageWithinMemoryLimit(plan: Plan, command: string): Promise<Staged> {
  const limitBytes = Number(/\bset maxmemoryconsumptionperiterator\s*=\s*(\d+)/.exec(command)?.[1] ?? Infinity);
  const staged = await plan.stage();
  if (staged.rowCount * plan.columns.length * 8 <= limitBytes) return staged;
  await staged.discard();
  throw createMemoryLimitError(limitBytes);
}

async function stage(
  service: Service,
  write: Write,
  table: Table,
  plan: Plan,
  onEnd = (): void => {},
): Promise<StagedWork> {
  const staged = await stageWithinMemoryLimit(plan, write.text).catch((error: unknown) => {
    onEnd();
    throw error;
  });
  return {
    async commit() {
      const { extentId, rowsRemoved } = await commit(service, table, staged, write).finally(onEnd);
      Object.assign(write, { extentId, rowsAdded: staged.rowCount, rowsRemoved, committed: true });
    },
    discard: () => staged.discard().finally(onEnd),
  };
}

export function runUpdateCommand(
  call: Call,
  async: string | undefined,
  name: string,
  removed: string,
  appended: string,
  lets: string,
): Promise<Result> {
  const { service, database } = call;
  const write = createWrite(call, 'TableUpdate', readName(name));
  return submitWrite(call, write, Boolean(async), async () => {
    const table = database.table(write.table);
    const plan = await service.engine.plan({
      text: lets,
      database,
      catalog: service.catalog,
      append: appended,
      remove: { rows: removed, from: table, rejectsTableFunction: !service.settings.updateAcceptsTableFunction },
    });
    return () => {
      checkSchema(plan.columns, table.columns);
      checkNames(plan.columns, table.columns);
      if (call.direct || service.settings.concurrentUpdates === 'independent')
        return stage(service, write, table, plan);
      if (table.updating)
        throw new KustoError(400, `There is another operation currently working on the extents of '${table.name}'.`);
      table.updating = true;
      return stage(service, write, table, plan, () => (table.updating = false));
    };
  });
}

export function deleteRecords(call: Call, async: string | undefined, name: string, query: string): Promise<Result> {
  const { service, database } = call;
  const write = createWrite(call, 'TableRecordsDelete', readName(name));
  return submitWrite(call, write, Boolean(async), async () => {
    const table = database.table(write.table);
    const plan = await service.engine.plan({
      text: '',
      database,
      catalog: service.catalog,
      remove: { rows: query, from: table },
    });
    return () => stage(service, write, table, plan);
  });
}
