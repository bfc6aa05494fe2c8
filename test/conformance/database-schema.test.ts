// What `validate --online` assumes of `.show database schema as json`.
import { expect, onTestFinished, test } from 'vitest';
import { parseSchemas } from '../../src/cli/commands/validate/database/schemas.ts';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { TIMEOUT_MS, openEndpoint } from './endpoint.ts';

test("a database's schema lists each table with its columns in order", { timeout: TIMEOUT_MS }, async () => {
  const endpoint = await openEndpoint();
  onTestFinished(() => endpoint.close());
  const table = endpoint.newTableName();
  await endpoint.run(`.create table ${table} (At:datetime, ['Is up']:bool, Count:int, Value:real)`);
  const adapter = new KustoClient(new KustoConnection(await createConnectionSettings(endpoint.url)), TIMEOUT_MS);
  const schemas = parseSchemas({ Databases: { only: await adapter.getDatabaseSchema(endpoint.database) } });
  expect(schemas.get('only')?.Tables.get(table)).toEqual([
    { name: 'At', type: 'datetime' },
    { name: 'Is up', type: 'bool' },
    { name: 'Count', type: 'int' },
    { name: 'Value', type: 'real' },
  ]);
});

test("a database's schema lists each function with its parameters and body", { timeout: TIMEOUT_MS }, async () => {
  const endpoint = await openEndpoint();
  onTestFinished(() => endpoint.close());
  const name = endpoint.newFunctionName();
  await endpoint.run(`.create-or-alter function ${name}(At:datetime, Step:long = 2) { print At, Step }`);
  const adapter = new KustoClient(new KustoConnection(await createConnectionSettings(endpoint.url)), TIMEOUT_MS);
  const schemas = parseSchemas({ Databases: { only: await adapter.getDatabaseSchema(endpoint.database) } });
  expect(schemas.get('only')?.Functions.get(name)).toMatchObject({
    InputParameters: [
      { name: 'At', type: 'datetime' },
      { name: 'Step', type: 'long', fallback: expect.stringContaining('2') },
    ],
    Body: expect.stringMatching(/^\s*\{\s*print At, Step\s*\}\s*$/),
  });
});
