import { writeFileSync } from 'node:fs';
import packageJson from '../package.json' with { type: 'json' };
import { renderEditorSchema } from '../src/cli/commands/validate/editor-schema.ts';
import { renderCrd } from '../src/model/api/crd.ts';

writeFileSync(new URL('../crds/summaryrules.yaml', import.meta.url), renderCrd(packageJson.version));
writeFileSync(new URL('../schemas/summaryrule.json', import.meta.url), renderEditorSchema());
