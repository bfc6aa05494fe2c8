// A window that is past its source's retention, and starts before the source's oldest row, is not written.
import { MINUTE } from '../../model/time/duration.ts';
import { ceilToGrid } from '../../model/time/grid.ts';
import { type LookupResult, requireLookup } from '../lookups.ts';
import type { Input } from '../snapshot.ts';

/** Longer than a result is cached, so that the lookup sees the rows that pass the retention meanwhile. */
const LOOKUP_MARGIN_MS = 5 * MINUTE;

/** The edge before which windows may be past a source's retention. It needs no lookup. */
export function getRetentionEdge({
  rule,
  sourceTables = [],
  now,
}: Pick<Input, 'rule' | 'sourceTables' | 'now'>): number {
  const edge = now - Math.min(...sourceTables.map((table) => table?.retentionMs ?? Infinity));
  return edge > 0 ? ceilToGrid(edge, rule.grid) : -Infinity;
}

/** The edge before which windows have lost source rows. It is -Infinity if none from `earliest` on can have. */
export function requireExpiryEdge(input: Input, earliest: number): LookupResult<number> {
  const { rule, sourceTables = [], now, metadata } = input;
  if (earliest >= getRetentionEdge(input)) return { value: -Infinity };
  const limited = rule.reads.sources
    .map((source, index) => ({ source, retentionMs: sourceTables[index]?.retentionMs ?? Infinity }))
    .filter(({ retentionMs }) => retentionMs < now);
  const oldestRows = requireLookup(input, 'oldestRows', [metadata.uid, rule.generation, limited], () => ({
    sources: limited.map(({ source, retentionMs }) => ({ source, before: now - retentionMs + LOOKUP_MARGIN_MS })),
  }));
  if (!oldestRows.value) return oldestRows;
  const edges = limited.map(({ retentionMs }, index) =>
    Math.min(now - retentionMs, oldestRows.value[index] ?? Infinity),
  );
  return { value: ceilToGrid(Math.max(...edges), rule.grid) };
}
