// Runs one query or command against the sandbox that `npm run demo -- --keep` leaves running.
import { Client } from 'azure-kusto-data';
import { printRows } from './print-rows.ts';

const [url, text, database = 'Metrics'] = process.argv.slice(2);
if (!url || !text) {
  console.error('Usage: query.ts URL KQL [DATABASE]');
  process.exit(2);
}

const client = new Client(url);
try {
  const [table] = (await client.execute(database, text)).primaryResults;
  printRows(
    [...table.rows()].map(({ raw }) =>
      Object.fromEntries(table.columns.map(({ name, ordinal }) => [name, raw[ordinal]])),
    ),
  );
} catch (error: any) {
  console.error(error.response?.data?.error?.['@message'] ?? error.message);
  process.exitCode = 1;
} finally {
  client.close();
}
