// The adapter and the real SDK, against a server that misbehaves on cue.
import { createServer } from 'node:http';
import { gzipSync } from 'node:zlib';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import type { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection, buildRequestProperties } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { splitIntoPages } from '../../src/kusto/client/tag-search.ts';
import { WriteSearch } from '../../src/ledger-store/write-search.ts';
import { systemClock } from '../../src/runtime/clock.ts';
import { bindToLoopback } from '../sandbox/ports.ts';
import { getHourTime, createHourRange, buildRule, generateItems } from './fixtures.ts';
import {
  accept,
  type Responder,
  createV2Frames,
  ID,
  createRefusalResponder,
  createResponder,
  rule,
  startServer,
  createV1Body,
} from './kusto-server.ts';

const hang: Responder = () => {};
const drip: Responder = (response) => {
  const timer = setInterval(() => response.write(' '), 10);
  response.writeHead(200).on('close', () => clearInterval(timer));
};

describe('a write', () => {
  test("carries the attempt's id and Kusto's longest timeout, and no token over http", async () => {
    const { send, received } = await startServer();
    expect(await send()).toBe(ID);
    expect(received).toMatchObject([
      {
        headers: { 'x-ms-client-request-id': 'attempt' },
        body: { db: 'Metrics', csl: expect.stringMatching(/^\.set-or-append async /) },
      },
    ]);
    expect(JSON.stringify(received[0].body.properties)).toMatch(/servertimeout\W+(0+\.)?01:00:00/);
    expect(received[0].body.properties.Options).not.toHaveProperty('request_readonly');
    expect(received[0].headers.authorization).toBeUndefined();
  });

  test('reads a compressed reply', async () => {
    const body = gzipSync(JSON.stringify(createV1Body(['OperationId'], [[ID]])));
    const { send, received } = await startServer((response) =>
      response.writeHead(200, { 'content-encoding': 'gzip' }).end(body),
    );
    expect(await send()).toBe(ID);
    expect(received[0].headers['accept-encoding']).toBe('gzip');
  });

  test('follows no redirect', async () => {
    const { send, received } = await startServer((response) => response.writeHead(307, { location: '/again' }).end());
    await expect(send()).rejects.toMatchObject({ kind: 'uncertain' });
    expect(received).toHaveLength(1);
  });

  test('asks HTTPS_PROXY for a tunnel, shows it no token, keeps its password out of the error, and has not run if that is refused', async () => {
    const asked: string[] = [];
    const proxy = createServer().on('connect', (request, socket) => {
      asked.push(`${request.url} ${request.rawHeaders.join(' ')}`);
      socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
    });
    vi.stubEnv('HTTPS_PROXY', `user:hunter2@127.0.0.1:${await bindToLoopback(proxy)}`);
    vi.stubEnv('NO_PROXY', 'elsewhere.test');
    onTestFinished(() => void (vi.unstubAllEnvs(), proxy.close()));
    const credential = { getToken: async () => ({ token: 'secret', expiresOnTimestamp: Date.now() + HOUR }) };
    const connection = new KustoConnection(
      await createConnectionSettings('https://example.eastus.kusto.windows.net', {
        createCredential: () => credential,
      }),
    );
    await expect(
      connection.execute('Metrics', '.append T <| print 1', { remainingMs: () => MINUTE, writes: true }),
    ).rejects.toMatchObject({ kind: 'unreachable', message: expect.stringMatching(/^(?!.*hunter2).*403/) });
    expect(asked).toEqual([expect.stringMatching(/^example\.eastus\.kusto\.windows\.net:443 /)]);
    expect(asked[0]).not.toContain('secret');
  });

  test('reuses its connection', async () => {
    const { send, received } = await startServer();
    await send();
    await send();
    expect(received[1].port).toBe(received[0].port);
  });

  test.each([
    [400, 'refused'],
    [401, 'unreachable'],
    [403, 'refused'],
    [404, 'refused'],
    [413, 'limit'],
    [429, 'throttled'],
  ])("answered with %d did not run: it is %s, with Kusto's reason", async (status, kind) => {
    const { send, received } = await startServer(createRefusalResponder(status));
    await expect(send()).rejects.toMatchObject({ kind, message: 'The detailed reason.' });
    expect(received).toHaveLength(1);
  });

  test.each([403, 404, 407])('that a proxy stops with %d has not reached Kusto', async (status) => {
    const { send } = await startServer(
      (response) => response.writeHead(status).end('<p>Blocked by policy</p>'),
      createResponder(status, { error: { message: 'Blocked by policy' } }),
    );
    const message = expect.stringMatching(new RegExp(`HTTP ${status}.*proxy.*Blocked by policy`));
    await expect(send()).rejects.toMatchObject({ kind: 'unreachable', message });
    await expect(send()).rejects.toMatchObject({ kind: 'unreachable', message });
  });

  test.each<[string, Responder, RegExp]>([
    ['a page of HTML', (response) => response.end('<html>Sign in</html>'), /a whole table.*Got: HTML of length 20$/],
    ['a table with no row', createResponder(200, createV1Body(['OperationId'], [])), /Expected a row\. Got: 0 rows/],
    [
      'an id that is no GUID',
      createResponder(200, createV1Body(['OperationId'], [['soon']])),
      /OperationId \(expected a GUID/,
    ],
    [
      'other columns',
      createResponder(200, createV1Body(['Id'], [['x']])),
      /OperationId.*Got: an object with keys \[Id\]$/,
    ],
  ])('that meets %s is unreadable, and the error says what was expected and what came', async (_, answer, detail) => {
    const { send } = await startServer(answer);
    const error = await send().catch((thrown) => thrown);
    expect(error).toMatchObject({ kind: 'unreadable', message: expect.stringContaining('the send call') });
    expect(error.message).toMatch(detail);
  });

  test.each<[string, object, RegExp]>([
    ['over 200 windows', { range: createHourRange(0, 201) }, /1 to 200 windows, not 201/],
    ['no window', { range: createHourRange(1, 1) }, /not 0/],
    [
      'two windows of a body that reads its own table',
      { rule: buildRule({ body: 'Hourly | count' }) },
      /one window at a time/,
    ],
    ['a predicate that leaves its brackets', { kind: 'Replace', predicate: { text: 'A > 1) or (true' } }, /brackets/],
  ])('of %s is refused, and nothing is sent', async (_, changes, message) => {
    const { client, received } = await startServer(createResponder(200, createV1Body(['Name'], [])));
    const write = {
      rule,
      range: createHourRange(0, 2),
      projection: [],
      kind: 'Append' as const,
      tag: 'tag',
      backdate: false,
    };
    await expect(
      client.send({ ...write, ...changes }, { clientRequestId: 'id', remainingMs: () => MINUTE }),
    ).rejects.toMatchObject({
      kind: 'refused',
      message: expect.stringMatching(message),
    });
    expect(received.filter(({ body }) => !body.csl.startsWith('.show functions'))).toEqual([]);
  });

  test('that finds nobody listening did not run', async () => {
    const { send, stop } = await startServer();
    await stop();
    await expect(send()).rejects.toMatchObject({ kind: 'unreachable' });
  });

  test.each(
    Object.entries<Responder>({
      'a 500': createRefusalResponder(500),
      'a 503': createRefusalResponder(503),
      'a 504': createRefusalResponder(504),
      'a 520': createRefusalResponder(520),
      'a redirect': (response) => response.writeHead(307, { location: '/v1/rest/mgmt' }).end(),
      'a reset': (response) => response.destroy(),
      'half a reply': (response) =>
        response.writeHead(200, { 'content-length': 100 }).write('{"Tables":', () => response.destroy()),
      "a proxy's 503": (response) => response.writeHead(503).end('upstream reset'),
      'an error in place of its row': createResponder(
        200,
        createV1Body(['OperationId'], [{ Exceptions: ['Aborted.'] }]),
      ),
    }),
  )('that meets %s may have run, and is not sent again', async (_, answer) => {
    const { send, received } = await startServer(answer);
    await expect(send()).rejects.toMatchObject({ kind: 'uncertain' });
    expect(received).toHaveLength(1);
  });

  test.each(Object.entries({ hangs: hang, drips: drip }))(
    'whose reply %s is cut off at its deadline, and other calls go on',
    async (_, answer) => {
      const { send, received } = await startServer(answer, (response) =>
        received[0].closed.then(() => accept(response)),
      );
      const outcome = send(() => 1500).catch((error: unknown) => error);
      await expect.poll(() => received, { timeout: 20_000 }).toHaveLength(1);
      expect(await send(undefined, 'other')).toBe(ID);
      expect(await outcome).toMatchObject({ kind: 'uncertain' });
    },
  );

  describe.each(['new', 'pooled'])('on a %s connection', (connection) => {
    test.each(Object.entries({ 'before the call': 0, 'while the request is being made': MINUTE }))(
      'is not sent if its claim ran out %s',
      async (_, atFirst) => {
        const { send, received } = await startServer();
        if (connection === 'pooled') await send(undefined, 'earlier');
        const readings = [atFirst];
        await expect(send(() => readings.shift() ?? 0, 'stale')).rejects.toMatchObject({
          kind: 'expired',
        });
        // Anything that had left would arrive before this does.
        await send(undefined, 'later');
        expect(received.map(({ headers }) => headers['x-ms-client-request-id'])).not.toContain('stale');
      },
    );
  });
});

describe('a look-up', () => {
  const OPERATION = ['OperationId', 'Operation', 'StartedOn', 'State', 'Status', 'ShouldRetry'];

  test.each([
    [1, true],
    [true, true],
    [0, false],
    [false, false],
  ])('reads a ShouldRetry of %j as %j', async (given, shouldRetry) => {
    const { client } = await startServer(
      createResponder(
        200,
        createV1Body(OPERATION, [
          [ID.toUpperCase(), 'TableSetOrAppend', '2026-03-02T00:00:00.0000001Z', 'Failed', null, given],
        ]),
      ),
    );
    expect(await client.getOperations('Metrics', [ID])).toEqual([
      { id: ID, name: 'TableSetOrAppend', startedOn: getHourTime(0), state: 'Failed', reason: '', shouldRetry },
    ]);
  });

  test("picks the rule's tags out of a merged extent's", async () => {
    const { client } = await startServer(
      createResponder(
        200,
        createV1Body(['Tags'], [['ingest-by:sr1:a:1\r\ndrop-by:sr1:a:2\r\ningest-by:sr1:b:3\r\ningest-by:sr1:a:4']]),
      ),
    );
    expect(await client.listTags(rule, 'sr1:a:', getHourTime(0))).toEqual(['sr1:a:1', 'sr1:a:4']);
  });

  test('finds no tag in a table that does not exist', async () => {
    const { client } = await startServer(
      createRefusalResponder(400, "Entity ID 'Hourly' of kind 'Table' was not found."),
    );
    expect(await client.hasTag(rule, 'tag')).toBe(false);
  });

  // Taking any of these for "not there" would send the window again.
  test.each(
    Object.entries({
      'a lack of permission': createRefusalResponder(403),
      'a missing database': createRefusalResponder(400, "Entity ID 'Metrics' of kind 'Database' was not found."),
      'an error in place of a row': createResponder(200, createV1Body(['Count'], [{ Exceptions: ['Aborted.'] }])),
      'an error beside the table': createResponder(200, {
        ...createV1Body(['Count'], [[0]]),
        Exceptions: ['Aborted.'],
      }),
    }),
  )('does not take %s for a missing tag', async (_, answer) => {
    const { client } = await startServer(answer);
    await expect(client.hasTag(rule, 'tag')).rejects.toHaveProperty('kind');
  });

  test('is read-only, and tells Kusto its deadline', async () => {
    const { client, received } = await startServer(
      createResponder(200, createV1Body(['Count'], [[1]])),
      createResponder(200, createV2Frames([], [])),
    );
    await client.hasTag(rule, 'tag');
    await client.getResultColumns(rule, createHourRange(0), 2 * MINUTE);
    expect(received.map(({ body }) => body.properties.Options)).toMatchObject([
      { request_readonly: true, servertimeout: '00:00:30.000' },
      { request_readonly: true, servertimeout: '00:02:00.000' },
    ]);
  });

  test.each([
    ['https://a.westus.kusto.windows.net', 'strongconsistency'],
    ['https://a.z1.kusto.fabric.microsoft.com', undefined],
    ['https://a.z1.kusto.data.microsoft.com', undefined],
  ])('for %s asks for the consistency %s', (url, expected) => {
    expect(buildRequestProperties(url, { serverTimeoutMs: MINUTE }).getOption('queryconsistency')).toBe(expected);
  });

  const failure = (permanent: boolean) => ({
    OneApiErrors: [{ error: { '@message': 'Too big.', '@permanent': permanent } }],
  });

  test.each([
    ['an error in place of a row', createV2Frames(['Window'], [[0], failure(false)]), 'uncertain', /^Too big/],
    [
      'a lasting error in the last frame',
      createV2Frames(['Window'], [], [{ FrameType: 'DataSetCompletion', HasErrors: true, ...failure(true) }]),
      'refused',
      /^Too big/,
    ],
    ['no last frame', createV2Frames(['Window'], [], []), 'unreadable', /source-rows call/],
  ])("does not take a query's reply with %s for a short result", async (_, body, kind, message) => {
    const { client } = await startServer(createResponder(200, body));
    const source = { table: 'Requests', timeColumn: 'Timestamp', beforeMs: 0, afterMs: 0 };
    await expect(client.checkSourceRows('Metrics', source, [createHourRange(0)])).rejects.toMatchObject({
      kind,
      message: expect.stringMatching(message),
    });
  });

  const confidentialRows = createV2Frames(['Window'], [['confidential']]);

  test.each(
    Object.entries<Responder>({
      'a cell of the wrong type': createResponder(200, confidentialRows),
      'a reply with no last frame': createResponder(200, confidentialRows.slice(0, 1)),
      'truncated JSON': (response) => response.end(JSON.stringify(confidentialRows).slice(0, -5)),
      'rows under an error status': createResponder(502, confidentialRows),
      'truncated rows under an error status': (response) =>
        response.writeHead(502).end(JSON.stringify(confidentialRows).slice(0, -5)),
      'an error page that echoes the token': (response) =>
        response.writeHead(403).end('Authorization: Bearer eyJ0.confidential.c2ln'),
    }),
  )('quotes no value in the error for %s', async (_, answer) => {
    const { client } = await startServer(answer);
    const source = { table: 'Requests', timeColumn: 'Timestamp', beforeMs: 0, afterMs: 0 };
    await expect(client.checkSourceRows('Metrics', source, [createHourRange(0)])).rejects.toThrow(
      /^(?!.*confidential).+$/,
    );
  });

  test('takes a cell that looks like an error for data', async () => {
    const { client } = await startServer(
      createResponder(200, createV2Frames(['Bag'], [[{ Exceptions: ['Aborted.'] }]])),
    );
    expect((await client.getResultRows(rule, createHourRange(0), 1)).rows).toEqual([
      { Bag: { Exceptions: ['Aborted.'] } },
    ]);
  });

  const byTime = { timeColumn: 'Timestamp', labels: [] };

  // Each of these would otherwise pass for "there is nothing".
  test.each<[string, (client: KustoClient) => Promise<unknown>, unknown]>([
    [
      'tags in another column',
      (client) => client.listTags(rule, 'sr2:', getHourTime(0)),
      createV1Body(['Other'], [['x']]),
    ],
    ['a policy in another column', (client) => client.getRetention(rule), createV1Body(['Other'], [['x']])],
    ['a policy that is no JSON', (client) => client.getRetention(rule), createV1Body(['Policy'], [['{']])],
    ['a schema in another column', (client) => client.getTableColumns(rule), createV1Body(['Other'], [['{}']])],
    [
      'a start that is no time',
      (client) => client.getOperations('Metrics', [ID]),
      createV1Body(OPERATION, [[ID, '', 'noon', 'Failed', '', 0]]),
    ],
    [
      'counts that skip a window',
      (client) => client.countMatches(rule, byTime, [createHourRange(0), createHourRange(1)]),
      createV2Frames(['Window', 'Rows', 'SharedRows'], [[0, 1, 0]]),
    ],
    [
      'a heartbeat with no time',
      (client) => client.readLog('Metrics', { operator: 'me', topics: [], after: 0, includesOlder: false }),
      createV2Frames(['Part'], [['Heartbeat']]),
    ],
    [
      'an ingestion that made no extent',
      (client) =>
        client.appendLog('Metrics', [{ kind: 'Heartbeat', operator: 'me', time: getHourTime(0), revision: 1 }]),
      createV1Body(['ExtentId'], [[ID.replace(/\w/g, '0')]]),
    ],
  ])('finds %s unreadable', async (_, call, body) => {
    const { client } = await startServer(createResponder(200, body));
    await expect(call(client)).rejects.toMatchObject({ kind: 'unreadable' });
  });

  test('does not take a source with no ingestion times for a quiet one', async () => {
    const clock = ['Clock', '2026-03-02T00:00:00Z'];
    const answers = [[clock], [clock, ['AnyRow', null]]].map((rows) =>
      createResponder(200, createV2Frames(['Part', 'At'], rows)),
    );
    const { client } = await startServer(...answers);
    const source = { table: 'Requests', timeColumn: 'Timestamp', beforeMs: 0, afterMs: 0 };
    const read = () =>
      client.findArrivals('Metrics', source, { ingestedAfter: getHourTime(0), from: getHourTime(0), binMs: HOUR });
    expect(await read()).toEqual({ readAt: getHourTime(0), arrivals: [] });
    await expect(read()).rejects.toMatchObject({ kind: 'refused', message: expect.stringContaining('IngestionTime') });
  });

  test('goes on without a merge policy that it may not read', async () => {
    const none = createResponder(200, createV1Body(['Policy'], [['null']]));
    const { client } = await startServer(none, none, none, none, createRefusalResponder(403));
    expect(await client.getRetention(rule)).toEqual({ rowsMs: Infinity, tagsMs: Infinity, mergeLookbackMs: undefined });
  });

  test('asks for occupied time again from where a full reply ended', async () => {
    const bins = (from: number, count: number) =>
      createResponder(
        200,
        createV2Frames(
          ['Bin'],
          generateItems(count, (index) => [new Date(getHourTime(0) + (from + index) * 1000).toISOString()]),
        ),
      );
    const { client, received } = await startServer(bins(0, 100_000), bins(100_000, 800));
    expect(await client.findOccupiedTime(rule, byTime, createHourRange(0, 48), 1000)).toEqual([createHourRange(0, 28)]);
    expect(received[1].body.csl).toContain('datetime(2026-03-03T03:46:40Z) ..');
  });

  test('cuts a year of tags into a few pages that tile time, each far under 64 MB', () => {
    // Merged by the day for half of the year, and not at all for the rest.
    const extents = [
      ...generateItems(182, (day) => ({ MaxCreatedOn: getHourTime(day * 24), Size: 1_000_000 })),
      ...generateItems(263_000, (minute) => ({ MaxCreatedOn: getHourTime(182 * 24) + minute * MINUTE, Size: 60 })),
    ];
    const pages = splitIntoPages(getHourTime(0), extents.toReversed());
    expect(pages.length).toBeLessThan(20);
    expect([...pages.map(({ startTime }) => startTime), Infinity]).toEqual([
      getHourTime(0),
      ...pages.map(({ endTime }) => endTime),
    ]);
    for (const { startTime, endTime } of pages) {
      const held = extents.filter(({ MaxCreatedOn }) => MaxCreatedOn >= startTime && MaxCreatedOn < endTime);
      expect(held.reduce((sum, { Size }) => sum + Size, 0)).toBeLessThan(20_000_000);
      expect(held.length).toBeLessThan(500_000);
    }
  });
});

test("the time in each reply's Date header is reported, with when its request left", async () => {
  const dated =
    (date: string, answer: Responder): Responder =>
    (response) =>
      answer(response.setHeader('date', date));
  const monday = new Date(getHourTime(0)).toUTCString();
  const { send, serverTimes } = await startServer(
    dated(monday, accept),
    dated('soon', accept),
    dated(monday, createRefusalResponder(400)),
  );
  const before = performance.now();
  await send();
  await send();
  await send().catch(() => {});
  const sentAt = expect.toSatisfy((time) => time >= before && time <= performance.now());
  expect(serverTimes).toEqual(generateItems(2, () => [getHourTime(0), sentAt]));
});

describe('searches of the record that share a call', () => {
  const columns = [
    'Timestamp',
    'Database',
    'Table',
    'ClientActivityId',
    'OperationKind',
    'RowCount',
    'Duration',
    'TotalCpu',
  ];
  const record = (...writes: [string, number][]) =>
    createResponder(
      200,
      createV1Body(
        columns,
        writes.map(([id, hour]) => [
          new Date(getHourTime(hour)).toISOString(),
          'Metrics',
          'T',
          id,
          'SetOrAppend',
          1,
          '00:00:01',
          '00:00:01',
        ]),
      ),
    );
  async function idsFound(...answers: Responder[]) {
    const { client } = await startServer(...answers);
    const search = new WriteSearch('Metrics', (request) => request(client), systemClock);
    const found = await Promise.all([
      search.shared({ since: getHourTime(0), idPart: 'a' }),
      search.shared({ since: getHourTime(2), idPart: 'b' }),
    ]);
    return found.map((writes) => writes.map(({ clientRequestId }) => clientRequestId));
  }

  test('each get their own writes', async () => {
    expect(await idsFound(record(['a;1', 1], ['b;1', 1], ['b;3', 3]))).toEqual([['a;1'], ['b;3']]);
  });

  test('are split if the result exceeds a limit', async () => {
    const tooLarge = createRefusalResponder(400, 'E_QUERY_RESULT_SET_TOO_LARGE');
    expect(await idsFound(tooLarge, record(['a;3', 3]), record(['b;3', 3]))).toEqual([['a;3'], ['b;3']]);
  });

  test('fail, and do not find nothing, if Kusto fails', async () => {
    await expect(idsFound(createRefusalResponder(520))).rejects.toMatchObject({ kind: 'uncertain' });
  });
});
