// Operators that share one log, on the simulation's Kusto with no random faults.
import { expect, test } from 'vitest';
import { KustoError } from '../../src/kusto/port.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { decodeStatus } from '../../src/model/api/status.ts';
import { formatTime } from '../../src/model/time/time.ts';
import { Cluster } from './cluster.ts';
import { KustoCluster } from './kusto/cluster.ts';
import { createBinnedBody, createCountBody, RAW_COLUMNS } from './kusto/queries.ts';
import { EPOCH, SETTLE_MS, World } from './world.ts';

function createEnvironment(seed = 1) {
  const world = new World(seed);
  world.isFaultPhase = false;
  const kusto = new KustoCluster(world);
  const rows = Array.from({ length: 600 }, (_, index) => ({
    cells: { T: EPOCH + (index - 60) * 5000, Region: index % 2 ? 'west' : 'east', Key: 'A', Value: 1 },
  }));
  kusto.database.create('Raw', RAW_COLUMNS).ingest(rows, { createdAt: world.now - HOUR, tags: [] });
  const reads = [];
  const read = kusto.log.read.bind(kusto.log);
  kusto.log.read = (query) => {
    const reading = read(query);
    reads.push({ query, entries: [...(reading?.ledgers ?? []), ...(reading?.patches ?? [])] });
    return reading;
  };
  const startCluster = (name, body = createCountBody(), fields = {}) => {
    const onError = (message) => world.violate(message);
    const cluster = new Cluster({ world, kusto, preconditions: true, onStatus() {}, onError }, name, { region: name });
    const spec = {
      database: 'Metrics',
      table: 'Sums',
      interval: '10s',
      ingestionDelay: '0s',
      body: body.text,
      ...fields,
    };
    const metadata = { namespace: 'default', name: 'rule', uid: world.uuid(), generation: 1 };
    cluster.api.store({ metadata, spec }, 'ADDED');
    return Object.assign(cluster, {
      getStatus: (ruleName = 'rule') => decodeStatus(cluster.api.rules.get(ruleName).status),
    });
  };
  const listLedgerEntries = () => kusto.log.rows.map(({ entry }) => entry).filter(({ kind }) => kind === 'Ledger');
  return { world, kusto, reads, startCluster, listLedgerEntries };
}

test.each([1, 2, 3, 4, 5])(
  'under weak consistency, only one of two rules takes their ledger (seed %i)',
  async (seed) => {
    const { world, kusto, startCluster, listLedgerEntries } = createEnvironment(seed);
    kusto.log.rows = [];
    kusto.log.readLagMs = SETTLE_MS;
    const clusters = [startCluster('west'), startCluster('east')];
    await world.runFor(20 * SETTLE_MS);
    const holders = new Set(listLedgerEntries().flatMap(({ state, holder }) => (state ? holder : [])));
    expect(holders.size).toBe(1);
    expect(clusters.filter((cluster) => cluster.getStatus().standby)).toHaveLength(1);
    expect(Math.max(...clusters.map((cluster) => cluster.getStatus().completeThrough ?? 0))).toBeGreaterThan(
      world.now - 5 * SETTLE_MS,
    );
  },
);

test('a log whose reads never show an append stops a new rule, and status names the cause', async () => {
  const { world, kusto, startCluster } = createEnvironment();
  kusto.log.readLagMs = HOUR;
  const cluster = startCluster('west');
  await world.runFor(10 * SETTLE_MS);
  expect(cluster.getStatus().conditions).toContainEqual(
    expect.objectContaining({ reason: 'LogUnavailable', message: expect.stringContaining('strong consistency') }),
  );
  expect(kusto.commands.runs).toEqual([]);
});

test.each([1, 2, 3, 4, 5])('a holder keeps its ledger while no ingestion slot is free (seed %i)', async (seed) => {
  const { world, kusto, startCluster } = createEnvironment(seed);
  const holder = startCluster('west');
  await world.runFor(2 * SETTLE_MS);
  const standby = startCluster('east');
  await world.runFor(2 * SETTLE_MS);
  const { term } = holder.getStatus().ledger;
  const { capacity } = kusto.commands;
  kusto.commands.capacity = 0;
  await world.runFor(6 * SETTLE_MS);
  kusto.commands.capacity = capacity;
  await world.runFor(6 * SETTLE_MS);
  expect([holder.getStatus().ledger?.term, standby.getStatus().ledger]).toEqual([term, undefined]);

  holder.destroy(false);
  await world.runFor(6 * SETTLE_MS);
  expect(standby.getStatus().ledger.term).toBe(term + 1);
});

