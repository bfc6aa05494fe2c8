// What each seed's users begin with.
import { iterateWindows } from '../../../src/model/time/grid.ts';
import type { Labels } from '../../../src/model/api/rule.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import { formatTime } from '../../../src/model/time/time.ts';
import { CURSOR_CONDITION } from '../../../src/plan/ownership/adx-mon.ts';
import { ERAS } from '../feed.ts';
import type { Database } from '../kusto/database.ts';
import * as queries from '../kusto/queries.ts';
import { getBin } from '../kusto/table.ts';
import { EPOCH, type World } from '../world.ts';
import type { Deployment } from './deployment.ts';
import { getIntervalMs, Series } from './series.ts';

const { createBinnedBody: binned, parseBody: bodyOf, PREDICATES } = queries;
const MEASURES: queries.Measure[][] = [['Total'], ['Total', 'Peak'], ['Peak', 'Total'], ['Peak']];

/** Bodies that a user may edit into one another. */
export type Family = queries.Body[];

/** Bodies that differ in their key columns or in the name of their time column. */
function createReshapedFamily(): Family {
  const bodies = [binned(['Total']), queries.createRegionKeyedBody(), binned(['Total'], '_region')];
  return [...bodies, ...bodies.map(queries.renameTimeColumn)];
}

export const isReshaped = (family: Family): boolean => family.some((body) => body.timeColumn !== undefined);

function pickFamily(world: World, labels: Labels, twoRegions: boolean): Family {
  const filtered = (region?: string): Family => MEASURES.map((measures) => binned(measures, region));
  const regional = [filtered('_region'), filtered(labels.region), [...filtered('_region'), ...filtered(labels.region)]];
  if (twoRegions) return world.pick(regional);
  if (world.favorsRewrites)
    return world.pick([createReshapedFamily(), createReshapedFamily(), [queries.createCountBody()]]);
  return world.pick([
    filtered(),
    filtered(),
    filtered(),
    ...regional,
    createReshapedFamily(),
    [queries.endStamped()],
    [queries.createCountBody()],
    [queries.createRunningTotalBody('Fine')],
    [queries.createPivotBody()],
  ]);
}

export function pickPredicate(world: World, { body }: Pick<SpecDocument, 'body'>): string | undefined {
  if (bodyOf({ body }).stampsEnd) return world.pick([undefined, PREDICATES.byTime, PREDICATES.byEnd, PREDICATES.byEnd]);
  if (!body.includes('Region')) return world.pick([undefined, PREDICATES.byTime]);
  return world.pick([undefined, undefined, PREDICATES.byTimeAndRegion, PREDICATES.byTime, PREDICATES.careless]);
}

/** Puts the first rules into git, and gives the bodies that each may be edited into. */
export function writeFirstRules(world: World, deployment: Deployment, regions: readonly string[]): Map<Series, Family> {
  const families = new Map<Series, Family>();
  const add = (name: string, labels: Labels, family: Family, fields: object, upstream?: Series): Series => {
    const body = (family[0] as queries.Body).text;
    const spec = {
      database: 'Metrics',
      body,
      ingestionDelay: world.pick(['0s', '3s']),
      replaceWhere: isReshaped(family) && world.chance(0.7) ? undefined : pickPredicate(world, { body }),
      lateRows: world.pick([undefined, undefined, { action: 'Repair' }, { action: 'Repair' }, { action: 'Ignore' }]),
      maxWindowsPerCommand: world.pick([undefined, undefined, 1, 3]),
      ...fields,
    } as SpecDocument;
    const series = new Series(`${name}@${labels.region}`, name, spec, labels, upstream);
    deployment.series.push(series);
    families.set(series, family);
    return series;
  };

  for (const region of regions) {
    const labels = { region };
    const family = pickFamily(world, labels, regions.length > 1);
    const fine = add('fine', labels, family, { table: 'Fine', interval: world.pick(['5s', '10s', '10s']) });
    const { stampsEnd, cumulative } = bodyOf(fine.spec);
    if (regions.length > 1 || stampsEnd || cumulative || isReshaped(family)) continue;
    if (world.chance(0.4))
      add(
        'coarse',
        labels,
        [queries.createRollupBody('Fine')],
        { table: 'Coarse', interval: '20s', dependsOn: ['fine'] },
        fine,
      );
    else if (fine.spec.body.includes('Region') && world.chance(0.5))
      add('beside', labels, [binned(['Peak'], 'east')], { table: 'Fine', interval: '15s', replaceWhere: undefined });
  }
  for (const series of deployment.series)
    series.sharesTable = deployment.series.some((other) => other !== series && other.spec.table === series.spec.table);
  return families;
}

/** Fills the table as adx-mon would have, with no tags, and gives the status that it leaves. */
export function runByAdxMon(database: Database, series: Series): object {
  const [body, intervalMs] = [bodyOf(series.spec), getIntervalMs(series.spec)];
  const range = { startTime: ERAS.recent + 20_000, endTime: EPOCH - 60_000 };
  const rows = [...iterateWindows([range], intervalMs)].flatMap((window) =>
    body.evaluate(database.read, window, series.labels).map((cells) => ({
      cells,
      origin: { series: series.id, command: 'adx-mon', covers: body.binMs ? getBin(cells.T, body.binMs) : window },
    })),
  );
  database
    .create(series.spec.table, body.columns(rows.map(({ cells }) => cells)))
    .ingest(rows, { createdAt: range.endTime, tags: [] }, range.endTime);
  series.adxMonWrote = [range];
  const cursor = { type: CURSOR_CONDITION, status: 'True', reason: 'ExecutionCompleted' };
  return { conditions: [{ ...cursor, message: formatTime(range.endTime) }] };
}
