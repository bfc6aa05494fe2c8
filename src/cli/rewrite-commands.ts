// The commands that rewrite ranges, each with the flags that the operator requires for its range.
import { findUsedLabels } from '../kql/analysis/labels.ts';
import { listSelectors } from '../kql/commands/predicate.ts';
import { tokenizeKql } from '../kql/syntax/lexer.ts';
import { formatStringLiteral, quoteName } from '../kql/syntax/literals.ts';
import type { Rule } from '../model/api/rule.ts';
import { formatCommandLine } from '../model/command-line.ts';
import { getTakeoverRanges } from '../model/ledger/ledger.ts';
import type { Predicate } from '../model/ledger/rows.ts';
import { listVersionedRanges } from '../model/ledger/versions.ts';
import { formatRange, intersectRanges, mergeRanges, type Range, subtractRanges } from '../model/time/ranges.ts';
import { formatTime } from '../model/time/time.ts';
import { addVersionSelectors } from '../plan/rewrite/scope.ts';
import { type StoredRule, widenToRewriteUnits } from './kube/stored-rule.ts';

export const MAX_COMMANDS = 5;

export interface Remediation {
  notes: string[];
  commands: string[];
}

/** The ranges in which the operator refuses a recompute that has no other flags. */
export interface RewriteConstraints {
  /** The table has rows, and the log has no count of them. */
  uncounted?: Range[];
  /** The table has more rows than the log's count. No flag lifts that check. */
  surplus?: Range[];
  /** The table has rows, and the source may have lost rows. */
  sourceLoss?: Range[];
  /** The table has rows that a materialized view reads. */
  materialized?: Range[];
  /** The table has no rows, and the source may have expired. */
  expired?: Range[];
}

export interface RewriteOptions {
  constraints: RewriteConstraints;
  /** Selects the current version's rows. */
  predicate?: Predicate;
  /** The user's `--replace-where`. */
  replaceWhere?: string;
  /** A flag that selects `ranges`, such as `--stale`. It is used if one recompute rewrites all of them. */
  selectionFlag?: string;
  wait?: boolean;
}

export function formatRangeFlags({ startTime, endTime }: Range): string[] {
  return ['--from', formatTime(startTime), '--to', formatTime(endTime)];
}

