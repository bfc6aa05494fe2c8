// Finds late rows: one query for each source table, shared by the rules that read it.
import { getLargestBinMs } from '../model/time/grid.ts';
import { mergeRanges } from '../model/time/ranges.ts';
import type { Rule, Source } from '../model/api/rule.ts';
import { findLateWindows, type ScheduledRanges } from '../plan/rewrite/late-rows.ts';
import type { LateRows } from '../plan/snapshot.ts';
import type { Logger } from '../runtime/logger.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import { type ArrivalQuery, MAX_ARRIVAL_BINS } from '../kql/commands/row-queries.ts';
import type { Kusto } from '../kusto/port.ts';
import { reportFailure } from '../kusto/report-failure.ts';

const BIN_GROWTH = 16;

export interface Watcher {
  rule: Rule;
  schedules: ScheduledRanges[];
  /** The tables that upstream rules write. Their new rows are not late, so no delay is advised for them. */
  derivedTables: (string | undefined)[];
  /** Rows that were ingested before this time have been checked. */
  since: number;
  onLateRows(found: LateRows): void;
}

export interface CheckParameters {
  log: Logger;
  /** How far a row's `ingestion_time()` may precede its commit. */
  ingestionLeadMs: number;
  /** How far queries may lag behind commits. */
  readLagMs: number;
}

const gcd = (a: number, b: number): number => (b === 0 ? a : gcd(b, a % b));
const getWatchKey = (rule: Rule, { database = rule.database, table, timeColumn, usesTableFunction }: Source): string =>
  JSON.stringify([database.toLowerCase(), table, timeColumn, usesTableFunction]);

/** Uses coarser bins only if too many gained rows, as in a bulk load. That causes more windows to be compared. */
async function readArrivals(
  endpoint: Endpoint,
  database: string,
  source: Source,
  query: ArrivalQuery,
): ReturnType<Kusto['findArrivals']> {
  const reading = await endpoint.lookUp.table((kusto) => kusto.findArrivals(database, source, query));
  return reading.arrivals.length < MAX_ARRIVAL_BINS
    ? reading
    : readArrivals(endpoint, database, source, { ...query, binMs: query.binMs * BIN_GROWTH });
}

export async function checkSources(
  endpoint: Endpoint,
  watchers: readonly Watcher[],
  { log, ingestionLeadMs, readLagMs }: CheckParameters,
): Promise<void> {
  // Each check overlaps the previous one, which may not have seen the rows that were ingested just before it.
  const overlapMs = ingestionLeadMs + readLagMs;
  const readers = watchers.flatMap((watcher) =>
    watcher.rule.lateRows.sources.map((source) => ({ ...watcher, source })),
  );
  const readings = new Map(
    Map.groupBy(readers, ({ rule, source }) => getWatchKey(rule, source))
      .entries()
      .map(([key, group]) => {
        const { rule, source } = group[0] as (typeof readers)[number];
        const least = (of: (reader: (typeof readers)[number]) => number): number =>
          group.reduce((lowest, reader) => Math.min(lowest, of(reader)), Infinity);
        const from = least(
          (reader) =>
            Math.min(...reader.schedules.map(({ ranges }) => ranges[0]?.startTime ?? Infinity)) -
            reader.source.beforeMs,
        );
        const reading = readArrivals(endpoint, rule.database, source, {
          ingestedAfter: least(({ since }) => since) - overlapMs,
          from,
          binMs: group
            .flatMap(({ schedules }) => schedules)
            .reduce((ms, { grid }) => gcd(ms, getLargestBinMs(grid)), 0),
        });
        return [
          key,
          reading.catch((error: unknown) => reportFailure(log, { source: source.table }, error).message),
        ] as const;
      }),
  );

  await Promise.all(
    watchers.map(async (watcher) => {
      const { rule, since } = watcher;
      const found: LateRows = { since, through: Infinity, windows: [], lateByMs: 0 };
      for (const source of rule.lateRows.sources) {
        const reading = (await readings.get(getWatchKey(rule, source))) ?? '';
        if (typeof reading === 'string')
          return watcher.onLateRows({ since, through: since, windows: [], lateByMs: 0, error: reading });
        const { windows, lateByMs } = findLateWindows(
          watcher.schedules,
          source,
          reading.arrivals.filter(({ ingestedAt }) => ingestedAt > since - overlapMs),
          ingestionLeadMs,
        );
        Object.assign(found, {
          through: Math.min(found.through, reading.readAt),
          windows: mergeRanges(found.windows, windows),
          lateByMs: Math.max(found.lateByMs, watcher.derivedTables.includes(source.table) ? 0 : lateByMs),
        });
      }
      watcher.onLateRows(found);
    }),
  );
}
