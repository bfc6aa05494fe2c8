import { describe, expect, test } from 'vitest';
import { getCondition } from './support/rule.ts';
import { BOUNDS, createSharedEnvironment, STRONG_CONSISTENCY } from './support/environment.ts';
import { createAsOfSpec, createBackfillSpec, listWindows, createRange } from './support/time.ts';

const ODD_VALUE = String.raw`a "b" 'c' \n; .drop table T // 日本`;
const environment = createSharedEnvironment({
  kusto: STRONG_CONSISTENCY,
  flags: [
    '--cluster-labels=region=EastUS,_tier=gold',
    '--cluster-labels',
    `odd=${ODD_VALUE}`,
    '--cluster-labels=topology.kubernetes.io/zone=z1',
  ],
});

describe.concurrent('ordinary input', () => {
  test.for([
    ['a leading let', 'let First = _startTime;\nlet Last = _endTime;\nprint Start = First, End = Last'],
    ['comments', `// first; line\n${BOUNDS} // the end; really`],
    ['a final semicolon', `${BOUNDS};\n// done\n`],
    ['CRLF', `// note\r\n${BOUNDS}\r\n| take 1;\r\n`],
    ['command-like text in a string', `${BOUNDS} | where "; .drop table T" != "// x"`],
  ])('a body with %s runs', async ([, body]) => {
    const rule = await environment.create({ body, name: 'ignored' });
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([createRange(11, 12)]);
  });

  test.for([['with-dashes'], ['With spaces'], ['with.dots'], ['where'], ["['x-y']", 'x-y']])(
    'the table name %s works',
    async ([table, stored = table]) => {
      const { name } = await environment.create({ table });
      const rule = environment.rule(name, stored);
      await rule.waitUntilReady();
      expect(await rule.windows()).toEqual([createRange(11, 12)]);
    },
  );

  test('times may have an offset or fractions, and the database any case', async () => {
    const rule = await environment.create({
      database: 'METRICS',
      ...createBackfillSpec(0, 2, {
        startTime: '2024-03-06T05:30:00+05:30',
        endTime: '2024-03-05T18:00:00.000000-08:00',
      }),
    });
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([...listWindows(0, 2), createRange(11, 12)]);
  });

  test('cluster labels are variables, whatever their values or names hold', async () => {
    const rule = await environment.create({
      body: `${BOUNDS}, Region = _region, Tier = _tier, Odd = _odd, Zone = ['_topology.kubernetes.io/zone']`,
    });
    await rule.waitUntilReady();
    expect(await rule.rows()).toMatchObject([{ Region: 'EastUS', Tier: 'gold', Odd: ODD_VALUE, Zone: 'z1' }]);
  });

  test('a requestId stays text', async () => {
    const rule = await environment.create(
      createBackfillSpec(0, 1, { requestId: `${ODD_VALUE}"]') <|\n`, onExisting: 'Append' }),
    );
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([createRange(0, 1), createRange(11, 12)]);
  });
});

describe.concurrent('criteria', () => {
  test.for([
    { criteria: { REGION: ['westus', 'eastus'] } },
    { criteria: { region: ['westus'], _tier: ['Gold'] } },
    { criteriaExpression: "region == 'eastus' && _tier in ['gold', 'silver']" },
    { criteria: { region: ['eastus'] }, criteriaExpression: "region.startsWith('east')" },
  ])('%j runs here', async (spec) => {
    const rule = await environment.create(spec);
    expect(getCondition(await rule.waitUntilReady(), 'Criteria').status).toBe('True');
    expect(await rule.windows()).toEqual([createRange(11, 12)]);
  });

  test.for([
    { criteria: { region: ['westus'], cloud: ['public'] } },
    { criteriaExpression: "region != 'eastus'" },
    { criteria: { region: ['eastus'] }, criteriaExpression: 'false' },
    { criteria: { region: ['westus'] }, criteriaExpression: 'true' },
  ])('%j is Ready and writes nothing', async (spec) => {
    const rule = await environment.create({ ...spec, ...createBackfillSpec(0, 2) });
    const status = await rule.waitForReason('CriteriaNotMatched');
    expect([getCondition(status, 'Ready').status, getCondition(status, 'Criteria').status]).toEqual(['True', 'False']);
    await environment.letOperatorWork(1);
    expect(environment.database.columns(rule.table)).toBeUndefined();
  });

  test.for([
    ["regoin == 'eastus' || true", 'regoin'],
    ['region ==', 'criteriaExpression'],
    ['region', 'true or false'],
  ])('the expression %s is an error until mended', async ([criteriaExpression, hint]) => {
    const rule = await environment.create({ criteriaExpression });
    expect(await rule.waitUntilStalled('CriteriaExpressionError')).toContain(hint);
    expect(rule.writes()).toEqual([]);
    await rule.edit({ criteriaExpression: 'true' });
    await rule.waitUntilReady();
    expect(await rule.windows()).toEqual([createRange(11, 12)]);
  });
});

