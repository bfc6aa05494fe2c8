// Reads a rule as the cluster stores it.
import { getCurrentRequest, hasEnded } from '../../backfill/request.ts';
import { resolveRule, withRequest } from '../../kql/resolve-rule.ts';
import { parseLabels } from '../../kql/analysis/labels.ts';
import { getRequestEnd, OTHER_TABLE, readRequests } from '../../model/api/requests.ts';
import type { RuleObject } from '../../model/api/resource.ts';
import type { Labels, Rule } from '../../model/api/rule.ts';
import { type BackfillStatus, decodeStatus, type Status } from '../../model/api/status.ts';
import { mergeRanges, type Range } from '../../model/time/ranges.ts';
import { withRuleVersion } from '../../plan/rewrite/record-version.ts';
import { widenToCommonEdges } from '../../plan/rewrite/scope.ts';

export interface StoredRule {
  /** With the backfill request that the operator runs. */
  rule: Rule;
  status: Status;
}

/** Unless `labels` are given, it has those of the operator that runs it. */
export function readStored(object: RuleObject, labels?: Labels): StoredRule {
  const status = readStatusOrEmpty(object);
  const { rule, problem } = resolveRule(object.metadata, object.spec, labels ?? readLabels(status));
  if (!rule) throw new Error(`${object.metadata.name} is not a valid rule: ${problem}`);
  return { rule: withCurrentRequest(rule, object, status), status };
}

/** With the status as it is once the operator has seen the latest edit. */
export function withCurrentVersion({ rule, status }: StoredRule, now: number): StoredRule {
  return { rule, status: withRuleVersion(status, { rule, now }) };
}

/** The ranges that the operator rewrites when it is asked for `ranges`. */
export function widenToRewriteUnits({ rule, status }: StoredRule, ranges: readonly Range[]): Range[] {
  return mergeRanges(ranges.map((range) => widenToCommonEdges(range, status, rule.grid)));
}

export function withCurrentRequest(rule: Rule, { metadata }: RuleObject, status: Status): Rule {
  return withRequest(rule, getCurrentRequest(status, rule, readRequests(metadata.annotations)));
}

/** Labels become KQL, so those in a status get the checks that those on a command line do. */
export function readLabels({ runsOn }: Status): Labels {
  return parseLabels(Object.entries(runsOn?.labels ?? {}).map((pair) => pair.join('=')));
}

export function readStatusOrEmpty({ metadata, status }: RuleObject): Status {
  try {
    return decodeStatus(status);
  } catch (cause) {
    throw new Error(`the status of ${metadata.name} was written by neither this operator nor adx-mon`, { cause });
  }
}

/** Reads no more of the spec than this, so that an invalid rule can still be stopped. */
export function readUncheckedSpec({ spec }: RuleObject): {
  interval?: string;
  ingestionDelay?: string;
  timeZone?: string;
  offset?: string;
  suspend?: boolean;
  dependsOn?: string[];
  backfill?: { requestId?: string };
} {
  return spec ?? {};
}

export interface Request {
  requestId: string;
  origin: 'annotation' | 'spec';
}

/** The backfills that a rule asks for, in the order that they run. */
export function listRequests(object: RuleObject): Request[] {
  const ids = {
    annotation: readRequests(object.metadata.annotations).backfill?.requestId,
    spec: readUncheckedSpec(object).backfill?.requestId,
  };
  return (['annotation', 'spec'] as const).flatMap((place) =>
    ids[place] ? { requestId: ids[place], origin: place } : [],
  );
}

/** How a request ended, from `status.endedRequests`. */
export function getEndedBackfill(status: Status, requestId: string): BackfillStatus | undefined {
  const phase = getRequestEnd(status, requestId);
  if (phase !== OTHER_TABLE) return phase === undefined ? undefined : { requestId, phase };
  const message = 'It ended for another table, or for one that was dropped. Request it again with a new id.';
  return { requestId, phase: 'Failed', message };
}

/** Those that have not ended. One that the operator has yet to see counts. */
export function openRequests(object: RuleObject, status: Status): Request[] {
  return listRequests(object).filter((request) => !hasEnded(status, request));
}
