import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  getOldestExtentTime,
  parseTags,
  formatRangeTag,
  hashRequest,
  parseRequestTag,
  getWriterPrefix,
} from '../../src/kql/commands/tags.ts';
import { formatClientRequestId } from '../../src/model/ledger/attempt.ts';
import { DAY, SECOND } from '../../src/model/time/duration.ts';
import { buildAttempt, BODY, createHourRange, buildRule, WRITER } from './fixtures.ts';
import { generateSpecialText, seeded } from './property.ts';

const rule = buildRule();
const range = fc
  .tuple(fc.integer({ min: -2e12, max: 1e14 }), fc.integer({ min: 1, max: 1e7 }))
  .map(([startTime, seconds]) => ({ startTime, endTime: startTime + seconds * SECOND }));
const requestId = fc.option(generateSpecialText(), { nil: undefined });

test("a tag is short and plain, and gives back its writer and range, even from a command's request id", async () => {
  await fc.assert(
    fc.property(range, requestId, (written, id) => {
      const tag = formatRangeTag(WRITER, written, id);
      const named = { owner: WRITER, ...written, request: id === undefined ? undefined : hashRequest(id) };
      expect(tag).toMatch(new RegExp(`^${getWriterPrefix(WRITER)}[\\w:.-]{1,60}$`));
      expect(parseTags([tag])).toEqual([named]);
      expect(parseRequestTag(formatClientRequestId(buildAttempt(0, { tag })))).toEqual(named);
    }),
    seeded,
  );
});

test('a search goes back far enough for any backdated command that reaches into its range', async () => {
  await fc.assert(
    fc.property(range, fc.integer({ min: 1, max: 90 * 86_400 }), (searched, seconds) => {
      const intervalMs = seconds * SECOND;
      const longestCommandMs = Math.max(DAY, intervalMs);
      expect(getOldestExtentTime({ intervalMs }, searched)).toBeLessThanOrEqual(searched.startTime - longestCommandMs);
    }),
    seeded,
  );
});

test('other tags and malformed ones are passed over', () => {
  const later = formatRangeTag(WRITER, createHourRange(0)).replace('sr2', 'sr3');
  expect(parseTags([later, `sr2:${WRITER}:soon-later`, `sr2:${WRITER}:1-2`, 'daily-load'])).toEqual([]);
});

const buildRegionalRule = (labels: object) => buildRule({ body: `${BODY} | extend Region = _region` }, { labels });

test.each(
  Object.entries({
    'layout, comments or a final semicolon': [
      rule,
      buildRule({ body: `// Totals.\r\n${BODY.replaceAll(' | ', '\r\n  | ')};` }),
    ],
    'the name, the namespace or the generation': [rule, buildRule({}, { namespace: 'a', name: 'b', generation: 7 })],
    'the delay, or how the interval is spelled': [rule, buildRule({ interval: '60m', ingestionDelay: '1h' })],
    'a label that the body does not use': [
      buildRegionalRule({ region: 'east' }),
      buildRegionalRule({ region: 'east', pod: 'a' }),
    ],
    'whether a value is a label or a literal': [
      buildRegionalRule({ region: 'east' }),
      buildRule({ body: `${BODY} | extend Region = 'east'` }),
    ],
  }),
)("a query's hash does not depend on %s", (_, [one, other]) => {
  expect(one.queryHash).toBe(other.queryHash);
});

test.each(
  Object.entries({
    'the interval': [rule, buildRule({ interval: '2h' })],
    'the time zone': [buildRule({ interval: '1d' }), buildRule({ interval: '1d', timeZone: 'Europe/Berlin' })],
    'what the body computes': [rule, buildRule({ body: `${BODY} | take 1` })],
    'spaces inside a string': [buildRule({ body: 'print "a b"' }), buildRule({ body: 'print "a  b"' })],
    'a label that the body uses': [buildRegionalRule({ region: 'east' }), buildRegionalRule({ region: 'west' })],
  }),
)("a query's hash depends on %s", (_, [one, other]) => {
  expect(one.queryHash).not.toBe(other.queryHash);
});
