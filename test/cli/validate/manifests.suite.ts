import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { checkFiles } from '../../../src/cli/commands/validate/check.ts';
import { createManifest, excludeUndated, WINDOWED } from '../manifests.ts';

const HEAD =
  'apiVersion: adx-mon.azure.com/v1\nkind: SummaryRule\nmetadata:\n  name: r\nspec:\n  database: D\n  table: T\n  interval: 1h\n';
const RULE = `${HEAD}  body: ${WINDOWED}\n`;
const RANGE = { requestId: 'a', startTime: '2026-01-01T00:00:00Z', endTime: '2026-01-02T00:00:00Z' };

const check = (text, labels?) => checkFiles([{ path: 'f.yaml', text }], { labels });
const joinDocuments = (...objects) => objects.map((object) => stringify(object)).join('---\n');
const getTextAt = (text, { line, column }) => text.split('\n')[line - 1].slice(column - 1);

describe('a place in the body is traced to its line and column', () => {
  const filter = 'where At between (_startTime .. _endtime)';
  test.each([
    ['literal', `|\n    T\n\n      | ${filter}\n`],
    ['literal with a comment and an indentation indicator', `|2- # note\n      T\n    | ${filter}\n`],
    ['folded', `>\n    T\n    | ${filter}\n`],
    ['plain', `T\n    | ${filter}\n`],
    ['double-quoted', `"T\\n| where A == \\"\\u00e9\\\\n\\"\\t\\\n    | ${filter}"\n`],
    ['single-quoted', `'T | where A == ''é😀''\n    | ${filter}'\n`],
  ])('%s', async (_, body) => {
    for (const lineEnd of ['\n', '\r\n']) {
      const text = `kind: ConfigMap\n---\n${HEAD}  body: ${body}`.replaceAll('\n', lineEnd);
      const { findings } = await check(text);
      expect(findings.map((finding) => getTextAt(text, finding).slice(0, 9))).toEqual(['_endtime)']);
    }
  });

  test('something missing is placed just after the last text', async () => {
    const { findings } = await check(`${HEAD}  body: |\n    ${WINDOWED}\n    | where (Ok\n  suspend: false\n`);
    expect(findings).toMatchObject([{ code: 'Kql', line: 11, column: 16, message: 'Expected: )' }]);
  });
});

