import type { Projection } from '../../kql/analysis/columns.ts';
import type { Rule } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import type { Count, CountedCommand } from '../../model/ledger/row-counts.ts';
import type { Comparison, PredicateCount } from '../../model/ledger/rows.ts';
import type { RewriteRequest, RewriteScope } from './scope.ts';

/** What the table and the log show of the rows that a rewrite would delete. */
export interface RowEvidence {
  /** This ledger's commands near the windows, and the counts that they leave in them. */
  commands: CountedCommand[];
  counts: Count[];
  /** The counts of the table's other ledgers in the windows. */
  otherCounts: Count[];
  /** If the table has another writer: this ledger's counts elsewhere, on which the predicate is tested too. */
  controlCounts?: Count[];
  /** The rows that the predicate matches, for each window of all those ranges. */
  matches: PredicateCount[];
  /** The rows of all writers in those windows. Absent if they are not needed, or the table has no time column. */
  totals?: Count[];
}

export interface RewriteEvidence extends RowEvidence {
  comparisons: Comparison[];
  /** Windows in which the predicate matches no row, with their rows that an unknown version may have written. */
  unattributed?: Count[];
  /** With a user's predicate: the rows that have the rule's labels, in windows that the current version may have written. */
  labeled?: Count[];
  /** For each source, whether it has rows for each window. */
  sourceHasRows: boolean[][];
  /** The tables that the body reads with no filter on the window, and that have no rows. */
  emptyTables: string[];
  /** The shortest retention of what the body reads. */
  retentionMs: number;
  /** The materialized views that read the rule's table. */
  views: string[];
}

/** The input of `decideRewrite`. */
export interface RewriteFacts {
  rule: Rule;
  status: Status;
  projection: Projection;
  request: RewriteRequest;
  scope: RewriteScope;
  evidence: RewriteEvidence;
  /** Whether another rule may have rows in the scope. */
  othersMayHaveRows: boolean;
  /** From `requireExpiryEdge`. */
  expiryEdge: number;
  now: number;
  /** How long the command may take to run, during which more of the source can expire. */
  marginMs: number;
}
