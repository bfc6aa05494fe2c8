// The status that adx-mon reads and writes.
export const HEALTH = 'summaryrule.adx-mon.azure.com';
export const CURSOR = `${HEALTH}/LastSuccessfulExecution`;
export const OPERATIONS = `${HEALTH}/OperationId`;

const BACKFILL_FIELDS = [
  'requestId',
  'phase',
  'observedGeneration',
  'nextWindowStart',
  'submittedWindows',
  'completedWindows',
  'retriedWindows',
  'activeOperations',
  'message',
];

/** What is left of a status after a writer that knows only adx-mon's fields has stored it. */
export function toAdxMonStatus({ conditions, backfill }) {
  return {
    conditions,
    backfill: backfill && Object.fromEntries(BACKFILL_FIELDS.map((field) => [field, backfill[field]])),
  };
}
