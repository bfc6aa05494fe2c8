import type { LedgerLog } from '../../ledger-store/ledger-log.ts';
import type { Watcher } from '../../lookups/source-watch.ts';
import { formatClientRequestId, createFenceAttempt } from '../../model/ledger/attempt.ts';
import type { LedgerVersion, OwnershipRecord } from '../../model/ledger/ledger-version.ts';
import type { CommandEntry } from '../../model/ledger/log.ts';
import { type Range, mergeRanges } from '../../model/time/ranges.ts';
import type { Attempt, Ledger, Status } from '../../model/api/status.ts';
import { truncateText } from '../../model/text.ts';
import { hasFrequentStatusWrites } from '../../plan/status/describe.ts';
import { isWatchContinuous, listWatchedSchedules } from '../../plan/rewrite/late-rows.ts';
import type { Plan } from '../../plan/plan.ts';
import type { LateRows, Snapshot } from '../../plan/snapshot.ts';
import type { Context } from '../context.ts';
import { getExpandedRule } from './expanded-rule.ts';
import { type RuleRecord, getStoredStatus } from './record.ts';
import type { RuleCache } from '../controller/rule-cache.ts';

const getEpochKey = ({ writer, term, claimedAt }: Partial<Ledger> = {}): string => `${writer}/${term}/${claimedAt}`;

/** Connects a rule to its database's log: appends its ledger and commands, and receives counts and late rows. */
export class LogLink {
  readonly #context: Context;
  readonly #cache: RuleCache;
  readonly #onUpdate: () => void;
  #published?: { log: LedgerLog; holder: string };
  /** These results are valid only for the ledger epoch in which they were found. */
  #found: { epoch: string } & Pick<Snapshot, 'lateRows' | 'lastRun'> = { epoch: '' };
  #coverage: { old: Range[]; recent: Range[]; at: number } = { old: [], recent: [], at: -Infinity };

  constructor(context: Context, cache: RuleCache, onUpdate: () => void) {
    this.#context = context;
    this.#cache = cache;
    this.#onUpdate = onUpdate;
  }

