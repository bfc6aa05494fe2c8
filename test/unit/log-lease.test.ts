import { pino } from 'pino';
import { expect, test, vi } from 'vitest';
import { Endpoint } from '../../src/kusto/endpoint/endpoint.ts';
import type { Kusto, LogReading } from '../../src/kusto/port.ts';
import { LedgerLog } from '../../src/ledger-store/ledger-log.ts';
import type { LogQuery } from '../../src/model/ledger/log.ts';
import { sleep } from '../../src/runtime/clock.ts';
import { SETTLE_MS } from './fixtures.ts';
import { installVirtualClock } from './virtual-clock.ts';

const clock = installVirtualClock();

function openLog() {
  const appendLog = vi.fn(() => Promise.resolve());
  const readLog = vi.fn((_: string, { operator }: LogQuery): Promise<LogReading> =>
    Promise.resolve({ ledgers: [], patches: [], heartbeats: [{ operator, at: clock.now(), revision: Infinity }] }),
  );
  const kusto = {
    appendLog,
    readLog,
    getTableDetails: () => Promise.resolve([]),
    listFunctions: () => Promise.resolve([]),
  } as unknown as Kusto;
  const log = pino({ enabled: false });
  const endpoint = new Endpoint({ url: '', kusto, databases: [], clock, log, onAvailabilityChange() {} });
  const onChange = vi.fn();
  const hooks = { holdsHere: () => false, isBurst: () => false, reserveNextSlot() {}, onChange, onCommand() {} };
  const ledgerLog = new LedgerLog({ database: 'Metrics', endpoint, clock, log, settleMs: SETTLE_MS, ...hooks });
  const hasLease = (table: string) => ledgerLog.getView({ table, queryHash: 'hash', writers: [] }, table).isLeaseValid;
  return { ledgerLog, appendLog, readLog, onChange, hasLease };
}

test('the renewal of an expired lease wakes only the rules that found it expired', async () => {
  const { onChange, hasLease } = openLog();
  expect(['Idle', 'Due'].map(hasLease)).toEqual([false, false]);
  await vi.advanceTimersByTimeAsync(2 * SETTLE_MS);
  onChange.mockClear();
  expect(hasLease('Due')).toBe(false);
  await vi.advanceTimersByTimeAsync(SETTLE_MS / 10);
  expect(onChange.mock.calls).toEqual([[new Set(['Due'])]]);
  expect(hasLease('Due')).toBe(true);
});

test('a rule is woken for its ledgers even if the preceding append outlasts its subscription', async () => {
  const { appendLog, onChange, hasLease } = openLog();
  hasLease('First');
  await vi.advanceTimersByTimeAsync(SETTLE_MS / 10);
  onChange.mockClear();
  appendLog.mockImplementationOnce(() => sleep(clock, 1.1 * SETTLE_MS));
  expect(hasLease('Second')).toBe(false);
  await vi.advanceTimersByTimeAsync(1.2 * SETTLE_MS);
  expect(onChange).toHaveBeenCalledWith(new Set(['Second']));
  expect(hasLease('Second')).toBe(true);
});

test("a claim keeps its table's ledgers loaded, although its rule does not plan", async () => {
  const { ledgerLog } = openLog();
  const scope = { table: 'Claimed', queryHash: 'hash', writers: [] };
  const epoch = { holder: 'uid', term: 1, claimedAt: clock.now(), revision: 0 };
  ledgerLog.subscribeToTable('Claimed');
  ledgerLog.subscribeToTable('Unclaimed');
  ledgerLog.publish({
    kind: 'Ledger',
    namespace: 'default',
    name: 'rule',
    labels: {},
    writer: 'w',
    ...scope,
    ...epoch,
  });
  await vi.advanceTimersByTimeAsync(3 * SETTLE_MS);
  const isLoaded = (table) => ledgerLog.getView({ ...scope, table }, 'uid').hasAllLedgers;
  expect(['Claimed', 'Unclaimed'].map(isLoaded)).toEqual([true, false]);
});

test('a stream of new rules shares a few scans of the whole log', async () => {
  const { ledgerLog, readLog } = openLog();
  const read = readLog.getMockImplementation()!;
  readLog.mockImplementation((database, query) => sleep(clock, 50).then(() => read(database, query)));
  for (let index = 0; index < 1000; index += 1) {
    ledgerLog.subscribeToTable(`Table${index}`);
    await vi.advanceTimersByTimeAsync(10);
  }
  await vi.advanceTimersByTimeAsync(3000);
  const scans = readLog.mock.calls.flatMap(([, query]) => (query.includesOlder ? [query.topics] : []));
  expect(scans.flat()).toHaveLength(1000);
  expect(scans.length).toBeLessThan(15);
});
