// Backfills and recomputes, from git and as the plugin asks for them.
import type { Range } from '../../../src/model/time/ranges.ts';
import { BACKFILL_ANNOTATION, RECOMPUTE_ANNOTATION } from '../../../src/model/api/resource.ts';
import type { BackfillDocument, SpecDocument } from '../../../src/model/api/spec.ts';
import { getRequestEnd, readRequests } from '../../../src/model/api/requests.ts';
import { decodeStatus } from '../../../src/model/api/status.ts';
import { formatTime } from '../../../src/model/time/time.ts';
import { ERAS } from '../feed.ts';
import { parseBody } from '../kusto/queries.ts';
import { getBin } from '../kusto/table.ts';
import { EPOCH, type World } from '../world.ts';
import type { Copy, Deployment } from './deployment.ts';
import { pickPredicate } from './first-rules.ts';
import { getIntervalMs, type Series } from './series.ts';

const toTextRange = ({ startTime, endTime }: Range) => ({
  startTime: formatTime(startTime),
  endTime: formatTime(endTime),
});

function pickRange(world: World, series: Series): Range {
  const intervalMs = getIntervalMs(series.spec);
  const near = world.pick([ERAS.expiring, ERAS.old, EPOCH - 120_000, EPOCH - 120_000, world.now - 60_000]);
  const startTime = getBin(near, intervalMs).startTime + world.between(0, 3) * intervalMs;
  const fresh = { startTime, endTime: startTime + world.between(1, 140_000 / intervalMs) * intervalMs };
  // People often come back to the time that they asked for before.
  const again = series.requests.length > 0 && world.chance(0.3) ? world.pick(series.requests) : fresh;
  return { startTime: again.startTime, endTime: again.endTime };
}

export function createBackfill(world: World, series: Series): BackfillDocument {
  // A running total has no meaning over rows that are there twice.
  const modes = parseBody(series.spec).cumulative
    ? (['Skip'] as const)
    : (['Skip', 'Skip', 'Append', 'Replace'] as const);
  const onExisting = world.pick(modes);
  const { startTime, endTime } = pickRange(world, series);
  const slip = world.chance(0.05) ? 1000 : 0;
  const block = {
    requestId: `request-${series.requests.length + 1}`,
    ...toTextRange({ startTime: startTime + slip, endTime: endTime + slip }),
    maxInFlight: world.between(0, 6),
    onExisting,
    ...(onExisting === 'Replace'
      ? { replaceWhere: pickPredicate(world, series.spec), acceptLoss: world.chance(0.1) || undefined }
      : { backdate: world.chance(0.15) }),
  };
  return series.noteBackfill(block, world.now);
}

export function cancelRequest(series: Series, block: BackfillDocument | undefined): void {
  const request = series.request(block?.requestId);
  if (request) request.withdrawn = true;
}

export function getAnnotatedBackfill({ object }: Copy): BackfillDocument | undefined {
  return JSON.parse(object.metadata.annotations?.[BACKFILL_ANNOTATION] || 'null') ?? undefined;
}

export function requestPluginBackfill(world: World, deployment: Deployment, series: Series, copy: Copy): void {
  cancelRequest(series, getAnnotatedBackfill(copy));
  deployment.annotate(copy, BACKFILL_ANNOTATION, JSON.stringify(createBackfill(world, series)));
}

export function requestRecompute(
  world: World,
  deployment: Deployment,
  series: Series,
  copy: Copy,
  range: Range = pickRange(world, series),
): void {
  const id = `recompute-${series.requests.length + 1}`;
  const replaceWhere =
    world.favorsRewrites && !series.sharesTable && world.chance(0.6) ? undefined : pickPredicate(world, series.spec);
  const options = { replaceWhere, acceptLoss: world.chance(0.1) || undefined };
  const annotatedSpec = copy.object.spec as SpecDocument;
  series.requests.push({
    id,
    mode: 'Recompute',
    ...range,
    ...options,
    annotatedSpec,
    askedAt: world.now,
    mostInFlight: Infinity,
  });
  const earlier = JSON.parse(copy.object.metadata.annotations?.[RECOMPUTE_ANNOTATION] || '[]');
  deployment.annotate(
    copy,
    RECOMPUTE_ANNOTATION,
    JSON.stringify([...earlier, { id, ...toTextRange(range), ...options }]),
  );
}

/** Removes the recompute annotation, if status shows that each of its requests was accepted. */
export function removeAcceptedRecomputes(world: World, deployment: Deployment, series: Series, copy: Copy): void {
  const status = decodeStatus(copy.object.status);
  const { recompute } = readRequests(copy.object.metadata.annotations);
  if (recompute.length === 0 || recompute.some(({ id }) => getRequestEnd(status, id) === undefined)) return;
  for (const request of series.requests)
    if (recompute.some(({ id }) => id === request.id)) request.removedAfterAcceptance = true;
  if (status.repairs.some(({ request }) => request !== undefined))
    world.mark('annotation of a running recompute removed');
  deployment.annotate(copy, RECOMPUTE_ANNOTATION, '');
}
