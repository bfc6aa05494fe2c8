// Searches of `.show data operations`, which lists the writes of all databases.
import { expect, test } from 'vitest';
import { CommandBacklog } from '../../src/ledger-store/command-backlog.ts';
import { createAttemptId } from '../../src/model/ledger/attempt.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import type { CommandEntry } from '../../src/model/ledger/log.ts';
import { systemClock } from '../../src/runtime/clock.ts';
import { getHourTime, formatHour, generateItems } from './fixtures.ts';
import { ID, createRefusalResponder, createResponder, startServer, createV1Body } from './kusto-server.ts';

const OTHER_ID = ID.replace('0f', '1f');
const FILTERS = [{ since: getHourTime(0), idPart: 'sr2:writer:' }];
const COLUMNS = [
  'Timestamp',
  'Database',
  'Table',
  'ClientActivityId',
  'OperationKind',
  'RowCount',
  'Duration',
  'TotalCpu',
];

/** The RowCount of each row is its position, from 1. */
const replyWithOperations = (...databases: string[]) =>
  createResponder(
    200,
    createV1Body(
      COLUMNS,
      databases.map((database, index) => [
        formatHour(1),
        database,
        'T',
        'id;sr2:writer:1',
        'SetOrAppend',
        index + 1,
        null,
        null,
      ]),
    ),
  );
const replyWithDatabases = (...rows: string[][]) =>
  createResponder(200, createV1Body(['DatabaseName', 'PrettyName'], rows));

test("counts only this database's writes, ignoring case", async () => {
  const { client } = await startServer(replyWithOperations('Staging', 'METRICS'));
  expect(await client.listDataOperations('Metrics', FILTERS)).toMatchObject([{ rows: 2 }]);
});

test('resolves a GUID in the Database column, once', async () => {
  const operations = replyWithOperations(OTHER_ID, ID);
  const { client, received } = await startServer(
    operations,
    replyWithDatabases([ID, 'Metrics'], [OTHER_ID, 'Staging']),
    operations,
  );
  expect(await client.listDataOperations('Metrics', FILTERS)).toMatchObject([{ rows: 2 }]);
  expect(await client.listDataOperations('Metrics', FILTERS)).toMatchObject([{ rows: 2 }]);
  expect(received).toHaveLength(3);
});

test('resolves a name in the Database column for a database that is addressed by its GUID', async () => {
  const { client } = await startServer(replyWithOperations('Metrics', 'Staging'), replyWithDatabases([ID, 'Metrics']));
  expect(await client.listDataOperations(ID, FILTERS)).toMatchObject([{ rows: 1 }]);
});

test.each(
  Object.entries({ 'is refused': createRefusalResponder(403), 'lists no GUID': replyWithDatabases(['Metrics', '']) }),
)('fails for a GUID if .show databases %s', async (_, answer) => {
  const { client } = await startServer(replyWithOperations(ID), answer);
  await expect(client.listDataOperations('Metrics', FILTERS)).rejects.toMatchObject({
    kind: 'unreadable',
    message: expect.stringContaining(ID),
  });
});

test('splits the time of one filter whose result is too large', async () => {
  const { client, received } = await startServer(
    createRefusalResponder(400, 'E_QUERY_RESULT_SET_TOO_LARGE'),
    replyWithOperations('Metrics'),
    replyWithOperations('Staging', 'Metrics'),
  );
  expect(await client.listDataOperations('Metrics', FILTERS)).toMatchObject([{ rows: 1 }, { rows: 2 }]);
  const [, splitTime] = /Timestamp < (\S+)/.exec(received[1].body.csl)!;
  expect(received[2].body.csl).toContain(`where Timestamp >= ${splitTime}`);
});

test('asks for the counts of 5,000 writers in one call, with a term for each process that claimed them', async () => {
  const { client, received } = await startServer(replyWithOperations());
  const backlog = new CommandBacklog(systemClock, HOUR, () => {});
  const ids = [
    ...generateItems(5000, (index) => createAttemptId('current', index)),
    createAttemptId('previous', 0),
    'old0format',
  ];
  for (const id of ids)
    backlog.add({ clientRequestId: `${id};tag`, outcome: 'written' } as CommandEntry, getHourTime(0));
  await backlog.count('Metrics', (request) => request(client));
  expect(received).toHaveLength(1);
  expect(received[0].body.csl).toMatch(/has_any \("\w{8}", "\w{8}", "old0format"\)/);
});

test('asks for 100 writers with different start times in one call with few conditions', async () => {
  const { client, received } = await startServer(replyWithOperations());
  await client.listDataOperations(
    'Metrics',
    generateItems(100, (index) => ({ since: getHourTime(0) - index ** 2 * 4 * MINUTE, idPart: `sr2:writer${index}:` })),
  );
  expect(received).toHaveLength(1);
  expect(received[0].body.csl.match(/"writer\d+"/g)).toHaveLength(100);
  expect(received[0].body.csl.split(' or ').length).toBeLessThan(10);
});
