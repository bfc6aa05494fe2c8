// The ingest-by tags that record which writer wrote which range. Both formats are stored in users' tables.
import { DAY } from '../../model/time/duration.ts';
import type { Range } from '../../model/time/ranges.ts';
import type { Rule } from '../../model/api/rule.ts';
import { computeDigest } from '../../model/text.ts';
import { EARLIEST_TIME, formatTime, parseTime } from '../../model/time/time.ts';

const TAG = /^(sr[12]):(\w+):([\dT.]+)-([\dT.]+)(?::(\w+)(?:\.(\w+))?)?$/;
const compact = (ms: number): string => formatTime(ms).replace(/[-:Z]/g, '');
const expand = (text: string): number | undefined =>
  parseTime(text.replace(/^(\d{4})(\d\d)(\d\dT\d\d)(\d\d)(.*)$/, '$1-$2-$3:$4:$5Z'));

/** Every tag that is written today starts with this. The 2 is the format's version. */
const TAG_PREFIX = 'sr2:';

export function getWriterPrefix(writer: string): string {
  return `${TAG_PREFIX}${writer}:`;
}

/** The prefix of 0.1.0's tags, which identify a rule by its namespace, name and labels. */
export function getSr1Prefix({ identityHash }: Pick<Rule, 'identityHash'>): string {
  return `sr1:${identityHash}:`;
}

export function hashRequest(requestId: string): string {
  return computeDigest(requestId, 8);
}

/** The ingest-by key of a range. With a request id, it guards that request alone. */
export function formatRangeTag(writer: string, range: Range, requestId?: string): string {
  return `${getWriterPrefix(writer)}${compact(range.startTime)}-${compact(range.endTime)}${requestId === undefined ? '' : `:${hashRequest(requestId)}`}`;
}

/** The id that a ledger gets when it is first opened, unless the table has had one of that id. */
export function createWriterId({ queryHash }: Pick<Rule, 'queryHash'>, serial: number = 0): string {
  return computeDigest([queryHash, serial], 12);
}

export function isWriterId(text: string | undefined): text is string {
  return /^[0-9a-f]{12}$/.test(text ?? '');
}

export interface Tag extends Range {
  /** The writer id, or in an `sr1` tag the rule's identity hash. */
  owner: string;
  /** Only in an `sr1` tag. */
  bodyHash?: string;
  request?: string;
}

/** Skips strings that are not in a known tag format. */
export function parseTags(tags: readonly string[]): Tag[] {
  return tags.flatMap((tag): Tag[] => {
    const [, format, owner, start = '', end = '', first, second] = TAG.exec(tag) ?? [];
    const [startTime, endTime] = [expand(start), expand(end)];
    if (owner === undefined || startTime === undefined || endTime === undefined) return [];
    return [
      { owner, startTime, endTime, ...(format === 'sr1' ? { bodyHash: first, request: second } : { request: first }) },
    ];
  });
}

export function parseRequestTag(clientRequestId: string): Tag | undefined {
  return parseTags(clientRequestId.split(';').slice(1))[0];
}

/**
 * A lower bound on the creation time of extents that hold a window of `range`. An extent that overlaps it may be
 * backdated to well before its start.
 */
export function getOldestExtentTime(rule: Pick<Rule, 'intervalMs'>, range: Range): number {
  return Math.max(EARLIEST_TIME, range.startTime - 2 * Math.max(DAY, rule.intervalMs));
}
