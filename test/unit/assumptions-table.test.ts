import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

const readText = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

test('each behaviour that the guarantee assumes of Kusto names a conformance test', () => {
  const section = /^## What it assumes of Kusto$(.*)/ms.exec(readText('docs/guarantee.md'))?.[1] ?? '';
  const items = section.split('\n').filter((line) => line.startsWith('- '));
  const testNames = items.map((item) => /^- `([^`]+)`$/.exec(item)?.[1] ?? item);
  const source = ['assumptions', 'database-schema']
    .map((name) => readText(`test/conformance/${name}.test.ts`))
    .join('\n');
  const declaredNames = [...source.matchAll(/\btest(?:\.each\(.*\))?\(\s*(['"])(.+?)\1,/g)].map((match) => match[2]);
  expect(testNames).not.toEqual([]);
  expect(testNames.filter((name) => !declaredNames.includes(name))).toEqual([]);
});
