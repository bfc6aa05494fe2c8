import type { Column } from '../../../kql/analysis/columns.ts';
import { getFailureKind, type Kusto } from '../../../kusto/port.ts';
import { getCloseTime } from '../../../model/time/grid.ts';
import type { Range } from '../../../model/time/ranges.ts';
import type { RuleName } from '../../../model/api/resource.ts';
import type { Rule, Target } from '../../../model/api/rule.ts';
import { getErrorMessage } from '../../../model/text.ts';
import { connectKusto, type KustoOptions } from '../../kusto.ts';
import type { StoredRule } from '../../kube/stored-rule.ts';
import { readTableFit, type TableFit } from '../../table-fit.ts';
import { toRangeDocument, type RangeDocument } from '../../output/times.ts';
import { readExistingRows } from './existing-rows.ts';

export interface PreviewOptions extends KustoOptions {
  limit: number;
  existing?: boolean;
  replaceWhere?: string;
}

export interface Preview extends RuleName, Target {
  window: RangeDocument & { closed: boolean };
  /** Why the window could not be written. */
  problem?: string;
  /** Set if the rows are those in the table, and not the body's result. */
  existing?: true;
  columns?: Column[];
  tableChange?: TableChange;
  rowCount?: number;
  rows?: Record<string, unknown>[];
  /** Queried only if the result is empty. */
  sources?: { table: string; hasRows: boolean }[];
}

export interface TableChange {
  create: boolean;
  add: Column[];
  /** Result columns that go into a column of another name. */
  renamed: { from: string; to: string }[];
  /** Table columns that the body does not fill. */
  leftEmpty: string[];
}

export async function makePreview(
  stored: StoredRule,
  window: Range,
  options: PreviewOptions,
  now: number,
): Promise<Preview> {
  const { rule, status } = stored;
  const { namespace, name, database, table } = rule;
  const head = {
    namespace,
    name,
    database,
    table,
    window: { ...toRangeDocument(window), closed: getCloseTime(rule, window) <= now },
  };
  const kusto = await connectKusto(database, options, status);
  try {
    if (options.existing)
      return { ...head, existing: true, ...(await readExistingRows(kusto, stored, window, options)) };
    const fit = await readTableFit(kusto, stored, window);
    const { rows, rowCount } = await kusto.getResultRows(rule, window, options.limit);
    const sources = rowCount === 0 ? await readSources(kusto, rule, window) : undefined;
    return {
      ...head,
      problem: fit.match?.conflict,
      columns: fit.result,
      tableChange: getTableChange(fit),
      rowCount,
      rows,
      sources,
    };
  } catch (error) {
    if (getFailureKind(error) !== 'refused') throw error;
    return { ...head, problem: `Kusto refused the query: ${getErrorMessage(error)}` };
  }
}

function getTableChange({ result, match }: TableFit): TableChange | undefined {
  if (!match) return { create: true, add: result, renamed: [], leftEmpty: [] };
  if (match.conflict !== undefined) return undefined;
  const leftEmpty = match.projection
    .filter(({ name, optional }) => optional && !result.some((column) => column.name === name))
    .map(({ column }) => column);
  return { create: false, add: match.add, renamed: match.history.renamed ?? [], leftEmpty };
}

function readSources(kusto: Kusto, { database, reads }: Rule, window: Range): Promise<Preview['sources']> {
  return Promise.all(
    reads.sources.map(async (source) => ({
      table: source.table,
      hasRows: (await kusto.checkSourceRows(database, source, [window])).includes(true),
    })),
  );
}
