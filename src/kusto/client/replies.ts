// The rows that each call expects. Anything else is an unreadable reply.
import * as z from 'zod';
import type { Column } from '../../kql/analysis/columns.ts';
import { isGuid } from '../../kql/commands/commands.ts';
import type { Fingerprint } from '../../kql/commands/comparison.ts';
import { getLogFields } from '../../kql/commands/log.ts';
import { DAY, HOUR, MINUTE, SECOND } from '../../model/time/duration.ts';
import type { CommandEntry, LedgerEntry, PatchEntry } from '../../model/ledger/log.ts';
import type { DataOperation, StoredFunction, TableDetails } from '../../model/ledger/rows.ts';
import { LANES } from '../../model/api/status.ts';
import type { Command, Operation } from '../port.ts';

/** Null becomes '', but a missing column is an error. */
const text = z
  .string()
  .nullable()
  .transform((value) => value ?? '');
const id = z.string().toLowerCase().refine(isGuid, 'expected a GUID');
const count = z.int().nonnegative();
const flag = z.literal([true, false, 0, 1]).transform(Boolean);
const typeName = z.string().regex(/^\w+$/);
const time = z
  .string()
  .transform(Date.parse)
  .refine((ms) => !Number.isNaN(ms), 'expected a datetime');
const timespan = z
  .string()
  .transform((value) => {
    const [, days = 0, hours, minutes, seconds = 0] = /^(?:(\d+)\.)?(\d+):(\d+)(?::([\d.]+))?$/.exec(value) ?? [];
    return Math.round(Number(days) * DAY + Number(hours) * HOUR + Number(minutes) * MINUTE + Number(seconds) * SECOND);
  })
  .refine((ms) => !Number.isNaN(ms), 'expected a timespan');
const orZero = (schema: z.ZodType<number>): z.ZodType<number> => schema.nullable().transform((value) => value ?? 0);

function json<Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema>> {
  const parse = (value: string, context: z.RefinementCtx): unknown => {
    try {
      return JSON.parse(value || 'null');
    } catch {
      context.addIssue('expected JSON');
      return z.NEVER;
    }
  };
  return text.transform(parse).pipe(schema);
}

const retention = json(z.object({ SoftDeletePeriod: timespan.nullish() }).nullable());
const lookback = z.object({ Kind: z.string(), CustomPeriod: timespan.nullish() });

export const ROWS = {
  any: z.record(z.string(), z.unknown()),
  sent: z.object({ OperationId: id }),
  operation: z
    .object({
      OperationId: id,
      Operation: text,
      StartedOn: time,
      State: z.string().min(1),
      Status: text,
      // The documentation does not list this column.
      ShouldRetry: z.unknown().optional(),
    })
    .transform((row): Operation => ({
      id: row.OperationId,
      name: row.Operation,
      startedOn: row.StartedOn,
      state: row.State,
      reason: row.Status,
      shouldRetry: Boolean(Number(row.ShouldRetry)),
    })),
  // This log does not say whether a retry could work, so only bad input counts as final.
  command: z
    .object({ ClientActivityId: text, StartedOn: time, State: z.string().min(1), FailureReason: text })
    .transform((row): Command => ({
      clientRequestId: row.ClientActivityId,
      startedOn: row.StartedOn,
      state: row.State,
      reason: row.FailureReason,
      shouldRetry: row.State !== 'BadInput',
    })),
  dataOperation: z
    .object({
      Timestamp: time,
      Database: z.string().min(1).toLowerCase(),
      Table: z.string(),
      ClientActivityId: z.string(),
      OperationKind: z.string(),
      RowCount: count,
      Duration: orZero(timespan),
      TotalCpu: orZero(timespan),
    })
    .transform((row): DataOperation & { database: string } => ({
      database: row.Database,
      replaces: row.OperationKind === 'DataUpdate',
      clientRequestId: row.ClientActivityId,
      table: row.Table,
      endedAt: row.Timestamp,
      rows: row.RowCount,
      durationMs: row.Duration,
      cpuMs: row.TotalCpu,
    })),
  databaseAliases: z
    .object({ DatabaseName: z.string(), PrettyName: z.string().nullish(), DatabaseId: z.string().nullish() })
    .transform((row) => Object.values(row).flatMap((alias) => (alias ? alias.toLowerCase() : []))),
  capacity: z.object({ Total: z.number(), Consumed: z.number() }),
  count: z.object({ Count: count }),
  tags: z.object({ Tags: text }),
  tagSize: z.object({ MaxCreatedOn: time, Size: count }),
  column: z
    .object({ ColumnName: z.string(), ColumnType: typeName })
    .transform((row): Column => ({ name: row.ColumnName, type: row.ColumnType })),
  // The documentation names no column.
  databaseSchema: z
    .record(z.string(), z.unknown())
    .transform((row) => Object.values(row)[0])
    .pipe(json(z.object({ Databases: z.record(z.string(), z.unknown()) })))
    .transform(({ Databases }) => Object.values(Databases)[0])
    .pipe(z.looseObject({ Tables: z.looseObject({}) })),
  schema: z
    .object({ Schema: json(z.object({ OrderedColumns: z.array(z.object({ Name: z.string(), CslType: typeName })) })) })
    .transform((row): Column[] =>
      row.Schema.OrderedColumns.map(({ Name, CslType }) => ({ name: Name, type: CslType })),
    ),
  tableDetails: z
    .object({ TableName: z.string(), TableId: z.string().min(1), RetentionPolicy: retention })
    .transform((row): TableDetails => ({
      name: row.TableName,
      id: row.TableId,
      retentionMs: row.RetentionPolicy?.SoftDeletePeriod ?? Infinity,
    })),
  named: z.object({ Name: z.string() }),
  storedFunction: z
    .object({ Name: z.string(), Parameters: text, Body: text })
    .transform((row): StoredFunction => ({ name: row.Name, parameters: row.Parameters, body: row.Body })),
  oldestRow: z.object({ Oldest: time.nullable() }),
  retention: z.object({ Policy: retention }),
  tagRetention: z.object({
    Policy: json(z.array(z.object({ TagPrefix: z.string(), RetentionPeriod: timespan })).nullable()),
  }),
  merge: z.object({ Policy: json(z.object({ Lookback: lookback.nullish() }).nullable()) }),

  bin: z.object({ Bin: time }),
  arrivalPart: z.discriminatedUnion('Part', [
    z.object({ Part: z.literal('Clock'), At: time }),
    z.object({ Part: z.literal('Bin'), At: time, Bin: time }),
    z.object({ Part: z.literal(['AnyRow', 'TimedRow']) }),
  ]),
  window: z.object({ Window: count }),
  matches: z.object({ Window: count, Rows: count, SharedRows: count }),

  ingested: z.object({ ExtentId: id, HasErrors: flag.nullish() }),
  logPart: z.discriminatedUnion('Part', [
    z.object({ Part: z.literal('Heartbeat'), At: time, Operator: text, Revision: orZero(z.number()) }),
    z.looseObject({ Part: z.literal('Ledger'), State: text }),
  ]),
  orphanCandidate: z.object({ Table: text, Writer: text, Namespace: text, Operator: text }),
  ledgerTable: z.object({ Table: text, Now: time }),
  loggedCommand: z.looseObject({ Kind: z.literal('Command'), ClientRequestId: text }),
  checkCost: z.object({ Subject: text, Cpu: orZero(timespan) }),
  cost: z.object({
    Table: text,
    Writer: text,
    IsBackfill: flag,
    Commands: count,
    Failures: count,
    Windows: orZero(z.number()),
    RowsWritten: orZero(z.number()),
    Duration: orZero(timespan),
    Cpu: orZero(timespan),
    LastAt: time,
  }),
};

