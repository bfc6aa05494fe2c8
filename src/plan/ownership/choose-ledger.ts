// Which of a table's ledgers, if any, is this rule's.
import { createWriterId } from '../../kql/commands/tags.ts';
import {
  ABSENCE_SETTLES,
  hasCompatibleLabels,
  type LedgerVersion,
  type LogView,
} from '../../model/ledger/ledger-version.ts';
import { LEDGER_ANNOTATION, getRuleKey } from '../../model/api/resource.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import { type Target, getTargetKey } from '../../model/api/rule.ts';
import { decodeStatus, type Status } from '../../model/api/status.ts';
import { formatAnnotateCommand } from '../../model/annotate-command.ts';
import { PREPARING } from '../lookups.ts';
import type { Input, Snapshot } from '../snapshot.ts';

/** One ledger in the log. */
export interface LoggedLedger {
  writer: string;
  /** The highest-ranked version. */
  latestRecord: LedgerVersion;
  /** The highest-ranked version that has a state. */
  latestCheckpoint?: LedgerVersion;
  versions: LedgerVersion[];
}

export function listLoggedLedgers({ log }: { log: Pick<LogView, 'versions'> }): LoggedLedger[] {
  const byWriter = Map.groupBy(
    log.versions.filter(({ kind }) => kind === 'Ledger'),
    ({ writer }) => writer,
  );
  return [...byWriter].flatMap(([writer, versions]) =>
    versions.slice(0, 1).map((latestRecord) => ({
      writer,
      latestRecord,
      versions,
      latestCheckpoint: versions.find((version) => version.status()),
    })),
  );
}

/** Returns the highest-ranked version of the ledger of `writer`. */
export function findLatestRecord(writer: string | undefined, { log }: Snapshot): LedgerVersion | undefined {
  return log.versions.find((version) => version.kind === 'Ledger' && version.writer === writer);
}

/** Whether `version` is that of another rule, which a running operator still publishes. */
export function isOtherLiveRule({ alive, holder }: LedgerVersion, { metadata }: Snapshot): boolean {
  return alive && holder !== metadata.uid;
}

/** Returns the reason, if any, that blocks a decision which needs every ledger of the table. */
export function findMissingLedgers({ log }: Snapshot): StatusReason | undefined {
  if (log.hasAllLedgers) return undefined;
  return log.error === undefined
    ? PREPARING
    : { reason: 'LogUnavailable', message: `Waiting for the log to say which rules write the table: ${log.error}` };
}

/** The other ledgers of the table as it is now. It needs `log.hasAllLedgers`. */
export function listOtherLedgers(status: Status, input: Input): (LoggedLedger & { status?: Status })[] {
  const { writer, tableId, mergedWriters = [] } = status.ledger ?? {};
  return listLoggedLedgers(input)
    .filter((ledger) => ledger.writer !== writer && !mergedWriters.includes(ledger.writer))
    .map((ledger) => ({ ...ledger, status: ledger.latestCheckpoint?.status() }))
    .filter((other) => tableId === undefined || (other.status?.ledger?.tableId ?? tableId) === tableId);
}

/** Whether a rule under another operator is a standby for the ledger, or held it recently and may reacquire it. */
export function mayBeTakenOver(writer: string | undefined, { log, metadata, settleMs }: Snapshot): boolean {
  const others = log.versions.filter((version) => version.writer === writer && version.holder !== metadata.uid);
  return others.some(
    ({ released, local, heartbeatAgeMs }) => !released && !local && heartbeatAgeMs < ABSENCE_SETTLES * settleMs,
  );
}

export function formatHolderName({ latestRecord }: Pick<LoggedLedger, 'latestRecord'>): string {
  const labels = Object.entries(latestRecord.labels)
    .map((pair) => pair.join('='))
    .join(', ');
  const where = latestRecord.local ? '' : ` under another operator${labels ? ` (${labels})` : ''}`;
  return `rule ${getRuleKey(latestRecord)}${where}`;
}

