// The Kusto under test: KUSTO_CONFORMANCE_ENDPOINT (database KUSTO_CONFORMANCE_DATABASE), else the sandbox.
// It signs in as the operator does: Azure credentials for https, none for http.
import { randomUUID } from 'node:crypto';
import { Client, ClientRequestProperties } from 'azure-kusto-data';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { type Kusto, type Row, type Settings, startKusto } from '../sandbox/kusto/index.ts';
import { pollUntil } from '../sandbox/wait-until.ts';

/** A real cluster's logs can lag by minutes. */
export const TIMEOUT_MS = 300_000;

export const IS_REAL_ENDPOINT = Boolean(process.env.KUSTO_CONFORMANCE_ENDPOINT);

export interface Endpoint {
  url: string;
  database: string;
  /** Undefined on a real endpoint. */
  standIn?: Kusto;
  /** Runs a query or command with the plain SDK. Cells are as on the wire. An error has the reply's `status` and `body`. */
  run(this: void, text: string, clientRequestId?: string, application?: string): Promise<Row[]>;
  /** Waits for a condition for as long as a real cluster may need. */
  waitUntil: typeof pollUntil;
  /** A name that no other table has. close() drops it. */
  newTableName(this: void, suffix?: string): string;
  /** Like newTableName, for a stored function. With `tableName`, the function has the name of that table. */
  newFunctionName(this: void, tableName?: string): string;
  close(): Promise<void>;
}

/** `settings` apply to the stand-in only. */
export async function openEndpoint(settings: Partial<Settings> = {}): Promise<Endpoint> {
  const given = process.env.KUSTO_CONFORMANCE_ENDPOINT;
  const database = process.env.KUSTO_CONFORMANCE_DATABASE || 'NetDefaultDB';
  const sandbox = given ? undefined : await startKusto({ databases: [database], runTimeMs: 30, ...settings });
  const url = sandbox?.url ?? given!;
  const client = new Client(await createConnectionSettings(url));
  const tables: string[] = [];
  const functions: string[] = [];
  const generateName = () => `SummaryRuleConformance_${randomUUID().replaceAll('-', '')}`;

  async function run(text: string, clientRequestId?: string, application?: string): Promise<Row[]> {
    const properties = new ClientRequestProperties();
    properties.clientRequestId = clientRequestId ?? null;
    properties.application = application ?? 'summaryrule-conformance';
    try {
      const [table] = (await client.execute(database, text, properties)).primaryResults;
      return [...table.rows()].map(({ raw }) =>
        Object.fromEntries(table.columns.map(({ name, ordinal }) => [name, raw[ordinal]])),
      );
    } catch (error: any) {
      // The SDK's own error holds the request's token, which must not reach a test report.
      const { response } = error.inner ?? error;
      const body = response?.data;
      const message = typeof body === 'string' ? body : body?.error?.['@message'];
      throw Object.assign(new Error(message || error.message), { status: response?.status, body });
    }
  }

  return {
    url,
    database,
    standIn: sandbox,
    run,
    waitUntil: (check, options) =>
      pollUntil(check, { timeoutMs: TIMEOUT_MS, intervalMs: sandbox ? 10 : 1000, ...options }),
    newTableName(suffix = '') {
      const name = generateName() + suffix;
      tables.push(name);
      return name;
    },
    newFunctionName(name = generateName()) {
      functions.push(name);
      return name;
    },
    async close() {
      try {
        for (const name of functions) await run(`.drop function ['${name}'] ifexists`);
        for (const name of tables) await run(`.drop table ['${name}'] ifexists`);
      } finally {
        client.close();
        await sandbox?.stop();
      }
    },
  };
}
