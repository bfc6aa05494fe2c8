// `npm run manifests`: copies the CRD into the chart, and renders the chart as this kustomize base.
import { execFileSync } from 'node:child_process';
import { copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const chart = join(import.meta.dirname, '../manifests/chart');

export function renderBase(): string {
  const values =
    'crd.install=false,image.repository=summaryrule-operator,kustoEndpoints.DATABASE=https://CLUSTER.REGION.kusto.windows.net';
  const rendered = execFileSync(
    'helm',
    ['template', 'summaryrule-operator', chart, '--namespace=summaryrule-system', `--set=${values}`],
    { encoding: 'utf8' },
  );
  const lines = rendered.split('\n').filter((line) => !/^\s*$|^# Source:|managed-by: Helm$/.test(line));
  return ['# Generated from manifests/chart by `npm run manifests`.', ...lines, ''].join('\n');
}

if (import.meta.main) {
  copyFileSync(join(import.meta.dirname, '../crds/summaryrules.yaml'), join(chart, 'files/summaryrules.yaml'));
  writeFileSync(join(chart, '../kustomize/operator.yaml'), renderBase());
}
