// How the adapter classifies Kusto's failures, and what it does about each kind.
import { Client } from 'azure-kusto-data';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { resolveAttempt } from '../../src/executor/attempt/resolve-attempt.ts';
import { isLimitError, MAX_LIMIT_TRIES } from '../../src/kql/commands/errors.ts';
import { Breaker } from '../../src/kusto/endpoint/breaker.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { KustoError } from '../../src/kusto/port.ts';
import { reportFailure } from '../../src/kusto/report-failure.ts';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { systemClock } from '../../src/runtime/clock.ts';
import type { Logger } from '../../src/runtime/logger.ts';
import { getHourTime, buildAttempt, createHourRange, formatHour, generateItems } from './fixtures.ts';
import {
  type Responder,
  createV2Frames,
  createRefusalResponder,
  createResponder,
  rule,
  startServer,
  createV1Body,
} from './kusto-server.ts';

const SOURCE = { table: 'Requests', timeColumn: 'Timestamp', beforeMs: 0, afterMs: 0 };
const BY_TIME = { timeColumn: 'Timestamp', labels: [] };
const REMOTE_ERROR =
  "Semantic error: Errors occurred while resolving remote entities. Failed to resolve name or pattern 'Orders'";
const NESTED_ERROR = String.raw`Cross-cluster query failed: {\"error\": {\"@permanent\": false}}`;

const createError = (code: string, message: string, isPermanent: boolean, innererror?: object) => ({
  error: { code, '@message': message, '@permanent': isPermanent, innererror },
});
const LIMIT_ERROR = createError('LimitsExceeded', 'Too many records.', false);
const TOO_LARGE = createResponder(400, LIMIT_ERROR);
const replyWithText =
  (text: string): Responder =>
  (response) =>
    response.writeHead(400).end(`${text}\nActivityId='1'`);

