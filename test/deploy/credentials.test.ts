import { createServer } from 'node:http';
import { inspect } from 'node:util';
import { Client, CloudSettings } from 'azure-kusto-data';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { HOUR, MINUTE } from '../../src/model/time/duration.ts';
import { KustoClient } from '../../src/kusto/client/client.ts';
import { KustoConnection } from '../../src/kusto/client/connection.ts';
import { createConnectionSettings } from '../../src/kusto/client/credentials.ts';
import { bindToLoopback } from '../sandbox/ports.ts';
import { generateItems } from '../unit/fixtures.ts';
import { createRefusalResponder, startServer } from '../unit/kusto-server.ts';

const CLUSTER = 'https://example.eastus.kusto.windows.net';

afterEach(() => vi.useRealTimers().unstubAllEnvs());

function stubCredential() {
  let issued = 0;
  return { getToken: vi.fn(async () => ({ token: `token-${++issued}`, expiresOnTimestamp: Date.now() + HOUR })) };
}

/** Gives a function that makes one SDK call and returns its Authorization header. No request leaves the process. */
async function connect(url, credential, trustedHosts = []) {
  const client = new Client(await createConnectionSettings(url, { createCredential: () => credential, trustedHosts }));
  expect(CloudSettings.getFromCache(url)).toBeDefined();
  let header;
  client.axiosInstance.defaults.adapter = async (config) => {
    header = config.headers.get('authorization');
    return { status: 200, data: { Tables: [{ TableName: 'T', Columns: [], Rows: [] }] }, headers: {}, config };
  };
  return () => client.executeMgmt('Metrics', '.show tables').then(() => header);
}

test.each([
  CLUSTER,
  'https://example.usgovvirginia.kusto.usgovcloudapi.net',
  'https://example.chinaeast2.kusto.chinacloudapi.cn',
  'https://example.region.kusto.sovcloud-api.fr',
  'https://example.z1.kusto.fabric.microsoft.com',
])('%s gets a token issued for itself', async (url) => {
  const credential = stubCredential();
  const call = await connect(`${url}:443/`, credential);
  expect(await call()).toBe('Bearer token-1');
  expect(credential.getToken).toHaveBeenCalledWith(`${url}/.default`, expect.anything());
});

test.each(['http://emulator.test:8080', 'http://example.eastus.kusto.windows.net'])('%s gets no token', async (url) => {
  const credential = stubCredential();
  expect(await (await connect(url, credential))()).toBeUndefined();
  expect(credential.getToken).not.toHaveBeenCalled();
});

test.each(['emulator.test', '127.0.0.1', 'example.kusto.windows.net.example.com', 'notkusto.windows.net'])(
  'https://%s is refused, even if http is in use there',
  async (host) => {
    await createConnectionSettings(`http://${host}`);
    await expect(createConnectionSettings(`https://${host}`, { createCredential: stubCredential })).rejects.toThrow(
      `${host} is not an Azure Data Explorer host`,
    );
  },
);

test.each([
  ['', 'https://kusto.kusto.windows.net'],
  ['https://login.microsoftonline.us/', 'https://kusto.kusto.usgovcloudapi.net'],
  ['https://login.chinacloudapi.cn/', 'https://kusto.kusto.chinacloudapi.cn'],
])('with AZURE_AUTHORITY_HOST=%s, a trusted host gets a token for %s', async (authority, resource) => {
  vi.stubEnv('AZURE_AUTHORITY_HOST', authority);
  const credential = stubCredential();
  const call = await connect('https://kusto.corp.test:8443', credential, ['kusto.corp.test']);
  expect(await call()).toBe('Bearer token-1');
  expect(credential.getToken).toHaveBeenCalledWith(`${resource}/.default`, expect.anything());
});

test('trusting a host gives no token to its subdomains, or over http', async () => {
  await expect(connect('https://a.corp.test', stubCredential(), ['corp.test'])).rejects.toThrow(
    '--kusto-trusted-hosts',
  );
  expect(await (await connect('http://corp.test', stubCredential(), ['corp.test']))()).toBeUndefined();
});

