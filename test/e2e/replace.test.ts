import { afterAll, describe, expect, test } from 'vitest';
import { installPlugin } from '../cli/plugin.ts';
import { runProcess } from '../sandbox/processes.ts';
import { OWNER } from './support/rule.ts';
import { createSamples, IN_WINDOW, createReplaceSpec, sumOf, querySums } from './support/samples.ts';
import { waitUntil, NO_LEASE, SHORT_SETTLE, createSharedEnvironment } from './support/environment.ts';
import { createBackfillSpec, formatHour, createRange } from './support/time.ts';

const environment = createSharedEnvironment({ flags: [SHORT_SETTLE, '--cluster-labels=region=east'] });
const plugin = installPlugin();
afterAll(plugin.remove);

/** Runs the plugin command in a status message as a shell would, and returns its output. */
async function runPrintedCommand(message) {
  const env = { ...plugin.env, KUBECONFIG: environment.cluster.kubeconfig };
  const { code, stdout, stderr } = await runProcess('sh', ['-c', /`(kubectl .*)`/.exec(message)[1]], { env });
  expect(code, stderr).toBe(0);
  return stdout;
}

/** A rule that has summed hours 0 to 4 as 1 each, after which each hour got a late sample of 10. */
async function createStaleRule(where, spec = () => ({}), metadata = {}) {
  const raw = await createSamples(where, 0, 4);
  const rule = await where.create(
    { body: sumOf(raw), ...createBackfillSpec(0, 4, { maxInFlight: 4 }), ...spec(raw) },
    metadata,
  );
  await rule.waitForBackfill('Completed');
  await rule.waitUntilReady();
  await where.database.insert(
    raw,
    [0, 1, 2, 3].map((at) => ({ Timestamp: formatHour(at), Region: 'east', Value: 10 })),
  );
  return { rule, raw };
}

const getUpdateWrites = (where, table) =>
  where.kusto.writes.filter((write) => write.kind === 'TableUpdate' && write.table === table);

