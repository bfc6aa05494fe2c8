// Reads ledgers from SummaryRuleLog, and merges checkpoints and patches as the operator does.
import type { KustoClient } from '../kusto/client/client.ts';
import { LedgerIndex } from '../ledger-store/ledger-index.ts';
import type { ConsistentReading } from '../ledger-store/log-reader.ts';
import type { LogReading } from '../kusto/port.ts';
import { LOG_TABLE, type LogTopic } from '../model/ledger/log.ts';

/** No operator has this id, so no entry counts as local. */
const READER_ID = 'kubectl-summaryrule';

/** Reads the latest entries of `topics` and the latest heartbeat of each operator, however old. */
export async function readLedgers(kusto: KustoClient, database: string, topics: LogTopic[]): Promise<LogReading> {
  const reading = await kusto.readLog(database, { operator: READER_ID, topics, after: 0, includesOlder: false });
  if (!reading) throw new Error(`database ${database} has no table ${LOG_TABLE}`);
  return reading;
}

export function indexLedgers(reading: ConsistentReading, settleMs: number): LedgerIndex {
  const index = new LedgerIndex({ operator: READER_ID, settleMs, isRunHere: () => false });
  index.takeIn(reading);
  return index;
}
