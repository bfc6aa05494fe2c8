// Cases that the seeds meet too rarely to guard, set up by hand on the simulation's Kusto.
import { setImmediate } from 'node:timers/promises';
import { pino } from 'pino';
import { describe, expect, test } from 'vitest';
import { AttemptRun } from '../../src/executor/attempt/attempt-run.ts';
import { isSchemaError } from '../../src/kql/analysis/columns.ts';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { formatRangeTag } from '../../src/kql/commands/tags.ts';
import { Endpoint } from '../../src/kusto/endpoint/endpoint.ts';
import { LedgerLog } from '../../src/ledger-store/ledger-log.ts';
import { prepareTable } from '../../src/lookups/prepare-table.ts';
import { probeRange } from '../../src/lookups/probe.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { LookupCache } from '../../src/operator/reconciler/lookup-cache.ts';
import { KustoCluster } from './kusto/cluster.ts';
import {
  createBinnedBody,
  renameTimeColumn,
  createCountBody,
  endStamped,
  createPivotBody,
  RAW_COLUMNS,
} from './kusto/queries.ts';
import { KEEP_ALL } from './kusto/table.ts';
import { EPOCH, Process, SETTLE_MS, World } from './world.ts';

const writer = '0123456789ab';
const getSecondTime = (seconds) => EPOCH - HOUR + seconds * 1000;
const createRange = (from, to) => ({ startTime: getSecondTime(from), endTime: getSecondTime(to) });

/** Each window of ten seconds has one source row, with a key of its own. */
async function open(body, policies = KEEP_ALL) {
  const world = new World(1);
  world.isFaultPhase = false;
  const cluster = new KustoCluster(world);
  const clock = new Process(world, 'test', 0);
  const [kusto, log] = [cluster.clientFor(clock), pino({ enabled: false })];
  const endpoint = new Endpoint({ url: '', kusto, databases: [], clock, log, onAvailabilityChange() {} });
  const run = async (work) => (await Promise.all([work, setImmediate().then(() => world.runFor(3000))]))[0];
  cluster.database.create('Raw', RAW_COLUMNS).ingest(
    ['A', 'B', 'C', 'D'].map((Key, index) => ({
      cells: { T: getSecondTime(index * 10), Region: 'west', Key, Value: 1 },
    })),
    { createdAt: world.now, tags: [] },
  );
  cluster.database.policies = policies;
  const spec = { database: 'Metrics', table: 'Sums', interval: '10s', body: body.text };
  const { rule } = resolveRule({ namespace: 'default', name: 'rule' }, spec, { region: 'west' });
  const prepare = (range) => run(prepareTable(endpoint, rule, [range]));
  const { projection } = await prepare(createRange(0, 10));
  const writeOf = (range, tag) => ({ kind: 'Append', rule, range, projection, tag, backdate: false });
  const hooks = { holdsHere: () => false, isBurst: () => false, reserveNextSlot() {}, onChange() {}, onCommand() {} };
  const openLog = () => new LedgerLog({ database: 'Metrics', endpoint, clock, log, settleMs: SETTLE_MS, ...hooks });
  return {
    cluster,
    prepare,
    getNow: () => world.now,
    /** A log in which this process holds a ledger. */
    async logWith(held) {
      const opened = openLog();
      opened.publish({ ...rule, kind: 'Ledger', writer: held, holder: 'uid', term: 1, claimedAt: 0, revision: 0 });
      await run(opened.sync());
      return opened;
    },
    run,
    /** Answers that hold a fresh inspection of the first window. */
    async inspected() {
      const answers = new LookupCache('rule', clock, log, () => {});
      const predicate = { text: 'T between (_startTime .. _endTime)' };
      const about = {
        windows: [createRange(0, 10)],
        predicate,
        projection,
        writers: [writer],
        countsSince: 0,
        justWritten: [],
        versionedRanges: [],
        otherLedgers: [],
      };
      await run(
        answers.put([{ kind: 'repairInspection', key: '', parameters: about }], { rule, endpoint, logOf: openLog }),
      );
      return answers;
    },
    append(range, requestId, by = writer) {
      const tag = formatRangeTag(by, range, requestId);
      return run(kusto.send(writeOf(range, tag), { clientRequestId: `id;${tag}`, remainingMs: () => SETTLE_MS }));
    },
    probe: (lookupRequest, ledgerLog = openLog()) =>
      run(
        probeRange(endpoint, ledgerLog, rule, {
          writer,
          duplicateWriters: [],
          writtenSince: 0,
          ranges: [createRange(0, 40)],
          suspect: [],
          projection,
          latestWindow: createRange(30, 40),
          ...lookupRequest,
        }),
      ),
    async attempt(range) {
      const tag = formatRangeTag(writer, range);
      const attempt = new AttemptRun(
        { endpoint, clock, log, settleMs: SETTLE_MS, poller: { explained: new Map() } },
        { key: 'rule', maySend: () => true, hasDependents: () => false, onAttemptUpdate() {} },
        { ...range, id: 'id', lane: 'live', kind: 'Append', tag, sendBy: world.now + SETTLE_MS },
      );
      attempt.claim(writeOf(range, tag), { release() {} });
      await run(attempt.claimStored());
      return attempt.verdict;
    },
  };
}

