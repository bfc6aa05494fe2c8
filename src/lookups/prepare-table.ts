import { type Column, type ColumnHistory, type ColumnMatch, matchColumns } from '../kql/analysis/columns.ts';
import { SECOND } from '../model/time/duration.ts';
import type { Range } from '../model/time/ranges.ts';
import type { Rule } from '../model/api/rule.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import { getFailureKind, KustoError } from '../kusto/port.ts';

const MAX_CHANGES = 3;
const QUICK_MS = 3 * SECOND;

export type PreparedTable = ColumnMatch & { created: boolean };

/**
 * Creates or extends the rule's table to fit its body, and returns the column match for the last window in the list.
 * The earlier windows are those whose writes Kusto rejected for their columns.
 */
export async function prepareTable(
  endpoint: Endpoint,
  rule: Rule,
  [window, ...later]: [Range, ...Range[]],
  history?: ColumnHistory,
): Promise<PreparedTable> {
  const prepared = await reconcileTableSchema(endpoint, rule, await readResultColumns(endpoint, rule, window), history);
  const [next, ...rest] = later;
  return prepared.conflict !== undefined || !next ? prepared : prepareTable(endpoint, rule, [next, ...rest], history);
}

/** A body whose columns take longer than QUICK_MS is retried in a separate queue, so that it blocks no other body. */
function readResultColumns({ lookUp }: Endpoint, rule: Rule, window: Range): Promise<Column[]> {
  return lookUp
    .columns((kusto) => kusto.getResultColumns(rule, window, QUICK_MS))
    .catch((error: unknown) => {
      if (getFailureKind(error) !== 'uncertain') throw error;
      return lookUp.slowColumns((kusto) => kusto.getResultColumns(rule, window));
    });
}

async function reconcileTableSchema(
  { lookUp: { metadata } }: Endpoint,
  rule: Rule,
  result: readonly Column[],
  history?: ColumnHistory,
): Promise<PreparedTable> {
  let failure: unknown;
  let created = false;
  // Other rules may be changing the same table, so only reading it again shows the result of a change.
  for (let changes = 0; ; changes += 1) {
    const table = await metadata((kusto) => kusto.getTableColumns(rule));
    const match = table && matchColumns(result, table, history, rule.reads.columnsMayVary);
    if (match && (match.conflict !== undefined || match.add.length === 0)) return { ...match, created };
    if (changes === MAX_CHANGES)
      throw failure ?? new KustoError('refused', `The columns of table ${rule.table} keep changing.`);
    created ||= !table;
    await metadata((kusto) =>
      table && match ? kusto.addColumns(rule, [...table, ...match.add]) : kusto.createTable(rule, result),
    ).catch((error: unknown) => (failure = error));
  }
}