describe.concurrent('bad input', () => {
  test.for([
    ['spec.database', { database: undefined }],
    ['spec.table', { table: ' ' }],
    ['spec.body', { body: '' }],
    ['spec.body', { body: '// tidy up\n.drop table T' }],
    ['spec.interval', { interval: '1 hour' }],
    ['spec.interval', { interval: '0d' }],
    ['spec.interval', { interval: '1500ms' }],
    ['spec.ingestionDelay', { ingestionDelay: '-5m' }],
    ['spec.intervall', { intervall: '1h' }],
    ['spec.backfill.requestId', createBackfillSpec(0, 1, { requestId: '' })],
    ['spec.backfill.startTime', createBackfillSpec(0, 1, { startTime: 'yesterday' })],
    ['spec.backfill.maxInFlight', createBackfillSpec(0, 1, { maxInFlight: 21 })],
    ['spec.backfill.onExisting', createBackfillSpec(0, 1, { onExisting: 'Overwrite' })],
    ['spec.maxWindowsPerCommand', { maxWindowsPerCommand: -1 }],
    [
      'spec.backfill.backdate',
      createBackfillSpec(0, 1, { onExisting: 'Replace', replaceWhere: 'true', backdate: true }),
    ],
  ])('kubectl apply names %s for %j', async ([field, spec]) => {
    const { code, stderr } = await environment.kubectl(
      ['apply', '-f', '-'],
      JSON.stringify(environment.manifest(spec)),
    );
    expect(code).toBe(1);
    expect(stderr).toContain(field);
  });

  test.for([
    ['spec.body', { body: 'print 1;\n.drop table T' }],
    ['spec.body', { body: '// nothing yet' }],
    ['spec.interval', { interval: '1d1ms' }],
  ])('a stored rule with a bad %s is Stalled and stops no other: %j', async ([field, spec]) => {
    const rule = await environment.create(spec);
    expect(await rule.waitUntilStalled('InvalidSpec')).toContain(field);
    await environment.letOperatorWork(1);
    expect(
      environment.kusto.requests.filter(
        ({ text }) => text.includes(`${rule.table}'`) || text.includes(`${rule.table}"`),
      ),
    ).toEqual([]);
  });

  test("a body that only Kusto can fault shows Kusto's reason, and still owes its windows", async () => {
    const rule = await environment.create({ body: 'NoSuchTable | where Timestamp between (_startTime .. _endTime)' });
    expect(getCondition(await rule.waitForReason('KustoRefused'), 'Ready')).toMatchObject({
      status: 'False',
      message: expect.stringContaining('NoSuchTable'),
    });
    await rule.edit({ body: BOUNDS, ...createAsOfSpec(14.5) });
    await rule.untilHour(14);
    expect(await rule.windows()).toEqual(listWindows(11, 14));
  });

  test('a table name stays text, so Kusto refuses it as a name', async () => {
    const table = String.raw`T'] "] (A:long) \ <| print 1 //`;
    const rule = await environment.create({ table });
    expect(getCondition(await rule.waitForReason('KustoRefused'), 'Ready').message).toContain(
      `Entity name '${table}' is not valid`,
    );
  });
});

describe.concurrent('kubectl', () => {
  test('explains every spec field', async () => {
    const explain = async (path) =>
      (await environment.kubectl(['explain', `summaryrule.${path}`])).stdout.replaceAll(/\s+/g, ' ');
    const [spec, request] = await Promise.all([explain('spec'), explain('spec.backfill')]);
    expect(spec).toMatch(/interval <string> -required- The length of a window/);
    expect(request).toMatch(/onExisting <string> enum: Skip, Append, Replace What to do/);
    expect(spec + request).not.toContain('no description');
  });

  test('lists readiness, table, interval, cursor and backfill progress', async () => {
    const rule = await environment.create(createBackfillSpec(0, 2));
    await rule.waitForBackfill('Completed');
    await rule.waitUntilReady();
    const { stdout } = await environment.kubectl(['get', 'summaryrule', rule.name]);
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => line.split(/ {2,}/)),
    ).toEqual([
      [
        'NAME',
        'READY',
        'REASON',
        'TABLE',
        'INTERVAL',
        'COMPLETE THROUGH',
        'STALE',
        'OUTDATED',
        'HISTORY',
        'BACKFILL',
        'AGE',
      ],
      [rule.name, 'True', 'UpToDate', rule.table, '1h', '2024-03-06T12:00:00Z', '2/2', expect.any(String)],
    ]);
  });

  test('shows a rule that no operator has seen as not yet observed', async (context) => {
    const unserved = await environment.another(context);
    const rule = await unserved.create();
    expect(await rule.status()).toEqual({ observedGeneration: -1 });
  });
});
