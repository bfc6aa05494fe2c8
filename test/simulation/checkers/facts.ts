// What really happened, from Kusto's side and the users'. Of a status, only the claims of Replace commands are read.
import { parseTags } from '../../../src/kql/commands/tags.ts';
import { widenToGrid, iterateWindows } from '../../../src/model/time/grid.ts';
import {
  containsRange,
  intersectRanges,
  overlapsRange,
  type Range,
  mergeRanges,
} from '../../../src/model/time/ranges.ts';
import type { LogEntry } from '../../../src/model/ledger/log.ts';
import type { Predicate } from '../../../src/model/ledger/rows.ts';
import { RAW_RETENTION_MS } from '../feed.ts';
import type { KustoCluster } from '../kusto/cluster.ts';
import type { Run } from '../kusto/commands.ts';
import { type Body, parseBody, matchesPredicate, PREDICATES } from '../kusto/queries.ts';
import { getBin, getRowTime, type Cells, computeFingerprint, isIn, type Row, type Table } from '../kusto/table.ts';
import { getDelayMs, getIntervalMs, type Request, type Series } from '../users/series.ts';
import { EPOCH, SETTLE_MS, type World } from '../world.ts';
import { ReplaceClaims } from './replace-claims.ts';
import { getRuleVersion, getSeriesVersion, WriteHistory } from './write-history.ts';

/** The earliest time that a live window can have: adx-mon's rules stand a minute behind. */
export const LIVE_FROM = EPOCH - 60_000;

export class Facts {
  readonly world: World;
  readonly kusto: KustoCluster;
  /** When the faults stopped. */
  recoveryPhaseFrom = Infinity;
  /** The broken call and the failing window as of `recoveryPhaseFrom`, even if they were fixed then. */
  brokenCall: KustoCluster['broken'];
  badTime?: Range;
  /** By series id and table name: the time by which an operator could have opened the ledger. */
  readonly openDeadlines = new Map<string, number>();
  readonly history = new WriteHistory();
  readonly replaceClaims = new ReplaceClaims();
  readonly #written = new Map<string, Range[]>();

  constructor(world: World, kusto: KustoCluster) {
    this.world = world;
    this.kusto = kusto;
  }

  noteWritten(series: string, table: Table, range: Range): void {
    for (const key of [series, `${series} ${table.name}`, `${series} ${table.id}`])
      this.#written.set(key, mergeRanges(this.#written.get(key) ?? [], [range]));
  }

  tableOf({ spec }: Series): Table | undefined {
    return this.kusto.database.tables.get(spec.table);
  }

  /** In the table as it is now. */
  written(series: Series): Range[] {
    return this.#written.get(`${series.id} ${this.tableOf(series)?.id}`) ?? [];
  }

  /** In any table, or any of that name, even if it has since been dropped. */
  everWritten(series: Series, table?: string): Range[] {
    return this.#written.get(table ? `${series.id} ${table}` : series.id) ?? [];
  }

  runsOf(series: Series): Run[] {
    return this.kusto.commands.runs.filter((run) => run.series === series.id);
  }

  /** The command that last wrote this time in the table as it is now. */
  lastWrite(series: Series, range: Range): Run | undefined {
    const table = this.tableOf(series);
    return this.kusto.commands.runs.findLast(
      (run) =>
        run.committed && run.table === table && run.series === series.id && overlapsRange(run.write.range, range),
    );
  }

  /** With its status and the log both gone, nothing says what a rule was owed or what was stale. */
  lostBothRecords({ underwent }: Series): boolean {
    return this.world.marks.has('log dropped') && (underwent.has('delete') || underwent.has('restore'));
  }

  /** Whether a status may have been lost, and the log had no checkpoint of the rule's table by `time`. */
  lostStatusBeforeCheckpoint({ underwent, spec }: Series, time: number): boolean {
    const isCheckpoint = (entry: LogEntry): boolean =>
      entry.kind === 'Ledger' && entry.state !== '' && entry.table === spec.table;
    return (
      underwent.size > 0 &&
      !this.kusto.log.rows?.some(({ entry, ingestedAt }) => ingestedAt < time && isCheckpoint(entry))
    );
  }

