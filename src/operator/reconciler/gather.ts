import type { RuleAttempts } from '../../executor/attempt/rule-attempts.ts';
import { hashCalledFunctions } from '../../kql/analysis/stored-functions.ts';
import { isWriterId } from '../../kql/commands/tags.ts';
import { FIRST_BATCH_SIZE } from '../../model/ledger/batching.ts';
import type { LogView } from '../../model/ledger/ledger-version.ts';
import { LEDGER_ANNOTATION, RESOLVE_ANNOTATION } from '../../model/api/resource.ts';
import { getTargetKey } from '../../model/api/rule.ts';
import type { Status } from '../../model/api/status.ts';
import type { LookupResults } from '../../plan/lookups.ts';
import type { Snapshot } from '../../plan/snapshot.ts';
import { applyScanCheck } from '../../plan/writes/scan-check.ts';
import type { Context } from '../context.ts';
import { getExpandedRule } from './expanded-rule.ts';
import type { LogLink } from './log-link.ts';
import type { RuleRecord } from './record.ts';
import type { Related } from '../controller/relations.ts';

const NO_LOG: LogView = {
  versions: [],
  hasAllLedgers: false,
  isLeaseValid: false,
  isDegraded: false,
  endedRequests: [],
};

interface Subject extends Related {
  readonly attempts?: RuleAttempts;
  readonly link: LogLink;
}

/** Builds a rule's snapshot from in-memory state, with no network calls. */
export function gatherSnapshot(
  context: Context,
  subject: Subject,
  record: RuleRecord,
  status: Status,
  lookupResults: LookupResults,
): Snapshot {
  const { clock, settings, relations } = context;
  const { attempts, link } = subject;
  const { metadata } = record.object;
  const expanded = getExpandedRule(context, record);
  const { refusal, criteria, bodyDiagnostic: diagnostic, database } = record.reading;
  const executor = context.getExecutor(database);
  const log = expanded && !refusal ? context.getLedgerLog(database) : undefined;
  const functionsHash = expanded && log?.catalog.functions && hashCalledFunctions(expanded, log.catalog.functions);
  const rule = expanded && applyScanCheck(expanded, functionsHash, lookupResults);
  const mayReplace = status.repairs.length > 0 || status.backfill?.onExisting === 'Replace' || rule?.history?.rewrites;
  const ledgerAnnotation = metadata.annotations?.[LEDGER_ANNOTATION]?.trim().toLowerCase();
  const writers = [status.ledger?.writer, status.standby?.writer, ledgerAnnotation].filter(isWriterId);
  return {
    metadata,
    status,
    rule,
    refusal,
    criteria,
    bodyDiagnostic: diagnostic,
    fingerprint: record.fingerprint,
    lookupResults,
    requests: record.requests,
    resolveAnnotation: metadata.annotations?.[RESOLVE_ANNOTATION],
    ledgerAnnotation,
    upstreams: relations.getUpstreams(subject, rule),
    replacedBy: relations.findReplacer(subject, mayReplace ? rule : undefined),
    sameQueryUids: relations.listSameQueryUids(subject),
    sameQueryWriters: rule && relations.listSameQueryWriters(subject, rule),
    listSameTableRules: () => relations.listSameTableRules(subject),
    tableDisabled: rule !== undefined && settings.disabledTables.has(getTargetKey(rule)),
    // With no executor, the attempts were sent to a database that is no longer served.
    getAttemptResult: (attempt) =>
      attempts
        ? attempts.getAttemptResult(attempt)
        : refusal
          ? undefined
          : { state: 'unsettled', unknown: 'CannotLookUp' },
    getOperationId: (attempt) => attempts?.getOperationId(attempt),
    mustSaveIds: attempts?.hasIdToSave(status, context.mode === 'draining') ?? false,
    batchSize: attempts?.getBatchSize(rule?.queryHash) ?? FIRST_BATCH_SIZE,
    log: (rule && log?.getView({ table: rule.table, queryHash: rule.queryHash, writers }, metadata.uid)) ?? NO_LOG,
    listedTableId: rule && log?.catalog.getTableId(rule.table),
    tableRetentionMs: rule && log?.catalog.getListedTable(rule.table)?.retentionMs,
    sourceTables:
      log &&
      rule?.reads.sources.map((source) =>
        context.getLedgerLog(source.database ?? database, database)?.catalog.getListedTable(source.table),
      ),
    functionsHash,
    // An outage is reported already.
    listingError: executor?.endpoint.breaker.cause === undefined ? log?.listingError : undefined,
    ...link.getFindings(status),
    oldCoverage: link.getOldCoverage(status),
    endpoint: executor && {
      url: executor.endpoint.url,
      outage: executor.endpoint.breaker.cause,
      throttling: executor.slots.lastingThrottle,
    },
    mayClaim: context.mode === 'leading',
    now: clock.now(),
    settleMs: settings.settleMs,
    maxRunMs: settings.maxRunMs,
    leadMs: context.leadMs,
    nonce: clock.uuid(),
    processId: log?.operator,
  };
}
