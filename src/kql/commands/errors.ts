// Classifies the text of a Kusto error: an HTTP error, a partial query failure, or the status of a failed operation.

export type ErrorCause =
  /** The table that a command names does not exist. */
  | 'missingTable'
  /** A size, memory or complexity limit. A smaller range may succeed. */
  | 'limit'
  /**
   * A remote cluster or another dependency failed. The same request may succeed later, even if it is marked permanent.
   */
  | 'transient'
  /** The text of the request is wrong, even if the error is not marked permanent. */
  | 'invalid';

/** Memory pressure may be transient, so a range that cannot be split further is tried this many times. */
export const MAX_LIMIT_TRIES = 5;

/** The first match decides. A syntax error quotes the query, which may contain any of the later patterns. */
const PATTERNS: [ErrorCause, RegExp][] = [
  ['invalid', /Syntax error|\bSYN\d{4}\b/i],
  ['missingTable', /TableNotExist|table that does not exist|of kind 'Table' (was not found|does not exist)/i],
  ['limit', /LimitsExceeded|exceeded the allowed limits|E_QUERY_RESULT_SET_TOO_LARGE|E_RUNAWAY_QUERY/i],
  ['limit', /Low_?Memory_?Condition|lacks memory resources|\b(0x)?80DA000[137]\b/i],
  ['limit', /too[ _]?complex|complexity (limit|exceed)|exceed[^.]{0,60}complexity/i],
  ['invalid', /resolving remote entities.{0,500}(access denied|not authorized)/is],
  // A misspelt remote name causes the same error as an outage. It is retried, and status shows Kusto's text.
  ['transient', /resolving remote entities|\bSEM0056\b|@permanent\\*"\s*:\s*false/i],
  ['invalid', /Semantic error|name .{1,1100} is not valid|\bSEM\d{4}\b|EntityNotFound/i],
];

export function findErrorCause(text: string): ErrorCause | undefined {
  return PATTERNS.find(([, pattern]) => pattern.test(text))?.[0];
}

export function isLimitError(text: string): boolean {
  return findErrorCause(text) === 'limit';
}