  /** Tags do not name a version, so time that is recovered from them after an edit has an unknown one. */
  mayHaveLostVersions(series: Series): boolean {
    const wasEdited =
      series.everChanged('body') || series.everChanged('interval') || this.world.marks.has('rules converge');
    const wasRebuilt = series.underwent.values().some((action) => action !== 'move');
    return this.lostBothRecords(series) || (wasEdited && wasRebuilt);
  }

  /** Whether the current version wrote all of `range`, and the ledger must know that. */
  isKnownCurrent(series: Series, range: Range): boolean {
    const current = this.history
      .listRanges(series, this.tableOf(series))
      .filter(({ run, isMixed }) => !isMixed && getRuleVersion(run.write.rule) === getSeriesVersion(series));
    return (
      !this.mayHaveLostVersions(series) &&
      !this.replaceClaims.mayLackOutcome(series.spec.table, range) &&
      // A rebuilt ledger takes rows whose tags have expired for another writer's.
      !(series.underwent.size > 0 && this.kusto.database.policies.tagsMs < Infinity) &&
      !series.adxMonWrote.some((part) => overlapsRange(part, range)) &&
      containsRange(mergeRanges(current), range)
    );
  }

  /** The most that a rewrite of `range` may cover: to an edge of every grid, and to whole commands of an unknown version. */
  widenRewrite(series: Series, range: Range): Range {
    const widenToEveryGrid = (given: Range): Range => {
      const widened = series.specs.reduce((part, spec) => widenToGrid(part, getIntervalMs(spec)), given);
      return containsRange([given], widened) ? widened : widenToEveryGrid(widened);
    };
    const widened = widenToEveryGrid(range);
    const commands = this.mayHaveLostVersions(series) ? this.runsOf(series).map(({ write }) => write.range) : [];
    const [whole = widened] = mergeRanges(
      [widened],
      commands.filter((command) => overlapsRange(command, widened)),
    );
    return widenToEveryGrid(whole);
  }

  /** The requests in one of `modes` that may write `range`. */
  listRequestsFor(series: Series, range: Range, ...modes: Request['mode'][]): Request[] {
    return series.requests.filter(
      (request) => modes.includes(request.mode) && overlapsRange(this.widenRewrite(series, request), range),
    );
  }

  /**
   * Live windows are owed from adx-mon's last, else from when an operator could have opened the ledger.
   * An earlier write can only add to that time.
   */
  owedLive(series: Series): Range {
    const [intervalMs, table] = [getIntervalMs(series.spec), this.tableOf(series)];
    // A recompute is widened to whole windows.
    const asked = series
      .askedFor('Skip', 'Append', 'Replace', 'Recompute')
      .map((range) => this.widenRewrite(series, range));
    const starts = this.runsOf(series)
      .filter(
        (run) =>
          run.table === table &&
          // A repair has no tag, or one that sets it apart.
          run.write.kind === 'Append' &&
          parseTags([run.write.tag])[0]?.request === undefined &&
          run.write.range.endTime > LIVE_FROM &&
          !asked.some((range) => overlapsRange(range, run.write.range)),
      )
      .map(({ write }) => write.range.startTime);
    // adx-mon's cursor goes with the rule, if that is deleted or stands by before the operator has read it.
    const [first] = this.runsOf(series);
    const beganRenamed = first !== undefined && !series.id.startsWith(`${first.write.rule.name}@`);
    const inherited =
      series.underwent.has('delete') || series.underwent.has('copy') || beganRenamed
        ? []
        : series.adxMonWrote.filter((range) => containsRange(this.written(series), range));
    // After a long outage a new rule may begin with the window that is closed when the operator first sees it.
    const latest = getBin(this.recoveryPhaseFrom + 60_000, intervalMs).endTime;
    const openDeadline = series.underwent.has('drop')
      ? undefined
      : this.openDeadlines.get(`${series.id} ${series.spec.table}`);
    if (openDeadline !== undefined) {
      const window = getBin(openDeadline, intervalMs);
      starts.push(series.everChanged('interval') ? window.endTime : window.startTime);
      this.world.marks.add('owed from the open deadline');
    }
    const startTime =
      this.lostBothRecords(series) || series.underwent.has('gap waived')
        ? latest
        : Math.min(latest, ...starts, ...inherited.map(({ endTime }) => endTime));
    const due = Math.max(this.recoveryPhaseFrom + 15_000, startTime + intervalMs + getDelayMs(series.spec));
    return { startTime, endTime: getBin(due - getDelayMs(series.spec), intervalMs).startTime };
  }

