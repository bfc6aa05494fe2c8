import { describe, expect, test } from 'vitest';
import { applyManifests } from '../../src/cli/commands/plan/diff/apply-manifests.ts';
import { computeImpacts } from '../../src/cli/commands/plan/diff/impact.ts';
import { renderImpactsAsMarkdown } from '../../src/cli/commands/plan/diff/view.ts';
import { simulateStatus } from '../../src/cli/commands/plan/simulation.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { OWNER_ANNOTATION, USER_FIELD_MANAGER } from '../../src/model/api/resource.ts';
import { decodeStatus, encodeStatus } from '../../src/model/api/status.ts';

const getHourTime = (count) => Date.UTC(2026, 0, 1, count);
const formatHour = (count) => new Date(getHourTime(count)).toISOString();
const NOW = getHourTime(48) + 30 * 60_000;
const LABELS = { region: 'east' };
const buildBody = (table, factor = 1) =>
  `${table} | where Timestamp between (_startTime .. _endTime) | summarize Value = sum(Value) * ${factor} by bin(Timestamp, 1h)`;
const buildHistory = (from, onChange = 'Rewrite') => ({ history: { from: formatHour(from), onChange } });
const buildManifest = (name, source, spec = {}) => ({
  namespace: 'default',
  name,
  spec: { database: 'Metrics', table: name, interval: '1h', body: buildBody(source), ...spec },
});

/** The rule as the cluster stores it once it has written hours 0 to 48. */
function buildObject({ spec, ...ruleName }, statusFields = {}, annotations = {}) {
  const metadata = { ...ruleName, generation: 1, annotations };
  const { rule } = resolveRule(metadata, spec, LABELS);
  const started = simulateStatus({ ...rule, history: undefined }, decodeStatus({}), [], NOW);
  const status = {
    ...started,
    coverage: [{ startTime: getHourTime(0), endTime: getHourTime(48) }],
    runsOn: { endpoint: 'https://east.kusto.windows.net', labels: LABELS },
    lastRun: { startTime: getHourTime(47), endTime: getHourTime(48), windows: 1, rows: 1, durationMs: 1000 },
    ...statusFields,
  };
  return { metadata, spec, status: encodeStatus(status) };
}

const editSpec = (manifest, changes) => ({ ...manifest, spec: { ...manifest.spec, ...changes } });
const getImpacts = (manifests, objects, options?) => computeImpacts(applyManifests(manifests, objects, options), NOW);
/** By name: the windows to fill, to rewrite, that may be stale, and that are left outdated. */
const getCounts = (manifests, objects) =>
  Object.fromEntries(getImpacts(manifests, objects).map(({ name, windows }) => [name, Object.values(windows)]));

const hourly = buildManifest('hourly', 'Raw', buildHistory(0));
const corrected = editSpec(hourly, { body: buildBody('Raw', 2) });

