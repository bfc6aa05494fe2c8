import { expect, test } from 'vitest';
import { findAbandonedVersions } from '../../src/cli/commands/release/entries.ts';
import { createReleasedEntry } from '../../src/ledger-store/orphans.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { encodePatch } from '../../src/model/ledger/ledger-patch.ts';
import { decodeState, encodeState } from '../../src/model/ledger/ledger-version.ts';
import { decodeStatus } from '../../src/model/api/status.ts';

const NOW = Date.UTC(2026, 0, 2);
const settleMs = 2 * MINUTE;
const createStatus = (endTime) => ({
  ...decodeStatus({}),
  ledger: { database: 'Metrics', table: 'Hourly', writer: 'w', liveFrom: 0 },
  coverage: [{ startTime: 0, endTime }],
  completeThrough: endTime,
});
const checkpoint = {
  kind: 'Ledger',
  time: NOW - 2 * HOUR,
  operator: 'dead',
  namespace: 'default',
  name: 'hourly',
  labels: { region: 'east', tier: 'prod' },
  table: 'Hourly',
  writer: 'w',
  holder: 'first',
  term: 1,
  claimedAt: 0,
  revision: 5,
  released: false,
  queryHash: 'q',
  completeThrough: HOUR,
  state: encodeState(createStatus(HOUR)),
};
const patch = {
  ...checkpoint,
  mode: 'Patch',
  time: NOW - HOUR,
  revision: 8,
  completeThrough: 2 * HOUR,
  state: encodePatch(createStatus(HOUR), createStatus(2 * HOUR)),
};
const successor = { ...checkpoint, holder: 'second', term: 2, time: NOW - HOUR };
const standby = { ...checkpoint, kind: 'Standby', holder: 'waiting', term: 0, revision: 0, state: '' };

function findVersions(entries, labels = {}) {
  const reading = {
    readAt: NOW,
    ledgers: entries.filter(({ mode }) => mode === undefined),
    patches: entries.filter(({ mode }) => mode === 'Patch'),
    heartbeats: [
      { operator: 'dead', at: NOW - 2 * settleMs - 1, revision: 1 },
      { operator: 'live', at: NOW - 2 * settleMs + 1, revision: 1 },
    ],
  };
  return findAbandonedVersions(reading, { settleMs, labels });
}
const live = (entry) => ({ ...entry, operator: 'live' });

test.each([
  ['a silent holder', [checkpoint, patch], ['first']],
  ['a live holder', [live(checkpoint)], []],
  ['a new leader that has appended only a patch', [checkpoint, live(patch)], []],
  ['a live patch with no checkpoint in its term', [checkpoint, live({ ...patch, term: 2 })], []],
  ['a live successor', [checkpoint, live(successor)], []],
  ['a live claim', [checkpoint, live({ ...successor, state: '' })], []],
  ['a silent successor', [checkpoint, successor], ['second']],
  ['a silent claim above the last state', [checkpoint, { ...successor, state: '' }], ['second', 'first']],
  ['a successor that has released', [checkpoint, { ...successor, released: true }], []],
  ['a silent standby of a live holder', [live(checkpoint), standby], ['waiting']],
  ['a live standby of a silent holder', [checkpoint, live(standby)], ['first']],
])('the releasable holders of a ledger with %s', (_, entries, expected) =>
  expect(findVersions(entries).releasable.map(({ holder }) => holder)).toEqual(expected),
);

test.each([
  [{ region: 'east' }, 1],
  [{ region: 'west' }, 0],
  [{ region: 'east', zone: 'a' }, 0],
])('the label filter %o selects %i entries', (labels, expected) =>
  expect(findVersions([checkpoint], labels).releasable).toHaveLength(expected),
);

test('a state that does not decode is reported and not released', () =>
  expect(findVersions([{ ...checkpoint, state: '{"coverage":"all"}' }])).toMatchObject({
    releasable: [],
    unreadable: [{ holder: 'first' }],
  }));

test('a released entry is the patched checkpoint with a fence, and is the newest despite clock skew', () => {
  const [version] = findVersions([checkpoint, { ...patch, time: NOW + HOUR }]).releasable;
  const entry = createReleasedEntry(version, 'user', { id: 'fence', now: NOW, settleMs });
  expect(entry).toMatchObject({ released: true, revision: 9, time: NOW + HOUR + 1, claimedAt: 0, queryHash: 'q' });
  expect(entry).not.toHaveProperty('mode');
  expect(decodeState(entry.state)).toMatchObject({
    coverage: [{ startTime: 0, endTime: 2 * HOUR }],
    attempts: [{ id: 'fence', kind: 'Lost' }],
  });
});

test('a released standby does not hide a later entry of the same rule', () => {
  const entry = createReleasedEntry(findVersions([standby]).releasable[0], 'user', { id: 'fence', now: NOW, settleMs });
  expect(entry).toMatchObject({ kind: 'Standby', released: true, revision: standby.revision, time: NOW, state: '' });
});
