import { MAX_LIMIT_TRIES } from '../kql/commands/errors.ts';
import type { StatusReason } from '../model/api/reasons.ts';
import { getErrorMessage } from '../model/text.ts';
import type { Logger } from '../runtime/logger.ts';
import { KustoError } from './port.ts';

/**
 * Logs a failed call, and formats it for status. Any error but a KustoError is a bug, and is logged with its stack.
 * `tries` includes this call. A limit failure counts as a refusal from `MAX_LIMIT_TRIES` on.
 */
export function reportFailure(log: Logger, fields: object, error: unknown, tries: number = 1): StatusReason {
  const message = getErrorMessage(error);
  if (!(error instanceof KustoError)) {
    log.error({ ...fields, err: error }, 'internal error');
    return { reason: 'InternalError', message: `The operator failed, and its log has the details: ${message}` };
  }
  if (error.kind === 'unreadable') {
    log.warn({ ...fields, cause: message }, "cannot read Kusto's reply");
    return { reason: 'UnreadableReply', message };
  }
  // The breaker reports an outage once, for all rules.
  log[error.kind === 'unreachable' ? 'debug' : 'warn'](
    { ...fields, cause: message },
    'a Kusto call failed and will be retried',
  );
  const isRefused = error.kind === 'refused' || (error.kind === 'limit' && tries >= MAX_LIMIT_TRIES);
  return { reason: isRefused ? 'KustoRefused' : 'KustoUnavailable', message };
}