/** `choices` lists each value of the annotation, with its effect. */
export function createAmbiguityReason(
  { metadata }: Input,
  ambiguityReason: string,
  choices: Record<string, string>,
): StatusReason {
  const listed = Object.entries(choices)
    .map(([value, effect]) => `${value} to ${effect}`)
    .join('; ');
  return {
    reason: 'AmbiguousLedger',
    message: `${ambiguityReason} Run \`${formatAnnotateCommand(metadata, LEDGER_ANNOTATION, 'VALUE')}\`, with ${listed}.`,
  };
}

/** Returns the annotation values that a message from `createAmbiguityReason` offers. */
export function parseLedgerChoices(message: string): string[] {
  const listed = /=VALUE`, with (.*)$/.exec(message)?.[1] ?? '';
  return listed.split('; ').flatMap((choice) => /^(\w+) to /.exec(choice)?.[1] ?? []);
}

/** The ledger that the annotation names, if it names one. */
export function findNamedLedger(input: Input): LoggedLedger | undefined {
  return input.ledgerAnnotation === undefined
    ? undefined
    : listLoggedLedgers(input).find(({ writer }) => writer === input.ledgerAnnotation);
}

export interface DuplicateLedger extends LoggedLedger {
  state: Status;
}

/**
 * The ledgers, other than that of `writer`, whose holder has the rule's query, by the log or by its spec. One whose first
 * checkpoint has yet to be read has an empty state.
 */
export function listDuplicateLedgers(writer: string | undefined, input: Input): DuplicateLedger[] {
  const { rule, log, sameQueryUids = [] } = input;
  const isDuplicate = (version: LedgerVersion): boolean =>
    version.kind === 'Ledger' &&
    version.writer !== writer &&
    (version.queryHash === rule.queryHash || sameQueryUids.includes(version.holder));
  if (writer === undefined || !log.versions.some(isDuplicate)) return [];
  return listLoggedLedgers({ log }).flatMap((ledger) => {
    // A claim that was released with no state has written nothing, and may have had an outdated query.
    const current = ledger.versions.find((version) => !version.released || version.status());
    if (!current || !isDuplicate(current)) return [];
    return [{ ...ledger, state: ledger.latestCheckpoint?.status() ?? decodeStatus({}) }];
  });
}

/**
 * Returns the ledger that the rule belongs to through any edit of its query: the one that the annotation names, or that
 * it holds or is a standby for. An older duplicate ledger that is still active takes precedence.
 */
export function findJoinedWriter({ ledger, standby }: Status, input: Input): string | undefined {
  const { rule, ledgerAnnotation } = input;
  const isSameTarget = ({ database = '', table = '' }: Partial<Target> = {}): boolean =>
    getTargetKey({ database, table }) === getTargetKey(rule);
  const hasNewAnswer = isOwnLedgerChosen(input) && ledgerAnnotation !== standby?.answer;
  // A claim that was released with no state may have yielded to another ledger, so its standby chooses again.
  const isAbandoned = (logged: LoggedLedger): boolean =>
    logged.writer === standby?.writer && logged.latestRecord.released && !logged.latestCheckpoint;
  const hasJoinedAsStandby = isSameTarget(standby) && !hasNewAnswer && !listLoggedLedgers(input).some(isAbandoned);
  const joined = findNamedLedger(input) ?? (isSameTarget(ledger) ? ledger : hasJoinedAsStandby ? standby : undefined);
  const writer = joined?.writer === undefined ? undefined : followMerges(joined.writer, input);
  const duplicates = listDuplicateLedgers(writer, input).filter(({ latestRecord }) =>
    isOtherLiveRule(latestRecord, input),
  );
  if (writer === undefined || duplicates.length === 0) return writer;
  const checkpoint = listLoggedLedgers(input)
    .find((logged) => logged.writer === writer)
    ?.latestCheckpoint?.status();
  const { openedAt = Infinity } = (ledger?.writer === writer ? ledger : checkpoint?.ledger) ?? {};
  const isOlder = (duplicate: DuplicateLedger): boolean => {
    const otherOpenedAt = duplicate.state.ledger?.openedAt ?? Infinity;
    return otherOpenedAt < openedAt || (otherOpenedAt === openedAt && duplicate.writer < writer);
  };
  return duplicates.find(isOlder)?.writer ?? writer;
}

/** Returns the writer of the ledger that continues that of `writer`, which is itself unless it was merged. */
function followMerges(writer: string, input: Input, visited: readonly string[] = []): string {
  const latestRecord = findLatestRecord(writer, input);
  const mergedInto = latestRecord?.released ? latestRecord.status()?.ledger?.mergedInto : undefined;
  const next = findLatestRecord(mergedInto, input)?.writer;
  return next === undefined || visited.includes(next) ? writer : followMerges(next, input, [...visited, writer]);
}

export function isOwnLedgerChosen({ ledgerAnnotation }: Input): boolean {
  return ledgerAnnotation === 'own' || ledgerAnnotation === 'now';
}

export interface Choice {
  writer: string;
  logged?: LoggedLedger;
  /** The user must confirm the choice. */
  conflict?: StatusReason;
  /** A later claim under the rule's name may have been appended first. Its holder either releases it or checkpoints. */
  awaitsCompetingClaim?: boolean;
}

/** Orders two ledgers of one rule name by their first claims. A claim whose holder has gone silent may have begun its term. */
function hasPrecedence(competing: LoggedLedger, own: LoggedLedger): boolean {
  const getFirstClaimTime = ({ versions }: LoggedLedger): number =>
    Math.min(...versions.map(({ claimedAt }) => claimedAt));
  const leadMs = getFirstClaimTime(own) - getFirstClaimTime(competing);
  const isEarlier = leadMs === 0 ? competing.writer < own.writer : leadMs > 0;
  const { released, alive } = competing.latestRecord;
  return competing.latestCheckpoint !== undefined || isEarlier || !(released || alive);
}

/** In order of precedence: the joined ledger, one with the same query, one with the same rule name, a new one. */
export function chooseLedger(status: Status, input: Input): Choice {
  const { rule, metadata } = input;
  const all = listLoggedLedgers(input).sort(
    (a, b) => Number(b.latestRecord.alive) - Number(a.latestRecord.alive) || b.latestRecord.time - a.latestRecord.time,
  );
  const choose = (writer: string): Choice => ({ writer, logged: all.find((logged) => logged.writer === writer) });
  const joinedWriter = findJoinedWriter(status, input);
  if (joinedWriter !== undefined) return choose(joinedWriter);

  const sameQuery = all.find(({ latestRecord }) => latestRecord.queryHash === rule.queryHash);
  // A ledger of release 0.1 has its own history, and needs no earlier version.
  const hasHistory = status.ledger !== undefined && getTargetKey(status.ledger) === getTargetKey(rule);
  const sameName = all.filter(
    (other) => !hasHistory && other !== sameQuery && getRuleKey(other.latestRecord) === getRuleKey(rule),
  );
  const earlier = sameName.find(({ latestRecord }) => hasCompatibleLabels(latestRecord.labels, rule.labels));
  const similar = sameName.find(({ latestRecord }) => hasCompatibleLabels(latestRecord.labels, rule.labelsInUse));
  const predecessor = earlier ?? similar;
  // The rule may have claimed a new ledger before a read of the log returned its earlier version.
  const isNewClaim =
    sameQuery?.versions.every(({ released, holder }) => released || holder === metadata.uid) &&
    !sameQuery.latestCheckpoint;
  const competing = isNewClaim && !isOwnLedgerChosen(input) ? predecessor : undefined;
  if (sameQuery && !(competing && hasPrecedence(competing, sameQuery)))
    return { ...choose(followMerges(sameQuery.writer, input)), awaitsCompetingClaim: competing?.latestRecord.alive };

  const isContested = earlier && isOtherLiveRule(earlier.latestRecord, input);
  if (earlier && !(isContested && isOwnLedgerChosen(input))) return choose(followMerges(earlier.writer, input));
  if (similar && !isOwnLedgerChosen(input)) {
    const ambiguityReason = `The table has been written by ${formatHolderName(similar)}, which has this name but another query. The body uses none of the cluster labels that differ, so those may be this rule's rows.`;
    const choices = { [similar.writer]: 'go on from its ledger', own: 'write other rows beside it' };
    return { writer: similar.writer, conflict: createAmbiguityReason(input, ambiguityReason, choices) };
  }
  for (let serial = 0; ; serial += 1) {
    const choice = choose(createWriterId(rule, serial));
    if (!choice.logged) return choice;
  }
}