test.each([
  [`${RULE}  ingestiondelay: 5m\n`, 'ingestiondelay', 'Did you mean spec.ingestionDelay?'],
  [RULE.replace('interval', 'intreval'), 'intreval', 'Did you mean spec.interval?'],
  [`${RULE}suspend: true\n`, 'suspend', 'Did you mean spec.suspend?'],
  [RULE.replace('  table: T\n', ''), 'spec:', 'spec.table is required'],
  [RULE.replace('1h', '60'), '60', 'must be a string'],
  [RULE.replace('1h', '1hr'), '1hr', 'must be a duration'],
  [RULE.replace('name: r', 'name: HourlyAvg'), 'HourlyAvg', 'lower-case'],
  [RULE.replace('SummaryRule', 'Summaryrule'), 'Summaryrule', 'must be SummaryRule'],
  [RULE.replace('SummaryRule', '" Summary Rules"'), '" Summary', 'must be SummaryRule'],
  [RULE.replace('/v1', '/v1beta1'), 'adx-mon', 'must be adx-mon.azure.com/v1'],
  [`${RULE}  criteria:\n    country: [se, no]\n`, 'no]', 'the boolean false'],
  [`${RULE}  criteriaExpression: region = 'a'\n`, 'region', 'is not CEL'],
  [`${RULE}  lateRows: {sources: [{table: T, timeColumn: At, lag: 1}]}\n`, 'lag', 'not a field'],
  [`${RULE}  replaceWhere: Host == 'a'\n`, 'Host', 'must use _startTime'],
  [`${RULE}  replaceWhere: At == _startTime | take 1\n`, 'At', 'single predicate'],
  [`${RULE}  replaceWhere: At = _startTime\n`, 'At', 'write =='],
  [`${RULE}  table: U\n`, 'table: U', 'appears twice'],
  [`${RULE}\tsuspend: true\n`, '', 'Tab|tab|mapping|Implicit'],
  [RULE.replaceAll('\n', '\r'), 'apiVersion', 'carriage return'],
  [`${HEAD}  body: .drop table T\n`, '.drop', 'not a management command'],
  [joinDocuments(createManifest('r', { backfill: { ...RANGE, maxInFlight: 21 } })), '21', 'at most 20'],
  [RULE.replace('  table', '\u00a0\u00a0table'), '\u00a0\u00a0table', 'no-break space .U.00A0.*has 2 of them'],
  [`# a\u00a0note\n${RULE.replace('interval: ', 'interval:\u202f')}`, '\u202f1h', 'no-break space .U.202F'],
  [RULE.replaceAll(' ', '\u00a0'), '\u00a0adx-mon', 'no-break space'],
  [RULE.replace('  table', '\u3000table'), '\u3000', 'typographic space'],
  [RULE.replace('1h', '1h\u200b'), '\u200b', 'invisible character .U.200B.. Remove it'],
  [RULE.replace('1h', '“1h”'), '“1h', 'typographic quote'],
  [RULE.replace('where', 'whe\u00adre'), '\u00ad', 'invisible character'],
  [`${HEAD}  body: ${WINDOWED} | where Host == “a”\n`, '“a', 'typographic quote'],
  [`\`\`\`yaml\n${RULE}\`\`\`\n`, '```yaml', 'Markdown code fence'],
  [`A rule:\n\n\`\`\`yaml\n${RULE}\`\`\`\nApply it.\n`, '```yaml', 'Markdown code fence'],
  [`\`\`\`yaml\n${RULE}\`\`\``.replace(/^/gm, '  '), '```yaml', 'Markdown code fence'],
  [`\`\`\`yaml\n${RULE.replace('  table', '\u00a0\u00a0table')}\`\`\`\n`, '```yaml', 'Markdown code fence'],
  [`~~~\n${RULE}~~~\n`, '~~~', 'Markdown code fence'],
  [`${HEAD}  body: |\n    \`\`\`kusto\n    ${WINDOWED}\n    \`\`\`\n`, '```kusto', 'Markdown code fence'],
  [`${HEAD}  body: |\n    ${WINDOWED}\n    \`\`\`\n`, '```', 'Markdown code fence'],
  [`# “a\u00a0note”\n${RULE.replace('1h', '1hr')}`, '1hr', 'must be a duration'],
  [
    joinDocuments(
      createManifest('r', {
        backfill: { ...RANGE, onExisting: 'Replace', replaceWhere: 'At between (_startTime .. _endTime) and' },
      }),
    ),
    '',
    'Missing expression',
  ],
])('one error, at its cause (case %#)', async (text, at, message) => {
  const { findings } = await check(text);
  expect(findings).toMatchObject([{ severity: 'error', message: expect.stringMatching(message) }]);
  expect(getTextAt(text, findings[0]).slice(0, at.length)).toBe(at);
});

test.each([
  ['empty fields, as templates leave them', `${RULE}  criteria:\n  backfill:\n`],
  [
    'bare times and YAML 1.1 booleans',
    `${RULE}  suspend: yes\n  backfill: {requestId: a, startTime: 2026-01-01T00:00:00Z, endTime: 2026-01-01T03:00:00+01:00}\n`,
  ],
  [
    'empty documents and other kinds',
    `---\n# nothing\n---\napiVersion: adx-mon.azure.com/v1\nkind: Function\nspec: {body: nonsense |}\n---\n- a list\n---\n${RULE}---\n`,
  ],
  [
    'special characters where they are harmless',
    `# “a\u00a0note”\n${RULE.replace('| where', '|\u00a0where Host == "–" and')}`,
  ],
  ['JSON indented with tabs', JSON.stringify(createManifest('r'), null, '\t')],
  [
    'what kubectl get prints',
    stringify({
      kind: 'List',
      items: [{ ...createManifest('r', {}, { uid: 'u', generation: 2, managedFields: [] }), status: { coverage: [] } }],
    }),
  ],
  ['a dependency that may be in the cluster', joinDocuments(createManifest('r', { dependsOn: ['elsewhere'] }))],
])('passes: %s', async (_, text) => {
  expect(await check(text)).toMatchObject({ rules: 1, findings: [] });
});

test.each([
  [RULE.replace('table: T', 'table: “T”'), '“'],
  [RULE.replace('database: D', 'database: D\u200b'), '\u200b'],
])('a pasted character in the name of a table or database is a warning (case %#)', async (text, character) => {
  const { findings } = await check(text);
  expect(findings).toMatchObject([{ severity: 'warning', code: 'PastedName' }]);
  expect(getTextAt(text, findings[0])[0]).toBe(character);
});

