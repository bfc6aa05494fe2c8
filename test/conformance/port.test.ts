// The adapter keeps the port's contract on a real endpoint, or under every profile of the stand-in.
import { afterAll, beforeAll, describe, vi } from 'vitest';
import { resolveRule } from '../../src/kql/resolve-rule.ts';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { HOUR } from '../../src/model/time/duration.ts';
import { PROFILES } from '../sandbox/kusto/behaviors.ts';
import { openCaughtUpConnection } from './caught-up-connection.ts';
import { IS_REAL_ENDPOINT, TIMEOUT_MS, openEndpoint } from './endpoint.ts';
import { describePort } from './port-contract.ts';

vi.setConfig({ testTimeout: 2 * TIMEOUT_MS, hookTimeout: TIMEOUT_MS });

const SOURCE_SCHEMA = '(Timestamp:datetime, Value:long)';

describe.each(IS_REAL_ENDPOINT ? [{}] : PROFILES)(IS_REAL_ENDPOINT ? 'the endpoint' : 'profile %#', (profile) => {
  let endpoint;
  let connection;

  beforeAll(async () => {
    endpoint = await openEndpoint(profile);
    connection = await openCaughtUpConnection(endpoint);
  });
  afterAll(() => endpoint?.close());

  describePort(async () => {
    const { database, run, newTableName, waitUntil } = endpoint;
    const table = newTableName();
    await run(`.create table ${table} ${SOURCE_SCHEMA}`);
    const body = `${table} | where Timestamp between (_startTime .. _endTime) | summarize Total = sum(Value) by bin(Timestamp, 1h)`;
    const spec = { database, table: newTableName(), interval: '1h', body };
    const { rule, problem } = resolveRule({ namespace: 'conformance', name: 'rule' }, spec, {});
    if (problem) throw new Error(problem);
    return {
      // The tests never touch a database's real log.
      kusto: new KustoClient(connection, HOUR, undefined, newTableName()),
      rule,
      source: { table, timeColumn: 'Timestamp', beforeMs: 0, afterMs: 0 },
      feed(...times) {
        const cells = times.map((time) => `datetime(${new Date(time).toISOString()}), 1`);
        return run(`.set-or-append ${table} <| datatable${SOURCE_SCHEMA}[${cells.join()}]`);
      },
      waitUntil,
    };
  });
});
