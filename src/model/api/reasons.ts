/**
 * The reasons that Ready can have, highest priority first. `stalled` needs user action, `waiting` clears by itself, and
 * `fine` leaves the rule Ready.
 */
export const SEVERITY = {
  CrdOutdated: 'stalled',
  SpecPruned: 'stalled',
  InvalidSpec: 'stalled',
  DatabaseNotServed: 'stalled',
  DatabaseNotAllowed: 'stalled',
  CriteriaExpressionError: 'stalled',
  InternalError: 'stalled',
  OutcomeUnknown: 'stalled',
  AmbiguousLedger: 'stalled',
  InvalidRequest: 'stalled',
  UnreadableReply: 'stalled',
  SchemaConflict: 'stalled',
  DependencyCycle: 'stalled',
  DependencyMissing: 'stalled',
  DependencyUnreachable: 'stalled',
  SuspendedWithHoles: 'stalled',
  WindowUnused: 'stalled',
  KustoUnavailable: 'waiting',
  KustoRefused: 'waiting',
  LogUnavailable: 'waiting',
  LedgerFull: 'waiting',
  SourceExpired: 'waiting',
  WindowsFailing: 'waiting',
  QueryDiffers: 'waiting',
  Draining: 'waiting',
  WaitingForDependency: 'waiting',
  Preparing: 'waiting',
  CatchingUp: 'waiting',
  FirstWindow: 'waiting',
  CriteriaNotMatched: 'fine',
  TableDisabled: 'fine',
  StandingBy: 'fine',
  Suspended: 'fine',
  Stale: 'fine',
  UpstreamStale: 'fine',
  GridMismatch: 'fine',
  Repairing: 'fine',
  CheckingLateRows: 'fine',
  UpToDate: 'fine',
} as const;

export type Reason = keyof typeof SEVERITY;

/** A reason that blocks a rule or a backfill, with a message for the user. */
export interface StatusReason {
  reason: Reason;
  message: string;
  /** For a wait in a chain, the key of the rule at its root. */
  rootRule?: string;
}

const ORDER = Object.keys(SEVERITY);

export function selectPrimaryReason(statusReasons: readonly StatusReason[]): StatusReason {
  return (
    statusReasons.toSorted((a, b) => ORDER.indexOf(a.reason) - ORDER.indexOf(b.reason))[0] ?? {
      reason: 'UpToDate',
      message: 'Windows are written as they close.',
    }
  );
}