test('a 401 replaces the token and its credential, at most once in 15 s', async () => {
  vi.useFakeTimers({ toFake: ['Date'] });
  const { url, received } = await startServer(...generateItems(8, () => createRefusalResponder(401)));
  let credentialCount = 0;
  // As in the Azure library, one credential keeps returning the same token.
  const createCredential = () => {
    const token = { token: `token-${++credentialCount}`, expiresOnTimestamp: Date.now() + HOUR };
    return { getToken: async () => token };
  };
  const { tokenProvider, tokenCache } = await createConnectionSettings(CLUSTER, { createCredential });
  const connection = new KustoConnection(
    Object.assign(await createConnectionSettings(url), { tokenProvider, tokenCache }),
  );
  const sendTwoRequests = () =>
    Promise.allSettled(
      generateItems(2, () => connection.execute('Metrics', '.show tables', { remainingMs: () => MINUTE })),
    );
  await sendTwoRequests();
  await sendTwoRequests();
  vi.advanceTimersByTime(15_000);
  await sendTwoRequests();
  await sendTwoRequests();
  expect(received.map(({ headers }) => headers.authorization)).toEqual(
    [1, 1, 2, 2, 2, 2, 3, 3].map((serial) => `Bearer token-${serial}`),
  );
});

test.each([
  'hunter2',
  'ftp://hunter2',
  'https://user:hunter2@a.kusto.windows.net',
  `${CLUSTER}?sig=hunter2`,
  `${CLUSTER}/;AppKey=hunter2`,
  'http://emulator;AppKey=hunter2',
])('%s is refused in one line that does not repeat it', async (url) => {
  await expect(createConnectionSettings(url, { createCredential: stubCredential })).rejects.toThrow(
    /^a Kusto endpoint must be (?!.*hunter2).*$/,
  );
});

test('a token is shared, renewed ahead of time, and used for as long as it lasts when renewal fails', async () => {
  vi.useFakeTimers();
  const credential = stubCredential();
  const call = await connect(CLUSTER, credential);
  expect(await Promise.all([call(), call(), call()])).toEqual(Array(3).fill('Bearer token-1'));
  expect(credential.getToken).toHaveBeenCalledOnce();

  await vi.advanceTimersByTimeAsync(56 * MINUTE);
  expect(await call()).toBe('Bearer token-1');
  await vi.advanceTimersByTimeAsync(0);
  expect(await call()).toBe('Bearer token-2');

  credential.getToken.mockRejectedValue(new Error('Entra is down'));
  await vi.advanceTimersByTimeAsync(56 * MINUTE);
  expect(await call()).toBe('Bearer token-2');
  await vi.advanceTimersByTimeAsync(4 * MINUTE);
  await expect(call()).rejects.toThrow('Entra is down');
});

test('a credential that hangs fails the call, and the next call asks again', async () => {
  vi.useFakeTimers();
  const credential = stubCredential();
  credential.getToken.mockReturnValueOnce(new Promise(() => {}));
  const call = await connect(CLUSTER, credential);
  await Promise.all([
    expect(call()).rejects.toThrow('no Azure token within 20 s'),
    vi.advanceTimersByTimeAsync(MINUTE),
  ]);
  expect(await call()).toBe('Bearer token-1');
});

test.each([401, 429, 500, 'reset'])(
  'after a %s, the error that reaches logs, Events and status holds no token',
  async (failure) => {
    let header;
    const server = createServer((request, response) => {
      header = request.headers.authorization;
      if (failure === 'reset') request.socket.destroy();
      else response.writeHead(failure).end();
    });
    onTestFinished(() => server.close().closeAllConnections());
    // Only a real cluster gets a token, so this lends one to a local server.
    const local = await createConnectionSettings(`http://127.0.0.1:${await bindToLoopback(server)}`);
    local.tokenProvider = (await createConnectionSettings(CLUSTER, { createCredential: stubCredential })).tokenProvider;
    const error = await new KustoClient(new KustoConnection(local), HOUR, () => {})
      .getTableDetails('Metrics')
      .catch((thrown) => thrown);
    expect(header).toBe('Bearer token-1');
    expect(error).toBeInstanceOf(Error);
    expect(inspect(error, { depth: Infinity, showHidden: true })).not.toContain('token-1');
  },
);
