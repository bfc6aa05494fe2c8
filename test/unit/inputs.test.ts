// What a window reads, and which rules it therefore waits for.
import { expect, test } from 'vitest';
import { withStoredFunctions } from '../../src/kql/resolve-rule.ts';
import { getRuleKey } from '../../src/model/api/resource.ts';
import { getTargetKey } from '../../src/model/api/rule.ts';
import { findBlocker, getReadyWindows } from '../../src/model/ledger/upstream.ts';
import { DAY, HOUR } from '../../src/model/time/duration.ts';
import { getReach, findUpstreams } from '../../src/plan/dependencies/dependencies.ts';
import { BODY, buildRule, buildStatus, createHourRange, getHourTime } from './fixtures.ts';
import { buildRunningStatus, NOW, runScenario } from './planning.ts';

const IN_WINDOW = 'Timestamp between (_startTime .. _endTime)';
const readHourly = (filter = IN_WINDOW) => `Hourly | where ${filter} | summarize Total = count()`;

function createPeer(spec = {}, fields = {}, metadata = {}) {
  const rule = buildRule(spec, metadata);
  const status = buildStatus({ coverage: [createHourRange(0, 10)], ...fields });
  return { rule, status: { ...status, ledger: { ...status.ledger, table: rule.table } }, selected: true };
}

function resolveUpstreams(spec, ...others) {
  const reader = createPeer({ table: 'Reader', body: readHourly(), ...spec }, {}, { name: 'reader' });
  const peers = [reader, ...others];
  return findUpstreams(reader.rule, {
    getPeer: (key) => peers.find(({ rule }) => getRuleKey(rule) === key),
    listWriters: (target) =>
      peers.filter(({ rule }) => getTargetKey(rule) === getTargetKey(target)).map(({ rule }) => getRuleKey(rule)),
  });
}

const getReadyHours = (upstreams) => getReadyWindows([createHourRange(-5, 30)], upstreams, HOUR);

test.each([
  ['its own time', IN_WINDOW, [0, 10]],
  ['a look-back', 'Timestamp between (_startTime - 3h .. _endTime)', [3, 10]],
  ['a look-ahead', 'Timestamp between (_startTime .. _endTime + 90m)', [0, 8]],
])('a window waits for %s', (_, filter, hours) => {
  const upstreams = resolveUpstreams({ body: readHourly(filter), dependsOn: ['hourly'] }, createPeer());
  expect(getReadyHours(upstreams)).toEqual([createHourRange(...hours)]);
});

test('dependsOn crosses namespaces', () => {
  const peer = createPeer({}, {}, { namespace: 'platform' });
  expect(resolveUpstreams({ dependsOn: ['platform/hourly'] }, peer)).toMatchObject([
    { name: 'platform/hourly', ready: [createHourRange(0, 10)] },
  ]);
});

test('an inferred dependency waits only for what is owed or about to be rewritten, and never stalls', () => {
  const peer = createPeer(
    {},
    { repairs: [createHourRange(4)], stale: [createHourRange(2, 5)] },
    { namespace: 'other' },
  );
  const upstreams = resolveUpstreams({}, peer);
  expect(getReadyHours(upstreams)).toEqual([createHourRange(-5, 4), createHourRange(5, 10)]);
  expect(findBlocker([createHourRange(-5, 30)], upstreams).reason).toBe('WaitingForDependency');
});

test('an hour that reads a daily table does not wait for a day that ends after it', () => {
  const daily = createPeer({ interval: '1d' }, { coverage: [] });
  expect(getReadyHours(resolveUpstreams({}, daily))).toEqual([createHourRange(-5, 23)]);
});

test("rules that read each other's tables wait for neither, but still for a third", () => {
  const cyclic = createPeer({ body: `Reader | where ${IN_WINDOW}` });
  expect(resolveUpstreams({}, cyclic, createPeer({}, {}, { name: 'third' }))).toMatchObject([{ name: 'third' }]);
});

