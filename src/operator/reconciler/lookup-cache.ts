import { compareRunnableWindows } from '../../lookups/compare.ts';
import type { Endpoint } from '../../kusto/endpoint/endpoint.ts';
import { collectRewriteEvidence } from '../../lookups/rewrite-evidence.ts';
import type { LedgerLog } from '../../ledger-store/ledger-log.ts';
import { handleRefusal, KustoError } from '../../kusto/port.ts';
import { withStoredFunctions } from '../../kql/resolve-rule.ts';
import { prepareTable } from '../../lookups/prepare-table.ts';
import { reportFailure } from '../../kusto/report-failure.ts';
import { probeRange } from '../../lookups/probe.ts';
import { computeBackoffMs } from '../../model/ledger/backoff.ts';
import { MINUTE, SECOND } from '../../model/time/duration.ts';
import { iterateWindows } from '../../model/time/grid.ts';
import { formatRanges, type Range } from '../../model/time/ranges.ts';
import type { StatusReason } from '../../model/api/reasons.ts';
import type { Rule } from '../../model/api/rule.ts';
import { type LookupResults, type LookupKind, PROBES, type LookupRequest } from '../../plan/lookups.ts';
import { type Clock, sleep } from '../../runtime/clock.ts';
import type { Logger } from '../../runtime/logger.ts';

/** A source can change or expire while a Replace waits for a slot. */
const ROWS_MAX_AGE_MS = MINUTE;
/** Rows ingested after an inspection are deleted unchecked, so one that has waited for its slot is repeated. */
const REWRITE_EVIDENCE_MAX_AGE_MS = 2 * SECOND;

/** The lookups that query rows. The others use management commands, which weak consistency does not affect. */
const ROW_LOOKUPS: readonly LookupKind[] = [...PROBES, 'comparison', 'requestInspection', 'repairInspection'];

interface Progress {
  key: string;
  running: boolean;
  tries: number;
  retryAt: number;
  answeredAt?: number;
}
type LookupEntry = { value: unknown } | { statusReason: StatusReason };

export interface LookupContext {
  rule: Rule;
  endpoint: Endpoint;
  /** The log and catalog of a database. One that is not served is assumed to be on the rule's cluster. */
  logOf: (database: string) => LedgerLog;
}

/** Fills the catalogs from which a snapshot takes the sources' tables and the stored functions. */
async function listInputs(rule: Rule, logOf: LookupContext['logOf']): Promise<void> {
  const listSources = ({ database, reads }: Rule): Promise<unknown> =>
    Promise.all(
      reads.sources.map((source) => logOf(source.database ?? database).catalog.getTableDetails(source.table)),
    );
  const listings = [
    listSources(rule),
    logOf(rule.database)
      .catalog.listFunctions()
      .then((functions) => withStoredFunctions(rule, functions))
      .then((expanded) => expanded === rule || listSources(expanded)),
  ];
  // A listing that Kusto refuses must not stop the rule. For its own database, the condition TableUnwatched reports it.
  await Promise.all(listings.map((listing) => listing.catch(handleRefusal)));
}

/** Runs the planner's Kusto lookups for one rule, caches the results, and retries failures. */
export class LookupCache {
  facts: LookupResults = {};
  readonly #key: string;
  readonly #clock: Clock;
  readonly #log: Logger;
  readonly #onUpdate: () => void;
  readonly #progress = new Map<LookupKind, Progress>();
  /** Ranges whose writes Kusto refused for their columns. */
  #mismatched: Range[] = [];

  constructor(key: string, clock: Clock, log: Logger, onUpdate: () => void) {
    this.#key = key;
    this.#clock = clock;
    this.#log = log;
    this.#onUpdate = onUpdate;
  }

  get busy(): boolean {
    return this.#progress.values().some(({ running }) => running);
  }

  matchColumnsAgain(refused: Range): void {
    this.#mismatched = [...this.#mismatched, refused];
    this.#evict('columns');
  }

  evictAll(): void {
    this.#progress.clear();
    this.facts = {};
  }

  /** `hasSlot` is true if a Replace could be claimed now. */
  evictExpired(hasSlot: boolean): void {
    const now = this.#clock.monotonic();
    const expire = (kind: LookupKind, maxAgeMs: number): void => {
      const { answeredAt = now, retryAt = now } = this.#progress.get(kind) ?? {};
      // A refusal that the planner has handled is not retried, and must not apply to a later attempt.
      if (now - answeredAt > maxAgeMs || now - retryAt > ROWS_MAX_AGE_MS) this.#evict(kind);
    };
    expire('comparison', ROWS_MAX_AGE_MS);
    expire('oldestRows', ROWS_MAX_AGE_MS);
    for (const kind of ['requestInspection', 'repairInspection'] as const)
      expire(kind, hasSlot ? REWRITE_EVIDENCE_MAX_AGE_MS : ROWS_MAX_AGE_MS);
  }

