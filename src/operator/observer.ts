import type { RuleObject } from '../model/api/resource.ts';
import type { CommandEntry } from '../model/ledger/log.ts';
import type { Rule } from '../model/api/rule.ts';
import type { Lane, Status } from '../model/api/status.ts';
import type { SlotUsage } from '../executor/slots/pool.ts';

export type WindowOutcome = 'written' | 'kept' | 'failed' | 'released';

/** Receives the controller's notifications, for metrics, Events and logs. */
export interface Observer {
  /** This process stored a new status. */
  onStatusWritten(object: RuleObject, before: Status, after: Status): void;
  onWindowSettled(lane: Lane, outcome: WindowOutcome, windows: number): void;
  /** A settled command is ready for the log, with its rows and cost if Kusto has reported them. */
  onCommandLogged(entry: CommandEntry): void;
  /** A notice for the user that cannot go in status, because adx-mon may still be writing it. */
  notice(object: RuleObject, reason: string, message: string): void;
}

export interface RuleView {
  object: RuleObject;
  /** Absent if the spec is invalid. Its `backfill` is the plugin's request, if there is one. */
  rule?: Rule;
  status: Status;
  /** For a standby, its holder's status as last read from the log. It has no `ledger` if that is unknown. */
  holderStatus?: Status;
  /** False for a rule whose criteria do not match. */
  selected: boolean;
}

/** Read-only access to the controller's state. */
export interface ControllerView {
  /** The rules in this shard that carry our owner annotation. */
  rules(): RuleView[];
  endpoints(): { url: string; available: boolean; slots: SlotUsage }[];
  logs(): { database: string; failing: boolean; backlog: number }[];
  leading(): boolean;
  isCrdOutdated(): boolean;
  /** Namespaces whose rules cannot be listed or written. `*` is the cluster-wide scope. */
  getUnavailableNamespaces(): string[];
  /** Why this replica is not ready, if it is not. A healthy standby is ready. */
  getNotReadyReason(): string | undefined;
}
