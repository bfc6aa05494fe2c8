import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, type Server, createServer } from 'node:net';

export async function bindToLoopback(server: Server, port = 0): Promise<number> {
  server.listen(port, '127.0.0.1');
  await once(server, 'listening');
  return (server.address() as AddressInfo).port;
}

const handedOut = new Set<number>();

/** A port for a child process. It lies below the ephemeral range, so no outgoing connection takes it during a restart. */
export async function findFreePort(): Promise<number> {
  for (;;) {
    // `fetch` refuses some ports, of which the highest is 10080.
    const port = randomInt(10_081, 32_000);
    if (handedOut.has(port)) continue;
    const probe = createServer();
    try {
      await bindToLoopback(probe, port);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') continue;
      throw error;
    }
    await new Promise((resolve) => probe.close(resolve));
    handedOut.add(port);
    return port;
  }
}