test("a running rule's operator reads no other region's ledger, and neither does its successor", async () => {
  const { world, reads, startCluster } = createEnvironment();
  const clusters = ['west', 'east'].map((region) => startCluster(region, createBinnedBody(['Total'], '_region')));
  await world.runFor(4 * SETTLE_MS);
  expect(new Set(clusters.map((cluster) => cluster.getStatus().ledger.writer)).size).toBe(2);
  reads.length = 0;
  await world.runFor(4 * SETTLE_MS);
  expect(reads.length).toBeGreaterThan(0);
  clusters[0].restart();
  await world.runFor(6 * SETTLE_MS);
  const writerOf = ({ topics }) => topics.find(({ writer }) => writer)?.writer;
  expect(reads.filter(({ query, entries }) => entries.some(({ writer }) => writer !== writerOf(query)))).toEqual([]);
  expect(reads.filter(({ query }) => query.includesOlder)).toEqual([]);
  expect(reads.some(({ entries }) => entries.length > 0)).toBe(true);
});

test('a window adds a patch of less than half a checkpoint, from which a rebuilt rule resumes', async () => {
  const { world, kusto, startCluster, listLedgerEntries } = createEnvironment();
  const first = startCluster('west');
  await world.runFor(12 * SETTLE_MS);
  const checkpoint = listLedgerEntries().findLast(({ mode }) => !mode);
  const patches = listLedgerEntries().filter(({ revision }) => revision > checkpoint.revision);
  expect(patches.length).toBeGreaterThan(7);
  expect(patches.reduce((total, { state }) => total + state.length, 0) / patches.length).toBeLessThan(
    checkpoint.state.length / 2,
  );

  // The log's entries are older than a new leader's first read.
  first.destroy(false);
  await world.runFor(SETTLE_MS);
  for (const row of kusto.log.rows) row.ingestedAt -= 3 * HOUR;
  const second = startCluster('west');
  await world.runFor(SETTLE_MS / 5);
  expect(second.getStatus().coverage).toEqual([{ startTime: EPOCH - 10_000, endTime: patches.at(-1).completeThrough }]);
});

test('a scan of the whole log that keeps failing stops only the rule that needs it', async () => {
  const { world, kusto, startCluster } = createEnvironment();
  const holder = startCluster('west');
  await world.runFor(2 * SETTLE_MS);
  startCluster('east');
  await world.runFor(4 * SETTLE_MS);
  const read = kusto.log.read.bind(kusto.log);
  kusto.log.read = (query) => {
    if (query.includesOlder) throw new KustoError('uncertain', 'The scan timed out.');
    return read(query);
  };
  const { metadata, spec } = holder.api.rules.get('rule');
  holder.api.store(
    { metadata: { ...metadata, name: 'new', uid: world.uuid() }, spec: { ...spec, table: 'New' } },
    'ADDED',
  );
  await world.runFor(6 * SETTLE_MS);
  expect(holder.getStatus().completeThrough).toBeGreaterThan(world.now - 2 * SETTLE_MS);
  expect(holder.getStatus('new').conditions).toContainEqual(
    expect.objectContaining({ reason: 'LogUnavailable', message: expect.stringContaining('The scan timed out.') }),
  );
});

test('a status from an old term does not hide a later term from the next leader', async () => {
  const { world, kusto, startCluster } = createEnvironment();
  const first = startCluster('west');
  await world.runFor(2 * SETTLE_MS);
  first.destroy(false);
  const second = startCluster('east');
  await world.runFor(8 * SETTLE_MS);
  second.destroy(false);
  await world.runFor(SETTLE_MS);
  for (const row of kusto.log.rows) row.ingestedAt -= 3 * HOUR;

  kusto.broken = { call: 'readLog', kind: 'uncertain' };
  const resumed = startCluster('west');
  resumed.api.store({
    ...first.api.rules.get('rule'),
    metadata: { ...first.api.rules.get('rule').metadata, generation: 2 },
  });
  await world.runFor(SETTLE_MS);
  resumed.restart();
  kusto.broken = undefined;
  await world.runFor(6 * SETTLE_MS);
  expect(resumed.getStatus().ledger.term).toBe(second.getStatus().ledger.term + 1);
});

test('under weak consistency, a backfill of a rule with long windows is reported as soon as it ends', async () => {
  const { world, kusto, startCluster } = createEnvironment();
  kusto.log.rows = [];
  kusto.log.readLagMs = SETTLE_MS;
  const [startTime, endTime] = [EPOCH - 2 * HOUR, EPOCH - HOUR].map(formatTime);
  const cluster = startCluster('west', createCountBody(), {
    interval: '30m',
    backfill: { requestId: 'one', startTime, endTime },
  });
  await world.runFor(15 * SETTLE_MS);
  expect(cluster.getStatus().backfill.phase).toBe('Completed');
});
