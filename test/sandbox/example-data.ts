// The raw table that manifests/examples read.
import type { DatabaseHandle } from './kusto/index.ts';

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;

/** The range that the examples backfill. */
export const EXAMPLE_WEEK = { start: '2026-01-05T00:00:00Z', end: '2026-01-12T00:00:00Z' };

/** The operator flags that the examples need. */
export const EXAMPLE_FLAGS = ['--cluster-labels=region=eastus'];

export const startOfMinute = (time: number): number => time - (time % MINUTE);

/**
 * Appends to CpuUsage one sample a minute in [start, end) for each of four hosts in two regions.
 * web-1 reports on a minute's first tick and db-2 on its last, so every window has rows on both edges.
 * Values depend only on time and host, and are quarters, whose sums are exact in any order.
 */
export async function generateCpuUsage(database: DatabaseHandle, start: number, end: number): Promise<void> {
  await database.run(`.set-or-append CpuUsage <|
    let Hosts = datatable(Region:string, Host:string, Offset:timespan, Seed:long)[
      'eastus', 'web-1', 0s, 7919,
      'eastus', 'db-1', 20s, 104729,
      'westeurope', 'web-2', 40s, 15485863,
      'westeurope', 'db-2', 599999999tick, 32452843];
    range Minute from ${start / MINUTE} to ${end / MINUTE - 1} step 1
    | extend Every = 1
    | join kind=inner (Hosts | extend Every = 1) on Every
    | extend Noise = (Minute * Minute % 1000003) * Seed % 1009, Daylight = 720 - abs(Minute % 1440 - 720)
    | project Timestamp = datetime(1970-01-01) + Minute * 1m + Offset, Region, Host,
        Value = iff(Noise % 50 == 0, 0, 20 + Daylight / 4 + Noise / 6) / 4.0`);
}

/** Loads the example week, and the last two days for live windows. Returns the end of the recent samples. */
export async function loadExampleData(database: DatabaseHandle): Promise<number> {
  const now = startOfMinute(Date.now());
  await generateCpuUsage(database, Date.parse(EXAMPLE_WEEK.start), Date.parse(EXAMPLE_WEEK.end));
  await generateCpuUsage(database, now - (now % DAY) - 2 * DAY, now);
  return now;
}
