import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { KubeClient } from '../../src/kube/client.ts';
import { KubeHttp } from '../../src/kube/http.ts';
import { LeaderElector } from '../../src/kube/lease.ts';
import { type Kube, KubeError } from '../../src/kube/port.ts';
import { RuleWatch } from '../../src/kube/watch.ts';
import type { ServerTimeListener } from '../../src/runtime/checked-clock.ts';
import { installVirtualClock } from './virtual-clock.ts';

async function createClient(listener: RequestListener, onServerTime?: ServerTimeListener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, 'listening');
  const config = new KubeConfig();
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  config.loadFromClusterAndUser({ name: 'test', server: url, skipTLSVerify: true }, { name: 'test' });
  return new KubeClient(new KubeHttp(config, onServerTime));
}

test.each([
  ['7', 7000],
  ['86400', 60_000],
  ['-1', 0],
  ['soon', 0],
])('Retry-After: %s asks for a wait of %i ms', async (header, retryAfterMs) => {
  const kube = await createClient((_, response) => response.writeHead(429, { 'retry-after': header }).end('Too many'));
  await expect(kube.listRules({})).rejects.toMatchObject({ status: 429, message: 'Too many', retryAfterMs });
});

test("a watch's error event can ask for a wait", async () => {
  const event = { type: 'ERROR', object: { code: 429, message: 'Too many', details: { retryAfterSeconds: 3 } } };
  const kube = await createClient((_, response) => response.end(`${JSON.stringify(event)}\n`));
  const watch = kube.watchRules({}, '1', () => {}, new AbortController().signal);
  await expect(watch).rejects.toMatchObject({ status: 429, retryAfterMs: 3000 });
});

test("a reply's date is passed on, with a time from before the server saw the request", async () => {
  const onAttemptUpdate: number[][] = [];
  let arrivedAt = 0;
  const kube = await createClient(
    (_, response) => {
      arrivedAt = performance.now();
      response.writeHead(404, { date: 'Mon, 02 Mar 2026 10:00:00 GMT' }).end();
    },
    (...time) => onAttemptUpdate.push(time),
  );
  const calledAt = performance.now();
  await kube.readLease({ namespace: 'a', name: 'b' });
  expect(onAttemptUpdate).toEqual([
    [Date.parse('2026-03-02T10:00:00Z'), expect.toSatisfy((t) => t >= calledAt && t < arrivedAt)],
  ]);
});

describe('when the API server asks for seven seconds', () => {
  const clock = installVirtualClock();
  const ignore = () => {};
  const handlers = {
    onRule: ignore,
    onDeleted: ignore,
    onListed: ignore,
    onChange: ignore,
    onStateChange: ignore,
    onError: ignore,
  };

  test.each(
    Object.entries({
      watch: (kube: Kube) => new RuleWatch({ scope: {}, kube, clock, ...handlers }).start(),
      lease: (kube: Kube) =>
        new LeaderElector({ namespace: 'a', name: 'b', identity: 'c', kube, clock, ...handlers }).start(),
    }),
  )('the %s waits that long', async (_, start) => {
    const began = clock.now();
    const calls: number[] = [];
    const refuse = () => {
      calls.push(clock.now() - began);
      return Promise.reject(new KubeError(429, 'Too many requests', 7000));
    };
    start({ checkCrd: refuse, readLease: refuse } as unknown as Kube);
    await vi.advanceTimersByTimeAsync(15_000);
    expect(calls).toEqual([0, 7000, 14_000]);
  });
});
