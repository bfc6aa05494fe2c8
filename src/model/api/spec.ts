import * as z from 'zod';
import { LOG_TABLE } from '../ledger/log.ts';
import {
  DAY,
  DURATION_PATTERN,
  MONTHS_PATTERN,
  OFFSET_PATTERN,
  parseDuration,
  parseMonths,
  parseOffset,
  SECOND,
} from '../time/duration.ts';
import { parseTime } from '../time/time.ts';
import { isTimeZone, TIME_ZONE_PATTERN } from '../time/time-zone.ts';

export const MAX_IN_FLIGHT = 20;
/** For a command with a leg for each window. */
export const MAX_WINDOWS_PER_COMMAND = 200;
export const MAX_WINDOWS_PER_SCAN = 10_000_000;
/** One window of an earlier grid is replaced in one command. This fits a day of one-minute windows. */
export const MAX_WINDOWS_PER_REWRITE = 1500;
const LATE_ROWS_ACTIONS = ['Report', 'Repair', 'Ignore'] as const;
export type LateRowsAction = (typeof LATE_ROWS_ACTIONS)[number];
export const ON_EXISTING = ['Skip', 'Append', 'Replace'] as const;
export type OnExisting = (typeof ON_EXISTING)[number];

interface CelRule {
  rule: string;
  message: string;
  fieldPath?: string;
}

// zod's refinements do not reach the CRD, so each has a CEL equivalent with the same message.
const cel = (...rules: CelRule[]): { 'x-kubernetes-validations': CelRule[] } => ({ 'x-kubernetes-validations': rules });

function duration(leastSeconds: number, message: string): { valid: (text: string) => boolean; rule: CelRule } {
  // CEL's duration() supports neither d nor w; the operator validates the values that this accepts.
  const wholeSeconds = `duration(self) >= duration('${leastSeconds}s') && (timestamp(0) + duration(self)).getMilliseconds() == 0`;
  const days = leastSeconds > 0 ? "self.matches('[1-9]')" : 'true';
  const unset = leastSeconds === 0 ? "self == '' || " : '';
  return {
    rule: {
      rule: `${unset}self.matches('${DURATION_PATTERN}') && (self.matches('[dw]') ? ${days} : ${wholeSeconds})`,
      message,
    },
    valid: (text) => {
      const ms = parseDuration(text) ?? NaN;
      return (text === '' && leastSeconds === 0) || (ms >= leastSeconds * SECOND && ms % SECOND === 0);
    },
  };
}

const interval = duration(
  1,
  'must be a duration of whole seconds, at least 1s, such as 90s, 1h30m or 1d, or months, such as 1mo',
);
const TIME_ZONE = {
  // getHours() fails for a zone that the API server does not know.
  rule: `self == '' || self.matches('${TIME_ZONE_PATTERN}') && timestamp(0).getHours(self) >= 0`,
  message: 'must be a known IANA time zone, such as Europe/Oslo or UTC',
};
const OFFSET = {
  rule: `self == '' || self.matches('${OFFSET_PATTERN}') && (self.matches('[dwo]') || (timestamp(0) + duration(self)).getMilliseconds() == 0)`,
  message: 'must be a duration of whole seconds or months, such as 6h, -1d or 1mo',
};
const OFFSET_FITS = {
  rule: "!has(self.offset) || (self.interval.endsWith('mo') ? !self.offset.matches('^[-+]?0*(2[89]|[3-9][0-9]|[1-9][0-9]{2,})d') : !self.offset.endsWith('mo'))",
  message: 'must be months or under 28d if the interval is months, and a duration if it is not',
  fieldPath: '.offset',
};
const ingestionDelay = duration(0, 'must be a duration of whole seconds, such as 0s, 90s or 10m');
const NOT_BLANK = { rule: "self.matches('[^[:space:]]')", message: 'must not be blank' };
const within = duration(1, 'must be a duration of whole seconds, at least 1s, such as 12h or 3d');
const NOT_THE_LOG = {
  rule: `!self.matches(r'^[^[:alnum:]_]*${LOG_TABLE}[^[:alnum:]_]*$')`,
  message: `must not be ${LOG_TABLE}, which is the operator's own`,
};
export const NOT_A_COMMAND = {
  rule: String.raw`!self.matches(r'^(\s|\x{FEFF}|//[^\n]*\n)*[.]')`,
  message: 'must be a query, not a management command',
};

