import { LOG_TABLE } from '../../../src/model/ledger/log.ts';
import { parseCsvBatches } from './csv.ts';
import type { Engine, Staged } from './engine.ts';
import { KustoError, createUnsupportedError } from './errors.ts';
import { type Column, type Result, type ScalarType, createResult, createSchemaResult } from './results.ts';
import { captureGroups, compilePattern, readString, splitTopLevel } from './text.ts';
import { formatMilliseconds } from './time.ts';

const PRINT_LEG = /\bunion\s*\(print ((?:[^()]|\([^()]*\))*)\)/;
const ASSIGNMENT = compilePattern('NAME~=~REST');

function constant(text: string): [ScalarType, unknown] {
  if (text === 'now()') return ['datetime', formatMilliseconds(Date.now())];
  if (text === 'datetime(null)') return ['datetime', null];
  return ['string', readString(text)];
}

function printed(list: string): Result {
  const cells = splitTopLevel(list, ',').map((item) => {
    const [name, text] = captureGroups(ASSIGNMENT, item);
    const [type, value] = constant(text);
    return { name, type, value };
  });
  return { columns: cells.map(({ name, type }) => ({ name, type })), rows: [cells.map(({ value }) => value)] };
}

/**
 * For benchmarks: no KQL is parsed and no row is kept. A rule's query has these columns and one row. Reading the log,
 * ingestion times or occupied bins gives no rows, but for heartbeats and a `print` that opens a union, as for the clock.
 */
export function createRowlessEngine(
  columns: Column[] = [
    { name: 'Timestamp', type: 'datetime' },
    { name: 'Value', type: 'real' },
  ],
): Engine {
  const staged: Staged = { rowCount: 1, commit: async () => new Map(), discard: async () => {} };
  const heartbeats = new Map<string, unknown[]>();
  return {
    async query({ text, database }) {
      if (/\|\s*getschema\s*$/.test(text)) return createSchemaResult(columns);
      const readsLog = text.includes(LOG_TABLE);
      if (readsLog && !database.tables.has(LOG_TABLE))
        throw new KustoError(400, `Semantic error: Failed to resolve table expression named '${LOG_TABLE}'.`);
      if (/\|\s*count\s*$/.test(text)) return createResult({ Count: 'long' }, [[readsLog ? 0 : 1]]);
      if (readsLog && text.includes('"Heartbeat"'))
        return createResult({ Part: 'string', Operator: 'string', At: 'datetime', Revision: 'long' }, [
          ...heartbeats.values(),
        ]);
      const print = PRINT_LEG.exec(text)?.[1];
      if (print) return printed(print);
      if (readsLog || /\bingestion_time\(\)|\| summarize by /.test(text)) return { columns, rows: [] };
      throw createUnsupportedError('reading rows from the rowless engine');
    },
    plan: async () => ({ columns, stage: async () => staged }),
    async load(logColumns, csv) {
      const [[record]] = parseCsvBatches(csv.slice(csv.lastIndexOf('\n') + 1));
      const { Kind, Operator, Revision } = Object.fromEntries(
        logColumns.map(({ name }, index) => [name, record[index]]),
      );
      if (Kind === 'Heartbeat')
        heartbeats.set(Operator, [Kind, Operator, formatMilliseconds(Date.now()), Number(Revision)]);
      return staged;
    },
    close: async () => {},
  };
}
