// The commands that make a table equal its query again.
import { formatCommandLine } from '../../../model/command-line.ts';
import { getOwedLiveRanges } from '../../../model/ledger/ledger.ts';
import {
  getBoundingRange,
  intersectRanges,
  mergeRanges,
  type Range,
  subtractRanges,
} from '../../../model/time/ranges.ts';
import { type StoredRule, widenToRewriteUnits } from '../../kube/stored-rule.ts';
import {
  formatRangeFlags,
  MAX_COMMANDS,
  type Remediation,
  type RewriteOptions,
  suggestRewrites,
} from '../../rewrite-commands.ts';
import type { Finding } from './compare.ts';

/** `otherFindings` are windows that differ, and that the commands must not rewrite. */
export function suggestRemediation(
  stored: StoredRule,
  findings: readonly Finding[],
  otherFindings: readonly Finding[],
  options: RewriteOptions,
): Remediation {
  const { rule, status } = stored;
  const { expired = [], ...constraints } = options.constraints;
  const owed = intersectRanges(mergeRanges(findings), getOwedLiveRanges(status));
  const missing = mergeRanges(findings.filter(({ kind }) => kind === 'missing'));
  // Skip refuses a window that is written in part.
  const unwritten = subtractRanges(missing, widenToRewriteUnits(stored, status.coverage), owed);
  const written = subtractRanges(mergeRanges(findings), unwritten, owed);
  // A recompute skips the equal windows between two ranges, so many ranges can share a command.
  const excluded = mergeRanges(otherFindings, unwritten, status.inherited, ...Object.values(constraints));
  const joined = subtractRanges(intersectRanges(getBoundingRange(written), status.coverage), excluded).flatMap(
    (range) => getBoundingRange(intersectRanges([range], written)),
  );
  const rewrites = suggestRewrites(stored, mergeRanges(written, written.length > MAX_COMMANDS ? joined : []), {
    ...options,
    wait: true,
  });
  // Skip omits written windows, so one request covers all holes.
  const formatBackfill = (ranges: Range[], ...flags: string[]): string[] =>
    getBoundingRange(ranges).map((range) =>
      formatCommandLine('backfill', rule, ...formatRangeFlags(range), ...flags, '--wait'),
    );
  const notes = [
    owed.length > 0 && 'The operator has yet to write some of these windows; `kubectl summaryrule status` says why.',
    intersectRanges(missing, expired).length > 0 &&
      "Some missing windows are past the source's retention. --accept-loss writes them from the rows that are left.",
    !status.ledger && findings.length > 0 && 'These commands take effect once this operator runs the rule.',
  ];
  return {
    notes: [...notes.filter((note) => note !== false), ...rewrites.notes],
    commands: [
      ...formatBackfill(intersectRanges(unwritten, expired), '--accept-loss'),
      ...formatBackfill(subtractRanges(unwritten, expired)),
      ...rewrites.commands,
    ],
  };
}
