// What each Helm sequence does to the CRD and the rules.
import { cpSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { getRulePath, getRulesPath } from '../../src/model/api/resource.ts';
import { repositoryRoot, startCluster } from '../sandbox/cluster.ts';
import { runProcess } from '../sandbox/processes.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import {
  CHART,
  findCodeBlock,
  CRD_PATH,
  createRule,
  getOutput,
  parseObjects,
  readText,
  replaceWithAdxMonCrd,
  REQUIRED_VALUES,
} from '../deploy/support.ts';

vi.setConfig({ testTimeout: 120_000, hookTimeout: 180_000 });

const [CRD] = parseObjects(readText('crds/summaryrules.yaml'));
const APPLY_COMMAND = findCodeBlock('docs/guides/install.md', '--field-manager=helm').trim();
/** The template of chart 0.2.1, which put the CRD in the release's manifest. */
const LEGACY_TEMPLATE = `{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/summaryrules.yaml" | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{ merge $crd (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}`;

let cluster, legacyChart, newerChart;
const [legacyCrd, newerCrd] = [structuredClone(CRD), structuredClone(CRD)];
delete legacyCrd.metadata.annotations;
legacyCrd.spec.versions[0].schema.openAPIV3Schema.description = 'Legacy';
newerCrd.metadata.annotations['adx-mon.azure.com/operator-version'] = '10.0.0';
newerCrd.spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.added = { type: 'string' };

function copyChart(name, crd) {
  const directory = join(cluster.directory, name);
  cpSync(CHART, directory, { recursive: true });
  writeFileSync(join(directory, 'files/summaryrules.yaml'), JSON.stringify(crd));
  return directory;
}

beforeAll(async () => {
  cluster = await startCluster({ crds: false });
  [legacyChart, newerChart] = [copyChart('legacy', legacyCrd), copyChart('newer', newerCrd)];
  writeFileSync(join(legacyChart, 'templates/crd.yaml'), LEGACY_TEMPLATE);
  rmSync(join(legacyChart, 'templates/crd-policy.yaml'));
});

afterEach(async () => {
  await getOutput(runHelm('uninstall', '--ignore-not-found'));
  // Helm leaves the policy behind after a failed rollback.
  await cluster.request('DELETE', '/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings');
  // The admission plugin learns through a watch that the policy is gone.
  await pollUntil(async () => (await cluster.request('DELETE', CRD_PATH)).status === 404);
});

afterAll(() => cluster?.stop());

const runHelm = (verb, ...args) =>
  runProcess('helm', [verb, 'rules', ...args], { env: cluster.env, input: JSON.stringify(REQUIRED_VALUES) });
const deployChart = (chart, ...flags) => runHelm('upgrade', chart, '--install', '--values=-', ...flags);
const getCrd = async () => (await cluster.request('GET', CRD_PATH)).body;
const applyCrd = () =>
  getOutput(runProcess('sh', ['-c', `cd "$0" && ${APPLY_COMMAND}`, repositoryRoot], { env: cluster.env }));

async function installWithRule(chart, ...flags) {
  await getOutput(deployChart(chart, ...flags));
  await pollUntil(async () => (await cluster.request('GET', getRulesPath())).status === 200);
  await createRule(cluster, 'default', 'kept');
}

async function expectCrdAndRule(expectedCrd) {
  const { metadata, spec } = await getCrd();
  expect(metadata.deletionTimestamp).toBeUndefined();
  expect(spec.versions).toEqual(expectedCrd.spec.versions);
  expect((await cluster.request('GET', getRulePath({ namespace: 'default', name: 'kept' }))).status).toBe(200);
}

async function installAdxMonCrd() {
  const { status, body } = await replaceWithAdxMonCrd(cluster);
  expect(status).toBe(200);
  return body;
}

async function expectRefusal(running) {
  const { code, stderr } = await running;
  expect(code).not.toBe(0);
  expect(stderr).toContain(APPLY_COMMAND);
}