test('a wait, and stale input, name the rule at the root of the chain', () => {
  const above = { rule: 'platform/minutely', ranges: [createHourRange(4)] };
  const peer = createPeer({}, { pendingInput: above, staleInput: above, blockedBy: above.rule });
  const upstreams = resolveUpstreams({ dependsOn: ['hourly'] }, peer);
  for (const hour of [4, 10])
    expect(findBlocker([createHourRange(hour)], upstreams).message).toMatch(/depends on rule platform\/minutely\.$/);
  expect(runScenario({ upstreams })).toMatchObject({
    ready: expect.stringMatching(/^UpstreamStale: .*recompute minutely -n platform/),
    status: { pendingInput: above, staleInput: above },
  });
});

const FUNCTIONS = [
  {
    name: 'Recent',
    parameters: '(from:datetime, to:datetime)',
    body: '{ Clean | where Timestamp between (from - 1d .. to) }',
  },
  { name: 'Clean', parameters: '()', body: '{ Raw | where Up | project Timestamp = At, Id }' },
  { name: 'Totals', parameters: '()', body: '{ Raw | summarize count() by Timestamp }' },
  { name: 'Tenants', parameters: '()', body: '{ Owners }' },
  { name: 'Seen', parameters: '()', body: '{ Hourly }' },
];
const findExpandedReads = (body) => withStoredFunctions(buildRule({ body }), FUNCTIONS).reads;

test.each([
  ['Recent(_startTime, _endTime)', { sources: [{ table: 'Raw', timeColumn: 'At', beforeMs: DAY }] }],
  [`Clean | where ${IN_WINDOW}`, { sources: [{ table: 'Raw', timeColumn: 'At' }] }],
  [`Totals | where ${IN_WINDOW}`, { sources: [{ table: 'Totals' }], unwatched: ['Raw'] }],
  [`${BODY} | join Tenants() on Id`, { unbounded: ['Owners'], unwatched: [] }],
  [`${BODY} | join kind=leftanti Seen on Id`, { ownTable: true, ownTableInFunction: true, batchable: false }],
])('through stored functions, `%s` reads %j', (body, reads) => {
  expect(findExpandedReads(body)).toMatchObject(reads);
});

test.each([
  [`let day = startofday(_startTime); ${BODY} | join (Other | where At between (day .. _endTime)) on Id`, ['Other']],
  [`${BODY} | union (Other | summarize by At | where At between (_startTime .. _endTime))`, ['Other']],
  [`${BODY} | union Unlisted(_startTime)`, ['Unlisted']],
  [`${BODY} | union (Events* | where ${IN_WINDOW})`, ['Events*']],
  [`${BODY} | lookup (Owners | where Active) on Id | where Timestamp >= _startTime`, []],
])('`%s` has the unwatched reads %j', (body, names) => {
  expect(buildRule({ body }).reads.unwatched).toEqual(names);
  const { conditions } = runScenario({ spec: { body } }).status;
  expect(conditions.some(({ type }) => type === 'LateRowsUnwatched')).toBe(names.length > 0);
});

test.each([
  [undefined, []],
  ['7d', ['repair Replace -120..-119']],
])('with Repair and lateRows.within %s, a row that is five days late causes %j', (within, writes) => {
  const late = createHourRange(-120);
  expect(
    runScenario({
      spec: { lateRows: { action: 'Repair', within } },
      status: buildRunningStatus({ coverage: [createHourRange(-200, 10)] }),
      lateRows: { since: 0, through: NOW, windows: [late], lateByMs: NOW - getHourTime(-119) },
      kusto: { window: () => ({ same: false }) },
    }),
  ).toMatchObject({ writes, status: { stale: [late] } });
});

test.each([
  ['a source', 'Raw', DAY],
  ['a lookup table', 'Owners', undefined],
  ['a table that may feed a source', 'Staging', DAY],
])('the look-back into %s', (_, table, beforeMs) => {
  const rule = buildRule({ body: 'Raw | where At between (_startTime - 1d .. _endTime) | lookup Owners on Id' });
  expect(getReach(rule, { database: rule.database, table }).beforeMs).toBe(beforeMs);
});