describe.concurrent('Replace', () => {
  test('recomputes its range after late data, and nothing outside it', async () => {
    const { rule } = await createStaleRule(environment);
    await rule.edit(createBackfillSpec(1, 3, createReplaceSpec()));
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 2, skippedWindows: 0 });
    expect(await querySums(rule)).toEqual([1, 11, 11, 1]);
  });

  test('with a corrected body gives what a fresh aggregation gives', async () => {
    const { rule, raw } = await createStaleRule(environment);
    const aggregation = 'summarize Peak = max(Value), Value = count() by bin(Timestamp, 1h)';
    await rule.edit({
      body: `${raw} | where ${IN_WINDOW} | ${aggregation}`,
      ...createBackfillSpec(0, 4, createReplaceSpec()),
    });
    await rule.waitForBackfill('Completed');
    expect(await rule.rows('| sort by Timestamp asc')).toEqual(
      await environment.database.run(`${raw} | ${aggregation} | sort by Timestamp asc`),
    );
  });

  test('keeps the old rows where the source has expired, and says so', async () => {
    // With no `by`, an expired window gives a row too, as does the live one.
    const { rule, raw } = await createStaleRule(environment, (source) => ({
      body: `${source} | where ${IN_WINDOW} | summarize Value = count() | extend Timestamp = _startTime`,
    }));
    await environment.database.run(
      `.delete table ${raw} records <| ${raw} | where Timestamp < datetime(${formatHour(2)})`,
    );
    await rule.edit(createBackfillSpec(0, 4, createReplaceSpec()));
    expect(await rule.waitForBackfill('Completed')).toMatchObject({
      keptWindows: 2,
      keptRanges: [createRange(0, 2)],
      message: expect.stringContaining('their old rows'),
    });
    expect(await querySums(rule)).toEqual([1, 1, 2, 2, 0]);
    await rule.edit(createBackfillSpec(0, 1, { ...createReplaceSpec('regardless'), acceptLoss: true }));
    await rule.waitForBackfill('Completed');
    expect(await querySums(rule)).toEqual([0, 1, 2, 2, 0]);
  });

  test.for([
    [
      "outside its source's retention",
      ({ raw }) => environment.database.setPolicy('retention', { SoftDeletePeriod: '30.00:00:00' }, raw),
      ['Completed', 'their old rows'],
    ],
    [
      'that a materialized view has counted',
      ({ rule: { table } }) =>
        environment.database.run(
          `.create materialized-view Counted on table ${table} { ${table} | summarize count() by Timestamp }`,
        ),
      ['Failed', 'view Counted'],
    ],
  ])('leaves rows %s, until the loss is accepted', async ([, arrange, [phase, hint]]) => {
    const { rule, raw } = await createStaleRule(environment);
    await arrange({ rule, raw });
    await rule.edit(createBackfillSpec(0, 2, createReplaceSpec()));
    expect((await rule.waitForBackfill(phase)).message).toContain(hint);
    expect(await querySums(rule)).toEqual([1, 1, 1, 1]);
    await rule.edit(createBackfillSpec(0, 2, { ...createReplaceSpec('regardless'), acceptLoss: true }));
    await rule.waitForBackfill('Completed');
    expect(await querySums(rule)).toEqual([11, 11, 1, 1]);
  });

  test("leaves another region's rows in the same table", async (context) => {
    const raw = await createSamples(environment, 0, 2, ['east', 'west']);
    const spec = {
      table: 'Regions',
      body: `${raw} | where ${IN_WINDOW} and Region == _region | summarize Value = sum(Value) by bin(Timestamp, 1h), Region`,
      ...createBackfillSpec(0, 2),
    };
    const westEnvironment = await environment.another(context);
    await westEnvironment.start(['--cluster-labels=region=west'], { endpoints: { Metrics: environment.kusto.url } });
    const [east, west] = [await environment.create(spec), await westEnvironment.create(spec)];
    await Promise.all([east, west].map((rule) => rule.waitForBackfill('Completed')));
    await environment.database.insert(
      raw,
      ['east', 'west'].map((Region) => ({ Timestamp: formatHour(0), Region, Value: 10 })),
    );

    await east.edit(createBackfillSpec(0, 2, createReplaceSpec('careless')));
    expect((await east.waitForBackfill('Failed')).message).toMatch(/matches 2 rows .* wrote 1/);
    await east.edit(createBackfillSpec(0, 2, createReplaceSpec('careful', `${IN_WINDOW} and Region == _region`)));
    await east.waitForBackfill('Completed');
    expect([
      await querySums(east, '| where Region == "east"'),
      await querySums(east, '| where Region == "west"'),
    ]).toEqual([
      [11, 1],
      [1, 1],
    ]);
  });

  test('runs one window at a time in a table, across rules', async () => {
    const part = (id) => (raw) => ({
      table: 'OneAtATime',
      body: `${sumOf(raw)} | extend Part = ${id}`,
      replaceWhere: `${IN_WINDOW} and Part == ${id}`,
    });
    const [{ rule: first }, { rule: second }] = await Promise.all(
      [1, 2].map((id) =>
        createStaleRule(environment, part(id), { annotations: { 'adx-mon.azure.com/ledger': 'own' } }),
      ),
    );
    environment.kusto.faultWrites({ runTimeMs: 200 }, { table: 'OneAtATime', times: Infinity });
    await Promise.all(
      [first, second].map((rule) =>
        rule.edit(createBackfillSpec(0, 4, { ...createReplaceSpec('again', ''), maxInFlight: 4 })),
      ),
    );
    await Promise.all([first, second].map((rule) => rule.waitForBackfill('Completed')));
    const ran = getUpdateWrites(environment, 'OneAtATime');
    expect(ran).toHaveLength(8);
    expect(ran.filter(({ receivedAt }, i) => i > 0 && receivedAt < ran[i - 1].endedAt)).toEqual([]);
    expect(await querySums(first)).toEqual(Array(8).fill(11));
  });

  test('needs no predicate, and takes a body with a let that is named like its table', async () => {
    const { rule } = await createStaleRule(environment, (raw) => ({
      table: 'Totals',
      body: `let Totals = ${sumOf(raw)};\nTotals`,
    }));
    await rule.edit(createBackfillSpec(1, 3, createReplaceSpec('again', '')));
    await rule.waitForBackfill('Completed');
    expect(await querySums(rule)).toEqual([1, 11, 11, 1]);
  });

  test('removes the rows that a corrected body no longer gives', async () => {
    const { rule, raw } = await createStaleRule(environment);
    await rule.edit({
      body: sumOf(`${raw} | where Region == "west"`),
      ...createBackfillSpec(0, 3, createReplaceSpec()),
    });
    await rule.waitForBackfill('Completed');
    expect(await rule.rows()).toEqual([{ Timestamp: formatHour(3), Value: 1 }]);
  });

  test.for([
    ['a range off the live grid', createBackfillSpec(0.5, 2.5, createReplaceSpec()), 'nearest valid range'],
    ['a predicate with no window', createBackfillSpec(0, 2, createReplaceSpec('again', 'Value > 0')), '_endTime'],
    [
      'a predicate that is a pipeline',
      createBackfillSpec(0, 2, createReplaceSpec('again', `${IN_WINDOW} | take 1`)),
      'single predicate',
    ],
    [
      'a body that reads another database',
      { ...createBackfillSpec(0, 2, createReplaceSpec()), body: sumOf('database("Other").Samples') },
      'database()',
    ],
  ])('refuses %s up front', async ([, edit, hint]) => {
    const { rule } = await createStaleRule(environment);
    await rule.edit(edit);
    expect((await rule.waitForBackfill('Failed')).message).toContain(hint);
    expect(getUpdateWrites(environment, rule.table)).toEqual([]);
  });
});

