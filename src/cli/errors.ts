export const EXIT = {
  ok: 0,
  /** The command ran, and the answer is no: a rule has errors, a backfill failed, or the cluster refused. */
  failed: 1,
  /** The command line or the files that it names cannot be used. */
  usage: 2,
} as const;

export class UsageError extends Error {}
