type Write = (fields: object, message: string) => void;

/** The part of pino that the operator uses. Messages are constant; variables go in fields. */
export interface Logger {
  debug: Write;
  info: Write;
  warn: Write;
  error: Write;
  /** Lets callers avoid building the fields of a line that would be dropped. */
  isLevelEnabled?(level: 'debug'): boolean;
}
