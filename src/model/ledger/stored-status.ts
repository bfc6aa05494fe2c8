// Migrates the documents that earlier releases stored, in a rule's status or in the log, to the current schema.
import * as z from 'zod';

const time = z.string().optional();

/** Matches a document of release 0.1 or 0.2, whose ledger has no phase. */
const legacySchema = z.looseObject({
  attempts: z.array(z.looseObject({ kind: z.unknown() })).optional(),
  ledger: z.looseObject({ phase: z.undefined().optional(), openedAt: time, resumedAt: time, editedAt: time }),
});

/** Returns any other document unchanged. */
export function migrateStatus(document: unknown): unknown {
  if ((document as { ledger?: { phase?: unknown } }).ledger?.phase !== undefined) return document;
  const { data: legacy } = legacySchema.safeParse(document);
  if (!legacy) return document;
  const { resumedAt, editedAt, ...ledger } = legacy.ledger;
  // Release 0.1 had no writer id and no log, so its ledger has yet to be acquired.
  if (ledger.writer === undefined)
    return { ...legacy, ledger: { ...ledger, phase: 'Acquiring', termCause: 'Upgraded' } };
  const isEditLater = editedAt !== undefined && !(Date.parse(resumedAt ?? '') > Date.parse(editedAt));
  return {
    ...legacy,
    ledger: {
      ...ledger,
      phase: legacy.attempts?.some(({ kind }) => kind === 'Lost') ? 'Fencing' : 'Active',
      // Release 0.2 kept these two times equal until the ledger was first resumed.
      termCause: resumedAt === ledger.openedAt ? 'Opened' : 'TakenOver',
      probeBefore: isEditLater ? editedAt : resumedAt,
    },
  };
}
