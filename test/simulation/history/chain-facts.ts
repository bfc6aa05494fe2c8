// The facts that the checkers use: the users' specs, the stored claims, Kusto's commands and the rows.
import type { RuleObject } from '../../../src/model/api/resource.ts';
import type { SpecDocument } from '../../../src/model/api/spec.ts';
import type { StatusDocument } from '../../../src/model/api/status.ts';
import { overlapsRange, type Range } from '../../../src/model/time/ranges.ts';
import { ReplaceClaims } from '../checkers/replace-claims.ts';
import type { KustoCluster } from '../kusto/cluster.ts';
import type { Run } from '../kusto/commands.ts';
import { parseBody } from '../kusto/queries.ts';
import { computeFingerprint, isIn } from '../kusto/table.ts';
import type { Series } from '../users/series.ts';
import type { World } from '../world.ts';
import { getInputRange } from './bodies.ts';
import { isSameVersion } from './specs.ts';

/** From a change of one rule to a status write of another that reflects it, with no fault. */
const BASE_VIEW_LAG_MS = 500;
/** How much each fault adds to that. */
const VIEW_LAGS_MS = {
  'stale watch': 8000,
  'late API message': 20_000,
  'lost API message': 20_000,
  'API error': 5000,
  'watch too old': 5000,
  'silent watch': 30_000,
  freeze: 30_000,
  'API outage': 45_000,
};

/** The spec under which a command was claimed. */
export interface Claim {
  spec: SpecDocument;
  /** The claimant had seen every change up to this time. */
  viewTime: number;
}

/** Why a window's rows differ from its query over the present rows of its source. */
export type Defect =
  | { cause: 'unwritten' | 'outdated' | 'unexplained' }
  /** `since` is when the first such change of the input was committed. */
  | { cause: 'rewritten input' | 'late input'; since: number };

export class ChainFacts {
  readonly world: World;
  readonly kusto: KustoCluster;
  readonly #claims = new Map<string, Claim>();
  readonly #replaceClaims = new ReplaceClaims();
  readonly #runClaims = new Map<Run, Claim>();
  readonly #commits = new Map<string, Run[]>();

  constructor(world: World, kusto: KustoCluster) {
    this.world = world;
    this.kusto = kusto;
  }

  /** The time up to which an operator that writes a status now must have seen every change. */
  getViewTime(): number {
    const { now, lastFaultTimes } = this.world;
    const lagsMs = Object.entries(VIEW_LAGS_MS).map(([fault, lagMs]) =>
      now - (lastFaultTimes.get(fault) ?? -Infinity) < 2 * lagMs ? lagMs : 0,
    );
    return now - lagsMs.reduce((sum, lagMs) => sum + lagMs, BASE_VIEW_LAG_MS);
  }

  recordClaims(object: RuleObject): void {
    const { spec, status } = object;
    this.#replaceClaims.recordStatus(object, this.world.now);
    for (const { id } of (status as StatusDocument).attempts ?? [])
      this.#claims.getOrInsertComputed(id, () => ({ spec: spec as SpecDocument, viewTime: this.getViewTime() }));
  }

  findClaim(run: Run): Claim | undefined {
    const claim =
      this.#runClaims.get(run) ?? this.#claims.entries().find(([id]) => run.clientRequestId.startsWith(id))?.[1];
    if (claim) this.#runClaims.set(run, claim);
    return claim;
  }

  recordCommit(run: Run): void {
    this.#commits.getOrInsert(run.series, []).push(run);
  }

  listCommits({ id }: Series): readonly Run[] {
    return this.#commits.get(id) ?? [];
  }

  findLastWrite(series: Series, window: Range): Run | undefined {
    return this.listCommits(series).findLast(({ write }) => overlapsRange(write.range, window));
  }

  isWrittenByVersion(run: Run, spec: SpecDocument): boolean {
    const claim = this.findClaim(run);
    return claim !== undefined && isSameVersion(claim.spec, spec);
  }

  /** Whether a fault may have hidden the outcome of the window's last Replace, and with it which of two versions wrote last. */
  hasUncertainVersion(series: Series, spec: SpecDocument, window: Range): boolean {
    const claims = this.#replaceClaims.listOverlapping(spec.table, window);
    const commits = this.listCommits(series).filter(({ write }) => overlapsRange(write.range, window));
    const hasOtherVersion =
      claims.some((claim) => !isSameVersion(claim.spec, spec)) ||
      commits.some((run) => !this.isWrittenByVersion(run, spec));
    return hasOtherVersion && this.#replaceClaims.mayLackOutcome(spec.table, window);
  }

  /** Whether a crash lost the log entry of a Replace that only deleted rows, inside a command that also wrote the window. */
  lacksExactCount(series: Series, window: Range): boolean {
    const commits = this.listCommits(series);
    const isLogged = ({ clientRequestId }: Run): boolean =>
      this.kusto.log.rows.some(
        ({ entry }) => entry.kind === 'Command' && clientRequestId.startsWith(entry.clientRequestId),
      );
    const counted = commits.filter(({ write }) => overlapsRange(write.range, window));
    return commits.some(
      (run) =>
        run.write.kind === 'Replace' &&
        run.rows.length === 0 &&
        !run.sender.alive &&
        counted.some(({ write }) => overlapsRange(write.range, run.write.range)) &&
        !isLogged(run),
    );
  }

  /** Whether the rules for rewriting keep the window's rows, because its source has or had none for it. */
  isKeptForEmptySource(series: Series, spec: SpecDocument, window: Range): boolean {
    const { read } = this.kusto.database;
    const rows = read(spec.table, window);
    const isSourceEmpty = read(parseBody(spec).source, getInputRange(spec.body, window)).length === 0;
    return series.upstream !== undefined && rows.some(({ Total }) => isSourceEmpty || Total === 0);
  }

  findDefect(series: Series, spec: SpecDocument, window: Range): Defect | undefined {
    const { database } = this.kusto;
    const lastWrite = this.findLastWrite(series, window);
    if (!lastWrite) return { cause: 'unwritten' };
    const body = parseBody(spec);
    const expected = body.evaluate(database.read, window, series.labels);
    if (computeFingerprint(expected) === computeFingerprint(database.read(spec.table, window))) return undefined;
    // A new revision keeps the equal rows of a window whose source is empty, so only its input can make them differ.
    const mayBeKeptAsEqual = lastWrite.write.rule.body === spec.body && this.isKeptForEmptySource(series, spec, window);
    if (!mayBeKeptAsEqual && !this.isWrittenByVersion(lastWrite, spec)) return { cause: 'outdated' };
    const input = getInputRange(spec.body, window);
    const changes = (database.tables.get(body.source)?.changes ?? []).filter(
      ({ time, at }) => at >= lastWrite.startedAt && isIn(input, time),
    );
    const upstreamCommits = series.upstream ? this.listCommits(series.upstream) : [];
    const rewrite = changes.find(({ at }) =>
      upstreamCommits.some(({ write, endedAt }) => write.kind === 'Replace' && endedAt === at),
    );
    if (rewrite) return { cause: 'rewritten input', since: rewrite.at };
    return changes[0] ? { cause: 'late input', since: changes[0].at } : { cause: 'unexplained' };
  }
}
