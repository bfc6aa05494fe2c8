// A careful person, who looks at Kusto before answering what the operator asks.
import { findCondition } from '../../../src/model/api/conditions.ts';
import { BACKFILL_ANNOTATION, LEDGER_ANNOTATION, RESOLVE_ANNOTATION } from '../../../src/model/api/resource.ts';
import type { StatusDocument } from '../../../src/model/api/status.ts';
import type { KustoCluster } from '../kusto/cluster.ts';
import { parseBody } from '../kusto/queries.ts';
import type { World } from '../world.ts';
import type { Copy, Deployment } from './deployment.ts';
import { getAnnotatedBackfill, cancelRequest } from './requests.ts';
import type { Series } from './series.ts';

export function resolveStalls(
  world: World,
  kusto: KustoCluster,
  deployment: Deployment,
  series: Series,
  copy: Copy,
): void {
  const { attempts = [], conditions = [], ledger } = copy.object.status as StatusDocument;
  const { runs, running } = kusto.commands;

  const unknown = attempts.filter((attempt) => attempt.unknown);
  const isBusy = [...running].some((run) => run.series === series.id && run.startedAt < world.now - 5000);
  if (unknown.length > 0 && !isBusy) {
    const wasWritten = (id: string): boolean => runs.some((run) => run.clientRequestId.startsWith(id) && run.committed);
    world.marks.add('resolved by a person');
    deployment.annotate(
      copy,
      RESOLVE_ANNOTATION,
      unknown.map(({ id }) => `${id}=${wasWritten(id) ? 'written' : 'retry'}`).join(),
    );
  }

  const { reason, message = '' } = findCondition(conditions, 'Stalled') ?? {};
  if (reason !== 'AmbiguousLedger') return;
  if (message.includes('remove it')) return deployment.annotate(copy, LEDGER_ANNOTATION, '');
  if (ledger && parseBody(series.spec).stampsEnd) return keepExistingRows(deployment, series, copy);
  const entries = (kusto.log.rows ?? []).flatMap(({ entry }) =>
    entry.kind === 'Ledger' && entry.table === series.spec.table ? [entry] : [],
  );
  const ownEntries = entries.filter((entry) => deployment.seriesOf(entry.name, entry.labels) === series);
  const isOffered = ({ writer }: { writer: string }): boolean => writer !== ledger?.writer && message.includes(writer);
  // Another ledger of this series holds this rule's rows, so `own` would write them again.
  const offered = ownEntries.findLast(isOffered);
  if (offered) {
    // If the other rule has been told to join this one's ledger, the two must not swap.
    const isBeingJoined = deployment
      .copiesOf(series)
      .some(
        ({ object: { metadata } }) =>
          ledger?.writer !== undefined &&
          metadata.uid !== copy.object.metadata.uid &&
          metadata.annotations?.[LEDGER_ANNOTATION] === ledger.writer,
      );
    if (isBeingJoined) return;
    world.marks.add('ledger settled by a person');
    return deployment.annotate(copy, LEDGER_ANNOTATION, offered.writer);
  }
  const earlier = ownEntries.findLast(({ state }) => state !== '');
  // With the log dropped there is nothing to go by, until it has been refilled.
  if (!ledger && !earlier && !entries.some(isOffered)) {
    // The operator may remember a ledger of this rule's name that the log has lost.
    const [, remembered] = /has this name.*with (\w+) to go on/.exec(message) ?? [];
    return remembered === undefined ? undefined : deployment.annotate(copy, LEDGER_ANNOTATION, remembered);
  }
  world.marks.add('ledger settled by a person');
  deployment.annotate(copy, LEDGER_ANNOTATION, ledger || !earlier ? 'own' : earlier.writer);
}

/** Nothing says which windows the table's rows are for, so this person writes none of those in doubt. */
function keepExistingRows(deployment: Deployment, series: Series, copy: Copy): void {
  series.underwent.add('gap waived');
  for (const block of [series.spec.backfill, getAnnotatedBackfill(copy)]) cancelRequest(series, block);
  series.change({ backfill: undefined });
  deployment.push(series);
  deployment.annotate(copy, BACKFILL_ANNOTATION, '');
  deployment.annotate(copy, LEDGER_ANNOTATION, 'now');
}
