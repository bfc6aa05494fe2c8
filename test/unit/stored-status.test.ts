import { expect, test } from 'vitest';
import { decodeStatus, encodeStatus } from '../../src/model/api/status.ts';
import { getHourTime, formatHour } from './fixtures.ts';

const coverage = [{ startTime: formatHour(0), endTime: formatHour(5) }];
const ledger = { database: 'Metrics', table: 'Hourly', liveFrom: formatHour(0) };
const held = { ...ledger, writer: '0123456789ab', openedAt: formatHour(1), resumedAt: formatHour(1) };
const fence = { id: 'a', lane: 'live', kind: 'Lost', ...coverage[0], claimedAt: formatHour(5), sendBy: formatHour(6) };

test.each([
  ['0.1', { ledger: { ...ledger, scanFrom: formatHour(0) } }, { phase: 'Acquiring', termCause: 'Upgraded' }],
  ['0.2, never resumed', { ledger: held }, { phase: 'Active', termCause: 'Opened', probeBefore: getHourTime(1) }],
  [
    '0.2, edited',
    { ledger: { ...held, editedAt: formatHour(3) } },
    { termCause: 'Opened', probeBefore: getHourTime(3) },
  ],
  [
    '0.2, resumed after an edit',
    { ledger: { ...held, editedAt: formatHour(3), resumedAt: formatHour(4) } },
    { phase: 'Active', termCause: 'TakenOver', probeBefore: getHourTime(4) },
  ],
  [
    '0.2, waiting for lost writes',
    { ledger: { ...held, resumedAt: formatHour(5), unknownSince: formatHour(2) }, attempts: [fence] },
    { phase: 'Fencing', unknownSince: getHourTime(2) },
  ],
])('a status of release %s is migrated once, and keeps its coverage', (_, document, expected) => {
  const status = decodeStatus({ ...document, coverage });
  expect(status).toMatchObject({
    ledger: expected,
    coverage: [{ startTime: getHourTime(0), endTime: getHourTime(5) }],
  });
  expect(decodeStatus(encodeStatus(status))).toEqual(status);
});