const ONLY_WITH_REPLACE = 'is allowed only with onExisting: Replace';
const REPLACE_CANNOT_BACKDATE = 'cannot be used with onExisting: Replace, because .update cannot set a creation time';

const entityName = (description: string, ...rules: CelRule[]): z.ZodString =>
  z
    .string()
    .max(1024)
    .refine((name) => name.trim() !== '', NOT_BLANK.message)
    .meta({ description, ...cel(NOT_BLANK, ...rules) });

const time = (description: string): z.ZodString =>
  z
    .string()
    .refine((text) => parseTime(text) !== undefined, 'must be an RFC 3339 time, such as 2026-01-01T00:00:00Z')
    .meta({ description, format: 'date-time' });

export const backfillSchema = z
  .object({
    requestId: z.string().min(1).max(253).describe('Names this request. The same id resumes; a new id starts afresh.'),
    startTime: time("Start of the range, inclusive. It must lie on the rule's grid."),
    endTime: time("End of the range, exclusive. It must lie on the rule's grid."),
    maxInFlight: z
      .int()
      .min(0)
      .max(MAX_IN_FLIGHT)
      .optional()
      .describe('Most commands running at once, up to 20. Unset or 0 means 1.'),
    onExisting: z
      .enum(ON_EXISTING)
      .optional()
      .describe(
        'What to do with windows already written: Skip them (the default), Append to them, or Replace their rows.',
      ),
    replaceWhere: z
      .string()
      .max(8192)
      .optional()
      .describe('With Replace: takes the place of spec.replaceWhere for this request.'),
    acceptLoss: z
      .boolean()
      .optional()
      .describe(
        'Also writes windows whose source may have lost rows. With Replace, also replaces rows under a materialized view, and rows that this rule did not write.',
      ),
    backdate: z
      .boolean()
      .optional()
      .describe(
        "Sets each extent's creation time to its window's start, so that retention and caching treat old summaries as old.",
      ),
  })
  .refine((request) => request.onExisting === 'Replace' || !request.replaceWhere, {
    message: ONLY_WITH_REPLACE,
    path: ['replaceWhere'],
  })
  .refine((request) => !(request.onExisting === 'Replace' && request.backdate), {
    message: REPLACE_CANNOT_BACKDATE,
    path: ['backdate'],
  })
  .meta({
    description: 'Runs the rule over a range of history. Removing the block cancels the request.',
    ...cel(
      {
        rule: "(has(self.onExisting) && self.onExisting == 'Replace') || !has(self.replaceWhere) || self.replaceWhere == ''",
        message: ONLY_WITH_REPLACE,
        fieldPath: '.replaceWhere',
      },
      {
        rule: "!(has(self.onExisting) && self.onExisting == 'Replace' && has(self.backdate) && self.backdate)",
        message: REPLACE_CANNOT_BACKDATE,
        fieldPath: '.backdate',
      },
    ),
  });

const historySchema = z
  .object({
    from: time("Every window from this time on is written. It is moved forward to the rule's grid."),
    onChange: z
      .enum(['Keep', 'Rewrite'])
      .optional()
      .describe(
        'Keep (the default) leaves written windows as they are. Rewrite replaces them after an edit, and when an upstream rule rewrites their input.',
      ),
    revision: z
      .int()
      .min(0)
      .optional()
      .describe('Part of the version. Raise it when a lookup table or a stored function has changed.'),
    maxInFlight: z
      .int()
      .min(0)
      .max(MAX_IN_FLIGHT)
      .optional()
      .describe('Most commands that fill history at once, up to 20. Unset or 0 means 1.'),
  })
  .describe('A standing goal: the table holds every window from a given time on.');

const lateRowsSchema = z
  .object({
    action: z
      .enum(LATE_ROWS_ACTIONS)
      .optional()
      .describe(
        'Report (the default) lists windows that no longer equal the query. Repair also replaces them. Ignore does not look.',
      ),
    within: z
      .string()
      .max(64)
      .refine(within.valid, within.rule.message)
      .meta({
        description:
          'How far back to watch. Unset, all written time is watched, and windows of the last 3d are repaired.',
        ...cel(within.rule),
      })
      .optional(),
    sources: z
      .array(z.object({ table: z.string().min(1).max(1024), timeColumn: z.string().min(1).max(1024) }))
      .max(16)
      .optional()
      .describe('The tables to watch, if the body does not show them.'),
  })
  .describe('What to do about source rows that arrive after their window has run.');