  /** Cuts time into the stretches that one row each sums up. */
  piecesOf(series: Series, ranges: readonly Range[]): Range[] {
    return [...iterateWindows(ranges, series.rowMs)];
  }

  /** Cuts written time into the stretches that one row each sums up, in the version that wrote it. */
  listWrittenPieces(series: Series, ranges: readonly Range[]): Range[] {
    return this.history.listRanges(series, this.tableOf(series)).flatMap((written) => {
      const { rule, range } = written.run.write;
      const pieces = [...iterateWindows([range], parseBody(rule).binMs ?? rule.grid)];
      return pieces.filter((piece) => containsRange([written], piece) && containsRange(ranges, piece));
    });
  }

  /** Whether a user deleted rows of the table for this time, after `since`. */
  wasPurged(series: Series, range: Range, since: number = -Infinity): boolean {
    return (this.tableOf(series)?.purged ?? []).some(
      ({ origin, purgedAt }) => purgedAt >= since && origin !== undefined && overlapsRange(origin.covers, range),
    );
  }

  rowsOf(series: Series, range: Range, table: Table | undefined = this.tableOf(series)): Row[] {
    return (
      table?.rows.filter(({ origin }) => origin?.series === series.id && overlapsRange(origin.covers, range)) ?? []
    );
  }

  query(series: Series, piece: Range, body: Body = parseBody(series.spec)): Cells[] {
    return body.evaluate(this.kusto.database.read, piece, series.labels);
  }

  differs(series: Series, piece: Range, body?: Body): boolean {
    const rows = this.rowsOf(series, piece).map(({ cells }) => cells);
    return computeFingerprint(rows) !== computeFingerprint(this.query(series, piece, body));
  }

  /** Whether the rows differ from the query, though neither they nor their source have changed since then. */
  isWrongSince(series: Series, piece: Range, time: number): boolean {
    const { source, cumulative } = parseBody(series.spec);
    const changed = (table: Table | undefined, range: Range): boolean =>
      table?.changes.some((change) => change.at > time && isIn(range, change.time)) ?? false;
    return (
      (this.lastWrite(series, piece)?.endedAt ?? 0) < time &&
      this.differs(series, piece) &&
      !this.sourceIsDoubtful(series, piece) &&
      !this.wasPurged(series, piece, time) &&
      !changed(this.kusto.database.tables.get(source), piece) &&
      !(cumulative && changed(this.tableOf(series), { ...piece, startTime: -Infinity }))
    );
  }

  hadNoSourceRows(series: Series, range: Range, by: number): boolean {
    const source = this.kusto.database.tables.get(parseBody(series.spec).source);
    return !source?.changes.some(({ time, at }) => at <= by && isIn(range, time));
  }