test('the rules of a List may share fields through anchors', async () => {
  const item = (name, spec) =>
    `- {apiVersion: adx-mon.azure.com/v1, kind: SummaryRule, metadata: {name: ${name}}, spec: ${spec}}\n`;
  const text = `kind: List\nitems:\n${item('a', `&base {database: D, table: T, interval: 1h, body: "${WINDOWED}"}`)}${item('b', '{<<: *base, interval: soon}')}`;
  const report = await check(text);
  expect(report).toMatchObject({ rules: 2, findings: [{ rule: 'b', line: 4 }] });
  expect(getTextAt(text, report.findings[0])).toMatch(/^soon/);
});

test('a broken document hides neither the next one nor a mistake in its own body', async () => {
  const { findings } = await check(`a: [\n---\n${RULE.replace('1h', 'hourly').replace('_endTime', '_endtime')}`);
  expect(findings.map(({ code }) => code)).toEqual(['Yaml', 'Schema', 'MisspeltVariable']);
});

test('an unknown name in criteriaExpression is an error only when the labels are given', async () => {
  const text = joinDocuments(createManifest('r', { criteriaExpression: "regoin == 'a' || true" }));
  expect((await check(text)).findings).toEqual([]);
  expect((await check(text, { region: 'a' })).findings).toMatchObject([{ code: 'CriteriaExpression' }]);
});

test('a cycle is reported once, across files, and never across namespaces', async () => {
  const file = (name, dependsOn, namespace?) => ({
    path: `${namespace ?? ''}${name}.yaml`,
    text: stringify(createManifest(name, { dependsOn, table: name }, { namespace })),
  });
  const { findings } = await checkFiles([
    file('lead-in', ['a']),
    file('a', ['b']),
    file('b', ['a'], 'default'),
    file('c', ['d'], 'one'),
    file('d', ['c'], 'two'),
  ]);
  expect(findings).toMatchObject([
    { file: 'a.yaml', code: 'DependencyCycle', message: expect.stringContaining('a -> b -> a') },
  ]);
});

test('dependsOn names a rule of another namespace as namespace/name', async () => {
  const file = (namespace, name, spec) => ({
    path: `${name}.yaml`,
    text: stringify(createManifest(name, { table: name, ...spec }, { namespace })),
  });
  const checkPair = async (upstreamSpec, spec) =>
    (await checkFiles([file('one', 'a', upstreamSpec), file('two', 'b', { dependsOn: ['one/a'], ...spec })])).findings;
  expect(await checkPair({}, {})).toEqual([]);
  expect(await checkPair({}, { interval: '90m' })).toMatchObject([{ code: 'DependencyEdges' }]);
  expect(await checkPair({ dependsOn: ['two/b'] }, {})).toMatchObject([
    { code: 'DependencyCycle', message: expect.stringContaining('a -> two/b -> a') },
  ]);
  const history = { from: '2026-01-01T00:00:00Z' };
  expect(await checkPair({ history }, { history })).toEqual([]);
  expect(
    await checkPair({ history }, { history, body: 'a | where At between (_startTime - 2h .. _endTime)' }),
  ).toContainEqual(
    expect.objectContaining({ code: 'HistoryInput', message: expect.stringContaining('2025-12-31T22:00:00Z') }),
  );
});

test.each([
  [{ from: '2026-01-01T00:10:00Z' }, []],
  [{ onChange: 'Keep' }, ['Schema']],
  [{ from: '2026-02-30T00:00:00Z' }, ['Schema']],
  [{ from: '2026-01-01T00:00:00Z', maxInFlight: 21 }, ['Schema']],
  [{ from: '2026-01-01T00:00:00Z', onChange: 'Rewrite' }, ['History']],
])('spec.history %j of a body that reads another database gives %j', async (history, expectedCodes) => {
  const { findings } = await check(
    joinDocuments(createManifest('r', { history, body: `database("Other").${WINDOWED}` })),
  );
  expect(findings.map(({ code }) => code)).toEqual(expectedCodes);
});

test.each([
  [{ interval: '7h' }, {}, 'The nearest valid range is'],
  [{ body: `database("Other").${WINDOWED}` }, { onExisting: 'Replace' }, 'Replace cannot run'],
])('a backfill that may have ended before the edit %j is only a notice', async (spec, request, message) => {
  expect(
    await check(joinDocuments(createManifest('r', { ...spec, backfill: { ...RANGE, ...request } }))),
  ).toMatchObject({
    errors: 0,
    warnings: 0,
    findings: [{ severity: 'notice', code: 'Backfill', message: expect.stringContaining(message) }],
  });
});

