// The `summaryrule-operator/backfill` export: the request's state machine, with no I/O.
export {
  type BackfillQuery,
  type BackfillWindows,
  getNextBackfillWindows as nextBackfillWindows,
} from './backfill/next-windows.ts';
export { advanceRequest as advance } from './backfill/skip-windows.ts';
export {
  describeProgress,
  failRequest,
  startRunning,
  syncRequest,
  getUnfinishedRanges as unfinishedRanges,
} from './backfill/progress.ts';
export {
  findBackdateProblem as backdateProblem,
  isActive,
  getNearestValidRange as nearestValidRange,
  findRequestProblem as requestProblem,
  findSkipAmbiguity as skipAmbiguity,
} from './backfill/request.ts';
export { resolveRule } from './kql/resolve-rule.ts';
export type { Candidate, Outcome } from './model/ledger/attempt.ts';
export type { Range } from './model/time/ranges.ts';
export type { BackfillRequest, Rule } from './model/api/rule.ts';
export { type Attempt, type BackfillStatus, decodeStatus, encodeStatus, type Status } from './model/api/status.ts';
export { claimAttempt as claim } from './plan/writes/claim.ts';
export { settleAttempt as settle } from './plan/writes/settle.ts';
