import * as z from 'zod';
import { ON_EXISTING } from './spec.ts';
import { migrateStatus } from '../ledger/stored-status.ts';
import type { Grid } from '../time/grid.ts';
import { isTimeZone } from '../time/time-zone.ts';
import { formatTime, parseBound, RFC_3339 } from '../time/time.ts';

// Times are RFC 3339 in the API and milliseconds since 1970 in the program.
const time = z.codec(z.string(), z.number(), {
  // Date.parse alone would accept non-standard formats.
  decode: (text) => (RFC_3339.test(text.toUpperCase()) ? Date.parse(text) : NaN),
  encode: formatTime,
});
// adx-mon stores some times as free text, which may be empty.
const looseTime = z.codec(z.string().nullable(), z.number(), {
  decode: (text) => parseBound(text ?? '') ?? 0,
  encode: formatTime,
});
const count = z.int().min(0);
const bounds = { startTime: time.describe('Inclusive.'), endTime: time.describe('Exclusive.') };
const ranges = z.array(z.object(bounds));

const gridDocument = z
  .object({
    lengthMs: z.int().min(1).optional(),
    months: z.int().min(1).optional(),
    offsetMonths: z.int().optional(),
    offsetMs: z.int().optional(),
    timeZone: z.string().refine(isTimeZone).optional(),
  })
  .refine(({ lengthMs, months }) => (lengthMs === undefined) !== (months === undefined));
const grid = z.codec(gridDocument, z.custom<Grid>(), {
  decode: (document) => (Object.keys(document).length === 1 ? (document.lengthMs ?? document) : document) as Grid,
  encode: (value) => (typeof value === 'number' ? { lengthMs: value } : value),
});

const versionSchema = z.object({
  id: z.string().describe('A digest of specId and functions.'),
  specId: z.string().describe('A digest of the grid, the query and history.revision.'),
  functions: z.string().optional().describe('A digest of the stored functions that the body calls.'),
  grid,
  selector: z
    .object({ timeColumn: z.string(), labels: z.array(z.tuple([z.string(), z.string()])) })
    .optional()
    .describe("The columns that find one window's rows. Absent if only a replaceWhere can."),
});

export const LANES = ['live', 'catch-up', 'backfill'] as const;

const conditionSchema = z.object({
  type: z.string(),
  status: z.enum(['True', 'False', 'Unknown']),
  reason: z.string().optional(),
  message: z.string().optional(),
  lastTransitionTime: z.string().optional(),
  observedGeneration: z.int().optional(),
});

const attemptSchema = z.object({
  id: z.string().describe('Sent to Kusto at the start of the client request id.'),
  lane: z.enum(LANES),
  kind: z
    .enum(['Append', 'Replace', 'Inherited', 'Lost'])
    .describe(
      'Inherited is a write that adx-mon began. Lost stands for any writes whose claims this status does not hold.',
    ),
  ...bounds,
  tag: z.string().optional().describe('Names the writer and the range. An Append carries it as its ingest-by tag.'),
  claimedAt: time,
  sendBy: time.describe('The claimant sends nothing after this time.'),
  operationId: z.string().optional(),
  request: z.int().optional().describe('The firstGeneration of the backfill request that this belongs to.'),
  tries: count.optional().describe('Earlier failed attempts of this backfill window.'),
  windows: count.optional().describe('Windows in the range, if more than one.'),
  repair: z.boolean().optional().describe('The attempt repairs a stale range.'),
  version: z.string().optional().describe('The id of the version that the attempt writes.'),
  hasOldInput: z
    .boolean()
    .optional()
    .describe('Since it was claimed, its input was rewritten or a recompute of its range was accepted.'),
  indivisible: z
    .boolean()
    .optional()
    .describe('Its windows replace one window of an earlier grid, so it is never split.'),
  removes: count.optional().describe('The number of rows that a Replace matched when it was checked.'),
  adds: count.optional().describe('The number of rows that its query returned when it was checked.'),
  unknown: z
    .enum(['PartiallySucceeded', 'NeverEnded', 'NoTrace', 'CannotLookUp'])
    .optional()
    .describe('Why the outcome cannot be known. The resolve annotation settles it.'),
});

const failureSchema = z.object({
  ...bounds,
  lane: z.enum(['live', 'backfill']),
  reason: z.string(),
  tries: count.describe('Consecutive failures. 0 means that the range can be retried immediately.'),
  nextTry: time,
});