test.each([
  ['_startTime', '_startTime .. _endTime', []],
  ['_endTime + 1tick', '_startTime .. _endTime', ['DependencyTime']],
  ['_endTime + 1tick', '_startTime + 1h .. _endTime + 1h', []],
])('rows stamped %s and read between (%s) give %j', async (stamp, range, codes) => {
  const { findings } = await check(
    joinDocuments(
      createManifest('up', { body: `${WINDOWED} | count | extend At = ${stamp}`, replaceWhere: `At == ${stamp}` }),
      createManifest('down', {
        table: 'Daily',
        interval: '1d',
        body: `Hourly | where At between (${range}) | summarize sum(Count) | extend At = _startTime`,
      }),
    ),
  );
  expect(findings.map(({ code }) => code)).toEqual(codes);
});

test('a name given twice is a warning', async () => {
  expect(await check(`${RULE}---\n${RULE}`)).toMatchObject({
    errors: 0,
    findings: [{ code: 'DuplicateRule', line: 14 }],
  });
});

describe('a comment that YAML folds over the next line', () => {
  const codes = async (body) =>
    excludeUndated((await check(`${HEAD}  body: ${body}\n`)).findings).map(({ code }) => code);
  test.each(['>', '>-', '', '"', "'"])('is found in the style %j', async (style) => {
    const end = /["']/.test(style) ? style : '';
    expect(await codes(`${style}\n    ${WINDOWED} // note\n    | count${end}`)).toEqual(['FoldedComment']);
  });

  test.each([
    `|\n    ${WINDOWED} // note\n    | count`,
    `>\n    ${WINDOWED} // note\n\n    | count`,
    `>\n    ${WINDOWED} // note\n      | count`,
    `>\n    ${WINDOWED} | where Url == "http://a"\n    | count // one\n    // two`,
  ])('is not found where the line still ends: %j', async (body) => {
    expect(await codes(body)).toEqual([]);
  });
});

test.each([
  ["zone == 'West'", ['West']],
  ["'West' != zone || tier in ['gold', 'Free']", ['West', 'Free']],
  ["zone.startsWith('We') && zone.matches('^East$')", ['We', '^East$']],
  ["['A', 'b'].exists(item, item == zone)", ['A']],
  ["Zone == 'west' && zone.matches('(?i)WEST') && 'A' != 'B'", []],
])('capitals that no label can match: %s', async (criteriaExpression, texts) => {
  const { findings } = await check(joinDocuments(createManifest('r', { criteriaExpression })));
  expect(findings.map(({ code, message }) => [code, /"(.*?)"/.exec(message)[1]])).toEqual(
    texts.map((text) => ['CriteriaCase', text]),
  );
});

const createZoneSpec = (zone) => ({ criteria: { zone: [zone] } });
test.each([
  ['another layout', {}, { body: `// same\n${WINDOWED.replace(' |', '\n|')};`, database: 'metrics' }, undefined, true],
  [
    'a label and its value',
    { body: `${WINDOWED} | extend Z = _zone` },
    { body: `${WINDOWED} | extend Z = "a"` },
    { zone: 'a' },
    true,
  ],
  ['criteria that both match', createZoneSpec('a'), { criteriaExpression: "zone != 'b'" }, { zone: 'a' }, true],
  ['another table', {}, { table: 'Other' }, undefined, false],
  ['another interval', {}, { interval: '2h' }, undefined, false],
  ['criteria that may differ', createZoneSpec('a'), createZoneSpec('b'), undefined, false],
  ['criteria that leave one out', {}, createZoneSpec('b'), { zone: 'a' }, false],
])('two rules with %s', async (_, first, second, labels, same) => {
  const { findings } = await check(
    joinDocuments(createManifest('a', first), createManifest('b', second, { namespace: 'b' })),
    labels,
  );
  expect(findings).toMatchObject(same ? [{ code: 'SameRows', rule: 'b' }] : []);
});

test.each([
  ['2h', []],
  ['90m', ['DependencyEdges']],
  ['30m', ['DependencyEdges']],
])('a dependent of an hourly rule, with windows of %s', async (interval, codes) => {
  const { findings } = await check(
    joinDocuments(createManifest('up'), createManifest('down', { interval, dependsOn: ['up'] })),
  );
  expect(findings.map(({ code }) => code)).toEqual(codes);
});
