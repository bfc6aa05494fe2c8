import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { OPERATOR_NAME } from '../../src/model/api/resource.ts';
import type { Endpoint } from './endpoint.ts';

/**
 * The adapter's connection, for tests that read what they have just written. Under the stand-in's weak
 * consistency, each query first waits until a marker row, and so every earlier commit, is visible to it.
 */
export async function openCaughtUpConnection({ url, standIn, run, waitUntil }: Endpoint): Promise<KustoConnection> {
  const connection = new KustoConnection(await createConnectionSettings(url));
  if (standIn?.settings.consistency !== 'weak') return connection;
  const execute = connection.execute.bind(connection);
  let lastMarker = 0;
  connection.execute = async (database, text, options) => {
    if (!text.startsWith('.')) {
      const marker = ++lastMarker;
      await standIn.database().run('.set-or-append ConsistencyMarkers <| print n = 0');
      await waitUntil(
        async () => (await run('ConsistencyMarkers | count', undefined, OPERATOR_NAME))[0].Count >= marker,
      );
    }
    return execute(database, text, options);
  };
  return connection;
}