const backfillSchema = z.object({
  requestId: z.string().default(''),
  phase: z.string().default('Pending').describe('Pending, Running, Completed or Failed.'),
  message: z.string().optional(),
  progress: z.string().optional().describe('Windows completed or skipped, out of the total.'),
  observedGeneration: z.int().optional().describe('The generation that the request is pinned to.'),
  firstGeneration: z
    .int()
    .optional()
    .describe(
      'Distinguishes this request from earlier ones. It is at least the generation at which the request began.',
    ),
  specHash: z.string().optional().describe('A digest of the fields that decide which rows are written.'),
  onExisting: z.enum(ON_EXISTING).optional(),
  startedAt: time.optional(),
  nextWindowStart: looseTime.optional().describe('The first window not yet submitted or skipped.'),
  totalWindows: count.optional(),
  submittedWindows: count.optional().describe('Retries included.'),
  completedWindows: count.optional(),
  skippedWindows: count.optional(),
  retriedWindows: count.optional(),
  keptWindows: count
    .optional()
    .describe('Windows whose old rows Replace kept, because their source may have lost rows.'),
  keptRanges: ranges.optional().describe('The first ranges of keptWindows.'),
  occupiedWindows: count.optional().describe('Those of skippedWindows that contain rows which no ledger accounts for.'),
  expiredWindows: count.optional().describe("Those of skippedWindows that are past their source's retention."),
  widenedRange: z.object(bounds).optional().describe('The range of a Replace, widened to the edges of earlier grids.'),
  failedWindows: count.optional().describe('Windows that failed with a permanent Kusto error.'),
  failedRanges: ranges.optional().describe('The first ranges of failedWindows.'),
  latestFailedRanges: ranges.optional().describe('The last ranges of failedWindows, while the request runs.'),
  failure: z.string().optional().describe("Kusto's reason for the first of failedWindows."),
  waitingFor: z.string().optional().describe('What blocks the request.'),
  warning: z.string().optional(),
  ending: z
    .enum(['Completed', 'Failed'])
    .optional()
    .describe('The phase to report once the log holds the end of the request.'),
  estimatedCompletionTime: time.optional(),
  activeOperations: z
    .array(z.object({ operationId: z.string().default(''), startTime: looseTime, endTime: looseTime }))
    .optional()
    .describe('Unsettled commands of this request. The id is empty until it has been saved, and while a retry waits.'),
});

const historySchema = z.object({
  progress: z.string().optional().describe('How many windows are left to fill or rewrite, or Complete.'),
  pendingWindows: count.optional().describe('That number.'),
  from: time.describe("spec.history.from, on the rule's grid."),
  goalId: z.string().describe('A digest of the fields of the spec that done and failed apply to.'),
  done: ranges.default([]).describe('Ranges that a run has processed, but had to leave as they were.'),
  failed: z
    .object({ ranges, reason: z.string(), nextTry: time })
    .optional()
    .describe('Ranges whose run failed, with the latest reason.'),
  serial: z.int().optional().describe('Identifies the latest run in attempts. It is negative.'),
  range: z.object(bounds).optional().describe('The range of the current run.'),
  run: backfillSchema
    .optional()
    .describe('The backfill that works on the goal now, with the fields of status.backfill.'),
});

