// Records in the ledger what later rewrites need to know: the version, its row selector and the sources' ids.
import { inferRowSelector } from '../../kql/analysis/replace-where.ts';
import { createWriterId } from '../../kql/commands/tags.ts';
import type { Status, Version } from '../../model/api/status.ts';
import { assignVersion, FORGOTTEN_VERSION, setCurrentVersion } from '../../model/ledger/versions.ts';
import { isSameData } from '../../model/same-data.ts';
import { computeDigest } from '../../model/text.ts';
import { EARLIEST_TIME } from '../../model/time/time.ts';
import { recordDelay } from '../edits.ts';
import { getProjection } from '../lookups.ts';
import type { Input, Policy } from '../snapshot.ts';

export const MAX_RECORDED_SOURCES = 32;

const selectors = new WeakMap<object, Version['selector']>();

/** Returns `status` with the rule's version as the current one. Without `functionsHash`, the recorded one stays. */
export function withRuleVersion(
  status: Status,
  { rule, functionsHash, now }: Pick<Input, 'rule' | 'functionsHash' | 'now'>,
): Status {
  const { ledger } = status;
  if (!ledger) return status;
  const { version } = ledger;
  const { specId } = rule;
  const functions = functionsHash ?? version?.functions;
  if (version?.specId === specId && (version.functions ?? functions) === functions)
    return version.functions === functions
      ? status
      : { ...status, ledger: { ...ledger, version: { ...version, functions } } };
  const { id = computeDigest([specId, functions ?? ''], 8), selector } =
    status.versions.find((entry) => entry.specId === specId && entry.functions === functions) ?? {};
  const isFirst =
    !version &&
    status.coverage.length + status.attempts.filter(({ kind }) => kind !== 'Lost').length === 0 &&
    // Another writer id may be that of a ledger whose log was lost, and whose tags are of any version.
    ledger.writer === createWriterId(rule);
  const { firstSpecId = version?.specId ?? specId } = ledger;
  const leavesGrid = status.inherited.length > 0 && !isSameData(version?.grid, rule.grid);
  const { inheritedGrid = leavesGrid ? version?.grid : undefined } = ledger;
  const wasEdited = ledger.wasEdited || firstSpecId !== specId || undefined;
  return setCurrentVersion(
    { ...status, ledger: { ...ledger, firstSpecId, inheritedGrid, wasEdited } },
    { id, specId, functions, grid: rule.grid, selector },
    isFirst ? undefined : now,
  );
}

export const recordVersion: Policy = (given, input) => {
  const { rule, status: stored } = input;
  const ledger = given.ledger && recordDelay(given.ledger, input);
  const status = withRuleVersion({ ...given, ledger }, input);
  // A ledger of an earlier release has no version, but its query shows an edit that came with the upgrade.
  const isEdited = !given.ledger?.version && (stored.ledger?.queryHash ?? rule.queryHash) !== rule.queryHash;
  return { status: isEdited ? assignVersion(status, status.coverage, FORGOTTEN_VERSION) : status };
};

export const recordSelector: Policy = (status, input) => {
  const { ledger } = status;
  if (!ledger?.version) return {};
  // A projection belongs to one generation of the rule.
  const projection = getProjection(input);
  const selector = selectors.getOrInsertComputed(projection, () => inferRowSelector(input.rule, projection));
  return { status: { ...status, ledger: { ...ledger, version: { ...ledger.version, selector } } } };
};

/** A source with a new id was dropped and created again, and may lack the rows from which earlier windows were computed. */
export const recordSources: Policy = (status, { rule, sourceTables = [], now }) => {
  const { ledger } = status;
  if (!ledger) return {};
  const { sources: recorded = [] } = ledger;
  let isRecreated = false;
  const sources = rule.reads.sources.slice(0, MAX_RECORDED_SOURCES).flatMap(({ database, table }, index) => {
    const prefix = `${computeDigest([database, table], 6)}:`;
    const previous = recorded.find((source) => source.startsWith(prefix));
    const id = sourceTables[index]?.id;
    const current = id === undefined ? previous : prefix + computeDigest(id, 6);
    isRecreated ||= previous !== undefined && previous !== current;
    return current ?? [];
  });
  const recreatedSource = isRecreated
    ? { detectedAt: now, ranges: [{ startTime: EARLIEST_TIME, endTime: now }] }
    : status.recreatedSource;
  return {
    status: { ...status, recreatedSource, ledger: { ...ledger, sources: sources.length > 0 ? sources : undefined } },
  };
};
