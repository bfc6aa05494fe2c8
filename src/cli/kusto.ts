// Finds a rule's Kusto cluster and signs in to it as the user.
import { KustoClient } from '../kusto/client/client.ts';
import { KustoConnection } from '../kusto/client/connection.ts';
import { createConnectionSettings } from '../kusto/client/credentials.ts';
import { LogReports } from '../kusto/client/reports.ts';
import { MINUTE } from '../model/time/duration.ts';
import type { Status } from '../model/api/status.ts';
import { getErrorMessage } from '../model/text.ts';
import type { Endpoints } from './arguments/endpoints.ts';
import { UsageError } from './errors.ts';

const MAX_QUERY_MS = 10 * MINUTE;
const THIS_MACHINE = ['127.0.0.1', '[::1]', 'localhost'];

export interface KustoOptions {
  kustoEndpoints?: Endpoints;
  kustoTrustedHosts?: string[];
}

const connections = new Map<string, Promise<KustoConnection>>();

export async function connectKusto(database: string, options: KustoOptions, status?: Status): Promise<KustoClient> {
  return new KustoClient(await connect(database, options, status), MAX_QUERY_MS);
}

export async function connectLog(database: string, options: KustoOptions, status?: Status): Promise<LogReports> {
  return new LogReports(await connect(database, options, status));
}

/** To the endpoint that --kusto-endpoints gives for the database, else to the one in a rule's status. */
async function connect(database: string, options: KustoOptions, status?: Status): Promise<KustoConnection> {
  const given = options.kustoEndpoints?.get(database.toLowerCase());
  const url = given ?? status?.runsOn?.endpoint;
  if (url === undefined)
    throw new UsageError(
      `the Kusto cluster of database ${database} is not known; give --kusto-endpoints ${database}=URL`,
    );
  try {
    if (given === undefined) checkStoredEndpoint(url);
    return await connections.getOrInsertComputed(
      url,
      async () => new KustoConnection(await createConnectionSettings(url, { trustedHosts: options.kustoTrustedHosts })),
    );
  } catch (error) {
    throw new UsageError(`${given === undefined ? 'status.runsOn' : '--kusto-endpoints'}: ${getErrorMessage(error)}`);
  }
}

/** Whoever can write a status must not be able to point this machine at any host in its network. */
function checkStoredEndpoint(url: string): void {
  const parsed = URL.parse(url);
  if (parsed?.protocol === 'http:' && !THIS_MACHINE.includes(parsed.hostname))
    throw new Error(`http://${parsed.host} is used only if you give it with --kusto-endpoints`);
}