const ledgerSchema = z.object({
  database: z.string(),
  table: z.string(),
  liveFrom: time.describe('The start of the range that live windows must cover.'),
  phase: z
    .enum(['Acquiring', 'Fencing', 'Active'])
    .optional()
    .describe('Acquiring claims a new term in the log. Fencing waits for the commands of earlier terms to end.'),
  termCause: z
    .enum(['Opened', 'TakenOver', 'LogAhead', 'HeldTwice', 'TableRecreated', 'Merged', 'UnknownTags', 'Upgraded'])
    .optional()
    .describe('Why the current term began or, while Acquiring, why a new term is required.'),
  writer: z.string().optional().describe('Names the ledger in tags and in the log. No edit changes it.'),
  mergedInto: z.string().optional().describe('The writer of the ledger that continues this one, once it is released.'),
  mergedWriters: z.array(z.string()).optional().describe('The writers of the ledgers that this one continues.'),
  version: versionSchema
    .extend({ since: time.optional().describe('Commands before this time may be of another version.') })
    .optional()
    .describe('The current version. It wrote all coverage that status.versions does not list.'),
  firstSpecId: z.string().optional().describe('The specId of the first version, which adx-mon may have run too.'),
  inheritedGrid: grid.optional().describe('The grid of inherited time, once the interval has been edited.'),
  wasEdited: z.boolean().optional().describe('The spec has had more than one version.'),
  sources: z.array(z.string()).optional().describe("For each source table, digests of its name and of Kusto's id."),
  delayMs: count.optional().describe('The ingestionDelay when the spec was last read.'),
  earlierDelay: z
    .object({ delayMs: count, before: time })
    .optional()
    .describe('The shortest ingestionDelay with which the time before an edit may have been written.'),
  tableId: z.string().optional().describe("Kusto's id of the table, which changes if it is dropped."),
  queryHash: z
    .string()
    .optional()
    .describe('A digest of the grid and the query, by which a renamed rule finds the ledger.'),
  holder: z.string().optional().describe('The UID of the rule that acquired the ledger.'),
  term: count.optional().describe('Incremented each time that the ledger is acquired.'),
  claimedAt: time.optional().describe('When this term began.'),
  revision: count.optional().describe('Incremented on each write, so that the log shows when a status is behind.'),
  hasStandby: z.boolean().optional().describe('A rule in another cluster may take the ledger over.'),
  openedAt: time.optional().describe('Nothing in the table was written by this ledger before this time.'),
  earliestLiveFrom: time
    .optional()
    .describe('liveFrom may move back to this time, to join a backfill or new coverage of upstream rules.'),
  probeBefore: time
    .optional()
    .describe(
      'When the term became Active, or the query was last edited. Windows that start earlier are probed first.',
    ),
  droppedAt: time
    .optional()
    .describe('When a drop of the table was detected. Earlier row counts may refer to the dropped table.'),
  unknownSince: time.optional().describe("Writes since this time may be missing, until Kusto's record has been read."),
  ignoresLateRows: z.boolean().optional().describe('lateRows.action was Ignore when the spec was last read.'),
  watchedThrough: time.optional().describe('Source rows that were ingested before this time have been checked.'),
  lateRowsCursor: z
    .object({ through: time, before: time })
    .optional()
    .describe('How far the result of one late-row check has been queued, if it did not fit unchecked.'),
  failedCommands: count.optional().describe('Incremented when a command fails, after which the table is probed again.'),
  marks: count.optional().describe('Incremented when the result of a comparison has been applied.'),
});