  getFindings(status: Status): Pick<Snapshot, 'lateRows' | 'lastRun'> {
    const { ledger } = status;
    if (this.#found.epoch !== getEpochKey(ledger)) this.#found = { epoch: getEpochKey(ledger) };
    if (this.#found.lateRows && !isWatchContinuous(status, this.#found.lateRows)) this.#found.lateRows = undefined;
    return this.#found;
  }

  /** The coverage as it was at least half a settle time ago. */
  getOldCoverage({ coverage }: Status): Range[] {
    const [{ recent, at }, now] = [this.#coverage, this.#context.clock.monotonic()];
    if (now - at >= this.#context.settings.settleMs / 2) this.#coverage = { old: recent, recent: coverage, at: now };
    return this.#coverage.old;
  }

  /** The versions of the ledgers of the rule's table. */
  listVersions(): readonly LedgerVersion[] {
    const rule = this.#cache.record?.reading.rule;
    return (rule && this.#published?.log.getVersions(rule.table)) ?? [];
  }

  publish({ reading }: RuleRecord, ownershipRecord: OwnershipRecord): void {
    const log = this.#context.getLedgerLog(ownershipRecord.status?.ledger?.database ?? reading.database);
    if (log !== this.#published?.log) this.release();
    this.#published = log && { log, holder: ownershipRecord.holder };
    log?.publish(ownershipRecord);
  }

  release(final?: Status, lost?: Attempt[]): void {
    this.#published?.log.release(this.#published.holder, final, lost);
    this.#published = undefined;
  }

  /** The plan's status is the stored one. */
  onStatusStored(
    record: RuleRecord,
    { ownershipRecord, releasesLedger, settled, status }: Plan,
    runMsOf: (attempt: Attempt) => number | undefined,
  ): void {
    const { ledger } = record.stored?.ledger ? record.stored : status;
    const log = ledger && this.#context.getLedgerLog(ledger.database);
    const { namespace, name } = record.object.metadata;
    for (const { attempt, outcome } of settled) {
      if (!log || ledger?.writer === undefined || (outcome.state !== 'written' && outcome.state !== 'failed')) continue;
      const { startTime, endTime, lane, windows = 1, kind, removes, adds } = attempt;
      log.commands.add(
        {
          kind: 'Command',
          time: this.#context.clock.now(),
          operator: log.operator,
          namespace,
          name,
          labels: this.#context.settings.labels,
          table: ledger.table,
          writer: ledger.writer,
          clientRequestId: formatClientRequestId(attempt),
          startTime,
          endTime,
          lane,
          windows,
          mode: kind === 'Replace' ? 'Replace' : 'Append',
          outcome: outcome.state,
          durationMs: runMsOf(attempt),
          ...(outcome.state === 'failed'
            ? { error: truncateText(outcome.reason, 1000) }
            : { rowsRemoved: removes, rows: adds === 0 ? 0 : undefined }),
        },
        attempt.claimedAt,
      );
    }
    // A rule whose criteria select other clusters releases the ledger to one of them.
    if (releasesLedger || record.reading.refusal?.reason === 'CriteriaNotMatched') this.release(status);
    else if (ownershipRecord?.status) this.publish(record, ownershipRecord);
  }

  onRuleDeleted(record: RuleRecord, sawFinalState: boolean): void {
    const { clock, settings } = this.#context;
    const status = getStoredStatus(record);

    // If the rule's final state is unknown, there may be claims that this process never observed.
    this.release(
      status,
      sawFinalState && status?.ledger
        ? []
        : [createFenceAttempt({ id: clock.uuid(), now: clock.now(), settleMs: settings.settleMs })],
    );
  }

  onCommandLogged({ outcome, startTime, endTime, windows, rows = 0, durationMs, cpuMs }: CommandEntry): void {
    const earlier = this.#found.lastRun ?? this.#cache.record?.stored?.lastRun;
    if (outcome !== 'written' || endTime < (earlier?.endTime ?? -Infinity)) return;
    const whole = (ms?: number): number | undefined => (ms === undefined ? undefined : Math.round(ms));
    this.#found.lastRun = {
      startTime,
      endTime,
      windows,
      rows,
      durationMs: whole(durationMs),
      cpuMs: whole(cpuMs),
      rowsThrough: rows > 0 ? endTime : earlier?.rowsThrough,
    };
    if (!hasFrequentStatusWrites(this.#cache.record?.reading.rule)) this.#onUpdate();
  }

  /** The rule's entry in the next late-row check, if it has one. */
  getWatcher(): Watcher | undefined {
    const { record } = this.#cache;
    const { refusal } = record?.reading ?? {};
    const rule = record && getExpandedRule(this.#context, record);
    const status = record?.stored;
    if (
      !record?.owned ||
      !rule ||
      !this.#context.isSynced(rule.namespace) ||
      refusal ||
      rule.lateRows.action === 'Ignore' ||
      rule.lateRows.sources.length === 0 ||
      status?.ledger?.watchedThrough === undefined
    )
      return undefined;
    const { through = 0 } = this.getFindings(status).lateRows ?? {};
    // A new result would restart the queueing of one that did not fit.
    if (status.ledger.lateRowsCursor?.through === through) return undefined;
    const since = Math.max(status.ledger.watchedThrough, through);
    const { epoch } = this.#found;
    const schedules = listWatchedSchedules(status, rule, this.#context.clock.now());
    const derivedTables = status.upstreams.map(({ table }) => table);
    return {
      rule,
      since,
      schedules,
      derivedTables,
      onLateRows: (found) => epoch === this.#found.epoch && this.#onLateRows(found),
    };
  }

  #onLateRows(found: LateRows): void {
    const earlier = this.#found.lateRows;
    const isTakenIn = !earlier || earlier.through <= (this.#cache.record?.stored?.ledger?.watchedThrough ?? 0);
    const kept = isTakenIn ? { since: found.since, windows: [], lateByMs: 0 } : earlier;
    // A persistent error keeps its first message, so that it causes only one status write.
    const error = found.error && (earlier?.error ?? found.error);
    this.#found.lateRows = {
      since: kept.since,
      through: found.through,
      windows: mergeRanges(kept.windows, found.windows),
      lateByMs: Math.max(kept.lateByMs, found.lateByMs),
      error,
    };
    if (found.windows.length > 0 || error !== earlier?.error) this.#onUpdate();
  }
}
