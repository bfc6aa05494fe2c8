// Whether, and how far, a rule reads many windows in one scan.
import type { Rule, ScanProof } from '../../../model/api/rule.ts';
import { TARGET_COMMAND_ROWS } from '../../../model/ledger/batching.ts';
import type { Predicate } from '../../../model/ledger/rows.ts';
import type { Token } from '../../syntax/lexer.ts';
import type { Projection } from '../columns.ts';
import { proveScan } from './prove-scan.ts';
import { listRangeColumns } from './window-filter.ts';

/** `tokens` are those of the body, after the stored functions that it calls. */
export function analyzeScan(
  tokens: readonly Token[],
  { reads, grid, replaceWhere }: Pick<Rule, 'reads' | 'grid' | 'replaceWhere'>,
): ScanProof {
  if (reads.ownTable) return { problem: 'it reads its own table' };
  if (reads.columnsMayVary) return { problem: 'its columns depend on its rows' };
  const proof = proveScan(tokens, grid);
  if (proof.problem !== undefined) return proof;
  if (!reads.batchable) return { problem: 'it cannot be the body of a function' };
  // Rows are counted by command, so a rewrite must be able to count those of a whole scan at once.
  return replaceWhere && !listRangeColumns({ text: replaceWhere })
    ? { problem: 'its replaceWhere is not `between (_startTime .. _endTime)` on one column' }
    : proof;
}

/** Returns `rule` with scans enabled, if its body allows them. `rowsPerWindow` limits the size of a command. */
export function enableScan(rule: Rule, rowsPerWindow: number = 0): Rule {
  if (rule.scan.problem !== undefined) return rule;
  const fittingWindows = Math.max(1, Math.floor(TARGET_COMMAND_ROWS / rowsPerWindow));
  return { ...rule, usesScan: true, maxWindowsPerCommand: Math.min(rule.maxWindowsPerScan, fittingWindows) };
}

/** Whether one scan's rows can be assigned to their windows, and compared with the table's, by `predicate`. */
export function canCompareRanges({ usesScan, scan }: Rule, projection: Projection, predicate: Predicate): boolean {
  if (!usesScan || scan.problem !== undefined) return false;
  const columns = listRangeColumns(predicate) ?? [];
  const filled = projection.filter(({ column, optional }) => columns.includes(column) && !optional);
  return filled.length > 0 && filled.every(({ name, type }) => type === 'datetime' && scan.timeColumns.includes(name));
}
