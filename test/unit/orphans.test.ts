import { expect, test } from 'vitest';
import { selectOrphans } from '../../src/ledger-store/orphans.ts';
import { encodeState } from '../../src/model/ledger/ledger-version.ts';
import { decodeStatus } from '../../src/model/api/status.ts';

const state = encodeState(
  decodeStatus({
    ledger: { database: 'Metrics', table: 'Rollup', writer: 'writer', liveFrom: '2026-01-01T00:00:00Z' },
  }),
);
const createEntry = (fields = {}) => ({
  kind: 'Ledger',
  time: 1,
  operator: 'predecessor',
  namespace: 'default',
  name: 'rule',
  labels: {},
  table: 'Rollup',
  writer: 'writer',
  holder: 'deleted',
  term: 1,
  claimedAt: 0,
  revision: 3,
  released: false,
  queryHash: 'hash',
  state,
  ...fields,
});
const claim = { term: 2, revision: 0, state: '' };
const standby = { kind: 'Standby', term: 0, revision: 0, state: '' };
const criteria = {
  predecessors: new Set(['predecessor']),
  uidsByNamespace: new Map([['default', new Set(['existing'])]]),
};

test.each([
  ["a predecessor's ledger of a deleted rule", [{}], ['Ledger 1']],
  ["another cluster's ledger, although its operator is silent", [{ operator: 'foreign' }], []],
  ['the ledger of an existing rule', [{ holder: 'existing' }], []],
  ['a ledger in a namespace that was not listed', [{ namespace: 'other' }], []],
  ['a released ledger', [{ released: true }], []],
  ['a state that does not decode', [{ state: '{' }], []],
  ['a ledger that another rule has claimed', [{}, { ...claim, holder: 'existing' }], []],
  ['a ledger with a patch of a later term', [{}, { term: 2, mode: 'Patch', operator: 'foreign' }], []],
  ['two terms of one deleted rule', [{}, { term: 2 }], ['Ledger 2']],
  ["a deleted rule's claim on its own ledger", [{}, claim], ['Ledger 2', 'Ledger 1']],
  [
    "a deleted rule's claim on another cluster's ledger",
    [{ operator: 'foreign', holder: 'remote' }, claim],
    ['Ledger 2'],
  ],
  ['a deleted standby', [{ operator: 'foreign', holder: 'remote' }, standby], ['Standby 0']],
])('selectOrphans, given %s', (_, overrides, expected) => {
  const { ledgers = [], patches = [] } = Object.groupBy(overrides.map(createEntry), ({ mode }) =>
    mode ? 'patches' : 'ledgers',
  );
  const orphans = selectOrphans({ ledgers, patches, heartbeats: [] }, criteria);
  expect(orphans.map(({ kind, term }) => `${kind} ${term}`)).toEqual(expected);
});
