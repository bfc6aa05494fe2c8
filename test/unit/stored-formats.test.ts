// Tags live in users' tables and hashes in their clusters. A change here would make an upgrade
// write windows again or fail running backfills, so these values must never be edited to fit the code.
import { expect, test } from 'vitest';
import { recordEndedRequest } from '../../src/model/api/requests.ts';
import { decodeStatus, encodeStatus } from '../../src/model/api/status.ts';
import { createWriterId, parseTags, formatRangeTag, hashRequest, getSr1Prefix } from '../../src/kql/commands/tags.ts';
import { getHourTime, createHourRange, formatHour, buildRule } from './fixtures.ts';

const backfill = { requestId: 'march', startTime: formatHour(0), endTime: formatHour(24) };
const rule = buildRule(
  { body: 'Requests | summarize count() by Region = _region', backfill },
  { labels: { region: 'east' } },
);

test('the sr1 tags of 0.1.0 still name the rule, its body and its request', () => {
  const tag = 'sr1:f720c09c6915:20260302T000000-20260302T010000:9f491083';
  const named = { owner: rule.identityHash, bodyHash: rule.bodyHash, ...createHourRange(0) };
  expect(getSr1Prefix(rule)).toBe('sr1:f720c09c6915:');
  expect(parseTags([tag, `${tag}.2fa41419`])).toEqual([named, { ...named, request: hashRequest('march') }]);
});

test("a range's sr2 tag keeps its spelling", () => {
  expect(formatRangeTag('0123456789ab', createHourRange(0, 24))).toBe(
    'sr2:0123456789ab:20260302T000000-20260303T000000',
  );
  expect(formatRangeTag('0123456789ab', createHourRange(0), 'march')).toBe(
    'sr2:0123456789ab:20260302T000000-20260302T010000:2fa41419',
  );
});

test("a query's hash keeps its value, and so do the writer ids made from it", () => {
  const monthly = buildRule({ interval: '1mo', timeZone: 'Europe/Berlin' });
  expect([rule.queryHash, monthly.queryHash]).toEqual(['f9eb50283a652a7d', '16d07d5f38962e61']);
  expect([createWriterId(rule), createWriterId(rule, 1)]).toEqual(['ada98705e924', '1dc9705bb94d']);
});

test('an ended request keeps its name', () => {
  expect(recordEndedRequest(decodeStatus({}), 'march', 'Completed').endedRequests).toEqual([
    { id: '2fa414193f69', phase: 'Completed' },
  ]);
});

test("a spec's hash keeps its value", () => {
  expect(rule.specHash).toBe('bcea5958cfdc');
});

test('a stored status reads as milliseconds and is written back whole', () => {
  const stored = {
    observedGeneration: 3,
    ledger: { database: 'Metrics', table: 'Hourly', liveFrom: formatHour(0) },
    completeThrough: formatHour(2),
    coverage: [{ startTime: formatHour(0), endTime: formatHour(2) }],
    attempts: [
      {
        id: 'a',
        lane: 'live',
        kind: 'Append',
        startTime: formatHour(2),
        endTime: formatHour(3),
        tag: 't',
        claimedAt: formatHour(3),
        sendBy: formatHour(4),
      },
    ],
  };
  const status = decodeStatus(stored);
  expect(status).toMatchObject({
    completeThrough: getHourTime(2),
    coverage: [createHourRange(0, 2)],
    attempts: [createHourRange(2)],
  });
  const ledger = { ...stored.ledger, phase: 'Acquiring', termCause: 'Upgraded' };
  expect(JSON.stringify(encodeStatus(status))).toBe(JSON.stringify({ ...stored, ledger }));
});
