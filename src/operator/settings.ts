import type { Timing } from '../executor/attempt/observation.ts';
import type { Labels } from '../model/api/rule.ts';

export interface Settings extends Timing {
  /** By the database's name in lower case. */
  databases: ReadonlyMap<string, { name: string; url: string }>;
  labels: Labels;
  maxConcurrency: number;
  lateRowsIntervalMs: number;
  /** In the format of `getTargetKey`. */
  disabledTables: ReadonlySet<string>;
  /** Pairs of a namespace, or `*`, and a database in lower case. If empty, every pair is allowed. */
  namespaceDatabases: readonly (readonly [string, string])[];
  /** How far ahead of a window's close it is claimed, for each rule that this process serves. */
  leadMsPerRule: number;
}
