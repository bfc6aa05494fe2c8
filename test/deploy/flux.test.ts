// Replays the API calls of a Flux sync after each change that a user makes outside git.
import { globSync } from 'node:fs';
import { afterAll, describe, expect, test, vi } from 'vitest';
import { BACKFILL_ANNOTATION, LEDGER_ANNOTATION } from '../../src/model/api/resource.ts';
import { installPlugin } from '../cli/plugin.ts';
import { OWNER } from '../e2e/support/rule.ts';
import {
  BOUNDS,
  NO_LEASE,
  SHORT_SETTLE,
  createSharedEnvironment,
  STRONG_CONSISTENCY,
} from '../e2e/support/environment.ts';
import { createBackfillSpec, formatHour } from '../e2e/support/time.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { runProcess } from '../sandbox/processes.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import { findCodeBlock, getOutput, readText } from './support.ts';

vi.setConfig({ testTimeout: 120_000, hookTimeout: 180_000 });

const FLUX_MANAGER = 'kustomize-controller';
const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [NO_LEASE, SHORT_SETTLE] });
const plugin = installPlugin();
afterAll(() => plugin.remove());

const runShell = (command) =>
  runProcess('sh', ['-ec', command], { env: { ...environment.cluster.env, PATH: plugin.env.PATH } });
const runPlugin = (line) => getOutput(runShell(`kubectl summaryrule ${line}`));
const getAnnotations = async (rule) => (await rule.get()).metadata.annotations;

function mergeFieldSets(left = {}, right = {}) {
  const fields = Object.keys({ ...left, ...right });
  return Object.fromEntries(fields.map((field) => [field, mergeFieldSets(left[field], right[field])]));
}

async function createSyncedRule(spec = {}) {
  const manifest = environment.manifest({ ingestionDelay: '0s', ...spec });
  const rule = environment.rule(manifest.metadata.name, manifest.spec.table);
  const applyFlags = ['--server-side', '--force-conflicts', `--field-manager=${FLUX_MANAGER}`, '--filename=-'];
  const applyManifest = () => getOutput(environment.kubectl(['apply', ...applyFlags], JSON.stringify(manifest)));
  /** Flux merges the entry of every `kubectl*` manager into its own, then applies the manifest. */
  async function syncRule() {
    await pollUntil(async () => {
      const { managedFields, resourceVersion } = (await rule.get()).metadata;
      const fluxEntry = managedFields.find(({ manager }) => manager === FLUX_MANAGER);
      const kubectlEntries = managedFields.filter(({ manager }) => manager.startsWith('kubectl'));
      for (const { fieldsV1 } of kubectlEntries) fluxEntry.fieldsV1 = mergeFieldSets(fluxEntry.fieldsV1, fieldsV1);
      const metadata = {
        resourceVersion,
        managedFields: managedFields.filter((each) => !kubectlEntries.includes(each)),
      };
      return (
        (await environment.cluster.request('PATCH', `${environment.rulesPath}/${rule.name}`, { metadata })).status ===
        200
      );
    });
    await applyManifest();
    return rule.get();
  }
  await applyManifest();
  return { rule, syncRule };
}

