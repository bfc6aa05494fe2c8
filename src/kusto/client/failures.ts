// Converts a reply that reports a failure into a KustoError.
import { type ErrorCause, findErrorCause } from '../../kql/commands/errors.ts';
import { truncateText } from '../../model/text.ts';
import { type FailureKind, KustoError } from '../port.ts';
import type { Reply } from './transport.ts';

const MAX_MESSAGE_BYTES = 1000;

interface ErrorBody {
  code?: string;
  message?: string;
  '@message'?: string;
  '@type'?: string;
  '@permanent'?: boolean;
  innererror?: ErrorBody;
}

interface ParsedError {
  message: string;
  cause?: ErrorCause;
  isPermanent?: boolean;
}

/** These mean the same from Kusto and from a proxy. */
const KINDS_BY_STATUS: Record<number, FailureKind> = { 401: 'unreachable', 407: 'unreachable', 429: 'throttled' };
const KINDS_BY_CAUSE: Record<ErrorCause, FailureKind> = {
  missingTable: 'refused',
  invalid: 'refused',
  limit: 'limit',
  transient: 'transient',
};

/** Describes a reply or a row by its type, size and keys. Errors reach status and logs, so they never quote a value. */
export function describeShape(value: unknown): string {
  if (typeof value === 'string') return `${/^\s*</.test(value) ? 'HTML' : 'text'} of length ${value.length}`;
  if (Array.isArray(value)) return `an array of length ${value.length}`;
  if (typeof value !== 'object' || value === null) return value === null ? 'null' : `a ${typeof value}`;
  return `an object with keys [${truncateText(Object.keys(value).join(', '), 300)}]`;
}

/** The text of an error page. Other JSON, whole or truncated, may hold rows, and a proxy may echo the request's token. */
function formatErrorText(data: unknown): string {
  const text = typeof data === 'string' ? data : (getErrorBody(data)?.message ?? (data as ErrorBody | null)?.message);
  if (typeof text !== 'string' || /"Rows"\s*:/.test(text)) return describeShape(data);
  return text.replaceAll(/\bBearer\s+[\w.~+/=-]{20,}|\beyJ[\w-]+\.[\w.-]+/g, '[redacted]');
}

/** `actual` describes the received reply, and must contain no cell value. */
export function createUnreadableError(call: string, expected: string, actual: string): KustoError {
  const message = `Kusto's reply to the ${call} call could not be read. Expected ${expected}. Got: ${actual}`;
  return new KustoError('unreadable', message);
}

/** Kusto reports a failure that comes after its 200 beside the tables, in a last frame, or in place of a row. */
export function findReportedErrors(part: unknown): unknown[] {
  if (typeof part !== 'object' || part === null) return [];
  if (Array.isArray(part)) return part.flatMap(findReportedErrors);
  const { Exceptions, OneApiErrors, Cancelled, Tables, Rows } = part as Record<string, unknown>;
  // A row of cells is data, regardless of its content.
  const notRows = Array.isArray(Rows) ? Rows.filter((row) => !Array.isArray(row)) : [];
  return [
    Exceptions ?? [],
    OneApiErrors ?? [],
    Cancelled === true ? ['The query was cancelled.'] : [],
    findReportedErrors(Tables),
    findReportedErrors(notRows),
  ].flat();
}

const getErrorBody = (data: unknown): ErrorBody | undefined => (data as { error?: ErrorBody } | null)?.error;

const listErrorChain = (body?: ErrorBody): ErrorBody[] => (body ? [body, ...listErrorChain(body.innererror)] : []);

/** `findErrorCause(message)` finds a limit or a missing table again, even if only an error code names it. */
function parseError(data: unknown): ParsedError {
  const chain = listErrorChain(getErrorBody(data));
  const [body, ...innerErrors] = chain;
  const text = body?.['@message'] ?? formatErrorText(data);
  const codes = chain.flatMap((error) => [error.code ?? [], error['@type'] ?? []].flat());
  const details = [...codes, ...innerErrors.map((error) => error['@message'] ?? error.message), text].join(' ');
  const cause = findErrorCause(details);
  const message = truncateText(text, MAX_MESSAGE_BYTES);
  const hasTransientInnerError = innerErrors.some((error) => error['@permanent'] === false);
  return {
    message: findErrorCause(message) === cause ? message : truncateText(details, MAX_MESSAGE_BYTES),
    cause: hasTransientInnerError && (cause ?? 'invalid') === 'invalid' ? 'transient' : cause,
    isPermanent: body?.['@permanent'],
  };
}

/** For an error under HTTP 200. The request had started, so the outcome of a write is unknown. */
export function classifyPartialFailure(reportedError: unknown, isWrite: boolean): KustoError {
  const { message, cause, isPermanent } = parseError(reportedError);
  if (isWrite) return new KustoError('uncertain', message);
  return new KustoError(cause ? KINDS_BY_CAUSE[cause] : isPermanent ? 'refused' : 'uncertain', message);
}

/** For any status other than 200. */
export function classifyHttpFailure({ status, data }: Reply, isWrite: boolean): KustoError {
  const { message, cause, isPermanent } = parseError(data);
  const body = getErrorBody(data);
  const isFromKusto =
    typeof data === 'string'
      ? /^Bad request:|ActivityId=/.test(data)
      : (body?.['@message'] ?? body?.['@type']) !== undefined;
  const getKind = (): FailureKind => {
    if (status === 413) return 'limit';
    // From a proxy, these do not indicate whether the request ran.
    if (status === 403 || status === 404) return isFromKusto ? 'refused' : 'unreachable';
    if (status === 400) return cause ? KINDS_BY_CAUSE[cause] : isPermanent === false ? 'transient' : 'refused';
    return !isWrite && (cause === 'limit' || cause === 'transient') ? cause : 'uncertain';
  };
  const origin = status === 401 ? '' : ', perhaps from a proxy';
  return new KustoError(
    KINDS_BY_STATUS[status] ?? getKind(),
    isFromKusto || cause ? message : `HTTP ${status}${origin}: ${truncateText(message, 400)}`,
  );
}
