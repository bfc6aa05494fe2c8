import { randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { CURSOR, HEALTH, OPERATIONS } from './support/adx-mon.ts';
import { getCondition, OWNER } from './support/rule.ts';
import { waitUntil, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, formatHour, listWindows, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ flags: [SHORT_SETTLE] });
const US = 'summaryrule-operator';
const DESIRED_OWNER = 'adx-mon.azure.com/desired-owner';

const getOwner = async (rule) => (await rule.get()).metadata.annotations?.[OWNER];
const formatLastTick = (at) => new Date(Date.parse(formatHour(at)) - 1).toISOString().replace('Z', '9999Z');
const createTrackedOperation = (operationId, at) => ({
  operationId,
  startTime: formatHour(at),
  endTime: formatLastTick(at + 1),
});

function createAdxMonStatus(cursor, operations = [], { observedGeneration = 1, ...more } = {}) {
  const entry = (type, message) => ({
    type,
    status: 'True',
    reason: 'ExecutionSuccessful',
    message,
    lastTransitionTime: formatHour(cursor),
    observedGeneration,
  });
  return {
    conditions: [entry(HEALTH, ''), entry(CURSOR, formatHour(cursor)), entry(OPERATIONS, JSON.stringify(operations))],
    ...more,
  };
}

const createAdxMonRule = (spec = {}) => environment.create(spec, { annotations: { [OWNER]: 'ingestor' } });

async function transferOwnership(rule, status, annotations = { [DESIRED_OWNER]: US }) {
  await rule.overwriteStatus(() => status);
  await rule.annotate(annotations);
}

/** Begins a write as adx-mon does, with no tag, and gives its operation id. */
async function submitAdxMonWrite(rule, at, fault = {}) {
  const injection = rule.fault(fault, at);
  const csl = `.set-or-append async ${rule.table} <| let _startTime=datetime(${formatHour(at)}); let _endTime=datetime(${formatLastTick(at + 1)}); print Start = _startTime, End = _endTime`;
  await fetch(`${environment.kusto.url}/v1/rest/mgmt`, {
    method: 'POST',
    body: JSON.stringify({ db: 'Metrics', csl }),
  });
  await waitUntil(() => environment.database.columns(rule.table));
  return { id: injection.hits[0].operationId, release: () => injection.release() };
}

