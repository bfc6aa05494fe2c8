import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { KustoClient } from '../../../kusto/client/client.ts';
import type { Version } from '../../../ledger-store/ledger-index.ts';
import type { ConsistentReading } from '../../../ledger-store/log-reader.ts';
import { formatDuration, SECOND } from '../../../model/time/duration.ts';
import { LEASE_SETTLES, SILENCE_SETTLES } from '../../../model/ledger/ledger-version.ts';
import { LOG_TABLE, type LogTopic } from '../../../model/ledger/log.ts';
import { getRuleKey } from '../../../model/api/resource.ts';
import type { Labels } from '../../../model/api/rule.ts';
import { formatTime } from '../../../model/time/time.ts';
import { EXIT, UsageError } from '../../errors.ts';
import { connectKusto, connectLog, type KustoOptions } from '../../kusto.ts';
import { readLedgers } from '../../ledgers.ts';
import { formatCount, type Line, printLines, printWarning, printInfo, renderTable } from '../../output/terminal.ts';
import { formatElapsedTime } from '../../output/times.ts';
import { findAbandonedVersions } from './entries.ts';
import { createReleasedEntry } from '../../../ledger-store/orphans.ts';

const POLL_INTERVAL_MS = 2 * SECOND;

interface Options extends KustoOptions {
  clusterLabels?: Labels;
  table?: string;
  settleTime: number;
  yes?: boolean;
}

export async function releaseLedgers(database: string, options: Options): Promise<number> {
  const { clusterLabels, settleTime: settleMs } = options;
  // An unset shell variable must not select every cluster.
  if (clusterLabels && Object.keys(clusterLabels).length === 0) throw new UsageError('--cluster-labels is empty');
  const filter = { settleMs, labels: clusterLabels ?? {} };
  const kusto = await connectKusto(database, options);
  const listing = await (await connectLog(database, options)).listLedgerTables(database);
  if (!listing) throw new Error(`database ${database} has no table ${LOG_TABLE}`);
  const topics = listing.tables.filter((name) => name === (options.table ?? name)).map((name) => ({ table: name }));

  const reading = { ...(await readLedgers(kusto, database, topics)), readAt: listing.now };
  const { releasable: listed, unreadable } = findAbandonedVersions(reading, filter);
  for (const version of unreadable)
    printWarning(`error: cannot release ${describeVersion(version)}: this plugin cannot decode its State.`);
  const exitCode = unreadable.length > 0 ? EXIT.failed : EXIT.ok;
  if (listed.length === 0) {
    const silence = formatDuration(SILENCE_SETTLES * settleMs);
    printInfo(`Nothing to release. An entry must be unreleased, and its operator silent for ${silence}.`);
    return exitCode;
  }
  printLines(formatVersions(listed));
  if (!options.yes && !(await requestConfirmation(`Release ${describeCounts(listed)}? [y/N] `))) {
    printWarning('Nothing was released. Answer y, or give --yes.');
    return EXIT.failed;
  }

  // An operator may have returned since the listing, or the listing may have been stale.
  const operator = randomUUID();
  const current = await readAfterHeartbeat(kusto, database, topics, operator, settleMs);
  const listedKeys = new Set(listed.map(({ key }) => key));
  const confirmed = findAbandonedVersions(current, filter).releasable.filter(({ key }) => listedKeys.has(key));
  const entries = confirmed.map((version) =>
    createReleasedEntry(version, operator, { id: randomUUID(), now: current.readAt, settleMs }),
  );
  await kusto.appendLog(database, entries);
  const skippedKeys = listedKeys.difference(new Set(confirmed.map(({ key }) => key)));
  for (const version of listed.filter(({ key }) => skippedKeys.has(key)))
    printWarning(`Skipped ${describeVersion(version)}: its operator is alive, or it has been taken over or released.`);
  printInfo(`Released ${describeCounts(confirmed)}.`);
  return skippedKeys.size > 0 ? EXIT.failed : exitCode;
}

/** Appends a heartbeat and reads until it shows, so that under weak consistency no live operator appears silent. */
async function readAfterHeartbeat(
  kusto: KustoClient,
  database: string,
  topics: LogTopic[],
  operator: string,
  settleMs: number,
): Promise<ConsistentReading> {
  await kusto.appendLog(database, [{ kind: 'Heartbeat', time: Date.now(), operator, revision: 1 }]);
  const timeoutMs = LEASE_SETTLES * settleMs;
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const reading = await readLedgers(kusto, database, topics);
    const heartbeat = reading.heartbeats.find((each) => each.operator === operator);
    if (heartbeat) return { ...reading, readAt: heartbeat.at };
    if (performance.now() > deadline)
      throw new Error(
        `a row appended to ${LOG_TABLE} did not show in queries within ${formatDuration(timeoutMs)}, so nothing was released`,
      );
    await sleep(POLL_INTERVAL_MS);
  }
}

/** The end of standard input counts as no. */
async function requestConfirmation(prompt: string): Promise<boolean> {
  process.stderr.write(prompt);
  const lines = createInterface({ input: process.stdin });
  const answer = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (answer.done || !process.stdin.isTTY) process.stderr.write('\n');
  return !answer.done && /^y(es)?$/i.test(answer.value.trim());
}

function describeVersion(version: Version): string {
  return `the ${version.kind} entry of rule ${getRuleKey(version)} for table ${version.table}`;
}

function describeCounts(versions: readonly Version[]): string {
  const { Ledger: holders = [], Standby: standbys = [] } = Object.groupBy(versions, ({ kind }) => kind);
  const ledgerCount = new Set(holders.map((version) => `${version.table}/${version.writer}`)).size;
  return `${formatCount(ledgerCount, 'ledger')} and ${formatCount(standbys.length, 'standby')}`;
}

function formatVersions(versions: readonly Version[]): Line[] {
  const rows = versions.map((version) => [
    version.kind,
    version.table,
    version.writer,
    getRuleKey(version),
    Object.entries(version.labels)
      .map((pair) => pair.join('='))
      .join(',') || '-',
    formatElapsedTime(version.heartbeatAgeMs),
    version.completeThrough === undefined ? '-' : formatTime(version.completeThrough),
  ]);
  return renderTable([['KIND', 'TABLE', 'WRITER', 'RULE', 'LABELS', 'SILENT', 'COMPLETE THROUGH'], ...rows]);
}
