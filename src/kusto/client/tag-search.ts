// Reads a table's tags in replies that stay well under Kusto's cap of 64 MB.
import { showTags, showTagSizes, TAG_MARK } from '../../kql/commands/commands.ts';
import type { Range } from '../../model/time/ranges.ts';
import type { Target } from '../../model/api/rule.ts';
import { type Caller, QUERY_DEADLINE_MS } from './caller.ts';
import { getFailureKind } from '../port.ts';
import { ROWS } from './replies.ts';
import { queryInRanges } from './split.ts';

/** Extents stop merging at a million characters of tags. */
const FIRST_PAGE_EXTENTS = 32;
/** Leaves room for extents that merge into a page after it was measured. */
const PAGE_CHARACTERS = 16_000_000;
/** Keeps a page of small extents under Kusto's cap of 500,000 rows. */
const MIN_EXTENT_CHARACTERS = 100;

/** Splits the time from `since` on into ranges whose extents fit a page. The last range has no end. */
export function splitIntoPages(since: number, extents: readonly { MaxCreatedOn: number; Size: number }[]): Range[] {
  const pages: Range[] = [];
  let [startTime, characters] = [since, 0];
  for (const { MaxCreatedOn, Size } of extents.toSorted((a, b) => a.MaxCreatedOn - b.MaxCreatedOn)) {
    const size = Math.max(Size, MIN_EXTENT_CHARACTERS);
    if (characters + size > PAGE_CHARACTERS && MaxCreatedOn > startTime) {
      pages.push({ startTime, endTime: MaxCreatedOn });
      [startTime, characters] = [MaxCreatedOn, 0];
    }
    characters += size;
  }
  return [...pages, { startTime, endTime: Infinity }];
}

export async function searchTags(caller: Caller, target: Target, substring: string, since: number): Promise<string[]> {
  const { database, table } = target;
  const readExtents = async (created: Range, maxExtents?: number): Promise<string[][]> => {
    const text = showTags(table, substring, created, maxExtents);
    const rows = await caller.queryRows({ name: 'tags', database, text, row: ROWS.tags });
    return rows.map(({ Tags }) =>
      Tags.split(/\s+/)
        .filter((tag) => tag.startsWith(TAG_MARK) && tag.includes(substring))
        .map((tag) => tag.slice(TAG_MARK.length)),
    );
  };
  const all = { startTime: since, endTime: Infinity };
  const firstPage = await readExtents(all, FIRST_PAGE_EXTENTS).catch((error: unknown) => {
    if (getFailureKind(error) !== 'limit') throw error;
  });
  const found = new Set(firstPage?.flat());
  if (firstPage && firstPage.length < FIRST_PAGE_EXTENTS) return [...found];
  const sizes = await caller.queryRows({
    name: 'tags',
    database,
    text: showTagSizes(table, substring, all),
    row: ROWS.tagSize,
    untruncated: true,
    deadlineMs: QUERY_DEADLINE_MS,
  });
  const creationTimes = [...new Set(sizes.map(({ MaxCreatedOn }) => MaxCreatedOn))].sort((a, b) => a - b);
  const findSplitTime = ({ startTime, endTime }: Range): number | undefined => {
    const times = creationTimes.filter((time) => time >= startTime && time < endTime);
    return times.length > 1 ? times[times.length >> 1] : undefined;
  };
  // Oldest first: a merge only moves a tag to a later page, so none is missed.
  for (const page of splitIntoPages(since, sizes))
    for (const tag of (await queryInRanges(page, findSplitTime, readExtents)).flat()) found.add(tag);
  return [...found];
}