function isOffsetValid(spec: { interval: string; offset?: string }): boolean {
  const { months = 0, ms = 0 } = parseOffset(spec.offset ?? '') ?? {};
  // A longer offset would start some months in the next.
  return parseMonths(spec.interval) === undefined ? months === 0 : Math.abs(ms) < 28 * DAY;
}

/** The fields that define where windows begin and end. */
export const gridSchema = z.object({
  interval: z
    .string()
    .max(64)
    .refine((text) => parseMonths(text) !== undefined || interval.valid(text), interval.rule.message)
    .meta({
      description: 'The length of a window, such as 90s, 1h30m, 1d, 1w or 1mo.',
      ...cel({ ...interval.rule, rule: `self.matches('${MONTHS_PATTERN}') || ${interval.rule.rule}` }),
    }),
  timeZone: z
    .string()
    .max(64)
    .refine((name) => name === '' || isTimeZone(name), TIME_ZONE.message)
    .meta({ description: 'The IANA time zone whose clocks the windows follow. Unset means UTC.', ...cel(TIME_ZONE) })
    .optional(),
  offset: z
    .string()
    .max(64)
    .refine((text) => text === '' || (parseOffset(text)?.ms ?? NaN) % SECOND === 0, OFFSET.message)
    .meta({
      description: 'Moves every window, such as by -1d for weeks that start on Sunday, or by 1mo for fiscal quarters.',
      ...cel(OFFSET),
    })
    .optional(),
});

export const specSchema = z
  .object({
    database: entityName('The Kusto database that the body reads and that holds the table.'),
    table: entityName('The table that receives the rows. It is created if absent.', NOT_THE_LOG).refine(
      (name) => !new RegExp(`^\\W*${LOG_TABLE}\\W*$`).test(name),
      NOT_THE_LOG.message,
    ),
    body: z
      .string()
      .max(131_072)
      .meta({
        description:
          'The KQL query for one window. Filter with `between (_startTime .. _endTime)`. Each cluster label is a variable, such as _region.',
        ...cel(NOT_BLANK, NOT_A_COMMAND),
      }),
    ...gridSchema.shape,
    ingestionDelay: z
      .string()
      .max(64)
      .refine(ingestionDelay.valid, ingestionDelay.rule.message)
      .meta({
        description: 'How long after its end a window waits for late rows. Unset means 5m.',
        ...cel(ingestionDelay.rule),
      })
      .optional(),
    criteria: z
      .record(z.string(), z.array(z.string()))
      .optional()
      .describe(
        "Label names and values. The rule runs if any one pair matches the operator's cluster labels, ignoring case.",
      ),
    criteriaExpression: z
      .string()
      .max(8192)
      .optional()
      .describe("A CEL expression over the operator's cluster labels. With criteria, both must hold."),
    name: z.string().optional().describe('Accepted and ignored.'),
    suspend: z
      .boolean()
      .optional()
      .describe('Starts no new window. Running ones finish, and the rule catches up when resumed.'),
    dependsOn: z
      .array(z.string().min(1).max(317))
      .max(32)
      .optional()
      .describe('Rules, as name or namespace/name, that must have written the input of a window before it runs here.'),
    maxWindowsPerCommand: z
      .int()
      .min(0)
      .max(MAX_WINDOWS_PER_SCAN)
      .optional()
      .describe(
        'Most windows in one command. Unset or 0 leaves the size to the operator, and 1 turns batching off. Without a range scan, a command holds at most 200.',
      ),
    replaceWhere: z
      .string()
      .max(8192)
      .optional()
      .describe(
        "A KQL predicate that picks this rule's rows for one window in the table. Unset, the operator tries the time column and any label columns.",
      ),
    lateRows: lateRowsSchema.optional(),
    history: historySchema.optional(),
    backfill: backfillSchema.optional(),
  })
  .refine(isOffsetValid, { message: OFFSET_FITS.message, path: ['offset'] })
  .meta({ description: 'What to compute, how often, and where to put it.', ...cel(OFFSET_FITS) });

/** The spec as users write it. `resolveRule` turns it into what the operator works with. */
export type SpecDocument = z.infer<typeof specSchema>;
export type BackfillDocument = z.infer<typeof backfillSchema>;