describe('the kind of a failure', () => {
  test.each<[string, Responder, string]>([
    ['a limit that only the code names', TOO_LARGE, 'limit'],
    [
      'a limit in place of a row',
      createResponder(200, createV2Frames(['Window'], [[0], { OneApiErrors: [LIMIT_ERROR] }])),
      'limit',
    ],
    [
      'low memory in place of a row',
      createResponder(200, createV2Frames(['Window'], [{ Exceptions: ['E_LOW_MEMORY_CONDITION'] }])),
      'limit',
    ],
    ['low memory under HTTP 500', createResponder(500, createError('LowMemoryCondition', 'Aborted.', false)), 'limit'],
    ['a runaway query in plain text', replyWithText('Join failed (E_RUNAWAY_QUERY).'), 'limit'],
    ['a complexity limit', createRefusalResponder(400, 'The query is too complex.'), 'limit'],
    [
      'a syntax error that quotes a limit',
      createRefusalResponder(400, "Syntax error in 'where Code == E_RUNAWAY_QUERY'"),
      'refused',
    ],
    ['a 400 in plain text', replyWithText('Request is invalid.'), 'refused'],
    ['a 400 that is not permanent', createResponder(400, createError('BadRequest', 'Try later.', false)), 'transient'],
    [
      'a semantic error that is not permanent',
      createResponder(400, createError('BadRequest', 'Semantic error: X', false)),
      'refused',
    ],
    ['a remote outage', createResponder(400, createError('BadRequest', REMOTE_ERROR, true)), 'transient'],
    [
      'a transient error in the message',
      createResponder(400, createError('BadRequest', NESTED_ERROR, true)),
      'transient',
    ],
    [
      'a transient inner error',
      createResponder(400, createError('BadRequest', 'Failed.', true, { '@permanent': false })),
      'transient',
    ],
    [
      'a remote permission error',
      createRefusalResponder(400, 'Errors occurred while resolving remote entities. Access denied'),
      'refused',
    ],
    [
      'a cancelled query',
      createResponder(200, createV2Frames(['Window'], [], [{ FrameType: 'DataSetCompletion', Cancelled: true }])),
      'uncertain',
    ],
  ])('for %s', async (_, answer, kind) => {
    const { client } = await startServer(answer);
    const error = await client.checkSourceRows('Metrics', SOURCE, [createHourRange(0)]).catch((thrown) => thrown);
    expect([error.kind, isLimitError(error.message)]).toEqual([kind, kind === 'limit']);
  });

  test('for a write that meets a limit after it has started is uncertain', async () => {
    const { send } = await startServer(
      createResponder(200, createV1Body(['OperationId'], [{ Exceptions: [LIMIT_ERROR] }])),
      createResponder(500, LIMIT_ERROR),
    );
    await expect(send()).rejects.toMatchObject({ kind: 'uncertain' });
    await expect(send()).rejects.toMatchObject({ kind: 'uncertain' });
  });

  test.each([
    [REMOTE_ERROR, false, false],
    [NESTED_ERROR, false, false],
    ['E_LOW_MEMORY_CONDITION', true, true],
    ['Semantic error: X', false, true],
  ])('for an operation that failed with %j and ShouldRetry %j is permanent: %j', (reason, shouldRetry, permanent) => {
    const ending = { state: 'Failed', reason, shouldRetry, startedOn: getHourTime(0) };
    const evidence = {
      ending,
      settleTimePassed: true,
      outOfTime: false,
      hasSuspects: false,
      tagPresent: false,
      isComplete: true,
    };
    expect(resolveAttempt(buildAttempt(0), evidence)).toEqual({ state: 'failed', reason, permanent });
  });

  test.each(['limit', 'transient'] as const)('%s does not count against the breaker', async (kind) => {
    const probe = vi.fn(async () => {});
    const breaker = new Breaker(systemClock, probe, () => {});
    for (let index = 0; index < 5; index += 1)
      await expect(breaker.call(() => Promise.reject(new KustoError(kind, 'Failed.')))).rejects.toMatchObject({ kind });
    expect(probe).not.toHaveBeenCalled();
  });

  test('limit becomes a refusal at the last try, and transient never does', () => {
    const log = { warn() {} } as unknown as Logger;
    const getReason = (kind: 'limit' | 'transient', tries: number) =>
      reportFailure(log, {}, new KustoError(kind, 'Failed.'), tries).reason;
    expect([
      getReason('limit', MAX_LIMIT_TRIES - 1),
      getReason('limit', MAX_LIMIT_TRIES),
      getReason('transient', 99),
    ]).toEqual(['KustoUnavailable', 'KustoRefused', 'KustoUnavailable']);
  });
});

describe('a missing table', () => {
  test.each(
    Object.entries({
      EntityNotFound: createRefusalResponder(400, "Entity ID 'Hourly' of kind 'Table' was not found."),
      TableNotExist: createResponder(400, createError('BadRequest_TableNotExist', 'No such thing.', false)),
      'an empty result': createResponder(200, createV1Body(['Schema'], [])),
    }),
  )('that is reported as %s has no columns, tags or policy', async (_, answer) => {
    const noPolicy = createResponder(200, createV1Body(['Policy'], [['null']]));
    const { client } = await startServer(
      ...generateItems(3, () => [answer, noPolicy]).flat(),
      ...generateItems(4, () => answer),
    );
    expect(await client.getRetention(rule)).toMatchObject({ rowsMs: Infinity, tagsMs: Infinity });
    expect(await client.getTableColumns(rule)).toBeUndefined();
    expect(await client.listTags(rule, 'sr2:', getHourTime(0))).toEqual([]);
    expect(await client.hasTag(rule, 'tag')).toBe(false);
  });

  test('is not inferred from a count with no row if the table has a schema', async () => {
    const noCount = createResponder(200, createV1Body(['Count'], []));
    const { client } = await startServer(
      noCount,
      createResponder(200, createV1Body(['Schema'], [['{"OrderedColumns":[]}']])),
      noCount,
    );
    await expect(client.hasTag(rule, 'tag')).rejects.toMatchObject({ kind: 'unreadable' });
  });
});

