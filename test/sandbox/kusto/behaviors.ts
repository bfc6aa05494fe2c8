// Each behaviour of Kusto that its documentation leaves open, with every plausible answer.

const MISSING_TABLE_ANSWERS = ['empty', 'TableNotExist', 'EntityNotFound'] as const;

/** The harshest answer of each switch comes first. */
export const BEHAVIORS = {
  missingTableSchema: {
    meaning: 'Whether the schema of a missing table is an empty result, or which error it is',
    answers: MISSING_TABLE_ANSWERS,
  },
  missingTableExtents: {
    meaning: 'Whether the extents of a missing table are an empty result, or which error they are',
    answers: ['TableNotExist', 'EntityNotFound', 'empty'],
  },
  missingTablePolicy: {
    meaning: 'Whether a policy of a missing table is an empty result, or which error it is',
    answers: MISSING_TABLE_ANSWERS,
  },
  tagHitState: {
    meaning: 'The state of a write whose ingestIfNotExists finds its tag',
    answers: ['Failed', 'Skipped', 'Completed'],
  },
  overlappingTagWrites: {
    meaning: 'How many of two overlapping writes with one tag commit',
    answers: ['both', 'one'],
  },
  invalidWrite: {
    meaning: 'The state of an async write whose query has a semantic error, unless it is refused with HTTP 400',
    answers: ['Failed', 'BadInput', 'refused'],
  },
  emptyWriteResult: {
    meaning: 'The reply to a synchronous write that makes no extent',
    answers: ['no-row', 'zero-extent-id'],
  },
  badRequestBody: {
    meaning: 'The body of an HTTP 400: JSON in which @permanent is false, absent or true, or plain text',
    answers: ['not-permanent', 'text', 'unmarked', 'permanent'],
  },
  limitFailureStatus: {
    meaning: 'The HTTP status of a query that exceeds a limit, which is never marked permanent',
    answers: [200, 400],
  },
  commandBooleans: {
    meaning: 'The JSON type of a bool, such as ShouldRetry, in the reply to a command',
    answers: ['number', 'boolean'],
  },
  unknownOperationId: {
    meaning: 'Whether .show operations refuses a list that has an unknown id, or omits the row',
    answers: ['refused', 'omitted'],
  },
  cancelEndedOperation: {
    meaning: 'Whether .cancel operation is refused for an operation that has ended, or reports its failure in a row',
    answers: ['refused', 'reported'],
  },
  throttledWrite: {
    meaning: 'Whether an async write with no free slot gets an operation in the state Throttled, or HTTP 429',
    answers: ['state', 'status'],
  },
  inlineIngestionTakesSlot: {
    meaning: 'Whether .ingest inline gets HTTP 429 when no ingestion slot is free',
    answers: [true, false],
  },
  consistency: {
    meaning: "Whether a workload group forces weak consistency on the operator's queries",
    answers: ['weak', 'strong'],
  },
  logLagMs: {
    meaning: 'How late a write appears in the log of .show operations, .show commands and .show data operations',
    answers: [300, 0],
  },
  ingestionTimeLeadMs: {
    meaning: 'How far ingestion_time() precedes the commit',
    answers: [400, 0],
  },
  createTableMs: {
    meaning: 'For how long the creation of a table makes a concurrent creation of it fail',
    answers: [20, 0],
  },
  concurrentUpdates: {
    meaning: 'Whether an .update fails while another runs on its table',
    answers: ['conflict', 'independent'],
  },
  updateAcceptsTableFunction: {
    meaning: 'Whether the delete query of an .update may name its table as table("T")',
    answers: [false, true],
  },
  hasShowCapacity: {
    meaning: 'Whether .show capacity exists, which Fabric does not document',
    answers: [false, true],
  },
  hasTagRetentionPolicy: {
    meaning: 'Whether the extent_tags_retention policy exists, which Fabric does not document',
    answers: [false, true],
  },
  loggedDatabase: {
    meaning: "What the Database column of Kusto's own logs holds: Fabric may give a GUID",
    answers: ['guid', 'name'],
  },
} as const satisfies Record<string, { meaning: string; answers: readonly unknown[] }>;

export type BehaviorName = keyof typeof BEHAVIORS;

/** One answer for each switch. A duration may be any number of milliseconds. */
export type Profile = {
  -readonly [Name in BehaviorName]: Name extends `${string}Ms` ? number : (typeof BEHAVIORS)[Name]['answers'][number];
};

function buildProfile(selectIndex: (answerCount: number) => number): Profile {
  const entries = Object.entries(BEHAVIORS).map(([name, { answers }]) => [name, answers[selectIndex(answers.length)]]);
  return Object.fromEntries(entries) as Profile;
}

export const HARSHEST_PROFILE = buildProfile(() => 0);

/** The last answer of each switch: for a benchmark, or a test of the stand-in's other mechanisms. */
export const MILDEST_PROFILE = buildProfile((answerCount) => answerCount - 1);

/** The fewest profiles that have every answer of every switch between them. The first is the harshest. */
export const PROFILES = Array.from(
  { length: Math.max(...Object.values(BEHAVIORS).map(({ answers }) => answers.length)) },
  (_, index) => buildProfile((answerCount) => index % answerCount),
);