describe('an edit of the first body', () => {
  test('rewrites each rule with Rewrite from its own history.from, and leaves unrelated rules out', () => {
    const objects = [
      buildManifest('daily', 'copy', { interval: '1d', ...buildHistory(0) }),
      buildManifest('copy', 'hourly', buildHistory(30)),
      buildManifest('unrelated', 'Raw', buildHistory(0)),
      hourly,
    ].map((manifest) => buildObject(manifest));
    expect(Object.entries(getCounts([corrected], objects))).toEqual([
      ['hourly', [0, 48, 0, 0]],
      ['copy', [0, 18, 30, 0]],
      ['daily', [0, 1, 1, 0]],
    ]);
    expect(getImpacts([corrected], objects)[0].estimate).toMatchObject({ longestMs: 48_000 });
  });

  test('rewrites nothing below a rule with Keep', () => {
    const objects = [
      hourly,
      buildManifest('copy', 'hourly', buildHistory(0, 'Keep')),
      buildManifest('last', 'copy', buildHistory(0)),
    ].map((manifest) => buildObject(manifest));
    expect(getCounts([corrected], objects)).toMatchObject({ copy: [0, 0, 48, 0], last: [0, 0, 48, 0] });
  });

  test('reaches the rules below one with Repair, except in the time that is frozen', () => {
    const objects = [
      hourly,
      buildManifest('copy', 'hourly', { lateRows: { action: 'Repair' }, ...buildHistory(30, 'Keep') }),
      buildManifest('last', 'copy', buildHistory(0)),
    ].map((manifest) => buildObject(manifest));
    expect(getCounts([corrected], objects)).toMatchObject({ copy: [0, 18, 30, 0], last: [0, 18, 30, 0] });
    expect(getImpacts([corrected], objects)[1].estimate).toMatchObject({ longestMs: 18_000 });
  });

  test('says so if retention limits the history', () => {
    const conditions = [{ type: 'History', status: 'True', reason: 'LimitedByRetention' }];
    expect(getImpacts([corrected], [buildObject(hourly, { conditions })])[0].notes).toEqual([
      expect.stringContaining('past a retention period'),
    ]);
  });

  test('leaves time outdated with Keep, and so changes no input', () => {
    const objects = [buildObject(hourly), buildObject(buildManifest('copy', 'hourly', buildHistory(0)))];
    expect(getCounts([editSpec(corrected, buildHistory(0, 'Keep'))], objects)).toEqual({ hourly: [0, 0, 0, 48] });
  });

  test('reaches a rule that reads the table through a stored function, but none on another Kusto cluster', () => {
    const upstreams = [{ rule: 'default/hourly', table: 'hourly', isInferred: true }];
    const runsOn = { endpoint: 'https://west.kusto.windows.net', labels: LABELS };
    const objects = [
      buildObject(hourly),
      buildObject(buildManifest('indirect', 'ReadHourly()', buildHistory(0)), { upstreams }),
      buildObject(buildManifest('west', 'hourly', buildHistory(0)), { runsOn }),
    ];
    expect(getCounts([corrected], objects)).toEqual({ hourly: [0, 48, 0, 0], indirect: [0, 48, 0, 0] });
  });
});

test.each([
  ['a comment', { body: `${buildBody('Raw')} // A comment.` }, [0, 0, 0, 0]],
  ['a revision', { history: { ...buildHistory(0).history, revision: 2 } }, [0, 48, 0, 0]],
  ['an earlier history.from', buildHistory(-5), [5, 0, 0, 0]],
  ['another table', { table: 'Other' }, [47, 0, 0, 0]],
  ['a longer interval', { interval: '4h' }, [0, 12, 0, 0]],
  ['criteria that do not match', { body: buildBody('Raw', 2), criteria: { region: ['west'] } }, [0, 0, 0, 0]],
  [
    'a Replace backfill',
    { backfill: { requestId: 'a', startTime: formatHour(2), endTime: formatHour(5), onExisting: 'Replace' } },
    [0, 3, 0, 0],
  ],
])('the windows for %s', (_, changes, expected) => {
  expect(getCounts([editSpec(hourly, changes)], [buildObject(hourly)])).toEqual({ hourly: expected });
});

test('a new chain fills only the windows whose input will exist', () => {
  const daily = buildManifest('daily', 'hourly', { interval: '1d', dependsOn: ['hourly'], ...buildHistory(-48) });
  expect(getImpacts([daily, hourly], [])).toMatchObject([
    { name: 'hourly', change: 'new', windows: { toFill: 47 } },
    { name: 'daily', windows: { toFill: 2 }, notes: [expect.stringContaining('will never write')], failures: [] },
  ]);
});

test('an edited rule counts the windows whose input an upstream rule has yet to rewrite', () => {
  const copy = buildManifest('copy', 'hourly', buildHistory(0));
  const pendingInput = { rule: 'default/hourly', ranges: [{ startTime: getHourTime(4), endTime: getHourTime(6) }] };
  const objects = [buildObject(hourly), buildObject(copy, { pendingInput })];
  expect(getCounts([editSpec(copy, { maxWindowsPerCommand: 5 })], objects)).toEqual({ copy: [0, 2, 0, 0] });
});

test('a fill of time that a reader never wrote does not affect that reader', () => {
  const objects = [buildObject(hourly), buildObject(buildManifest('copy', 'hourly', { dependsOn: ['hourly'] }))];
  expect(getCounts([editSpec(hourly, buildHistory(-5))], objects)).toEqual({ hourly: [5, 0, 0, 0] });
});

