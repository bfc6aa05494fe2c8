import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import packageJson from '../../package.json' with { type: 'json' };
import { renderCrd } from '../../src/model/api/crd.ts';

test('crds/ holds what the schema generates', () => {
  expect(readFileSync(new URL('../../crds/summaryrules.yaml', import.meta.url), 'utf8'), 'run `npm run crd`').toBe(
    renderCrd(packageJson.version),
  );
});
