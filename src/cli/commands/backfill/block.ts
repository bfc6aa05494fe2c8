import { randomUUID } from 'node:crypto';
import { type BackfillDocument, MAX_IN_FLIGHT, ON_EXISTING } from '../../../model/api/spec.ts';
import { formatTime } from '../../../model/time/time.ts';
import { UsageError } from '../../errors.ts';
import { checkReplaceOptions, type ReplaceOptions } from '../../arguments/replace-options.ts';

const MAX_ID_LENGTH = 253;

export type Block = BackfillDocument;
export interface BlockOptions extends ReplaceOptions {
  maxInFlight?: number;
  onExisting?: string;
  backdate?: boolean;
  requestId?: string;
}

/** The parts of a backfill block that flags give. Complaints name the flag, not the field. */
export function parseBlockOptions(options: BlockOptions): Omit<Block, 'requestId' | 'startTime' | 'endTime'> {
  const { maxInFlight, onExisting: given, replaceWhere, acceptLoss, backdate, requestId } = options;
  const onExisting = ON_EXISTING.find((choice) => choice.toLowerCase() === given?.toLowerCase());
  if (given !== undefined && !onExisting)
    throw new UsageError(`--on-existing must be one of ${ON_EXISTING.join(', ')}, not ${given}`);
  if (maxInFlight !== undefined && (maxInFlight < 1 || maxInFlight > MAX_IN_FLIGHT))
    throw new UsageError(`--max-in-flight must be from 1 to ${MAX_IN_FLIGHT}`);
  if (onExisting !== 'Replace' && replaceWhere !== undefined)
    throw new UsageError('--replace-where needs --on-existing Replace');
  if (onExisting === 'Replace' && backdate)
    throw new UsageError('--backdate cannot go with --on-existing Replace, because .update cannot set a creation time');
  if (requestId === '' || (requestId?.length ?? 0) > MAX_ID_LENGTH)
    throw new UsageError(`--request-id must have from 1 to ${MAX_ID_LENGTH} characters`);
  checkReplaceOptions(options);
  return { maxInFlight, onExisting, replaceWhere, acceptLoss, backdate };
}

/** A request that has ended never runs again, so no two may share an id. */
export function createRequestId(now: number): string {
  return `${formatTime(now).slice(0, 10)}-${randomUUID().slice(0, 8)}`;
}
