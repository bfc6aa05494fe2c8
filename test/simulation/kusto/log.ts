import { KustoError, type LogReading } from '../../../src/kusto/port.ts';
import {
  type CommandEntry,
  type LedgerEntry,
  LOG_TABLE,
  type LogEntry,
  type LogQuery,
  type OrphanCandidate,
  type PatchEntry,
} from '../../../src/model/ledger/log.ts';
import { overlapsRange, type Range } from '../../../src/model/time/ranges.ts';
import { INJECTED, type World } from '../world.ts';

const getLedgerId = ({ table, writer }: LedgerEntry | PatchEntry): string => `${table}/${writer}`;

/** The table SummaryRuleLog. */
export class LogTable {
  /** Undefined while there is no such table. */
  rows?: { entry: LogEntry; ingestedAt: number }[];
  unwritableUntil = 0;
  /** How far reads lag behind appends, as under forced weak consistency. */
  readLagMs = 0;
  /** When it was first dropped. */
  droppedAt = Infinity;
  readonly #world: World;

  constructor(world: World) {
    this.#world = world;
  }

  drop(): void {
    this.rows = undefined;
    this.droppedAt = Math.min(this.droppedAt, this.#world.now);
  }

  append(entries: readonly LogEntry[]): void {
    if (!this.rows) throw new KustoError('refused', `Entity ID '${LOG_TABLE}' of kind 'Table' was not found.`);
    if (this.#world.now < this.unwritableUntil) throw new KustoError('refused', `${INJECTED}: may not ingest`);
    for (const entry of entries) this.rows.push({ entry: { ...entry }, ingestedAt: this.#world.now });
  }

  read({ operator, topics, after, includesOlder }: LogQuery): LogReading | undefined {
    if (!this.rows) return undefined;
    const visible = this.rows.filter(({ ingestedAt }) => ingestedAt <= this.#world.now - this.readLagMs);
    const heartbeats = new Map<string, LogReading['heartbeats'][number]>();
    for (const { entry, ingestedAt } of visible.filter((row) => row.ingestedAt > after)) {
      const revision = Math.max(
        heartbeats.get(entry.operator)?.revision ?? 0,
        entry.kind === 'Heartbeat' ? entry.revision : 0,
      );
      heartbeats.set(entry.operator, { operator: entry.operator, at: ingestedAt, revision });
    }
    const isSelected = (entry: LedgerEntry): boolean =>
      entry.operator !== operator &&
      topics.some(
        ({ table, writer = entry.writer, queryHash = entry.queryHash }) =>
          table === entry.table && writer === entry.writer && queryHash === entry.queryHash,
      );
    const selected = visible.filter(({ entry }) => 'holder' in entry && isSelected(entry));
    const checkpoints = selected.filter(({ entry, ingestedAt }) => ingestedAt > after && !entry.mode && entry.state);
    const checkpointed = new Set(checkpoints.map(({ entry }) => getLedgerId(entry)));
    const latest = new Map<string, LedgerEntry | PatchEntry>();
    for (const { entry, ingestedAt } of selected) {
      if (ingestedAt <= after && (!includesOlder || checkpointed.has(getLedgerId(entry)))) continue;
      const key = [entry.kind, entry.table, entry.writer, entry.term, entry.holder, entry.mode].join();
      const best = latest.get(key);
      if (!best || (entry.revision - best.revision || entry.time - best.time) >= 0) latest.set(key, { ...entry });
    }
    const { ledgers = [], patches = [] } = Object.groupBy(latest.values(), ({ mode }) =>
      mode ? 'patches' : 'ledgers',
    );
    return { ledgers, patches, heartbeats: [...heartbeats.values()] };
  }

  hasLedger(table: string, writer: string | undefined): boolean {
    return (this.rows ?? []).some(
      ({ entry }) => entry.kind === 'Ledger' && entry.table === table && entry.writer === writer,
    );
  }

  findOrphanCandidates(holders: readonly string[]): OrphanCandidate[] {
    const entries = (this.rows ?? []).flatMap(({ entry, ingestedAt }) =>
      'holder' in entry && ingestedAt <= this.#world.now - this.readLagMs ? [entry] : [],
    );
    const { existing = [], missing = [] } = Object.groupBy(entries, ({ holder }) =>
      holders.includes(holder) ? 'existing' : 'missing',
    );
    const predecessors = new Set(existing.map(({ operator }) => operator));
    const latest = new Map(
      missing
        .sort((a, b) => a.time - b.time)
        .map((entry) => [[entry.kind, getLedgerId(entry), entry.holder].join(), entry]),
    );
    return [...latest.values()]
      .filter(({ released, operator }) => !released && predecessors.has(operator))
      .map(({ table, writer, namespace, operator }) => ({ table, writer, namespace, operator }));
  }

  commands(table: string, writer: string, range: Range): CommandEntry[] {
    return (this.rows ?? []).flatMap(({ entry }) =>
      entry.kind === 'Command' &&
      entry.outcome === 'written' &&
      entry.table === table &&
      entry.writer === writer &&
      overlapsRange(entry, range)
        ? [{ ...entry }]
        : [],
    );
  }
}
