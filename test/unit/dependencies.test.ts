import { expect, test } from 'vitest';
import { DAY } from '../../src/model/time/duration.ts';
import type { Status } from '../../src/model/api/status.ts';
import { findBlocker, getReadyWindows } from '../../src/model/ledger/upstream.ts';
import { findUpstreams, type Peer } from '../../src/plan/dependencies/dependencies.ts';
import { buildAttempt, createHourRange, formatHour, buildRule, buildStatus } from './fixtures.ts';

const daily = buildRule({ interval: '1d', dependsOn: ['hourly'] }, { name: 'daily' });
const hourly = (fields: Partial<Status> = {}, spec = {}, liveFrom = 0): Peer => ({
  rule: buildRule(spec),
  status: buildStatus(fields, liveFrom),
  selected: true,
});
const request = (fields = {}) => ({
  backfill: { requestId: 'redo', startTime: formatHour(0), endTime: formatHour(24), ...fields },
});
const replace = request({ onExisting: 'Replace', replaceWhere: 'Timestamp between (_startTime .. _endTime)' });

function getUpstreams(peer: Peer) {
  const found = findUpstreams(daily, { getPeer: () => peer, listWriters: () => [] });
  if (!Array.isArray(found)) throw new Error(found.message);
  return found;
}

test.each(
  Object.entries({
    'upstream has written all of it': hourly({ coverage: [createHourRange(0, 24)] }),
    'part of it is inherited': hourly({ inherited: [createHourRange(-99, 10)], coverage: [createHourRange(10, 24)] }),
    "upstream's backfill will only skip it": hourly({ coverage: [createHourRange(0, 24)] }, request()),
  }),
)('a day runs when %s', (_, peer) => {
  expect(getReadyWindows([createHourRange(0, 24)], getUpstreams(peer), DAY)).toEqual([createHourRange(0, 24)]);
  expect(findBlocker([createHourRange(0, 24)], getUpstreams(peer))).toBeUndefined();
});

test.each(
  Object.entries<[Peer, string, number, number]>({
    'waits for its last hour': [hourly({ coverage: [createHourRange(0, 23)] }), 'WaitingForDependency', 23, 24],
    'waits for an hour that is being rewritten': [
      hourly({ coverage: [createHourRange(0, 24)], attempts: [buildAttempt(5, { kind: 'Replace' })] }),
      'WaitingForDependency',
      5,
      6,
    ],
    "waits for a Replace that upstream's status does not show yet": [
      hourly({ coverage: [createHourRange(0, 24)] }, replace),
      'WaitingForDependency',
      0,
      24,
    ],
    'waits for a backfill of the time before upstream began': [
      hourly({ coverage: [createHourRange(6, 24)] }, request(), 6),
      'WaitingForDependency',
      0,
      6,
    ],
    'waits for an hour that is about to be repaired': [
      hourly({ coverage: [createHourRange(0, 24)], repairs: [createHourRange(7)] }),
      'WaitingForDependency',
      7,
      8,
    ],
    "waits for a recompute that upstream's status does not show yet": [
      {
        ...hourly({ coverage: [createHourRange(0, 24)] }),
        requests: { recompute: [{ id: 'again', ...createHourRange(7) }] },
      },
      'WaitingForDependency',
      7,
      8,
    ],
    'is stalled by time before upstream began': [
      hourly({ coverage: [createHourRange(6, 24)] }, {}, 6),
      'DependencyUnreachable',
      0,
      6,
    ],
    'is stalled by time that upstream skipped': [
      hourly({ coverage: [createHourRange(0, 20)], skipped: [createHourRange(20, 22)] }),
      'DependencyUnreachable',
      20,
      22,
    ],
  }),
)('a day %s', (_, [peer, reason, from, to]) => {
  expect(getReadyWindows([createHourRange(0, 24)], getUpstreams(peer), DAY)).toEqual([]);
  expect(findBlocker([createHourRange(0, 24)], getUpstreams(peer))).toMatchObject({
    reason,
    message: expect.stringMatching(`hourly .*${formatHour(from)} to ${formatHour(to)}`),
  });
});

test('a blocked day does not hold up the next', () => {
  expect(
    getReadyWindows([createHourRange(0, 48)], getUpstreams(hourly({ coverage: [createHourRange(1, 48)] })), DAY),
  ).toEqual([createHourRange(24, 48)]);
});

test.each(
  Object.entries<[Peer | undefined, string, string]>({
    'does not exist': [undefined, 'DependencyMissing', 'names hourly'],
    'depends on it in turn': [hourly({}, { dependsOn: ['daily'] }), 'DependencyCycle', 'daily -> hourly -> daily'],
    'is meant for another cluster': [{ ...hourly(), selected: false }, 'DependencyUnreachable', 'criteria'],
    'has not started': [hourly({ ledger: undefined }), 'WaitingForDependency', 'hourly to start'],
    'is moving to another table': [
      hourly({ coverage: [createHourRange(0, 24)] }, { table: 'Other' }),
      'WaitingForDependency',
      'hourly to start',
    ],
  }),
)('nothing runs when the upstream rule %s', (_, [peer, reason, message]) => {
  expect(findUpstreams(daily, { getPeer: () => peer, listWriters: () => [] })).toMatchObject({
    reason,
    message: expect.stringContaining(message),
  });
});

test('two paths to one rule are no cycle', () => {
  const top = buildRule({ dependsOn: ['left', 'right'] }, { name: 'top' });
  expect(
    findUpstreams(top, {
      getPeer: (key) => hourly({}, key === 'shop/base' ? {} : { dependsOn: ['base'] }),
      listWriters: () => [],
    }),
  ).toMatchObject([{ name: 'left' }, { name: 'right' }]);
});