describe.concurrent('a Flux sync', () => {
  test("undoes a patch by kubectl's default manager, but not the documented one", async () => {
    const { rule, syncRule } = await createSyncedRule();
    const command = findCodeBlock('docs/guides/gitops.md', 'kubectl patch').replace('host-hourly', rule.name);
    await getOutput(runShell(command.replace(/--field-manager=\S+/, '')));
    expect((await syncRule()).spec.suspend).toBeUndefined();
    await getOutput(runShell(command));
    expect((await syncRule()).spec.suspend).toBe(true);
  });

  test("keeps the plugin's suspension and backfill, and the fields of its legacy manager", async () => {
    const { rule, syncRule } = await createSyncedRule();
    await rule.waitUntilReady();
    await runPlugin(`suspend ${rule.name}`);
    await getOutput(
      environment.kubectl(['annotate', 'summaryrule', rule.name, '--field-manager=kubectl-summaryrule', 'legacy=kept']),
    );
    await runPlugin(`backfill ${rule.name} --from ${formatHour(0)} --to ${formatHour(2)}`);
    expect(await syncRule()).toMatchObject({
      metadata: { annotations: { legacy: 'kept', [BACKFILL_ANNOTATION]: expect.stringContaining(formatHour(2)) } },
      spec: { suspend: true },
    });
    expect((await runShell(`kubectl summaryrule hand-back ${rule.name}`)).stderr).toContain('has not ended');
  });

  test('keeps a rule handed back, until the command that status prints takes it over', async () => {
    const { rule, syncRule } = await createSyncedRule();
    await rule.waitUntilReady();
    await runPlugin(`hand-back ${rule.name}`);
    expect(await syncRule()).toMatchObject({
      metadata: { annotations: { [OWNER]: 'ingestor' } },
      spec: { suspend: true },
    });
    await getOutput(runShell(/kubectl summaryrule take-over .*/.exec(await runPlugin(`status ${rule.name}`))[0]));
    await syncRule();
    await pollUntil(async () => (await getAnnotations(rule))[OWNER] === 'summaryrule-operator');
  });

  test('keeps a ledger choice, made with the command in the message or the one that status prints', async () => {
    const old = await environment.create({ body: `${BOUNDS}, Version = 1`, ...createBackfillSpec(0, 2) });
    await old.waitForBackfill('Completed');
    await old.delete();
    const { rule, syncRule } = await createSyncedRule({
      table: old.table,
      body: `${BOUNDS}, Version = 2`,
      ...createBackfillSpec(0, 3, { requestId: 'longer' }),
    });
    const message = await rule.waitUntilStalled('AmbiguousLedger');
    const commands = (await runPlugin(`status ${rule.name}`)).match(/kubectl summaryrule choose-ledger -n .*/g);
    expect(commands).toHaveLength(3);
    await getOutput(runShell(commands.find((command) => command.endsWith(' own'))));
    expect((await syncRule()).metadata.annotations[LEDGER_ANNOTATION]).toBe('own');
    await rule.waitForBackfill('Completed');

    await runPlugin(`choose-ledger ${rule.name} --clear`);
    expect(await getAnnotations(rule)).not.toHaveProperty([LEDGER_ANNOTATION]);
    await getOutput(runShell(/`(kubectl .*?)`/.exec(message)[1].replace('VALUE', 'now')));
    expect((await syncRule()).metadata.annotations[LEDGER_ANNOTATION]).toBe('now');
  });
});

test('hand-back keeps the owner of a rule that adx-mon cannot parse, or whose write is running', async () => {
  const daily = await environment.create({ interval: '1d' });
  await daily.waitUntilReady();
  const refusal = await runShell(`kubectl summaryrule hand-back ${daily.name}`);
  expect(refusal).toMatchObject({ code: 1, stderr: expect.stringContaining('spec.interval, which is 1d') });
  expect((await daily.get()).spec.suspend).toBeUndefined();

  const zoned = await environment.create({ timeZone: 'Europe/Oslo' });
  expect((await runShell(`kubectl summaryrule hand-back ${zoned.name}`)).stderr).toContain('which is Europe/Oslo');

  const busy = environment.draft({ timeZone: 'UTC' });
  busy.fault({ hold: true });
  await busy.create();
  await busy.waitUntilRunning(11);
  const timedOut = await runShell(`kubectl summaryrule hand-back ${busy.name} --timeout 1s`);
  expect(timedOut).toMatchObject({ code: 1, stderr: expect.stringContaining('--timeout') });
  expect((await getAnnotations(busy))[OWNER]).toBe('summaryrule-operator');
});

test('choose-ledger refuses a value that is no choice', async () => {
  expect(await runShell('kubectl summaryrule choose-ledger absent VALUE')).toMatchObject({ code: 2 });
});

test("no doc or message changes a rule with kubectl's default field manager", () => {
  const patterns = ['README.md', 'docs/**/*.md', '{src,scripts}/**/*.ts', 'manifests/**/*.{yaml,txt}'];
  const commands = globSync(patterns, { cwd: repositoryRoot }).flatMap(
    (path) =>
      readText(path)
        .replaceAll('\\\n', '')
        .match(/kubectl (?:-\S+ (?:[^-\s]\S* )?)*(?:annotate|patch|label|edit) [^`\n]*/g) ?? [],
  );
  expect(commands).not.toEqual([]);
  expect(
    commands.filter((command) => !/--field-manager=(summaryrule-user|\$\{USER_FIELD_MANAGER\})/.test(command)),
  ).toEqual([]);
});
