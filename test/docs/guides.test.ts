// Follows the tutorial and each guide from top to bottom, and asserts the outcomes that the page describes.
import { globSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { installPlugin } from '../cli/plugin.ts';
import { renderChart } from '../deploy/support.ts';
import {
  createSharedEnvironment,
  NO_LEASE,
  SHORT_SETTLE,
  waitUntil,
  STRONG_CONSISTENCY,
} from '../e2e/support/environment.ts';
import { getCondition, OWNER, WAIT_OPTIONS } from '../e2e/support/rule.ts';
import { HOUR } from '../e2e/support/time.ts';
import { repositoryRoot } from '../sandbox/cluster.ts';
import { EXAMPLE_FLAGS, generateCpuUsage, startOfMinute } from '../sandbox/example-data.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import { getStatementKind } from '../unit/kusto-grammar.ts';
import { getNamespace, Guide } from './guide.ts';
import { listCodeBlocks } from './markdown.ts';

const environment = createSharedEnvironment({
  hasOwnCluster: true,
  kusto: { ...STRONG_CONSISTENCY, databases: ['Metrics', 'Logs'], hasTagRetentionPolicy: true },
});
const plugin = installPlugin();

const findBlocks = (page, language) =>
  listCodeBlocks(`docs/${page}`).flatMap((block) => (block.language === language ? block.text : []));
const [HOURLY, DAILY] = findBlocks('tutorial.md', 'yaml');
const [COMPLETENESS_QUERY] = findBlocks('guides/dashboards.md', 'kusto');
const RULE_TIME = '2026-01-07T00:30:00Z';
const FIRST_DAY = 'where Timestamp between (datetime(2026-01-05) .. datetime(2026-01-05 23:59:59.9999999))';

// The stand-in parses each query in this process, so frequent polls would delay the operator's requests.
const waitForKusto = (check) => pollUntil(check, { ...WAIT_OPTIONS, intervalMs: 1000 });
const removeHistory = (manifest) => manifest.replace(/^ {2}history:.*/ms, '');
const createNamespace = (name) => environment.cluster.request('POST', '/api/v1/namespaces', { metadata: { name } });

/** Writes the manifests to the guide's directory, creates their rules, and waits until those have no work left. */
async function startRules(guide, ...manifests) {
  const rules = await Promise.all(manifests.map((manifest) => guide.createRule(guide.writeFile(manifest))));
  for (const rule of rules)
    await rule.until((status) =>
      ['Ready', 'History'].every((type) => (getCondition(status, type)?.status ?? 'True') === 'True'),
    );
  return rules;
}

function createAdxMonRule(guide) {
  const manifest = guide.writeFile(removeHistory(HOURLY));
  return guide.createRule({ ...manifest, metadata: { ...manifest.metadata, annotations: { [OWNER]: 'ingestor' } } });
}

const getOwner = async (rule) => (await rule.get()).metadata.annotations[OWNER];

async function summarizeFirstDay(guide, table) {
  const [row] = await guide.runKusto(`${table} | ${FIRST_DAY} | summarize RowCount = count(), Samples = sum(Samples)`);
  return row;
}

async function getCompleteThrough(guide, table) {
  const rows = await guide.runKusto(COMPLETENESS_QUERY);
  return rows.find(({ Table }) => Table === guide.localizeText(table))?.CompleteThrough;
}

async function retireRule(guide) {
  await startRules(guide, HOURLY, DAILY);
  await guide.runShell('kubectl summaryrule plan -f rules/host-daily.yaml --diff --prune', { exitCode: 1 });
  expect(await guide.runNextShell()).toMatch(/host-daily +deleted/);
  await waitForKusto(() => getCompleteThrough(guide, 'HostDaily'));
  await guide.runNextShell();
  await waitForKusto(async () => !(await getCompleteThrough(guide, 'HostDaily')));
  await guide.runNextKusto();
  expect(environment.database.columns(guide.localizeText('HostDaily'))).toBeUndefined();
}

/** Returns once a second operator has logged a ledger, has been killed, and has been silent for two settle times. */
async function createAbandonedLedger(guide, table) {
  await createNamespace('west');
  const flags = [NO_LEASE, '--settle-time=4s', '--cluster-labels=region=westeurope'];
  const operator = await environment.start(flags, { namespaces: ['west'] });
  await guide.createRule(environment.manifest({ table }), 'west');
  await waitForKusto(() => getCompleteThrough(guide, table));
  await operator.stop('SIGKILL');
  const recentRows = `SummaryRuleLog | where ingestion_time() > ago(8500ms)
    and Operator in ((SummaryRuleLog | where Namespace == "west" | distinct Operator))`;
  await waitForKusto(async () => (await environment.database.run(recentRows)).length === 0);
}

/** By page, longest first. Each function must run or skip every code block of its page. */
const GUIDE_TESTS = {
  async 'guides/change-type-or-interval.md'(guide) {
    guide.setRuleTime(RULE_TIME);
    const [, daily] = await startRules(guide, HOURLY, DAILY);
    guide.applyNextDiff();
    guide.applyNextDiff();
    await guide.runNextShell();
    // History does not wait for the newest live window.
    await daily.waitUntilReady();
    const getTotalType = (table) =>
      environment.database.columns(guide.localizeText(table)).find(({ name }) => name === 'Total').type;
    expect(['HostDaily', 'HostDailyV2'].map(getTotalType)).toEqual(['real', 'long']);
    expect(await summarizeFirstDay(guide, 'HostDailyV2')).toEqual({ RowCount: 4, Samples: 5760 });

    guide.applyNextDiff();
    guide.applyNextDiff();
    await guide.runNextShell();
    expect(await summarizeFirstDay(guide, 'HostHourly')).toEqual({ RowCount: 192, Samples: 5760 });
    expect(await summarizeFirstDay(guide, 'HostDailyV2')).toEqual({ RowCount: 4, Samples: 5760 });
  },

  async 'guides/fix-a-chain.md'(guide) {
    guide.setRuleTime(RULE_TIME);
    await startRules(guide, HOURLY, DAILY);
    guide.applyNextDiff();
    expect(await guide.runNextShell()).toMatch(/host-hourly +edited +0 +[1-9].*host-daily +downstream +0 +[1-9]/s);
    await guide.runNextShell();
    expect(await summarizeFirstDay(guide, 'HostHourly')).toEqual({ RowCount: 72, Samples: 4320 });
    expect(await summarizeFirstDay(guide, 'HostDaily')).toEqual({ RowCount: 3, Samples: 4320 });
  },

  async 'guides/late-rows.md'(guide) {
    guide.setRuleTime(RULE_TIME);
    guide.replacements.push(['CpuUsage', 'LateSamples']);
    await environment.database.run(`.set-or-append LateSamples <| CpuUsage | ${FIRST_DAY}`);
    const [hourly] = await startRules(guide, HOURLY, DAILY);
    const insertLateRow = () =>
      environment.database.insert('LateSamples', [{ Timestamp: '2026-01-05T09:30:00Z', Host: 'web-1', Value: 1 }]);
    await insertLateRow();
    await hourly.waitForReason('Stale');
    await guide.runNextShell();
    expect(await summarizeFirstDay(guide, 'HostDaily')).toEqual({ RowCount: 4, Samples: 5761 });

    guide.applyNextDiff();
    await guide.runShell('kubectl apply -f rules');
    await insertLateRow();
    await waitForKusto(async () => (await summarizeFirstDay(guide, 'HostHourly')).Samples === 5762);
  },

  async 'guides/check-a-table.md'(guide) {
    guide.setRuleTime(RULE_TIME);
    await startRules(guide, HOURLY, DAILY);
    expect(await guide.runNextShell()).toContain('UpToDate');
    await guide.runKusto(
      '.delete table HostHourly records <| HostHourly | where Timestamp == datetime(2026-01-05 09:00) and Host == "web-1"',
    );
    const verifyCommand = guide.takeBlock('sh');
    // Until the log has the row counts, the repair command has other flags.
    await waitForKusto(async () => {
      const rows = await guide.runKusto(
        'SummaryRuleLog | where Table == "HostDaily" and StartTime == datetime(2026-01-05) and RowsWritten > 0',
      );
      return rows.length > 0;
    });
    const output = await guide.runShell(verifyCommand, { exitCode: 1 });
    guide.expectNextOutput(output);
    await guide.runShell(/kubectl summaryrule recompute.*?--wait/s.exec(output)[0]);
    await guide.runShell(verifyCommand);
  },

  async 'guides/retire.md'(guide) {
    guide.setRuleTime(RULE_TIME);
    await Promise.all([retireRule(guide), createAbandonedLedger(guide, 'Abandoned')]);
    guide.replacements.push(['--settle-time 2m', '--settle-time 4s']);
    expect(await guide.runNextShell({ input: 'y\n' })).toContain('Released 1 ledger');
    expect(await getCompleteThrough(guide, 'Abandoned')).toBeUndefined();
  },

  async 'tutorial.md'(guide) {
    guide.setRuleTime(RULE_TIME);
    guide.writeNextFile();
    expect(await guide.runNextShell()).toContain('0 errors, 0 warnings');
    guide.writeNextFile();
    await guide.runNextShell();
    await guide.getRule('host-daily').waitUntilReady();
    expect(await guide.runNextKusto()).toEqual([{ Samples: 1440 }]);
    guide.expectNextOutput(await guide.runNextShell());
  },

  async 'guides/backfill.md'(guide) {
    guide.setRuleTime('2026-01-09T12:30:00Z');
    const [hourly] = await startRules(guide, removeHistory(HOURLY), removeHistory(DAILY));
    await guide.runNextShell();
    expect(await summarizeFirstDay(guide, 'HostDaily')).toEqual({ RowCount: 4, Samples: 5760 });
    guide.applyNextDiff();
    await guide.runNextShell();
    expect((await hourly.status()).backfill).toMatchObject({
      requestId: 'first-days',
      completedWindows: 24,
      skippedWindows: 24,
    });
  },

  async 'guides/migrate.md'(guide) {
    const rule = await createAdxMonRule(guide);
    await guide.runNextShell();
    await rule.waitUntilReady();
    expect(await getOwner(rule)).toBe('summaryrule-operator');
    await guide.runNextShell();
    expect(await getOwner(rule)).toBe('ingestor');
  },

  async 'guides/first-hour.md'(guide) {
    // `.ci/run` runs this suite against the stand-in.
    guide.skipBlocks('test:conformance');
    const rule = await createAdxMonRule(guide);
    await guide.runKusto('.create table HostHourly (Timestamp:datetime, Host:string, Samples:long, Total:real)');
    expect(await guide.runNextShell({ exitCode: 1 })).toContain('missing');
    expect(await guide.runNextShell()).toContain('4 rows');
    await guide.runNextShell();
    await waitUntil(async () => (await getOwner(rule)) === 'summaryrule-operator');
    expect((await rule.get()).metadata.labels).toEqual({ trial: 'yes' });
  },

  async 'guides/add-a-team.md'(guide) {
    // The other guides are using the CRD.
    guide.writeFile(`${findBlocks('guides/install.md', 'yaml')[0]}crd: {install: false}\n`);
    await guide.runShell(findBlocks('guides/install.md', 'sh')[0]);
    await guide.runNextShell();
    guide.writeNextFile();
    await guide.runNextShell();
    await guide.runShell('kubectl auth can-i create summaryrules --namespace team-a --as alice --as-group team-a');

    const getDeploymentArguments = async (namespace, name) => {
      const path = `/apis/apps/v1/namespaces/${namespace}/deployments/${name}`;
      return (await environment.cluster.request('GET', path)).body.spec.template.spec.containers[0].args;
    };
    const flags = (await getDeploymentArguments('summaryrule-system', 'summaryrule-operator')).filter((flag) =>
      /^--(kusto-endpoints|namespace-databases)=/.test(flag),
    );
    const operator = await environment.start([...flags, NO_LEASE], { namespaces: ['team-a'], endpoints: {} });
    const createTeamRule = (database) => guide.createRule(environment.manifest({ database }), 'team-a');
    await (await createTeamRule('Logs')).waitUntilReady();
    await (await createTeamRule('Metrics')).waitUntilStalled('DatabaseNotAllowed');
    await operator.stop('SIGKILL');

    await guide.runNextShell();
    expect(await getDeploymentArguments('team-a', 'team-a-summaryrule-operator')).toContain('--namespaces=team-a');
  },

  async 'guides/dashboards.md'(guide) {
    const [rule] = await startRules(guide, removeHistory(HOURLY));
    await guide.runKusto(await guide.runNextShell());
    const { liveFrom } = (await rule.status()).ledger;
    expect(await guide.runKusto('HostNow | summarize Samples = sum(Samples)')).toEqual(
      await guide.runKusto(`CpuUsage | where Timestamp >= datetime(${liveFrom}) | summarize Samples = count()`),
    );

    await waitForKusto(async () => {
      const [{ End }] = await guide.runKusto('HostHourly | summarize Last = max(Timestamp) | project End = Last + 1h');
      return Date.parse(await getCompleteThrough(guide, 'HostHourly')) === Date.parse(End);
    });
    await guide.runNextKusto();

    // The other guides' rules would fill the top 10.
    guide.replacements.push(['top 10', 'top 100']);
    const costQuery = guide.takeBlock('kusto');
    await waitForKusto(async () => {
      const cost = (await guide.runKusto(costQuery)).find(({ Namespace }) => Namespace === guide.namespace);
      return cost?.Failures === 0 && cost.RowsWritten === (await guide.runKusto('HostHourly')).length;
    });
  },

  async 'guides/restore.md'(guide) {
    const [original] = await startRules(guide, removeHistory(HOURLY));
    expect(await guide.runNextShell()).toBe((await original.status()).ledger.writer);
    await original.delete();

    // The table has a row of no known writer, and no time column.
    await environment.database.run('.set-or-append Untimed <| print Samples = 7');
    const rule = await guide.createRule(
      environment.manifest(
        {
          table: 'Untimed',
          body: 'CpuUsage | where Timestamp between (_startTime .. _endTime) | summarize Samples = count()',
          ingestionDelay: '5m',
          backfill: { requestId: 'first', startTime: '2026-01-05T00:00:00Z', endTime: '2026-01-05T01:00:00Z' },
        },
        { name: 'untimed' },
      ),
    );
    await rule.waitUntilStalled('AmbiguousLedger');
    guide.replacements.push(['host-hourly', 'untimed']);
    await guide.runNextShell();
    expect(await rule.waitForBackfill('Completed')).toMatchObject({ completedWindows: 1 });
  },

  async 'guides/troubleshoot.md'(guide) {
    const table = guide.localizeText('HostHourly');
    environment.kusto.faultWrites({ state: 'PartiallySucceeded', commits: false }, { table });
    const rule = await guide.createRule(guide.writeFile(removeHistory(HOURLY)));
    await rule.waitUntilStalled('OutcomeUnknown');
    expect(await guide.runNextShell()).toContain('OutcomeUnknown');

    const kinds = (await renderChart(parse(guide.takeBlock('yaml')))).map(({ kind }) => kind);
    expect(kinds).toEqual(expect.arrayContaining(['ServiceMonitor', 'PrometheusRule', 'ConfigMap']));

    await guide.runNextShell();
    await rule.waitUntilReady();
    expect(await guide.runKusto('HostHourly')).not.toEqual([]);
  },

  async 'guides/table-policies.md'(guide) {
    const [rule] = await startRules(guide, removeHistory(HOURLY));
    const setNextPolicy = async () => JSON.parse((await guide.runNextKusto())[0].Policy);
    expect(await setNextPolicy()).toEqual({ SoftDeletePeriod: '730.00:00:00' });
    expect(await setNextPolicy()).toMatchObject({ DataHotSpan: { Value: '90.00:00:00' } });
    expect(await setNextPolicy()).toEqual([{ TagPrefix: 'ingest-by:', RetentionPeriod: '30.00:00:00' }]);
    expect(await setNextPolicy()).toEqual({ Lookback: { Kind: 'All' } });

    const range = { startTime: '2026-01-05T00:00:00Z', endTime: '2026-01-06T00:00:00Z' };
    await rule.edit({ backfill: { requestId: 'backdated', ...range, backdate: true } });
    expect((await rule.waitForBackfill('Failed')).message).toContain('ingest-by tag retention of 30d');
  },

  async 'guides/gitops.md'(guide) {
    const [rule] = await startRules(guide, removeHistory(HOURLY));
    await guide.runNextShell();
    await rule.waitForReason('Suspended');
  },

  'guides/install.md'(guide) {
    // The test of add-a-team.md runs the first two. test/release runs the CRD's command, and test/deploy builds the overlay.
    guide.skipBlocks('# values.yaml', 'helm upgrade', '--field-manager=helm', 'kubectl apply -k');
    // The rest need Azure.
    guide.skipBlocks('az identity create');
    for (const text of [guide.takeBlock('kusto'), guide.takeBlock('kusto')])
      expect(getStatementKind(text)).toBe('AddDatabaseRole');
  },

  'guides/security.md'(guide) {
    // test/deploy/chart.test.ts renders it.
    guide.skipBlocks('networkPolicy:');
  },

  'guides/build.md'(guide) {
    // These need a registry or krew, or write to the home directory. test/release and test/deploy build each artifact.
    guide.skipBlocks('docker build', 'ln -s', 'npm run executable', 'npm pack');
  },
};

beforeAll(async () => {
  const namespaces = Object.keys(GUIDE_TESTS).map(getNamespace);
  await Promise.all(namespaces.map(createNamespace));
  const now = startOfMinute(Date.now());
  await generateCpuUsage(environment.database, Date.parse('2026-01-05'), Date.parse('2026-01-07'));
  await generateCpuUsage(environment.database, now - 3 * HOUR, now);
  const flags = [...EXAMPLE_FLAGS, SHORT_SETTLE];
  // Frequent checks of every guide's sources would saturate the stand-in, so one guide has an operator of its own.
  await Promise.all([
    environment.start([...flags, '--late-rows-interval=2s'], { namespaces: ['late-rows'] }),
    environment.start(flags, { namespaces: namespaces.filter((namespace) => namespace !== 'late-rows') }),
  ]);
});

afterAll(() => plugin.remove());

test('every guide has a test', () => {
  const pages = globSync(['tutorial.md', 'guides/**/*.md'], { cwd: `${repositoryRoot}/docs` });
  expect(Object.keys(GUIDE_TESTS).toSorted()).toEqual(pages.toSorted());
});

test.concurrent.for(Object.keys(GUIDE_TESTS))('%s works as written', { timeout: 300_000 }, async (page) => {
  const guide = new Guide(`docs/${page}`, environment, plugin);
  await GUIDE_TESTS[page](guide);
  expect(guide.remainingBlocks).toEqual([]);
});