test('install and upgrade apply the CRD; rollback, an older chart, crd.install=false and uninstall leave it', async () => {
  await installWithRule(CHART);
  await expectCrdAndRule(CRD);
  for (const runStep of [
    () => deployChart(newerChart),
    () => runHelm('rollback', '1'),
    () => deployChart(CHART),
    () => deployChart(CHART, '--set=crd.install=false'),
    () => runHelm('uninstall'),
    () => deployChart(CHART),
  ]) {
    await getOutput(runStep());
    await expectCrdAndRule(newerCrd);
  }
});

test("adx-mon's CRD survives every operation, and the documented command takes it over", async () => {
  await installWithRule(CHART, '--set=crd.install=true');
  await getOutput(deployChart(CHART, '--set=crd.install=false'));
  await getOutput(deployChart(CHART));
  const adxMonCrd = await installAdxMonCrd();
  await expectRefusal(deployChart(CHART, '--set=crd.install=false'));
  await getOutput(runHelm('rollback', '2'));
  await getOutput(runHelm('uninstall'));
  await expectRefusal(deployChart(CHART));
  await expectCrdAndRule(adxMonCrd);

  await applyCrd();
  await getOutput(deployChart(CHART));
  await getOutput(deployChart(newerChart));
  await expectCrdAndRule(newerCrd);
});

test.for([true, false])('the upgrade from chart 0.2.1 with crd.install=%s keeps the CRD', async (install) => {
  await installWithRule(legacyChart);
  await getOutput(deployChart(CHART, `--set=crd.install=${install}`));
  await expectCrdAndRule(install ? CRD : legacyCrd);
  expect(await getOutput(runProcess('helm', ['get', 'manifest', 'rules'], { env: cluster.env }))).not.toContain(
    'kind: CustomResourceDefinition',
  );
});

test('the upgrade from chart 0.2.1 is refused while adx-mon has stripped the keep annotation', async () => {
  await installWithRule(legacyChart);
  const adxMonCrd = await installAdxMonCrd();
  for (const flags of [[], ['--set=crd.install=false'], ['--no-hooks', '--take-ownership', '--force-conflicts']])
    await expectRefusal(deployChart(CHART, ...flags));
  await expectCrdAndRule(adxMonCrd);

  await applyCrd();
  await getOutput(deployChart(CHART, '--set=crd.install=false'));
  await expectCrdAndRule(CRD);
});

test('a client-side release upgrades once the CRD has been applied', async () => {
  await installWithRule(legacyChart, '--server-side=false');
  await expectRefusal(deployChart(CHART));
  await applyCrd();
  await getOutput(deployChart(CHART));
  await expectCrdAndRule(CRD);
});

test("crd.protect denies deletion, adx-mon's CRD and a downgrade, and allows an upgrade", async () => {
  await installWithRule(legacyChart);
  await getOutput(deployChart(CHART, '--set=crd.protect=true'));
  await pollUntil(async () => (await cluster.request('DELETE', `${CRD_PATH}?dryRun=All`)).status === 422);
  expect((await cluster.request('DELETE', CRD_PATH)).body.message).toContain('deletes every SummaryRule');
  expect((await replaceWithAdxMonCrd(cluster)).body.message).toContain('lacks spec or status fields');
  const removal = [
    { op: 'remove', path: '/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/suspend' },
  ];
  const patched = await cluster.kubectl([
    'patch',
    'crd',
    CRD.metadata.name,
    '--type=json',
    '-p',
    JSON.stringify(removal),
  ]);
  expect(patched.stderr).toContain('lacks spec or status fields');

  await getOutput(deployChart(newerChart, '--set=crd.protect=true'));
  const older = await cluster.request('PATCH', CRD_PATH, { metadata: { annotations: CRD.metadata.annotations } });
  expect(older.body.message).toContain('older than the installed one');
  expect((await runHelm('rollback', '1')).code).not.toBe(0);
  await expectCrdAndRule(newerCrd);
});