  /** Time in which the table has rows, and nothing shows that they are not this rule's result. */
  seemsWritten(series: Series): Range[] {
    const table = this.tableOf(series);
    // A tag whose writer was lost with the log may be that of this rule, before an edit and a rename.
    const isAttributable = (tag: string): boolean =>
      !this.world.marks.has('log dropped') || this.kusto.log.hasLedger(series.spec.table, parseTags([tag])[0]?.owner);
    const untagged = this.#strangers(series).filter(({ extent }) => !table?.tagsOf(extent).some(isAttributable));
    // With no record, rows of an earlier interval do not show how much of a longer window they are for.
    const forgotten = this.lostBothRecords(series) && series.everChanged('interval') ? (table?.rows ?? []) : [];
    return mergeRanges(
      [...untagged, ...forgotten].flatMap(({ cells }) =>
        series.specs.map((spec) => getBin(getRowTime(cells), getIntervalMs(spec))),
      ),
    );
  }

  hasUntaggedRows(series: Series): boolean {
    const table = this.tableOf(series);
    return table?.rows.some(({ extent }) => table.tagsOf(extent).length === 0) ?? false;
  }

  /** To replace this time would only copy what is wrong upstream, or cannot be shown to be right. */
  upstreamDiffers({ upstream }: Series, range: Range): boolean {
    if (!upstream) return false;
    const cannotBeCleared =
      this.predicateIsWrong(upstream, range) ||
      upstream.askedFor('Recompute').some((asked) => overlapsRange(asked, range));
    return cannotBeCleared || this.piecesOf(upstream, [range]).some((piece) => this.differs(upstream, piece));
  }

  /** Whether retention had by then taken rows that the body would read for this time. */
  sourceLostRows(series: Series, range: Range, by: number): boolean {
    const source = this.kusto.database.tables.get(parseBody(series.spec).source);
    return (
      source?.rows !== undefined &&
      source.expired.some(
        ({ cells, extent }) => isIn(range, cells.T) && extent.createdAt + source.policies.rowsMs <= by,
      )
    );
  }

  /** Whether one who cannot see what has expired must fear that the source has lost rows for this time. */
  sourceIsDoubtful(series: Series, range: Range): boolean {
    const { source } = parseBody(series.spec);
    const { database } = this.kusto;
    const retentionMs = Math.min(RAW_RETENTION_MS, database.tables.get(source)?.policies.rowsMs ?? Infinity);
    // The operator may notice a re-created source only after the faults have stopped.
    const wasRecreated =
      source === 'Raw' &&
      this.world.marks.has('source re-created') &&
      range.startTime < this.recoveryPhaseFrom + 3 * SETTLE_MS;
    return (
      wasRecreated || range.startTime < this.world.now - retentionMs / 2 || database.read(source, range).length === 0
    );
  }

