// The text of `.show data operations`, and the part of its filter that the client applies.
import { MINUTE } from '../../model/time/duration.ts';
import type { Range } from '../../model/time/ranges.ts';
import type { DataOperation, WriteFilter } from '../../model/ledger/rows.ts';
import { formatDatetimeLiteral, formatStringList } from '../syntax/literals.ts';

const MIN_GROUP_SPAN_MS = 5 * MINUTE;
const GROUP_SPAN_GROWTH = 4;

const splitTerms = (text: string): string[] => text.split(/[^\p{L}\p{N}]+/u);

/** `has_any` matches whole terms. The longest is the most selective: for a tag prefix, the writer id. */
const getSearchTerm = ({ idPart }: WriteFilter): string =>
  splitTerms(idPart).reduce((longest, term) => (term.length >= longest.length ? term : longest));

const getEarliestTime = (filters: readonly WriteFilter[]): number => Math.min(...filters.map(({ since }) => since));

/**
 * Selects a superset of `filters`, in all databases, that ended in `ended`, whose end may be Infinity.
 * Filters of a similar `since` share one condition, so the number of conditions is logarithmic in their spread.
 */
export function showDataOperations(filters: readonly WriteFilter[], ended: Range): string {
  const latestTime = Math.max(...filters.map(({ since }) => since));
  const groups = Map.groupBy(filters, ({ since }) =>
    Math.ceil(Math.log(Math.max(1, (latestTime - since) / MIN_GROUP_SPAN_MS)) / Math.log(GROUP_SPAN_GROWTH)),
  );
  const conditions = [...groups.values()].map((group) => {
    const terms = formatStringList([...new Set(group.map(getSearchTerm))]);
    return `Timestamp >= ${formatDatetimeLiteral(getEarliestTime(group))} and ClientActivityId has_any ${terms}`;
  });
  const upperBound = Number.isFinite(ended.endTime) ? ` and Timestamp < ${formatDatetimeLiteral(ended.endTime)}` : '';
  return [
    '.show data operations',
    `where Timestamp >= ${formatDatetimeLiteral(Math.max(ended.startTime, getEarliestTime(filters)))}${upperBound}`,
    // The command also lists the rows that update policies derive from a write.
    'where OperationKind in ("SetOrAppend", "DataUpdate")',
    `where ${conditions.join(' or ')}`,
    'project Timestamp, Database, Table, ClientActivityId, OperationKind, RowCount, Duration, TotalCpu',
  ].join(' | ');
}

/** The `operations` that one of `filters` selects exactly. */
export function filterOperations<Operation extends DataOperation>(
  operations: readonly Operation[],
  filters: readonly WriteFilter[],
): Operation[] {
  const filtersByTerm = Map.groupBy(filters, getSearchTerm);
  return operations.filter(({ clientRequestId, endedAt }) =>
    splitTerms(clientRequestId).some((term) =>
      filtersByTerm.get(term)?.some(({ since, idPart }) => endedAt >= since && clientRequestId.includes(idPart)),
    ),
  );
}
