import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { type Attempt, decodeStatus, type Failure, type Status } from '../../src/model/api/status.ts';

/** Hours after a Monday's midnight, which lies on the hourly, daily and weekly grids. */
export const getHourTime = (hour: number) => Date.parse('2026-03-02T00:00:00Z') + hour * HOUR;
export const formatHour = (hour: number) => new Date(getHourTime(hour)).toISOString().replace('.000', '');
export const createHourRange = (from: number, to = from + 1) => ({
  startTime: getHourTime(from),
  endTime: getHourTime(to),
});

export const toHour = (time: number) => (time - getHourTime(0)) / HOUR;

export const WRITER = '0123456789ab';
export const SETTLE_MS = 2 * MINUTE;
export const BODY =
  'Requests | where Timestamp between (_startTime .. _endTime) | summarize Total = count() by bin(Timestamp, 1h)';

export function buildRule(spec = {}, { namespace = 'shop', name = 'hourly', generation = 1, labels = {} } = {}) {
  const document = { database: 'Metrics', table: 'Hourly', interval: '1h', ingestionDelay: '0s', body: BODY, ...spec };
  const { rule, problem } = resolveRule({ namespace, name, generation }, document, labels);
  if (!rule) throw new Error(problem);
  return rule;
}

/** A status whose live windows are owed from `liveFromHour` on. */
export function buildStatus(fields: Partial<Status> = {}, liveFromHour = 0): Status {
  return {
    ...decodeStatus({}),
    ledger: { database: 'Metrics', table: 'Hourly', liveFrom: getHourTime(liveFromHour), writer: WRITER },
    columns: { generation: 1 },
    ...fields,
  };
}

export function buildAttempt(hour: number, fields: Partial<Attempt> = {}): Attempt {
  return {
    id: `attempt-${hour}`,
    lane: 'catch-up',
    kind: 'Append',
    ...createHourRange(hour),
    claimedAt: getHourTime(hour + 1),
    sendBy: getHourTime(hour + 1) + SETTLE_MS / 2,
    ...fields,
  };
}

export function buildFailure(from: number, to: number, fields: Partial<Failure> = {}): Failure {
  return {
    ...createHourRange(from, to),
    lane: 'live',
    reason: 'Out of memory.',
    tries: 1,
    nextTry: getHourTime(0),
    ...fields,
  };
}

export const generateItems = <Item>(count: number, make: (index: number) => Item) =>
  Array.from({ length: count }, (_, index) => make(index));