describe('a request that exceeds a limit', () => {
  const replyWithCounts = (...counts: number[]) =>
    createResponder(
      200,
      createV2Frames(
        ['Window', 'Rows', 'SharedRows'],
        counts.map((count, index) => [index, count, 0]),
      ),
    );

  test('is split by window, and keeps the order', async () => {
    const { client } = await startServer(
      TOO_LARGE,
      replyWithCounts(1, 2),
      TOO_LARGE,
      replyWithCounts(3),
      replyWithCounts(4),
    );
    expect(
      await client.countMatches(
        rule,
        BY_TIME,
        generateItems(4, (hour) => createHourRange(hour)),
      ),
    ).toEqual(generateItems(4, (hour) => ({ ...createHourRange(hour), rows: hour + 1, sharedRows: 0 })));
  });

  test('fails at the first window that is too large alone', async () => {
    const { client, received } = await startServer(...generateItems(9, () => TOO_LARGE));
    await expect(
      client.countMatches(
        rule,
        BY_TIME,
        generateItems(4, (hour) => createHourRange(hour)),
      ),
    ).rejects.toMatchObject({ kind: 'limit' });
    expect(received).toHaveLength(3);
  });

  test('for occupied time is split by time', async () => {
    const { client, received } = await startServer(
      TOO_LARGE,
      ...[0, 3].map((hour) => createResponder(200, createV2Frames(['Bin'], [[formatHour(hour)]]))),
    );
    expect(await client.findOccupiedTime(rule, BY_TIME, createHourRange(0, 4), HOUR)).toEqual([
      createHourRange(0),
      createHourRange(3),
    ]);
    expect(received[2].body.csl).toContain(`datetime(${formatHour(2)}) ..`);
  });

  test('for tags is split by the creation time of the extents', async () => {
    const sizes = createResponder(
      200,
      createV1Body(
        ['MaxCreatedOn', 'Size'],
        [
          [formatHour(1), 10],
          [formatHour(2), 10],
        ],
      ),
    );
    const pages = ['a', 'b'].map((tag) => createResponder(200, createV1Body(['Tags'], [[`ingest-by:sr2:${tag}`]])));
    const { client, received } = await startServer(TOO_LARGE, sizes, TOO_LARGE, ...pages);
    expect(await client.listTags(rule, 'sr2:', getHourTime(0))).toEqual(['sr2:a', 'sr2:b']);
    expect(received[3].body.csl).toContain(`MaxCreatedOn < datetime(${formatHour(2)})`);
  });
});

describe('an SDK that bypasses the transport', () => {
  /** Makes the SDK use a new HTTP client, as a later version might. */
  function bypassTransport(post: () => Promise<unknown>): void {
    const spy = vi.spyOn(Client.prototype, 'execute').mockImplementation(function (
      this: Client,
      database,
      text,
      properties,
    ) {
      Object.assign(this, { axiosInstance: { post } });
      return this.executeMgmt(database, text, properties);
    });
    onTestFinished(() => spy.mockRestore());
  }

  test('is not the installed one', async () => {
    const { send, serverTimes } = await startServer();
    await send();
    // Only the transport reports the Date header.
    expect(serverTimes).toHaveLength(1);
  });

  test.each(
    Object.entries({
      'times out': () => new Promise(() => {}),
      'is reset': () => Promise.reject(new Error('ECONNRESET')),
    }),
  )('leaves a write that %s uncertain', async (_, post) => {
    bypassTransport(post);
    const { send } = await startServer();
    await expect(send(() => 50)).rejects.toMatchObject({ kind: 'uncertain' });
  });

  test('fails even a call that succeeds', async () => {
    bypassTransport(async () => ({ status: 200, data: createV1Body(['Count'], [[0]]) }));
    const { client } = await startServer();
    await expect(client.hasTag(rule, 'tag')).rejects.toMatchObject({
      kind: 'unreadable',
      message: expect.stringContaining('azure-kusto-data'),
    });
  });

  test('is not suspected when there is no token', async () => {
    const { url } = await startServer();
    const builder = Object.assign(await createConnectionSettings(url), {
      tokenProvider: () => Promise.reject(new Error('No identity.')),
    });
    await expect(
      new KustoConnection(builder).execute('Metrics', '.append T <| print 1', {
        remainingMs: () => MINUTE,
        writes: true,
      }),
    ).rejects.toMatchObject({ kind: 'unreachable' });
  });
});
