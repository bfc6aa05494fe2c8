// The one lookup that decides which windows a ledger has written: its tags, then the rows that no tag explains.
import {
  getOldestExtentTime,
  hashRequest,
  parseRequestTag,
  getSr1Prefix,
  type Tag,
  getWriterPrefix,
} from '../kql/commands/tags.ts';
import {
  formatRange,
  intersectRanges,
  overlapsRange,
  type Range,
  getBoundingRange,
  subtractRanges,
  mergeRanges,
} from '../model/time/ranges.ts';
import type { Rule } from '../model/api/rule.ts';
import type { ProbeRequest, ProbeResult } from '../plan/lookups.ts';
import type { Endpoint } from '../kusto/endpoint/endpoint.ts';
import type { LedgerLog } from '../ledger-store/ledger-log.ts';
import type { Call } from '../kusto/port.ts';
import { findUnexplained } from './unexplained-rows.ts';
import { readRecordedWrites, readWrittenEntries, listTags } from './write-records.ts';

export async function probeRange(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  lookupRequest: ProbeRequest,
): Promise<ProbeResult> {
  const { requestId, unclaimed } = lookupRequest;
  const { metadata } = endpoint.lookUp;
  const writers = [lookupRequest.writer, ...lookupRequest.duplicateWriters];
  const isOfRequest = ({ request }: Tag): boolean => requestId === undefined || request === hashRequest(requestId);
  // Tags expire and a Replace leaves none, so Kusto's record selects more time whose rows are checked.
  // A request's search covers the ledger's lifetime, which can be too many rows for a shared call.
  const searchMode = requestId === undefined ? 'shared' : 'alone';
  const searches = unclaimed?.ranges.length
    ? writers.map((writer) => readRecordedWrites(log, rule, writer, unclaimed.since, searchMode))
    : [];
  const commands = (await Promise.all(searches)).flat().filter(isOfRequest);
  const recorded = commands.map(({ startTime, endTime, replaces, request }) => ({
    startTime,
    endTime,
    isRewrite: replaces || request !== undefined,
  }));
  const logged = await readLoggedRequestRanges(endpoint, log, rule, writers, lookupRequest);
  const recordedTime = intersectRanges(mergeRanges(recorded, logged), unclaimed?.ranges ?? []);
  const [range] = getBoundingRange(mergeRanges(lookupRequest.ranges, recordedTime));
  if (!range) return { proven: [], occupied: [], recorded };

  const isSelected = (tag: Tag): boolean => overlapsRange(tag, range) && isOfRequest(tag);
  const tags = (
    await Promise.all(writers.map((writer) => listTags(metadata, rule, getWriterPrefix(writer), range)))
  ).flat();
  // An sr1 tag with the same name and another body may be another region's.
  const { same = [], other = [] } = Object.groupBy(
    (await listTags(metadata, rule, getSr1Prefix(rule), range)).filter(isSelected),
    ({ bodyHash }) => (bodyHash === rule.bodyHash ? 'same' : 'other'),
  );
  const proven = mergeRanges(tags.filter(isSelected), same);
  const [appended] =
    requestId === undefined ? [] : [...other, ...(await findOrphanTags(metadata, log, rule, lookupRequest, range))];
  if (appended) {
    const ambiguityReason = `This requestId has already appended ${formatRange(appended)} with another body. Remove the backfill block, or use a new requestId to append again.`;
    return { proven, occupied: [], ambiguityReason };
  }
  const untagged = subtractRanges(recordedTime, proven);
  const suspect = subtractRanges(mergeRanges(lookupRequest.suspect, untagged), proven);
  const found = await findUnexplained(endpoint, log, rule, { ...lookupRequest, suspect, range });
  // If the rows cannot show whether an Append request has run, Kusto's record decides.
  if (found.ambiguityReason !== undefined && requestId !== undefined) return { proven, occupied: untagged };
  const recent = { startTime: getOldestExtentTime(rule, range), endTime: range.startTime };
  // An Append request's tag does not show where live windows ended, and catch-up from there would double its range.
  const preceding = intersectRanges(mergeRanges(tags.filter(({ request }) => request === undefined)), [recent]).at(-1);
  return { ...found, proven, recorded, untagged, preceding };
}

/** A command that a user resolved as written may have neither a tag nor a record in Kusto, so only the log has it. */
async function readLoggedRequestRanges(
  endpoint: Endpoint,
  log: LedgerLog,
  rule: Rule,
  writers: readonly string[],
  { requestId, unclaimed }: ProbeRequest,
): Promise<Range[]> {
  const [range] = getBoundingRange(unclaimed?.ranges ?? []);
  if (requestId === undefined || !unclaimed || !range) return [];
  const { entries } = await readWrittenEntries(endpoint, log, rule, writers, range);
  return [...entries.values()].filter(
    ({ clientRequestId, time }) =>
      time >= unclaimed.since && parseRequestTag(clientRequestId)?.request === hashRequest(requestId),
  );
}

/** Returns the request's tags from writers that the log lacks. Those may have been this rule, before an edit. */
async function findOrphanTags(
  call: Call,
  log: LedgerLog,
  rule: Rule,
  { writer, requestId = '' }: ProbeRequest,
  range: Range,
): Promise<Tag[]> {
  const request = hashRequest(requestId);
  const tags = (await listTags(call, rule, `:${request}`, range)).filter(
    (tag) => tag.bodyHash === undefined && tag.owner !== writer && tag.request === request && overlapsRange(tag, range),
  );
  if (tags.length === 0) return [];
  const versions = await log.readAllLedgers(rule.table);
  return tags.filter(({ owner }) => !versions.some((version) => version.writer === owner));
}
