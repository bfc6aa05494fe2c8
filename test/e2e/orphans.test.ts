import { expect, test } from 'vitest';
import {
  waitUntil,
  NO_LEASE,
  SHORT_SETTLE,
  createSharedEnvironment,
  STRONG_CONSISTENCY,
} from './support/environment.ts';
import { createAsOfSpec, formatHour, listWindows } from './support/time.ts';

const environment = createSharedEnvironment({ kusto: STRONG_CONSISTENCY, flags: [SHORT_SETTLE] });

test('the next leader releases the ledger of a rule that was deleted while no operator ran', async (context) => {
  const own = await environment.another(context);
  const readLatestEntry = async ({ table }) => {
    const [entry] = await own.database.run(`SummaryRuleLog | where Kind == "Ledger" and State != ""
      and Table == "${table}" and CompleteThrough >= datetime(${formatHour(12)}) | top 1 by Timestamp`);
    return entry;
  };
  const operator = await own.start([NO_LEASE, SHORT_SETTLE]);
  const [kept, deleted] = [await own.create(), await own.create()];
  for (const rule of [kept, deleted]) await rule.untilHour(12);
  for (const rule of [kept, deleted]) await waitUntil(async () => (await readLatestEntry(rule)) !== undefined);
  await operator.stop('SIGKILL');
  await deleted.delete();
  const before = await readLatestEntry(deleted);

  await own.start([NO_LEASE, SHORT_SETTLE]);
  await waitUntil(async () => Boolean((await readLatestEntry(deleted)).Released));
  const after = await readLatestEntry(deleted);
  expect(after).toMatchObject({
    Term: before.Term,
    Revision: before.Revision + 1,
    CompleteThrough: before.CompleteThrough,
  });
  expect(JSON.parse(after.State).attempts.at(-1).kind).toBe('Lost');
  expect((await readLatestEntry(kept)).Released).toBeFalsy();

  await deleted.create(createAsOfSpec(14.5));
  await deleted.untilHour(14);
  expect(await deleted.windows()).toEqual(listWindows(11, 14));
});