/** Returns a note in place of a command where that would be refused, or could destroy correct rows. */
export function suggestRewrites(stored: StoredRule, ranges: readonly Range[], options: RewriteOptions): Remediation {
  const { rule, status } = stored;
  const { constraints, predicate, replaceWhere, selectionFlag, wait } = options;
  const requested = widenToRewriteUnits(stored, ranges);
  const selectUnits = (...lists: (readonly Range[] | undefined)[]): Range[] =>
    widenToRewriteUnits(stored, intersectRanges(requested, mergeRanges(...lists.map((list) => list ?? []))));
  const versionedRanges = listVersionedRanges(status);
  const hasUserPredicate = Boolean(replaceWhere ?? rule.replaceWhere);
  const uncounted = selectUnits(constraints.uncounted);
  const generatedPredicate =
    predicate && formatPredicate(rule, addVersionSelectors(predicate, versionedRanges, uncounted));
  const unselected = versionedRanges.filter(
    ({ state, version }) => state === 'outdated' && version.id !== undefined && !version.selector,
  );
  const exclusions: [Range[], string][] = [
    [
      selectUnits(constraints.surplus),
      "the table has more rows than this rule wrote, so the operator deletes none; `preview --existing` shows them. Give a --replace-where that excludes another writer's rows, or delete the surplus rows in Kusto.",
    ],
    [
      selectUnits(constraints.sourceLoss),
      'the source may have lost rows, so the table may be right. A recompute with --accept-loss replaces its rows.',
    ],
    [
      selectUnits(constraints.materialized),
      'a materialized view would count replaced rows twice. A recompute with --accept-loss replaces them.',
    ],
    [
      hasUserPredicate ? [] : selectUnits(unselected, generatedPredicate ? [] : uncounted),
      "a recompute needs a --replace-where that selects one window's rows, both old and new.",
    ],
  ];
  const rewritable = subtractRanges(requested, ...exclusions.map(([excluded]) => excluded));
  const foreign = selectUnits(subtractRanges(uncounted, status.coverage, getTakeoverRanges(status)));
  // `recompute` ignores these. A rule with no ledger inherits all earlier time when it is taken over.
  const unrecorded = status.ledger
    ? selectUnits(subtractRanges(rewritable, status.coverage, status.inherited, status.stale))
    : [];
  const groups = partitionRanges(rewritable, {
    usesBackfill: unrecorded,
    needsPredicate: hasUserPredicate ? [] : uncounted,
    needsAcceptLoss: selectUnits(foreign, constraints.expired),
  });
  const coversAll = groups.length === 1 && exclusions.every(([excluded]) => excluded.length === 0);
  const commands = groups.flatMap(({ ranges: groupRanges, usesBackfill, needsPredicate, needsAcceptLoss }) => {
    const predicateText = needsPredicate ? generatedPredicate : replaceWhere;
    const flags = [
      ...(predicateText === undefined ? [] : ['--replace-where', predicateText]),
      ...(needsAcceptLoss ? ['--accept-loss'] : []),
      ...(usesBackfill ? ['--on-existing', 'Replace'] : ['--downstream']),
      ...(wait ? ['--wait'] : []),
    ];
    const selections =
      selectionFlag && coversAll && !usesBackfill
        ? [[selectionFlag]]
        : groupRanges.slice(0, MAX_COMMANDS).map(formatRangeFlags);
    return selections.map((selection) =>
      formatCommandLine(usesBackfill ? 'backfill' : 'recompute', rule, ...selection, ...flags),
    );
  });
  const isTruncated = !(selectionFlag && coversAll) && groups.some((group) => group.ranges.length > MAX_COMMANDS);
  const notes = [
    ...exclusions.flatMap(([excluded, reason]) => describeRanges(excluded, reason)),
    ...describeRanges(
      intersectRanges(foreign, rewritable),
      'this rule did not write the rows, and --accept-loss deletes them. See them first with `preview --existing`.',
    ),
    ...(isTruncated ? ['The commands cover the first ranges. Run this command again for the rest.'] : []),
  ];
  return { notes, commands };
}

function describeRanges([first, ...rest]: readonly Range[], reason: string): string[] {
  return first ? [`In ${formatRange(first)}${rest.length > 0 ? ` and ${rest.length} more` : ''}, ${reason}`] : [];
}

type RangeGroup<Key extends string> = Partial<Record<Key, true>> & { ranges: Range[] };

/** Groups the time of `ranges` by which of `sets` contain it. */
function partitionRanges<Key extends string>(ranges: Range[], sets: Record<Key, Range[]>): RangeGroup<Key>[] {
  let groups = [{ ranges } as RangeGroup<Key>];
  for (const [key, set] of Object.entries<Range[]>(sets))
    groups = groups.flatMap((group) => [
      { ...group, ranges: subtractRanges(group.ranges, set) },
      { ...group, ranges: intersectRanges(group.ranges, set), [key]: true },
    ]);
  return groups.filter((group) => group.ranges.length > 0);
}

/** An inferred predicate as a `--replace-where` value. Undefined if it omits a label variable that the body reads. */
function formatPredicate({ body, labels }: Rule, predicate: Predicate): string | undefined {
  const variables = findUsedLabels(tokenizeKql(body), labels);
  const selectors = listSelectors(predicate);
  const values = selectors.flatMap((selector) => selector.labels.map(([, value]) => value));
  const variableByValue = new Map(variables.map(([variable, value]) => [value, variable]));
  if (variableByValue.size < variables.length || variables.some(([, value]) => !values.includes(value)))
    return undefined;
  // KQL keywords are lowercase.
  const formatColumn = (column: string): string => (/^[A-Z]\w*$/.test(column) ? column : quoteName(column));
  const conditions = selectors.map((selector) =>
    [
      `${formatColumn(selector.timeColumn)} between (_startTime .. _endTime)`,
      ...selector.labels.map(
        ([column, value]) => `${formatColumn(column)} == ${variableByValue.get(value) ?? formatStringLiteral(value)}`,
      ),
    ].join(' and '),
  );
  return conditions.length > 1 ? conditions.map((condition) => `(${condition})`).join(' or ') : conditions[0];
}