describe.concurrent('a predicate deletes nothing, even if loss is accepted, when it', () => {
  async function refusal(rule, request) {
    const before = await rule.rows('| sort by Timestamp asc');
    await rule.edit({ backfill: { ...request.backfill, acceptLoss: true } });
    const { message } = await rule.waitForBackfill('Failed');
    expect([await rule.rows('| sort by Timestamp asc'), getUpdateWrites(environment, rule.table)]).toEqual([
      before,
      [],
    ]);
    return message;
  }

  test.for([
    ['misses new rows', `${IN_WINDOW} and Value < 5`, '1 of the 1 new rows'],
    ['has no end', "Timestamp >= _startTime // no end\nand 'a' != 'b'", '4 of the 4 rows'],
    ['fits every day', 'hourofday(Timestamp) == hourofday(_startTime)', '1 of the 1 rows'],
  ])('%s', async ([, predicate, counts]) => {
    const { rule } = await createStaleRule(environment);
    const message = await refusal(rule, createBackfillSpec(0, 2, createReplaceSpec('again', predicate)));
    expect(message).toContain(counts);
    expect(await runPrintedCommand(message)).toMatch(/Timestamp +Value\n2024-03-06/);
  });

  test('matches more rows than the rule wrote', async () => {
    const { rule } = await createStaleRule(environment);
    await environment.database.insert(rule.table, [{ Timestamp: formatHour(0.5), Value: 7654321987 }]);
    const message = await refusal(rule, createBackfillSpec(0, 2, createReplaceSpec()));
    expect(message).toMatch(/matches 2 rows .* wrote 1/);
    expect(JSON.stringify(await rule.status())).not.toContain('7654321987');
    expect(await runPrintedCommand(message)).toMatch(/Existing: +2 rows[^]*7654321987/);
  });

  test("is only inferred, over rows that the log has no count of; the user's own may", async () => {
    const { rule, raw } = await createStaleRule(environment);
    await environment.database.insert(rule.table, [{ Timestamp: formatHour(5), Value: 777 }]);
    await environment.database.insert(raw, [{ Timestamp: formatHour(5), Value: 5 }]);
    const message = await refusal(rule, createBackfillSpec(5, 6, createReplaceSpec('inferred', '')));
    expect(message).toContain('no count of the 1 rows');
    expect(message).not.toContain('777');
    await rule.edit(createBackfillSpec(5, 6, createReplaceSpec()));
    await rule.waitForBackfill('Completed');
    expect(await querySums(rule)).toEqual([1, 1, 1, 1, 5]);
  });

  test.for([
    ['a valid spec', {}],
    ['a spec that this operator refuses', { criteriaExpression: '(' }],
  ])('uses only time, over uncounted rows in a table that adx-mon writes with %s', async ([, spec]) => {
    const { rule } = await createStaleRule(environment);
    await environment.create({ ...spec, table: rule.table }, { annotations: { [OWNER]: 'ingestor' } });
    await environment.database.insert(rule.table, [{ Timestamp: formatHour(5), Value: 777 }]);
    expect(await refusal(rule, createBackfillSpec(5, 6, createReplaceSpec()))).toContain(
      'the table has another writer',
    );
  });
});

