import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import * as z from 'zod';
import { renderEditorSchema } from '../../src/cli/commands/validate/editor-schema.ts';
import { createManifest } from './manifests.ts';

const text = readFileSync(new URL('../../schemas/summaryrule.json', import.meta.url), 'utf8');

test('schemas/ holds what the schema generates', () => {
  expect(text, 'run `npm run crd`').toBe(renderEditorSchema());
});

test.each([
  [{ criteria: { zone: ['a'] }, lateRows: { action: 'Repair' } }, true],
  [{ ingestiondelay: '5m' }, false],
  [{ lateRows: { action: 'Mend' } }, false],
  [{ table: undefined }, false],
])('an editor takes %j: %s', (spec, valid) => {
  expect(z.fromJSONSchema(JSON.parse(text)).safeParse(createManifest('r', spec)).success).toBe(valid);
});
