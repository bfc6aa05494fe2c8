// An orphan is an unreleased log entry of a rule that was deleted from this cluster while no operator led.
import { type ClaimParameters, createFenceAttempt } from '../model/ledger/attempt.ts';
import { encodeState } from '../model/ledger/ledger-version.ts';
import type { LedgerEntry } from '../model/ledger/log.ts';
import type { Clock } from '../runtime/clock.ts';
import { LedgerIndex, type Version } from './ledger-index.ts';
import type { Call, LogReading } from '../kusto/port.ts';

export interface OrphanCriteria {
  /** The ids of the other processes that have written an entry for a rule that exists in this cluster. */
  predecessors: ReadonlySet<string>;
  /** The UIDs of all existing rules, for each namespace that could be listed. Other namespaces have no orphans. */
  uidsByNamespace: ReadonlyMap<string, ReadonlySet<string>>;
}

export interface OrphanSearch {
  database: string;
  /** The id of this process in the database's log. It releases its own entries when their rules are deleted. */
  operator: string;
  call: Call;
  clock: Clock;
  settleMs: number;
  /** The UIDs of the watched rules. */
  holders: readonly string[];
  /** Lists the UIDs of all rules in `namespace`, or returns undefined if this process does not serve it. */
  listUids: (namespace: string) => Promise<ReadonlySet<string> | undefined>;
  isCancelled: () => boolean;
}

/** A checkpoint of `version` that is marked released, with a fence for any writes that its holder had in flight. */
export function createReleasedEntry(version: Version, operator: string, terms: ClaimParameters): LedgerEntry {
  const status = version.status();
  // Standby entries are ordered by time. A higher revision would hide the next one, which has revision 0 again.
  const revision = version.kind === 'Standby' ? version.revision : version.revision + 1;
  return {
    ...version.header,
    operator,
    // The holder's clock may have been ahead, and the dashboard query takes the latest Timestamp.
    time: Math.max(terms.now, version.time + 1),
    released: true,
    revision,
    state: status ? encodeState({ ...status, attempts: [...status.attempts, createFenceAttempt(terms)] }) : '',
  };
}

/** Selects the versions to release. `reading` must hold every term of its ledgers. Silence is not a criterion. */
export function selectOrphans(reading: LogReading, { predecessors, uidsByNamespace }: OrphanCriteria): Version[] {
  const index = new LedgerIndex({ operator: '', settleMs: 0, isRunHere: () => false });
  const tables = new Set(index.takeIn({ ...reading, readAt: 0 }));
  const isOrphan = ({ released, operator, namespace, holder }: Version): boolean =>
    !released && predecessors.has(operator) && uidsByNamespace.get(namespace)?.has(holder) === false;
  const hasState = ({ table, writer, term, holder }: Version): boolean =>
    reading.ledgers.some(
      (entry) =>
        entry.holder === holder &&
        entry.term === term &&
        entry.table === table &&
        entry.writer === writer &&
        entry.state !== '',
    );

  const orphans: Version[] = [];
  for (const table of tables) {
    for (const [writer, versions] of Map.groupBy(index.getVersions(table), (version) => version.writer)) {
      const { Ledger: holders = [], Standby: standbys = [] } = Object.groupBy(versions, ({ kind }) => kind);
      orphans.push(...standbys.filter(isOrphan));
      const [latestRecord] = holders;
      if (!latestRecord || !isOrphan(latestRecord)) continue;
      // The index drops a patch whose checkpoint is not in the log, but such a patch still proves a later term.
      if (
        reading.patches.some(
          (patch) => patch.table === table && patch.writer === writer && patch.term > latestRecord.term,
        )
      )
        continue;
      // If `latestRecord` is only a claim, the dashboard query reads the checkpoint before it.
      const checkpoint = holders.find(hasState);
      // Releasing a state that does not decode would replace it with an empty one.
      if (checkpoint && !checkpoint.status()) continue;
      orphans.push(latestRecord);
      if (checkpoint && checkpoint !== latestRecord && isOrphan(checkpoint)) orphans.push(checkpoint);
    }
  }
  return orphans;
}

/** Releases the orphans of one database and returns the appended entries. Without candidates it makes one query. */
export async function releaseOrphans(search: OrphanSearch): Promise<LedgerEntry[]> {
  const { database, call, clock, settleMs } = search;
  const found = await call((kusto) => kusto.findOrphanCandidates(database, search.holders));
  const candidates = found.filter(({ operator }) => operator !== search.operator);
  if (candidates.length === 0) return [];

  // A reading omits the entries of its own id. With a new id, this reading includes the terms that this process has
  // claimed, and this process's later readings include the releases.
  const operator = clock.uuid();
  const topics = candidates.map(({ table, writer }) => ({ table, writer }));
  const reading = await call((kusto) => kusto.readLog(database, { operator, topics, after: 0, includesOlder: true }));
  if (!reading) return [];

  // Listed after the reading, so a holder that is missing from the list has been deleted.
  const uidsByNamespace = new Map<string, ReadonlySet<string>>();
  for (const namespace of new Set(candidates.map((candidate) => candidate.namespace))) {
    const uids = await search.listUids(namespace);
    if (uids) uidsByNamespace.set(namespace, uids);
  }

  const predecessors = new Set(candidates.map((candidate) => candidate.operator));
  const entries = selectOrphans(reading, { predecessors, uidsByNamespace }).map((version) => ({
    ...createReleasedEntry(version, operator, { id: clock.uuid(), now: clock.now(), settleMs }),
    // A renamed rule may be taking the ledger over, and the dashboard query must select that rule's entries.
    time: version.time + 1,
  }));
  if (entries.length === 0 || search.isCancelled()) return [];
  await call((kusto) => kusto.appendLog(database, entries));
  return entries;
}