test('a backfill that ends before the first live window reports the gap, unless history fills it', () => {
  const backfill = { requestId: 'a', startTime: formatHour(0), endTime: formatHour(28) };
  const manifest = buildManifest('hourly', 'Raw', { backfill });
  expect(getImpacts([manifest], [])[0].notes).toEqual([
    expect.stringMatching(/^19h .* unwritten: 2026-01-02T04:00:00Z to 2026-01-02T23:00:00Z\. spec\.history/),
  ]);
  expect(getImpacts([editSpec(manifest, buildHistory(28))], [])[0].notes).toEqual([]);
});

describe('a suspended rule whose manifest lacks spec.suspend', () => {
  function buildSuspended(manager) {
    const object = buildObject(editSpec(hourly, { suspend: true }));
    const managedFields = [{ manager, operation: 'Update', fieldsV1: { 'f:spec': { 'f:suspend': {} } } }];
    return { ...object, metadata: { ...object.metadata, managedFields } };
  }

  test('stays suspended if the plugin suspended it, and its edit still reaches its readers', () => {
    const objects = [buildSuspended(USER_FIELD_MANAGER), buildObject(buildManifest('copy', 'hourly', buildHistory(0)))];
    expect(getImpacts([hourly], objects)).toEqual([]);
    expect(getImpacts([corrected], objects)).toMatchObject([
      { name: 'hourly', notes: [expect.stringContaining('suspended')] },
      { name: 'copy', windows: { toRewrite: 48 } },
    ]);
  });

  test('is resumed if an earlier manifest suspended it', () => {
    expect(getImpacts([hourly], [buildSuspended('kustomize-controller')])).toMatchObject([{ notes: [] }]);
  });
});

describe('a dependent that the files do not edit', () => {
  const dependent = buildManifest('copy', 'hourly', { dependsOn: ['hourly'] });
  const objects = [buildObject(hourly), buildObject(dependent)];
  const prunableKeys = ['default/hourly', 'default/copy'];

  test('stalls if its upstream rule no longer matches its criteria', () => {
    expect(getImpacts([editSpec(hourly, { criteria: { region: ['west'] } })], objects)).toMatchObject([
      { name: 'hourly', failures: [] },
      { name: 'copy', change: 'downstream', failures: [expect.stringContaining('criteria do not match')] },
    ]);
  });

  test('stalls if its upstream rule is deleted', () => {
    expect(getImpacts([dependent], objects, { prunableKeys })).toMatchObject([
      { name: 'hourly', change: 'deleted', notes: ['No rule would write hourly, which is read by default/copy.'] },
      { name: 'copy', change: 'downstream', failures: [expect.stringContaining('no such rule')] },
    ]);
  });

  test('stalls if its upstream rule is renamed', () => {
    expect(getImpacts([{ ...hourly, name: 'renamed' }, dependent], objects, { prunableKeys })).toMatchObject([
      { name: 'renamed', change: 'new', windows: { toFill: 0 } },
      { name: 'hourly', change: 'deleted', notes: [] },
      { name: 'copy', failures: [expect.stringContaining('no such rule')] },
    ]);
  });
});

test('a renamed rule continues its ledger, and a rule of another owner does nothing', () => {
  expect(getCounts([{ ...hourly, name: 'renamed' }], [buildObject(hourly)])).toEqual({ renamed: [0, 0, 0, 0] });
  expect(getCounts([corrected], [buildObject(hourly, {}, { [OWNER_ANNOTATION]: 'ingestor' })])).toEqual({
    hourly: [0, 0, 0, 0],
  });
});

test.each([
  [{ dependsOn: ['hourly'] }, 'forms a cycle'],
  [{ dependsOn: ['other/absent'] }, 'no such rule in namespace other'],
  [{ body: buildBody('database("Other").Raw') }, 'History would fail'],
])('%j is a failure', (changes, message) => {
  expect(getImpacts([editSpec(hourly, changes)], [buildObject(hourly)])[0].failures).toEqual([
    expect.stringContaining(message),
  ]);
});

test("Markdown holds a user's text inside a code block that the text cannot close", () => {
  const manifest = editSpec(hourly, { dependsOn: ['x\n````\n@team <b>|'] });
  const lines = renderImpactsAsMarkdown(getImpacts([manifest], [buildObject(hourly)]));
  expect(lines.slice(-5)).toEqual([
    '| `default/hourly` | edited | 0 | 0 | 0 | 0 | - | - |',
    '',
    '`````text',
    expect.stringMatching(/^default\/hourly: .*x ```` @team <b>\|.*$/),
    '`````',
  ]);
});
