import type { SpecDocument } from '../../../src/model/api/spec.ts';
import { findCondition } from '../../../src/model/api/conditions.ts';
import { formatRange } from '../../../src/model/time/ranges.ts';
import type { RuleObject } from '../../../src/model/api/resource.ts';
import { decodeStatus, type Status } from '../../../src/model/api/status.ts';
import type { Cluster } from '../cluster.ts';
import type { Run } from '../kusto/commands.ts';
import type { Copy, Deployment } from '../users/deployment.ts';
import type { Series } from '../users/series.ts';
import type { Process } from '../world.ts';
import { createFailureCauseChecker } from './causes.ts';
import type { Checker, Report, UnfinishedWork, Work } from './checker.ts';
import { createClaimChecker } from './claims.ts';
import { createDuplicateChecker } from './duplicates.ts';
import { hasPersistentFaultMessage, needsCall } from './errors.ts';
import type { Facts } from './facts.ts';
import { createRowDeletionChecker } from './good-rows.ts';
import { createCompletenessChecker } from './holes.ts';
import { createLateRowsChecker } from './late-rows.ts';
import { limitAtCommit, limitAtStart, limitOfLostRecords } from './limits.ts';
import { createOrderChecker } from './order.ts';
import { createRecomputeChecker } from './recomputes.ts';
import { createStatusChecker } from './status-accuracy.ts';
import { createVersionChecker } from './versions.ts';

/** Shows each write and each status to every checker. */
export class CheckerRunner {
  readonly #facts: Facts;
  readonly #deployment: Deployment;
  readonly #checkers: Checker[];
  readonly #decoded = new WeakMap<object, Status>();

  constructor(facts: Facts, deployment: Deployment) {
    this.#facts = facts;
    this.#deployment = deployment;
    this.#checkers = [
      createDuplicateChecker(facts),
      createOrderChecker(facts),
      createRowDeletionChecker(facts),
      createClaimChecker(facts),
      createCompletenessChecker(facts),
      createStatusChecker(facts),
      createFailureCauseChecker(facts),
      createLateRowsChecker(facts),
      createRecomputeChecker(facts),
      createVersionChecker(facts),
    ];
    const { commands } = facts.kusto;
    commands.seriesOf = ({ name, labels }) => deployment.seriesOf(name, labels).id;
    commands.onStart = (run) => {
      const { sender, write, clientRequestId, id } = run;
      facts.world.trace(
        () =>
          `${sender.name} started ${write.kind} ${run.series} ${formatRange(write.range)} ${clientRequestId} as ${id}`,
      );
      facts.world.limit ??= limitAtStart(run, this.#seriesOf(run), facts);
      this.#judgeRun(run, (checker, series) => checker.atStart?.(run, series));
    };
    commands.onCommit = (run, deleted) => {
      facts.world.limit ??= limitAtCommit(run, this.#seriesOf(run), deleted);
      facts.world.limit ??= limitOfLostRecords(run, this.#seriesOf(run), facts);
      this.#judgeRun(run, (checker, series) => checker.atCommit?.(run, series, deleted));
      facts.noteWritten(run.series, run.table, run.write.range);
      facts.history.recordCommit(this.#seriesOf(run), run);
    };
  }

  onStatusWritten(cluster: Cluster, before: RuleObject, object: RuleObject, writer: Process): void {
    const { world } = this.#facts;
    this.#facts.replaceClaims.recordStatus(object, world.now);
    const report = this.#report({ cluster, object });
    const { conditions, backfill } = report.status;
    const shown = conditions.filter(
      ({ type, status }) => type === 'Ready' || (status === 'True' && !type.includes('.')),
    );
    world.trace(() => {
      const brief = {
        ...(object.status as object),
        runsOn: undefined,
        conditions: shown.map(({ reason }) => reason).join(),
      };
      return `${writer.name} wrote ${object.metadata.name} ${JSON.stringify(brief)}`;
    });
    world.marks.add(`Ready ${findCondition(conditions, 'Ready')?.reason}`);
    world.marks.add(`backfill ${backfill?.onExisting} ${backfill?.phase}`);
    for (const checker of this.#checkers) {
      const wrong = checker.atStatus?.(report, this.#statusOf(before));
      if (wrong) world.violate(`${report.series.id}: ${wrong}`);
    }
  }

  /** The first thing that is not yet as it must be once the faults have stopped. */
  unfinished(): string | undefined {
    const { kusto, recoveryPhaseFrom } = this.#facts;
    if ([...kusto.commands.running].some(({ startedAt }) => startedAt < recoveryPhaseFrom))
      return 'a command is still running';
    for (const series of this.#deployment.series) {
      const reports = this.#deployment.copiesOf(series).map((copy) => this.#report(copy));
      const wrong = this.#unfinishedIn(reports).find(({ work }) => !this.#isWaived(work, series))?.message;
      if (!wrong) continue;
      const said = reports.map(({ status }) => findCondition(status.conditions, 'Ready'));
      const broken = kusto.broken ? ` while ${kusto.broken.call} is ${kusto.broken.kind}` : '';
      return `${series.id}: ${wrong}${broken} (${said.map((ready) => `${ready?.reason}: ${ready?.message}`).join('; ')})`;
    }
    return undefined;
  }

  #unfinishedIn(reports: readonly Report[]): UnfinishedWork[] {
    // A suspended rule that was restored from a backup has a ledger in its status, but has not claimed it.
    const isUnclaimed = ({ object, status }: Report): boolean =>
      reports.length > 1 && status.ledger?.phase === 'Acquiring' && (object.spec as SpecDocument).suspend === true;
    const holders = reports.filter((report) => report.status.ledger && !report.status.standby && !isUnclaimed(report));
    if (holders.length !== 1) return [{ work: 'ownership', message: `${holders.length} rules hold its ledger` }];
    return this.#checkers.flatMap((checker) => checker.atRest?.(holders[0] as Report) ?? []);
  }

  /** A call that stays broken waives the work that requires it, if the status quotes the fault. */
  #isWaived(work: Work, series: Series): boolean {
    const { broken } = this.#facts.kusto;
    if (!broken || work === 'reporting') return false;
    const isQuotedBy = (quoting: Series): boolean =>
      this.#deployment.copiesOf(quoting).some((copy) => hasPersistentFaultMessage(this.#report(copy)));
    if (needsCall(work, broken.call) && isQuotedBy(series)) return true;
    // A dependent waits for its upstream rule's writes and rewrites.
    const { upstream } = series;
    return (
      upstream !== undefined &&
      work !== 'ownership' &&
      (needsCall(work, broken.call) || needsCall('rewrite', broken.call)) &&
      isQuotedBy(upstream)
    );
  }

  #judgeRun(run: Run, ask: (checker: Checker, series: Series) => string | undefined): void {
    const { range } = run.write;
    for (const checker of this.#checkers) {
      const wrong = ask(checker, this.#seriesOf(run));
      if (wrong) this.#facts.world.violate(`${run.series}: ${wrong} (${run.id}, ${formatRange(range)})`);
    }
  }

  #seriesOf({ write: { rule } }: Run): Series {
    return this.#deployment.seriesOf(rule.name, rule.labels);
  }

  #report(copy: Copy): Report {
    const series = this.#deployment.seriesOf(copy.object.metadata.name, copy.cluster.labels);
    return { ...copy, series, status: this.#statusOf(copy.object) };
  }

  #statusOf({ status }: RuleObject): Status {
    const key = status as object;
    if (!this.#decoded.has(key)) this.#decoded.set(key, decodeStatus(status));
    return this.#decoded.get(key) as Status;
  }
}