describe('a probe', () => {
  const unclaimed = { ranges: [createRange(0, 40)], since: getSecondTime(0) };
  const expiring = { ...KEEP_ALL, tagsMs: 1 };

  test("does not take an attempt's rows for those of the rest of its window", async () => {
    const table = await open(createCountBody(), expiring);
    await table.append(createRange(10, 15));
    const { occupied } = await table.probe({ suspect: [createRange(0, 40)], inFlightRanges: [createRange(10, 15)] });
    expect(occupied).toEqual([createRange(10, 15)]);
  });

  test("finds adx-mon's rows under a former time column", async () => {
    const table = await open(renameTimeColumn(createBinnedBody(['Total'])));
    const sums = table.cluster.database.existing('Sums');
    sums.columns.push({ name: 'T', type: 'datetime' });
    sums.ingest([{ cells: { T: getSecondTime(10), Total: 1 } }], { createdAt: EPOCH, tags: [] });
    const { projection } = await table.prepare(createRange(0, 10));
    const request = { suspect: [createRange(0, 40)], projection };
    expect((await table.probe(request)).occupied).toEqual([]);
    // The record of the takeover may have been lost.
    for (const takeover of [request.suspect, []])
      expect((await table.probe({ ...request, edited: { takeover } })).occupied).toEqual([createRange(10, 20)]);
  });

  test("does not take another ledger's rows for those that were dropped with the table", async () => {
    const table = await open(createCountBody());
    await table.append(createRange(10, 20));
    table.cluster.database.tables.delete('Sums');
    const droppedAt = table.getNow();
    const otherWriter = 'ba9876543210';
    await table.append(createRange(10, 20), undefined, otherWriter);
    const findOccupied = async (writtenSince) =>
      (
        await table.probe(
          { suspect: [createRange(0, 40)], trustOthers: true, writtenSince },
          await table.logWith(otherWriter),
        )
      ).occupied;
    expect([await findOccupied(0), await findOccupied(droppedAt)]).toEqual([[createRange(10, 20)], []]);
  });

  test("finds a request's write that only the log has", async () => {
    const table = await open(createCountBody());
    const range = createRange(10, 20);
    const row = { cells: { T: range.startTime, Total: 1 } };
    table.cluster.database.existing('Sums').ingest([row], { createdAt: EPOCH, tags: [] });
    const log = await table.logWith(writer);
    const request = { requestId: 'first', unclaimed };
    expect((await table.probe(request, log)).occupied).toEqual([]);
    const clientRequestId = `id;${formatRangeTag(writer, range, 'first')}`;
    log.commands.add({ ...range, table: 'Sums', writer, clientRequestId, outcome: 'written', time: EPOCH }, EPOCH);
    expect((await table.probe(request, log)).occupied).toEqual([range]);
  });

  test("finds a write whose tag has expired in Kusto's record", async () => {
    const table = await open(createCountBody(), expiring);
    await table.append(createRange(10, 20));
    expect(await table.probe({ unclaimed })).toMatchObject({
      proven: [],
      untagged: [createRange(10, 20)],
      occupied: [createRange(10, 20)],
    });
  });

  test("for an Append request counts only that request's writes", async () => {
    const table = await open(createCountBody(), expiring);
    await table.append(createRange(0, 10));
    await table.append(createRange(10, 20), 'other');
    await table.append(createRange(20, 30), 'this');
    expect((await table.probe({ unclaimed, requestId: 'this' })).occupied).toEqual([createRange(20, 30)]);
  });

  test('nor for those of the attempt beside it', async () => {
    const table = await open(createCountBody(), expiring);
    table.cluster.database
      .existing('Sums')
      .ingest([{ cells: { T: getSecondTime(10), Total: 1 } }], { createdAt: 0, tags: [] });
    const { occupied } = await table.probe({
      suspect: [createRange(0, 40)],
      inFlightRanges: [createRange(10, 15), createRange(15, 20)],
    });
    expect(occupied).toEqual([createRange(10, 15)]);
  });

  test("goes by Kusto's record for an Append request whose rows no column places", async () => {
    const table = await open(endStamped(), expiring);
    await table.append(createRange(10, 20), 'this');
    const { occupied, ambiguityReason } = await table.probe({ unclaimed, requestId: 'this' });
    expect([occupied, ambiguityReason]).toEqual([[createRange(10, 20)], undefined]);
  });

  test('does not take the rows of a shorter window for those of the rest of a longer one', async () => {
    const table = await open(createCountBody(), expiring);
    await table.append(createRange(10, 15));
    expect((await table.probe({ suspect: [createRange(0, 40)] })).occupied).toEqual([createRange(10, 15)]);
  });

  test('doubts an Append request that a ledger unknown to the log has run', async () => {
    const table = await open(createCountBody());
    const log = await table.logWith('ba9876543210');
    await table.append(createRange(0, 10), 'this', 'ba9876543210');
    expect((await table.probe({ requestId: 'this' }, log)).ambiguityReason).toBeUndefined();
    await table.append(createRange(10, 20), 'this', 'cccccccccccc');
    expect((await table.probe({ requestId: 'this' }, log)).ambiguityReason).toContain('has already appended');
  });

  test("doubts a window whose untagged row is stamped with the window's end", async () => {
    const table = await open(endStamped(), expiring);
    await table.append(createRange(10, 20));
    expect((await table.probe({ suspect: [createRange(10, 20)] })).ambiguityReason).toContain('no column says');
  });

  test('names the last tagged time before its range', async () => {
    const table = await open(createCountBody());
    await table.append(createRange(0, 10));
    await table.append(createRange(10, 20));
    expect((await table.probe({ ranges: [createRange(30, 40)] })).preceding).toEqual(createRange(0, 20));
  });

  test("leaves alone adx-mon's rows that lie among another ledger's", async () => {
    const table = await open(createCountBody());
    const log = await table.logWith('ba9876543210');
    await table.append(createRange(0, 10), undefined, 'ba9876543210');
    await table.append(createRange(10, 20), undefined, 'ba9876543210');
    table.cluster.database
      .existing('Sums')
      .ingest([{ cells: { T: getSecondTime(10), Total: 1 } }], { createdAt: 0, tags: [] });
    const lookupRequest = { suspect: [createRange(0, 40)], inherited: [createRange(0, 40)], trustOthers: true };
    expect((await table.probe(lookupRequest, log)).occupied).toEqual([createRange(10, 20)]);
  });

  test('is not held up by a sampled window that fails the query', async () => {
    const table = await open(createCountBody(), expiring);
    await table.append(createRange(10, 20));
    table.cluster.database.badTime = createRange(0, 10);
    expect((await table.probe({ suspect: [createRange(0, 40)] })).occupied).toEqual([createRange(10, 20)]);
  });
});

