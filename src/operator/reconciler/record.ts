import { type CriteriaResult, evaluateCriteria } from '../../model/criteria/criteria.ts';
import { OPERATOR_NAME, OWNER_ANNOTATION, type RuleObject } from '../../model/api/resource.ts';
import { type Resolved, resolveRule } from '../../kql/resolve-rule.ts';
import { decodeStatus, type Status } from '../../model/api/status.ts';
import { findDiagnostics, type Diagnostic } from '../../kql/analysis/diagnostics.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import { readRequests, type Requests } from '../../model/api/requests.ts';
import { isSameData } from '../../model/same-data.ts';
import { createFingerprint, findSpecChange } from '../../model/api/spec-fingerprint.ts';
import { checkDatabaseAccess, findReferenceRefusal } from '../database-access.ts';
import type { Settings } from '../settings.ts';

/** The values derived from one generation of a spec and the plugin's requests. */
export type Reading = Resolved & {
  database: string;
  criteria?: CriteriaResult;
  bodyDiagnostic?: Diagnostic;
  /** Why this rule may not access the database. */
  databaseRefusal?: StatusReason;
  /** Why this operator does not run the rule. */
  refusal?: StatusReason;
};

/** One version of a stored rule, parsed. */
export interface RuleRecord {
  /** Without its status and managed fields: thousands of these stay in memory. */
  object: RuleObject;
  reading: Reading;
  /** Of the spec. Absent if it has changed within its generation, so that status keeps the recorded one. */
  fingerprint?: string;
  requests: Requests;
  owned: boolean;
  /** Undefined if the status cannot be read, in which case it must not be overwritten. */
  stored?: Status;
  /** The last status that had a ledger, if no version since has been missed. Another writer may have dropped it. */
  remembered?: Status;
}

function readSpec({ metadata, spec }: RuleObject, requests: Requests, settings: Settings): Reading {
  const resolved = resolveRule(metadata, spec, settings.labels);
  const { rule } = resolved;
  const given = (spec as { database?: unknown } | undefined)?.database;
  const database = rule?.database ?? (typeof given === 'string' ? given : '');
  const closed =
    checkDatabaseAccess(settings, metadata.namespace, database) ??
    (rule && findReferenceRefusal(settings, rule, requests));
  if (!rule)
    return {
      ...resolved,
      database,
      databaseRefusal: closed,
      refusal: { reason: 'InvalidSpec', message: resolved.problem },
    };
  const criteria = evaluateCriteria(rule);
  const unselected =
    criteria.reason === 'CriteriaMatched' ? undefined : { reason: criteria.reason, message: criteria.message };
  return {
    rule,
    database,
    criteria,
    bodyDiagnostic: findDiagnostics(rule).find(({ givesWrongRows }) => givesWrongRows),
    databaseRefusal: closed,
    refusal: unselected ?? closed,
  };
}

function readStatus(document: unknown): Status | undefined {
  try {
    return decodeStatus(document);
  } catch {
    return undefined;
  }
}

/** `previous` is an earlier version of the same object; `unbroken` is true if no version was missed since. */
export function toRecord(
  object: RuleObject,
  settings: Settings,
  previous: RuleRecord | undefined,
  unbroken: boolean,
  status?: Status,
): RuleRecord {
  const { managedFields: _, ...metadata } = object.metadata;
  const { generation, annotations = {} } = metadata;
  const owned = annotations[OWNER_ANNOTATION] === OPERATOR_NAME;
  const stored = status ?? readStatus(object.status);
  const isAnnotatedAlike = previous && isSameData(previous.object.metadata.annotations, metadata.annotations);
  const isSameSpec =
    previous?.fingerprint !== undefined &&
    previous.object.metadata.generation === generation &&
    isSameData(previous.object.spec, object.spec);
  const requests = isAnnotatedAlike ? previous.requests : readRequests(annotations);
  const reading =
    isSameSpec && isSameData(previous.requests, requests) ? previous.reading : readSpec(object, requests, settings);
  const fingerprint = (isSameSpec ? previous.fingerprint : undefined) ?? createFingerprint(object);
  const specChange = findSpecChange(object, fingerprint, stored?.conditions ?? []);
  return {
    object: { metadata, spec: isSameSpec ? previous.object.spec : object.spec },
    reading: specChange ? { ...reading, refusal: reading.refusal ?? specChange } : reading,
    fingerprint: specChange ? undefined : fingerprint,
    requests,
    owned,
    stored,
    remembered: stored?.ledger
      ? stored
      : unbroken && owned && !stored?.standby && !status
        ? previous?.remembered
        : undefined,
  };
}

/** The stored status, with its ledger restored if that is missing. */
export function getStoredStatus({ stored, remembered }: RuleRecord): Status | undefined {
  return stored && !stored.ledger && remembered ? { ...remembered, conditions: stored.conditions } : stored;
}

/** Resource versions of one resource type are comparable numbers. */
export function isNewer(version: string, than: string): boolean {
  return version.length === than.length ? version > than : version.length > than.length;
}