describe.concurrent('taking a rule from adx-mon', () => {
  test.for([
    ['asks for it', { [DESIRED_OWNER]: US }],
    ['has no owner', { [OWNER]: null }],
  ])('goes on from the cursor of a quiet rule that %s', async ([, annotations]) => {
    const rule = await createAdxMonRule();
    await transferOwnership(rule, createAdxMonStatus(12), annotations);
    expect(await rule.waitUntilReady()).toMatchObject({
      completeThrough: formatHour(12),
      inherited: [{ endTime: formatHour(12) }],
    });
    expect([await getOwner(rule), (await rule.status()).coverage]).toEqual([US, undefined]);
    await rule.edit(createAsOfSpec(13.5));
    await rule.untilHour(13);
    expect(await rule.windows()).toEqual([createRange(12, 13)]);
  });

  test('waits while a window is due there, and leaves its status alone', async () => {
    const rule = await createAdxMonRule();
    await transferOwnership(rule, createAdxMonStatus(11));
    const { metadata } = await rule.get();
    await environment.letOperatorWork();
    expect((await rule.get()).metadata.resourceVersion).toBe(metadata.resourceVersion);
    await rule.overwriteStatus(() => createAdxMonStatus(12));
    await rule.waitUntilReady();
    expect(rule.writes()).toEqual([]);
  });

  test('reads the rule again after the settle time, in case adx-mon had begun a write', async () => {
    const rule = await createAdxMonRule();
    const late = await submitAdxMonWrite(rule, 6);
    await transferOwnership(rule, createAdxMonStatus(6));
    await waitUntil(async () => (await getOwner(rule)) === US);
    await rule.overwriteStatus(() => createAdxMonStatus(7, [createTrackedOperation(late.id, 6)]));
    await rule.untilHour(12);
    expect(await rule.windows()).toEqual(listWindows(6, 12));
  });

  test('catches up when adx-mon is gone, and follows the operations that it tracked', async () => {
    const rule = await createAdxMonRule();
    const writes = [
      await submitAdxMonWrite(rule, 3),
      await submitAdxMonWrite(rule, 4, { state: 'Failed' }),
      await submitAdxMonWrite(rule, 5, { hold: true }),
    ];
    await transferOwnership(
      rule,
      createAdxMonStatus(
        6,
        writes.map(({ id }, i) => createTrackedOperation(id, 3 + i)),
      ),
    );
    expect(
      (
        await rule.until(
          ({ coverage }) =>
            coverage.length === 2 && coverage[0].startTime === formatHour(3) && coverage[0].endTime === formatHour(5),
        )
      ).completeThrough,
    ).toBe(formatHour(5));
    writes[2].release();
    await rule.untilHour(12);
    expect(await rule.windows()).toEqual(listWindows(3, 12));
  });

  test.for([
    ['an empty id', ''],
    ['an id that Kusto does not know', randomUUID()],
  ])('asks a person about an operation with %s', async ([, id]) => {
    const rule = await createAdxMonRule();
    await transferOwnership(rule, createAdxMonStatus(6, [createTrackedOperation(id, 5)]));
    const message = await rule.waitUntilStalled('OutcomeUnknown');
    expect([message.includes(formatHour(5)), rule.writes(5)]).toEqual([true, []]);
    const [, attempt] = /resolve=(.*)=written/.exec(message);
    await rule.annotate({ 'adx-mon.azure.com/resolve': `${attempt}=retry` });
    await rule.untilHour(12);
    expect(await rule.windows()).toEqual(listWindows(5, 12));
  });

  test('goes on with a running backfill as Append', async () => {
    const rule = await createAdxMonRule(createBackfillSpec(0, 4));
    const { id } = await submitAdxMonWrite(rule, 1);
    const running = {
      requestId: 'first',
      phase: 'Running',
      observedGeneration: 1,
      nextWindowStart: formatHour(2),
      submittedWindows: 2,
      completedWindows: 1,
      activeOperations: [{ operationId: id, ...createRange(1, 2) }],
    };
    await transferOwnership(rule, createAdxMonStatus(8, [], { backfill: running }));
    expect(await rule.waitForBackfill('Completed')).toMatchObject({
      onExisting: 'Append',
      completedWindows: 4,
      submittedWindows: 4,
    });
    await rule.untilHour(12);
    expect(await rule.windows()).toEqual([...listWindows(1, 4), ...listWindows(8, 12)]);
  });

  test.for([
    ['ingestor', {}],
    ['adx-exporter', {}],
    ['ingestor', { [DESIRED_OWNER]: 'adx-exporter' }],
  ])('leaves a rule of %s alone, with %j', async ([owner, more]) => {
    const rule = await environment.create({}, { annotations: { [OWNER]: owner, ...more } });
    await environment.letOperatorWork();
    expect([await getOwner(rule), await rule.status(), rule.writes()]).toEqual([owner, { observedGeneration: -1 }, []]);
  });

  test('says that a database is not served, and changes nothing else', async () => {
    const rule = await createAdxMonRule({ database: 'Logs' });
    const theirs = createAdxMonStatus(6);
    await transferOwnership(rule, theirs, { [OWNER]: null });
    expect(await rule.waitUntilStalled('DatabaseNotServed')).toContain('Logs');
    const { conditions, ledger } = await rule.status();
    expect(conditions).toEqual(expect.arrayContaining(theirs.conditions));
    expect([await getOwner(rule), ledger]).toEqual([undefined, undefined]);
  });
});

describe.concurrent('inherited time', () => {
  test('is written by Skip only where the table has no rows, and meets a dependency', async () => {
    const rule = await createAdxMonRule();
    await submitAdxMonWrite(rule, 1);
    await transferOwnership(rule, createAdxMonStatus(12));
    await rule.waitUntilReady();
    await rule.edit(createBackfillSpec(0, 3));
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 2, occupiedWindows: 1 });
    expect(await rule.windows()).toEqual(listWindows(0, 3));

    const dependent = await environment.create({ dependsOn: [rule.name], ...createBackfillSpec(4, 6) });
    await dependent.waitForBackfill('Completed');
    await dependent.waitUntilReady();
    expect(await dependent.windows()).toEqual([...listWindows(4, 6), createRange(11, 12)]);
  });
});

describe.concurrent('handing a rule back', () => {
  test("keeps adx-mon's cursor at completeThrough, and its health True only when Ready", async () => {
    const rule = await environment.create();
    await rule.waitUntilReady();
    const fault = rule.fault({ state: 'Failed' }, 12, Infinity);
    await rule.edit(createAsOfSpec(14.5));
    const failing = await rule.until(({ failures, coverage }) => failures && coverage.length === 2);
    expect([getCondition(failing, CURSOR).message, getCondition(failing, HEALTH).status]).toEqual([
      formatHour(12),
      'False',
    ]);
    fault.release();
    const ready = await rule.waitUntilReady();
    expect([
      getCondition(ready, CURSOR).message,
      getCondition(ready, HEALTH).status,
      getCondition(ready, OPERATIONS),
    ]).toEqual([formatHour(14), 'True', undefined]);
  });

  test('stops at the annotation, and a second takeover does not repeat what adx-mon wrote meanwhile', async () => {
    const rule = await environment.create();
    await rule.waitUntilReady();
    await rule.annotate({ [OWNER]: 'ingestor' });
    await rule.edit(createAsOfSpec(14.5));
    await environment.letOperatorWork();
    expect(rule.writes()).toHaveLength(1);
    await transferOwnership(rule, createAdxMonStatus(14, [], { observedGeneration: 2 }));
    await rule.untilHour(14);
    expect(rule.writes()).toHaveLength(1);
  });
});