test("a pivot's new column is not sent into one that another writer has added", async () => {
  const table = await open(createPivotBody());
  await table.prepare(createRange(10, 20));
  const verdict = await table.attempt(createRange(20, 30));
  expect(table.cluster.commands.runs).toEqual([]);
  expect(verdict.reason).toSatisfy(isSchemaError);
});

test('a leadership that has ended does not release a ledger, which the next one may hold', async () => {
  const table = await open(createCountBody());
  const log = await table.logWith(writer);
  const closing = log.close();
  log.release('uid');
  // A slot that is reserved for the log is withheld until this resolves.
  await table.run(Promise.all([closing, log.sync()]));
  const entries = table.cluster.log.rows.map(({ entry }) => entry).filter(({ kind }) => kind === 'Ledger');
  expect(new Set(entries.map(({ released }) => released))).toEqual(new Set([false]));
});

test('a probe reports a recorded write whose tag has expired and whose rows have no time column', async () => {
  const table = await open(endStamped(), { ...KEEP_ALL, tagsMs: 1 });
  await table.append(createRange(10, 30));
  const { untagged, ambiguityReason } = await table.probe({
    ranges: [],
    unclaimed: { ranges: [createRange(0, 40)], since: 0 },
  });
  expect(untagged).toEqual([createRange(10, 30)]);
  expect(ambiguityReason).toContain('no column says');
});

test('an inspection that has waited for some seconds is dropped once its slot has come', async () => {
  const answers = await (await open(createCountBody())).inspected();
  answers.evictExpired(false);
  expect(answers.facts.repairInspection).toHaveProperty('value');
  answers.evictExpired(true);
  expect(answers.facts.repairInspection).toBeUndefined();
});

test("a probe does not take an Append request's tag for the end of earlier live windows", async () => {
  const table = await open(createCountBody());
  await table.append(createRange(0, 10));
  await table.append(createRange(10, 20), 'request');
  expect((await table.probe({ ranges: [createRange(30, 40)] })).preceding).toEqual(createRange(0, 10));
});

test('a probe finds all of a recorded command whose tag has expired, though its rows are in one window', async () => {
  const table = await open(createBinnedBody(['Total']), { ...KEEP_ALL, tagsMs: 1 });
  await table.append(createRange(30, 50));
  const ranges = [createRange(0, 60)];
  expect((await table.probe({ ranges, suspect: ranges })).occupied).toEqual([createRange(30, 50)]);
});
