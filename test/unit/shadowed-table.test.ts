// A stored function that has the name of a rule's table or of its source.
import { expect, onTestFinished, test } from 'vitest';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { startKusto } from '../sandbox/kusto/index.ts';
import { pollUntil } from '../sandbox/wait-until.ts';
import { createHourRange, formatHour, buildRule } from './fixtures.ts';
import { createRefusalResponder, startServer } from './kusto-server.ts';

const BY_TIME = { timeColumn: 'Timestamp', labels: [] };
const createRule = (source: string) =>
  buildRule({
    body: `${source} | where Timestamp between (_startTime .. _endTime) | summarize Value = sum(Value) by bin(Timestamp, 1h)`,
  });
const rule = createRule('Requests');
const REPLACE = { rule, range: createHourRange(0), projection: [], kind: 'Replace' as const, predicate: BY_TIME };
const SEND_OPTIONS = { clientRequestId: 'attempt', remainingMs: () => MINUTE };

/** Requests has the value 2 and Hourly the value 1, both in hour 0. */
async function setUp(updateAcceptsTableFunction: boolean, shadowedTable?: string) {
  const server = await startKusto({ databases: ['Metrics'], updateAcceptsTableFunction, consistency: 'strong' });
  onTestFinished(() => server.stop());
  const connection = new KustoConnection(await createConnectionSettings(server.url));
  const run = (text: string) => connection.execute('Metrics', text, { remainingMs: () => MINUTE, writes: true });
  const formatRow = (hour: number, value: number) =>
    `datatable(Timestamp:datetime, Value:long)[datetime(${formatHour(hour)}), ${value}]`;
  await run(`.set-or-append Requests <| ${formatRow(0, 2)}`);
  await run(`.set-or-append Hourly <| ${formatRow(0, 1)}`);
  if (shadowedTable) await run(`.create-or-alter function ${shadowedTable}() { ${formatRow(1, 9)} }`);
  const client = new KustoClient(connection, HOUR);
  const replace = async () => {
    const id = await client.send(REPLACE, SEND_OPTIONS);
    return pollUntil(
      async () => (await client.getOperations('Metrics', [id])).find(({ state }) => state !== 'InProgress')?.state,
    );
  };
  return { client, replace, readValues: () => run('table("Hourly") | project Value') };
}

test('the checks read the table', async () => {
  const { client } = await setUp(true, 'Hourly');
  const windows = [createHourRange(0), createHourRange(1)];
  expect(await client.compare(rule, [], BY_TIME, windows)).toMatchObject([{ oldRows: 1, same: false }, { oldRows: 0 }]);
  expect(await client.countMatches(rule, BY_TIME, windows)).toMatchObject([{ rows: 1 }, { rows: 0 }]);
  expect(await client.readMatchingRows(rule, BY_TIME, createHourRange(0), 3)).toMatchObject({ rows: [{ Value: 1 }] });
  expect(await client.findOccupiedTime(rule, BY_TIME, createHourRange(0, 2), HOUR)).toEqual([createHourRange(0)]);
});

test('the source checks read what the body reads', async () => {
  const { client } = await setUp(true, 'Requests');
  const findRows = (source: string) =>
    client.checkSourceRows('Metrics', createRule(source).reads.sources[0], [createHourRange(0), createHourRange(1)]);
  expect(await findRows('Requests')).toEqual([false, true]);
  expect(await findRows('table("Requests")')).toEqual([true, false]);
});

test.each([
  ['no function, if .update rejects table()', false, undefined],
  ['a function, if .update accepts table()', true, 'Hourly'],
])('a Replace succeeds with %s', async (_, acceptsTableFunction, shadowedTable) => {
  const { replace, readValues } = await setUp(acceptsTableFunction, shadowedTable);
  expect(await replace()).toBe('Completed');
  expect(await readValues()).toEqual([{ Value: 2 }]);
});

test('a Replace fails and changes nothing with a function, if .update rejects table()', async () => {
  const { replace, readValues } = await setUp(false, 'Hourly');
  expect(await replace().catch(({ kind }) => kind)).toMatch(/^(Failed|BadInput|refused|transient)$/);
  expect(await readValues()).toEqual([{ Value: 1 }]);
});

test('a Replace is not sent if the functions cannot be listed', async () => {
  const { client, received } = await startServer(createRefusalResponder(503));
  await expect(client.send(REPLACE, SEND_OPTIONS)).rejects.toMatchObject({ kind: 'transient' });
  expect(received).toHaveLength(1);
});
