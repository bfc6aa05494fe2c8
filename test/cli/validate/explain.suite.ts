import { expect, test } from 'vitest';
import { checkFiles } from '../../../src/cli/commands/validate/check.ts';
import { createManifest, WINDOWED } from '../manifests.ts';

async function explainRules(items, labels?) {
  const files = [{ path: 'f.json', text: JSON.stringify({ kind: 'List', items }) }];
  return (await checkFiles(files, { labels, explain: true })).explanations ?? [];
}

const AFTER_SORT = 'U | sort by At | where At between (_startTime .. _endTime)';

test.each([
  [{}, { watched: [{ table: 'T', timeColumn: 'At' }], unwatched: [], batching: { form: 'RangeScan' } }],
  [
    { body: 'database("Logs").T | where At between (_startTime - 2h .. _endTime) | lookup Hosts on Host' },
    { watched: [{ database: 'Logs', before: '2h' }], lookups: ['Hosts'], batching: { form: 'Union' } },
  ],
  [{ body: `union (${WINDOWED}), (${AFTER_SORT})` }, { watched: [{ table: 'T' }], unwatched: ['U'], lookups: [] }],
  [
    { body: AFTER_SORT, lateRows: { sources: [{ table: 'U', timeColumn: 'At' }] } },
    { watched: [{ table: 'U' }], unwatched: [], lookups: [] },
  ],
  [{ lateRows: { action: 'Ignore' } }, { lateRows: 'Ignore', watched: [] }],
  [{ table: 'T' }, { batching: { form: 'SingleWindow', reason: 'it reads its own table' } }],
])('the sources and the batching of %j', async (spec, expected) => {
  expect(await explainRules([createManifest('r', spec)])).toMatchObject([expected]);
});

test('a rule waits for its dependsOn, and for the running writers of the tables that it reads', async () => {
  const createWriter = (name, spec = {}, metadata = {}) =>
    createManifest(name, { table: 'T', body: WINDOWED.replace('T', 'Raw'), ...spec }, metadata);
  const [reader, , , elsewhere] = await explainRules(
    [
      createManifest('reader', { dependsOn: ['absent'] }),
      createWriter('running', {}, { namespace: 'other' }),
      createWriter('suspended', { suspend: true }),
      createWriter('elsewhere', { criteria: { zone: ['b'] } }),
      createWriter('dependent', { dependsOn: ['reader'] }),
    ],
    { zone: 'a' },
  );
  expect(reader.waitsFor).toEqual([
    { rule: 'absent', inferred: false, inFiles: false },
    { rule: 'other/running', inferred: true, inFiles: true },
  ]);
  expect(elsewhere.selected).toBe(false);
});