export const FINGERPRINT: z.ZodType<Fingerprint> = z
  .object({
    Window: count,
    OldRows: count,
    NewRows: count,
    StrayRows: count,
    MinCopies: z.number(),
    MaxCopies: z.number(),
    DifferentPairs: count,
    DifferentMeans: count,
  })
  .transform((row) => ({
    window: row.Window,
    oldRows: row.OldRows,
    newRows: row.NewRows,
    strayRows: row.StrayRows,
    minCopies: row.MinCopies,
    maxCopies: row.MaxCopies,
    differentPairs: row.DifferentPairs,
    differentMeans: row.DifferentMeans,
  }));

const ruleEntry = {
  time,
  operator: z.string(),
  namespace: z.string(),
  name: z.string(),
  labels: json(z.record(z.string(), z.string())),
  table: z.string(),
  writer: z.string(),
};

const revisionEntry = {
  ...ruleEntry,
  kind: z.enum(['Ledger', 'Standby']),
  holder: z.string(),
  term: count,
  revision: count,
  released: flag,
  completeThrough: time.optional(),
  state: z.string(),
};

export const LEDGER_ENTRY: z.ZodType<LedgerEntry> = z.object({
  ...revisionEntry,
  claimedAt: time,
  queryHash: z.string(),
});

export const PATCH_ENTRY: z.ZodType<PatchEntry> = z.object({ ...revisionEntry, mode: z.literal('Patch') });

export const COMMAND_ENTRY: z.ZodType<CommandEntry> = z.object({
  ...ruleEntry,
  kind: z.literal('Command'),
  clientRequestId: z.string(),
  startTime: time,
  endTime: time,
  lane: z.enum(LANES),
  mode: z.enum(['Append', 'Replace']),
  outcome: z.enum(['written', 'failed']),
  windows: count,
  rows: count.optional(),
  rowsRemoved: count.optional(),
  durationMs: timespan.optional(),
  cpuMs: timespan.optional(),
  error: z.string().transform((error) => error || undefined),
});

/**
 * Anyone with ingest rights can write any row to the log, so a malformed row is skipped rather than failing the call.
 */
export function filterValidRows<Entry>(schema: z.ZodType<Entry>, rows: readonly Record<string, unknown>[]): Entry[] {
  return rows.flatMap((row) => schema.safeParse(getLogFields(row)).data ?? []);
}
