// spec.history and the inputs of a window, with the real operator.
import { expect, test } from 'vitest';
import { createSharedEnvironment, SHORT_SETTLE, waitUntil } from './support/environment.ts';
import { getCondition } from './support/rule.ts';
import { createSamples, IN_WINDOW, querySums, sumOf } from './support/samples.ts';
import { createRange, EVERY_SECOND, formatHour, formatIso } from './support/time.ts';

const environment = createSharedEnvironment({ flags: [SHORT_SETTLE, '--late-rows-interval=2s'] });
const history = { from: formatHour(0), onChange: 'Rewrite' };
const waitForHistory = (rule) => rule.until((status) => getCondition(status, 'History')?.status === 'True');

test.concurrent('one edit corrects a chain of three, whose last rule never publishes a mixture, and a revert restores it', async () => {
  const raw = await createSamples(environment, 0, 12);
  const first = await environment.create({ body: sumOf(raw), history, maxWindowsPerCommand: 4 });
  const second = await environment.create({
    body: sumOf(first.table, '2h'),
    interval: '2h',
    history,
    maxWindowsPerCommand: 2,
  });
  const last = await environment.create({ body: sumOf(second.table, '12h'), interval: '12h', history });
  const waitForTotal = async (total) => {
    await waitUntil(async () => (await querySums(last).catch(() => []))[0] === total, `a total of ${total}`);
    for (const rule of [first, second, last]) await waitForHistory(rule);
  };
  await waitForTotal(12);
  await first.edit({ body: `${sumOf(raw)} | extend Value = Value * 3` });
  await waitForTotal(36);
  expect(last.writes()).toHaveLength(2);
  // The correction leaves some hours with no rows, which must not look like a lost source to the second rule.
  await first.edit({ body: `${sumOf(raw)} | where Timestamp >= datetime(${formatHour(4)})` });
  await waitForTotal(8);
  await first.edit({ body: sumOf(raw) });
  await waitForTotal(12);
  expect(await querySums(second)).toEqual([2, 2, 2, 2, 2, 2]);
  const { stale, outdated, upstreams } = await last.waitUntilReady();
  expect({ stale, outdated }).toEqual({});
  expect(upstreams).toEqual([{ rule: `default/${second.name}`, table: second.table, isInferred: true }]);
});

test.concurrent('late rows are found behind a stored function, at any age, and the dependent says so', async () => {
  const raw = await createSamples(environment, -200, 12);
  await environment.database.run(
    `.create-or-alter function ReadSamples(lower:datetime, upper:datetime) { ${raw} | where Timestamp between (lower .. upper) }`,
  );
  const spec = { history: { from: formatHour(-200) }, maxWindowsPerCommand: 0 };
  const rule = await environment.create({
    ...spec,
    body: 'ReadSamples(_startTime, _endTime) | summarize Value = sum(Value) by bin(Timestamp, 1h)',
  });
  const dependent = await environment.create({ ...spec, interval: '4h', body: sumOf(rule.table, '4h') });
  await waitForHistory(dependent);
  await environment.database.insert(raw, [{ Timestamp: formatHour(-150), Region: 'east', Value: 1 }]);
  expect((await rule.waitForReason('Stale')).stale).toEqual([createRange(-150, -149)]);
  expect((await dependent.waitForReason('UpstreamStale')).staleInput.ranges).toEqual([createRange(-152, -148)]);
});

test.concurrent('a rule that has met its goal sends one command for each window, and nothing else', async (context) => {
  const site = await environment.another(context);
  await site.start([SHORT_SETTLE]);
  await site.database.run('.create table Raw (Timestamp:datetime)');
  const body = `Raw | where ${IN_WINDOW} | count | extend Timestamp = _startTime`;
  const rule = await site.create({
    ...EVERY_SECOND,
    body,
    history: { ...history, from: formatIso(Date.now() - 20_000) },
  });
  const met = await rule.until((status) => getCondition(status, 'History')?.status === 'True' && !status.history.run);
  const later = await rule.waitUntilPast(Date.now() + 5000);
  expect(later.history).toEqual(met.history);
  const starts = rule.writes().map(({ window }) => window.start);
  expect(new Set(starts).size).toBe(starts.length);
});