  /** Whether the predicate that the rule has, or that its body suggests, misses its rows of this time or takes others. */
  predicateIsWrong(series: Series, range: Range, replaceWhere?: string): boolean {
    const { spec, specs, labels } = series;
    const text = replaceWhere || spec.replaceWhere;
    if (text === PREDICATES.careless || (parseBody(spec).stampsEnd && text !== PREDICATES.byEnd)) return true;
    const pinsRegion = specs.every(({ body }) => body.includes('_region') || body.includes(`"${labels.region}"`));
    const predicate: Predicate = text
      ? { text }
      : { timeColumn: parseBody(spec).timeColumn ?? 'T', labels: pinsRegion ? [['Region', labels.region ?? '']] : [] };
    const strays = (piece: Range): boolean =>
      this.query(series, piece).some((cells) => !matchesPredicate(predicate, cells, piece, labels));
    if (this.piecesOf(series, [range]).some(strays)) return true;
    // With no predicate of the user's, the recorded selector finds the rows of a known version.
    const hasSelector = !text && !this.mayHaveLostVersions(series);
    const isMissed = ({ cells, origin }: Row): boolean =>
      origin !== undefined &&
      (!hasSelector || origin.command === 'adx-mon') &&
      !matchesPredicate(predicate, cells, origin.covers, labels);
    if (this.rowsOf(series, range).some(isMissed)) return true;
    // Counts are by command, and a command may reach past the range.
    const near = [
      range,
      ...this.runsOf(series).flatMap(({ write }) => (overlapsRange(write.range, range) ? [write.range] : [])),
    ];
    return this.#strangers(series).some(({ cells }) =>
      near.some((part) => matchesPredicate(predicate, cells, part, labels)),
    );
  }

  /** Whether the rows cannot show that the predicate is safe to delete by. */
  cannotReplace(series: Series, range: Range, replaceWhere?: string): boolean {
    const text = replaceWhere || series.spec.replaceWhere;
    const usesLabel = series.specs.some(({ body }) => body.includes('_region'));
    const pastesLabel = series.specs.some(({ body }) => body.includes(`"${series.labels.region}"`));
    const needsNoCounts =
      text !== undefined && (!(usesLabel || pastesLabel) || text.includes('_region')) && !series.sharesTable;
    // Rows on top of adx-mon's exceed their count, and only an exact copy shows whose the rest are.
    const isMiscounted = series
      .askedFor('Append')
      .some((asked) => overlapsRange(asked, range) && intersectRanges([asked], series.adxMonWrote).length > 0);
    // With another writer, the predicate is also tried on the latest time.
    const isWrongElsewhere =
      series.sharesTable && this.written(series).some((other) => this.predicateIsWrong(series, other, replaceWhere));
    return (
      isMiscounted ||
      // adx-mon's cursor goes with a rule that is lost, and its rows then need acceptLoss.
      (series.underwent.size > 0 && series.adxMonWrote.some((part) => overlapsRange(part, range))) ||
      // With both records gone, rows whose tags have expired are another writer's.
      (this.lostBothRecords(series) && this.kusto.database.policies.tagsMs < Infinity) ||
      // The rows that are left do not show whose were purged.
      (series.sharesTable && this.tableOf(series)?.purged.length !== 0) ||
      // With no selector, purged rows of an earlier version cannot be told from rows that the predicate misses.
      (series.specs.some((spec) => spec.replaceWhere || parseBody(spec).stampsEnd) &&
        (series.everChanged('body') || series.everChanged('interval')) &&
        this.wasPurged(series, this.widenRewrite(series, range))) ||
      isWrongElsewhere ||
      this.predicateIsWrong(series, range, replaceWhere) ||
      (!needsNoCounts && this.#mayLackCounts(series, range))
    );
  }

  #strangers(series: Series): Row[] {
    return this.tableOf(series)?.rows.filter(({ origin }) => origin?.series !== series.id) ?? [];
  }

  /** Whether Repair may be unable to show that the table has exactly the rows that were recorded for `range`. */
  mayLackExactCount(series: Series, range: Range): boolean {
    // Counts are by command.
    const commands = this.runsOf(series).map(({ write }) => write.range);
    return (
      this.#mayLackCounts(series, range) ||
      commands.some(
        (command) => overlapsRange(command, range) && this.wasPurged(series, this.widenRewrite(series, command)),
      )
    );
  }

  /** The log cannot count what adx-mon wrote, what it has lost, or a write that Kusto did not report in full. */
  #mayLackCounts(series: Series, range: Range): boolean {
    return (
      series.adxMonWrote.some((part) => overlapsRange(part, range)) ||
      this.world.marks.has('log dropped') ||
      this.kusto.broken?.call === 'listDataOperations' ||
      // A write from before a drop was noticed may have gone with the old table.
      (series.underwent.has('drop') &&
        this.runsOf(series).some(
          ({ write, startedAt }) => overlapsRange(write.range, range) && startedAt < this.recoveryPhaseFrom + 60_000,
        )) ||
      // A window may span an earlier one that was empty, and so got no count.
      series.everChanged('interval') ||
      this.runsOf(series).some(
        ({ write, ending }) => overlapsRange(write.range, range) && ending.state === 'PartiallySucceeded',
      )
    );
  }
}
