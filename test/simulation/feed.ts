import { DAY, HOUR } from '../../src/model/time/duration.ts';
import type { Database } from './kusto/database.ts';
import { BIN_MS, RAW_COLUMNS } from './kusto/queries.ts';
import { getBin, type Cells, KEEP_ALL } from './kusto/table.ts';
import { EPOCH, type World } from './world.ts';

export const RAW_RETENTION_MS = 30 * DAY;
/** Where the source has rows: some that expire during the run, some an hour old, and the recent ones. */
export const ERAS = { expiring: EPOCH - RAW_RETENTION_MS, old: EPOCH - HOUR, recent: EPOCH - 160_000 };
const ERA_MS = 160_000;

/** Drops the table Raw, creates it again, and reloads only some of its rows. */
export function recreateSource(world: World, database: Database): void {
  const { rows, columns, policies } = database.existing('Raw');
  database.tables.delete('Raw');
  const raw = database.create('Raw', columns, policies);
  for (const row of rows) if (world.chance(0.6)) raw.ingest([row], row.extent);
}

export function ingestLateRow(world: World, database: Database, time: number): void {
  const cells = { T: time + 100, Region: 'west', Key: 'A', Value: world.between(1, 1000) };
  database.existing('Raw').ingest([{ cells }], { createdAt: world.now, tags: [] });
}

/** Fills the table Raw. Rows come on time, late, or all at once after a stall. */
export function startFeed(world: World, database: Database): void {
  database.create('Raw', RAW_COLUMNS, { ...KEEP_ALL, rowsMs: RAW_RETENTION_MS });
  const emptyShare = world.pick([0, 0, 0.3]);
  const rowAt = (binStart: number, Region: string): Cells => ({
    T: binStart + 100,
    Region,
    Key: world.pick(['A', 'A', 'A', 'B', 'C']),
    Value: world.between(1, 1000),
  });
  const rowsAt = (binStart: number): Cells[] =>
    world.random() < emptyShare ? [] : [rowAt(binStart, 'west'), rowAt(binStart, 'east')];
  const ingest = (rows: Cells[], at: number): void =>
    database.existing('Raw').ingest(
      rows.map((cells) => ({ cells })),
      { createdAt: at, tags: [] },
      at,
    );

  for (const start of Object.values(ERAS))
    for (let time = start; time < start + ERA_MS; time += BIN_MS) ingest(rowsAt(time), time + 100);

  const held: Cells[] = [];
  let stalledUntil = 0;
  const tick = (): void => {
    const { startTime } = getBin(world.now, BIN_MS);
    held.push(...rowsAt(startTime));
    if (world.fault('ingestion stalls', 0.02)) stalledUntil = world.now + world.between(5000, 40_000);
    if (world.fault('late row', 0.08))
      held.push(rowAt(startTime - world.between(1, 20) * BIN_MS, world.pick(['west', 'east'])));
    if (world.now >= stalledUntil) ingest(held.splice(0), world.now);
    world.after(BIN_MS, tick);
  };
  world.after(100, tick);
}
