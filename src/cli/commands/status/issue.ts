// A problem of one rule, and the advice for it.
import type { Range } from '../../../model/time/ranges.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { type Remediation, suggestRewrites } from '../../rewrite-commands.ts';

export interface Issue {
  what: string;
  why?: string;
  advice: string;
  /** Separate from `advice`, so that they are never word-wrapped. */
  commands?: string[];
}

/** Uses the status alone, in which inherited time has no row count. */
export function suggestRecompute(stored: StoredRule, ranges: Range[], selectionFlag?: string): Remediation {
  const { inherited, recreatedSource, ledger } = stored.status;
  const constraints = { uncounted: inherited, sourceLoss: recreatedSource?.ranges };
  return suggestRewrites(stored, ranges, { constraints, predicate: ledger?.version?.selector, selectionFlag });
}

export function formatAdvice({ notes, commands }: Remediation, heading: string): Pick<Issue, 'advice' | 'commands'> {
  return { advice: [...notes, ...(commands.length > 0 ? [heading] : [])].join(' '), commands };
}