export const statusSchema = z.object({
  observedGeneration: z
    .int()
    .optional()
    .describe('The generation that the conditions describe; -1 until the operator has seen the rule.'),
  conditions: z
    .array(conditionSchema)
    .default([])
    .describe(
      'Ready, Reconciling, Stalled, Backfill, History, Criteria, BodyMistake, LateRowsUnwatched, SourceExpired, TableUnwatched, LogFailing, SpecRecorded, and those that adx-mon reads.',
    ),
  ledger: ledgerSchema.optional().describe('The table that coverage, attempts and failures describe.'),
  standby: z
    .object({
      writer: z.string(),
      holder: z.string(),
      database: z.string().optional(),
      table: z.string().optional(),
      answer: z.string().optional().describe('The ledger annotation when the rule last joined this ledger.'),
    })
    .optional()
    .describe('The ledger that this rule waits for, and the rule that holds it.'),
  runsOn: z
    .object({ endpoint: z.string(), labels: z.record(z.string(), z.string()) })
    .optional()
    .describe("The rule's Kusto cluster, and the operator's cluster labels."),
  completeThrough: time.optional().describe('No live window before this time is pending.'),
  coverage: ranges.default([]).describe('Merged, disjoint time ranges known to be written.'),
  inherited: ranges.default([]).describe('Ranges from other writers, such as adx-mon: not pending, and not verified.'),
  skipped: ranges
    .default([])
    .describe('Ranges that were skipped, as while the table was disabled. They can be backfilled.'),
  expired: ranges.default([]).describe("Skipped ranges that were past their source's retention."),
  versions: z
    .array(
      versionSchema.partial().extend({
        mayBeCurrent: z.boolean().optional().describe('The version is unknown, and the rule has not changed since.'),
        watchedThrough: time
          .optional()
          .describe('Later rows were compared under another version. A revert checks them again.'),
        ranges,
      }),
    )
    .default([])
    .describe('The ranges of each earlier version. An entry with no id is of an unknown version.'),
  outdated: ranges.default([]).describe('Ranges that an earlier version wrote. That is normal after an edit.'),
  outdatedWindows: count.optional().describe('How many windows are outdated.'),
  recreatedSource: z
    .object({ detectedAt: time, ranges })
    .optional()
    .describe('The time whose rows, if any, were computed from a source table that has since been dropped.'),
  stale: ranges.default([]).describe('Written windows that no longer equal the query.'),
  staleWindows: count.optional().describe('How many windows are stale.'),
  lateBySeconds: count.optional().describe('The maximum delay of late rows after the end of their window.'),
  unchecked: ranges
    .default([])
    .describe('Written windows whose source has changed, and that have yet to be compared with the table.'),
  recheck: ranges.default([]).describe('Unchecked ranges that changed again, possibly during their comparison.'),
  repairs: z
    .array(
      z.object({
        ...bounds,
        request: z.string().optional().describe('The id of the recompute request.'),
        acceptLoss: z.boolean().optional(),
      }),
    )
    .default([])
    .describe('Stale ranges that are about to be replaced.'),
  repairProblem: z
    .object({ reason: z.string(), tries: count, nextTry: time })
    .optional()
    .describe('Why the last repair did not succeed.'),
  upstreams: z
    .array(
      z.object({
        rule: z.string().describe('As namespace/name.'),
        table: z.string().optional(),
        isInferred: z.boolean().optional().describe('It writes a table that the body reads, and is not in dependsOn.'),
        beforeMs: count.optional().describe('How far before its start a window reads that table.'),
        afterMs: count.optional().describe('How far after its end.'),
      }),
    )
    .default([])
    .describe('The rules that this rule waits for.'),
  blockedBy: z.string().optional().describe('The rule at the root of the chain, while a window waits for its input.'),
  pendingInput: z
    .object({ rule: z.string(), ranges })
    .optional()
    .describe('Written windows whose input a rule up the chain has yet to rewrite, and the first such rule.'),
  staleInput: z
    .object({ rule: z.string(), ranges })
    .optional()
    .describe('Written windows whose input is stale in a rule up the chain, and the first such rule.'),
  changes: z
    .array(z.object({ ...bounds, sequence: count }))
    .default([])
    .describe('The latest rewritten ranges, for dependents to read.'),
  changedInputs: ranges.default([]).describe('Written windows whose input an upstream rule has since rewritten.'),
  seenChanges: z
    .array(z.object({ writer: z.string(), sequence: count }))
    .default([])
    .describe("How far each upstream rule's changes have been read."),
  endedRequests: z
    .array(z.object({ id: z.string().describe('A digest of the request id.'), phase: z.string() }))
    .default([])
    .describe('The latest requests that have ended, and so never run again.'),
  lastRun: z
    .object({
      ...bounds,
      windows: count,
      rows: count,
      durationMs: count.optional(),
      cpuMs: count.optional(),
      rowsThrough: time.optional().describe('The end of the latest window that had rows.'),
    })
    .optional()
    .describe('The latest command that Kusto has reported on.'),
  attempts: z.array(attemptSchema).default([]).describe('Every unsettled write.'),
  failures: z.array(failureSchema).default([]).describe("Ranges that wait for a retry, with Kusto's reason."),
  backoff: z
    .object({ failedWindows: count, tries: count, nextTry: time })
    .optional()
    .describe('Counts consecutive failures of live windows. From five on, the whole rule waits for nextTry.'),
  columns: z
    .object({
      generation: z.int(),
      byPosition: z.boolean().optional().describe('adx-mon wrote the table, and its columns have yet to be matched.'),
      renamed: z
        .array(z.object({ from: z.string(), to: z.string() }))
        .optional()
        .describe('Result columns written under an older name.'),
      unfilled: z.array(z.string()).optional().describe('Table columns that the body no longer produces.'),
    })
    .optional()
    .describe("How the body's result was last matched to the table."),
  history: historySchema.optional().describe('Progress towards spec.history.'),
  backfill: backfillSchema.optional().describe('Progress of the current request.'),
});

export type Status = z.output<typeof statusSchema>;
export type StatusDocument = z.input<typeof statusSchema>;
export type Condition = z.output<typeof conditionSchema>;
export type Attempt = z.output<typeof attemptSchema>;
export type Failure = z.output<typeof failureSchema>;
export type BackfillStatus = z.output<typeof backfillSchema>;
export type HistoryStatus = z.output<typeof historySchema>;
export type Ledger = NonNullable<Status['ledger']>;
export type Version = z.output<typeof versionSchema>;
export type TermCause = NonNullable<Ledger['termCause']>;
export type Lane = (typeof LANES)[number];

/** Throws if the stored status is not one of ours or adx-mon's. */
export function decodeStatus(document: unknown): Status {
  return statusSchema.parse(migrateStatus(document ?? {}));
}

/** Keys are in schema order, so equal statuses serialize to equal JSON. Empty lists are omitted. */
export function encodeStatus(status: Status): StatusDocument {
  const entries = Object.entries(z.encode(statusSchema, status));
  return Object.fromEntries(entries.filter(([, value]) => !Array.isArray(value) || value.length > 0));
}
