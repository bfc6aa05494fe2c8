import type { Profile } from './behaviors.ts';

const KINDS: Record<number, [code: string, exception: string]> = {
  400: ['General_BadRequest', 'KustoBadRequestException'],
  401: ['Unauthorized', 'KustoRequestDeniedException'],
  403: ['Forbidden', 'UnauthorizedDatabaseAccessException'],
  404: ['NotFound', 'EntityNotFoundException'],
  429: ['TooManyRequests', 'ControlCommandThrottledException'],
};

/** A failure in Kusto's wire format. */
export class KustoError extends Error {
  readonly status: number;
  readonly code: string;
  readonly exception: string;

  constructor(status: number, message: string, kind = KINDS[status] ?? ['ServiceError', 'KustoServiceException']) {
    super(message);
    this.status = status;
    [this.code, this.exception] = kind;
  }

  get permanent(): boolean {
    return this.status < 500 && this.status !== 429 && this.code !== 'LimitsExceeded';
  }

  get body(): { error: Record<string, unknown> } {
    return {
      error: {
        code: this.code,
        // As in Kusto, the useful text is in @message only.
        message: this.permanent ? 'Request is invalid and cannot be executed.' : 'Request could not be completed.',
        '@type': `Kusto.Data.Exceptions.${this.exception}`,
        '@message': this.message,
        '@permanent': this.permanent,
      },
    };
  }
}

/** The content type and the body of the HTTP reply. `badRequestBody` shapes only a permanent error with status 400. */
export function serializeError(error: KustoError, badRequestBody: Profile['badRequestBody']): [string, string] {
  const shape = error.status === 400 && error.permanent ? badRequestBody : undefined;
  if (shape === 'text')
    return ['text/plain', `${error.code}: ${error.message}\nError details:\nActivityId='${crypto.randomUUID()}'.`];
  const { body } = error;
  if (shape === 'not-permanent') body.error['@permanent'] = false;
  if (shape === 'unmarked') delete body.error['@permanent'];
  return ['application/json', JSON.stringify(body)];
}

export function createUnsupportedError(what: string): KustoError {
  const excerpt = what.trim().length > 200 ? `${what.trim().slice(0, 200)}...` : what.trim();
  return new KustoError(400, `This is not supported by the sandbox: ${excerpt}`, [
    'BadRequest_NotSupported',
    'NotSupportedException',
  ]);
}

export function createNotFoundError(
  kind: 'Table' | 'Database' | 'MaterializedView' | 'Function',
  name: string,
): KustoError {
  return new KustoError(400, `Entity ID '${name}' of kind '${kind}' was not found.`, [
    'BadRequest_EntityNotFound',
    'EntityNotFoundException',
  ]);
}

export function createTableNotExistError(name: string): KustoError {
  return new KustoError(400, `The request refers to a table that does not exist: '${name}'.`, [
    'BadRequest_TableNotExist',
    'TableNotFoundException',
  ]);
}

/** Kusto's error for a command that is not in its grammar. */
export function createUnknownCommandError(): KustoError {
  return new KustoError(400, 'Syntax error: SYN0002: A recognition error occurred.', [
    'BadRequest_SyntaxError',
    'SyntaxException',
  ]);
}

export function createResultTooLargeError(limit: string): KustoError {
  return new KustoError(
    400,
    `Query result set has exceeded the internal ${limit} (E_QUERY_RESULT_SET_TOO_LARGE; 0x80DA0003).`,
    ['LimitsExceeded', 'KustoServicePartialQueryFailureLimitsExceededException'],
  );
}

export function createMemoryLimitError(limitBytes: number): KustoError {
  return new KustoError(400, `An operator has exceeded the memory budget of ${limitBytes} bytes (E_RUNAWAY_QUERY).`, [
    'LimitsExceeded',
    'KustoServicePartialQueryFailureLimitsExceededException',
  ]);
}

export function toKustoError(error: unknown): KustoError {
  return error instanceof KustoError ? error : new KustoError(500, `The sandbox itself failed: ${String(error)}`);
}