test.concurrent('replaced windows have no tag, yet are not appended again when rule and log are both lost', async (context) => {
  const own = await environment.another(context);
  const operator = await own.start([NO_LEASE, SHORT_SETTLE]);
  // Hour 11 is the latest closed window, which a new rule's live lane starts with.
  const rule = await own.create({
    body: sumOf(await createSamples(own, 9, 12)),
    ...createBackfillSpec(9, 12, createReplaceSpec()),
  });
  await rule.waitForBackfill('Completed');
  await operator.stop('SIGKILL');
  await own.database.run('.drop table SummaryRuleLog');
  await rule.delete();
  await rule.create(createBackfillSpec(9, 12));
  await own.start([NO_LEASE, SHORT_SETTLE]);
  await rule.waitForBackfill('Completed');
  await rule.untilHour(12);
  expect(await querySums(rule)).toEqual([1, 1, 1]);
});

describe.concurrent("a reader sees a window's old rows or its new ones", () => {
  /** Reads the table until the request ends. */
  async function expectAtomic(rule, phase) {
    const seen = new Set();
    await waitUntil(async () => {
      const { backfill: request } = await rule.status();
      seen.add((await querySums(rule)).join());
      return request.requestId === 'again' && request.phase === phase;
    });
    expect(['1,1,1,1', '11,1,1,1', '11,11,1,1']).toEqual(expect.arrayContaining([...seen]));
  }

  test.for([
    ['fails and is retried', { state: 'Failed', shouldRetry: true }],
    ['meets another', { state: 'Failed', reason: 'There is another operation currently working on the table.' }],
    ['is abandoned after its rows landed', { state: 'Abandoned', commits: true }],
    ['succeeds in part', { state: 'PartiallySucceeded' }],
    ['loses its reply', { reply: 'reset' }],
  ])('when an update %s', async ([, fault]) => {
    const { rule } = await createStaleRule(environment);
    const { hits } = rule.fault(fault, 1);
    await rule.edit(createBackfillSpec(0, 2, createReplaceSpec()));
    await expectAtomic(rule, 'Completed');
    expect([hits.length, await querySums(rule)]).toEqual([1, [11, 11, 1, 1]]);
  });

  test('when an update fails for good', async () => {
    const { rule } = await createStaleRule(environment);
    rule.fault({ state: 'BadInput' }, 1);
    await rule.edit(createBackfillSpec(0, 2, createReplaceSpec()));
    await expectAtomic(rule, 'Failed');
    expect(await querySums(rule)).toEqual([11, 1, 1, 1]);
  });

  test.for([
    ['before the update arrives', { refuse: 'hang' }],
    ['while it runs', { hold: true }],
    ['after it ran', { reply: 'hang' }],
  ])('when the operator dies %s', async ([, fault], context) => {
    const own = await environment.another(context);
    const operator = await own.start([NO_LEASE, SHORT_SETTLE]);
    const { rule } = await createStaleRule(own);
    const injection = rule.fault(fault, 1);
    await rule.edit(createBackfillSpec(0, 2, createReplaceSpec()));
    await waitUntil(() => injection.hits.length > 0);
    await operator.stop('SIGKILL');
    expect(['11,1,1,1', '11,11,1,1']).toContain((await querySums(rule)).join());
    await own.start([NO_LEASE, SHORT_SETTLE]);
    injection.release();
    await expectAtomic(rule, 'Completed');
    expect(await querySums(rule)).toEqual([11, 11, 1, 1]);
  });
});
