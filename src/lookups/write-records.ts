// Reads a ledger's commands from the tags, the log and Kusto's own record.
import { getOldestExtentTime, parseTags, type Tag, parseRequestTag, getWriterPrefix } from '../kql/commands/tags.ts';
import { parseRemovedRowCount } from '../model/ledger/attempt.ts';
import type { CommandEntry } from '../model/ledger/log.ts';
import { intersectRanges, overlapsRange, type Range, subtractRanges, mergeRanges } from '../model/time/ranges.ts';
import type { DataOperation, Predicate } from '../model/ledger/rows.ts';
import type { Rule } from '../model/api/rule.ts';
import type { CountScope } from '../plan/lookups.ts';
import { type Count, type CountedCommand, groupCountsByWindow } from '../model/ledger/row-counts.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import { readCounts } from './read-counts.ts';
import type { LedgerLog } from '../ledger-store/ledger-log.ts';
import { type Call, KustoError } from '../kusto/port.ts';

export async function listTags(call: Call, rule: Rule, substring: string, range: Range): Promise<Tag[]> {
  return parseTags(await call((kusto) => kusto.listTags(rule, substring, getOldestExtentTime(rule, range))));
}

/** The log's entries of the commands that wrote rows in `range`, by request id, with those that await their append. */
export async function readWrittenEntries(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  writers: readonly string[],
  range: Range,
): Promise<{ entries: Map<string, CommandEntry>; uncounted: CommandEntry[] }> {
  const isOwn = (entry: CommandEntry): boolean =>
    entry.table === rule.table && writers.includes(entry.writer) && entry.outcome === 'written';
  const [ready, uncounted] = [log.commands.ready.filter(isOwn), log.commands.uncounted.filter(isOwn)];
  const logged = await Promise.all(
    writers.map((writer) => endpoint.lookUp.table((kusto) => kusto.readLoggedCommands(rule, writer, range))),
  );
  const entries = new Map([...logged.flat(), ...ready, ...uncounted].map((entry) => [entry.clientRequestId, entry]));
  return { entries, uncounted };
}

/**
 * The counted ranges that overlap `requestedRanges`, and the commands near them. Fails while a row count in those
 * ranges, or in `occupied`, is pending.
 */
export async function readOverlappingCounts(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  { writers, countsSince, justWritten = [] }: CountScope & { justWritten?: Range[] },
  requestedRanges: Range[],
  occupied: readonly Range[] = [],
): Promise<{ counts: Count[]; commands: CountedCommand[] }> {
  if (requestedRanges.length === 0) return { counts: [], commands: [] };
  const { counts, commands, uncounted } = await readCounts(requestedRanges, rule.grid, (range) =>
    readCountedCommands(endpoint, log, rule, { writers, countsSince }, range),
  );
  const matters = [...counts, ...occupied];
  // Another process may have settled the command, and then it is not in this one's backlog.
  const isAwaited = subtractRanges(intersectRanges(occupied, justWritten), counts).length > 0;
  if (isAwaited || uncounted.some((entry) => matters.some((range) => overlapsRange(range, entry))))
    throw new KustoError('uncertain', 'Kusto has yet to report how many rows an earlier command wrote.');
  return { counts, commands };
}

/** The commands that overlap `around`: those with a row count, and those that await one. */
async function readCountedCommands(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  { writers, countsSince }: CountScope,
  around: Range,
): Promise<{ commands: CountedCommand[]; uncounted: CommandEntry[] }> {
  const { entries, uncounted } = await readWrittenEntries(endpoint, log, rule, writers, around);
  // A crash loses the last batch of the log, but Kusto's own record has those counts.
  const since = Math.max(countsSince, around.startTime);
  const operations = (await Promise.all(writers.map((writer) => readRecordedWrites(log, rule, writer, since)))).flat();

  const commands = new Map<string, CountedCommand>();
  for (const [id, { mode, rows, ...entry }] of entries)
    if (rows !== undefined) commands.set(id, { ...entry, rows, replaces: mode === 'Replace' });
  // A Replace that was expected to add no rows is logged with none, but a row may have arrived before it ran.
  for (const operation of operations.filter(({ clientRequestId }) => !commands.get(clientRequestId)?.rows)) {
    const entry = entries.get(operation.clientRequestId);
    commands.set(operation.clientRequestId, {
      ...operation,
      time: entry?.time ?? operation.endedAt,
      windows: entry?.windows,
      replaces: entry ? entry.mode === 'Replace' : operation.replaces,
      rowsRemoved: entry?.rowsRemoved ?? parseRemovedRowCount(operation.clientRequestId),
    });
  }
  return {
    commands: [...commands.values()].filter((command) => command.time >= countsSince && overlapsRange(command, around)),
    uncounted: uncounted.filter((entry) => !commands.has(entry.clientRequestId)),
  };
}

/** The part of `requestedRanges` in which the table holds no more rows than these ledgers wrote. */
export async function findExplainedRanges(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  writers: readonly string[],
  predicate: Predicate,
  requestedRanges: Range[],
): Promise<Range[]> {
  const each = await Promise.all(
    writers.map((writer) =>
      readOverlappingCounts(endpoint, log, rule, { writers: [writer], countsSince: 0 }, requestedRanges),
    ),
  );
  const counts = groupCountsByWindow(
    each.flatMap((found) => found.counts),
    rule.grid,
  );
  const matches = await endpoint.lookUp.table((kusto) => kusto.countMatches(rule, predicate, counts));
  return mergeRanges(counts.filter(({ rows }, index) => (matches[index]?.rows ?? Infinity) <= rows));
}

/** A writer's commands that added rows to the rule's table, according to Kusto's own record. */
export async function readRecordedWrites(
  { writes }: LedgerLog,
  { table }: Rule,
  writer: string,
  since: number,
  search: 'alone' | 'shared' = 'alone',
): Promise<(DataOperation & Tag)[]> {
  const operations = await writes[search]({ since, idPart: getWriterPrefix(writer) });
  return operations.flatMap((operation) => {
    const tag = operation.table === table && parseRequestTag(operation.clientRequestId);
    return tag ? [{ ...operation, ...tag }] : [];
  });
}
