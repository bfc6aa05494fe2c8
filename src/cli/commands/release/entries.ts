// Decides which log entries may be released. Pure.
import type { Version } from '../../../ledger-store/ledger-index.ts';
import type { ConsistentReading } from '../../../ledger-store/log-reader.ts';
import type { Labels } from '../../../model/api/rule.ts';
import { indexLedgers } from '../../ledgers.ts';

export interface ReleaseFilter {
  settleMs: number;
  /** An entry must have each of these labels, with the same value. */
  labels: Labels;
}

export interface AbandonedVersions {
  releasable: Version[];
  /** Their `State` does not decode, so a released checkpoint would lose it. */
  unreadable: Version[];
}

/** Finds the unreleased ledgers and standby entries whose operator has been silent for two settle times. */
export function findAbandonedVersions(
  reading: ConsistentReading,
  { settleMs, labels }: ReleaseFilter,
): AbandonedVersions {
  const index = indexLedgers(reading, settleMs);
  const entriesByTable = Map.groupBy([...reading.ledgers, ...reading.patches], ({ table }) => table);
  const result: AbandonedVersions = { releasable: [], unreadable: [] };
  for (const table of [...entriesByTable.keys()].sort()) {
    const entriesByWriter = Map.groupBy(entriesByTable.get(table) ?? [], ({ writer }) => writer);
    for (const [writer, versions] of Map.groupBy(index.getVersions(table), (version) => version.writer)) {
      const entries = (entriesByWriter.get(writer) ?? []).filter(({ kind }) => kind === 'Ledger');
      const hasState = ({ term, holder }: Version): boolean =>
        entries.some((entry) => entry.term === term && entry.holder === holder && entry.state !== '');
      const { Ledger: holders = [], Standby: standbys = [] } = Object.groupBy(versions, ({ kind }) => kind);
      const [latestRecord] = holders;
      // This includes the patches that the index drops, such as one whose checkpoint is not in the log.
      const hasLiveHolder = entries.some(
        ({ term, released, operator }) => term >= (latestRecord?.term ?? 0) && !released && !index.isSilent(operator),
      );
      // The dashboard query reads the newest entry with a state. That is not `latestRecord` if `latestRecord` is only a claim.
      const [newest] = holders.filter(hasState).sort((a, b) => b.time - a.time);
      for (const version of new Set([...(hasLiveHolder ? [] : [latestRecord, newest]), ...standbys])) {
        if (!version || version.released || version.alive || !hasLabels(version.labels, labels)) continue;
        const isUnreadable = version.kind === 'Ledger' && hasState(version) && !version.status();
        result[isUnreadable ? 'unreadable' : 'releasable'].push(version);
      }
    }
  }
  return result;
}

function hasLabels(actual: Labels, expected: Labels): boolean {
  return Object.entries(expected).every(([name, value]) => actual[name] === value);
}
