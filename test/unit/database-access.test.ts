import { expect, test } from 'vitest';
import { BACKFILL_ANNOTATION, RECOMPUTE_ANNOTATION } from '../../src/model/api/resource.ts';
import { parseFlags } from '../../src/operator/process/flags.ts';
import { toRecord } from '../../src/operator/reconciler/record.ts';
import { BODY, formatHour } from './fixtures.ts';

const [EAST, WEST] = ['https://a.eastus.kusto.windows.net', 'https://b.westus.kusto.windows.net'];
const ENDPOINTS = `--kusto-endpoints=Metrics=${EAST},Logs=${EAST},Secrets=${EAST},Remote=${WEST}`;
const { settings } = parseFlags([ENDPOINTS, '--namespace-databases=shop=Metrics,*=Logs,shop=Remote,hr=Secrets']);
const PREDICATE = 'Timestamp == _startTime and Name in (database("Secrets").Names)';
const REQUEST = { startTime: formatHour(0), endTime: formatHour(1), replaceWhere: PREDICATE };
const BACKFILL = { ...REQUEST, requestId: 'one', onExisting: 'Replace' };

const createObject = (spec = {}, annotations = {}) => ({
  metadata: { namespace: 'shop', name: 'hourly', uid: 'uid', resourceVersion: '1', generation: 1, annotations },
  spec: { database: 'Metrics', table: 'Hourly', interval: '1h', body: BODY, ...spec },
});
const getRefusal = (object, given = settings) => toRecord(object, given, undefined, false).reading.refusal;

test.each([
  'database("metrics").T',
  'database("Logs").T',
  `cluster("${EAST}/").database("Logs").T`,
  'cluster("b.westus").database("Remote").T',
])('%s is allowed', (body) => {
  expect(getRefusal(createObject({ body }))).toBeUndefined();
});

test.each([
  'database("Secrets")',
  'database("Unknown")',
  'database("Remote")',
  'cluster("b.westus").database("Metrics")',
  'cluster("a.eastus").database("Secrets")',
])('%s is refused by name, unless the flag is unset', (reference) => {
  const object = createObject({ body: `union database("Logs").T, ${reference}.T` });
  expect(getRefusal(object)).toEqual({
    reason: 'DatabaseNotAllowed',
    message: `spec.body uses ${reference}, which the operator's --namespace-databases does not allow for namespace shop.`,
  });
  expect(getRefusal(object, parseFlags([ENDPOINTS]).settings)).toBeUndefined();
});

test.each([
  ['spec.body', { body: 'database(_name).T' }],
  ['spec.replaceWhere', { replaceWhere: PREDICATE }],
  ['spec.backfill.replaceWhere', { backfill: BACKFILL }],
  ['spec.lateRows.sources', { lateRows: { sources: [{ table: 'database("Secrets").T', timeColumn: 'At' }] } }],
])('%s is checked', (field, spec) => {
  expect(getRefusal(createObject(spec))).toMatchObject({
    reason: 'DatabaseNotAllowed',
    message: expect.stringContaining(`${field} uses database(`),
  });
});

test.each([
  [BACKFILL_ANNOTATION, BACKFILL],
  [RECOMPUTE_ANNOTATION, [{ ...REQUEST, id: 'one' }]],
])('%s is checked when it is added or removed within one generation', (annotation, request) => {
  const before = toRecord(createObject(), settings, undefined, false);
  const annotated = toRecord(createObject({}, { [annotation]: JSON.stringify(request) }), settings, before, true);
  expect(annotated.reading.refusal?.message).toContain(`${annotation} uses database("Secrets")`);
  expect(toRecord(createObject(), settings, annotated, true).reading.refusal).toBeUndefined();
});
