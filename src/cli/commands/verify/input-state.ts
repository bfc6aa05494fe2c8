// What a rule's status says about the input of the verified windows. A table can equal a query over incorrect input.
import { formatCommandLine } from '../../../model/command-line.ts';
import { getBoundingRange, intersectRanges, type Range } from '../../../model/time/ranges.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { formatRangeFlags } from '../../rewrite-commands.ts';

export interface InputProblem {
  /** The key of the upstream rule. */
  rule: string;
  /** The verified windows that read its affected time. */
  ranges: Range[];
  /** Verifies the upstream rules. */
  command: string;
}

export interface InputState {
  staleInput?: InputProblem;
  /** The upstream rule has yet to rewrite it. */
  pendingInput?: InputProblem;
}

/** `flags` are added to each command. */
export function getInputState({ rule, status }: StoredRule, verified: readonly Range[], flags: string[]): InputState {
  const findProblem = (field: keyof InputState): InputProblem | undefined => {
    const ranges = intersectRanges(status[field]?.ranges ?? [], verified);
    const [bounds] = getBoundingRange(ranges);
    if (!bounds || !status[field]) return undefined;
    const command = formatCommandLine('verify', rule, ...formatRangeFlags(bounds), '--upstream', ...flags);
    return { rule: status[field].rule, ranges, command };
  };
  return { staleInput: findProblem('staleInput'), pendingInput: findProblem('pendingInput') };
}