  /** Makes failed lookups due immediately. */
  retryNow(): void {
    for (const progress of this.#progress.values()) if (progress.retryAt < Infinity) progress.retryAt = 0;
  }

  /** Starts the due lookups, at most one per kind at a time. Returns the delay until the next is due. */
  put(lookupRequests: readonly LookupRequest[], lookupContext: LookupContext): number {
    const now = this.#clock.monotonic();
    let nextAt = Infinity;
    for (const lookupRequest of lookupRequests) {
      const known = this.#progress.get(lookupRequest.kind);
      if (known?.running) continue;
      const progress =
        known?.key === lookupRequest.key ? known : { key: lookupRequest.key, running: false, tries: 0, retryAt: 0 };
      this.#progress.set(lookupRequest.kind, progress);
      if (progress.retryAt <= now) void this.#run(lookupRequest, progress, lookupContext);
      nextAt = Math.min(nextAt, progress.retryAt);
    }
    return nextAt - now;
  }

  #evict(kind: LookupKind): void {
    this.#progress.delete(kind);
    this.facts[kind] = undefined;
  }

  async #run(lookupRequest: LookupRequest, progress: Progress, lookupContext: LookupContext): Promise<void> {
    const { kind, key } = lookupRequest;
    Object.assign(progress, { running: true, tries: progress.tries + 1, retryAt: Infinity });
    const answer = await this.#runLookup(lookupRequest, lookupContext).catch((error: unknown): LookupEntry => ({
      statusReason: reportFailure(this.#log, { rule: this.#key, lookupRequest: kind }, error, progress.tries),
    }));
    if (this.#progress.get(kind) !== progress) return;
    progress.running = false;
    if ('value' in answer) progress.answeredAt = this.#clock.monotonic();
    else progress.retryAt = this.#clock.monotonic() + computeBackoffMs(progress.tries, this.#clock.uuid(), MINUTE);
    // A comparison can queue a repair of windows whose last inspection predates their late rows.
    if (kind === 'comparison' && !this.#progress.get('repairInspection')?.running) this.#evict('repairInspection');
    Object.assign(this.facts, { [kind]: { key, ...answer } });
    this.#onUpdate();
  }

  async #runLookup(lookupRequest: LookupRequest, { rule, endpoint, logOf }: LookupContext): Promise<LookupEntry> {
    const log = logOf(rule.database);
    // The planner relies on a lookup seeing every write that ended before the lookup was requested.
    const readLagMs = ROW_LOOKUPS.includes(lookupRequest.kind) ? await log.getReadLagMs() : 0;
    if (readLagMs > 0) await sleep(this.#clock, readLagMs);
    switch (lookupRequest.kind) {
      case 'columns': {
        const refused = rule.reads.columnsMayVary ? [...iterateWindows(this.#mismatched, rule.grid)] : [];
        const [first, ...later] = [...refused, lookupRequest.parameters.window];
        const prepared = await prepareTable(endpoint, rule, [first, ...later], lookupRequest.parameters.history);
        // The lookup is retried, since a user may fix the table instead of the rule.
        if (prepared.conflict !== undefined)
          return { statusReason: { reason: 'SchemaConflict', message: prepared.conflict } };
        this.#mismatched = this.#mismatched.slice(rule.reads.columnsMayVary ? refused.length : Infinity);
        const { projection, history, created } = prepared;
        const [details] = await Promise.all([log.catalog.getTableDetails(rule.table), listInputs(rule, logOf)]);
        // Without the table's id, a later drop would go unnoticed.
        if (!details)
          throw new KustoError('uncertain', `Table ${rule.table} was dropped while its columns were matched.`);
        return { value: { projection, history, created, tableId: details.id } };
      }
      case 'retention':
        return { value: await endpoint.lookUp.metadata((kusto) => kusto.getRetention(rule)) };
      case 'oldestRows': {
        const times = lookupRequest.parameters.sources.map(async ({ source, before }) => {
          return (
            (await endpoint.lookUp.table((kusto) => kusto.findOldestRowTime(rule.database, source, before))) ?? before
          );
        });
        return { value: await Promise.all(times) };
      }
      case 'liveProbe':
      case 'requestProbe':
      case 'recoveryProbe':
        return { value: await probeRange(endpoint, log, rule, lookupRequest.parameters) };
      case 'scanCheck': {
        const { projection, ranges } = lookupRequest.parameters;
        const check = await endpoint.lookUp.body((kusto) => kusto.compareScanWithLegs(rule, projection, ranges));
        if (!check.same)
          this.#log.warn(
            { rule: this.#key, ranges: formatRanges(ranges) },
            'a range scan gave other rows than its windows, so the rule keeps a leg for each window',
          );
        return { value: check };
      }
      case 'comparison':
        return { value: await compareRunnableWindows(endpoint, rule, lookupRequest.parameters) };
      case 'requestInspection':
      case 'repairInspection':
        return {
          value: await collectRewriteEvidence(
            { endpoint, log, rule, lookupRequest: lookupRequest.parameters },
            this.#clock,
          ),
        };
      default:
        return {
          value: await Promise.all(
            lookupRequest.parameters.targets.map(({ database, table }) =>
              logOf(database).catalog.getTableDetails(table),
            ),
          ),
        };
    }
  }
}
